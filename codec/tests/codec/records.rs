//! Writing and reading record batches.

use bytes::Bytes;
use kafka_protocol::records as reference;
use ottla_codec::ErrorKind::{Checksum, Malformed, TooLarge, Unsupported};
use ottla_codec::*;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const LENGTH_AT: usize = 8;
const MAGIC_AT: usize = 16;
const FLAGS_AT: usize = 22;
const LAST_DELTA_AT: usize = 23;
const COUNT_AT: usize = 57;

fn plain(count: usize) -> Vec<u8> {
    wire(&seal(&numbered(count), Compression::None))
}

fn patched(mut bytes: Vec<u8>, at: usize, patch: &[u8]) -> Vec<u8> {
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes
}

/// A batch at offset 100 that once held 10 records, of which those at `deltas` are left.
fn compacted(deltas: &[i8]) -> Result<CheckedRecords, Error> {
    let mut header = first_batch(&plain(10))?.unwrap().header;
    (header.base_offset, header.count) = (100, deltas.len() as u32);
    let record = |&delta: &i8| [12, 0, 0, ((delta << 1) ^ (delta >> 7)) as u8, 1, 1, 0];
    CheckedRecords::check(&header, deltas.iter().flat_map(record).collect())
}

fn offsets(records: &CheckedRecords) -> Vec<i64> {
    let offsets: Vec<_> = records.iter().map(|record| record.offset).collect();
    assert_eq!((records.len(), records.iter().len()), (offsets.len(), offsets.len()));
    assert_eq!(records.first_offset(), offsets.first().copied());
    assert_eq!(records.last_offset(), offsets.last().copied());
    offsets
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn records_round_trip(records in vec(any_record(), 1..80), codec in any_codec()) {
        let sealed = seal(&records, codec);
        let bytes = wire(&sealed);
        prop_assert_eq!(bytes.len(), sealed.wire_len());
        let batch = first_batch(&bytes)?.unwrap();
        batch.check_crc()?;
        let times = records.iter().map(|record| record.timestamp);
        prop_assert_eq!(Some(batch.header.max_timestamp), times.max());
        prop_assert_eq!(batch.header.next_offset(), records.len() as i64);
        prop_assert_eq!(owned(&unpack(&batch)?), records);
    }

    #[test]
    fn lengths_are_known_before_writing(records in vec(any_record(), 1..80)) {
        let mut builder = BatchBuilder::new(Vec::new());
        for record in &records {
            let (before, len) = (builder.len(), record.with_fields(|it| builder.record_len(it)));
            record.with_fields(|fields| builder.append(fields));
            prop_assert_eq!(builder.len(), before + len);
            let alone = seal(std::slice::from_ref(record), Compression::None).payload.len();
            prop_assert_eq!(record.with_fields(lone_record_len), alone);
        }
        let headers = &records[0].headers;
        let len: usize = headers.iter().map(|(key, value)| header_len(key, value.as_deref())).sum();
        prop_assert_eq!(len, records[0].with_fields(|fields| fields.headers.bytes.len()));
    }

    #[test]
    fn splitting_keeps_every_record(records in vec(any_record(), 2..30), codec in any_codec()) {
        let halves = seal(&records, codec).split()?;
        let (first, second) = records.split_at(records.len() / 2);
        for ((payload, info), expected) in halves.into_iter().zip([first, second]) {
            let fresh = seal(expected, Compression::None);
            prop_assert_eq!((payload.into(), info), (fresh.payload, fresh.info));
        }
    }

    #[test]
    fn leaving_records_out_keeps_the_others_and_their_places(
        marked in vec((any_record(), any::<bool>()), 1..30),
        codec in any_codec(),
    ) {
        let records = Vec::from_iter(marked.iter().map(|(record, _)| record.clone()));
        let (left_out, kept): (Vec<u32>, Vec<u32>) =
            (0..marked.len() as u32).partition(|&index| marked[index as usize].1);
        let mut found = Vec::new();
        for (first, (payload, info)) in seal(&records, codec).without(&left_out)? {
            found.extend(first..first + info.count);
            let fresh = seal(&records[first as usize..][..info.count as usize], Compression::None);
            prop_assert_eq!((payload.into(), info), (fresh.payload, fresh.info));
        }
        prop_assert_eq!(found, kept);
    }

    #[test]
    fn damaged_records_are_refused_or_iterate_in_full(
        records in vec(any_record(), 1..4),
        damage in vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let mut bytes = wire(&seal(&records, Compression::None));
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(Some(batch)) = first_batch(&bytes)
            && let Ok(checked) = CheckedRecords::check(&batch.header, batch.payload())
        {
            prop_assert_eq!(offsets(&checked).len(), batch.header.count as usize);
            for record in checked.iter() {
                prop_assert_eq!(record.headers.iter().count(), record.headers.count as usize);
            }
        }
    }
}

#[test]
fn batches_match_an_independent_encoder_byte_for_byte() {
    let records = numbered(200);
    let theirs = records.iter().zip(0..).map(|(record, index)| reference::Record {
        transactional: true,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: STAMP.producer_id,
        producer_epoch: STAMP.producer_epoch,
        timestamp_type: reference::TimestampType::Creation,
        offset: index.into(),
        sequence: STAMP.base_sequence + index,
        timestamp: record.timestamp,
        key: record.key.clone().map(Bytes::from),
        value: record.value.clone().map(Bytes::from),
        headers: [("h".into(), None)].into(),
    });
    let options =
        reference::RecordEncodeOptions { version: 2, compression: reference::Compression::None };
    let mut expected = Vec::new();
    reference::RecordBatchEncoder::encode(&mut expected, &theirs.collect::<Vec<_>>(), &options)
        .unwrap();
    assert_eq!(plain(200), expected);
}

#[test]
fn every_header_field_is_read() {
    let bytes = wire(&seal(&numbered(3), Compression::Lz4));
    let bytes = patched(patched(bytes, 0, &40i64.to_be_bytes()), 12, &9i32.to_be_bytes());
    let expected = BatchHeader {
        base_offset: 40,
        last_offset_delta: 2,
        leader_epoch: 9,
        base_timestamp: 1_000,
        max_timestamp: 1_002,
        producer_id: 77,
        producer_epoch: 3,
        base_sequence: 500,
        count: 3,
        compression: Compression::Lz4,
        log_append_time: false,
        transactional: true,
        control: false,
    };
    assert_eq!(first_batch(&bytes).unwrap().unwrap().header, expected);
}

#[test]
fn try_append_stops_at_the_limit_and_at_the_capacity() {
    numbered(1)[0].with_fields(|record| {
        let len = lone_record_len(record);
        let mut builder = BatchBuilder::new(Vec::new());
        assert_eq!(builder.try_append(record, usize::MAX), None);
        builder.move_to(Vec::with_capacity(2 * len));
        assert_eq!(builder.try_append(record, len - 1), None);
        assert_eq!(builder.try_append(record, len), Some(len));
        assert_eq!(builder.try_append(record, usize::MAX), Some(len));
        assert_eq!(builder.try_append(record, usize::MAX), None);
        assert_eq!((builder.count(), builder.len(), builder.capacity()), (2, 2 * len, 2 * len));
        let reused = BatchBuilder::new(builder.finish().0);
        assert_eq!((reused.len(), reused.capacity()), (0, 2 * len));
    });
}

#[test]
fn appending_checking_and_iterating_allocate_nothing() {
    let mut builder = BatchBuilder::new(Vec::with_capacity(1 << 16));
    numbered(1)[0].with_fields(|record| {
        within_memory(0, || while builder.try_append(record, usize::MAX).is_some() {});
    });
    let batch = first_batch(&plain(1_000)).unwrap().unwrap();
    let payload = batch.payload();
    let headers = within_memory(0, || {
        let records = CheckedRecords::check(&batch.header, payload).unwrap();
        records.iter().flat_map(|record| record.headers.iter()).count()
    });
    assert_eq!(headers, 1_000);
}

#[test]
fn a_lone_record_cannot_be_split() {
    assert_fails(seal(&numbered(1), Compression::None).split(), TooLarge, "fewer than two");
}

#[test]
fn a_tail_cut_at_any_byte_is_left_alone() {
    let one = plain(3);
    let two = Bytes::from(one.repeat(2));
    for len in 0..=two.len() {
        let mut input = two.slice(..len);
        let batches = std::iter::from_fn(|| RawBatch::split_off(&mut input).unwrap());
        assert_eq!(
            batches.inspect(|batch| assert_eq!(batch.bytes(), &one)).count(),
            len / one.len()
        );
        assert_eq!(input, one[..len % one.len()]);
    }
}

#[test]
fn a_flipped_bit_under_the_crc_is_caught() {
    let bytes = plain(3);
    for (at, bit) in (MAGIC_AT..bytes.len()).flat_map(|at| (0..8).map(move |bit| (at, bit))) {
        let damaged = patched(bytes.clone(), at, &[bytes[at] ^ 1 << bit]);
        if let Ok(batch) = first_batch(&damaged) {
            assert_fails(batch.unwrap().check_crc(), Checksum, "offset 0 fails its CRC");
        }
    }
}

#[test]
fn bad_batch_headers_name_their_fault() {
    let cases: [(usize, &[u8], ErrorKind, &str); 12] = [
        (MAGIC_AT, &[0], Malformed, "format v0 or v1"),
        (MAGIC_AT, &[1], Malformed, "format v0 or v1"),
        (MAGIC_AT, &[3], Malformed, "magic byte 3"),
        (0, &[0; 17], Malformed, "length 0"),
        (LENGTH_AT, &[0xff; 4], Malformed, "length -1"),
        (LENGTH_AT, &[0, 0, 0, 48], Malformed, "length 48"),
        (FLAGS_AT, &[5], Unsupported, "compression type 5"),
        (0, &(i64::MAX - 2).to_be_bytes(), Malformed, "out of range"),
        (0, &[0xff; 8], Malformed, "out of range"),
        (LAST_DELTA_AT, &[0xff; 4], Malformed, "out of range"),
        (COUNT_AT, &[0x7f; 4], Malformed, "records in 3 offsets"),
        (COUNT_AT, &[0, 0, 0, 2], Malformed, "after its 2 records"),
    ];
    for (at, patch, kind, words) in cases {
        assert_fails(read(&patched(plain(3), at, patch)), kind, words);
    }
}

#[test]
fn bad_lengths_inside_a_record_are_refused() {
    let header = first_batch(&plain(1)).unwrap().unwrap().header;
    let cases: [(&str, &[u8]); 6] = [
        ("no record", &[]),
        ("a key of length -2", &[12, 0, 0, 0, 3, 1, 0]),
        ("a header count of -1", &[12, 0, 0, 0, 1, 1, 1]),
        ("a billion headers", &[20, 0, 0, 0, 1, 1, 0xfe, 0xff, 0xff, 0xff, 7]),
        ("a null header key", &[16, 0, 0, 0, 1, 1, 2, 1, 1]),
        ("a byte after the headers", &[14, 0, 0, 0, 1, 1, 0, 0]),
    ];
    for (name, bytes) in cases {
        let error = CheckedRecords::check(&header, bytes.into()).expect_err(name);
        assert!(error.to_string().contains("record 1 of 1"), "{name}: {error}");
    }
}

#[test]
fn offsets_may_have_gaps_but_must_rise_within_the_batch() {
    assert_eq!(offsets(&compacted(&[2, 5, 9]).unwrap()), [102, 105, 109]);
    assert!(offsets(&compacted(&[]).unwrap()).is_empty());
    for deltas in [&[2, 2][..], &[3, 1], &[10], &[-1]] {
        assert_fails(compacted(deltas), Malformed, "out of order or range");
    }
}

#[test]
fn records_can_be_skipped_and_taken_at_any_point() {
    let all = compacted(&[1, 2, 5, 8]).unwrap();
    let expected = offsets(&all);
    for position in 99..111 {
        let mut rest = all.clone();
        rest.skip_below(position);
        assert_eq!(offsets(&rest), expected[expected.partition_point(|&it| it < position)..]);
    }
    for count in 0..6 {
        let mut rest = all.clone();
        let taken = rest.split_to(count);
        assert_eq!((&offsets(&taken)[..], &offsets(&rest)[..]), expected.split_at(count.min(4)));
        assert_eq!(taken.byte_len() + rest.byte_len(), all.byte_len());
    }
}

#[test]
fn log_append_time_overrides_each_timestamp() {
    let records = read(&patched(plain(3), FLAGS_AT, &[0x08])).unwrap();
    assert_eq!(records.iter().map(|record| record.timestamp).collect::<Vec<_>>(), [1_002; 3]);
}

#[test]
fn markers_are_told_apart() {
    let cases: [(&[u8], _); 5] = [
        (&[0, 0, 0, 0], ControlKind::Abort),
        (&[0, 0, 0, 1], ControlKind::Commit),
        (&[0, 1, 0, 1, 9], ControlKind::Commit),
        (&[0, 0, 0, 2], ControlKind::Other),
        (&[0, 0], ControlKind::Other),
    ];
    for (key, kind) in cases {
        let marker = Record { key: Some(key.to_vec()), ..Record::default() };
        let bytes = patched(wire(&seal(&[marker], Compression::None)), FLAGS_AT, &[0x30]);
        assert!(first_batch(&bytes).unwrap().unwrap().header.control);
        assert_eq!(control_kind(&read(&bytes).unwrap()), kind);
    }
    assert_eq!(control_kind(&compacted(&[]).unwrap()), ControlKind::Other);
}

#[test]
fn a_record_may_have_a_million_headers_and_no_more() {
    let with_headers = |count: u32| {
        let bytes = vec![0; 2 * count as usize];
        let headers = EncodedHeaders { count, bytes: &bytes };
        let mut builder = BatchBuilder::new(Vec::new());
        builder.append(&RecordFields { timestamp: 0, key: None, value: None, headers });
        let (payload, info) = builder.finish();
        let batch = SealedBatch { info, compression: Compression::None, payload: payload.into() };
        let batch = first_batch(&wire(&batch)).unwrap().unwrap();
        CheckedRecords::check(&batch.header, batch.payload())
    };
    assert_eq!(with_headers(1 << 20).unwrap().len(), 1);
    let refused = with_headers((1 << 20) + 1);
    assert_fails(refused, TooLarge, "over 1048576 headers");
}

proptest! {
    #[test]
    fn a_split_by_index_gives_what_a_walk_gives(
        count in 1..300_usize,
        skipped in 0..100_i64,
        cuts in vec(0..130_usize, 1..8),
    ) {
        let mut bytes = Bytes::from(wire(&seal(&numbered(count), Compression::None)));
        let batch = RawBatch::split_off(&mut bytes).unwrap().unwrap();
        let (mut quick, index) = CheckedRecords::check_and_index(&batch.header, batch.payload()).unwrap();
        quick.skip_below(skipped);
        let mut plain = quick.clone();
        for cut in cuts {
            let (quick, plain) = (quick.split_indexed(cut, &index), plain.split_to(cut));
            prop_assert_eq!(quick.bytes(), plain.bytes());
            prop_assert_eq!((quick.len(), quick.last_offset()), (plain.len(), plain.last_offset()));
        }
    }
}
