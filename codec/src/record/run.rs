//! Gathers small batches, so that what follows pays once for all of them.

use std::ops::Range;

use bytes::Bytes;

use super::checked::{Contents, is_worth_an_index};
use super::{BATCH_HEADER_LEN, BatchHeader, CheckedRecords, RawBatch, RecordIndex};
use crate::{Compression, Error};

/// A consumer counts a run as waiting until its last record is taken, so runs stay short.
const MAX_RUN_BYTES: usize = 64 << 10;

/// Uncompressed batches that lie one after the other in a buffer, and whose records are checked.
#[derive(Debug)]
pub struct BatchRun<'a> {
    buffer: &'a Bytes,
    /// Of the whole batches.
    place: Range<usize>,
    last: BatchHeader,
    contents: Contents,
    index: RecordIndex,
}

impl<'a> BatchRun<'a> {
    /// Checks the records of a first batch, as [`CheckedRecords::check`] does.
    ///
    /// # Panics
    ///
    /// `batch` must lie in `buffer`, or this or [`finish`](Self::finish) panics.
    pub fn start(buffer: &'a Bytes, batch: &RawBatch<&'a [u8]>) -> Result<Self, Error> {
        let start = batch.bytes().as_ptr().addr() - buffer.as_ptr().addr();
        let (contents, index) = Contents::check(&batch.header, batch.records(), true)?;
        let place = start..start + batch.bytes().len();
        Ok(Self { buffer, place, last: batch.header, contents, index })
    }

    /// Checks the records of `batch` and adds them, if it is small, comes next and is like the
    /// others. Returns whether it did. After an error the run is as before.
    pub fn add(&mut self, batch: &RawBatch<&'a [u8]>) -> Result<bool, Error> {
        let (header, last, len) = (&batch.header, &self.last, batch.bytes().len());
        let is_small = |it: &BatchHeader| it.count > 0 && !is_worth_an_index(it);
        let joins = batch.bytes().as_ptr() == self.buffer.as_ptr().wrapping_add(self.place.end)
            && self.place.len() + len <= MAX_RUN_BYTES
            && is_small(last)
            && is_small(header)
            && header.compression == Compression::None
            && header.base_offset >= last.next_offset()
            && header.leader_epoch == last.leader_epoch
            && header.log_append_time == last.log_append_time;
        if joins {
            self.contents.append(Contents::check(header, batch.records(), false)?.0);
            (self.place.end, self.last) = (self.place.end + len, *header);
        }
        Ok(joins)
    }

    /// The header of its last batch.
    pub fn last_header(&self) -> &BatchHeader {
        &self.last
    }

    /// The bytes of its batches, with their headers.
    pub fn fetched_len(&self) -> usize {
        self.place.len()
    }

    /// The records, and an index for [`CheckedRecords::split_indexed`].
    pub fn finish(self) -> (CheckedRecords, RecordIndex) {
        let bytes = self.buffer.slice(self.place.start + BATCH_HEADER_LEN..self.place.end);
        (CheckedRecords::new(bytes, self.contents), self.index)
    }
}
