//! Zstandard in pure Rust.

use std::io::{Cursor, Read};
use std::mem;
use std::ops::RangeInclusive;

use ruzstd::decoding::errors::FrameDecoderError;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use ruzstd::encoding::{CompressionLevel, FrameCompressor, MatchGeneratorDriver};

use super::{Output, skip_frame, take_array};
use crate::{Error, ErrorKind};

const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
/// Set in a frame's descriptor when its content size stands in for its window size.
const SINGLE_SEGMENT: u8 = 0x20;
/// A smaller window would also make the largest allowed block smaller.
const MIN_WINDOW: u64 = 128 * 1024;
/// What level 22 uses, and the most that the C library accepts by default.
const MAX_WINDOW: u64 = 128 * 1024 * 1024;

pub(super) fn levels() -> RangeInclusive<i32> {
    1..=1
}

/// It owns its source and drain, since borrowed ones would tie it to one batch.
pub(super) struct Encoder(FrameCompressor<Cursor<Vec<u8>>, Vec<u8>, MatchGeneratorDriver>);

impl Default for Encoder {
    fn default() -> Self {
        Self(FrameCompressor::new(CompressionLevel::Fastest))
    }
}

impl Encoder {
    pub(super) fn compress(
        &mut self,
        _level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        self.0.set_source(Cursor::new(input.to_vec()));
        self.0.set_drain(mem::take(out));
        self.0.compress();
        self.0.take_source();
        *out = self.0.take_drain().unwrap_or_default();
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Decoder(FrameDecoder);

impl Decoder {
    pub(super) fn decompress(
        &mut self,
        mut input: &[u8],
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        while !input.is_empty() {
            if skip_frame(&mut input)? {
                continue;
            }
            self.start_frame(&mut input, output)?;
            while !self.0.is_finished() {
                let one_block = BlockDecodingStrategy::UptoBlocks(1);
                self.0.decode_blocks(&mut input, one_block).map_err(Error::malformed)?;
                output.drain(&mut self.0, scratch)?;
            }
            let stored = self.0.get_checksum_from_data();
            if stored.is_some() && stored != self.0.get_calculated_checksum() {
                return Err(Error::new(ErrorKind::Checksum, "a frame fails its checksum"));
            }
        }
        Ok(())
    }

    /// Reads a frame header, with its window cut down to the room that is left.
    ///
    /// The decoder reserves a whole window and gives nothing out until that is full, so a large one
    /// would get past the limit. Content that fits the room cannot refer further back than that.
    fn start_frame(&mut self, input: &mut &[u8], output: &Output<'_>) -> Result<(), Error> {
        let mut start: [u8; 6] = take_array(input)?;
        if !start.starts_with(&MAGIC) {
            return Err(Error::malformed("a frame starts with the wrong magic number"));
        }
        let window = (output.room() as u64).clamp(MIN_WINDOW, MAX_WINDOW).next_power_of_two();
        if start[4] & SINGLE_SEGMENT == 0 && window < MAX_WINDOW {
            // The top five bits are the window's logarithm less 10.
            start[5] = start[5].min((window.ilog2() as u8 - 10) << 3);
        }
        self.0.set_max_window_size(window);
        self.0.reset(start.chain(input)).map_err(|cause| match cause {
            FrameDecoderError::WindowSizeTooBig { .. } if window < MAX_WINDOW => output.too_large(),
            cause => Error::malformed(cause),
        })
    }
}
