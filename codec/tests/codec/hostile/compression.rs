//! A compressed payload, after one byte that picks the type and one that picks the limit.

use ottla_codec::Compression::{Gzip, Lz4, Snappy, Zstd};
use ottla_codec::{Compression, Compressor, Decompressor, ErrorKind};

use super::within_memory;

const CODECS: [Compression; 4] = [Gzip, Snappy, Lz4, Zstd];
const TEXT: &[u8] = b"order 17 shipped; order 18 shipped; order 19 lost; order 20 shipped; ";

pub(super) fn compressed(codec: Compression, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default().compress(codec, None, input, &mut out).unwrap();
    out
}

/// The most that decompressing up to `limit` bytes may hold: the output, a window and tables.
pub(super) fn memory(limit: usize) -> u64 {
    (4 << 20) + 8 * limit as u64
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let varied = Vec::from_iter((0..2_000u32).flat_map(|n| (n * n % 977).to_string().into_bytes()));
    let mut seeds = Vec::new();
    let mut add = |codec: Compression, payload: &[u8]| {
        seeds.push([&[codec as u8 - 1, 255], payload].concat());
    };
    for codec in CODECS {
        for plain in [&b"a"[..], TEXT, &varied, &[0; 70_000]] {
            add(codec, &compressed(codec, plain));
        }
        add(codec, &compressed(codec, TEXT).repeat(2));
    }
    // What other clients write: a raw snappy block, linked lz4 blocks, a zstd frame in one
    // segment, and skippable frames.
    add(Snappy, b"\x09\x08abc\x09\x03");
    add(Lz4, b"\x04\x22\x4d\x18\x40\x40\xc0\x04\0\0\x80abcd\x09\0\0\0\0\x04\0\x50efghi\0\0\0\0");
    add(Zstd, b"\x28\xb5\x2f\xfd\x20\x08\x43\0\0x");
    for codec in [Lz4, Zstd] {
        add(codec, &[b"\x53\x2a\x4d\x18\x01\0\0\0a", &compressed(codec, TEXT)[..]].concat());
    }
    seeds
}

pub(crate) fn check(input: &[u8]) -> bool {
    let [codec, limit, payload @ ..] = input else { return false };
    let (codec, limit) = (CODECS[usize::from(codec % 4)], 2 * usize::from(*limit).pow(2));
    let mut decompressor = Decompressor::default();
    let mut unpack = |payload: &[u8], limit| {
        let mut out = Vec::new();
        let work = || decompressor.decompress(codec, payload, limit, &mut out);
        let result = within_memory(memory(limit), work);
        assert!(out.capacity() <= limit && (result.is_ok() || out.is_empty()));
        result.map(|()| out)
    };
    let Ok(plain) = unpack(payload, limit) else {
        // Whatever it was, it must not spoil the next batch.
        assert_eq!(unpack(&compressed(codec, TEXT), TEXT.len()).unwrap(), TEXT);
        return false;
    };
    if let Some(short) = plain.len().checked_sub(1) {
        assert_eq!(unpack(payload, short).unwrap_err().kind(), ErrorKind::TooLarge);
    }
    let sample = &plain[..plain.len().min(4_096)];
    assert!(unpack(&compressed(codec, sample), sample.len()).unwrap() == sample);
    true
}
