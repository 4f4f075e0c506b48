//! Running a handler on many records at once.

use std::any::Any;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{FuturesUnordered, StreamFuture};
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::poll::Consumer;
use super::record::OwnedRecord;
use super::stream::{PartitionStream, StreamRecord};
use crate::base::error::Error;
use crate::base::ids::TopicPartition;
use crate::base::runtime::shut_down;
use crate::base::settings::require;

/// How many of a partition's records may wait for their keys, for each handler that may run. More
/// would find more keys to work on, but they all have to be drained at a revocation.
const WAITING_PER_HANDLER: usize = 4;
/// In order per partition, a task goes on to the next records for about this long, or up to this
/// many. A task for each record would cost far more than a quick handler does.
const TURN: Duration = Duration::from_millis(1);
const RECORDS_PER_TURN: u32 = 4096;

/// Which records [`Consumer::for_each_concurrent`] handles one after another, in offset order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Those of one partition.
    Partition,
    /// Those of one partition that have the same key. All null keys count as one.
    Key,
    /// None.
    Unordered,
}

impl Consumer {
    /// Runs `handler` on every record, with up to `limit` at once as tasks on the caller's runtime.
    /// A record is acknowledged when its handler returns `Ok`.
    ///
    /// It returns when the consumer is [closed](super::ConsumerHandle::close), at the
    /// [end](super::ConsumerBuilder::stop_at_end), or at the first error of a handler or of the
    /// consumer. In each case the handlers that run get the
    /// [drain timeout](super::ConsumerBuilder::drain_timeout) to finish, and the consumer commits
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
        let mut partitions = self.into_partition_streams();
        let mut pool = Pool {
            handler: Arc::new(handler),
            order,
            max_waiting: limit.saturating_mul(WAITING_PER_HANDLER),
            running: JoinSet::new(),
            readable: FuturesUnordered::new(),
            partitions: BTreeMap::new(),
        };
        let (mut failure, mut has_ended) = (None, false);
        let mut closed = pin!(shared.closed());
        while !(pool.running.is_empty()
            && (failure.is_some() || has_ended && pool.readable.is_empty()))
        {
            let goes_on = failure.is_none();
            let result = tokio::select! {
                biased;
                Some(ended) = pool.running.join_next() => match ended {
                    Ok(Turn { lane, stream, outcome }) => {
                        pool.readable.extend(stream.map(StreamExt::into_future));
                        if outcome.is_err() {
                            shared.start_close(None);
                        } else if goes_on {
                            pool.finish(lane);
                        }
                        outcome.map_err(|(failure, _)| failure)
                    }
                    Err(_) => Err(Failure::Error(shut_down("handler").into())),
                },
                next = partitions.next(), if goes_on && !has_ended => {
                    has_ended = next.is_none();
                    let added = next.transpose().map_err(|error| Failure::Error(error.into()));
                    added.map(|stream| pool.readable.extend(stream.map(StreamExt::into_future)))
                }
                Some((next, stream)) = pool.readable.next(), if goes_on && pool.running.len() < limit => {
                    match next {
                        Some(Ok(record)) => {
                            pool.admit(record, stream);
                            Ok(())
                        }
                        Some(Err(error)) => {
                            shared.start_close(None);
                            Err(Failure::Error(error.into()))
                        }
                        None => Ok(()),
                    }
                }
                // The drain timeout has passed.
                _ = &mut closed => break,
            };
            if let Err(first) = result {
                failure.get_or_insert(first);
                shared.start_close(None);
                pool.partitions.clear();
            }
        }
        pool.running.abort_all();
        let closed = shared.close(None).await;
        match failure {
            Some(Failure::Error(error)) => Err(error),
            Some(Failure::Panic(panic)) => resume_unwind(panic),
            None => Ok(closed?),
        }
    }
}

enum Failure<E> {
    Error(E),
    Panic(Box<dyn Any + Send>),
}

/// How a task ended.
struct Turn<E> {
    lane: Lane,
    /// The stream that it was lent, unless that has ended.
    stream: Option<PartitionStream>,
    /// A failed record stays in flight until its failure is seen, so no close can hide that.
    outcome: Result<(), (Failure<E>, Option<StreamRecord>)>,
}

/// Records that are handled one after another. It outlives an ownership, so a partition that comes
/// back waits for a handler that is still running.
type Lane = Option<(TopicPartition, Option<Bytes>)>;

struct Pool<H, E> {
    handler: Arc<H>,
    order: Order,
    max_waiting: usize,
    running: JoinSet<Turn<E>>,
    /// The streams that may be read from, which take turns.
    readable: FuturesUnordered<StreamFuture<PartitionStream>>,
    /// Those that have a handler running.
    partitions: BTreeMap<TopicPartition, Busy>,
}

#[derive(Default)]
struct Busy {
    /// For each key with a running handler, the records that wait for it.
    lanes: BTreeMap<Option<Bytes>, VecDeque<StreamRecord>>,
    waiting: usize,
    highest_started: i64,
    /// Its streams that have been read far enough.
    parked: Vec<PartitionStream>,
}

impl<H, F, E> Pool<H, E>
where
    H: Fn(OwnedRecord) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: From<Error> + Send + 'static,
{
    fn admit(&mut self, record: StreamRecord, stream: PartitionStream) {
        if self.order == Order::Unordered {
            self.readable.push(stream.into_future());
            return self.start(None, record, None);
        }
        let partition = stream.topic_partition().clone();
        let key = if self.order == Order::Key { record.key_bytes() } else { None };
        let busy = self.partitions.entry(partition.clone()).or_default();
        let startable = match busy.lanes.entry(key.clone()) {
            Entry::Occupied(lane) => {
                lane.into_mut().push_back(record);
                busy.waiting += 1;
                None
            }
            Entry::Vacant(lane) => {
                lane.insert(VecDeque::new());
                busy.highest_started = record.offset();
                Some(record)
            }
        };
        if self.order == Order::Partition
            && let Some(record) = startable
        {
            return self.start(Some((partition, key)), record, Some(stream));
        }
        match self.order == Order::Partition || busy.waiting >= self.max_waiting {
            true => busy.parked.push(stream),
            false => self.readable.push(stream.into_future()),
        }
        if let Some(record) = startable {
            self.start(Some((partition, key)), record, None);
        }
    }

    /// The lane's next record takes over the handler's place, so it waits only for its own key.
    fn finish(&mut self, lane: Lane) {
        let Some((partition, key)) = &lane else { return };
        let Some(busy) = self.partitions.get_mut(partition) else { return };
        let next = loop {
            let Some(record) = busy.lanes.get_mut(key).and_then(VecDeque::pop_front) else {
                busy.lanes.remove(key);
                break None;
            };
            busy.waiting -= 1;
            // A partition that is going needs only the gaps filled for a commit to cover all work.
            let is_surplus = record.tally().is_stopped() && record.offset() > busy.highest_started;
            if !is_surplus && !record.is_void() {
                busy.highest_started = busy.highest_started.max(record.offset());
                break Some(record);
            }
        };
        if busy.lanes.is_empty() || (self.order == Order::Key && busy.waiting < self.max_waiting) {
            self.readable.extend(busy.parked.drain(..).map(StreamExt::into_future));
        }
        if busy.lanes.is_empty() {
            self.partitions.remove(partition);
        }
        if let Some(record) = next {
            self.start(lane, record, None);
        }
    }

    fn start(&mut self, lane: Lane, mut record: StreamRecord, mut stream: Option<PartitionStream>) {
        let handler = self.handler.clone();
        self.running.spawn(async move {
            let (end, mut count) = (Instant::now() + TURN, 0_u32);
            let outcome = loop {
                let work =
                    AssertUnwindSafe(async { handler(record.as_record().into_owned()).await });
                match work.catch_unwind().await {
                    Ok(Ok(())) => _ = record.ack(),
                    Ok(Err(error)) => break Err((Failure::Error(error), Some(record))),
                    Err(panic) => break Err((Failure::Panic(panic), Some(record))),
                }
                count += 1;
                // The quicker the handler has been, the more seldom the clock is read.
                let is_checked = count.is_power_of_two() || count.is_multiple_of(64);
                if count == RECORDS_PER_TURN || (is_checked && Instant::now() >= end) {
                    break Ok(());
                }
                record = match stream.as_mut().and_then(|stream| stream.next().now_or_never()) {
                    Some(Some(Ok(next))) => next,
                    Some(Some(Err(error))) => break Err((Failure::Error(error.into()), None)),
                    Some(None) => return Turn { lane, stream: None, outcome: Ok(()) },
                    None => break Ok(()),
                };
            };
            Turn { lane, stream, outcome }
        });
    }
}
