//! What to ask of which broker.
//!
//! Each partition has a `cursor`, and each broker a `session`. `plan` decides when a fetch goes
//! out and `replies` takes it in, `lookups` finds and validates positions, and `memory` unpacks
//! within the budget.

mod cursor;
mod lookups;
mod memory;
mod plan;
mod replies;
mod session;
mod stride;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ottla_codec::ResponseError;
use tokio::time::Instant;

use self::cursor::{Cursor, Stage};
pub(crate) use self::lookups::{Ask, Question};
pub(crate) use self::plan::Fetch;
use self::plan::Source;
pub(crate) use self::session::Listing;
use super::budget::Charge;
use super::inbox::{Item, Size};
use super::position::{Ownership, Position, Target};
use crate::base::error::{Error, ErrorKind};
use crate::cluster::{LeaderHint, Recovery, Snapshot};
use crate::consumer::events::ResetReason;
use crate::consumer::settings::Settings;
use crate::consumer::unpack::{Fetched, Job};
use crate::net::Broker;

/// How often a broker's UNKNOWN_SERVER_ERROR is retried before it is reported. It often passes.
const MAX_UNEXPLAINED_FAILURES: u32 = 8;
/// How long a leader is fetched from itself, after the follower that it chose has kept failing.
const FOLLOWER_REST: Duration = Duration::from_secs(30);

pub(crate) enum Action {
    Fetch(Broker, Fetch),
    ListOffsets(Broker, Vec<Ask<Target>>),
    /// Asks where each of these leader epochs ends.
    Validate(Broker, Vec<Ask<i32>>),
    Unpack(Job),
    RefreshMetadata,
    HintLeaders(Vec<LeaderHint>, Vec<Broker>),
}

pub(crate) type Turn<'a> = super::turn::Turn<'a, Action>;

pub(crate) struct Fetcher {
    settings: Arc<Settings>,
    rng: fastrand::Rng,
    snapshot: Arc<Snapshot>,
    cursors: BTreeMap<Ownership, Cursor>,
    sources: BTreeMap<i32, Source>,
    /// When to look at a cursor again.
    timers: BTreeSet<(Instant, Ownership)>,
    to_ask: BTreeSet<Ownership>,
    to_unpack: VecDeque<Ownership>,
    jobs: usize,
    /// The output of the last job that was allowed to pass the budget, while it waits.
    overdraft: Weak<Charge>,
    /// When to look next for partitions that sit on memory that others need.
    next_eviction: Option<Instant>,
    /// When a partition last started, or had to wait for something other than the broker.
    last_stir: Instant,
    replies: u64,
    needs_metadata: bool,
}

impl Fetcher {
    pub(crate) fn new(
        settings: Arc<Settings>,
        rng: fastrand::Rng,
        snapshot: Arc<Snapshot>,
        now: Instant,
    ) -> Self {
        Self {
            settings,
            rng,
            snapshot,
            cursors: BTreeMap::new(),
            sources: BTreeMap::new(),
            timers: BTreeSet::new(),
            to_ask: BTreeSet::new(),
            to_unpack: VecDeque::new(),
            jobs: 0,
            overdraft: Weak::new(),
            next_eviction: None,
            last_stir: now,
            replies: 0,
            needs_metadata: false,
        }
    }

    pub(crate) fn advance(&mut self, turn: &mut Turn<'_>) {
        while turn.inbox.next_backoff().is_some_and(|until| turn.has_reached(until)) {
            turn.inbox.end_next_backoff();
        }
        // Ownerships rise, so one that has ended leaves its session before the next one enters.
        while let Some(id) = turn.inbox.changed.pop_first() {
            self.follow_slot(id, turn);
        }
        while let Some(&(time, id)) = self.timers.first() {
            if !turn.has_reached(time) {
                break;
            }
            self.timers.pop_first();
            self.review(id, turn);
        }
        turn.inbox.wake_below = 0;
        self.start_lookups(turn);
        self.start_fetches(turn);
        self.start_jobs(turn);
        self.evict(turn);
        if let Some(&(time, _)) = self.timers.first() {
            turn.has_reached(time);
        }
        if std::mem::take(&mut self.needs_metadata) {
            turn.actions.push(Action::RefreshMetadata);
        }
    }

    pub(crate) fn handle_snapshot(&mut self, snapshot: Arc<Snapshot>, turn: &mut Turn<'_>) {
        self.snapshot = snapshot;
        for id in self.cursors.keys().copied().collect::<Vec<_>>() {
            self.follow_leader(id, turn);
            self.review(id, turn);
        }
    }

    /// The brokers that keep a session for us, with its id.
    pub(crate) fn open_sessions(&self) -> Vec<(Broker, i32)> {
        let sessions = self.sources.iter().map(|(id, source)| (id, source.session.id()));
        let open = sessions.filter(|&(_, session)| session != 0);
        open.filter_map(|(id, it)| Some((self.snapshot.brokers.get(id)?.clone(), it))).collect()
    }

    fn follow_slot(&mut self, id: Ownership, turn: &mut Turn<'_>) {
        let Some(slot) = turn.inbox.slot(id).filter(|slot| !slot.revoking) else {
            self.enlist(id, None, turn.now);
            self.cursors.remove(&id);
            return;
        };
        let (version, position, rests_until) = (slot.version, slot.position, slot.rests_until);
        let max_bytes = self.settings.max_partition_fetch_bytes;
        let new = || Cursor::new(slot.partition.clone(), max_bytes);
        if self.cursors.entry(id).or_insert_with(new).version != Some(version) {
            self.follow_leader(id, turn);
            let Some(cursor) = self.cursors.get_mut(&id) else { return };
            cursor.version = Some(version);
            cursor.drop_packed();
            cursor.retry_at = rests_until;
            self.timers.extend(rests_until.map(|time| (time, id)));
            self.last_stir = turn.now;
            match position {
                Position::Committed => cursor.enter(Stage::Idle),
                Position::Seeking(target) => cursor.enter(Stage::Lookup(target, None)),
                Position::At(mark) => cursor.enter(Stage::Validate(mark)),
                Position::Uncommitted => self.reset(id, ResetReason::NoCommittedOffset, turn),
                Position::Recreated => self.reset(id, ResetReason::TopicRecreated, turn),
            }
        }
        self.review(id, turn);
    }

    fn follow_leader(&mut self, id: Ownership, turn: &mut Turn<'_>) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let topic = self.snapshot.topics.get(&cursor.partition.topic);
        let refusal = topic.and_then(|topic| topic.error());
        let topic = topic.filter(|it| turn.inbox.slot(id).is_some_and(|slot| slot.may_read(it.id)));
        let partition = topic.and_then(|topic| topic.partition(cursor.partition.partition));
        let (Some(topic), Some(partition)) = (topic, partition) else {
            cursor.leader = None;
            self.needs_metadata = true;
            if let Some(error) = refusal.filter(|_| cursor.stage != Stage::Idle) {
                self.handle_fault(id, error, turn);
            }
            return;
        };
        // The metadata task looks after the topics that it was given by name, not a pattern's.
        self.needs_metadata |=
            partition.leader.is_none_or(|it| !self.snapshot.brokers.contains_key(&it));
        turn.inbox.follow_topic_id(id, topic.id);
        let is_new_topic = std::mem::replace(&mut cursor.topic_id, topic.id) != topic.id;
        let leader = (partition.leader, partition.leader_epoch);
        if leader == (cursor.leader, cursor.leader_epoch) && !is_new_topic {
            return;
        }
        (cursor.leader, cursor.leader_epoch) = leader;
        (cursor.replica, cursor.retry_at) = (None, None);
        self.last_stir = turn.now;
        match cursor.stage {
            Stage::Fetch(mark) => cursor.enter(Stage::Validate(mark)),
            stage => cursor.enter(stage),
        }
    }

    /// Puts a cursor wherever it now belongs. It follows every change to a cursor.
    fn review(&mut self, id: Ownership, turn: &mut Turn<'_>) {
        let now = turn.now;
        let (Some(cursor), Some(slot)) = (self.cursors.get_mut(&id), turn.inbox.slot_mut(id))
        else {
            return;
        };
        cursor.retry_at.take_if(|time| *time <= now);
        let brokers = &self.snapshot.brokers;
        if cursor
            .replica
            .take_if(|(id, until)| *until <= now || !brokers.contains_key(id))
            .is_some()
        {
            cursor.enter(cursor.stage);
        }
        slot.refill_below = Size::default();
        if cursor.version != Some(slot.version) {
            return self.enlist(id, None, now);
        }
        if let Some(next) = cursor.packed.front().filter(|_| !cursor.unpacking && !slot.paused) {
            if next.compressed && slot.waiting.unpacked >= memory::UNPACK_BELOW {
                slot.refill_below.unpacked = memory::UNPACK_BELOW;
            } else if !std::mem::replace(&mut cursor.queued, true) {
                self.to_unpack.push_back(id);
            }
        }
        let leader =
            cursor.leader.filter(|id| cursor.retry_at.is_none() && brokers.contains_key(id));
        let mut place = None;
        match (cursor.stage, leader) {
            (Stage::Idle, _) | (_, None) => {}
            (Stage::Lookup(..) | Stage::Validate(_), Some(_)) => {
                if !cursor.asking {
                    self.to_ask.insert(id);
                }
            }
            (Stage::Fetch(mark), _) if slot.stop.is_some_and(|stop| mark.offset >= stop) => {}
            (Stage::Fetch(_), _) if slot.paused => self.last_stir = now,
            (Stage::Fetch(_), Some(leader)) => {
                // One reply may wait while the next is on its way.
                let limit = cursor.max_bytes.max(cursor.largest_batch);
                let is_full = cursor.packed_bytes + slot.waiting.fetched > limit;
                if is_full {
                    slot.refill_below.fetched = (limit + 1).saturating_sub(cursor.packed_bytes);
                }
                place = Some((cursor.replica.map_or(leader, |(id, _)| id), is_full));
            }
        }
        self.enlist(id, place, now);
    }

    /// Waits out a fault that may pass, and reports one that will not.
    fn handle_fault(&mut self, id: Ownership, error: Error, turn: &mut Turn<'_>) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        tracing::debug!(partition = %cursor.partition, %error, "cannot read");
        let may_pass = error.code() == Some(ResponseError::UnknownServerError)
            && cursor.failures < MAX_UNEXPLAINED_FAILURES;
        let recovery = if may_pass { Recovery::Retry } else { Recovery::of(&error) };
        let since = cursor.unknown_since.take().unwrap_or(turn.now);
        if error.kind() == ErrorKind::UnknownTopic {
            cursor.unknown_since = Some(since);
            // One broker that is starting up may be wrong, but not metadata too for this long.
            let topic = self.snapshot.topics.get(&cursor.partition.topic).and_then(|it| it.error());
            if turn.now >= since + self.settings.api_timeout
                && topic.is_some_and(|error| error.kind() == ErrorKind::UnknownTopic)
            {
                cursor.unknown_since = None;
                return self.halt(id, error.context("the topic no longer exists"), turn);
            }
        }
        // Here that code means damage on the broker's disk.
        if recovery == Recovery::Fail || error.kind() == ErrorKind::Corrupt {
            return self.halt(id, error, turn);
        }
        self.needs_metadata |= recovery == Recovery::Rediscover;
        // The leader would send us back to that follower for as long as it is in sync.
        if cursor.replica.take().is_some()
            && cursor.failures > 0
            && let Some(leader) = cursor.leader
        {
            self.sources.entry(leader).or_default().rackless_until = Some(turn.now + FOLLOWER_REST);
        }
        cursor.enter(cursor.stage);
        cursor.failures = cursor.failures.saturating_add(1);
        let time = turn.now + self.settings.retry_backoff.delay(cursor.failures, &mut self.rng);
        cursor.retry_at = Some(time);
        self.timers.insert((time, id));
        self.last_stir = turn.now;
        self.review(id, turn);
    }

    /// Stops reading a partition, and has `error` reported after the records before it.
    fn halt(&mut self, id: Ownership, error: Error, turn: &mut Turn<'_>) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let error = match cursor.stage {
            Stage::Fetch(mark) | Stage::Validate(mark) if error.offset().is_none() => {
                error.with_offset(mark.offset)
            }
            _ => error,
        };
        cursor.enter(Stage::Idle);
        let fault = Item::Fault(error.with_partition(&cursor.partition));
        self.append(id, fault, turn);
    }

    /// Queues an item behind all that has been fetched.
    fn append(&mut self, id: Ownership, item: Item, turn: &mut Turn<'_>) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        if cursor.unpacking || !cursor.packed.is_empty() {
            cursor.packed.push_back(Fetched {
                batches: VecDeque::new(),
                bytes: 0,
                from: 0,
                aborted: Default::default(),
                compressed: false,
                then: Some(item),
                charge: Arc::new(turn.inbox.budget.charge(0)),
            });
        } else if turn.inbox.slot(id).map(|slot| slot.version) == cursor.version {
            turn.inbox.push(id, [item]);
        }
        self.review(id, turn);
    }

    /// The cursor that asked, if the answer still counts. Every reply passes through here.
    fn asker(&mut self, id: Ownership, stamp: u64, turn: &Turn<'_>) -> Option<&mut Cursor> {
        let version = turn.inbox.slot(id)?.version;
        self.cursors.get_mut(&id).filter(|it| it.stamp == stamp && it.version == Some(version))
    }
}
