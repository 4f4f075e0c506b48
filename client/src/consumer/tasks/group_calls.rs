//! The requests that keep a member in its group.

use std::time::Duration;

use ottla_codec::ResponseError;
use ottla_codec::messages::consumer_group_heartbeat_request::TopicPartitions;
use ottla_codec::messages::join_group_request::JoinGroupRequestProtocol;
use ottla_codec::messages::leave_group_request::MemberIdentity;
use ottla_codec::messages::sync_group_request::SyncGroupRequestAssignment;
use ottla_codec::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse,
    DescribeGroupsRequest, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse,
    LeaveGroupRequest, SyncGroupRequest,
};

use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::offsets::GroupMetadata;
use crate::base::runtime::Runtime;
use crate::base::settings::millis;
use crate::consumer::assignor::{Membership, decode_assignment};
use crate::consumer::membership::{AssignedCounts, ConsumerHeartbeat, JoinGroup, SyncGroup};
use crate::consumer::settings::{GroupProtocol, Settings};
use crate::net::{Connection, wire_string};

const PROTOCOL_TYPE: &str = "consumer";
const FIRST_JOIN_VERSION_THAT_ASKS_FOR_AN_ID: i16 = 4;
const FIRST_JOIN_VERSION_FOR_STATIC_MEMBERS: i16 = 5;
const FIRST_LEAVE_VERSION_WITH_MEMBERS: i16 = 3;
/// The coordinator keeps no more of a reason.
const MAX_REASON_CHARS: usize = 255;

/// The coordinator holds a join for up to the longest rebalance timeout of any member. So it may wait
/// out a crashed member's session, even if our own poll interval is shorter than that.
fn round_timeout(settings: &Settings) -> Duration {
    settings.max_poll_interval.max(settings.session_timeout) + settings.request_timeout
}

fn reason(text: &str) -> Option<ottla_codec::StrBytes> {
    Some(text.chars().take(MAX_REASON_CHARS).collect::<String>().into())
}

/// The reply may carry an error code, since one of them comes with the member's id.
pub(super) async fn join(
    connection: &Connection,
    settings: &Settings,
    join: JoinGroup,
) -> Result<JoinGroupResponse> {
    let version = connection.version::<JoinGroupRequest>()?;
    if join.member.instance_id.is_some() && version < FIRST_JOIN_VERSION_FOR_STATIC_MEMBERS {
        let message = "group.instance.id needs Kafka 2.3 or later";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let membership = Membership {
        topics: &join.topics,
        owned: &join.owned,
        previous: &join.previous,
        generation: join.generation,
        rack: settings.client_rack.as_deref(),
    };
    let protocols = settings.assignors.iter().map(|assignor| {
        let protocol = JoinGroupRequestProtocol::default().with_name(wire_string(assignor.name()));
        Ok(protocol.with_metadata(membership.encode(&**assignor)?))
    });
    let request = JoinGroupRequest::default()
        .with_group_id(wire_string(&join.member.group_id).into())
        .with_session_timeout_ms(millis(settings.session_timeout))
        .with_rebalance_timeout_ms(millis(settings.max_poll_interval))
        .with_member_id(wire_string(&join.member.member_id))
        .with_group_instance_id(join.member.instance_id.as_deref().map(wire_string))
        .with_protocol_type(wire_string(PROTOCOL_TYPE))
        .with_protocols(protocols.collect::<Result<_>>()?)
        .with_reason(reason(&join.reason));
    // A join that only asks for an id is answered at once. It gets the short timeout, since with no
    // id there are no heartbeats that would notice a dead coordinator.
    let asks_for_id = version >= FIRST_JOIN_VERSION_THAT_ASKS_FOR_AN_ID
        && join.member.member_id.is_empty()
        && join.member.instance_id.is_none();
    let timeout = if asks_for_id { settings.request_timeout } else { round_timeout(settings) };
    connection.send(&request, version, timeout).await
}

/// The leader first runs its assignor, where that delays no heartbeat.
pub(super) async fn sync(
    connection: &Connection,
    settings: &Settings,
    runtime: &Runtime,
    SyncGroup { member, assignor, plan }: SyncGroup,
) -> Result<Vec<TopicPartition>> {
    let name = wire_string(assignor.name());
    let shares = match plan {
        Some((roster, counts)) => {
            runtime.run_job(move || roster.assign(&*assignor, counts)).await??
        }
        None => Vec::new(),
    };
    let shares = shares.into_iter().map(|(id, bytes)| {
        SyncGroupRequestAssignment::default().with_member_id(id.into()).with_assignment(bytes)
    });
    let request = SyncGroupRequest::default()
        .with_group_id(wire_string(&member.group_id).into())
        .with_generation_id(member.generation)
        .with_member_id(wire_string(&member.member_id))
        .with_group_instance_id(member.instance_id.as_deref().map(wire_string))
        .with_protocol_type(Some(wire_string(PROTOCOL_TYPE)))
        .with_protocol_name(Some(name))
        .with_assignments(shares.collect());
    let reply = connection.call(settings.request_timeout, |_| request).await?;
    check_code(reply.error_code, None)?;
    decode_assignment(reply.assignment)
}

pub(super) async fn heartbeat(
    connection: &Connection,
    settings: &Settings,
    member: &GroupMetadata,
) -> Result<()> {
    let request = HeartbeatRequest::default()
        .with_group_id(wire_string(&member.group_id).into())
        .with_generation_id(member.generation)
        .with_member_id(wire_string(&member.member_id))
        .with_group_instance_id(member.instance_id.as_deref().map(wire_string));
    check_code(connection.call(settings.heartbeat_timeout(), |_| request).await?.error_code, None)
}

/// `None` unless the group is stable.
pub(super) async fn assigned_counts(
    connection: &Connection,
    settings: &Settings,
    member: &GroupMetadata,
) -> Result<Option<AssignedCounts>> {
    if settings.protocol == GroupProtocol::Consumer {
        return counts_of_other_members(connection, settings, member).await;
    }
    let id = wire_string(&member.group_id);
    let request = DescribeGroupsRequest::default().with_groups(vec![id.into()]);
    let reply = connection.call(settings.request_timeout, |_| request).await?;
    let group = reply.groups.into_iter().next();
    let group = group.ok_or_else(|| Error::new(ErrorKind::Protocol, "the reply has no group"))?;
    check_code(group.error_code, group.error_message.as_deref())?;
    // A group that has moved to the consumer protocol is called dead, and lists no member.
    if !matches!(&*group.group_state, "Stable" | "Dead") {
        return Ok(None);
    }
    let mut counts = AssignedCounts::new();
    for member in group.members {
        // Bytes that no member could read give it no partition.
        for partition in decode_assignment(member.member_assignment).unwrap_or_default() {
            *counts.entry(partition.topic).or_default() += 1;
        }
    }
    Ok(Some(counts))
}

/// Under the consumer protocol. It leaves out the `member` itself, whose next heartbeat may bring it
/// what the coordinator already lists.
async fn counts_of_other_members(
    connection: &Connection,
    settings: &Settings,
    member: &GroupMetadata,
) -> Result<Option<AssignedCounts>> {
    let ids = vec![wire_string(&member.group_id).into()];
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(ids);
    let reply = connection.call(settings.request_timeout, |_| request).await?;
    let group = reply.groups.into_iter().next();
    let group = group.ok_or_else(|| Error::new(ErrorKind::Protocol, "the reply has no group"))?;
    check_code(group.error_code, group.error_message.as_deref())?;
    let mut counts = AssignedCounts::new();
    let others = group.members.iter().filter(|it| *it.member_id != *member.member_id);
    for topic in others.flat_map(|it| &it.assignment.topic_partitions) {
        *counts.entry(topic.topic_name.as_str().into()).or_default() +=
            topic.partitions.len() as i32;
    }
    Ok((&*group.group_state == "Stable").then_some(counts))
}

pub(super) async fn leave(
    connection: &Connection,
    settings: &Settings,
    member: &GroupMetadata,
    why: &str,
) -> Result<()> {
    let build = |version| {
        let request =
            LeaveGroupRequest::default().with_group_id(wire_string(&member.group_id).into());
        if version < FIRST_LEAVE_VERSION_WITH_MEMBERS {
            return request.with_member_id(wire_string(&member.member_id));
        }
        let leaver = MemberIdentity::default()
            .with_member_id(wire_string(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(wire_string))
            .with_reason(reason(why));
        request.with_members(vec![leaver])
    };
    check_code(connection.call(settings.heartbeat_timeout(), build).await?.error_code, None)
}

/// The one request of KIP-848, which also joins and leaves.
pub(super) async fn consumer_heartbeat(
    connection: &Connection,
    settings: &Settings,
    heartbeat: &ConsumerHeartbeat,
) -> Result<ConsumerGroupHeartbeatResponse> {
    let unsupported = |cause: Error| {
        cause.context(
            "group.protocol=consumer needs Kafka 4.0 or later, with the feature group.version on",
        )
    };
    let version = connection.version::<ConsumerGroupHeartbeatRequest>().map_err(unsupported)?;
    let topics = heartbeat.topics.as_ref();
    let owned = heartbeat.owned.as_ref().map(|owned| {
        let topics = owned.chunk_by(|a, b| a.0 == b.0).map(|run| {
            let indexes = run.iter().map(|(_, index)| *index).collect();
            TopicPartitions::default().with_topic_id(run[0].0).with_partitions(indexes)
        });
        topics.collect()
    });
    let mut request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(wire_string(settings.group_id.as_deref().unwrap_or_default()).into())
        .with_member_id(wire_string(&heartbeat.member_id))
        .with_member_epoch(heartbeat.epoch)
        .with_instance_id(settings.instance_id.as_deref().map(wire_string))
        .with_subscribed_topic_names(
            topics.map(|names| names.iter().map(|name| wire_string(name).into()).collect()),
        )
        .with_topic_partitions(owned);
    if heartbeat.is_full {
        request.rebalance_timeout_ms = millis(settings.max_poll_interval);
        request.rack_id = settings.client_rack.as_deref().map(wire_string);
        request.server_assignor = settings.remote_assignor.as_deref().map(wire_string);
    }
    let reply = connection.send(&request, version, settings.heartbeat_timeout()).await?;
    match check_code(reply.error_code, reply.error_message.as_deref()) {
        Err(error) if error.code() == Some(ResponseError::UnsupportedVersion) => {
            Err(unsupported(error))
        }
        checked => checked.map(|()| reply),
    }
}
