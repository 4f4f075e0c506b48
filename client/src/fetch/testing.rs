//! Record batches for unit tests.

use bytes::Bytes;
use ottla_codec::{
    BatchBuilder, CheckedRecords, Compression, Compressor, EncodedHeaders, RawBatch, RecordFields,
    SealedBatch, Stamp,
};

use super::budget::Budget;
use super::position::FetchPosition;
use super::unpack::{Batch, Size};

/// A batch as a broker sends it, with `count` values of `len` zeros from the offset `first` on.
pub(crate) fn wire_batch(
    first: i64,
    count: usize,
    len: usize,
    compression: Compression,
) -> Vec<u8> {
    let (mut builder, value) = (BatchBuilder::new(Vec::new()), vec![0; len]);
    let headers = EncodedHeaders { count: 0, bytes: &[] };
    let record = RecordFields { timestamp: 0, key: None, value: Some(&value), headers };
    (0..count).for_each(|_| builder.append(&record));
    let (mut payload, info) = builder.finish();
    if compression != Compression::None {
        let plain = std::mem::take(&mut payload);
        Compressor::default().compress(compression, None, &plain, &mut payload).unwrap();
    }
    let batch = SealedBatch { info, compression, payload: payload.into() };
    let mut wire = [&batch.header(Stamp::NONE)[..], &batch.payload].concat();
    // The checksum does not cover the base offset.
    wire[..8].copy_from_slice(&first.to_be_bytes());
    wire
}

/// `count` small records from the offset `first` on, unpacked and charged to `budget`.
pub(crate) fn batch(first: i64, count: usize, budget: &Budget) -> Batch {
    let mut wire = Bytes::from(wire_batch(first, count, 10, Compression::None));
    let raw = RawBatch::split_off(&mut wire).unwrap().unwrap();
    let (records, index) = CheckedRecords::check_and_index(&raw.header, raw.payload()).unwrap();
    let size = Size { fetched: raw.bytes().len(), unpacked: records.byte_len() };
    let end = FetchPosition::at(raw.header.next_offset());
    Batch { records, index, end, size, charge: budget.charge(size.fetched) }
}
