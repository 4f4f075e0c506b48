//! Zstandard through the C library.

use std::io::Cursor;
use std::ops::RangeInclusive;

use zstd::zstd_safe::{self, CCtx, DCtx, InBuffer, OutBuffer};

use super::output::{STEP, sized};
use super::{Output, cut_off};
use crate::Error;

/// Java's default too.
const DEFAULT_LEVEL: i32 = 3;

pub(super) fn levels() -> RangeInclusive<i32> {
    zstd::compression_level_range()
}

#[derive(Default)]
pub(super) struct Encoder(CCtx<'static>);

impl Encoder {
    pub(super) fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        out.reserve(zstd_safe::compress_bound(input.len()));
        let end = out.len() as u64;
        let mut tail = Cursor::new(out);
        tail.set_position(end);
        self.0.compress(&mut tail, input, level.unwrap_or(DEFAULT_LEVEL)).map_err(failure)?;
        Ok(())
    }
}

/// The library refuses windows over 128 MiB, and only touches as much of one as it fills. After an
/// error the context is in no state to be used again.
#[derive(Default)]
pub(super) struct Decoder(DCtx<'static>);

impl Decoder {
    pub(super) fn decompress(
        &mut self,
        input: &[u8],
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        let scratch = sized(scratch, STEP);
        let mut source = InBuffer::around(input);
        loop {
            let mut step = OutBuffer::around(&mut *scratch);
            let frame_ended =
                self.0.decompress_stream(&mut step, &mut source).map_err(failure)? == 0;
            output.push(step.as_slice())?;
            if source.pos() < input.len() {
                continue;
            }
            if frame_ended {
                return Ok(());
            }
            if step.pos() < STEP {
                return Err(cut_off());
            }
        }
    }
}

fn failure(code: zstd_safe::ErrorCode) -> Error {
    Error::malformed(zstd_safe::get_error_name(code))
}
