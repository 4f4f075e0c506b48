//! The task that drives the [`Group`]: membership, commits and committed offsets.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{Instant, timeout};

use super::alarm::Alarm;
use super::mailbox::Mailbox;
use super::settings::Settings;
use super::shared::Shared;
use super::state::group::{Action, Answer, Call, Farewell, Group, Turn};
use super::{group_calls, offset_calls};
use crate::base::error::{Error, Result};
use crate::base::runtime::Runtime;
use crate::cluster::{Cluster, CoordinatorKind, TopicWatch};
use crate::net::{Broker, Connection, Pool};

enum Input {
    Coordinator(Result<Broker>),
    Answer(i32, Answer),
}

pub(super) struct HeartbeatTask {
    cluster: Cluster,
    settings: Arc<Settings>,
    mailbox: Arc<Mailbox>,
    group: Group,
    /// For joins, syncs and heartbeats.
    main: Pool,
    /// For offsets, whose writes can be slow, and for whatever cannot wait behind a join.
    side: Pool,
    /// The join or sync that is out, which may be abandoned.
    round: Option<BoxFuture<'static, Input>>,
    pending: FuturesUnordered<BoxFuture<'static, Input>>,
    /// Other members' topics, while we lead the group.
    watches: Vec<TopicWatch>,
}

impl HeartbeatTask {
    pub(super) fn new(Shared { cluster, settings, mailbox, .. }: &Shared) -> Self {
        let context = cluster.context();
        let (rng, now) = (context.fork_rng(), context.runtime.now());
        Self {
            group: Group::new(settings.clone(), rng, cluster.snapshot(), now),
            main: Pool::new(context.clone()),
            side: Pool::new(context.clone()),
            round: None,
            pending: FuturesUnordered::new(),
            watches: Vec::new(),
            cluster: cluster.clone(),
            settings: settings.clone(),
            mailbox: mailbox.clone(),
        }
    }

    /// Returns the result of the close.
    pub(super) async fn run(mut self) -> Result<()> {
        let mailbox = self.mailbox.clone();
        let mut snapshots = self.cluster.snapshots();
        let mut alarm = Alarm::new();
        let (mut input, mut actions) = (None, Vec::new());
        loop {
            let now = Instant::now();
            let (ended, deadline) = mailbox.with(|inbox| {
                let mut turn = Turn::new(now, inbox, &mut actions);
                // Read under the lock, so that it has the topics that a new subscription found.
                let snapshot = snapshots.borrow_and_update().clone();
                self.group.handle_snapshot(snapshot, &mut turn);
                match input.take() {
                    Some(Input::Coordinator(found)) => {
                        self.group.handle_coordinator(found, &mut turn)
                    }
                    Some(Input::Answer(from, it)) => self.group.handle_answer(from, it, &mut turn),
                    None => {}
                }
                (self.group.advance(&mut turn), turn.deadline)
            });
            if let Some(outcome) = ended {
                return outcome;
            }
            actions.drain(..).for_each(|action| self.start(action));
            let round = &mut self.round;
            tokio::select! {
                biased;
                Some(next) = self.pending.next() => input = Some(next),
                next = poll_fn(|cx| round.as_mut().map_or(Poll::Pending, |it| it.poll_unpin(cx))) => {
                    (input, self.round) = (Some(next), None);
                }
                Ok(()) = snapshots.changed() => {}
                () = mailbox.group.notified() => {}
                () = alarm.ring_at(deadline) => {}
            }
        }
    }

    fn start(&mut self, action: Action) {
        match action {
            Action::RefreshMetadata => self.cluster.refresh(),
            Action::Watch(topics) => {
                self.watches = topics.into_iter().map(|it| self.cluster.watch_topic(it)).collect();
            }
            Action::AbandonRound => {
                // The coordinator would read nothing more from that connection until the round ends.
                self.round = None;
                self.main.clear();
            }
            Action::FindCoordinator(group) => {
                let cluster = self.cluster.clone();
                self.pending.push(Box::pin(async move {
                    Input::Coordinator(
                        cluster
                            .find_coordinators(CoordinatorKind::Group, &[&group])
                            .await
                            .and_then(|mut it| it.remove(0)),
                    )
                }));
            }
            Action::Call(broker, call) => {
                let is_round = matches!(call, Call::Join(_) | Call::Sync(_));
                let pool = match &call {
                    Call::Commit(..) | Call::Committed(..) | Call::CommittedTopics => &self.side,
                    Call::Leave(Farewell::Classic(..)) | Call::Describe(_) => &self.side,
                    Call::Heartbeat(beat) if beat.is_in_round => &self.side,
                    _ => &self.main,
                };
                let (connect, settings) = (pool.connect(&broker), self.settings.clone());
                let runtime = self.cluster.context().runtime.clone();
                let conversation = Box::pin(async move {
                    let patience = settings.heartbeat_timeout();
                    let open = timeout(patience, connect).await.unwrap_or_else(|_| {
                        Err(Error::timeout(
                            format!("no connection to {broker} in {patience:?}"),
                            None,
                        ))
                    });
                    Input::Answer(broker.id, converse(open, &settings, &runtime, call).await)
                });
                match is_round {
                    true => self.round = Some(conversation),
                    false => self.pending.push(conversation),
                }
            }
        }
    }
}

async fn converse(
    open: Result<Connection>,
    settings: &Settings,
    runtime: &Runtime,
    call: Call,
) -> Answer {
    match call {
        Call::Join(join) => {
            Answer::Joined(async { group_calls::join(&open?, settings, join).await }.await)
        }
        Call::Sync(sync) => {
            Answer::Synced(async { group_calls::sync(&open?, settings, runtime, sync).await }.await)
        }
        Call::Heartbeat(beat) => {
            let result =
                async { group_calls::heartbeat(&open?, settings, &beat.member).await }.await;
            Answer::Heartbeat(beat, result)
        }
        Call::Describe(generation) => Answer::Described(
            generation,
            async { group_calls::assigned_counts(&open?, settings).await }.await,
        ),
        Call::Report(report) => {
            let result = async { group_calls::report(&open?, settings, &report).await }.await;
            Answer::Reported(report, result)
        }
        Call::Leave(Farewell::Classic(member, why)) => {
            Answer::Left(async { group_calls::leave(&open?, settings, &member, why).await }.await)
        }
        Call::Leave(Farewell::Incremental(report)) => Answer::Left(
            async { group_calls::report(&open?, settings, &report).await }.await.map(drop),
        ),
        Call::Commit(member, offsets) => {
            let results =
                async { offset_calls::commit(&open?, settings, &member, &offsets).await }.await;
            Answer::Commit(member, results)
        }
        Call::Committed(partitions, ids) => Answer::Committed(
            async { offset_calls::committed(&open?, settings, &partitions, &ids).await }.await,
        ),
        Call::CommittedTopics => Answer::CommittedTopics(
            async { offset_calls::committed_topics(&open?, settings).await }.await,
        ),
    }
}
