//! A group's committed offsets, and those that wait for a transaction to end.

use std::collections::BTreeMap;

use ottla_codec::StrBytes;

type Key = (String, i32);

#[derive(Clone)]
pub(crate) struct Commit {
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) metadata: StrBytes,
}

/// Each commit is kept with its place in the offsets log. The latest written wins, whenever its
/// transaction ends.
#[derive(Default)]
pub(crate) struct Offsets {
    written: u64,
    committed: BTreeMap<Key, (u64, Commit)>,
    pending: BTreeMap<i64, BTreeMap<Key, (u64, Commit)>>,
}

impl Offsets {
    pub(crate) fn get(&self, topic: &str, partition: i32) -> Option<&Commit> {
        self.committed.get(&(topic.to_owned(), partition)).map(|(_, commit)| commit)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = (&Key, &Commit)> {
        self.committed.iter().map(|(key, (_, commit))| (key, commit))
    }

    pub(crate) fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending.values().any(|offsets| offsets.contains_key(&(topic.to_owned(), partition)))
    }

    /// With a producer id, the commit waits for that producer's transaction.
    pub(crate) fn commit(
        &mut self,
        topic: &str,
        partition: i32,
        commit: Commit,
        producer_id: Option<i64>,
    ) {
        self.written += 1;
        let offsets = match producer_id {
            Some(id) => self.pending.entry(id).or_default(),
            None => &mut self.committed,
        };
        offsets.insert((topic.to_owned(), partition), (self.written, commit));
    }

    pub(crate) fn end_transaction(&mut self, producer_id: i64, committed: bool) {
        for (key, entry) in
            self.pending.remove(&producer_id).filter(|_| committed).unwrap_or_default()
        {
            if self.committed.get(&key).is_none_or(|(place, _)| *place < entry.0) {
                self.committed.insert(key, entry);
            }
        }
    }

    pub(crate) fn forget_topic(&mut self, name: &str) {
        for offsets in self.pending.values_mut().chain([&mut self.committed]) {
            offsets.retain(|(topic, _), _| topic != name);
        }
    }
}
