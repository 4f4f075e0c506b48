//! Each compression type, with the framings of other clients and with hostile input.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameDecoder, FrameEncoder, FrameInfo};
use ottla_codec::Compression::{Gzip, Lz4, Snappy, Zstd};
use ottla_codec::ErrorKind::{Checksum, Malformed, TooLarge, Unsupported};
use ottla_codec::{Compression, Compressor, Decompressor};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const CODECS: [Compression; 4] = [Gzip, Snappy, Lz4, Zstd];
const MIB: usize = 1 << 20;
const SKIPPABLE_FRAME: &[u8] = b"\x53\x2a\x4d\x18\x03\0\0\0abc";

fn text(len: usize) -> Vec<u8> {
    (0u64..)
        .flat_map(|n| format!("order {} shipped; ", n * n % 977).into_bytes())
        .take(len)
        .collect()
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn lz4_frame(info: FrameInfo, input: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(input).unwrap();
    encoder.finish().unwrap()
}

/// A zstd frame with the given header fields, and blocks that each repeat `x` `len` times.
fn zstd_runs(header: &[u8], blocks: usize, len: u32) -> Vec<u8> {
    let mut frame = [b"\x28\xb5\x2f\xfd", header].concat();
    for left in (0..blocks).rev() {
        frame.extend(&(len << 3 | 0b10 | u32::from(left == 0)).to_le_bytes()[..3]);
        frame.push(b'x');
    }
    frame
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn runs_of_any_shape_round_trip(
        runs in vec((vec(prop_oneof![0..3u8, any::<u8>()], 1..20), 1..40usize), 0..30),
        codec in any_codec(),
    ) {
        let input: Vec<u8> = runs.iter().flat_map(|(bytes, times)| bytes.repeat(*times)).collect();
        prop_assert_eq!(decompress(codec, &compress(codec, &input), input.len())?, input);
    }

    #[test]
    fn random_bytes_stay_within_the_limit(
        kept in 0..20usize,
        tail in vec(any::<u8>(), 0..200),
        codec in any_codec(),
    ) {
        let mut input = compress(codec, &text(300));
        input.truncate(kept);
        input.extend(tail);
        if let Ok(out) = within_memory(4 * MIB as u64, || decompress(codec, &input, 1_000)) {
            prop_assert!(out.capacity() <= 1_000);
        }
    }
}

#[test]
fn one_pair_of_contexts_appends_batch_after_batch() {
    fn sendable<T: Default + Send>() -> T {
        T::default()
    }
    let (mut compressor, mut decompressor) = (sendable::<Compressor>(), sendable::<Decompressor>());
    let sizes = [0, 1, 32_768, 65_535, 65_536, 65_537, 131_072, 300_000, 100];
    for input in sizes.into_iter().flat_map(|len| [text(len), noise(len), vec![7; len]]) {
        for codec in Compression::ALL {
            let (mut packed, mut unpacked) = (b"ab".to_vec(), b"cd".to_vec());
            compressor.compress(codec, None, &input, &mut packed).unwrap();
            decompressor.decompress(codec, &packed[2..], input.len(), &mut unpacked).unwrap();
            assert!(packed.starts_with(b"ab") && unpacked.starts_with(b"cd"));
            assert!(unpacked[2..] == input, "{codec}, {} bytes", input.len());
        }
    }
}

#[test]
fn one_byte_over_the_limit_is_too_large_and_appends_nothing() {
    let mut decompressor = Decompressor::default();
    for codec in Compression::ALL {
        let packed = compress(codec, &text(200_000));
        let mut out = b"kept".to_vec();
        let result = decompressor.decompress(codec, &packed, 199_999, &mut out);
        assert_fails(result, TooLarge, "more than 199999 bytes");
        assert_eq!(out, b"kept");
        assert!(out.capacity() <= 4 + 199_999);
        decompressor.decompress(codec, &packed, 200_000, &mut out).unwrap();
        assert!(out[4..] == text(200_000));
    }
}

#[test]
fn bombs_are_stopped_near_the_limit() {
    let mut bombs = Vec::from(CODECS.map(|it| (it, compress(it, &vec![0; MIB]).repeat(100))));
    // A gigabyte behind a 128 MiB window, and 100 MiB in a single segment.
    bombs.push((Zstd, zstd_runs(&[0, 17 << 3], 8_192, 128 * 1024)));
    bombs.push((Zstd, zstd_runs(&[0xa0, 0, 0, 0x40, 0x06], 800, 128 * 1024)));
    for (codec, bomb) in bombs {
        let result = within_memory(8 * MIB as u64, || decompress(codec, &bomb, MIB));
        assert_fails(result, TooLarge, &codec.to_string());
    }
}

#[test]
fn sizes_that_are_only_claimed_reserve_nothing() {
    let claims =
        [(Snappy, b"\xff\xff\xff\xff\x07\0a".to_vec()), (Zstd, zstd_runs(&[0, 0xf8], 1, 1))];
    for (codec, input) in claims {
        let result = within_memory(MIB as u64, || decompress(codec, &input, usize::MAX));
        assert_fails(result, Malformed, &codec.to_string());
    }
}

#[test]
fn input_cut_at_any_byte_is_an_error() {
    for codec in CODECS {
        let packed = compress(codec, &text(600));
        // A xerial stream has no end mark, so its bare header is a whole, empty stream.
        for len in (0..packed.len()).filter(|&len| (codec, len) != (Snappy, 16)) {
            assert_fails(decompress(codec, &packed[..len], MIB), Malformed, &codec.to_string());
        }
    }
}

#[test]
fn a_flipped_bit_never_passes_the_limit_or_spoils_the_next_batch() {
    let (mut decompressor, input) = (Decompressor::default(), text(600));
    for codec in CODECS {
        let packed = compress(codec, &input);
        for bit in 0..packed.len() * 8 {
            let mut damaged = packed.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            let mut out = Vec::new();
            let result = decompressor.decompress(codec, &damaged, 1_000, &mut out);
            assert!(out.capacity() <= 1_000 && (result.is_ok() || out.is_empty()));
            out.clear();
            decompressor.decompress(codec, &packed, 1_000, &mut out).unwrap();
            assert_eq!(out, input);
        }
    }
}

#[test]
fn joined_streams_are_read_to_the_end() {
    for codec in CODECS {
        let gap = if matches!(codec, Lz4 | Zstd) { SKIPPABLE_FRAME } else { &[] };
        let joined = [gap, &compress(codec, b"one "), gap, &compress(codec, b"two"), gap].concat();
        assert_eq!(decompress(codec, &joined, 7).unwrap(), b"one two", "{codec}");
    }
}

#[test]
fn snappy_is_written_as_xerial_and_read_in_every_framing() {
    let input = text(100_000);
    let mut xerial = compress(Snappy, &input);
    assert_eq!(xerial[..16], *b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
    xerial[8..16].copy_from_slice(&[1, 0, 0, 0, 1, 0, 0, 0]);
    let raw = |input| snap::raw::Encoder::new().compress_vec(input).unwrap();
    assert!(decompress(Snappy, &xerial, MIB).unwrap() == input);
    assert!(decompress(Snappy, &raw(&input), MIB).unwrap() == input);
    assert!(decompress(Snappy, &raw(&[0; 500_000]), MIB).unwrap() == [0; 500_000]);
}

#[test]
fn lz4_is_written_as_independent_64_kib_blocks() {
    let input = [text(100_000), noise(100_000)].concat();
    let packed = compress(Lz4, &input);
    let info = FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
    assert_eq!(packed[..7], lz4_frame(info, b"a")[..7]);
    let mut unpacked = Vec::new();
    std::io::copy(&mut FrameDecoder::new(&packed[..]), &mut unpacked).unwrap();
    assert!(unpacked == input);
}

#[test]
fn lz4_is_read_with_every_frame_option() {
    let input = [text(200_000), noise(140_000), text(100_000)].concat();
    for options in 0..32 {
        let on = |bit: u8| options >> bit & 1 == 1;
        let info = FrameInfo::new()
            .block_mode(if on(0) { BlockMode::Linked } else { BlockMode::Independent })
            .block_size(if on(1) { BlockSize::Max4MB } else { BlockSize::Max64KB })
            .block_checksums(on(2))
            .content_checksum(on(3))
            .content_size(on(4).then_some(input.len() as u64));
        assert!(decompress(Lz4, &lz4_frame(info, &input), input.len()).unwrap() == input);
    }
}

#[test]
fn lz4_checksums_are_checked() {
    let frame = lz4_frame(FrameInfo::new().block_checksums(true).content_checksum(true), b"abc");
    for (at, words) in [(6, "header fails"), (11, "block fails"), (frame.len() - 1, "frame fails")]
    {
        let mut damaged = frame.clone();
        damaged[at] ^= 1;
        assert_fails(decompress(Lz4, &damaged, MIB), Checksum, words);
    }
}

#[test]
fn zstd_is_read_with_or_without_a_content_size_and_with_a_window_above_the_limit() {
    for header in [[0x20, 200], [0, 11 << 3], [0, 17 << 3]] {
        assert_eq!(decompress(Zstd, &zstd_runs(&header, 2, 100), 200).unwrap(), [b'x'; 200]);
    }
}

#[test]
fn listed_levels_work_and_others_are_refused() {
    let (mut compressor, input) = (Compressor::default(), text(20_000));
    let mut at_level = |codec, level| {
        let mut out = Vec::new();
        compressor.compress(codec, Some(level), &input, &mut out).map(|()| out)
    };
    for codec in Compression::ALL {
        let Some((low, high)) = codec.levels().map(|levels| levels.into_inner()) else {
            assert_fails(at_level(codec, 1), Unsupported, "level 1");
            continue;
        };
        assert_fails(at_level(codec, low - 1), Unsupported, "level");
        assert_fails(at_level(codec, high + 1), Unsupported, "level");
        let [fast, small] = [low, high].map(|level| at_level(codec, level).unwrap());
        assert!(low == high || small.len() < fast.len(), "{codec}");
        for packed in [fast, small] {
            assert!(decompress(codec, &packed, MIB).unwrap() == input);
        }
    }
}
