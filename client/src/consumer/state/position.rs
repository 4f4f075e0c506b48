//! Places in a partition.

use std::time::Duration;

use crate::offsets::OffsetAndMetadata;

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
}

impl From<Mark> for OffsetAndMetadata {
    fn from(mark: Mark) -> Self {
        Self::new(mark.offset).with_leader_epoch(mark.epoch)
    }
}

impl From<&OffsetAndMetadata> for Mark {
    fn from(committed: &OffsetAndMetadata) -> Self {
        Self { offset: committed.offset, epoch: committed.leader_epoch }
    }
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
