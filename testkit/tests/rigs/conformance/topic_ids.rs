//! Offsets that are committed and read by topic id.

use ottla_codec::{
    ResponseError::{self, *},
    messages::{
        offset_commit_request::OffsetCommitRequestTopic,
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics},
        *,
    },
    newer,
};
use uuid::Uuid;

use super::{
    Consumer,
    offsets::{Group, at},
    transactions::Producer,
};
use crate::wire::*;

const UNKNOWN: Uuid = Uuid::from_u128(77);

fn offsets(ids: &[Uuid], offset: i64) -> Vec<OffsetCommitRequestTopic> {
    let topic = OffsetCommitRequestTopic::default().with_partitions(vec![at(offset)]);
    ids.iter().map(|id| topic.clone().with_topic_id(*id)).collect()
}

/// In the order of `ids`, which a broker does not keep.
fn errors(reply: &OffsetCommitResponse, ids: &[Uuid]) -> Vec<Option<ResponseError>> {
    let topic = |id: &Uuid| reply.topics.iter().find(|topic| topic.topic_id == *id).unwrap();
    ids.iter().map(|id| error(topic(id).partitions[0].error_code)).collect()
}

async fn commit(group: &mut Group, ids: &[Uuid], offset: i64) -> Vec<Option<ResponseError>> {
    let request = OffsetCommitRequest::default().with_group_id(group.id.clone());
    let request = newer::OffsetCommitRequest(request.with_topics(offsets(ids, offset)));
    errors(&group.connection.call(10, &request).await, ids)
}

fn request_in(
    producer: &Producer,
    group: &Group,
    ids: &[Uuid],
    generation: i32,
) -> newer::TxnOffsetCommitRequest {
    let sender = TxnOffsetCommitRequest::default()
        .with_transactional_id(producer.name.clone())
        .with_group_id(group.id.clone())
        .with_generation_id(generation)
        .with_producer_id(producer.id)
        .with_producer_epoch(producer.epoch);
    newer::TxnOffsetCommitRequest { sender, topics: offsets(ids, 9) }
}

async fn commit_in(
    producer: &Producer,
    group: &mut Group,
    ids: &[Uuid],
    generation: i32,
) -> Vec<Option<ResponseError>> {
    let request = request_in(producer, group, ids, generation);
    let first = |reply: &newer::TxnOffsetCommitResponse| {
        errors(&reply.0, ids)[0].map_or(0, |error| error.code())
    };
    errors(&group.connection.settle(6, &request, first).await.0, ids)
}

/// Partition 0 of one topic, or of the only one that the group has offsets in.
async fn fetch(group: &mut Group, id: Option<Uuid>) -> Result<(Uuid, i64), ResponseError> {
    let topic = OffsetFetchRequestTopics::default().with_partition_indexes(vec![0]);
    let asked = OffsetFetchRequestGroup::default()
        .with_group_id(group.id.clone())
        .with_member_id(None)
        .with_topics(id.map(|id| vec![topic.with_topic_id(id)]));
    let request = OffsetFetchRequest::default().with_groups(vec![asked]).with_require_stable(true);
    let reply = group.connection.call(10, &newer::OffsetFetchRequest(request)).await;
    let topic = &reply.groups[0].topics[0];
    let partition = &topic.partitions[0];
    error(partition.error_code).map_or(Ok((topic.topic_id, partition.committed_offset)), Err)
}

async fn an_unknown_id_fails_alone(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    assert_eq!(fetch(&mut group, Some(topic.id)).await, Ok((topic.id, -1)));
    let answers = commit(&mut group, &[topic.id, UNKNOWN, Uuid::nil()], 5).await;
    assert_eq!(answers, [OK, Some(UnknownTopicId), Some(UnknownTopicId)]);
    assert_eq!(fetch(&mut group, Some(topic.id)).await, Ok((topic.id, 5)));
    assert_eq!(fetch(&mut group, None).await, Ok((topic.id, 5)));
    assert_eq!(fetch(&mut group, Some(UNKNOWN)).await, Err(UnknownTopicId));
    assert_eq!(group.committed(&topic.name, true).await, Ok(5));

    group.connection = target.broker(group.coordinator % 3 + 1).await;
    let answers = commit(&mut group, &[topic.id, UNKNOWN], 6).await;
    assert_eq!(answers, [Some(NotCoordinator), Some(UnknownTopicId)]);
}

async fn a_transaction_commits_by_id(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    let mut producer = Producer::new(&target, true).await;
    assert_eq!(commit_in(&producer, &mut group, &[topic.id], 7).await, [Some(GroupIdNotFound)]);
    let answers = commit_in(&producer, &mut group, &[topic.id, UNKNOWN], -1).await;
    assert_eq!(answers, [OK, Some(UnknownTopicId)]);
    assert_eq!(fetch(&mut group, Some(topic.id)).await, Err(UnstableOffsetCommit));
    assert_eq!(producer.end(true).await, OK);
    let found = eventually(async || fetch(&mut group, Some(topic.id)).await.ok()).await;
    assert_eq!(found, (topic.id, 9));
}

async fn a_transaction_is_told_of_a_stale_member_epoch_only_with_ids(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    let (producer, mut member) =
        (Producer::new(&target, true).await, Consumer::new(&group, &topic));
    eventually(async || (member.heartbeat(&mut group).await == Ok(1)).then_some(())).await;
    let mut request = request_in(&producer, &group, &[topic.id], member.request.member_epoch + 1);
    request.sender.member_id = member.request.member_id.clone();
    request.topics[0].name = topic.name.clone();
    let code = |reply: &newer::TxnOffsetCommitResponse| reply.0.topics[0].partitions[0].error_code;
    for (version, expected) in [(5, IllegalGeneration), (6, StaleMemberEpoch)] {
        let reply = group.connection.settle(version, &request, code).await;
        assert_eq!(error(code(&reply)), Some(expected));
    }
}

async fn a_deleted_topic_takes_its_committed_and_pending_offsets_along(target: Target) {
    let (topic, kept) = (target.topic(1, &[]).await, target.topic(1, &[]).await);
    let (mut group, mut producer) = (Group::new(&target).await, Producer::new(&target, true).await);
    assert_eq!(commit(&mut group, &[topic.id], 5).await, [OK]);
    assert_eq!(commit_in(&producer, &mut group, &[topic.id, kept.id], -1).await, [OK, OK]);

    let delete = DeleteTopicsRequest::default().with_topic_names(vec![topic.name.clone()]);
    let mut admin = target.any().await;
    assert_eq!(admin.call(5, &delete.with_timeout_ms(30_000)).await.responses[0].error_code, 0);
    eventually(async || (group.committed(&topic.name, true).await == Ok(-1)).then_some(())).await;
    let create = CreateTopicsRequest::default().with_topics(vec![new_topic(&topic.name, 1, 1)]);
    let new_id = admin.call(7, &create).await.topics[0].topic_id;

    assert_eq!(producer.end(true).await, OK);
    assert_eq!(eventually(async || fetch(&mut group, Some(kept.id)).await.ok()).await.1, 9);
    assert_eq!(eventually(async || fetch(&mut group, Some(new_id)).await.ok()).await.1, -1);
    assert_eq!(group.committed(&topic.name, true).await, Ok(-1));
    assert_eq!(commit(&mut group, &[topic.id], 6).await, [Some(UnknownTopicId)]);
}

ottla_testkit::on_both!(
    an_unknown_id_fails_alone,
    a_transaction_commits_by_id,
    a_transaction_is_told_of_a_stale_member_epoch_only_with_ids,
    a_deleted_topic_takes_its_committed_and_pending_offsets_along,
);
