use ottla_codec::{
    ResponseError::{self, *},
    messages::{consumer_group_heartbeat_request::TopicPartitions, *},
};

use super::offsets::Group;
use crate::wire::*;

/// A member under the consumer group protocol. It sends every field every time.
pub(crate) struct Consumer {
    pub(crate) request: ConsumerGroupHeartbeatRequest,
    assigned: Vec<TopicPartitions>,
}

impl Consumer {
    pub(crate) fn new(group: &Group, topic: &Topic) -> Self {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group.id.clone())
            .with_member_id(text(&unique("member")))
            .with_rebalance_timeout_ms(30_000)
            .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()));
        Self { request, assigned: Vec::new() }
    }

    /// How many partitions it is assigned. It owns what it did before, until it acknowledges.
    pub(crate) async fn heartbeat(&mut self, group: &mut Group) -> Result<usize, ResponseError> {
        let reply = group.connection.call(1, &self.request).await;
        error(reply.error_code).map_or(Ok(()), Err)?;
        self.request.member_epoch = reply.member_epoch;
        if let Some(assignment) = reply.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.assigned = topics
                .map(|it| {
                    TopicPartitions::default()
                        .with_topic_id(it.topic_id)
                        .with_partitions(it.partitions)
                })
                .collect();
        }
        Ok(self.assigned.iter().map(|topic| topic.partitions.len()).sum())
    }

    async fn await_assignment(&mut self, group: &mut Group, count: usize) {
        eventually(async || (self.heartbeat(group).await.unwrap() == count).then_some(())).await;
    }

    pub(crate) async fn acknowledge(&mut self, group: &mut Group) {
        self.request.topic_partitions = Some(self.assigned.clone());
        self.heartbeat(group).await.unwrap();
    }

    async fn take(&mut self, group: &mut Group, count: usize) {
        self.await_assignment(group, count).await;
        self.acknowledge(group).await;
    }

    async fn leave(&mut self, group: &mut Group, epoch: i32) {
        self.request.member_epoch = epoch;
        self.heartbeat(group).await.unwrap();
        assert_eq!(self.request.member_epoch, epoch);
    }
}

async fn a_partition_moves_only_after_its_owner_lets_go(target: Target) {
    for assignor in ["uniform", "range"] {
        let (topic, mut group) = (target.topic(4, &[]).await, Group::new(&target).await);
        let [mut first, mut second] = [(); 2].map(|()| Consumer::new(&group, &topic));
        first.request.server_assignor = Some(text(assignor));
        first.take(&mut group, 4).await;
        let epoch = first.request.member_epoch;
        assert_eq!(second.heartbeat(&mut group).await, Ok(0));
        first.await_assignment(&mut group, 2).await;
        assert_eq!(
            (first.request.member_epoch, second.heartbeat(&mut group).await),
            (epoch, Ok(0))
        );
        assert_eq!(group.commit(&topic.name, 1, &first.request.member_id, epoch).await, OK);
        first.acknowledge(&mut group).await;
        assert!(first.request.member_epoch > epoch);
        second.take(&mut group, 2).await;

        // As if the reply that raised its epoch had been lost.
        first.request.member_epoch = epoch;
        assert_eq!(first.heartbeat(&mut group).await, Ok(2));
        first.leave(&mut group, -1).await;
        second.take(&mut group, 4).await;
    }
}

async fn wrong_epochs_and_members_are_refused(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    let mut member = Consumer::new(&group, &topic);
    member.take(&mut group, 1).await;
    member.request.member_epoch += 1;
    let (id, epoch) = (member.request.member_id.clone(), member.request.member_epoch);
    assert_eq!(member.heartbeat(&mut group).await, Err(FencedMemberEpoch));
    assert_eq!(group.commit(&topic.name, 1, &id, epoch).await, Some(StaleMemberEpoch));
    member.request.member_id = text("stranger");
    assert_eq!(member.heartbeat(&mut group).await, Err(UnknownMemberId));
    assert_eq!(group.commit(&topic.name, 1, &text("stranger"), epoch).await, Some(UnknownMemberId));
    assert_eq!(group.commit(&topic.name, 1, &text(""), -1).await, Some(UnknownMemberId));
}

async fn bad_first_heartbeats_are_refused(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    let join = || Consumer::new(&group, &topic).request;
    for (request, expected) in [
        (join().with_member_id(text("")), InvalidRequest),
        (join().with_rebalance_timeout_ms(-1), InvalidRequest),
        (join().with_topic_partitions(None), InvalidRequest),
        (join().with_subscribed_topic_names(None), InvalidRequest),
        (join().with_member_epoch(-2), InvalidRequest),
        (join().with_member_epoch(1), GroupIdNotFound),
        (join().with_server_assignor(Some(text("other"))), UnsupportedAssignor),
        (join().with_subscribed_topic_regex(Some(text("["))), InvalidRegularExpression),
    ] {
        assert_eq!(
            error(group.connection.call(1, &request).await.error_code),
            Some(expected),
            "{request:?}"
        );
    }
}

async fn a_pattern_matches_whole_names(target: Target) {
    let (wanted, other, mut group) =
        (target.topic(2, &[]).await, target.topic(1, &[]).await, Group::new(&target).await);
    let mut member = Consumer::new(&group, &wanted);
    member.request.subscribed_topic_names = None;
    member.request.subscribed_topic_regex =
        Some(text(&format!("t.*{}|{}", &wanted.name[5..], &other.name[1..])));
    member.take(&mut group, 2).await;
    assert_eq!(member.assigned[0].topic_id, wanted.id);
}

async fn a_static_members_partitions_wait_for_it(target: Target) {
    let (topic, mut group) = (target.topic(2, &[]).await, Group::new(&target).await);
    let [mut old, mut new] = [(); 2].map(|()| Consumer::new(&group, &topic));
    (old.request.instance_id, new.request.instance_id) =
        (Some(text("host-1")), Some(text("host-1")));
    old.take(&mut group, 2).await;
    let epoch = old.request.member_epoch;
    assert_eq!(new.heartbeat(&mut group).await, Err(UnreleasedInstanceId));
    old.leave(&mut group, -2).await;
    assert_eq!((new.heartbeat(&mut group).await, new.request.member_epoch), (Ok(2), epoch));
    old.request.member_epoch = epoch;
    assert_eq!(old.heartbeat(&mut group).await, Err(FencedInstanceId));
}

async fn a_member_that_does_not_let_go_is_dropped_after_its_rebalance_timeout(target: Target) {
    let (topic, mut group) = (target.topic(2, &[]).await, Group::new(&target).await);
    let [mut stuck, mut other] = [(); 2].map(|()| Consumer::new(&group, &topic));
    stuck.request.rebalance_timeout_ms = 1000;
    stuck.take(&mut group, 2).await;
    other.heartbeat(&mut group).await.unwrap();
    stuck.await_assignment(&mut group, 1).await;
    other.take(&mut group, 2).await;
    assert_eq!(stuck.heartbeat(&mut group).await, Err(UnknownMemberId));
}

ottla_testkit::on_both!(
    a_partition_moves_only_after_its_owner_lets_go,
    wrong_epochs_and_members_are_refused,
    bad_first_heartbeats_are_refused,
    a_pattern_matches_whole_names,
    a_static_members_partitions_wait_for_it,
    a_member_that_does_not_let_go_is_dropped_after_its_rebalance_timeout,
);
