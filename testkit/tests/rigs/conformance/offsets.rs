use ottla_codec::{
    ResponseError::{self, *},
    StrBytes,
    messages::{
        offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic},
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic},
        *,
    },
};

use crate::wire::*;

/// A group's name, with a connection to its coordinator.
pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) coordinator: i32,
    pub(crate) connection: Connection,
}

impl Group {
    pub(crate) async fn new(target: &Target) -> Self {
        let id = unique("group");
        let coordinator = target.coordinator(0, &id).await;
        let mut group =
            Self { id: text(&id), coordinator, connection: target.broker(coordinator).await };
        let all = OffsetFetchRequest::default().with_group_id(group.id.clone());
        group.connection.settle(7, &all, |reply| reply.error_code).await;
        group
    }

    pub(crate) fn commit_request(
        &self,
        topic: &str,
        partition: OffsetCommitRequestPartition,
    ) -> OffsetCommitRequest {
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(topic))
            .with_partitions(vec![partition]);
        OffsetCommitRequest::default().with_group_id(self.id.clone()).with_topics(vec![topic])
    }

    pub(crate) async fn send(
        &mut self,
        version: i16,
        request: &OffsetCommitRequest,
    ) -> Option<ResponseError> {
        error(self.connection.call(version, request).await.topics[0].partitions[0].error_code)
    }

    /// Commits partition 0 as a member in a generation.
    pub(crate) async fn commit(
        &mut self,
        topic: &str,
        offset: i64,
        member: &StrBytes,
        generation: i32,
    ) -> Option<ResponseError> {
        let request = self.commit_request(topic, at(offset)).with_member_id(member.clone());
        self.send(9, &request.with_generation_id_or_member_epoch(generation)).await
    }

    pub(crate) fn fetch_request(&self, topic: &str) -> OffsetFetchRequest {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(text(topic))
            .with_partition_indexes(vec![0]);
        OffsetFetchRequest::default().with_group_id(self.id.clone()).with_topics(Some(vec![topic]))
    }

    pub(crate) async fn committed(
        &mut self,
        topic: &str,
        stable: bool,
    ) -> Result<i64, ResponseError> {
        let reply =
            self.connection.call(7, &self.fetch_request(topic).with_require_stable(stable)).await;
        error(reply.error_code).map_or(Ok(()), Err)?;
        let partition = &reply.topics[0].partitions[0];
        error(partition.error_code).map_or(Ok(partition.committed_offset), Err)
    }
}

pub(super) fn at(offset: i64) -> OffsetCommitRequestPartition {
    OffsetCommitRequestPartition::default().with_committed_offset(offset)
}

async fn offsets_come_back_in_every_version(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    assert_eq!(group.committed(&topic.name, true).await, Ok(-1));
    let commit = group.commit_request(
        &topic.name,
        at(5).with_committed_leader_epoch(3).with_committed_metadata(Some(text("note"))),
    );
    for version in 2..=9 {
        assert_eq!(group.send(version, &commit).await, OK);
    }
    for version in 1..=7 {
        let found = group
            .connection
            .call(version, &group.fetch_request(&topic.name))
            .await
            .topics
            .remove(0)
            .partitions
            .remove(0);
        assert_eq!((found.committed_offset, found.metadata), (5, Some(text("note"))));
        assert_eq!(found.committed_leader_epoch, if version >= 5 { 3 } else { -1 });
    }
    for version in 8..=9 {
        let all =
            OffsetFetchRequestGroup::default().with_group_id(group.id.clone()).with_topics(None);
        let reply = group
            .connection
            .call(version, &OffsetFetchRequest::default().with_groups(vec![all]))
            .await;
        let found = &reply.groups[0].topics[0];
        assert_eq!((&found.name, found.partitions[0].committed_offset), (&topic.name, 5));
    }
}

async fn bad_commits_are_refused(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    let of_a_member = group
        .commit_request(&topic.name, at(1))
        .with_member_id(text("m"))
        .with_generation_id_or_member_epoch(1);
    assert_eq!(group.send(8, &of_a_member).await, Some(IllegalGeneration));
    assert_eq!(group.send(9, &of_a_member).await, Some(GroupIdNotFound));
    assert_eq!(
        group.send(9, &group.commit_request("missing", at(1))).await,
        Some(UnknownTopicOrPartition)
    );
    let long = at(1).with_committed_metadata(Some(text(&"x".repeat(4097))));
    assert_eq!(
        group.send(9, &group.commit_request(&topic.name, long)).await,
        Some(OffsetMetadataTooLarge)
    );
    group.connection = target.broker(group.coordinator % 3 + 1).await;
    assert_eq!(
        group.send(9, &group.commit_request(&topic.name, at(1))).await,
        Some(NotCoordinator)
    );
    assert_eq!(group.committed(&topic.name, false).await, Err(NotCoordinator));
}

ottla_testkit::on_both!(offsets_come_back_in_every_version, bad_commits_are_refused,);
