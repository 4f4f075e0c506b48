//! Taking in the reply to a fetch.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use ottla_codec::fetch::{FetchResponse, FetchedPartition};
use ottla_codec::{RawBatch, ResponseError};
use uuid::Uuid;

use super::cursor::{Pending, Stage, Tail};
use super::{Action, Fetcher, Turn};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::cluster::LeaderHint;
use crate::consumer::partition_queue::{Item, Update};
use crate::consumer::settings::IsolationLevel;
use crate::consumer::types::ResetReason;
use crate::fetch::aborted::AbortedTransactions;
use crate::fetch::budget::{Budget, Charge};
use crate::fetch::position::{FetchPosition, Ownership};
use crate::fetch::session::PartitionFetch;
use crate::fetch::unpack::{LIGHT_PLAIN_BYTES, Packed, end_of, unreadable};
use crate::net::Broker;

/// What the partitions of one reply share.
struct Reply {
    broker: i32,
    charge: Arc<Charge>,
    /// Whether a partition before this one had records.
    has_had_records: bool,
    /// It is small enough to be checked at once, which spares each partition a second visit.
    is_light: bool,
    largest_batch: usize,
}

/// The whole batches at the front of one partition's records.
struct Split {
    batches: Bytes,
    largest_batch: usize,
    compressed: bool,
    /// Whether `next` lies beyond the last of them.
    ends_early: bool,
    /// Where the next fetch starts.
    next: FetchPosition,
    /// Why the batch after them cannot be read.
    fault: Option<Error>,
}

impl Fetcher {
    /// The reply's records are charged to `budget`.
    pub(crate) fn handle_fetch(
        &mut self,
        broker: i32,
        response: Result<FetchResponse>,
        budget: &Budget,
        turn: &mut Turn,
    ) {
        let Some(source) = self.sources.get_mut(&broker) else { return };
        let Some((sent, reserved)) = source.in_flight.take() else { return };
        self.memory.for_replies -= reserved;
        self.counters.fetches += 1;
        self.counters.time += turn.now - sent;
        source.served = self.counters.fetches;
        let response = match response.and_then(|it| check_code(it.error_code, None).map(|()| it)) {
            Ok(response) => response,
            Err(error) => return self.handle_failed_fetch(broker, &error, turn),
        };
        source.session.confirm(response.session_id);
        source.session_failures = 0;

        let all = response.topics.iter().flat_map(|topic| &topic.partitions);
        let bytes = all.map(|data| data.records.len()).sum();
        source.empty_replies = if bytes == 0 { source.empty_replies.saturating_add(1) } else { 0 };
        source.reply_size.note_reply(source.session.wanted_count(), bytes, turn.now - sent);
        self.eviction.is_pressed |= source.is_urgent_only && bytes > 0;
        self.counters.bytes += bytes as u64;
        let charge = budget.charge(bytes);
        let is_light = bytes < LIGHT_PLAIN_BYTES;
        let mut reply =
            Reply { broker, charge, has_had_records: false, is_light, largest_batch: 0 };
        let mut hints = Vec::new();
        for topic in response.topics {
            let session = &self.sources[&broker].session;
            let Some(name) = session.topic_name(Uuid::from_bytes(topic.id), &topic.name) else {
                continue;
            };
            for data in topic.partitions {
                let partition = TopicPartition::sharing(&name, data.index);
                let has_records = !data.records.is_empty();
                if let Some(asked) = self.sources[&broker].session.sent(&partition) {
                    if let Some((leader, leader_epoch)) =
                        data.current_leader.filter(|_| data.error_code != 0)
                    {
                        hints.push(LeaderHint { partition, leader, leader_epoch });
                    }
                    self.note_log_end(&asked, &data, turn);
                    self.handle_partition(&asked, data, &mut reply, turn);
                }
                reply.has_had_records |= has_records;
            }
        }
        if reply.largest_batch > 0 {
            self.note_largest_batch(&reply);
        } else if bytes == 0 && self.watches_ends && response.throttle_time_ms == 0 {
            self.note_empty_reply(broker, turn);
        }
        if !hints.is_empty() {
            let brokers = (response.node_endpoints.iter())
                .filter_map(|b| Broker::from_wire(b.id, &b.host, b.port, b.rack.as_deref()));
            turn.push(Action::HintLeaders(hints, brokers.collect()));
        }
    }

    fn handle_failed_fetch(&mut self, broker: i32, error: &Error, turn: &mut Turn) {
        use ResponseError as E;
        let Some(source) = self.sources.get_mut(&broker) else { return };
        source.session.restart();
        if let Some(
            E::FetchSessionIdNotFound | E::InvalidFetchSessionEpoch | E::FetchSessionTopicIdError,
        ) = error.code()
        {
            if error.code() == Some(E::FetchSessionIdNotFound) {
                source.session.confirm(0);
            }
            // Losing a session is routine, so the first full fetch after it goes without a backoff.
            source.session_failures += 1;
            if source.session_failures == 1 {
                return;
            }
        }
        for asked in source.session.all_sent() {
            if let Some((_, error)) = self.accept(asked.ownership, asked.asked_under.with(error)) {
                self.handle_fault(asked.ownership, error.clone(), turn);
            }
        }
    }

    /// It is taken even from a reply that a seek has made stale, because a fetch session reports
    /// it again only when it changes.
    fn note_log_end(&mut self, asked: &PartitionFetch, data: &FetchedPartition, turn: &mut Turn) {
        let id = asked.ownership;
        let is_committed = self.settings.isolation_level == IsolationLevel::ReadCommitted;
        let end = match is_committed && data.last_stable_offset >= 0 {
            true => data.last_stable_offset,
            false => data.high_watermark,
        };
        let Some(cursor) = self.cursors.get(&id) else { return };
        let is_same_topic = asked.topic_id.is_nil() || asked.topic_id == cursor.demand.topic_id;
        if data.error_code != 0 || end < 0 || !is_same_topic {
            return;
        }
        if self.settings.stop_at_end && cursor.ends.stop.is_none() {
            self.set_stop(id, end);
        }
        if let Some(cursor) = self.cursors.get_mut(&id) {
            cursor.ends.set_log(end);
            // Always sent, because the queue answers with its current demand.
            cursor.update(id, Update::Ends(cursor.ends), turn);
        }
    }

    fn handle_partition(
        &mut self,
        asked: &PartitionFetch,
        data: FetchedPartition,
        reply: &mut Reply,
        turn: &mut Turn,
    ) {
        let id = asked.ownership;
        let replica_expiry = turn.now + self.settings.metadata_max_age;
        let preferred = data.preferred_read_replica;
        let is_known = preferred.is_some_and(|id| self.snapshot.brokers.contains_key(&id));
        let Some((cursor, data)) = self.accept(id, asked.asked_under.with(data)) else { return };
        // A broker that lists a partition twice must not have its records queued twice.
        let from = match cursor.stage {
            Stage::Fetch(at) if at.offset == asked.offset => at,
            _ => return,
        };
        match ResponseError::try_from_code(data.error_code) {
            None => {}
            // A follower's log may be shorter at either end. Only the leader can tell.
            Some(ResponseError::OffsetOutOfRange) if cursor.replica.is_some() => {
                let lags = Error::from_code(ResponseError::OffsetNotAvailable.code(), None);
                return self.handle_fault(id, lags, turn);
            }
            Some(ResponseError::OffsetOutOfRange) => {
                return self.reset(id, ResetReason::OutOfRange, turn);
            }
            Some(_) => return self.handle_fault(id, Error::from_code(data.error_code, None), turn),
        }
        let has_records = !data.records.is_empty();
        match preferred.filter(|&replica| replica != reply.broker) {
            Some(replica) if is_known => {
                cursor.replica = Some((replica, replica_expiry));
                cursor.enter(cursor.stage);
                self.agenda.timers.insert((replica_expiry, id));
            }
            Some(_) if !has_records => {
                let unknown = Error::from_code(ResponseError::ReplicaNotAvailable.code(), None);
                return self.handle_fault(id, unknown, turn);
            }
            _ => cursor.succeed(),
        }
        if has_records && let Some(fault) = self.take_batches(id, from, data, reply, turn) {
            self.halt(id, fault, turn);
        }
    }

    /// Of a large reply it reads only the batches' headers, so that the next fetch can leave before
    /// the rest is checked. Returns the fault that follows the good batches, if any does.
    fn take_batches(
        &mut self,
        id: Ownership,
        from: FetchPosition,
        data: FetchedPartition,
        reply: &mut Reply,
        turn: &mut Turn,
    ) -> Option<Error> {
        let cursor = self.cursors.get_mut(&id)?;
        let (mut input, mut charge) = (data.records, reply.charge.clone());
        // A small part that is read slowly would keep the whole reply in memory all that while.
        let is_slow = self.memory.is_shared_out() && cursor.read_lately.0 < input.len();
        if is_slow && self.memory.is_half_full() && input.len() < charge.bytes() {
            (charge, input) = (charge.another(input.len()), Bytes::copy_from_slice(&input));
        }
        let is_first = !reply.has_had_records;
        let Split { batches, largest_batch, compressed, ends_early, next, fault } =
            Split::of(&mut input, from, cursor.ends.stop, is_first, self.settings.check_crcs);
        cursor.cut_off = RawBatch::cut_off_len(&input).map(|len| (next.offset, len));
        if next == from {
            return fault;
        }
        if !batches.is_empty() {
            cursor.usual_batch = largest_batch;
        }
        cursor.largest_batch = cursor.largest_batch.max(cursor.usual_batch);
        reply.largest_batch = reply.largest_batch.max(cursor.usual_batch);
        (cursor.stage, cursor.served) = (Stage::Fetch(next), self.counters.fetches);
        cursor.tail = Tail::Unknown;
        if cursor.held_bytes() == 0 {
            cursor.unread_since = turn.now;
        }
        if !batches.is_empty() {
            let is_committed = self.settings.isolation_level == IsolationLevel::ReadCommitted;
            let listed = is_committed.then_some(&data.aborted_transactions[..]);
            let aborted = AbortedTransactions::new(listed);
            let packed = Packed { batches, from: from.offset, aborted, compressed, charge };
            let is_next = !cursor.is_unpacking && cursor.pending.is_empty();
            if reply.is_light && is_next && !compressed {
                cursor.check_at_once(id, packed, self.settings.check_crcs, turn);
                if cursor.stage == Stage::Idle {
                    // A batch was bad, and nothing may follow its fault.
                    return None;
                }
            } else {
                cursor.packed_bytes += packed.batches.len();
                cursor.pending.push_back(Pending::Packed(packed));
            }
        }
        if ends_early {
            self.append(id, Item::Skip(next), turn);
        }
        fault
    }

    /// Partitions that have had no records yet are guessed to have batches like the others'.
    fn note_largest_batch(&mut self, reply: &Reply) {
        self.sources.entry(reply.broker).or_default().usual_batch = reply.largest_batch;
        if reply.largest_batch > self.memory.batch_guess {
            self.memory.batch_guess = reply.largest_batch + reply.largest_batch / 8;
            if self.memory.is_shared_out() {
                self.review_all();
            }
        }
    }
}

impl Split {
    /// Leaves in `input` what follows the batches. `is_first` says that no partition before this
    /// one had records in the reply.
    fn of(
        input: &mut Bytes,
        from: FetchPosition,
        stop: Option<i64>,
        is_first: bool,
        check_crcs: bool,
    ) -> Self {
        let (mut rest, mut next, mut last_end) = (&input[..], from, None);
        let (mut skipped, mut len, mut largest_batch, mut compressed) = (0, 0, 0, false);
        let corrupt = |message: &str| Some(Error::new(ErrorKind::Corrupt, message));
        let fault = loop {
            let batch = match RawBatch::take(&mut rest) {
                Ok(Some(batch)) => batch,
                // A broker sends the first batch of a reply whole, whatever its size.
                Ok(None) if is_first && len == 0 => {
                    break corrupt("the broker sent no whole record batch from this offset on");
                }
                Ok(None) => break None,
                Err(cause) => break Some(unreadable(cause, next.offset, None)),
            };
            let (header, size) = (batch.header, batch.bytes().len());
            if len > 0 && header.base_offset < next.offset {
                break corrupt("the offsets of two record batches overlap");
            }
            if header.next_offset() <= next.offset {
                // It lies before the position, unless its header is damaged. No later step sees it.
                match batch.check_crc() {
                    Err(cause) if check_crcs => break Some(unreadable(cause, next.offset, None)),
                    _ => skipped += size,
                }
                continue;
            }
            if let Some(stop) = stop.filter(|&stop| header.base_offset >= stop) {
                next.offset = next.offset.max(stop);
                break None;
            }
            next = end_of(&header);
            (len, last_end, largest_batch) =
                (len + size, Some(next.offset), largest_batch.max(size));
            compressed |= !batch.is_plain();
        };
        let read = input.len() - rest.len();
        let batches = input.slice(skipped..skipped + len);
        input.advance(read);
        let ends_early = last_end.is_none_or(|end| end < next.offset);
        Self { batches, largest_batch, compressed, ends_early, next, fault }
    }
}
