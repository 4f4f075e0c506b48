//! Consume, transform and produce, with outputs and input offsets committed together.

mod run;
mod size;
mod transactions;

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::Fuse;
use tokio::time::Instant;

use self::size::SizeLimit;
use super::retry::{RetryPolicy, Runs, WithRetries};
use crate::base::error::{Error, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;
use crate::base::settings::{capped, require};
use crate::base::stall::as_handler;
use crate::consumer::{Consumer, IsolationLevel, RENEW_EVERY, Records};
use crate::producer::{Transaction, TransactionalProducer};

/// Runs a handler over a consumer's records, so that `read_committed` readers get the output for
/// each input exactly once.
///
/// The handler may see an input again after an abort. Only what it sends through the transaction
/// is undone then, so its other effects must bear repeating.
///
/// ```no_run
/// use ottla::{ExactlyOnce, Record};
///
/// # async fn run(client: ottla::Client) -> ottla::Result<()> {
/// let consumer = client.consumer().group("shout").subscribe(["words"]).build().await?;
/// let producer = client.producer().transactional_id("shout-1").build_transactional().await?;
/// ExactlyOnce::new(consumer, producer)?
///     .run(async |records, transaction| {
///         for record in records {
///             let loud = record.value().unwrap_or_default().to_ascii_uppercase();
///             transaction.send(Record::to("loud-words").value(&loud)).await?;
///         }
///         Ok(())
///     })
///     .await
/// # }
/// ```
pub struct ExactlyOnce {
    consumer: Consumer,
    producer: TransactionalProducer,
    commit_interval: Duration,
    size_limit: SizeLimit,
    open: Option<Open>,
    /// Under a retry policy, the records of the latest transaction, until it commits.
    inputs: Runs,
    /// The consumer has handed out something that no transaction has committed. It is set before
    /// any wait, so that a run that was dropped leaves it for the next.
    is_ahead: bool,
    /// Aborts since the last commit, and how many of them a broker's refusal of our writes caused.
    aborts: (u32, u32),
    /// How often in a row the handler has returned `Ok` with records left.
    unfinished: u32,
    renew_at: Instant,
}

struct Open {
    transaction: Transaction,
    offsets: BTreeMap<TopicPartition, OffsetAndMetadata>,
    commit_at: Instant,
    /// How many records the handler has been given in it.
    size: usize,
}

/// Ready, and so terminated, once the run should end.
type Stop<'a, F> = Pin<&'a mut Fuse<F>>;

impl ExactlyOnce {
    /// Joins a consumer and a producer of one cluster. From now on, only transactions commit the
    /// consumer's offsets.
    ///
    /// It fails unless the consumer has a group and reads committed records only.
    pub fn new(consumer: Consumer, producer: TransactionalProducer) -> Result<Self> {
        require(consumer.group_metadata().is_some(), || {
            "exactly-once processing needs a consumer with a group.id".to_owned()
        })?;
        require(consumer.isolation_level() == IsolationLevel::ReadCommitted, || {
            "exactly-once processing needs isolation.level=read_committed".to_owned()
        })?;
        consumer.forbid_commits();
        consumer.shared.has_handler.store(true, Relaxed);
        let commit_interval = Duration::from_millis(100);
        Ok(Self {
            unfinished: 0,
            renew_at: producer.runtime().now() + RENEW_EVERY,
            consumer,
            producer,
            commit_interval,
            size_limit: SizeLimit::new(),
            open: None,
            inputs: Runs::default(),
            is_ahead: false,
            aborts: (0, 0),
        })
    }

    /// How long a transaction takes in more records before it commits, and so how long outputs stay
    /// hidden. It must be below `transaction.timeout.ms`. Default: 100 ms.
    ///
    /// A transaction commits sooner once it holds as many records as are known to commit in good time.
    #[doc(alias = "commit.interval.ms")]
    #[must_use]
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.commit_interval = capped(interval);
        self
    }

    /// Calls `handler` with the records of each poll, and the transaction to send its outputs in.
    /// It returns `Ok` only for a consumer that
    /// [stops at the end](crate::consumer::ConsumerBuilder::stop_at_end).
    ///
    /// The handler must iterate its records to their end, or [`ack`](Records::ack) them. If it
    /// returns `Ok` with any left, or [gives them back](Records::give_back), the transaction is
    /// aborted and its inputs come again.
    ///
    /// When partitions are lost or a passing fault fails the transaction, it aborts, goes back to
    /// the committed offsets and carries on, so the handler should pass a send's error on with `?`.
    /// Any other error, the handler's own included, aborts the transaction and is returned. Unless
    /// that is [fatal](Error::is_fatal), a later run starts from the committed offsets.
    ///
    /// The future can be spawned if what the handler captures is `Send` and `Sync`.
    ///
    /// Dropping the future loses nothing: the open transaction is aborted by the next run, by
    /// [`close`](Self::close), or when this value is dropped.
    pub async fn run<E: From<Error>>(
        &mut self,
        handler: impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), E> {
        self.run_until(std::future::pending(), handler).await
    }

    /// Like [`run`](Self::run), but once `stop` is ready it lets the handler finish, commits and
    /// returns.
    ///
    /// Dropping the future loses nothing, as with `run`.
    pub async fn run_until<E: From<Error>>(
        &mut self,
        stop: impl Future<Output = ()>,
        handler: impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), E> {
        self.drive(stop, None, handler).await
    }

    /// Has the handler that you then run follow `policy` when it fails, or when one of its outputs is
    /// refused for good, as for its size. A failed input's copy is written in the transaction that
    /// commits its offset.
    pub fn with_retries<E>(&mut self, policy: RetryPolicy<E>) -> WithRetries<&mut Self, E> {
        WithRetries { inner: self, policy }
    }

    /// Aborts what is open, closes the producer, and then leaves the group. If the future is
    /// dropped, both go on in the background.
    pub async fn close(self) -> Result<()> {
        drop(self.open);
        let closed = self.producer.close().await;
        self.consumer.close().await.and(closed)
    }
}

impl<E: From<Error>> WithRetries<&mut ExactlyOnce, E> {
    /// As [`ExactlyOnce::run`]. After a failure the transaction is aborted, and its inputs come again
    /// after the backoff while other partitions go on. If they fail again they are split, until the
    /// one to blame has a transaction to itself. Only then do its attempts count.
    ///
    /// Dropping the future loses nothing.
    pub async fn run(
        self,
        handler: impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), E> {
        self.run_until(std::future::pending(), handler).await
    }

    /// As [`ExactlyOnce::run_until`], with retries as in [`run`](Self::run).
    ///
    /// Dropping the future loses nothing.
    pub async fn run_until(
        self,
        stop: impl Future<Output = ()>,
        handler: impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), E> {
        as_handler(self.inner.drive(stop, Some(self.policy), handler)).await
    }
}

impl fmt::Debug for ExactlyOnce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExactlyOnce")
            .field("consumer", &self.consumer)
            .field("producer", &self.producer)
            .field("commit_interval", &self.commit_interval)
            .finish_non_exhaustive()
    }
}
