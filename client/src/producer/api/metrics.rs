//! Counters that the sender keeps.

use std::time::Duration;

use crate::base::rates::{per_second, ratio, subtract};

/// What a producer has done since it was built, or [since](Self::since) an earlier snapshot.
#[derive(Clone, Debug, Default)]
pub struct ProducerMetrics {
    pub(crate) elapsed: Duration,
    pub(crate) records_written: u64,
    pub(crate) records_failed: u64,
    pub(crate) batches: u64,
    pub(crate) bytes_before_compression: u64,
    pub(crate) bytes_after_compression: u64,
    pub(crate) requests: u64,
    pub(crate) retries: u64,
    pub(crate) buffer_bytes_used: usize,
}

impl ProducerMetrics {
    /// What has happened since an earlier snapshot. Levels, such as buffer use, stay as they are now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        subtract!(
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
        )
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
