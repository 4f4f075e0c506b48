//! The cluster as last seen, and what has changed in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::base::error::Error;
use crate::base::name_map::NameMap;
use crate::net::Broker;

/// The cluster as last seen.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) cluster_id: Option<Arc<str>>,
    pub(crate) controller: Option<i32>,
    pub(crate) brokers: BTreeMap<i32, Broker>,
    /// The watched topics that a broker has answered for. A topic that a refresh left as it was
    /// keeps its `Arc`, so readers can skip it by pointer.
    pub(crate) topics: NameMap<Arc<Topic>>,
    /// Whether the last full refresh asked for all topics.
    pub(crate) has_all_topics: bool,
    /// How many refreshes have covered all that is watched. A new snapshot alone does not show that
    /// [`Cluster::refresh`](super::Cluster::refresh) has been answered.
    pub(crate) full_refreshes: u64,
    /// How many others have covered each topic since the last of those.
    pub(super) partial_refreshes: NameMap<u64>,
    /// Why the latest refresh failed, if it did.
    pub(crate) last_failure: Option<Error>,
    /// Set if the metadata task has died or given up. No refresh will follow.
    pub(crate) fatal: Option<Error>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Topic {
    pub(crate) name: Arc<str>,
    /// Nil if the broker has no topic ids.
    pub(crate) id: Uuid,
    /// That of the deleted topic which had this name before, or nil.
    pub(super) former_id: Uuid,
    pub(crate) internal: bool,
    /// The code in the latest reply. An error leaves the partitions as they were, because a broker
    /// that is starting up calls real topics unknown.
    pub(crate) error_code: i16,
    /// By index. It is empty only if the topic has never been seen to exist.
    pub(crate) partitions: Vec<Partition>,
    /// Replies in a row that were older than what we know.
    pub(super) stale_replies: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Partition {
    pub(crate) leader: Option<i32>,
    /// -1 if the broker gave none that can be trusted.
    pub(crate) leader_epoch: i32,
}

/// How a topic differs between two snapshots.
#[derive(Debug, PartialEq)]
pub(crate) enum TopicChange {
    /// It has come or gone, or has another id, error or number of partitions.
    Whole,
    /// Only these partitions have another leader or leader epoch.
    Leaders(Vec<i32>),
}

impl Snapshot {
    /// The topics that differ from those in an `older` snapshot, by name. It reads neither the
    /// topics that the two share, nor their partitions.
    pub(crate) fn changes_since(&self, older: &Self) -> Vec<(Arc<str>, TopicChange)> {
        let changes = self.topics.unshared_names(&older.topics).into_iter().filter_map(|name| {
            let change = match (older.topics.get(name), self.topics.get(name)) {
                (Some(old), Some(new)) if Arc::ptr_eq(old, new) => return None,
                (Some(old), Some(new)) => new.change_since(old)?,
                _ => TopicChange::Whole,
            };
            Some((name.clone(), change))
        });
        changes.collect()
    }

    /// The full and the partial ones. It changes whenever a broker answers for a watched topic.
    pub(super) fn refreshes_of(&self, name: &str) -> (u64, u64) {
        (self.full_refreshes, self.partial_refreshes.get(name).copied().unwrap_or(0))
    }

    /// Drops a topic that is not kept fresh. In a list of all topics, each is.
    pub(super) fn forget(&mut self, name: &str) {
        self.partial_refreshes.remove(name);
        if !self.has_all_topics {
            self.topics.remove(name);
        }
    }
}

impl Topic {
    fn change_since(&self, old: &Self) -> Option<TopicChange> {
        let shape = |it: &Self| (it.id, it.error_code, it.partitions.len());
        if shape(self) != shape(old) {
            return Some(TopicChange::Whole);
        }
        let pairs = (0..).zip(self.partitions.iter().zip(&old.partitions));
        let moved = Vec::from_iter(pairs.filter(|(_, (a, b))| a != b).map(|(index, _)| index));
        (!moved.is_empty()).then_some(TopicChange::Leaders(moved))
    }

    pub(crate) fn error(&self) -> Option<Error> {
        let error = crate::base::error::check_code(self.error_code, None).err()?;
        Some(error.with_topic(self.name.clone()))
    }

    pub(crate) fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `edit` changes in the first of two topics.
    fn changes(edit: impl FnOnce(&mut Topic)) -> Vec<(Arc<str>, TopicChange)> {
        let old = Snapshot::of([Topic::healthy("a", 4), Topic::healthy("b", 4)]);
        let mut new = old.clone();
        let mut topic = Topic::clone(&old.topics["a"]);
        edit(&mut topic);
        new.topics.insert("a".into(), Arc::new(topic));
        new.changes_since(&old)
    }

    #[test]
    fn a_topic_with_the_same_leaders_has_not_changed() {
        assert_eq!(changes(|_| {}), []);
        assert_eq!(changes(|topic| topic.stale_replies = 1), []);
    }

    #[test]
    fn a_new_leader_or_epoch_names_only_its_partition() {
        let moved = changes(|topic| {
            topic.partitions[1].leader = None;
            topic.partitions[3].leader_epoch = 1;
        });
        assert_eq!(moved, [("a".into(), TopicChange::Leaders(vec![1, 3]))]);
    }

    #[test]
    fn another_id_error_or_size_changes_the_whole_topic() {
        let whole = [("a".into(), TopicChange::Whole)];
        assert_eq!(changes(|topic| topic.id = Uuid::from_u128(2)), whole);
        assert_eq!(changes(|topic| topic.error_code = 3), whole);
        assert_eq!(changes(|topic| topic.partitions.truncate(3)), whole);
    }

    #[test]
    fn topics_that_come_and_go_have_changed() {
        let [old, new] = ["gone", "come"].map(|name| Snapshot::of([Topic::healthy(name, 1)]));
        let expected = ["come", "gone"].map(|name| (name.into(), TopicChange::Whole));
        assert_eq!(new.changes_since(&old), expected);
    }
}
