//! Running a handler on many records at once.

use std::fmt;
use std::future::poll_fn;
use std::iter::successors;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tokio::task::JoinSet;

use super::consumer::ShareConsumer;
use super::stream::LockedRecord;
use crate::base::error::{BoxError, Result};
use crate::base::runtime::shut_down;
use crate::base::settings::require;
use crate::base::stall::as_handler;
use crate::fetch::record::OwnedRecord;
use crate::share::shared::Shared;

/// Why a [handler](ShareConsumer::for_each_concurrent) has not processed its record. `?` makes one of
/// any error, and that has the record released.
pub struct Failure {
    cause: BoxError,
    rejects: bool,
}

impl Failure {
    /// The record is to be tried again, by any member.
    pub fn release(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), rejects: false }
    }

    /// No other try can do better, so the record is not to come again.
    pub fn reject(cause: impl Into<BoxError>) -> Self {
        Self { cause: cause.into(), rejects: true }
    }

    /// Whether it was made by [`reject`](Self::reject).
    pub fn is_rejection(&self) -> bool {
        self.rejects
    }
}

impl<E: Into<BoxError>> From<E> for Failure {
    fn from(cause: E) -> Self {
        Self::release(cause)
    }
}

/// The error, with its causes.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.cause.to_string();
        for cause in successors(self.cause.source(), |it| it.source()).map(ToString::to_string) {
            // Some errors show their causes themselves.
            if !text.contains(&cause) {
                text = format!("{text}: {cause}");
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple(if self.rejects { "Reject" } else { "Release" }).field(&self.cause).finish()
    }
}

impl ShareConsumer {
    /// Runs `handler` on every record, with up to `limit` at once as tasks on the caller's runtime.
    /// `Ok` accepts the record. An error releases it after the
    /// [backoff](crate::share::ShareConsumerBuilder::release_backoff), or [rejects](Failure::reject)
    /// it, and is logged. Each call is made on a clone of the closure.
    ///
    /// ```no_run
    /// use ottla::share::Failure;
    ///
    /// # async fn mail(_: &str) -> std::io::Result<()> { Ok(()) }
    /// # async fn run(consumer: ottla::share::ShareConsumer) -> ottla::Result<()> {
    /// consumer
    ///     .for_each_concurrent(16, async move |job| {
    ///         let address = str::from_utf8(job.value().unwrap_or_default()).map_err(Failure::reject)?;
    ///         mail(address).await?;
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// It returns when the consumer is [closed](crate::share::ShareHandle::close), or at its first
    /// error. The handlers that run get the
    /// [drain timeout](crate::share::ShareConsumerBuilder::drain_timeout) to finish. A handler's panic
    /// releases its record and closes the consumer, and is then resumed.
    ///
    /// Dropping the future aborts the handlers, releases their records, and starts a close in the
    /// background.
    pub async fn for_each_concurrent<F>(
        self,
        limit: usize,
        handler: impl FnOnce(OwnedRecord) -> F + Clone + Send + Sync + 'static,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        require(limit > 0, || "a concurrent handler needs a limit of at least 1".to_owned())?;
        let shared = self.shared.clone();
        shared.has_handler.store(true, Relaxed);
        let (mut tasks, mut stream) = (JoinSet::new(), self.into_stream());
        let (mut closed, mut is_reading) = (pin!(shared.closed()), true);
        let (mut result, mut panic) = (Ok(()), None);
        while is_reading || !tasks.is_empty() {
            let free = limit - tasks.len();
            tokio::select! {
                biased;
                Some(ended) = tasks.join_next() => match ended.map_err(|it| it.try_into_panic()) {
                    Ok(()) => continue,
                    Err(Ok(payload)) => panic = panic.or(Some(payload)),
                    Err(Err(_)) => result = result.and(Err(shut_down("handler"))),
                },
                next = poll_fn(|cx| stream.poll_for(free, cx)), if is_reading && free > 0 => match next {
                    Some(Ok(record)) => {
                        tasks.spawn(as_handler(handle(record, handler.clone(), shared.clone())));
                        continue;
                    }
                    Some(Err(error)) => result = Err(error),
                    None => {}
                },
                // The drain timeout has passed.
                _ = &mut closed => break,
            }
            is_reading = false;
            shared.start_close(None);
        }
        drop(tasks);
        let closed = shared.close(None).await;
        panic.map_or(result.and(closed), |payload| resume_unwind(payload))
    }
}

async fn handle<F>(
    record: LockedRecord,
    handler: impl FnOnce(OwnedRecord) -> F,
    shared: Arc<Shared>,
) where
    F: Future<Output = Result<(), Failure>>,
{
    let (settings, runtime) = (&shared.settings, shared.runtime());
    let scopes = settings
        .interceptors
        .on_process(|| std::iter::once(record.as_record()), || shared.reader());
    let Err(failure) = scopes.around(async { handler(OwnedRecord::clone(&record)).await }).await
    else {
        return record.accept();
    };
    let (partition, offset, delivery) =
        (record.topic_partition(), record.offset(), record.delivery_count());
    let cause = failure.to_string();
    if failure.rejects {
        tracing::warn!(%partition, offset, delivery, ?cause, "the handler has rejected a record");
        return record.reject();
    }
    tracing::warn!(%partition, offset, delivery, ?cause, "the handler failed, so its record comes again unless that was its last delivery");
    let due = runtime.now() + settings.release_backoff.without_jitter(delivery.into());
    // Boxed, so that each task does not carry the room for it.
    Box::pin(runtime.until(due, shared.watch(|state| state.closing))).await;
}

#[test]
fn a_failure_shows_each_cause_once() {
    #[derive(Debug)]
    struct Sending(&'static str, std::io::Error);
    impl fmt::Display for Sending {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str(self.0)
        }
    }
    impl std::error::Error for Sending {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&self.1)
        }
    }
    for text in ["sending mail", "sending mail: refused"] {
        let failure = Failure::from(Sending(text, std::io::Error::other("refused")));
        assert_eq!(failure.to_string(), "sending mail: refused");
    }
}
