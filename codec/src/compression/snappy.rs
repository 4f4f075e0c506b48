//! Snappy. Java wraps blocks in the xerial framing; other clients send one raw block.

use super::{Output, put_block, take, take_array};
use crate::Error;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The format's version, and the oldest version that can read it.
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
/// The block size that Java uses.
const BLOCK_LEN: usize = 32 * 1024;
/// The densest element is a copy of 64 bytes written in 3.
const MAX_RATIO: usize = 22;

pub(super) fn compress(
    encoder: &mut snap::raw::Encoder,
    input: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    out.extend_from_slice(XERIAL_MAGIC);
    out.extend_from_slice(&XERIAL_VERSIONS);
    for block in input.chunks(BLOCK_LEN) {
        let at = out.len();
        let max = snap::raw::max_compress_len(block.len());
        let len = put_block(out, max, |room| encoder.compress(block, room))?;
        out[at..at + 4].copy_from_slice(&(len as u32).to_be_bytes());
    }
    Ok(())
}

pub(super) fn decompress(mut input: &[u8], output: &mut Output<'_>) -> Result<(), Error> {
    if !input.starts_with(XERIAL_MAGIC) {
        return decompress_block(input, output);
    }
    while !input.is_empty() {
        // Streams may be joined end to end. The versions are ignored: some writers get their byte
        // order wrong.
        if input.starts_with(XERIAL_MAGIC) {
            take(&mut input, XERIAL_MAGIC.len() + XERIAL_VERSIONS.len())?;
            continue;
        }
        let len = u32::from_be_bytes(take_array(&mut input)?);
        decompress_block(take(&mut input, len as usize)?, output)?;
    }
    Ok(())
}

fn decompress_block(block: &[u8], output: &mut Output<'_>) -> Result<(), Error> {
    let len = snap::raw::decompress_len(block).map_err(Error::malformed)?;
    if len / MAX_RATIO > block.len() {
        let have = block.len();
        return Err(Error::malformed(format_args!("a block of {have} bytes claims to hold {len}")));
    }
    let room = output.push_zeros(len)?;
    snap::raw::Decoder::new().decompress(block, room).map_err(Error::malformed)?;
    Ok(())
}
