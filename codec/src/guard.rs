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
/// An item can take over 200 bytes of memory, so a count above this needs [`BYTES_PER_ITEM`].
const SMALL_COUNT: usize = 1 << 16;
/// Less than a topic, a partition or an aborted transaction takes on the wire.
const BYTES_PER_ITEM: usize = 16;
/// The most items in one array, however large the message.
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
    if flexible {
        return Guard::new(bytes, Mode::CheckVarints).decode(version);
    }
    let mut rest = bytes.clone();
    let mut first = Guard::new(&mut rest, Mode::FindLengths);
    let found = first.decode(version);
    let Guard { doubtful, mut lengths, .. } = first;
    if doubtful == lengths.len() {
        *bytes = rest;
        return found;
    }
    drop(found);
    lengths.reverse();
    Guard { lengths, ..Guard::new(&mut bytes.clone(), Mode::RefuseCounts) }.decode::<M>(version)?;
    Guard::new(bytes, Mode::Trust).decode(version)
}

/// The largest count that so many bytes can back.
pub(crate) fn max_count(left: usize) -> usize {
    (left / BYTES_PER_ITEM).clamp(left.min(SMALL_COUNT), MAX_ITEMS)
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    CheckVarints,
    /// Replaces each doubtful `i32` with 1, to see whether it is used as a byte length.
    FindLengths,
    /// Makes the other doubtful `i32`s invalid as counts. The values come out wrong, but success
    /// shows that none of them is a count.
    RefuseCounts,
    Trust,
}

struct Guard<'a> {
    bytes: &'a mut Bytes,
    mode: Mode,
    /// The doubtful number that was last replaced and the bytes left after it, until it is used as
    /// a byte length.
    replaced: Option<(usize, usize)>,
    /// How many `i32`s were too large for a count.
    doubtful: usize,
    /// The bytes left after each of those that is a byte length.
    lengths: Vec<usize>,
    /// The bytes that were left when a varint was refused.
    refused: Option<usize>,
}

impl<'a> Guard<'a> {
    fn new(bytes: &'a mut Bytes, mode: Mode) -> Self {
        Self { bytes, mode, replaced: None, doubtful: 0, lengths: Vec::new(), refused: None }
    }

    fn decode<M: Decodable>(&mut self, version: i16) -> Result<M, Error> {
        let result = M::decode(self, version);
        let unused = self.replaced.filter(|_| self.mode == Mode::CheckVarints);
        let left = match (unused.map(|(_, left)| left).or(self.refused), result) {
            (Some(left), _) => left,
            (None, Ok(message)) => return Ok(message),
            (None, Err(cause)) => {
                if !cause.to_string().ends_with(&format!("negative ({INVALID_COUNT})")) {
                    return Err(Error::malformed(cause));
                }
                self.bytes.len()
            }
        };
        Err(Error::malformed(format_args!(
            "a count or length is impossible or past the limit with {left} bytes left"
        )))
    }

    fn max_count(&self) -> usize {
        max_count(self.bytes.len())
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
            // A compact count is stored plus one.
            Some((value, _)) if value <= ALWAYS_ALLOWED.max(self.max_count() as u64 + 1) => {
                self.bytes.try_get_u8()
            }
            Some((value, len)) => {
                self.bytes.advance(len);
                self.replaced = Some((value as usize, self.bytes.len()));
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
        let left = self.bytes.len();
        let Some(number) = usize::try_from(value).ok().filter(|&it| it > self.max_count()) else {
            return Ok(value);
        };
        self.doubtful += 1;
        Ok(match self.mode {
            Mode::FindLengths if number <= left => {
                self.replaced = Some((number, left));
                1
            }
            Mode::RefuseCounts if self.lengths.pop_if(|at| *at == left).is_some() => value,
            Mode::FindLengths | Mode::RefuseCounts => INVALID_COUNT,
            Mode::CheckVarints | Mode::Trust => value,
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
        let left = self.bytes.len();
        let size = match (self.mode, self.replaced.take_if(|(_, at)| *at == left)) {
            // The stand-in 1 means no bytes as a compact length, and one as a tagged field's size.
            (Mode::CheckVarints, Some((number, _))) => number - 1 + size,
            (_, Some((number, _))) => {
                self.lengths.push(left);
                number
            }
            (_, None) => size,
        };
        self.bytes.try_get_bytes(size)
    }
}
