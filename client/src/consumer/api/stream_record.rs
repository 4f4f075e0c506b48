//! A stream's record, and the chunk that it is lent from.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::RecordView;
use tokio::time::Instant;

use crate::consumer::partition_queue::{Chunk, ChunkSize, PartitionQueue, Reason, Tally};
use crate::consumer::shared::{Partition, Shared};
use crate::fetch::record::{ConsumerRecord, Fields, OwnedRecord, Part, accessors};
use crate::fetch::typed::DeserializeError;
use crate::serialize::{Deserializer, TypedTopic};

/// A reader that takes longer than this over a chunk gets smaller ones.
const SLOW_CHUNK: Duration = Duration::from_millis(10);

/// Yields the records of one chunk after another, without a lock.
pub(super) struct Lender {
    loan: Option<Arc<Loan>>,
    /// Of the loan's records that have not been yielded.
    fields: VecDeque<Fields>,
    size: usize,
    lent_at: Option<Instant>,
}

struct Loan {
    chunk: Chunk,
    partition: Arc<Partition>,
    shared: Arc<Shared>,
}

impl Lender {
    pub(super) fn new() -> Self {
        Self { loan: None, fields: VecDeque::new(), size: 1, lent_at: None }
    }

    /// `None` if the chunk is used up, or its partition has stopped or moved.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<StreamRecord> {
        let fields = self.fields.pop_front()?;
        // The last record takes the loan along, so that a stream which is read no further holds none.
        let loan = if self.fields.is_empty() { self.loan.take() } else { self.loan.clone() }?;
        let Some(index) = loan.chunk.tally.start() else {
            self.end_loan();
            return None;
        };
        Some(StreamRecord { loan, fields, index, is_acked: false })
    }

    /// The chunk that it is in the middle of.
    pub(super) fn chunk(&self) -> Option<&Chunk> {
        self.loan.as_ref().map(|loan| &loan.chunk)
    }

    /// Lets go of the last chunk, and says how large the next should be.
    pub(super) fn prepare(&mut self, now: Instant) -> ChunkSize {
        self.end_loan();
        if let Some(took) = self.lent_at.take().map(|since| now - since) {
            self.size = match took > SLOW_CHUNK {
                true => (self.size as f64 * SLOW_CHUNK.div_duration_f64(took)) as usize,
                false => self.size * 2,
            };
            self.size = self.size.clamp(1, Tally::MAX_RECORDS);
        }
        ChunkSize(self.size)
    }

    pub(super) fn lend(
        &mut self,
        chunk: Chunk,
        partition: Arc<Partition>,
        shared: &Arc<Shared>,
        now: Instant,
    ) {
        self.fields.extend(chunk.part.records.iter().map(|view| Fields::of(&chunk.part, view)));
        let loan = self.loan.insert(Arc::new(Loan { chunk, partition, shared: shared.clone() }));
        self.lent_at = Some(now);
        // Last, so that a panic loses no record.
        shared.on_consume(std::slice::from_ref(&loan.chunk.part));
    }

    fn end_loan(&mut self) {
        self.loan = None;
        self.fields.clear();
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

    /// See [`ConsumerRecord::deserialize`]. To go on past a failure, [`ack`](Self::ack) the record.
    #[inline]
    pub fn deserialize<K: Deserializer, V: Deserializer>(
        &self,
        topic: &TypedTopic<K, V>,
    ) -> Result<(K::Output<'_>, V::Output<'_>), DeserializeError> {
        self.as_record().deserialize(topic)
    }

    /// See [`ConsumerRecord::deserialize_async`]. Dropping the future is harmless.
    #[inline]
    pub async fn deserialize_async<K: Deserializer, V: Deserializer>(
        &self,
        topic: &TypedTopic<K, V>,
    ) -> Result<(K::Output<'_>, V::Output<'_>), DeserializeError> {
        self.as_record().deserialize_async(topic).await
    }

    #[inline]
    pub(crate) fn to_owned_record(&self) -> OwnedRecord {
        OwnedRecord::of(self.loan.chunk.part.clone(), self.fields.clone())
    }

    /// Whether a further attempt on it would be in vain, or would hold up a revocation or a close.
    pub(crate) fn is_given_up(&self) -> bool {
        self.is_void() || self.loan.partition.look(PartitionQueue::is_stopped)
    }

    /// While it waits for a retry, the poll clock does not run on it.
    pub(crate) fn set_waiting(&self, is_waiting: bool) {
        self.loan.partition.with(|queue| queue.set_waiting(self.offset(), is_waiting));
    }

    /// Whether its partition is being given up, so that no later record of it will come.
    pub(crate) fn is_stopped(&self) -> bool {
        self.tally().is_stopped()
    }

    #[inline]
    fn tally(&self) -> &Tally {
        &self.loan.chunk.tally
    }

    /// Whether it is going to be read again, whatever is done with it.
    #[inline]
    pub(crate) fn is_void(&self) -> bool {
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
            let Loan { chunk, partition, .. } = &*self.loan;
            partition.with(|queue| queue.finish(chunk.handout.serial));
        }
    }
}

impl Loan {
    #[cold]
    fn give_back(&self, index: u32) {
        let reason = if std::thread::panicking() { Reason::Failed } else { Reason::Unmarked };
        let now = self.shared.runtime().now();
        let Self { chunk, partition, shared } = self;
        let budget = &shared.signals.budget;
        if let Some(repeat) = partition.with(|it| it.take_back_streamed(chunk, index, budget, now))
        {
            shared
                .with(|assignment| assignment.report_repeat(&partition.name, repeat, reason, now));
        }
    }
}

impl<'a> From<&'a StreamRecord> for ConsumerRecord<'a> {
    #[inline]
    fn from(record: &'a StreamRecord) -> Self {
        record.as_record()
    }
}

impl fmt::Debug for StreamRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_record().describe("StreamRecord", f)
    }
}
