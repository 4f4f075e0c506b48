//! Appends records to an open batch, in place.

use std::fmt;

use super::EncodedHeaders;
use crate::prefetch::{LINE, prefetch};
use crate::varint;

/// Of the room for the next record, at most this much is prefetched.
const MAX_PREFETCH: usize = 2048;

/// One record to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RecordFields<'a> {
    /// Milliseconds since the Unix epoch.
    pub timestamp: i64,
    /// The key. Null and empty are different keys.
    pub key: Option<&'a [u8]>,
    /// The value. Null is a tombstone.
    pub value: Option<&'a [u8]>,
    /// The headers.
    pub headers: EncodedHeaders<'a>,
}

impl RecordFields<'_> {
    /// The bytes that follow the record's length prefix.
    #[inline]
    fn body_len(&self, timestamp_delta: i64, offset_delta: u32) -> usize {
        1 + varint::len(timestamp_delta)
            + varint::len(offset_delta.into())
            + varint::bytes_len(self.key)
            + varint::bytes_len(self.value)
            + varint::len(self.headers.count.into())
            + self.headers.bytes.len()
    }
}

/// What a batch's header has to say about its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchInfo {
    /// How many records there are.
    pub count: u32,
    /// The first record's timestamp, from which the others are stored as differences.
    pub base_timestamp: i64,
    /// The latest timestamp.
    pub max_timestamp: i64,
}

/// The records of an open batch, without the batch header.
pub struct BatchBuilder {
    buffer: Vec<u8>,
    info: BatchInfo,
}

impl BatchBuilder {
    /// Starts a batch in `buffer`, which is cleared and keeps its capacity.
    #[inline]
    pub fn new(mut buffer: Vec<u8>) -> Self {
        buffer.clear();
        Self { buffer, info: BatchInfo { count: 0, base_timestamp: -1, max_timestamp: -1 } }
    }

    /// Bytes of records so far.
    #[inline]
    pub fn len(&self) -> usize {
        self.buffer.len()
    }

    /// Bytes of records that fit without growing.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.buffer.capacity()
    }

    /// Records so far.
    #[inline]
    pub fn count(&self) -> u32 {
        self.info.count
    }

    /// Whether there is no record yet.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.info.count == 0
    }

    /// The exact number of bytes that appending `record` now would add.
    #[inline]
    pub fn record_len(&self, record: &RecordFields<'_>) -> usize {
        with_prefix(record.body_len(self.timestamp_delta(record), self.info.count))
    }

    /// Copies the records into `larger`, which must be empty, and returns their old buffer.
    pub fn move_to(&mut self, mut larger: Vec<u8>) -> Vec<u8> {
        larger.extend_from_slice(&self.buffer);
        std::mem::replace(&mut self.buffer, larger)
    }

    /// Appends `record` if all records then fit both `limit` bytes and the present capacity.
    ///
    /// It never allocates, and returns how many bytes it added.
    #[inline(always)]
    pub fn try_append(&mut self, record: &RecordFields<'_>, limit: usize) -> Option<usize> {
        let timestamp_delta = self.timestamp_delta(record);
        let body_len = record.body_len(timestamp_delta, self.info.count);
        let len = with_prefix(body_len);
        if self.buffer.len() + len > limit.min(self.buffer.capacity()) {
            return None;
        }
        self.write(record, timestamp_delta, body_len);
        Some(len)
    }

    /// Appends `record`, growing if need be.
    pub fn append(&mut self, record: &RecordFields<'_>) {
        let timestamp_delta = self.timestamp_delta(record);
        let body_len = record.body_len(timestamp_delta, self.info.count);
        self.buffer.reserve(with_prefix(body_len));
        self.write(record, timestamp_delta, body_len);
    }

    /// The encoded records, and what the header needs.
    #[inline]
    pub fn finish(self) -> (Vec<u8>, BatchInfo) {
        (self.buffer, self.info)
    }

    #[inline]
    fn timestamp_delta(&self, record: &RecordFields<'_>) -> i64 {
        // Readers add with wrapping too, so any two timestamps can share a batch.
        if self.is_empty() { 0 } else { record.timestamp.wrapping_sub(self.info.base_timestamp) }
    }

    #[inline(always)]
    fn write(&mut self, record: &RecordFields<'_>, timestamp_delta: i64, body_len: usize) {
        let Self { buffer: out, info } = self;
        varint::put(out, body_len as i64);
        out.push(0); // A record's attributes are unused.
        varint::put(out, timestamp_delta);
        varint::put(out, info.count.into());
        varint::put_bytes(out, record.key);
        varint::put_bytes(out, record.value);
        varint::put(out, record.headers.count.into());
        if !record.headers.bytes.is_empty() {
            out.extend_from_slice(record.headers.bytes);
        }
        // The caller's next atomic operation waits for such stores, so they must not miss.
        let next = out.as_ptr_range().end.wrapping_add(LINE);
        for line in 0..=body_len.min(MAX_PREFETCH) / LINE {
            prefetch(next.wrapping_add(line * LINE));
        }
        if info.count == 0 {
            info.base_timestamp = record.timestamp;
            info.max_timestamp = record.timestamp;
        }
        info.max_timestamp = info.max_timestamp.max(record.timestamp);
        info.count += 1;
    }
}

impl fmt::Debug for BatchBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchBuilder").field("len", &self.len()).field("info", &self.info).finish()
    }
}

/// The bytes that `record` takes as the first record of a batch.
#[inline]
pub fn lone_record_len(record: &RecordFields<'_>) -> usize {
    with_prefix(record.body_len(0, 0))
}

#[inline]
fn with_prefix(body_len: usize) -> usize {
    varint::len(body_len as i64) + body_len
}
