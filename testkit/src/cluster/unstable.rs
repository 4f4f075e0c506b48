//! Controls that only a client's own tests want. They may change in any release.

use std::ops::RangeInclusive;

use bytes::Bytes;
use ottla::Connector;

use super::{MockCluster, network::MemoryConnector, requests, storage::Batch};
use crate::{Api, Error};

#[doc(hidden)]
impl MockCluster {
    /// Opens in-memory connections to the brokers' addresses.
    pub fn connector(&self) -> impl Connector + use<> {
        MemoryConnector(self.shared.clone())
    }

    /// Writes an encoded batch, checking neither its CRC nor its records nor its sequence.
    pub fn append_batch(&self, topic: &str, partition: i32, batch: Bytes) -> Result<i64, Error> {
        let batch = Batch::parse(batch)
            .map_err(|_| Error::new("the bytes are not one whole record batch"))?;
        self.with_partition(topic, partition, |partition| partition.append(batch))
    }

    /// Adds messages in format v0 or v1 as they are. Their offsets must rise from the log's end on.
    pub fn append_messages(&self, topic: &str, partition: i32, log: Bytes) -> Result<(), Error> {
        let messages = Batch::parse_messages(log)
            .ok_or_else(|| Error::new("the bytes are not whole messages in format v0 or v1"))?;
        self.with_partition(topic, partition, |partition| {
            messages.into_iter().for_each(|message| partition.log.push(message));
        })
    }

    /// Like `compact`, but a batch with nothing left in it goes too.
    pub fn compact_batches(
        &self,
        topic: &str,
        partition: i32,
        offsets: impl IntoIterator<Item = i64>,
    ) -> Result<(), Error> {
        let offsets = offsets.into_iter().collect();
        self.with_partition(topic, partition, |partition| partition.log.compact(&offsets, false))
    }

    /// Forgets a partition's producers, as `producer.id.expiration.ms` does.
    pub fn forget_producers(&self, topic: &str, partition: i32) -> Result<(), Error> {
        self.with_partition(topic, partition, |partition| partition.log.producers.forget_idle())
    }

    /// Aborts any open transaction and forgets the id, as `transactional.id.expiration.ms` does.
    pub fn forget_transactional_id(&self, transactional_id: &str) {
        self.shared.update(|state| {
            state.fence(transactional_id);
            state.transactions.remove(transactional_id);
        });
    }

    /// Sets the epoch that a transactional id last had, to bring its exhaustion near.
    pub fn set_producer_epoch(&self, transactional_id: &str, epoch: i16) -> Result<(), Error> {
        let mut state = self.shared.state();
        let found = state
            .transactions
            .get_mut(transactional_id)
            .map(|transaction| transaction.producer.epoch = epoch);
        found
            .ok_or_else(|| Error::new(format!("there is no transactional id {transactional_id:?}")))
    }

    /// Changes the finalized `transaction.version`, as a live upgrade does.
    pub fn set_transaction_version(&self, level: i16) {
        self.shared.state().settings.transaction_version = level;
    }

    /// Drops a member as if its session had run out.
    pub fn evict_member(&self, group: &str, member_id: &str) -> Result<(), Error> {
        let evicted = self.shared.update(|state| {
            state.groups.get_mut(group).is_some_and(|group| group.evict(member_id))
        });
        evicted
            .then_some(())
            .ok_or_else(|| Error::new(format!("group {group:?} has no member {member_id:?}")))
    }

    /// Empties a broker's cache of fetch sessions.
    pub fn forget_fetch_sessions(&self, broker: i32) -> Result<(), Error> {
        self.with_broker(broker, |broker| broker.fetch_sessions = Default::default())
    }

    /// Makes one broker speak just these versions of a request, as far as the cluster knows them.
    pub fn set_versions(
        &self,
        broker: i32,
        api: Api,
        versions: RangeInclusive<i16>,
    ) -> Result<(), Error> {
        let known = requests::versions().remove(&api);
        let known = known
            .ok_or_else(|| Error::new(format!("the in-process cluster does not answer {api}")))?;
        let both = *known.start().max(versions.start())..=*known.end().min(versions.end());
        self.with_broker(broker, |broker| broker.versions.extend([(api, both)]))
    }

    /// Adds a tagged field that no client knows to every struct of every flexible reply.
    pub fn add_unknown_tags(&self, on: bool) {
        self.shared.state().quirks.unknown_tags = on;
    }

    /// Lists aborted transactions in Fetch replies from last to first.
    pub fn reverse_aborted_list(&self, on: bool) {
        self.shared.state().quirks.reversed_aborted_list = on;
    }

    /// Gives every topic the zero id in Metadata replies.
    pub fn hide_topic_ids(&self, on: bool) {
        self.shared.state().quirks.no_topic_ids = on;
    }

    /// Gives every partition the leader epoch -1 in Metadata replies.
    pub fn hide_leader_epochs(&self, on: bool) {
        self.shared.state().quirks.no_leader_epochs = on;
    }
}
