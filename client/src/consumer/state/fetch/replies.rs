//! Taking in the reply to a fetch.

use std::collections::VecDeque;
use std::sync::Arc;

use ottla_codec::messages::FetchResponse;
use ottla_codec::messages::fetch_response::PartitionData;
use ottla_codec::{Compression, RawBatch, ResponseError};

use super::cursor::Stage;
use super::memory::STALE_AFTER;
use super::session::Entry;
use super::{Action, Fetcher, Turn};
use crate::base::error::{Error, ErrorKind, Result, check_code};
use crate::base::ids::TopicPartition;
use crate::cluster::LeaderHint;
use crate::consumer::events::ResetReason;
use crate::consumer::settings::IsolationLevel;
use crate::consumer::state::budget::Charge;
use crate::consumer::state::inbox::Item;
use crate::consumer::state::position::{Mark, Ownership};
use crate::consumer::unpack::{Aborted, Fetched, unreadable};
use crate::net::Broker;

impl Fetcher {
    pub(crate) fn handle_fetch(
        &mut self,
        broker: i32,
        reply: Result<FetchResponse>,
        turn: &mut Turn<'_>,
    ) {
        let Some(source) = self.sources.get_mut(&broker) else { return };
        self.replies += 1;
        (source.in_flight, source.served) = (None, self.replies);
        turn.inbox.metrics.fetches += 1;
        let took = turn.now - source.asked_at.unwrap_or(turn.now);
        turn.inbox.metrics.fetch_time += took;
        let reply = match reply.and_then(|it| check_code(it.error_code, None).map(|()| it)) {
            Ok(reply) => reply,
            Err(error) => return self.handle_failed_fetch(broker, &error, turn),
        };
        source.session.confirm(reply.session_id);
        source.session_failures = 0;

        let all = reply.responses.iter().flat_map(|topic| &topic.partitions);
        let bytes = all.filter_map(|data| data.records.as_ref()).map(|it| it.len()).sum();
        source.empty_replies = if bytes == 0 { source.empty_replies.saturating_add(1) } else { 0 };
        source.stride.note_reply(source.session.wanted_count(), bytes, took);
        let charge = Arc::new(turn.inbox.budget.charge(bytes));
        turn.inbox.metrics.fetched_bytes += bytes as u64;
        let mut hints = Vec::new();
        let mut is_first = true;
        for topic in reply.responses {
            let session = &self.sources[&broker].session;
            let Some(name) = session.topic_name(topic.topic_id, &topic.topic) else { continue };
            for data in topic.partitions {
                let partition = TopicPartition::sharing(&name, data.partition_index);
                let has_records = data.records.as_ref().is_some_and(|it| !it.is_empty());
                if let Some(entry) = self.sources[&broker].session.sent(&partition) {
                    let (leader, leader_epoch) =
                        (*data.current_leader.leader_id, data.current_leader.leader_epoch);
                    if data.error_code != 0 && leader >= 0 {
                        hints.push(LeaderHint { partition, leader, leader_epoch });
                    }
                    self.handle_partition(entry, data, is_first, &charge, turn);
                }
                is_first &= !has_records;
            }
        }
        if !hints.is_empty() {
            let brokers = (reply.node_endpoints.iter())
                .filter_map(|b| Broker::from_wire(*b.node_id, &b.host, b.port, b.rack.as_deref()));
            turn.actions.push(Action::HintLeaders(hints, brokers.collect()));
        }
    }

    fn handle_failed_fetch(&mut self, broker: i32, error: &Error, turn: &mut Turn<'_>) {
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
            source.session_failures += 1;
            if source.session_failures == 1 {
                return;
            }
        }
        for entry in source.session.all_sent() {
            if self.asker(entry.ownership, entry.stamp, turn).is_some() {
                self.handle_fault(entry.ownership, error.clone(), turn);
            }
        }
    }

    /// `is_first` says that no partition before this one had records.
    fn handle_partition(
        &mut self,
        entry: Entry,
        data: PartitionData,
        is_first: bool,
        charge: &Arc<Charge>,
        turn: &mut Turn<'_>,
    ) {
        let id = entry.ownership;
        let is_committed = self.settings.isolation_level == IsolationLevel::ReadCommitted;
        let end = match is_committed && data.last_stable_offset >= 0 {
            true => data.last_stable_offset,
            false => data.high_watermark,
        };
        // Even from a stale answer, because a session does not repeat it.
        if data.error_code == 0 && end >= 0 {
            turn.inbox.set_end(id, end);
        }
        let replica_expiry = turn.now + self.settings.metadata_max_age;
        let preferred = Some(*data.preferred_read_replica).filter(|&replica| replica >= 0);
        let is_known = preferred.is_some_and(|id| self.snapshot.brokers.contains_key(&id));
        let Some(cursor) = self.asker(id, entry.stamp, turn) else { return };
        let Stage::Fetch(mark) = cursor.stage else { return };
        if mark.offset != entry.offset {
            return;
        }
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
        let has_records = data.records.as_ref().is_some_and(|it| !it.is_empty());
        match preferred.filter(|&replica| Some(replica) != cursor.source) {
            Some(replica) if is_known => {
                cursor.replica = Some((replica, replica_expiry));
                cursor.enter(cursor.stage);
                self.timers.insert((replica_expiry, id));
            }
            Some(_) if !has_records => {
                let unknown = Error::from_code(ResponseError::ReplicaNotAvailable.code(), None);
                return self.handle_fault(id, unknown, turn);
            }
            _ => cursor.succeed(),
        }
        if has_records && let Err(error) = self.take_batches(id, mark, data, is_first, charge, turn)
        {
            return self.halt(id, error, turn);
        }
        self.review(id, turn);
    }

    /// Reads only the batches' headers, so that the next fetch can leave before the rest is checked.
    fn take_batches(
        &mut self,
        id: Ownership,
        from: Mark,
        data: PartitionData,
        is_first: bool,
        charge: &Arc<Charge>,
        turn: &Turn<'_>,
    ) -> Result<()> {
        let (Some(cursor), Some(slot)) = (self.cursors.get_mut(&id), turn.inbox.slot(id)) else {
            return Ok(());
        };
        let mut input = data.records.unwrap_or_default();
        let (mut batches, mut bytes, mut compressed) = (VecDeque::new(), 0, false);
        let mut next = from;
        let corrupt = |message: &str| Err(Error::new(ErrorKind::Corrupt, message));
        let outcome = loop {
            let batch = match RawBatch::split_off(&mut input) {
                Ok(Some(batch)) => batch,
                // A broker sends the first batch of a reply whole, whatever its size.
                Ok(None) if is_first && batches.is_empty() => {
                    break corrupt("the broker sent no whole record batch from this offset on");
                }
                Ok(None) => break Ok(()),
                Err(cause) => break Err(unreadable(cause, next.offset, None)),
            };
            let header = batch.header;
            if !batches.is_empty() && header.base_offset < next.offset {
                break corrupt("the offsets of two record batches overlap");
            }
            if header.next_offset() <= next.offset {
                // A damaged header can say so too, and nothing else will check this batch.
                match batch.check_crc() {
                    Err(cause) if self.settings.check_crcs => {
                        break Err(unreadable(cause, next.offset, None));
                    }
                    _ => continue,
                }
            }
            if let Some(stop) = slot.stop.filter(|&stop| header.base_offset >= stop) {
                next.offset = next.offset.max(stop);
                break Ok(());
            }
            next = Mark { offset: header.next_offset(), epoch: header.leader_epoch };
            bytes += batch.bytes().len();
            compressed |= header.compression != Compression::None;
            cursor.largest_batch = cursor.largest_batch.max(batch.bytes().len());
            batches.push_back(batch);
        };
        if next == from {
            return outcome;
        }
        cursor.stage = Stage::Fetch(next);
        if cursor.served.is_some_and(|(time, _)| turn.now < time + STALE_AFTER / 2) {
            let doubled = cursor.max_bytes.saturating_mul(2);
            cursor.max_bytes = doubled.min(self.settings.max_partition_fetch_bytes);
        }
        cursor.served = Some((turn.now, self.replies));
        let is_committed = self.settings.isolation_level == IsolationLevel::ReadCommitted;
        let aborted = data.aborted_transactions.filter(|_| is_committed).unwrap_or_default();
        let ends_early = batches.back().is_none_or(|it| it.header.next_offset() < next.offset);
        cursor.packed_bytes += bytes;
        cursor.packed.push_back(Fetched {
            batches,
            bytes,
            from: from.offset,
            aborted: Aborted::new(
                aborted.iter().map(|t| (t.first_offset, *t.producer_id)).collect(),
            ),
            compressed,
            then: ends_early.then_some(Item::Skip(next)),
            charge: charge.clone(),
        });
        outcome
    }
}
