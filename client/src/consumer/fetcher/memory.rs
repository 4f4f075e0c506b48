//! How `prefetch.max.bytes` is shared out.
//!
//! | Up to | May be filled by |
//! |---|---|
//! | 3/4 | Any fetch |
//! | 7/8 | A fetch for a reader that waits, and any decompression |
//! | All | Decompression for a reader that waits |
//!
//! So a partition that nobody reads cannot take the memory that a waiting reader needs, and nothing
//! has to be dropped to make room. Records that a stream has lent out count too. If they fill the
//! budget, an eighth of it can still be fetched for a reader that waits.

use crate::fetch::budget::Usage;

const LEAST_WINDOW: usize = 4 << 10;

/// Who takes the records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Readers {
    /// The application has not begun.
    None,
    /// `poll`, or one stream, reads all partitions in turn.
    One { is_waiting: bool },
    /// Each partition has a stream. If all handlers are busy, more records would not help.
    PerPartition { are_all_busy: bool },
}

pub(super) struct Memory {
    budget: usize,
    /// At the start of this turn.
    usage: Usage,
    pub(super) readers: Readers,
    pub(super) has_seen_pause: bool,
    /// Set aside for the replies that are under way.
    pub(super) for_replies: usize,
    /// Set aside for the jobs that are under way.
    pub(super) for_jobs: usize,
    /// A little more than the largest batch of any partition, or 0.
    pub(super) batch_guess: usize,
    /// The usage below which something that waits for memory could go on.
    pub(super) wake_below: Option<Usage>,
    /// Whether what waits is for a reader that has nothing to do.
    pub(super) starves_reader: bool,
}

impl Memory {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            budget,
            usage: Usage::default(),
            readers: Readers::None,
            has_seen_pause: false,
            for_replies: 0,
            for_jobs: 0,
            batch_guess: 0,
            wake_below: None,
            starves_reader: false,
        }
    }

    pub(super) fn start_turn(&mut self, usage: Usage, readers: Readers) {
        (self.usage, self.readers) = (usage, readers);
        (self.wake_below, self.starves_reader) = (None, false);
    }

    /// So many eighths of the budget.
    pub(super) fn eighths(&self, count: usize) -> usize {
        self.budget / 8 * count
    }

    fn reserved(&self) -> usize {
        self.for_replies + self.for_jobs
    }

    /// What is free below `limit`.
    pub(super) fn room_below(&self, limit: usize) -> usize {
        limit.saturating_sub(self.usage.held + self.reserved())
    }

    /// What may be fetched for a reader that waits.
    pub(super) fn urgent_room(&self) -> usize {
        self.room_below(self.eighths(7)).max(self.eighths(1).saturating_sub(self.usage.queued))
    }

    /// Asks for a turn when `bytes` fit below `limit`.
    pub(super) fn wait_for_room(&mut self, limit: usize, bytes: usize) {
        let below = (limit + 1).saturating_sub(self.reserved() + bytes);
        let level = &mut self.wake_below.get_or_insert_default().held;
        *level = below.max(*level);
    }

    /// Asks for a turn when [`urgent_room`](Self::urgent_room) has reached `bytes`.
    pub(super) fn wait_for_urgent_room(&mut self, bytes: usize) {
        self.wait_for_room(self.eighths(7), bytes);
        let below = (self.eighths(1) + 1).saturating_sub(bytes);
        let level = &mut self.wake_below.get_or_insert_default().queued;
        *level = below.max(*level);
        self.starves_reader = true;
    }

    /// Whether unread records fill the budget, with those that are on their way.
    pub(super) fn is_overdrawn(&self) -> bool {
        self.usage.queued + self.reserved() >= self.budget
    }

    pub(super) fn is_half_full(&self) -> bool {
        self.usage.held > self.budget / 2
    }

    /// Whether a partition that [is wanted](crate::consumer::partition_queue::Demand::is_wanted) has a reader waiting for it.
    pub(super) fn has_waiting_reader(&self) -> bool {
        matches!(self.readers, Readers::One { is_waiting: true } | Readers::PerPartition { .. })
    }

    /// Whether partitions may be read at different paces, so that each must keep to its share.
    pub(super) fn is_shared_out(&self) -> bool {
        self.has_seen_pause || !matches!(self.readers, Readers::One { .. })
    }

    /// How much to fetch at a time for one of that many `partitions`: its share, or what it has
    /// `read_lately` if that is more.
    pub(super) fn window(&self, read_lately: usize, partitions: usize) -> usize {
        if !self.is_shared_out() {
            return usize::MAX;
        }
        // A partition can hold two windows as fetched, and about one more decompressed.
        (self.eighths(6) / 3 / partitions).max(LEAST_WINDOW).max(read_lately)
    }
}
