//! One Produce request and its reply.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt, ready};
use ottla_codec::messages::ProduceResponse;
use ottla_codec::messages::produce_response::PartitionProduceResponse;
use ottla_codec::{Compression, ProducePartition, ProduceRequest, ProduceTopic, ResponseError};

use crate::base::cure::WRITE_RECORDS;
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::base::settings::millis;
use crate::cluster::LeaderHint;
use crate::cluster::wire::write_left_out;
use crate::net::{Broker, Connection};
use crate::producer::accumulator::PartitionQueue;
use crate::producer::api::Acks;
use crate::producer::shared::Shared;
use crate::producer::state::{Attempt, BadRecord, BatchId, Outgoing, QueueId, Written};

/// From this version on, a transactional write adds its partition to the transaction (KIP-890).
const FIRST_VERSION_THAT_ADDS_PARTITIONS: i16 = 12;
const FIRST_VERSION_WITH_ZSTD: i16 = 7;

pub(super) struct Answer {
    pub(super) attempts: Vec<Attempt>,
    pub(super) connection_failed: bool,
    pub(super) hints: Vec<LeaderHint>,
    pub(super) hinted_brokers: Vec<Broker>,
}

/// What was sent, sorted by topic and partition.
struct Sent {
    topics: Vec<(Arc<str>, Range<usize>)>,
    batches: Vec<(i32, QueueId, BatchId)>,
}

/// Queues the request before it returns. `transaction_v2` is `None` outside transactions.
pub(super) fn send<'a>(
    shared: &Shared,
    connection: &Connection,
    transaction_v2: Option<bool>,
    mut batches: Vec<Outgoing>,
    queue_of: impl Fn(QueueId) -> &'a PartitionQueue,
) -> BoxFuture<'static, Answer> {
    let client = &shared.cluster.context().settings;
    let timeout = client.request_timeout;
    let mut request = ProduceRequest {
        transactional_id: shared.settings.transactional_id.clone(),
        acks: shared.settings.wire_acks(),
        // The broker gives up a little before we do, which keeps the connection and tells us why.
        timeout_ms: millis(client.ack_timeout.unwrap_or(timeout).min(timeout * 9 / 10)),
        topics: Vec::new(),
    };
    let mut sent = Sent { topics: Vec::new(), batches: Vec::with_capacity(batches.len()) };
    batches.sort_unstable_by(|a, b| {
        let (a, b) = (&queue_of(a.queue_id).partition, &queue_of(b.queue_id).partition);
        if Arc::ptr_eq(&a.topic, &b.topic) { a.partition.cmp(&b.partition) } else { a.cmp(b) }
    });
    for Outgoing { queue_id, id, batch, stamp, .. } in batches {
        let (name, index) =
            (&queue_of(queue_id).partition.topic, queue_of(queue_id).partition.partition);
        if request.topics.last().is_none_or(|topic| topic.name != *name) {
            request.topics.push(ProduceTopic { name: name.clone(), partitions: Vec::new() });
            sent.topics.push((name.clone(), sent.batches.len()..sent.batches.len()));
        }
        if let (Some(topic), Some((_, range))) = (request.topics.last_mut(), sent.topics.last_mut())
        {
            topic.partitions.push(ProducePartition { index, batch, stamp });
            range.end += 1;
        }
        sent.batches.push((index, queue_id, id));
    }

    let version = match pick_version(shared, connection, transaction_v2) {
        Ok(version) => version,
        Err(error) => return ready(sent.all(Err(error))).boxed(),
    };
    if shared.settings.acks == Acks::None {
        let written = connection.send_one_way(&request, version, timeout);
        return written
            .map(move |result| sent.all(result.map(|()| Written::UNKNOWN_OFFSET)))
            .boxed();
    }
    let reply = connection.send(&request, version, timeout);
    reply
        .map(move |reply| reply.map_or_else(|error| sent.all(Err(error)), |r| sent.read(&r)))
        .boxed()
}

fn pick_version(
    shared: &Shared,
    connection: &Connection,
    transaction_v2: Option<bool>,
) -> Result<i16> {
    let version = connection.version::<ProduceRequest>()?;
    let lacking = match transaction_v2 {
        Some(true) if version < FIRST_VERSION_THAT_ADDS_PARTITIONS => "transaction version 2",
        _ if shared.settings.codec() == Compression::Zstd && version < FIRST_VERSION_WITH_ZSTD => {
            "zstd"
        }
        Some(false) => return Ok(version.min(FIRST_VERSION_THAT_ADDS_PARTITIONS - 1)),
        _ => return Ok(version),
    };
    Err(Error::new(
        ErrorKind::Unsupported,
        format!("the partition's leader is too old for {lacking}"),
    ))
}

impl Sent {
    fn all(&self, result: Result<Written>) -> Answer {
        let attempt = |&(_, queue_id, id): &(i32, QueueId, BatchId)| Attempt {
            queue_id,
            id,
            result: result.clone(),
            bad_records: Vec::new(),
        };
        Answer {
            attempts: self.batches.iter().map(attempt).collect(),
            connection_failed: result.is_err(),
            hints: Vec::new(),
            hinted_brokers: Vec::new(),
        }
    }

    fn read(&self, reply: &ProduceResponse) -> Answer {
        let mut results = vec![None; self.batches.len()];
        let mut hints = Vec::new();
        for topic in &reply.responses {
            let found = self.topics.binary_search_by(|(name, _)| (**name).cmp(topic.name.as_str()));
            let Ok((name, range)) = found.map(|at| &self.topics[at]) else { continue };
            for answer in &topic.partition_responses {
                let batches = &self.batches[range.clone()];
                let Ok(at) = batches.binary_search_by_key(&answer.index, |batch| batch.0) else {
                    continue;
                };
                results[range.start + at] = Some((read_partition(answer), bad_records(answer)));
                let (leader, leader_epoch) =
                    (*answer.current_leader.leader_id, answer.current_leader.leader_epoch);
                if answer.error_code != 0 && leader >= 0 {
                    let partition = TopicPartition::sharing(name, answer.index);
                    hints.push(LeaderHint { partition, leader, leader_epoch });
                }
            }
        }
        let attempts = self.batches.iter().zip(results).map(|(&(_, queue_id, id), result)| {
            let (result, bad_records) =
                result.unwrap_or_else(|| (Err(write_left_out()), Vec::new()));
            Attempt { queue_id, id, result, bad_records }
        });
        let hinted_brokers = (reply.node_endpoints.iter())
            .filter_map(|b| Broker::from_wire(*b.node_id, &b.host, b.port, b.rack.as_deref()));
        Answer {
            attempts: attempts.collect(),
            connection_failed: false,
            hints,
            hinted_brokers: hinted_brokers.collect(),
        }
    }
}

fn read_partition(answer: &PartitionProduceResponse) -> Result<Written> {
    let of_a_record = || answer.record_errors.first()?.batch_index_error_message.as_deref();
    match check_code(answer.error_code, of_a_record().or(answer.error_message.as_deref())) {
        Ok(()) => Ok(Written {
            base_offset: answer.base_offset,
            log_append_time: Some(answer.log_append_time_ms).filter(|&time| time >= 0),
        }),
        Err(error) => match error.code() {
            Some(ResponseError::DuplicateSequenceNumber) => Ok(Written::UNKNOWN_OFFSET),
            code => {
                let doubt = !code.is_some_and(is_refused_before_append);
                Err(error.asked_to(WRITE_RECORDS).with_doubt(doubt))
            }
        },
    }
}

fn bad_records(answer: &PartitionProduceResponse) -> Vec<BadRecord> {
    use ResponseError as E;
    let code = answer.error_code;
    if !matches!(E::try_from_code(code), Some(E::InvalidRecord | E::InvalidTimestamp)) {
        return Vec::new();
    }
    let named = answer.record_errors.iter().filter_map(|it| {
        let fault = it.batch_index_error_message.as_deref();
        // One bad timestamp gives the batch its code, whatever is wrong with the other records.
        let is_other = answer.record_errors.len() > 1
            && fault.is_some_and(|text| !text.to_ascii_lowercase().contains("timestamp"));
        let error = Error::from_code(if is_other { E::InvalidRecord.code() } else { code }, fault);
        Some((u32::try_from(it.batch_index).ok()?, error.asked_to(WRITE_RECORDS)))
    });
    BTreeMap::from_iter(named).into_iter().collect()
}

/// Every other code can follow an append. `NOT_LEADER_OR_FOLLOWER` does when the leader is deposed
/// while it waits for its replicas.
fn is_refused_before_append(code: ResponseError) -> bool {
    use ResponseError as E;
    matches!(
        code,
        E::CorruptMessage
            | E::MessageTooLarge
            | E::RecordListTooLarge
            | E::InvalidTopicException
            | E::InvalidRecord
            | E::InvalidTimestamp
            | E::InvalidRequiredAcks
            | E::NotEnoughReplicas
            | E::TopicAuthorizationFailed
            | E::ClusterAuthorizationFailed
            | E::TransactionalIdAuthorizationFailed
            | E::UnsupportedVersion
            | E::UnsupportedForMessageFormat
            | E::UnsupportedCompressionType
            | E::OutOfOrderSequenceNumber
            | E::UnknownProducerId
            | E::InvalidProducerEpoch
            | E::InvalidProducerIdMapping
            | E::ProducerFenced
            | E::InvalidTxnState
            | E::ConcurrentTransactions
            | E::TransactionAbortable
    )
}
