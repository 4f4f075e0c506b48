//! Handing records and events to the application.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ottla_codec::CheckedRecords;
use smallvec::SmallVec;
use tokio::time::Instant;
use uuid::Uuid;

use super::{Inbox, Item, Mode, Notice, Size, not_assigned};
use crate::base::buffers::release_if_drained;
use crate::base::error::Result;
use crate::base::ids::TopicPartition;
use crate::base::offsets::GroupMetadata;
use crate::consumer::events::{Lost, Reset, ResetReason};
use crate::consumer::state::position::{Mark, Ownership, Position};
use crate::consumer::state::tally::Tally;

/// What `poll` returns, before it is tied to the consumer.
pub(crate) enum Next {
    Records(Taken),
    Assigned(Vec<TopicPartition>),
    Revoking(u64, Vec<TopicPartition>),
    Lost(Lost),
    Reset(Reset),
    End,
}

#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) parts: Vec<Part>,
    pub(crate) shares: SmallVec<[Share; 2]>,
    pub(crate) len: usize,
    pub(crate) identity: Option<Arc<GroupMetadata>>,
}

/// Records of one batch.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) partition: TopicPartition,
    pub(crate) topic_id: Uuid,
    pub(crate) records: CheckedRecords,
    pub(crate) leader_epoch: i32,
}

/// All that one poll, or one chunk of a stream, took from one partition.
pub(crate) struct Share {
    pub(crate) ownership: Ownership,
    pub(crate) serial: u64,
    /// Its indexes among the poll's parts.
    pub(crate) parts: Range<usize>,
    /// The position before it, and after it.
    pub(crate) start: Mark,
    pub(crate) end: Mark,
}

/// A few records for a stream to yield one by one.
pub(crate) struct Chunk {
    pub(crate) part: Part,
    pub(crate) share: Share,
    pub(crate) tally: Arc<Tally>,
}

impl Inbox {
    /// Queues what the fetcher found. It has checked the slot's version.
    pub(crate) fn push(&mut self, id: Ownership, items: impl IntoIterator<Item = Item>) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        for item in items {
            match (&item, slot.queue.back_mut()) {
                (Item::Skip(to), Some(Item::Skip(end))) => {
                    *end = *to;
                    continue;
                }
                (Item::Run(run), _) => {
                    slot.waiting.fetched += run.size.fetched;
                    slot.waiting.unpacked += run.size.unpacked;
                }
                (Item::Fault(_), _) => self.signals.watchers = true,
                _ => {}
            }
            slot.queue.push_back(item);
        }
        self.settle(id);
    }

    /// The next event, or `None` if `poll` has to wait. Positions move past the records in it.
    pub(crate) fn poll(&mut self, now: Instant) -> Option<Result<Next>> {
        self.mark_dropped();
        if let Some(since) = self.away_since {
            self.note_return(now - since);
        }
        let next = self.check_open().and_then(|()| self.next_event(now)).transpose();
        self.note_reader(next.is_none(), now);
        next
    }

    fn note_return(&mut self, away: Duration) {
        self.metrics.last_time_between_polls = away;
        self.metrics.max_time_between_polls = self.metrics.max_time_between_polls.max(away);
        if self.dormant
            && let Some(Notice::Lost(lost)) =
                self.notices.iter_mut().rfind(|it| matches!(it, Notice::Lost(_)))
        {
            lost.explanation += &format!(". The time between the two polls was {away:.1?}");
        }
    }

    /// The next chunk of any partition. `Ok(None)` is the stream's end.
    pub(crate) fn next_chunk(&mut self, now: Instant) -> Option<Result<Option<Chunk>>> {
        if let Some(end) = self.stream_end() {
            return Some(end.map(|()| None));
        }
        while let Some(notice) = self.next_notice() {
            if let Err(error) = notice {
                return Some(Err(error));
            }
        }
        let mut next = None;
        while next.is_none() && self.holds_lease(now) {
            let Some(id) = self.next_in_rotation() else { break };
            next = self.take_chunk(id, now).map(|chunk| chunk.map(Some));
        }
        let next = next.or_else(|| self.is_at_end().then_some(Ok(None)));
        self.note_reader(next.is_none(), now);
        next
    }

    /// The next partition that needs a stream. `Ok(None)` is the end.
    pub(crate) fn next_partition(
        &mut self,
        now: Instant,
    ) -> Option<Result<Option<(Ownership, TopicPartition)>>> {
        if let Some(end) = self.stream_end() {
            return Some(end.map(|()| None));
        }
        self.note_reader(false, now);
        while let Some(notice) = self.notices.pop_front() {
            match notice {
                Notice::Failed(error) => return Some(Err(error)),
                Notice::Assigned(mut ids) => {
                    let Some(id) = ids.pop_front() else { continue };
                    self.notices.push_front(Notice::Assigned(ids));
                    if let Some(partition) = self.announce(id) {
                        return Some(Ok(Some((id, partition))));
                    }
                }
                _ => {}
            }
        }
        self.is_at_end().then_some(Ok(None))
    }

    /// The next chunk of one partition. `Ok(None)` is the end of its stream.
    pub(crate) fn next_chunk_of(
        &mut self,
        id: Ownership,
        now: Instant,
    ) -> Option<Result<Option<Chunk>>> {
        let Some(slot) = self.slots.get_mut(&id) else { return Some(Ok(None)) };
        if slot.revoking || slot.is_at_stop() {
            slot.has_stream_ended = true;
            return Some(Ok(None));
        }
        let is_hungry = slot.queue.is_empty() && !slot.paused;
        let next = self.holds_lease(now).then(|| self.take_chunk(id, now)).flatten();
        if !is_hungry {
            self.hungry.remove(&id);
        } else if self.hungry.insert(id) {
            self.signals.fetcher |= self.wake_below > 0;
        }
        next.map(|chunk| chunk.map(Some))
    }

    pub(crate) fn start_streams(&mut self, mode: Mode) {
        self.mode = mode;
        self.allow_start_commits();
        self.mark_dropped();
        self.notices.retain(|notice| matches!(notice, Notice::Failed(_)));
        self.notify(Notice::Assigned(self.by_name.values().copied().collect()));
        self.signals.group = true;
    }

    /// Whether the application waits for records that it could be given.
    pub(crate) fn has_idle_reader(&self) -> bool {
        self.away_since.is_none() || !self.hungry.is_empty()
    }

    /// The application says that these records are processed.
    pub(crate) fn acknowledge(&mut self, taken: &Taken) {
        taken.shares.iter().for_each(|share| self.finish(share.ownership, share.serial));
    }

    /// Fails if a partition of these records has gone since.
    pub(crate) fn check_owns(&self, taken: &Taken) -> Result<()> {
        let gone = taken.shares.iter().find(|share| !self.slots.contains_key(&share.ownership));
        let partition = gone.map(|share| &taken.parts[share.parts.start].partition);
        partition.map_or(Ok(()), |it| Err(not_assigned(it).context("cannot commit")))
    }

    /// A `Records` was dropped. What it has not given back counts as processed from the next poll
    /// or commit on, so that a program which fails after its loop and ends commits none of it.
    pub(crate) fn note_dropped(&mut self, taken: &Taken) {
        self.dropped.extend(taken.shares.iter().map(|share| (share.ownership, share.serial)));
        if self.mode != Mode::Poll {
            self.mark_dropped();
        }
    }

    pub(crate) fn mark_dropped(&mut self) {
        while let Some((id, serial)) = self.dropped.pop() {
            self.finish(id, serial);
        }
    }

    /// Counts a share or a complete chunk as processed.
    pub(crate) fn finish(&mut self, id: Ownership, serial: u64) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let was_full = slot.progress.window() >= self.settings.max_unacknowledged_records;
        self.has_processed_any |= slot.progress.finish(serial) > 0;
        if self.mode != Mode::Poll {
            self.signals.group |= slot.revoking;
            if was_full {
                self.settle(id);
            }
        }
    }

    fn next_event(&mut self, now: Instant) -> Result<Option<Next>> {
        if let Some(notice) = self.next_notice() {
            return notice.map(Some);
        }
        self.allow_start_commits();
        if !self.holds_lease(now) {
            return Ok(None);
        }
        let mut taken = Taken::default();
        // A reset must be reported before the records that follow it.
        while taken.len < self.settings.max_poll_records && self.notices.is_empty() {
            let Some(&id) = self.rotation.front() else { break };
            if taken.len > 0 && self.slots.get(&id).is_some_and(|slot| slot.fault().is_some()) {
                break;
            }
            self.next_in_rotation();
            self.take_fault(id, now)?;
            self.take_share(id, &mut taken);
        }
        if taken.len > 0 {
            taken.identity = self.identity.clone();
            return Ok(Some(Next::Records(taken)));
        }
        let is_new_end = !self.end_reported && self.is_at_end();
        self.end_reported |= is_new_end;
        Ok(is_new_end.then_some(Next::End))
    }

    fn next_notice(&mut self) -> Option<Result<Next>> {
        loop {
            let next = match self.notices.pop_front()? {
                Notice::Failed(error) => return Some(Err(error)),
                Notice::Lost(lost) => {
                    // New partitions have waited for this to be placed.
                    self.signals.group = true;
                    Next::Lost(lost)
                }
                Notice::Reset(id, reset) => match self.slots.get(&id) {
                    Some(slot) if slot.announced => Next::Reset(reset),
                    _ => continue,
                },
                Notice::Assigned(ids) => {
                    let added: Vec<_> =
                        ids.into_iter().filter_map(|id| self.announce(id)).collect();
                    if added.is_empty() {
                        continue;
                    }
                    Next::Assigned(added)
                }
                Notice::Revoking => {
                    let Some(revocation) = &self.revocation else { continue };
                    let slots = revocation.partitions.iter().filter_map(|id| self.slots.get(id));
                    let known = slots.filter(|it| it.announced).map(|it| it.partition.clone());
                    Next::Revoking(revocation.serial, known.collect())
                }
            };
            return Some(Ok(next));
        }
    }

    fn announce(&mut self, id: Ownership) -> Option<TopicPartition> {
        let slot = self.slots.get_mut(&id).filter(|slot| !slot.revoking)?;
        (slot.announced, slot.abandoned) = (true, false);
        self.early_seeks = None;
        Some(slot.partition.clone())
    }

    fn next_in_rotation(&mut self) -> Option<Ownership> {
        let id = self.rotation.pop_front()?;
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.queued = false;
        }
        Some(id)
    }

    /// Returns the fault that is next in a partition, which is tried again after a rest. So the
    /// fault is reported for as long as it lasts, and does not crowd out other partitions.
    fn take_fault(&mut self, id: Ownership, now: Instant) -> Result<()> {
        let slot = self.slots.get(&id).filter(|slot| !slot.paused);
        let Some(fault) = slot.and_then(|slot| slot.fault()).cloned() else { return Ok(()) };
        self.refetch(id);
        if let Some(slot) = self.slots.get_mut(&id) {
            slot.rests_until = Some(now + self.settings.retry_backoff.max);
        }
        Err(fault)
    }

    fn take_share(&mut self, ownership: Ownership, taken: &mut Taken) {
        let Some(slot) = self.slots.get_mut(&ownership).filter(|it| it.may_deliver()) else {
            return;
        };
        let Some(start) = slot.position.mark() else { return };
        let (before, first_part, mut reached) = (taken.len, taken.parts.len(), None);
        loop {
            if let Some((records, end)) = slot.take(self.settings.max_poll_records - taken.len) {
                taken.len += records.len();
                self.metrics.count(&records);
                let (partition, topic_id) = (slot.partition.clone(), slot.topic_id());
                taken.parts.push(Part { partition, topic_id, records, leader_epoch: end.epoch });
                reached = Some(end);
            } else if let Some(&Item::Skip(end)) = slot.queue.front() {
                slot.queue.pop_front();
                slot.position = Position::At(end);
                reached = Some(end);
            } else {
                break;
            }
        }
        if let Some(end) = reached {
            let serial = slot.progress.hand_out(end, taken.len - before, None);
            slot.latest_share = Some(serial);
            let parts = first_part..taken.parts.len();
            taken.shares.push(Share { ownership, serial, parts, start, end });
        }
        self.settle(ownership);
    }

    fn take_chunk(&mut self, ownership: Ownership, now: Instant) -> Option<Result<Chunk>> {
        if let Err(fault) = self.take_fault(ownership, now) {
            return Some(Err(fault));
        }
        let slot = self.slots.get_mut(&ownership).filter(|slot| slot.may_deliver())?;
        let start = slot.position.mark()?;
        let room = self.settings.max_unacknowledged_records.saturating_sub(slot.progress.window());
        let most = room.min(Tally::MAX_RECORDS).min(self.settings.max_poll_records);
        let (records, end) = slot.take(most)?;
        self.metrics.count(&records);
        let tally = Arc::new(Tally::new(&records, end.epoch));
        let serial = slot.progress.hand_out(end, records.len(), Some(tally.clone()));
        slot.latest_share = Some(serial);
        let (partition, topic_id) = (slot.partition.clone(), slot.topic_id());
        let part = Part { partition, topic_id, records, leader_epoch: end.epoch };
        self.settle(ownership);
        let share = Share { ownership, serial, parts: 0..1, start, end };
        Some(Ok(Chunk { part, share, tally }))
    }

    /// Applies the items at the front of a partition's queue that need no reader, and tells whoever
    /// can go on now. It follows every change to a slot.
    pub(super) fn settle(&mut self, id: Ownership) {
        let slot = loop {
            let Some(slot) = self.slots.get_mut(&id) else { return };
            match slot.queue.pop_front() {
                Some(Item::Skip(mark)) => {
                    slot.position = Position::At(mark);
                    slot.progress.skip_to(mark);
                }
                Some(Item::Move(mark, reason)) => self.apply_move(id, mark, reason),
                Some(other) => {
                    slot.queue.push_front(other);
                    break slot;
                }
                None => break slot,
            }
        };
        release_if_drained(&mut slot.queue);
        if !std::mem::replace(&mut slot.active, true) {
            self.active.insert(id);
        }
        let has_fault = slot.fault().is_some() && !slot.paused;
        let is_readable = has_fault || (!slot.queue.is_empty() && slot.may_deliver());
        let is_at_stop = slot.is_at_stop();
        self.signals.reader |= is_at_stop;
        if self.mode == Mode::PartitionStreams {
            if is_readable || is_at_stop {
                self.hungry.remove(&id);
                self.signals.streams.push(id);
            }
        } else if is_readable && !std::mem::replace(&mut slot.queued, true) {
            self.rotation.push_back(id);
            self.signals.reader = true;
        }
        if slot.wants_refill() {
            slot.refill_below = Size::default();
            self.tell_fetcher(id);
        }
        if self.wake_below > 0 && self.budget.used() < self.wake_below {
            self.wake_below = 0;
            self.signals.fetcher = true;
        }
    }

    /// Takes in the answer to a lookup.
    fn apply_move(&mut self, id: Ownership, mark: Mark, reason: Option<ResetReason>) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let from = slot.position.mark().map(|mark| mark.offset);
        slot.move_to(mark);
        self.signals.watchers = true;
        let Some(reason) = reason else { return };
        let (partition, topic_id) = (slot.partition.clone(), slot.topic_id());
        let reset = Reset { partition, topic_id, from, to: mark.offset, reason };
        reset.log();
        self.metrics.offsets_skipped += reset.offsets_skipped();
        if self.mode == Mode::Poll {
            self.notify(Notice::Reset(id, reset));
        }
        self.hold_for_start(id, mark, reason);
    }

    /// The heartbeat task may not have run since the lease ended, if the process was frozen.
    fn holds_lease(&mut self, now: Instant) -> bool {
        let holds = self.lease.is_none_or(|lease| now < lease);
        self.lease_missed |= !holds;
        holds
    }

    fn note_reader(&mut self, waits: bool, now: Instant) {
        self.signals.fetcher |= waits && self.away_since.is_some() && self.wake_below > 0;
        self.away_since = (!waits).then_some(now);
        self.signals.group |= std::mem::take(&mut self.dormant);
    }

    fn stream_end(&self) -> Option<Result<()>> {
        self.fatal.clone().map(Err).or(self.close_by.map(|_| Ok(())))
    }

    fn is_at_end(&self) -> bool {
        self.settings.stop_at_end
            && !self.slots.is_empty()
            && self.slots.values().all(|slot| slot.is_at_stop())
    }
}
