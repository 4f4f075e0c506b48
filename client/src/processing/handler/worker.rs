//! One of the tasks that run the handler.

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

/// In order per partition, a worker keeps to one partition for about this long, or up to this many
/// records, and needs no lock meanwhile.
const TURN: Duration = Duration::from_millis(1);
const RECORDS_PER_TURN: u32 = 4096;

pub(super) async fn run<H, F, E>(id: usize, scheduler: Arc<Scheduler<E>>, handler: Arc<H>)
where
    H: Fn(OwnedRecord) -> F,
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
        let Job { record, lane, stream } = job;
        let stream = take_turn(record, stream, start, &scheduler, &*handler).await;
        done = Some(Done { lane: lane.map(|lane| (lane, start.elapsed())), stream });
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
/// it has ended.
async fn take_turn<F: Future<Output = Result<(), E>>, E: From<Error>>(
    mut record: StreamRecord,
    mut stream: Option<PartitionStream>,
    start: Instant,
    scheduler: &Scheduler<E>,
    handler: &impl Fn(OwnedRecord) -> F,
) -> Option<PartitionStream> {
    let (mut count, mut is_over) = (0_u32, false);
    let failure = loop {
        let work = AssertUnwindSafe(async { handler(record.to_owned_record()).await });
        let failure = match work.catch_unwind().await {
            Ok(result) => result.err().map(Failure::Error),
            Err(panic) => Some(Failure::Panic(panic)),
        };
        if let Some(failure) = failure {
            // Before the record is dropped. Otherwise a close could finish first, and return `Ok`.
            scheduler.fail(failure);
            return None;
        }
        record.ack();
        let own = stream.as_mut()?;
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
            return stream;
        }
        record = match own.next().now_or_never() {
            Some(Some(Ok(next))) => next,
            Some(Some(Err(error))) => break error,
            Some(None) => return None,
            None => return stream,
        };
    };
    scheduler.fail(Failure::Error(failure.into()));
    None
}
