//! Beginning, committing and aborting the transactions, and which failures are worth another.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;
use ottla_codec::ResponseError;

use super::{ExactlyOnce, Open, Stop};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;
use crate::consumer::RENEW_EVERY;
use crate::processing::retry::Runs;
use crate::producer::Transaction;

/// A broker's refusal that passes as a rule is taken to last, once it has aborted this many
/// transactions in a row.
const MAX_REFUSALS: u32 = 30;

impl ExactlyOnce {
    /// Begins a transaction for the offsets that no record brings: a starting position whose commit
    /// was aborted, and those that the broker would otherwise expire.
    pub(super) async fn include_idle_offsets(
        &mut self,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<()> {
        if self.open.is_some() {
            return Ok(());
        }
        let now = self.producer.runtime().now();
        let renews = self.renew_at <= now;
        if renews {
            self.renew_at = now + RENEW_EVERY;
        }
        let offsets = self.consumer.idle_offsets(renews);
        if !offsets.is_empty() {
            self.include(offsets, stop).await?;
        }
        Ok(())
    }

    /// Puts offsets in the open transaction, or in a new one. `None` if that could not be done, in
    /// which case they will be read again.
    pub(super) async fn include(
        &mut self,
        offsets: Vec<(TopicPartition, OffsetAndMetadata)>,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<Option<Transaction>> {
        self.is_ahead = true;
        // A fetch by name may have read the new topic under the old id. Its outputs must not commit
        // with an offset that has those records read again.
        let is_of_new_topic = |(partition, new): &(TopicPartition, OffsetAndMetadata)| {
            let old = self.open.as_ref().and_then(|open| open.offsets.get(partition));
            old.is_some_and(|old| old.topic_id != new.topic_id)
        };
        if offsets.iter().any(is_of_new_topic) {
            return self.abort(stop).await.map(|()| None);
        }
        let open = match &mut self.open {
            Some(open) => open,
            None => match self.producer.begin_managed().await {
                Ok(transaction) => {
                    let commit_at = self.producer.runtime().now() + self.commit_interval;
                    self.inputs = Runs::default();
                    let offsets = BTreeMap::new();
                    self.open.insert(Open { transaction, offsets, commit_at, size: 0 })
                }
                Err(error) => {
                    self.rewind();
                    return wait_on(error, stop).map(|()| None);
                }
            },
        };
        open.offsets.extend(offsets);
        Ok(Some(open.transaction.clone()))
    }

    /// Whether all that was handed out is committed. If not, it will be read again.
    pub(super) async fn commit(
        &mut self,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<bool> {
        let Some(Open { transaction, offsets, size, commit_at }) = &mut self.open else {
            return Ok(true);
        };
        let (size, start) = (*size, self.producer.runtime().now());
        let age = start + self.commit_interval - *commit_at;
        let sent = match self.consumer.unbroken_identity() {
            Ok(identity) => {
                transaction
                    .send_offsets(offsets.iter().map(|(at, it)| (at, it.clone())), &identity)
                    .await
            }
            Err(error) => Err(error),
        };
        let cause = match sent {
            Err(error) => error,
            Ok(()) => loop {
                match transaction.commit_managed().await {
                    Ok(()) => {
                        self.consumer.note_transacted(offsets);
                        (self.open, self.is_ahead, self.inputs) = (None, false, Runs::default());
                        (self.aborts, self.unfinished) = ((0, 0), 0);
                        let took = self.producer.runtime().now() - start;
                        self.size_limit.note_commit(size, took, self.time_to_commit(age));
                        return Ok(true);
                    }
                    Err(error) if error.requires_abort() => break error,
                    Err(error) => wait_on(error, stop)?,
                }
            },
        };
        self.abort(stop).await?;
        if self.prepare_repeat(&cause, stop).await { Ok(false) } else { Err(cause) }
    }

    /// How long the commit of a transaction of this `age` may take, before it or an output times out.
    fn time_to_commit(&self, age: Duration) -> Duration {
        let left = self.producer.transaction_timeout().saturating_sub(age);
        left.min(self.producer.delivery_timeout())
    }

    /// Whether the same inputs can succeed in another transaction. If so, it waits out a backoff.
    pub(super) async fn prepare_repeat(
        &mut self,
        cause: &Error,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> bool {
        if cause.kind() == ErrorKind::UnknownTopic {
            // Where fetches go by name, nothing else shows that an input was made anew.
            self.consumer.refresh_metadata();
        }
        let (aborts, refusals) = &mut self.aborts;
        let is_refusal = broker_answer(cause).is_some_and(is_passing_refusal);
        (*aborts, *refusals) =
            (aborts.saturating_add(1), if is_refusal { *refusals + 1 } else { 0 });
        if cause.is_fatal()
            || !(is_refusal || is_outage_or_rebalance(cause))
            || *refusals >= MAX_REFUSALS
        {
            self.aborts = (0, 0);
            return false;
        }
        tracing::warn!(%cause, "the transaction was aborted, and its inputs will be read again");
        if *aborts > 1 && !stop.is_terminated() {
            let runtime = self.producer.runtime();
            runtime
                .until(runtime.now() + self.producer.retry_delay(*aborts - 1), stop.as_mut())
                .await;
        }
        true
    }

    /// Ends the open transaction, and puts the consumer back where its group's offsets are.
    pub(super) async fn abort(
        &mut self,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<()> {
        while let Some(open) = &self.open {
            let ended = match open.transaction.abort().await {
                // A run was dropped in the middle of this commit.
                Err(error) if error.kind() == ErrorKind::InvalidState => {
                    let ended = open.transaction.commit_managed().await;
                    ended.inspect(|()| self.consumer.note_transacted(&open.offsets))
                }
                ended => ended,
            };
            match ended {
                Err(error) if !error.requires_abort() => wait_on(error, stop)?,
                _ => {
                    let cause = open.transaction.abort_cause();
                    if cause.is_some_and(|it| it.kind() == ErrorKind::Timeout) {
                        self.size_limit.note_too_slow(open.size);
                    }
                    self.open = None;
                }
            }
        }
        self.rewind();
        Ok(())
    }

    fn rewind(&mut self) {
        if std::mem::take(&mut self.is_ahead) {
            self.consumer.rewind_to_committed();
        }
    }
}

/// `Ok` for a timeout that is worth sitting out. Like a poll, a run outlasts an outage.
fn wait_on(error: Error, stop: &mut Stop<'_, impl Future<Output = ()>>) -> Result<()> {
    let is_stopping = stop.is_terminated() || stop.as_mut().now_or_never().is_some();
    if is_stopping || error.is_fatal() || error.kind() != ErrorKind::Timeout {
        return Err(error);
    }
    tracing::warn!(%error, "still waiting for the transaction coordinator");
    Ok(())
}

/// A commit's error has the broker's answer as its cause.
fn broker_answer(error: &Error) -> Option<ResponseError> {
    ResponseError::try_from_code(error.broker_code()?)
}

fn is_outage_or_rebalance(cause: &Error) -> bool {
    use ResponseError as E;
    matches!(cause.kind(), ErrorKind::Timeout | ErrorKind::Connection | ErrorKind::NotAssigned)
        || matches!(
            broker_answer(cause),
            Some(
                E::IllegalGeneration
                    | E::UnknownMemberId
                    | E::GroupIdNotFound
                    | E::StaleMemberEpoch
                    | E::FencedMemberEpoch
                    | E::RebalanceInProgress
            )
        )
}

fn is_passing_refusal(code: ResponseError) -> bool {
    use ResponseError as E;
    matches!(
        code,
        E::OutOfOrderSequenceNumber
            | E::UnknownProducerId
            | E::InvalidProducerEpoch
            | E::InvalidTxnState
            | E::TransactionAbortable
            | E::UnknownTopicId
    )
}
