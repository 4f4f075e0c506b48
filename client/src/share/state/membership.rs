//! Membership of a share group. An assignment only says where to fetch, so nothing is handed over.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::ResponseError as E;
use ottla_codec::messages::ShareGroupHeartbeatResponse;
use tokio::time::Instant;
use tracing::{info, warn};

use super::fetcher::Assignment;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::machine::Retry;
use crate::cluster::{Recovery, Snapshot};
use crate::group::coordinator::{Coordinator, Discovery};
use crate::group::subscription::Subscription;
use crate::group::topics::SubscribedTopics;
use crate::net::Broker;
use crate::share::settings::Settings;
use crate::share::types::PartitionId;

/// Where brokers keep the state of share groups.
pub(crate) const STATE_TOPIC: &str = "__share_group_state";
/// Each member gets a partition as soon as the group's state of it is stored. If that takes longer
/// than this, the cause is looked for, and after twice as long it is reported.
const PATIENCE: Duration = Duration::from_secs(7);
/// The replicas of [`STATE_TOPIC`] by default.
const STATE_REPLICAS: usize = 3;
/// The first wait between heartbeats while there is no assignment, and the least at any time.
const SOON: Duration = Duration::from_millis(100);
const LEAVE_EPOCH: i32 = -1;

pub(crate) type Turn = crate::base::machine::Turn<Action>;

pub(crate) enum Action {
    Discover(Discovery),
    Call(Broker, Heartbeat),
    Assign(Assignment),
    /// The coordinator has accepted a heartbeat.
    Joined,
    RefreshMetadata,
    /// Whether to keep [`STATE_TOPIC`] in the snapshot.
    WatchStateTopic(bool),
    Report(Error),
    Fail(Error),
}

impl From<Discovery> for Action {
    fn from(step: Discovery) -> Self {
        Self::Discover(step)
    }
}

#[derive(Clone)]
pub(crate) struct Heartbeat {
    pub(crate) epoch: i32,
    /// `None` if the coordinator has them.
    pub(crate) topics: Option<Arc<BTreeSet<Arc<str>>>>,
}

pub(crate) struct Membership {
    settings: Arc<Settings>,
    pub(crate) coordinator: Coordinator,
    topics: SubscribedTopics,
    seen_topics: u64,
    /// `None` while the coordinator is not known to have the member. At 0 it may.
    epoch: Option<i32>,
    confirmed_topics: Option<Arc<BTreeSet<Arc<str>>>>,
    assigned: Vec<PartitionId>,
    /// Those of them whose topics' names are known.
    named: Assignment,
    /// Since when it has been a member with topics and without a partition.
    empty_since: Option<Instant>,
    is_in_flight: bool,
    next_heartbeat: Instant,
    retry: Retry,
}

impl Membership {
    pub(crate) fn new(
        settings: Arc<Settings>,
        rng: &mut fastrand::Rng,
        snapshot: Arc<Snapshot>,
        now: Instant,
    ) -> Self {
        let mut retry = || Retry::new(settings.retry_backoff, rng);
        Self {
            coordinator: Coordinator::new(Some(settings.group_id.clone()), retry()),
            retry: retry(),
            topics: SubscribedTopics::new(snapshot),
            seen_topics: 0,
            epoch: None,
            confirmed_topics: None,
            assigned: Vec::new(),
            named: Assignment::default(),
            empty_since: None,
            is_in_flight: false,
            next_heartbeat: now,
            settings,
        }
    }

    pub(crate) fn subscribe(&mut self, subscription: Subscription) {
        self.topics.replace(subscription);
    }

    pub(crate) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn) {
        let Some(news) = self.topics.handle_snapshot(snapshot) else { return };
        if news.needs_refresh {
            turn.push(Action::RefreshMetadata);
        }
        turn.actions.extend(news.refusal.map(Action::Report));
    }

    pub(crate) fn handle_lookup(&mut self, result: Result<()>, turn: &mut Turn) {
        self.coordinator.end_lookup(result.is_err(), turn.now);
        if let Err(error) = result {
            self.handle_failure(None, error, turn);
        }
    }

    pub(crate) fn handle_heartbeat(
        &mut self,
        broker: i32,
        sent: Heartbeat,
        reply: Result<ShareGroupHeartbeatResponse>,
        turn: &mut Turn,
    ) {
        self.is_in_flight = false;
        if sent.epoch == LEAVE_EPOCH {
            // If it has failed, the coordinator drops the member after its session timeout.
            return;
        }
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                self.confirmed_topics = None;
                self.retry.fail(turn.now);
                return match error.code() {
                    Some(E::UnknownMemberId | E::FencedMemberEpoch | E::GroupIdNotFound)
                        if sent.epoch > 0 =>
                    {
                        info!(group = &*self.settings.group_id, %error, "joining the share group again");
                        self.epoch = Some(0);
                    }
                    _ => self.handle_failure(Some(broker), error, turn),
                };
            }
        };
        self.retry.succeed();
        self.coordinator.note_success();
        self.epoch = Some(reply.member_epoch.max(0));
        // The assignment of a new epoch may have gone to a late copy of an earlier heartbeat. Naming
        // the topics asks for it again.
        if reply.member_epoch != sent.epoch && reply.assignment.is_none() {
            self.confirmed_topics = None;
        }
        self.confirmed_topics = sent.topics.or(self.confirmed_topics.take());
        turn.push(Action::Joined);
        if reply.assignment.is_some() || sent.epoch == 0 {
            let topics = reply.assignment.iter().flat_map(|it| &it.topic_partitions);
            self.assigned = topics
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic_id, index)))
                .collect();
        }
        self.name_partitions(turn);
        // The coordinator may know of a topic, or of a partition that was added, before we do.
        let is_new = |it: &TopicPartition| {
            self.topics.count(&it.topic).is_none_or(|count| it.partition() as usize >= count)
        };
        if self.named.len() < self.assigned.len() || self.named.values().any(is_new) {
            turn.push(Action::RefreshMetadata);
        }
        let interval = Duration::from_millis(reply.heartbeat_interval_ms.try_into().unwrap_or(0));
        // The first assignment is ready long before the next heartbeat is due.
        let waited = self.empty_since.map_or(interval, |since| turn.now - since);
        self.next_heartbeat = turn.now + interval.min(waited).max(SOON);
        self.explain_empty_assignment(turn);
    }

    /// `away_since` says since when the application has not read. Returns whether the member is out of
    /// its group.
    pub(crate) fn advance(
        &mut self,
        is_open: bool,
        away_since: Option<Instant>,
        turn: &mut Turn,
    ) -> bool {
        if self.topics.has_changed(&mut self.seen_topics) {
            self.name_partitions(turn);
        }
        let limit = self.settings.max_poll_interval;
        let is_stuck = away_since.is_some_and(|since| turn.has_reached(since + limit));
        if is_stuck {
            // Nothing says when the application is back.
            turn.has_reached(turn.now + 5 * SOON);
        }
        let names = self.topics.names().clone();
        if self.is_in_flight {
            return false;
        }
        if !is_open || is_stuck || names.is_empty() {
            if is_open && is_stuck && self.epoch.is_some() {
                warn!(
                    group = &*self.settings.group_id,
                    "the application has not read within max.poll.interval.ms ({limit:?}), so the \
                     member leaves its partitions to others until it does"
                );
            }
            return self.leave(turn);
        }
        let topics = Some(names).filter(|names| self.confirmed_topics.as_ref() != Some(names));
        let is_due = topics.is_some() || turn.has_reached(self.next_heartbeat);
        if is_due
            && self.retry.is_due(turn)
            && let Some(broker) = self.coordinator.get(turn)
        {
            self.is_in_flight = true;
            turn.push(Action::Call(
                broker,
                Heartbeat { epoch: *self.epoch.get_or_insert(0), topics },
            ));
        }
        false
    }

    fn leave(&mut self, turn: &mut Turn) -> bool {
        if self.epoch.take().is_none() {
            return true;
        }
        self.assigned.clear();
        self.confirmed_topics = None;
        self.name_partitions(turn);
        let Some(broker) = self.coordinator.get(turn) else { return true };
        self.is_in_flight = true;
        turn.push(Action::Call(broker, Heartbeat { epoch: LEAVE_EPOCH, topics: None }));
        false
    }

    fn handle_failure(&mut self, broker: Option<i32>, error: Error, turn: &mut Turn) {
        self.coordinator.note_failure(broker, &error, turn);
        if Recovery::of(&error) != Recovery::Fail {
            return;
        }
        let group = &self.settings.group_id;
        turn.push(match (error.code(), error.kind()) {
            (Some(E::GroupIdNotFound), _) => {
                Action::Fail(error.context(format!("{group:?} is the id of another kind of group")))
            }
            (_, ErrorKind::Unsupported) => Action::Fail(error),
            _ => Action::Report(error.context(format!("cannot join the share group {group:?}"))),
        });
    }

    fn name_partitions(&mut self, turn: &mut Turn) {
        let topics = self.topics.names().iter().filter_map(|name| self.topics.get(name));
        let names = BTreeMap::from_iter(
            topics.filter(|it| !it.partitions.is_empty()).map(|it| (it.id, &it.name)),
        );
        let name = |&(id, index): &PartitionId| {
            Some(((id, index), TopicPartition::sharing(names.get(&id)?, index)))
        };
        let named = BTreeMap::from_iter(self.assigned.iter().filter_map(name));
        if self.epoch.is_some_and(|epoch| epoch > 0)
            && self.assigned.is_empty()
            && !names.is_empty()
        {
            self.empty_since.get_or_insert(turn.now);
        } else if self.empty_since.take().is_some() {
            turn.push(Action::WatchStateTopic(false));
        }
        if named != *self.named {
            let partitions = Vec::from_iter(named.values());
            info!(
                group = &*self.settings.group_id,
                count = partitions.len(),
                "the share group has assigned partitions"
            );
            tracing::debug!(?partitions);
            self.named = Arc::new(named);
            turn.push(Action::Assign(self.named.clone()));
        }
    }

    fn explain_empty_assignment(&mut self, turn: &mut Turn) {
        let Some(since) = self.empty_since.filter(|&since| since + PATIENCE <= turn.now) else {
            return;
        };
        turn.push(Action::WatchStateTopic(true));
        let Some(topic) = self.topics.get(STATE_TOPIC).filter(|_| since + 2 * PATIENCE <= turn.now)
        else {
            return;
        };
        self.empty_since = Some(turn.now);
        let advice = "Check that the cluster has as many brokers as \
                      share.coordinator.state.topic.replication.factor (3) and \
                      share.coordinator.state.topic.min.isr (2)";
        let is_missing = topic.error().is_some_and(|error| error.kind() == ErrorKind::UnknownTopic);
        // Brokers that are enough for it may only be slow, which must not end a handler.
        if is_missing && self.topics.broker_count() < STATE_REPLICAS {
            let message = format!(
                "the share group gets no partition, because the brokers have not made {STATE_TOPIC}. {advice}"
            );
            turn.push(Action::Report(Error::new(ErrorKind::Broker, message)));
        } else {
            let group = &*self.settings.group_id;
            warn!(
                group,
                "the member has no partition yet. The brokers may be unable to write {STATE_TOPIC}. {advice}"
            );
        }
    }
}
