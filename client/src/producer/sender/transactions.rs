//! The sender's part in transactions: it joins their machine to the handles and the coordinators.

use std::collections::VecDeque;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Done, Sender};
use crate::base::error::{Error, Result};
use crate::base::ids::TopicPartition;
use crate::base::watch;
use crate::producer::accumulator::Token;
use crate::producer::state::{
    Call, Pieces, QueueId, Registration, Status, Step, Transactions, aborted,
};
use crate::producer::transaction::{Command, KeepRetrying, Reply};

pub(super) struct TransactionDriver {
    pub(super) machine: Transactions,
    present: Option<Present>,
    /// Of the latest call to a coordinator.
    keep_retrying: Option<KeepRetrying>,
}

struct Present {
    token: Token,
    status: watch::Sender<Status>,
    offset_replies: VecDeque<oneshot::Sender<Result<()>>>,
    _turn: OwnedSemaphorePermit,
}

impl TransactionDriver {
    pub(super) fn new(registration: Registration) -> Self {
        Self { machine: Transactions::new(registration), present: None, keep_retrying: None }
    }

    pub(super) fn is_v2(&self) -> bool {
        self.machine.is_v2()
    }

    /// A batch can be opened just as its transaction fails, and must not join the next one.
    pub(super) fn admit(&mut self, token: Token, queue_id: QueueId) -> Result<()> {
        self.open(token)?;
        self.machine.use_partition(queue_id);
        Ok(())
    }

    pub(super) fn handle_settled(&mut self, partition: &TopicPartition, pieces: &mut Pieces) {
        for error in pieces.iter_mut().filter_map(|piece| piece.result.as_mut().err()) {
            // An error that already requires an abort comes from an abort, of this transaction or
            // an earlier one, so it must not start another.
            let is_news = !error.requires_abort();
            *error = error.clone().with_partition(partition).abortable();
            self.machine.handle_failed_batch(is_news.then_some(error));
        }
    }

    /// At a close's deadline. It returns the error for a transaction that has not ended.
    pub(super) fn give_up(&mut self, last_fault: Option<Error>) -> Option<Error> {
        let present = self.present.take().filter(|_| !self.machine.is_at_rest())?;
        let error = Error::timeout("the producer closed before its transaction ended", last_fault);
        let error = error.with_doubt(self.machine.is_committing()).fatal();
        present.status.send_replace(Status::Failed(error.clone()));
        Some(error)
    }

    fn open(&mut self, token: Token) -> Result<&mut Present> {
        let present = self.present.as_mut().filter(|p| p.token == token && self.machine.is_open());
        present.ok_or_else(aborted)
    }
}

impl Sender {
    pub(super) fn handle_command(&mut self, token: Token, command: Command) {
        let Some(driver) = &mut self.transactions else { return };
        match (command, driver.open(token)) {
            (Command::Begin { status, turn }, _) => {
                driver.present =
                    Some(Present { token, status, offset_replies: VecDeque::new(), _turn: turn });
                driver.machine.begin();
            }
            (Command::SendOffsets(_, reply), Err(error)) => drop(reply.send(Err(error))),
            (_, Err(_)) => {}
            (Command::SendOffsets(offsets, reply), Ok(present)) => {
                present.offset_replies.push_back(reply);
                driver.machine.send_offsets(offsets);
            }
            (Command::Commit, Ok(_)) => {
                driver.machine.commit();
                self.dispatch.hurry(self.now);
            }
            (Command::Abort(cause), Ok(_)) => driver.machine.abort(cause),
        }
    }

    pub(super) fn handle_coordinator(&mut self, reply: Reply) {
        if let Some(driver) = &mut self.transactions {
            driver.machine.handle_reply(reply.result, reply.doubt);
        }
    }

    /// Whether there was a step to take.
    pub(super) fn step_transaction(&mut self) -> Result<bool> {
        let Some(driver) = &mut self.transactions else { return Ok(false) };
        let Some(step) = driver.machine.poll_step(self.dispatch.is_drained()) else {
            return Ok(false);
        };
        match (step, &mut driver.present) {
            (Step::Call(registration, call), _) => self.call_coordinator(registration, call),
            (Step::Admit(queue_ids), _) => {
                queue_ids.into_iter().for_each(|queue_id| self.dispatch.admit(self.now, queue_id))
            }
            (Step::Discard(error), Some(present)) => {
                self.shared.inbox.stop_admitting(present.token);
                // Retrying a step of this transaction would only hold its abort up.
                driver.keep_retrying = None;
                self.dispatch.fail_all(self.now, |_| error.clone());
            }
            (Step::OffsetsSent(result), Some(present)) => {
                let _ = present.offset_replies.pop_front().map(|reply| reply.send(result));
            }
            (Step::Publish(status), Some(present)) => {
                // Closed first, so that whoever reads the status finds the producer finished too.
                if let Status::Failed(error) = &status {
                    self.shared.inbox.close(error.clone().with_doubt(false), self.now);
                }
                present.status.send_replace(status);
            }
            (Step::Ended(registration), present) => {
                self.dispatch.end_transaction();
                self.dispatch.set_identity(self.now, registration.identity);
                *present = None;
            }
            (Step::Fatal(error), _) => {
                self.shared.inbox.close(error.clone(), self.now);
                return Err(error);
            }
            (_, None) => {}
        }
        Ok(true)
    }

    fn call_coordinator(&mut self, registration: Registration, call: Call) {
        let partitions = match &call {
            Call::AddPartitions(ids) => {
                ids.iter().map(|&id| self.queue(id).partition.clone()).collect()
            }
            _ => Vec::new(),
        };
        let (reply, keep_retrying) = self.coordinator.clone().call(registration, call, partitions);
        if let Some(driver) = &mut self.transactions {
            driver.keep_retrying = Some(keep_retrying);
        }
        self.start(reply.map(Done::CoordinatorAnswered));
    }
}
