//! What a broker has asked for, and the payload that answers it.

use std::time::Duration;

use ottla_codec::messages::GetTelemetrySubscriptionsResponse;
use ottla_codec::{Compression, Compressor, otlp};
use tracing::warn;

use super::collector::Collected;

/// These three are a broker's own defaults and its least interval.
pub(super) const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);
const DEFAULT_MAX_BYTES: usize = 1 << 20;
const MIN_INTERVAL: Duration = Duration::from_millis(100);

pub(super) struct Subscription {
    pub(super) id: i32,
    pub(super) interval: Duration,
    pub(super) is_delta: bool,
    prefixes: Vec<String>,
    /// In the broker's order of preference.
    codecs: Vec<Compression>,
    max_bytes: usize,
    has_warned: bool,
}

impl Subscription {
    pub(super) fn new(reply: &GetTelemetrySubscriptionsResponse) -> Self {
        let positive = |number: i32| u32::try_from(number).ok().filter(|it| *it > 0);
        let interval = positive(reply.push_interval_ms).map(|it| Duration::from_millis(it.into()));
        let prefix = |name: &str| if name == "*" { String::new() } else { name.to_owned() };
        let codec = |id: &i8| Compression::ALL.into_iter().find(|it| *it as i8 == *id);
        Self {
            id: reply.subscription_id,
            interval: interval.unwrap_or(DEFAULT_INTERVAL).max(MIN_INTERVAL),
            is_delta: reply.delta_temporality,
            prefixes: reply.requested_metrics.iter().map(|name| prefix(name)).collect(),
            codecs: reply.accepted_compression_types.iter().filter_map(codec).collect(),
            max_bytes: positive(reply.telemetry_max_bytes)
                .map_or(DEFAULT_MAX_BYTES, |it| it as usize),
            has_warned: false,
        }
    }

    /// The limit holds before compression too, as a broker unpacks no more than that.
    pub(super) fn payload(
        &mut self,
        Collected { labels, mut metrics, time }: Collected,
        refused: &[Compression],
    ) -> (Compression, Vec<u8>) {
        metrics.retain(|it| self.prefixes.iter().any(|prefix| it.name.starts_with(prefix)));
        let mut plain = otlp::encode(&labels, &metrics, time);
        if plain.len() > self.max_bytes && !std::mem::replace(&mut self.has_warned, true) {
            let (bytes, limit) = (plain.len(), self.max_bytes);
            warn!(
                bytes,
                limit, "some metrics are left out, to fit the broker's telemetry.max.bytes"
            );
        }
        while plain.len() > self.max_bytes {
            metrics.pop();
            plain = otlp::encode(&labels, &metrics, time);
        }
        let codec = self.codecs.iter().find(|codec| !refused.contains(codec));
        let (codec, mut packed) = (codec.copied().unwrap_or_default(), Vec::new());
        match Compressor::default().compress(codec, None, &plain, &mut packed) {
            Ok(()) if packed.len() < plain.len() => (codec, packed),
            _ => (Compression::None, plain),
        }
    }
}
