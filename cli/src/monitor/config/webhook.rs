//! The `[webhook]` table.

use std::collections::BTreeMap;

use serde::Deserialize;
use ureq::http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::values::Seconds;
use crate::monitor::status::Status;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(crate) struct WebhookSettings {
    pub(crate) url: Url,
    #[serde(default)]
    pub(crate) headers: Headers,
    pub(crate) threshold: Option<Threshold>,
    #[serde(alias = "hold_down")]
    pub(crate) hold_down: Option<Seconds>,
    pub(crate) retries: Option<u32>,
}

/// A webhook's URL and headers are often its secret, so no message quotes them.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Url(pub(crate) Uri);

impl TryFrom<String> for Url {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let uri = text.trim().parse::<Uri>().ok();
        let uri = uri.filter(|it| matches!(it.scheme_str(), Some("http" | "https")));
        uri.map(Self).ok_or("the URL must start with http:// or https://, and hold no spaces")
    }
}

#[derive(Default, Deserialize)]
#[serde(try_from = "toml::Value")]
pub(crate) struct Headers(pub(crate) HeaderMap);

impl TryFrom<toml::Value> for Headers {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let header = |(name, value): (String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value).ok()?))
        };
        let table = value.try_into::<BTreeMap<_, _>>().ok();
        let headers = table.and_then(|table| table.into_iter().map(header).collect());
        headers.map(Self).ok_or("expected a table of legal HTTP headers")
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct Threshold(pub(crate) Status);

impl TryFrom<String> for Threshold {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match text.trim().to_ascii_uppercase().as_str() {
            "WARN" | "WARNING" => Ok(Self(Status::Warn)),
            "ERR" | "ERROR" => Ok(Self(Status::Err)),
            _ => Err("expected \"WARN\" or \"ERR\""),
        }
    }
}
