//! Failing the records of topics that have been deleted.
//!
//! A broker that is starting calls real topics unknown. So a topic counts as deleted only once
//! every refresh for the unknown-topic timeout has said so. Refreshes go round the brokers
//! meanwhile, and one that fails, or a write that succeeds, starts the time again.

use std::sync::Arc;

use tokio::time::Instant;

use super::Sender;
use crate::cluster::Snapshot;
use crate::producer::accumulator::Missing;
use crate::producer::state::Attempt;

/// Since when the brokers have lacked a topic's partitions from `first` on.
pub(super) struct Absence {
    since: Instant,
    first: i32,
}

impl Sender {
    /// Returns the topics that are gone altogether.
    pub(super) fn fail_missing(&mut self, snapshot: &Snapshot, all: Vec<Missing>) -> Vec<Arc<str>> {
        let (before, mut gone) = (std::mem::take(&mut self.absences), Vec::new());
        if snapshot.last_failure.is_some() {
            return gone;
        }
        let timeout = self.shared.cluster.context().settings.unknown_topic_timeout;
        for Missing { topic, first, queues, error } in all {
            let since = before.get(&topic).map_or(self.now, |absence| absence.since);
            if self.now < since + timeout {
                self.shared.cluster.refresh_topic(&topic);
                self.absences.insert(topic, Absence { since, first });
                continue;
            }
            for queue in queues {
                self.remember(&queue);
                self.dispatch.fail_partition(self.now, queue.id, &error);
            }
            gone.extend((first == 0).then_some(topic));
        }
        gone
    }

    pub(super) fn note_written(&mut self, attempts: &[Attempt]) {
        if self.absences.is_empty() {
            return;
        }
        for attempt in attempts.iter().filter(|attempt| attempt.result.is_ok()) {
            let written = self.queue(attempt.queue_id).partition.clone();
            if self.absences.get(&written.topic).is_some_and(|it| written.partition >= it.first) {
                self.absences.remove(&written.topic);
            }
        }
    }
}
