//! Each control of the in-process cluster, as a raw client sees it.

use ottla_codec::{ResponseError::*, messages::*};
use ottla_testkit::{Api, MockCluster, StoredRecord};

use crate::{
    conformance::{Consumer, Member, offsets::Group, transactions::Producer},
    wire::*,
};

/// Three brokers, and a topic whose one partition is on broker 1.
async fn start() -> (MockCluster, Target, Topic) {
    let cluster = MockCluster::builder().brokers(3).in_memory().unwrap();
    let target = Target::in_memory(&cluster);
    let topic = target.topic(1, &[]).await;
    (cluster, target, topic)
}

/// The leader and its epoch, as one broker tells them.
async fn leadership(target: &Target, broker: i32, topic: &Topic) -> (i32, i32) {
    let topic = describe(&mut target.broker(broker).await, &topic.name).await;
    (topic.partitions[0].leader_id.0, topic.partitions[0].leader_epoch)
}

fn offsets(records: Vec<StoredRecord>) -> Vec<i64> {
    records.iter().map(StoredRecord::offset).collect()
}

#[tokio::test(start_paused = true)]
async fn topics_are_made_grown_set_and_deleted() {
    let (cluster, target, mut topic) = start().await;
    cluster.create_partitions(&topic.name, 3).unwrap();
    assert_eq!(describe(&mut target.any().await, &topic.name).await.partitions.len(), 3);
    cluster.set_topic_config(&topic.name, "max.message.bytes", 10).unwrap();
    assert_eq!(topic.produce(batch(&["a"])).await, Err(MessageTooLarge));
    cluster.delete_topic(&topic.name).unwrap();
    assert_eq!(topic.produce(batch(&["a"])).await, Err(UnknownTopicOrPartition));
    cluster.create_topic(&topic.name, 1).unwrap();
    assert_eq!(error(topic.fetch(0).await.error_code), Some(UnknownTopicId));
    assert_eq!(topic.produce(batch(&["a"])).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_log_is_appended_to_compacted_trimmed_and_truncated() {
    let (cluster, _, mut topic) = start().await;
    let name = topic.name.clone();
    for first in [0, 2, 4, 6] {
        assert_eq!(cluster.append(&name, 0, ["a", "b"]).unwrap(), first);
    }
    cluster.compact(&name, 0, [2, 3, 5]).unwrap();
    assert_eq!(offsets(cluster.records(&name, 0).unwrap()), [0, 1, 4, 6, 7]);
    assert_eq!(base_offsets(&topic.fetch(0).await), [0, 2, 4, 6]);
    cluster.compact_batches(&name, 0, [4]).unwrap();
    assert_eq!(base_offsets(&topic.fetch(4).await), [6]);

    cluster.delete_records(&name, 0, 1).unwrap();
    assert_eq!(error(topic.fetch(0).await.error_code), Some(OffsetOutOfRange));
    assert_eq!(cluster.truncate(&name, 0, 7).unwrap(), 6);
    assert_eq!(cluster.append_batch(&name, 0, batch(&["c"])).unwrap(), 6);
    assert_eq!(cluster.watermarks(&name, 0).unwrap(), 1..7);
    let diverged = topic.fetch_with(7, |it| it.with_last_fetched_epoch(0)).await.diverging_epoch;
    assert_eq!((diverged.epoch, diverged.end_offset), (0, 6));
    assert_eq!(cluster.records(&name, 0).unwrap()[1].value(), Some(&b"c"[..]));
}

#[tokio::test(start_paused = true)]
async fn a_killed_broker_hands_over_and_comes_back_as_a_follower() {
    let (cluster, target, mut topic) = start().await;
    cluster.move_leader(&topic.name, 0, 2).unwrap();
    assert_eq!(topic.produce(batch(&["a"])).await, Err(NotLeaderOrFollower));
    let mut connection = target.broker(2).await;
    cluster.kill(2).unwrap();
    assert!(connection.is_closed().await);
    assert!(target.dial(&cluster.address(2).unwrap()).await.is_err());
    assert_eq!(target.any().await.call(12, &MetadataRequest::default()).await.brokers.len(), 2);
    assert!(cluster.move_leader(&topic.name, 0, 2).is_err());
    cluster.restart(2).unwrap();
    assert_eq!(leadership(&target, 2, &topic).await, (1, 2));

    cluster.remove_leader(&topic.name, 0).unwrap();
    assert_eq!(leadership(&target, 2, &topic).await, (-1, 3));
    cluster.restart(3).unwrap();
    assert_eq!(topic.produce(batch(&["a"])).await, Ok(0));
}

#[tokio::test(start_paused = true)]
async fn a_broker_is_paused_disconnected_and_moved() {
    let (cluster, target, Topic { mut connection, .. }) = start().await;
    cluster.pause(1).unwrap();
    connection.send(12, &MetadataRequest::default()).await;
    assert!(connection.is_silent().await);
    cluster.resume(1).unwrap();
    assert_eq!(connection.receive::<MetadataRequest>(12).await.brokers.len(), 3);
    assert_eq!(cluster.open_connections(), 1);
    cluster.disconnect(1).unwrap();
    assert!(connection.is_closed().await);
    assert_eq!(cluster.open_connections(), 0);

    let old = cluster.address(2).unwrap();
    cluster.move_broker(2).unwrap();
    assert!(target.dial(&old).await.is_err());
    target.broker(2).await.call(0, &ApiVersionsRequest::default()).await;
    assert_eq!(cluster.request_count_at(2, Api::ApiVersions), 1);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_broker_tells_of_the_old_leader() {
    let (cluster, target, topic) = start().await;
    cluster.freeze_metadata(3).unwrap();
    cluster.move_leader(&topic.name, 0, 2).unwrap();
    assert_eq!(leadership(&target, 3, &topic).await, (1, 0));
    assert_eq!(leadership(&target, 1, &topic).await, (2, 1));
    cluster.thaw_metadata(3).unwrap();
    assert_eq!(leadership(&target, 3, &topic).await, (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_group_moves_with_its_members_and_offsets() {
    let (cluster, target, topic) = start().await;
    let mut group = Group::new(&target).await;
    let mut member = Member::new(&target, &group, &["range"]).await;
    member.join_and_sync().await;
    assert_eq!(group.commit(&topic.name, 4, &member.join.member_id, 1).await, OK);
    let to = group.coordinator % 3 + 1;
    cluster.move_group_coordinator(&group.id, to).unwrap();
    assert_eq!(member.heartbeat().await, Some(NotCoordinator));
    assert_eq!(target.coordinator(0, &group.id).await, to);
    member.connection = target.broker(to).await;
    assert_eq!(member.heartbeat().await, OK);
    assert_eq!(cluster.committed_offset(&group.id, &topic.name, 0), Some(4));
    cluster.evict_member(&group.id, &member.join.member_id).unwrap();
    assert_eq!(member.heartbeat().await, Some(UnknownMemberId));
}

#[tokio::test(start_paused = true)]
async fn a_member_of_the_consumer_protocol_is_listed_and_evicted() {
    let (cluster, target, topic) = start().await;
    let mut group = Group::new(&target).await;
    let mut member = Consumer::new(&group, &topic);
    assert_eq!(member.heartbeat(&mut group).await, Ok(1));
    let listed = cluster.group_members(&group.id).remove(0);
    assert_eq!(
        (listed.client_id(), listed.assignment()),
        ("raw", &[(topic.name.to_string(), 0)][..])
    );
    cluster.evict_member(&group.id, listed.id()).unwrap();
    assert_eq!(member.heartbeat(&mut group).await, Err(UnknownMemberId));
}

#[tokio::test(start_paused = true)]
async fn a_transaction_is_moved_exhausted_and_forgotten() {
    let (cluster, target, mut topic) = start().await;
    let mut producer = Producer::new(&target, true).await;
    let (name, id) = (producer.name.clone(), producer.id);
    producer.epoch = i16::MAX - 1;
    cluster.set_producer_epoch(&name, producer.epoch).unwrap();
    producer.write(&mut topic).await;
    assert!(cluster.committed_records(&topic.name, 0).unwrap().is_empty());
    assert_eq!((producer.end(true).await, producer.epoch), (OK, 0));
    assert_ne!(producer.id, id);
    producer.write(&mut topic).await;
    cluster.forget_transactional_id(&name);
    assert_eq!(producer.end(true).await, Some(InvalidProducerIdMapping));
    assert_eq!(offsets(cluster.committed_records(&topic.name, 0).unwrap()), [0]);

    let to = cluster.transaction_coordinator(&name).unwrap() % 3 + 1;
    cluster.move_transaction_coordinator(&name, to).unwrap();
    assert_eq!(target.coordinator(1, &name).await, to);
}

#[tokio::test(start_paused = true)]
async fn forgotten_producers_and_sessions_are_unknown() {
    let (cluster, _, mut topic) = start().await;
    assert_eq!(topic.produce(numbered(1, 0, 0, 1)).await, Ok(0));
    cluster.forget_producers(&topic.name, 0).unwrap();
    assert_eq!(topic.produce(numbered(1, 0, 0, 1)).await, Ok(1));

    let open = topic.fetch_request(0, |it| it).with_session_epoch(0);
    let id = topic.connection.call(17, &open).await.session_id;
    cluster.forget_fetch_sessions(1).unwrap();
    let next = topic.connection.call(17, &open.with_session_id(id).with_session_epoch(1)).await;
    assert_eq!(error(next.error_code), Some(FetchSessionIdNotFound));
}

#[tokio::test(start_paused = true)]
async fn versions_are_capped_and_features_changed() {
    let (cluster, _, mut topic) = start().await;
    cluster.cap_version(Api::Produce, 8);
    cluster.cap_version(Api::ConsumerGroupHeartbeat, -1);
    cluster.set_versions(1, Api::Fetch, 6..=9).unwrap();
    cluster.set_transaction_version(1);
    let reply = topic.connection.call(3, &ApiVersionsRequest::default()).await;
    let offered = |api: Api| {
        let found = reply.api_keys.iter().find(|it| it.api_key == api.key());
        found.map(|it| it.min_version..=it.max_version)
    };
    let apis = [Api::Produce, Api::Fetch, Api::ConsumerGroupHeartbeat];
    assert_eq!(apis.map(offered), [Some(3..=8), Some(6..=9), None]);
    let feature = reply.finalized_features.iter().find(|it| it.name.starts_with("transaction"));
    assert_eq!(feature.unwrap().max_version_level, 1);
    topic.connection.send(9, &topic.produce_request(batch(&["a"]))).await;
    assert!(topic.connection.is_closed().await);
}

#[tokio::test(start_paused = true)]
async fn quirks_show_in_replies() {
    let (cluster, target, mut topic) = start().await;
    let mut producer = Producer::new(&target, true).await;
    for _ in 0..2 {
        producer.write(&mut topic).await;
        producer.end(false).await;
    }
    cluster.reverse_aborted_list(true);
    let data = topic.read(&topic.fetch_request(0, |it| it).with_isolation_level(1)).await;
    assert_eq!(data.aborted_transactions.unwrap()[0].first_offset, 2);

    cluster.add_unknown_tags(true);
    cluster.hide_topic_ids(true);
    cluster.hide_leader_epochs(true);
    let described = describe(&mut topic.connection, &topic.name).await;
    assert!(described.topic_id.is_nil() && described.partitions[0].leader_epoch == -1);
    assert!(!described.partitions[0].unknown_tagged_fields.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_leader_points_to_the_replica_in_the_consumers_rack() {
    let cluster = MockCluster::builder().brokers(3).rack(3, "far").in_memory().unwrap();
    let mut topic = Target::in_memory(&cluster).topic(1, &[]).await;
    let request = topic.fetch_request(0, |it| it).with_rack_id(text("far"));
    assert_eq!(topic.read(&request).await.preferred_read_replica, 3);
}

#[tokio::test]
async fn mistakes_are_named() {
    let builder = MockCluster::builder;
    for (builder, expected) in [
        (builder().brokers(0), "not 0"),
        (builder().transaction_version(3), "not 3"),
        (builder().rack(2, "a"), "broker 2"),
        (builder().topic("a b", 1), "\"a b\""),
        (builder().topic("a", 0), "not 0"),
        (builder().config("no.such", 1), "num.partitions"),
        (builder().config("num.partitions", "x"), "\"x\""),
    ] {
        let message = builder.in_memory().unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
    let cluster = builder().in_memory().unwrap();
    assert!(cluster.kill(2).unwrap_err().to_string().contains("no broker 2"));
    assert!(cluster.records("a", -1).unwrap_err().to_string().contains("no partition -1"));
}
