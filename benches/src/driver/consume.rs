//! The loop that receives records and counts them.

use std::time::Instant;

use super::report::epoch_micros;
use super::{Job, Meter, Report, Result};

/// A client's consumer, subscribed for a job.
pub trait Consumer {
    /// Waits for some records, and adds them to `tally`.
    fn poll(&mut self, tally: &mut Tally) -> impl Future<Output = Result>;
}

/// Counts the records that a consumer gets.
#[derive(Debug)]
pub struct Tally {
    meter: Meter,
    has_begun: bool,
    seen: u64,
    warm_up: u64,
    end: u64,
    bytes: u64,
    latencies: Option<Vec<u64>>,
}

impl Tally {
    /// Make it before the client, so that what the client fetches ahead is paid for.
    pub fn new(job: &Job) -> Self {
        Self {
            meter: Meter::start(),
            has_begun: false,
            seen: 0,
            warm_up: job.warm_up,
            end: job.warm_up + job.records,
            bytes: 0,
            latencies: job.stamped.then(Vec::new),
        }
    }

    /// Counts one record.
    #[inline]
    pub fn add(&mut self, key: Option<&[u8]>, value: Option<&[u8]>) {
        let (key, value) = (key.unwrap_or_default(), value.unwrap_or_default());
        self.add_many(1, (key.len() + value.len()) as u64);
        if let Some(latencies) = &mut self.latencies
            && let Some(due) = key.first_chunk()
        {
            latencies.push(epoch_micros().saturating_sub(u64::from_be_bytes(*due)));
        }
    }

    /// Counts records that other tasks have seen. Only a job with no warm-up may pass more than one.
    #[inline]
    pub fn add_many(&mut self, records: u64, bytes: u64) {
        if !self.has_begun && self.seen >= self.warm_up {
            self.begin();
        }
        self.seen += records;
        self.bytes += bytes;
    }

    #[cold]
    fn begin(&mut self) {
        match self.warm_up {
            // Joining a group is mostly waiting, and says nothing of throughput.
            0 => self.meter.wall = Instant::now(),
            _ => self.meter = Meter::start(),
        }
        (self.has_begun, self.bytes) = (true, 0);
        self.latencies.iter_mut().for_each(Vec::clear);
    }

    /// Whether the job's records have all come.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.seen >= self.end
    }

    /// Stops the clocks.
    pub fn report(self) -> Report {
        let mut report = self.meter.stop(self.seen - self.warm_up).with("bytes", self.bytes);
        if let Some(mut latencies) = self.latencies.filter(|it| !it.is_empty()) {
            latencies.sort_unstable();
            for (name, per_mille) in [("p50_us", 500), ("p99_us", 990), ("p999_us", 999)] {
                report = report.with(name, latencies[latencies.len() * per_mille / 1000]);
            }
        }
        report
    }
}

/// Starts a consumer and polls it until the job is done. The consumer is never closed.
pub async fn consume<C: Consumer>(
    job: &Job,
    start: impl Future<Output = Result<C>>,
) -> Result<Report> {
    let mut tally = Tally::new(job);
    let consumer = Box::leak(Box::new(start.await?));
    while !tally.is_done() {
        consumer.poll(&mut tally).await?;
    }
    Ok(tally.report())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_warm_up_is_left_out_of_counts_and_latencies() {
        let mut tally =
            Tally::new(&Job { warm_up: 2, records: 3, stamped: true, ..Job::default() });
        for due in [0, 0, u64::MAX, u64::MAX, u64::MAX] {
            assert!(!tally.is_done());
            tally.add(Some(&due.to_be_bytes()), Some(b"ab"));
        }
        assert!(tally.is_done());
        let Report(counts) = tally.report().to_string().parse().unwrap();
        assert_eq!((counts["records"], counts["bytes"], counts["p999_us"]), (3, 30, 0));
    }
}
