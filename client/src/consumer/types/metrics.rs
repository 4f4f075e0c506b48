//! Counters that the consumer keeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::ids::TopicPartition;
use crate::base::rates::{per_second, subtract};
use crate::cluster::role::InstanceId;

/// What a consumer has done since it was built, or [since](Self::since) an earlier snapshot.
#[derive(Clone, Debug, Default)]
pub struct ConsumerMetrics {
    pub(crate) instance_id: Option<InstanceId>,
    pub(crate) elapsed: Duration,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    pub(crate) records_given_back: u64,
    pub(crate) offsets_skipped: u64,
    pub(crate) retries: u64,
    pub(crate) dead_letters: u64,
    pub(crate) fetches: u64,
    pub(crate) fetched_bytes: u64,
    pub(crate) fetch_time: Duration,
    pub(crate) buffer_bytes_used: usize,
    pub(crate) rebalances: u64,
    pub(crate) rebalance_time: Duration,
    pub(crate) losses: u64,
    pub(crate) last_time_between_polls: Duration,
    pub(crate) max_time_between_polls: Duration,
    pub(crate) heartbeat_age: Option<Duration>,
    pub(crate) commits: u64,
    pub(crate) failed_commits: u64,
    pub(crate) lags: Vec<(TopicPartition, u64)>,
    pub(crate) topics: BTreeMap<Arc<str>, ConsumedTopicMetrics>,
}

/// One topic's part of [`ConsumerMetrics`].
#[derive(Clone, Debug, Default)]
pub struct ConsumedTopicMetrics {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    pub(crate) lag: Option<u64>,
}

impl ConsumedTopicMetrics {
    /// Records that were handed out.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The size of those records as Kafka encodes them, after decompression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The sum of the topic's [lags](ConsumerMetrics::lags), unless none is known.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }
}

/// What a partition's queue counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct DeliveryCounters {
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    pub(crate) processed: u64,
    pub(crate) given_back: u64,
    pub(crate) skipped: u64,
}

/// What the fetcher counts.
#[derive(Clone, Copy, Default)]
pub(crate) struct FetchCounters {
    pub(crate) fetches: u64,
    pub(crate) bytes: u64,
    pub(crate) time: Duration,
    /// The memory that is set aside for replies.
    pub(crate) reserved: usize,
}

/// What the group's machines count.
#[derive(Clone, Copy, Default)]
pub(crate) struct GroupCounters {
    pub(crate) rebalances: u64,
    pub(crate) rebalance_time: Duration,
    pub(crate) losses: u64,
    pub(crate) commits: u64,
    pub(crate) failed_commits: u64,
    /// When the last heartbeat that the coordinator accepted was sent.
    pub(crate) last_heard: Option<Instant>,
}

impl DeliveryCounters {
    pub(crate) fn plus(self, other: Self) -> Self {
        Self {
            records: self.records + other.records,
            bytes: self.bytes + other.bytes,
            processed: self.processed + other.processed,
            given_back: self.given_back + other.given_back,
            skipped: self.skipped + other.skipped,
        }
    }
}

impl ConsumerMetrics {
    /// What has happened since an earlier snapshot. Levels, such as buffer use, stay as they are now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut difference = subtract!(
            self,
            earlier,
            elapsed,
            records,
            bytes,
            records_given_back,
            offsets_skipped,
            retries,
            dead_letters,
            fetches,
            fetched_bytes,
            fetch_time,
            rebalances,
            rebalance_time,
            losses,
            commits,
            failed_commits
        );
        for (name, now) in &mut difference.topics {
            let Some(before) = earlier.topics.get(name) else { continue };
            *now = subtract!(now, before, records, bytes);
        }
        difference
    }

    /// The id under which brokers know its [pushed metrics](crate::ClientBuilder::enable_metrics_push),
    /// as Kafka's tools print it. `None` until a broker that takes metrics has given one.
    pub fn client_instance_id(&self) -> Option<String> {
        self.instance_id.map(InstanceId::text)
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

    /// Offsets that [resets](crate::consumer::Reset::offsets_skipped) have passed unread. Alert on it: it
    /// rises when retention overtakes the consumer.
    pub fn offsets_skipped(&self) -> u64 {
        self.offsets_skipped
    }

    /// Failed calls of a handler that a [`RetryPolicy`](crate::RetryPolicy) has tried again, in place
    /// or through a retry topic.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// Records that a [`RetryPolicy`](crate::RetryPolicy) has written to its dead-letter topic.
    pub fn dead_letters(&self) -> u64 {
        self.dead_letters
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

    /// How much of [`prefetch_max_bytes`](crate::consumer::ConsumerBuilder::prefetch_max_bytes) holds
    /// records that have not been handed out, or is set aside for replies. An idle consumer has some
    /// set aside too.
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

    /// How often the member has [lost](crate::consumer::Lost) its place in the group.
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
    /// of its log. That end comes with each fetch, or every 1 to 30 s while the partition is paused or
    /// has enough waiting. A partition is left out until both are known.
    #[doc(alias = "records-lag", alias = "currentLag")]
    pub fn lags(&self) -> impl Iterator<Item = (&TopicPartition, u64)> {
        self.lags.iter().map(|(partition, lag)| (partition, *lag))
    }

    /// Each topic of which the consumer owns a partition, or has owned one, by name.
    pub fn topics(&self) -> impl Iterator<Item = (&str, &ConsumedTopicMetrics)> {
        self.topics.iter().map(|(name, metrics)| (&**name, metrics))
    }

    /// The largest of the [`lags`](Self::lags).
    #[doc(alias = "records-lag-max")]
    pub fn records_lag_max(&self) -> Option<u64> {
        self.lags().map(|(_, lag)| lag).max()
    }
}
