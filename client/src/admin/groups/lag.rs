//! How far groups are behind.

use std::collections::{BTreeMap, BTreeSet};

use crate::admin::call::{named, only};
use crate::admin::{Admin, GroupDescription, GroupMember, OffsetSpec};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;

/// A group's place in every partition that it has committed in or owns.
#[derive(Clone, Debug)]
pub struct GroupLag {
    description: Option<GroupDescription>,
    partitions: Vec<PartitionLag>,
}

impl GroupLag {
    /// The group and its members. It is `None` for a group that has offsets but cannot be
    /// described, such as one of Kafka Streams' own protocol.
    pub fn description(&self) -> Option<&GroupDescription> {
        self.description.as_ref()
    }

    /// The partitions, in order. Those of deleted topics are left out.
    pub fn partitions(&self) -> &[PartitionLag] {
        &self.partitions
    }

    /// The sum of the lags that are known.
    pub fn total(&self) -> u64 {
        self.partitions.iter().filter_map(PartitionLag::lag).fold(0, u64::saturating_add)
    }

    /// The greatest lag that is known, or 0.
    pub fn max(&self) -> u64 {
        self.partitions.iter().filter_map(PartitionLag::lag).max().unwrap_or(0)
    }
}

/// A group's place in one partition.
#[derive(Clone, Debug)]
pub struct PartitionLag {
    partition: TopicPartition,
    committed: Option<i64>,
    /// The start and the end.
    log: Result<(i64, i64)>,
    owner: Option<GroupMember>,
}

impl PartitionLag {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The committed offset, or `None` if the group owns the partition and has yet to commit.
    pub fn committed_offset(&self) -> Option<i64> {
        self.committed
    }

    /// The start of the log. If it is past the committed offset, records were deleted unread.
    pub fn start_offset(&self) -> Option<i64> {
        self.log.as_ref().ok().map(|log| log.0)
    }

    /// The end of the log, or high watermark.
    pub fn end_offset(&self) -> Option<i64> {
        self.log.as_ref().ok().map(|log| log.1)
    }

    /// The offsets between the committed one and the end, if both are known. Transaction markers
    /// and records that were aborted or compacted away count too.
    pub fn lag(&self) -> Option<u64> {
        Some(self.end_offset()?.saturating_sub(self.committed?).try_into().unwrap_or(0))
    }

    /// The member that reads the partition now.
    pub fn owner(&self) -> Option<&GroupMember> {
        self.owner.as_ref()
    }

    /// Why the log's start and end are not known, as when the partition has no leader.
    pub fn error(&self) -> Option<&Error> {
        self.log.as_ref().err()
    }
}

impl Admin {
    /// Measures a group's lag. If there is no such group, the error's kind is
    /// [`ErrorKind::UnknownGroup`].
    ///
    /// Commits are read before the ends of the logs, so a lag is never too low. Each of the two
    /// steps may take the API timeout. Dropping the future has no effect on the cluster.
    pub async fn group_lag(&self, group: &str) -> Result<GroupLag> {
        only(self.group_lags([group]).await)
    }

    /// [`group_lag`](Self::group_lag) for several groups. A partition that many of them read is
    /// looked up once.
    ///
    /// Dropping the future has no effect on the cluster.
    #[must_use = "each group has its own result"]
    pub async fn group_lags(
        &self,
        groups: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<GroupLag>> {
        let ids = named(groups, String::from);
        let (described, committed) =
            tokio::join!(self.describe_groups(&ids), self.list_group_offsets(&ids));
        let mut lags =
            Vec::from_iter(described.into_iter().zip(committed).map(|(a, b)| places(a, b?)));

        let all = lags.iter().flatten().flat_map(|lag| &lag.partitions);
        let partitions: BTreeSet<_> = all.map(|it| it.partition.clone()).collect();
        let wanted = Vec::from_iter(partitions.iter().flat_map(|partition| {
            [OffsetSpec::Earliest, OffsetSpec::Latest].map(|spec| (partition.clone(), spec))
        }));
        let listed = self.list_offsets(wanted).await;
        let logs = listed.chunks(2).map(|it| Ok((it[0].clone()?.offset, it[1].clone()?.offset)));
        let logs: BTreeMap<_, Result<_>> = partitions.into_iter().zip(logs).collect();

        for lag in lags.iter_mut().flatten() {
            lag.partitions.retain_mut(|place| {
                place.log = logs[&place.partition].clone();
                !place.error().is_some_and(|error| {
                    use ErrorKind::{InvalidTopic, UnknownPartition, UnknownTopic};
                    matches!(error.kind(), UnknownTopic | UnknownPartition | InvalidTopic)
                })
            });
        }
        lags
    }
}

/// Joins commits with owners. The logs are still to be filled in.
fn places(
    described: Result<GroupDescription>,
    committed: BTreeMap<TopicPartition, OffsetAndMetadata>,
) -> Result<GroupLag> {
    let description = match described {
        Err(error) if error.kind() == ErrorKind::UnknownGroup && !committed.is_empty() => None,
        other => Some(other?),
    };
    let mut places: BTreeMap<_, _> =
        committed.into_iter().map(|(partition, it)| (partition, (Some(it.offset), None))).collect();
    for member in description.iter().flat_map(GroupDescription::members) {
        for partition in member.assignment() {
            places.entry(partition.clone()).or_default().1 = Some(member.clone());
        }
    }
    let partitions = places.into_iter().map(|(partition, (committed, owner))| PartitionLag {
        partition,
        committed,
        log: Ok((0, 0)),
        owner,
    });
    Ok(GroupLag { partitions: partitions.collect(), description })
}
