//! From fetched batches to records that can be handed out: checksums, aborted transactions and
//! decompression.

use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use ottla_codec::{BatchHeader, BatchRun, CheckedRecords, Decompressor, RawBatch, RecordIndex};

use super::aborted::AbortedTransactions;
use super::budget::Charge;
use super::position::FetchPosition;
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, ErrorKind};

/// The most of one partition that is decompressed at a time, unless one batch is larger.
pub(crate) const MAX_STEP: usize = 1 << 19;
/// Below this many uncompressed bytes, checking them costs less than handing them to another thread.
pub(crate) const LIGHT_PLAIN_BYTES: usize = 256 << 10;
/// The same for compressed ones.
const LIGHT_COMPRESSED_BYTES: usize = 32 << 10;

/// The whole batches that one reply held for one partition.
pub(crate) struct Packed {
    /// Their headers are known to be well-formed.
    pub(crate) batches: Bytes,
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
            true => {
                self.batches.len().saturating_mul(8).min(most).min(MAX_STEP).next_power_of_two()
            }
            false => self.batches.len(),
        }
    }
}

pub(crate) enum Unpacked {
    Batch(Batch),
    /// The offsets up to here hold nothing to deliver.
    Nothing(FetchPosition),
}

/// The records of one batch, or of a run of small ones, that have not been handed out. There is at least one.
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

/// Where one step's batches are decompressed to.
struct Output<'a> {
    decompressor: &'a mut Decompressor,
    buffer: Vec<u8>,
    /// What is left of the job's allowance.
    room: usize,
    overdraws: bool,
    batch_limit: usize,
    batches: Vec<Decompressed>,
    /// The next batch did not fit in `room`.
    is_out_of_room: bool,
}

/// A batch whose records can be checked once their buffer is whole.
struct Decompressed {
    /// Its place in [`Step::unpacked`], which holds a stand-in until then.
    index: usize,
    header: BatchHeader,
    fetched: usize,
    records: Range<usize>,
}

impl<T> Job<T> {
    /// Whether it is worth another thread.
    pub(crate) fn is_heavy(&self) -> bool {
        let all = self.steps.iter().map(|step| &step.packed);
        let compressed = all.clone().filter(|packed| packed.compressed);
        self.overdraws
            || all.map(|it| it.batches.len()).sum::<usize>() >= LIGHT_PLAIN_BYTES
            || compressed.map(|it| it.batches.len()).sum::<usize>() >= LIGHT_COMPRESSED_BYTES
    }

    pub(crate) fn run(&mut self, decompressor: &mut Decompressor, buffers: &BufferPool) {
        let mut room = self.allowance;
        for step in &mut self.steps {
            if !step.packed.compressed {
                step.check_plain(self.check_crcs);
                continue;
            }
            let size = step.size.min(room);
            let mut output = Output {
                decompressor,
                buffer: buffers.take(size, size),
                room,
                overdraws: self.overdraws,
                batch_limit: self.batch_limit,
                batches: Vec::new(),
                is_out_of_room: false,
            };
            let fault = step.open(self.check_crcs, Some(&mut output)).err();
            let Output { buffer, batches, is_out_of_room, .. } = output;
            step.is_oversized = is_out_of_room && buffer.is_empty() && room == self.allowance;
            let (charge, bytes) = if buffer.is_empty() {
                buffers.give_back(buffer);
                (step.packed.charge.clone(), Bytes::new())
            } else {
                room = room.saturating_sub(buffer.capacity());
                (step.packed.charge.another(buffer.capacity()), buffers.share(buffer))
            };
            step.fault = step.check_decompressed(batches, &bytes, &charge).err().or(fault);
        }
    }
}

impl Output<'_> {
    /// Returns whether there was room for the batch.
    fn add(&mut self, batch: &RawBatch<&[u8]>, index: usize) -> Result<bool, ottla_codec::Error> {
        let start = self.buffer.len();
        let limit = match self.overdraws && start == 0 {
            true => self.batch_limit,
            false => self.batch_limit.min(self.room.saturating_sub(start)),
        };
        let out = &mut self.buffer;
        match batch.unpack(self.decompressor, limit, out) {
            Ok(header) => {
                let (fetched, records) = (batch.bytes().len(), start..out.len());
                self.batches.push(Decompressed { index, header, fetched, records });
            }
            Err(cause)
                if cause.kind() == ottla_codec::ErrorKind::TooLarge && limit < self.batch_limit =>
            {
                self.is_out_of_room = true;
            }
            Err(cause) => return Err(cause),
        }
        Ok(!self.is_out_of_room)
    }

    /// Stopping early spares the copy that growing the buffer would take.
    fn is_nearly_full(&self) -> bool {
        let last = self.batches.last().map_or(0, |it| it.records.len());
        self.buffer.len() + last + last / 8 > self.buffer.capacity()
    }
}

impl<T> Step<T> {
    pub(crate) fn new(tag: T, packed: Packed, size: usize) -> Self {
        Self { tag, packed, size, unpacked: Vec::new(), fault: None, is_oversized: false }
    }

    /// Does the whole of a step that has no compressed batch.
    pub(crate) fn check_plain(&mut self, check_crcs: bool) {
        self.fault = self.open(check_crcs, None).err();
    }

    /// Takes batches off the step until it is done or one is bad. Each is finished before the next
    /// is begun, while its bytes are in the cache.
    fn open(&mut self, check_crcs: bool, mut output: Option<&mut Output<'_>>) -> Result<(), Error> {
        let Packed { batches, from, aborted, charge, .. } = &mut self.packed;
        let (buffer, from, unpacked) = (&*batches, *from, &mut self.unpacked);
        let (mut rest, mut run) = (&buffer[..], None::<BatchRun<'_>>);
        let end_run = |run: &mut Option<BatchRun<'_>>, unpacked: &mut Vec<_>| {
            let Some(run) = run.take() else { return };
            let (end, fetched) = (end_of(run.last_header()), run.fetched_len());
            unpacked.push(Unpacked::new(run.finish(), from, end, fetched, charge));
        };
        // Returns whether the batch was taken.
        let mut open_one = |batch: &_| -> Result<bool, ottla_codec::Error> {
            let RawBatch::<&[u8]> { header, .. } = batch;
            if output.as_ref().is_some_and(|it| it.is_nearly_full()) {
                return Ok(false);
            }
            if check_crcs {
                batch.check_crc()?;
            }
            let is_shown = !aborted.hides(batch)? && header.count > 0;
            let is_plain = is_shown && batch.is_plain();
            if is_plain
                && let Some(run) = &mut run
                && run.add(batch)?
            {
                return Ok(true);
            }
            end_run(&mut run, unpacked);
            if is_plain {
                run = Some(BatchRun::start(buffer, batch)?);
                return Ok(true);
            }
            let index = unpacked.len();
            let is_taken =
                !is_shown || output.as_mut().map_or(Ok(false), |it| it.add(batch, index))?;
            unpacked.extend(is_taken.then(|| Unpacked::Nothing(end_of(header))));
            Ok(is_taken)
        };
        let mut left = rest.len();
        let outcome = loop {
            let batch = match RawBatch::take(&mut rest) {
                Ok(Some(batch)) => batch,
                other => break other.map(drop).map_err(|cause| unreadable(cause, from, None)),
            };
            match open_one(&batch) {
                Ok(true) => left = rest.len(),
                Ok(false) => break Ok(()),
                Err(cause) => break Err(unreadable(cause, from, Some(&batch.header))),
            }
        };
        end_run(&mut run, unpacked);
        batches.advance(batches.len() - left);
        outcome
    }

    /// Checks every record's lengths, and puts each batch in the place of its stand-in.
    fn check_decompressed(
        &mut self,
        batches: Vec<Decompressed>,
        buffer: &Bytes,
        charge: &Arc<Charge>,
    ) -> Result<(), Error> {
        let from = self.packed.from;
        for Decompressed { index, header, fetched, records } in batches {
            let checked = CheckedRecords::check_and_index(&header, buffer.slice(records));
            let checked = checked.map_err(|cause| {
                self.unpacked.truncate(index);
                unreadable(cause, from, Some(&header))
            })?;
            self.unpacked[index] = Unpacked::new(checked, from, end_of(&header), fetched, charge);
        }
        Ok(())
    }
}

impl Unpacked {
    /// Leaves out the records before `from`.
    fn new(
        (mut records, index): (CheckedRecords, RecordIndex),
        from: i64,
        end: FetchPosition,
        fetched: usize,
        charge: &Arc<Charge>,
    ) -> Self {
        let size = Size { fetched, unpacked: records.bytes().len() };
        if records.first_offset().is_some_and(|first| first < from) {
            records.skip_below(from);
        }
        match records.is_empty() {
            true => Self::Nothing(end),
            false => Self::Batch(Batch { records, index, end, size, charge: charge.clone() }),
        }
    }
}

/// The place after a batch.
pub(crate) fn end_of(header: &BatchHeader) -> FetchPosition {
    FetchPosition { offset: header.next_offset(), epoch: header.leader_epoch }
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
