//! Which partitions the consumer owns, and all else that it has to say to its coordinator.
//!
//! One of `manual`, `classic` and `incremental` turns the `topics` into owned partitions. They
//! share a `Member`, whose `handover` gives partitions up. `commits` writes offsets and `placing`
//! reads them, `earlier_commits` tells a new group from an old one, `clocks` notices a slow
//! application, and `departure` leaves and closes.

mod classic;
mod clocks;
mod commits;
mod coordinator;
mod departure;
mod earlier_commits;
mod handover;
mod incremental;
mod manual;
mod member;
mod placing;
mod standing_assignment;
mod topics;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ottla_codec::messages::{ConsumerGroupHeartbeatResponse, JoinGroupResponse};
use tokio::sync::oneshot;
use tokio::time::Instant;
use uuid::Uuid;

use self::classic::Classic;
pub(crate) use self::classic::{Beat, Join, Sync};
use self::clocks::PollClock;
pub(crate) use self::commits::RENEW_EVERY;
pub(crate) use self::departure::Farewell;
use self::departure::{Closing, Departure};
use self::earlier_commits::EarlierCommits;
use self::incremental::Incremental;
pub(crate) use self::incremental::Report;
use self::manual::Manual;
use self::member::Member;
use self::placing::Placing;
pub(crate) use self::standing_assignment::AssignedCounts;
pub(crate) use self::topics::{Selection, Subscription};
use super::inbox::Offset;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::{GroupMetadata, OffsetAndMetadata};
use crate::cluster::{Recovery, Snapshot};
use crate::consumer::events::LostReason;
use crate::consumer::settings::{GroupProtocol, Settings};
use crate::net::Broker;

/// Where a command's result goes.
pub(crate) type Reply = oneshot::Sender<Result<()>>;

pub(crate) enum Command {
    Subscribe(Subscription, Reply),
    Commit(Vec<Offset>, Reply),
}

pub(crate) enum Action {
    FindCoordinator(Arc<str>),
    Call(Broker, Call),
    /// Drops the join or sync that is out. No answer follows.
    AbandonRound,
    /// Keeps these topics in the snapshot, in place of those named before.
    Watch(Vec<Arc<str>>),
    RefreshMetadata,
}

/// A request to the coordinator.
pub(crate) enum Call {
    Join(Join),
    Sync(Sync),
    Heartbeat(Beat),
    /// Asks what the members of a classic group hold, in this generation.
    Describe(i32),
    Report(Report),
    Leave(Farewell),
    Commit(Arc<GroupMetadata>, Vec<Offset>),
    Committed(Vec<TopicPartition>, BTreeMap<Arc<str>, Uuid>),
    /// Asks in which topics the group has any offset.
    CommittedTopics,
}

pub(crate) enum Answer {
    Joined(Result<JoinGroupResponse>),
    Synced(Result<Vec<TopicPartition>>),
    Heartbeat(Beat, Result<()>),
    Described(i32, Result<Option<AssignedCounts>>),
    Reported(Report, Result<ConsumerGroupHeartbeatResponse>),
    Left(Result<()>),
    Commit(Arc<GroupMetadata>, Result<Vec<Result<()>>>),
    Committed(Result<Vec<Result<Option<OffsetAndMetadata>>>>),
    CommittedTopics(Result<BTreeSet<String>>),
}

pub(crate) type Turn<'a> = super::turn::Turn<'a, Action>;

pub(crate) struct Group {
    member: Member,
    /// The first subscription or assignment chooses it.
    protocol: Option<Protocol>,
    placing: Placing,
    earlier_commits: EarlierCommits,
    clock: PollClock,
    departure: Option<Departure>,
    closing: Option<Closing>,
}

enum Protocol {
    Manual(Manual),
    Classic(Classic),
    Incremental(Incremental),
}

impl Group {
    pub(crate) fn new(
        settings: Arc<Settings>,
        mut rng: fastrand::Rng,
        snapshot: Arc<Snapshot>,
        now: Instant,
    ) -> Self {
        Self {
            placing: Placing::new(&settings, &mut rng),
            earlier_commits: EarlierCommits::new(&settings, &mut rng),
            member: Member::new(settings, rng, snapshot, now),
            protocol: None,
            clock: PollClock::default(),
            departure: None,
            closing: None,
        }
    }

    /// Returns the result of the close, once that is over.
    pub(crate) fn advance(&mut self, turn: &mut Turn<'_>) -> Option<Result<()>> {
        let mut subscribers = Vec::new();
        for command in std::mem::take(&mut turn.inbox.commands) {
            match command {
                Command::Subscribe(new, reply) => {
                    subscribers.push((reply, self.subscribe(new, turn)))
                }
                Command::Commit(offsets, reply) => {
                    let deadline = turn.now + self.member.settings.api_timeout;
                    self.member.commits.submit(offsets, Some(reply), deadline);
                    self.member.commits.renew_if_due(turn);
                }
            }
        }
        self.check_clocks(turn);
        self.member.commits.settle(turn);
        if turn.inbox.check_open().is_ok() {
            self.advance_ownership(turn);
            self.advance_departure(turn);
            // A consumer that assigns and seeks never needs its coordinator.
            if !matches!(self.protocol, Some(Protocol::Manual(_)))
                || !turn.inbox.unplaced.is_empty()
            {
                self.earlier_commits.advance(&mut self.member.coordinator, turn);
            }
            self.placing.advance(&mut self.member, turn);
            self.member.commits.tick(turn);
        } else if let Some(outcome) = self.advance_close(turn) {
            return Some(outcome);
        }
        // Only now that their old topics have stopped, as a stream yields records without the lock.
        subscribers.into_iter().for_each(|(reply, result)| drop(reply.send(result)));
        // A commit that overlaps a join may name the wrong generation. A close risks the retry.
        let is_in_round = matches!(&self.protocol, Some(Protocol::Classic(it)) if it.is_in_round());
        if !is_in_round || self.closing.is_some() {
            self.member.commits.send(&mut self.member.coordinator, turn);
        }
        self.member.commits.settle(turn);
        None
    }

    pub(crate) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn<'_>) {
        self.member.topics.handle_snapshot(snapshot, turn);
    }

    pub(crate) fn handle_coordinator(&mut self, found: Result<Broker>, turn: &mut Turn<'_>) {
        let Some(error) = self.member.coordinator.handle_found(found, turn) else { return };
        if Recovery::of(&error) == Recovery::Fail {
            self.member.commits.fail_queued(&error);
            self.departure = None;
        }
        self.member.handle_failure(None, error, turn);
    }

    pub(crate) fn handle_answer(&mut self, broker: i32, answer: Answer, turn: &mut Turn<'_>) {
        let member = &mut self.member;
        match (answer, &mut self.protocol) {
            (Answer::Joined(reply), Some(Protocol::Classic(it))) => {
                it.handle_join(broker, reply, member, turn);
            }
            (Answer::Synced(reply), Some(Protocol::Classic(it))) => {
                it.handle_sync(broker, reply, member, turn);
            }
            (Answer::Heartbeat(beat, reply), Some(Protocol::Classic(it))) => {
                it.handle_heartbeat(broker, &beat, reply, member, turn);
            }
            (Answer::Described(generation, answer), Some(Protocol::Classic(it))) => {
                it.handle_description(broker, generation, answer, member, turn);
            }
            (Answer::Reported(report, reply), Some(Protocol::Incremental(it))) => {
                it.handle_reply(broker, &report, reply, member, turn);
            }
            (Answer::Left(result), _) => self.handle_left(broker, result, turn),
            (Answer::Committed(found), _) => {
                self.placing.handle_answer(broker, found, &self.earlier_commits, member, turn);
            }
            (Answer::CommittedTopics(found), _) => {
                self.earlier_commits.handle_answer(broker, found, &mut member.coordinator, turn);
            }
            (Answer::Commit(sender, results), protocol) => {
                let is_member =
                    matches!(protocol, Some(Protocol::Classic(_) | Protocol::Incremental(_)));
                let Member { commits, coordinator, .. } = member;
                let refusal = commits.handle_answer(broker, results, is_member, coordinator, turn);
                let refusal = refusal.filter(|_| turn.inbox.identity.as_ref() == Some(&sender));
                match (refusal, protocol) {
                    (Some(error), Some(Protocol::Classic(it))) => {
                        it.handle_refusal(error, member, turn)
                    }
                    (Some(error), Some(Protocol::Incremental(it))) => {
                        it.handle_refusal(error, member, turn);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn subscribe(&mut self, subscription: Subscription, turn: &mut Turn<'_>) -> Result<()> {
        turn.inbox.check_open()?;
        if !self.is_member() && !turn.inbox.dormant {
            // Time spent outside the group held nobody up.
            turn.inbox.away_since = turn.inbox.away_since.and(Some(turn.now));
        }
        let member = &mut self.member;
        let protocol = self.protocol.get_or_insert_with(|| match member.settings.protocol {
            _ if !subscription.by_group => Protocol::Manual(Manual::default()),
            GroupProtocol::Classic => Protocol::Classic(Classic::new(member, turn.now)),
            GroupProtocol::Consumer => Protocol::Incremental(Incremental::new(member, turn.now)),
        });
        if subscription.by_group == matches!(protocol, Protocol::Manual(_)) {
            let message = "one consumer cannot both subscribe and assign: build another";
            return Err(Error::new(ErrorKind::InvalidState, message));
        }
        let is_pattern = matches!(subscription.selection, Selection::Pattern(_));
        let added = member.topics.replace(subscription, turn);
        if member.settings.auto_offset_reset.is_none() && member.settings.group_id.is_some() {
            self.earlier_commits.ask_about(added, is_pattern);
        }
        Ok(())
    }

    fn advance_ownership(&mut self, turn: &mut Turn<'_>) {
        loop {
            self.member.advance_handover(turn);
            let was_handing_over = self.member.is_handing_over();
            // A member that is too slow stays out until the application is back.
            let may_join = !turn.inbox.dormant
                && self.departure.is_none()
                && (self.is_member() || !self.earlier_commits.delays_join());
            let member = &mut self.member;
            match &mut self.protocol {
                Some(Protocol::Manual(it)) => it.advance(member, turn),
                Some(Protocol::Classic(it)) if may_join => it.advance(member, turn),
                Some(Protocol::Incremental(it)) if may_join => it.advance(member, turn),
                _ => {}
            }
            if was_handing_over || !self.member.is_handing_over() {
                break;
            }
        }
        if self.member.topics.names().is_empty() && !turn.inbox.owns_any() {
            self.leave("it subscribes to no topic", true, turn);
        }
        // What has just begun has its own clocks.
        self.check_clocks(turn);
    }

    fn is_member(&self) -> bool {
        match &self.protocol {
            Some(Protocol::Classic(it)) => it.has_begun(),
            Some(Protocol::Incremental(it)) => it.has_begun(),
            _ => false,
        }
    }

    fn check_clocks(&mut self, turn: &mut Turn<'_>) {
        if !self.is_member() {
            return;
        }
        let settings = self.member.settings.clone();
        let is_open = turn.inbox.check_open().is_ok();
        if is_open && let Some(text) = self.clock.check(&settings, turn) {
            self.member.lose(LostReason::PollIntervalExceeded, text, turn);
            self.leave("max.poll.interval.ms passed", false, turn);
        } else if is_open && self.member.is_release_overdue(turn) {
            let limit = settings.max_poll_interval;
            let text =
                format!("a Revoking event was held for over max.poll.interval.ms ({limit:?})");
            self.member.lose(LostReason::RevocationTimedOut, text, turn);
            self.leave("it did not release its partitions in time", false, turn);
        } else if turn.inbox.lease().is_some_and(|lease| turn.has_reached(lease)) {
            let limit = settings.session_timeout;
            let cause = turn.inbox.last_failure.as_ref().map(|it| format!("; last cause: {it}"));
            let text = format!(
                "the coordinator accepted no heartbeat within session.timeout.ms ({limit:?}){}",
                cause.unwrap_or_default()
            );
            self.member.lose(LostReason::SessionExpired, text, turn);
            match &mut self.protocol {
                Some(Protocol::Classic(it)) => it.start_over("its session expired", turn),
                Some(Protocol::Incremental(it)) => it.start_over(turn),
                _ => {}
            }
        } else {
            return;
        }
        // The rest of this turn may be over, and there is a group to rejoin.
        turn.inbox.signals.group = true;
    }
}
