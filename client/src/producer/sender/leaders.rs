//! Keeping the sender's view of partitions, leaders and connections up to date.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::FutureExt;

use super::{Done, Sender};
use crate::base::error::{Error, ErrorKind, Result};
use crate::net::Connection;
use crate::producer::accumulator::PartitionQueue;

impl Sender {
    /// Called for each new batch, whose partition may be new to us or have been retired.
    pub(super) fn meet(&mut self, queue: &Arc<PartitionQueue>) -> Result<()> {
        let is_back = self.watch_if_retired(&queue.partition.topic);
        if self.remember(queue) || is_back {
            self.sync_leaders()?;
            // That may have found the topic deleted, before this batch could fail with the others.
            self.watch_if_retired(&queue.partition.topic);
        }
        Ok(())
    }

    fn watch_if_retired(&mut self, topic: &Arc<str>) -> bool {
        let is_retired = !self.retired_topics.is_empty() && self.retired_topics.remove(topic);
        if is_retired {
            self.shared.routes.watch_again(topic);
        }
        is_retired
    }

    pub(super) fn sync_leaders(&mut self) -> Result<()> {
        let (snapshot, mut changes) = self.shared.routes.sync();
        snapshot.fatal.clone().map_or(Ok(()), Err)?;
        for topic in self.fail_missing(&snapshot, std::mem::take(&mut changes.missing)) {
            self.shared.routes.retire(&topic, &mut changes);
        }
        self.retired_topics.extend(changes.retired);
        for (queue, leader) in changes.leaders {
            self.remember(&queue);
            self.dispatch.handle_leader(self.now, queue.id, leader);
            queue.leader.store(leader.map_or(-1, |leader| leader.id), Relaxed);
            let is_available = leader.is_some_and(|leader| self.dispatch.is_reachable(leader.id));
            queue.set_available(is_available);
        }
        Ok(())
    }

    pub(super) fn connect(&mut self, id: i32) {
        self.connections.remove(&id);
        match self.shared.cluster.snapshot().brokers.get(&id) {
            Some(broker) => {
                self.start(self.pool.connect(broker).map(move |open| Done::Connected(id, open)))
            }
            None => {
                let pause = tokio::time::sleep(self.shared.cluster.context().retry_delay(1));
                let error =
                    Error::new(ErrorKind::Connection, format!("broker {id} is not in the cluster"));
                self.start(pause.map(move |()| Done::Connected(id, Err(error))));
            }
        }
    }

    pub(super) fn handle_connected(&mut self, id: i32, result: Result<Connection>) {
        let was_reachable = self.dispatch.is_reachable(id);
        let result = result.map(|open| drop(self.connections.insert(id, open)));
        if let Err(error) = &result {
            *self.shared.last_fault.lock() = Some(error.clone());
        }
        if result.is_ok() != was_reachable {
            let led = self.queues.iter().flatten().filter(|queue| queue.leader.load(Relaxed) == id);
            led.for_each(|queue| queue.set_available(result.is_ok()));
        }
        self.dispatch.handle_connected(self.now, id, result);
    }

    /// Keeps a producer id from reaching a cluster that did not give it. A transactional producer
    /// cannot just take another, since its open transaction is lost.
    pub(super) fn check_producer_id(&mut self) -> Result<()> {
        match self.coordinator.check_issuer() {
            Err(_) if self.transactions.is_none() => self.dispatch.forget_identity(self.now),
            checked => checked?,
        }
        Ok(())
    }

    /// Files a queue under its id, and returns whether it is new to the sender.
    pub(super) fn remember(&mut self, queue: &Arc<PartitionQueue>) -> bool {
        if queue.id >= self.queues.len() {
            self.queues.resize(queue.id + 1, None);
        }
        let is_new = self.queues[queue.id].is_none();
        self.queues[queue.id].get_or_insert_with(|| queue.clone());
        is_new
    }
}
