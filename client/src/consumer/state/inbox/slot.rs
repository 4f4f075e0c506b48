//! What the application and both tasks share about one partition.

use std::collections::VecDeque;
use std::sync::Arc;

use ottla_codec::CheckedRecords;
use tokio::time::Instant;
use uuid::Uuid;

use super::Offset;
use super::redelivery::Returns;
use crate::base::error::Error;
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;
use crate::consumer::events::ResetReason;
use crate::consumer::state::budget::Charge;
use crate::consumer::state::position::{Mark, Ownership, Position};
use crate::consumer::state::progress::Progress;

/// What the fetcher queues for a partition, in the order of the log.
pub(crate) enum Item {
    Run(Run),
    /// The offsets up to here hold nothing to deliver.
    Skip(Mark),
    /// The answer to a lookup, with its reason unless the application asked for it.
    Move(Mark, Option<ResetReason>),
    /// Nothing follows this.
    Fault(Error),
}

/// The records of one batch that have not been handed out.
pub(crate) struct Run {
    pub(crate) records: CheckedRecords,
    /// The place after the batch.
    pub(crate) end: Mark,
    pub(crate) size: Size,
    pub(crate) _charge: Arc<Charge>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Size {
    pub(crate) fetched: usize,
    pub(crate) unpacked: usize,
}

pub(crate) struct Slot {
    pub(crate) partition: TopicPartition,
    /// Changes whenever what has been fetched or asked for stops being wanted.
    pub(crate) version: u64,
    pub(crate) position: Position,
    /// The id of the topic that the position is in, and of the one before it. Nil if unknown.
    pub(super) topic_ids: [Uuid; 2],
    /// Whether it was assigned by topic id, so that a new topic of that name is not ours to read.
    pub(super) is_pinned: bool,
    /// The first position of this ownership.
    pub(super) origin: Option<Mark>,
    /// What a transaction is known to have committed last, within this ownership.
    pub(super) transacted: Option<Mark>,
    pub(super) queue: VecDeque<Item>,
    /// Of the runs in `queue`.
    pub(crate) waiting: Size,
    /// The fetcher is told when either part of `waiting` falls below this.
    pub(crate) refill_below: Size,
    /// After a fault has been reported, the partition rests until then.
    pub(crate) rests_until: Option<Instant>,
    /// The high watermark, or the last stable offset under `read_committed`.
    pub(crate) end: Option<i64>,
    /// Under `stop_at_end`, the first `end` that was seen.
    pub(crate) stop: Option<i64>,
    pub(crate) paused: bool,
    pub(crate) revoking: bool,
    /// Whether the application has been told that it owns the partition.
    pub(super) announced: bool,
    /// Whether it is in the inbox's rotation.
    pub(super) queued: bool,
    /// Whether it is among the inbox's active partitions.
    pub(super) active: bool,
    /// Whether its stream was dropped before its end, and the next has not been taken.
    pub(super) abandoned: bool,
    pub(super) has_stream_ended: bool,
    pub(super) progress: Progress,
    /// What the group is known to have, unless the position has jumped since.
    pub(super) committed: Option<i64>,
    /// What the group is known to have, wherever the position is.
    pub(super) renewal: Option<OffsetAndMetadata>,
    /// The latest offset given to `commit_offsets`. No record before it comes again.
    pub(super) chosen_commit: i64,
    /// A starting position that must be committed before any record is handed out.
    pub(super) start: Option<Mark>,
    /// The serial number of the records that were handed out last, while `queue` follows on them.
    pub(super) latest_share: Option<u64>,
    pub(super) returns: Returns,
}

impl Slot {
    pub(super) fn new(partition: TopicPartition, position: Position) -> Self {
        Self {
            partition,
            version: 0,
            position,
            topic_ids: [Uuid::nil(); 2],
            is_pinned: false,
            origin: None,
            transacted: None,
            queue: VecDeque::new(),
            waiting: Size::default(),
            refill_below: Size::default(),
            rests_until: None,
            end: None,
            stop: None,
            paused: false,
            revoking: false,
            announced: false,
            queued: false,
            active: false,
            abandoned: false,
            has_stream_ended: false,
            progress: Progress::default(),
            committed: None,
            renewal: None,
            chosen_commit: 0,
            start: None,
            latest_share: None,
            returns: Returns::default(),
        }
    }

    /// Nil if unknown.
    pub(crate) fn topic_id(&self) -> Uuid {
        self.topic_ids[0]
    }

    /// Whether this ownership covers the topic that now has its name.
    pub(crate) fn may_read(&self, topic_id: Uuid) -> bool {
        !self.is_pinned || topic_id == self.topic_id()
    }

    /// Whether the offset was read from any other topic of the same name.
    pub(super) fn is_of_other_topic(&self, offset: &OffsetAndMetadata) -> bool {
        !offset.topic_id.is_nil() && !self.topic_id().is_nil() && offset.topic_id != self.topic_id()
    }

    /// Whether it was read from the topic that the present one has replaced.
    pub(crate) fn is_of_former_topic(&self, offset: &OffsetAndMetadata) -> bool {
        !offset.topic_id.is_nil() && offset.topic_id == self.topic_ids[1]
    }

    pub(super) fn offset(&self, ownership: Ownership, value: OffsetAndMetadata) -> Offset {
        Offset { partition: self.partition.clone(), ownership, version: self.version, value }
    }

    /// Ends the backoff for a record, but not the wait for a new stream.
    pub(super) fn forget_returns(&mut self) {
        if !self.abandoned {
            self.returns = Returns::default();
        }
    }

    /// Whether its records may be handed out now.
    pub(super) fn may_deliver(&self) -> bool {
        !self.paused && self.start.is_none() && self.returns.backoff_until.is_none()
    }

    /// Drops what is queued, and disowns what is on its way.
    pub(super) fn discard(&mut self) {
        self.version += 1;
        self.queue = VecDeque::new();
        (self.waiting, self.refill_below) = Default::default();
        (self.rests_until, self.latest_share) = (None, None);
    }

    pub(super) fn move_to(&mut self, mark: Mark) {
        self.position = Position::At(mark);
        self.origin.get_or_insert(mark);
        self.progress.move_to(mark);
        (self.committed, self.latest_share, self.chosen_commit) = (None, None, 0);
    }

    /// Takes up to `most` records from the first run, with their leader epoch, and moves the
    /// position past them.
    pub(super) fn take(&mut self, most: usize) -> Option<(CheckedRecords, Mark)> {
        let Some(Item::Run(run)) = self.queue.front_mut().filter(|_| most > 0) else { return None };
        let (records, end) = if most < run.records.len() {
            let records = run.records.split_to(most);
            let end = Mark { offset: records.last_offset()? + 1, epoch: run.end.epoch };
            (records, end)
        } else {
            let Some(Item::Run(run)) = self.queue.pop_front() else { return None };
            self.waiting.fetched -= run.size.fetched;
            self.waiting.unpacked -= run.size.unpacked;
            (run.records, run.end)
        };
        self.position = Position::At(end);
        Some((records, end))
    }

    pub(super) fn wants_refill(&self) -> bool {
        self.waiting.fetched < self.refill_below.fetched
            || self.waiting.unpacked < self.refill_below.unpacked
    }

    pub(super) fn fault(&self) -> Option<&Error> {
        match self.queue.front() {
            Some(Item::Fault(error)) => Some(error),
            _ => None,
        }
    }

    pub(super) fn is_at_stop(&self) -> bool {
        self.position.mark().zip(self.stop).is_some_and(|(mark, stop)| mark.offset >= stop)
    }

    pub(crate) fn lag(&self) -> Option<u64> {
        Some(self.end?.saturating_sub(self.position.mark()?.offset).try_into().unwrap_or(0))
    }
}
