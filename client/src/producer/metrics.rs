//! Counters that the sender keeps.

/// What a producer has done since it was built. Subtract two snapshots to get rates.
#[derive(Clone, Debug, Default)]
pub struct ProducerMetrics {
    pub(super) records_written: u64,
    pub(super) records_failed: u64,
    pub(super) batches: u64,
    pub(super) bytes_before_compression: u64,
    pub(super) bytes_after_compression: u64,
    pub(super) requests: u64,
    pub(super) retries: u64,
    pub(super) buffer_bytes_used: usize,
}

impl ProducerMetrics {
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
