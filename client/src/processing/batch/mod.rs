//! Gathering records across polls, for a handler that writes many at once.

mod records;
mod run;

use std::time::Duration;

pub use self::records::{Batch, BatchIntoIter, BatchIter};
use super::retry::WithRetries;
use crate::base::error::Error;
use crate::base::settings::capped;
use crate::base::stall::as_handler;
use crate::consumer::Consumer;

/// When a batch is handed over: at the first of three limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct BatchLimits {
    records: usize,
    bytes: usize,
    wait: Duration,
}

impl BatchLimits {
    /// The defaults.
    pub fn new() -> Self {
        Self { records: 10_000, bytes: 8 << 20, wait: Duration::from_secs(1) }
    }

    /// The most records in a batch. Default: 10,000.
    pub fn max_records(self, records: usize) -> Self {
        Self { records, ..self }
    }

    /// The most bytes of keys, values and headers in a batch. Each record may count a few more, and
    /// a larger one comes alone. Default: 8 MiB.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { bytes, ..self }
    }

    /// How long a batch waits for more, from its first record. With zero it has what is there at
    /// once. Default: 1 s.
    pub fn max_wait(self, wait: Duration) -> Self {
        Self { wait: capped(wait), ..self }
    }
}

impl Default for BatchLimits {
    fn default() -> Self {
        Self::new()
    }
}

impl Consumer {
    /// Gathers records up to `limits`, and calls `handler` with one batch at a time. Only its `Ok`
    /// marks a batch as processed, so no failure, panic or cancellation loses a record. What has been
    /// gathered is also handed over before a revocation and at the close.
    ///
    /// ```no_run
    /// use ottla::BatchLimits;
    ///
    /// # async fn insert(_: Vec<&[u8]>) -> std::io::Result<()> { Ok(()) }
    /// # async fn run(consumer: ottla::consumer::Consumer) -> Result<(), ottla::BoxError> {
    /// consumer
    ///     .for_each_batch(BatchLimits::new().max_records(1000), async |batch| {
    ///         insert(batch.iter().filter_map(|record| record.value()).collect()).await?;
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// It returns when the consumer is [closed](crate::consumer::ConsumerHandle::close), at the
    /// [end](crate::consumer::ConsumerBuilder::stop_at_end), or at the first error of the handler or
    /// of the consumer. To go on after a handler's error, see [`with_retries`](Self::with_retries). A
    /// call must take less than `max.poll.interval.ms`, and a close waits for it for the
    /// [drain timeout](crate::consumer::ConsumerBuilder::drain_timeout).
    ///
    /// Dropping the future cancels the handler, and starts a close in the background.
    pub async fn for_each_batch<E: From<Error>>(
        self,
        limits: BatchLimits,
        handler: impl AsyncFnMut(Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        run::run(self, limits, None, handler).await
    }
}

impl<E: From<Error>> WithRetries<Consumer, E> {
    /// As [`Consumer::for_each_batch`]. A batch that fails comes again after the backoff, while other
    /// partitions go on. If it fails again it is split, until the record to blame comes alone. Only
    /// then do its attempts count.
    ///
    /// Dropping the future cancels the handler, and starts a close in the background.
    pub async fn for_each_batch(
        self,
        limits: BatchLimits,
        handler: impl AsyncFnMut(Batch) -> Result<(), E>,
    ) -> Result<(), E> {
        as_handler(run::run(self.inner, limits, Some(self.policy), handler)).await
    }
}
