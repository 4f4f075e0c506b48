//! gzip, as `java.util.zip` writes and reads it.

use std::ops::RangeInclusive;

use flate2::bufread::MultiGzDecoder;
use flate2::{Compress, FlushCompress, Status};

use super::Output;
use crate::Error;

pub(super) const LEVELS: RangeInclusive<i32> = 1..=9;
const DEFAULT_LEVEL: i32 = 6;
const WINDOW_BITS: u8 = 15;

#[derive(Default)]
pub(super) struct Encoder {
    /// The last level used, and its state.
    kept: Option<(i32, Compress)>,
}

impl Encoder {
    pub(super) fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let level = level.unwrap_or(DEFAULT_LEVEL);
        self.kept.take_if(|kept| kept.0 != level);
        let (_, state) = self.kept.get_or_insert_with(|| {
            (level, Compress::new_gzip(flate2::Compression::new(level as u32), WINDOW_BITS))
        });
        state.reset();
        loop {
            let rest = &input[state.total_in() as usize..];
            out.reserve(rest.len() / 2 + 256);
            let status = state.compress_vec(rest, out, FlushCompress::Finish);
            if status.map_err(Error::malformed)? == Status::StreamEnd {
                return Ok(());
            }
        }
    }
}

pub(super) fn decompress(
    input: &[u8],
    scratch: &mut Vec<u8>,
    output: &mut Output<'_>,
) -> Result<(), Error> {
    output.drain(MultiGzDecoder::new(input), scratch)
}
