//! The subscription, and the topics that it comes to on this cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use regex_lite::Regex;

use super::Turn;
use crate::base::error::ErrorKind;
use crate::base::ids::TopicPartition;
use crate::cluster::{Snapshot, Topic, TopicWatch};
use crate::consumer::state::position::FirstSeen;

/// With the backoff between refreshes, these span about ten seconds.
const RECHECKS: u8 = 12;

pub(crate) struct Subscription {
    pub(crate) selection: Selection,
    /// Whether a group shares the partitions out.
    pub(crate) by_group: bool,
    /// They keep the selection's topics in the snapshot.
    pub(crate) _watches: Vec<TopicWatch>,
}

pub(crate) enum Selection {
    Topics(BTreeSet<Arc<str>>),
    Pattern(Regex),
    Partitions(BTreeSet<TopicPartition>),
}

pub(super) struct Topics {
    subscription: Option<Subscription>,
    snapshot: Arc<Snapshot>,
    names: Arc<BTreeSet<Arc<str>>>,
    /// Rises with each new subscription or snapshot.
    version: u64,
    /// How often to ask again, since a topic has left the pattern: a broker that lags may omit it.
    rechecks: u8,
}

impl Topics {
    pub(super) fn new(snapshot: Arc<Snapshot>) -> Self {
        Self { subscription: None, snapshot, names: Arc::default(), version: 1, rechecks: 0 }
    }

    /// It is the same `Arc` for as long as the names are the same.
    pub(super) fn names(&self) -> &Arc<BTreeSet<Arc<str>>> {
        &self.names
    }

    pub(super) fn get(&self, name: &str) -> Option<&Topic> {
        self.snapshot.topics.get(name).map(|topic| &**topic)
    }

    /// `None` until a broker has answered for that topic.
    pub(super) fn count(&self, name: &str) -> Option<usize> {
        Some(self.get(name)?.partitions.len())
    }

    /// Whether anything may have changed since the caller last asked.
    pub(super) fn has_changed(&self, seen: &mut u64) -> bool {
        std::mem::replace(seen, self.version) != self.version
    }

    /// What a manual assignment comes to.
    pub(super) fn partitions(&self) -> BTreeSet<TopicPartition> {
        if let Some(Subscription { selection: Selection::Partitions(all), .. }) = &self.subscription
        {
            return all.clone();
        }
        let of_topic = |name: &Arc<str>| {
            let name = name.clone();
            (0..self.count(&name).unwrap_or(0) as i32)
                .map(move |it| TopicPartition::sharing(&name, it))
        };
        self.names.iter().flat_map(of_topic).collect()
    }

    /// Returns the topics that this adds.
    pub(super) fn replace(
        &mut self,
        subscription: Subscription,
        turn: &mut Turn<'_>,
    ) -> BTreeSet<Arc<str>> {
        if !subscription.by_group {
            turn.inbox.end_early_seeks();
        }
        let before = self.names.clone();
        self.subscription = Some(subscription);
        self.resolve();
        let first_seen = turn.inbox.first_seen.get_or_insert_default();
        first_seen.retain(|name, _| self.names.contains(name));
        let added: BTreeSet<_> = self.names.difference(&before).cloned().collect();
        for name in &added {
            let Some(topic) = self.get(name) else { continue };
            // Nothing says that the partitions of a topic that we may not see yet are new.
            let is_hidden = topic.error().is_some_and(|it| it.kind() == ErrorKind::Authorization);
            let old_partitions = if is_hidden { usize::MAX } else { topic.partitions.len() };
            first_seen.insert(name.clone(), FirstSeen { id: topic.id, old_partitions });
        }
        added
    }

    pub(super) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn<'_>) {
        if Arc::ptr_eq(&self.snapshot, &snapshot) {
            return;
        }
        self.snapshot = snapshot;
        let before = self.names.clone();
        self.resolve();
        if !Arc::ptr_eq(&before, &self.names) && !before.is_subset(&self.names) {
            self.rechecks = RECHECKS;
        }
        if self.rechecks > 0 && self.snapshot.last_failure.is_none() {
            self.rechecks -= 1;
            turn.actions.push(super::Action::RefreshMetadata);
        }
        let slots = turn.inbox.slots();
        let ids = slots.filter_map(|(id, it)| Some((id, self.get(&it.partition.topic)?.id)));
        for (id, topic_id) in ids.collect::<Vec<_>>() {
            turn.inbox.follow_topic_id(id, topic_id);
        }
        // A group assigns nothing of such a topic, so no partition would report it.
        let unseen = self.names.iter().filter_map(|it| self.get(it));
        let mut errors = unseen.filter(|it| it.partitions.is_empty()).filter_map(Topic::error);
        if let Some(refusal) = errors.find(|error| error.kind() == ErrorKind::Authorization) {
            turn.inbox.report(refusal);
        }
    }

    fn resolve(&mut self) {
        self.version += 1;
        let names: BTreeSet<_> = match self.subscription.as_ref().map(|it| &it.selection) {
            None => return,
            Some(Selection::Topics(names)) => names.clone(),
            Some(Selection::Partitions(all)) => all.iter().map(|it| it.topic.clone()).collect(),
            Some(Selection::Pattern(_)) if !self.snapshot.has_all_topics => return,
            Some(Selection::Pattern(pattern)) => {
                let exists = |topic: &Topic| {
                    let is_gone =
                        topic.error().is_some_and(|it| it.kind() == ErrorKind::UnknownTopic);
                    !is_gone && !topic.partitions.is_empty()
                };
                let topics = self.snapshot.topics.values().filter(|it| !it.internal && exists(it));
                topics.filter(|it| pattern.is_match(&it.name)).map(|it| it.name.clone()).collect()
            }
        };
        if names != *self.names {
            self.names = Arc::new(names);
        }
    }
}
