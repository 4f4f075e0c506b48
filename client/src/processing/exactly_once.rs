//! Consume, transform and produce, with outputs and input offsets committed together.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::{Pin, pin};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use ottla_codec::ResponseError;
use tokio::time::Instant;

use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;
use crate::base::settings::{capped, require};
use crate::consumer::{
    Consumer, Event, IsolationLevel, MAX_RETURNS, Outcome, RENEW_EVERY, Records,
};
use crate::producer::{Transaction, TransactionalProducer};

/// A broker's refusal that passes as a rule is taken to last, once it has aborted this many
/// transactions in a row.
const MAX_REFUSALS: u32 = 30;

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
    open: Option<Open>,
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
        let commit_interval = Duration::from_millis(100);
        Ok(Self {
            unfinished: 0,
            renew_at: producer.runtime().now() + RENEW_EVERY,
            consumer,
            producer,
            commit_interval,
            open: None,
            is_ahead: false,
            aborts: (0, 0),
        })
    }

    /// How long a transaction takes in more records before it commits, and so how long outputs stay
    /// hidden. It must be below `transaction.timeout.ms`. Default: 100 ms.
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
    /// Inside `tokio::spawn`, write the handler as `async move |..|` over owned values: the compiler
    /// cannot prove that one which borrows its surroundings is `Send`.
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
        mut handler: impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), E> {
        let (interval, timeout) = (self.commit_interval, self.producer.transaction_timeout());
        require(interval < timeout, || {
            format!(
                "the commit interval ({interval:?}) must be below transaction.timeout.ms ({timeout:?})"
            )
        })?;
        let stop = &mut pin!(stop.fuse());
        self.abort(stop).await?;
        while !stop.is_terminated() {
            self.include_idle_offsets(stop).await?;
            let runtime = self.producer.runtime();
            let commit_at = self.open.as_ref().map(|open| open.commit_at);
            if commit_at.is_some_and(|at| at <= runtime.now()) {
                self.commit(stop).await?;
                continue;
            }
            let event = tokio::select! {
                biased;
                () = stop.as_mut() => break,
                event = self.consumer.poll() => event,
                () = runtime.sleep_until(commit_at.unwrap_or(self.renew_at)) => continue,
            };
            match event {
                Ok(Event::Records(records)) => {
                    let Some(transaction) = self.include(records.next_offsets(), stop).await?
                    else {
                        continue;
                    };
                    if let Err(error) = handler(&records, &transaction).await {
                        self.abort(stop).await?;
                        match transaction.abort_cause() {
                            Some(cause) if self.prepare_repeat(&cause, stop).await => {}
                            _ => return Err(error),
                        }
                    } else {
                        self.check_finished(&records, stop).await?;
                    }
                }
                // Were it not committed, a restart would reset again, past what came meanwhile.
                Ok(Event::Reset(reset)) => {
                    let offset = (reset.topic_partition().clone(), reset.offset_to_commit());
                    self.include(vec![offset], stop).await?;
                }
                Ok(Event::Revoking(revoking)) => {
                    self.commit(stop).await?;
                    drop(revoking);
                }
                Ok(Event::Lost(lost)) => {
                    tracing::warn!("aborting the transaction, because {lost}");
                    self.abort(stop).await?;
                }
                Ok(Event::End(_)) if self.commit(stop).await? => return Ok(()),
                Ok(_) => {}
                Err(error) => {
                    if !error.is_fatal() {
                        self.commit(stop).await?;
                    }
                    self.abort(stop).await?;
                    return Err(error.into());
                }
            }
        }
        self.commit(stop).await?;
        Ok(())
    }

    /// Aborts what is open, closes the producer, and then leaves the group. If the future is
    /// dropped, both go on in the background.
    pub async fn close(self) -> Result<()> {
        drop(self.open);
        let closed = self.producer.close().await;
        self.consumer.close().await.and(closed)
    }

    /// Begins a transaction for the offsets that no record brings: a starting position whose commit
    /// was aborted, and those that the broker would otherwise expire.
    async fn include_idle_offsets(
        &mut self,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<()> {
        if self.open.is_some() {
            return Ok(());
        }
        let now = self.producer.runtime().now();
        let renews = self.renew_at <= now;
        if renews {
            self.renew_at = now + RENEW_EVERY;
        }
        let offsets = self.consumer.idle_offsets(renews);
        if !offsets.is_empty() {
            self.include(offsets, stop).await?;
        }
        Ok(())
    }

    /// Aborts unless the handler has finished its records. Committing only those that it went past
    /// would not do, since it may have sent output for the one in hand.
    async fn check_finished(
        &mut self,
        records: &Records,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<()> {
        match records.outcome() {
            Outcome::Acknowledged => return Ok(()),
            Outcome::Passed(passed) if passed == records.len() => {
                records.ack();
                return Ok(());
            }
            Outcome::GivenBack => {}
            _ => self.unfinished += 1,
        }
        records.give_back();
        self.abort(stop).await?;
        if self.unfinished < MAX_RETURNS {
            return Ok(());
        }
        self.unfinished = 0;
        let message = "the handler keeps returning Ok with records left. If it is done with them, \
                       call Records::ack";
        Err(Error::new(ErrorKind::InvalidState, message))
    }

    /// Puts offsets in the open transaction, or in a new one. `None` if that could not be done, in
    /// which case they will be read again.
    async fn include(
        &mut self,
        offsets: Vec<(TopicPartition, OffsetAndMetadata)>,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<Option<Transaction>> {
        self.is_ahead = true;
        // A fetch by name may have read the new topic under the old id. Its outputs must not commit
        // with an offset that has those records read again.
        let is_of_new_topic = |(partition, new): &(TopicPartition, OffsetAndMetadata)| {
            let old = self.open.as_ref().and_then(|open| open.offsets.get(partition));
            old.is_some_and(|old| old.topic_id != new.topic_id)
        };
        if offsets.iter().any(is_of_new_topic) {
            return self.abort(stop).await.map(|()| None);
        }
        let open = match &mut self.open {
            Some(open) => open,
            None => match self.producer.begin_managed().await {
                Ok(transaction) => {
                    let commit_at = self.producer.runtime().now() + self.commit_interval;
                    self.open.insert(Open { transaction, offsets: BTreeMap::new(), commit_at })
                }
                Err(error) => {
                    self.rewind();
                    return wait_on(error, stop).map(|()| None);
                }
            },
        };
        open.offsets.extend(offsets);
        Ok(Some(open.transaction.clone()))
    }

    /// Whether all that was handed out is committed. If not, it will be read again.
    async fn commit(&mut self, stop: &mut Stop<'_, impl Future<Output = ()>>) -> Result<bool> {
        let Some(Open { transaction, offsets, .. }) = &mut self.open else { return Ok(true) };
        let sent = match self.consumer.unbroken_identity() {
            Ok(identity) => {
                transaction
                    .send_offsets(offsets.iter().map(|(at, it)| (at, it.clone())), &identity)
                    .await
            }
            Err(error) => Err(error),
        };
        let cause = match sent {
            Err(error) => error,
            Ok(()) => loop {
                match transaction.commit_managed().await {
                    Ok(()) => {
                        self.consumer.note_transacted(offsets);
                        (self.open, self.is_ahead) = (None, false);
                        (self.aborts, self.unfinished) = ((0, 0), 0);
                        return Ok(true);
                    }
                    Err(error) if error.requires_abort() => break error,
                    Err(error) => wait_on(error, stop)?,
                }
            },
        };
        self.abort(stop).await?;
        if self.prepare_repeat(&cause, stop).await { Ok(false) } else { Err(cause) }
    }

    /// Whether the same inputs can succeed in another transaction. If so, it waits out a backoff.
    async fn prepare_repeat(
        &mut self,
        cause: &Error,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> bool {
        if cause.kind() == ErrorKind::UnknownTopic {
            // Where fetches go by name, nothing else shows that an input was made anew.
            self.consumer.refresh_metadata();
        }
        let (aborts, refusals) = &mut self.aborts;
        let is_refusal = broker_answer(cause).is_some_and(is_passing_refusal);
        (*aborts, *refusals) =
            (aborts.saturating_add(1), if is_refusal { *refusals + 1 } else { 0 });
        if cause.is_fatal()
            || !(is_refusal || is_outage_or_rebalance(cause))
            || *refusals >= MAX_REFUSALS
        {
            self.aborts = (0, 0);
            return false;
        }
        tracing::warn!(%cause, "the transaction was aborted, and its inputs will be read again");
        if *aborts > 1 && !stop.is_terminated() {
            let runtime = self.producer.runtime();
            runtime
                .until(runtime.now() + self.producer.retry_delay(*aborts - 1), stop.as_mut())
                .await;
        }
        true
    }

    /// Ends the open transaction, and puts the consumer back where its group's offsets are.
    async fn abort(&mut self, stop: &mut Stop<'_, impl Future<Output = ()>>) -> Result<()> {
        while let Some(open) = &self.open {
            let ended = match open.transaction.abort().await {
                // A run was dropped in the middle of this commit.
                Err(error) if error.kind() == ErrorKind::InvalidState => {
                    let ended = open.transaction.commit_managed().await;
                    ended.inspect(|()| self.consumer.note_transacted(&open.offsets))
                }
                ended => ended,
            };
            match ended {
                Err(error) if !error.requires_abort() => wait_on(error, stop)?,
                _ => self.open = None,
            }
        }
        self.rewind();
        Ok(())
    }

    fn rewind(&mut self) {
        if std::mem::take(&mut self.is_ahead) {
            self.consumer.rewind_to_committed();
        }
    }
}

/// `Ok` for a timeout that is worth sitting out. Like a poll, a run outlasts an outage.
fn wait_on(error: Error, stop: &mut Stop<'_, impl Future<Output = ()>>) -> Result<()> {
    let is_stopping = stop.is_terminated() || stop.as_mut().now_or_never().is_some();
    if is_stopping || error.is_fatal() || error.kind() != ErrorKind::Timeout {
        return Err(error);
    }
    tracing::warn!(%error, "still waiting for the transaction coordinator");
    Ok(())
}

/// A commit's error has the broker's answer as its cause.
fn broker_answer(error: &Error) -> Option<ResponseError> {
    ResponseError::try_from_code(error.broker_code()?)
}

fn is_outage_or_rebalance(cause: &Error) -> bool {
    use ResponseError as E;
    matches!(cause.kind(), ErrorKind::Timeout | ErrorKind::Connection | ErrorKind::NotAssigned)
        || matches!(
            broker_answer(cause),
            Some(
                E::IllegalGeneration
                    | E::UnknownMemberId
                    | E::GroupIdNotFound
                    | E::StaleMemberEpoch
                    | E::FencedMemberEpoch
                    | E::RebalanceInProgress
            )
        )
}

fn is_passing_refusal(code: ResponseError) -> bool {
    use ResponseError as E;
    matches!(
        code,
        E::OutOfOrderSequenceNumber
            | E::UnknownProducerId
            | E::InvalidProducerEpoch
            | E::InvalidTxnState
            | E::TransactionAbortable
            | E::UnknownTopicId
    )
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
