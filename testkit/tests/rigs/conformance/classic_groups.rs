use bytes::Bytes;
use ottla_codec::{
    ResponseError::{self, *},
    Subscription,
    messages::{
        join_group_request::JoinGroupRequestProtocol, leave_group_request::MemberIdentity,
        sync_group_request::SyncGroupRequestAssignment, *,
    },
};

use super::offsets::Group;
use crate::wire::*;

pub(crate) struct Member {
    pub(crate) connection: Connection,
    pub(crate) join: JoinGroupRequest,
    generation: i32,
}

impl Member {
    pub(crate) async fn new(target: &Target, group: &Group, protocols: &[&str]) -> Self {
        let metadata = Subscription::default().encode().unwrap();
        let protocols = protocols.iter().map(|name| {
            JoinGroupRequestProtocol::default()
                .with_name(text(name))
                .with_metadata(metadata.clone())
        });
        let join = JoinGroupRequest::default()
            .with_group_id(group.id.clone())
            .with_session_timeout_ms(30_000)
            .with_rebalance_timeout_ms(30_000)
            .with_protocol_type(text("consumer"))
            .with_protocols(protocols.collect());
        Self { connection: target.broker(group.coordinator).await, join, generation: -1 }
    }

    /// Sends JoinGroup, after getting a member id if it needs one.
    pub(crate) async fn start_join(&mut self) {
        if self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let reply = self.connection.call(9, &self.join).await;
            assert_eq!(error(reply.error_code), Some(MemberIdRequired));
            self.join.member_id = reply.member_id;
        }
        self.connection.send(9, &self.join).await;
    }

    async fn joined(&mut self) -> JoinGroupResponse {
        let reply = self.connection.receive::<JoinGroupRequest>(9).await;
        assert_eq!(error(reply.error_code), OK);
        (self.join.member_id, self.generation) = (reply.member_id.clone(), reply.generation_id);
        reply
    }

    async fn join(&mut self) -> JoinGroupResponse {
        self.start_join().await;
        self.joined().await
    }

    /// A leader gives each member its own id as its assignment.
    async fn start_sync(&mut self, joined: &JoinGroupResponse) {
        let assignments = joined.members.iter().map(|member| {
            SyncGroupRequestAssignment::default()
                .with_member_id(member.member_id.clone())
                .with_assignment(member.member_id.clone().into())
        });
        let request = SyncGroupRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone())
            .with_protocol_type(joined.protocol_type.clone())
            .with_protocol_name(joined.protocol_name.clone());
        self.connection.send(5, &request.with_assignments(assignments.collect())).await;
    }

    async fn synced(&mut self) -> Result<Bytes, ResponseError> {
        let reply = self.connection.receive::<SyncGroupRequest>(5).await;
        error(reply.error_code).map_or(Ok(reply.assignment), Err)
    }

    pub(crate) async fn join_and_sync(&mut self) -> Bytes {
        let joined = self.join().await;
        self.start_sync(&joined).await;
        self.synced().await.unwrap()
    }

    pub(crate) async fn heartbeat(&mut self) -> Option<ResponseError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.join.group_id.clone())
            .with_generation_id(self.generation);
        let request = request
            .with_member_id(self.join.member_id.clone())
            .with_group_instance_id(self.join.group_instance_id.clone());
        error(self.connection.call(4, &request).await.error_code)
    }

    async fn notice_rebalance(&mut self) {
        assert_eq!(eventually(async || self.heartbeat().await).await, RebalanceInProgress);
    }

    async fn commit(&self, group: &mut Group, topic: &Topic) -> Option<ResponseError> {
        group.commit(&topic.name, 1, &self.join.member_id, self.generation).await
    }
}

/// A leader and a follower, who have joined generation 2 and have not synced.
async fn pair(target: &Target, group: &Group, session_ms: i32) -> [(Member, JoinGroupResponse); 2] {
    let mut leader = Member::new(target, group, &["sticky", "range"]).await;
    leader.join_and_sync().await;
    let mut follower = Member::new(target, group, &["range"]).await;
    follower.join.session_timeout_ms = session_ms;
    follower.start_join().await;
    leader.notice_rebalance().await;
    let (led, followed) = (leader.join().await, follower.joined().await);
    [(leader, led), (follower, followed)]
}

async fn a_rebalance_hands_out_the_leaders_assignment(target: Target) {
    let group = Group::new(&target).await;
    let [(mut leader, led), (mut follower, followed)] = pair(&target, &group, 30_000).await;
    assert_eq!((led.generation_id, led.members.len(), followed.members.len()), (2, 2, 0));
    assert_eq!((&followed.leader, &followed.protocol_name), (&led.member_id, &Some(text("range"))));
    follower.start_sync(&followed).await;
    assert!(follower.connection.is_silent().await);
    leader.start_sync(&led).await;
    assert_eq!(leader.synced().await, Ok(led.member_id.into()));
    assert_eq!(follower.synced().await, Ok(followed.member_id.into()));

    // A follower that has not changed starts no rebalance. A leader always does.
    assert_eq!(follower.join().await.generation_id, 2);
    assert_eq!(leader.heartbeat().await, OK);
    leader.start_join().await;
    follower.notice_rebalance().await;
}

async fn commits_are_checked_against_the_generation(target: Target) {
    let (topic, mut group) = (target.topic(1, &[]).await, Group::new(&target).await);
    let [(mut leader, led), (mut follower, _)] = pair(&target, &group, 30_000).await;
    assert_eq!(leader.heartbeat().await, OK);
    assert_eq!(leader.commit(&mut group, &topic).await, Some(RebalanceInProgress));
    leader.start_sync(&led).await;
    leader.synced().await.unwrap();
    assert_eq!(leader.commit(&mut group, &topic).await, OK);
    assert_eq!(group.commit(&topic.name, 1, &led.member_id, 1).await, Some(IllegalGeneration));
    assert_eq!(group.commit(&topic.name, 1, &text("stranger"), 2).await, Some(UnknownMemberId));
    assert_eq!(group.commit(&topic.name, 1, &text(""), -1).await, Some(UnknownMemberId));
    leader.start_join().await;
    follower.notice_rebalance().await;
    assert_eq!(follower.commit(&mut group, &topic).await, OK);
}

async fn a_leave_turns_a_parked_sync_away(target: Target) {
    let mut group = Group::new(&target).await;
    let [(mut leader, led), (mut follower, followed)] = pair(&target, &group, 30_000).await;
    follower.start_sync(&followed).await;
    let members =
        [led.member_id, text("stranger")].map(|id| MemberIdentity::default().with_member_id(id));
    let request =
        LeaveGroupRequest::default().with_group_id(group.id.clone()).with_members(members.into());
    let left = group.connection.call(5, &request).await.members;
    assert_eq!(
        left.iter().map(|member| error(member.error_code)).collect::<Vec<_>>(),
        [OK, Some(UnknownMemberId)]
    );
    assert_eq!(follower.synced().await, Err(RebalanceInProgress));
    assert_eq!(leader.heartbeat().await, Some(UnknownMemberId));
    let alone = follower.join().await;
    assert_eq!((alone.generation_id, alone.leader), (3, followed.member_id));
}

async fn a_silent_member_is_dropped_after_its_session(target: Target) {
    let group = Group::new(&target).await;
    let [(mut leader, led), (mut follower, _)] = pair(&target, &group, 6000).await;
    leader.start_sync(&led).await;
    leader.synced().await.unwrap();
    leader.notice_rebalance().await;
    assert_eq!(leader.join().await.members.len(), 1);
    assert_eq!(follower.heartbeat().await, Some(UnknownMemberId));
}

async fn a_member_that_does_not_rejoin_is_dropped_after_the_rebalance_timeout(target: Target) {
    let group = Group::new(&target).await;
    let (mut slow, mut quick) = (
        Member::new(&target, &group, &["range"]).await,
        Member::new(&target, &group, &["range"]).await,
    );
    (slow.join.rebalance_timeout_ms, quick.join.rebalance_timeout_ms) = (2000, 2000);
    slow.join_and_sync().await;
    assert_eq!(quick.join().await.members.len(), 1);
    assert_eq!(slow.heartbeat().await, Some(UnknownMemberId));
}

async fn a_static_member_comes_back_without_a_rebalance_and_fences_its_past(target: Target) {
    let group = Group::new(&target).await;
    let (mut old, mut new) = (
        Member::new(&target, &group, &["range"]).await,
        Member::new(&target, &group, &["range"]).await,
    );
    (old.join.group_instance_id, new.join.group_instance_id) =
        (Some(text("host-1")), Some(text("host-1")));
    let assignment = old.join_and_sync().await;
    let back = new.join().await;
    assert_eq!(
        (back.generation_id, back.skip_assignment, &back.leader),
        (1, true, &back.member_id)
    );
    new.start_sync(&back.with_members(Vec::new())).await;
    assert_eq!(new.synced().await, Ok(assignment));
    assert_eq!((old.heartbeat().await, new.heartbeat().await), (Some(FencedInstanceId), OK));
}

async fn bad_joins_are_refused(target: Target) {
    let mut group = Group::new(&target).await;
    let mut member = Member::new(&target, &group, &["range"]).await;
    let join = member.join.clone();
    member.join_and_sync().await;
    for (request, expected) in [
        (join.clone().with_session_timeout_ms(1), InvalidSessionTimeout),
        (join.clone().with_group_id(text("")), InvalidGroupId),
        (join.clone().with_member_id(text("stranger")), UnknownMemberId),
        (join.with_protocol_type(text("connect")), InconsistentGroupProtocol),
        (Member::new(&target, &group, &["other"]).await.join, InconsistentGroupProtocol),
    ] {
        assert_eq!(error(group.connection.call(9, &request).await.error_code), Some(expected));
    }
}

async fn every_version_joins_and_leaves(target: Target) {
    for version in 2..=9 {
        let mut group = Group::new(&target).await;
        let mut join = Member::new(&target, &group, &["range"]).await.join;
        let mut reply = group.connection.call(version, &join).await;
        if version >= 4 {
            join.member_id = reply.member_id;
            reply = group.connection.call(version, &join).await;
        }
        assert_eq!((error(reply.error_code), reply.generation_id), (OK, 1));
        let leave =
            LeaveGroupRequest::default().with_group_id(group.id).with_member_id(reply.member_id);
        assert_eq!(error(group.connection.call(2, &leave).await.error_code), OK);
        assert_eq!(error(group.connection.call(2, &leave).await.error_code), Some(UnknownMemberId));
    }
}

ottla_testkit::on_both!(
    a_rebalance_hands_out_the_leaders_assignment,
    commits_are_checked_against_the_generation,
    a_leave_turns_a_parked_sync_away,
    a_silent_member_is_dropped_after_its_session,
    a_member_that_does_not_rejoin_is_dropped_after_the_rebalance_timeout,
    a_static_member_comes_back_without_a_rebalance_and_fences_its_past,
    bad_joins_are_refused,
    every_version_joins_and_leaves,
);
