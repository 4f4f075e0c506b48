//! A batch's steps in the sender: it is sealed, sent, answered and settled.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::debug;

use super::produce::{self, Answer};
use super::seal::Sealed;
use super::transactions::TransactionDriver;
use super::{Done, Sender};
use crate::producer::accumulator::Batch;
use crate::producer::state::{Action, Outgoing, Pieces, Serial};

/// About how many bytes one CPU job compresses.
const JOB_BYTES: usize = 256 * 1024;

impl Sender {
    pub(super) fn seal(&mut self, mut batches: Vec<Batch>) {
        let bytes: usize = batches.iter().map(|batch| batch.builder.len()).sum();
        if bytes <= self.sealer.inline_limit() {
            return batches
                .into_iter()
                .for_each(|batch| self.handle_sealed(self.sealer.seal(batch)));
        }
        while !batches.is_empty() {
            let mut bytes = 0;
            let has_room = |batch: &&Batch| {
                let before = bytes;
                bytes += batch.builder.len();
                before < JOB_BYTES
            };
            let rest = batches.split_off(batches.iter().take_while(has_room).count());
            let group = std::mem::replace(&mut batches, rest);
            let (sealer, runtime) = (self.sealer.clone(), self.shared.runtime().clone());
            let job = move || group.into_iter().map(|batch| sealer.seal(batch)).collect();
            self.start(async move { Done::Sealed(runtime.run_job(job).await) });
        }
    }

    pub(super) fn handle_sealed(&mut self, Sealed { serial, batch, plain_len }: Sealed) {
        let mut metrics = self.shared.metrics.lock();
        metrics.batches += 1;
        metrics.bytes_before_compression += plain_len as u64;
        metrics.bytes_after_compression += batch.payload.len() as u64;
        drop(metrics);
        self.dispatch.handle_sealed(self.now, serial, batch, plain_len);
    }

    pub(super) fn send(&mut self, broker: i32, batches: Vec<Outgoing>) {
        let mut metrics = self.shared.metrics.lock();
        metrics.requests += 1;
        metrics.retries += batches.iter().filter(|batch| batch.is_retry).count() as u64;
        drop(metrics);
        if let Some(meter) = self.shared.cluster.meter() {
            let queue_time = &mut meter.readings.lock().timings.queue;
            let first_attempts = batches.iter().filter(|batch| !batch.is_retry);
            for opened in first_attempts.filter_map(|it| self.dispatch.opened_at(it.id.serial)) {
                queue_time.add(self.now - opened);
            }
        }
        let connection = &self.connections[&broker];
        if !connection.is_open() {
            self.dispatch.handle_unsent(broker);
        }
        let v2 = self.transactions.as_ref().map(TransactionDriver::is_v2);
        let answer =
            produce::send(&self.shared, connection, v2, batches, |queue_id| self.queue(queue_id));
        self.start(answer.map(move |answer| Done::Answered(broker, answer)));
    }

    pub(super) fn handle_answer(&mut self, broker: i32, answer: Answer) {
        let Answer { attempts, connection_failed, hints, hinted_brokers } = answer;
        let fault = attempts.iter().find_map(|attempt| attempt.result.clone().err());
        // The connection has already logged its own failure.
        if let Some(error) = fault.as_ref().filter(|_| !connection_failed) {
            // Of failures less than a minute apart, only the 1st, 2nd, 4th and so on are warnings.
            let is_recent = |(_, at): &(u32, Instant)| self.now - *at < Duration::from_secs(60);
            let failures =
                self.failed_writes.filter(is_recent).map_or(1, |it| it.0.saturating_add(1));
            self.failed_writes = Some((failures, self.now));
            match failures.is_power_of_two() {
                true => tracing::warn!(broker, %error, failures, "a write failed"),
                false => debug!(broker, %error, failures, "a write failed"),
            }
        }
        *self.shared.last_fault.lock() = fault;
        self.note_written(&attempts);
        self.dispatch.handle_reply(self.now, broker, attempts, connection_failed);
        if !hints.is_empty() {
            self.shared.cluster.hint_leaders(&hints, hinted_brokers);
        }
    }

    /// Settles what has a result, and drops all other actions. For when the producer ends.
    pub(super) fn settle_only(&mut self) {
        while let Some(action) = self.dispatch.poll_action(self.now) {
            if let Action::Settle { serial, pieces, memory } = action {
                self.settle(serial, pieces, memory);
            }
        }
    }

    pub(super) fn settle(
        &mut self,
        serial: Serial,
        mut pieces: Pieces,
        memory: Option<bytes::Bytes>,
    ) {
        let Some(batch) = self.shared.inbox.remove(serial) else { return };
        if let Some(transactions) = &mut self.transactions {
            transactions.handle_settled(&batch.0.partition, &mut pieces);
        }
        self.shared.settle(serial, batch, pieces, memory);
    }
}
