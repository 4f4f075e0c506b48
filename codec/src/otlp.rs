//! OpenTelemetry's `MetricsData` in protobuf, as a PushTelemetry request carries it (KIP-714).
//!
//! Only gauges and sums are written. The field numbers are those of OTLP 1.0.

use crate::varint::put_unsigned;

/// Names with their values.
pub type Attributes = Vec<(&'static str, String)>;

/// One metric with one data point.
#[derive(Clone, Debug, PartialEq)]
pub struct Metric {
    /// Its whole name.
    pub name: String,
    /// What tells this point from others of that name.
    pub attributes: Attributes,
    /// What the value means.
    pub kind: Kind,
    /// The value.
    pub value: f64,
}

/// What a metric's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A level.
    Gauge,
    /// A count that only grows.
    Sum {
        /// Whether it counts from the last report, and not from the start.
        is_delta: bool,
        /// When the count began, in nanoseconds since the Unix epoch.
        since: u64,
    },
}

/// Encodes the metrics of one resource at `time`, in nanoseconds since the Unix epoch.
pub fn encode(resource: &Attributes, metrics: &[Metric], time: u64) -> Vec<u8> {
    if metrics.is_empty() {
        return Vec::new();
    }
    let mut scope_metrics = Message::default();
    for same in metrics.chunk_by(|a, b| a.name == b.name) {
        scope_metrics = scope_metrics.message(2, metric(same, time));
    }
    let resource = Message::default().attributes(1, resource);
    let resource_metrics = Message::default().message(1, resource).message(2, scope_metrics);
    Message::default().message(1, resource_metrics).0
}

fn metric(points: &[Metric], time: u64) -> Message {
    let data = points.iter().fold(Message::default(), |data, it| data.message(1, point(it, time)));
    let named = Message::default().bytes(1, points[0].name.as_bytes());
    match points[0].kind {
        Kind::Gauge => named.message(5, data),
        Kind::Sum { is_delta, .. } => {
            let (temporality, is_monotonic) = (if is_delta { 1 } else { 2 }, 1);
            named.message(7, data.varint(2, temporality).varint(3, is_monotonic))
        }
    }
}

fn point(metric: &Metric, time: u64) -> Message {
    let point = match metric.kind {
        Kind::Gauge => Message::default(),
        Kind::Sum { since, .. } => Message::default().fixed(2, since),
    };
    point.fixed(3, time).fixed(4, metric.value.to_bits()).attributes(7, &metric.attributes)
}

#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn varint(mut self, field: u8, value: u64) -> Self {
        self.0.push(field << 3);
        put_unsigned(&mut self.0, value);
        self
    }

    fn fixed(mut self, field: u8, value: u64) -> Self {
        self.0.push(field << 3 | 1);
        self.0.extend(value.to_le_bytes());
        self
    }

    fn bytes(mut self, field: u8, bytes: &[u8]) -> Self {
        self.0.push(field << 3 | 2);
        put_unsigned(&mut self.0, bytes.len() as u64);
        self.0.extend(bytes);
        self
    }

    fn message(self, field: u8, inner: Self) -> Self {
        self.bytes(field, &inner.0)
    }

    fn attributes(self, field: u8, attributes: &Attributes) -> Self {
        attributes.iter().fold(self, |message, (key, value)| {
            let value = Self::default().bytes(1, value.as_bytes());
            message.message(field, Self::default().bytes(1, key.as_bytes()).message(2, value))
        })
    }
}
