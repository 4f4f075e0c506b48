//! Counters that the sender keeps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::base::rates::{per_second, ratio, subtract};
use crate::cluster::role::InstanceId;

/// What a producer has done since it was built, or [since](Self::since) an earlier snapshot.
#[derive(Clone, Debug, Default)]
pub struct ProducerMetrics {
    pub(crate) instance_id: Option<InstanceId>,
    pub(crate) elapsed: Duration,
    pub(crate) records_written: u64,
    pub(crate) records_failed: u64,
    pub(crate) batches: u64,
    pub(crate) bytes_before_compression: u64,
    pub(crate) bytes_after_compression: u64,
    pub(crate) requests: u64,
    pub(crate) retries: u64,
    pub(crate) buffer_bytes_used: usize,
    pub(crate) topics: BTreeMap<Arc<str>, ProducedTopicMetrics>,
}

/// One topic's part of [`ProducerMetrics`].
#[derive(Clone, Debug, Default)]
pub struct ProducedTopicMetrics {
    records_written: u64,
    records_failed: u64,
    bytes: u64,
}

impl ProducedTopicMetrics {
    /// Records that were acknowledged.
    pub fn records_written(&self) -> u64 {
        self.records_written
    }

    /// Records that were accepted and then failed.
    pub fn records_failed(&self) -> u64 {
        self.records_failed
    }

    /// The size after compression of the batches that were sent and have a result.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl ProducerMetrics {
    pub(crate) fn count(&mut self, topic: &Arc<str>, written: u64, failed: u64, bytes: u64) {
        self.records_written += written;
        self.records_failed += failed;
        let of_topic = self.topics.entry(topic.clone()).or_default();
        of_topic.records_written += written;
        of_topic.records_failed += failed;
        of_topic.bytes += bytes;
    }

    /// What has happened since an earlier snapshot. Levels, such as buffer use, stay as they are now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut difference = subtract!(
            self,
            earlier,
            elapsed,
            records_written,
            records_failed,
            batches,
            bytes_before_compression,
            bytes_after_compression,
            requests,
            retries
        );
        for (name, now) in &mut difference.topics {
            let Some(before) = earlier.topics.get(name) else { continue };
            *now = subtract!(now, before, records_written, records_failed, bytes);
        }
        difference
    }

    /// Each topic for which a record has had its result, by name.
    pub fn topics(&self) -> impl Iterator<Item = (&str, &ProducedTopicMetrics)> {
        self.topics.iter().map(|(name, metrics)| (&**name, metrics))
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

    /// Records that were acknowledged, a second.
    #[doc(alias = "record-send-rate")]
    pub fn records_per_second(&self) -> f64 {
        per_second(self.records_written, self.elapsed)
    }

    /// Bytes of records after compression, a second.
    #[doc(alias = "byte-rate")]
    pub fn bytes_per_second(&self) -> f64 {
        per_second(self.bytes_after_compression, self.elapsed)
    }

    /// The mean size of a batch before compression, unless there was none.
    #[doc(alias = "batch-size-avg")]
    pub fn bytes_per_batch(&self) -> Option<f64> {
        ratio(self.bytes_before_compression, self.batches)
    }

    /// The mean number of records in a batch. It is low while many batches are in flight.
    pub fn records_per_batch(&self) -> Option<f64> {
        ratio(self.records_written + self.records_failed, self.batches)
    }

    /// The size after compression over the size before, so less is better.
    #[doc(alias = "compression-rate-avg")]
    pub fn compression_ratio(&self) -> Option<f64> {
        ratio(self.bytes_after_compression, self.bytes_before_compression)
    }

    /// Records that were acknowledged.
    pub fn records_written(&self) -> u64 {
        self.records_written
    }

    /// Records that were accepted and then failed.
    pub fn records_failed(&self) -> u64 {
        self.records_failed
    }

    /// Batches that were closed for sending.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// The size of those batches' records before compression.
    pub fn bytes_before_compression(&self) -> u64 {
        self.bytes_before_compression
    }

    /// The size of those batches' records after compression.
    pub fn bytes_after_compression(&self) -> u64 {
        self.bytes_after_compression
    }

    /// Produce requests.
    pub fn requests(&self) -> u64 {
        self.requests
    }

    /// How often a batch was sent again.
    pub fn retries(&self) -> u64 {
        self.retries
    }

    /// How much of `buffer.memory` is in use now.
    pub fn buffer_bytes_used(&self) -> usize {
        self.buffer_bytes_used
    }
}
