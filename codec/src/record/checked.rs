//! Checks a batch's records once, then hands out borrowed views of them.

use std::fmt;

use bytes::{Buf, Bytes};

use super::raw::batch_error;
use super::{BatchHeader, EncodedHeaders, MAX_HEADERS};
use crate::prefetch::{LINE, prefetch};
use crate::{Error, ErrorKind, varint};

/// One fetched record, borrowed from its batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordView<'a> {
    /// Its offset in the partition.
    pub offset: i64,
    /// The producer's timestamp, or the batch's `max_timestamp` under LogAppendTime.
    pub timestamp: i64,
    /// The key.
    pub key: Option<&'a [u8]>,
    /// The value.
    pub value: Option<&'a [u8]>,
    /// The headers.
    pub headers: EncodedHeaders<'a>,
}

/// Uncompressed records whose structure has been checked, so that iterating cannot fail.
///
/// Cloning costs one `Bytes` clone.
#[derive(Clone)]
pub struct CheckedRecords {
    /// Exactly `count` well-formed records.
    bytes: Bytes,
    count: usize,
    base: Base,
    /// Has no meaning when there are no records.
    last_offset: i64,
}

/// Where some of a batch's records start, so that a split need not walk over all before it.
#[derive(Debug, Default)]
pub struct RecordIndex {
    count: usize,
    /// From every [`STEP`](Self::STEP)th record to the batch's end. A batch is under 2 GiB.
    bytes_left: Vec<u32>,
}

impl RecordIndex {
    const STEP: usize = 32;

    /// The nearest known place at or before the record `wanted`, of the last `count` records: how
    /// many of them lie before it, and how many bytes after.
    fn before(&self, wanted: usize, count: usize) -> Option<(usize, usize)> {
        let gone = self.count.checked_sub(count)?;
        let entry = (gone + wanted) / Self::STEP;
        Some(((entry * Self::STEP).checked_sub(gone)?, *self.bytes_left.get(entry)? as usize))
    }
}

impl CheckedRecords {
    /// Checks every length and count, and that offsets rise and stay within the batch.
    pub fn check(header: &BatchHeader, records: Bytes) -> Result<Self, Error> {
        Ok(Self::walk::<false>(header, records)?.0)
    }

    /// The same, with an index for [`split_indexed`](Self::split_indexed).
    pub fn check_and_index(
        header: &BatchHeader,
        records: Bytes,
    ) -> Result<(Self, RecordIndex), Error> {
        // A split of so few records has little to walk over.
        match header.count as usize >= 2 * RecordIndex::STEP {
            true => Self::walk::<true>(header, records),
            false => Self::walk::<false>(header, records),
        }
    }

    fn walk<const INDEXES: bool>(
        header: &BatchHeader,
        records: Bytes,
    ) -> Result<(Self, RecordIndex), Error> {
        header.check_offsets()?;
        let base = Base::of(header);
        let (count, end) = (header.count, header.next_offset());
        let broken = |cause| batch_error(ErrorKind::Malformed, header.base_offset, cause);
        let mut rest = &records[..];
        let mut last_offset = header.base_offset - 1;
        // The count is not checked yet, so the room is bounded by the bytes too.
        let entries = (count as usize).min(records.len()) / RecordIndex::STEP;
        let mut bytes_left = Vec::with_capacity(if INDEXES { entries + 1 } else { 0 });
        for index in 0..count {
            if INDEXES && (index as usize).is_multiple_of(RecordIndex::STEP) {
                bytes_left.push(rest.len() as u32);
            }
            let taken = base.take(&mut rest);
            let Some(record) = taken.filter(|it| it.headers.is_well_formed()) else {
                let number = index + 1;
                if taken.is_some_and(|it| it.headers.count > MAX_HEADERS) {
                    let cause =
                        format!("has over {MAX_HEADERS} headers in record {number} of {count}");
                    return Err(batch_error(ErrorKind::TooLarge, header.base_offset, cause));
                }
                return Err(broken(format!("has a bad length in record {number} of {count}")));
            };
            let offset = record.offset;
            if offset <= last_offset || offset >= end {
                return Err(broken(format!("has the offset {offset} out of order or range")));
            }
            last_offset = offset;
        }
        if !rest.is_empty() {
            let extra = rest.len();
            return Err(broken(format!("has {extra} bytes after its {count} records")));
        }
        let count = count as usize;
        Ok((Self { bytes: records, count, base, last_offset }, RecordIndex { count, bytes_left }))
    }

    /// How many records there are.
    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// Whether there are none.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The bytes that they take.
    #[inline]
    pub fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    /// The buffer that views borrow from, for [`Bytes::slice_ref`].
    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    /// Whether the broker's clock gave the timestamps.
    #[inline]
    pub fn has_log_append_time(&self) -> bool {
        self.base.timestamp_mask == 0
    }

    /// The first record's offset.
    #[inline]
    pub fn first_offset(&self) -> Option<i64> {
        self.base.take(&mut &self.bytes[..]).map(|record| record.offset)
    }

    /// The last record's offset.
    #[inline]
    pub fn last_offset(&self) -> Option<i64> {
        (self.count > 0).then_some(self.last_offset)
    }

    /// The same records in a buffer of their own.
    pub fn copied(&self) -> Self {
        Self { bytes: Bytes::copy_from_slice(&self.bytes), ..*self }
    }

    /// Drops the records before `offset`.
    pub fn skip_below(&mut self, offset: i64) {
        let mut records = self.iter();
        let mut kept = (records.bytes.len(), records.left);
        while records.next().is_some_and(|record| record.offset < offset) {
            kept = (records.bytes.len(), records.left);
        }
        self.bytes.advance(self.bytes.len() - kept.0);
        self.count = kept.1;
    }

    /// Takes the first `count` records off the front, or all of them if there are fewer.
    pub fn split_to(&mut self, count: usize) -> Self {
        self.split_indexed(count, &RecordIndex::default())
    }

    /// The same, for the last records of the batch that `index` was made of.
    pub fn split_indexed(&mut self, count: usize, index: &RecordIndex) -> Self {
        let count = count.min(self.count);
        let (mut len, mut last_offset) = (self.bytes.len(), self.last_offset);
        if count < self.count {
            let known = index.before(count.saturating_sub(1), self.count);
            let (skipped, left) = known.unwrap_or((0, len));
            let mut rest = &self.bytes[len - left..];
            for _ in skipped + 1..count {
                take_record(&mut rest);
            }
            if count > 0 {
                last_offset = self.base.take(&mut rest).map_or(last_offset, |last| last.offset);
            }
            len -= rest.len();
        }
        self.count -= count;
        Self { bytes: self.bytes.split_to(len), count, base: self.base, last_offset }
    }

    /// The records, in order.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        RecordIter { bytes: &self.bytes, left: self.count, base: self.base }
    }
}

impl fmt::Debug for CheckedRecords {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CheckedRecords")
            .field("len", &self.count)
            .field("first_offset", &self.first_offset())
            .field("last_offset", &self.last_offset())
            .finish()
    }
}

/// Iterates over [`CheckedRecords`]. The default is empty.
#[derive(Clone, Default)]
pub struct RecordIter<'a> {
    bytes: &'a [u8],
    left: usize,
    base: Base,
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = RecordView<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        self.base.take(&mut self.bytes)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for RecordIter<'_> {}

impl fmt::Debug for RecordIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordIter").field("left", &self.left).finish_non_exhaustive()
    }
}

/// What a control batch marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControlKind {
    /// The end of an aborted transaction.
    Abort,
    /// The end of a committed transaction.
    Commit,
    /// Another kind of marker, or one that compaction has removed.
    Other,
}

/// Reads the marker in the records of a control batch.
pub fn control_kind(records: &CheckedRecords) -> ControlKind {
    // The key is a version, which does not change what follows, and a type: two bytes each.
    match records.iter().next().and_then(|record| record.key) {
        Some([_, _, 0, 0, ..]) => ControlKind::Abort,
        Some([_, _, 0, 1, ..]) => ControlKind::Commit,
        _ => ControlKind::Other,
    }
}

/// What a batch's records are relative to.
#[derive(Clone, Copy, Default)]
struct Base {
    offset: i64,
    timestamp: i64,
    /// All ones, or zero under LogAppendTime, where a record's own delta does not count.
    timestamp_mask: i64,
}

impl Base {
    fn of(header: &BatchHeader) -> Self {
        let (timestamp, timestamp_mask) = if header.log_append_time {
            (header.max_timestamp, 0)
        } else {
            (header.base_timestamp, !0)
        };
        Self { offset: header.base_offset, timestamp, timestamp_mask }
    }

    /// Takes one record off the front. It does not look inside the headers.
    #[inline(always)]
    fn take<'a>(&self, input: &mut &'a [u8]) -> Option<RecordView<'a>> {
        let (_attributes, mut body) = take_record(input)?.split_first()?;
        let timestamp = self.timestamp.wrapping_add(varint::take(&mut body)? & self.timestamp_mask);
        let offset = self.offset.wrapping_add(varint::take(&mut body)?);
        let key = varint::take_nullable_bytes(&mut body)?;
        let value = varint::take_nullable_bytes(&mut body)?;
        let count = u32::try_from(varint::take(&mut body)?).ok()?;
        let headers = EncodedHeaders { count, bytes: body };
        Some(RecordView { offset, timestamp, key, value, headers })
    }
}

/// Takes one record's bytes off the front. Each length leads to the next, so a walk would wait for
/// every line in turn. It guesses that the coming records are as long as this one.
#[inline(always)]
fn take_record<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    const RECORDS_AHEAD: usize = 12;
    let before = input.len();
    let record = varint::take_bytes(input)?;
    let ahead = input.as_ptr().wrapping_add((before - input.len()).wrapping_mul(RECORDS_AHEAD));
    prefetch(ahead.wrapping_sub(LINE / 2));
    prefetch(ahead.wrapping_add(LINE / 2));
    Some(record)
}
