//! The partitions that the member owns, and which topic of that name each one is in.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use uuid::Uuid;

use super::actions::{Change, Turn};
use crate::base::error::ErrorKind;
use crate::base::ids::TopicPartition;
use crate::cluster::Topic;
use crate::consumer::partition_queue::Grant;
use crate::consumer::types::{TopicHistory, TopicIds};
use crate::fetch::position::Ownership;
use crate::group::topics::SubscribedTopics;

#[derive(Default)]
pub(crate) struct OwnedPartitions {
    by_id: BTreeMap<Ownership, Owned>,
    by_name: BTreeMap<TopicPartition, Ownership>,
    last_id: u64,
    /// Each subscribed topic as the consumer found it when it subscribed.
    first_seen: BTreeMap<Arc<str>, FirstSeen>,
}

pub(crate) struct Owned {
    pub(super) partition: TopicPartition,
    pub(super) topic_ids: TopicIds,
    /// It was assigned by topic id, so a new topic of that name is not ours to read.
    is_pinned: bool,
}

struct FirstSeen {
    /// Nil if unknown.
    id: Uuid,
    /// Partitions from this index on are new to the group, so it owes all their records.
    old_partitions: usize,
}

impl OwnedPartitions {
    pub(super) fn get(&self, id: Ownership) -> Option<&Owned> {
        self.by_id.get(&id)
    }

    pub(super) fn contains(&self, partition: &TopicPartition) -> bool {
        self.by_name.contains_key(partition)
    }

    pub(super) fn len(&self) -> usize {
        self.by_id.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// In the order of their names.
    pub(super) fn iter(&self) -> impl Iterator<Item = (&TopicPartition, Ownership)> {
        self.by_name.iter().map(|(partition, id)| (partition, *id))
    }

    /// Adds those of `partitions` that are not owned yet. One that comes with a topic id stays in
    /// that topic.
    pub(super) fn add(
        &mut self,
        partitions: impl IntoIterator<Item = (TopicPartition, Option<Uuid>)>,
        topics: &SubscribedTopics,
        turn: &mut Turn,
    ) {
        let mut grants = Vec::new();
        for (partition, pinned) in partitions {
            if self.contains(&partition) {
                continue;
            }
            self.last_id += 1;
            let (ownership, history) = (Ownership(self.last_id), self.history(&partition));
            let current = pinned.or(topics.get(&partition.topic).map(|it| it.id));
            let topic_ids = TopicIds { current: current.unwrap_or_default(), former: Uuid::nil() };
            grants.push(Grant { ownership, partition: partition.clone(), topic_ids, history });
            self.by_name.insert(partition.clone(), ownership);
            self.by_id
                .insert(ownership, Owned { partition, topic_ids, is_pinned: pinned.is_some() });
        }
        if !grants.is_empty() {
            turn.push(Change::Assign(grants));
        }
    }

    pub(super) fn remove(&mut self, id: Ownership) {
        if let Some(owned) = self.by_id.remove(&id) {
            self.by_name.remove(&owned.partition);
        }
    }

    pub(super) fn clear(&mut self) {
        self.by_id.clear();
        self.by_name.clear();
    }

    /// Moves a topic's partitions to the id that it has now.
    pub(super) fn follow_topic_id(&mut self, topic: &Topic, turn: &mut Turn) {
        let named = |index| TopicPartition::sharing(&topic.name, index);
        for (_, &id) in self.by_name.range(named(0)..=named(i32::MAX)) {
            let Some(owned) = self.by_id.get_mut(&id) else { continue };
            let former = owned.topic_ids.current;
            if !owned.is_pinned && !topic.id.is_nil() && topic.id != former {
                owned.topic_ids = TopicIds { current: topic.id, former };
                turn.push(Change::TopicIds(id, owned.topic_ids));
            }
        }
    }

    /// Remembers the `added` topics of a new subscription as they are now.
    pub(super) fn note_subscription(
        &mut self,
        topics: &SubscribedTopics,
        added: &BTreeSet<Arc<str>>,
    ) {
        self.first_seen.retain(|name, _| topics.names().contains(name));
        for topic in added.iter().filter_map(|name| topics.get(name)) {
            // Nothing says that the partitions of a topic that we may not see yet are new.
            let is_hidden = topic.error().is_some_and(|it| it.kind() == ErrorKind::Authorization);
            let old_partitions = if is_hidden { usize::MAX } else { topic.partitions.len() };
            self.first_seen.insert(topic.name.clone(), FirstSeen { id: topic.id, old_partitions });
        }
    }

    /// The group had offsets in this topic before, so any partition without one is new to it.
    pub(super) fn note_earlier_commits(&mut self, topic: &str) {
        if let Some(first_seen) = self.first_seen.get_mut(topic) {
            first_seen.old_partitions = 0;
        }
    }

    pub(super) fn history(&self, partition: &TopicPartition) -> TopicHistory {
        let first_seen = self.first_seen.get(&partition.topic);
        let is_new = |topic: &FirstSeen| partition.partition as usize >= topic.old_partitions;
        TopicHistory {
            first_id: first_seen.map(|topic| topic.id),
            is_new_partition: first_seen.is_none_or(is_new),
        }
    }
}
