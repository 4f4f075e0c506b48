//! Confluent's framing: which schema a key or a value was written with.
//!
//! The prefix is a 0 and a big-endian id. The header is a 1 and a GUID. Protobuf adds the indexes of its
//! message to either.

use std::fmt;

use crate::error::{Error, ErrorKind, Result};

/// How a record names its schema.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum SchemaId {
    /// The registry's own number.
    Number(u32),
    /// The same in every registry.
    Guid(u128),
}

pub(crate) const fn header_key(is_key: bool) -> &'static str {
    if is_key { "__key_schema_id" } else { "__value_schema_id" }
}

impl SchemaId {
    /// The schema that a record's key names, if it is framed.
    pub fn of_key(record: ottla::consumer::ConsumerRecord<'_>) -> Option<Self> {
        Some(Frame::read(record.key(), record.header(header_key(true))).ok()?.id)
    }

    /// The schema that a record's value names, if it is framed.
    pub fn of_value(record: ottla::consumer::ConsumerRecord<'_>) -> Option<Self> {
        Some(Frame::read(record.value(), record.header(header_key(false))).ok()?.id)
    }

    pub(crate) fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Number(id) => [&[0][..], &id.to_be_bytes()].concat(),
            Self::Guid(guid) => [&[1][..], &guid.to_be_bytes()].concat(),
        }
    }

    #[inline]
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (0, rest) => rest
                .split_first_chunk()
                .map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest)),
            (1, rest) => rest
                .split_first_chunk()
                .map(|(id, rest)| (Self::Guid(u128::from_be_bytes(*id)), rest)),
            _ => None,
        }
    }
}

impl From<u32> for SchemaId {
    fn from(id: u32) -> Self {
        Self::Number(id)
    }
}

/// The number, or the GUID in its usual 36 characters.
impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Number(id) => id.fmt(f),
            Self::Guid(guid) => uuid::Uuid::from_u128(guid).fmt(f),
        }
    }
}

impl fmt::Debug for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SchemaId({self})")
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub(crate) id: SchemaId,
    /// What follows the id, if that is in a header.
    pub(crate) in_header: Option<&'a [u8]>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The header wins, as in Confluent's deserializers.
    #[inline(always)]
    pub(crate) fn read(bytes: Option<&'a [u8]>, header: Option<&'a [u8]>) -> Result<Self> {
        let frame = match (bytes, header) {
            (Some(payload), Some(header)) => SchemaId::split(header).map(|(id, rest)| Self {
                id,
                in_header: Some(rest),
                payload,
            }),
            (Some(bytes @ [0, ..]), None) => {
                SchemaId::split(bytes).map(|(id, payload)| Self { id, in_header: None, payload })
            }
            _ => None,
        };
        frame.ok_or_else(|| not_framed(bytes, header.is_some()))
    }
}

#[cold]
fn not_framed(bytes: Option<&[u8]>, has_header: bool) -> Error {
    let why = match bytes {
        None => "it is null, which only a Nullable format reads".to_owned(),
        Some(_) if has_header => "its header holds no schema's id".to_owned(),
        Some([first @ 1..=255, ..]) => format!(
            "it is not framed for a schema registry: its first byte is {first:#04x} and not 0, and no \
             header has a schema's id"
        ),
        Some(bytes) => format!("it has {} bytes, too few for a schema's id", bytes.len()),
    };
    Error::new(ErrorKind::NotFramed, why)
}

/// A zigzag varint, as Avro and Protobuf's message indexes have.
#[inline]
pub(crate) fn take_long(bytes: &mut &[u8]) -> Option<i64> {
    let mut value = 0_u64;
    for (at, &byte) in bytes.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * at);
        if byte < 0x80 {
            *bytes = &bytes[at + 1..];
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    None
}

#[inline]
pub(crate) fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
