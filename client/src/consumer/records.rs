//! The records of one poll.

use std::sync::Arc;
use std::{fmt, slice};

use super::mailbox::Mailbox;
use super::record::ConsumerRecord;
use super::state::inbox::{Part, Taken};
use crate::ids::TopicPartition;
use crate::offsets::{GroupMetadata, OffsetAndMetadata};

/// The records of one poll, each partition's in the order of their offsets. It can move to another
/// task.
///
/// They count as processed once this is dropped, other than by a panic, and `poll` or `commit` is
/// called after that. So leaving a poll loop through `?` commits none of them. To use the
/// consumer again after leaving some unhandled, first [`seek`](super::ConsumerHandle::seek) back.
#[doc(alias = "ConsumerRecords")]
pub struct Records {
    taken: Taken,
    mailbox: Arc<Mailbox>,
}

#[expect(clippy::len_without_is_empty, reason = "it is never empty")]
impl Records {
    pub(super) fn new(taken: Taken, mailbox: Arc<Mailbox>) -> Self {
        Self { taken, mailbox }
    }

    /// How many records there are: from 1 to `max.poll.records`.
    pub fn len(&self) -> usize {
        self.taken.len
    }

    /// The records, borrowed from the buffers that they arrived in.
    #[inline]
    pub fn iter(&self) -> RecordIter<'_> {
        let (first, parts) = (&self.taken.parts[0], self.taken.parts[1..].iter());
        RecordIter { part: first, records: first.records.iter(), parts }
    }

    /// For each partition here, the offset to commit once these records are processed.
    pub fn next_offsets(&self) -> Vec<(TopicPartition, OffsetAndMetadata)> {
        let Taken { parts, shares, .. } = &self.taken;
        shares.iter().map(|it| (parts[it.last_part].partition.clone(), it.end.into())).collect()
    }

    /// The member's identity at the time of the poll, if it has a group.
    pub fn group_metadata(&self) -> Option<&GroupMetadata> {
        self.taken.identity.as_deref()
    }
}

impl Drop for Records {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.mailbox.with(|inbox| inbox.note_dropped(&self.taken.shares));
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

/// Iterates over [`Records`].
#[derive(Clone)]
pub struct RecordIter<'a> {
    part: &'a Part,
    records: ottla_codec::RecordIter<'a>,
    parts: slice::Iter<'a, Part>,
}

impl<'a> Iterator for RecordIter<'a> {
    type Item = ConsumerRecord<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.records.len() == 0 {
            // No part is empty.
            self.part = self.parts.next()?;
            self.records = self.part.records.iter();
        }
        Some(ConsumerRecord::new(self.part, self.records.next()?))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.records.len() + self.parts.clone().map(|it| it.records.len()).sum::<usize>();
        (len, Some(len))
    }
}

impl ExactSizeIterator for RecordIter<'_> {}

impl fmt::Debug for RecordIter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RecordIter").field("left", &self.len()).finish_non_exhaustive()
    }
}
