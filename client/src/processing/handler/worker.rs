//! One of the futures that run the handler.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::scheduler::{Done, Failure, Job, Scheduler};
use crate::base::error::Error;
use crate::consumer::{OwnedRecord, PartitionStream, StreamRecord};
use crate::processing::retry::{Attempts, Retrier, Step};

/// In order per partition, a worker keeps to one partition for about this long, or up to this many
/// records, and needs no lock meanwhile.
const TURN: Duration = Duration::from_millis(1);
const RECORDS_PER_TURN: u32 = 4096;

pub(super) async fn run<H, F, E>(id: usize, scheduler: Arc<Scheduler<E>>, handler: H)
where
    H: FnOnce(OwnedRecord) -> F + Clone,
    F: Future<Output = Result<(), E>>,
    E: From<Error>,
{
    let (mut done, mut last_pause) = (None, Instant::now());
    loop {
        let (job, has_called) = poll_fn(|cx| scheduler.next_job(id, done.take(), cx)).await;
        let mut start = Instant::now();
        // A handler that never waits must let other tasks run. Above all, tokio keeps a task that
        // this one has just woken for this thread, where no other thread can take it.
        if has_called || start - last_pause >= TURN {
            requeue().await;
            start = Instant::now();
            last_pause = start;
        }
        let Job { record, lane, stream, failed } = job;
        let (attempts, place) = failed.unzip();
        let (stream, retry) =
            take_turn(record, attempts, stream, start, &scheduler, &handler).await;
        done = Some(Done { lane: lane.map(|lane| (lane, start.elapsed())), stream, place, retry });
        consume_budget().await;
    }
}

/// Goes to the back of the runtime's queue. Unlike `yield_now`, it lets an idle thread take the task
/// at once.
async fn requeue() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Handles `record`, and then more from its `stream` if it was lent one. Returns that stream unless
/// it has ended, and the record that is to be tried again, if it stopped at one.
async fn take_turn<F: Future<Output = Result<(), E>>, E: From<Error>>(
    mut record: StreamRecord,
    mut attempts: Option<Attempts>,
    mut stream: Option<PartitionStream>,
    start: Instant,
    scheduler: &Scheduler<E>,
    handler: &(impl FnOnce(OwnedRecord) -> F + Clone),
) -> (Option<PartitionStream>, Option<(StreamRecord, Attempts, Instant)>) {
    let (mut count, mut is_over) = (0_u32, false);
    let shared = &scheduler.consumer.shared;
    let is_intercepted = !shared.settings.interceptors.0.is_empty();
    let failure = loop {
        // Interceptors and retries are boxed, which keeps the plain call's future small.
        let called = if is_intercepted {
            let scopes = || shared.on_process(|| std::iter::once(record.as_record()));
            let call = async { handler.clone()(record.to_owned_record()).await };
            AssertUnwindSafe(Box::pin(async { scopes().around(call).await })).catch_unwind().await
        } else {
            let call = async { handler.clone()(record.to_owned_record()).await };
            AssertUnwindSafe(call).catch_unwind().await
        };
        if let Err(failure) = Failure::of(called) {
            match Box::pin(settle(failure, &record, &mut attempts, scheduler)).await {
                Ok(None) => {}
                Ok(Some(due)) => {
                    return (stream, Some((record, attempts.unwrap_or_default(), due)));
                }
                Err(failure) => {
                    // Before the record is dropped, or a close could finish first and return `Ok`.
                    scheduler.fail(failure);
                    return (None, None);
                }
            }
        }
        record.ack();
        attempts = None;
        let Some(own) = stream.as_mut() else { return (None, None) };
        count += 1;
        // The quicker the handler has been, the more seldom the clock is read.
        let is_checked = count.is_power_of_two() || count.is_multiple_of(64);
        is_over |= count == RECORDS_PER_TURN || (is_checked && start.elapsed() >= TURN);
        // A stream that waited for its turn in the middle of a chunk would keep a whole reply alive.
        if let Some(next) = own.next_in_chunk() {
            record = next;
            continue;
        }
        if is_over {
            return (stream, None);
        }
        record = match own.next().now_or_never() {
            Some(Some(Ok(next))) => next,
            Some(Some(Err(error))) => break error,
            Some(None) => return (None, None),
            None => return (stream, None),
        };
    };
    scheduler.fail(Failure::Error(failure.into()));
    (None, None)
}

/// Hands an error to the policy, if there is one. That is the application's code too, and may panic.
async fn settle<E: From<Error>>(
    failure: Failure<E>,
    record: &StreamRecord,
    attempts: &mut Option<Attempts>,
    scheduler: &Scheduler<E>,
) -> Result<Option<Instant>, Failure<E>> {
    match (failure, &scheduler.retrier) {
        (Failure::Error(error), Some(retrier)) => {
            let recovery = recover(record, attempts.get_or_insert_default(), error, retrier);
            Failure::of(AssertUnwindSafe(recovery).catch_unwind().await)
        }
        (failure, _) => Err(failure),
    }
}

/// Follows the policy. Returns when to try the record again, unless it has been moved to a topic.
async fn recover<E: From<Error>>(
    record: &StreamRecord,
    attempts: &mut Attempts,
    error: E,
    retrier: &Retrier<E>,
) -> Result<Option<Instant>, E> {
    record.set_waiting(true);
    let due = match retrier.after_failure(record.as_record(), attempts, &error) {
        Step::Wait(due) => Some(due),
        // Its next owner will try it again, and may succeed.
        Step::Forward(_) if record.is_void() => Some(Instant::now()),
        Step::Forward(forward) => retrier.forward(forward).await?,
        Step::Fail => return Err(error),
    };
    record.set_waiting(due.is_some());
    Ok(due)
}
