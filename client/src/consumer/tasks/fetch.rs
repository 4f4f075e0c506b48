//! The task that drives the [`Fetcher`].

use std::collections::BTreeMap;
use std::mem::{replace, take};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_codec::Decompressor;
use ottla_codec::fetch::FetchResponse;
use tokio::time::Instant;

use super::fetch_calls;
use crate::base::alarm::Alarm;
use crate::base::buffers::BufferPool;
use crate::base::error::{Error, Result};
use crate::base::machine::Versioned;
use crate::cluster::wire::each;
use crate::consumer::fetcher::{Action, Ask, Fetch, Fetcher, Turn, UnpackJob};
use crate::consumer::partition_queue::Update;
use crate::consumer::shared::{Partition, Shared};
use crate::consumer::types::Target;
use crate::fetch::position::{FetchPosition, Ownership};
use crate::fetch::session::SessionRequest;
use crate::net::{Broker, Pool};

/// The room for actions that is kept between turns.
const KEPT_ACTIONS: usize = 256;
/// A broker drops a forgotten session by itself, so closing one is not worth a long wait.
const SESSION_CLOSE_WAIT: Duration = Duration::from_millis(500);

enum Input {
    Fetched(i32, Result<FetchResponse>),
    Offsets(Vec<Ask<Target>>, Result<Vec<Result<i64>>>),
    LogEnds(i32, Vec<Ask<Target>>, Result<Vec<Result<i64>>>),
    EpochEnds(Vec<Ask<i32>>, Result<Vec<Result<Option<FetchPosition>>>>),
    Unpacked(Result<(UnpackJob, Decompressor)>),
}

pub(super) struct FetchTask {
    shared: Arc<Shared>,
    fetcher: Fetcher,
    /// Those that are being fetched, so that a turn needs no lock but theirs.
    partitions: BTreeMap<Ownership, Arc<Partition>>,
    buffers: BufferPool,
    fetches: Pool,
    pending: FuturesUnordered<BoxFuture<'static, Input>>,
    /// What has ended since the last turn.
    inputs: Vec<Input>,
    decompressors: Vec<Decompressor>,
    /// Empty. It trades places with a turn's actions while those are carried out.
    spare_actions: Vec<Action>,
    /// A queue has news for `poll`, or for the outer stream, which has not been woken for it.
    has_news_for_reader: bool,
}

impl FetchTask {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let (context, settings) = (shared.cluster.context(), shared.settings.clone());
        let buffers = BufferPool::new(settings.prefetch_bytes);
        let (rng, now) = (context.fork_rng(), context.runtime.now());
        let max_cpu_jobs = context.runtime.max_cpu_jobs();
        Self {
            fetcher: Fetcher::new(settings, max_cpu_jobs, rng, shared.cluster.snapshot(), now),
            partitions: BTreeMap::new(),
            fetches: shared.cluster.pool_with_buffers(buffers.clone()),
            pending: FuturesUnordered::new(),
            inputs: Vec::new(),
            decompressors: Vec::new(),
            spare_actions: Vec::new(),
            has_news_for_reader: false,
            buffers,
            shared,
        }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let (signals, mut snapshots) =
            (self.shared.signals.clone(), self.shared.cluster.snapshots());
        let (mut alarm, mut turn) = (Alarm::new(), Turn::new(Instant::now()));
        let mut has_new_snapshot = true;
        loop {
            turn.restart(Instant::now());
            if take(&mut has_new_snapshot) || snapshots.has_changed().is_ok_and(|it| it) {
                let snapshot = snapshots.borrow_and_update().clone();
                match &snapshot.fatal {
                    Some(fatal) => self.fail(fatal.clone()),
                    None => self.fetcher.handle_snapshot(snapshot, &mut turn),
                }
            }
            if signals.is_closing.load(SeqCst) {
                break;
            }
            if self.take_turn(&mut turn) {
                tokio::task::coop::consume_budget().await;
                continue;
            }
            tokio::select! {
                biased;
                Ok(()) = snapshots.changed() => has_new_snapshot = true,
                Some(input) = self.pending.next() => self.inputs.push(input),
                () = signals.fetcher.wake.notified() => {}
                () = signals.budget.freed() => {}
                () = alarm.ring_at(turn.deadline) => {}
            }
        }
        self.close_sessions().await;
        Ok(())
    }

    /// Returns whether another is due at once.
    fn take_turn(&mut self, turn: &mut Turn) -> bool {
        let shared = self.shared.clone();
        let (signals, budget) = (&*shared.signals, &shared.signals.budget);
        self.fetcher.watches_ends = signals.is_end_awaited.load(SeqCst);
        // First, so that an answer for a partition that has moved or gone is known to be stale.
        for id in signals.fetcher.take() {
            self.exchange(id, [], turn);
        }
        while let Some(input) = self.inputs.pop() {
            // Under the lock, metrics see a reply as set aside or as charged, and never as both.
            // It is brief: only a small reply is checked here, and nothing is decompressed.
            let mut status = shared.status.lock();
            self.handle(input, turn);
            status.fetch = self.fetcher.counters();
        }
        self.carry_out(turn);
        let (usage, readers) = (budget.usage(), signals.readers());
        let wake_below = self.fetcher.advance(usage, readers, turn);
        shared.status.lock().fetch = self.fetcher.counters();
        // Idle buffers are memory too. Those that awaited replies will fill are reserved already,
        // and a reply's buffer may be an eighth larger than its charge.
        let room = shared.settings.prefetch_bytes.saturating_sub(usage.held + usage.held / 8);
        self.buffers.set_room(room);
        self.carry_out(turn);
        // Readers signal some changes only while memory is short, and may not have seen that yet.
        let has_room = budget.wake_below(wake_below);
        let has_missed =
            wake_below.is_some() && (readers != signals.readers() || !signals.fetcher.is_empty());
        has_room
            || has_missed
            || turn.wants_another
            || !self.inputs.is_empty()
            || self.fetcher.has_news()
    }

    fn handle(&mut self, input: Input, turn: &mut Turn) {
        match input {
            Input::Fetched(broker, reply) => {
                self.fetcher.handle_fetch(broker, reply, &self.shared.signals.budget, turn);
            }
            Input::Offsets(asks, answers) => {
                for (ask, answer) in asks.iter().zip(each(answers, asks.len())) {
                    self.fetcher.handle_offset(ask, answer, turn);
                }
            }
            Input::LogEnds(leader, asks, answers) => {
                self.fetcher.handle_log_ends(leader, asks.iter().zip(each(answers, asks.len())));
            }
            Input::EpochEnds(asks, answers) => {
                for (ask, answer) in asks.iter().zip(each(answers, asks.len())) {
                    self.fetcher.handle_epoch_end(ask, answer, turn);
                }
            }
            Input::Unpacked(Ok((job, decompressor))) => {
                self.decompressors.push(decompressor);
                self.fetcher.handle_job(job, turn);
            }
            Input::Unpacked(Err(panic)) => self.fail(panic),
        }
    }

    fn fail(&self, cause: Error) {
        self.shared.with(|assignment| assignment.fail(cause));
    }

    fn carry_out(&mut self, turn: &mut Turn) {
        // A queue's answer to an update can cause further actions.
        while !turn.actions.is_empty() {
            let mut taken = replace(&mut turn.actions, take(&mut self.spare_actions));
            let mut actions = taken.drain(..).peekable();
            while let Some(action) = actions.next() {
                let Action::Update(id, first) = action else {
                    self.start(action, turn);
                    continue;
                };
                // Neighbours for one queue share a visit.
                let is_next = |it: &Action| matches!(it, Action::Update(other, _) if *other == id);
                match actions.next_if(is_next) {
                    Some(Action::Update(_, second)) => self.exchange(id, [first, second], turn),
                    _ => self.exchange(id, [first], turn),
                }
            }
            drop(actions);
            taken.shrink_to(KEPT_ACTIONS);
            self.spare_actions = taken;
        }
        // Woken any sooner, it would run dry and be woken again for each partition of a reply.
        if take(&mut self.has_news_for_reader) {
            self.shared.signals.wake_reader();
        }
    }

    /// Gives a partition's queue the `updates`, and the fetcher that queue's demand.
    fn exchange<const N: usize>(
        &mut self,
        id: Ownership,
        updates: [Versioned<Update>; N],
        turn: &mut Turn,
    ) {
        if N == 0 && !self.partitions.contains_key(&id) {
            let new = self.shared.with(|assignment| assignment.get(id).cloned());
            self.partitions.extend(new.map(|partition| (id, partition)));
        }
        let Some(partition) = self.partitions.get(&id) else { return };
        let demand = partition.with_many(&mut self.has_news_for_reader, |queue| {
            updates.into_iter().for_each(|update| queue.handle_update(update));
            queue.demand()
        });
        self.fetcher.handle_demand(id, &partition.name, demand, turn);
        if demand.is_none() {
            self.partitions.remove(&id);
        }
    }

    fn start(&mut self, action: Action, turn: &mut Turn) {
        let Shared { cluster, lookups, settings, .. } = &*self.shared;
        let pending = match action {
            Action::Update(id, update) => return self.exchange(id, [update], turn),
            Action::RefreshMetadata => return cluster.refresh(),
            Action::HintLeaders(hints, brokers) => return cluster.hint_leaders(&hints, brokers),
            Action::Unpack(job) => return self.unpack(job),
            Action::Fetch(broker, fetch) => {
                let (connect, settings) = (self.fetches.connect(&broker), settings.clone());
                let call = async move { fetch_calls::fetch(connect.await?, settings, fetch).await };
                call.map(move |reply| Input::Fetched(broker.id, reply)).boxed()
            }
            Action::ListOffsets(broker, asks) => self.list_offsets(&broker, asks, Input::Offsets),
            Action::AskLogEnds(broker, asks) => {
                let id = broker.id;
                self.list_offsets(&broker, asks, move |asks, ends| Input::LogEnds(id, asks, ends))
            }
            Action::Validate(broker, asks) => {
                let (connect, settings) = (lookups.connect(&broker), settings.clone());
                Box::pin(async move {
                    let questions: Vec<_> = asks.iter().map(|ask| &ask.question).collect();
                    let answers = async {
                        fetch_calls::epoch_ends(&connect.await?, &settings, &questions).await
                    };
                    let answers = answers.await;
                    Input::EpochEnds(asks, answers)
                })
            }
        };
        self.pending.push(pending);
    }

    fn list_offsets(
        &self,
        broker: &Broker,
        asks: Vec<Ask<Target>>,
        input: impl FnOnce(Vec<Ask<Target>>, Result<Vec<Result<i64>>>) -> Input + Send + 'static,
    ) -> BoxFuture<'static, Input> {
        let Shared { cluster, lookups, settings, .. } = &*self.shared;
        let (connect, settings) = (lookups.connect(broker), settings.clone());
        let wall = cluster.context().wall_millis();
        Box::pin(async move {
            let questions: Vec<_> = asks.iter().map(|ask| &ask.question).collect();
            let answers = async {
                fetch_calls::list_offsets(&connect.await?, &settings, wall, &questions).await
            };
            let answers = answers.await;
            input(asks, answers)
        })
    }

    fn unpack(&mut self, mut job: UnpackJob) {
        let is_heavy = job.is_heavy();
        let mut decompressor = self.decompressors.pop().unwrap_or_default();
        let buffers = self.buffers.clone();
        let run = move || {
            job.run(&mut decompressor, &buffers);
            (job, decompressor)
        };
        if is_heavy {
            let runtime = self.shared.runtime().clone();
            self.pending.push(Box::pin(async move {
                // The next fetch is written first, in case the job takes this thread or its core.
                tokio::task::yield_now().await;
                Input::Unpacked(runtime.run_job(run).await)
            }));
        } else {
            self.inputs.push(Input::Unpacked(Ok(run())));
        }
    }

    async fn close_sessions(self) {
        let Self { fetcher, pending, fetches, shared, .. } = self;
        let Shared { lookups, settings, .. } = &*shared;
        let close_by = shared.with(|assignment| assignment.application().close_by);
        shared.status.lock().fetch.reserved = 0;
        let sessions = fetcher.open_sessions();
        drop((fetcher, pending, fetches));
        let closes = sessions.into_iter().map(|(broker, session_id)| {
            let request = SessionRequest { session_id, session_epoch: -1, ..Default::default() };
            let fetch =
                Fetch { request, max_bytes: 0, max_wait: Duration::ZERO, names_rack: false };
            let (connect, settings) = (lookups.connect(&broker), settings.clone());
            async move { fetch_calls::fetch(connect.await?, settings, fetch).await }
        });
        let soon = Instant::now() + SESSION_CLOSE_WAIT;
        let _ = tokio::time::timeout_at(close_by.map_or(soon, |it| it.min(soon)), join_all(closes))
            .await;
        lookups.clear();
    }
}
