//! What the application asks to read, and the checks on it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use regex_lite::Regex;
use tokio::time::Instant;

use super::shared::Shared;
use super::state::group::{Command, Selection, Subscription};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::{TopicPartition, check_topic_name};
use crate::base::settings::require;
use crate::cluster::TopicWatch;

/// A subscription or an assignment, not yet checked.
#[derive(Clone)]
pub(super) enum Wish {
    Topics { names: BTreeSet<Arc<str>>, by_group: bool },
    Pattern(String),
    Partitions(BTreeSet<TopicPartition>),
}

impl Wish {
    pub(super) fn subscribe(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::Topics { names: names(topics), by_group: true }
    }

    pub(super) fn assign_topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self::Topics { names: names(topics), by_group: false }
    }

    pub(super) fn assign(partitions: impl IntoIterator<Item = impl Into<TopicPartition>>) -> Self {
        Self::Partitions(partitions.into_iter().map(Into::into).collect())
    }
}

fn names(topics: impl IntoIterator<Item = impl AsRef<str>>) -> BTreeSet<Arc<str>> {
    topics.into_iter().map(|name| name.as_ref().into()).collect()
}

impl Shared {
    /// Checks a wish against the cluster, and makes it the subscription.
    pub(super) async fn follow(&self, wish: Wish) -> Result<()> {
        self.mailbox.with(|inbox| inbox.check_open())?;
        let by_group = matches!(wish, Wish::Topics { by_group: true, .. } | Wish::Pattern(_));
        require(!by_group || self.settings.group_id.is_some(), || {
            "subscribing needs a group.id: to read without a group, use assign_topics".to_owned()
        })?;
        let deadline = self.api_deadline();
        let (selection, watches) = match wish {
            Wish::Topics { names, .. } => {
                let needs = names.iter().map(|name| (name.clone(), None)).collect();
                (Selection::Topics(names), self.watch(needs, deadline).await?)
            }
            Wish::Partitions(partitions) => {
                partitions.iter().try_for_each(check_index)?;
                // They are in order, so each topic's highest index is the one that stays.
                let needs = partitions.iter().map(|it| (it.topic.clone(), Some(it.partition)));
                let needs = needs.collect();
                (Selection::Partitions(partitions), self.watch(needs, deadline).await?)
            }
            Wish::Pattern(pattern) => {
                (Selection::Pattern(compile(&pattern)?), vec![self.watch_all(deadline).await?])
            }
        };
        let subscription = Subscription { selection, by_group, _watches: watches };
        self.command(|_, reply| Ok(Command::Subscribe(subscription, reply))).await
    }

    async fn watch(
        &self,
        needs: BTreeMap<Arc<str>, Option<i32>>,
        deadline: Instant,
    ) -> Result<Vec<TopicWatch>> {
        needs.keys().try_for_each(|name| check_topic_name(name))?;
        let watches = needs.keys().map(|name| self.cluster.watch_topic(name.clone())).collect();
        for (name, partition) in needs {
            if self.settings.allow_missing_topics {
                self.wait_for_snapshot(deadline, |it| it.topics.contains_key(&name)).await?;
            } else {
                self.cluster.wait_for_topic(&name, partition, deadline).await?;
            }
        }
        Ok(watches)
    }

    async fn watch_all(&self, deadline: Instant) -> Result<TopicWatch> {
        let old = self.cluster.snapshot();
        let watch = self.cluster.watch_all_topics();
        // A topic that an older list lacks would count as added, and be read from its beginning.
        let is_new = |new: &Arc<_>| !Arc::ptr_eq(new, &old);
        self.wait_for_snapshot(deadline, |it| is_new(it) && it.has_all_topics).await?;
        Ok(watch)
    }

    async fn wait_for_snapshot(
        &self,
        deadline: Instant,
        is_enough: impl Fn(&Arc<crate::cluster::Snapshot>) -> bool,
    ) -> Result<()> {
        let mut snapshots = self.cluster.snapshots();
        let wait =
            async { drop(snapshots.wait_for(|it| it.fatal.is_some() || is_enough(it)).await) };
        let ended = self.runtime().until(deadline, wait).await;
        let snapshot = self.cluster.snapshot();
        ended
            .ok_or_else(|| Error::timeout("no metadata in time", snapshot.last_failure.clone()))?;
        snapshot.fatal.clone().map_or(Ok(()), Err)
    }
}

pub(super) fn check_index(partition: &TopicPartition) -> Result<()> {
    if partition.partition >= 0 {
        return Ok(());
    }
    let error = Error::new(ErrorKind::UnknownPartition, "a partition's index cannot be negative");
    Err(error.with_partition(partition))
}

fn compile(pattern: &str) -> Result<Regex> {
    // Compiled alone first, so that it cannot close the group that anchors it.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|cause| {
        Error::config(format!("the topic pattern {pattern:?} is not valid")).with_source(cause)
    })
}
