//! Moves leaders while all brokers stay up, with two requests that the client does not have.

use bytes::BufMut;
use fastrand::Rng;
use ottla_codec::StrBytes;
use ottla_codec::messages::alter_partition_reassignments_request::{
    ReassignablePartition, ReassignableTopic,
};
use ottla_codec::messages::{
    AlterPartitionReassignmentsRequest, BrokerId, ElectLeadersRequest, RequestHeader,
    ResponseHeader, TopicName, elect_leaders_request::TopicPartitions,
};
use ottla_codec::protocol::{Decodable, Encodable, HeaderVersion, Request};
use ottla_testkit::Kafka;
use support::secs;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

/// Gives each partition a random preferred leader and elects it. Returns whether any has moved.
pub(crate) async fn shuffle(
    kafka: &Kafka,
    topics: &[&'static str],
    partitions: i32,
    random: &mut Rng,
) -> bool {
    let mut reorder = AlterPartitionReassignmentsRequest::default();
    let mut elect = Vec::new();
    for topic in topics {
        let name = TopicName(StrBytes::from_static_str(topic));
        let orders = (0..partitions).map(|index| {
            let mut replicas = Vec::from_iter(kafka.broker_ids().into_iter().map(BrokerId));
            random.shuffle(&mut replicas);
            let partition = ReassignablePartition::default().with_partition_index(index);
            partition.with_replicas(Some(replicas))
        });
        let topic = ReassignableTopic::default().with_name(name.clone());
        reorder.topics.push(topic.with_partitions(orders.collect()));
        let all = (0..partitions).collect();
        elect.push(TopicPartitions::default().with_topic(name).with_partitions(all));
    }
    let elect = ElectLeadersRequest::default().with_topic_partitions(Some(elect));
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

async fn call<R: Request>(
    kafka: &Kafka,
    broker: i32,
    request: &R,
    version: i16,
) -> Option<R::Response> {
    let header = RequestHeader::default().with_request_api_key(R::KEY);
    let mut frame = vec![0; 4];
    header
        .with_request_api_version(version)
        .encode(&mut frame, R::header_version(version))
        .unwrap();
    request.encode(&mut frame, version).unwrap();
    let size = frame.len() as u32 - 4;
    (&mut frame[..]).put_u32(size);

    let mut socket = TcpStream::connect(kafka.address(broker)).await.ok()?;
    socket.write_all(&frame).await.ok()?;
    let mut reply = vec![0; socket.read_u32().await.ok()? as usize];
    socket.read_exact(&mut reply).await.ok()?;
    let reply = &mut &reply[..];
    ResponseHeader::decode(reply, R::Response::header_version(version)).unwrap();
    Some(R::Response::decode(reply, version).unwrap())
}
