use super::{History, events::Transaction};

/// One producer's part of a [`History`].
///
/// A record that is [`sent`](Self::sent), and then neither [`written`](Self::written) nor
/// [`not_written`](Self::not_written), has an unknown outcome: it may appear or not. A transaction
/// that is [`committing`](Self::committing), and then neither [`committed`](Self::committed) nor
/// [`aborted`](Self::aborted), may appear whole or not at all.
#[derive(Clone, Debug)]
pub struct ProducerHistory {
    pub(super) history: History,
    pub(super) index: usize,
}

impl ProducerHistory {
    /// Says that the producer is not idempotent, so that a retry may write a record again.
    #[must_use]
    pub fn may_duplicate(self) -> Self {
        self.history.events().producers[self.index].may_duplicate = true;
        self
    }

    /// The producer has accepted a record. The order of these calls is the order expected in each
    /// partition, so tasks that share a producer each need their own `ProducerHistory`.
    ///
    /// # Panics
    ///
    /// If the value has been sent before.
    #[track_caller]
    pub fn sent(&self, value: u64) {
        let mut events = self.history.events();
        let (index, transaction) = (events.record(value), events.producers[self.index].transaction);
        let record = &mut events.records[index];
        assert!(record.producer.is_none(), "value {value} is sent twice; each needs its own");
        (record.producer, record.transaction) = (Some(self.index), transaction);
        events.sends.push(index);
    }

    /// Like [`sent`](Self::sent), for the result of processing the record `input` exactly once.
    /// Every record of the input's partition must then have one result that can be read. One that
    /// was deleted, or is from before the group's start, may have none.
    #[track_caller]
    pub fn sent_for(&self, value: u64, input: u64) {
        self.sent(value);
        let mut events = self.history.events();
        let (index, input) = (events.record(value), events.record(input));
        events.records[index].input = Some(input);
    }

    /// The record was acknowledged, with its offset if the broker gave one.
    pub fn written(&self, value: u64, topic: &str, partition: i32, offset: Option<i64>) {
        let mut events = self.history.events();
        let (index, partition) = (events.record(value), events.partition(topic, partition));
        events.records[index].written = Some(partition);
        events.partitions[partition].acks.extend(offset.map(|offset| (offset, index)));
    }

    /// The producer said that the record is certainly not in the log.
    pub fn not_written(&self, value: u64) {
        let mut events = self.history.events();
        let index = events.record(value);
        events.records[index].not_written = true;
    }

    /// Starts a transaction, to which the records sent from now on belong.
    pub fn begin(&self) {
        let mut events = self.history.events();
        events.producers[self.index].transaction = Some(events.transactions.len());
        events.transactions.push(Transaction::default());
    }

    /// The transaction's commit is about to be called. Nobody may read its records before this.
    ///
    /// # Panics
    ///
    /// Before the first [`begin`](Self::begin), as do the two methods below.
    #[track_caller]
    pub fn committing(&self) {
        self.change(|transaction, now| _ = transaction.committing.get_or_insert(now));
    }

    /// The commit succeeded.
    #[track_caller]
    pub fn committed(&self) {
        self.committing();
        self.change(|transaction, _| transaction.committed = true);
    }

    /// The producer said that the transaction is certainly not committed, and never will be.
    #[track_caller]
    pub fn aborted(&self) {
        self.change(|transaction, _| transaction.aborted = true);
    }

    #[track_caller]
    fn change(&self, change: impl FnOnce(&mut Transaction, usize)) {
        let mut events = self.history.events();
        let index = events.producers[self.index].transaction.expect("no transaction has begun");
        let now = events.clock;
        change(&mut events.transactions[index], now);
    }
}
