//! Fetch, with its long poll.

use std::collections::BTreeSet;

use bytes::Bytes;
use ottla_codec::{
    ResponseError::{self, OffsetOutOfRange},
    messages::{
        BrokerId, FetchRequest, FetchResponse, ProducerId,
        fetch_request::FetchPartition,
        fetch_response::{AbortedTransaction, FetchableTopicResponse, NodeEndpoint, PartitionData},
    },
};
use tokio::time::{Instant, timeout_at};

use super::{
    Call,
    fetch_session::{Plan, Wanted, is_urgent},
};
use crate::cluster::{
    Outcome,
    network::Shared,
    state::{State, millis},
    storage::Partition,
};

/// The broker's own `fetch.max.bytes`.
const MAX_BYTES: i32 = 55 << 20;

pub(super) async fn fetch(shared: &Shared, call: &Call, request: FetchRequest) -> FetchResponse {
    let plan = match call.whole_if(is_session_error, || plan(&mut shared.state(), call, &request)) {
        Ok(plan) => plan,
        Err(error) => return FetchResponse::default().with_error_code(error.code()),
    };
    let deadline = Instant::now() + millis(request.max_wait_ms);
    loop {
        let changed = shared.logs_changed.notified();
        {
            let mut state = shared.state();
            let mut reader = Reader { state: &state, call, request: &request, size: 0 };
            let read: Vec<_> = plan.partitions.iter().map(|wanted| reader.read(wanted)).collect();
            let enough = reader.size as i64 >= request.min_bytes.into();
            if enough
                || read.is_empty()
                || Instant::now() >= deadline
                || read.iter().flatten().any(|read| is_urgent(&read.data))
            {
                return reply(&mut state, call, plan, read);
            }
        }
        let _ = timeout_at(deadline, changed).await;
    }
}

fn is_session_error(error: ResponseError) -> bool {
    use ResponseError::{
        FetchSessionIdNotFound, FetchSessionTopicIdError, InvalidFetchSessionEpoch,
    };
    matches!(error, FetchSessionIdNotFound | InvalidFetchSessionEpoch | FetchSessionTopicIdError)
}

fn plan(state: &mut State, call: &Call, request: &FetchRequest) -> Outcome<Plan> {
    let (slots, new_id) = (state.settings.fetch_session_slots, state.random.i32(1..));
    let broker = state.brokers.get_mut(&call.broker).ok_or(ResponseError::BrokerNotAvailable)?;
    broker.fetch_sessions.plan(request, call.version >= 13, slots, new_id)
}

fn reply(state: &mut State, call: &Call, plan: Plan, read: Vec<Option<Read>>) -> FetchResponse {
    let mut reply = FetchResponse::default().with_session_id(plan.session_id);
    let joined = read
        .into_iter()
        .map(|read| read.map(|read| read.data.with_records(Some(read.batches.concat().into()))));
    let news = state
        .brokers
        .get_mut(&call.broker)
        .map(|broker| broker.fetch_sessions.finish(plan, joined.collect()));
    let mut hinted = BTreeSet::new();
    for ((name, id), data) in news.unwrap_or_default() {
        hinted.extend(Some(data.current_leader.leader_id.0).filter(|id| *id >= 0));
        match reply.responses.last_mut().filter(|last| last.topic == name && last.topic_id == id) {
            Some(last) => last.partitions.push(data),
            None => reply.responses.push(
                FetchableTopicResponse::default()
                    .with_topic(name)
                    .with_topic_id(id)
                    .with_partitions(vec![data]),
            ),
        }
    }
    for broker in hinted.into_iter().map(|id| state.endpoint(id)) {
        let endpoint = NodeEndpoint::default().with_node_id(broker.node_id).with_rack(broker.rack);
        reply.node_endpoints.push(endpoint.with_host(broker.host).with_port(broker.port));
    }
    reply
}

/// One pass over the partitions of a fetch.
struct Reader<'a> {
    state: &'a State,
    call: &'a Call,
    request: &'a FetchRequest,
    /// The bytes of records so far.
    size: usize,
}

struct Read {
    data: PartitionData,
    batches: Vec<Bytes>,
}

impl Reader<'_> {
    fn read(&mut self, wanted: &Wanted) -> Option<Read> {
        let (state, call, index) = (self.state, self.call, wanted.request.partition);
        let name = match call.version {
            13.. => state.topic_name(wanted.topic.1).ok_or(ResponseError::UnknownTopicId),
            _ => Ok(wanted.topic.0.as_str()),
        };
        let topic = name.unwrap_or_default();
        let outcome = call.partition(topic, index, || {
            self.read_log(state.partition(name?, index)?, &wanted.request)
        })?;
        let mut read = outcome.unwrap_or_else(|error| {
            let mut data =
                PartitionData::default().with_error_code(error.code()).with_high_watermark(-1);
            if let Some((id, epoch)) =
                state.leader_hint(topic, index, error).filter(|_| call.version >= 16)
            {
                (data.current_leader.leader_id, data.current_leader.leader_epoch) = (id, epoch);
            }
            Read { data, batches: Vec::new() }
        });
        read.data.partition_index = index;
        Some(read)
    }

    fn read_log(&mut self, partition: &Partition, wanted: &FetchPartition) -> Outcome<Read> {
        let (log, offset) = (&partition.log, wanted.fetch_offset);
        // From version 11 any replica serves a consumer, and only the epoch shows a move.
        match self.call.version {
            11.. => partition.check_replica(self.call.broker, wanted.current_leader_epoch)?,
            _ => partition.check_leader(self.call.broker, wanted.current_leader_epoch)?,
        }
        let mut data = PartitionData::default()
            .with_high_watermark(log.end())
            .with_last_stable_offset(log.last_stable_offset())
            .with_log_start_offset(log.start())
            .with_aborted_transactions(None);
        if offset < log.start() {
            return Err(OffsetOutOfRange);
        }
        if wanted.last_fetched_epoch >= 0 {
            let (epoch, end) =
                log.end_of_epoch(wanted.last_fetched_epoch).ok_or(OffsetOutOfRange)?;
            if epoch < wanted.last_fetched_epoch || end < offset {
                (data.diverging_epoch.epoch, data.diverging_epoch.end_offset) = (epoch, end);
                return Ok(Read { data, batches: Vec::new() });
            }
        }
        if offset > log.end() {
            return Err(OffsetOutOfRange);
        }
        if let Some(replica) = self.nearer_replica(partition) {
            return Ok(Read {
                data: data.with_preferred_read_replica(BrokerId(replica)),
                batches: Vec::new(),
            });
        }

        let committed = self.request.isolation_level == 1;
        let room = (self.request.max_bytes.clamp(0, MAX_BYTES) as usize).saturating_sub(self.size);
        let slice = log.read(
            offset,
            committed,
            room.min(wanted.partition_max_bytes.max(0) as usize),
            self.size == 0,
        );
        self.size += slice.size;
        if committed {
            let aborted =
                log.aborted(offset, slice.end_offset).filter(|_| slice.size > 0).map(|aborted| {
                    AbortedTransaction::default()
                        .with_producer_id(ProducerId(aborted.producer_id))
                        .with_first_offset(aborted.first_offset)
                });
            let aborted = data.aborted_transactions.insert(aborted.collect());
            if self.state.quirks.reversed_aborted_list {
                aborted.reverse();
            }
        }
        Ok(Read { data, batches: slice.pieces })
    }

    /// The follower in the consumer's rack, if this is the leader and is elsewhere.
    fn nearer_replica(&self, partition: &Partition) -> Option<i32> {
        let is_near = |id: &i32| {
            let broker = &self.state.brokers[id];
            broker.alive && broker.rack.as_deref() == Some(self.request.rack_id.as_str())
        };
        partition.leader.filter(|leader| *leader == self.call.broker && !is_near(leader))?;
        partition.replicas.iter().copied().find(is_near)
    }
}
