//! Our zstd against the C library on content of many shapes, and frames of unknown size.
//!
//! `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another run of the comparisons.

use std::cell::RefCell;
use std::io::Write;

use fastrand::Rng;
use ottla_codec::Compression::Zstd;
use ottla_codec::ErrorKind::{Malformed, TooLarge};
use ottla_codec::{Compressor, Decompressor};
use proptest::prelude::*;
use proptest::test_runner::TestRunner;

use crate::support::*;

const MIB: usize = 1 << 20;
const BLOCK: usize = 128 * 1024;

/// Up to `2^bits`, and as likely to have few digits as many.
fn any_size(rng: &mut Rng, bits: u32) -> usize {
    let most = 1 << rng.u32(..=bits);
    rng.usize(..=most)
}

/// Stretches of noise, runs, skewed letters and copies, so that each kind of block follows each.
fn content(rng: &mut Rng) -> Vec<u8> {
    let len = match rng.u8(..32) {
        0 => any_size(rng, 22),
        1 => rng.usize(1..4) * BLOCK + rng.usize(..16) - 8,
        _ => any_size(rng, 18),
    };
    let (mut bytes, longest) = (Vec::with_capacity(len), rng.u32(2..=19));
    while bytes.len() < len {
        let start = bytes.len();
        let end = len.min(start + 1 + any_size(rng, longest));
        let (base, spread) = (rng.u8(..), any_size(rng, 8).min(255) as u8);
        bytes.resize(end, base);
        match rng.u8(..8) {
            0 => {}
            1 => rng.fill(&mut bytes[start..]),
            2 => bytes[start..].fill_with(|| rng.u8(..=spread)),
            3 => bytes[start..].fill_with(|| base ^ rng.u64(..).trailing_zeros() as u8),
            kind => {
                // Copies from one distance or from many, each with a byte changed after it.
                let (mut at, mut distance, piece) = (start.max(1), 1, rng.u32(2..=17));
                while at < end {
                    if kind > 5 || distance == 1 {
                        distance = at.min(1 + any_size(rng, 22));
                    }
                    let stop = end.min(at + 3 + any_size(rng, piece));
                    (at..stop).for_each(|at| bytes[at] = bytes[at - distance]);
                    bytes[stop - 1] ^= rng.u8(..=spread);
                    at = stop;
                }
            }
        }
    }
    bytes
}

/// A frame with no size up front, as Java writes it, that ends a block after each `piece` bytes.
fn streamed(plain: &[u8], level: i32, piece: usize) -> Vec<u8> {
    let mut encoder = zstd::Encoder::new(Vec::new(), level).unwrap();
    encoder.include_checksum(piece % 2 == 1).unwrap();
    for piece in plain.chunks(piece) {
        encoder.write_all(piece).unwrap();
        encoder.flush().unwrap();
    }
    encoder.finish().unwrap()
}

/// Runs the cases on one `T`, since a context must carry nothing from one batch to the next.
fn for_many_seeds<T: Default>(case: impl Fn(&mut T, &mut Rng)) {
    let context = RefCell::new(T::default());
    let outcome = TestRunner::new(seeded()).run(&any::<u64>().no_shrink(), |seed| {
        case(&mut context.borrow_mut(), &mut Rng::with_seed(seed));
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn the_c_library_reads_what_we_write_at_every_level() {
    for_many_seeds(|compressor: &mut Compressor, rng| {
        let plain = content(rng);
        for level in [3, rng.i32(-7..=4)] {
            let mut frame = Vec::new();
            compressor.compress(Zstd, Some(level), &plain, &mut frame).unwrap();
            // As a stream, which is how a broker reads it, and the stricter way.
            assert!(zstd::decode_all(&frame[..]).unwrap() == plain, "level {level}");
        }
    });
}

#[test]
fn we_read_what_the_c_library_writes_at_every_level() {
    for_many_seeds(|decompressor: &mut Decompressor, rng| {
        let plain = content(rng);
        // High levels are slow on long input, and set up huge tables for a stream.
        let level = rng.i32(-7..=if plain.len() < 32 * 1024 { 22 } else { 7 });
        let piece = 16 + any_size(rng, 22);
        let sized = zstd::bulk::compress(&plain, level).unwrap();
        for frame in [sized, streamed(&plain, level.min(7), piece)] {
            let mut out = Vec::new();
            let limit = if rng.bool() { plain.len() } else { 128 * MIB };
            decompressor.decompress(Zstd, &frame, limit, &mut out).unwrap();
            assert!(out == plain, "level {level}");
        }
    });
}

#[test]
fn no_level_and_level_0_mean_level_3() {
    let plain =
        Vec::from_iter((0..9_000u32).flat_map(|n| (n * n % 9_973).to_string().into_bytes()));
    let [unset, zero, three, one] = [None, Some(0), Some(3), Some(1)].map(|level| {
        let mut frame = Vec::new();
        Compressor::default().compress(Zstd, level, &plain, &mut frame).unwrap();
        frame
    });
    assert!(unset == three && zero == three && one != three);
}

#[test]
fn a_frame_of_unknown_size_is_read_up_to_the_limit_however_well_it_shrank() {
    for len in [1, BLOCK, MIB, MIB + 1, 5 * MIB] {
        let plain = Vec::from_iter(b"abcdefg".iter().copied().cycle().take(len));
        let twice = streamed(&plain, 1, len).repeat(2);
        for limit in [2 * len, usize::MAX] {
            assert!(decompress(Zstd, &twice, limit).unwrap() == plain.repeat(2), "{len}");
        }
        assert_fails(decompress(Zstd, &twice, 2 * len - 1), TooLarge, "more than");
    }
}

#[test]
fn many_small_blocks_take_little_memory() {
    let plain = b"order 17 shipped; ".repeat(5_000);
    let frame = streamed(&plain, 1, 90);
    let out = within_memory(2 * MIB as u64, || decompress(Zstd, &frame, 128 * MIB)).unwrap();
    assert!(out == plain && out.capacity() < 2 * plain.len());
}

#[test]
fn a_declared_size_must_be_true_and_reserves_nothing_that_the_blocks_cannot_fill() {
    for size in [0, 7, 9, 100 * MIB as u32] {
        // One block, which repeats `x` eight times.
        let frame = [b"\x28\xb5\x2f\xfd\x80\0", &size.to_le_bytes()[..], b"\x43\0\0x"].concat();
        let result = within_memory(MIB as u64, || decompress(Zstd, &frame, 128 * MIB));
        assert_fails(result, Malformed, "zstd");
    }
}

#[test]
#[cfg(not(feature = "zstd-c"))]
fn our_frames_have_a_checksum_that_we_and_the_c_library_check() {
    let mut frame = compress(Zstd, b"too short to shrink");
    frame[12] ^= 1;
    assert_fails(decompress(Zstd, &frame, MIB), ottla_codec::ErrorKind::Checksum, "its checksum");
    assert!(zstd::decode_all(&frame[..]).unwrap_err().to_string().contains("checksum"));
}
