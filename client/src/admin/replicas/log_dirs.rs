//! Brokers' log directories, and the replicas in them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ottla_codec::ResponseError;
use ottla_codec::messages::DescribeLogDirsRequest;
use ottla_codec::messages::describe_log_dirs_request::DescribableLogDirTopic;
use ottla_codec::messages::describe_log_dirs_response::DescribeLogDirsResult;

use crate::admin::Admin;
use crate::admin::call::{Answers, Item, Link, Subject, Target};
use crate::base::error::{Error, Result, check_code};
use crate::base::ids::{TopicPartition, check_topic_name};
use crate::cluster::wire::by_topic;

/// Before this version (Kafka 3.2), a refusal is a reply with no directories.
const FIRST_VERSION_WITH_ERROR: i16 = 3;

/// One of a broker's `log.dirs`.
#[derive(Clone, Debug)]
#[doc(alias = "LogDirDescription")]
pub struct LogDir {
    path: String,
    total_bytes: Option<u64>,
    usable_bytes: Option<u64>,
    replicas: Result<Vec<ReplicaLog>>,
}

impl LogDir {
    /// Its absolute path on the broker.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The size of its volume, from Kafka 3.3 on.
    pub fn total_bytes(&self) -> Option<u64> {
        self.total_bytes
    }

    /// The free space on its volume, from Kafka 3.3 on.
    pub fn usable_bytes(&self) -> Option<u64> {
        self.usable_bytes
    }

    /// The replicas in it, by partition. It is an error if the directory is offline.
    pub fn replicas(&self) -> Result<&[ReplicaLog]> {
        self.replicas.as_deref().map_err(Error::clone)
    }

    fn from_wire(dir: &DescribeLogDirsResult) -> Self {
        let mut replicas = Vec::new();
        for topic in &dir.topics {
            let name: Arc<str> = topic.name.as_str().into();
            replicas.extend(topic.partitions.iter().map(|it| ReplicaLog {
                partition: TopicPartition::sharing(&name, it.partition_index),
                bytes: it.partition_size.try_into().unwrap_or(0),
                offset_lag: it.offset_lag.try_into().ok(),
                is_future: it.is_future_key,
            }));
        }
        replicas.sort_by(|a, b| a.partition.cmp(&b.partition));
        let path = dir.log_dir.to_string();
        let online = check_code(dir.error_code, None);
        let online = online.map_err(|error| error.context(format!("log directory {path:?}")));
        Self {
            total_bytes: dir.total_bytes.try_into().ok(),
            usable_bytes: dir.usable_bytes.try_into().ok(),
            replicas: online.map(|()| replicas),
            path,
        }
    }
}

/// One replica's log on a broker's disk.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "ReplicaInfo")]
pub struct ReplicaLog {
    partition: TopicPartition,
    bytes: u64,
    offset_lag: Option<u64>,
    is_future: bool,
}

impl ReplicaLog {
    /// The partition.
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The size of its segments, without indexes and without what is in remote storage.
    #[doc(alias = "size")]
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// How far its end is behind the high watermark that this broker knows or, for a future log,
    /// behind the current log. It does not tell how far a follower is behind its leader.
    pub fn offset_lag(&self) -> Option<u64> {
        self.offset_lag
    }

    /// Whether it is a copy that will replace the log in another directory of the same broker.
    pub fn is_future(&self) -> bool {
        self.is_future
    }
}

impl Admin {
    /// Describes each broker's log directories, by path, with all their replicas. Dropping the
    /// future has no effect on the cluster.
    #[must_use = "each broker has its own result"]
    pub async fn describe_log_dirs(
        &self,
        brokers: impl IntoIterator<Item = i32>,
    ) -> Vec<Result<Vec<LogDir>>> {
        let surveys = Vec::from_iter(brokers.into_iter().map(|id| Survey(id, None)));
        self.run(&surveys).await
    }

    /// [`describe_log_dirs`](Self::describe_log_dirs) with only the replicas of these partitions.
    ///
    /// Dropping the future has no effect on the cluster.
    #[must_use = "each broker has its own result"]
    pub async fn describe_log_dirs_for(
        &self,
        brokers: impl IntoIterator<Item = i32>,
        partitions: impl IntoIterator<Item = impl Into<TopicPartition>>,
    ) -> Vec<Result<Vec<LogDir>>> {
        let partitions = BTreeSet::from_iter(partitions.into_iter().map(Into::into));
        let surveys = Vec::from_iter(brokers.into_iter().map(|id| Survey(id, Some(&partitions))));
        self.run(&surveys).await
    }
}

struct Survey<'a>(i32, Option<&'a BTreeSet<TopicPartition>>);

impl Item for Survey<'_> {
    type Output = Vec<LogDir>;
    const WHAT: &'static str = "describe the log directories";

    fn subject(&self) -> Subject<'_> {
        Subject::Broker(self.0)
    }

    fn target(&self) -> Target<'_> {
        Target::Broker(self.0)
    }

    fn check(&self) -> Result<()> {
        self.1.into_iter().flatten().try_for_each(|partition| check_topic_name(partition.topic()))
    }

    async fn ask(link: &Link, surveys: &[&Self]) -> Answers<Vec<LogDir>> {
        let topics = surveys[0].1.map(|partitions| {
            by_topic(partitions.iter().map(|it| (it, it.partition)), |name, indexes| {
                DescribableLogDirTopic::default().with_topic(name).with_partitions(indexes)
            })
        });
        let version = link.connection.version::<DescribeLogDirsRequest>()?;
        let reply = link.call(DescribeLogDirsRequest::default().with_topics(topics)).await?;
        check_code(reply.error_code, None)?;
        if reply.results.is_empty() && version < FIRST_VERSION_WITH_ERROR {
            return Err(Error::from_code(ResponseError::ClusterAuthorizationFailed.code(), None));
        }
        let mut dirs = Vec::from_iter(reply.results.iter().map(LogDir::from_wire));
        dirs.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(vec![Ok(dirs)])
    }
}
