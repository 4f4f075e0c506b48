//! The KRaft metadata quorum.

use ottla_codec::ResponseError;
use ottla_codec::messages::DescribeQuorumRequest;
use ottla_codec::messages::describe_quorum_request::{PartitionData, TopicData};
use ottla_codec::messages::describe_quorum_response::{Node, ReplicaState};

use crate::admin::Admin;
use crate::admin::call::Link;
use crate::base::error::{Error, Result, check_code};
use crate::cluster::wire::left_out;
use crate::net::wire_string;

const METADATA_TOPIC: &str = "__cluster_metadata";

/// The controllers that keep a KRaft cluster's metadata log, and the nodes that follow it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(alias = "QuorumInfo")]
pub struct Quorum {
    leader: i32,
    leader_epoch: i32,
    high_watermark: i64,
    voters: Vec<QuorumReplica>,
    observers: Vec<QuorumReplica>,
}

impl Quorum {
    /// The node id of the active controller.
    pub fn leader(&self) -> i32 {
        self.leader
    }

    /// It grows with each election.
    pub fn leader_epoch(&self) -> i32 {
        self.leader_epoch
    }

    /// The offset below which most voters have the log, or -1 just after an election.
    pub fn high_watermark(&self) -> i64 {
        self.high_watermark
    }

    /// The controllers that elect the leader, by id.
    pub fn voters(&self) -> &[QuorumReplica] {
        &self.voters
    }

    /// The nodes that only read the log, such as brokers, by id.
    pub fn observers(&self) -> &[QuorumReplica] {
        &self.observers
    }
}

/// One node's copy of the metadata log, as the leader sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuorumReplica {
    id: i32,
    directory_id: Option<[u8; 16]>,
    log_end_offset: Option<i64>,
    lag: Option<i64>,
    last_fetch_timestamp: Option<i64>,
    last_caught_up_timestamp: Option<i64>,
    endpoints: Vec<String>,
}

impl QuorumReplica {
    /// Its node id.
    pub fn id(&self) -> i32 {
        self.id
    }

    /// The UUID of its log's directory, from Kafka 3.9 on. The voters of a static quorum have none.
    pub fn directory_id(&self) -> Option<[u8; 16]> {
        self.directory_id
    }

    /// The end of its log, unless this leader has not heard from it.
    pub fn log_end_offset(&self) -> Option<i64> {
        self.log_end_offset
    }

    /// How many offsets it is behind the leader.
    pub fn lag(&self) -> Option<i64> {
        self.lag
    }

    /// When it last fetched, in milliseconds since the Unix epoch.
    pub fn last_fetch_timestamp(&self) -> Option<i64> {
        self.last_fetch_timestamp
    }

    /// When it last had all of the leader's log, in milliseconds since the Unix epoch.
    pub fn last_caught_up_timestamp(&self) -> Option<i64> {
        self.last_caught_up_timestamp
    }

    /// A voter's listeners, such as `CONTROLLER://kafka-1:9093`, from Kafka 3.9 on.
    pub fn endpoints(&self) -> &[String] {
        &self.endpoints
    }

    fn from_wire(state: &ReplicaState, leader_end: Option<i64>, nodes: &[Node]) -> Self {
        let node = nodes.iter().find(|node| node.node_id == state.replica_id);
        let endpoints = node.iter().flat_map(|node| &node.listeners).map(|it| {
            let (name, host, port) = (it.name.as_str(), it.host.as_str(), it.port);
            match host.contains(':') {
                true => format!("{name}://[{host}]:{port}"),
                false => format!("{name}://{host}:{port}"),
            }
        });
        let (directory, end) = (state.replica_directory_id, known(state.log_end_offset));
        Self {
            id: *state.replica_id,
            directory_id: (!directory.is_nil()).then(|| directory.into_bytes()),
            log_end_offset: end,
            lag: leader_end.zip(end).map(|(leader, own)| (leader - own).max(0)),
            last_fetch_timestamp: known(state.last_fetch_timestamp),
            last_caught_up_timestamp: known(state.last_caught_up_timestamp),
            endpoints: endpoints.collect(),
        }
    }
}

impl Admin {
    /// Describes the metadata quorum. It needs `Describe` on the cluster, and is
    /// [`Unsupported`](crate::ErrorKind::Unsupported) under ZooKeeper.
    /// Dropping the future has no effect on the cluster.
    #[doc(alias = "describe_metadata_quorum")]
    pub async fn describe_quorum(&self) -> Result<Quorum> {
        self.at_controller("describe the quorum", |link| async move { ask(&link).await }).await
    }
}

pub(super) async fn ask(link: &Link) -> Result<Quorum> {
    let topic = TopicData::default()
        .with_topic_name(wire_string(METADATA_TOPIC).into())
        .with_partitions(vec![PartitionData::default()]);
    let reply = link.call(DescribeQuorumRequest::default().with_topics(vec![topic])).await?;
    check_code(reply.error_code, reply.error_message.as_deref())?;
    let log = reply.topics.first().and_then(|it| it.partitions.first()).ok_or_else(left_out)?;
    check_code(log.error_code, log.error_message.as_deref())?;
    if *log.leader_id < 0 {
        return Err(Error::from_code(ResponseError::LeaderNotAvailable.code(), None));
    }
    let leader = log.current_voters.iter().find(|it| it.replica_id == log.leader_id);
    let leader_end = leader.and_then(|it| known(it.log_end_offset));
    let replicas = |states: &[ReplicaState]| {
        let replica = |state| QuorumReplica::from_wire(state, leader_end, &reply.nodes);
        let mut replicas = Vec::from_iter(states.iter().map(replica));
        replicas.sort_by_key(|replica| replica.id);
        replicas
    };
    Ok(Quorum {
        leader: *log.leader_id,
        leader_epoch: log.leader_epoch,
        high_watermark: log.high_watermark,
        voters: replicas(&log.current_voters),
        observers: replicas(&log.observers),
    })
}

fn known(value: i64) -> Option<i64> {
    (value >= 0).then_some(value)
}
