//! What coordinators say about transactional ids.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use ottla_codec::messages::{describe_transactions_response, list_transactions_response};

use crate::base::error::{Error, Result};
use crate::base::ids::{TopicPartition, flatten_topics};

/// Where a transactional id's latest transaction stands. It displays as Kafka names it, and parses
/// from that name in any case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionState {
    /// Its producer has begun none yet.
    Empty,
    /// It is open.
    Ongoing,
    /// It will commit, and its markers are being written.
    PrepareCommit,
    /// It will abort, and its markers are being written.
    PrepareAbort,
    /// It has committed.
    CompleteCommit,
    /// It has aborted.
    CompleteAbort,
    /// Its producer is being fenced.
    PrepareEpochFence,
    /// A state that this release does not know.
    Unknown,
}

impl fmt::Display for TransactionState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl FromStr for TransactionState {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        use TransactionState::*;
        let known = [
            Empty,
            Ongoing,
            PrepareCommit,
            PrepareAbort,
            CompleteCommit,
            CompleteAbort,
            PrepareEpochFence,
        ];
        let found = known.into_iter().find(|it| it.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| Error::config(format!("a transaction's state is one of {known:?}")))
    }
}

/// A transactional id, as [`list_transactions`](crate::admin::Admin::list_transactions) finds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionListing {
    id: String,
    state: TransactionState,
    producer_id: i64,
    coordinator: i32,
}

impl TransactionListing {
    /// The `transactional.id`.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// The state of its latest transaction.
    pub fn state(&self) -> TransactionState {
        self.state
    }

    /// The id under which its producer writes.
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// The id of the broker that coordinates it.
    pub fn coordinator(&self) -> i32 {
        self.coordinator
    }

    pub(super) fn from_wire(
        it: &list_transactions_response::TransactionState,
        coordinator: i32,
    ) -> Self {
        Self {
            id: it.transactional_id.to_string(),
            state: it.transaction_state.parse().unwrap_or(TransactionState::Unknown),
            producer_id: *it.producer_id,
            coordinator,
        }
    }
}

/// A transactional id and its latest transaction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionDescription {
    listing: TransactionListing,
    producer_epoch: i16,
    timeout: Duration,
    start_time: i64,
    partitions: Vec<TopicPartition>,
}

impl TransactionDescription {
    /// The `transactional.id`.
    pub fn id(&self) -> &str {
        self.listing.id()
    }

    /// The state of the transaction.
    pub fn state(&self) -> TransactionState {
        self.listing.state
    }

    /// The id under which its producer writes.
    pub fn producer_id(&self) -> i64 {
        self.listing.producer_id
    }

    /// Its producer's epoch. Producers with a lower one are fenced.
    pub fn producer_epoch(&self) -> i16 {
        self.producer_epoch
    }

    /// The id of the broker that coordinates it.
    pub fn coordinator(&self) -> i32 {
        self.listing.coordinator
    }

    /// Its producer's `transaction.timeout.ms`.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    /// When the transaction began, in milliseconds since the Unix epoch, if one has.
    pub fn start_time(&self) -> Option<i64> {
        (self.start_time >= 0).then_some(self.start_time)
    }

    /// The partitions in which it has still to end, in order, of the topics that we may see.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    pub(super) fn from_wire(
        it: &describe_transactions_response::TransactionState,
        coordinator: i32,
    ) -> Self {
        let topics = it.topics.iter().map(|it| (it.topic.to_string(), it.partitions.clone()));
        Self {
            listing: TransactionListing {
                id: it.transactional_id.to_string(),
                state: it.transaction_state.parse().unwrap_or(TransactionState::Unknown),
                producer_id: *it.producer_id,
                coordinator,
            },
            producer_epoch: it.producer_epoch,
            timeout: Duration::from_millis(it.transaction_timeout_ms.try_into().unwrap_or(0)),
            start_time: it.transaction_start_time_ms,
            partitions: flatten_topics(topics),
        }
    }
}
