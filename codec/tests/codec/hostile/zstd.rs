//! Our zstd against the C library, in both directions. The input serves as a frame and as content.

use ottla_codec::Compression::Zstd;
use ottla_codec::{Compressor, Decompressor};

const LIMIT: usize = 1 << 19;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let text = |words| {
        Vec::from_iter((0..words).flat_map(|n: u32| (n * n % 977).to_string().into_bytes()))
    };
    let mut seeds = Vec::new();
    for level in [-5, 1, 3, 9] {
        for plain in [text(20), text(1_500), b"ab".repeat(100_000)] {
            seeds.push(zstd::bulk::compress(&plain, level).unwrap());
            seeds.push(zstd::encode_all(&plain[..], level).unwrap());
        }
    }
    seeds
}

pub(crate) fn check(input: &[u8]) -> bool {
    let mut decompressor = Decompressor::default();
    let mut ours = |frame: &[u8], limit| {
        let mut out = Vec::new();
        let result = decompressor.decompress(Zstd, frame, limit, &mut out);
        assert!(out.capacity() <= limit);
        result.map(|()| out)
    };
    let theirs = zstd::bulk::decompress;

    let read = (ours(input, LIMIT), theirs(input, LIMIT));
    if let (Ok(ours), Ok(theirs)) = &read {
        assert!(ours == theirs, "we and the C library read a frame differently");
    }

    // Decoded frames give the long inputs.
    let plain = read.1.as_deref().unwrap_or(input);
    let mut compressor = Compressor::default();
    for level in [None, Some((input.len() % 12) as i32 - 7)] {
        let mut frame = Vec::new();
        compressor.compress(Zstd, level, plain, &mut frame).unwrap();
        assert!(theirs(&frame, plain.len()).unwrap() == plain, "the C library misreads our frame");
        assert!(ours(&frame, plain.len()).unwrap() == plain, "we misread our own frame");
    }
    let level = [-3, 1, 3, 7, 12][input.len() % 5];
    // Java writes a stream, with no size up front.
    for frame in [zstd::bulk::compress(plain, level), zstd::encode_all(plain, level.min(3))] {
        let read = ours(&frame.unwrap(), plain.len()).unwrap();
        assert!(read == plain, "we misread the C library's frame");
    }
    read.0.is_ok()
}
