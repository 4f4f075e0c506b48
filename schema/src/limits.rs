//! Bounds on what a registry and a record may hold. The manual lists them.

use crate::error::{Error, ErrorKind, Result};

/// The text of a schema together with all that it refers to.
pub(crate) const SCHEMA_BYTES: usize = 4 << 20;
pub(crate) const REFERENCES: usize = 500;
pub(crate) const REFERENCE_DEPTH: usize = 32;
pub(crate) const REPLY_BYTES: usize = 16 << 20;
/// The text of the schemas that one cache keeps.
pub(crate) const CACHE_BYTES: usize = 16 << 20;
/// Of values within values.
pub(crate) const DEPTH: usize = 100;

/// How many values, or bytes of output, a record of `len` bytes may stand for. Nulls and defaults take
/// no bytes of input, so its length alone bounds neither.
pub(crate) fn expansion(len: usize) -> usize {
    len.saturating_mul(128).saturating_add(1 << 20)
}

pub(crate) fn over(kind: ErrorKind, what: &str, limit: usize) -> Error {
    Error::new(kind, format!("{what} is over the limit of {limit}"))
}

pub(crate) fn check_schema(what: &str, amount: usize, limit: usize) -> Result<()> {
    if amount <= limit { Ok(()) } else { Err(over(ErrorKind::InvalidSchema, what, limit)) }
}
