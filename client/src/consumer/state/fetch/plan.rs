//! When a fetch goes out, and how much it asks for.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::cursor::Stage;
use super::session::{Entry, Listing, Session};
use super::stride::Stride;
use super::{Action, Fetcher, Turn};
use crate::consumer::state::budget::Charge;
use crate::consumer::state::position::Ownership;

/// How long a fetch waits for partitions that the application is about to empty. Without them it
/// would be small, or be parked at the broker while they run dry.
const PATIENCE: Duration = Duration::from_millis(10);

pub(crate) struct Fetch {
    pub(crate) listing: Listing,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    /// Whether a leader may send us on to a follower in our rack.
    pub(crate) names_rack: bool,
}

/// A broker that is fetched from, one request at a time.
#[derive(Default)]
pub(super) struct Source {
    pub(super) session: Session,
    /// The room for the reply that is awaited.
    pub(super) in_flight: Option<Charge>,
    pub(super) asked_at: Option<Instant>,
    pub(super) stride: Stride,
    /// Its partitions that have enough waiting.
    full: BTreeSet<Ownership>,
    last_filled: Option<Instant>,
    /// The number of its latest reply.
    pub(super) served: u64,
    /// How many replies in a row have had no records.
    pub(super) empty_replies: u32,
    pub(super) session_failures: u32,
    pub(super) rackless_until: Option<Instant>,
}

impl Fetcher {
    /// Makes a partition one of a broker's, either to be fetched or as full, or of none.
    pub(super) fn enlist(&mut self, id: Ownership, place: Option<(i32, bool)>, now: Instant) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let broker = place.map(|(broker, _)| broker);
        let old = std::mem::replace(&mut cursor.source, broker).filter(|&old| Some(old) != broker);
        if let Some(source) = old.and_then(|old| self.sources.get_mut(&old)) {
            source.session.set(&cursor.partition, None);
            source.full.remove(&id);
        }
        let (Some((broker, is_full)), Stage::Fetch(mark)) = (place, cursor.stage) else { return };
        let source = self.sources.entry(broker).or_default();
        if !is_full {
            source.full.remove(&id);
        } else if source.full.insert(id) {
            source.last_filled = Some(now);
        }
        let entry = Entry {
            ownership: id,
            stamp: cursor.stamp,
            topic_id: cursor.topic_id,
            offset: mark.offset,
            leader_epoch: cursor.leader_epoch,
            max_bytes: cursor.max_bytes,
            served: cursor.served.map_or(0, |(_, number)| number),
        };
        source.session.set(&cursor.partition, (!is_full).then_some(entry));
    }

    pub(super) fn start_fetches(&mut self, turn: &mut Turn<'_>) {
        let is_used = |source: &&Source| {
            source.in_flight.is_some()
                || source.session.wanted_bytes() > 0
                || !source.full.is_empty()
        };
        // An eighth is kept for decompression. Half of the rest can be on its way, so that brokers
        // with nothing to send never hold up one that has.
        let limit = self.settings.prefetch_bytes - self.settings.prefetch_bytes / 8;
        let share = limit / 2 / self.sources.values().filter(is_used).count().max(1);
        let most = share.clamp(1, self.settings.fetch_max_bytes);
        let least_stride =
            self.settings.fetch_min_bytes.max(self.settings.max_partition_fetch_bytes);

        let idle = self.sources.iter().filter(|(_, source)| source.in_flight.is_none());
        let mut due: smallvec::SmallVec<[_; 4]> = idle
            .filter(|(_, source)| source.session.wanted_bytes() > 0)
            .map(|(&id, source)| (source.served, id))
            .collect();
        due.sort_unstable();
        for (_, id) in due {
            let (Some(source), Some(broker)) =
                (self.sources.get_mut(&id), self.snapshot.brokers.get(&id))
            else {
                continue;
            };
            let filled = source.last_filled.filter(|_| !source.full.is_empty());
            if filled.is_some_and(|time| !turn.has_reached(time + PATIENCE)) {
                continue;
            }
            let stride = source.stride.bytes(source.session.wanted_count()).max(least_stride);
            let wanted = most.min(stride).min(source.session.wanted_bytes());
            let least = if turn.inbox.has_idle_reader() { wanted.div_ceil(8) } else { wanted };
            let room = limit.saturating_sub(turn.inbox.budget.used());
            if room < least {
                turn.inbox.wake_below = limit - least + 1;
                break;
            }
            // A parked fetch shuts out partitions that become ready meanwhile. The longer nothing
            // of that kind has happened, the less likely it is.
            let calm = match self.settings.stop_at_end {
                // Some brokers give a read from tiered storage no longer than this wait.
                true => PATIENCE * (1 << source.empty_replies.min(8)),
                false => turn.now - filled.map_or(self.last_stir, |it| it.max(self.last_stir)),
            };
            let max_wait = self.settings.fetch_max_wait.min(calm.max(PATIENCE));
            let max_bytes = wanted.min(room);
            source.in_flight = Some(turn.inbox.budget.charge(max_bytes));
            source.asked_at = Some(turn.now);
            let names_rack = source.rackless_until.is_none_or(|time| time <= turn.now);
            let listing = source.session.next_request();
            let fetch = Fetch { listing, max_bytes, max_wait, names_rack };
            turn.actions.push(Action::Fetch(broker.clone(), fetch));
        }
    }

    /// The part of the budget's use that is only room for replies.
    pub(crate) fn reserved(&self) -> usize {
        self.sources.values().filter_map(|it| it.in_flight.as_ref()).map(Charge::bytes).sum()
    }
}
