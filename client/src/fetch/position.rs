//! A place in a partition's log, and the spell of ownership that it belongs to.

use uuid::Uuid;

use crate::base::offsets::OffsetAndMetadata;

/// One spell of owning one partition. No number is used twice, so whatever carries one from an
/// earlier spell finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ownership(pub(crate) u64);

/// The offset of the next record, and the leader epoch of the one before it, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FetchPosition {
    pub(crate) offset: i64,
    pub(crate) epoch: i32,
}

impl FetchPosition {
    pub(crate) fn at(offset: i64) -> Self {
        Self { offset, epoch: -1 }
    }

    pub(crate) fn earlier(self, other: Self) -> Self {
        if other.offset < self.offset { other } else { self }
    }

    /// As an offset to commit.
    pub(crate) fn in_topic(self, topic_id: Uuid) -> OffsetAndMetadata {
        OffsetAndMetadata::new(self.offset).with_leader_epoch(self.epoch).in_topic(topic_id)
    }
}

impl From<&OffsetAndMetadata> for FetchPosition {
    fn from(committed: &OffsetAndMetadata) -> Self {
        Self { offset: committed.offset, epoch: committed.leader_epoch }
    }
}
