//! How many bytes of batches keep the brokers busy.
//!
//! More than that only waits in memory, and has left the processor's cache by the time it is sent.
//! The size of requests follows from it, and so does when a batch is large enough to leave.

use std::time::Duration;

use tokio::time::Instant;

use super::LARGE_BATCH;

/// The window holds what is acknowledged in this many of the least round trips.
const ROUND_TRIPS: u32 = 8;
const LEAST_PERIOD: Duration = Duration::from_millis(5);
/// With half of this, a broker on loopback takes up to a sixth fewer records a second.
const FOR_EACH_BROKER: usize = 8 << 20;
/// Times the root of the number of partitions. A broker has a cost for each batch, so many
/// partitions need more bytes to be written well.
const FOR_PARTITIONS: usize = 448 << 10;
/// One part is being written, one waits behind it, and one is being filled.
const PARTS: usize = 3;
const LARGEST_REQUEST: usize = 16 << 20;

pub(super) struct Window {
    least: usize,
    most: usize,
    bytes: usize,
    /// The highest of late, like the next.
    for_rate: usize,
    partitions: usize,
    brokers: usize,
    period_began: Option<Instant>,
    acknowledged: usize,
}

/// What the producer is writing to.
pub(super) struct Load {
    /// Those that have batches.
    pub(super) partitions: usize,
    pub(super) brokers: usize,
    /// The least of the farthest broker.
    pub(super) round_trip: Duration,
}

impl Window {
    pub(super) fn new(batch_size: usize, buffer_memory: usize) -> Self {
        let least = batch_size.saturating_mul(PARTS).max(FOR_EACH_BROKER).min(buffer_memory);
        Self {
            least,
            most: buffer_memory,
            bytes: least,
            for_rate: 0,
            partitions: 1,
            brokers: 1,
            period_began: None,
            acknowledged: 0,
        }
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn part(&self) -> usize {
        self.bytes / PARTS
    }

    pub(super) fn request_limit(&self) -> usize {
        (self.part() / self.brokers).clamp(LARGE_BATCH, LARGEST_REQUEST)
    }

    /// When each partition's batch has this size, together they make a part.
    pub(super) fn share(&self) -> usize {
        self.part() / self.partitions
    }

    pub(super) fn handle_acknowledged(&mut self, now: Instant, bytes: usize, load: Load) {
        let period = (load.round_trip * ROUND_TRIPS).max(LEAST_PERIOD);
        let elapsed = now - *self.period_began.get_or_insert(now);
        self.acknowledged = self.acknowledged.saturating_add(bytes);
        let mut for_rate = self.acknowledged;
        if elapsed >= period {
            for_rate = (for_rate as f64 * period.div_duration_f64(elapsed)) as usize;
            self.for_rate -= self.for_rate / 4;
            self.partitions -= self.partitions.div_ceil(4);
            (self.period_began, self.acknowledged) = (Some(now), 0);
        }
        self.for_rate = self.for_rate.max(for_rate);
        self.partitions = self.partitions.max(load.partitions).max(1);
        self.brokers = load.brokers.max(1);
        let for_brokers = self.brokers.saturating_mul(FOR_EACH_BROKER);
        let for_partitions = self.partitions.isqrt() * FOR_PARTITIONS;
        let wanted = self.for_rate.max(for_brokers).max(for_partitions);
        self.bytes = wanted.clamp(self.least, self.most);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    /// Acknowledges `mib` each millisecond for a second, and returns the window in MiB.
    fn after(window: &mut Window, now: &mut Instant, mib: usize, load: (usize, u64)) -> usize {
        for _ in 0..1000 {
            *now += Duration::from_millis(1);
            let round_trip = Duration::from_millis(load.1);
            let load = Load { partitions: load.0, brokers: 1, round_trip };
            window.handle_acknowledged(*now, mib * MIB, load);
        }
        window.bytes() / MIB
    }

    #[test]
    fn it_follows_the_distance_and_the_partitions_both_ways() {
        let (mut window, mut now) = (Window::new(LARGE_BATCH, 32 * MIB), Instant::now());
        let loads =
            [(1, (1, 0)), (1, (1, 2)), (1, (1, 20)), (0, (1, 2)), (1, (1024, 0)), (1, (1, 0))];
        let sizes = loads.map(|(mib, load)| after(&mut window, &mut now, mib, load));
        assert_eq!(sizes, [8, 16, 32, 8, 14, 8]);
    }
}
