//! Kafka's four compression types, in the framings that its clients use.

mod gzip;
mod lz4;
mod output;
mod snappy;
#[cfg_attr(feature = "zstd-c", path = "zstd_c.rs")]
mod zstd;

use std::fmt;
use std::ops::RangeInclusive;

use self::output::Output;
use crate::Error;

/// How a batch's records are compressed. It displays as in `compression.type`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// gzip.
    Gzip = 1,
    /// Snappy.
    Snappy = 2,
    /// LZ4 frames.
    Lz4 = 3,
    /// Zstandard.
    Zstd = 4,
}

impl Compression {
    /// Every type.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    /// The levels that this build honours, if the type has any.
    ///
    /// `lz4_flex` has no levels, and zstd has only -7 to 4 without the feature `zstd-c`.
    pub fn levels(self) -> Option<RangeInclusive<i32>> {
        match self {
            Self::None | Self::Snappy | Self::Lz4 => None,
            Self::Gzip => Some(gzip::LEVELS),
            Self::Zstd => Some(zstd::levels()),
        }
    }

    /// The number in a batch's attributes.
    pub(crate) fn id(self) -> u16 {
        self as u16
    }

    pub(crate) fn from_id(id: u16) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| codec.id() == id)
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}

/// Compresses batches. Tables and contexts are made on first use and kept for the next batch.
#[derive(Default)]
pub struct Compressor {
    gzip: gzip::Encoder,
    snappy: Option<Box<snap::raw::Encoder>>,
    lz4: Option<lz4_flex::block::CompressTable>,
    zstd: Option<Box<zstd::Encoder>>,
}

impl Compressor {
    /// Appends the compressed form of `input` to `out`, or nothing if it fails.
    ///
    /// A `level` outside [`Compression::levels`] is an error.
    pub fn compress(
        &mut self,
        codec: Compression,
        level: Option<i32>,
        input: &[u8],
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        if let Some(level) = level
            && !codec.levels().is_some_and(|levels| levels.contains(&level))
        {
            return Err(Error::unsupported(format_args!(
                "this build has no {codec} level {level}"
            )));
        }
        let start = out.len();
        let result = match codec {
            Compression::None => {
                out.extend_from_slice(input);
                Ok(())
            }
            Compression::Gzip => self.gzip.compress(level, input, out),
            Compression::Snappy => {
                let encoder = self.snappy.get_or_insert_with(|| snap::raw::Encoder::new().into());
                snappy::compress(encoder, input, out)
            }
            Compression::Lz4 => lz4::compress(self.lz4.get_or_insert_default(), input, out),
            Compression::Zstd => self.zstd.get_or_insert_default().compress(level, input, out),
        };
        result.map_err(|error| {
            out.truncate(start);
            error.context(format_args!("cannot compress with {codec}"))
        })
    }
}

impl fmt::Debug for Compressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compressor").finish_non_exhaustive()
    }
}

/// Decompresses batches. Buffers and contexts are made on first use and kept for the next batch.
#[derive(Default)]
pub struct Decompressor {
    /// Where output of unknown size lands first. Copying it out costs about as much as zeroing room
    /// for it would, and leaves a small batch in a small buffer.
    scratch: Vec<u8>,
    zstd: Option<Box<zstd::Decoder>>,
}

impl Decompressor {
    /// Appends the decompressed form of `input` to `out`, or nothing if it fails.
    ///
    /// More than `limit` bytes is [`TooLarge`](crate::ErrorKind::TooLarge), and `out` never grows
    /// to hold them.
    pub fn decompress(
        &mut self,
        codec: Compression,
        input: &[u8],
        limit: usize,
        out: &mut Vec<u8>,
    ) -> Result<(), Error> {
        let start = out.len();
        let output = &mut Output::new(out, limit);
        let scratch = &mut self.scratch;
        let result = match codec {
            Compression::None => output.push(input),
            _ if input.is_empty() => Err(cut_off()),
            Compression::Gzip => gzip::decompress(input, scratch, output),
            Compression::Snappy => snappy::decompress(input, output),
            Compression::Lz4 => lz4::decompress(input, scratch, output),
            Compression::Zstd => {
                self.zstd.get_or_insert_default().decompress(input, scratch, output)
            }
        };
        result.map_err(|error| {
            out.truncate(start);
            // Bad input may have left it with a huge window.
            self.zstd = None;
            error.context(format_args!("cannot decompress {codec}"))
        })
    }
}

impl fmt::Debug for Decompressor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Decompressor").finish_non_exhaustive()
    }
}

fn cut_off() -> Error {
    Error::malformed("the data is cut off")
}

fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Error> {
    input.split_off(..len).ok_or_else(cut_off)
}

fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Error> {
    let (array, rest) = input.split_first_chunk().ok_or_else(cut_off)?;
    *input = rest;
    Ok(*array)
}

/// Steps over a skippable frame if one is next. LZ4 and zstd define them alike.
fn skip_frame(input: &mut &[u8]) -> Result<bool, Error> {
    let [0x50..=0x5f, 0x2a, 0x4d, 0x18, rest @ ..] = *input else { return Ok(false) };
    *input = rest;
    let len = u32::from_le_bytes(take_array(input)?);
    take(input, len as usize)?;
    Ok(true)
}

/// Lets `write` fill up to `max` bytes after a 4-byte length, which is left for the caller to set.
fn put_block<E: fmt::Display>(
    out: &mut Vec<u8>,
    max: usize,
    write: impl FnOnce(&mut [u8]) -> Result<usize, E>,
) -> Result<usize, Error> {
    let start = out.len() + 4;
    out.resize(start + max, 0);
    let len = write(&mut out[start..]).map_err(Error::too_large)?;
    out.truncate(start + len);
    Ok(len)
}
