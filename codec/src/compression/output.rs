//! The one place where decompressed bytes are weighed against the caller's limit.

use std::io::Read;

use crate::Error;

/// How much a streaming decoder produces at a time.
pub(super) const STEP: usize = 64 * 1024;

/// A buffer that may grow by at most `limit` bytes.
pub(super) struct Output<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    limit: usize,
}

impl<'a> Output<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>, limit: usize) -> Self {
        Self { start: out.len(), out, limit }
    }

    pub(super) fn written(&self) -> &[u8] {
        &self.out[self.start..]
    }

    pub(super) fn room(&self) -> usize {
        self.limit - self.written().len()
    }

    pub(super) fn too_large(&self) -> Error {
        Error::too_large(format_args!("the records take more than {} bytes", self.limit))
    }

    pub(super) fn push(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.reserve(bytes.len())?;
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    /// Adds `len` zeros for the caller to overwrite.
    pub(super) fn push_zeros(&mut self, len: usize) -> Result<&mut [u8], Error> {
        self.reserve(len)?;
        let at = self.out.len();
        self.out.resize(at + len, 0);
        Ok(&mut self.out[at..])
    }

    /// Takes back the last `len` bytes.
    #[cfg(not(feature = "zstd-c"))]
    pub(super) fn pop(&mut self, len: usize) {
        self.out.truncate(self.out.len() - len);
    }

    /// Lets `fill` append into the capacity that is already there. What it adds counts only if it
    /// returns true.
    #[cfg(feature = "zstd-c")]
    pub(super) fn fill(&mut self, fill: impl FnOnce(&mut Vec<u8>) -> bool) -> Result<bool, Error> {
        let (before, room) = (self.out.len(), self.room());
        let is_filled = fill(self.out);
        let is_too_large = self.out.len() - before > room;
        if !is_filled || is_too_large {
            self.out.truncate(before);
        }
        if is_filled && is_too_large { Err(self.too_large()) } else { Ok(is_filled) }
    }

    /// Adds all that `reader` has to give.
    pub(super) fn drain(
        &mut self,
        mut reader: impl Read,
        scratch: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let scratch = sized(scratch, STEP);
        loop {
            match reader.read(scratch).map_err(Error::malformed)? {
                0 => return Ok(()),
                len => self.push(&scratch[..len])?,
            }
        }
    }

    fn reserve(&mut self, len: usize) -> Result<(), Error> {
        if len > self.room() {
            return Err(self.too_large());
        }
        if len > self.out.capacity() - self.out.len() {
            // Doubles as a `Vec` does, but stops at the limit.
            self.out.reserve_exact(self.out.len().clamp(len, self.room()));
        }
        Ok(())
    }
}

/// The first `len` bytes of `scratch`, which grows to hold them.
pub(super) fn sized(scratch: &mut Vec<u8>, len: usize) -> &mut [u8] {
    if scratch.len() < len {
        *scratch = vec![0; len];
    }
    &mut scratch[..len]
}
