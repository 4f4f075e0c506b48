//! Unpacking within the budget, and taking memory back from partitions that sit on it.

use std::sync::Arc;
use std::time::Duration;

use super::cursor::Stage;
use super::{Action, Fetcher, Turn};
use crate::base::buffers::release_if_drained;
use crate::consumer::state::inbox::Item;
use crate::consumer::unpack::{Job, Piece, STEP};

/// A partition's next batches are decompressed when less than this waits for the application.
pub(super) const UNPACK_BELOW: usize = STEP / 2;
/// Records that have waited this long may be dropped, to be fetched again, if others need the room.
pub(super) const STALE_AFTER: Duration = Duration::from_secs(2);

const MAX_JOBS: usize = 4;
/// A job takes partitions until it has about this much to produce.
const JOB_SIZE: usize = 2 * STEP;
const MAX_ALLOWANCE: usize = 4 * JOB_SIZE;
const LEAST_PARTITION_FETCH: usize = 16 << 10;

impl Fetcher {
    pub(super) fn start_jobs(&mut self, turn: &mut Turn<'_>) {
        let mut blocked = Vec::new();
        while self.jobs < MAX_JOBS && !self.to_unpack.is_empty() {
            let budget = turn.inbox.budget.clone();
            let room = self.settings.prefetch_bytes.saturating_sub(budget.used());
            let (mut pieces, mut size, mut needed, mut overdraws) = (Vec::new(), 0, 0, false);
            while size < JOB_SIZE && !overdraws {
                let Some(ownership) = self.to_unpack.pop_front() else { break };
                let Some(cursor) = self.cursors.get_mut(&ownership) else { continue };
                cursor.queued = false;
                let (Some(next), Some(version)) = (cursor.packed.front(), cursor.version) else {
                    continue;
                };
                if cursor.unpacking {
                    continue;
                }
                let step = next.step_size();
                if next.compressed && (cursor.oversized || needed + step > room) {
                    // One batch at a time may pass the budget, or a full budget would never drain.
                    let is_dry =
                        turn.inbox.slot(ownership).is_some_and(|it| it.waiting.fetched == 0);
                    overdraws = is_dry
                        && pieces.is_empty()
                        && self.jobs == 0
                        && self.overdraft.strong_count() == 0;
                    if !overdraws {
                        cursor.queued = true;
                        blocked.push(ownership);
                        continue;
                    }
                }
                size += step;
                needed += if next.compressed { step } else { 0 };
                let Some(fetched) = cursor.packed.pop_front() else { continue };
                cursor.unpacking = true;
                let (items, output) = (Vec::new(), None);
                pieces.push(Piece { ownership, version, fetched, items, oversized: false, output });
            }
            if pieces.is_empty() {
                break;
            }
            self.jobs += 1;
            turn.actions.push(Action::Unpack(Job {
                pieces,
                allowance: budget.charge(if needed > 0 { room.min(MAX_ALLOWANCE) } else { 0 }),
                overdraws,
                batch_limit: self.settings.max_batch_bytes,
                check_crcs: self.settings.check_crcs,
                budget,
            }));
        }
        if !blocked.is_empty() {
            turn.inbox.wake_below = turn.inbox.wake_below.max(turn.inbox.budget.used());
        }
        for id in blocked.into_iter().rev() {
            // Running dry frees nothing if others share its buffer, but lets it pass the budget.
            if let Some(slot) = turn.inbox.slot_mut(id).filter(|slot| slot.waiting.fetched > 0) {
                slot.refill_below.unpacked = 1;
            }
            self.to_unpack.push_front(id);
        }
    }

    pub(crate) fn handle_job(&mut self, job: Job, turn: &mut Turn<'_>) {
        self.jobs -= 1;
        for mut piece in job.pieces {
            let id = piece.ownership;
            let version = Some(piece.version);
            let is_current = turn.inbox.slot(id).map(|slot| slot.version) == version;
            let cursor = self.cursors.get_mut(&id);
            let Some(cursor) = cursor.filter(|it| is_current && it.version == version) else {
                continue;
            };
            if let Some(output) = piece.output.as_ref().filter(|_| job.overdraws) {
                self.overdraft = Arc::downgrade(output);
            }
            (cursor.unpacking, cursor.oversized) = (false, piece.oversized);
            if let Some(Item::Fault(error)) = piece.items.last_mut() {
                *error = error.clone().with_partition(&cursor.partition);
                cursor.drop_packed();
                cursor.enter(Stage::Idle);
            } else if !piece.fetched.batches.is_empty() {
                cursor.packed.push_front(piece.fetched);
            }
            release_if_drained(&mut cursor.packed);
            cursor.packed_bytes = cursor.packed.iter().map(|fetched| fetched.bytes).sum();
            turn.inbox.push(id, piece.items);
            self.review(id, turn);
        }
    }

    /// While memory is short and the application has nothing to do, the records that it does not
    /// take give way to those that it waits for.
    pub(super) fn evict(&mut self, turn: &mut Turn<'_>) {
        if turn.inbox.wake_below == 0 || !turn.inbox.has_idle_reader() || self.jobs > 0 {
            self.next_eviction = None;
            return;
        }
        if self.next_eviction.is_some_and(|time| !turn.has_reached(time)) {
            return;
        }
        for (&id, cursor) in &mut self.cursors {
            let Some(slot) = turn.inbox.slot(id) else { continue };
            let is_stale = cursor.served.is_some_and(|(time, _)| time + STALE_AFTER <= turn.now);
            let waits = slot.waiting.fetched > 0;
            if (slot.paused && (waits || cursor.packed_bytes > 0)) || (waits && is_stale) {
                // Asking for less makes room for more partitions, and a second eviction unlikely.
                let least = cursor.largest_batch.max(LEAST_PARTITION_FETCH).min(cursor.max_bytes);
                cursor.max_bytes = least.max(cursor.max_bytes / 4);
                turn.inbox.refetch(id);
            }
        }
        let next = turn.now + STALE_AFTER / 2;
        self.next_eviction = Some(next);
        turn.has_reached(next);
    }
}
