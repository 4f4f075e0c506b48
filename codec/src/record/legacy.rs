//! Messages in formats v0 and v1, which logs from before Kafka 0.11 still hold.
//!
//! A message has an offset, a length, a CRC, a magic byte, attributes, in v1 a timestamp, a key and
//! a value. The value of a compressed one is a run of further messages.

use bytes::Buf;

use super::raw::batch_error;
use super::{BatchHeader, COMPRESSION_MASK, LOG_APPEND_TIME, LOG_OVERHEAD, MAGIC, MAGIC_AT};
use crate::{Compression, Decompressor, Error, ErrorKind, varint};

/// The length field of a v0 message with no key and no value.
pub(super) const MIN_LENGTH: i32 = 14;
const NO_TIMESTAMP: i64 = -1;

struct Message<'a> {
    offset: i64,
    magic: u8,
    attributes: u16,
    timestamp: i64,
    key: Option<&'a [u8]>,
    value: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    fn take(input: &mut &'a [u8]) -> Option<Self> {
        let offset = input.try_get_i64().ok()?;
        let mut body = take_nullable(input)??;
        let (_crc, magic) = (body.try_get_u32().ok()?, body.try_get_u8().ok()?);
        let attributes = body.try_get_u8().ok()?.into();
        let timestamp = if magic == 0 { NO_TIMESTAMP } else { body.try_get_i64().ok()? };
        let (key, value) = (take_nullable(&mut body)?, take_nullable(&mut body)?);
        let message = Self { offset, magic, attributes, timestamp, key, value };
        (magic < MAGIC && body.is_empty()).then_some(message)
    }

    /// `bytes` are one whole message.
    fn read(mut bytes: &'a [u8]) -> Result<Self, Error> {
        let offset = (&bytes[..]).get_i64();
        Self::take(&mut bytes).ok_or_else(|| malformed(offset, "has a bad length"))
    }

    fn header(&self) -> Result<BatchHeader, Error> {
        let codec = Compression::from_id(self.attributes & COMPRESSION_MASK);
        let header = BatchHeader {
            base_offset: self.offset,
            last_offset_delta: 0,
            leader_epoch: -1,
            base_timestamp: self.timestamp,
            max_timestamp: self.timestamp,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: 1,
            compression: codec.ok_or_else(|| malformed(self.offset, "has an unknown codec"))?,
            log_append_time: self.magic > 0 && self.attributes & LOG_APPEND_TIME != 0,
            transactional: false,
            control: false,
        };
        header.check_offsets().map(|()| header)
    }

    /// It takes fewer bytes than the message did.
    fn put_record(&self, offset_delta: i64, timestamp_delta: i64, out: &mut Vec<u8>) {
        let deltas = varint::len(timestamp_delta) + varint::len(offset_delta);
        let len = 2 + deltas + varint::bytes_len(self.key) + varint::bytes_len(self.value);
        varint::put(out, len as i64);
        out.push(0); // No attributes,
        varint::put(out, timestamp_delta);
        varint::put(out, offset_delta);
        varint::put_bytes(out, self.key);
        varint::put_bytes(out, self.value);
        out.push(0); // and no headers.
    }
}

#[cold]
pub(super) fn header(bytes: &[u8]) -> Result<BatchHeader, Error> {
    Message::read(bytes)?.header()
}

/// The stored CRC and the computed one. A wrapper's covers the messages in it.
pub(super) fn checksums(bytes: &[u8]) -> (u32, u32) {
    ((&bytes[LOG_OVERHEAD..]).get_u32(), crc32fast::hash(&bytes[MAGIC_AT..]))
}

pub(super) fn convert(
    bytes: &[u8],
    decompressor: &mut Decompressor,
    limit: usize,
    out: &mut Vec<u8>,
) -> Result<BatchHeader, Error> {
    let outer = Message::read(bytes)?;
    let mut header = outer.header()?;
    let is_wrapper = header.compression != Compression::None;
    let source = if is_wrapper { outer.value.unwrap_or_default() } else { bytes };
    let mut plain = Vec::new();
    decompressor.decompress(header.compression, source, limit, &mut plain)?;

    let bad = |fault| malformed(outer.offset, fault);
    let (mut rest, mut span) = (&plain[..], None);
    header.count = 0;
    while !rest.is_empty() {
        let inner = Message::take(&mut rest).ok_or_else(|| bad("wraps a damaged message"))?;
        if inner.attributes & COMPRESSION_MASK != 0 {
            return Err(bad("wraps a compressed message"));
        }
        if inner.magic != outer.magic {
            return Err(bad("wraps a message in the other format"));
        }
        let (first, timestamp, _) = span.unwrap_or((inner.offset, inner.timestamp, 0));
        (span, header.count) = (Some((first, timestamp, inner.offset)), header.count + 1);
    }
    let (first, base_timestamp, last) = span.ok_or_else(|| bad("wraps no message"))?;
    // The wrapper has its last message's offset. Inside, v0 has offsets and v1 only their distances.
    let delta = last.checked_sub(first).and_then(|delta| i32::try_from(delta).ok());
    header.last_offset_delta = delta.ok_or_else(|| bad("wraps offsets out of range"))?;
    header.base_offset = outer.offset - i64::from(header.last_offset_delta.max(0));
    header.base_timestamp = base_timestamp;
    header.check_offsets()?;

    let mut rest = &plain[..];
    out.reserve_exact(plain.len());
    while let Some(inner) = Message::take(&mut rest) {
        let timestamp_delta = inner.timestamp.wrapping_sub(base_timestamp);
        inner.put_record(inner.offset.wrapping_sub(first), timestamp_delta, out);
    }
    Ok(header)
}

/// The outer `None` is a failure, the inner one a null.
fn take_nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match usize::try_from(input.try_get_i32().ok()?) {
        Ok(len) => input.split_off(..len).map(Some),
        Err(_) => Some(None),
    }
}

fn malformed(offset: i64, fault: &str) -> Error {
    batch_error(ErrorKind::Malformed, offset, format!("is in message format v0 or v1, and {fault}"))
}
