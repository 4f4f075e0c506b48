//! From fetched batches to records that can be handed out: checksums, aborted transactions and
//! decompression.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use ottla_codec::{BatchHeader, CheckedRecords, Compression, Decompressor, RawBatch, RecordIndex};

use super::aborted::AbortedTransactions;
use super::budget::Charge;
use super::position::FetchPosition;
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, ErrorKind};

/// The most of one partition that is decompressed at a time, unless one batch is larger.
pub(crate) const MAX_STEP: usize = 1 << 19;

/// The whole batches that one reply held for one partition.
pub(crate) struct Packed {
    pub(crate) batches: VecDeque<RawBatch>,
    /// The size of `batches`.
    pub(crate) bytes: usize,
    /// Records before this are not wanted.
    pub(crate) from: i64,
    pub(crate) aborted: AbortedTransactions,
    pub(crate) compressed: bool,
    pub(crate) charge: Arc<Charge>,
}

impl Packed {
    /// A guess at the room that the next step needs, if a step is to produce about `most` bytes.
    pub(crate) fn step_size(&self, most: usize) -> usize {
        match self.compressed {
            true => self.bytes.saturating_mul(8).min(most).min(MAX_STEP).next_power_of_two(),
            false => self.bytes,
        }
    }
}

pub(crate) enum Unpacked {
    Batch(Batch),
    /// The offsets up to here hold nothing to deliver.
    Nothing(FetchPosition),
}

/// The records of one batch that have not been handed out. There is at least one.
pub(crate) struct Batch {
    pub(crate) records: CheckedRecords,
    pub(crate) index: RecordIndex,
    /// The place after the batch.
    pub(crate) end: FetchPosition,
    pub(crate) size: Size,
    pub(crate) charge: Arc<Charge>,
}

/// In bytes, before and after decompression.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Size {
    pub(crate) fetched: usize,
    pub(crate) unpacked: usize,
}

/// One partition's part of a [`Job`]. `T` says whose it is.
pub(crate) struct Step<T> {
    pub(crate) tag: T,
    /// What is left of it afterwards waits for the next step.
    pub(crate) packed: Packed,
    /// How much to decompress.
    pub(crate) size: usize,
    pub(crate) unpacked: Vec<Unpacked>,
    /// Why the batch after those cannot be read. The caller adds the partition.
    pub(crate) fault: Option<Error>,
    /// The first batch did not fit in the job's whole allowance.
    pub(crate) is_oversized: bool,
}

/// CPU work that can move to another thread.
pub(crate) struct Job<T> {
    pub(crate) steps: Vec<Step<T>>,
    /// The room for decompressed data.
    pub(crate) allowance: usize,
    /// The first batch may take up to `batch_limit`, whatever the allowance.
    pub(crate) overdraws: bool,
    pub(crate) batch_limit: usize,
    pub(crate) check_crcs: bool,
}

enum Payload {
    Nothing,
    Plain(Bytes),
    Decompressed(Range<usize>),
}

/// A batch's header, its size as fetched, and its records.
type Opened = (BatchHeader, usize, Payload);

impl<T> Job<T> {
    /// The fetched bytes that it has to read, and how many of them are compressed.
    pub(crate) fn weight(&self) -> (usize, usize) {
        let all = self.steps.iter().map(|step| &step.packed);
        let compressed = all.clone().filter(|packed| packed.compressed);
        (all.map(|it| it.bytes).sum(), compressed.map(|it| it.bytes).sum())
    }

    pub(crate) fn run(&mut self, decompressor: &mut Decompressor, buffers: &BufferPool) {
        let mut room = self.allowance;
        let mut steps = std::mem::take(&mut self.steps);
        for step in &mut steps {
            let mut out = Vec::new();
            if step.packed.compressed {
                let size = step.size.min(room);
                out = buffers.take(size, size);
            }
            let (opened, fault) = self.open(step, decompressor, &mut out, room);
            let mut output = None;
            if out.is_empty() {
                buffers.give_back(out);
            } else {
                room = room.saturating_sub(out.capacity());
                output = Some((step.packed.charge.another(out.capacity()), buffers.share(out)));
            }
            step.fault = step.check(opened, output.as_ref()).err().or(fault);
        }
        self.steps = steps;
    }

    /// Takes batches off the step until it is done or one is bad.
    fn open(
        &self,
        step: &mut Step<T>,
        decompressor: &mut Decompressor,
        out: &mut Vec<u8>,
        room: usize,
    ) -> (Vec<Opened>, Option<Error>) {
        let packed = &mut step.packed;
        let mut opened = Vec::with_capacity(packed.batches.len());
        let mut last_size = 0;
        while let Some(batch) = packed.batches.front() {
            let (header, start) = (batch.header, out.len());
            // Stopping early spares the copy that growing the buffer would take.
            if start > 0 && start + last_size + last_size / 8 > out.capacity() {
                break;
            }
            let bad = |cause| Some(unreadable(cause, packed.from, Some(&header)));
            if self.check_crcs
                && let Err(cause) = batch.check_crc()
            {
                return (opened, bad(cause));
            }
            let is_hidden = match packed.aborted.hides(batch) {
                Ok(is_hidden) => is_hidden,
                Err(cause) => return (opened, bad(cause)),
            };
            let payload = if is_hidden || header.count == 0 {
                Payload::Nothing
            } else if header.compression == Compression::None {
                Payload::Plain(batch.payload())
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
                        step.is_oversized = start == 0 && room == self.allowance;
                        break;
                    }
                    Err(cause) => return (opened, bad(cause)),
                }
                Payload::Decompressed(start..out.len())
            };
            let size = batch.bytes().len();
            opened.push((header, size, payload));
            packed.bytes -= size;
            packed.batches.pop_front();
        }
        (opened, None)
    }
}

impl<T> Step<T> {
    pub(crate) fn new(tag: T, packed: Packed, size: usize) -> Self {
        Self { tag, packed, size, unpacked: Vec::new(), fault: None, is_oversized: false }
    }

    /// Checks every record's lengths. `output` holds what was decompressed.
    fn check(
        &mut self,
        opened: Vec<Opened>,
        output: Option<&(Arc<Charge>, Bytes)>,
    ) -> Result<(), Error> {
        self.unpacked.reserve(opened.len());
        let from = self.packed.from;
        for (header, fetched, payload) in opened {
            let end = FetchPosition { offset: header.next_offset(), epoch: header.leader_epoch };
            let (bytes, charge) = match (payload, output) {
                (Payload::Nothing, _) => {
                    self.unpacked.push(Unpacked::Nothing(end));
                    continue;
                }
                (Payload::Plain(bytes), _) => (bytes, &self.packed.charge),
                (Payload::Decompressed(range), Some((charge, out))) => (out.slice(range), charge),
                (Payload::Decompressed(_), None) => (Bytes::new(), &self.packed.charge),
            };
            let size = Size { fetched, unpacked: bytes.len() };
            let (mut records, index) = CheckedRecords::check_and_index(&header, bytes)
                .map_err(|cause| unreadable(cause, from, Some(&header)))?;
            if header.base_offset < from {
                records.skip_below(from);
            }
            self.unpacked.push(match records.is_empty() {
                true => Unpacked::Nothing(end),
                false => {
                    Unpacked::Batch(Batch { records, index, end, size, charge: charge.clone() })
                }
            });
        }
        Ok(())
    }
}

/// The error for a batch at or after `from`. The caller adds the partition.
pub(crate) fn unreadable(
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
