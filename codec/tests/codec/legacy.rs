//! Messages in formats v0 and v1.

use ottla_codec::Compression::{self, Gzip, Lz4, Snappy};
use ottla_codec::Decompressor;
use ottla_codec::ErrorKind::{Checksum, Malformed, TooLarge};

use crate::support::{assert_fails, compress, first_batch, read, unpack, within_memory};

const LOG_APPEND_TIME: u8 = 0x08;

/// A message with no key. Format v0 has no room for the timestamp.
fn message(magic: u8, attributes: u8, (offset, timestamp): (i64, i64), value: &[u8]) -> Vec<u8> {
    let timestamp = &timestamp.to_be_bytes()[..8 * usize::from(magic)];
    let len = (value.len() as i32).to_be_bytes();
    let body = [&[magic, attributes][..], timestamp, &[0xff; 4], &len, value].concat();
    let (len, crc) = (body.len() as i32 + 4, crc32fast::hash(&body));
    [&offset.to_be_bytes()[..], &len.to_be_bytes(), &crc.to_be_bytes(), &body].concat()
}

/// Each has its offset, negated, as its timestamp.
fn plain(magic: u8, offsets: &[i64]) -> Vec<u8> {
    offsets.iter().flat_map(|&at| message(magic, 0, (at, at.wrapping_neg()), b"v")).collect()
}

fn wrapper(magic: u8, codec: Compression, offset: i64, inner: &[u8]) -> Vec<u8> {
    message(magic, codec as u8, (offset, 99), &compress(codec, inner))
}

fn places(bytes: &[u8]) -> Vec<(i64, i64)> {
    read(bytes).unwrap().iter().map(|record| (record.offset, record.timestamp)).collect()
}

#[test]
fn a_wrapper_has_the_offset_of_its_last_message() {
    for codec in [Gzip, Snappy, Lz4] {
        let v0 = wrapper(0, codec, 25, &plain(0, &[20, 21, 25]));
        assert_eq!(places(&v0), [(20, -1), (21, -1), (25, -1)]);
        // Compaction has taken the messages 0, 1 and 4 to 6.
        let v1 = wrapper(1, codec, 25, &plain(1, &[2, 3, 7]));
        assert_eq!(places(&v1), [(20, -2), (21, -3), (25, -7)]);
    }
}

#[test]
fn the_append_time_of_a_wrapper_is_that_of_all_its_messages() {
    let inner = compress(Gzip, &plain(1, &[0, 1]));
    let stamped = message(1, Gzip as u8 | LOG_APPEND_TIME, (8, 99), &inner);
    assert_eq!(places(&stamped), [(7, 99), (8, 99)]);
}

#[test]
fn a_message_that_is_cut_off_is_not_taken() {
    for whole in [plain(0, &[3]), plain(1, &[3])] {
        assert!((0..whole.len()).all(|len| first_batch(&whole[..len]).unwrap().is_none()));
    }
}

#[test]
fn the_crc_catches_a_flipped_bit_of_a_value() {
    for mut bytes in [plain(0, &[3]), plain(1, &[3]), wrapper(1, Lz4, 3, &plain(1, &[0]))] {
        first_batch(&bytes).unwrap().unwrap().check_crc().unwrap();
        *bytes.last_mut().unwrap() ^= 1;
        assert_fails(first_batch(&bytes).unwrap().unwrap().check_crc(), Checksum, "offset 3");
    }
}

#[test]
fn bad_messages_name_their_fault() {
    let wrap = |inner: &[u8]| wrapper(1, Gzip, 9, inner);
    let with_value_length = |len: i32| {
        let mut bytes = plain(1, &[0]);
        bytes[30..34].copy_from_slice(&len.to_be_bytes());
        bytes
    };
    for (bytes, words) in [
        (with_value_length(i32::MAX), "bad length"),
        (with_value_length(0), "bad length"),
        (message(1, 7, (0, 0), b"v"), "unknown codec"),
        (message(1, Gzip as u8, (0, 0), b""), "cut off"),
        (plain(1, &[-1]), "out of range"),
        (plain(1, &[i64::MAX]), "out of range"),
        (wrap(&[]), "no message"),
        (wrap(&plain(1, &[0, 1])[..50]), "damaged message"),
        (wrap(&wrap(&plain(1, &[0]))), "compressed message"),
        (wrap(&plain(0, &[9])), "other format"),
        (wrap(&plain(1, &[0, 10])), "out of range"),
        (wrap(&plain(1, &[1, 0])), "out of range"),
        (wrap(&plain(1, &[i64::MIN, i64::MAX])), "out of range"),
        (wrap(&plain(1, &[0, 0])), "2 records in 1 offsets"),
        (wrap(&plain(1, &[0, 3, 2, 5])), "out of order"),
        (wrap(&plain(1, &[0, 1 << 32 | 1, 5])), "offset"),
    ] {
        println!("{words}");
        let read = first_batch(&bytes).and_then(|batch| unpack(&batch.unwrap()));
        assert_fails(read, Malformed, words);
    }
}

#[test]
fn a_wrapper_stays_within_the_limit_and_adds_nothing_beyond_it() {
    let inner = message(1, 0, (0, 0), &vec![0; 8 << 20]);
    for codec in [Gzip, Snappy, Lz4] {
        let batch = first_batch(&wrapper(1, codec, 0, &inner)).unwrap().unwrap();
        let mut out = vec![7];
        let convert = || batch.unpack(&mut Decompressor::default(), 100_000, &mut out);
        assert_fails(within_memory(1 << 20, convert), TooLarge, "100000 bytes");
        assert_eq!(out, [7]);
    }
}
