//! ListOffsets and OffsetForLeaderEpoch.

use ottla_codec::{
    ResponseError,
    messages::{
        ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
        OffsetForLeaderEpochResponse,
        list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse},
        offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult},
    },
};

use super::{Call, code};
use crate::cluster::{Outcome, state::State, storage::Log};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

pub(super) fn list_offsets(
    state: &mut State,
    call: &Call,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().filter_map(|wanted| {
            let found = call.partition(&topic.name, wanted.partition_index, || {
                let log = leader_log(
                    state,
                    call,
                    &topic.name,
                    wanted.partition_index,
                    wanted.current_leader_epoch,
                )?;
                let found =
                    find(log, wanted.timestamp, request.isolation_level == 1, call.version)?;
                Ok(found.map(|(offset, time)| {
                    (offset, time, if call.version >= 4 { log.epoch_at(offset) } else { -1 })
                }))
            })?;
            let (offset, timestamp, epoch) = found.ok().flatten().unwrap_or((-1, -1, -1));
            let reply = ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index);
            Some(
                reply
                    .with_error_code(code(&found))
                    .with_offset(offset)
                    .with_timestamp(timestamp)
                    .with_leader_epoch(epoch),
            )
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

/// The offset and its timestamp.
fn find(log: &Log, target: i64, committed: bool, version: i16) -> Outcome<Option<(i64, i64)>> {
    let end = log.visible_end(committed);
    let by_time = |time| log.find_time(time).filter(|(offset, _)| *offset < end);
    match (target, version) {
        (0.., _) => Ok(by_time(target)),
        (LATEST, _) => Ok(Some((end, -1))),
        (EARLIEST, _) | (EARLIEST_LOCAL, 8..) => Ok(Some((log.start(), -1))),
        (MAX_TIMESTAMP, 7..) => Ok(log.max_timestamp().and_then(by_time)),
        (LATEST_TIERED, 9..) => Ok(None),
        _ => Err(ResponseError::UnsupportedVersion),
    }
}

pub(super) fn offset_for_leader_epoch(
    state: &mut State,
    call: &Call,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().filter_map(|wanted| {
            let found = call.partition(&topic.topic, wanted.partition, || {
                let log = leader_log(
                    state,
                    call,
                    &topic.topic,
                    wanted.partition,
                    wanted.current_leader_epoch,
                )?;
                Ok(log.end_of_epoch(wanted.leader_epoch))
            })?;
            let (epoch, end) = found.ok().flatten().unwrap_or((-1, -1));
            let reply = EpochEndOffset::default()
                .with_partition(wanted.partition)
                .with_error_code(code(&found));
            Some(reply.with_leader_epoch(epoch).with_end_offset(end))
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}

fn leader_log<'a>(
    state: &'a State,
    call: &Call,
    topic: &str,
    index: i32,
    epoch: i32,
) -> Outcome<&'a Log> {
    let partition = state.partition(topic, index)?;
    partition.check_leader(call.broker, epoch).map(|()| &partition.log)
}
