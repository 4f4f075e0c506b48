//! Finding the first record that a consumer at some offset would get.

use std::collections::BTreeMap;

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
        let context = link.admin.cluster.context();
        let mut results = BTreeMap::new();
        let mut open = Vec::from_iter(probes.iter().map(|probe| (&probe.0, probe.1)));
        let mut partition_bytes = FIRST_PARTITION_BYTES;
        while !open.is_empty() {
            let fetched = fetch(link, &open, partition_bytes).await?;
            let offsets = Vec::from_iter(open.iter().map(|it| it.1));
            let limit = context.settings.max_response_bytes;
            let scans = context.runtime.run_job(move || scan_all(fetched, offsets, limit)).await?;
            for ((partition, _), scan) in std::mem::take(&mut open).into_iter().zip(scans) {
                match scan {
                    Ok(Scan::GoOn(offset)) => open.push((partition, offset)),
                    Ok(Scan::Done(unread)) => drop(results.insert(partition, Ok(unread))),
                    Err(error) => drop(results.insert(partition, Err(error))),
                }
            }
            partition_bytes = (partition_bytes * 8).min(MAX_REPLY_BYTES);
        }
        Ok(in_order(probes.iter().map(|probe| &probe.0), results.into_iter()))
    }
}

async fn fetch(
    link: &Link,
    from: &[(&TopicPartition, i64)],
    partition_bytes: i32,
) -> Answers<PartitionData> {
    let entry = |partition: &TopicPartition, offset| {
        FetchPartition::default()
            .with_partition(partition.partition)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(partition_bytes)
    };
    let topics = by_topic(from.iter().map(|it| (it.0, entry(it.0, it.1))), |name, entries| {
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
    Ok(in_order(from.iter().map(|it| key(it.0)), answers))
}

enum Scan {
    Done(Unread),
    GoOn(i64),
}

fn scan_all(
    fetched: Vec<Result<PartitionData>>,
    offsets: Vec<i64>,
    limit: usize,
) -> Vec<Result<Scan>> {
    let mut scans = Vec::new();
    let mut stuck = true;
    for (data, offset) in fetched.into_iter().zip(offsets) {
        let scan = data.and_then(|data| {
            scan(&data, offset, limit).map_err(|cause| {
                Error::new(ErrorKind::Corrupt, "cannot read the log").with_source(cause)
            })
        });
        stuck &= matches!(scan, Ok(Scan::GoOn(next)) if next == offset);
        scans.push(scan);
    }
    // A broker always sends the first batch that it finds, however large, so there is none:
    // compaction has emptied the rest of these logs.
    if stuck {
        scans.fill_with(|| Ok(Scan::Done(Unread::Nothing)));
    }
    scans
}

fn scan(data: &PartitionData, mut offset: i64, limit: usize) -> Result<Scan, ottla_codec::Error> {
    let mut aborted = AbortedTransactions::new(data.aborted_transactions.as_deref());
    let mut log = data.records.clone().unwrap_or_default();
    while let Some(batch) = RawBatch::split_off(&mut log)? {
        let header = batch.header;
        if !aborted.hides(&batch)? {
            batch.check_crc()?;
            let mut plain = Vec::new();
            let header = batch.unpack(&mut Decompressor::default(), limit, &mut plain)?;
            let records = CheckedRecords::check(&header, plain.into())?;
            if let Some(record) = records.iter().find(|record| record.offset >= offset) {
                let found = ListedOffset { offset: record.offset, timestamp: record.timestamp };
                return Ok(Scan::Done(Unread::Record(found)));
            }
        }
        offset = offset.max(header.next_offset());
    }
    Ok(match offset {
        _ if offset >= data.high_watermark => Scan::Done(Unread::Nothing),
        _ if (0..=offset).contains(&data.last_stable_offset) => Scan::Done(Unread::OpenTransaction),
        _ => Scan::GoOn(offset),
    })
}
