//! Places in a partition.

use std::time::Duration;

use uuid::Uuid;

use crate::base::offsets::OffsetAndMetadata;

/// One spell of owning one partition. No number is used twice, so whatever carries one from an
/// earlier spell finds nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ownership(pub(super) u64);

/// The offset of the next record, and the leader epoch of the one before it, or -1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mark {
    pub(crate) offset: i64,
    pub(crate) epoch: i32,
}

impl Mark {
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

impl From<&OffsetAndMetadata> for Mark {
    fn from(committed: &OffsetAndMetadata) -> Self {
        Self { offset: committed.offset, epoch: committed.leader_epoch }
    }
}

/// A topic as the consumer found it when it subscribed.
#[derive(Clone, Copy)]
pub(crate) struct FirstSeen {
    /// Nil if unknown.
    pub(crate) id: Uuid,
    /// Partitions from this index on are new to the group, so it owes all their records.
    pub(crate) old_partitions: usize,
}

/// A place whose offset only the leader knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Beginning,
    End,
    /// The first record from this time on, or else the end.
    Time(i64),
    Ago(Duration),
}

/// Where the next record to hand out is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Position {
    /// At the group's committed offset, which has not been read yet.
    Committed,
    /// Wherever `auto.offset.reset` says, since nothing is committed.
    Uncommitted,
    /// At the start of a topic that has replaced the one that was being read.
    Recreated,
    Seeking(Target),
    At(Mark),
}

impl Position {
    pub(crate) fn mark(self) -> Option<Mark> {
        match self {
            Self::At(mark) => Some(mark),
            _ => None,
        }
    }
}
