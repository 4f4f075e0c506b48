//! Records as streams, each to be acknowledged.

use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::consumer::Consumer;
use super::handle::ConsumerHandle;
use super::stream_record::{Lender, StreamRecord};
use crate::base::error::Result;
use crate::base::ids::TopicPartition;
use crate::consumer::shared::{Partition, Shared};
use crate::consumer::types::Mode;

impl Consumer {
    /// Turns the consumer into one stream of all its partitions' records.
    ///
    /// ```no_run
    /// use futures_util::TryStreamExt;
    ///
    /// # async fn run(consumer: ottla::consumer::Consumer) -> ottla::Result<()> {
    /// let mut records = consumer.into_stream();
    /// while let Some(record) = records.try_next().await? {
    ///     println!("{:?}", record.value());
    ///     record.ack();
    /// }
    /// records.handle().close().await
    /// # }
    /// ```
    pub fn into_stream(self) -> RecordStream {
        self.shared.with(|assignment| assignment.start_streams(Mode::Stream));
        RecordStream { consumer: self, lender: Lender::new(), has_failed: false }
    }

    /// Turns the consumer into a stream that yields a [`PartitionStream`] for each partition that
    /// it gains. Read each in a task of its own, and a slow partition delays no other, as long as the
    /// [budget](crate::consumer::ConsumerBuilder::prefetch_max_bytes) has room for a batch of each.
    #[doc(alias = "split_partition_queue")]
    pub fn into_partition_streams(self) -> PartitionStreams {
        self.shared.with(|assignment| assignment.start_streams(Mode::PartitionStreams));
        PartitionStreams { consumer: self, has_failed: false }
    }
}

/// All of a consumer's records. It ends when the consumer closes, after a fatal error, or at the
/// [end](crate::consumer::ConsumerBuilder::stop_at_end). Dropping it starts a close in the background.
///
/// Its errors are those of [`Consumer::poll`]. Dropping a `next()` future loses nothing.
#[must_use]
pub struct RecordStream {
    consumer: Consumer,
    lender: Lender,
    has_failed: bool,
}

impl RecordStream {
    /// A handle to commit, seek, pause and close.
    pub fn handle(&self) -> ConsumerHandle {
        self.consumer.handle()
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<()>>> {
        let shared = &self.consumer.shared;
        let now = shared.runtime().now();
        let size = self.lender.prepare(now);
        if self.has_failed {
            return Poll::Ready(None);
        }
        ready!(let_others_run(cx));
        let Some(next) = shared.with(|it| it.next_chunk(size, now, cx.waker())) else {
            return Poll::Pending;
        };
        self.has_failed = next.as_ref().is_err_and(|error| error.is_fatal());
        let lend = |(partition, chunk)| self.lender.lend(chunk, partition, shared, now);
        Poll::Ready(next.map(|found| found.map(lend)).transpose())
    }
}

impl Stream for RecordStream {
    type Item = Result<StreamRecord>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        poll_record(self.get_mut(), |it| &mut it.lender, Self::poll_chunk, cx)
    }
}

/// A stream for each partition that a consumer gains. It ends as a [`RecordStream`] does.
///
/// Its errors are those that belong to no partition. Dropping it starts a close in the background,
/// which ends all the partitions' streams.
#[must_use]
pub struct PartitionStreams {
    consumer: Consumer,
    has_failed: bool,
}

impl PartitionStreams {
    /// A handle to commit, seek, pause and close.
    pub fn handle(&self) -> ConsumerHandle {
        self.consumer.handle()
    }
}

impl Stream for PartitionStreams {
    type Item = Result<PartitionStream>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.has_failed {
            return Poll::Ready(None);
        }
        let shared = self.consumer.shared.clone();
        let Some(next) = shared.with(|it| it.next_partition(cx.waker())) else {
            return Poll::Pending;
        };
        self.has_failed = next.as_ref().is_err_and(|error| error.is_fatal());
        let open = |partition| PartitionStream { shared, partition, lender: Lender::new() };
        Poll::Ready(next.map(|found| found.map(open)).transpose())
    }
}

/// One partition's records, in order. It ends when the partition is revoked or lost, when the
/// consumer closes, or at the [end](crate::consumer::ConsumerBuilder::stop_at_end).
///
/// If it is dropped before that, as when its task fails, [`PartitionStreams`] yields another for
/// the partition after `retry.backoff.max.ms`. That goes on from the first unfinished record.
#[must_use]
pub struct PartitionStream {
    shared: Arc<Shared>,
    partition: Arc<Partition>,
    lender: Lender,
}

impl PartitionStream {
    /// The partition that it reads.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition.name
    }

    /// Whether it has taken records from its partition that it has yet to yield.
    pub(crate) fn is_in_chunk(&self) -> bool {
        self.lender.chunk().is_some()
    }

    /// The next of those.
    #[inline]
    pub(crate) fn next_in_chunk(&mut self) -> Option<StreamRecord> {
        self.lender.next()
    }

    /// It takes only its own partition's lock, so streams on many cores never meet.
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<Result<()>>> {
        let Self { shared, partition, lender } = self;
        let (now, signals) = (shared.runtime().now(), &shared.signals);
        let size = lender.prepare(now);
        ready!(let_others_run(cx));
        let next = ready!(partition.read(cx.waker(), |queue| {
            if queue.end_stream() {
                return Some(None);
            }
            let taken =
                signals.holds_lease(now).then(|| queue.take_chunk(size, &signals.budget, now));
            taken?.transpose().map(Some)
        }));
        let lend = |chunk| lender.lend(chunk, partition.clone(), shared, now);
        Poll::Ready(next.map(|chunk| chunk.map(lend)))
    }
}

impl Stream for PartitionStream {
    type Item = Result<StreamRecord>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        poll_record(self.get_mut(), |it| &mut it.lender, Self::poll_chunk, cx)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        let (now, budget) = (self.shared.runtime().now(), &self.shared.signals.budget);
        if self.partition.with(|queue| queue.drop_stream(self.lender.chunk(), budget, now)) {
            let partition = &self.partition.name;
            tracing::warn!("the stream of {partition} was dropped before its end, and is replaced");
        }
    }
}

/// Yields the stream's next record, and has it take a chunk whenever it has none left.
#[inline]
fn poll_record<S>(
    stream: &mut S,
    lender: impl Fn(&mut S) -> &mut Lender,
    poll_chunk: impl Fn(&mut S, &mut Context<'_>) -> Poll<Option<Result<()>>>,
    cx: &mut Context<'_>,
) -> Poll<Option<Result<StreamRecord>>> {
    loop {
        if let Some(record) = lender(stream).next() {
            return Poll::Ready(Some(Ok(record)));
        }
        match ready!(poll_chunk(stream, cx)) {
            Some(Ok(())) => {}
            Some(Err(error)) => return Poll::Ready(Some(Err(error))),
            None => return Poll::Ready(None),
        }
    }
}

/// A stream that always has records must still let other tasks run.
fn let_others_run(cx: &mut Context<'_>) -> Poll<()> {
    pin!(tokio::task::coop::consume_budget()).poll(cx)
}

impl fmt::Debug for RecordStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RecordStream").field(&self.consumer).finish()
    }
}

impl fmt::Debug for PartitionStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionStreams").field(&self.consumer).finish()
    }
}

impl fmt::Debug for PartitionStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("PartitionStream").field(&self.partition.name).finish()
    }
}
