//! Keeps `kafka-protocol` from reserving memory for counts that cannot be true.
//!
//! Its array decoders reserve whatever count they read, so four bytes can abort the process. They
//! read through [`ByteBuf`], which is where the counts are caught.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::ByteBuf;

use crate::Error;

/// Tags are varints too, and vendors number theirs from 10,000.
const ALWAYS_ALLOWED: u64 = 16_384;

/// Decodes a message off the front of `bytes`, refusing counts larger than the bytes left.
///
/// `flexible` says whether this version of the message uses varints and tagged fields. Strings and
/// byte fields come out as slices of the input.
pub fn decode_guarded<M: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    flexible: bool,
) -> Result<M, Error> {
    if !flexible {
        // A count looks like any other i32, so none can be refused on sight. A clamped count runs
        // out of bytes, though: if this trial passes, no count was clamped.
        Guard::new(&mut bytes.clone(), Mode::ClampInts).decode::<M>(version)?;
    }
    Guard::new(bytes, if flexible { Mode::CheckVarints } else { Mode::Trust }).decode(version)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    CheckVarints,
    ClampInts,
    Trust,
}

struct Guard<'a> {
    bytes: &'a mut Bytes,
    mode: Mode,
    /// The part of the present varint that has been read.
    varint: u64,
    shift: u32,
    refused: bool,
}

impl<'a> Guard<'a> {
    fn new(bytes: &'a mut Bytes, mode: Mode) -> Self {
        Self { bytes, mode, varint: 0, shift: 0, refused: false }
    }

    fn decode<M: Decodable>(mut self, version: i16) -> Result<M, Error> {
        M::decode(&mut self, version).map_err(|cause| {
            if !self.refused {
                return Error::malformed(cause);
            }
            let left = self.bytes.len();
            Error::malformed(format_args!("a count or length is too big for the {left} bytes left"))
        })
    }
}

impl Buf for Guard<'_> {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
    }

    /// Only varints and booleans are read this way. A boolean with its top bit set merely makes
    /// the next varint look larger than it is.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let byte = self.bytes.try_get_u8()?;
        if self.mode != Mode::CheckVarints {
            return Ok(byte);
        }
        self.varint |= u64::from(byte & 0x7f) << self.shift;
        self.shift += 7;
        let available = self.bytes.len();
        let more = byte >= 0x80;
        // Compact lengths are stored plus one.
        if self.varint > ALWAYS_ALLOWED.max(available as u64 + 1) || (more && self.shift >= 35) {
            self.refused = true;
            return Err(TryGetError { requested: self.varint as usize, available });
        }
        if !more {
            (self.varint, self.shift) = (0, 0);
        }
        Ok(byte)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.bytes.try_get_i32()?;
        if self.mode != Mode::ClampInts {
            return Ok(value);
        }
        Ok(value.min(i32::try_from(self.bytes.len() + 1).unwrap_or(i32::MAX)))
    }
}

impl ByteBuf for Guard<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }
}
