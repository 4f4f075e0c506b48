//! Running a handler on many records at once.
//!
//! Up to `limit` workers live as long as the call. Each takes its next job from the `scheduler`,
//! which reads the partitions' streams and keeps the order through `lanes`.

mod lanes;
mod scheduler;
mod worker;

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use futures_util::StreamExt;
use tokio::task::JoinSet;

use self::scheduler::{Failure, Scheduler};
use crate::base::error::Error;
use crate::base::runtime::shut_down;
use crate::base::settings::require;
use crate::consumer::{Consumer, Order, OwnedRecord};

impl Consumer {
    /// Runs `handler` on every record, with up to `limit` at once as tasks on the caller's runtime.
    /// A record is acknowledged when its handler returns `Ok`.
    ///
    /// It returns when the consumer is [closed](crate::consumer::ConsumerHandle::close), at the
    /// [end](crate::consumer::ConsumerBuilder::stop_at_end), or at the first error of a handler or of the
    /// consumer. In each case the handlers that run get the
    /// [drain timeout](crate::consumer::ConsumerBuilder::drain_timeout) to finish, and the consumer commits
    /// and closes. A handler's panic is resumed after that. A record whose handler failed is not
    /// committed, nor is any after it in its partition.
    ///
    /// Dropping the future aborts the handlers, and starts a close in the background.
    ///
    /// ```no_run
    /// use ottla::consumer::Order;
    ///
    /// # async fn bill(_: Option<&[u8]>) -> ottla::Result<()> { Ok(()) }
    /// # async fn run(consumer: ottla::consumer::Consumer) -> ottla::Result<()> {
    /// consumer.for_each_concurrent(32, Order::Key, |it| async move { bill(it.value()).await }).await
    /// # }
    /// ```
    pub async fn for_each_concurrent<F, E>(
        self,
        limit: usize,
        order: Order,
        handler: impl Fn(OwnedRecord) -> F + Send + Sync + 'static,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let shared = self.shared.clone();
        require(limit > 0, || "for_each_concurrent needs a limit of at least 1".to_owned())?;
        require(shared.settings.auto_commit || shared.settings.group_id.is_none(), || {
            "for_each_concurrent commits by itself, so it needs enable.auto.commit=true".to_owned()
        })?;
        let scheduler = Arc::new(Scheduler::new(self.handle(), order, limit));
        let (mut workers, handler) = (JoinSet::new(), Arc::new(handler));
        // Dropped before the workers, so that their records are not given back to an open consumer.
        let mut partitions = self.into_partition_streams();
        let mut closed = pin!(shared.closed());
        loop {
            if let Some(id) = scheduler.dispatch() {
                workers.spawn(worker::run(id, scheduler.clone(), handler.clone()));
            }
            // The end of `stop_at_end` is not final while handlers run: a partition that is lost
            // meanwhile comes back with records to read.
            let next = poll_fn(|cx| match partitions.poll_next_unpin(cx) {
                Poll::Ready(Some(next)) => Poll::Ready(Some(next)),
                end if scheduler.is_over(end.is_ready()) => Poll::Ready(None),
                _ => Poll::Pending,
            });
            tokio::select! {
                biased;
                // A worker ends only with its runtime.
                Some(_) = workers.join_next() => {
                    scheduler.fail(Failure::Error(shut_down("handler").into()));
                    break;
                }
                next = next => match next {
                    Some(Ok(stream)) => scheduler.add(stream),
                    Some(Err(error)) => scheduler.fail(Failure::Error(error.into())),
                    None => break,
                },
                // The drain timeout has passed.
                _ = &mut closed => break,
                () = scheduler.changed() => {}
            }
        }
        workers.abort_all();
        let closed = shared.close(None).await;
        match scheduler.take_failure() {
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(panic)) => resume_unwind(panic),
            None => Ok(closed?),
        }
    }
}
