//! OffsetCommit, TxnOffsetCommit and OffsetFetch.

use ottla_codec::{
    ResponseError::{self, IllegalGeneration, StaleMemberEpoch},
    messages::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
        TopicName, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics},
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
        txn_offset_commit_response::{
            TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
        },
    },
};

use super::{Call, code};
use crate::cluster::{
    Outcome,
    group::{Claim, Commit, Group, Offsets},
    state::{Role, State},
    storage::Producer,
    transaction::{Participant, WriteRules},
};

/// The two commit requests have the same shape in different types. `$admit` checks the sender, and
/// gives the producer id if the commit is transactional.
macro_rules! commit_all {
    ($state:ident, $call:ident, $request:ident, $topic:ident, $partition:ident, $admit:expr) => {{
        let mut admitted = None;
        let topics = $request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().filter_map(|wanted| {
                let outcome = $call.partition(&topic.name, wanted.partition_index, || {
                    $state.partition(&topic.name, wanted.partition_index)?;
                    let producer_id = (*admitted.get_or_insert_with(|| $admit))?;
                    let metadata = wanted.committed_metadata.clone().unwrap_or_default();
                    if metadata.len() > $state.settings.offset_metadata_max_bytes {
                        return Err(ResponseError::OffsetMetadataTooLarge);
                    }
                    let commit = Commit {
                        offset: wanted.committed_offset,
                        leader_epoch: wanted.committed_leader_epoch,
                        metadata,
                    };
                    let group = $state.groups.entry($request.group_id.to_string()).or_default();
                    group.offsets.commit(&topic.name, wanted.partition_index, commit, producer_id);
                    Ok(())
                })?;
                Some(
                    $partition::default()
                        .with_partition_index(wanted.partition_index)
                        .with_error_code(code(&outcome)),
                )
            });
            $topic::default().with_name(topic.name.clone()).with_partitions(partitions.collect())
        });
        topics.collect()
    }};
}

pub(super) fn offset_commit(
    state: &mut State,
    call: &Call,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let topics = commit_all!(
        state,
        call,
        request,
        OffsetCommitResponseTopic,
        OffsetCommitResponsePartition,
        admit(state, call, &request)
    );
    OffsetCommitResponse::default().with_topics(topics)
}

fn admit(state: &mut State, call: &Call, request: &OffsetCommitRequest) -> Outcome<Option<i64>> {
    state.check_coordinator(Role::Group, &request.group_id, call.broker)?;
    let instance_id = request.group_instance_id.as_ref();
    let claim = Claim {
        member_id: &request.member_id,
        instance_id,
        epoch: request.generation_id_or_member_epoch,
    };
    match state.groups.get_mut(request.group_id.as_str()) {
        None if claim.epoch < 0 => {}
        None if call.version >= 9 => return Err(ResponseError::GroupIdNotFound),
        None => return Err(IllegalGeneration),
        Some(group)
            if call.version < 9 && !group.incremental.is_empty() && !claim.is_anonymous() =>
        {
            return Err(ResponseError::UnsupportedVersion);
        }
        Some(group) => group.check_commit(claim, false)?,
    }
    Ok(None)
}

pub(super) fn txn_offset_commit(
    state: &mut State,
    call: &Call,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let topics = commit_all!(
        state,
        call,
        request,
        TxnOffsetCommitResponseTopic,
        TxnOffsetCommitResponsePartition,
        admit_transactional(state, call, &request)
    );
    TxnOffsetCommitResponse::default().with_topics(topics)
}

fn admit_transactional(
    state: &mut State,
    call: &Call,
    request: &TxnOffsetCommitRequest,
) -> Outcome<Option<i64>> {
    state.check_coordinator(Role::Group, &request.group_id, call.broker)?;
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let participant = Participant::Group(request.group_id.to_string());
    state.verify_write(
        &request.transactional_id,
        producer,
        participant,
        WriteRules::new(call.version, 5),
    )?;
    let claim = Claim {
        member_id: &request.member_id,
        instance_id: request.group_instance_id.as_ref(),
        epoch: request.generation_id,
    };
    match state
        .groups
        .get_mut(request.group_id.as_str())
        .map(|group| group.check_commit(claim, true))
    {
        None if claim.epoch >= 0 => Err(IllegalGeneration),
        Some(Err(StaleMemberEpoch)) => Err(IllegalGeneration),
        Some(Err(error)) => Err(error),
        _ => Ok(Some(producer.id)),
    }
}

pub(super) fn offset_fetch(
    state: &mut State,
    call: &Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    let reply = OffsetFetchResponse::default();
    if call.version >= 8 {
        return reply.with_groups(
            request
                .groups
                .into_iter()
                .map(|group| fetch_group(state, call, group, request.require_stable))
                .collect(),
        );
    }
    // Older versions ask the same for one group, in types of their own.
    let topics = request.topics.map(|topics| {
        topics.into_iter().map(|topic| wanted(topic.name, topic.partition_indexes)).collect()
    });
    let group =
        OffsetFetchRequestGroup::default().with_group_id(request.group_id).with_topics(topics);
    let group = fetch_group(state, call, group, request.require_stable);
    let topics = group.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|partition| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(partition.partition_index)
                .with_committed_offset(partition.committed_offset)
                .with_committed_leader_epoch(partition.committed_leader_epoch)
                .with_metadata(partition.metadata)
                .with_error_code(partition.error_code)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    reply.with_topics(topics.collect()).with_error_code(if call.version >= 2 {
        group.error_code
    } else {
        0
    })
}

fn fetch_group(
    state: &mut State,
    call: &Call,
    request: OffsetFetchRequestGroup,
    stable: bool,
) -> OffsetFetchResponseGroup {
    use ResponseError::{TopicAuthorizationFailed, UnknownTopicOrPartition, UnstableOffsetCommit};
    let of_the_group = |error| {
        !matches!(error, TopicAuthorizationFailed | UnknownTopicOrPartition | UnstableOffsetCommit)
    };
    let admitted = call.whole_if(of_the_group, || {
        state.check_coordinator(Role::Group, &request.group_id, call.broker)?;
        match (state.groups.get(request.group_id.as_str()), &request.member_id) {
            (Some(Group { incremental, .. }), Some(member_id)) if !incremental.is_empty() => {
                incremental.check_epoch(Claim {
                    member_id,
                    instance_id: None,
                    epoch: request.member_epoch,
                })
            }
            _ => Ok(()),
        }
    });
    let reply = OffsetFetchResponseGroup::default()
        .with_group_id(request.group_id.clone())
        .with_error_code(code(&admitted));
    // Version 1 has no code for the group, and repeats it on each partition.
    if admitted.is_err() && call.version >= 2 {
        return reply;
    }
    let none = Offsets::default();
    let offsets = state.groups.get(request.group_id.as_str()).map_or(&none, |group| &group.offsets);
    let topics = request.topics.unwrap_or_else(|| everything(offsets)).into_iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().filter_map(|&index| {
            let found = call.partition(&topic.name, index, || match admitted {
                Ok(()) if stable && offsets.is_pending(&topic.name, index) => {
                    Err(UnstableOffsetCommit)
                }
                _ => admitted.map(|()| offsets.get(&topic.name, index)),
            })?;
            let partition = OffsetFetchResponsePartitions::default()
                .with_partition_index(index)
                .with_error_code(code(&found));
            Some(match found.ok().flatten().cloned() {
                Some(Commit { offset, leader_epoch, metadata }) => partition
                    .with_committed_offset(offset)
                    .with_committed_leader_epoch(leader_epoch)
                    .with_metadata(Some(metadata)),
                None => partition.with_committed_offset(-1),
            })
        });
        OffsetFetchResponseTopics::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    reply.with_topics(topics.collect())
}

fn everything(offsets: &Offsets) -> Vec<OffsetFetchRequestTopics> {
    let partitions: Vec<_> = offsets.all().map(|(partition, _)| partition).collect();
    let topics = partitions.chunk_by(|a, b| a.0 == b.0);
    topics
        .map(|run| {
            wanted(
                TopicName(run[0].0.clone().into()),
                run.iter().map(|(_, index)| *index).collect(),
            )
        })
        .collect()
}

fn wanted(name: TopicName, partitions: Vec<i32>) -> OffsetFetchRequestTopics {
    OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(partitions)
}
