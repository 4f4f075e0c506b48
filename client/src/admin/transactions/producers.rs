//! The producers that a partition's leader knows.

use ottla_codec::messages::describe_producers_request::TopicRequest;
use ottla_codec::messages::{DescribeProducersRequest, describe_producers_response};

use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target, placed};
use crate::base::error::{Result, check_code};
use crate::base::ids::TopicPartition;
use crate::cluster::wire::{by_topic, in_order, key};

/// An idempotent or transactional producer, as one partition knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerState {
    id: i64,
    epoch: i16,
    last_sequence: i32,
    last_timestamp: i64,
    coordinator_epoch: i32,
    start_offset: i64,
}

impl ProducerState {
    /// The id under which it writes.
    pub fn producer_id(&self) -> i64 {
        self.id
    }

    /// The latest of its epochs that the partition has seen.
    pub fn producer_epoch(&self) -> i16 {
        self.epoch
    }

    /// The sequence number of its last record in that epoch.
    pub fn last_sequence(&self) -> Option<i32> {
        (self.last_sequence >= 0).then_some(self.last_sequence)
    }

    /// The timestamp of its last batch or marker, in milliseconds since the Unix epoch.
    pub fn last_timestamp(&self) -> Option<i64> {
        (self.last_timestamp >= 0).then_some(self.last_timestamp)
    }

    /// The epoch of the coordinator that wrote its last transaction marker here.
    pub fn coordinator_epoch(&self) -> Option<i32> {
        (self.coordinator_epoch >= 0).then_some(self.coordinator_epoch)
    }

    /// Where its open transaction starts, if it has one here.
    pub fn transaction_start_offset(&self) -> Option<i64> {
        (self.start_offset >= 0).then_some(self.start_offset)
    }

    fn from_wire(it: &describe_producers_response::ProducerState) -> Self {
        Self {
            id: *it.producer_id,
            // Only this reply has it in 32 bits.
            epoch: it.producer_epoch.try_into().unwrap_or(-1),
            last_sequence: it.last_sequence,
            last_timestamp: it.last_timestamp,
            coordinator_epoch: it.coordinator_epoch,
            start_offset: it.current_txn_start_offset,
        }
    }
}

impl Admin {
    /// Lists the producers that each partition's leader knows, by id. It needs Kafka 2.8. Dropping
    /// the future has no effect on the cluster.
    #[must_use = "each partition has its own result"]
    pub async fn describe_producers(
        &self,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Vec<Result<Vec<ProducerState>>> {
        self.run(&placed(partitions, Producers)).await
    }
}

pub(super) struct Producers(pub(super) TopicPartition);

impl Item for Producers {
    type Output = Vec<ProducerState>;
    const WHAT: &'static str = "describe the producers";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Leader(&self.0)
    }

    /// A partition can know thousands of producers.
    fn limit(_: &Link) -> usize {
        500
    }

    async fn ask(link: &Link, partitions: &[&Self]) -> Answers<Self::Output> {
        let topics = by_topic(partitions.iter().map(|it| (&it.0, it.0.partition)), |name, all| {
            TopicRequest::default().with_name(name).with_partition_indexes(all)
        });
        let reply = link.call(DescribeProducersRequest::default().with_topics(topics)).await?;
        let answers = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let mut all =
                    Vec::from_iter(it.active_producers.iter().map(ProducerState::from_wire));
                all.sort_by_key(ProducerState::producer_id);
                let result = check_code(it.error_code, it.error_message.as_deref());
                ((topic.name.as_str(), it.partition_index), result.map(|()| all))
            })
        });
        Ok(in_order(partitions.iter().map(|it| key(&it.0)), answers))
    }
}
