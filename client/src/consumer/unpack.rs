//! From fetched batches to records that can be handed out: checksums, aborted transactions and
//! decompression.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ottla_codec::{
    BatchHeader, CheckedRecords, Compression, ControlKind, Decompressor, RawBatch, control_kind,
};

use super::state::budget::{Budget, Charge};
use super::state::inbox::{Item, Run, Size};
use super::state::position::{Mark, Ownership};
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, ErrorKind};

/// How much of one partition is decompressed at a time, unless one batch is larger.
pub(super) const STEP: usize = 1 << 19;

/// The whole batches that one reply held for one partition.
pub(super) struct Fetched {
    pub(super) batches: VecDeque<RawBatch>,
    /// The size of `batches`.
    pub(super) bytes: usize,
    /// Records before this are not wanted.
    pub(super) from: i64,
    pub(super) aborted: Aborted,
    pub(super) compressed: bool,
    /// What comes after the batches.
    pub(super) then: Option<Item>,
    pub(super) charge: Arc<Charge>,
}

impl Fetched {
    /// A guess at the room that the next step needs.
    pub(super) fn step_size(&self) -> usize {
        match self.compressed {
            true => self.bytes.saturating_mul(8).min(STEP).next_power_of_two(),
            false => self.bytes,
        }
    }
}

/// The aborted transactions that overlap a reply.
#[derive(Default)]
pub(super) struct Aborted {
    /// First offsets and producer ids, the earliest last.
    ahead: Vec<(i64, i64)>,
    open: BTreeSet<i64>,
}

impl Aborted {
    /// Not every broker sorts its list.
    pub(super) fn new(mut transactions: Vec<(i64, i64)>) -> Self {
        transactions.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead: transactions, open: BTreeSet::new() }
    }

    fn covers(&mut self, batch: &BatchHeader) -> bool {
        while let Some((_, id)) = self.ahead.pop_if(|(first, _)| *first < batch.next_offset()) {
            self.open.insert(id);
        }
        batch.transactional && self.open.contains(&batch.producer_id)
    }
}

pub(super) struct Piece {
    pub(super) ownership: Ownership,
    pub(super) version: u64,
    pub(super) fetched: Fetched,
    pub(super) items: Vec<Item>,
    /// Its next batch needs more room than a job gets as a rule.
    pub(super) oversized: bool,
    /// The charge for what was decompressed.
    pub(super) output: Option<Arc<Charge>>,
}

/// One step of unpacking for each of some partitions.
pub(super) struct Job {
    pub(super) pieces: Vec<Piece>,
    /// The room for decompressed data.
    pub(super) allowance: Charge,
    /// The first batch may take up to `batch_limit`, whatever the allowance.
    pub(super) overdraws: bool,
    pub(super) batch_limit: usize,
    pub(super) check_crcs: bool,
    pub(super) budget: Budget,
}

enum Payload {
    Nothing,
    Plain(Bytes),
    Decompressed(Range<usize>),
}

impl Job {
    /// The fetched bytes that it has to read, and how many of them are compressed.
    pub(super) fn weight(&self) -> (usize, usize) {
        let all = self.pieces.iter().map(|piece| &piece.fetched);
        let compressed = all.clone().filter(|fetched| fetched.compressed);
        (all.map(|it| it.bytes).sum(), compressed.map(|it| it.bytes).sum())
    }

    pub(super) fn run(&mut self, decompressor: &mut Decompressor, buffers: &BufferPool) {
        let mut room = self.allowance.bytes();
        let mut pieces = std::mem::take(&mut self.pieces);
        for piece in &mut pieces {
            let mut out = Vec::new();
            if piece.fetched.compressed {
                let size = piece.fetched.step_size().min(room);
                out = buffers.take(size, size);
            }
            let (opened, fault) = self.open(piece, decompressor, &mut out, room);
            let mut shared = Bytes::new();
            if out.is_empty() {
                buffers.give_back(out);
            } else {
                room = room.saturating_sub(out.capacity());
                piece.output = Some(Arc::new(self.budget.charge(out.capacity())));
                shared = buffers.share(out);
            }
            if let Some(fault) = piece.check(opened, &shared).err().or(fault) {
                piece.fetched.batches.clear();
                piece.fetched.bytes = 0;
                piece.fetched.then = Some(Item::Fault(fault));
            }
            if piece.fetched.batches.is_empty() {
                piece.items.extend(piece.fetched.then.take());
            }
        }
        self.pieces = pieces;
    }

    /// Takes batches off the piece until its step is done or one is bad.
    fn open(
        &self,
        piece: &mut Piece,
        decompressor: &mut Decompressor,
        out: &mut Vec<u8>,
        room: usize,
    ) -> (Vec<(BatchHeader, usize, Payload)>, Option<Error>) {
        let fetched = &mut piece.fetched;
        let mut opened = Vec::with_capacity(fetched.batches.len());
        let mut last_size = 0;
        while let Some(batch) = fetched.batches.front() {
            let (header, start) = (batch.header, out.len());
            // Stopping early spares the copy that growing the buffer would take.
            if start > 0 && start + last_size + last_size / 8 > out.capacity() {
                break;
            }
            let bad = |cause| Some(unreadable(cause, fetched.from, Some(&header)));
            if self.check_crcs
                && let Err(cause) = batch.check_crc()
            {
                return (opened, bad(cause));
            }
            let payload = if fetched.aborted.covers(&header) && !header.control {
                Payload::Nothing
            } else if header.control {
                match read_marker(batch, decompressor) {
                    Ok(ControlKind::Abort) => {
                        fetched.aborted.open.remove(&header.producer_id);
                    }
                    Ok(_) => {}
                    Err(cause) => return (opened, bad(cause)),
                }
                Payload::Nothing
            } else if header.compression == Compression::None || header.count == 0 {
                if header.count == 0 { Payload::Nothing } else { Payload::Plain(batch.payload()) }
            } else {
                let limit = match self.overdraws && start == 0 {
                    true => self.batch_limit,
                    false => self.batch_limit.min(room.saturating_sub(start)),
                };
                match decompressor.decompress(header.compression, &batch.payload(), limit, out) {
                    Ok(()) => last_size = out.len() - start,
                    Err(cause)
                        if cause.kind() == ottla_codec::ErrorKind::TooLarge
                            && limit < self.batch_limit =>
                    {
                        piece.oversized = start == 0 && room == self.allowance.bytes();
                        break;
                    }
                    Err(cause) => return (opened, bad(cause)),
                }
                Payload::Decompressed(start..out.len())
            };
            let size = batch.bytes().len();
            opened.push((header, size, payload));
            fetched.bytes -= size;
            fetched.batches.pop_front();
        }
        (opened, None)
    }
}

impl Piece {
    fn check(
        &mut self,
        opened: Vec<(BatchHeader, usize, Payload)>,
        out: &Bytes,
    ) -> Result<(), Error> {
        self.items.reserve(opened.len());
        for (header, size, payload) in opened {
            let from = self.fetched.from;
            let end = Mark { offset: header.next_offset(), epoch: header.leader_epoch };
            let (bytes, charge) = match payload {
                Payload::Nothing => {
                    self.items.push(Item::Skip(end));
                    continue;
                }
                Payload::Plain(bytes) => (bytes, None),
                Payload::Decompressed(range) => (out.slice(range), self.output.as_ref()),
            };
            let size = Size { fetched: size, unpacked: bytes.len() };
            let mut records = CheckedRecords::check(&header, bytes)
                .map_err(|cause| unreadable(cause, from, Some(&header)))?;
            if header.base_offset < from {
                records.skip_below(from);
            }
            let _charge = charge.unwrap_or(&self.fetched.charge).clone();
            self.items.push(match records.is_empty() {
                true => Item::Skip(end),
                false => Item::Run(Run { records, end, size, _charge }),
            });
        }
        Ok(())
    }
}

fn read_marker(
    batch: &RawBatch,
    decompressor: &mut Decompressor,
) -> Result<ControlKind, ottla_codec::Error> {
    let mut payload = batch.payload();
    if batch.header.compression != Compression::None && batch.header.count > 0 {
        let mut out = Vec::new();
        decompressor.decompress(batch.header.compression, &payload, STEP, &mut out)?;
        payload = out.into();
    }
    Ok(control_kind(&CheckedRecords::check(&batch.header, payload)?))
}

/// The error for a batch at or after `from`. The caller adds the partition.
pub(super) fn unreadable(
    cause: ottla_codec::Error,
    from: i64,
    batch: Option<&BatchHeader>,
) -> Error {
    let (kind, problem) = match cause.kind() {
        ottla_codec::ErrorKind::TooLarge => {
            (ErrorKind::RecordTooLarge, "a record batch is over max_batch_bytes")
        }
        ottla_codec::ErrorKind::Unsupported => (ErrorKind::Unsupported, "a batch cannot be read"),
        _ => (ErrorKind::Corrupt, "a record batch is corrupt"),
    };
    let message = match batch {
        Some(batch) => format!("{problem} (to skip it, seek to {})", batch.next_offset()),
        None => problem.to_owned(),
    };
    let offset = batch.map_or(from, |batch| batch.base_offset.max(from));
    Error::new(kind, message).with_source(cause).with_offset(offset)
}
