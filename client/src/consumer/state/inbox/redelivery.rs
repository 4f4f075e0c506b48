//! Taking back the records that the application did not finish, so that they come again.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::delivery::Share;
use super::{Chunk, Inbox, Item, Mode, Notice, Part, Run, Size, Taken};
use crate::base::error::{Error, ErrorKind};
use crate::consumer::state::position::{Mark, Ownership, Position};

/// A program that has never finished a record is taken to lack a call, once one record has come
/// back this often. With the default backoff that takes about six seconds.
pub(crate) const MAX_RETURNS: u32 = 10;
const WARN_EVERY: Duration = Duration::from_secs(10);

/// Why records come back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    /// An iterator stopped at the first of them, and never reached the others.
    Stopped,
    /// They were dropped with nothing said of them.
    Unmarked,
    /// The application gave them back, or panicked.
    Failed,
}

/// A run of returns with no progress in between.
#[derive(Default)]
pub(super) struct Returns {
    /// The furthest record that has come back. With several in work, they may fail in any order.
    offset: i64,
    in_a_row: u32,
    /// The partition delivers nothing until then.
    pub(super) backoff_until: Option<Instant>,
}

impl Inbox {
    /// The first `passed` records count as dropped, and the rest come again.
    pub(crate) fn leave_records(
        &mut self,
        taken: &Taken,
        mut passed: usize,
        reason: Reason,
        now: Instant,
    ) {
        let mut is_reached = true;
        for share in &taken.shares {
            let parts = &taken.parts[share.parts.clone()];
            let len: usize = parts.iter().map(|part| part.records.len()).sum();
            if passed < len {
                // A partition is not delayed for a record of another that stopped the loop.
                if let Some(offset) = self.take_back(share, parts, passed).filter(|_| is_reached) {
                    self.note_return_of(share.ownership, offset, reason, now);
                }
                is_reached = reason != Reason::Stopped;
                self.settle(share.ownership);
            }
            passed = passed.saturating_sub(len);
        }
        self.note_dropped(taken);
    }

    /// A stream's record was dropped without an acknowledgement.
    pub(crate) fn leave_streamed(
        &mut self,
        chunk: &Chunk,
        index: u32,
        reason: Reason,
        now: Instant,
    ) {
        let Chunk { part, share, tally } = chunk;
        let Some(slot) = self.slots.get(&share.ownership) else { return };
        // With nobody left to read it again, the record just holds the commits back.
        if slot.revoking || slot.has_stream_ended || tally.is_void(index) {
            return;
        }
        let is_owed = tally.offset(index) >= slot.chosen_commit;
        let parts = std::slice::from_ref(part);
        match is_owed.then(|| self.take_back(share, parts, index as usize)).flatten() {
            Some(offset) => self.note_return_of(share.ownership, offset, reason, now),
            None => tally.acknowledge(index),
        }
        self.finish(share.ownership, share.serial);
        self.settle(share.ownership);
    }

    /// A partition's stream was dropped, while it was yielding `chunk`. If it had not ended, the
    /// partition gets a new stream after a backoff, and this returns true.
    pub(crate) fn abandon(&mut self, id: Ownership, chunk: Option<&Chunk>, now: Instant) -> bool {
        self.hungry.remove(&id);
        if let Some((chunk, index)) = chunk.and_then(|it| Some((it, it.tally.next_to_yield()?))) {
            self.leave_streamed(chunk, index, Reason::Failed, now);
        }
        let Some(slot) = self.slots.get_mut(&id) else { return false };
        slot.has_stream_ended = slot.revoking || slot.is_at_stop();
        if slot.has_stream_ended {
            return false;
        }
        let until = now + self.settings.retry_backoff.max;
        (slot.abandoned, slot.active, slot.returns.backoff_until) = (true, true, Some(until));
        self.active.insert(id);
        self.backoffs.insert((until, id));
        self.signals.fetcher = true;
        true
    }

    /// When the first backoff ends.
    pub(crate) fn next_backoff(&self) -> Option<Instant> {
        self.backoffs.first().map(|&(until, _)| until)
    }

    pub(crate) fn end_next_backoff(&mut self) {
        let Some((until, id)) = self.backoffs.pop_first() else { return };
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let has_ended = slot.returns.backoff_until.take_if(|it| *it == until).is_some();
        let offers = |notice: &Notice| matches!(notice, Notice::Assigned(ids) if ids.contains(&id));
        if has_ended && slot.abandoned && !self.notices.iter().any(offers) {
            self.notify(Notice::Assigned([id].into()));
        }
        self.settle(id);
    }

    /// Moves a partition back to the first unfinished record of a share, and returns its offset.
    /// `None` if nothing is owed: a seek or a commit has passed the records, or they are going to be
    /// read again anyway.
    fn take_back(&mut self, share: &Share, parts: &[Part], passed: usize) -> Option<i64> {
        let id = share.ownership;
        let slot = self.slots.get_mut(&id)?;
        let all =
            parts.iter().flat_map(|part| part.records.iter().map(move |it| (part, it.offset)));
        let (mut from, mut kept, mut first) = (share.start, 0, None);
        for (part, offset) in all {
            if kept >= passed && offset >= slot.chosen_commit {
                first = Some(offset);
                break;
            }
            (from, kept) = (Mark { offset: offset + 1, epoch: part.leader_epoch }, kept + 1);
        }
        let first = first?;
        let count = slot.progress.take_back(share.serial, from, kept)?;
        self.metrics.records_given_back += count as u64;
        if slot.revoking {
            return None;
        }
        let left_off = std::mem::replace(&mut slot.position, Position::At(from)).mark();
        (self.end_reported, self.signals.watchers) = (false, true);

        let rest = parts.iter().filter_map(|part| {
            let mut records = part.records.clone();
            records.skip_below(first);
            let end = Mark { offset: records.last_offset()? + 1, epoch: part.leader_epoch };
            Some((records, end))
        });
        let rest: Vec<_> = rest.collect();
        let bytes: usize = rest.iter().map(|(records, _)| records.byte_len()).sum();
        let fits = self.budget.used() + bytes <= self.settings.prefetch_bytes;
        let adjoins_queue = slot.latest_share.take() == Some(share.serial);
        let Some(left_off) = left_off.filter(|_| fits && adjoins_queue) else {
            self.refetch(id);
            return Some(first);
        };
        slot.queue.push_front(Item::Skip(left_off));
        for (records, end) in rest.into_iter().rev() {
            // A copy, since a slice would keep its whole reply alive outside the budget.
            let (len, records) = (records.byte_len(), records.copied());
            slot.waiting.fetched += len;
            slot.waiting.unpacked += len;
            let size = Size { fetched: len, unpacked: len };
            let _charge = Arc::new(self.budget.charge(len));
            slot.queue.push_front(Item::Run(Run { records, end, size, _charge }));
        }
        Some(first)
    }

    /// Delays and reports a record that keeps coming back.
    fn note_return_of(&mut self, id: Ownership, offset: i64, reason: Reason, now: Instant) {
        let advice = match self.mode {
            _ if reason == Reason::Failed => "the application keeps failing on it",
            Mode::Poll if self.settings.auto_offset_store => {
                "no iterator goes past it. Either its handling keeps failing, or the program only \
                 counts, peeks or stops short, as zip and take do, and must then call Records::ack"
            }
            Mode::Poll => {
                "enable.auto.offset.store is false, and its Records is dropped unmarked. Keep \
                 that until its work is done, and then call Records::ack"
            }
            _ => "it is dropped unacknowledged. To go on past it, call StreamRecord::ack",
        };
        let Some(slot) = self.slots.get_mut(&id) else { return };
        if slot.returns.backoff_until.is_some() {
            // It was handed out before the return that began the backoff.
            return;
        }
        let times = if offset <= slot.returns.offset { slot.returns.in_a_row } else { 0 };
        let (times, partition) = (times.saturating_add(1), slot.partition.clone());
        slot.returns = Returns {
            offset: offset.max(slot.returns.offset),
            in_a_row: times,
            backoff_until: None,
        };
        if times == 1 {
            return tracing::debug!(%partition, offset, "an unfinished record comes again");
        }
        let until = now + self.settings.retry_backoff.without_jitter(times - 1);
        slot.returns.backoff_until = Some(until);
        self.backoffs.insert((until, id));
        self.signals.fetcher = true;

        let text = format!("a record has come back {times} times in a row, because {advice}");
        if self.warned_of_return.is_none_or(|at| at + WARN_EVERY <= now) {
            self.warned_of_return = Some(now);
            tracing::warn!(%partition, offset, "{text}");
        }
        if times >= MAX_RETURNS && reason != Reason::Failed && !self.has_processed_any {
            let error = Error::new(ErrorKind::InvalidState, text);
            self.report(error.with_partition(&partition).with_offset(offset));
        }
    }
}
