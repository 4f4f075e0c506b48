//! The records of one poll, and how far the application has come in them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, slice};

use parking_lot::Mutex;

use super::record::ConsumerRecord;
use super::shared::Shared;
use super::state::inbox::{Part, Reason, Taken};
use crate::error::Result;
use crate::ids::TopicPartition;
use crate::offsets::{GroupMetadata, OffsetAndMetadata};

/// The records of one poll, each partition's in the order of their offsets. It can move to another
/// task.
///
/// A record is done once an iterator has gone past it, to the next record or to the end. When this
/// value is dropped, those that are done can be committed from the next `poll` or `commit` on, and
/// **the rest come again**. So a loop that fails or is cancelled loses nothing. If you iterate more
/// than once, the last pass decides, and of passes that overlap, the shortest. After a panic, all
/// come again.
///
/// The library cannot see work that goes on after the loop. Say how that ended:
///
/// ```no_run
/// # async fn insert(_: Vec<&[u8]>) -> std::io::Result<()> { Ok(()) }
/// # async fn run(records: ottla::consumer::Records) {
/// let rows = records.iter().filter_map(|record| record.value()).collect();
/// match insert(rows).await {
///     Ok(()) => records.ack(),
///     Err(_) => records.give_back(),
/// }
/// # }
/// ```
///
/// With [`enable_auto_offset_store`](super::ConsumerBuilder::enable_auto_offset_store) off, only
/// [`ack`](Self::ack) and [`commit`](Self::commit) count, which also covers a `?` or a cancellation
/// during such work.
#[doc(alias = "ConsumerRecords")]
pub struct Records {
    taken: Taken,
    shared: Arc<Shared>,
    status: Mutex<Status>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Untouched,
    /// `passed` is the least that any of the overlapping iterators had passed when it was dropped.
    Iterating {
        iterators: usize,
        passed: usize,
    },
    /// The last pass stopped after this many records.
    Stopped(usize),
    /// The last pass went to the end.
    Iterated,
    Acknowledged,
    GivenBack,
}

#[expect(clippy::len_without_is_empty, reason = "it is never empty")]
impl Records {
    pub(super) fn new(taken: Taken, shared: Arc<Shared>) -> Self {
        Self { taken, shared, status: Mutex::new(Status::Untouched) }
    }

    /// How many records there are: from 1 to `max.poll.records`.
    pub fn len(&self) -> usize {
        self.taken.len
    }

    /// The records, borrowed from the buffers that they arrived in.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        self.begin_pass();
        let (first, parts) = (&self.taken.parts[0], self.taken.parts[1..].iter());
        RecordIter { of: self, part: first, records: first.records.iter(), parts, has_ended: false }
    }

    /// Marks all these records as processed, whether or not they were iterated. The next commit
    /// includes them, also the one that `close` makes.
    ///
    /// Of `ack` and [`give_back`](Self::give_back), only the first call counts.
    #[doc(alias = "mark_processed", alias = "store_offsets", alias = "acknowledge")]
    pub fn ack(&self) {
        if self.decide(Status::Acknowledged) {
            self.shared.mailbox.with(|inbox| inbox.acknowledge(&self.taken));
        }
    }

    /// Has all these records come again, even if they were iterated. Call it when work that
    /// followed the loop has failed.
    ///
    /// Their partitions go on from them, so later records that were already handed out come again
    /// too. A record that comes back twice in a row is delayed by the client's
    /// [retry backoff](crate::ClientBuilder::retry_backoff).
    #[doc(alias = "nack", alias = "redeliver")]
    pub fn give_back(&self) {
        if self.decide(Status::GivenBack) {
            self.leave(0, Reason::Failed);
        }
    }

    /// Does [`ack`](Self::ack) and then [`commit`](super::ConsumerHandle::commit). An earlier
    /// `Records` that is unfinished still holds its partitions' commits back.
    ///
    /// It fails with [`ErrorKind::NotAssigned`](crate::ErrorKind::NotAssigned) if one of these
    /// partitions has gone since the poll. If the future is dropped after its first poll, the
    /// commit may still be made.
    pub async fn commit(&self) -> Result<()> {
        self.ack();
        let owned = self.shared.mailbox.with(|inbox| inbox.check_owns(&self.taken));
        self.shared.commit_processed().await.and(owned)
    }

    /// For each partition here, the offset to commit once these records are processed.
    pub fn next_offsets(&self) -> Vec<(TopicPartition, OffsetAndMetadata)> {
        let offsets = self.taken.shares.iter().map(|share| {
            let part = &self.taken.parts[share.parts.start];
            (part.partition.clone(), share.end.in_topic(part.topic_id))
        });
        offsets.collect()
    }

    /// The member's identity at the time of the poll, if it has a group.
    pub fn group_metadata(&self) -> Option<&GroupMetadata> {
        self.taken.identity.as_deref()
    }

    pub(crate) fn status(&self) -> Status {
        *self.status.lock()
    }

    fn begin_pass(&self) {
        self.change(|old| match old {
            Status::Acknowledged | Status::GivenBack => old,
            Status::Iterating { iterators, passed } => {
                Status::Iterating { iterators: iterators + 1, passed }
            }
            _ => Status::Iterating { iterators: 1, passed: self.len() },
        });
    }

    fn end_pass(&self, own: usize) {
        self.change(|old| match old {
            Status::Iterating { iterators, passed } => match (iterators - 1, passed.min(own)) {
                (0, passed) if passed == self.len() => Status::Iterated,
                (0, passed) => Status::Stopped(passed),
                (iterators, passed) => Status::Iterating { iterators, passed },
            },
            _ => old,
        });
    }

    /// False if the application has decided before.
    fn decide(&self, new: Status) -> bool {
        let is_open = |status| !matches!(status, Status::Acknowledged | Status::GivenBack);
        is_open(self.change(|old| if is_open(old) { new } else { old }))
    }

    /// Returns the old status.
    fn change(&self, change: impl FnOnce(Status) -> Status) -> Status {
        let mut status = self.status.lock();
        let old = *status;
        *status = change(old);
        match (old == Status::Iterated, *status == Status::Iterated) {
            (false, true) => _ = self.shared.iterated_and_held.fetch_add(1, Relaxed),
            (true, false) => _ = self.shared.iterated_and_held.fetch_sub(1, Relaxed),
            _ => {}
        }
        old
    }

    /// Counts the first `passed` records as done, and has the rest come again.
    fn leave(&self, passed: usize, reason: Reason) {
        let now = self.shared.runtime().now();
        self.shared.mailbox.with(|inbox| inbox.leave_records(&self.taken, passed, reason, now));
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        match self.change(|_| Status::GivenBack) {
            Status::Acknowledged | Status::GivenBack => {}
            _ if std::thread::panicking() => self.leave(0, Reason::Failed),
            _ if !self.shared.settings.auto_offset_store => self.leave(0, Reason::Unmarked),
            Status::Untouched | Status::Iterating { .. } => self.leave(0, Reason::Unmarked),
            Status::Stopped(passed) => self.leave(passed, Reason::Stopped),
            Status::Iterated => self.shared.mailbox.with(|inbox| inbox.note_dropped(&self.taken)),
        }
    }
}

impl<'a> IntoIterator for &'a Records {
    type Item = ConsumerRecord<'a>;
    type IntoIter = RecordIter<'a>;

    #[inline]
    fn into_iter(self) -> RecordIter<'a> {
        self.iter()
    }
}

impl fmt::Debug for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Records").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// Iterates over [`Records`], and tells them how far it came when it is dropped.
pub struct RecordIter<'a> {
    of: &'a Records,
    part: &'a Part,
    records: ottla_codec::RecordIter<'a>,
    parts: slice::Iter<'a, Part>,
    has_ended: bool,
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = ConsumerRecord<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.records.len() == 0 {
            // No part is empty.
            let Some(part) = self.parts.next() else {
                self.has_ended = true;
                return None;
            };
            (self.part, self.records) = (part, part.records.iter());
        }
        Some(ConsumerRecord::new(self.part, self.records.next()?))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.records.len() + self.parts.clone().map(|it| it.records.len()).sum::<usize>();
        (len, Some(len))
    }
}

impl ExactSizeIterator for RecordIter<'_> {}

impl Clone for RecordIter<'_> {
    fn clone(&self) -> Self {
        self.of.begin_pass();
        Self { records: self.records.clone(), parts: self.parts.clone(), ..*self }
    }
}

impl Drop for RecordIter<'_> {
    // Inlined, so that a loop keeps the iterator in registers.
    #[inline(always)]
    fn drop(&mut self) {
        let yielded = self.of.len() - self.len();
        // The record that was yielded last is still in hand.
        self.of.end_pass(if self.has_ended { yielded } else { yielded.saturating_sub(1) });
    }
}

impl fmt::Debug for RecordIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordIter").field("left", &self.len()).finish_non_exhaustive()
    }
}
