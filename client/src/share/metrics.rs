//! A share consumer's counters.

use std::time::Duration;

use crate::base::rates::subtract;
use crate::cluster::role::InstanceId;

/// What a share consumer has done since it was built, or [since](Self::since) an earlier snapshot.
#[derive(Clone, Debug, Default)]
pub struct ShareMetrics {
    pub(crate) instance_id: Option<InstanceId>,
    pub(crate) elapsed: Duration,
    pub(crate) records: u64,
    pub(crate) bytes: u64,
    pub(crate) redelivered: u64,
    pub(crate) accepted: u64,
    pub(crate) released: u64,
    pub(crate) rejected: u64,
    pub(crate) renewed: u64,
    pub(crate) failed_acknowledgements: u64,
    pub(crate) fetches: u64,
    pub(crate) fetched_bytes: u64,
    pub(crate) held_records: usize,
    pub(crate) buffer_bytes_used: usize,
}

impl ShareMetrics {
    /// What has happened since an earlier snapshot. Levels, such as buffer use, stay as they are now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        subtract!(
            self,
            earlier,
            elapsed,
            records,
            bytes,
            redelivered,
            accepted,
            released,
            rejected,
            renewed,
            failed_acknowledgements,
            fetches,
            fetched_bytes
        )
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

    /// Records that were handed out.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The size of those records, after decompression.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Those of them that had been delivered before, to any member.
    pub fn redelivered(&self) -> u64 {
        self.redelivered
    }

    /// Records whose acceptance the broker has confirmed.
    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    /// Records whose release it has confirmed.
    pub fn released(&self) -> u64 {
        self.released
    }

    /// Records whose rejection it has confirmed.
    pub fn rejected(&self) -> u64 {
        self.rejected
    }

    /// How often it has renewed a record's lock.
    pub fn renewed(&self) -> u64 {
        self.renewed
    }

    /// Records whose acknowledgement was refused or lost. They may come again.
    pub fn failed_acknowledgements(&self) -> u64 {
        self.failed_acknowledgements
    }

    /// ShareFetch requests that were answered.
    pub fn fetches(&self) -> u64 {
        self.fetches
    }

    /// The size of the batches in those, with any records that other members hold.
    pub fn fetched_bytes(&self) -> u64 {
        self.fetched_bytes
    }

    /// Records that are acquired and not acknowledged now, handed out or not.
    pub fn held_records(&self) -> usize {
        self.held_records
    }

    /// How much of `prefetch.max.bytes` those take.
    pub fn buffer_bytes_used(&self) -> usize {
        self.buffer_bytes_used
    }
}
