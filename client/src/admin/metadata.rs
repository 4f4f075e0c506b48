//! Describing the cluster and its topics.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ottla_codec::ResponseError;
use ottla_codec::messages::metadata_request::MetadataRequestTopic;
use ottla_codec::messages::metadata_response::MetadataResponseTopic;
use ottla_codec::messages::{BrokerId, MetadataRequest, MetadataResponse};
use parking_lot::Mutex;

use super::Admin;
use super::call::{Link, Subject, named, only};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::{TopicPartition, check_topic_name};
use crate::cluster::Recovery;
use crate::cluster::wire::left_out;
use crate::net::{self, wire_string};

/// A broker, at the address that it advertises. It displays as `host:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "Node")]
pub struct Broker(pub(super) net::Broker);

impl Broker {
    /// Its node id.
    pub fn id(&self) -> i32 {
        self.0.id
    }

    /// Its host name or IP address.
    pub fn host(&self) -> &str {
        &self.0.address.host
    }

    /// Its port.
    pub fn port(&self) -> u16 {
        self.0.address.port
    }

    /// Its `broker.rack`.
    pub fn rack(&self) -> Option<&str> {
        self.0.rack.as_deref()
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.address.fmt(f)
    }
}

/// A cluster's identity and its running brokers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterDescription {
    id: Option<String>,
    controller: Option<i32>,
    brokers: Vec<Broker>,
}

impl ClusterDescription {
    /// The cluster's id.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// The broker that takes changes to topics. Under KRaft, which hides its controllers from
    /// clients, it is one picked at random.
    pub fn controller(&self) -> Option<&Broker> {
        self.brokers.iter().find(|broker| Some(broker.id()) == self.controller)
    }

    /// The running brokers, by id.
    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }
}

/// A topic and where its partitions are.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicDescription {
    name: String,
    id: Option<[u8; 16]>,
    internal: bool,
    partitions: Vec<PartitionDescription>,
}

impl TopicDescription {
    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The topic's UUID, from Kafka 2.8 on. A topic that is made anew gets another.
    pub fn id(&self) -> Option<[u8; 16]> {
        self.id
    }

    /// Whether Kafka keeps it for itself, as it does `__consumer_offsets`.
    pub fn is_internal(&self) -> bool {
        self.internal
    }

    /// The partitions, by index.
    pub fn partitions(&self) -> &[PartitionDescription] {
        &self.partitions
    }

    fn from_wire(name: &str, topic: &MetadataResponseTopic) -> Result<Self> {
        check_code(topic.error_code, None).map_err(|error| match error.kind() {
            ErrorKind::UnknownTopic => error.context("the topic does not exist"),
            _ => error,
        })?;
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|id| id.0).collect();
        let partitions = topic.partitions.iter().map(|partition| PartitionDescription {
            index: partition.partition_index,
            leader: Some(*partition.leader_id).filter(|&id| id >= 0),
            replicas: ids(&partition.replica_nodes),
            in_sync_replicas: ids(&partition.isr_nodes),
        });
        let mut partitions: Vec<_> = partitions.collect();
        partitions.sort_by_key(|partition| partition.index);
        let id = (!topic.topic_id.is_nil()).then(|| topic.topic_id.into_bytes());
        Ok(Self { name: name.to_owned(), id, internal: topic.is_internal, partitions })
    }
}

/// The brokers that hold one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionDescription {
    index: i32,
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync_replicas: Vec<i32>,
}

impl PartitionDescription {
    /// The partition's index, from 0.
    pub fn partition(&self) -> i32 {
        self.index
    }

    /// The leader's id, or `None` while the partition is offline.
    pub fn leader(&self) -> Option<i32> {
        self.leader
    }

    /// The ids of all replicas, with the preferred leader first.
    pub fn replicas(&self) -> &[i32] {
        &self.replicas
    }

    /// The ids of the replicas that keep up with the leader.
    #[doc(alias = "isr")]
    pub fn in_sync_replicas(&self) -> &[i32] {
        &self.in_sync_replicas
    }
}

impl Admin {
    /// Asks for the cluster's id and brokers. Dropping the future has no effect on the cluster.
    pub async fn describe_cluster(&self) -> Result<ClusterDescription> {
        let view = self.retry("describe the cluster", || self.view(Some(&[]))).await?;
        let brokers = view.brokers.into_values().map(Broker).collect();
        Ok(ClusterDescription { id: view.cluster_id, controller: view.controller, brokers })
    }

    /// Describes every topic that we may see, internal ones included, by name. The list is never
    /// partial: a topic that the broker cannot describe is asked for again, or fails the call.
    /// Dropping the future has no effect on the cluster.
    pub async fn list_topics(&self) -> Result<Vec<TopicDescription>> {
        let attempt = || async {
            let topics = self.view(None).await?.topics.into_iter();
            let topics = topics.map(|(name, it)| whole(it).map_err(|error| error.with_topic(name)));
            // These have just been deleted, or are not ours to see.
            let is_absent = |error: &Error| {
                matches!(error.kind(), ErrorKind::UnknownTopic | ErrorKind::Authorization)
            };
            topics.filter(|topic| !topic.as_ref().is_err_and(is_absent)).collect()
        };
        self.retry("list the topics", attempt).await
    }

    /// Describes one topic, and never creates it. If it is missing, the error's kind is
    /// [`ErrorKind::UnknownTopic`]. Dropping the future has no effect on the cluster.
    pub async fn describe_topic(&self, topic: &str) -> Result<TopicDescription> {
        only(self.describe_topics([topic]).await)
    }

    /// [`describe_topic`](Self::describe_topic) for several topics, in one request.
    ///
    /// Dropping the future has no effect on the cluster.
    #[must_use = "each topic has its own result"]
    pub async fn describe_topics(
        &self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Vec<Result<TopicDescription>> {
        let names = named(topics, String::from);
        let legal: BTreeSet<_> =
            names.iter().map(String::as_str).filter(|it| check_topic_name(it).is_ok()).collect();
        let settled = Mutex::new(BTreeMap::new());
        let ended = self.retry("describe the topic", || self.settle(&legal, &settled)).await;
        let settled = settled.into_inner();
        let described = names.iter().map(|name| {
            check_topic_name(name)?;
            let unsettled = || Err(ended.clone().err().unwrap_or_else(left_out));
            let topic = settled.get(name).cloned().unwrap_or_else(unsettled);
            topic.map_err(|error| Subject::Topic(name).blame(error))
        });
        described.collect()
    }

    /// One attempt at fresh metadata, for all topics if none are named.
    pub(super) async fn view(&self, topics: Option<&[&str]>) -> Result<View> {
        let request = View::request(topics);
        View::from_wire(&self.cluster.call_any(|_| request).await?)
    }

    /// One attempt at the topics that are not yet `settled`. It fails while one is still being made.
    async fn settle(
        &self,
        topics: &BTreeSet<&str>,
        settled: &Mutex<BTreeMap<String, Result<TopicDescription>>>,
    ) -> Result<()> {
        let open = topics.iter().copied().filter(|name| !settled.lock().contains_key(*name));
        let open = Vec::from_iter(open);
        let mut view = self.view(Some(&open)).await?;
        let mut passing = Ok(());
        for name in open {
            match whole(view.topics.remove(name).unwrap_or_else(|| Err(left_out()))) {
                Err(error)
                    if error.kind() != ErrorKind::UnknownTopic
                        && Recovery::of(&error) != Recovery::Fail =>
                {
                    passing = Err(error);
                }
                topic => drop(settled.lock().insert(name.to_owned(), topic)),
            }
        }
        passing
    }
}

/// Refuses a description with a gap among its partitions.
fn whole(topic: Result<TopicDescription>) -> Result<TopicDescription> {
    let topic = topic?;
    match (0..).zip(&topic.partitions).find(|(index, it)| it.index != *index) {
        Some((index, _)) => Err(left_out().context(format!("partition {index}"))),
        None => Ok(topic),
    }
}

/// One broker's view of the cluster.
#[derive(Default)]
pub(super) struct View {
    cluster_id: Option<String>,
    controller: Option<i32>,
    pub(super) brokers: BTreeMap<i32, net::Broker>,
    topics: BTreeMap<String, Result<TopicDescription>>,
}

impl View {
    pub(super) fn request(topics: Option<&[&str]>) -> MetadataRequest {
        let entry =
            |name: &&str| MetadataRequestTopic::default().with_name(Some(wire_string(name).into()));
        MetadataRequest::default()
            .with_topics(topics.map(|names| names.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(false)
    }

    /// What the broker at the end of `link` knows of these topics.
    pub(super) async fn of(link: &Link, topics: BTreeSet<&str>) -> Result<Self> {
        let names = Vec::from_iter(topics);
        Self::from_wire(&link.call(Self::request(Some(&names))).await?)
    }

    pub(super) fn from_wire(reply: &MetadataResponse) -> Result<Self> {
        check_code(reply.error_code, None)?;
        let brokers: BTreeMap<_, _> = (reply.brokers.iter())
            .filter_map(|b| net::Broker::from_wire(*b.node_id, &b.host, b.port, b.rack.as_deref()))
            .map(|broker| (broker.id, broker))
            .collect();
        if brokers.is_empty() {
            // It is starting up, and would call every topic unknown.
            return Err(Error::from_code(ResponseError::BrokerNotAvailable.code(), None));
        }
        let topics = reply.topics.iter().filter_map(|topic| {
            let name = topic.name.as_ref()?;
            Some((name.to_string(), TopicDescription::from_wire(name, topic)))
        });
        Ok(Self {
            cluster_id: reply.cluster_id.as_deref().map(str::to_owned),
            controller: Some(*reply.controller_id),
            brokers,
            topics: topics.collect(),
        })
    }

    pub(super) fn topic(&self, name: &str) -> Result<&TopicDescription> {
        self.topics.get(name).ok_or_else(left_out)?.as_ref().map_err(Error::clone)
    }

    pub(super) fn partition(&self, partition: &TopicPartition) -> Result<&PartitionDescription> {
        let partitions = self.topic(partition.topic())?.partitions();
        let Ok(at) = partitions.binary_search_by_key(&partition.partition, |it| it.index) else {
            let message = format!("the topic has only {} partitions", partitions.len());
            return Err(Error::new(ErrorKind::UnknownPartition, message));
        };
        Ok(&partitions[at])
    }

    pub(super) fn leader(&self, partition: &TopicPartition) -> Result<net::Broker> {
        let leader =
            self.partition(partition)?.leader.and_then(|id| self.brokers.get(&id)).cloned();
        leader.ok_or_else(|| Error::from_code(ResponseError::LeaderNotAvailable.code(), None))
    }
}
