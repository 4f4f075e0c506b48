//! The default build's zstd against the C library, in both directions.
#![no_main]

use ottla_codec::Compression::Zstd;
use ottla_codec::{Compressor, Decompressor};

const LIMIT: usize = 1 << 19;

ottla_fuzz::target!(seeds, check);

fn seeds() -> Vec<Vec<u8>> {
    let text = |words| {
        Vec::from_iter((0..words).flat_map(|n: u32| (n * n % 977).to_string().into_bytes()))
    };
    let mut seeds = vec![text(500)];
    for level in [-5, 1, 3, 19] {
        for plain in [text(20), text(1_500), b"ab".repeat(100_000)] {
            seeds.push(zstd::bulk::compress(&plain, level).unwrap());
            seeds.push(zstd::encode_all(&plain[..], level).unwrap());
        }
    }
    seeds
}

fn ours(packed: &[u8]) -> Result<Vec<u8>, ottla_codec::Error> {
    let mut out = Vec::new();
    Decompressor::default().decompress(Zstd, packed, LIMIT, &mut out).map(|()| out)
}

fn theirs(packed: &[u8]) -> std::io::Result<Vec<u8>> {
    zstd::bulk::decompress(packed, LIMIT)
}

fn check(input: &[u8]) {
    // As a frame. Each decoder lets other damage pass, such as Huffman streams of the wrong
    // lengths, so their bytes may differ. In Kafka the batch's CRC is what finds damage.
    let (_, read) = (ours(input), theirs(input));
    // As content: each side reads what the other wrote. Decoded frames give the long inputs.
    let plain = read.as_deref().unwrap_or(input);
    let mut packed = Vec::new();
    Compressor::default().compress(Zstd, None, plain, &mut packed).unwrap();
    assert!(theirs(&packed).unwrap() == plain, "the C library misreads our frame");
    let level = [-3, 1, 3, 7, 12][input.len() % 5];
    // Java writes a stream, with no size up front.
    for frame in [zstd::bulk::compress(plain, level), zstd::encode_all(plain, level.min(3))] {
        assert!(ours(&frame.unwrap()).unwrap() == plain, "we misread the C library's frame");
    }
}
