//! What one producer or consumer, and its own connections, note for client telemetry.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::base::timing::Timing;

/// It is written once a request or a rebalance, and never for a record.
#[derive(Default)]
pub(crate) struct Meter {
    pub(crate) readings: Mutex<Readings>,
    /// The producer or consumer has ended, or the process is about to.
    pub(crate) ended: Notify,
}

#[derive(Default)]
pub(crate) struct Readings {
    pub(crate) instance_id: Option<[u8; 16]>,
    pub(crate) connections_opened: u64,
    pub(crate) timings: Timings,
}

/// Since the last push.
#[derive(Default)]
pub(crate) struct Timings {
    /// Every request, by broker.
    pub(crate) nodes: BTreeMap<i32, Timing>,
    /// The requests that carry records, and the throttling that their replies impose.
    pub(crate) records: Timing,
    pub(crate) throttle: Timing,
    pub(crate) commit: Timing,
    pub(crate) rebalance: Timing,
    /// From a batch's first record to its first request.
    pub(crate) queue: Timing,
}

impl Meter {
    pub(super) fn answered(&self, broker: i32, api: &str, latency: Duration, throttle: Duration) {
        let timings = &mut self.readings.lock().timings;
        timings.nodes.entry(broker).or_default().add(latency);
        match api {
            "Produce" | "Fetch" | "ShareFetch" => {
                timings.records.add(latency);
                timings.throttle.add(throttle);
            }
            "OffsetCommit" => timings.commit.add(latency),
            _ => {}
        }
    }
}
