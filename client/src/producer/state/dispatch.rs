//! Which batches go to which broker, and when.
//!
//! Each partition is filed under its leader by what it could send next, so a turn costs in
//! proportion to what changed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ottla_codec::SealedBatch;
use tokio::time::Instant;

use super::broker::{Broker, Link};
use super::identity::Identity;
use super::partition::{Effect, Next, Partition};
use super::transaction::aborted_by;
use super::unsettled::Unsettled;
use super::{Action, Attempt, BatchId, Leader, Outgoing, Piece, QueueId, Rules, Serial, Written};
use crate::base::error::{Error, Result};
use crate::cluster::Recovery;

/// More than the bytes that a batch adds to a request beyond its own, topic names aside.
const FRAMING: usize = 16;

pub(crate) struct Dispatch {
    rules: Rules,
    rng: fastrand::Rng,
    identity: Option<Identity>,
    partitions: Vec<Filed>,
    brokers: BTreeMap<i32, Broker>,
    /// Brokers that may have something to do.
    stirred: BTreeSet<i32>,
    unsettled: Unsettled,
    /// Serials rise with time, so the first entry is the first to fall due.
    lingering: BTreeMap<Serial, (Instant, QueueId)>,
    backoffs: BTreeSet<(Instant, QueueId)>,
    /// In a transaction, the partitions that may be written to.
    admitted: BTreeSet<QueueId>,
    requests_in_flight: usize,
    actions: VecDeque<Action>,
    effects: Vec<Effect>,
}

#[derive(Default)]
struct Filed {
    partition: Partition,
    under: Option<(i32, Next)>,
}

impl Dispatch {
    pub(crate) fn new(rules: Rules, identity: Option<Identity>, rng: fastrand::Rng) -> Self {
        Self {
            rules,
            rng,
            identity,
            partitions: Vec::new(),
            brokers: BTreeMap::new(),
            stirred: BTreeSet::new(),
            unsettled: Unsettled::default(),
            lingering: BTreeMap::new(),
            backoffs: BTreeSet::new(),
            admitted: BTreeSet::new(),
            requests_in_flight: 0,
            actions: VecDeque::new(),
            effects: Vec::new(),
        }
    }

    pub(crate) fn handle_opened(
        &mut self,
        now: Instant,
        queue_id: QueueId,
        serial: Serial,
        at: Instant,
    ) {
        self.unsettled.open(serial, queue_id, at + self.rules.delivery_timeout);
        self.lingering.insert(serial, (at + self.rules.linger, queue_id));
        self.change(now, queue_id, |partition, _, _| partition.push(serial));
    }

    pub(crate) fn handle_sealed(&mut self, now: Instant, serial: Serial, batch: SealedBatch) {
        let Some(queue_id) = self.unsettled.seal(serial, &batch.payload) else { return };
        self.lingering.remove(&serial);
        self.change(now, queue_id, |partition, _, _| partition.seal(serial, batch));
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
            self.unsettled.add_piece(id.serial);
        }
    }

    /// No batch that is open now lingers any longer.
    pub(crate) fn hurry(&mut self, now: Instant) {
        for (serial, (_, queue_id)) in std::mem::take(&mut self.lingering) {
            self.change(now, queue_id, |partition, _, _| partition.end_linger(serial));
        }
    }

    pub(crate) fn handle_leader(
        &mut self,
        now: Instant,
        queue_id: QueueId,
        leader: Option<Leader>,
    ) {
        let mut old = None;
        self.change(now, queue_id, |partition, _, _| {
            old = partition.leader;
            partition.set_leader(leader);
        });
        if let Some(old) = old {
            self.brokers.entry(old.id).or_default().leads -= 1;
        }
        if let Some(new) = leader {
            self.brokers.entry(new.id).or_default().leads += 1;
            self.stirred.insert(new.id);
        }
    }

    pub(crate) fn handle_connected(&mut self, now: Instant, id: i32, result: Result<()>) {
        let broker = self.brokers.entry(id).or_default();
        broker.link = if result.is_ok() { Link::Up } else { Link::Down };
        broker.unreachable = result.clone().err();
        self.stirred.insert(id);
        let Err(error) = result else { return };
        self.actions.push_back(Action::RefreshMetadata);
        if Recovery::of(&error) == Recovery::Fail {
            for queue_id in broker.waiting_queues().collect::<Vec<_>>() {
                self.fail_through(now, queue_id, Serial::MAX, &error);
            }
        }
    }

    pub(crate) fn handle_reply(
        &mut self,
        now: Instant,
        id: i32,
        attempts: Vec<Attempt>,
        connection_failed: bool,
    ) {
        let broker = self.brokers.entry(id).or_default();
        broker.in_flight -= 1;
        if connection_failed && broker.link == Link::Up {
            broker.link = Link::Down;
        }
        self.requests_in_flight -= 1;
        self.stirred.insert(id);
        for Attempt { queue_id, id, result } in attempts {
            self.change(now, queue_id, |partition, rules, effects| {
                partition.handle_result(now, id, result, rules, effects);
            });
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
        self.is_settled() && self.requests_in_flight == 0
    }

    pub(crate) fn is_reachable(&self, broker: i32) -> bool {
        self.brokers.get(&broker).is_none_or(|broker| broker.unreachable.is_none())
    }

    /// Whether [`deadline`](Self::deadline) is no later than the end of any new batch's linger.
    pub(crate) fn has_lingering(&self) -> bool {
        !self.lingering.is_empty()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let linger = self.lingering.first_key_value().map(|(_, &(at, _))| at);
        let expiry = self.unsettled.first().map(|(_, _, at)| at);
        let backoff = self.backoffs.first().map(|&(at, _)| at);
        [linger, expiry, backoff].into_iter().flatten().min()
    }

    /// `other_fault` explains an expiry for which the partition knows no cause of its own.
    pub(crate) fn handle_time(&mut self, now: Instant, other_fault: impl Fn() -> Option<Error>) {
        while let Some(first) = self.lingering.first_entry().filter(|first| first.get().0 <= now) {
            let (serial, (_, queue_id)) = first.remove_entry();
            self.change(now, queue_id, |partition, _, _| partition.end_linger(serial));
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

    pub(crate) fn poll_action(&mut self, now: Instant) -> Option<Action> {
        if let Some(action) = self.actions.pop_front() {
            return Some(action);
        }
        while let Some(&id) = self.stirred.first() {
            if let Some(action) = self.serve(now, id) {
                return Some(action);
            }
            self.stirred.remove(&id);
        }
        None
    }

    fn serve(&mut self, now: Instant, id: i32) -> Option<Action> {
        let broker = self.brokers.get_mut(&id)?;
        if broker.link == Link::Down {
            return broker.is_worth_dialling().then(|| {
                broker.link = Link::Connecting;
                Action::Connect(id)
            });
        }
        if broker.link != Link::Up || broker.in_flight >= self.rules.max_in_flight {
            return None;
        }
        if !broker.due.is_empty() {
            // A request is going out anyway, so the lingering batches join it.
            let open = broker.due.iter().chain(&broker.lingering);
            let taken: Vec<_> = open.map(|&(serial, queue_id)| (queue_id, serial)).collect();
            for &(queue_id, serial) in &taken {
                self.lingering.remove(&serial);
                self.change(now, queue_id, |partition, _, _| partition.start_sealing(serial));
            }
            return Some(Action::Take(taken));
        }
        let (mut batches, mut size) = (Vec::new(), 0);
        for &(_, queue_id) in &broker.sealed {
            let partition = &mut self.partitions[queue_id].partition;
            size += partition.next_len() + FRAMING;
            if size > self.rules.max_request_size && !batches.is_empty() {
                break;
            }
            let sent = partition.send(self.identity, &self.rules);
            batches.extend(sent.map(|(id, batch, stamp, is_retry)| Outgoing {
                queue_id,
                id,
                batch,
                stamp,
                is_retry,
            }));
        }
        if batches.is_empty() {
            return None;
        }
        broker.in_flight += 1;
        self.requests_in_flight += 1;
        batches.iter().for_each(|sent| self.refile(now, sent.queue_id));
        Some(Action::Send(id, batches))
    }

    /// Every change to a partition goes through here, so that its filing never goes stale.
    fn change(
        &mut self,
        now: Instant,
        queue_id: QueueId,
        change: impl FnOnce(&mut Partition, &Rules, &mut Vec<Effect>),
    ) {
        if queue_id >= self.partitions.len() {
            self.partitions.resize_with(queue_id + 1, Filed::default);
        }
        let mut effects = std::mem::take(&mut self.effects);
        let partition = &mut self.partitions[queue_id].partition;
        change(partition, &self.rules, &mut effects);
        partition.mend(&mut effects);
        effects.drain(..).for_each(|effect| self.apply(now, queue_id, effect));
        self.effects = effects;
        self.refile(now, queue_id);
    }

    fn apply(&mut self, now: Instant, queue_id: QueueId, effect: Effect) {
        match effect {
            Effect::Finished(id, result) => self.finish(now, queue_id, id, result),
            Effect::Split(id, batch) => self.actions.push_back(Action::Split(queue_id, id, batch)),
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
            self.lingering.remove(&id.serial);
            self.actions.push_back(settle);
        } else if let Some(cause) = doom {
            // The transaction hears of a failure only when the whole batch is settled. Its other
            // pieces must not go out meanwhile, with their sequence begun again in this epoch.
            self.fail_through(now, queue_id, id.serial, &aborted_by(&cause));
        }
    }

    fn refile(&mut self, now: Instant, queue_id: QueueId) {
        let Some(Filed { partition, under }) = self.partitions.get_mut(queue_id) else { return };
        let is_admitted = !self.rules.transactional || self.admitted.contains(&queue_id);
        let next = partition.next(now, self.identity, &self.rules).filter(|_| is_admitted);
        let place = partition.leader.map(|leader| leader.id).zip(next);
        if place == *under {
            return;
        }
        if let Some((id, next)) = std::mem::replace(under, place) {
            self.brokers.entry(id).or_default().unfile(queue_id, next);
        }
        if let Some((id, next)) = place {
            self.brokers.entry(id).or_default().file(queue_id, next);
            self.stirred.insert(id);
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
        let partition = &self.partitions[queue_id].partition;
        let Some(leader) = partition.leader else {
            let code = ottla_codec::ResponseError::LeaderNotAvailable.code();
            return Some(Error::from_code(code, Some("the partition has no leader")));
        };
        let unreachable =
            self.brokers.get(&leader.id).and_then(|broker| broker.unreachable.clone());
        unreachable.or_else(|| partition.last_fault.clone()).or_else(|| {
            let silence = format!("broker {} has not answered", leader.id);
            let waits =
                self.brokers.get(&leader.id).is_some_and(|b| b.in_flight > 0 || b.link != Link::Up);
            waits.then(|| Error::new(crate::ErrorKind::Connection, silence))
        })
    }
}

#[cfg(test)]
#[path = "dispatch_tests.rs"]
mod tests;
