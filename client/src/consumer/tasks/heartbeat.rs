//! The task that drives the [`Group`]: membership, commits and committed offsets.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::{group_calls, offset_calls};
use crate::base::error::Result;
use crate::base::machine::Versioned;
use crate::cluster::TopicWatch;
use crate::consumer::membership::{
    Action, Answer, Call, Collect, Committer, Group, LeaveGroup, Ticket, Turn,
};
use crate::consumer::partition_queue::{CoordinatorNeeds, PartitionQueue};
use crate::consumer::shared::{Assignment, Command, Reply, Shared};
use crate::group::heartbeat_loop::{Channel, CoordinatorLink, GroupMember, Input, Next};
use crate::net::Connection;

type Link = CoordinatorLink<(Versioned<()>, Answer)>;

struct HeartbeatTask {
    shared: Arc<Shared>,
    group: Group,
    /// The application's commits that have not ended.
    replies: BTreeMap<Ticket, Reply>,
    last_ticket: u64,
    /// They keep the subscription's topics in the snapshot.
    own_topics: Vec<TopicWatch>,
    /// The same for other members' topics, while we lead the group.
    others_topics: Vec<TopicWatch>,
}

/// Ends with the result of the close.
pub(super) fn run(shared: Arc<Shared>) -> impl Future<Output = Result<()>> {
    let (cluster, settings) = (&shared.cluster, &shared.settings);
    let (rng, application) = (cluster.context().fork_rng(), shared.with(|it| it.application()));
    let task = HeartbeatTask {
        group: Group::new(
            settings.clone(),
            rng,
            cluster.snapshot(),
            application,
            shared.signals.built,
        ),
        shared: shared.clone(),
        replies: BTreeMap::new(),
        last_ticket: 0,
        own_topics: Vec::new(),
        others_topics: Vec::new(),
    };
    let group = settings.group_id.clone().unwrap_or_default();
    let link = Link::new(cluster.clone(), group, settings.heartbeat_timeout());
    async move { link.run(task, &shared.signals.heartbeat.wake).await }
}

impl GroupMember for HeartbeatTask {
    type Answer = (Versioned<()>, Answer);

    fn turn(
        &mut self,
        now: Instant,
        mut input: Option<Input<Self::Answer>>,
        link: &mut Link,
    ) -> Next {
        let (mut turn, mut subscribers) = (Turn::new(now), Vec::new());
        let next = loop {
            turn.restart(now);
            self.observe(link, &mut subscribers, &mut turn);
            match input.take() {
                Some(Input::Lookup(result)) => self.group.handle_lookup(result, &mut turn),
                Some(Input::Answer(from, (tag, it))) => {
                    self.group.handle_answer(from, tag, it, &mut turn);
                }
                None => {}
            }
            // After a change it observes again, so that it never decides on a view from before that.
            if self.carry_out(link, &mut turn) {
                continue;
            }
            let outcome = self.group.advance(&mut turn);
            let has_changed = self.carry_out(link, &mut turn);
            match outcome {
                Some(outcome) => break Next::End(outcome),
                None if has_changed || turn.wants_another => {}
                None => break Next::WaitUntil(turn.deadline),
            }
        };
        // `subscribe` returns only now, so that no record of a dropped topic is yielded after it.
        subscribers.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        next
    }
}

impl HeartbeatTask {
    /// Tells the machine all that has happened outside it.
    fn observe(
        &mut self,
        link: &Link,
        subscribers: &mut Vec<(Reply, Result<()>)>,
        turn: &mut Turn,
    ) {
        let (application, commands, open, needs) = self.shared.with(|assignment| {
            let needs = self.shared.signals.heartbeat.take().into_iter().map(|id| {
                let needs = assignment.get(id).map(|it| it.look(PartitionQueue::coordinator_needs));
                (id, needs.unwrap_or_default())
            });
            let needs: Vec<(_, CoordinatorNeeds)> = needs.collect();
            let commands = std::mem::take(&mut assignment.commands);
            (assignment.application(), commands, assignment.check_open(), needs)
        });
        self.group.observe(application, link.cached_coordinator());
        needs.into_iter().for_each(|(id, needs)| self.group.handle_needs(id, needs));
        // Read after the commands, so that it has the topics that a new subscription has found.
        self.group.handle_snapshot(self.shared.cluster.snapshot(), turn);
        for command in commands {
            match command {
                Command::Subscribe(subscription, watches, reply) => {
                    let result =
                        open.clone().and_then(|()| self.group.subscribe(subscription, turn));
                    if result.is_ok() {
                        self.own_topics = watches;
                    }
                    subscribers.push((reply, result));
                }
                Command::Commit(offsets, reply) => {
                    self.last_ticket += 1;
                    let ticket = Ticket(self.last_ticket);
                    self.replies.insert(ticket, reply);
                    self.group.commit(offsets, Committer::Application(ticket), turn.now);
                }
                Command::OwnCommit(offsets, by) => self.group.commit(offsets, by, turn.now),
            }
        }
        self.replies.retain(|&ticket, reply| {
            let is_abandoned = reply.is_closed();
            if is_abandoned {
                self.group.forget(ticket);
            }
            !is_abandoned
        });
    }

    /// Returns whether the shared state has changed, or has been asked something.
    fn carry_out(&mut self, link: &mut Link, turn: &mut Turn) -> bool {
        // First, so that whoever hears of an event or a result finds it in the metrics.
        let mut status = self.shared.status.lock();
        let before = std::mem::replace(&mut status.group, self.group.counters());
        if status.group.rebalances > before.rebalances
            && let Some(meter) = self.shared.cluster.meter()
        {
            let took = status.group.rebalance_time - before.rebalance_time;
            meter.readings.lock().timings.rebalance.add(took);
        }
        status.last_failure = self.group.last_failure().cloned();
        drop(status);

        let is_shared = |action: &Action| matches!(action, Action::Change(_) | Action::Collect(_));
        let (shared, others): (Vec<_>, Vec<_>) = turn.actions.drain(..).partition(is_shared);
        let has_changed = !shared.is_empty();
        if has_changed {
            // Under one lock, so that `poll` never sees a new identity with the old partitions.
            self.shared.with(|assignment| {
                for action in shared {
                    match action {
                        Action::Change(change) => assignment.apply(change),
                        Action::Collect(it) => collect(it, assignment, &mut self.group, turn.now),
                        _ => {}
                    }
                }
            });
        }
        others.into_iter().for_each(|action| self.start(action, link));
        has_changed
    }

    fn start(&mut self, action: Action, link: &mut Link) {
        let cluster = &self.shared.cluster;
        match action {
            Action::Discover(step) => link.discover(step),
            Action::AbandonRound => link.abandon_held(),
            Action::RefreshMetadata => cluster.refresh(),
            Action::Watch(topics) => {
                self.others_topics = topics.into_iter().map(|it| cluster.watch_topic(it)).collect();
            }
            Action::Reply(ticket, result) => {
                drop(self.replies.remove(&ticket).map(|reply| reply.send(result)));
            }
            Action::Call(broker, tag, call) => {
                let channel = match &call {
                    Call::Join(_) | Call::Sync(_) => Channel::Held,
                    Call::Heartbeat(it) if !it.is_in_round => Channel::Main,
                    Call::ConsumerHeartbeat(_) | Call::Leave(LeaveGroup::Consumer(_)) => {
                        Channel::Main
                    }
                    _ => Channel::Side,
                };
                let shared = self.shared.clone();
                link.call(broker, channel, move |open| async move {
                    (tag, converse(open, &shared, call).await)
                });
            }
            Action::Change(_) | Action::Collect(_) => {}
        }
    }
}

fn collect(question: Collect, assignment: &mut Assignment, group: &mut Group, now: Instant) {
    // The consumer may have been given to transactions since the machine asked.
    let own = |offsets| if assignment.is_transactional() { Vec::new() } else { offsets };
    match question {
        // It goes behind the application's commits, whose offsets were gathered earlier.
        Collect::Processed(committer) => {
            let offsets = own(assignment.uncommitted());
            assignment.commands.push(Command::OwnCommit(offsets, committer));
        }
        Collect::Renewals => group.handle_renewals(own(assignment.renewals()), now),
        Collect::Unfinished => group.handle_unfinished(assignment.unfinished(), now),
    }
}

async fn converse(open: Result<Connection>, shared: &Shared, call: Call) -> Answer {
    let settings = &*shared.settings;
    // A failure to connect is the failure of the call.
    macro_rules! ask {
        ($request:path $(, $argument:expr)*) => {
            async { $request(&open?, settings $(, $argument)*).await }.await
        };
    }
    match call {
        Call::Join(join) => Answer::Joined(ask!(group_calls::join, join)),
        Call::Sync(sync) => Answer::Synced(ask!(group_calls::sync, shared.runtime(), sync)),
        Call::Heartbeat(sent) => {
            let result = ask!(group_calls::heartbeat, &sent.member);
            Answer::Heartbeat(sent, result)
        }
        Call::ConsumerHeartbeat(sent) => {
            let result = ask!(group_calls::consumer_heartbeat, &sent);
            Answer::ConsumerHeartbeat(sent, result)
        }
        Call::Leave(LeaveGroup::Classic(member, why)) => {
            Answer::Left(ask!(group_calls::leave, &member, why))
        }
        Call::Leave(LeaveGroup::Consumer(sent)) => {
            Answer::Left(ask!(group_calls::consumer_heartbeat, &sent).map(drop))
        }
        Call::Describe(purpose, member) => {
            Answer::Described(purpose, ask!(group_calls::assigned_counts, &member))
        }
        Call::Commit(member, offsets) => {
            Answer::Commit(ask!(offset_calls::commit, &member, &offsets))
        }
        Call::FetchOffsets(partitions, ids) => {
            Answer::Offsets(ask!(offset_calls::committed, &partitions, &ids))
        }
        Call::CommittedTopics => Answer::CommittedTopics(ask!(offset_calls::committed_topics)),
    }
}
