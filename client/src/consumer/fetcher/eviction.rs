//! Taking memory back from partitions that hold records which nobody takes.
//!
//! What is dropped is downloaded again, so eviction is paid for: each byte that is handed out earns
//! an eighth of a byte of credit. Without credit it happens only while a reader starves, since the
//! application may never touch those records until that reader is served. If they are read after all
//! while it starves, their reader was only slow, and from then on such readers are given more time.

use std::time::Duration;

use tokio::time::Instant;

use super::{Fetcher, Readers, Turn};
use crate::consumer::partition_queue::Update;

/// How long a partition's records must lie untouched before they may give way.
const UNREAD_AFTER: Duration = Duration::from_secs(2);
const MAX_PATIENCE: Duration = Duration::from_secs(600);
const CHECK_EVERY: Duration = Duration::from_millis(250);

pub(super) struct Eviction {
    credit: usize,
    max_credit: usize,
    /// How much one round frees, unless one partition holds more.
    round_bytes: usize,
    /// Since the last check, a fetch brought records while there was room only for waiting readers.
    pub(super) is_pressed: bool,
    next_check: Option<Instant>,
    /// Fresh demands have been asked for, and the next turn chooses.
    is_checking: bool,
    /// How long records must lie untouched while a reader starves.
    patience: Duration,
    /// When records last gave way without credit, and how much had been downloaded by then.
    last_forced: Option<(Instant, u64)>,
    /// When a check last found a reader that waits for memory.
    last_starved: Option<Instant>,
}

impl Eviction {
    pub(super) fn new(budget: usize) -> Self {
        Self {
            credit: budget / 16,
            max_credit: budget,
            round_bytes: budget / 16,
            is_pressed: false,
            next_check: None,
            is_checking: false,
            patience: UNREAD_AFTER,
            last_forced: None,
            last_starved: None,
        }
    }

    pub(super) fn earn(&mut self, handed_out: u64) {
        self.credit = self.credit.saturating_add((handed_out / 8) as usize).min(self.max_credit);
    }

    /// While a reader starved, records that had lain for `gap` were read, or asked for again.
    pub(super) fn note_slow_reader(&mut self, gap: Duration, now: Instant) {
        // Only the checks tell when a record is taken, so a gap from before them means nothing.
        if self.last_starved.is_some_and(|checked| now <= checked + 2 * CHECK_EVERY) {
            self.patience = self.patience.max(2 * gap).min(MAX_PATIENCE);
        }
    }

    fn note_starved(&mut self, now: Instant) {
        if self.last_starved.replace(now).is_some_and(|before| before + self.patience < now) {
            self.patience = UNREAD_AFTER;
        }
    }

    /// Rounds without credit are spaced out, unless the last one did not free enough for any fetch.
    fn may_force(&self, downloaded: u64, now: Instant) -> bool {
        self.last_forced
            .is_none_or(|(at, by_then)| at + self.patience <= now || by_then == downloaded)
    }
}

impl Fetcher {
    pub(super) fn evict(&mut self, turn: &mut Turn) {
        let eviction = &mut self.eviction;
        let is_checking = std::mem::take(&mut eviction.is_checking);
        if !self.memory.starves_reader && !eviction.is_pressed {
            return;
        }
        let is_due = eviction.next_check.is_none_or(|time| turn.has_reached(time));
        if is_checking {
            eviction.is_pressed = false;
            self.evict_unread(turn);
        } else if is_due {
            eviction.next_check = Some(turn.now + CHECK_EVERY);
            (eviction.is_checking, turn.wants_another) = (true, true);
            // A queue does not report each record that is taken from it.
            let holders = self.cursors.iter().filter(|(_, cursor)| cursor.held_bytes() > 0);
            holders.for_each(|(&id, cursor)| cursor.update(id, Update::Nothing, turn));
        }
    }

    fn evict_unread(&mut self, turn: &mut Turn) {
        if self.memory.readers == (Readers::PerPartition { are_all_busy: true }) {
            return;
        }
        let (eviction, is_starved) = (&mut self.eviction, self.memory.starves_reader);
        if is_starved {
            eviction.note_starved(turn.now);
        }
        let patience = if is_starved { eviction.patience } else { UNREAD_AFTER };
        let mut unread = Vec::from_iter(self.cursors.iter().filter(|(_, cursor)| {
            let is_untouched = cursor.unread_since + patience <= turn.now;
            is_untouched && cursor.held_bytes() > 0 && !cursor.demand.is_wanted
        }));
        // In this order, the partitions that share a reply go together.
        unread.sort_by_key(|(_, cursor)| cursor.unread_since);
        let may_force = is_starved && eviction.may_force(self.counters.bytes, turn.now);
        let mut freed = 0;
        for (&id, cursor) in unread {
            let cost = cursor.held_bytes();
            if freed >= eviction.round_bytes || (cost > eviction.credit && !may_force) {
                break;
            }
            if cost > eviction.credit {
                eviction.last_forced = Some((turn.now, self.counters.bytes));
            }
            eviction.credit = eviction.credit.saturating_sub(cost);
            freed += cursor.packed_bytes + cursor.demand.waiting.unpacked;
            tracing::debug!(partition = %cursor.partition, "its unread records give way");
            cursor.update(id, Update::Evict, turn);
        }
    }
}
