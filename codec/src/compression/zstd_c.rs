//! Zstandard through the C library.

use std::io::Cursor;
use std::ops::RangeInclusive;

use zstd::zstd_safe::{self, CCtx, CParameter, DCtx, InBuffer, OutBuffer, ResetDirective};

use super::output::{STEP, sized};
use super::{Output, cut_off};
use crate::Error;

/// Java's default too.
const DEFAULT_LEVEL: i32 = 3;
/// For a frame that does not declare its size, as Java's do not.
const LIKELY_RATIO: u64 = 6;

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
        let level = level.unwrap_or(DEFAULT_LEVEL);
        // Told that the input has 128 to 256 KiB, level 3 looks for matches of 4 bytes. The 5 that
        // it takes at other sizes, and for streams, are faster and compress log lines better.
        let min_match = if level == DEFAULT_LEVEL && input.len() > 128 << 10 { 5 } else { 0 };
        self.0.set_parameter(CParameter::CompressionLevel(level)).map_err(failure)?;
        self.0.set_parameter(CParameter::MinMatch(min_match)).map_err(failure)?;
        self.0.compress2(&mut tail, input).map_err(failure)?;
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
        // Streaming copies every byte twice more, so it is for when the output has to grow.
        let declared = zstd_safe::get_frame_content_size(input).ok().flatten();
        let likely = declared.unwrap_or(input.len() as u64 * LIKELY_RATIO);
        let at_once = |out: &mut Vec<u8>| {
            let (end, spare) = (out.len() as u64, (out.capacity() - out.len()) as u64);
            let mut tail = Cursor::new(out);
            tail.set_position(end);
            !input.is_empty() && likely <= spare && self.0.decompress(&mut tail, input).is_ok()
        };
        if output.fill(at_once)? {
            return Ok(());
        }
        self.0.reset(ResetDirective::SessionOnly).map_err(failure)?;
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
