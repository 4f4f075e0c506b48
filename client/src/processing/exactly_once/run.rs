//! The poll loop, and what a retry policy makes of a transaction that has failed.

use std::collections::BTreeMap;
use std::pin::pin;

use futures_util::FutureExt;
use futures_util::future::FusedFuture;

use super::{ExactlyOnce, Stop};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::settings::require;
use crate::base::stall::unless_stalled;
use crate::consumer::{Event, MAX_RETURNS, Outcome, OwnedRecord, Records};
use crate::fetch::record::Part;
use crate::processing::call;
use crate::processing::retry::{Forward, Retrier, RetryPolicy, Step, Suspects, sits_out};
use crate::producer::Transaction;

/// Why the loop has stopped. The transaction is aborted by then.
enum Halt<E> {
    /// The transaction's inputs are to blame.
    Inputs(E),
    Other(E),
}

impl<E: From<Error>> From<Error> for Halt<E> {
    fn from(error: Error) -> Self {
        match error.requires_abort() && error.blames_record() {
            true => Self::Inputs(error.into()),
            false => Self::Other(error.into()),
        }
    }
}

struct Retries<E> {
    suspects: Suspects<E>,
    /// The offsets of records that are to be copied to a topic when they come again.
    condemned: BTreeMap<TopicPartition, (i64, Forward)>,
}

/// Gives records back if the run is dropped. Were they just dropped with it, the consumer would take
/// that for a handler which lacks a call, and in the end say so with an error.
struct InHand(Records);

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.retry();
    }
}

impl ExactlyOnce {
    pub(super) async fn drive<E: From<Error>>(
        &mut self,
        stop: impl Future<Output = ()>,
        policy: Option<RetryPolicy<E>>,
        mut handler: impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), E> {
        let (interval, timeout) = (self.commit_interval, self.producer.transaction_timeout());
        require(interval < timeout, || {
            format!(
                "the commit interval ({interval:?}) must be below transaction.timeout.ms ({timeout:?})"
            )
        })?;
        let stop = &mut pin!(stop.fuse());
        self.abort(stop).await?;
        let mut retries = None;
        if let Some(policy) = policy {
            let retrier = tokio::select! {
                biased;
                () = stop.as_mut() => return Ok(()),
                retrier = Retrier::start_for_transactions(policy, self.consumer.handle()) => retrier?,
            };
            retries =
                Some(Retries { suspects: Suspects::new(retrier), condemned: BTreeMap::new() });
        }
        loop {
            let error = match self.process(stop, &mut retries, &mut handler).await {
                Ok(()) => return Ok(()),
                Err(Halt::Inputs(error)) if !self.inputs.is_empty() => error,
                Err(Halt::Inputs(error) | Halt::Other(error)) => return Err(error),
            };
            let inputs = std::mem::take(&mut self.inputs);
            let Some(Retries { suspects, condemned }) = &mut retries else { return Err(error) };
            let wait = match suspects.after_failure(&inputs, &error) {
                Step::Wait(until) => Some(until),
                Step::Forward(forward) => {
                    let place =
                        |it: &OwnedRecord| (it.topic_partition().clone(), (it.offset(), forward));
                    condemned.extend(inputs.lone().map(place));
                    None
                }
                Step::Fail => return Err(error),
            };
            suspects.hold_back(&inputs, wait);
        }
    }

    async fn process<E: From<Error>>(
        &mut self,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
        retries: &mut Option<Retries<E>>,
        handler: &mut impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), Halt<E>> {
        while !stop.is_terminated() {
            self.include_idle_offsets(stop).await?;
            let runtime = self.producer.runtime();
            let commit_at = self.open.as_ref().map(|open| open.commit_at);
            let is_full = self.open.as_ref().is_some_and(|it| self.size_limit.is_reached(it.size));
            if is_full || commit_at.is_some_and(|at| at <= runtime.now()) {
                self.commit(stop).await?;
                continue;
            }
            let event = tokio::select! {
                biased;
                () = stop.as_mut() => break,
                event = self.consumer.poll() => event,
                () = runtime.sleep_until(commit_at.unwrap_or(self.renew_at)) => continue,
            };
            match event {
                Ok(Event::Records(records)) => {
                    let InHand(records) = &InHand(records);
                    match retries {
                        Some(retries) if records.taken().is_isolated => {
                            self.handle_alone(records, stop, retries, handler).await?;
                        }
                        _ => self.handle(records, stop, retries.is_some(), handler).await?,
                    }
                }
                // Were it not committed, a restart would reset again, past what came meanwhile.
                Ok(Event::Reset(reset)) => {
                    let offset = (reset.topic_partition().clone(), reset.offset_to_commit());
                    self.include(vec![offset], stop).await?;
                }
                Ok(Event::Assigned(assigned)) => {
                    if let Some(Retries { suspects, condemned }) = retries {
                        suspects.forget(assigned.partitions());
                        assigned.partitions().iter().for_each(|it| drop(condemned.remove(it)));
                    }
                }
                Ok(Event::Revoking(revoking)) => {
                    self.commit(stop).await?;
                    drop(revoking);
                }
                Ok(Event::Lost(lost)) => {
                    tracing::warn!("aborting the transaction, because {lost}");
                    self.abort(stop).await?;
                }
                Ok(Event::End(_)) if self.commit(stop).await? => return Ok(()),
                Ok(_) => {}
                Err(error) if retries.is_some() && sits_out(&error) => {}
                Err(error) => {
                    if !error.is_fatal() {
                        self.commit(stop).await?;
                    }
                    self.abort(stop).await?;
                    return Err(Halt::Other(error.into()));
                }
            }
        }
        self.commit(stop).await?;
        Ok(())
    }

    async fn handle<E: From<Error>>(
        &mut self,
        records: &Records,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
        notes_inputs: bool,
        handler: &mut impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), Halt<E>> {
        let Some(transaction) = self.include(records.next_offsets(), stop).await? else {
            return Ok(());
        };
        self.open.iter_mut().for_each(|open| open.size += records.len());
        let parts = &records.taken().parts;
        if notes_inputs {
            self.inputs.add(parts);
        }
        let scopes = self.consumer.shared.on_process(|| parts.iter().flat_map(Part::iter));
        let call = scopes.around(call::in_transaction(handler, records, &transaction));
        let error = match unless_stalled(call, self.last_moment(stop)).await {
            Some(Ok(())) => return Ok(self.check_finished(records, stop).await?),
            Some(Err(error)) => error,
            None => {
                tracing::warn!("aborting the transaction, because a record waits for its format");
                records.give_back();
                return Ok(self.abort(stop).await?);
            }
        };
        self.abort(stop).await?;
        match transaction.abort_cause() {
            Some(cause) if self.prepare_repeat(&cause, stop).await => Ok(()),
            Some(cause) if !cause.blames_record() => Err(Halt::Other(error)),
            _ => Err(Halt::Inputs(error)),
        }
    }

    /// Ends while the open transaction can still be aborted. One that times out fences its producer.
    async fn last_moment(&mut self, stop: &mut Stop<'_, impl Future<Output = ()>>) {
        let runtime = self.producer.runtime();
        let slack = self.producer.transaction_timeout().saturating_sub(self.commit_interval);
        let commit_at = self.open.as_ref().map_or_else(|| runtime.now(), |open| open.commit_at);
        runtime.until(commit_at + slack / 2, stop.as_mut()).await;
    }

    /// Gives suspects a transaction of their own, so that its failure is theirs.
    async fn handle_alone<E: From<Error>>(
        &mut self,
        records: &Records,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
        Retries { suspects, condemned }: &mut Retries<E>,
        handler: &mut impl AsyncFnMut(&Records, &Transaction) -> Result<(), E>,
    ) -> Result<(), Halt<E>> {
        if !self.commit(stop).await? {
            return Ok(());
        }
        let offsets = records.next_offsets();
        let (partition, end) = (&offsets[0].0, offsets[0].1.offset);
        // Not by `end`, which is past any transaction marker that follows the record.
        let lone = records.taken().parts[0].records.last_offset().filter(|_| records.len() == 1);
        let is_this = |(offset, _): &&(i64, Forward)| lone == Some(*offset);
        let is_committed = match condemned.get(partition).filter(is_this) {
            Some((_, forward)) => {
                let moved = self.move_on(records, forward, stop).await;
                let is_moved = moved.map_err(|error| Halt::Other(forward.refused(error).into()))?;
                is_moved.then(|| suspects.retrier.note_forwarded(forward)).is_some()
            }
            None => {
                self.handle(records, stop, true, handler).await?;
                self.open.is_some() && self.commit(stop).await?
            }
        };
        if is_committed {
            suspects.note_done(partition, end);
            condemned.retain(|other, (offset, _)| other != partition || end <= *offset);
        }
        Ok(())
    }

    /// Whether the record's copy is committed, with its offset.
    async fn move_on(
        &mut self,
        record: &Records,
        forward: &Forward,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<bool> {
        let Some(transaction) = self.include(record.next_offsets(), stop).await? else {
            return Ok(false);
        };
        // If it is refused, the commit says so.
        let _ = transaction.send(forward.copy.clone()).await;
        record.ack();
        self.commit(stop).await
    }

    /// Aborts unless the handler has finished its records. Committing only those that it went past
    /// would not do, since it may have sent output for the one in hand.
    async fn check_finished(
        &mut self,
        records: &Records,
        stop: &mut Stop<'_, impl Future<Output = ()>>,
    ) -> Result<()> {
        match records.outcome() {
            Outcome::Acknowledged => return Ok(()),
            Outcome::Passed(passed) if passed == records.len() => {
                records.ack();
                return Ok(());
            }
            Outcome::GivenBack => {}
            _ => self.unfinished += 1,
        }
        records.give_back();
        self.abort(stop).await?;
        if self.unfinished < MAX_RETURNS {
            return Ok(());
        }
        self.unfinished = 0;
        let message = "the handler keeps returning Ok with records left. If it is done with them, \
                       call Records::ack";
        Err(Error::new(ErrorKind::InvalidState, message))
    }
}
