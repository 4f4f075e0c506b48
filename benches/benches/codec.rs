//! Record batches and compression, one batch an iteration:
//! `cargo bench -p ottla-benches --bench codec`.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{Criterion, Throughput};
use ottla_benches::payload::LogLines;
use ottla_codec::{
    BatchBuilder, CheckedRecords, Compression, Compressor, Decompressor, EncodedHeaders, RawBatch,
    RecordFields, SealedBatch, Stamp,
};

/// The bytes of values in a batch.
const BATCH_LEN: usize = 64 * 1024;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for value_len in [100, 1024] {
        records(&mut criterion, value_len);
    }
    compression(&mut criterion);
    criterion.final_summary();
}

/// Throughput is in records.
fn records(criterion: &mut Criterion, value_len: usize) {
    let values = values(value_len);
    let mut group = criterion.benchmark_group(format!("records/{value_len}B"));
    group.throughput(Throughput::Elements(values.len() as u64));

    let mut buffer = Vec::with_capacity(2 * BATCH_LEN);
    group.bench_function("encode", |bencher| {
        bencher.iter(|| {
            let builder = encode(black_box(&values), std::mem::take(&mut buffer));
            buffer = black_box(builder.finish()).0;
        });
    });

    let sealed = seal(&values);
    group.bench_function("header_and_crc", |bencher| {
        bencher.iter(|| black_box(&sealed).header(Stamp::NONE));
    });

    let fetched = Bytes::from([&sealed.header(Stamp::NONE)[..], &sealed.payload].concat());
    group.bench_function("check_and_iterate", |bencher| {
        bencher.iter(|| {
            let batch = RawBatch::split_off(&mut black_box(&fetched).clone()).unwrap().unwrap();
            for record in CheckedRecords::check(&batch.header, batch.payload()).unwrap().iter() {
                black_box(&record);
            }
        });
    });
}

/// Throughput is in uncompressed bytes.
fn compression(criterion: &mut Criterion) {
    let plain = seal(&values(256)).payload;
    let (mut compressor, mut decompressor) = (Compressor::default(), Decompressor::default());
    let mut out = Vec::new();
    for codec in Compression::ALL.into_iter().filter(|&codec| codec != Compression::None) {
        let mut packed = Vec::new();
        compressor.compress(codec, None, &plain, &mut packed).unwrap();
        eprintln!("{codec} ratio: {:.2}", plain.len() as f64 / packed.len() as f64);

        let mut group = criterion.benchmark_group(codec.to_string());
        group.throughput(Throughput::Bytes(plain.len() as u64));
        group.bench_function("compress", |bencher| {
            bencher.iter(|| {
                out.clear();
                compressor.compress(codec, None, black_box(&plain), &mut out).unwrap();
            });
        });
        group.bench_function("decompress", |bencher| {
            bencher.iter(|| {
                out.clear();
                decompressor.decompress(codec, black_box(&packed), plain.len(), &mut out).unwrap();
            });
        });
    }
}

fn values(len: usize) -> Vec<Vec<u8>> {
    LogLines::new(1, len).take(BATCH_LEN / len).collect()
}

fn encode(values: &[Vec<u8>], buffer: Vec<u8>) -> BatchBuilder {
    let mut builder = BatchBuilder::new(buffer);
    for (value, index) in values.iter().zip(0i64..) {
        let record = RecordFields {
            timestamp: 1_750_000_000_000 + index / 100,
            key: Some(&index.to_be_bytes()),
            value: Some(value),
            headers: EncodedHeaders::default(),
        };
        // Keeps the compiler from specializing on the key's length and the missing headers.
        builder.try_append(black_box(&record), usize::MAX).unwrap();
    }
    builder
}

fn seal(values: &[Vec<u8>]) -> SealedBatch {
    let (records, info) = encode(values, Vec::with_capacity(2 * BATCH_LEN)).finish();
    SealedBatch { info, compression: Compression::None, payload: records.into() }
}
