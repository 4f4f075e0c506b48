//! The JSON form of a record, which `consume` prints and `produce` reads.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ottla::consumer::{ConsumerRecord, TimestampType};
use ottla_schema::SchemaId;
use serde::de::{Error, IgnoredAny};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::consume::Decoded;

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
    key: Option<Shown<'a>>,
    /// The id or GUID of the schema that it was decoded by. So for the value.
    #[serde(skip_serializing_if = "Option::is_none")]
    key_schema: Option<String>,
    value: Option<Shown<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_schema: Option<String>,
    headers: Vec<HeaderJson<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Shown<'a> {
    Bytes(Blob<'a>),
    Decoded(&'a RawValue),
}

impl<'a> Consumed<'a> {
    pub(crate) fn new(record: &ConsumerRecord<'a>, decoded: &'a Decoded) -> Self {
        let show = |decoded: Option<&'a RawValue>, bytes: Option<&'a [u8]>| {
            decoded.map(Shown::Decoded).or(bytes.map(|it| Shown::Bytes(Blob::of(it))))
        };
        let (key, value) = (decoded.key.as_deref(), decoded.value.as_deref());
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
            key: show(key, record.key()),
            key_schema: key.and_then(|_| SchemaId::of_key(*record)).map(|id| id.to_string()),
            value: show(value, record.value()),
            value_schema: value.and_then(|_| SchemaId::of_value(*record)).map(|id| id.to_string()),
            headers: headers.collect(),
        }
    }
}

/// Strict, because any other JSON would pass for a record with a null value, which deletes its key.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ToProduce<'a> {
    /// A [`Blob`], or with a schema registry any JSON. So is the value.
    #[serde(borrow)]
    pub(crate) key: Option<&'a RawValue>,
    pub(crate) key_schema: Option<IgnoredAny>,
    #[serde(deserialize_with = "Option::deserialize")]
    pub(crate) value: Option<&'a RawValue>,
    pub(crate) value_schema: Option<IgnoredAny>,
    pub(crate) headers: Option<Vec<HeaderJson<'static>>>,
    pub(crate) timestamp: Option<i64>,
    pub(crate) timestamp_type: Option<IgnoredAny>,
    pub(crate) partition: Option<i32>,
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
}
