//! The task that drives the [`Fetcher`].

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use ottla_codec::Decompressor;
use ottla_codec::messages::FetchResponse;
use tokio::time::Instant;

use super::alarm::Alarm;
use super::fetch_calls;
use super::mailbox::Mailbox;
use super::settings::Settings;
use super::shared::Shared;
use super::state::fetch::{Action, Ask, Fetch, Fetcher, Listing, Turn};
use super::state::position::{Mark, Target};
use super::unpack::Job;
use crate::base::buffers::BufferPool;
use crate::base::error::Result;
use crate::cluster::wire::each;
use crate::cluster::{Cluster, Snapshot};
use crate::net::Pool;

/// Below this many compressed bytes, handing a job to another thread costs more than the job.
const WORTH_A_THREAD: usize = 32 << 10;
/// From this many bytes on, the next fetch is written before a job runs on this thread.
const WORTH_A_YIELD: usize = 128 << 10;
/// A broker drops a forgotten session by itself, so closing one is not worth a long wait.
const SESSION_CLOSE_WAIT: Duration = Duration::from_millis(500);

enum Input {
    Fetched(i32, Result<FetchResponse>),
    Offsets(Vec<Ask<Target>>, Result<Vec<Result<i64>>>),
    EpochEnds(Vec<Ask<i32>>, Result<Vec<Result<Option<Mark>>>>),
    Unpacked(Result<(Job, Decompressor)>),
}

pub(super) struct FetchTask {
    cluster: Cluster,
    settings: Arc<Settings>,
    mailbox: Arc<Mailbox>,
    buffers: BufferPool,
    fetches: Pool,
    /// For short requests, which must not wait behind a parked fetch.
    lookups: Pool,
    fetcher: Fetcher,
    pending: FuturesUnordered<BoxFuture<'static, Input>>,
    decompressors: Vec<Decompressor>,
}

impl FetchTask {
    pub(super) fn new(Shared { cluster, settings, mailbox, lookups, .. }: &Shared) -> Self {
        let context = cluster.context();
        let buffers = BufferPool::new(settings.prefetch_bytes);
        let (rng, now) = (context.fork_rng(), context.runtime.now());
        Self {
            fetcher: Fetcher::new(settings.clone(), rng, cluster.snapshot(), now),
            fetches: Pool::with_buffers(context.clone(), buffers.clone()),
            pending: FuturesUnordered::new(),
            decompressors: Vec::new(),
            cluster: cluster.clone(),
            settings: settings.clone(),
            mailbox: mailbox.clone(),
            lookups: lookups.clone(),
            buffers,
        }
    }

    pub(super) async fn run(mut self) -> Result<()> {
        let mailbox = self.mailbox.clone();
        let mut snapshots = self.cluster.snapshots();
        let mut alarm = Alarm::new();
        let (mut inputs, mut actions, mut has_new_snapshot) = (Vec::new(), Vec::new(), true);
        let close_by = loop {
            let now = Instant::now();
            let turned = mailbox.with(|inbox| {
                let mut turn = Turn::new(now, inbox, &mut actions);
                // Read under the lock, so that it is no older than the heartbeat task's.
                if std::mem::take(&mut has_new_snapshot)
                    || snapshots.has_changed().is_ok_and(|it| it)
                {
                    let snapshot = snapshots.borrow_and_update().clone();
                    self.handle_snapshot(snapshot, &mut turn);
                }
                inputs.drain(..).for_each(|input| self.handle(input, &mut turn));
                if turn.inbox.check_open().is_err() {
                    return Err(turn.inbox.close_by);
                }
                self.fetcher.advance(&mut turn);
                Ok((turn.deadline, turn.inbox.budget.used()))
            });
            let (deadline, used) = match turned {
                Ok(turned) => turned,
                Err(close_by) => break close_by,
            };
            // Idle buffers are memory too. Those that awaited replies will fill are counted already,
            // and a reply's buffer may be an eighth larger than its charge.
            let held = used.saturating_sub(self.fetcher.reserved());
            self.buffers.set_room(self.settings.prefetch_bytes.saturating_sub(held + held / 8));
            for action in actions.drain(..) {
                inputs.extend(self.start(action));
            }
            if !inputs.is_empty() {
                tokio::task::coop::consume_budget().await;
                continue;
            }
            tokio::select! {
                biased;
                Ok(()) = snapshots.changed() => has_new_snapshot = true,
                Some(input) = self.pending.next() => inputs.push(input),
                () = mailbox.fetcher.notified() => {}
                () = alarm.ring_at(deadline) => {}
            }
        };
        self.close_sessions(close_by).await;
        Ok(())
    }

    fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn<'_>) {
        match &snapshot.fatal {
            Some(fatal) => turn.inbox.fail(fatal.clone()),
            None => self.fetcher.handle_snapshot(snapshot, turn),
        }
    }

    fn handle(&mut self, input: Input, turn: &mut Turn<'_>) {
        match input {
            Input::Fetched(broker, reply) => self.fetcher.handle_fetch(broker, reply, turn),
            Input::Offsets(asks, answers) => {
                for (ask, answer) in asks.iter().zip(each(answers, asks.len())) {
                    self.fetcher.handle_offset(ask, answer, turn);
                }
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
            Input::Unpacked(Err(panic)) => turn.inbox.fail(panic),
        }
    }

    /// Returns the outcome if it is known at once.
    fn start(&mut self, action: Action) -> Option<Input> {
        let settings = self.settings.clone();
        let pending = match action {
            Action::RefreshMetadata => {
                self.cluster.refresh();
                return None;
            }
            Action::HintLeaders(hints, brokers) => {
                self.cluster.hint_leaders(&hints, brokers);
                return None;
            }
            Action::Unpack(job) => return self.unpack(job),
            Action::Fetch(broker, fetch) => {
                let connect = self.fetches.connect(&broker);
                let call = async move { fetch_calls::fetch(connect.await?, settings, fetch).await };
                call.map(move |reply| Input::Fetched(broker.id, reply)).boxed()
            }
            Action::ListOffsets(broker, asks) => {
                let connect = self.lookups.connect(&broker);
                let wall = self.cluster.context().wall_millis();
                Box::pin(async move {
                    let questions: Vec<_> = asks.iter().map(|ask| &ask.question).collect();
                    let answers = async {
                        let open = connect.await?;
                        fetch_calls::list_offsets(&open, &settings, wall, &questions).await
                    };
                    let answers = answers.await;
                    Input::Offsets(asks, answers)
                })
            }
            Action::Validate(broker, asks) => {
                let connect = self.lookups.connect(&broker);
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
        None
    }

    fn unpack(&mut self, mut job: Job) -> Option<Input> {
        let (bytes, compressed) = job.weight();
        let is_heavy = compressed >= WORTH_A_THREAD || job.overdraws;
        let mut decompressor = self.decompressors.pop().unwrap_or_default();
        let buffers = self.buffers.clone();
        let run = move || {
            job.run(&mut decompressor, &buffers);
            (job, decompressor)
        };
        if is_heavy {
            let runtime = self.cluster.context().runtime.clone();
            self.pending.push(Box::pin(async move { Input::Unpacked(runtime.run_job(run).await) }));
        } else if bytes >= WORTH_A_YIELD {
            self.pending.push(Box::pin(async move {
                tokio::task::yield_now().await;
                Input::Unpacked(Ok(run()))
            }));
        } else {
            return Some(Input::Unpacked(Ok(run())));
        }
        None
    }

    async fn close_sessions(self, close_by: Option<Instant>) {
        let Self { fetcher, pending, fetches, lookups, settings, .. } = self;
        let sessions = fetcher.open_sessions();
        drop((fetcher, pending, fetches));
        let closes = sessions.into_iter().map(|(broker, session_id)| {
            let listing = Listing { session_id, session_epoch: -1, ..Listing::default() };
            let fetch =
                Fetch { listing, max_bytes: 0, max_wait: Duration::ZERO, names_rack: false };
            let (connect, settings) = (lookups.connect(&broker), settings.clone());
            async move { fetch_calls::fetch(connect.await?, settings, fetch).await }
        });
        let soon = Instant::now() + SESSION_CLOSE_WAIT;
        let _ = tokio::time::timeout_at(close_by.map_or(soon, |it| it.min(soon)), join_all(closes))
            .await;
        lookups.clear();
    }
}
