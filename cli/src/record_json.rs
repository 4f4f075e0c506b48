//! The JSON form of a record, which `consume` prints and `produce` reads.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ottla::consumer::{ConsumerRecord, TimestampType};
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// A string if the bytes are UTF-8, and otherwise `{"base64": "..."}`.
pub(crate) struct Blob<'a>(pub(crate) Cow<'a, [u8]>);

impl<'a> Blob<'a> {
    pub(crate) fn of(bytes: &'a [u8]) -> Self {
        Self(bytes.into())
    }
}

impl Serialize for Blob<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(&self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("base64", BASE64_STANDARD.encode(&self.0))]),
        }
    }
}

impl<'de> Deserialize<'de> for Blob<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = match Value::deserialize(deserializer)? {
            Value::String(text) => Some(text.into_bytes()),
            Value::Object(map) if map.len() == 1 => {
                map.get("base64").and_then(|it| BASE64_STANDARD.decode(it.as_str()?).ok())
            }
            _ => None,
        };
        let refusal = || D::Error::custom(r#"expected a string, null or {"base64": "..."}"#);
        Ok(Self(bytes.ok_or_else(refusal)?.into()))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct HeaderJson<'a> {
    pub(crate) key: Blob<'a>,
    pub(crate) value: Option<Blob<'a>>,
}

#[derive(Serialize)]
pub(crate) struct Consumed<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: Option<i64>,
    timestamp_type: &'static str,
    key: Option<Blob<'a>>,
    value: Option<Blob<'a>>,
    headers: Vec<HeaderJson<'a>>,
}

impl<'a> Consumed<'a> {
    pub(crate) fn new(record: &ConsumerRecord<'a>) -> Self {
        let headers = (record.headers())
            .map(|it| HeaderJson { key: Blob::of(it.key()), value: it.value().map(Blob::of) });
        Self {
            topic: record.topic(),
            partition: record.partition(),
            offset: record.offset(),
            timestamp: Some(record.timestamp()).filter(|&millis| millis >= 0),
            timestamp_type: match record.timestamp_type() {
                TimestampType::LogAppendTime => "LogAppendTime",
                _ => "CreateTime",
            },
            key: record.key().map(Blob::of),
            value: record.value().map(Blob::of),
            headers: headers.collect(),
        }
    }
}

/// Strict, because any other JSON would pass for a record with a null value, which deletes its key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToProduce {
    pub(crate) key: Option<Blob<'static>>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) value: Option<Blob<'static>>,
    pub(crate) headers: Option<Vec<HeaderJson<'static>>>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) timestamp_type: Option<IgnoredAny>,
    pub(crate) partition: Option<i32>,
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
}
