//! InitProducerId, AddPartitionsToTxn, AddOffsetsToTxn and EndTxn.

use ottla_codec::{
    ResponseError,
    messages::{
        AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
        AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
        InitProducerIdResponse, ProducerId,
        add_partitions_to_txn_response::{
            AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
        },
    },
};

use super::{Call, code};
use crate::cluster::{
    Outcome,
    state::{Role, State, millis},
    storage::Producer,
    transaction::Participant,
};

/// Runs `apply` if this broker coordinates `id`. Versions before `knows_fenced` get the older code
/// for a fenced producer.
fn coordinate<T>(
    state: &mut State,
    call: &Call,
    id: &str,
    knows_fenced: i16,
    apply: impl FnOnce(&mut State) -> Outcome<T>,
) -> Outcome<T> {
    if id.is_empty() {
        return Err(ResponseError::InvalidRequest);
    }
    state.check_coordinator(Role::Transaction, id, call.broker)?;
    apply(state).map_err(|error| match error {
        ResponseError::ProducerFenced if call.version < knows_fenced => {
            ResponseError::InvalidProducerEpoch
        }
        other => other,
    })
}

pub(super) fn init_producer_id(
    state: &mut State,
    call: &Call,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let claimed = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let outcome = call.whole(|| {
        if (claimed.id == -1) != (claimed.epoch == -1) {
            return Err(ResponseError::InvalidRequest);
        }
        let Some(id) = &request.transactional_id else { return Ok(state.new_producer()) };
        let timeout = millis(request.transaction_timeout_ms);
        if timeout.is_zero() || timeout > millis(state.settings.transaction_max_timeout_ms) {
            return Err(ResponseError::InvalidTransactionTimeout);
        }
        coordinate(state, call, id, 4, |state| {
            state.init_transactions(id, timeout, (claimed != Producer::NONE).then_some(claimed))
        })
    });
    let Producer { id, epoch } = outcome.unwrap_or(Producer::NONE);
    InitProducerIdResponse::default()
        .with_error_code(code(&outcome))
        .with_producer_id(ProducerId(id))
        .with_producer_epoch(epoch)
}

pub(super) fn add_partitions(
    state: &mut State,
    call: &Call,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let (id, topics) = (&request.v3_and_below_transactional_id, &request.v3_and_below_topics);
    let producer = Producer {
        id: request.v3_and_below_producer_id.0,
        epoch: request.v3_and_below_producer_epoch,
    };
    let all_exist = topics.iter().all(|topic| {
        topic.partitions.iter().all(|index| state.partition(&topic.name, *index).is_ok())
    });
    let results = topics.iter().map(|topic| {
        let results = topic.partitions.iter().filter_map(|&index| {
            let outcome = call.partition(&topic.name, index, || {
                state.partition(&topic.name, index)?;
                if !all_exist {
                    return Err(ResponseError::OperationNotAttempted);
                }
                let participant = Participant::Partition(topic.name.to_string(), index);
                coordinate(state, call, id, 2, |state| {
                    state.add_to_transaction(id, producer, participant)
                })
            })?;
            Some(
                AddPartitionsToTxnPartitionResult::default()
                    .with_partition_index(index)
                    .with_partition_error_code(code(&outcome)),
            )
        });
        AddPartitionsToTxnTopicResult::default()
            .with_name(topic.name.clone())
            .with_results_by_partition(results.collect())
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(results.collect())
}

pub(super) fn add_offsets(
    state: &mut State,
    call: &Call,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let (id, participant) =
        (&request.transactional_id, Participant::Group(request.group_id.to_string()));
    let producer = Producer { id: request.producer_id.0, epoch: request.producer_epoch };
    let outcome = call.whole(|| {
        coordinate(state, call, id, 2, |state| state.add_to_transaction(id, producer, participant))
    });
    AddOffsetsToTxnResponse::default().with_error_code(code(&outcome))
}

/// The request's version alone decides which rules apply, whatever the cluster's feature level.
pub(super) fn end_txn(state: &mut State, call: &Call, request: EndTxnRequest) -> EndTxnResponse {
    let (id, producer) = (
        &request.transactional_id,
        Producer { id: request.producer_id.0, epoch: request.producer_epoch },
    );
    let end =
        if call.version >= 5 { State::end_transaction_and_bump } else { State::end_transaction };
    let outcome = call.whole(|| {
        coordinate(state, call, id, 2, |state| end(state, id, producer, request.committed))
    });
    let next = outcome.unwrap_or(Producer::NONE);
    EndTxnResponse::default()
        .with_error_code(code(&outcome))
        .with_producer_id(ProducerId(next.id))
        .with_producer_epoch(next.epoch)
}
