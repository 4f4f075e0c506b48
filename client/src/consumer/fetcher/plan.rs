//! When a fetch goes out, for which partitions, and how much it asks for.

use std::collections::BTreeMap;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::cursor::{Need, Stage};
use super::{Action, Fetcher, Turn};
use crate::base::ids::TopicPartition;
use crate::fetch::position::Ownership;
use crate::fetch::session::{FetchSession, PartitionFetch, SessionRequest};
use crate::fetch::sizes::{ReplySize, in_whole_batches};

/// How long a fetch waits for partitions that the application is about to empty. Without them it
/// would be small, or be parked at the broker while they run dry.
const PATIENCE: Duration = Duration::from_millis(10);

pub(crate) struct Fetch {
    pub(crate) request: SessionRequest,
    pub(crate) max_bytes: usize,
    pub(crate) max_wait: Duration,
    /// Whether a leader may send us on to a follower in our rack.
    pub(crate) names_rack: bool,
}

/// A broker that is fetched from, one request at a time.
#[derive(Default)]
pub(super) struct Source {
    pub(super) session: FetchSession,
    /// When the request that is out was sent, and the room that is set aside for its reply.
    pub(super) in_flight: Option<(Instant, usize)>,
    pub(super) reply_size: ReplySize,
    /// The largest batch of its latest reply with records.
    pub(super) usual_batch: usize,
    /// Its partitions that are [`Need::Prefetch`], and what to ask for them.
    prefetches: BTreeMap<Ownership, (TopicPartition, PartitionFetch)>,
    /// How many partitions have each [`Need`]. Those that are full are out of the session.
    counts: [usize; 3],
    /// Memory is short, so the `prefetches` are out of the session too.
    pub(super) is_urgent_only: bool,
    /// When a partition was last taken out of the session for having enough.
    last_filled: Option<Instant>,
    /// The number of its latest reply.
    pub(super) served: u64,
    /// How many replies in a row have had no records.
    pub(super) empty_replies: u32,
    pub(super) session_failures: u32,
    pub(super) rackless_until: Option<Instant>,
}

impl Source {
    /// Changes what is asked for a partition, whose need was `old`.
    fn set(
        &mut self,
        id: Ownership,
        partition: &TopicPartition,
        old: Option<Need>,
        wanted: Option<(Need, PartitionFetch)>,
        now: Instant,
    ) {
        let need = wanted.map(|(need, _)| need);
        old.into_iter().for_each(|old| self.counts[old as usize] -= 1);
        need.into_iter().for_each(|new| self.counts[new as usize] += 1);
        match wanted {
            Some((Need::Prefetch, fetch)) => self.prefetches.insert(id, (partition.clone(), fetch)),
            _ => self.prefetches.remove(&id),
        };
        let is_left_out =
            |need| need == Need::Full || (need == Need::Prefetch && self.is_urgent_only);
        if need.is_some_and(is_left_out) && old.is_some_and(|old| !is_left_out(old)) {
            self.last_filled = Some(now);
        }
        self.session.set(partition, wanted.filter(|it| !is_left_out(it.0)).map(|it| it.1));
    }

    /// Whether no reply that is due will tell of a partition with this need.
    pub(super) fn leaves_out(&self, need: Need) -> bool {
        let is_crowded_out = need == Need::Prefetch && self.is_urgent_only;
        need == Need::Full || is_crowded_out || self.in_flight.is_none()
    }

    fn count(&self, need: Need) -> usize {
        self.counts[need as usize]
    }

    fn partitions(&self) -> usize {
        self.counts.iter().sum()
    }

    fn set_urgent_only(&mut self, is_urgent_only: bool, now: Instant) {
        if std::mem::replace(&mut self.is_urgent_only, is_urgent_only) == is_urgent_only {
            return;
        }
        for (partition, fetch) in self.prefetches.values() {
            self.session.set(partition, (!is_urgent_only).then_some(*fetch));
            self.last_filled = self.last_filled.max(is_urgent_only.then_some(now));
        }
    }
}

impl Fetcher {
    /// Makes a partition one of a broker's, or of none.
    pub(super) fn enlist(&mut self, id: Ownership, place: Option<(i32, Need)>, now: Instant) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let mut old = std::mem::replace(&mut cursor.source, place);
        if let Some((broker, need)) = old.take_if(|old| Some(old.0) != place.map(|new| new.0))
            && let Some(source) = self.sources.get_mut(&broker)
        {
            source.set(id, &cursor.partition, Some(need), None, now);
        }
        let (Some((broker, need)), Stage::Fetch(at)) = (place, cursor.stage) else { return };
        let next = cursor.cut_off.filter(|it| it.0 == at.offset).map(|(_, len)| len);
        let max_bytes = match next {
            Some(next) => in_whole_batches(cursor.window, next, cursor.usual_batch),
            // A broker sends nothing for a limit below the next batch, unless it comes first.
            None => cursor.window.max(self.memory.batch_guess),
        };
        let fetch = PartitionFetch {
            ownership: id,
            asked_under: cursor.version.tag(()),
            topic_id: cursor.topic_id,
            offset: at.offset,
            leader_epoch: cursor.leader_epoch,
            max_bytes: max_bytes.min(self.settings.max_partition_fetch_bytes),
            served: cursor.served,
        };
        let source = self.sources.entry(broker).or_default();
        source.set(id, &cursor.partition, old.map(|it| it.1), Some((need, fetch)), now);
    }

    pub(super) fn start_fetches(&mut self, turn: &mut Turn) {
        let is_used = |it: &&Source| it.in_flight.is_some() || it.partitions() > 0;
        let brokers = self.sources.values().filter(is_used).count().max(1);
        let idle = self.sources.iter().filter(|(_, source)| source.in_flight.is_none());
        let mut due: SmallVec<[_; 4]> = idle
            .filter(|(_, source)| source.partitions() > source.count(Need::Full))
            .map(|(&id, source)| (source.served, id))
            .collect();
        // The broker that has waited longest gets memory first.
        due.sort_unstable();
        for (_, id) in due {
            let source = &self.sources[&id];
            let filled = source.last_filled.filter(|_| source.count(Need::Full) > 0);
            if filled.is_some_and(|time| !turn.has_reached(time + PATIENCE)) {
                continue;
            }
            if let Some(max_bytes) = self.find_room(id, brokers, turn.now) {
                self.send_fetch(id, max_bytes, turn);
            }
        }
    }

    /// How much to ask of a broker, one of `brokers`. It leaves the right partitions in the session.
    fn find_room(&mut self, id: i32, brokers: usize, now: Instant) -> Option<usize> {
        let (source, memory, settings) =
            (self.sources.get_mut(&id)?, &mut self.memory, &self.settings);
        let partitions = source.partitions() - source.count(Need::Full);
        let size = source.reply_size.bytes(partitions);
        let size = size.max(settings.fetch_min_bytes).max(settings.max_partition_fetch_bytes);
        // Under half of the budget can be on its way, so that brokers with nothing to send never
        // hold up one that has.
        let most = size.min(settings.fetch_max_bytes).min((memory.eighths(7) / 2 / brokers).max(1));
        let wanted =
            if source.is_urgent_only { most } else { most.min(source.session.wanted_bytes()) };
        let room = memory.room_below(memory.eighths(6));
        if room >= wanted {
            source.set_urgent_only(false, now);
            return Some(wanted);
        }
        memory.wait_for_room(memory.eighths(6), wanted);
        if source.count(Need::Urgent) == 0 || !memory.has_waiting_reader() {
            return None;
        }
        source.set_urgent_only(true, now);
        let wanted = wanted.min(source.session.wanted_bytes());
        let wanted = wanted.min(room.max(memory.eighths(1) / brokers).max(1));
        let (room, least) = (memory.urgent_room(), wanted.div_ceil(8));
        if room < least {
            memory.wait_for_urgent_room(least);
            return None;
        }
        Some(wanted.min(room))
    }

    fn send_fetch(&mut self, id: i32, mut max_bytes: usize, turn: &mut Turn) {
        let (Some(source), Some(broker)) =
            (self.sources.get_mut(&id), self.snapshot.brokers.get(&id))
        else {
            return;
        };
        let batch = source.usual_batch;
        if max_bytes >= source.session.wanted_bytes() {
            max_bytes = source.session.wanted_bytes();
        } else {
            max_bytes = max_bytes.min(in_whole_batches(max_bytes, batch, batch));
        }
        // No partition can join a fetch that the broker holds open. So it waits only as long as it
        // has been since a partition last joined or left.
        let is_partial = source.partitions() > source.session.wanted_count();
        let filled = source.last_filled.filter(|_| is_partial);
        let calm = match self.settings.stop_at_end {
            // Some brokers give a read from tiered storage no longer than this wait.
            true => PATIENCE * (1 << source.empty_replies.min(8)),
            false => {
                turn.now - filled.map_or(self.last_disruption, |it| it.max(self.last_disruption))
            }
        };
        let max_wait = self.settings.fetch_max_wait.min(calm.max(PATIENCE));
        source.in_flight = Some((turn.now, max_bytes));
        self.memory.for_replies += max_bytes;
        let names_rack = source.rackless_until.is_none_or(|time| time <= turn.now);
        let request = source.session.next_request();
        turn.push(Action::Fetch(
            broker.clone(),
            Fetch { request, max_bytes, max_wait, names_rack },
        ));
    }
}
