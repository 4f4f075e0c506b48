//! Produce.

use std::{collections::BTreeSet, io};

use ottla_codec::{
    Compression, ResponseError, StrBytes,
    messages::{
        ProduceRequest, ProduceResponse,
        produce_request::PartitionProduceData,
        produce_response::{
            BatchIndexAndErrorMessage, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
        },
    },
};

use super::Call;
use crate::cluster::{
    Outcome,
    network::Shared,
    settings::{CleanupPolicy, TimestampType},
    state::State,
    storage::Batch,
    transaction::{Participant, WriteRules},
};

/// With `acks=0` there is no reply, and closing the connection is the only way to report an error.
pub(super) fn produce(
    shared: &Shared,
    call: &Call,
    request: ProduceRequest,
) -> io::Result<Option<ProduceResponse>> {
    let reply = shared.update(|state| append_all(state, call, &request));
    let mut partitions = reply.responses.iter().flat_map(|topic| &topic.partition_responses);
    match request.acks {
        0 if partitions.any(|partition| partition.error_code != 0) => {
            Err(io::Error::other("a Produce with acks=0 failed"))
        }
        0 => Ok(None),
        _ => Ok(Some(reply)),
    }
}

fn append_all(state: &mut State, call: &Call, request: &ProduceRequest) -> ProduceResponse {
    let mut reply = ProduceResponse::default();
    let mut hinted = BTreeSet::new();
    for topic in &request.topic_data {
        let partitions = topic.partition_data.iter().filter_map(|data| {
            let outcome = call.partition(&topic.name, data.index, || {
                append(state, call, request, &topic.name, data)
            })?;
            let partition = outcome.unwrap_or_else(|error| {
                let mut refused = PartitionProduceResponse::default()
                    .with_error_code(error.code())
                    .with_base_offset(-1);
                if let Ok(partition) = state.partition(&topic.name, data.index) {
                    refused.log_start_offset = partition.log.start();
                }
                if error == ResponseError::InvalidRecord && call.version >= 8 {
                    refused.record_errors = blame(state, &topic.name, data).unwrap_or_default();
                }
                if let Some((id, epoch)) =
                    state.leader_hint(&topic.name, data.index, error).filter(|_| call.version >= 10)
                {
                    (refused.current_leader.leader_id, refused.current_leader.leader_epoch) =
                        (id, epoch);
                    hinted.insert(id.0);
                }
                refused
            });
            Some(partition.with_index(data.index))
        });
        reply.responses.push(
            TopicProduceResponse::default()
                .with_name(topic.name.clone())
                .with_partition_responses(partitions.collect()),
        );
    }
    let endpoints = hinted.into_iter().map(|id| state.endpoint(id));
    reply.with_node_endpoints(
        endpoints
            .map(|it| {
                NodeEndpoint::default()
                    .with_node_id(it.node_id)
                    .with_host(it.host)
                    .with_port(it.port)
                    .with_rack(it.rack)
            })
            .collect(),
    )
}

/// Names the records that a compacted topic refuses (KIP-467).
fn blame(
    state: &State,
    topic: &str,
    data: &PartitionProduceData,
) -> Option<Vec<BatchIndexAndErrorMessage>> {
    state.topics.get(topic).filter(|it| it.settings.cleanup_policy == CleanupPolicy::Compact)?;
    let keyless = Batch::parse(data.records.clone()?).ok()?.keyless().ok()?;
    let fault = StrBytes::from_static_str("a compacted topic takes no record without key");
    let blamed = BatchIndexAndErrorMessage::default().with_batch_index_error_message(Some(fault));
    Some(keyless.into_iter().map(|index| blamed.clone().with_batch_index(index)).collect())
}

fn append(
    state: &mut State,
    call: &Call,
    request: &ProduceRequest,
    topic: &str,
    data: &PartitionProduceData,
) -> Outcome<PartitionProduceResponse> {
    let partition = state.partition(topic, data.index)?;
    let settings = state.topics[topic].settings;
    let mut batch = Batch::parse(data.records.clone().unwrap_or_default())?;
    if batch.compression() == Compression::Zstd && call.version < 7 {
        return Err(ResponseError::UnsupportedCompressionType);
    }
    if !(-1..=1).contains(&request.acks) {
        return Err(ResponseError::InvalidRequiredAcks);
    }
    partition.check_leader(call.broker, -1)?;
    let in_sync = partition.replicas.iter().filter(|id| state.is_alive(**id)).count();
    if request.acks == -1 && in_sync < settings.min_in_sync_replicas.min(partition.replicas.len()) {
        return Err(ResponseError::NotEnoughReplicas);
    }
    let rules = WriteRules::new(call.version, 12);
    if batch.is_transactional() {
        let id = request
            .transactional_id
            .as_ref()
            .ok_or(ResponseError::TransactionalIdAuthorizationFailed)?;
        state.verify_write(
            id,
            batch.producer(),
            Participant::Partition(topic.to_owned(), data.index),
            rules,
        )?;
    }
    if batch.bytes().len() > settings.max_message_bytes {
        return Err(ResponseError::MessageTooLarge);
    }
    batch.validate(settings.cleanup_policy == CleanupPolicy::Compact)?;

    let now = state.clock.millis();
    let partition = state.partition_mut(topic, data.index)?;
    let reply = PartitionProduceResponse::default().with_log_start_offset(partition.log.start());
    if let Some(first) = partition
        .log
        .producers
        .check(&batch, batch.is_transactional() && rules == WriteRules::Add)?
    {
        // A broker gives the first write's timestamp here, whatever the topic's timestamp type.
        return Ok(reply.with_base_offset(first.offset).with_log_append_time_ms(first.timestamp));
    }
    let mut append_time = -1;
    if settings.timestamp_type == TimestampType::LogAppendTime {
        (batch, append_time) = (batch.with_append_time(now), now);
    }
    Ok(reply.with_base_offset(partition.append(batch)).with_log_append_time_ms(append_time))
}
