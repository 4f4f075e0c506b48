//! A partition's fetched bytes. A wrong CRC does not stop the check, so it reaches what lies behind.

use bytes::Bytes;
use ottla_codec::{
    BatchBuilder, BatchHeader, BatchRun, CheckedRecords, Compression, Decompressor, EncodedHeaders,
    Error, RawBatch, RecordFields, RecordView, SealedBatch, Stamp, control_kind, put_header,
};

use super::compression::{compressed, memory};
use super::within_memory;

const LIMIT: usize = 1 << 16;

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    let mut headers = Vec::new();
    put_header(&mut headers, b"trace", Some(b"a1"));
    put_header(&mut headers, b"trace", None);
    let batch = |compression| {
        let mut builder = BatchBuilder::new(Vec::new());
        for n in 0..4 {
            builder.append(&RecordFields {
                timestamp: 1 << (n * 12),
                key: (n % 2 == 0).then_some(&[0, 0, 0, 1]),
                value: (n > 0).then_some(b"value value value"),
                headers: match n {
                    2 => EncodedHeaders { count: 2, bytes: &headers },
                    _ => EncodedHeaders::default(),
                },
            });
        }
        let (plain, info) = builder.finish();
        let payload = compressed(compression, &plain).into();
        let batch = SealedBatch { info, compression, payload };
        [&batch.header(Stamp::NONE)[..], &batch.payload].concat()
    };
    let mut seeds = Vec::from(Compression::ALL.map(batch));
    seeds.push(seeds[0].repeat(3));
    let at = |offset: i64| [&offset.to_be_bytes()[..], &seeds[0][8..]].concat();
    seeds.push([0, 4, 10, 14].map(at).concat());
    for (magic, codec) in [(0, Compression::Gzip), (1, Compression::Snappy), (1, Compression::Lz4)]
    {
        let inner = [0, 1, 3].map(|offset| message(magic, offset, 0, b"value")).concat();
        seeds.extend([message(magic, 9, codec as u8, &compressed(codec, &inner)), inner]);
    }
    seeds
}

/// In format v0 or v1, with no key and a wrong CRC.
fn message(magic: u8, offset: i64, attributes: u8, value: &[u8]) -> Vec<u8> {
    let (timestamp, len) = (vec![1; 8 * magic as usize], (value.len() as i32).to_be_bytes());
    let body = [&[0, 0, 0, 0, magic, attributes][..], &timestamp, &[0xff; 4], &len, value].concat();
    [&offset.to_be_bytes()[..], &(body.len() as i32).to_be_bytes(), &body].concat()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let mut rest = Bytes::copy_from_slice(input);
    let (mut decompressor, mut taken, mut consumed) = (Decompressor::default(), false, 0);
    while let Ok(Some(batch)) = RawBatch::split_off(&mut rest) {
        consumed += batch.bytes().len();
        let _ = batch.check_crc();
        // A legacy message is decompressed, and then converted.
        let room = memory(LIMIT) + if batch.is_legacy() { LIMIT as u64 } else { 0 };
        if let Ok((header, records)) = within_memory(room, || open(&batch, &mut decompressor)) {
            assert_eq!(header.next_offset(), batch.header.next_offset());
            check_records(&header, &records);
            taken = true;
        }
    }
    assert_eq!(rest, input[consumed..]);
    check_runs(&Bytes::copy_from_slice(input));
    taken
}

/// A run holds just what its batches hold, each checked alone, and refuses the same ones.
fn check_runs(buffer: &Bytes) {
    let mut rest = &buffer[..];
    let batches = std::iter::from_fn(|| RawBatch::take(&mut rest).ok()?);
    let mut batches = batches.filter(RawBatch::is_plain).peekable();
    let alone = |batch: &RawBatch<&[u8]>| {
        CheckedRecords::check(&batch.header, Bytes::copy_from_slice(batch.records()))
    };
    while let Some(first) = batches.next() {
        let Ok(mut run) = BatchRun::start(buffer, &first) else {
            assert!(alone(&first).is_err());
            continue;
        };
        let mut parts = vec![alone(&first).unwrap()];
        while let Some(next) = batches.next_if(|it| run.add(it).is_ok_and(|joins| joins)) {
            parts.push(alone(&next).unwrap());
        }
        let records = run.finish().0;
        assert_eq!(records.byte_len(), parts.iter().map(CheckedRecords::byte_len).sum());
        check_cuts(&records, &Vec::from_iter(parts.iter().flat_map(CheckedRecords::iter)));
    }
}

fn open(
    batch: &RawBatch,
    decompressor: &mut Decompressor,
) -> Result<(BatchHeader, CheckedRecords), Error> {
    let mut plain = Vec::new();
    let header = batch.unpack(decompressor, LIMIT, &mut plain)?;
    Ok((header, CheckedRecords::check(&header, plain.into())?))
}

/// Records that were checked can be read, cut and skipped through, and always agree.
fn check_records(header: &BatchHeader, records: &CheckedRecords) {
    let all = Vec::from_iter(records.iter());
    assert_eq!(all.len(), header.count as usize);
    assert!(all.is_sorted_by(|a, b| a.offset < b.offset));
    for record in &all {
        assert!((header.base_offset..header.next_offset()).contains(&record.offset));
        assert_eq!(record.headers.iter().count(), record.headers.count as usize);
    }
    control_kind(records);
    check_cuts(records, &all);
}

fn check_cuts(records: &CheckedRecords, all: &[RecordView<'_>]) {
    for at in [0, 1, all.len() / 2, all.len()].map(|at| at.min(all.len())) {
        let mut back = records.clone();
        assert_holds(&back.split_to(at), &all[..at]);
        assert_holds(&back, &all[at..]);
        let mut skipped = records.clone();
        skipped.skip_below(all.get(at).map_or(i64::MAX, |record| record.offset));
        assert_holds(&skipped, &all[at..]);
    }
}

fn assert_holds(records: &CheckedRecords, expected: &[RecordView<'_>]) {
    assert!(records.iter().eq(expected.iter().copied()));
    assert_eq!(records.len(), expected.len());
    assert_eq!(records.first_offset(), expected.first().map(|record| record.offset));
    assert_eq!(records.last_offset(), expected.last().map(|record| record.offset));
}
