//! The topics that a producer has used, and their partitions.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;

use super::budget::Budget;
use super::partitioner::Route;
use super::queue::PartitionQueue;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::TopicPartition;
use crate::base::name_map::NameMap;
use crate::cluster::{Cluster, Snapshot, Topic, TopicChange, TopicWatch};
use crate::producer::state::{Leader, QueueId};

type Table = NameMap<Arc<Route>>;

/// No two tables of any producers have the same edition.
static EDITIONS: AtomicU64 = AtomicU64::new(0);

thread_local! {
    /// The table that this thread last sent through, and its edition. Even a lock-free load of the
    /// shared one takes two atomic writes.
    static LAST_TABLE: Cell<Option<(u64, Arc<Table>)>> = const { Cell::new(None) };
}

pub(crate) struct Routes {
    cluster: Cluster,
    budget: Arc<Budget>,
    /// Read for every record, so it is never locked. A changed copy replaces it.
    table: ArcSwap<Table>,
    /// Changes after `table` has.
    edition: AtomicU64,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    topics: BTreeMap<Arc<str>, Entry>,
    queue_count: usize,
    /// The snapshot that the sender was last told of.
    synced: Arc<Snapshot>,
    /// Topics that have come into use since then. The sender needs all their leaders.
    added: BTreeSet<Arc<str>>,
    /// Topics that have an error, or fewer partitions than queues. Every snapshot looks at them,
    /// because the wait for a missing partition can run out while nothing changes.
    incomplete: BTreeSet<Arc<str>>,
}

/// It is never removed, because a partition's sequence numbers must outlive its metadata.
#[derive(Default)]
struct Entry {
    queues: Vec<Arc<PartitionQueue>>,
    /// `None` while the topic is retired.
    watch: Option<TopicWatch>,
    /// How many checks for idle topics there have been since its last use.
    idle_checks: u32,
    /// How many partitions it had, while it is retired for being idle.
    idle_partitions: Option<usize>,
}

/// What a new snapshot means for the sender.
#[derive(Default)]
pub(crate) struct Changes {
    pub(crate) leaders: Vec<(Arc<PartitionQueue>, Option<Leader>)>,
    /// Topics that are gone and have no records waiting. Their metadata is no longer refreshed.
    pub(crate) retired: Vec<Arc<str>>,
    pub(crate) missing: Vec<Missing>,
}

/// Partitions that have records waiting, and that the brokers do not know or will not show us: all
/// of a topic's, or those from `first` on if it was made again with fewer.
pub(crate) struct Missing {
    pub(crate) topic: Arc<str>,
    pub(crate) first: i32,
    pub(crate) queues: Vec<Arc<PartitionQueue>>,
    pub(crate) error: Error,
}

pub(crate) struct TableGuard(Option<(u64, Arc<Table>)>);

impl Registry {
    /// The topics that need a look, now that `snapshot` is the latest.
    fn advance_to(&mut self, snapshot: &Arc<Snapshot>) -> BTreeMap<Arc<str>, TopicChange> {
        let older = std::mem::replace(&mut self.synced, snapshot.clone());
        let incomplete = std::mem::take(&mut self.incomplete).into_iter();
        let mut due = BTreeMap::from_iter(incomplete.map(|it| (it, TopicChange::Leaders(vec![]))));
        due.extend(snapshot.changes_since(&older));
        due.extend(std::mem::take(&mut self.added).into_iter().map(|it| (it, TopicChange::Whole)));
        due
    }
}

impl Entry {
    fn start_using(&mut self, watch: impl FnOnce() -> TopicWatch) {
        self.watch.get_or_insert_with(watch);
        self.idle_checks = 0;
    }

    fn note_leaders(&self, topic: &Topic, change: TopicChange, changes: &mut Changes) {
        let with_leader = |queue: &Arc<PartitionQueue>| {
            let partition = topic.partition(queue.partition.partition);
            let leader =
                partition.and_then(|p| Some(Leader { id: p.leader?, epoch: p.leader_epoch }));
            (queue.clone(), leader)
        };
        match change {
            TopicChange::Whole => changes.leaders.extend(self.queues.iter().map(with_leader)),
            TopicChange::Leaders(moved) => {
                let queues = moved.into_iter().filter_map(|index| self.queues.get(index as usize));
                changes.leaders.extend(queues.map(with_leader));
            }
        }
    }

    fn missing(&self, topic: &Topic) -> Option<Missing> {
        let first = if topic.error_code == 0 { topic.partitions.len() } else { 0 };
        let waiting = self.queues.get(first..)?.iter().filter(|it| it.backlog.load(Relaxed) > 0);
        let queues = Vec::from_iter(waiting.cloned());
        let error = topic.lacks(Some(queues.first()?.partition.partition))?;
        // A topic that is back in use has no leader yet, so no write would meet its refusal.
        matches!(
            error.kind(),
            ErrorKind::UnknownTopic | ErrorKind::UnknownPartition | ErrorKind::Authorization
        )
        .then(|| Missing { topic: topic.name.clone(), first: first as i32, queues, error })
    }
}

impl TableGuard {
    #[inline(always)]
    pub(crate) fn get(&self, topic: &str) -> Option<&Route> {
        self.0.as_ref()?.1.get(topic).map(|route| &**route)
    }
}

impl Drop for TableGuard {
    #[inline(always)]
    fn drop(&mut self) {
        let _ = LAST_TABLE.try_with(|last| last.set(self.0.take()));
    }
}

impl Routes {
    pub(crate) fn new(cluster: Cluster, budget: Arc<Budget>) -> Self {
        let edition = EDITIONS.fetch_add(1, Relaxed).into();
        Self { cluster, budget, table: ArcSwap::default(), edition, registry: Mutex::default() }
    }

    #[inline]
    pub(crate) fn table(&self) -> Guard<Arc<Table>> {
        self.table.load()
    }

    /// Borrows this thread's copy of the table for one send. If a custom partitioner sends a record
    /// meanwhile, that send loads another copy.
    #[inline(always)]
    pub(crate) fn lend(&self) -> TableGuard {
        let edition = self.edition.load(Acquire);
        let last = LAST_TABLE.try_with(Cell::take).ok().flatten();
        TableGuard(
            last.filter(|last| last.0 == edition)
                .or_else(|| Some((edition, self.table.load_full()))),
        )
    }

    /// Makes a topic, which `watch` watches, ready for records.
    pub(crate) fn add(&self, topic: &Topic, watch: TopicWatch) {
        let mut registry = self.registry.lock();
        let Registry { topics, queue_count, added, .. } = &mut *registry;
        added.insert(topic.name.clone());
        let entry = topics.entry(topic.name.clone()).or_default();
        if entry.watch.is_none() {
            // The sender follows these only from the first batch on, and a partitioner asks sooner.
            for (queue, partition) in entry.queues.iter().zip(&topic.partitions) {
                queue.leader.store(partition.leader.unwrap_or(-1), Relaxed);
                queue.set_available(partition.leader.is_some());
            }
        }
        entry.start_using(|| watch);
        // The sender may have seen a newer snapshot than the caller's.
        let known = self.table().get(&topic.name).map_or(0, |route| route.queues.len());
        if topic.partitions.len() > known {
            self.publish(entry, topic, queue_count);
        }
    }

    /// For a retired topic that has got a batch.
    pub(crate) fn watch_again(&self, name: &Arc<str>) {
        let mut registry = self.registry.lock();
        if let Some(entry) = registry.topics.get_mut(name) {
            entry.start_using(|| self.cluster.watch_topic(name.clone()));
            registry.added.insert(name.clone());
        }
    }

    /// For a caller that cannot wait for metadata: makes an idle topic ready for records, with the
    /// partitions that it had. Returns how many the topic has, if it is ready now.
    #[cold]
    pub(crate) fn resume(&self, name: &str) -> Option<i32> {
        let mut registry = self.registry.lock();
        let Registry { topics, added, .. } = &mut *registry;
        let entry = topics.get_mut(name)?;
        if let Some(count) = entry.idle_partitions {
            let name = entry.queues[0].partition.topic.clone();
            entry.start_using(|| self.cluster.watch_topic(name.clone()));
            self.set_route(&name, entry, count);
            added.insert(name);
        }
        Some(self.table().get(name)?.queues.len() as i32)
    }

    /// The latest snapshot, and what it changes for the sender since the last call.
    pub(crate) fn sync(&self) -> (Arc<Snapshot>, Changes) {
        let mut changes = Changes::default();
        let mut registry = self.registry.lock();
        // Read under the lock, so that it is no older than any topic that has been added.
        let snapshot = self.cluster.snapshot();
        let due = registry.advance_to(&snapshot);
        let Registry { topics, queue_count, incomplete, .. } = &mut *registry;
        for (name, change) in due {
            let Some(entry) = topics.get_mut(&name).filter(|it| it.watch.is_some()) else {
                continue;
            };
            let Some(topic) = snapshot.topics.get(&name) else { continue };
            if topic.error_code != 0 || topic.partitions.len() < entry.queues.len() {
                incomplete.insert(name.clone());
                changes.missing.extend(entry.missing(topic));
            }
            if topic.error_code != 0 {
                if entry.queues.iter().all(|queue| queue.backlog.load(Relaxed) == 0) {
                    self.retire_entry(&name, entry, &mut changes);
                }
                continue;
            }
            if change == TopicChange::Whole {
                self.publish(entry, topic, queue_count);
            }
            entry.note_leaders(topic, change, &mut changes);
        }
        (snapshot, changes)
    }

    /// Makes a deleted topic's next records look it up, as for any topic that is new to us.
    pub(crate) fn retire(&self, name: &Arc<str>, changes: &mut Changes) {
        if let Some(entry) = self.registry.lock().topics.get_mut(name) {
            self.retire_entry(name, entry, changes);
        }
    }

    /// Counts one check for idle topics, and retires those that have been unused and without a
    /// backlog for `checks` whole intervals. Returns them, with their partitions.
    pub(crate) fn retire_idle(
        &self,
        checks: u32,
        is_used: impl Fn(QueueId) -> bool,
    ) -> Vec<(Arc<str>, Vec<QueueId>)> {
        let mut retired = Vec::new();
        let mut registry = self.registry.lock();
        for (name, entry) in registry.topics.iter_mut().filter(|(_, it)| it.watch.is_some()) {
            let is_busy =
                entry.queues.iter().any(|it| is_used(it.id) || it.backlog.load(Relaxed) > 0);
            entry.idle_checks = if is_busy { 1 } else { entry.idle_checks + 1 };
            if entry.idle_checks > checks {
                let count = self.table().get(name).map(|route| route.queues.len());
                (entry.watch, entry.idle_partitions) = (None, count.or(entry.idle_partitions));
                self.edit_table(|table| table.remove(name));
                retired.push((name.clone(), entry.queues.iter().map(|it| it.id).collect()));
            }
        }
        retired
    }

    fn retire_entry(&self, name: &Arc<str>, entry: &mut Entry, changes: &mut Changes) {
        if entry.watch.take().is_some() {
            entry.idle_partitions = None;
            self.edit_table(|table| table.remove(name));
            changes.retired.push(name.clone());
            // The metadata will go stale, so a leader that then died would be dialled for ever.
            changes.leaders.extend(entry.queues.iter().map(|queue| (queue.clone(), None)));
        }
    }

    /// Lets go of the metadata, once the producer has ended.
    pub(crate) fn stop_watching(&self) {
        for entry in self.registry.lock().topics.values_mut() {
            (entry.watch, entry.idle_partitions) = (None, None);
        }
    }

    fn publish(&self, entry: &mut Entry, topic: &Topic, queue_count: &mut usize) {
        for (index, partition) in topic.partitions.iter().enumerate().skip(entry.queues.len()) {
            let name = TopicPartition::sharing(&topic.name, index as i32);
            entry.queues.push(Arc::new(PartitionQueue::new(*queue_count, name, partition.leader)));
            *queue_count += 1;
        }
        self.budget.set_partitions(*queue_count);
        self.set_route(&topic.name, entry, topic.partitions.len());
    }

    /// Lets records go to the first `count` partitions.
    fn set_route(&self, name: &Arc<str>, entry: &mut Entry, count: usize) {
        entry.idle_partitions = None;
        if self.table().get(name).is_none_or(|route| route.queues.len() != count) {
            let seed = self.cluster.context().fork_rng().u64(..);
            let route = Arc::new(Route::new(entry.queues[..count].to_vec(), seed));
            self.edit_table(|table| table.insert(name.clone(), route));
        }
    }

    /// Only under the registry's lock.
    fn edit_table(&self, edit: impl FnOnce(&mut Table)) {
        let mut table = Table::clone(&self.table());
        edit(&mut table);
        self.table.store(Arc::new(table));
        self.edition.store(EDITIONS.fetch_add(1, Relaxed), Release);
    }
}

#[cfg(test)]
#[path = "routes_tests.rs"]
mod tests;
