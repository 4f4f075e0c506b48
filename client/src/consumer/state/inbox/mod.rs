//! The state that the application, the fetch task and the heartbeat task share.
//!
//! `ownership` adds and removes partitions, `positions` moves within them, and `delivery` hands
//! their records and events to the application. `redelivery` takes unfinished records back, and
//! `starts` holds a partition's first records until its starting position is committed.

mod delivery;
mod ownership;
mod positions;
mod redelivery;
mod slot;
mod starts;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use tokio::time::Instant;

pub(crate) use self::delivery::{Chunk, Next, Part, Taken};
pub(crate) use self::ownership::not_assigned;
pub(crate) use self::positions::Offset;
pub(crate) use self::redelivery::{MAX_RETURNS, Reason};
pub(crate) use self::slot::{Item, Run, Size, Slot};
use super::budget::Budget;
use super::group::Command;
use super::position::{FirstSeen, Ownership, Position};
use crate::base::error::{Error, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::GroupMetadata;
use crate::consumer::events::{Lost, Reset};
use crate::consumer::metrics::ConsumerMetrics;
use crate::consumer::settings::Settings;

pub(crate) struct Inbox {
    settings: Arc<Settings>,
    slots: BTreeMap<Ownership, Slot>,
    by_name: BTreeMap<TopicPartition, Ownership>,
    last_serial: u64,
    notices: VecDeque<Notice>,
    /// Partitions that may have something to hand out, the next one first.
    rotation: VecDeque<Ownership>,
    /// The shares of `Records` that were dropped since the last poll or commit.
    dropped: Vec<(Ownership, u64)>,
    /// Partitions that are delayed because a record keeps coming back, by the end of that delay.
    backoffs: BTreeSet<(Instant, Ownership)>,
    warned_of_return: Option<Instant>,
    has_processed_any: bool,
    /// Partitions whose starting position is not committed yet.
    starting: BTreeSet<Ownership>,
    may_commit_starts: bool,
    revocation: Option<Revocation>,
    /// Seeks that wait for the first assignment. `None` once that has come.
    early_seeks: Option<EarlySeeks>,
    /// Under `stop_at_end`, where each partition stops, whichever ownership found out.
    stops: BTreeMap<TopicPartition, i64>,
    end_reported: bool,
    /// When the last heartbeat that the coordinator accepted was sent.
    last_heard: Option<Instant>,
    /// Until when the group cannot have given our partitions to others.
    lease: Option<Instant>,
    /// Whether a reader was turned away because the lease had run out.
    lease_missed: bool,
    pub(crate) mode: Mode,
    /// When the application last left `poll`. `None` while it waits there.
    pub(crate) away_since: Option<Instant>,
    /// The member has left for being too slow, and rejoins when the application is back.
    pub(crate) dormant: bool,
    pub(crate) identity: Option<Arc<GroupMetadata>>,
    /// `None` without a subscription.
    pub(crate) first_seen: Option<BTreeMap<Arc<str>, FirstSeen>>,
    /// Partitions for the fetcher to look at again.
    pub(crate) changed: BTreeSet<Ownership>,
    /// Partitions that need their committed offset.
    pub(crate) unplaced: BTreeSet<Ownership>,
    /// Partitions that may have records in the application's hands, or progress to commit.
    active: BTreeSet<Ownership>,
    /// Partitions whose own streams wait for records.
    hungry: BTreeSet<Ownership>,
    pub(crate) budget: Budget,
    /// The fetcher is short of memory, and is told when the budget's use falls below this.
    pub(crate) wake_below: usize,
    /// For the heartbeat task.
    pub(crate) commands: Vec<Command>,
    pub(crate) commits_forbidden: bool,
    /// Why the latest request to the coordinator failed, if it did.
    pub(crate) last_failure: Option<Error>,
    /// The counters. What can be read off the rest is filled in for a snapshot.
    pub(crate) metrics: ConsumerMetrics,
    pub(crate) close_by: Option<Instant>,
    fatal: Option<Error>,
    /// How many of the consumer's tasks still run.
    pub(crate) tasks: usize,
    close_result: Result<()>,
    pub(crate) signals: Signals,
}

/// How the application takes its records.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Poll,
    Stream,
    PartitionStreams,
}

/// Who has something new to look at.
#[derive(Default)]
pub(crate) struct Signals {
    /// Whoever polls, or reads the consumer's one stream.
    pub(crate) reader: bool,
    pub(crate) streams: Vec<Ownership>,
    pub(crate) fetcher: bool,
    pub(crate) group: bool,
    /// Calls that wait for a position.
    pub(crate) watchers: bool,
}

enum Notice {
    Assigned(VecDeque<Ownership>),
    Revoking,
    Lost(Lost),
    Reset(Ownership, Reset),
    Failed(Error),
}

struct Revocation {
    serial: u64,
    partitions: Vec<Ownership>,
    released: bool,
}

#[derive(Default)]
struct EarlySeeks {
    all: Option<Position>,
    each: BTreeMap<TopicPartition, Position>,
}

impl Inbox {
    pub(crate) fn new(settings: Arc<Settings>, now: Instant) -> Self {
        let identity = settings.group_id.clone().map(|group_id| {
            let instance_id = settings.instance_id.clone();
            Arc::new(GroupMetadata {
                group_id,
                generation: -1,
                member_id: "".into(),
                instance_id,
                auto_commit: settings.auto_commit,
            })
        });
        Self {
            settings,
            slots: BTreeMap::new(),
            by_name: BTreeMap::new(),
            last_serial: 0,
            notices: VecDeque::new(),
            rotation: VecDeque::new(),
            dropped: Vec::new(),
            backoffs: BTreeSet::new(),
            warned_of_return: None,
            has_processed_any: false,
            starting: BTreeSet::new(),
            may_commit_starts: false,
            revocation: None,
            early_seeks: Some(EarlySeeks::default()),
            stops: BTreeMap::new(),
            end_reported: false,
            last_heard: None,
            lease: None,
            lease_missed: false,
            mode: Mode::Poll,
            away_since: Some(now),
            dormant: false,
            identity,
            first_seen: None,
            changed: BTreeSet::new(),
            unplaced: BTreeSet::new(),
            active: BTreeSet::new(),
            hungry: BTreeSet::new(),
            budget: Budget::default(),
            wake_below: 0,
            close_by: None,
            commands: Vec::new(),
            commits_forbidden: false,
            last_failure: None,
            metrics: ConsumerMetrics::default(),
            fatal: None,
            tasks: 0,
            close_result: Ok(()),
            signals: Signals::default(),
        }
    }

    pub(crate) fn slot(&self, id: Ownership) -> Option<&Slot> {
        self.slots.get(&id)
    }

    pub(crate) fn slot_mut(&mut self, id: Ownership) -> Option<&mut Slot> {
        self.slots.get_mut(&id)
    }

    /// The owned partitions, in order.
    pub(crate) fn slots(&self) -> impl Iterator<Item = (Ownership, &Slot)> {
        self.by_name.values().map(|id| (*id, &self.slots[id]))
    }

    pub(crate) fn owns(&self, partition: &TopicPartition) -> bool {
        self.by_name.contains_key(partition)
    }

    pub(crate) fn owns_any(&self) -> bool {
        !self.slots.is_empty()
    }

    pub(crate) fn snapshot_metrics(&self, now: Instant) -> ConsumerMetrics {
        let lags = self.slots().filter_map(|(_, slot)| Some((slot.partition.clone(), slot.lag()?)));
        ConsumerMetrics {
            lags: lags.collect(),
            buffer_bytes_used: self.budget.used(),
            heartbeat_age: self.last_heard.map(|heard| now - heard),
            ..self.metrics.clone()
        }
    }

    pub(crate) fn assignment(&self) -> Vec<TopicPartition> {
        self.by_name.keys().cloned().collect()
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match (&self.fatal, self.close_by) {
            (Some(fatal), _) => Err(fatal.clone()),
            (None, Some(_)) => Err(Error::closed("the consumer")),
            (None, None) => Ok(()),
        }
    }

    /// Ends delivery. The tasks then commit, leave and end, by `deadline` at the latest.
    pub(crate) fn close(&mut self, deadline: Instant) {
        if self.close_by.is_none() {
            self.close_by = Some(deadline);
            self.stop_all();
        }
    }

    /// Fails every present and future call. The first cause is the one that stays.
    pub(crate) fn fail(&mut self, cause: Error) {
        if self.fatal.is_none() {
            self.fatal = Some(cause.fatal());
            self.stop_all();
        }
    }

    pub(crate) fn end_task(&mut self, result: Result<()>) {
        self.tasks -= 1;
        self.close_result = self.close_result.clone().and(result);
        self.signals.watchers = true;
        if self.tasks == 0 {
            self.commands.clear();
            self.remove_all();
        }
    }

    /// The result of the close, once it is over.
    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        (self.tasks == 0).then(|| self.fatal.clone().map_or(self.close_result.clone(), Err))
    }

    /// Has `poll` return an error that belongs to no partition's records. One waits at a time.
    pub(crate) fn report(&mut self, error: Error) {
        if !self.notices.iter().any(|notice| matches!(notice, Notice::Failed(_))) {
            self.notify(Notice::Failed(error));
        }
    }

    fn stop_all(&mut self) {
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            self.stop(id);
        }
        let signals = &mut self.signals;
        (signals.reader, signals.fetcher, signals.group, signals.watchers) =
            (true, true, true, true);
    }

    /// Delivers no more of a partition.
    fn stop(&mut self, id: Ownership) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.revoking = true;
        slot.discard();
        slot.progress.tallies().for_each(|tally| tally.close());
        self.unplaced.remove(&id);
        self.hungry.remove(&id);
        self.starting.remove(&id);
        self.signals.streams.push(id);
        self.signals.watchers = true;
        self.tell_fetcher(id);
    }

    fn notify(&mut self, notice: Notice) {
        self.notices.push_back(notice);
        self.signals.reader = true;
    }

    fn tell_fetcher(&mut self, id: Ownership) {
        self.changed.insert(id);
        self.signals.fetcher = true;
    }

    fn next_serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }
}
