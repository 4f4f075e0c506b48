//! Reading Avro's bytes, within limits.

use std::borrow::Cow;

use crate::error::{Error, ErrorKind, Result};
use crate::framing::{put_long, take_long};
use crate::limits::{self, DEPTH};

pub(super) struct Input<'a> {
    pub(super) rest: &'a [u8],
    /// Of values read, and of bytes written.
    limit: usize,
    values: usize,
}

impl<'a> Input<'a> {
    /// `written` is what the output holds already.
    pub(super) fn new(bytes: &'a [u8], written: usize) -> Self {
        Self { rest: bytes, limit: limits::expansion(bytes.len()) + written, values: 0 }
    }

    /// Counts one value.
    #[inline]
    pub(super) fn enter(&mut self, depth: usize, out: &[u8]) -> Result<()> {
        self.values += 1;
        if depth > DEPTH {
            return Err(limits::over(ErrorKind::InvalidData, "the depth of its values", DEPTH));
        }
        if self.values.max(out.len()) > self.limit {
            return Err(limits::over(
                ErrorKind::InvalidData,
                "what its bytes stand for",
                self.limit,
            ));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn long(&mut self) -> Result<i64> {
        take_long(&mut self.rest).ok_or_else(cut_short)
    }

    #[inline]
    pub(super) fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..len).ok_or_else(cut_short)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.take(N)?.try_into().map_err(Error::data)
    }

    /// `size` bytes, or those after a length.
    #[inline]
    pub(super) fn bytes(&mut self, size: Option<usize>) -> Result<&'a [u8]> {
        let len = match size {
            Some(size) => size,
            None => self.long()?.try_into().map_err(|_| Error::data("a length is negative"))?,
        };
        self.take(len)
    }

    pub(super) fn text(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes(None)?).map_err(|_| Error::data("a string is not UTF-8"))
    }

    /// A union's branch or an enum's symbol.
    #[inline]
    pub(super) fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T> {
        let index = self.long()?;
        usize::try_from(index)
            .ok()
            .and_then(|it| choices.get(it))
            .ok_or_else(|| Error::data(format_args!("{index} is the index of no branch or symbol")))
    }

    /// The number of items in the next block of an array or a map. 0 is their end.
    #[inline]
    pub(super) fn block(&mut self) -> Result<i64> {
        let count = self.long()?;
        if count < 0 {
            // The block's length in bytes.
            self.long()?;
        }
        Ok(count.saturating_abs())
    }
}

#[cold]
fn cut_short() -> Error {
    Error::data("it ends before its schema does")
}

#[inline]
pub(super) fn check_end(rest: &[u8]) -> Result<()> {
    match rest.len() {
        0 => Ok(()),
        left => Err(Error::data(format_args!("{left} bytes follow the end of its value"))),
    }
}

/// With a length, unless it has a fixed `size`.
#[inline]
pub(super) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8], size: Option<usize>) {
    if size.is_none() {
        put_long(out, bytes.len() as i64);
    }
    out.extend_from_slice(bytes);
}

/// Confluent's framing leaves out the length where the whole schema is `bytes`.
#[inline]
pub(super) fn with_length(is_bare: bool, payload: &[u8]) -> Cow<'_, [u8]> {
    if !is_bare {
        return payload.into();
    }
    let mut whole = Vec::new();
    put_bytes(&mut whole, payload, None);
    whole.into()
}

/// The reverse, for a value that was written from `start` on.
#[inline]
pub(super) fn drop_length(is_bare: bool, out: &mut Vec<u8>, start: usize) {
    if is_bare && let Some(last) = out[start..].iter().position(|&byte| byte < 0x80) {
        out.drain(start..=start + last);
    }
}
