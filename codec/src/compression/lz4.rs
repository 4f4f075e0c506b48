//! The LZ4 frame format around `lz4_flex`'s blocks.
//!
//! Its own frame types allocate their buffers for each frame and copy the input once more.

use lz4_flex::block::{self, CompressTable, DecompressError};
use twox_hash::XxHash32;

use super::output::sized;
use super::{Output, put_block, skip_frame, take, take_array};
use crate::{Error, ErrorKind};

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

// Bits of the descriptor's first byte.
const VERSION_MASK: u8 = 0xc0;
const VERSION_1: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const BLOCK_CHECKSUMS: u8 = 0x10;
const CONTENT_SIZE: u8 = 0x08;
const CONTENT_CHECKSUM: u8 = 0x04;
const DICTIONARY: u8 = 0x01;

/// Independent blocks, the only kind that Java reads, of 64 KiB; then the descriptor's checksum.
const DESCRIPTOR: [u8; 3] = [VERSION_1 | INDEPENDENT_BLOCKS, 0x40, 0x82];
const BLOCK_LEN: usize = 64 * 1024;
/// How far back a linked block may refer.
const WINDOW_LEN: usize = 64 * 1024;
/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;

pub(super) fn compress(
    table: &mut CompressTable,
    input: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    out.extend_from_slice(&MAGIC);
    out.extend_from_slice(&DESCRIPTOR);
    for chunk in input.chunks(BLOCK_LEN) {
        let at = out.len();
        let max = block::get_maximum_output_size(chunk.len());
        let len = put_block(out, max, |room| block::compress_into_with_table(chunk, room, table))?;
        let mut prefix = len as u32;
        if len >= chunk.len() {
            out.truncate(at + 4);
            out.extend_from_slice(chunk);
            prefix = chunk.len() as u32 | STORED;
        }
        out[at..at + 4].copy_from_slice(&prefix.to_le_bytes());
    }
    out.extend_from_slice(&[0; 4]);
    Ok(())
}

pub(super) fn decompress(
    mut input: &[u8],
    scratch: &mut Vec<u8>,
    output: &mut Output<'_>,
) -> Result<(), Error> {
    while !input.is_empty() {
        if !skip_frame(&mut input)? {
            Descriptor::take(&mut input)?.decompress_frame(&mut input, scratch, output)?;
        }
    }
    Ok(())
}

struct Descriptor {
    flags: u8,
    max_block_len: usize,
    content_size: Option<u64>,
}

impl Descriptor {
    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let start = *input;
        if take_array(input)? != MAGIC {
            return Err(Error::malformed("a frame starts with the wrong magic number"));
        }
        let [flags, sizes] = take_array(input)?;
        let size_code = sizes >> 4;
        if flags & VERSION_MASK != VERSION_1 || !(4..=7).contains(&size_code) {
            return Err(Error::malformed("a frame has an unknown version or block size"));
        }
        if flags & DICTIONARY != 0 {
            return Err(Error::unsupported("a frame needs a dictionary"));
        }
        let content_size = (flags & CONTENT_SIZE != 0).then(|| take_array(input)).transpose()?;
        let read = &start[..start.len() - input.len()];
        let [stored] = take_array(input)?;
        let is_hash_of = |bytes| stored == (XxHash32::oneshot(0, bytes) >> 8) as u8;
        // In message format v0, Kafka hashed the magic number too (KIP-57).
        if !is_hash_of(&read[MAGIC.len()..]) && !is_hash_of(read) {
            return Err(Error::new(ErrorKind::Checksum, "a frame header fails its checksum"));
        }
        let max_block_len = 1 << (8 + 2 * size_code);
        Ok(Self { flags, max_block_len, content_size: content_size.map(u64::from_le_bytes) })
    }

    fn decompress_frame(
        &self,
        input: &mut &[u8],
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        let start = output.written().len();
        while let prefix @ 1.. = u32::from_le_bytes(take_array(input)?) {
            let block = take(input, (prefix & !STORED) as usize)?;
            if self.flags & BLOCK_CHECKSUMS != 0 {
                check_hash(input, block, "a block fails its checksum")?;
            }
            if prefix & STORED != 0 {
                output.push(block)?;
            } else {
                self.decompress_block(block, start, scratch, output)?;
            }
        }
        let content = &output.written()[start..];
        if self.content_size.is_some_and(|size| size != content.len() as u64) {
            return Err(Error::malformed("a frame does not hold the size that it declares"));
        }
        if self.flags & CONTENT_CHECKSUM != 0 {
            check_hash(input, content, "a frame fails its checksum")?;
        }
        Ok(())
    }

    fn decompress_block(
        &self,
        block: &[u8],
        frame_start: usize,
        scratch: &mut Vec<u8>,
        output: &mut Output<'_>,
    ) -> Result<(), Error> {
        let room = sized(scratch, self.max_block_len.min(output.room()));
        let earlier = &output.written()[frame_start..];
        let result = if self.flags & INDEPENDENT_BLOCKS != 0 || earlier.is_empty() {
            block::decompress_into(block, room)
        } else {
            let window = &earlier[earlier.len().saturating_sub(WINDOW_LEN)..];
            block::decompress_into_with_dict(block, room, window)
        };
        match result {
            Ok(len) => output.push(&room[..len]),
            Err(DecompressError::OutputTooSmall { .. }) if room.len() < self.max_block_len => {
                Err(output.too_large())
            }
            Err(cause) => Err(Error::malformed(cause)),
        }
    }
}

fn check_hash(input: &mut &[u8], data: &[u8], failure: &str) -> Result<(), Error> {
    if u32::from_le_bytes(take_array(input)?) != XxHash32::oneshot(0, data) {
        return Err(Error::new(ErrorKind::Checksum, failure));
    }
    Ok(())
}
