//! The sender task. It owns the producer's state machines, and does what they ask.
//!
//! `task` is its loop. `batches` takes each batch through `seal` and `produce`. `leaders`,
//! `missing` and `idle` follow the metadata, `topic_limit` asks how large a batch may be,
//! `transactions` calls the coordinator, and `closing` ends it all.

mod batches;
mod closing;
mod idle;
mod leaders;
mod missing;
mod produce;
mod seal;
mod task;
mod topic_limit;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use ottla_codec::SealedBatch;
use tokio::time::Instant;

use self::missing::Absence;
use self::produce::Answer;
use self::seal::{Sealed, Sealer};
use self::transactions::TransactionDriver;
use super::accumulator::PartitionQueue;
use super::shared::Shared;
use super::state::{BadRecord, BatchId, Dispatch, QueueId, Registration, TopicLimit};
use super::transaction::{Coordinator, Reply};
use crate::base::error::Result;
use crate::net::{Connection, Pool};

pub(super) struct Sender {
    shared: Arc<Shared>,
    dispatch: Dispatch,
    transactions: Option<TransactionDriver>,
    coordinator: Arc<Coordinator>,
    sealer: Sealer,
    pool: Pool,
    connections: BTreeMap<i32, Connection>,
    /// By [`QueueId`]. Every partition that `dispatch` knows is here.
    queues: Vec<Option<Arc<PartitionQueue>>>,
    retired_topics: BTreeSet<Arc<str>>,
    absences: BTreeMap<Arc<str>, Absence>,
    uses: idle::Uses,
    work: FuturesUnordered<BoxFuture<'static, Done>>,
    close_by: Option<Instant>,
    /// How many requests have failed of late, and when the last did.
    failed_writes: Option<(u32, Instant)>,
    /// About one linger after the last send. The task wakes then by itself, so callers who open a
    /// batch before that need not wake it.
    alert_until: Option<Instant>,
    /// When open batches were last taken, until the next is opened.
    taken_at: Option<Instant>,
    /// How long that took the last time, within the timer's precision. The alert allows for it, or
    /// a steady stream would wake the task twice for each request.
    reopening: Duration,
    /// The time at the start of this turn.
    now: Instant,
}

/// The end of something that the sender started.
enum Done {
    Connected(i32, Result<Connection>),
    Answered(i32, Answer),
    Sealed(Result<Vec<Sealed>>),
    Split(QueueId, BatchId, Result<[SealedBatch; 2]>),
    Sifted((QueueId, BatchId), Vec<BadRecord>, Result<Vec<(u32, SealedBatch)>>),
    TopicLimit(QueueId, TopicLimit),
    NewIdentity(Result<Registration>),
    CoordinatorAnswered(Reply),
    IdleCheckDue,
}
