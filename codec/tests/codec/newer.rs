//! The versions that are written by hand. The conformance suite shows them to real Kafka.

use std::fmt::Debug;

use bytes::Bytes;
use ottla_codec::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_codec::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use ottla_codec::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use ottla_codec::newer::*;
use ottla_codec::protocol::{Decodable, Encodable};
use ottla_codec::{Request, StrBytes, decode_guarded, messages};

use crate::damage::survives_damage;
use crate::hostile::replies::reply;
use crate::hostile::within_memory;

fn text<T: From<StrBytes>>(text: &'static str) -> T {
    StrBytes::from_static_str(text).into()
}

fn offsets() -> Vec<OffsetCommitRequestTopic> {
    let partition = OffsetCommitRequestPartition::default()
        .with_partition_index(1)
        .with_committed_offset(2)
        .with_committed_leader_epoch(3)
        .with_committed_metadata(Some(text("note")));
    let topic = OffsetCommitRequestTopic::default().with_topic_id(uuid::Uuid::from_u128(4));
    vec![topic.with_partitions(vec![partition; 2]); 2]
}

/// The request comes back from its newest version, and damage to it is harmless.
fn check<R: Request + Encodable + Decodable + PartialEq + Debug>(request: R) {
    fn read<R: Request + Decodable>(bytes: &[u8]) -> Option<R> {
        let mut bytes = Bytes::copy_from_slice(bytes);
        within_memory(1 << 20, || decode_guarded(&mut bytes, R::API.max, true).ok())
    }
    let mut bytes = Vec::new();
    request.encode(&mut bytes, R::API.max).unwrap();
    assert_eq!(request.compute_size(R::API.max).unwrap(), bytes.len());
    assert!((0..bytes.len()).all(|len| read::<R>(&bytes[..len]).is_none()));
    let tagged = [&bytes[..bytes.len() - 1], b"\x01\x09\x02hi"].concat();
    assert_eq!(read(&bytes).as_ref(), Some(&request));
    assert_eq!(read(&tagged), Some(request));
    survives_damage(vec![bytes, tagged], |bytes| read::<R>(bytes).is_some());
}

#[test]
fn requests_come_back_whole_and_survive_damage() {
    check(ApiVersionsRequest {
        client_software_name: text("name"),
        client_software_version: text("1"),
        cluster_id: Some(text("cluster")),
        node_id: 7,
    });
    let commit = messages::OffsetCommitRequest::default()
        .with_group_id(text("group"))
        .with_generation_id_or_member_epoch(5)
        .with_member_id(text("member"))
        .with_group_instance_id(Some(text("instance")));
    check(OffsetCommitRequest(commit.with_topics(offsets())));
    let sender = messages::TxnOffsetCommitRequest::default()
        .with_transactional_id(text("id"))
        .with_group_id(text("group"))
        .with_producer_id(8.into())
        .with_producer_epoch(9)
        .with_generation_id(5)
        .with_member_id(text("member"));
    check(TxnOffsetCommitRequest { sender, topics: offsets() });
    let topic = OffsetFetchRequestTopics::default().with_topic_id(uuid::Uuid::from_u128(4));
    let all = OffsetFetchRequestGroup::default().with_group_id(text("group")).with_topics(None);
    let some = all.clone().with_topics(Some(vec![topic.with_partition_indexes(vec![0, 6])]));
    let fetch = messages::OffsetFetchRequest::default().with_require_stable(true);
    check(OffsetFetchRequest(fetch.with_groups(vec![all, some.with_member_epoch(5)])));
}

#[test]
fn older_transactional_replies_are_read_as_offset_commit_replies() {
    let partition =
        TxnOffsetCommitResponsePartition::default().with_partition_index(3).with_error_code(22);
    let topic = TxnOffsetCommitResponseTopic::default().with_name(text("t"));
    let sent = messages::TxnOffsetCommitResponse::default()
        .with_throttle_time_ms(9)
        .with_topics(vec![topic.with_partitions(vec![partition])]);
    for version in 0..=5 {
        let got = TxnOffsetCommitRequest::decode_response(reply(&sent, version), version).unwrap();
        let (topic, throttle) = (&got.0.topics[0], TxnOffsetCommitRequest::throttle_time_ms(&got));
        let partition = (topic.partitions[0].partition_index, topic.partitions[0].error_code);
        assert_eq!((topic.name.as_str(), partition, throttle), ("t", (3, 22), 9));
    }
}
