//! A record as plain data, for comparing what one client wrote with what another read.

use std::fmt;

use ottla::producer::{Compression, ProducerBuilder};
use ottla::{Header, Record};

/// Every field of a record. Samples sort by partition and offset.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
#[expect(missing_docs, reason = "the fields are Kafka's")]
pub struct Sample {
    pub partition: i32,
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Sample {
    /// A record for partition 0 with only this value.
    pub fn of(value: &str) -> Self {
        // Brokers refuse times far ahead, and retention removes a segment of old ones.
        let timestamp = crate::now_millis();
        Self { value: Some(value.into()), timestamp, ..Self::default() }
    }

    /// Records for an empty partition 0 that cover what the format can hold: null and empty
    /// fields, repeated headers, times that go backwards, every byte, and values of many
    /// compression blocks.
    pub fn varied() -> Vec<Self> {
        let mut rng = fastrand::Rng::with_seed(7);
        let fields = [None, Some(Vec::new()), Some(Vec::from_iter(0..=255)), Some("größe".into())];
        let mut samples = Vec::new();
        for (key, value) in fields.iter().flat_map(|key| fields.iter().map(move |v| (key, v))) {
            let names = ["twice", "", "twice", "ключ", "fifth"];
            let headers = names.into_iter().map(String::from).zip(fields.iter().cycle().cloned());
            let headers = headers.take(samples.len() % 6).collect();
            samples.push(Self { key: key.clone(), value: value.clone(), headers, ..Self::of("") });
        }
        for size in (0..300).chain([65_535, 65_536, 65_537, 300_000]) {
            let value = std::iter::repeat_with(|| rng.u8(b'a'..=b'd')).take(size).collect();
            samples.push(Self { value: Some(value), ..Self::of("") });
        }
        for (offset, sample) in (0..).zip(&mut samples) {
            sample.offset = offset;
            sample.timestamp -= rng.i64(0..1 << (offset % 36));
        }
        samples
    }

    /// The record to send.
    pub fn to<'a>(&'a self, topic: &'a str) -> Record<'a> {
        let headers = self.headers.iter().map(|(name, value)| Header::new(name, value.as_deref()));
        let record = Record::to(topic).partition(self.partition).timestamp(self.timestamp);
        record
            .nullable_key(self.key.as_deref())
            .nullable_value(self.value.as_deref())
            .headers(headers)
    }

    /// The value as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.value.as_deref().unwrap_or_default()).into_owned()
    }
}

// A failed comparison of large values must stay readable.
impl fmt::Debug for Sample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |bytes: &Option<Vec<u8>>| {
            bytes.as_ref().map(|b| (b.len(), b[..b.len().min(16)].escape_ascii().to_string()))
        };
        let Self { partition, offset, timestamp, key, value, headers } = self;
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (name, brief(value))));
        write!(f, "{partition}@{offset} t={timestamp} ")?;
        write!(f, "{:?} {:?} {headers:?}", brief(key), brief(value))
    }
}

/// Panics at the first record that differs.
#[track_caller]
pub fn assert_same(what: &str, found: &[Sample], expected: &[Sample]) {
    found.iter().zip(expected).for_each(|(found, expected)| assert_eq!(found, expected, "{what}"));
    assert_eq!(found.len(), expected.len(), "{what}: the number of records");
}

/// Each codec, with its name in `compression.type`.
pub const CODECS: [(Compression, &str); 5] = [
    (Compression::None, "none"),
    (Compression::Gzip, "gzip"),
    (Compression::Snappy, "snappy"),
    (Compression::Lz4, "lz4"),
    (Compression::Zstd, "zstd"),
];

/// Writes the samples, and checks that the codec really was applied.
pub async fn write_samples(
    producer: ProducerBuilder,
    compression: Compression,
    topic: &str,
    samples: &[Sample],
) {
    let producer = producer.compression(compression).build().await.unwrap();
    for sample in samples {
        producer.send(sample.to(topic)).await.unwrap();
    }
    producer.close().await.unwrap();
    let metrics = producer.metrics();
    let shrank = metrics.bytes_after_compression() < metrics.bytes_before_compression();
    assert_eq!(shrank, compression != Compression::None, "{compression:?}: {metrics:?}");
}

/// Different keys: the empty one, text, and bytes of every length up to 40, high bits included.
pub fn varied_keys(count: usize) -> Vec<Vec<u8>> {
    let mut rng = fastrand::Rng::with_seed(11);
    let mut keys = std::collections::BTreeSet::from([Vec::new()]);
    while keys.len() < count {
        keys.insert(match keys.len() % 3 {
            0 => format!("kündin-{}", rng.u32(..)).into_bytes(),
            _ => (0..rng.usize(1..=40)).map(|_| rng.u8(..)).collect(),
        });
    }
    keys.into_iter().collect()
}
