//! Requests that the client does not offer, sent to a real broker on a socket of their own.

use futures_util::future::join_all;
use ottla_codec::StrBytes;
use ottla_codec::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use ottla_codec::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ConsumerGroupHeartbeatRequest,
    ElectLeadersRequest, GroupId, LeaveGroupRequest, MetadataRequest, RequestHeader,
    ResponseHeader, TopicName, elect_leaders_request::TopicPartitions,
    metadata_request::MetadataRequestTopic,
};
use ottla_codec::protocol::{Decodable, Encodable, HeaderVersion, Request};
use ottla_testkit::Kafka;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::{read_frame, secs, write_frame};

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

/// Gives each partition of `topic` its list of replicas, and elects the first of each list.
/// Returns whether any leader has moved.
pub async fn reassign(kafka: &Kafka, topic: &str, replicas: &[Vec<i32>]) -> bool {
    let name = TopicName(text(topic));
    let orders = (0..).zip(replicas).map(|(index, replicas)| {
        let partition = ReassignablePartition::default().with_partition_index(index);
        partition.with_replicas(Some(replicas.iter().copied().map(BrokerId).collect()))
    });
    let topic = ReassignableTopic::default().with_name(name.clone());
    let topic = topic.with_partitions(orders.collect());
    let reorder = AlterPartitionReassignmentsRequest::default().with_topics(vec![topic]);
    let all = (0..replicas.len() as i32).collect();
    let elect = TopicPartitions::default().with_topic(name).with_partitions(all);
    let elect = ElectLeadersRequest::default().with_topic_partitions(Some(vec![elect]));
    // Under ZooKeeper only the controller takes them.
    for broker in kafka.broker_ids() {
        let both = async {
            call(kafka, broker, &reorder, 0).await?;
            call(kafka, broker, &elect, 2).await
        };
        let Ok(Some(reply)) = timeout(secs(20), both).await else { continue };
        let mut results = reply.replica_election_results.iter().flat_map(|it| &it.partition_result);
        if results.any(|result| result.error_code == 0) {
            return true;
        }
    }
    false
}

/// Whether every broker names this leader for partition 0 of `topic`.
pub(crate) async fn all_name_leader(kafka: &Kafka, topic: &str, leader: i32) -> bool {
    let topic = MetadataRequestTopic::default().with_name(Some(TopicName(text(topic))));
    let request = MetadataRequest::default().with_topics(Some(vec![topic]));
    let ask = |broker| call(kafka, broker, &request, 9);
    let replies = join_all(kafka.broker_ids().into_iter().map(ask)).await;
    replies.into_iter().all(|it| it.unwrap().topics[0].partitions[0].leader_id == leader)
}

/// Leaves a classic group in a member's name.
pub(crate) async fn leave_classic(kafka: &Kafka, coordinator: i32, group: &str, member: &str) {
    let leave = LeaveGroupRequest::default().with_group_id(GroupId(text(group)));
    let reply = call(kafka, coordinator, &leave.with_member_id(text(member)), 2).await;
    assert_eq!(reply.unwrap().error_code, 0);
}

/// Leaves a KIP-848 group in a member's name.
pub(crate) async fn leave(kafka: &Kafka, coordinator: i32, group: &str, member: &str) {
    let leave = ConsumerGroupHeartbeatRequest::default().with_group_id(GroupId(text(group)));
    let leave = leave.with_member_id(text(member)).with_member_epoch(-1);
    assert_eq!(call(kafka, coordinator, &leave, 1).await.unwrap().error_code, 0);
}

async fn call<R: Request>(
    kafka: &Kafka,
    broker: i32,
    request: &R,
    version: i16,
) -> Option<R::Response> {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let mut frame = Vec::new();
    header
        .with_request_api_version(version)
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();

    let mut socket = TcpStream::connect(kafka.address(broker)).await.ok()?;
    write_frame(&mut socket, &frame).await.ok()?;
    let reply = read_frame(&mut socket).await.ok()?;
    let reply = &mut &reply[..];
    ResponseHeader::decode(reply, R::Response::header_version(version)).unwrap();
    Some(R::Response::decode(reply, version).unwrap())
}
