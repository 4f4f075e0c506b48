//! Records as streams, each to be acknowledged.

use std::collections::VecDeque;
use std::fmt;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use ottla_codec::RecordView;

use super::handle::ConsumerHandle;
use super::poll::Consumer;
use super::record::{ConsumerRecord, Fields, accessors};
use super::shared::Shared;
use super::state::inbox::{Chunk, Mode, Part, Reason};
use super::state::position::Ownership;
use super::state::tally::Tally;
use crate::base::error::Result;
use crate::base::ids::TopicPartition;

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
        self.shared.mailbox.with(|inbox| inbox.start_streams(Mode::Stream));
        RecordStream { consumer: self, reader: Reader::default() }
    }

    /// Turns the consumer into a stream that yields a [`PartitionStream`] for each partition that
    /// it gains. Read each in a task of its own, and a slow partition delays no other.
    #[doc(alias = "split_partition_queue")]
    pub fn into_partition_streams(self) -> PartitionStreams {
        self.shared.mailbox.with(|inbox| inbox.start_streams(Mode::PartitionStreams));
        PartitionStreams { consumer: self, has_failed: false }
    }
}

/// All of a consumer's records. It ends when the consumer closes, after a fatal error, or at the
/// [end](super::ConsumerBuilder::stop_at_end). Dropping it starts a close in the background.
///
/// Its errors are those of [`Consumer::poll`]. Dropping a `next()` future loses nothing.
#[must_use]
pub struct RecordStream {
    consumer: Consumer,
    reader: Reader,
}

impl RecordStream {
    /// A handle to commit, seek, pause and close.
    pub fn handle(&self) -> ConsumerHandle {
        self.consumer.handle()
    }
}

impl Stream for RecordStream {
    type Item = Result<StreamRecord>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { consumer, reader } = self.get_mut();
        reader.poll_next(&consumer.shared, None, cx)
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
        let now = shared.runtime().now();
        let next = ready!(shared.mailbox.read(None, cx, |inbox| inbox.next_partition(now)));
        self.has_failed = next.as_ref().is_err_and(|error| error.is_fatal());
        let open = |(ownership, partition)| PartitionStream {
            shared,
            ownership,
            partition,
            reader: Reader::default(),
        };
        Poll::Ready(next.map(|found| found.map(open)).transpose())
    }
}

/// One partition's records, in order. It ends when the partition is revoked or lost, when the
/// consumer closes, or at the [end](super::ConsumerBuilder::stop_at_end).
///
/// If it is dropped before that, as when its task fails, [`PartitionStreams`] yields another for
/// the partition after `retry.backoff.max.ms`. That goes on from the first unfinished record.
#[must_use]
pub struct PartitionStream {
    shared: Arc<Shared>,
    ownership: Ownership,
    partition: TopicPartition,
    reader: Reader,
}

impl PartitionStream {
    /// The partition that it reads.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }
}

impl Stream for PartitionStream {
    type Item = Result<StreamRecord>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Self { shared, ownership, reader, .. } = self.get_mut();
        reader.poll_next(shared, Some(*ownership), cx)
    }
}

impl Drop for PartitionStream {
    fn drop(&mut self) {
        let chunk = self.reader.loan.as_ref().map(|loan| &loan.chunk);
        let now = self.shared.runtime().now();
        if self.shared.mailbox.with(|inbox| inbox.abandon(self.ownership, chunk, now)) {
            let partition = &self.partition;
            tracing::warn!("the stream of {partition} was dropped before its end, and is replaced");
        }
    }
}

/// Takes a chunk at a time from the inbox, and yields its records without a lock.
#[derive(Default)]
struct Reader {
    loan: Option<Arc<Loan>>,
    fields: VecDeque<Fields>,
    has_failed: bool,
}

struct Loan {
    chunk: Chunk,
    shared: Arc<Shared>,
}

impl Reader {
    #[inline]
    fn poll_next(
        &mut self,
        shared: &Arc<Shared>,
        partition: Option<Ownership>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<StreamRecord>>> {
        loop {
            if let (Some(fields), Some(loan)) = (self.fields.pop_front(), &self.loan)
                && let Some(index) = loan.chunk.tally.start()
            {
                let record = StreamRecord { loan: loan.clone(), fields, index, is_acked: false };
                return Poll::Ready(Some(Ok(record)));
            }
            match ready!(self.poll_refill(shared, partition, cx)) {
                Some(Ok(())) => {}
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
    }

    fn poll_refill(
        &mut self,
        shared: &Arc<Shared>,
        partition: Option<Ownership>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<()>>> {
        self.loan = None;
        self.fields.clear();
        if self.has_failed {
            return Poll::Ready(None);
        }
        // A stream that always has records must still let other tasks run.
        ready!(pin!(tokio::task::coop::consume_budget()).poll(cx));
        let now = shared.runtime().now();
        let next = ready!(shared.mailbox.read(partition, cx, |inbox| match partition {
            Some(ownership) => inbox.next_chunk_of(ownership, now),
            None => inbox.next_chunk(now),
        }));
        self.has_failed = next.as_ref().is_err_and(|error| error.is_fatal());
        Poll::Ready(next.transpose().map(|chunk| {
            let chunk = chunk?;
            self.fields.extend(chunk.part.records.iter().map(|view| Fields::of(&chunk.part, view)));
            self.loan = Some(Arc::new(Loan { chunk, shared: shared.clone() }));
            Ok(())
        }))
    }
}

/// A record from a stream. It can move to any task, and is committed only after it and all before
/// it in its partition are [acknowledged](Self::ack).
///
/// One that is dropped unacknowledged comes again, and so do those after it in its partition. One
/// that is held for `max.poll.interval.ms` makes the member leave its group.
#[must_use = "a record that is not acknowledged comes again"]
pub struct StreamRecord {
    loan: Arc<Loan>,
    fields: Fields,
    index: u32,
    is_acked: bool,
}

impl StreamRecord {
    accessors!('_);

    /// Marks the record as processed, in any order and from any task.
    ///
    /// Returns false if that no longer counts, because its partition has gone since, or has moved
    /// back to an earlier record. The record is then read again, by whoever owns the partition.
    #[inline]
    #[doc(alias = "acknowledge", alias = "store_offset")]
    pub fn ack(mut self) -> bool {
        self.is_acked = true;
        self.tally().acknowledge(self.index);
        !self.is_void()
    }

    /// The borrowed form, which also leads to an [owned](ConsumerRecord::into_owned) one.
    #[inline]
    pub fn as_record(&self) -> ConsumerRecord<'_> {
        let (part, view) = self.parts();
        ConsumerRecord::new(part, view)
    }

    #[inline]
    pub(super) fn tally(&self) -> &Tally {
        &self.loan.chunk.tally
    }

    #[inline]
    pub(super) fn is_void(&self) -> bool {
        self.tally().is_void(self.index)
    }

    #[inline]
    fn parts(&self) -> (&Part, RecordView<'_>) {
        let part = &self.loan.chunk.part;
        (part, self.fields.view(part))
    }
}

impl Drop for StreamRecord {
    #[inline]
    fn drop(&mut self) {
        if !self.is_acked {
            self.loan.give_back(self.index);
        }
        if self.tally().land() {
            let Loan { chunk: Chunk { share, .. }, shared } = &*self.loan;
            shared.mailbox.with(|inbox| inbox.finish(share.ownership, share.serial));
        }
    }
}

impl Loan {
    #[cold]
    fn give_back(&self, index: u32) {
        let reason = if std::thread::panicking() { Reason::Failed } else { Reason::Unmarked };
        let now = self.shared.runtime().now();
        self.shared.mailbox.with(|inbox| inbox.leave_streamed(&self.chunk, index, reason, now));
    }
}

impl fmt::Debug for StreamRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_record().describe("StreamRecord", f)
    }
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
        f.debug_tuple("PartitionStream").field(&self.partition).finish()
    }
}
