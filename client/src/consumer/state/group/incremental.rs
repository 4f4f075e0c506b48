//! Membership under KIP-848: heartbeats bring a target, and report what the member holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::ResponseError as E;
use ottla_codec::messages::ConsumerGroupHeartbeatResponse;
use tokio::time::Instant;
use uuid::Uuid;

use super::member::Member;
use super::{Action, Call, Farewell, Turn};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::cluster::{Recovery, Topic};
use crate::consumer::state::turn::Retry;

const JOIN: i32 = 0;
const LEAVE: i32 = -1;
/// A static member's partitions wait for it.
const LEAVE_FOR_NOW: i32 = -2;
const LEAST_INTERVAL: Duration = Duration::from_millis(10);
/// A heartbeat that we gave up on may still arrive, and take a new target to a closed connection.
/// The coordinator repeats the target only for a full heartbeat, so one in this many is.
const FULL_EVERY: u32 = 10;

/// A topic's id and a partition's index.
type Key = (Uuid, i32);
type Names = Arc<BTreeSet<Arc<str>>>;

/// A heartbeat. What has not changed since the last one is `None`.
#[derive(Clone)]
pub(crate) struct Report {
    pub(crate) member_id: Arc<str>,
    pub(crate) epoch: i32,
    pub(crate) is_full: bool,
    pub(crate) topics: Option<Names>,
    pub(crate) owned: Option<Vec<Key>>,
    life: u64,
    sent: Instant,
}

pub(super) struct Incremental {
    /// One for the consumer's whole life, so that a rejoin leaves no ghost.
    member_id: Arc<str>,
    epoch: i32,
    /// Rises whenever answers to earlier heartbeats stop counting.
    life: u64,
    has_begun: bool,
    /// All of it is kept, also what metadata cannot name yet: the broker does not send it again.
    target: BTreeSet<Key>,
    held: BTreeMap<Key, TopicPartition>,
    /// Whether `held` may differ from `target`.
    is_reconciling: bool,
    earlier_join: EarlierJoin,
    seen: u64,
    /// The topics that the coordinator has. `None` if any field is in doubt.
    reported: Option<Names>,
    heartbeats: u32,
    owes_report: bool,
    is_in_flight: bool,
    next_heartbeat: Instant,
    retry: Retry,
}

/// A coordinator refuses a static member's join while its instance id is held, even by itself. Many
/// also refuse any join of a member that they still have.
#[derive(Clone, Copy, PartialEq)]
enum EarlierJoin {
    None,
    MayStand,
    /// A leave is to end it. That fails if the instance id is another member's.
    Ending,
}

impl Incremental {
    pub(super) fn new(member: &mut Member, now: Instant) -> Self {
        // The length and the alphabet of a Kafka UUID.
        let id: String = std::iter::repeat_with(|| member.rng.alphanumeric()).take(22).collect();
        Self {
            member_id: id.into(),
            epoch: JOIN,
            life: 0,
            has_begun: false,
            target: BTreeSet::new(),
            held: BTreeMap::new(),
            is_reconciling: false,
            earlier_join: EarlierJoin::None,
            seen: 0,
            reported: None,
            heartbeats: 0,
            owes_report: false,
            is_in_flight: false,
            next_heartbeat: now,
            retry: member.new_retry(),
        }
    }

    /// Whether it has sent a heartbeat since it last left.
    pub(super) fn has_begun(&self) -> bool {
        self.has_begun
    }

    pub(super) fn advance(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        self.is_reconciling |= member.topics.has_changed(&mut self.seen);
        if self.is_reconciling && !member.is_handing_over() {
            self.reconcile(member, turn);
        }
        if self.epoch != JOIN || !member.topics.names().is_empty() {
            self.send(member, turn);
        }
    }

    pub(super) fn keep_alive(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        if self.epoch != JOIN {
            self.send(member, turn);
        }
    }

    fn reconcile(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        let names = member.topics.names().clone();
        let before = self.held.len();
        self.held.retain(|_, partition| turn.inbox.owns(partition));
        self.owes_report |= self.held.len() != before;
        // The successor of a deleted topic is ours only once it is assigned under its own id.
        let is_replaced = |key: &Key, partition: &TopicPartition| {
            member.topics.get(&partition.topic).is_some_and(|it| !it.id.is_nil() && it.id != key.0)
        };
        let kept =
            self.held.iter().filter(|(key, it)| self.target.contains(key) && !is_replaced(key, it));
        let kept: BTreeSet<_> = kept.map(|(_, it)| it).collect();
        let topics = names.iter().filter_map(|name| Some((member.topics.get(name)?.id, name)));
        let topics: BTreeMap<_, _> = topics.collect();
        let lacks_id = |topic: &Topic| topic.id.is_nil() && !topic.partitions.is_empty();
        if !self.target.is_empty()
            && names.iter().filter_map(|it| member.topics.get(it)).any(lacks_id)
        {
            let text =
                "group.protocol=consumer needs topic ids, and the brokers' metadata has none";
            return turn.inbox.fail(Error::new(ErrorKind::Unsupported, text));
        }
        if member.keep_only(|it| kept.contains(it) && names.contains(&it.topic), turn) {
            return;
        }
        let mut added = Vec::new();
        for key in &self.target {
            if let Some(name) = topics.get(&key.0).filter(|_| !self.held.contains_key(key)) {
                let partition = TopicPartition::sharing(name, key.1);
                // It may still be held under the id of a deleted topic.
                if !turn.inbox.owns(&partition) {
                    self.held.insert(*key, partition.clone());
                    added.push((partition, key.0));
                }
            }
        }
        self.owes_report |= !added.is_empty();
        added.sort_unstable();
        turn.inbox.assign(added.iter().map(|(partition, _)| partition.clone()));
        added.iter().for_each(|(partition, id)| turn.inbox.pin_topic_id(partition, *id));
        self.is_reconciling = false;
        if self.held.len() < self.target.len() {
            turn.actions.push(Action::RefreshMetadata);
        } else if self.epoch != JOIN {
            member.end_rebalance(self.epoch, turn);
        }
    }

    fn send(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        let topics = member.topics.names().clone();
        let has_new_topics = self.reported.as_ref().is_none_or(|it| !Arc::ptr_eq(it, &topics));
        let owes_report = self.owes_report && !member.is_handing_over();
        let is_due = has_new_topics || owes_report || turn.has_reached(self.next_heartbeat);
        if self.is_in_flight || !is_due || !self.retry.is_due(turn) {
            return;
        }
        let Some(broker) = member.coordinator.get(turn) else { return };
        if self.earlier_join == EarlierJoin::Ending {
            self.is_in_flight = true;
            let epoch = if member.settings.instance_id.is_some() { LEAVE_FOR_NOW } else { LEAVE };
            let leave = self.plain_report(epoch, turn.now);
            return turn.actions.push(Action::Call(broker, Call::Report(leave)));
        }
        if self.epoch == JOIN {
            member.begin_rebalance("it is joining the group", turn.now);
        }
        self.heartbeats = (self.heartbeats + 1) % FULL_EVERY;
        let is_full = self.reported.replace(topics.clone()).is_none() || self.heartbeats == 0;
        let report = Report {
            is_full,
            topics: (is_full || has_new_topics).then_some(topics),
            owned: (is_full || owes_report).then(|| self.held.keys().copied().collect()),
            ..self.plain_report(self.epoch, turn.now)
        };
        self.owes_report &= !owes_report;
        (self.is_in_flight, self.has_begun) = (true, true);
        turn.actions.push(Action::Call(broker, Call::Report(report)));
    }

    pub(super) fn handle_reply(
        &mut self,
        broker: i32,
        report: &Report,
        reply: Result<ConsumerGroupHeartbeatResponse>,
        member: &mut Member,
        turn: &mut Turn<'_>,
    ) {
        self.is_in_flight = false;
        let reply = match reply {
            Ok(_) if report.life != self.life => return,
            ended
                if report.epoch < JOIN
                    && ended.as_ref().err().is_none_or(|it| Recovery::of(it) == Recovery::Fail) =>
            {
                self.earlier_join = EarlierJoin::None;
                return;
            }
            Ok(reply) => reply,
            Err(error) if report.life != self.life => {
                return member.coordinator.note_failure(Some(broker), &error, turn);
            }
            Err(error) => {
                self.reported = None;
                self.retry.fail(turn.now);
                return self.handle_error(Some(broker), error, member, turn);
            }
        };
        self.retry.succeed();
        member.coordinator.note_success(turn);
        let asked = Duration::from_millis(reply.heartbeat_interval_ms.try_into().unwrap_or(0));
        let interval = asked.min(member.settings.session_timeout / 3).max(LEAST_INTERVAL);
        self.next_heartbeat = report.sent + interval;
        if let Some(id) = reply.member_id.as_deref().filter(|id| !id.is_empty()) {
            self.member_id = id.into();
        }
        if std::mem::replace(&mut self.epoch, reply.member_epoch) != reply.member_epoch {
            member.commits.hurry();
        }
        turn.inbox.set_identity(&self.member_id, self.epoch);
        turn.inbox.renew_lease(report.sent);
        let Some(assignment) = reply.assignment else { return };
        let target = assignment.topic_partitions.iter().flat_map(|topic| {
            topic.partitions.iter().filter(|it| **it >= 0).map(|&index| (topic.topic_id, index))
        });
        let target: BTreeSet<_> = target.collect();
        self.is_reconciling = true;
        if target != self.target {
            member.begin_rebalance("the coordinator has changed its assignment", turn.now);
            (self.target, self.owes_report) = (target, true);
        }
    }

    /// For a commit of the present epoch.
    pub(super) fn handle_refusal(
        &mut self,
        error: Error,
        member: &mut Member,
        turn: &mut Turn<'_>,
    ) {
        match error.code() {
            // The next heartbeat's answer has the new epoch.
            Some(E::StaleMemberEpoch | E::RebalanceInProgress) => self.next_heartbeat = turn.now,
            _ => self.handle_error(None, error, member, turn),
        }
    }

    fn handle_error(
        &mut self,
        broker: Option<i32>,
        error: Error,
        member: &mut Member,
        turn: &mut Turn<'_>,
    ) {
        match error.code() {
            Some(
                E::FencedMemberEpoch
                | E::UnknownMemberId
                | E::IllegalGeneration
                | E::GroupIdNotFound,
            ) if self.epoch != JOIN => {
                member.evicted(&error, turn);
                self.start_over(turn);
            }
            Some(E::FencedMemberEpoch) => self.earlier_join = EarlierJoin::Ending,
            Some(E::UnknownMemberId) => {}
            Some(E::UnreleasedInstanceId) if self.earlier_join == EarlierJoin::MayStand => {
                self.earlier_join = EarlierJoin::Ending;
            }
            _ => {
                // A join that fails may have been made all the same.
                if self.earlier_join == EarlierJoin::None {
                    self.earlier_join = EarlierJoin::MayStand;
                }
                member.handle_failure(broker, error, turn);
            }
        }
    }

    /// Joins again, owning nothing.
    pub(super) fn start_over(&mut self, turn: &mut Turn<'_>) {
        self.life += 1;
        self.earlier_join = EarlierJoin::MayStand;
        (self.epoch, self.reported, self.owes_report) = (JOIN, None, false);
        self.target.clear();
        self.held.clear();
        turn.inbox.set_identity(&self.member_id, -1);
    }

    pub(super) fn leave(&mut self, keeps_place: bool, turn: &mut Turn<'_>) -> Farewell {
        self.start_over(turn);
        self.has_begun = false;
        let epoch = if keeps_place { LEAVE_FOR_NOW } else { LEAVE };
        Farewell::Incremental(self.plain_report(epoch, turn.now))
    }

    fn plain_report(&self, epoch: i32, sent: Instant) -> Report {
        let (member_id, life) = (self.member_id.clone(), self.life);
        Report { member_id, epoch, is_full: false, topics: None, owned: None, life, sent }
    }
}
