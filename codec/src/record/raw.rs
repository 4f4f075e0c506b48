//! Cuts fetched bytes into batches and reads their headers.

use std::fmt;
use std::ops::Deref;

use bytes::{Buf, Bytes};

use super::layout::prefetch_after;
use super::legacy;
use super::{
    ATTRIBUTES_AT, BATCH_HEADER_LEN, COMPRESSION_MASK, CONTROL, CRC_AT, LOG_APPEND_TIME,
    LOG_OVERHEAD, MAGIC, MAGIC_AT, TRANSACTIONAL,
};
use crate::{Compression, Decompressor, Error, ErrorKind};

/// The header of a fetched batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    /// The offset of the first record that the batch ever held.
    pub base_offset: i64,
    /// The distance to the last record that it ever held. Compaction does not change it.
    pub last_offset_delta: i32,
    /// The epoch of the leader that wrote it, or -1.
    pub leader_epoch: i32,
    /// What the records' timestamps are relative to.
    pub base_timestamp: i64,
    /// The latest timestamp, or the time of the append under `log_append_time`.
    pub max_timestamp: i64,
    /// The producer id, or -1.
    pub producer_id: i64,
    /// The producer epoch, or -1.
    pub producer_epoch: i16,
    /// The first sequence number, or -1.
    pub base_sequence: i32,
    /// How many records it holds now. Compaction can leave none.
    pub count: u32,
    /// How the records are compressed.
    pub compression: Compression,
    /// Whether the broker's clock overrides the records' timestamps.
    pub log_append_time: bool,
    /// Whether it belongs to a transaction.
    pub transactional: bool,
    /// Whether it holds a marker rather than users' records.
    pub control: bool,
}

impl BatchHeader {
    /// Where to fetch after this batch, however many of its records are left.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.base_offset.saturating_add(i64::from(self.last_offset_delta) + 1)
    }

    pub(super) fn parse(bytes: &[u8; BATCH_HEADER_LEN]) -> Result<Self, Error> {
        let base_offset = (&bytes[..]).get_i64();
        let mut fields = &bytes[ATTRIBUTES_AT..];
        let attributes = fields.get_u16();
        let codec = attributes & COMPRESSION_MASK;
        let header = Self {
            base_offset,
            leader_epoch: (&bytes[LOG_OVERHEAD..]).get_i32(),
            last_offset_delta: fields.get_i32(),
            base_timestamp: fields.get_i64(),
            max_timestamp: fields.get_i64(),
            producer_id: fields.get_i64(),
            producer_epoch: fields.get_i16(),
            base_sequence: fields.get_i32(),
            count: fields.get_u32(),
            compression: Compression::from_id(codec).ok_or_else(|| {
                let cause = format!("uses the unknown compression type {codec}");
                batch_error(ErrorKind::Unsupported, base_offset, cause)
            })?,
            log_append_time: attributes & LOG_APPEND_TIME != 0,
            transactional: attributes & TRANSACTIONAL != 0,
            control: attributes & CONTROL != 0,
        };
        header.check_offsets()?;
        Ok(header)
    }

    pub(super) fn check_offsets(&self) -> Result<(), Error> {
        let Self { base_offset, last_offset_delta: delta, count, .. } = *self;
        let span = i64::from(delta) + 1;
        if base_offset < 0 || delta < 0 || base_offset.checked_add(span).is_none() {
            let cause = format!("has offsets out of range (last offset delta {delta})");
            return Err(batch_error(ErrorKind::Malformed, base_offset, cause));
        }
        if i64::from(count) > span {
            let cause = format!("claims {count} records in {span} offsets");
            return Err(batch_error(ErrorKind::Malformed, base_offset, cause));
        }
        Ok(())
    }
}

/// One whole fetched batch, not yet checked or decompressed.
#[derive(Clone)]
pub struct RawBatch<B = Bytes> {
    /// Its header.
    pub header: BatchHeader,
    bytes: B,
}

impl<'a> RawBatch<&'a [u8]> {
    /// As [`RawBatch::split_off`], for a batch that is only borrowed.
    pub fn take(input: &mut &'a [u8]) -> Result<Option<Self>, Error> {
        // All three message formats agree on the fields up to the magic byte.
        let Some(start) = input.first_chunk::<{ MAGIC_AT + 1 }>() else { return Ok(None) };
        let mut fields = &start[..];
        let (offset, length, magic) = (fields.get_i64(), fields.get_i32(), start[MAGIC_AT]);
        // Too short for any format means damage, such as a run of zeros, and not format v0.
        if magic < MAGIC && length >= legacy::MIN_LENGTH {
            let Some((bytes, rest)) = input.split_at_checked(LOG_OVERHEAD + length as usize) else {
                return Ok(None);
            };
            let header = legacy::header(bytes)?;
            *input = rest;
            return Ok(Some(Self { header, bytes }));
        }
        if length < (BATCH_HEADER_LEN - LOG_OVERHEAD) as i32 {
            let cause = format!("has the impossible length {length}");
            return Err(batch_error(ErrorKind::Malformed, offset, cause));
        }
        if magic != MAGIC {
            let cause = format!("has the unknown magic byte {magic}");
            return Err(batch_error(ErrorKind::Malformed, offset, cause));
        }
        let len = LOG_OVERHEAD + length as usize;
        let Some(header) = input.get(..len).and_then(<[u8]>::first_chunk) else { return Ok(None) };
        let (header, (bytes, rest)) = (BatchHeader::parse(header)?, input.split_at(len));
        prefetch_after(bytes);
        *input = rest;
        Ok(Some(Self { header, bytes }))
    }
}

impl RawBatch {
    /// Takes one whole batch off the front of `input`, without copying.
    ///
    /// Gives `None` at the end, and at a tail that a fetch's byte limit has cut off. `input` only
    /// changes when a batch is returned.
    pub fn split_off(input: &mut Bytes) -> Result<Option<Self>, Error> {
        let found = RawBatch::take(&mut &input[..])?.map(|it| (it.header, it.bytes.len()));
        Ok(found.map(|(header, len)| Self { header, bytes: input.split_to(len) }))
    }

    /// How many of a batch's first bytes tell its length.
    pub const LENGTH_PREFIX: usize = LOG_OVERHEAD;

    /// The whole length of the batch that a fetch's byte limit has cut off after `tail`.
    pub fn cut_off_len(tail: &[u8]) -> Option<usize> {
        let length = i32::from_be_bytes(*tail.get(..LOG_OVERHEAD)?.last_chunk()?);
        Some(LOG_OVERHEAD + usize::try_from(length).ok()?)
    }

    /// The [records](Self::records) as a share of their buffer.
    #[inline]
    pub fn payload(&self) -> Bytes {
        self.bytes.slice_ref(self.records())
    }
}

impl<B: Deref<Target = [u8]>> RawBatch<B> {
    /// Whether it is one message in format v0 or v1, from before Kafka 0.11. If that is compressed
    /// it wraps others, and its header has only the last one's offset.
    #[inline]
    pub fn is_legacy(&self) -> bool {
        self.bytes[MAGIC_AT] < MAGIC
    }

    /// Whether its [records](Self::records) can be read where they lie.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.header.compression == Compression::None && !self.is_legacy()
    }

    /// Appends its records to `out`, uncompressed and in format v2, or nothing if it fails. Returns
    /// the header that goes with them. `limit` is as for [`Decompressor::decompress`].
    pub fn unpack(
        &self,
        decompressor: &mut Decompressor,
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<BatchHeader, Error> {
        if self.is_legacy() {
            return legacy::convert(&self.bytes, decompressor, limit, out);
        }
        decompressor.decompress(self.header.compression, self.records(), limit, out)?;
        Ok(self.header)
    }

    /// Checks the CRC, which covers the header from its attributes on, and the payload.
    pub fn check_crc(&self) -> Result<(), Error> {
        let (stored, computed) = match self.is_legacy() {
            true => legacy::checksums(&self.bytes),
            false => {
                ((&self.bytes[CRC_AT..]).get_u32(), crc32c::crc32c(&self.bytes[ATTRIBUTES_AT..]))
            }
        };
        if stored == computed {
            return Ok(());
        }
        let cause = format!("fails its CRC check (stored {stored:08x}, computed {computed:08x})");
        Err(batch_error(ErrorKind::Checksum, self.header.base_offset, cause))
    }

    /// The records, compressed as the header says. A [legacy](Self::is_legacy) message has none here.
    #[inline]
    pub fn records(&self) -> &[u8] {
        if self.is_legacy() { &[] } else { &self.bytes[BATCH_HEADER_LEN..] }
    }

    /// The whole batch, with its header.
    #[inline]
    pub fn bytes(&self) -> &B {
        &self.bytes
    }
}

impl<B: Deref<Target = [u8]>> fmt::Debug for RawBatch<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.bytes.len();
        f.debug_struct("RawBatch").field("header", &self.header).field("len", &len).finish()
    }
}

#[cold]
pub(super) fn batch_error(kind: ErrorKind, offset: i64, cause: String) -> Error {
    Error::new(kind, format_args!("the record batch at offset {offset} {cause}"))
}
