//! Zstandard in pure Rust.

use std::ops::RangeInclusive;

use zrip::frame::MAX_BLOCK_SIZE;
use zrip::frame::header::parse_frame_header;
use zrip::{CompressContext, DecompressContext, DecompressError};

use super::output::sized;
use super::{Output, skip_frame, take, take_array};
use crate::{Error, ErrorKind};

/// Java's and the C library's default. Both also take level 0 to mean it.
const DEFAULT_LEVEL: i32 = 3;
/// The most scratch that is kept for frames that do not declare their size, as Java's do not.
const MAX_SCRATCH: usize = 1 << 20;
/// Few batches shrink by more.
const HIGH_RATIO: usize = 16;

pub(super) fn levels() -> RangeInclusive<i32> {
    zrip::MIN_LEVEL..=zrip::MAX_LEVEL
}

pub(super) struct Encoder(CompressContext);

impl Default for Encoder {
    fn default() -> Self {
        let mut context = CompressContext::new(DEFAULT_LEVEL).expect("zrip has the default level");
        // A batch's CRC covers only the compressed bytes. This covers the records, so a broker,
        // which unpacks what it is sent, refuses a frame that we got wrong instead of storing it.
        context.set_content_checksum(true);
        Self(context)
    }
}

impl Encoder {
    pub(super) fn compress(
        &mut self,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let level = level.filter(|&level| level != 0).unwrap_or(DEFAULT_LEVEL);
        self.0.set_level(level).map_err(Error::unsupported)?;
        // Copying the frame costs less than zeroing room for the largest that it could be.
        out.extend_from_slice(&self.0.compress(input).map_err(Error::too_large)?);
        Ok(())
    }
}

/// It decodes only into slices that the limit allows. They are its window too, so the window size
/// in a frame's header takes no memory.
#[derive(Default)]
pub(super) struct Decoder(DecompressContext);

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
            let frame = Frame::split_off(&mut input)?;
            match frame.declared_size {
                Some(size) if size > output.room() => return Err(output.too_large()),
                Some(size) if size > frame.max_size => {
                    return Err(Error::malformed("a frame declares more than its blocks can hold"));
                }
                Some(size) => {
                    let room = output.push_zeros(size)?;
                    self.0.decompress_to_slice(frame.bytes, room).map_err(failure)?;
                }
                None => self.read_unsized(&frame, scratch, output)?,
            }
        }
        Ok(())
    }

    /// Guesses the size of a frame's content, and starts again with more room if that is too little.
    ///
    /// The frame's `max_size` is no guess to start from: a writer that flushes after each record
    /// makes it thousands of times too large.
    fn read_unsized(
        &mut self,
        frame: &Frame<'_>,
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        let most = frame.max_size.min(output.room());
        let mut guess = frame.bytes.len().saturating_mul(HIGH_RATIO).max(MAX_SCRATCH).min(most);
        loop {
            let result = if guess <= MAX_SCRATCH {
                let result = self.0.decompress_to_slice(frame.bytes, sized(scratch, guess));
                output.push(&scratch[..*result.as_ref().unwrap_or(&0)])?;
                result
            } else {
                let result = self.0.decompress_to_slice(frame.bytes, output.push_zeros(guess)?);
                output.pop(guess - result.as_ref().unwrap_or(&0));
                result
            };
            match result {
                Err(DecompressError::OutputTooSmall) if guess < most => {
                    guess = guess.saturating_mul(2).min(most);
                }
                Err(DecompressError::OutputTooSmall) if guess < frame.max_size => {
                    return Err(output.too_large());
                }
                result => return result.map(drop).map_err(failure),
            }
        }
    }
}

/// A whole frame, and what its headers say of its content.
struct Frame<'a> {
    bytes: &'a [u8],
    declared_size: Option<usize>,
    /// The most that its blocks can hold.
    max_size: usize,
}

impl<'a> Frame<'a> {
    fn split_off(input: &mut &'a [u8]) -> Result<Self, Error> {
        const RAW: u32 = 0;
        const RUN: u32 = 1;

        let start = *input;
        let header = parse_frame_header(start).map_err(failure)?;
        take(input, header.header_size)?;
        let (mut max_size, mut is_last) = (0usize, false);
        while !is_last {
            // One bit marks the last block, two give its type, and the rest a size.
            let [low, middle, high] = take_array(input)?;
            let block = u32::from_le_bytes([low, middle, high, 0]);
            let size = (block >> 3) as usize;
            let (stored, content) = match block >> 1 & 3 {
                RAW => (size, size),
                RUN => (1, size),
                _ => (size, MAX_BLOCK_SIZE),
            };
            take(input, stored)?;
            max_size = max_size.saturating_add(content.min(MAX_BLOCK_SIZE));
            is_last = block & 1 == 1;
        }
        take(input, if header.content_checksum { 4 } else { 0 })?;
        let declared_size = header.frame_content_size.map(|it| it.try_into().unwrap_or(usize::MAX));
        Ok(Self { bytes: &start[..start.len() - input.len()], declared_size, max_size })
    }
}

fn failure(cause: DecompressError) -> Error {
    match cause {
        DecompressError::ChecksumMismatch { .. } => {
            Error::new(ErrorKind::Checksum, "a frame fails its checksum")
        }
        cause => Error::malformed(cause),
    }
}
