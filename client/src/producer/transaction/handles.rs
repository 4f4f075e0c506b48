//! The handles of a transactional producer.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use crate::base::effective::EffectiveSettings;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::{GroupMetadata, OffsetAndMetadata};
use crate::base::record::Record;
use crate::base::runtime::Runtime;
use crate::base::watch;
use crate::producer::accumulator::Token;
use crate::producer::api::ProducerMetrics;
use crate::producer::delivery::Delivery;
use crate::producer::shared::{Phase, Running, Shared};
use crate::producer::state::{GroupOffsets, Status};
use crate::serialize::{Serializer, TypedRecord};

/// Writes records in transactions, one transaction at a time.
///
/// ```no_run
/// # use ottla::Record;
/// # async fn run(client: ottla::Client) -> ottla::Result<()> {
/// let producer = client.producer().transactional_id("ledger-1").build_transactional().await?;
/// let transaction = producer.begin().await?;
/// transaction.send(Record::to("debits").key("ann").value("10")).await?;
/// transaction.send(Record::to("credits").key("bo").value("10")).await?;
/// transaction.commit().await?;
/// # Ok(()) }
/// ```
///
/// An error says what to do next. After [`Error::is_fatal`], give up this producer. After
/// [`Error::requires_abort`], abort or drop the transaction, and run it again. After any other,
/// the same call can be made again.
#[derive(Clone)]
pub struct TransactionalProducer {
    running: Arc<Running>,
}

/// An open transaction. Clones can send within it from several tasks.
///
/// Dropping the last clone aborts it, unless [`commit`](Self::commit) has been called. So does the
/// end of the process.
#[derive(Clone)]
pub struct Transaction(Arc<Open>);

struct Open {
    shared: Arc<Shared>,
    token: Token,
    status: watch::Receiver<Status>,
    /// Its commit belongs to exactly-once processing, which adds the inputs' offsets first.
    is_managed: bool,
    /// The refused record that has doomed it. `status` has that only after the sender's next turn.
    refusal: Mutex<Option<Error>>,
    _running: Arc<Running>,
}

/// What a transaction's handles ask of the sender.
pub(crate) enum Command {
    Begin {
        status: watch::Sender<Status>,
        turn: OwnedSemaphorePermit,
    },
    SendOffsets(GroupOffsets, oneshot::Sender<Result<()>>),
    Commit,
    /// With the failure that rules a commit out, unless the application chose to abort.
    Abort(Option<Error>),
}

impl Command {
    pub(crate) fn ends_transaction(&self) -> bool {
        matches!(self, Self::Commit | Self::Abort(_))
    }
}

impl TransactionalProducer {
    pub(crate) fn new(running: Arc<Running>) -> Self {
        Self { running }
    }

    /// Opens a transaction, once the one before has ended. It waits for that for up to
    /// [`max_block`](crate::producer::ProducerBuilder::max_block). Dropping the future has no
    /// effect.
    pub async fn begin(&self) -> Result<Transaction> {
        self.open(false).await
    }

    /// A transaction that only [`Transaction::commit_managed`] can commit.
    pub(crate) async fn begin_managed(&self) -> Result<Transaction> {
        self.open(true).await
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        self.running.0.runtime()
    }

    pub(crate) fn retry_delay(&self, failures: u32) -> Duration {
        self.running.0.cluster.context().retry_delay(failures)
    }

    pub(crate) fn transaction_timeout(&self) -> Duration {
        self.running.0.settings.transaction_timeout
    }

    pub(crate) fn delivery_timeout(&self) -> Duration {
        self.running.0.settings.delivery_timeout
    }

    async fn open(&self, is_managed: bool) -> Result<Transaction> {
        let shared = &self.running.0;
        let (runtime, limit) = (shared.runtime(), shared.settings.max_block);
        let turn = runtime.until(runtime.now() + limit, shared.turn.clone().acquire_owned()).await;
        let Some(Ok(turn)) = turn else {
            let message =
                format!("the last transaction did not end within max.block.ms ({limit:?})");
            return Err(Error::timeout(message, shared.last_fault.lock().clone()));
        };
        let (status, receiver) = watch::channel(Status::Open);
        let token = shared.inbox.begin(Command::Begin { status, turn })?;
        let _running = self.running.clone();
        Ok(Transaction(Arc::new(Open {
            shared: shared.clone(),
            token,
            status: receiver,
            is_managed,
            refusal: Mutex::default(),
            _running,
        })))
    }

    /// How many partitions a topic has. See
    /// [`Producer::partition_count`](crate::producer::Producer::partition_count).
    ///
    /// Dropping the future has no effect.
    pub async fn partition_count(&self, topic: &str) -> Result<i32> {
        self.running.0.partition_count(topic).await
    }

    /// Aborts an open transaction, lets a commit finish, and closes all clones.
    ///
    /// It takes at most [`max_block`](crate::producer::ProducerBuilder::max_block). If the future
    /// is dropped, the close goes on in the background.
    pub async fn close(&self) -> Result<()> {
        self.close_timeout(self.running.0.settings.max_block).await
    }

    /// Like [`close`](Self::close), with a deadline of your own. A transaction that has not ended
    /// by then is left to the broker's timeout, or to the next producer with this id.
    ///
    /// If the future is dropped, the close goes on in the background.
    pub async fn close_timeout(&self, timeout: Duration) -> Result<()> {
        self.running.0.close(timeout).await
    }

    /// The producer's settings with their defaults filled in, and those of its client.
    pub fn settings(&self) -> EffectiveSettings {
        self.running.0.describe()
    }

    /// A snapshot of the producer's counters.
    pub fn metrics(&self) -> ProducerMetrics {
        self.running.0.metrics()
    }
}

impl Transaction {
    /// Adds a record, as [`Producer::send`](crate::producer::Producer::send) does. If it fails, now
    /// or later, the transaction cannot commit, so its delivery need not be awaited.
    ///
    /// If the future is dropped, the record is not part of the transaction.
    #[inline]
    pub async fn send(&self, record: Record<'_>) -> Result<Delivery> {
        self.0.shared.send(record, self.0.token).await.map_err(|error| self.fail(error))
    }

    /// Like [`send`](Self::send), without waiting. [`ErrorKind::WouldBlock`] leaves the
    /// transaction as it was. See [`Producer::try_send`](crate::producer::Producer::try_send).
    #[inline]
    pub fn try_send(&self, record: Record<'_>) -> Result<Delivery> {
        self.0.shared.try_send(record, self.0.token).map_err(|error| self.fail_unless_busy(error))
    }

    /// Serializes a record of a [`TypedTopic`](crate::serialize::TypedTopic), then does as
    /// [`send`](Self::send) does. One that cannot be serialized rules a commit out too.
    ///
    /// If the future is dropped, the record is not part of the transaction.
    #[inline]
    pub async fn send_typed<K: Serializer, V: Serializer>(
        &self,
        record: TypedRecord<'_, K, V>,
    ) -> Result<Delivery> {
        self.0.shared.send_typed(record, self.0.token).await.map_err(|error| self.fail(error))
    }

    /// Serializes a record, then does as [`try_send`](Self::try_send) does.
    #[inline]
    pub fn try_send_typed<K: Serializer, V: Serializer>(
        &self,
        record: TypedRecord<'_, K, V>,
    ) -> Result<Delivery> {
        let sent = self.0.shared.try_send_typed(record, self.0.token);
        sent.map_err(|error| self.fail_unless_busy(error))
    }

    /// Like [`send`](Self::send), but a record that is refused for what it is comes back as the
    /// inner error, and the transaction can still commit. That is one which is too large, cannot be
    /// serialized, has a negative timestamp, or names an illegal topic or a partition that its topic
    /// lacks.
    ///
    /// ```no_run
    /// # use ottla::Record;
    /// # async fn run(transaction: ottla::producer::Transaction, input: ottla::consumer::ConsumerRecord<'_>, page: &[u8]) -> ottla::Result<()> {
    /// if let Err(refusal) = transaction.offer(Record::to("pages").value(page)).await? {
    ///     transaction.send(Record::dead_letter("pages-dlt", input, &refusal)).await?;
    /// }
    /// # Ok(()) }
    /// ```
    ///
    /// If the future is dropped, the record is not part of the transaction.
    pub async fn offer(&self, record: Record<'_>) -> Result<Result<Delivery>> {
        self.fail_unless_refused(self.0.shared.send(record, self.0.token).await)
    }

    /// Serializes a record, then does as [`offer`](Self::offer) does. If the future is dropped, the
    /// record is not part of the transaction.
    pub async fn offer_typed<K: Serializer, V: Serializer>(
        &self,
        record: TypedRecord<'_, K, V>,
    ) -> Result<Result<Delivery>> {
        self.fail_unless_refused(self.0.shared.send_typed(record, self.0.token).await)
    }

    /// Makes a consumer group's offsets part of the transaction. `group` must be from the poll
    /// that gave the records, so that the broker can refuse a member that has lost them since.
    /// That consumer's automatic commits must be off, or they would outlive an abort.
    ///
    /// Once polled, it goes on if the future is dropped, and a commit waits for it.
    pub async fn send_offsets(
        &self,
        offsets: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetAndMetadata)>,
        group: &GroupMetadata,
    ) -> Result<()> {
        if group.auto_commit {
            let message = "send_offsets needs a consumer with enable.auto.commit=false";
            return Err(self.fail(Error::config(message)));
        }
        let offsets = offsets.into_iter().map(|(at, offset)| (at.into(), offset)).collect();
        let offsets = GroupOffsets { group: group.clone(), offsets };
        if offsets.offsets.is_empty() {
            return Ok(());
        }
        let (reply, replied) = oneshot::channel();
        let command = Command::SendOffsets(offsets, reply);
        self.0.shared.inbox.command(self.0.token, command).map_err(|error| self.fail(error))?;
        match self.within_max_block("send_offsets", replied).await {
            // An abort cut it short, and the status has the cause.
            Ok(Ok(Err(error))) if error.kind() == ErrorKind::InvalidState => Err(self.fail(error)),
            Ok(Ok(result)) => result,
            Ok(Err(_)) => Err(self.producer_ended().await),
            Err(timeout) => Err(self.fail(timeout)),
        }
    }

    /// Waits for every record, then commits. Only `Ok` means that it has committed.
    ///
    /// After [`max_block`](crate::producer::ProducerBuilder::max_block) it fails with a timeout
    /// that [may be written](Error::may_be_written). The commit goes on then, as it does if the
    /// future or the transaction is dropped, and calling this again waits for the same outcome.
    pub async fn commit(&self) -> Result<()> {
        if self.0.is_managed {
            let message = "a handler must not commit: ExactlyOnce does, with the inputs' offsets";
            return Err(self.fail(Error::new(ErrorKind::InvalidState, message)));
        }
        self.commit_managed().await
    }

    pub(crate) async fn commit_managed(&self) -> Result<()> {
        let _ = self.0.shared.inbox.command(self.0.token, Command::Commit);
        let ended = self.wait("commit", |status| status.is_final()).await;
        match (ended, self.0.status.borrow().clone()) {
            (_, Status::Committed) => Ok(()),
            (_, Status::Failed(error)) => Err(error),
            (Err(error), Status::Aborting(_)) if error.is_fatal() => Err(error),
            (_, Status::Aborting(cause) | Status::Aborted(cause)) => Err(cannot_commit(cause)),
            (Err(error), _) => Err(error.with_doubt(true)),
            (Ok(()), _) => Err(Shared::closed()),
        }
    }

    /// Aborts, unless a commit is under way or done. Records not yet written fail.
    ///
    /// The abort goes on after a timeout, or if the future is dropped.
    pub async fn abort(&self) -> Result<()> {
        let _ = self.0.shared.inbox.command(self.0.token, Command::Abort(None));
        self.wait("abort", |status| status.is_final() || matches!(status, Status::Committing))
            .await?;
        match self.0.status.borrow().clone() {
            Status::Aborted(_) => Ok(()),
            Status::Failed(error) => Err(error),
            _ => Err(Error::new(
                ErrorKind::InvalidState,
                "a commit has begun and cannot be undone: call commit again for its outcome",
            )),
        }
    }

    /// The failure that made it abort, if one did.
    pub(crate) fn abort_cause(&self) -> Option<Error> {
        let status = self.0.status.borrow().clone();
        match status {
            Status::Aborting(cause) | Status::Aborted(cause) => cause,
            _ => self.0.refusal.lock().clone(),
        }
    }

    /// Rules a commit out, because a record could not be added.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        let mut first = self.0.refusal.lock();
        let abort = Command::Abort(Some(error.clone()));
        let Err(not_open) = self.0.shared.inbox.command(self.0.token, abort) else {
            return first.insert(error).clone().abortable();
        };
        match self.0.status.borrow().clone() {
            _ if error.is_fatal() => not_open,
            Status::Aborting(cause) | Status::Aborted(cause) => cannot_commit(cause),
            _ if first.is_some() && !not_open.is_fatal() => cannot_commit(first.clone()),
            _ => not_open,
        }
    }

    fn fail_unless_refused(&self, sent: Result<Delivery>) -> Result<Result<Delivery>> {
        let is_open = || self.0.shared.inbox.check_admits(self.0.token).is_ok();
        match sent {
            Err(error) if !(error.blames_record() && is_open()) => Err(self.fail(error)),
            sent => Ok(sent),
        }
    }

    fn fail_unless_busy(&self, error: Error) -> Error {
        if error.kind() == ErrorKind::WouldBlock { error } else { self.fail(error) }
    }

    async fn wait(&self, call: &str, is_done: impl Fn(&Status) -> bool) -> Result<()> {
        let mut status = self.0.status.clone();
        let reached = async { status.wait_for(is_done).await.is_ok() };
        match self.within_max_block(call, reached).await? {
            true => Ok(()),
            false => Err(self.producer_ended().await),
        }
    }

    async fn within_max_block<T>(&self, call: &str, wait: impl Future<Output = T>) -> Result<T> {
        let shared = &self.0.shared;
        let (runtime, limit) = (shared.runtime(), shared.settings.max_block);
        runtime.until(runtime.now() + limit, wait).await.ok_or_else(|| {
            let message = format!("{call} did not finish within max.block.ms ({limit:?})");
            Error::timeout(message, shared.last_fault.lock().clone())
        })
    }

    /// Why the sender dropped our channels. It says so straight afterwards.
    async fn producer_ended(&self) -> Error {
        let mut phase = self.0.shared.phase.subscribe();
        match phase.wait_for(|phase| matches!(phase, Phase::Ended(_))).await.as_deref() {
            Ok(Phase::Ended(Err(error))) => error.clone().fatal(),
            _ => Shared::closed(),
        }
    }
}

fn cannot_commit(cause: Option<Error>) -> Error {
    match cause {
        Some(cause) => cause.context("the transaction cannot commit").with_doubt(false).abortable(),
        None => Error::new(ErrorKind::InvalidState, "the transaction was aborted").abortable(),
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        // Refused if a commit came first.
        let _ = self.shared.inbox.command(self.token, Command::Abort(None));
    }
}

impl fmt::Debug for TransactionalProducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.running.0.settings;
        f.debug_struct("TransactionalProducer").field("settings", settings).finish_non_exhaustive()
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").field("status", &*self.0.status.borrow()).finish()
    }
}
