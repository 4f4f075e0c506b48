//! One partition's batches, from the first record to the result.
//!
//! Three rules keep records in order and written at most once:
//!
//! 1. Batches go out in queue order, and a retry keeps its place, its bytes and its stamp.
//! 2. Several are in flight only while the leader is known to hold our sequence state. A broker
//!    without it takes any sequence number, and so would let a later batch overtake a failed one.
//! 3. A sequence number that may have been written is never given to other records. After a
//!    stamped batch is given up, new batches wait for a new epoch.

use std::collections::VecDeque;
use std::time::Duration;

use ottla_codec::{ResponseError, SealedBatch, Stamp};
use tokio::time::Instant;

use super::identity::{Identity, sequence_after};
use super::{BadRecord, BatchId, Leader, Rules, Serial, Written};
use crate::base::buffers::release_if_drained;
use crate::base::error::{Error, Result};
use crate::cluster::Recovery;

/// How long an acknowledgement proves that the leader holds our state, which brokers do expire.
const PROOF_LASTS: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Partition {
    queue: VecDeque<Batch>,
    pub(super) leader: Option<Leader>,
    /// Attempts that have not ended, including those of batches that have expired since.
    in_flight: usize,
    /// The broker that has them all.
    in_flight_at: i32,
    /// Whose sequence numbers `next_sequence` counts.
    identity: Option<Identity>,
    next_sequence: i32,
    proven_until: Option<Instant>,
    health: Health,
    pub(super) retry_at: Option<Instant>,
    pub(super) last_fault: Option<Error>,
}

/// What has become of the sequence under the partition's present identity.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Health {
    #[default]
    Whole,
    /// A batch that may be written was given up. Those stamped behind it may still succeed.
    Unsure,
    /// The broker lacks a batch, so it will take none of those stamped behind it.
    Gap,
}

struct Batch {
    id: BatchId,
    body: Body,
    stamp: Option<Stamp>,
    in_flight: bool,
    was_sent: bool,
    /// Some attempt may have written it. Nothing clears this.
    doubt: bool,
    failures: u32,
}

enum Body {
    /// Callers still append to it, and its linger has not passed.
    Lingering,
    /// Callers still append to it, until its broker has room.
    Due,
    /// It is being compressed or split.
    Sealing,
    Sealed(SealedBatch),
}

/// What the partition could send now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Next {
    Lingering(Serial),
    Due(Serial),
    Sealed(Serial),
}

/// What the partition needs its owner to do.
pub(super) enum Effect {
    Finished(BatchId, Result<Written>),
    Split(BatchId, SealedBatch),
    Sift(BatchId, SealedBatch, Vec<BadRecord>),
    /// The broker found a batch of this size too large.
    TooLarge(usize),
    /// Wait before the next attempt. It holds how often the batch has failed.
    Backoff(u32),
    FindLeader,
    /// Nothing more can be sent under this identity.
    Renew(Identity),
}

impl Partition {
    pub(super) fn push(&mut self, serial: Serial) {
        self.queue.push_back(Batch {
            id: BatchId { serial, first: 0 },
            body: Body::Lingering,
            stamp: None,
            in_flight: false,
            was_sent: false,
            doubt: false,
            failures: 0,
        });
    }

    pub(super) fn end_linger(&mut self, serial: Serial) {
        if let Some(batch) = self.newest(serial).filter(|b| matches!(b.body, Body::Lingering)) {
            batch.body = Body::Due;
        }
    }

    pub(super) fn start_sealing(&mut self, serial: Serial) {
        self.set_body(serial, Body::Sealing);
    }

    pub(super) fn seal(&mut self, serial: Serial, sealed: SealedBatch) {
        self.set_body(serial, Body::Sealed(sealed));
    }

    /// Whether the batch was still there. Its halves keep its sequence numbers and its doubt.
    pub(super) fn split(&mut self, id: BatchId, [first, second]: [SealedBatch; 2]) -> bool {
        let Some(at) = self.position(id) else { return false };
        let rest = self.queue[at].piece(first.info.count, second);
        self.queue[at].body = Body::Sealed(first);
        self.queue.insert(at + 1, rest);
        true
    }

    /// Ends an attempt that was refused for these records, if the others can be told from them.
    pub(super) fn start_sifting(
        &mut self,
        id: BatchId,
        bad: Vec<BadRecord>,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let Some(&(last, _)) = bad.last() else { return false };
        let Some(batch) = self.position(id).map(|at| &mut self.queue[at]) else { return false };
        match &batch.body {
            Body::Sealed(sealed) if last < sealed.info.count => {
                effects.push(Effect::Sift(id, sealed.clone(), bad));
            }
            _ => return false,
        }
        (batch.body, batch.in_flight) = (Body::Sealing, false);
        (self.in_flight, self.proven_until) = (self.in_flight - 1, None);
        true
    }

    /// Fails the `bad` records of a batch, and puts the `runs` between them in its place. Each has
    /// the index of its first record, and keeps its sequence numbers until the gap is mended.
    pub(super) fn sift(
        &mut self,
        id: BatchId,
        bad: Vec<BadRecord>,
        runs: Vec<(u32, SealedBatch)>,
        effects: &mut Vec<Effect>,
    ) {
        let Some(at) = self.position(id) else { return };
        let mut later = self.queue.split_off(at);
        let Some(whole) = later.pop_front() else { return };
        self.queue.extend(runs.into_iter().map(|(first, run)| whole.piece(first, run)));
        self.queue.append(&mut later);
        self.note_given_up(at, &whole);
        effects.extend(bad.into_iter().map(|(index, error)| {
            let id = BatchId { first: id.first + index, ..id };
            Effect::Finished(id, Err(error.with_doubt(whole.doubt)))
        }));
    }

    pub(super) fn has(&self, id: BatchId) -> bool {
        self.position(id).is_some()
    }

    pub(super) fn set_leader(&mut self, leader: Option<Leader>) {
        if leader != self.leader {
            // The backoff was for the old leader.
            (self.leader, self.proven_until, self.retry_at) = (leader, None, None);
        }
    }

    /// The next batch to go out, if the rules let one go. `identity` is the producer's present one.
    pub(super) fn next(
        &self,
        now: Instant,
        identity: Option<Identity>,
        rules: &Rules,
    ) -> Option<Next> {
        let leader = self.leader.filter(|_| self.retry_at.is_none())?;
        let may_pipeline = self.in_flight_at == leader.id
            && self.in_flight < rules.max_in_flight
            && self.proven_until.is_some_and(|until| now < until);
        if self.in_flight > 0 && !may_pipeline {
            return None;
        }
        let batch = self.queue.iter().find(|batch| !batch.in_flight)?;
        let may_go = match batch.stamp {
            Some(_) => self.health < Health::Gap,
            None => !rules.idempotent || (self.health == Health::Whole && identity.is_some()),
        };
        match batch.body {
            _ if !may_go => None,
            Body::Lingering => Some(Next::Lingering(batch.id.serial)),
            Body::Due => Some(Next::Due(batch.id.serial)),
            Body::Sealed(_) => Some(Next::Sealed(batch.id.serial)),
            Body::Sealing => None,
        }
    }

    /// The batch that [`next`](Self::next) calls sealed, and whether it may be written already.
    pub(super) fn next_sealed(&self) -> Option<(&SealedBatch, bool)> {
        let batch = self.queue.iter().find(|batch| !batch.in_flight)?;
        let Body::Sealed(sealed) = &batch.body else { return None };
        Some((sealed, batch.doubt))
    }

    /// Holds that batch back until its halves come.
    pub(super) fn start_splitting(&mut self) -> Option<(BatchId, SealedBatch)> {
        let sealed = self.next_sealed()?.0.clone();
        let batch = self.queue.iter_mut().find(|batch| !batch.in_flight)?;
        batch.body = Body::Sealing;
        Some((batch.id, sealed))
    }

    /// Puts that batch in flight. This is the one place where batches get their sequence numbers.
    pub(super) fn send(
        &mut self,
        identity: Option<Identity>,
        rules: &Rules,
    ) -> Option<(BatchId, SealedBatch, Stamp, bool)> {
        let leader = self.leader?;
        if self.is_drained() && self.identity != identity {
            (self.identity, self.next_sequence, self.proven_until) = (identity, 0, None);
        }
        let batch = self.queue.iter_mut().find(|batch| !batch.in_flight)?;
        let Body::Sealed(sealed) = &batch.body else { return None };
        if let (None, Some(identity)) = (batch.stamp, self.identity) {
            batch.stamp = Some(Stamp {
                producer_id: identity.id,
                producer_epoch: identity.epoch,
                base_sequence: self.next_sequence,
                transactional: rules.transactional,
            });
            self.next_sequence = sequence_after(self.next_sequence, sealed.info.count);
        }
        batch.in_flight = true;
        (self.in_flight, self.in_flight_at) = (self.in_flight + 1, leader.id);
        let is_retry = std::mem::replace(&mut batch.was_sent, true);
        Some((batch.id, sealed.clone(), batch.stamp.unwrap_or(Stamp::NONE), is_retry))
    }

    pub(super) fn handle_result(
        &mut self,
        now: Instant,
        id: BatchId,
        result: Result<Written>,
        rules: &Rules,
        effects: &mut Vec<Effect>,
    ) {
        self.in_flight -= 1;
        if result.is_err() {
            self.proven_until = None;
        }
        let Some(at) = self.position(id) else { return };
        self.queue[at].in_flight = false;
        match result {
            Ok(mut written) => {
                // For a retry that it has already, a broker gives the batch's latest timestamp as
                // its own, whichever kind the topic uses.
                if let Some(Batch { body: Body::Sealed(sealed), doubt: true, .. }) =
                    self.queue.remove(at)
                {
                    written.log_append_time.take_if(|time| *time == sealed.info.max_timestamp);
                }
                release_if_drained(&mut self.queue);
                effects.push(Effect::Finished(id, Ok(written)));
                // The broker took it, so it should have those before it too.
                self.queue.range_mut(..at).for_each(|earlier| earlier.doubt = true);
                let mut sent = self.queue.iter().take_while(|batch| batch.was_sent);
                let is_calm = self.health == Health::Whole && sent.all(|batch| batch.in_flight);
                if rules.idempotent && is_calm && self.is_at_leader() {
                    self.proven_until = Some(now + PROOF_LASTS);
                }
                self.last_fault = None;
            }
            Err(error) => self.handle_failure(at, error, rules, effects),
        }
    }

    fn handle_failure(
        &mut self,
        at: usize,
        error: Error,
        rules: &Rules,
        effects: &mut Vec<Effect>,
    ) {
        use ResponseError as E;
        let is_at_leader = self.is_at_leader();
        let batch = &mut self.queue[at];
        batch.doubt |= error.may_be_written();
        let recovery = match (error.code(), &batch.body) {
            (Some(E::OutOfOrderSequenceNumber | E::UnknownProducerId), _) if at > 0 => {
                // It only followed a batch that failed, and goes again behind it.
                return;
            }
            (
                Some(E::OutOfOrderSequenceNumber | E::UnknownProducerId | E::InvalidProducerEpoch),
                _,
            ) if batch.stamp.is_some() && !rules.transactional => {
                self.health = Health::Gap;
                Recovery::Retry
            }
            (Some(E::MessageTooLarge | E::RecordListTooLarge), Body::Sealed(sealed))
                if sealed.info.count > 1 =>
            {
                effects.push(Effect::Split(batch.id, sealed.clone()));
                effects.extend(rules.batches_adapt.then(|| Effect::TooLarge(sealed.wire_len())));
                batch.body = Body::Sealing;
                return;
            }
            // Before Kafka 2.4 a broker does not say which record it is, so halving finds it.
            (Some(E::InvalidRecord | E::InvalidTimestamp), Body::Sealed(sealed))
                if !rules.transactional && sealed.info.count > 1 =>
            {
                effects.push(Effect::Split(batch.id, sealed.clone()));
                batch.body = Body::Sealing;
                return;
            }
            _ => Recovery::of(&error),
        };
        if recovery == Recovery::Rediscover {
            effects.push(Effect::FindLeader);
        }
        // A request that never left is no attempt, and dialling has its own backoff.
        let reached_broker = error.code().is_some() || error.may_be_written();
        batch.failures = batch.failures.saturating_add(reached_broker.into());
        if recovery == Recovery::Fail || batch.failures > rules.retries {
            return self.give_up(at, explain(error), effects);
        }
        if reached_broker && is_at_leader {
            effects.push(Effect::Backoff(batch.failures));
        }
        self.last_fault = Some(error);
    }

    /// Fails the batches up to and including `serial`, in flight or not.
    pub(super) fn fail_through(
        &mut self,
        serial: Serial,
        error: &Error,
        effects: &mut Vec<Effect>,
    ) {
        while self.queue.front().is_some_and(|batch| batch.id.serial <= serial) {
            self.give_up(0, error.clone(), effects);
        }
    }

    pub(super) fn fail(&mut self, id: BatchId, error: Error, effects: &mut Vec<Effect>) {
        if let Some(at) = self.position(id) {
            self.give_up(at, error, effects);
        }
    }

    fn give_up(&mut self, at: usize, error: Error, effects: &mut Vec<Effect>) {
        let Some(batch) = self.queue.remove(at) else { return };
        release_if_drained(&mut self.queue);
        self.note_given_up(at, &batch);
        let doubt = batch.doubt || batch.in_flight;
        effects.push(Effect::Finished(batch.id, Err(error.with_doubt(doubt))));
    }

    /// `batch`, which was at `at`, will not be sent again as it is.
    fn note_given_up(&mut self, at: usize, batch: &Batch) {
        if batch.stamp.is_some() {
            // Batches before it may still succeed, and if it has none they all have or never will.
            let is_unsure = batch.doubt || batch.in_flight || at > 0;
            let health = if is_unsure { Health::Unsure } else { Health::Gap };
            if health > self.health {
                self.health = health;
            }
            self.proven_until = None;
        }
    }

    /// The leader has none of our batches, and can check none of our stamps.
    pub(super) fn break_sequence(&mut self) {
        (self.health, self.proven_until) = (Health::Gap, None);
    }

    /// Starts over once a broken sequence has nothing in flight and nothing left to try.
    pub(super) fn mend(&mut self, effects: &mut Vec<Effect>) {
        if self.health == Health::Gap && self.in_flight == 0 {
            // Only a batch known to be unwritten may be stamped again.
            let mut at = 0;
            while let Some(batch) = self.queue.get_mut(at).filter(|batch| batch.stamp.is_some()) {
                if batch.doubt {
                    let message = "the broker lost its place in our sequence, so it cannot tell \
                                   whether it has these records";
                    let error = match self.last_fault.clone() {
                        Some(cause) => cause.context(message),
                        None => Error::new(crate::ErrorKind::Broker, message),
                    };
                    self.give_up(at, error, effects);
                } else {
                    (batch.stamp, at) = (None, at + 1);
                }
            }
        }
        if self.health != Health::Whole && self.is_drained() {
            self.health = Health::Whole;
            effects.extend(self.identity.take().map(Effect::Renew));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether no batch holds a sequence number.
    fn is_drained(&self) -> bool {
        self.in_flight == 0 && self.queue.front().is_none_or(|batch| batch.stamp.is_none())
    }

    fn is_at_leader(&self) -> bool {
        self.leader.is_some_and(|leader| leader.id == self.in_flight_at)
    }

    fn set_body(&mut self, serial: Serial, body: Body) {
        if let Some(batch) = self.newest(serial) {
            batch.body = body;
        }
    }

    fn newest(&mut self, serial: Serial) -> Option<&mut Batch> {
        let from_the_back = self.queue.iter_mut().rev();
        from_the_back.take_while(|batch| batch.id.serial >= serial).find(|b| b.id.serial == serial)
    }

    fn position(&self, id: BatchId) -> Option<usize> {
        let from_the_front = self.queue.iter().take_while(|batch| batch.id.serial <= id.serial);
        from_the_front.map(|batch| batch.id).position(|other| other == id)
    }
}

impl Batch {
    /// The part of it that starts at its record `first`.
    fn piece(&self, first: u32, records: SealedBatch) -> Self {
        Self {
            id: BatchId { first: self.id.first + first, ..self.id },
            body: Body::Sealed(records),
            stamp: self.stamp.map(|stamp| Stamp {
                base_sequence: sequence_after(stamp.base_sequence, first),
                ..stamp
            }),
            ..*self
        }
    }
}

fn explain(error: Error) -> Error {
    match error.code() {
        Some(ResponseError::MessageTooLarge) => {
            error.context("the record is over the topic's max.message.bytes")
        }
        _ => error,
    }
}

#[cfg(test)]
#[path = "partition_tests.rs"]
mod tests;
