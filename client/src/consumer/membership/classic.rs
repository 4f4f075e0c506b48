//! Membership of a classic group: a round of join and sync for each generation, and heartbeats.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::ResponseError as E;
use ottla_codec::messages::JoinGroupResponse;
use tokio::time::Instant;

use super::actions::{
    Action, AssignedCounts, Call, ClassicHeartbeat, JoinGroup, LeaveGroup, SyncGroup, Turn,
};
use super::member::Member;
use super::standing_assignment::StandingAssignment;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::machine::Retry;
use crate::cluster::Recovery;
use crate::consumer::assignor::{Assignor, Roster};

/// A coordinator answers a first join at once, with an id that it then waits for.
const ID_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct ClassicProtocol {
    has_begun: bool,
    /// Why a join is needed.
    rejoin: Option<String>,
    round: Round,
    /// Whether a join has been sent since the member last learnt its generation.
    is_join_in_doubt: bool,
    /// Whether it has joined a generation whose sync has not succeeded.
    owes_sync: bool,
    /// Whether a join of this rebalance has been sent again for taking long.
    has_repeated_join: bool,
    retry: Retry,
    /// The topics of the latest join.
    topics: Arc<BTreeSet<Arc<str>>>,
    /// The latest assignment, and its generation.
    previous: (Vec<TopicPartition>, i32),
    /// For a member that may be the leader, the partition counts that the assignment rests on.
    counts: BTreeMap<Arc<str>, i32>,
    standing: StandingAssignment,
    seen: u64,
    next_heartbeat: Option<Instant>,
    heartbeat_retry: Retry,
}

enum Round {
    Over,
    Joining {
        since: Instant,
        reason: String,
    },
    /// The leader waits here for its members' topics.
    Joined {
        assignor: Arc<dyn Assignor>,
        roster: Option<Roster>,
    },
    Syncing {
        since: Instant,
    },
}

impl ClassicProtocol {
    pub(super) fn new(member: &mut Member, now: Instant) -> Self {
        Self {
            has_begun: false,
            rejoin: Some("it is new to the group".to_owned()),
            round: Round::Over,
            is_join_in_doubt: false,
            owes_sync: false,
            has_repeated_join: false,
            retry: member.new_retry(),
            topics: Arc::default(),
            previous: (Vec::new(), -1),
            counts: BTreeMap::new(),
            standing: StandingAssignment::new(member.new_retry()),
            seen: 0,
            next_heartbeat: Some(now),
            heartbeat_retry: member.new_retry(),
        }
    }

    /// Whether it has sent a join since it last left.
    pub(super) fn has_begun(&self) -> bool {
        self.has_begun
    }

    /// Whether it has the assignment for its present subscription.
    pub(super) fn is_settled(&self) -> bool {
        self.rejoin.is_none() && !self.is_in_round()
    }

    pub(super) fn is_in_round(&self) -> bool {
        !matches!(self.round, Round::Over)
    }

    /// Whether the coordinator is about to name us. Unless we leave under that id, it holds up the
    /// group's next round.
    pub(super) fn awaits_id(&self, member: &Member, turn: &mut Turn) -> bool {
        member.identity.member_id.is_empty()
            && member.identity.instance_id.is_none()
            && matches!(self.round, Round::Joining { since, .. } if !turn.has_reached(since + ID_PATIENCE))
    }

    /// No round starts while `is_committing`, since that commit names the present generation.
    pub(super) fn advance(&mut self, is_committing: bool, member: &mut Member, turn: &mut Turn) {
        if !self.is_in_round() {
            self.standing.advance(member, turn);
            self.notice_changes(member);
            self.start_round(is_committing, member, turn);
        }
        self.keep_alive(member, turn);
    }

    /// Keeps the member in its group until its last commit is through. The coordinator takes no
    /// commit until the leader has synced, so a round whose sync has failed is made again.
    pub(super) fn advance_close(
        &mut self,
        is_committing: bool,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        if self.owes_sync && !self.is_in_round() && !member.owned.is_empty() {
            self.start_round(is_committing, member, turn);
        }
        self.keep_alive(member, turn);
    }

    /// Finishes a round that has begun, and sends heartbeats.
    fn keep_alive(&mut self, member: &mut Member, turn: &mut Turn) {
        self.start_sync(member, turn);
        // They go on during a round, which can outlast the session while partitions are read.
        if !member.identity.member_id.is_empty()
            && (member.identity.generation >= 0 || self.is_in_round())
            && self.next_heartbeat.is_some_and(|time| turn.has_reached(time))
            && self.heartbeat_retry.is_due(turn)
            && let Some(broker) = member.coordinator.get(turn)
        {
            self.next_heartbeat = None;
            let heartbeat = ClassicHeartbeat {
                member: member.identity.clone(),
                is_in_round: self.is_in_round(),
                sent: turn.now,
            };
            member.call(broker, Call::Heartbeat(heartbeat), turn);
        }
    }

    fn notice_changes(&mut self, member: &Member) {
        if !member.topics.has_changed(&mut self.seen) || self.rejoin.is_some() {
            return;
        }
        let has_grown = |(name, count): &(&Arc<str>, &i32)| {
            member.topics.count(name).is_some_and(|now| now as i32 != **count)
        };
        if *member.topics.names() != self.topics {
            self.rejoin = Some("its subscription has changed".to_owned());
        } else if let Some((name, _)) = self.counts.iter().find(has_grown) {
            self.rejoin = Some(format!("the partitions of {name} have changed"));
        }
    }

    fn start_round(&mut self, is_committing: bool, member: &mut Member, turn: &mut Turn) {
        let Some(reason) = &self.rejoin else { return };
        let topics = member.topics.names().clone();
        if !topics.is_empty() {
            member.begin_rebalance(reason, turn.now);
        }
        let is_cooperative = member.settings.is_cooperative();
        if member.keep_only(|it| is_cooperative && topics.contains(&it.topic), turn)
            || topics.is_empty()
            || is_committing
            || !self.retry.is_due(turn)
        {
            return;
        }
        let Some(broker) = member.coordinator.get(turn) else { return };
        let reason = self.rejoin.take().unwrap_or_default();
        let owned = Vec::from_iter(member.owned.iter().map(|(partition, _)| partition.clone()));
        let join = JoinGroup {
            member: member.identity.clone(),
            topics: topics.iter().map(|name| name.to_string()).collect(),
            previous: self.previous.0.clone(),
            generation: if owned.is_empty() { self.previous.1 } else { member.identity.generation },
            owned,
            reason: reason.clone(),
        };
        self.round = Round::Joining { since: turn.now, reason };
        (self.topics, self.has_begun, self.is_join_in_doubt) = (topics, true, true);
        if member.identity.generation < 0 {
            self.postpone_heartbeat(member, turn.now);
        }
        turn.push(Action::RefreshMetadata);
        member.call(broker, Call::Join(join), turn);
    }

    pub(super) fn handle_join(
        &mut self,
        broker: i32,
        reply: Result<JoinGroupResponse>,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        let Round::Joining { reason, .. } = std::mem::replace(&mut self.round, Round::Over) else {
            return;
        };
        if let Ok(reply) = &reply
            && reply.error_code == E::MemberIdRequired.code()
            && member.identity.member_id.is_empty()
            && !reply.member_id.is_empty()
        {
            self.rejoin = Some(reason);
            return self.identify(&reply.member_id, -1, member, turn);
        }
        let joined = reply.and_then(|reply| {
            check_code(reply.error_code, None)?;
            let name = reply.protocol_name.as_deref().unwrap_or_default();
            let assignor = member.settings.assignors.iter().find(|it| it.name() == name);
            let unknown = || format!("the coordinator chose the assignor {name:?}, which we lack");
            let assignor = assignor.ok_or_else(|| Error::new(ErrorKind::Protocol, unknown()))?;
            Ok((assignor.clone(), reply))
        });
        let (assignor, reply) = match joined {
            Ok(joined) => joined,
            Err(error) => return self.fail_round(broker, reason, error, member, turn),
        };
        // Before KIP-814, a static leader that is back is not even told that it leads.
        let is_back =
            member.identity.instance_id.is_some() && *member.identity.member_id != *reply.member_id;
        let assigns = reply.leader == reply.member_id && !reply.skip_assignment;
        (self.standing.is_wanted, self.owes_sync) = (is_back && !assigns, true);
        self.identify(&reply.member_id, reply.generation_id, member, turn);
        let roster = (reply.leader == reply.member_id).then(|| {
            Roster::parse(reply.members.into_iter().map(|it| {
                (
                    it.member_id.to_string(),
                    it.group_instance_id.map(|id| id.to_string()),
                    it.metadata,
                )
            }))
        });
        self.counts = roster.iter().flat_map(Roster::topics).map(|it| (it.into(), 0)).collect();
        turn.push(Action::Watch(self.counts.keys().cloned().collect()));
        // A static leader that is back only watches the topics: the assignment stands (KIP-814).
        self.round = Round::Joined { assignor, roster: roster.filter(|_| !reply.skip_assignment) };
    }

    fn start_sync(&mut self, member: &mut Member, turn: &mut Turn) {
        let Round::Joined { assignor, roster } = &mut self.round else { return };
        for (name, count) in &mut self.counts {
            let Some(known) = member.topics.count(name) else { return };
            *count = known as i32;
        }
        let Some(broker) = member.coordinator.get(turn) else { return };
        let plan = roster.take().map(|roster| (roster, self.counts.clone()));
        let sync = SyncGroup { member: member.identity.clone(), assignor: assignor.clone(), plan };
        self.round = Round::Syncing { since: turn.now };
        member.call(broker, Call::Sync(sync), turn);
    }

    /// True if the member now has the assignment of a new generation.
    pub(super) fn handle_sync(
        &mut self,
        broker: i32,
        reply: Result<Vec<TopicPartition>>,
        member: &mut Member,
        turn: &mut Turn,
    ) -> bool {
        let Round::Syncing { since } = std::mem::replace(&mut self.round, Round::Over) else {
            return false;
        };
        let mut assigned = match reply {
            Ok(assigned) => assigned,
            Err(error) => {
                self.fail_round(broker, format!("its sync failed: {error}"), error, member, turn);
                return false;
            }
        };
        self.retry.succeed();
        (self.has_repeated_join, self.owes_sync) = (false, false);
        member.coordinator.note_success();
        member.renew_lease(since, turn);
        self.postpone_heartbeat(member, since);
        let topics = member.topics.names().clone();
        if !assigned.iter().all(|it| topics.contains(&it.topic)) {
            // A static member that is back gets its old partitions, whatever it asks for now.
            assigned.retain(|it| topics.contains(&it.topic));
            self.rejoin = Some("it was given a topic that it does not subscribe to".to_owned());
        }
        if member.keep_only(|it| assigned.binary_search(it).is_ok(), turn) {
            self.rejoin = Some("it has released partitions for other members".to_owned());
        }
        member.owned.add(assigned.iter().map(|it| (it.clone(), None)), &member.topics, turn);
        self.previous = (assigned, member.identity.generation);
        member.end_rebalance(turn.now);
        true
    }

    pub(super) fn handle_description(
        &mut self,
        broker: i32,
        answer: Option<Result<Option<AssignedCounts>>>,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        let Some(assigned) = self.standing.handle_answer(broker, answer, member, turn) else {
            return;
        };
        self.counts.extend(self.topics.iter().map(|name| (name.clone(), 0)));
        for (name, count) in &mut self.counts {
            // More may be assigned than our metadata shows yet.
            let known = member.topics.count(name).unwrap_or(0) as i32;
            *count = assigned.get(name).map_or(0, |&assigned| assigned.min(known));
        }
        // So that they are compared with the metadata at once.
        self.seen = 0;
    }

    fn fail_round(
        &mut self,
        broker: i32,
        reason: String,
        error: Error,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        self.rejoin = Some(reason);
        self.retry.fail(turn.now);
        member.coordinator.warn_if_lasting(self.retry.failures(), &error);
        self.handle_error(Some(broker), error, member, turn);
    }

    /// `is_current` says that the member's identity is the one that was `sent`.
    pub(super) fn handle_heartbeat(
        &mut self,
        broker: i32,
        sent: &ClassicHeartbeat,
        is_current: bool,
        reply: Result<()>,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        self.next_heartbeat = Some(sent.sent + member.settings.heartbeat_interval);
        let is_current = is_current && member.identity.generation >= 0;
        let error = reply.err();
        if error.as_ref().is_none_or(|it| it.code() == Some(E::RebalanceInProgress)) {
            self.heartbeat_retry.succeed();
            member.coordinator.note_success();
            if is_current {
                member.renew_lease(sent.sent, turn);
            }
            // If our join never arrived, the coordinator waits for it for as long as we send
            // heartbeats, and the whole group waits too. So a slow join is repeated once.
            let patience = member.settings.session_timeout.max(member.settings.request_timeout);
            if matches!(self.round, Round::Joining { since, .. } if since + patience <= sent.sent)
                && !std::mem::replace(&mut self.has_repeated_join, true)
            {
                self.abandon_round("its join went unanswered", turn);
            }
        }
        let Some(error) = error else { return };
        if Recovery::of(&error) != Recovery::Fail {
            self.next_heartbeat = Some(turn.now);
            self.heartbeat_retry.fail(turn.now);
            // A join to a coordinator that has died would wait out the whole rebalance timeout.
            if sent.is_in_round && Recovery::of(&error) == Recovery::Rediscover {
                self.abandon_round("its coordinator failed during a rebalance", turn);
            }
            member.handle_failure(Some(broker), error, turn);
        } else if is_current && !sent.is_in_round {
            self.handle_refusal(error, member, turn);
        } else if let Round::Joining { since, .. } | Round::Syncing { since } = self.round
            && since + member.settings.request_timeout <= sent.sent
            && error.code() == Some(E::UnknownMemberId)
        {
            // The coordinator would know the member if it were holding its join or sync.
            self.abandon_round("its request never reached the coordinator", turn);
        }
    }

    /// For a heartbeat or a commit of the present generation. In a round, its answers decide.
    pub(super) fn handle_refusal(&mut self, error: Error, member: &mut Member, turn: &mut Turn) {
        if !self.is_in_round() && !self.may_have_missed_generation(&error, member) {
            self.handle_error(None, error, member, turn);
        }
    }

    /// Whether ILLEGAL_GENERATION may only mean that our own join went through and its answer was
    /// lost. That join claimed our partitions, so they are kept until the next one tells.
    fn may_have_missed_generation(&self, error: &Error, member: &Member) -> bool {
        // A static member can be carried into a generation with no join, which proves nothing. And a
        // member that is revoking or closing will not join again soon enough to find out.
        let will_find_out =
            member.identity.instance_id.is_none() && !member.is_revoking() && member.app.is_open;
        self.is_join_in_doubt && error.code() == Some(E::IllegalGeneration) && will_find_out
    }

    fn handle_error(
        &mut self,
        broker: Option<i32>,
        error: Error,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        match error.code() {
            Some(E::RebalanceInProgress) => {
                let reason = "another member has joined, left or changed its subscription";
                self.rejoin.get_or_insert_with(|| reason.to_owned());
            }
            Some(E::IllegalGeneration | E::UnknownMemberId | E::GroupIdNotFound)
                if !member.identity.member_id.is_empty() =>
            {
                member.evicted(&error, turn);
                self.start_over("the coordinator had removed it", member, turn);
                if error.code() != Some(E::IllegalGeneration) {
                    self.identify("", -1, member, turn);
                }
            }
            _ => member.handle_failure(broker, error, turn),
        }
    }

    /// Joins again with no claims. It keeps its id, so that no ghost holds up the next round.
    pub(super) fn start_over(&mut self, reason: &str, member: &mut Member, turn: &mut Turn) {
        self.abandon_round(reason, turn);
        self.rejoin = Some(reason.to_owned());
        self.previous = (Vec::new(), -1);
        (self.standing.is_wanted, self.owes_sync) = (false, false);
        self.identify(&member.identity.member_id.clone(), -1, member, turn);
    }

    pub(super) fn leave(
        &mut self,
        why: &'static str,
        keeps_place: bool,
        member: &mut Member,
        turn: &mut Turn,
    ) -> Option<LeaveGroup> {
        let identity = member.identity.clone();
        self.start_over(&format!("it is back after it left, because {why}"), member, turn);
        self.has_begun = false;
        self.counts.clear();
        turn.push(Action::Watch(Vec::new()));
        if keeps_place || identity.member_id.is_empty() {
            return None;
        }
        self.identify("", -1, member, turn);
        Some(LeaveGroup::Classic(identity, why))
    }

    fn abandon_round(&mut self, reason: &str, turn: &mut Turn) {
        if self.is_in_round() {
            (self.round, self.rejoin) = (Round::Over, Some(reason.to_owned()));
            turn.push(Action::AbandonRound);
        }
    }

    fn postpone_heartbeat(&mut self, member: &Member, heard: Instant) {
        self.next_heartbeat =
            self.next_heartbeat.and(Some(heard + member.settings.heartbeat_interval));
    }

    fn identify(&mut self, id: &str, generation: i32, member: &mut Member, turn: &mut Turn) {
        self.is_join_in_doubt = false;
        member.identify(id, generation, turn);
    }
}
