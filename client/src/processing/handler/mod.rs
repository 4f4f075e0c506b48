//! Running a handler on many records at once.
//!
//! Up to `limit` workers live as long as the call. Each takes its next job from the `scheduler`,
//! which reads the partitions' streams and keeps the order through `lanes`. A job that is to be tried
//! again waits in `delays`, and holds no worker meanwhile.

mod delays;
mod lanes;
mod scheduler;
mod worker;

use std::future::poll_fn;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::task::JoinSet;

use self::scheduler::{Failure, Scheduler};
use super::retry::{Retrier, RetryPolicy, WithRetries, unless_closed};
use super::start_handler;
use crate::base::error::Error;
use crate::base::runtime::shut_down;
use crate::base::settings::require;
use crate::base::stall::as_handler;
use crate::consumer::{Consumer, Order, OwnedRecord};

impl Consumer {
    /// Runs `handler` on every record, with up to `limit` at once as tasks on the caller's runtime.
    /// A record is acknowledged when its handler returns `Ok`.
    ///
    /// ```no_run
    /// use ottla::Record;
    /// use ottla::consumer::Order;
    ///
    /// # async fn run(consumer: ottla::consumer::Consumer, producer: ottla::producer::Producer) -> ottla::Result<()> {
    /// consumer
    ///     .for_each_concurrent(32, Order::Key, async move |order| {
    ///         producer.send_and_wait(Record::to("bills").nullable_value(order.value())).await?;
    ///         Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// Each call is made on a clone of the closure, so keep in an `Arc` whatever is large or is to
    /// change. To borrow it instead, see [`for_each_scoped`](Self::for_each_scoped).
    ///
    /// It returns when the consumer is [closed](crate::consumer::ConsumerHandle::close), at the
    /// [end](crate::consumer::ConsumerBuilder::stop_at_end), or at the first error of a handler or of the
    /// consumer. In each case the handlers that run get the
    /// [drain timeout](crate::consumer::ConsumerBuilder::drain_timeout) to finish, and the consumer commits
    /// and closes. A handler's panic is resumed after that. A record whose handler failed is not
    /// committed, nor is any after it in its partition. To go on instead, see
    /// [`with_retries`](Self::with_retries).
    ///
    /// Dropping the future aborts the handlers, and starts a close in the background.
    pub async fn for_each_concurrent<F, E>(
        self,
        limit: usize,
        order: Order,
        handler: impl FnOnce(OwnedRecord) -> F + Clone + Send + Sync + 'static,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: From<Error> + Send + 'static,
    {
        let worker = |id, scheduler| worker::run(id, scheduler, handler.clone());
        run(self, limit, order, None, JoinSet::new(), worker).await
    }

    /// Like [`for_each_concurrent`](Self::for_each_concurrent), but the handlers take turns within this
    /// future. So they may borrow from around the call, such as from `&self`, and they use one thread.
    ///
    /// Dropping the future cancels the handlers, and starts a close in the background.
    pub async fn for_each_scoped<F, E>(
        self,
        limit: usize,
        order: Order,
        handler: impl FnOnce(OwnedRecord) -> F + Clone,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
        E: From<Error>,
    {
        let worker = |id, scheduler| worker::run(id, scheduler, handler.clone());
        run(self, limit, order, None, FuturesUnordered::new(), worker).await
    }
}

impl<E: From<Error>> WithRetries<Consumer, E> {
    /// As [`Consumer::for_each_concurrent`]. A record that waits for its next attempt holds up only
    /// those that `order` puts behind it, and does not count against `limit`.
    ///
    /// Dropping the future aborts the handlers, and starts a close in the background.
    pub async fn for_each_concurrent<F>(
        self,
        limit: usize,
        order: Order,
        handler: impl FnOnce(OwnedRecord) -> F + Clone + Send + Sync + 'static,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Send + 'static,
    {
        let worker = |id, scheduler| as_handler(worker::run(id, scheduler, handler.clone()));
        run(self.inner, limit, order, Some(self.policy), JoinSet::new(), worker).await
    }

    /// As [`Consumer::for_each_scoped`], with waits as in
    /// [`for_each_concurrent`](Self::for_each_concurrent).
    ///
    /// Dropping the future cancels the handlers, and starts a close in the background.
    pub async fn for_each_scoped<F>(
        self,
        limit: usize,
        order: Order,
        handler: impl FnOnce(OwnedRecord) -> F + Clone,
    ) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        let worker = |id, scheduler| as_handler(worker::run(id, scheduler, handler.clone()));
        run(self.inner, limit, order, Some(self.policy), FuturesUnordered::new(), worker).await
    }
}

/// Where workers run. Dropping it ends them.
trait Workers<W> {
    fn start(&mut self, worker: W);

    /// Ready if one has ended, which it does only with its runtime.
    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()>;
}

impl<W: Future<Output = ()>> Workers<W> for FuturesUnordered<W> {
    fn start(&mut self, worker: W) {
        self.push(worker);
    }

    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Poll::Ready(Some(())) = self.poll_next_unpin(cx) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl<W: Future<Output = ()> + Send + 'static> Workers<W> for JoinSet<()> {
    fn start(&mut self, worker: W) {
        self.spawn(worker);
    }

    fn poll_end(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Poll::Ready(Some(_)) = self.poll_join_next(cx) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

async fn run<W, E: From<Error>>(
    consumer: Consumer,
    limit: usize,
    order: Order,
    policy: Option<RetryPolicy<E>>,
    mut workers: impl Workers<W>,
    new_worker: impl Fn(usize, Arc<Scheduler<E>>) -> W,
) -> Result<(), E> {
    let (handle, shared) = (consumer.handle(), consumer.shared.clone());
    require(limit > 0, || "a concurrent handler needs a limit of at least 1".to_owned())?;
    start_handler(&handle, "a concurrent handler")?;
    // Dropped before the workers, so that their records are not given back to an open consumer.
    let mut partitions = consumer.into_partition_streams();
    let retrier = match policy {
        Some(policy) => unless_closed(Retrier::start(policy, handle.clone()).await)?,
        None => None,
    };
    let has_retries = retrier.is_some();
    let scheduler = Arc::new(Scheduler::new(handle, order, limit, retrier));
    let mut closed = pin!(shared.closed());
    let mut delays = pin!(scheduler.serve_delays());
    loop {
        if let Some(id) = scheduler.dispatch() {
            workers.start(new_worker(id, scheduler.clone()));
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
            // Before the workers, which may use up tokio's budget for the task and so hide a timer.
            () = &mut delays, if has_retries => {}
            () = poll_fn(|cx| workers.poll_end(cx)) => {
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
    drop((partitions, workers));
    let closed = shared.close(None).await;
    match scheduler.take_failure() {
        Some(Failure::Error(error)) => Err(error),
        Some(Failure::Panic(panic)) => resume_unwind(panic),
        None => Ok(closed?),
    }
}
