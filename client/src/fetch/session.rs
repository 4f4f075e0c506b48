//! An incremental fetch session with one broker (KIP-227).

use std::collections::BTreeMap;
use std::sync::Arc;

use uuid::Uuid;

use super::position::Ownership;
use crate::base::ids::TopicPartition;
use crate::base::machine::Versioned;

/// What is asked of one partition.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PartitionFetch {
    pub(crate) ownership: Ownership,
    pub(crate) asked_under: Versioned<()>,
    pub(crate) topic_id: Uuid,
    pub(crate) offset: i64,
    pub(crate) leader_epoch: i32,
    pub(crate) max_bytes: usize,
    /// The number of the reply that last had records of it. A broker fills a reply in the order of
    /// the request, so those that have waited longest are listed first.
    pub(crate) served: u64,
}

/// The part of a Fetch request that names partitions.
#[derive(Debug, Default)]
pub(crate) struct SessionRequest {
    pub(crate) session_id: i32,
    pub(crate) session_epoch: i32,
    /// Whether every topic in the session has an id.
    pub(crate) has_ids: bool,
    pub(crate) partitions: Vec<(TopicPartition, PartitionFetch)>,
    pub(crate) forgotten: Vec<(TopicPartition, Uuid)>,
}

#[derive(Default)]
pub(crate) struct FetchSession {
    id: i32,
    /// 0 makes the next request a full one.
    epoch: i32,
    has_ids: bool,
    entries: BTreeMap<TopicPartition, Entry>,
    wanted_count: usize,
    wanted_bytes: usize,
    /// The partitions whose entries are marked as touched.
    touched: Vec<TopicPartition>,
    names: BTreeMap<Uuid, Arc<str>>,
}

#[derive(Default)]
struct Entry {
    wanted: Option<PartitionFetch>,
    /// What the broker has, once it has read the latest request.
    sent: Option<PartitionFetch>,
    /// The two may differ.
    is_touched: bool,
}

impl FetchSession {
    pub(crate) fn id(&self) -> i32 {
        self.id
    }

    pub(crate) fn wanted_count(&self) -> usize {
        self.wanted_count
    }

    /// The most that a reply can hold, bar one oversized batch. It is 0 if nothing is wanted.
    pub(crate) fn wanted_bytes(&self) -> usize {
        self.wanted_bytes
    }

    pub(crate) fn set(&mut self, partition: &TopicPartition, wanted: Option<PartitionFetch>) {
        let entry = match self.entries.get_mut(partition) {
            Some(entry) => entry,
            None if wanted.is_none() => return,
            None => self.entries.entry(partition.clone()).or_default(),
        };
        let old = std::mem::replace(&mut entry.wanted, wanted);
        if old == wanted {
            return;
        }
        let bytes = |fetch: Option<PartitionFetch>| fetch.map_or(0, |fetch| fetch.max_bytes);
        self.wanted_bytes = self.wanted_bytes - bytes(old) + bytes(wanted);
        self.wanted_count =
            self.wanted_count - usize::from(old.is_some()) + usize::from(wanted.is_some());
        if !std::mem::replace(&mut entry.is_touched, true) {
            self.touched.push(partition.clone());
        }
    }

    pub(crate) fn next_request(&mut self) -> SessionRequest {
        let mut request = SessionRequest::default();
        request.partitions.reserve(self.touched.len());
        self.touched.sort_unstable();
        for partition in self.touched.drain(..) {
            let Some(entry) = self.entries.get_mut(&partition) else { continue };
            entry.is_touched = false;
            match (entry.wanted, std::mem::replace(&mut entry.sent, entry.wanted)) {
                (Some(new), Some(old)) if new == old => {}
                (Some(new), old) => {
                    // The broker repeats no watermark that it has sent, even for a new ownership.
                    let is_other = |old: PartitionFetch| {
                        old.topic_id != new.topic_id || old.ownership != new.ownership
                    };
                    if old.is_some_and(is_other) || (self.has_ids && new.topic_id.is_nil()) {
                        self.epoch = 0;
                    }
                    if old.is_none() {
                        self.names.insert(new.topic_id, partition.topic.clone());
                    }
                    request.partitions.push((partition, new));
                }
                (None, old) => {
                    self.entries.remove(&partition);
                    request.forgotten.extend(old.map(|old| (partition, old.topic_id)));
                }
            }
        }
        if self.epoch == 0 {
            request.forgotten.clear();
            request.partitions.clear();
            self.names.clear();
            for (partition, entry) in &self.entries {
                let Some(sent) = entry.sent else { continue };
                self.names.insert(sent.topic_id, partition.topic.clone());
                request.partitions.push((partition.clone(), sent));
            }
            request.partitions.sort_by_key(|(_, entry)| entry.served);
            self.has_ids = !self.names.contains_key(&Uuid::nil());
        }
        SessionRequest {
            session_id: self.id,
            session_epoch: self.epoch,
            has_ids: self.has_ids,
            ..request
        }
    }

    /// The broker has answered. An id of 0 means that it keeps no session for us.
    pub(crate) fn confirm(&mut self, id: i32) {
        self.id = id;
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
    }

    /// What the broker has is in doubt. The next request replaces it.
    pub(crate) fn restart(&mut self) {
        self.epoch = 0;
    }

    pub(crate) fn topic_name(&self, id: Uuid, name: &str) -> Option<Arc<str>> {
        if id.is_nil() { Some(name.into()) } else { self.names.get(&id).cloned() }
    }

    pub(crate) fn sent(&self, partition: &TopicPartition) -> Option<PartitionFetch> {
        self.entries.get(partition)?.sent
    }

    pub(crate) fn all_sent(&self) -> Vec<PartitionFetch> {
        self.entries.values().filter_map(|entry| entry.sent).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(session: &mut FetchSession, index: i32, offset: i64, topic_id: u128) {
        let entry = PartitionFetch {
            ownership: Ownership(index as u64),
            asked_under: crate::base::machine::Version::default().tag(()),
            topic_id: Uuid::from_u128(topic_id),
            offset,
            leader_epoch: 0,
            max_bytes: 10,
            served: offset as u64,
        };
        session.set(&("t", index).into(), Some(entry));
    }

    fn next(session: &mut FetchSession) -> (i32, Vec<i32>, usize) {
        let request = session.next_request();
        let indexes = request.partitions.iter().map(|(it, _)| it.partition).collect();
        (request.session_epoch, indexes, request.forgotten.len())
    }

    #[test]
    fn only_changes_are_sent_until_the_session_is_in_doubt() {
        let mut session = FetchSession::default();
        (0..3).for_each(|index| set(&mut session, index, 0, 1));
        assert_eq!(next(&mut session), (0, vec![0, 1, 2], 0));
        session.confirm(7);
        set(&mut session, 0, 5, 1);
        session.set(&("t", 1).into(), None);
        assert_eq!((next(&mut session), session.wanted_bytes()), ((1, vec![0], 1), 20));
        session.confirm(7);
        assert_eq!(next(&mut session), (2, vec![], 0));
        session.restart();
        assert_eq!(next(&mut session), (0, vec![2, 0], 0));
    }

    #[test]
    fn no_session_or_a_new_topic_id_means_a_full_request() {
        let mut session = FetchSession::default();
        (0..2).for_each(|index| set(&mut session, index, 0, 1));
        next(&mut session);
        session.confirm(0);
        assert_eq!(next(&mut session), (0, vec![0, 1], 0));
        session.confirm(7);
        set(&mut session, 0, 0, 2);
        assert_eq!(next(&mut session), (0, vec![0, 1], 0));
    }
}
