//! The requests that write and read a group's offsets.

use ottla_codec::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use ottla_codec::messages::offset_fetch_request::OffsetFetchRequestTopic;
use ottla_codec::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::settings::Settings;
use super::state::inbox::Offset;
use super::wire::{Answers, by_topic};
use crate::error::{Result, check_code};
use crate::ids::TopicPartition;
use crate::net::{Connection, wire_string};
use crate::offsets::{GroupMetadata, OffsetAndMetadata};

/// It waits for open transactions. Later versions only add asking about several groups.
const OFFSET_FETCH_VERSION: i16 = 7;

/// One result for each offset.
pub(super) async fn commit(
    connection: &Connection,
    settings: &Settings,
    member: &GroupMetadata,
    offsets: &[Offset],
) -> Result<Vec<Result<()>>> {
    let partitions = offsets.iter().map(|Offset { partition, value, .. }| {
        let entry = OffsetCommitRequestPartition::default()
            .with_partition_index(partition.partition)
            .with_committed_offset(value.offset)
            .with_committed_leader_epoch(value.leader_epoch)
            .with_committed_metadata(Some(wire_string(&value.metadata)));
        (partition, entry)
    });
    let instance_id = member.instance_id.as_deref().filter(|_| member.generation >= 0);
    let request = OffsetCommitRequest::default()
        .with_group_id(wire_string(&member.group_id).into())
        .with_generation_id_or_member_epoch(member.generation)
        .with_member_id(wire_string(&member.member_id))
        .with_group_instance_id(instance_id.map(wire_string))
        .with_topics(by_topic(partitions, |name, partitions| {
            OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        }));
    let mut answers = Answers::default();
    for topic in connection.call(settings.request_timeout, |_| request).await?.topics {
        let entries = topic.partitions.iter().map(|it| (it.partition_index, it.error_code, ()));
        answers.add(&topic.name, entries);
    }
    Ok(offsets.iter().map(|offset| answers.get(&offset.partition)).collect())
}

/// One result for each partition, which is `None` only if the broker says that it has no offset.
pub(super) async fn committed(
    connection: &Connection,
    settings: &Settings,
    partitions: &[TopicPartition],
) -> Result<Vec<Result<Option<OffsetAndMetadata>>>> {
    let version = connection.version::<OffsetFetchRequest>()?.min(OFFSET_FETCH_VERSION);
    let topics = by_topic(partitions.iter().map(|it| (it, it.partition)), |name, indexes| {
        OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes)
    });
    let request = OffsetFetchRequest::default()
        .with_group_id(wire_string(settings.group_id.as_deref().unwrap_or_default()).into())
        .with_topics(Some(topics))
        .with_require_stable(version == OFFSET_FETCH_VERSION);
    let reply = connection.send(&request, version, settings.request_timeout).await?;
    check_code(reply.error_code, None)?;
    let mut answers = Answers::default();
    for topic in reply.topics {
        let entries = topic.partitions.iter().map(|it| {
            let offset = OffsetAndMetadata::new(it.committed_offset)
                .with_leader_epoch(it.committed_leader_epoch)
                .with_metadata(it.metadata.as_deref().unwrap_or_default());
            (it.partition_index, it.error_code, (offset.offset >= 0).then_some(offset))
        });
        answers.add(&topic.name, entries);
    }
    Ok(partitions.iter().map(|partition| answers.get(partition)).collect())
}
