//! Adding up times.

use std::time::Duration;

use tokio::time::Instant;

/// How long some events took.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    pub(crate) count: u64,
    pub(crate) total: Duration,
    pub(crate) max: Duration,
}

impl Timing {
    pub(crate) fn add(&mut self, time: Duration) {
        self.count += 1;
        self.total = self.total.saturating_add(time);
        self.max = self.max.max(time);
    }
}

/// The time spent in some state. Starting or stopping it twice is the same as once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Stopwatch {
    total: Duration,
    started: Option<Instant>,
}

impl Stopwatch {
    pub(crate) fn start(&mut self, now: Instant) {
        self.started.get_or_insert(now);
    }

    pub(crate) fn stop(&mut self, now: Instant) {
        (self.total, self.started) = (self.read(now), None);
    }

    pub(crate) fn read(&self, now: Instant) -> Duration {
        self.total + self.started.map_or(Duration::ZERO, |started| now - started)
    }
}
