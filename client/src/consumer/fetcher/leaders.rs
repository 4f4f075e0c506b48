//! Following each partition's leader through metadata, and through faults.

use std::sync::Arc;
use std::time::Duration;

use ottla_codec::ResponseError;
use tokio::time::Instant;

use super::cursor::Stage;
use super::{Fetcher, Turn};
use crate::base::cure::READ_RECORDS;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::TopicPartition;
use crate::cluster::{Recovery, Snapshot, TopicChange};
use crate::fetch::position::Ownership;

/// How long a leader is fetched from itself, after the follower that it chose has kept failing.
const FOLLOWER_REST: Duration = Duration::from_secs(30);

impl Fetcher {
    pub(crate) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn) {
        let old = std::mem::replace(&mut self.snapshot, snapshot);
        let mut affected = std::mem::take(&mut self.agenda.leaderless);
        if old.brokers != self.snapshot.brokers {
            affected.extend(self.cursors.keys());
        }
        for (topic, change) in self.snapshot.changes_since(&old) {
            let named = |index| TopicPartition::sharing(&topic, index);
            match change {
                TopicChange::Whole => {
                    affected.extend(self.by_name.range(named(0)..=named(i32::MAX)).map(|it| it.1));
                }
                TopicChange::Leaders(indexes) => {
                    affected.extend(indexes.iter().filter_map(|&it| self.by_name.get(&named(it))));
                }
            }
        }
        for id in affected {
            self.follow_leader(id, turn);
            self.agenda.to_review.push(id);
        }
    }

    pub(super) fn follow_leader(&mut self, id: Ownership, turn: &mut Turn) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let topic = self.snapshot.topics.get(&cursor.partition.topic);
        let refusal = topic.and_then(|topic| topic.error());
        // The heartbeat task decides which topic of that name the queue's position is in.
        let topic = topic.filter(|it| it.id.is_nil() || it.id == cursor.demand.topic_id);
        let partition = topic.and_then(|topic| topic.partition(cursor.partition.partition));
        let leader = partition.and_then(|it| it.leader);
        if leader.is_none_or(|it| !self.snapshot.brokers.contains_key(&it)) {
            // The metadata task looks after the topics that it was given by name, not a pattern's.
            self.agenda.needs_metadata = true;
            self.agenda.leaderless.insert(id);
        }
        let (Some(topic), Some(partition)) = (topic, partition) else {
            if cursor.leader.take().is_some() {
                cursor.enter(cursor.stage);
            }
            if let Some(error) = refusal.filter(|_| cursor.stage != Stage::Idle) {
                self.handle_fault(id, error, turn);
            }
            return;
        };
        let route = (topic.id, leader, partition.leader_epoch);
        if route == (cursor.topic_id, cursor.leader, cursor.leader_epoch) {
            return;
        }
        (cursor.topic_id, cursor.leader, cursor.leader_epoch) = route;
        (cursor.replica, cursor.retry_at) = (None, None);
        self.last_disruption = turn.now;
        match cursor.stage {
            Stage::Fetch(at) | Stage::CheckTail(at) => cursor.enter(Stage::Validate(at)),
            stage => cursor.enter(stage),
        }
    }

    /// Waits out a fault that may pass, and reports one that will not.
    pub(super) fn handle_fault(&mut self, id: Ownership, error: Error, turn: &mut Turn) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        tracing::debug!(partition = %cursor.partition, %error, "cannot read");
        // An outage of tiered storage gives this code, for as long as it lasts.
        let is_unexplained = error.code() == Some(ResponseError::UnknownServerError);
        let recovery = if is_unexplained { Recovery::Retry } else { Recovery::of(&error) };
        if is_unexplained && cursor.failures >= 4 && cursor.failures.is_power_of_two() {
            let (partition, failures) = (&cursor.partition, cursor.failures);
            tracing::warn!(%partition, %error, failures, "cannot read yet; see the broker's log");
        }
        let since = cursor.unknown_since.take().unwrap_or(turn.now);
        if error.kind() == ErrorKind::UnknownTopic {
            cursor.unknown_since = Some(since);
            // One broker that is starting up may be wrong, but not metadata too for this long.
            let topic = self.snapshot.topics.get(&cursor.partition.topic).and_then(|it| it.error());
            if turn.now >= since + self.settings.api_timeout
                && topic.is_some_and(|error| error.kind() == ErrorKind::UnknownTopic)
            {
                cursor.unknown_since = None;
                return self.halt(id, error.context("the topic no longer exists"), turn);
            }
        }
        // CORRUPT_MESSAGE is retriable for a producer. In a fetch it means damage on the disk.
        if recovery == Recovery::Fail || error.kind() == ErrorKind::Corrupt {
            return self.halt(id, error.asked_to(READ_RECORDS), turn);
        }
        self.agenda.needs_metadata |= recovery == Recovery::Rediscover;
        let has_follower_failed_again = cursor.replica.take().is_some() && cursor.failures > 0;
        cursor.enter(cursor.stage);
        cursor.failures = cursor.failures.saturating_add(1);
        let time = turn.now + self.settings.retry_backoff.delay(cursor.failures, &mut self.rng);
        cursor.retry_at = Some(time);
        self.agenda.timers.insert((time, id));
        self.agenda.to_review.push(id);
        self.last_disruption = turn.now;
        if has_follower_failed_again {
            self.avoid_followers(id, turn.now);
        }
    }

    /// Keeps our rack from a partition's leader for a while. Otherwise it would send us back to the
    /// same follower for as long as that is in sync.
    pub(super) fn avoid_followers(&mut self, id: Ownership, now: Instant) {
        if let Some(leader) = self.cursors.get(&id).and_then(|cursor| cursor.leader) {
            self.sources.entry(leader).or_default().rackless_until = Some(now + FOLLOWER_REST);
        }
    }
}
