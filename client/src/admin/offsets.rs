//! Offsets in partitions' logs, and cutting a log's start.

use ottla_codec::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ottla_codec::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use ottla_codec::messages::{DeleteRecordsRequest, ListOffsetsRequest};

use super::Admin;
use super::call::{Answers, Item, Link, Subject, Target};
use crate::base::error::{Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::settings::require;
use crate::cluster::wire::{by_topic, in_order, key};

/// Which offset of a partition to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetSpec {
    /// The start of the log.
    Earliest,
    /// The end of the log, or high watermark: one past the last replicated record.
    Latest,
    /// Where a `read_committed` consumer stops: the start of the oldest open transaction, or the
    /// end of the log.
    LastStable,
    /// The first record whose timestamp, in milliseconds since the Unix epoch, is at least this.
    /// If there is none, it is the end of the log.
    Timestamp(i64),
}

/// An offset that a broker has looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    pub(super) offset: i64,
    pub(super) timestamp: i64,
}

impl ListedOffset {
    /// The offset.
    pub fn offset(&self) -> i64 {
        self.offset
    }

    /// The timestamp of the record there, in milliseconds since the Unix epoch, if the look-up
    /// found a record and that has one.
    pub fn timestamp(&self) -> Option<i64> {
        (self.timestamp >= 0).then_some(self.timestamp)
    }
}

impl Admin {
    /// Looks up offsets at the partitions' leaders. A partition may be named more than once.
    /// Dropping the future has no effect on the cluster.
    ///
    /// ```no_run
    /// use ottla::admin::OffsetSpec;
    ///
    /// # async fn run(admin: ottla::admin::Admin) -> ottla::Result<()> {
    /// for end in admin.list_offsets((0..12).map(|p| (("orders", p), OffsetSpec::Latest))).await {
    ///     println!("{}", end?.offset());
    /// }
    /// # Ok(()) }
    /// ```
    #[must_use = "each partition has its own result"]
    #[doc(alias("fetch_watermarks", "offsets_for_times"))]
    pub async fn list_offsets(
        &self,
        wanted: impl IntoIterator<Item = (impl Into<TopicPartition>, OffsetSpec)>,
    ) -> Vec<Result<ListedOffset>> {
        let lookups = Vec::from_iter(wanted.into_iter().map(|(at, spec)| Lookup(at.into(), spec)));
        self.run(&lookups).await
    }

    /// Deletes each partition's records **before** the offset given with it, and returns where its
    /// log now starts. If the future is dropped, they may or may not be deleted.
    #[must_use = "each partition has its own result"]
    pub async fn delete_records(
        &self,
        before: impl IntoIterator<Item = (impl Into<TopicPartition>, i64)>,
    ) -> Vec<Result<i64>> {
        let cuts = Vec::from_iter(before.into_iter().map(|(at, offset)| Cut(at.into(), offset)));
        self.run(&cuts).await
    }
}

struct Lookup(TopicPartition, OffsetSpec);

impl Item for Lookup {
    type Output = ListedOffset;
    const WHAT: &'static str = "list the offset";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Leader(&self.0)
    }

    fn check(&self) -> Result<()> {
        // Negative ones are the protocol's codes for other look-ups.
        let negative = matches!(self.1, OffsetSpec::Timestamp(..0));
        require(!negative, || "the timestamp is negative".to_owned())
    }

    async fn ask(link: &Link, lookups: &[&Self]) -> Answers<ListedOffset> {
        let mut results = vec![None; lookups.len()];
        // The isolation level belongs to the whole request.
        for stable in [false, true] {
            let mut wanted = Vec::new();
            for (index, lookup) in lookups.iter().enumerate() {
                if (lookup.1 == OffsetSpec::LastStable) == stable {
                    wanted.push((index, &lookup.0, lookup.1));
                }
            }
            let mut answers = list(link, &wanted, stable).await?;
            // The end is read before the second search, or a record written between the two
            // would be passed over.
            let misses = Vec::from_iter(
                (wanted.iter().zip(&answers).enumerate())
                    .filter(|(_, (_, answer))| answer.as_ref().is_ok_and(|it| it.offset < 0))
                    .map(|(at, (&(_, partition, spec), _))| (at, partition, spec)),
            );
            let ends = Vec::from_iter(misses.iter().map(|it| (it.0, it.1, OffsetSpec::Latest)));
            let ends = list(link, &ends, stable).await?;
            let again = list(link, &misses, stable).await?;
            for ((miss, end), again) in misses.iter().zip(ends).zip(again) {
                answers[miss.0] = again.and_then(|it| if it.offset < 0 { end } else { Ok(it) });
            }
            for ((index, ..), answer) in wanted.into_iter().zip(answers) {
                results[index] = Some(answer);
            }
        }
        Ok(results.into_iter().flatten().collect())
    }
}

/// The first field of each entry is the caller's own.
async fn list(
    link: &Link,
    wanted: &[(usize, &TopicPartition, OffsetSpec)],
    read_committed: bool,
) -> Answers<ListedOffset> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let entry = |partition: &TopicPartition, spec| {
        let entry = ListOffsetsPartition::default().with_partition_index(partition.partition);
        entry.with_timestamp(match spec {
            OffsetSpec::Earliest => -2,
            OffsetSpec::Latest | OffsetSpec::LastStable => -1,
            OffsetSpec::Timestamp(millis) => millis,
        })
    };
    let topics = by_topic(wanted.iter().map(|it| (it.1, entry(it.1, it.2))), |name, entries| {
        ListOffsetsTopic::default().with_name(name).with_partitions(entries)
    });
    let request = ListOffsetsRequest::default()
        .with_replica_id((-1).into())
        .with_isolation_level(read_committed.into())
        .with_topics(topics);
    let reply = link.call(request).await?;
    let answers = reply.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let listed = ListedOffset { offset: it.offset, timestamp: it.timestamp };
            let result = check_code(it.error_code, None).map(|()| listed);
            ((topic.name.as_str(), it.partition_index), result)
        })
    });
    Ok(in_order(wanted.iter().map(|it| key(it.1)), answers))
}

struct Cut(TopicPartition, i64);

impl Item for Cut {
    type Output = i64;
    const WHAT: &'static str = "delete the records";

    fn subject(&self) -> Subject<'_> {
        Subject::Partition(&self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Leader(&self.0)
    }

    fn check(&self) -> Result<()> {
        // To a broker, -1 means every record.
        require(self.1 >= 0, || format!("the offset {} is negative", self.1))
    }

    async fn ask(link: &Link, cuts: &[&Self]) -> Answers<i64> {
        let entry = |cut: &Self| {
            DeleteRecordsPartition::default()
                .with_partition_index(cut.0.partition)
                .with_offset(cut.1)
        };
        let topics = by_topic(cuts.iter().map(|cut| (&cut.0, entry(cut))), |name, entries| {
            DeleteRecordsTopic::default().with_name(name).with_partitions(entries)
        });
        let request = DeleteRecordsRequest::default()
            .with_topics(topics)
            .with_timeout_ms(link.broker_timeout_ms());
        let reply = link.call(request).await?;
        let answers = reply.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|it| {
                let result = check_code(it.error_code, None).map(|()| it.low_watermark);
                ((topic.name.as_str(), it.partition_index), result)
            })
        });
        Ok(in_order(cuts.iter().map(|cut| key(&cut.0)), answers))
    }
}
