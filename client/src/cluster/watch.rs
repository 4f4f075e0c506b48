//! Keeping topics in the snapshot, and waiting for them.

use std::sync::Arc;

use tokio::time::Instant;

use super::Cluster;
use super::recovery::Recovery;
use super::snapshot::Topic;
use crate::base::error::{Error, ErrorKind, Result};

/// While it lives, refreshes cover its topics. For a named one they repeat by themselves for as
/// long as it is missing or has a partition without a leader.
pub(crate) struct TopicWatch {
    cluster: Cluster,
    /// `None` watches all topics.
    name: Option<Arc<str>>,
}

impl Cluster {
    pub(crate) fn watch_topic(&self, name: Arc<str>) -> TopicWatch {
        let is_first = self.shared.wanted.lock().watch(&name);
        if is_first {
            // What an earlier watcher left behind has not been kept fresh.
            self.shared.snapshot.send_if_modified(|snapshot| {
                if !snapshot.has_all_topics && snapshot.topics.contains_key(&name) {
                    Arc::make_mut(snapshot).forget(&name);
                }
                false
            });
            self.shared.wanted.lock().ask_at_once(name.clone());
            self.shared.wake.notify_one();
        }
        TopicWatch { cluster: self.clone(), name: Some(name) }
    }

    pub(crate) fn watch_all_topics(&self) -> TopicWatch {
        self.shared.wanted.lock().watch_all();
        self.shared.wake.notify_one();
        TopicWatch { cluster: self.clone(), name: None }
    }

    /// Waits until a topic that the caller watches exists, and has `partition` if one is given.
    /// A topic or partition that stays unknown is an error after the unknown-topic timeout.
    pub(crate) async fn wait_for_topic(
        &self,
        name: &str,
        partition: Option<i32>,
        deadline: Instant,
    ) -> Result<Arc<Topic>> {
        let (runtime, settings) = (&self.context().runtime, &self.context().settings);
        let mut snapshots = self.snapshots();
        // What the brokers last said is missing, and when we stop hoping that it will appear.
        let mut missing: Option<(Error, Instant)> = None;
        let (mut has_waited, mut refreshes_before) = (false, None);
        loop {
            let snapshot = snapshots.borrow_and_update().clone();
            if let Some(fatal) = &snapshot.fatal {
                return Err(fatal.clone());
            }
            // A snapshot can also come of a leader hint, or of a refresh of other topics.
            let refreshes = snapshot.refreshes_of(name);
            let is_fresh = *refreshes_before.get_or_insert(refreshes) != refreshes;
            let mut cause = snapshot.last_failure.clone();
            let is_known =
                snapshot.topics.get(name).is_some_and(|it| it.lacks(partition).is_none());
            let is_refusal = |error: &mut Error| error.kind() == ErrorKind::Authentication;
            if has_waited
                && !is_known
                && let Some(refusal) = cause.take_if(is_refusal)
            {
                return Err(refusal);
            }
            if let Some(topic) = snapshot.topics.get(name) {
                let fault = match topic.lacks(partition) {
                    None => return Ok(topic.clone()),
                    Some(fault) => fault,
                };
                self.refresh_topic(name);
                match fault.kind() {
                    _ if cause.is_some() => missing = None,
                    ErrorKind::UnknownTopic | ErrorKind::UnknownPartition if is_fresh => {
                        let since = missing.map(|(_, limit)| limit);
                        let limit = since.unwrap_or(runtime.now() + settings.unknown_topic_timeout);
                        missing = Some((fault, limit));
                    }
                    ErrorKind::UnknownTopic | ErrorKind::UnknownPartition => cause = Some(fault),
                    _ if is_fresh && Recovery::of(&fault) == Recovery::Fail => return Err(fault),
                    _ => (cause, missing) = (Some(fault), None),
                }
            }
            let limit = missing.as_ref().map_or(deadline, |(_, limit)| deadline.min(*limit));
            if runtime.until(limit, snapshots.changed()).await.is_none() {
                let timeout = || Error::timeout("no metadata in time", cause).with_topic(name);
                return Err(missing.map_or_else(timeout, |(fault, _)| fault));
            }
            has_waited = true;
        }
    }
}

impl Topic {
    /// Why the topic, or this partition of it, cannot be used.
    pub(crate) fn lacks(&self, partition: Option<i32>) -> Option<Error> {
        if let Some(error) = self.error() {
            return Some(match error.kind() {
                ErrorKind::UnknownTopic => {
                    error.context("the topic does not exist").with_topic(self.name.clone())
                }
                _ => error,
            });
        }
        let index = partition.filter(|&index| self.partition(index).is_none())?;
        let message = format!("the topic has only partitions 0 to {}", self.partitions.len() - 1);
        let error = Error::new(ErrorKind::UnknownPartition, message);
        Some(error.with_partition(&(&self.name, index).into()))
    }
}

impl Drop for TopicWatch {
    fn drop(&mut self) {
        let mut wanted = self.cluster.shared.wanted.lock();
        match self.name.take() {
            Some(name) => wanted.unwatch(name),
            None => wanted.unwatch_all(),
        }
    }
}
