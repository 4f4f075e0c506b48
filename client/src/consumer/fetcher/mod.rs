//! The fetch task's state machine: what to ask of which broker, and what to tell which queue.
//!
//! Each partition has a `cursor`, which follows the [`Demand`] of its queue and the metadata
//! (`leaders`). `lookups` finds and validates positions. `plan` decides when a fetch goes out,
//! `replies` takes it in, and `unpacking` makes records of it. `memory` has the rules of the budget,
//! and `eviction` takes memory back from partitions that nobody reads. `empty_tail` ends a partition
//! whose last batches are gone, and `log_ends` keeps the lag of those that are not being fetched.

mod cursor;
mod empty_tail;
mod eviction;
mod leaders;
mod log_ends;
mod lookups;
mod memory;
mod plan;
mod replies;
#[cfg(test)]
mod tests;
mod unpacking;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tokio::time::Instant;
use uuid::Uuid;

use self::cursor::{Cursor, Need, Pending, Stage};
use self::eviction::Eviction;
use self::log_ends::LogEnds;
pub(crate) use self::lookups::{Ask, Question};
use self::memory::Memory;
pub(crate) use self::memory::Readers;
pub(crate) use self::plan::Fetch;
use self::plan::Source;
pub(crate) use self::unpacking::UnpackJob;
use self::unpacking::Unpacking;
use crate::base::error::Error;
use crate::base::ids::TopicPartition;
use crate::base::machine::Versioned;
use crate::cluster::{LeaderHint, Snapshot};
use crate::consumer::partition_queue::{Demand, Ends, Item, Update};
use crate::consumer::settings::Settings;
use crate::consumer::types::{FetchCounters, Position, ResetReason, Target};
use crate::fetch::budget::Usage;
use crate::fetch::position::Ownership;
use crate::fetch::unpack::Size;
use crate::net::Broker;

pub(crate) enum Action {
    /// Gives that queue an update, and the fetcher the queue's [`Demand`] after it.
    Update(Ownership, Versioned<Update>),
    Fetch(Broker, Fetch),
    ListOffsets(Broker, Vec<Ask<Target>>),
    AskLogEnds(Broker, Vec<Ask<Target>>),
    /// Asks where each of these leader epochs ends.
    Validate(Broker, Vec<Ask<i32>>),
    Unpack(UnpackJob),
    RefreshMetadata,
    HintLeaders(Vec<LeaderHint>, Vec<Broker>),
}

pub(crate) type Turn = crate::base::machine::Turn<Action>;

pub(crate) struct Fetcher {
    settings: Arc<Settings>,
    rng: fastrand::Rng,
    snapshot: Arc<Snapshot>,
    /// Boxed, since a tree that is filled in order leaves half of each node empty.
    cursors: BTreeMap<Ownership, Box<Cursor>>,
    agenda: Agenda,
    by_name: BTreeMap<TopicPartition, Ownership>,
    /// Under `stop_at_end`, each partition's topic id and end, whichever ownership found them.
    stops: BTreeMap<TopicPartition, (Uuid, i64)>,
    sources: BTreeMap<i32, Source>,
    memory: Memory,
    unpacking: Unpacking,
    eviction: Eviction,
    log_ends: LogEnds,
    /// When a partition last started, was paused or failed. Fetches wait only briefly after that,
    /// so that it can soon be in one again.
    last_disruption: Instant,
    counters: FetchCounters,
    /// Whether anyone waits for a partition's end.
    pub(crate) watches_ends: bool,
}

/// The cursors that need attention, so that a turn visits no others.
#[derive(Default)]
struct Agenda {
    /// In any order, and with repeats.
    to_review: Vec<Ownership>,
    /// When to review a cursor again.
    timers: BTreeSet<(Instant, Ownership)>,
    to_ask: BTreeSet<Ownership>,
    /// Those that every new snapshot concerns, since the last one gave them no leader.
    leaderless: BTreeSet<Ownership>,
    needs_metadata: bool,
}

impl Fetcher {
    pub(crate) fn new(
        settings: Arc<Settings>,
        max_cpu_jobs: usize,
        rng: fastrand::Rng,
        snapshot: Arc<Snapshot>,
        now: Instant,
    ) -> Self {
        Self {
            rng,
            snapshot,
            cursors: BTreeMap::new(),
            agenda: Agenda::default(),
            by_name: BTreeMap::new(),
            stops: BTreeMap::new(),
            sources: BTreeMap::new(),
            memory: Memory::new(settings.prefetch_bytes),
            unpacking: Unpacking::new(max_cpu_jobs),
            eviction: Eviction::new(settings.prefetch_bytes),
            log_ends: LogEnds::new(now),
            last_disruption: now,
            counters: FetchCounters::default(),
            watches_ends: settings.stop_at_end,
            settings,
        }
    }

    /// Takes in the state of a partition's queue. `None` says that it is no longer fetched.
    ///
    /// The end of an ownership must come before the next one of the same partition.
    pub(crate) fn handle_demand(
        &mut self,
        id: Ownership,
        partition: &TopicPartition,
        demand: Option<Demand>,
        turn: &mut Turn,
    ) {
        let Some(demand) = demand else { return self.remove(id, turn.now) };
        let old = match self.cursors.get_mut(&id) {
            Some(cursor) if cursor.demand == demand => return,
            Some(cursor) => {
                if self.memory.starves_reader && cursor.is_read_again(&demand) {
                    self.eviction.note_slow_reader(turn.now - cursor.unread_since, turn.now);
                }
                Some(cursor.follow(demand, turn.now))
            }
            None => {
                self.cursors.insert(id, Cursor::new(partition.clone(), demand, turn.now).into());
                self.by_name.insert(partition.clone(), id);
                None
            }
        };
        self.eviction.earn(demand.handed_out - old.map_or(0, |old| old.handed_out));
        if demand.is_paused && !std::mem::replace(&mut self.memory.has_seen_pause, true) {
            self.review_all();
        }
        if old.is_none_or(|old| old.topic_id != demand.topic_id) {
            let stop = self.stops.get(partition).filter(|(id, _)| *id == demand.topic_id);
            let ends = Ends { stop: stop.map(|&(_, stop)| stop), ..Ends::default() };
            self.cursors.entry(id).and_modify(|cursor| cursor.ends = ends);
            self.follow_leader(id, turn);
        }
        if old.is_none_or(|old| old.version != demand.version) {
            self.restart(id, turn);
        }
        self.agenda.to_review.push(id);
    }

    /// Starts all that can start. If memory holds something back, it returns the usage below which
    /// it wants its next turn.
    pub(crate) fn advance(
        &mut self,
        usage: Usage,
        readers: Readers,
        turn: &mut Turn,
    ) -> Option<Usage> {
        let was_shared_out = self.memory.is_shared_out();
        self.memory.start_turn(usage, readers);
        if was_shared_out != self.memory.is_shared_out() {
            self.review_all();
        }
        while let Some(&(_, id)) = self.agenda.timers.first().filter(|it| it.0 <= turn.now) {
            self.agenda.timers.pop_first();
            self.agenda.to_review.push(id);
        }
        let mut to_review = std::mem::take(&mut self.agenda.to_review);
        to_review.sort_unstable();
        to_review.dedup();
        to_review.drain(..).for_each(|id| self.review(id, turn));
        to_review.append(&mut self.agenda.to_review);
        self.agenda.to_review = to_review;
        self.start_lookups(turn);
        self.start_fetches(turn);
        self.start_jobs(turn);
        self.evict(turn);
        self.ask_for_log_ends(turn);
        if let Some(&(time, _)) = self.agenda.timers.first() {
            turn.wants_another |= turn.has_reached(time);
        }
        if std::mem::take(&mut self.agenda.needs_metadata) {
            turn.push(Action::RefreshMetadata);
        }
        self.memory.wake_below
    }

    /// Whether it has been given something that [`advance`](Self::advance) has not acted on.
    pub(crate) fn has_news(&self) -> bool {
        !self.agenda.to_review.is_empty()
    }

    pub(crate) fn counters(&self) -> FetchCounters {
        // A job charges its records as it makes them, so its allowance would count them twice.
        FetchCounters { reserved: self.memory.for_replies, ..self.counters }
    }

    /// The brokers that keep a fetch session for us, with its id.
    pub(crate) fn open_sessions(&self) -> Vec<(Broker, i32)> {
        let sessions = self.sources.iter().map(|(id, source)| (id, source.session.id()));
        let open = sessions.filter(|&(_, session)| session != 0);
        open.filter_map(|(id, it)| Some((self.snapshot.brokers.get(id)?.clone(), it))).collect()
    }

    fn remove(&mut self, id: Ownership, now: Instant) {
        self.enlist(id, None, now);
        if let Some(cursor) = self.cursors.remove(&id) {
            self.by_name.remove(&cursor.partition);
            self.agenda.leaderless.remove(&id);
        }
    }

    /// Starts again from the queue's position, which has a new version.
    fn restart(&mut self, id: Ownership, turn: &mut Turn) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        cursor.drop_pending();
        cursor.retry_at = cursor.demand.rests_until;
        self.last_disruption = turn.now;
        match cursor.demand.position {
            Position::External | Position::Committed => cursor.enter(Stage::Idle),
            Position::Seeking(target) => cursor.enter(Stage::Lookup(target, None)),
            Position::At(position) => cursor.enter(Stage::Validate(position)),
            Position::Uncommitted => self.reset(id, ResetReason::NoCommittedOffset, turn),
            Position::Recreated => self.reset(id, ResetReason::TopicRecreated, turn),
        }
    }

    fn review_all(&mut self) {
        self.agenda.to_review.extend(self.cursors.keys());
    }

    /// Puts a cursor wherever it now belongs, and tells its queue when to report back.
    fn review(&mut self, id: Ownership, turn: &mut Turn) {
        let (most, partitions) = (self.settings.max_partition_fetch_bytes, self.cursors.len());
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let window = self.memory.window(cursor.read_lately.0, partitions).min(most);
        let (now, demand, brokers) = (turn.now, cursor.demand, &self.snapshot.brokers);
        cursor.window = window;
        cursor.retry_at.take_if(|time| *time <= now);
        self.agenda.timers.extend(cursor.retry_at.map(|time| (time, id)));
        match demand.backoff_until {
            Some(until) if until <= now => cursor.update(id, Update::EndBackoff(until), turn),
            until => self.agenda.timers.extend(until.map(|time| (time, id))),
        }
        if cursor.ends != demand.ends {
            cursor.update(id, Update::Ends(cursor.ends), turn);
        }
        let is_over = |(id, until): &mut (i32, Instant)| *until <= now || !brokers.contains_key(id);
        if cursor.replica.take_if(is_over).is_some() {
            cursor.enter(cursor.stage);
        }

        let leader =
            cursor.leader.filter(|id| cursor.retry_at.is_none() && brokers.contains_key(id));
        let mut refill_below = Size { fetched: 0, unpacked: self.unpacking.review(id, cursor) };
        let mut place = None;
        match (cursor.stage, leader) {
            (Stage::Idle, _) | (_, None) => {}
            (Stage::Lookup(..) | Stage::Validate(_) | Stage::CheckTail(_), Some(_)) => {
                if !cursor.is_asking {
                    self.agenda.to_ask.insert(id);
                }
            }
            (Stage::Fetch(at), _) if cursor.ends.stop.is_some_and(|stop| at.offset >= stop) => {}
            (Stage::Fetch(_), _) if demand.is_paused || demand.is_evicted => {
                self.last_disruption = now
            }
            (Stage::Fetch(_), Some(leader)) => {
                // Full means that more than one window is waiting. At the largest window, one batch
                // that is larger still does not count, so that fetching overlaps with reading.
                let limit = match window == most {
                    true => window.max(cursor.largest_batch),
                    false => window,
                };
                let need = if cursor.held_bytes() > limit {
                    refill_below.fetched = (limit + 1).saturating_sub(cursor.packed_bytes);
                    Need::Full
                } else if demand.is_wanted && cursor.packed_bytes == 0 {
                    Need::Urgent
                } else {
                    Need::Prefetch
                };
                place = Some((cursor.replica.map_or(leader, |(id, _)| id), need));
            }
        }
        if refill_below != Size::default() && refill_below != demand.refill_below {
            cursor.demand.refill_below = refill_below;
            cursor.update(id, Update::RefillBelow(refill_below), turn);
        }
        self.enlist(id, place, now);
    }

    /// Stops reading a partition, and has `error` reported after the records before it.
    fn halt(&mut self, id: Ownership, error: Error, turn: &mut Turn) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let error = match cursor.stage {
            Stage::Fetch(at) | Stage::Validate(at) if error.offset().is_none() => {
                error.with_offset(at.offset)
            }
            _ => error,
        };
        cursor.enter(Stage::Idle);
        let fault = Item::Fault(error.with_partition(&cursor.partition));
        self.append(id, fault, turn);
    }

    /// Queues an item behind all that has been fetched.
    fn append(&mut self, id: Ownership, item: Item, turn: &mut Turn) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        if cursor.is_unpacking || !cursor.pending.is_empty() {
            cursor.pending.push_back(Pending::Item(item));
        } else {
            cursor.update(id, Update::Items(vec![item]), turn);
        }
        self.agenda.to_review.push(id);
    }

    /// Every broker's answer about a partition passes through here, and is dropped if it is stale.
    fn accept<T>(&mut self, id: Ownership, answer: Versioned<T>) -> Option<(&mut Cursor, T)> {
        let cursor = self.cursors.get_mut(&id)?;
        let answer = cursor.version.accept(answer)?;
        self.agenda.to_review.push(id);
        Some((cursor, answer))
    }
}
