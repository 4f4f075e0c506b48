//! Turning counters that only grow into the sums, rates and ratios of one push.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::otlp::{Attributes, Kind, Metric};
use tokio::time::Instant;

use super::names::{Figure, Value, figures};
use crate::cluster::role::Sampler;
use crate::net::{Context, Meter};

pub(super) struct Collector {
    context: Arc<Context>,
    meter: Arc<Meter>,
    sampler: Sampler,
    /// When the role was built, in nanoseconds since the Unix epoch.
    started: u64,
    /// As of the latest push, and of the one before it.
    latest: Baseline,
    earlier: Baseline,
}

pub(super) struct Collected {
    pub(super) labels: Attributes,
    pub(super) metrics: Vec<Metric>,
    pub(super) time: u64,
}

#[derive(Clone)]
struct Baseline {
    at: Instant,
    time: u64,
    totals: BTreeMap<String, f64>,
}

impl Baseline {
    fn now(context: &Context) -> Self {
        let time = u64::try_from(context.wall_millis()).unwrap_or(0).saturating_mul(1_000_000);
        Self { at: context.runtime.now(), time, totals: BTreeMap::new() }
    }
}

impl Collector {
    pub(super) fn new(context: Arc<Context>, meter: Arc<Meter>, sampler: Sampler) -> Self {
        let latest = Baseline::now(&context);
        Self { context, meter, sampler, started: latest.time, earlier: latest.clone(), latest }
    }

    pub(super) fn collect(&mut self, is_delta: bool) -> Collected {
        let (sample, mut next) = ((self.sampler)(), Baseline::now(&self.context));
        let mut readings = self.meter.readings.lock();
        let (connections, timings) =
            (readings.connections_opened, std::mem::take(&mut readings.timings));
        drop(readings);
        let seconds = (next.at - self.latest.at).max(Duration::from_millis(1)).as_secs_f64();
        let metric = |Figure { name, node, value }: Figure| {
            let mut growth = |total: f64| {
                next.totals.insert(name.clone(), total);
                (total - self.latest.totals.get(&name).unwrap_or(&0.0)).max(0.0)
            };
            let (kind, value) = match value {
                Value::Level(level) => (Kind::Gauge, level),
                Value::Rate(total) => (Kind::Gauge, growth(total) / seconds),
                Value::ShareOfTime(total) => {
                    (Kind::Gauge, (growth(total.as_secs_f64()) / seconds).min(1.0))
                }
                Value::Total(total) => match (is_delta, growth(total)) {
                    (true, growth) => (Kind::Sum { is_delta, since: self.latest.time }, growth),
                    (false, _) => (Kind::Sum { is_delta, since: self.started }, total),
                },
            };
            let attributes = Vec::from_iter(node.map(|id| ("node_id", format!("node-{id}"))));
            Metric { name, attributes, kind, value }
        };
        let metrics =
            figures(&sample.counts, connections, &timings).into_iter().map(metric).collect();
        let labels = sample.labels.into_iter().filter_map(|(name, text)| Some((name, text?)));
        let labels = labels.filter(|(_, text)| !text.is_empty()).collect();
        let time = next.time;
        self.earlier = std::mem::replace(&mut self.latest, next);
        Collected { labels, metrics, time }
    }

    /// The latest push has not been taken, so the next one's deltas cover its time too.
    pub(super) fn take_back(&mut self) {
        self.latest = self.earlier.clone();
    }
}
