//! Reading a pushed payload. On real Kafka, OpenTelemetry's own parser does.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Payload {
    pub(super) labels: BTreeMap<String, String>,
    /// By the name after `org.apache.kafka.`, with ` key=value` for each attribute.
    pub(super) points: BTreeMap<String, Point>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Point {
    pub(super) value: f64,
    /// 0 for a gauge, 1 for a delta, and 2 for a cumulative sum.
    pub(super) temporality: u8,
    pub(super) since: Option<u64>,
    pub(super) time: u64,
}

pub(super) fn parse(bytes: &[u8]) -> Payload {
    let Some(resource) = first(bytes, 1) else { return Payload::default() };
    let mut points = BTreeMap::new();
    for metric in fields(first(resource, 2).unwrap(), 2) {
        let name = text(metric, 1).strip_prefix("org.apache.kafka.").unwrap().to_owned();
        let data = first(metric, 5).or(first(metric, 7)).unwrap();
        let temporality = first(data, 2).map_or(0, |it| it[0]);
        for point in fields(data, 1) {
            let fixed = |field| Some(u64::from_le_bytes(first(point, field)?.try_into().unwrap()));
            let (value, since, time) =
                (f64::from_bits(fixed(4).unwrap()), fixed(2), fixed(3).unwrap());
            let key =
                attributes(point, 7).fold(name.clone(), |key, (k, v)| format!("{key} {k}={v}"));
            points.insert(key, Point { value, temporality, since, time });
        }
    }
    Payload { labels: attributes(first(resource, 1).unwrap(), 1).collect(), points }
}

fn attributes(message: &[u8], field: u8) -> impl Iterator<Item = (String, String)> {
    fields(message, field).into_iter().map(|pair| (text(pair, 1), text(first(pair, 2).unwrap(), 1)))
}

fn text(message: &[u8], field: u8) -> String {
    String::from_utf8(first(message, field).unwrap().to_vec()).unwrap()
}

fn first(message: &[u8], field: u8) -> Option<&[u8]> {
    fields(message, field).first().copied()
}

fn fields(mut message: &[u8], field: u8) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let [tag, rest @ ..] = message {
        let varint = &rest[..=rest.iter().position(|byte| *byte < 0x80).unwrap_or(0)];
        let length = || varint.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f));
        let (value, after) = match tag & 7 {
            0 => rest.split_at(varint.len()),
            1 => rest.split_at(8),
            _ => rest[varint.len()..].split_at(length()),
        };
        found.extend((tag >> 3 == field).then_some(value));
        message = after;
    }
    found
}
