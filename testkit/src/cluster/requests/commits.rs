//! OffsetCommit, TxnOffsetCommit and OffsetFetch.

use ottla_codec::{
    ResponseError::{self, GroupIdNotFound, IllegalGeneration, StaleMemberEpoch},
    messages::{
        OffsetCommitRequest, OffsetCommitResponse, OffsetFetchResponse, TopicName,
        TxnOffsetCommitRequest,
        offset_commit_request::OffsetCommitRequestTopic,
        offset_commit_response::{OffsetCommitResponsePartition, OffsetCommitResponseTopic},
        offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics},
        offset_fetch_response::{
            OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
            OffsetFetchResponseTopic, OffsetFetchResponseTopics,
        },
    },
    newer,
};
use uuid::Uuid;

use super::{Call, code};
use crate::cluster::{
    Outcome,
    group::{Claim, Commit, Group, Offsets},
    state::{Role, State},
    storage::Producer,
    transaction::{Participant, WriteRules},
};

/// `admit` checks the sender, and gives the producer id if the commit is transactional.
fn commit_all(
    state: &mut State,
    call: &Call,
    group_id: &str,
    topics: &[OffsetCommitRequestTopic],
    by_id: bool,
    admit: impl Fn(&mut State) -> Outcome<Option<i64>>,
) -> OffsetCommitResponse {
    let mut admitted = None;
    let topics = topics.iter().map(|topic| {
        let (name, is_known) = resolve(state, &topic.name, by_id.then_some(topic.topic_id));
        let partitions = topic.partitions.iter().filter_map(|wanted| {
            let outcome = call.partition(&name, wanted.partition_index, || {
                is_known?;
                state.partition(&name, wanted.partition_index)?;
                let producer_id = (*admitted.get_or_insert_with(|| admit(state)))?;
                let metadata = wanted.committed_metadata.clone().unwrap_or_default();
                if metadata.len() > state.settings.offset_metadata_max_bytes {
                    return Err(ResponseError::OffsetMetadataTooLarge);
                }
                let commit = Commit {
                    offset: wanted.committed_offset,
                    leader_epoch: wanted.committed_leader_epoch,
                    metadata,
                };
                let group = state.groups.entry(group_id.to_owned()).or_default();
                group.offsets.commit(&name, wanted.partition_index, commit, producer_id);
                Ok(())
            })?;
            Some(
                OffsetCommitResponsePartition::default()
                    .with_partition_index(wanted.partition_index)
                    .with_error_code(code(&outcome)),
            )
        });
        OffsetCommitResponseTopic::default()
            .with_name(topic.name.clone())
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions.collect())
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

/// The name of a topic that a request gives by name or by id. An unknown id has the empty name.
fn resolve(state: &State, name: &str, id: Option<Uuid>) -> (String, Outcome) {
    match id.map_or(Some(name), |id| state.topic_name(id)) {
        Some(name) => (name.to_owned(), Ok(())),
        None => (String::new(), Err(ResponseError::UnknownTopicId)),
    }
}

pub(super) fn offset_commit(
    state: &mut State,
    call: &Call,
    newer::OffsetCommitRequest(request): newer::OffsetCommitRequest,
) -> OffsetCommitResponse {
    let by_id = call.version >= newer::OffsetCommitRequest::FIRST_VERSION_WITH_IDS;
    let admit = |state: &mut State| admit(state, call, &request);
    commit_all(state, call, &request.group_id, &request.topics, by_id, admit)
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
        None if call.version >= 9 => return Err(GroupIdNotFound),
        None => return Err(IllegalGeneration),
        Some(group) if call.version < 9 && !group.consumer.is_empty() && !claim.is_anonymous() => {
            return Err(ResponseError::UnsupportedVersion);
        }
        Some(group) => group.check_commit(claim, false)?,
    }
    Ok(None)
}

pub(super) fn txn_offset_commit(
    state: &mut State,
    call: &Call,
    newer::TxnOffsetCommitRequest { sender, topics }: newer::TxnOffsetCommitRequest,
) -> newer::TxnOffsetCommitResponse {
    let by_id = call.version >= newer::TxnOffsetCommitRequest::FIRST_VERSION_WITH_IDS;
    let admit = |state: &mut State| match admit_transactional(state, call, &sender) {
        // These two codes came with the ids.
        Err(GroupIdNotFound | StaleMemberEpoch) if !by_id => Err(IllegalGeneration),
        outcome => outcome,
    };
    newer::TxnOffsetCommitResponse(commit_all(state, call, &sender.group_id, &topics, by_id, admit))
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
        None if claim.epoch >= 0 => Err(GroupIdNotFound),
        Some(Err(error)) => Err(error),
        _ => Ok(Some(producer.id)),
    }
}

pub(super) fn offset_fetch(
    state: &mut State,
    call: &Call,
    newer::OffsetFetchRequest(request): newer::OffsetFetchRequest,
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
    use ResponseError as E;
    let of_the_group = |error| {
        !matches!(
            error,
            E::TopicAuthorizationFailed
                | E::UnknownTopicOrPartition
                | E::UnknownTopicId
                | E::UnstableOffsetCommit
        )
    };
    let admitted = call.whole_if(of_the_group, || {
        state.check_coordinator(Role::Group, &request.group_id, call.broker)?;
        match (state.groups.get(request.group_id.as_str()), &request.member_id) {
            (Some(Group { consumer, .. }), Some(member_id)) if !consumer.is_empty() => consumer
                .check_epoch(Claim { member_id, instance_id: None, epoch: request.member_epoch }),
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
    let by_id = call.version >= newer::OffsetFetchRequest::FIRST_VERSION_WITH_IDS;
    let topics = request.topics.unwrap_or_else(|| everything(state, offsets));
    let topics = topics.into_iter().map(|topic| {
        let (name, is_known) = resolve(state, &topic.name, by_id.then_some(topic.topic_id));
        let partitions = topic.partition_indexes.iter().filter_map(|&index| {
            let found = call.partition(&name, index, || match admitted.and(is_known) {
                Ok(()) if stable && offsets.is_pending(&name, index) => {
                    Err(E::UnstableOffsetCommit)
                }
                outcome => outcome.map(|()| offsets.get(&name, index)),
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
            .with_topic_id(topic.topic_id)
    });
    reply.with_topics(topics.collect())
}

fn everything(state: &State, offsets: &Offsets) -> Vec<OffsetFetchRequestTopics> {
    let partitions: Vec<_> = offsets.all().map(|(partition, _)| partition).collect();
    let topics = partitions.chunk_by(|a, b| a.0 == b.0);
    topics
        .map(|run| {
            let (name, indexes) = (&run[0].0, run.iter().map(|(_, index)| *index));
            wanted(TopicName(name.clone().into()), indexes.collect())
                .with_topic_id(state.topics[name].id)
        })
        .collect()
}

fn wanted(name: TopicName, partitions: Vec<i32>) -> OffsetFetchRequestTopics {
    OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(partitions)
}
