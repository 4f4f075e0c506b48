//! What `poll` returns.

use std::fmt;

use uuid::Uuid;

use super::handle::ConsumerHandle;
use super::records::Records;
use super::state::inbox::Next;
use crate::base::error::Result;
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;

/// What [`Consumer::poll`](super::Consumer::poll) returns. It is correct to ignore every event but
/// records, and the end if you asked for one.
#[derive(Debug)]
#[must_use = "records that are dropped unread come again"]
#[non_exhaustive]
pub enum Event {
    /// Some records, and at least one.
    Records(Records),
    /// Partitions were added. This comes before their first records.
    Assigned(Assigned),
    /// Partitions are about to go, and can still be committed.
    Revoking(Revoking),
    /// Partitions are gone, and may have another owner already.
    Lost(Lost),
    /// A partition's position jumped without a seek.
    Reset(Reset),
    /// Under [`stop_at_end`](super::ConsumerBuilder::stop_at_end), all partitions have been read.
    End(End),
}

impl Event {
    pub(super) fn new(next: Next, handle: &ConsumerHandle) -> Self {
        match next {
            Next::Records(taken) => Self::Records(Records::new(taken, handle.shared.clone())),
            Next::Assigned(partitions) => Self::Assigned(Assigned { partitions }),
            Next::Revoking(serial, partitions) => {
                Self::Revoking(Revoking { partitions, serial, handle: handle.clone() })
            }
            Next::Lost(lost) => Self::Lost(lost),
            Next::Reset(reset) => Self::Reset(reset),
            Next::End => Self::End(End {}),
        }
    }
}

/// Partitions that the consumer has gained.
#[derive(Clone, Debug)]
#[doc(alias = "onPartitionsAssigned")]
pub struct Assigned {
    partitions: Vec<TopicPartition>,
}

impl Assigned {
    /// The new partitions, without those that were owned before.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }
}

/// Holds partitions that are being taken away. No more of their records are handed out.
///
/// Finish and drop the [`Records`] that you hold first. Dropping this then commits all that is done,
/// if commits are automatic, and releases the partitions. The group waits until then. If it is held
/// for longer than `max.poll.interval.ms`, all partitions are [lost](Lost).
#[doc(alias = "onPartitionsRevoked")]
pub struct Revoking {
    partitions: Vec<TopicPartition>,
    serial: u64,
    handle: ConsumerHandle,
}

impl Revoking {
    /// The partitions that go.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Does as [`ConsumerHandle::commit`] does, and then releases the partitions. Dropping the
    /// future releases them too.
    pub async fn commit(self) -> Result<()> {
        let result = self.handle.commit().await;
        result.and(self.handle.shared.mailbox.with(|inbox| inbox.check_revocation(self.serial)))
    }
}

impl Drop for Revoking {
    fn drop(&mut self) {
        let is_panicking = std::thread::panicking();
        self.handle.shared.mailbox.with(|inbox| inbox.release(self.serial, is_panicking));
    }
}

impl fmt::Debug for Revoking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Revoking").field("partitions", &self.partitions).finish_non_exhaustive()
    }
}

/// The consumer is out of its group, and rejoins by itself. What it had not committed will be read
/// again. Its text says why, and which settings to change.
#[derive(Clone, Debug)]
#[doc(alias = "onPartitionsLost")]
pub struct Lost {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) reason: LostReason,
    pub(super) explanation: String,
}

impl Lost {
    /// All partitions that the consumer had.
    pub fn partitions(&self) -> &[TopicPartition] {
        &self.partitions
    }

    /// Why they were lost.
    pub fn reason(&self) -> LostReason {
        self.reason
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the consumer lost its partitions: {}", self.explanation)
    }
}

/// Why partitions were [lost](Lost).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LostReason {
    /// The application took longer than `max.poll.interval.ms` between two polls.
    PollIntervalExceeded,
    /// No heartbeat was answered for `session.timeout.ms`.
    SessionExpired,
    /// The coordinator no longer counts the consumer as a member.
    Evicted,
    /// A [`Revoking`] was held for longer than `max.poll.interval.ms`.
    RevocationTimedOut,
}

/// A partition's position was set by `auto.offset.reset`, or moved back to where its log was cut.
#[derive(Clone, Debug)]
pub struct Reset {
    pub(super) partition: TopicPartition,
    pub(super) topic_id: Uuid,
    pub(super) from: Option<i64>,
    pub(super) to: i64,
    pub(super) reason: ResetReason,
}

impl Reset {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The position before, if there was one.
    pub fn old_offset(&self) -> Option<i64> {
        self.from
    }

    /// The position now.
    pub fn new_offset(&self) -> i64 {
        self.to
    }

    /// Why it moved.
    pub fn reason(&self) -> ResetReason {
        self.reason
    }

    /// How many offsets the consumer has passed without reading them, as when retention deleted
    /// their records first.
    pub fn offsets_skipped(&self) -> u64 {
        self.from.and_then(|from| self.to.checked_sub(from)?.try_into().ok()).unwrap_or(0)
    }

    pub(crate) fn offset_to_commit(&self) -> OffsetAndMetadata {
        OffsetAndMetadata::new(self.to).in_topic(self.topic_id)
    }

    pub(super) fn log(&self) {
        match self.reason {
            ResetReason::NoCommittedOffset if self.to == 0 => tracing::debug!("{self}"),
            ResetReason::NoCommittedOffset => tracing::info!("{self}"),
            _ => tracing::warn!("{self}"),
        }
    }
}

impl fmt::Display for Reset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} was reset", self.partition)?;
        if let Some(from) = self.from {
            write!(f, " from offset {from}")?;
        }
        write!(f, " to offset {}, because {}", self.to, self.reason.describe())?;
        match self.offsets_skipped() {
            0 => Ok(()),
            gap => write!(f, ", which leaves a gap of {gap} unread"),
        }
    }
}

/// Why a position was [reset](Reset).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResetReason {
    /// The partition had no committed offset to start from.
    NoCommittedOffset,
    /// The position was not in the log, as when retention has overtaken the consumer.
    OutOfRange,
    /// A new leader lacks records that were already read (KIP-320).
    Truncated,
    /// The topic was deleted and made anew.
    TopicRecreated,
}

impl ResetReason {
    pub(super) fn describe(self) -> &'static str {
        match self {
            Self::NoCommittedOffset => "there is no committed offset",
            Self::OutOfRange => "the position is outside the log",
            Self::Truncated => "the log was truncated",
            Self::TopicRecreated => "the topic was deleted and made anew",
        }
    }
}

/// Every owned partition has been read up to its end.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct End {}
