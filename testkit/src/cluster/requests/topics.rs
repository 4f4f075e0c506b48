//! CreateTopics, DeleteTopics and CreatePartitions. Any broker takes them, as under KRaft.

use ottla_codec::{
    ResponseError, StrBytes,
    messages::{
        CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
        CreateTopicsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
        create_partitions_response::CreatePartitionsTopicResult,
        create_topics_request::CreatableTopic, create_topics_response::CreatableTopicResult,
        delete_topics_response::DeletableTopicResult,
    },
};

use super::{Call, code};
use crate::cluster::{
    Outcome,
    state::{Refusal, State},
    storage::Topic,
};

/// Topic settings that are accepted and change nothing, since no log is cleaned unasked and
/// batches are kept as they come.
const IGNORED_SETTINGS: &[&str] = &[
    "compression.type",
    "delete.retention.ms",
    "max.compaction.lag.ms",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "retention.bytes",
    "retention.ms",
    "segment.bytes",
    "segment.ms",
    "unclean.leader.election.enable",
];

pub(super) fn create_topics(
    state: &mut State,
    call: &Call,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let topics = request.topics.iter().filter_map(|wanted| {
        let (outcome, message) = explained(call, &wanted.name, || {
            let topic = plan(state, wanted)?;
            let created = CreatableTopicResult::default()
                .with_topic_id(topic.id)
                .with_num_partitions(topic.partitions.len() as i32)
                .with_replication_factor(topic.partitions[0].replicas.len() as i16);
            if !request.validate_only {
                state.topics.insert(wanted.name.to_string(), topic);
            }
            Ok(created)
        })?;
        let error = code(&outcome);
        Some(
            outcome
                .unwrap_or_default()
                .with_name(wanted.name.clone())
                .with_error_code(error)
                .with_error_message(message),
        )
    });
    CreateTopicsResponse::default().with_topics(topics.collect())
}

fn plan(state: &mut State, wanted: &CreatableTopic) -> Result<Topic, Refusal> {
    let given = |number: i32| (number != -1).then_some(number);
    let mut topic = state.plan_topic(
        &wanted.name,
        given(wanted.num_partitions),
        given(wanted.replication_factor.into()),
    )?;
    if !wanted.assignments.is_empty() {
        topic.partitions.clear();
    }
    for (assignment, index) in wanted.assignments.iter().zip(0..) {
        let replicas: Vec<_> = assignment.broker_ids.iter().map(|id| id.0).collect();
        if assignment.partition_index != index
            || replicas.is_empty()
            || !replicas.iter().all(|id| state.brokers.contains_key(id))
        {
            let message =
                format!("partition {index} is missing or has a replica that is no broker");
            return Err((ResponseError::InvalidReplicaAssignment, message));
        }
        topic.partitions.push(state.place(replicas));
    }
    for config in
        wanted.configs.iter().filter(|config| !IGNORED_SETTINGS.contains(&config.name.as_str()))
    {
        let set = topic.settings.set(&config.name, config.value.as_deref().unwrap_or_default());
        set.map_err(|message| (ResponseError::InvalidConfig, message))?;
    }
    Ok(topic)
}

pub(super) fn delete_topics(
    state: &mut State,
    call: &Call,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let topics = request.topic_names.into_iter().filter_map(|name| {
        let outcome = call.topic(&name, || state.delete_topic(&name))?;
        Some(DeletableTopicResult::default().with_name(Some(name)).with_error_code(code(&outcome)))
    });
    DeleteTopicsResponse::default().with_responses(topics.collect())
}

pub(super) fn create_partitions(
    state: &mut State,
    call: &Call,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let topics = request.topics.into_iter().filter_map(|wanted| {
        let (outcome, message) = explained(call, &wanted.name, || {
            state.create_partitions(&wanted.name, wanted.count, request.validate_only)
        })?;
        Some(
            CreatePartitionsTopicResult::default()
                .with_name(wanted.name)
                .with_error_code(code(&outcome))
                .with_error_message(message),
        )
    });
    CreatePartitionsResponse::default().with_results(topics.collect())
}

/// [`Call::topic`] for work whose errors come with a message.
fn explained<T>(
    call: &Call,
    topic: &str,
    apply: impl FnOnce() -> Result<T, Refusal>,
) -> Option<(Outcome<T>, Option<StrBytes>)> {
    let mut message = None;
    let outcome = call.topic(topic, || {
        apply().map_err(|(error, why)| {
            message = Some(why.into());
            error
        })
    })?;
    Some((outcome, message))
}
