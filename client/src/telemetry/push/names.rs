//! The metrics of each role, under the names of KIP-714 and the Java client. Times are in
//! milliseconds. `docs/observability.md` lists them.

use std::time::Duration;

use crate::base::timing::Timing;
use crate::cluster::role::{Counts, Reading};
use crate::net::Timings;

pub(super) struct Figure {
    pub(super) name: String,
    pub(super) node: Option<i32>,
    pub(super) value: Value,
}

/// All but a level hold a count from the role's start.
pub(super) enum Value {
    Level(f64),
    Total(f64),
    Rate(f64),
    ShareOfTime(Duration),
}

/// Those that are last are the first to be left out of a push that is too large.
pub(super) fn figures(counts: &Counts, connections: u64, timings: &Timings) -> Vec<Figure> {
    let role = if matches!(counts, Counts::Producer { .. }) { "producer" } else { "consumer" };
    let mut list = List { role, figures: Vec::new() };
    list.add("connection.creation.rate", Value::Rate(connections as f64));
    list.total("connection.creation.total", connections);
    match *counts {
        Counts::Producer { written, failed } => {
            list.timing("produce.throttle.time", timings.throttle);
            list.timing("record.queue.time", timings.queue);
            list.timing("request.latency", timings.records);
            list.total("record.send.total", written);
            list.total("record.error.total", failed);
        }
        Counts::Consumer {
            ref reading,
            assigned_partitions,
            rebalances,
            rebalance_time,
            max_lag,
        } => {
            list.reading(reading, timings);
            list.add("coordinator.assigned.partitions", Value::Level(assigned_partitions as f64));
            list.timing("coordinator.commit.latency", timings.commit);
            list.timing("coordinator.rebalance.latency", timings.rebalance);
            list.add("coordinator.rebalance.latency.total", Value::Total(millis(rebalance_time)));
            list.total("coordinator.rebalance.total", rebalances);
            if let Some(lag) = max_lag {
                list.add("fetch.manager.records.lag.max", Value::Level(lag as f64));
            }
        }
        Counts::ShareConsumer { ref reading, acknowledged, failed_acknowledgements: failed } => {
            // As in Java, its connections and nodes count as a consumer's.
            list.role = "consumer.share";
            list.reading(reading, timings);
            list.total("fetch.manager.acknowledgements.send.total", acknowledged + failed);
            list.total("fetch.manager.acknowledgements.error.total", failed);
            list.role = role;
        }
    }
    for (id, timing) in &timings.nodes {
        list.add_for(Some(*id), "node.request.latency.avg", mean(*timing));
    }
    for (id, timing) in &timings.nodes {
        list.add_for(Some(*id), "node.request.latency.max", Value::Level(millis(timing.max)));
    }
    list.figures
}

struct List {
    role: &'static str,
    figures: Vec<Figure>,
}

impl List {
    fn reading(&mut self, reading: &Reading, timings: &Timings) {
        if let Some(waited) = reading.waited {
            self.add("poll.idle.ratio.avg", Value::ShareOfTime(waited));
        }
        self.timing("fetch.manager.fetch.latency", timings.records);
        self.timing("fetch.manager.fetch.throttle.time", timings.throttle);
        self.total("fetch.manager.fetch.total", reading.fetches);
        self.total("fetch.manager.records.consumed.total", reading.records);
        self.total("fetch.manager.bytes.consumed.total", reading.bytes);
    }

    /// What has not happened since the last push has no mean, and is left out.
    fn timing(&mut self, name: &str, timing: Timing) {
        if timing.count > 0 {
            self.add(&format!("{name}.avg"), mean(timing));
            self.add(&format!("{name}.max"), Value::Level(millis(timing.max)));
        }
    }

    fn total(&mut self, name: &str, count: u64) {
        self.add(name, Value::Total(count as f64));
    }

    fn add(&mut self, name: &str, value: Value) {
        self.add_for(None, name, value);
    }

    fn add_for(&mut self, node: Option<i32>, name: &str, value: Value) {
        self.figures.push(Figure {
            name: format!("org.apache.kafka.{}.{name}", self.role),
            node,
            value,
        });
    }
}

fn mean(timing: Timing) -> Value {
    Value::Level(millis(timing.total) / timing.count as f64)
}

fn millis(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e6
}
