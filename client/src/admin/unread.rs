//! Finding the first record that a consumer at some offset would get.

use std::collections::BTreeMap;
use std::ops::Range;

use ottla_codec::messages::FetchRequest;
use ottla_codec::messages::fetch_request::{FetchPartition, FetchTopic};
use ottla_codec::messages::fetch_response::PartitionData;
use ottla_codec::{CheckedRecords, Decompressor, RawBatch};

use super::call::{Answers, Item, Link, Subject, Target};
use super::{Admin, ListedOffset};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::cluster::wire::{by_topic, in_order, key};
use crate::fetch::aborted::AbortedTransactions;

/// Later versions name topics by id.
const LAST_VERSION_WITH_NAMES: i16 = 12;
/// A batch of the default `batch.size` fits. Partitions that need more are asked again.
const FIRST_PARTITION_BYTES: i32 = 16 << 10;
const MAX_REPLY_BYTES: i32 = 2 << 20;
/// Some brokers give a read from tiered storage only this long. A local read never waits.
const REMOTE_READ_MILLIS: i32 = 2000;
/// A compressed reply may stand for far more than is worth unpacking and listing.
const MAX_EXCERPT_RECORDS: usize = 1 << 14;
const MAX_UNPACKED_BYTES: usize = 4 << 20;

/// What a `read_committed` consumer would get next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unread {
    /// This record.
    Record(ListedOffset),
    /// Nothing until an open transaction ends.
    OpenTransaction,
    /// Nothing: at most transaction markers and aborted records are left.
    Nothing,
}

/// What one fetch showed of a partition's log. Get one from [`Admin::read_excerpts`].
#[derive(Clone, Debug)]
pub struct LogExcerpt {
    offsets: Range<i64>,
    records: Vec<ListedOffset>,
    high_watermark: i64,
    last_stable_offset: i64,
    bytes: usize,
    batch_bytes: usize,
}

impl LogExcerpt {
    /// The offsets that it accounts for. They may start before the offset asked for, as its batch
    /// does. There are none if nothing is left to read, or no batch fitted.
    pub fn offsets(&self) -> Range<i64> {
        self.offsets.clone()
    }

    /// The records among those offsets that a `read_committed` consumer gets, in order.
    pub fn records(&self) -> &[ListedOffset] {
        &self.records
    }

    /// Where the oldest open transaction starts, if there is one. Nothing is read from there on.
    pub fn open_transaction(&self) -> Option<i64> {
        Some(self.last_stable_offset).filter(|it| (0..self.high_watermark).contains(it))
    }

    /// The bytes of the log that the broker sent.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The size of the largest batch that was read, or 0.
    pub fn batch_bytes(&self) -> usize {
        self.batch_bytes
    }

    /// `None` if the answer lies further on.
    fn first_unread(&self, offset: i64) -> Option<Unread> {
        let record = self.records.iter().find(|record| record.offset >= offset);
        record.map(|record| Unread::Record(*record)).or_else(|| self.end_of_reading())
    }

    fn end_of_reading(&self) -> Option<Unread> {
        if self.offsets.end >= self.high_watermark {
            return Some(Unread::Nothing);
        }
        self.open_transaction()
            .filter(|at| *at <= self.offsets.end)
            .and(Some(Unread::OpenTransaction))
    }
}

impl Admin {
    /// Finds the first readable record at or after each offset. Given a committed offset, that
    /// tells how old a group's backlog is, and whether its lag is only a transaction marker.
    ///
    /// It fetches a batch or a few for each item, so it needs the Read permission on the topic. A
    /// partition may be named more than once. An offset outside the log is an error. Dropping the
    /// future has no effect on the cluster.
    #[must_use = "each offset has its own result"]
    pub async fn first_unread(
        &self,
        from: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Vec<Result<Unread>> {
        let probes = Vec::from_iter(from.into_iter().map(|(at, offset)| Probe(at.into(), offset)));
        self.run(&probes).await
    }

    /// Fetches once from each offset, and lists the records that came. Unlike with
    /// [`first_unread`](Self::first_unread) the caller decides what it costs, and learns of other
    /// offsets too.
    ///
    /// Each item is a partition, an offset, and the most bytes to fetch. A broker goes over that
    /// for one batch in each request, and sends nothing of other batches that do not fit. A request
    /// names up to 1,000 different partitions. It needs the Read permission on the topic. An offset
    /// outside the log is an error. Dropping the future has no effect on the cluster.
    ///
    /// ```no_run
    /// # async fn run(admin: ottla::admin::Admin) -> ottla::Result<()> {
    /// let excerpt = admin.read_excerpts([(("orders", 0), 1500, 16_384)]).await.remove(0)?;
    /// println!("{} records in {:?}", excerpt.records().len(), excerpt.offsets());
    /// # Ok(()) }
    /// ```
    #[must_use = "each offset has its own result"]
    pub async fn read_excerpts(
        &self,
        from: impl IntoIterator<Item = (impl Into<TopicPartition>, i64, usize)>,
    ) -> Vec<Result<LogExcerpt>> {
        let reads = from.into_iter().map(|(at, offset, max_bytes)| Read {
            partition: at.into(),
            offset,
            max_bytes: max_bytes.clamp(1, MAX_REPLY_BYTES as usize) as i32,
            max_records: MAX_EXCERPT_RECORDS,
        });
        self.run(&Vec::from_iter(reads)).await
    }
}

struct Probe(TopicPartition, i64);

impl Item for Probe {
    type Output = Unread;
    const WHAT: &'static str = "read the first unread record";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Leader(&self.0)
    }

    fn limit(_: &Link) -> usize {
        (MAX_REPLY_BYTES / FIRST_PARTITION_BYTES) as usize
    }

    async fn ask(link: &Link, probes: &[&Self]) -> Answers<Unread> {
        let mut results = BTreeMap::new();
        let mut open = Vec::from_iter(probes.iter().map(|probe| Read {
            partition: probe.0.clone(),
            offset: probe.1,
            max_bytes: FIRST_PARTITION_BYTES,
            max_records: 1,
        }));
        while !open.is_empty() {
            let excerpts = Read::ask(link, &Vec::from_iter(&open)).await?;
            for (read, excerpt) in std::mem::take(&mut open).into_iter().zip(excerpts) {
                match excerpt.map(|it| (it.first_unread(read.offset), it.offsets.end)) {
                    Ok((None, offset)) => {
                        let max_bytes = (read.max_bytes * 8).min(MAX_REPLY_BYTES);
                        open.push(Read { offset, max_bytes, ..read });
                    }
                    Ok((Some(unread), _)) => drop(results.insert(read.partition, Ok(unread))),
                    Err(error) => drop(results.insert(read.partition, Err(error))),
                }
            }
        }
        Ok(in_order(probes.iter().map(|probe| probe.0.clone()), results.into_iter()))
    }
}

#[derive(Clone)]
struct Read {
    partition: TopicPartition,
    offset: i64,
    max_bytes: i32,
    /// The most to list from `offset` on, and as many before it.
    max_records: usize,
}

impl Item for Read {
    type Output = LogExcerpt;
    const WHAT: &'static str = "read the log";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.partition)
    }

    fn target(&self) -> Target<'_> {
        Target::Leader(&self.partition)
    }

    fn limit(_: &Link) -> usize {
        1000
    }

    async fn ask(link: &Link, reads: &[&Self]) -> Answers<LogExcerpt> {
        let context = link.admin.cluster.context();
        let fetched = fetch(link, reads).await?;
        let reads = Vec::from_iter(reads.iter().copied().cloned());
        let limit = context.settings.max_response_bytes;
        context.runtime.run_job(move || scan_all(fetched, &reads, limit)).await
    }
}

async fn fetch(link: &Link, reads: &[&Read]) -> Answers<PartitionData> {
    let entry = |read: &Read| {
        FetchPartition::default()
            .with_partition(read.partition.partition)
            .with_fetch_offset(read.offset)
            .with_partition_max_bytes(read.max_bytes)
    };
    let topics = by_topic(reads.iter().map(|it| (&it.partition, entry(it))), |name, entries| {
        FetchTopic::default().with_topic(name).with_partitions(entries)
    });
    let request = FetchRequest::default()
        .with_max_bytes(MAX_REPLY_BYTES)
        .with_max_wait_ms(REMOTE_READ_MILLIS)
        .with_isolation_level(1)
        .with_topics(topics);
    let version = link.connection.version::<FetchRequest>()?.min(LAST_VERSION_WITH_NAMES);
    let reply = link.connection.send(&request, version, link.timeout()).await?;
    check_code(reply.error_code, None)?;
    let answers = reply.responses.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let result = check_code(it.error_code, None).map(|()| it.clone());
            ((topic.topic.as_str(), it.partition_index), result)
        })
    });
    Ok(in_order(reads.iter().map(|it| key(&it.partition)), answers))
}

fn scan_all(
    fetched: Vec<Result<PartitionData>>,
    reads: &[Read],
    limit: usize,
) -> Vec<Result<LogExcerpt>> {
    let mut excerpts = Vec::from_iter(fetched.into_iter().zip(reads).map(|(data, read)| {
        scan(&data?, read, limit).map_err(|cause| {
            Error::new(ErrorKind::Corrupt, "cannot read the log").with_source(cause)
        })
    }));
    let stuck = excerpts.iter().zip(reads).all(|(excerpt, read)| {
        excerpt
            .as_ref()
            .is_ok_and(|it| it.offsets.end == read.offset && it.end_of_reading().is_none())
    });
    // A broker always sends the first batch that it finds, however large, so there is none:
    // compaction has emptied the rest of these logs.
    if stuck {
        excerpts.iter_mut().flatten().for_each(|it| it.offsets.end = it.high_watermark);
    }
    excerpts
}

fn scan(data: &PartitionData, read: &Read, limit: usize) -> Result<LogExcerpt, ottla_codec::Error> {
    let mut aborted = AbortedTransactions::new(data.aborted_transactions.as_deref());
    let mut log = data.records.clone().unwrap_or_default();
    let mut excerpt = LogExcerpt {
        offsets: read.offset..read.offset,
        records: Vec::new(),
        high_watermark: data.high_watermark,
        last_stable_offset: data.last_stable_offset,
        bytes: log.len(),
        batch_bytes: 0,
    };
    let mut unpacked = 0;
    let mut add_batch = |excerpt: &mut LogExcerpt| {
        let Some(batch) = RawBatch::split_off(&mut log)? else { return Ok(false) };
        excerpt.batch_bytes = excerpt.batch_bytes.max(batch.bytes().len());
        if !aborted.hides(&batch)? {
            batch.check_crc()?;
            let mut plain = Vec::new();
            let header = batch.unpack(&mut Decompressor::default(), limit, &mut plain)?;
            unpacked += plain.len();
            for record in CheckedRecords::check(&header, plain.into())?.iter() {
                let record = ListedOffset { offset: record.offset, timestamp: record.timestamp };
                if !excerpt.add(record, read) {
                    return Ok(false);
                }
            }
        }
        excerpt.offsets.end = excerpt.offsets.end.max(batch.header.next_offset());
        Ok(unpacked < MAX_UNPACKED_BYTES || excerpt.offsets.end == read.offset)
    };
    loop {
        match add_batch(&mut excerpt) {
            Ok(true) => {}
            // Damage further on is for whoever reads that far.
            Err(error) if excerpt.offsets.end == read.offset => return Err(error),
            Ok(false) | Err(_) => return Ok(excerpt),
        }
    }
}

impl LogExcerpt {
    /// Returns whether there is room for more.
    fn add(&mut self, record: ListedOffset, read: &Read) -> bool {
        if self.records.last().is_some_and(|last| last.offset >= record.offset) {
            return true;
        }
        if record.offset < read.offset && self.records.len() == read.max_records {
            self.records.clear();
        }
        if self.records.is_empty() {
            self.offsets.start = record.offset.min(read.offset);
        }
        self.records.push(record);
        self.offsets.end = self.offsets.end.max(record.offset.saturating_add(1));
        let from_offset = self.records.len().checked_sub(read.max_records);
        from_offset.is_none_or(|index| self.records[index].offset < read.offset)
    }
}
