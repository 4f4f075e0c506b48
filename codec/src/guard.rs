//! Keeps `kafka-protocol` from reserving memory for counts that cannot be true.
//!
//! Its array decoders reserve whatever count they read, so four bytes can abort the process. They
//! read through [`ByteBuf`], which is where the counts are caught. At that level a count looks like
//! a byte length, and in non-flexible versions like any other `i32`, so the guard gives the decoder
//! a harmless stand-in for each doubtful number and sees what is done with it.

use std::ops::Range;

use bytes::{Buf, Bytes, TryGetError};
use kafka_protocol::protocol::Decodable;
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::Error;

/// Tags are varints too, and vendors number theirs from 10,000.
const ALWAYS_ALLOWED: u64 = 16_384;
/// An item takes up to 200 times more memory than its one byte on the wire, so in a large frame the
/// bytes left are not bound enough. A number above this is presumed to be a byte length.
const MAX_ITEMS: usize = 1 << 20;
/// Fine as a plain number, but refused as a count or a length.
const INVALID_COUNT: i32 = -2;

/// Decodes a message off the front of `bytes`, refusing counts that the bytes cannot back.
///
/// `flexible` says whether this version of the message uses varints and tagged fields. Strings and
/// byte fields come out as slices of the input.
pub fn decode_guarded<M: Decodable>(
    bytes: &mut Bytes,
    version: i16,
    flexible: bool,
) -> Result<M, Error> {
    if !flexible {
        Guard::new(&mut bytes.clone(), Mode::Trial).decode::<M>(version)?;
    }
    Guard::new(bytes, if flexible { Mode::CheckVarints } else { Mode::Trust }).decode(version)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    CheckVarints,
    /// Replaces large `i32`s. The values come out wrong, but success shows that the counts are safe.
    Trial,
    Trust,
}

struct Guard<'a> {
    bytes: &'a mut Bytes,
    mode: Mode,
    /// A number above [`MAX_ITEMS`] that was replaced, until it is used as a byte length.
    replaced: Option<usize>,
    /// The bytes that were left when a varint was refused.
    refused: Option<usize>,
}

impl<'a> Guard<'a> {
    fn new(bytes: &'a mut Bytes, mode: Mode) -> Self {
        Self { bytes, mode, replaced: None, refused: None }
    }

    fn decode<M: Decodable>(mut self, version: i16) -> Result<M, Error> {
        let result = M::decode(&mut self, version);
        if self.mode == Mode::CheckVarints && self.replaced.is_some() {
            return Err(Error::malformed(format_args!("a count is above {MAX_ITEMS}")));
        }
        result.map_err(|cause| match self.refused {
            Some(left) => Error::malformed(format_args!(
                "a count or length is impossible with {left} bytes left"
            )),
            None if cause.to_string().ends_with(&format!("negative ({INVALID_COUNT})")) => {
                Error::malformed("a count or length is negative or larger than the bytes left")
            }
            None => Error::malformed(cause),
        })
    }

    /// The varint that starts at the next byte, and its length.
    fn peek_varint(&self) -> Option<(u64, usize)> {
        let len = self.bytes.iter().take(5).position(|&byte| byte < 0x80)? + 1;
        let groups = self.bytes[..len].iter().rev();
        Some((groups.fold(0, |value, &byte| value << 7 | u64::from(byte & 0x7f)), len))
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

    /// Only varints and booleans are read this way. Each byte is judged as the start of a varint,
    /// which a boolean and the tail of an allowed varint both pass.
    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let available = self.bytes.len();
        if self.mode != Mode::CheckVarints || available == 0 {
            return self.bytes.try_get_u8();
        }
        let allowed = ALWAYS_ALLOWED.max(available as u64);
        match self.peek_varint().filter(|&(value, _)| value <= allowed && self.replaced.is_none()) {
            Some((value, _)) if value <= MAX_ITEMS as u64 => self.bytes.try_get_u8(),
            Some((value, len)) => {
                self.bytes.advance(len);
                self.replaced = Some(value as usize);
                Ok(1)
            }
            None => {
                self.refused = Some(available);
                Err(TryGetError { requested: available + 1, available })
            }
        }
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let value = self.bytes.try_get_i32()?;
        Ok(match usize::try_from(value) {
            _ if self.mode != Mode::Trial => value,
            Ok(count) if count > self.bytes.len() => INVALID_COUNT,
            Ok(count) if count >= MAX_ITEMS => {
                self.replaced = Some(count);
                MAX_ITEMS as i32
            }
            _ => value,
        })
    }
}

impl ByteBuf for Guard<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.split_to(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        let size = match (self.mode, size) {
            // The stand-in 1 means no bytes as a compact length, and one as a tagged field's size.
            (Mode::CheckVarints, 0 | 1) => self.replaced.take().map_or(size, |it| it - 1 + size),
            (Mode::Trial, MAX_ITEMS) => self.replaced.take().unwrap_or(size),
            _ => size,
        };
        self.bytes.try_get_bytes(size)
    }
}
