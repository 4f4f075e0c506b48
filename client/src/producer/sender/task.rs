//! The sender's loop: take what has happened, tell the machines, and do what they ask.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};

use super::seal::Sealer;
use super::transactions::TransactionDriver;
use super::{Done, Sender};
use crate::base::error::Result;
use crate::producer::accumulator::{Event, PartitionQueue, Promises};
use crate::producer::shared::Shared;
use crate::producer::state::{Action, Dispatch, Piece, QueueId, Registration, Rules};
use crate::producer::transaction::Coordinator;

const TIMER_TICK: Duration = Duration::from_millis(1);

impl Sender {
    pub(crate) fn new(
        shared: Arc<Shared>,
        coordinator: Arc<Coordinator>,
        registration: Option<Registration>,
    ) -> Self {
        let (context, settings) = (shared.cluster.context(), &shared.settings);
        let rules = Rules {
            idempotent: settings.idempotence,
            transactional: settings.transactional_id.is_some(),
            max_in_flight: settings.max_in_flight,
            max_request_size: settings.largest_request(),
            batch_size: settings.batch_size(),
            batches_adapt: settings.batches_adapt(),
            buffer_memory: settings.buffer_memory(),
            retries: settings.retries,
            linger: settings.linger(),
            request_timeout: context.settings.request_timeout,
            delivery_timeout: settings.delivery_timeout,
            backoff: context.settings.retry_backoff,
        };
        Self {
            transactions: registration.filter(|_| rules.transactional).map(TransactionDriver::new),
            dispatch: Dispatch::new(
                rules,
                registration.map(|registration| registration.identity),
                context.fork_rng(),
            ),
            coordinator,
            sealer: Sealer::new(settings),
            pool: shared.cluster.pool(),
            connections: BTreeMap::new(),
            queues: Vec::new(),
            retired_topics: BTreeSet::new(),
            absences: BTreeMap::new(),
            uses: Default::default(),
            work: FuturesUnordered::new(),
            close_by: None,
            failed_writes: None,
            alert_until: None,
            taken_at: None,
            reopening: Duration::ZERO,
            now: Instant::now(),
            shared,
        }
    }

    /// Runs until the producer is closed, or an error finishes it.
    pub(crate) async fn run(mut self) -> Result<()> {
        self.schedule_idle_check();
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
            self.advise();
            if shared.settled_below.receiver_count() > 0 {
                let below = shared.inbox.settled_below();
                shared.settled_below.send_if_modified(|old| std::mem::replace(old, below) != below);
            }
            if self.is_done_closing() {
                return Ok(());
            }

            self.alert_until.take_if(|until| *until <= self.now || self.dispatch.has_lingering());
            let promises = Promises {
                linger: self.alert_until.is_some() || self.dispatch.has_lingering(),
                reply: self.dispatch.is_every_leader_busy(),
            };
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
                    || shared.inbox.poll_signal(cx, promises).is_ready();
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
                    if let Some(taken_at) = self.taken_at.take() {
                        self.reopening = (at - taken_at).min(TIMER_TICK);
                    }
                    self.meet(&queue)?;
                    self.uses.note(queue.id, token);
                    match self.transactions.as_mut().map(|t| t.admit(token, queue.id)) {
                        Some(Err(error)) => {
                            self.settle(
                                serial,
                                [Piece { first: 0, result: Err(error) }].into(),
                                None,
                            );
                        }
                        _ => {
                            let partition = (&queue.partition.topic, queue.id);
                            self.dispatch.handle_opened(self.now, partition, serial, at);
                        }
                    }
                    if let Some(limit) = self.dispatch.topic_limit(queue.id) {
                        queue.set_topic_limit(limit);
                    }
                }
                Event::Filled(batch) => filled.push(batch),
                Event::Ripe(serial) => self.dispatch.end_linger(self.now, serial),
                Event::Awaited(serial) => self.dispatch.handle_awaited(serial),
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
            Done::Split(queue_id, id, halves) => {
                self.dispatch.handle_split(self.now, queue_id, id, halves)
            }
            Done::Sifted(batch, bad, runs) => {
                self.dispatch.handle_sifted(self.now, batch, bad, runs)
            }
            Done::TopicLimit(queue_id, limit) => self.dispatch.handle_limit(queue_id, limit),
            Done::NewIdentity(registration) => {
                self.dispatch.set_identity(self.now, registration.map_err(|e| e.fatal())?.identity);
                self.check_producer_id()?;
            }
            Done::CoordinatorAnswered(reply) => self.handle_coordinator(reply),
            Done::IdleCheckDue => self.retire_idle_topics(),
        }
        Ok(())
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
                    let linger = self.shared.settings.linger();
                    self.alert_until = Some(self.now + linger + self.reopening.min(linger / 5));
                    self.taken_at = Some(self.now);
                    let taken = open
                        .into_iter()
                        .filter_map(|(queue_id, serial)| self.queue(queue_id).take(serial));
                    self.seal(taken.collect());
                }
                Action::Split(queue_id, id, batch) => {
                    let (sealer, runtime) = (self.sealer.clone(), self.shared.runtime().clone());
                    self.start(async move {
                        let halves = runtime.run_job(move || sealer.split(&batch)).await;
                        Done::Split(queue_id, id, halves.and_then(|halves| halves))
                    });
                }
                Action::Sift(queue_id, id, batch, bad) => {
                    let (sealer, runtime) = (self.sealer.clone(), self.shared.runtime().clone());
                    let indexes = Vec::from_iter(bad.iter().map(|(index, _)| *index));
                    self.start(async move {
                        let runs = runtime.run_job(move || sealer.sift(&batch, &indexes)).await;
                        Done::Sifted((queue_id, id), bad, runs.and_then(|runs| runs))
                    });
                }
                Action::AskLimit(id, queue_id) => self.ask_limit(id, queue_id),
                Action::Connect(id) => self.connect(id),
                Action::Send(id, batches) => self.send(id, batches),
                Action::Settle { serial, pieces, memory } => self.settle(serial, pieces, memory),
                Action::RefreshMetadata => self.shared.cluster.refresh(),
                Action::RequestIdentity => {
                    let (coordinator, cluster) =
                        (self.coordinator.clone(), self.shared.cluster.clone());
                    self.start(async move {
                        // A login that is refused before then must not finish the producer.
                        cluster.joined().await;
                        Done::NewIdentity(coordinator.register(Duration::MAX).await)
                    });
                }
            }
        }
    }

    fn advise(&self) {
        let (advice, budget) = (self.dispatch.advice(self.now), &self.shared.budget);
        budget.set_working_set(advice.window);
        self.shared.pace.follow(advice, budget.used());
    }

    pub(super) fn start(&self, work: impl Future<Output = Done> + Send + 'static) {
        self.work.push(work.boxed());
    }

    pub(super) fn queue(&self, queue_id: QueueId) -> &PartitionQueue {
        self.queues[queue_id].as_deref().expect("a partition is met before it is dispatched")
    }
}
