//! Counters that the consumer keeps.

use std::time::Duration;

use ottla_codec::CheckedRecords;

use crate::base::ids::TopicPartition;
use crate::base::rates::{per_second, subtract};

/// What a consumer has done since it was built, or [since](Self::since) an earlier snapshot.
#[derive(Clone, Debug, Default)]
pub struct ConsumerMetrics {
    pub(super) elapsed: Duration,
    pub(super) records: u64,
    pub(super) bytes: u64,
    pub(super) records_given_back: u64,
    pub(super) offsets_skipped: u64,
    pub(super) fetches: u64,
    pub(super) fetched_bytes: u64,
    pub(super) fetch_time: Duration,
    pub(super) buffer_bytes_used: usize,
    pub(super) rebalances: u64,
    pub(super) rebalance_time: Duration,
    pub(super) losses: u64,
    pub(super) last_time_between_polls: Duration,
    pub(super) max_time_between_polls: Duration,
    pub(super) heartbeat_age: Option<Duration>,
    pub(super) commits: u64,
    pub(super) failed_commits: u64,
    pub(super) lags: Vec<(TopicPartition, u64)>,
}

impl ConsumerMetrics {
    pub(super) fn count(&mut self, records: &CheckedRecords) {
        self.records += records.len() as u64;
        self.bytes += records.byte_len() as u64;
    }

    /// What has happened since an earlier snapshot. Levels, such as buffer use, stay as they are now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        subtract!(
            self,
            earlier,
            elapsed,
            records,
            bytes,
            records_given_back,
            offsets_skipped,
            fetches,
            fetched_bytes,
            fetch_time,
            rebalances,
            rebalance_time,
            losses,
            commits,
            failed_commits
        )
    }

    /// The time that these figures cover.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// Records that were handed out, a second.
    #[doc(alias = "records-consumed-rate")]
    pub fn records_per_second(&self) -> f64 {
        per_second(self.records, self.elapsed)
    }

    /// Their [bytes](Self::bytes), a second.
    #[doc(alias = "bytes-consumed-rate")]
    pub fn bytes_per_second(&self) -> f64 {
        per_second(self.bytes, self.elapsed)
    }

    /// Records that were handed out.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The size of those records as Kafka encodes them, after decompression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Records that were handed out and are read again, because they or one before them were left
    /// unfinished.
    pub fn records_given_back(&self) -> u64 {
        self.records_given_back
    }

    /// Offsets that [resets](super::Reset::offsets_skipped) have passed unread. Alert on it: it
    /// rises when retention overtakes the consumer.
    pub fn offsets_skipped(&self) -> u64 {
        self.offsets_skipped
    }

    /// Fetch requests that were answered or failed.
    pub fn fetches(&self) -> u64 {
        self.fetches
    }

    /// The size of the batches in their replies.
    pub fn fetched_bytes(&self) -> u64 {
        self.fetched_bytes
    }

    /// The time that those fetches took in all, with the broker's wait for records.
    pub fn fetch_time(&self) -> Duration {
        self.fetch_time
    }

    /// How much of [`prefetch_max_bytes`](super::ConsumerBuilder::prefetch_max_bytes) is in use now, or set
    /// aside for replies.
    pub fn buffer_bytes_used(&self) -> usize {
        self.buffer_bytes_used
    }

    /// Rebalances that this member has finished, its first join included.
    pub fn rebalances(&self) -> u64 {
        self.rebalances
    }

    /// The time that they took in all, from when the member heard of each.
    pub fn rebalance_time(&self) -> Duration {
        self.rebalance_time
    }

    /// How often the member has [lost](super::Lost) its place in the group.
    pub fn losses(&self) -> u64 {
        self.losses
    }

    /// The time from the end of one poll to the start of the latest.
    pub fn last_time_between_polls(&self) -> Duration {
        self.last_time_between_polls
    }

    /// The longest such time. Keep it well under `max.poll.interval.ms`.
    pub fn max_time_between_polls(&self) -> Duration {
        self.max_time_between_polls
    }

    /// How long ago the last heartbeat that the coordinator accepted was sent.
    pub fn heartbeat_age(&self) -> Option<Duration> {
        self.heartbeat_age
    }

    /// Commit requests that were accepted whole.
    pub fn commits(&self) -> u64 {
        self.commits
    }

    /// Commit requests that failed in whole or in part, also those that were then retried.
    pub fn failed_commits(&self) -> u64 {
        self.failed_commits
    }

    /// For each owned partition, in order, how many offsets lie between its position and the end
    /// that its latest fetch found. A partition is left out until both are known.
    #[doc(alias = "records-lag", alias = "currentLag")]
    pub fn lags(&self) -> impl Iterator<Item = (&TopicPartition, u64)> {
        self.lags.iter().map(|(partition, lag)| (partition, *lag))
    }

    /// The largest of the [`lags`](Self::lags).
    #[doc(alias = "records-lag-max")]
    pub fn records_lag_max(&self) -> Option<u64> {
        self.lags().map(|(_, lag)| lag).max()
    }
}
