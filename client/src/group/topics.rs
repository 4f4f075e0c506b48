//! The subscription, and the topics that it comes to on this cluster.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::subscription::{Selection, Subscription};
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::TopicPartition;
use crate::cluster::{Snapshot, Topic, TopicChange};

/// With the backoff between refreshes, these span about ten seconds.
const RECHECKS: u8 = 12;

/// What a new snapshot means for a member.
pub(crate) struct TopicNews {
    /// The topics that have come or gone, or have another id or number of partitions.
    pub(crate) changed: Vec<Arc<str>>,
    pub(crate) needs_refresh: bool,
    /// We may not see a subscribed topic. A group assigns none of it, so no partition would say so.
    pub(crate) refusal: Option<Error>,
}

pub(crate) struct SubscribedTopics {
    subscription: Option<Subscription>,
    snapshot: Arc<Snapshot>,
    names: Arc<BTreeSet<Arc<str>>>,
    /// Rises with each new subscription, and each change to a topic other than to its leaders.
    version: u64,
    /// How often to ask again, since a topic has left the pattern: a broker that lags may omit it.
    rechecks: u8,
    /// That the pattern matches nothing.
    has_warned: bool,
}

impl SubscribedTopics {
    pub(crate) fn new(snapshot: Arc<Snapshot>) -> Self {
        let (subscription, names) = (None, Arc::default());
        Self { subscription, snapshot, names, version: 1, rechecks: 0, has_warned: false }
    }

    /// It is the same `Arc` for as long as the names are the same.
    pub(crate) fn names(&self) -> &Arc<BTreeSet<Arc<str>>> {
        &self.names
    }

    pub(crate) fn broker_count(&self) -> usize {
        self.snapshot.brokers.len()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Topic> {
        self.snapshot.topics.get(name).map(|topic| &**topic)
    }

    /// `None` until a broker has answered for that topic.
    pub(crate) fn count(&self, name: &str) -> Option<usize> {
        Some(self.get(name)?.partitions.len())
    }

    /// Whether anything may have changed since the caller last asked.
    pub(crate) fn has_changed(&self, seen: &mut u64) -> bool {
        std::mem::replace(seen, self.version) != self.version
    }

    /// What a manual assignment comes to.
    pub(crate) fn partitions(&self) -> BTreeSet<TopicPartition> {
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

    /// Whether a topic that the subscription names does not exist yet, or one that has left its
    /// pattern may be back.
    pub(crate) fn awaits_topic(&self) -> bool {
        self.rechecks > 0 || self.names.iter().any(|name| self.count(name).unwrap_or(0) == 0)
    }

    /// Returns the topics that this adds.
    pub(crate) fn replace(&mut self, subscription: Subscription) -> BTreeSet<Arc<str>> {
        let before = self.names.clone();
        (self.subscription, self.has_warned) = (Some(subscription), false);
        self.resolve();
        self.names.difference(&before).cloned().collect()
    }

    /// `None` if it is the snapshot that was given last.
    pub(crate) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>) -> Option<TopicNews> {
        if Arc::ptr_eq(&self.snapshot, &snapshot) {
            return None;
        }
        let old = std::mem::replace(&mut self.snapshot, snapshot);
        let changes = self.snapshot.changes_since(&old).into_iter();
        let changed: Vec<_> =
            changes.filter(|(_, how)| *how == TopicChange::Whole).map(|(name, _)| name).collect();
        if !changed.is_empty() || old.has_all_topics != self.snapshot.has_all_topics {
            let before = self.names.clone();
            self.resolve();
            if !before.is_subset(&self.names) {
                self.rechecks = RECHECKS;
            }
        }
        let needs_refresh = self.rechecks > 0 && self.snapshot.last_failure.is_none();
        self.rechecks -=
            u8::from(needs_refresh && self.snapshot.full_refreshes > old.full_refreshes);
        let unseen = self.names.iter().filter_map(|it| self.get(it));
        let mut errors = unseen.filter(|it| it.partitions.is_empty()).filter_map(Topic::error);
        let refusal = errors.find(|error| error.kind() == ErrorKind::Authorization);
        Some(TopicNews { changed, needs_refresh, refusal })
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
                let topics = Vec::from_iter(topics.map(|it| &it.name));
                let matched = topics.iter().copied().filter(|it| pattern.is_match(it));
                let names = BTreeSet::from_iter(matched.cloned());
                if !std::mem::replace(&mut self.has_warned, names.is_empty()) && names.is_empty() {
                    tracing::warn!("{}", pattern.explain_miss(topics.iter().map(|it| &***it)));
                }
                names
            }
        };
        if names != *self.names {
            self.names = Arc::new(names);
        }
    }
}
