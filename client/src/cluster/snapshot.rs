use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use crate::error::Error;
use crate::net::Broker;

/// The cluster as last seen.
#[derive(Clone, Debug, Default)]
pub(crate) struct Snapshot {
    pub(crate) cluster_id: Option<Arc<str>>,
    pub(crate) controller: Option<i32>,
    pub(crate) brokers: BTreeMap<i32, Broker>,
    /// The watched topics that a broker has answered for. A topic that a refresh left as it was
    /// keeps its `Arc`, so readers can skip it by pointer.
    pub(crate) topics: BTreeMap<Arc<str>, Arc<Topic>>,
    /// Whether `topics` comes from a request for all of them.
    pub(crate) has_all_topics: bool,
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

impl Topic {
    pub(crate) fn error(&self) -> Option<Error> {
        let error = crate::error::check_code(self.error_code, None).err()?;
        Some(error.with_topic(self.name.clone()))
    }

    pub(crate) fn partition(&self, index: i32) -> Option<&Partition> {
        self.partitions.get(usize::try_from(index).ok()?)
    }
}
