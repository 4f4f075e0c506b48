//! Which batches go to which broker, and when.
//!
//! Each partition is filed under its leader by what it could send next, so a turn costs in
//! proportion to what changed. This file takes in what happens, and `requests` acts on it.

mod requests;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use ottla_codec::SealedBatch;
use tokio::time::Instant;

use super::broker::{Broker, Link};
use super::identity::Identity;
use super::lines::Lines;
use super::partition::{Effect, Next, Partition};
use super::topic_limits::{TopicId, TopicLimits};
use super::transaction::aborted_by;
use super::unsettled::Unsettled;
use super::window::Window;
use super::{
    Action, Attempt, BadRecord, BatchId, Leader, Piece, QueueId, Rules, Serial, SerialMap,
    TopicLimit, Written,
};
use crate::base::error::{Error, Result};
use crate::cluster::Recovery;

/// A broker's place in `Dispatch::brokers`.
type Slot = usize;

pub(crate) struct Dispatch {
    rules: Rules,
    rng: fastrand::Rng,
    identity: Option<Identity>,
    partitions: Vec<Filed>,
    /// How many of them have batches.
    busy_partitions: usize,
    brokers: Vec<Broker>,
    slots: BTreeMap<i32, Slot>,
    lines: Lines,
    /// Brokers that may have something to do.
    stirred: VecDeque<Slot>,
    unsettled: Unsettled,
    /// Serials rise with time, so the first entry is the first to fall due.
    lingering: SerialMap<(Instant, QueueId)>,
    backoffs: BTreeSet<(Instant, QueueId)>,
    /// In a transaction, the partitions that may be written to.
    admitted: BTreeSet<QueueId>,
    window: Window,
    topic_limits: TopicLimits,
    actions: VecDeque<Action>,
    effects: Vec<Effect>,
}

#[derive(Default)]
struct Filed {
    partition: Partition,
    leader: Option<Slot>,
    under: Option<(Slot, Next)>,
    /// Set with its first batch, if batches adapt.
    topic: Option<TopicId>,
}

impl Dispatch {
    pub(crate) fn new(rules: Rules, identity: Option<Identity>, rng: fastrand::Rng) -> Self {
        let lacks_identity = rules.idempotent && identity.is_none();
        Self {
            window: Window::new(rules.batch_size, rules.buffer_memory),
            rules,
            rng,
            identity,
            partitions: Vec::new(),
            busy_partitions: 0,
            brokers: Vec::new(),
            slots: BTreeMap::new(),
            lines: Lines::default(),
            stirred: VecDeque::new(),
            unsettled: Unsettled::default(),
            lingering: SerialMap::default(),
            backoffs: BTreeSet::new(),
            admitted: BTreeSet::new(),
            topic_limits: TopicLimits::default(),
            actions: lacks_identity.then_some(Action::RequestIdentity).into_iter().collect(),
            effects: Vec::new(),
        }
    }

    pub(crate) fn opened_at(&self, serial: Serial) -> Option<Instant> {
        self.unsettled.expiry(serial)?.checked_sub(self.rules.delivery_timeout)
    }

    pub(crate) fn handle_opened(
        &mut self,
        now: Instant,
        (topic, queue_id): (&Arc<str>, QueueId),
        serial: Serial,
        at: Instant,
    ) {
        self.unsettled.open(serial, queue_id, at + self.rules.delivery_timeout);
        self.lingering.push(serial, (at + self.rules.linger, queue_id));
        self.change(now, queue_id, |partition, _, _| partition.push(serial));
        if self.rules.batches_adapt {
            self.partitions[queue_id].topic.get_or_insert_with(|| self.topic_limits.id_of(topic));
        }
    }

    pub(crate) fn handle_sealed(
        &mut self,
        now: Instant,
        serial: Serial,
        batch: SealedBatch,
        plain_len: usize,
    ) {
        let Some(queue_id) = self.unsettled.seal(serial, &batch.payload, plain_len) else { return };
        self.lingering.remove(serial);
        self.change(now, queue_id, |partition, _, _| partition.seal(serial, batch));
    }

    /// The batch leaves as soon as its broker has nothing in flight.
    pub(crate) fn handle_awaited(&mut self, serial: Serial) {
        let Some(&(_, queue_id)) = self.lingering.get(serial) else { return };
        let Some(slot) = self.partitions[queue_id].leader else { return };
        self.brokers[slot].awaited = self.brokers[slot].awaited.max(Some(serial));
        self.stir(slot);
    }

    /// The batch leaves as soon as its broker has room.
    pub(crate) fn end_linger(&mut self, now: Instant, serial: Serial) {
        if let Some((_, queue_id)) = self.lingering.remove(serial) {
            self.change(now, queue_id, |partition, _, _| partition.end_linger(serial));
        }
    }

    /// The answer to [`Action::AskLimit`].
    pub(crate) fn handle_limit(&mut self, queue_id: QueueId, answer: TopicLimit) {
        if let Some(topic) = self.partitions[queue_id].topic {
            self.topic_limits.handle_answer(topic, answer);
            (0..self.brokers.len()).for_each(|slot| self.stir(slot));
        }
    }

    /// The largest batch that the partition's topic takes, if it has refused one.
    pub(crate) fn topic_limit(&self, queue_id: QueueId) -> Option<usize> {
        self.topic_limits.batch_limit(self.partitions.get(queue_id)?.topic?)
    }

    pub(crate) fn handle_split(
        &mut self,
        now: Instant,
        queue_id: QueueId,
        id: BatchId,
        halves: Result<[SealedBatch; 2]>,
    ) {
        let mut was_split = false;
        self.change(now, queue_id, |partition, _, effects| match halves {
            Ok(halves) => was_split = partition.split(id, halves),
            Err(error) => partition.fail(id, error, effects),
        });
        if was_split {
            self.unsettled.add_pieces(id.serial, 1);
        }
    }

    /// The answer to [`Action::Sift`].
    pub(crate) fn handle_sifted(
        &mut self,
        now: Instant,
        (queue_id, id): (QueueId, BatchId),
        bad: Vec<BadRecord>,
        runs: Result<Vec<(u32, SealedBatch)>>,
    ) {
        if let Ok(runs) = &runs
            && self.partitions[queue_id].partition.has(id)
        {
            self.unsettled.add_pieces(id.serial, runs.len() + bad.len() - 1);
        }
        self.change(now, queue_id, |partition, _, effects| match runs {
            Ok(runs) => partition.sift(id, bad, runs, effects),
            Err(error) => partition.fail(id, error, effects),
        });
    }

    /// No batch that is open now lingers any longer.
    pub(crate) fn hurry(&mut self, now: Instant) {
        while let Some((serial, _)) = self.lingering.first() {
            self.end_linger(now, serial);
        }
    }

    pub(crate) fn handle_leader(
        &mut self,
        now: Instant,
        queue_id: QueueId,
        leader: Option<Leader>,
    ) {
        let new = leader.map(|leader| self.slot(leader.id));
        if let Some(old) = std::mem::replace(&mut self.filed(queue_id).leader, new) {
            self.brokers[old].leads -= 1;
        }
        self.change(now, queue_id, |partition, _, _| partition.set_leader(leader));
        if let Some(new) = new {
            self.brokers[new].leads += 1;
            self.stir(new);
        }
    }

    pub(crate) fn handle_connected(&mut self, now: Instant, id: i32, result: Result<()>) {
        let slot = self.slot(id);
        self.stir(slot);
        let broker = &mut self.brokers[slot];
        broker.note_dial(now, &result);
        let Err(error) = result else { return };
        self.actions.push_back(Action::RefreshMetadata);
        if Recovery::of(&error) == Recovery::Fail {
            let waiting = broker.lines().into_iter().flat_map(|line| self.lines.iter(line));
            for queue_id in Vec::from_iter(waiting) {
                self.fail_through(now, queue_id, Serial::MAX, &error);
            }
        }
    }

    /// The broker's newest request found its connection closed. Its failure follows as any other.
    pub(crate) fn handle_unsent(&mut self, id: i32) {
        let slot = self.slot(id);
        self.brokers[slot].note_unsent();
    }

    pub(crate) fn handle_reply(
        &mut self,
        now: Instant,
        id: i32,
        attempts: Vec<Attempt>,
        connection_failed: bool,
    ) {
        let slot = self.slot(id);
        self.stir(slot);
        let broker = &mut self.brokers[slot];
        broker.note_reply(now, connection_failed, self.rules.request_timeout);
        broker.probes.retain(|probe| {
            let attempt = attempts.iter().find(|attempt| attempt.id == probe.batch);
            if attempt.is_some_and(|attempt| attempt.result.is_ok()) {
                self.topic_limits.handle_taken(probe);
            }
            attempt.is_none()
        });
        let (load, sealed_before) = (self.load(), self.unsettled.sealed_bytes());
        for Attempt { queue_id, id, result, bad_records } in attempts {
            self.change(now, queue_id, |partition, rules, effects| {
                if !partition.start_sifting(id, bad_records, effects) {
                    partition.handle_result(now, id, result, rules, effects);
                }
            });
        }
        if !connection_failed {
            let settled = sealed_before - self.unsettled.sealed_bytes();
            self.window.handle_acknowledged(now, settled, load);
        }
    }

    pub(crate) fn set_identity(&mut self, now: Instant, identity: Identity) {
        let was_missing = self.identity.replace(identity).is_none();
        if was_missing {
            self.waiting_queues().into_iter().for_each(|queue_id| self.refile(now, queue_id));
        }
    }

    /// Sends nothing more under the present producer id, not even a retry, and asks for another.
    pub(crate) fn forget_identity(&mut self, now: Instant) {
        if self.identity.take().is_none() {
            return;
        }
        self.actions.push_back(Action::RequestIdentity);
        for queue_id in 0..self.partitions.len() {
            self.change(now, queue_id, |partition, _, _| partition.break_sequence());
        }
    }

    /// Lets a partition's batches go out in the open transaction.
    pub(crate) fn admit(&mut self, now: Instant, queue_id: QueueId) {
        self.admitted.insert(queue_id);
        self.refile(now, queue_id);
    }

    pub(crate) fn end_transaction(&mut self) {
        self.admitted.clear();
    }

    /// Fails every batch. `error` makes each partition's error from the fault that held it up.
    pub(crate) fn fail_all(&mut self, now: Instant, error: impl Fn(Option<Error>) -> Error) {
        for queue_id in self.waiting_queues() {
            self.fail_through(now, queue_id, Serial::MAX, &error(self.holdup(queue_id)));
        }
    }

    pub(crate) fn fail_partition(&mut self, now: Instant, queue_id: QueueId, error: &Error) {
        self.fail_through(now, queue_id, Serial::MAX, error);
    }

    /// Whether every batch is settled.
    pub(crate) fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && self.actions.is_empty()
    }

    /// Whether, beyond that, no request is out.
    pub(crate) fn is_drained(&self) -> bool {
        self.is_settled() && self.brokers.iter().all(|broker| broker.in_flight() == 0)
    }

    pub(crate) fn is_reachable(&self, broker: i32) -> bool {
        self.slots.get(&broker).is_none_or(|&slot| self.brokers[slot].unreachable.is_none())
    }

    /// Whether [`deadline`](Self::deadline) is no later than the end of any new batch's linger.
    pub(crate) fn has_lingering(&self) -> bool {
        !self.lingering.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let linger = self.lingering.first().map(|(_, &(at, _))| at);
        let expiry = self.unsettled.first().map(|(_, _, at)| at);
        let backoff = self.backoffs.first().map(|&(at, _)| at);
        [linger, expiry, backoff].into_iter().flatten().min()
    }

    /// `other_fault` explains an expiry for which the partition knows no cause of its own.
    pub(crate) fn handle_time(&mut self, now: Instant, other_fault: impl Fn() -> Option<Error>) {
        while let Some((serial, _)) = self.lingering.first().filter(|(_, (at, _))| *at <= now) {
            self.end_linger(now, serial);
        }
        while let Some(&(at, queue_id)) = self.backoffs.first().filter(|first| first.0 <= now) {
            self.backoffs.pop_first();
            self.change(now, queue_id, |partition, _, _| {
                partition.retry_at.take_if(|retry_at| *retry_at == at);
            });
        }
        while let Some((serial, queue_id, _)) =
            self.unsettled.first().filter(|first| first.2 <= now)
        {
            let limit = self.rules.delivery_timeout;
            let message = format!("not acknowledged within delivery.timeout.ms ({limit:?})");
            let error = Error::timeout(message, self.holdup(queue_id).or_else(&other_fault));
            self.fail_through(now, queue_id, serial, &error);
        }
    }

    fn slot(&mut self, id: i32) -> Slot {
        *self.slots.entry(id).or_insert_with(|| {
            self.brokers.push(Broker::new(id));
            self.brokers.len() - 1
        })
    }

    fn stir(&mut self, slot: Slot) {
        if !std::mem::replace(&mut self.brokers[slot].is_stirred, true) {
            self.stirred.push_back(slot);
        }
    }

    fn filed(&mut self, queue_id: QueueId) -> &mut Filed {
        if queue_id >= self.partitions.len() {
            self.partitions.resize_with(queue_id + 1, Filed::default);
        }
        &mut self.partitions[queue_id]
    }

    /// Every change to a partition goes through here, so that its filing never goes stale.
    fn change(
        &mut self,
        now: Instant,
        queue_id: QueueId,
        change: impl FnOnce(&mut Partition, &Rules, &mut Vec<Effect>),
    ) {
        self.filed(queue_id);
        let partition = &mut self.partitions[queue_id].partition;
        self.busy_partitions -= usize::from(!partition.is_empty());
        change(partition, &self.rules, &mut self.effects);
        partition.mend(&mut self.effects);
        self.busy_partitions += usize::from(!partition.is_empty());
        if !self.effects.is_empty() {
            self.apply_effects(now, queue_id);
        }
        self.refile(now, queue_id);
    }

    fn apply_effects(&mut self, now: Instant, queue_id: QueueId) {
        let mut effects = std::mem::take(&mut self.effects);
        effects.drain(..).for_each(|effect| self.apply(now, queue_id, effect));
        self.effects = effects;
    }

    fn apply(&mut self, now: Instant, queue_id: QueueId, effect: Effect) {
        match effect {
            Effect::Finished(id, result) => self.finish(now, queue_id, id, result),
            Effect::Split(id, batch) => self.actions.push_back(Action::Split(queue_id, id, batch)),
            Effect::Sift(id, batch, bad) => {
                self.actions.push_back(Action::Sift(queue_id, id, batch, bad));
            }
            Effect::TooLarge(len) => {
                if let Filed { topic: Some(topic), leader, .. } = self.partitions[queue_id]
                    && self.topic_limits.handle_refused(topic, len)
                {
                    match leader.map(|slot| self.brokers[slot].id) {
                        Some(leader) => self.actions.push_back(Action::AskLimit(leader, queue_id)),
                        None => self.handle_limit(queue_id, TopicLimit::Unanswered),
                    }
                }
            }
            Effect::FindLeader => self.actions.push_back(Action::RefreshMetadata),
            Effect::Backoff(failures) => {
                let partition = &mut self.partitions[queue_id].partition;
                if partition.retry_at.is_none() {
                    let at = now + self.rules.backoff.delay(failures, &mut self.rng);
                    partition.retry_at = Some(at);
                    self.backoffs.insert((at, queue_id));
                }
            }
            // A transaction aborts instead, and gets its new epoch from the coordinator.
            Effect::Renew(_) if self.rules.transactional => {}
            Effect::Renew(spent) if self.identity != Some(spent) => {}
            Effect::Renew(spent) => {
                tracing::debug!(
                    producer_id = spent.id,
                    epoch = spent.epoch,
                    "leaving an epoch behind"
                );
                self.identity = spent.bumped();
                if self.identity.is_none() {
                    self.actions.push_back(Action::RequestIdentity);
                    self.waiting_queues()
                        .into_iter()
                        .for_each(|queue_id| self.refile(now, queue_id));
                }
            }
        }
    }

    fn finish(&mut self, now: Instant, queue_id: QueueId, id: BatchId, result: Result<Written>) {
        let doom = result.as_ref().err().filter(|_| self.rules.transactional).cloned();
        if let Some(settle) = self.unsettled.finish(id.serial, Piece { first: id.first, result }) {
            self.lingering.remove(id.serial);
            self.actions.push_back(settle);
        } else if let Some(cause) = doom {
            // The transaction hears of a failure only when the whole batch is settled. Its other
            // pieces must not go out meanwhile, with their sequence begun again in this epoch.
            self.fail_through(now, queue_id, id.serial, &aborted_by(&cause));
        }
    }

    fn refile(&mut self, now: Instant, queue_id: QueueId) {
        let Some(filed) = self.partitions.get_mut(queue_id) else { return };
        let is_admitted = !self.rules.transactional || self.admitted.contains(&queue_id);
        let next = filed.partition.next(now, self.identity, &self.rules).filter(|_| is_admitted);
        let place = filed.leader.zip(next);
        if place == filed.under {
            return;
        }
        if let Some((slot, next)) = std::mem::replace(&mut filed.under, place) {
            self.lines.leave(self.brokers[slot].line_for(next), queue_id);
        }
        if let Some((slot, next)) = place {
            self.lines.join(self.brokers[slot].line_for(next), queue_id);
            self.stir(slot);
        }
    }

    fn fail_through(&mut self, now: Instant, queue_id: QueueId, serial: Serial, error: &Error) {
        self.change(now, queue_id, |partition, _, effects| {
            partition.fail_through(serial, error, effects)
        });
    }

    fn waiting_queues(&self) -> BTreeSet<QueueId> {
        let queue_ids = self.unsettled.queue_ids();
        queue_ids.filter(|&queue_id| !self.partitions[queue_id].partition.is_empty()).collect()
    }

    /// What keeps a partition's batches from being written, if we know.
    fn holdup(&self, queue_id: QueueId) -> Option<Error> {
        let Filed { partition, leader, .. } = &self.partitions[queue_id];
        let Some(broker) = leader.map(|slot| &self.brokers[slot]) else {
            let code = ottla_codec::ResponseError::LeaderNotAvailable.code();
            return Some(Error::from_code(code, Some("the partition has no leader")));
        };
        broker.unreachable.clone().or_else(|| partition.last_fault.clone()).or_else(|| {
            let silence = format!("broker {} has not answered", broker.id);
            let waits = broker.in_flight() > 0 || broker.link != Link::Up;
            waits.then(|| Error::new(crate::ErrorKind::Connection, silence))
        })
    }
}
