//! Records, batches and measurements that several test modules use.

use bytes::Bytes;
use ottla_codec::{
    BatchBuilder, CheckedRecords, Compression, Compressor, Decompressor, EncodedHeaders, Error,
    ErrorKind, RawBatch, RecordFields, RecordView, SealedBatch, Stamp, put_header,
};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

pub(crate) use crate::damage::seeded;
pub(crate) use crate::hostile::within_memory;

pub(crate) const STAMP: Stamp =
    Stamp { producer_id: 77, producer_epoch: 3, base_sequence: 500, transactional: true };

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Record {
    pub(crate) timestamp: i64,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Record {
    pub(crate) fn with_fields<T>(&self, apply: impl FnOnce(&RecordFields<'_>) -> T) -> T {
        let mut bytes = Vec::new();
        for (key, value) in &self.headers {
            put_header(&mut bytes, key, value.as_deref());
        }
        apply(&RecordFields {
            timestamp: self.timestamp,
            key: self.key.as_deref(),
            value: self.value.as_deref(),
            headers: EncodedHeaders { count: self.headers.len() as u32, bytes: &bytes },
        })
    }
}

impl From<RecordView<'_>> for Record {
    fn from(view: RecordView<'_>) -> Self {
        let owned = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        Self {
            timestamp: view.timestamp,
            key: owned(view.key),
            value: owned(view.value),
            headers: view.headers.iter().map(|(key, value)| (key.to_vec(), owned(value))).collect(),
        }
    }
}

/// Records with nulls, empty fields, repeated header keys and timestamps in any order.
pub(crate) fn any_record() -> impl Strategy<Value = Record> {
    let field = || option::of(prop_oneof![Just(Vec::new()), vec(any::<u8>(), 0..150)]);
    let timestamp = prop_oneof![4 => -1..10_000i64, 1 => any::<i64>()];
    let headers = vec((vec(b'a'..b'c', 0..2), field()), 0..4);
    (timestamp, field(), field(), headers).prop_map(|(timestamp, key, value, headers)| Record {
        timestamp,
        key,
        value,
        headers,
    })
}

pub(crate) fn any_codec() -> impl Strategy<Value = Compression> {
    proptest::sample::select(&Compression::ALL[..])
}

pub(crate) fn numbered(count: usize) -> Vec<Record> {
    let record = |n| Record {
        timestamp: 1_000 + n as i64,
        key: Some(format!("k{n}").into()),
        value: Some(format!("value {n}").into()),
        headers: vec![(b"h".to_vec(), None)],
    };
    (0..count).map(record).collect()
}

pub(crate) fn seal(records: &[Record], compression: Compression) -> SealedBatch {
    let mut builder = BatchBuilder::new(Vec::new());
    for record in records {
        record.with_fields(|fields| builder.append(fields));
    }
    let (plain, info) = builder.finish();
    SealedBatch { info, compression, payload: compress(compression, &plain).into() }
}

pub(crate) fn wire(batch: &SealedBatch) -> Vec<u8> {
    [&batch.header(STAMP)[..], &batch.payload].concat()
}

pub(crate) fn compress(codec: Compression, input: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    Compressor::default().compress(codec, None, input, &mut out).unwrap();
    out
}

pub(crate) fn decompress(codec: Compression, input: &[u8], limit: usize) -> Result<Vec<u8>, Error> {
    let mut out = Vec::new();
    Decompressor::default().decompress(codec, input, limit, &mut out)?;
    Ok(out)
}

pub(crate) fn first_batch(bytes: &[u8]) -> Result<Option<RawBatch>, Error> {
    RawBatch::split_off(&mut Bytes::copy_from_slice(bytes))
}

pub(crate) fn unpack(batch: &RawBatch) -> Result<CheckedRecords, Error> {
    let mut plain = Vec::new();
    let header = batch.unpack(&mut Decompressor::default(), 1 << 20, &mut plain)?;
    CheckedRecords::check(&header, plain.into())
}

pub(crate) fn read(bytes: &[u8]) -> Result<CheckedRecords, Error> {
    unpack(&first_batch(bytes)?.expect("a whole batch"))
}

pub(crate) fn owned(records: &CheckedRecords) -> Vec<Record> {
    records.iter().map(Record::from).collect()
}

#[track_caller]
pub(crate) fn assert_fails<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.err().expect("an error");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
