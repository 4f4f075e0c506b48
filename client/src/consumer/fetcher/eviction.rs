//! Taking memory back from partitions that hold records which nobody takes.
//!
//! What is dropped is downloaded again, so eviction is paid for: each byte that is handed out earns
//! an eighth of a byte of credit. Without credit it happens only when a reader would otherwise wait
//! for good, and ever more seldom, since the reader that it hits may just be slow.

use std::time::Duration;

use tokio::time::Instant;

use super::{Fetcher, Readers, Turn};
use crate::consumer::partition_queue::Update;

/// How long a partition's records must lie untouched before they may give way.
const UNREAD_AFTER: Duration = Duration::from_secs(2);
const MAX_PATIENCE: Duration = Duration::from_secs(64);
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
    /// How long records must lie untouched, and how far apart rounds must be, without credit.
    patience: Duration,
    last_forced: Option<Instant>,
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

    /// Whether records that have lain since `unread_since` may go now, without credit.
    fn may_force(&self, unread_since: Instant, now: Instant) -> bool {
        self.last_forced.map_or(unread_since, |it| it.max(unread_since)) + self.patience <= now
    }

    fn note_starved(&mut self, now: Instant) {
        if self.last_starved.replace(now).is_some_and(|before| before + MAX_PATIENCE < now) {
            self.patience = UNREAD_AFTER;
        }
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
        let mut unread = Vec::from_iter(self.cursors.iter().filter(|(_, cursor)| {
            let is_untouched = cursor.unread_since + UNREAD_AFTER <= turn.now;
            is_untouched && cursor.held_bytes() > 0 && !cursor.demand.is_wanted
        }));
        // In this order, the partitions that share a reply go together.
        unread.sort_by_key(|(_, cursor)| cursor.unread_since);
        let (eviction, is_starved) = (&mut self.eviction, self.memory.starves_reader);
        if is_starved {
            eviction.note_starved(turn.now);
        }
        let (mut freed, mut has_forced) = (0, false);
        for (&id, cursor) in unread {
            let cost = cursor.held_bytes();
            let is_paid = cost <= eviction.credit;
            let is_forced = is_starved && eviction.may_force(cursor.unread_since, turn.now);
            if freed >= eviction.round_bytes || !(is_paid || is_forced) {
                break;
            }
            has_forced |= !is_paid;
            eviction.credit = eviction.credit.saturating_sub(cost);
            freed += cursor.packed_bytes + cursor.demand.waiting.unpacked;
            tracing::debug!(partition = %cursor.partition, "its unread records give way");
            cursor.update(id, Update::Evict, turn);
        }
        if has_forced {
            eviction.last_forced = Some(turn.now);
            eviction.patience = (2 * eviction.patience).min(MAX_PATIENCE);
        }
    }
}
