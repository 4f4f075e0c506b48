//! The life of a producer's transactions, one after another.
//!
//! ```text
//! Idle -> Open -> Flushing -> Committing -> (Renewing) -> Idle
//!           \________\___________\-> Aborting -/
//! ```
//!
//! Any failure aborts at once, so that readers are not held up until the application notices.
//! There is one call to a coordinator at a time.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ottla_codec::ResponseError as E;

use super::QueueId;
use super::identity::Registration;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::{GroupMetadata, OffsetAndMetadata};

const ABORTED: &str = "the transaction was aborted";

#[derive(Debug)]
pub(crate) struct GroupOffsets {
    pub(crate) group: GroupMetadata,
    pub(crate) offsets: BTreeMap<TopicPartition, OffsetAndMetadata>,
}

/// What a transaction's handles see. An abort has a cause unless the application asked for it.
#[derive(Clone, Debug)]
pub(crate) enum Status {
    Open,
    Committing,
    Committed,
    Aborting(Option<Error>),
    Aborted(Option<Error>),
    /// The producer is finished. The error says whether the transaction may have committed.
    Failed(Error),
}

#[derive(Debug)]
pub(crate) enum Call {
    AddPartitions(Vec<QueueId>),
    /// `add_group` first tells the transaction's coordinator of the group.
    SendOffsets {
        offsets: GroupOffsets,
        add_group: bool,
    },
    End {
        commit: bool,
    },
    /// Get the next epoch, which fences whatever is still on its way under this one.
    Renew,
}

#[derive(Debug)]
pub(crate) enum Step {
    /// Answer with `handle_reply`.
    Call(Registration, Call),
    Admit(Vec<QueueId>),
    /// Admit no more records, and fail all batches.
    Discard(Error),
    /// The result of the oldest `send_offsets` that has none yet.
    OffsetsSent(Result<()>),
    Publish(Status),
    /// The next transaction may begin, under this registration.
    Ended(Registration),
    Fatal(Error),
}

#[derive(Debug)]
enum State {
    Idle,
    Open,
    /// Commit was called, and records or offsets are still on their way.
    Flushing,
    Committing,
    Aborting(Option<Error>),
    Renewing,
    Fatal,
}

pub(crate) struct Transactions {
    registration: Registration,
    state: State,
    calling: Option<Calling>,
    this: This,
    steps: VecDeque<Step>,
}

enum Calling {
    AddPartitions(Vec<QueueId>),
    SendOffsets,
    End,
    Renew,
}

/// What is known of the present transaction.
#[derive(Default)]
struct This {
    partitions: BTreeSet<QueueId>,
    to_add: Vec<QueueId>,
    groups: BTreeSet<std::sync::Arc<str>>,
    offsets: VecDeque<GroupOffsets>,
    /// The coordinator may know of it.
    maybe_begun: bool,
    surely_begun: bool,
    /// A sequence was broken, or a request may still arrive. Under version 1 nothing but a new
    /// epoch keeps that out of the next transaction.
    needs_new_epoch: bool,
}

impl Status {
    pub(crate) fn is_final(&self) -> bool {
        matches!(self, Self::Committed | Self::Aborted(_) | Self::Failed(_))
    }
}

impl Transactions {
    pub(crate) fn new(registration: Registration) -> Self {
        Self {
            registration,
            state: State::Idle,
            calling: None,
            this: This::default(),
            steps: VecDeque::new(),
        }
    }

    pub(crate) fn is_v2(&self) -> bool {
        self.registration.v2
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether a close has nothing to wait for. A new epoch is of no use to it.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.steps.is_empty() && matches!(self.state, State::Idle | State::Renewing)
    }

    /// Whether the broker may be committing.
    pub(crate) fn is_committing(&self) -> bool {
        matches!(self.state, State::Committing)
    }

    pub(crate) fn begin(&mut self) {
        if matches!(self.state, State::Idle) {
            (self.state, self.this) = (State::Open, This::default());
        }
    }

    /// A batch was opened for this partition, while the transaction was open.
    pub(crate) fn use_partition(&mut self, queue_id: QueueId) {
        if !self.this.partitions.insert(queue_id) {
            return;
        }
        if self.registration.v2 {
            self.this.maybe_begun = true;
            self.steps.push_back(Step::Admit(vec![queue_id]));
        } else {
            self.this.to_add.push(queue_id);
        }
    }

    /// Only while the transaction is open.
    pub(crate) fn send_offsets(&mut self, offsets: GroupOffsets) {
        self.this.offsets.push_back(offsets);
    }

    pub(crate) fn commit(&mut self) {
        if self.is_open() {
            self.state = State::Flushing;
            self.steps.push_back(Step::Publish(Status::Committing));
        }
    }

    /// An abort that the application asks for. It does nothing once a commit has begun.
    pub(crate) fn abort(&mut self, cause: Option<Error>) {
        if self.is_open() {
            self.start_abort(cause);
        }
    }

    /// `error` is `None` for a batch that failed only because of an abort.
    pub(crate) fn handle_failed_batch(&mut self, error: Option<&Error>) {
        self.this.needs_new_epoch = true;
        if let Some(error) = error {
            self.handle_failure(error.clone());
        }
    }

    /// `doubt` says whether some attempt of the call may have taken effect, or still may, unheard.
    pub(crate) fn handle_reply(&mut self, result: Result<Option<Registration>>, doubt: bool) {
        self.this.needs_new_epoch |= doubt;
        let Some(calling) = self.calling.take() else { return };
        match (calling, result) {
            (Calling::AddPartitions(queue_ids), Ok(_)) => {
                self.this.surely_begun = true;
                self.steps.push_back(Step::Admit(queue_ids));
            }
            (Calling::AddPartitions(_), Err(error)) => self.handle_failure(error),
            (Calling::SendOffsets, result) => {
                self.this.surely_begun |= result.is_ok();
                let result = result.map(drop).map_err(|error| error.with_doubt(false));
                let v2 = self.registration.v2;
                let ends = |error: &Error| is_fatal(error) || (v2 && is_fatal_for_offsets(error));
                let flag = |error: Error| match ends(&error) {
                    true => explain(error, v2).fatal(),
                    false => error.abortable(),
                };
                self.steps.push_back(Step::OffsetsSent(result.clone().map_err(flag)));
                match result {
                    Err(error) if ends(&error) => self.die(error, false),
                    Err(error) => self.handle_failure(error),
                    Ok(()) => {}
                }
            }
            (Calling::End, result) => self.handle_end(result, doubt),
            (Calling::Renew, Ok(registration)) => {
                self.rest(registration.unwrap_or(self.registration))
            }
            (Calling::Renew, Err(error)) => self.die(error, false),
        }
    }

    /// `drained` says that no batch is unsettled and no Produce request is out.
    pub(crate) fn poll_step(&mut self, drained: bool) -> Option<Step> {
        if self.steps.is_empty() && self.calling.is_none() {
            self.advance(drained);
        }
        self.steps.pop_front()
    }

    fn advance(&mut self, drained: bool) {
        let this = &mut self.this;
        let (calling, call) = match self.state {
            State::Open | State::Flushing if !this.to_add.is_empty() => {
                let queue_ids = std::mem::take(&mut this.to_add);
                (Calling::AddPartitions(queue_ids.clone()), Call::AddPartitions(queue_ids))
            }
            State::Open | State::Flushing if !this.offsets.is_empty() => {
                let Some(offsets) = this.offsets.pop_front() else { return };
                let add_group =
                    this.groups.insert(offsets.group.group_id.clone()) && !self.registration.v2;
                (Calling::SendOffsets, Call::SendOffsets { offsets, add_group })
            }
            State::Aborting(_) if this.offsets.pop_front().is_some() => {
                return self.steps.push_back(Step::OffsetsSent(Err(self.abort_error())));
            }
            State::Flushing | State::Aborting(_) if drained && !this.maybe_begun => {
                return self.finish(self.registration);
            }
            State::Flushing if drained => {
                self.state = State::Committing;
                (Calling::End, Call::End { commit: true })
            }
            State::Aborting(_) if drained => (Calling::End, Call::End { commit: false }),
            State::Renewing => (Calling::Renew, Call::Renew),
            _ => return,
        };
        self.this.maybe_begun = true;
        self.calling = Some(calling);
        self.steps.push_back(Step::Call(self.registration, call));
    }

    fn handle_end(&mut self, result: Result<Option<Registration>>, doubt: bool) {
        let error = match result {
            Ok(next) => return self.finish(next.unwrap_or(self.registration)),
            Err(error) => error,
        };
        // Under version 2 a commit uses up its epoch, and its retry can never get this answer.
        let doubt = doubt && !(self.registration.v2 && error.code() == Some(E::InvalidTxnState));
        match (&self.state, error.code()) {
            // The broker has aborted it, for its timeout or for our successor. Version 2 would take
            // our own abort for a retry of that one, and hand us the next epoch.
            (State::Committing, Some(E::InvalidTxnState)) if self.registration.v2 => {
                self.die(error, doubt);
            }
            // Our own abort shows whether we may go on.
            (State::Committing, Some(E::TransactionAbortable | E::InvalidTxnState)) if !doubt => {
                self.start_abort(Some(error));
            }
            (State::Committing, _) => self.die(error, doubt),
            // There was nothing to abort.
            (_, Some(E::InvalidTxnState)) if !self.this.surely_begun && !self.registration.v2 => {
                self.finish(self.registration);
            }
            _ => self.die(error, false),
        }
    }

    /// `offered` holds the coordinator's identity for us, and the protocol that it offers now.
    fn finish(&mut self, offered: Registration) {
        let status = match &self.state {
            State::Aborting(cause) => Status::Aborted(cause.clone()),
            State::Fatal => return,
            _ => Status::Committed,
        };
        self.steps.push_back(Step::Publish(status));
        // A coordinator aborts an open transaction for anyone who asks it for an epoch. So we ask
        // only after an EndTxn, which has shown that we have no successor.
        let epoch_is_spent = self.this.maybe_begun
            && self.this.needs_new_epoch
            && offered.identity == self.registration.identity;
        if epoch_is_spent || offered.v2 != self.registration.v2 {
            (self.registration.identity, self.state) = (offered.identity, State::Renewing);
        } else {
            self.rest(offered);
        }
    }

    fn rest(&mut self, registration: Registration) {
        (self.registration, self.state) = (registration, State::Idle);
        self.steps.push_back(Step::Ended(registration));
    }

    fn handle_failure(&mut self, error: Error) {
        match self.state {
            State::Fatal => {}
            _ if is_fatal(&error) => self.die(error, false),
            _ if self.registration.v2 && is_fatal_for_records(&error) => self.die(error, false),
            State::Open | State::Flushing => self.start_abort(Some(error)),
            _ => {}
        }
    }

    fn start_abort(&mut self, cause: Option<Error>) {
        tracing::debug!(
            cause = cause.as_ref().map(tracing::field::display),
            "aborting the transaction"
        );
        self.state = State::Aborting(cause.clone());
        self.steps.push_back(Step::Publish(Status::Aborting(cause)));
        self.steps.push_back(Step::Discard(self.abort_error()));
    }

    fn abort_error(&self) -> Error {
        match &self.state {
            State::Aborting(Some(cause)) => aborted_by(cause),
            _ => aborted(),
        }
    }

    fn die(&mut self, error: Error, may_have_committed: bool) {
        let error = explain(error, self.registration.v2).with_doubt(false).fatal();
        if !matches!(self.state, State::Idle | State::Renewing) {
            self.steps.push_back(Step::Publish(Status::Failed(
                error.clone().with_doubt(may_have_committed),
            )));
        }
        self.state = State::Fatal;
        self.steps.push_back(Step::Fatal(error));
    }
}

/// The error for work that an abort has cut short.
pub(crate) fn aborted() -> Error {
    Error::new(ErrorKind::InvalidState, ABORTED).abortable()
}

pub(super) fn aborted_by(cause: &Error) -> Error {
    cause.clone().context(ABORTED).with_doubt(false).abortable()
}

fn explain(error: Error, v2: bool) -> Error {
    let is_fenced = match error.code() {
        Some(E::ProducerFenced | E::InvalidProducerEpoch | E::InvalidProducerIdMapping) => true,
        code => v2 && code == Some(E::InvalidTxnState),
    };
    let why = "this producer is fenced: a newer one has its transactional.id, its transaction \
               outlasted transaction.timeout.ms, or its id expired";
    if is_fenced { error.with_kind(ErrorKind::Fenced).context(why) } else { error }
}

/// Under version 2, as in the Java client: all but what concerns the member or may pass.
fn is_fatal_for_offsets(error: &Error) -> bool {
    error.code().is_some_and(|code| {
        !code.is_retriable()
            && !matches!(
                code,
                E::GroupAuthorizationFailed
                    | E::FencedInstanceId
                    | E::TransactionAbortable
                    | E::UnknownMemberId
                    | E::IllegalGeneration
                    | E::GroupIdNotFound
                    | E::StaleMemberEpoch
            )
    })
}

/// Under version 2, as in the Java client.
fn is_fatal_for_records(error: &Error) -> bool {
    matches!(error.code(), Some(E::ClusterAuthorizationFailed | E::UnsupportedVersion))
}

/// `INVALID_PRODUCER_EPOCH` is not here: for a batch, the abort that it leads to decides.
fn is_fatal(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(
            E::ProducerFenced | E::InvalidProducerIdMapping | E::TransactionalIdAuthorizationFailed
        )
    )
}
