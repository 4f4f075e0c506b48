//! The sender task. It owns the producer's state machines, and does what they ask.

mod closing;
mod leaders;
mod missing;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_codec::SealedBatch;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use self::missing::Absence;
use self::transactions::TransactionDriver;
use super::accumulator::{Batch, PartitionQueue};
use super::coordinator::Coordinator;
use super::inbox::Event;
use super::produce::{self, Answer};
use super::seal::{Sealed, Sealer};
use super::shared::Shared;
use super::state::{
    Action, BatchId, Dispatch, Outgoing, Piece, Pieces, Rules, Serial, Session, Slot,
};
use crate::base::error::Result;
use crate::net::{Connection, Pool};

/// About how many bytes one CPU job compresses.
const JOB_BYTES: usize = 256 * 1024;

pub(super) struct Sender {
    shared: Arc<Shared>,
    dispatch: Dispatch,
    transactions: Option<TransactionDriver>,
    coordinator: Arc<Coordinator>,
    sealer: Sealer,
    pool: Pool,
    connections: BTreeMap<i32, Connection>,
    /// By slot. Every partition that `dispatch` knows is here.
    queues: Vec<Option<Arc<PartitionQueue>>>,
    retired_topics: BTreeSet<Arc<str>>,
    absences: BTreeMap<Arc<str>, Absence>,
    work: FuturesUnordered<BoxFuture<'static, Done>>,
    close_by: Option<Instant>,
    /// How many requests have failed of late, and when the last did.
    failed_writes: Option<(u32, Instant)>,
    /// After a send, more records are likely. Until this time, which is the earliest end of their
    /// linger, a timer spares their callers from waking this task.
    alert_until: Option<Instant>,
    /// The time at the start of this turn.
    now: Instant,
}

/// The end of something that the sender started.
enum Done {
    Connected(i32, Result<Connection>),
    Answered(i32, Answer),
    Sealed(Result<Vec<Sealed>>),
    Split(Slot, BatchId, Result<[SealedBatch; 2]>),
    NewIdentity(Result<Session>),
    CoordinatorAnswered(Result<Option<Session>>),
}

impl Sender {
    pub(super) fn new(
        shared: Arc<Shared>,
        coordinator: Arc<Coordinator>,
        session: Option<Session>,
    ) -> Self {
        let (context, settings) = (shared.cluster.context(), &shared.settings);
        let rules = Rules {
            idempotent: settings.idempotence,
            transactional: settings.transactional_id.is_some(),
            max_in_flight: settings.max_in_flight,
            max_request_size: settings.largest_request(),
            retries: settings.retries,
            linger: settings.linger,
            delivery_timeout: settings.delivery_timeout,
            backoff: context.settings.retry_backoff,
        };
        Self {
            transactions: session.filter(|_| rules.transactional).map(TransactionDriver::new),
            dispatch: Dispatch::new(
                rules,
                session.map(|session| session.identity),
                context.fork_rng(),
            ),
            coordinator,
            sealer: Sealer::new(settings),
            pool: Pool::new(context.clone()),
            connections: BTreeMap::new(),
            queues: Vec::new(),
            retired_topics: BTreeSet::new(),
            absences: BTreeMap::new(),
            work: FuturesUnordered::new(),
            close_by: None,
            failed_writes: None,
            alert_until: None,
            now: Instant::now(),
            shared,
        }
    }

    /// Runs until the producer is closed, or an error finishes it.
    pub(super) async fn run(mut self) -> Result<()> {
        let result = self.serve().await;
        if let Err(error) = &result {
            self.dispatch.fail_all(self.now, |_| error.clone());
            self.settle_only();
        }
        result?;
        self.finish_closing().await
    }

    async fn serve(&mut self) -> Result<()> {
        let shared = self.shared.clone();
        let next_snapshot = |mut snapshots: crate::base::watch::Receiver<_>| async move {
            let _ = snapshots.changed().await;
            snapshots
        };
        // One long-lived future, since making a new one each turn takes locks.
        let mut new_snapshot = pin!(next_snapshot(shared.cluster.snapshots()));
        let mut timer = pin!(sleep_until(self.now));
        let (mut events, mut finished) = (Vec::new(), Vec::new());
        let mut has_new_snapshot = false;
        loop {
            self.now = Instant::now();
            finished.drain(..).try_for_each(|done| self.handle_done(done))?;
            if std::mem::take(&mut has_new_snapshot) {
                self.sync_leaders()?;
            }
            shared.inbox.take_events(&mut events);
            self.handle_events(&mut events)?;
            let other_fault = || {
                shared.last_fault.lock().clone().or(shared.cluster.snapshot().last_failure.clone())
            };
            self.dispatch.handle_time(self.now, other_fault);
            self.act()?;
            if shared.settled_below.receiver_count() > 0 {
                let below = shared.inbox.settled_below();
                shared.settled_below.send_if_modified(|old| std::mem::replace(old, below) != below);
            }
            if self.is_done_closing() {
                return Ok(());
            }

            self.alert_until.take_if(|until| *until <= self.now || self.dispatch.has_lingering());
            let wakes_soon = self.alert_until.is_some() || self.dispatch.has_lingering();
            let deadlines = [self.dispatch.deadline(), self.close_by, self.alert_until];
            let deadline = deadlines.into_iter().flatten().min();
            if let Some(deadline) =
                deadline.filter(|&at| at != timer.deadline() || timer.is_elapsed())
            {
                timer.as_mut().reset(deadline);
            }
            tokio::task::coop::consume_budget().await;
            poll_fn(|cx| {
                while let Poll::Ready(Some(done)) = self.work.poll_next_unpin(cx) {
                    finished.push(done);
                }
                if let Poll::Ready(snapshots) = new_snapshot.as_mut().poll(cx) {
                    new_snapshot.set(next_snapshot(snapshots));
                    has_new_snapshot = true;
                }
                let is_ready = has_new_snapshot
                    || !finished.is_empty()
                    || (deadline.is_some() && timer.as_mut().poll(cx).is_ready())
                    || shared.inbox.poll_signal(cx, wakes_soon).is_ready();
                if is_ready { Poll::Ready(()) } else { Poll::Pending }
            })
            .await;
        }
    }

    fn handle_events(&mut self, events: &mut Vec<Event>) -> Result<()> {
        let mut filled = Vec::new();
        for event in events.drain(..) {
            match event {
                Event::Opened { queue, serial, token, at } => {
                    // Another thread may have opened it since this turn began.
                    self.now = self.now.max(at);
                    self.meet(&queue)?;
                    match self.transactions.as_mut().map(|t| t.admit(token, queue.slot)) {
                        Some(Err(error)) => {
                            self.settle(
                                serial,
                                [Piece { first: 0, result: Err(error) }].into(),
                                None,
                            );
                        }
                        _ => self.dispatch.handle_opened(self.now, queue.slot, serial, at),
                    }
                }
                Event::Filled(batch) => filled.push(batch),
                Event::Hurry => self.dispatch.hurry(self.now),
                Event::Transaction(token, command) => self.handle_command(token, command),
                Event::Close { deadline } => self.start_closing(deadline),
            }
        }
        self.seal(filled);
        Ok(())
    }

    fn handle_done(&mut self, done: Done) -> Result<()> {
        match done {
            Done::Connected(id, result) => {
                self.check_producer_id()?;
                self.handle_connected(id, result);
            }
            Done::Answered(id, answer) => self.handle_answer(id, answer),
            Done::Sealed(sealed) => {
                sealed.map_err(|e| e.fatal())?.into_iter().for_each(|s| self.handle_sealed(s))
            }
            Done::Split(slot, id, halves) => self.dispatch.handle_split(self.now, slot, id, halves),
            Done::NewIdentity(session) => {
                self.dispatch.set_identity(self.now, session.map_err(|e| e.fatal())?.identity);
                self.check_producer_id()?;
            }
            Done::CoordinatorAnswered(result) => self.handle_coordinator(result),
        }
        Ok(())
    }

    fn handle_answer(&mut self, broker: i32, answer: Answer) {
        let Answer { attempts, connection_failed, hints, hinted_brokers } = answer;
        let fault = attempts.iter().find_map(|attempt| attempt.result.clone().err());
        // A connection reports its own end.
        if let Some(error) = fault.as_ref().filter(|_| !connection_failed) {
            // A fault that lasts, or that comes back within a minute, fills no log.
            let is_recent = |(_, at): &(u32, Instant)| self.now - *at < Duration::from_secs(60);
            let failures =
                self.failed_writes.filter(is_recent).map_or(1, |it| it.0.saturating_add(1));
            self.failed_writes = Some((failures, self.now));
            match failures.is_power_of_two() {
                true => tracing::warn!(broker, %error, failures, "a write failed"),
                false => debug!(broker, %error, failures, "a write failed"),
            }
        }
        *self.shared.last_fault.lock() = fault;
        self.note_written(&attempts);
        self.dispatch.handle_reply(self.now, broker, attempts, connection_failed);
        if !hints.is_empty() {
            self.shared.cluster.hint_leaders(&hints, hinted_brokers);
        }
    }

    fn act(&mut self) -> Result<()> {
        loop {
            // The transaction goes first, so that no batch is sent after one has doomed it.
            if self.step_transaction()? {
                continue;
            }
            let Some(action) = self.dispatch.poll_action(self.now) else { return Ok(()) };
            match action {
                Action::Take(open) => {
                    self.alert_until = Some(self.now + self.shared.settings.linger);
                    let taken =
                        open.into_iter().filter_map(|(slot, serial)| self.queue(slot).take(serial));
                    self.seal(taken.collect());
                }
                Action::Split(slot, id, batch) => {
                    let (sealer, runtime) = (self.sealer.clone(), self.shared.runtime().clone());
                    self.start(async move {
                        let halves = runtime.run_job(move || sealer.split(&batch)).await;
                        Done::Split(slot, id, halves.and_then(|halves| halves))
                    });
                }
                Action::Connect(id) => self.connect(id),
                Action::Send(id, batches) => self.send(id, batches),
                Action::Settle { serial, pieces, memory } => self.settle(serial, pieces, memory),
                Action::RefreshMetadata => self.shared.cluster.refresh(),
                Action::RequestIdentity => {
                    let coordinator = self.coordinator.clone();
                    self.start(async move {
                        Done::NewIdentity(coordinator.new_session(None, Duration::MAX).await)
                    });
                }
            }
        }
    }

    /// For the end, when nothing more is sent.
    fn settle_only(&mut self) {
        while let Some(action) = self.dispatch.poll_action(self.now) {
            if let Action::Settle { serial, pieces, memory } = action {
                self.settle(serial, pieces, memory);
            }
        }
    }

    fn settle(&mut self, serial: Serial, mut pieces: Pieces, memory: Option<bytes::Bytes>) {
        let Some(batch) = self.shared.inbox.remove(serial) else { return };
        if let Some(transactions) = &mut self.transactions {
            transactions.handle_settled(&batch.0.partition, &mut pieces);
        }
        self.shared.settle(serial, batch, pieces, memory);
    }

    fn seal(&mut self, mut batches: Vec<Batch>) {
        let bytes: usize = batches.iter().map(|batch| batch.builder.len()).sum();
        if bytes <= self.sealer.inline_limit() {
            return batches
                .into_iter()
                .for_each(|batch| self.handle_sealed(self.sealer.seal(batch)));
        }
        while !batches.is_empty() {
            let mut bytes = 0;
            let has_room = |batch: &&Batch| {
                let before = bytes;
                bytes += batch.builder.len();
                before < JOB_BYTES
            };
            let rest = batches.split_off(batches.iter().take_while(has_room).count());
            let group = std::mem::replace(&mut batches, rest);
            let (sealer, runtime) = (self.sealer.clone(), self.shared.runtime().clone());
            let job = move || group.into_iter().map(|batch| sealer.seal(batch)).collect();
            self.start(async move { Done::Sealed(runtime.run_job(job).await) });
        }
    }

    fn handle_sealed(&mut self, Sealed { serial, batch, plain_len }: Sealed) {
        let mut metrics = self.shared.metrics.lock();
        metrics.batches += 1;
        metrics.bytes_before_compression += plain_len as u64;
        metrics.bytes_after_compression += batch.payload.len() as u64;
        drop(metrics);
        self.dispatch.handle_sealed(self.now, serial, batch);
    }

    fn send(&mut self, broker: i32, batches: Vec<Outgoing>) {
        let mut metrics = self.shared.metrics.lock();
        metrics.requests += 1;
        metrics.retries += batches.iter().filter(|batch| batch.is_retry).count() as u64;
        drop(metrics);
        let connection = &self.connections[&broker];
        let v2 = self.transactions.as_ref().map(TransactionDriver::is_v2);
        let answer = produce::send(&self.shared, connection, v2, batches, |slot| self.queue(slot));
        self.start(answer.map(move |answer| Done::Answered(broker, answer)));
    }

    fn start(&self, work: impl Future<Output = Done> + Send + 'static) {
        self.work.push(work.boxed());
    }

    fn queue(&self, slot: Slot) -> &PartitionQueue {
        self.queues[slot].as_deref().expect("a partition is met before it is dispatched")
    }
}
