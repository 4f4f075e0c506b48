//! What a group commits, and who commits it. Consumers, transactions and admin calls share these.

use std::sync::Arc;

use uuid::Uuid;

/// A group's place in one partition: the offset of the next record to read, which is one past the
/// last one processed.
///
/// One that comes from a record also knows which topic it was read from, so it is never committed
/// to a later topic of the same name.
#[derive(Clone, Debug, Eq)]
pub struct OffsetAndMetadata {
    pub(crate) offset: i64,
    /// -1 if it is not known.
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: String,
    /// The topic that the offset is in. Nil if it is not known.
    pub(crate) topic_id: Uuid,
}

/// Leaves out the topic id, which an application can neither see nor set.
impl PartialEq for OffsetAndMetadata {
    fn eq(&self, other: &Self) -> bool {
        (self.offset, self.leader_epoch, &self.metadata)
            == (other.offset, other.leader_epoch, &other.metadata)
    }
}

impl OffsetAndMetadata {
    /// A place from which reading resumes at `next_offset`.
    pub fn new(next_offset: i64) -> Self {
        Self {
            offset: next_offset,
            leader_epoch: -1,
            metadata: String::new(),
            topic_id: Uuid::nil(),
        }
    }

    pub(crate) fn in_topic(mut self, topic_id: Uuid) -> Self {
        self.topic_id = topic_id;
        self
    }

    /// Adds the leader epoch of the last record processed, with which a later reader can tell
    /// whether the log was truncated.
    #[must_use]
    pub fn with_leader_epoch(mut self, epoch: i32) -> Self {
        self.leader_epoch = epoch.max(-1);
        self
    }

    /// Adds text of your own, which the broker stores beside the offset.
    #[must_use]
    pub fn with_metadata(mut self, metadata: impl Into<String>) -> Self {
        self.metadata = metadata.into();
        self
    }

    /// The offset of the next record to read.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The leader epoch of the last record processed, if it is known.
    pub fn leader_epoch(&self) -> Option<i32> {
        (self.leader_epoch >= 0).then_some(self.leader_epoch)
    }

    /// The text stored beside the offset. It is empty if there is none.
    pub fn metadata(&self) -> &str {
        &self.metadata
    }
}

/// A member's identity in its group at one moment. A transaction sends it with its offsets, so
/// that the broker can refuse a member that has since lost its partitions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMetadata {
    pub(crate) group_id: Arc<str>,
    /// The generation, or the member epoch. It is -1 for a consumer that is not a member.
    pub(crate) generation: i32,
    /// Empty for a consumer that is not a member.
    pub(crate) member_id: Arc<str>,
    pub(crate) instance_id: Option<Arc<str>>,
    pub(crate) auto_commit: bool,
}

impl GroupMetadata {
    /// The group's id.
    pub fn group_id(&self) -> &str {
        &self.group_id
    }

    /// The id that the member has in its group. It is empty under manual assignment.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }
}
