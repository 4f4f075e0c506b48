//! The transaction coordinator. Markers are written at once, so no transaction is ever seen in a
//! "prepare" state.

use std::{collections::BTreeSet, time::Duration};

use ottla_codec::ResponseError::{self, InvalidProducerIdMapping, InvalidTxnState, ProducerFenced};
use tokio::time::Instant;

use super::{
    Outcome,
    state::State,
    storage::{Batch, Producer},
};

/// The last epoch that a producer gets. The one above is kept for fencing it.
const LAST_EPOCH: i16 = i16::MAX - 1;

pub(super) struct Transaction {
    pub(super) producer: Producer,
    /// Who the producer was before its last bump, so that a retry of that request is known.
    previous: Option<Producer>,
    timeout: Duration,
    phase: Phase,
    participants: BTreeSet<Participant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Empty,
    Ongoing { deadline: Instant },
    Ended { committed: bool },
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Participant {
    Partition(String, i32),
    Group(String),
}

impl Transaction {
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Ongoing { deadline } => Some(deadline),
            _ => None,
        }
    }

    fn check(&self, producer: Producer) -> Outcome {
        if producer.id != self.producer.id {
            return Err(InvalidProducerIdMapping);
        }
        (producer.epoch == self.producer.epoch).then_some(()).ok_or(ProducerFenced)
    }
}

impl State {
    pub(super) fn new_producer(&mut self) -> Producer {
        self.next_producer_id += 1;
        Producer { id: self.next_producer_id - 1, epoch: 0 }
    }

    fn transaction(&mut self, id: &str) -> Outcome<&mut Transaction> {
        self.transactions.get_mut(id).ok_or(InvalidProducerIdMapping)
    }

    /// The next epoch, or a new id when the epochs have run out.
    fn successor(&mut self, producer: Producer) -> Producer {
        match producer.epoch {
            LAST_EPOCH.. => self.new_producer(),
            epoch => Producer { epoch: epoch + 1, ..producer },
        }
    }

    /// `claimed` is who the caller was until now, if it is not a new instance.
    pub(super) fn init_transactions(
        &mut self,
        id: &str,
        timeout: Duration,
        claimed: Option<Producer>,
    ) -> Outcome<Producer> {
        let producer = match self.transactions.get(id) {
            None => self.new_producer(),
            Some(&Transaction { producer, previous, phase, .. }) => {
                let is_retry = claimed.is_some() && claimed == previous;
                if claimed.is_some_and(|claimed| claimed.id != producer.id) && !is_retry {
                    return Err(ProducerFenced);
                }
                if matches!(phase, Phase::Ongoing { .. }) {
                    self.fence(id);
                    return Err(ResponseError::ConcurrentTransactions);
                }
                match claimed {
                    _ if is_retry => producer,
                    Some(claimed) if claimed != producer => return Err(ProducerFenced),
                    _ => self.successor(producer),
                }
            }
        };
        let transaction = Transaction {
            producer,
            previous: claimed,
            timeout,
            phase: Phase::Empty,
            participants: BTreeSet::new(),
        };
        self.transactions.insert(id.to_owned(), transaction);
        Ok(producer)
    }

    pub(super) fn add_to_transaction(
        &mut self,
        id: &str,
        producer: Producer,
        participant: Participant,
    ) -> Outcome {
        let transaction = self.transaction(id)?;
        transaction.check(producer)?;
        if transaction.deadline().is_none() {
            transaction.phase = Phase::Ongoing { deadline: Instant::now() + transaction.timeout };
        }
        transaction.participants.insert(participant);
        Ok(())
    }

    /// The check before a transactional write. Under version 2 the write adds its partition by
    /// itself; before that it must have been added, or the answer is `missing`.
    pub(super) fn verify_write(
        &mut self,
        id: &str,
        producer: Producer,
        participant: Participant,
        rules: WriteRules,
    ) -> Outcome {
        let verified = match rules {
            WriteRules::Add => self.add_to_transaction(id, producer, participant),
            WriteRules::Verify { missing } => self.transaction(id).and_then(|transaction| {
                transaction.check(producer)?;
                transaction.participants.contains(&participant).then_some(()).ok_or(missing)
            }),
        };
        verified.map_err(|error| {
            if error == ProducerFenced { ResponseError::InvalidProducerEpoch } else { error }
        })
    }

    /// Ends a transaction under version 1, where the epoch stays.
    pub(super) fn end_transaction(
        &mut self,
        id: &str,
        producer: Producer,
        committed: bool,
    ) -> Outcome<Producer> {
        let transaction = self.transaction(id)?;
        transaction.check(producer)?;
        match transaction.phase {
            Phase::Ongoing { .. } => self.write_markers(id, producer, committed),
            phase if phase == (Phase::Ended { committed }) => {}
            _ => return Err(InvalidTxnState),
        }
        Ok(producer)
    }

    /// Ends a transaction under version 2, which bumps the epoch each time.
    pub(super) fn end_transaction_and_bump(
        &mut self,
        id: &str,
        producer: Producer,
        committed: bool,
    ) -> Outcome<Producer> {
        let transaction = self.transaction(id)?;
        if let (Phase::Ended { committed: was }, true) =
            (transaction.phase, transaction.previous == Some(producer))
        {
            return (was == committed).then_some(transaction.producer).ok_or(InvalidTxnState);
        }
        transaction.check(producer)?;
        // An abort needs no open transaction: the client cannot know whether a write opened one.
        if committed && transaction.deadline().is_none() {
            return Err(InvalidTxnState);
        }
        self.write_markers(
            id,
            Producer { epoch: producer.epoch.saturating_add(1), ..producer },
            committed,
        );
        let next = self.successor(producer);
        let transaction = self.transaction(id)?;
        (transaction.previous, transaction.producer) = (Some(producer), next);
        Ok(next)
    }

    /// Aborts the open transaction under a higher epoch, which shuts its producer out.
    pub(super) fn fence(&mut self, id: &str) {
        let Some(transaction) = self.transactions.get_mut(id) else { return };
        transaction.previous =
            (self.settings.transaction_version >= 2).then_some(transaction.producer);
        transaction.producer.epoch = transaction.producer.epoch.saturating_add(1);
        let producer = transaction.producer;
        self.write_markers(id, producer, false);
    }

    pub(super) fn expire_transactions(&mut self, now: Instant) {
        let due = self
            .transactions
            .iter()
            .filter(|(_, transaction)| transaction.deadline().is_some_and(|at| at <= now));
        for id in due.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.fence(&id);
        }
    }

    fn write_markers(&mut self, id: &str, producer: Producer, committed: bool) {
        let Some(transaction) = self.transactions.get_mut(id) else { return };
        transaction.phase = Phase::Ended { committed };
        let now = self.clock.millis();
        for participant in std::mem::take(&mut transaction.participants) {
            match participant {
                Participant::Partition(topic, index) => {
                    if let Ok(partition) = self.partition_mut(&topic, index) {
                        partition.append(Batch::marker(producer, committed, now));
                    }
                }
                Participant::Group(group) => {
                    if let Some(group) = self.groups.get_mut(&group) {
                        group.offsets.end_transaction(producer.id, committed);
                    }
                }
            }
        }
    }
}

/// How a request's version treats a write to something that is not yet in the transaction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum WriteRules {
    Add,
    Verify { missing: ResponseError },
}

impl WriteRules {
    /// For a request that adds from version `adds_since`. The version before that is the first to
    /// know TRANSACTION_ABORTABLE.
    pub(super) fn new(version: i16, adds_since: i16) -> Self {
        match version - adds_since {
            0.. => Self::Add,
            -1 => Self::Verify { missing: ResponseError::TransactionAbortable },
            _ => Self::Verify { missing: InvalidTxnState },
        }
    }
}
