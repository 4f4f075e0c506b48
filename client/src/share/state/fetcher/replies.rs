//! Taking in a broker's answer: the acknowledgements' results, new records, and faults.

use std::collections::BTreeMap;
use std::time::Duration;

use ottla_codec::ResponseError as E;

use super::{Action, Fetcher, LAST_EPOCH, Request, Turn, WARN_EVERY, leader_of};
use crate::base::error::{Error, ErrorKind, Result};
use crate::cluster::{LeaderHint, Recovery};
use crate::net::Broker;
use crate::share::state::ledger::{Ledger, Lock};
use crate::share::types::{Acquired, PartitionId, Source};

#[derive(Default)]
pub(crate) struct Reply {
    pub(crate) partitions: BTreeMap<PartitionId, PartitionReply>,
    pub(crate) lock: Duration,
    pub(crate) can_renew: bool,
    pub(crate) bytes: usize,
    pub(crate) brokers: Vec<Broker>,
}

pub(crate) struct PartitionReply {
    pub(crate) acknowledged: Result<()>,
    pub(crate) fetched: Result<Acquired>,
    /// Its id and epoch.
    pub(crate) new_leader: Option<(i32, i32)>,
}

impl Fetcher {
    pub(crate) fn handle_reply(
        &mut self,
        broker: i32,
        request: Request,
        reply: Result<Reply>,
        ledger: &mut Ledger,
        turn: &mut Turn,
    ) {
        let Some(session) = self.sessions.get_mut(&broker) else { return };
        (session.is_in_flight, session.asked) = (false, 0);
        ledger.outbox.end_request(broker);
        let reply = match reply {
            Ok(reply) => reply,
            Err(error) => {
                request
                    .acks
                    .into_iter()
                    .for_each(|ack| ledger.outbox.report(ack, Err(error.clone())));
                return session.fail(error, ledger, turn);
            }
        };
        session.epoch = match request.epoch {
            LAST_EPOCH => 0,
            epoch => epoch.checked_add(1).unwrap_or(1),
        };
        session.lock = Some(reply.lock).filter(|it| !it.is_zero()).unwrap_or(session.lock);
        let lock = Lock {
            since: request.sent,
            duration: session.lock,
            is_renewable: reply.can_renew,
            may_be_older: false,
        };
        let answer = |id| match reply.partitions.get(&id) {
            Some(partition) => partition.acknowledged.clone(),
            None => {
                Err(Error::new(ErrorKind::Protocol, "the broker's reply left the partition out")
                    .with_doubt(true))
            }
        };
        request
            .renewals
            .iter()
            .for_each(|&id| ledger.handle_renewal(id, lock, |id| answer(id).is_ok()));
        for ack in request.acks {
            let result = answer(ack.source.id);
            ledger.outbox.report(ack, result);
        }
        // A fetch that was held open has acquired its records at its end.
        let took = turn.now - request.sent;
        let since = turn.now - took.min(lock.duration / 8);
        let lock = Lock { since, may_be_older: took > lock.duration / 2, ..lock };
        let counters = &mut ledger.outbox.counters;
        counters.fetches += u64::from(request.fetch.is_some());
        counters.fetched_bytes += reply.bytes as u64;
        if let Some(fetch) = &request.fetch {
            session.note_fetch(reply.bytes > 0, took < fetch.max_wait / 4, turn.now);
        }
        let (known, mut hints) = (session.known.clone(), Vec::new());
        for (id, partition) in reply.partitions {
            let Some(name) = known.get(&id) else { continue };
            let hint = |(leader, leader_epoch)| LeaderHint {
                partition: name.clone(),
                leader,
                leader_epoch,
            };
            hints.extend(partition.new_leader.map(hint));
            let source = Source { broker, id, name: name.clone() };
            self.handle_partition(&source, partition, lock, ledger, turn);
        }
        if !hints.is_empty() {
            turn.push(Action::HintLeaders(hints, reply.brokers));
        }
    }

    fn handle_partition(
        &mut self,
        source: &Source,
        reply: PartitionReply,
        lock: Lock,
        ledger: &mut Ledger,
        turn: &mut Turn,
    ) {
        let mut acquired = match reply.fetched {
            Ok(acquired) => acquired,
            Err(error) => Acquired { fault: Some(error), ..Acquired::default() },
        };
        let (fault, has_records) = (acquired.fault.take(), acquired.largest_batch > 0);
        if has_records {
            let earlier = self.largest_batch.map_or(0, |it| it - it / 8);
            self.largest_batch = Some(acquired.largest_batch.max(earlier));
        }
        // A former leader's locks mean nothing, and we may have accepted its records at the new one.
        if leader_of(&self.snapshot, source.id, &source.name).is_none_or(|it| it == source.broker) {
            ledger.add(source, acquired, lock, turn.now);
        }
        let Some(fault) = fault.or(reply.acknowledged.err().filter(has_moved)) else {
            if has_records {
                self.failing.remove(&source.id);
            }
            return;
        };
        if has_moved(&fault) {
            ledger.lose(source.broker, Some(source.id), &moved(), turn.now);
        }
        let (failures, until) = self.failing.entry(source.id).or_default();
        let (fault, backoff) = (fault.with_partition(&source.name), self.settings.retry_backoff);
        *failures = failures.saturating_add(1);
        (*until, self.needs_placing) =
            (Some(turn.now + backoff.delay(*failures, &mut self.rng)), true);
        match Recovery::of(&fault) {
            Recovery::Fail if fault.code() != Some(E::UnknownServerError) && !has_moved(&fault) => {
                *until = Some(turn.now + backoff.max);
                return turn.push(Action::Report(fault));
            }
            Recovery::Retry => {}
            _ => turn.push(Action::RefreshMetadata),
        }
        if failures.is_multiple_of(WARN_EVERY) {
            tracing::warn!(error = %fault, "cannot read yet");
        }
    }
}

/// Whether the broker has dropped its state of the partition.
fn has_moved(error: &Error) -> bool {
    error.kind() == ErrorKind::UnknownTopic
        || matches!(
            error.code(),
            Some(E::NotLeaderOrFollower | E::FencedLeaderEpoch | E::FencedStateEpoch)
        )
}

pub(super) fn moved() -> Error {
    Error::new(ErrorKind::NotAssigned, "the records' lock has gone with their partition's leader")
}
