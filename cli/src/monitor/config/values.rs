//! The kinds of value that several keys of the file share.

use std::time::Duration;

use regex_lite::Regex;
use serde::Deserialize;
use toml::Value;

use crate::text::{parse_seconds, whole_name};

/// A number of seconds, or text such as `"5m"`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Seconds(pub(crate) Duration);

impl TryFrom<Value> for Seconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        parse_seconds(&scalar(&value).ok_or("expected a number of seconds")?).map(Self)
    }
}

/// A regular expression that must match a whole group id.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Pattern(pub(super) Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let whole = whole_name(&text);
        whole.map(Self).map_err(|error| format!("{text:?} is not a regular expression: {error}"))
    }
}

pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Float(number) => Some(number.to_string()),
        Value::Boolean(flag) => Some(flag.to_string()),
        _ => None,
    }
}

/// Text, or a bare port.
pub(super) fn address<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<Option<String>, D::Error> {
    let text = scalar(&Value::deserialize(from)?);
    text.map(Some).ok_or_else(|| serde::de::Error::custom("expected a port, or HOST:PORT"))
}
