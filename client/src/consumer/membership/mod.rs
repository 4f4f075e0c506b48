//! The heartbeat task's state machine: which partitions the consumer owns, and all else that it has
//! to say to its coordinator. `actions` lists what goes in and what comes out.
//!
//! One of `classic`, `consumer_protocol` and `manual` turns the subscription into `owned`
//! partitions, on behalf of the `member`. A `handover` gives partitions up, and `leaving` ends the
//! membership. `offsets` reads and writes committed offsets. `poll_clock` notices a stuck
//! application, and `empty_assignment` a member for which the group has nothing.

mod actions;
mod classic;
mod consumer_protocol;
mod empty_assignment;
mod handover;
mod leaving;
mod manual;
mod member;
mod offsets;
mod owned;
mod poll_clock;
mod standing_assignment;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::time::Instant;
use tracing::warn;

pub(crate) use self::actions::{
    Action, Answer, Application, AssignedCounts, Call, Change, Collect, Committer,
    ConsumerHeartbeat, DescribeFor, JoinGroup, LeaveGroup, SyncGroup, Ticket, Turn,
};
use self::classic::ClassicProtocol;
use self::consumer_protocol::ConsumerProtocol;
use self::empty_assignment::EmptyAssignment;
use self::leaving::{Closing, Leaving};
use self::manual::ManualAssignment;
use self::member::{Member, Revocation};
pub(crate) use self::offsets::RENEW_EVERY;
use self::offsets::{Commits, EarlierCommits, OffsetFetcher};
use self::poll_clock::PollClock;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::machine::Versioned;
use crate::cluster::{Recovery, Snapshot};
use crate::consumer::partition_queue::CoordinatorNeeds;
use crate::consumer::settings::{GroupProtocol, Settings};
use crate::consumer::types::{GroupCounters, LostReason, Offset};
use crate::fetch::position::Ownership;
use crate::group::subscription::{Selection, Subscription};
use crate::net::Broker;

pub(crate) struct Group {
    member: Member,
    /// The first subscription or assignment chooses it.
    protocol: Option<Protocol>,
    commits: Commits,
    offset_fetcher: OffsetFetcher,
    earlier_commits: EarlierCommits,
    /// Stopped partitions whose streamed records are still being worked on.
    draining: BTreeSet<Ownership>,
    poll_clock: PollClock,
    empty_assignment: EmptyAssignment,
    leaving: Option<Leaving>,
    closing: Option<Closing>,
}

enum Protocol {
    Manual(ManualAssignment),
    Classic(ClassicProtocol),
    Consumer(ConsumerProtocol),
}

/// Inputs. The actions that they cause are carried out before the next [`Group::advance`].
impl Group {
    pub(crate) fn new(
        settings: Arc<Settings>,
        rng: fastrand::Rng,
        snapshot: Arc<Snapshot>,
        app: Application,
        now: Instant,
    ) -> Self {
        let mut member = Member::new(settings, rng, snapshot, app);
        Self {
            protocol: None,
            commits: Commits::new(member.settings.clone(), member.new_retry(), now),
            offset_fetcher: OffsetFetcher::new(member.new_retry()),
            earlier_commits: EarlierCommits::new(member.new_retry()),
            draining: BTreeSet::new(),
            poll_clock: PollClock::new(now),
            empty_assignment: EmptyAssignment::new(member.new_retry()),
            leaving: None,
            closing: None,
            member,
        }
    }

    /// `coordinator` is the one in the client's cache.
    pub(crate) fn observe(&mut self, app: Application, coordinator: Option<Broker>) {
        self.member.app = app;
        self.member.coordinator.set_cached(coordinator);
    }

    pub(crate) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn) {
        let Member { topics, owned, .. } = &mut self.member;
        let Some(news) = topics.handle_snapshot(snapshot) else { return };
        for topic in news.changed.iter().filter_map(|name| topics.get(name)) {
            owned.follow_topic_id(topic, turn);
        }
        let lacks_names =
            matches!(&self.protocol, Some(Protocol::Consumer(it)) if it.lacks_names());
        if news.needs_refresh || lacks_names {
            turn.push(Action::RefreshMetadata);
        }
        turn.actions.extend(news.refusal.map(|error| Change::Report(error).into()));
    }

    pub(crate) fn handle_needs(&mut self, id: Ownership, needs: CoordinatorNeeds) {
        self.offset_fetcher.set_wanted(id, needs.lookup);
        self.commits.set_start(id, needs.start);
        match needs.is_draining {
            true => self.draining.insert(id),
            false => self.draining.remove(&id),
        };
    }

    pub(crate) fn subscribe(&mut self, subscription: Subscription, turn: &mut Turn) -> Result<()> {
        if !self.is_member() && !self.member.app.is_dormant {
            self.poll_clock.restart(turn.now);
        }
        let (member, by_group) = (&mut self.member, subscription.by_group);
        let protocol = self.protocol.get_or_insert_with(|| match member.settings.protocol {
            _ if !by_group => Protocol::Manual(ManualAssignment::default()),
            GroupProtocol::Classic => Protocol::Classic(ClassicProtocol::new(member, turn.now)),
            GroupProtocol::Consumer => Protocol::Consumer(ConsumerProtocol::new(member, turn.now)),
        });
        if by_group == matches!(protocol, Protocol::Manual(_)) {
            let message = "one consumer cannot both subscribe and assign: build another";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let is_pattern = matches!(subscription.selection, Selection::Pattern(_));
        let added = member.topics.replace(subscription);
        member.owned.note_subscription(&member.topics, &added);
        if member.settings.auto_offset_reset.is_none() && member.settings.group_id.is_some() {
            self.earlier_commits.ask_about(added, is_pattern);
        }
        self.empty_assignment.reset();
        turn.push(Change::Subscribed { by_group });
        Ok(())
    }

    /// Offsets must be given in the order in which they were taken from the queues.
    pub(crate) fn commit(&mut self, offsets: Vec<Offset>, committer: Committer, now: Instant) {
        self.commits.submit(offsets, committer, &self.member, now);
    }

    /// The application no longer waits for that commit, which is made all the same.
    pub(crate) fn forget(&mut self, ticket: Ticket) {
        self.commits.forget(ticket);
    }

    /// Takes in what the group is known to have, for committing again.
    pub(crate) fn handle_renewals(&mut self, offsets: Vec<Offset>, now: Instant) {
        self.commits.renew(offsets, now);
    }

    /// Takes in, for each partition that is being worked on, the offset that holds it back.
    pub(crate) fn handle_unfinished(
        &mut self,
        unfinished: Vec<(Ownership, TopicPartition, i64)>,
        now: Instant,
    ) {
        self.poll_clock.handle_sample(unfinished, now);
    }

    pub(crate) fn handle_lookup(&mut self, result: Result<()>, turn: &mut Turn) {
        self.member.coordinator.end_lookup(result.is_err(), turn.now);
        let Err(error) = result else { return };
        if Recovery::of(&error) == Recovery::Fail {
            self.commits.fail_queued(&error);
            self.leaving = None;
        }
        self.member.handle_failure(None, error, turn);
    }

    /// Routes every answer of the coordinator. One that was asked under an earlier identity says
    /// nothing of membership, but it ends its request, and the offsets that it confirms are committed.
    pub(crate) fn handle_answer(
        &mut self,
        broker: i32,
        asked_under: Versioned<()>,
        answer: Answer,
        turn: &mut Turn,
    ) {
        let before = self.member.version;
        let is_current = before.accept(asked_under).is_some();
        let member = &mut self.member;
        match (answer, &mut self.protocol) {
            (Answer::Joined(reply), Some(Protocol::Classic(it))) => {
                it.handle_join(broker, reply, member, turn);
            }
            (Answer::Synced(reply), Some(Protocol::Classic(it))) => {
                let is_assigned = it.handle_sync(broker, reply, member, turn);
                if is_assigned {
                    self.commits.hurry();
                }
            }
            (Answer::Heartbeat(sent, reply), Some(Protocol::Classic(it))) => {
                it.handle_heartbeat(broker, &sent, is_current, reply, member, turn);
            }
            (Answer::ConsumerHeartbeat(sent, reply), Some(Protocol::Consumer(it))) => {
                it.handle_heartbeat(broker, &sent, is_current, reply, member, turn);
                if member.version != before {
                    self.commits.hurry();
                }
            }
            (
                Answer::Described(DescribeFor::StandingAssignment, it),
                Some(Protocol::Classic(classic)),
            ) => {
                classic.handle_description(broker, is_current.then_some(it), member, turn);
            }
            (Answer::Described(_, it), _) => {
                self.empty_assignment.handle_answer(broker, is_current.then_some(it), member, turn);
            }
            (Answer::Left(result), _) => self.handle_left(broker, result, turn),
            (Answer::Offsets(found), _) => {
                let earlier = &self.earlier_commits;
                self.offset_fetcher.handle_answer(broker, found, earlier, member, turn);
            }
            (Answer::CommittedTopics(found), _) => {
                self.earlier_commits.handle_answer(broker, found, member, turn);
            }
            (Answer::Commit(results), protocol) => {
                let is_manual = matches!(protocol, None | Some(Protocol::Manual(_)));
                let refusal = self.commits.handle_answer(broker, results, is_manual, member, turn);
                match (refusal.filter(|_| is_current), protocol) {
                    (Some(error), Some(Protocol::Classic(it))) => {
                        it.handle_refusal(error, member, turn)
                    }
                    (Some(error), Some(Protocol::Consumer(it))) => {
                        it.handle_refusal(error, member, turn)
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    pub(crate) fn counters(&self) -> GroupCounters {
        self.member.counters
    }

    /// Why the latest request to the coordinator failed, if it did.
    pub(crate) fn last_failure(&self) -> Option<&Error> {
        self.member.coordinator.last_failure()
    }
}

impl Group {
    /// Starts all that can start. Returns the result of the close, once that is over.
    pub(crate) fn advance(&mut self, turn: &mut Turn) -> Option<Result<()>> {
        self.check_clocks(turn);
        self.commits.settle(&self.member, turn);
        if self.member.app.is_open {
            self.advance_ownership(turn);
            self.advance_leave(turn);
            // A consumer that assigns and seeks never needs its coordinator.
            let is_manual = matches!(self.protocol, Some(Protocol::Manual(_)));
            if !is_manual || self.offset_fetcher.is_needed() {
                self.earlier_commits.advance(&mut self.member, turn);
            }
            self.offset_fetcher.advance(&mut self.member, turn);
            self.commits.tick(&self.member, turn);
        } else if let Some(outcome) = self.advance_close(turn) {
            return Some(outcome);
        }
        // Commits wait during a join or sync, since the generation is about to change. A close
        // cannot wait, so it sends, and retries if it is refused.
        let is_in_round = matches!(&self.protocol, Some(Protocol::Classic(it)) if it.is_in_round());
        if !is_in_round || self.closing.is_some() {
            self.commits.send(&mut self.member, turn);
        }
        self.commits.settle(&self.member, turn);
        None
    }

    fn advance_ownership(&mut self, turn: &mut Turn) {
        self.advance_revocation(turn);
        // A member that is too slow stays out until the application is back.
        let may_join = !self.member.app.is_dormant
            && self.leaving.is_none()
            && (self.is_member() || !self.earlier_commits.delays_join());
        let (member, is_committing) = (&mut self.member, self.commits.is_in_flight());
        match &mut self.protocol {
            Some(Protocol::Manual(it)) => it.advance(member, turn),
            Some(Protocol::Classic(it)) if may_join => it.advance(is_committing, member, turn),
            Some(Protocol::Consumer(it)) if may_join => it.advance(member, turn),
            _ => {}
        }
        if self.member.topics.names().is_empty() && self.member.owned.is_empty() {
            self.leave("it subscribes to no topic", true, turn);
        }
        if let Some(protocol) = &self.protocol {
            let is_known_to_group = match protocol {
                Protocol::Manual(_) => None,
                Protocol::Classic(it) => Some(it.is_settled()),
                Protocol::Consumer(it) => Some(it.is_settled(&self.member)),
            };
            self.empty_assignment.advance(is_known_to_group, &mut self.member, turn);
        }
    }

    fn advance_revocation(&mut self, turn: &mut Turn) {
        let Member { revocation: Some(Revocation { handover, .. }), app, .. } = &mut self.member
        else {
            return;
        };
        let is_draining = !self.draining.is_empty();
        let Some(result) = handover.advance(is_draining, app, &mut self.commits, turn) else {
            return;
        };
        if let Err(error) = result {
            warn!(group = self.member.group(), %error, "the last commit before a revocation failed");
        }
        self.member.finish_revocation(turn);
    }

    fn is_member(&self) -> bool {
        match &self.protocol {
            Some(Protocol::Classic(it)) => it.has_begun(),
            Some(Protocol::Consumer(it)) => it.has_begun(),
            _ => false,
        }
    }

    /// Gives all partitions up if the application, or the coordinator, has been silent too long.
    fn check_clocks(&mut self, turn: &mut Turn) {
        if !self.is_member() {
            return;
        }
        let (settings, is_open) = (self.member.settings.clone(), self.member.app.is_open);
        if is_open && let Some(text) = self.poll_clock.check(&self.member, turn) {
            self.member.lose(LostReason::PollIntervalExceeded, text, turn);
            self.leave("max.poll.interval.ms passed", false, turn);
        } else if self.member.is_release_overdue(turn) {
            let limit = settings.max_poll_interval;
            let text =
                format!("a Revoking event was held for over max.poll.interval.ms ({limit:?})");
            self.member.lose(LostReason::RevocationTimedOut, text, turn);
            self.leave("it did not release its partitions in time", false, turn);
        } else if self.member.has_lease_ended(turn) {
            let limit = settings.session_timeout;
            let cause = self.last_failure().map(|it| format!("; last cause: {it}"));
            let text = format!(
                "the coordinator accepted no heartbeat within session.timeout.ms ({limit:?}){}",
                cause.unwrap_or_default()
            );
            self.member.lose(LostReason::SessionExpired, text, turn);
            match &mut self.protocol {
                Some(Protocol::Classic(it)) => {
                    it.start_over("its session expired", &mut self.member, turn);
                }
                Some(Protocol::Consumer(it)) => it.start_over(&mut self.member, turn),
                _ => {}
            }
        }
    }
}
