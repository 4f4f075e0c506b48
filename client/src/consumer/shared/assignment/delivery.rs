//! Handing events, and the partitions' records in turn, to `poll` and to the consumer's outer stream.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Assignment, Notice};
use crate::base::error::Result;
use crate::base::ids::TopicPartition;
use crate::base::offsets::GroupMetadata;
use crate::base::timing::Stopwatch;
use crate::consumer::fetcher::Readers;
use crate::consumer::partition_queue::{Chunk, ChunkSize, Handout, PartitionQueue, Room};
use crate::consumer::shared::Partition;
use crate::consumer::types::{ConsumerEvent, Lost, Mode, PartitionEof, Reset};
use crate::fetch::position::Ownership;
use crate::fetch::record::Part;

/// A poll makes room at once for the partitions that have records, up to this many.
const MAX_EXPECTED_PARTITIONS: usize = 16;

/// What `poll` returns, before it is tied to the consumer.
pub(crate) enum Next {
    Records(Taken),
    Assigned(Vec<TopicPartition>),
    Revoking(u64, Vec<TopicPartition>),
    Lost(Lost),
    Reset(Reset),
    PartitionEof(PartitionEof),
    CaughtUp,
    End,
    /// The next record has more bytes than there is room for.
    NoRoom,
}

/// The records of one poll.
#[derive(Default)]
pub(crate) struct Taken {
    pub(crate) parts: Vec<Part>,
    pub(crate) handouts: SmallVec<[PollHandout; 2]>,
    pub(crate) len: usize,
    pub(crate) identity: Option<Arc<GroupMetadata>>,
    /// They are suspects of a retry policy, to be handled apart from any others.
    pub(crate) is_isolated: bool,
}

/// What one partition gave to a poll, and its indexes among the poll's parts.
type PollHandout = (Arc<Partition>, Handout, Range<usize>);

/// What a stream yields next. `None` if it has to wait, and `Ok(None)` at its end.
type StreamItem<T> = Option<Result<Option<T>>>;

pub(super) struct Polling {
    pub(super) mode: Mode,
    has_begun: bool,
    /// When the application last left `poll`. `None` while it waits there.
    pub(super) away_since: Option<Instant>,
    waiting: Stopwatch,
    pub(super) last_absence: Duration,
    pub(super) longest_absence: Duration,
    /// The member has left for being too slow, and rejoins when the application is back.
    pub(super) is_dormant: bool,
    pub(super) has_reported_end: bool,
}

/// What `poll` found in one partition.
enum Visit {
    Event(Result<Option<ConsumerEvent>>),
    Records(Option<Handout>),
    /// It has an event or suspects, which must wait until the records taken so far are returned.
    Later,
}

impl Polling {
    pub(super) fn new(built: Instant) -> Self {
        Self {
            mode: Mode::Poll,
            has_begun: false,
            away_since: Some(built),
            waiting: Stopwatch::default(),
            last_absence: Duration::ZERO,
            longest_absence: Duration::ZERO,
            is_dormant: false,
            has_reported_end: false,
        }
    }
}

impl Assignment {
    /// The next event, or `None` if `poll` has to wait. Positions move past the records in it.
    pub(crate) fn poll(&mut self, room: Room, now: Instant, waker: &Waker) -> Option<Result<Next>> {
        if !std::mem::replace(&mut self.polling.has_begun, true) {
            self.signals.set_readers(Readers::One { is_waiting: false });
        }
        self.finish_dropped();
        if let Some(since) = self.polling.away_since {
            self.note_absence(now - since);
        }
        let next = self.check_open().and_then(|()| self.next_event(room, now, waker)).transpose();
        (self.polling.away_since, self.polling.is_dormant) = (next.is_some().then_some(now), false);
        match next {
            Some(_) => self.polling.waiting.stop(now),
            None => self.polling.waiting.start(now),
        }
        next
    }

    /// A `poll` that was waiting has been dropped.
    pub(crate) fn cancel_poll(&mut self, now: Instant) {
        self.polling.away_since = Some(now);
        self.polling.waiting.stop(now);
    }

    /// For how long `poll` has waited in all, unless streams have taken its place.
    pub(crate) fn waited(&self, now: Instant) -> Option<Duration> {
        (self.mode() == Mode::Poll).then(|| self.polling.waiting.read(now))
    }

    pub(crate) fn start_streams(&mut self, mode: Mode) {
        (self.polling.mode, self.polling.is_dormant) = (mode, false);
        self.finish_dropped();
        self.notices.retain(|notice| matches!(notice, Notice::Failed(_)));
        self.notify(Notice::Assigned(self.iter().map(|it| it.id).collect()));
        self.iter().for_each(|partition| partition.with(|queue| queue.set_mode(mode)));
        self.signals.set_readers(match mode {
            Mode::PartitionStreams => Readers::PerPartition { are_all_busy: false },
            _ => Readers::One { is_waiting: false },
        });
    }

    /// The next chunk of any partition.
    pub(crate) fn next_chunk(
        &mut self,
        size: ChunkSize,
        now: Instant,
        waker: &Waker,
    ) -> StreamItem<(Arc<Partition>, Chunk)> {
        if let Some(end) = self.stream_end() {
            return Some(end.map(|()| None));
        }
        while let Some(notice) = self.next_notice() {
            if let Err(error) = notice {
                return Some(Err(error));
            }
        }
        while let Some(partition) = self.next_to_read(now, Some(waker)) {
            let taken = partition.with(|queue| {
                queue.note_reader_visit();
                queue.take_chunk(size, &self.signals.budget, now)
            });
            if let Some(chunk) = taken.transpose() {
                return Some(chunk.map(|chunk| Some((partition.clone(), chunk))));
            }
        }
        self.is_at_end().then_some(Ok(None))
    }

    /// The next partition that needs a stream.
    pub(crate) fn next_partition(&mut self, waker: &Waker) -> StreamItem<Arc<Partition>> {
        if let Some(end) = self.stream_end() {
            return Some(end.map(|()| None));
        }
        while let Some(notice) = self.notices.pop_front() {
            match notice {
                Notice::Failed(error) => return Some(Err(error)),
                Notice::Assigned(mut ids) => {
                    let Some(id) = ids.pop_front() else { continue };
                    self.notices.push_front(Notice::Assigned(ids));
                    if let Some(partition) = self.announce(id) {
                        return Some(Ok(Some(partition)));
                    }
                }
                _ => {}
            }
        }
        while let Some(id) = self.signals.next_to_visit(Some(waker)) {
            let Some(partition) = self.get(id) else { continue };
            let is_offered = partition.with(|queue| {
                queue.note_reader_visit();
                queue.needs_new_stream() && queue.announce()
            });
            if is_offered {
                return Some(Ok(Some(partition.clone())));
            }
        }
        self.is_at_end().then_some(Ok(None))
    }

    fn note_absence(&mut self, away: Duration) {
        self.polling.last_absence = away;
        self.polling.longest_absence = self.polling.longest_absence.max(away);
        if self.polling.is_dormant
            && let Some(Notice::Lost(lost)) =
                self.notices.iter_mut().rfind(|it| matches!(it, Notice::Lost(_)))
        {
            lost.explanation += &format!(". The time between the two polls was {away:.1?}");
        }
    }

    fn next_event(&mut self, mut room: Room, now: Instant, waker: &Waker) -> Result<Option<Next>> {
        if let Some(notice) = self.next_notice() {
            return notice.map(Some);
        }
        if self.take_caught_up() {
            return Ok(Some(Next::CaughtUp));
        }
        let mut taken = Taken::default();
        while room.records > 0
            && let Some(partition) = self.next_to_read(now, (taken.len == 0).then_some(waker))
        {
            let first_part = taken.parts.len();
            if first_part == 0 {
                let expected = (1 + self.signals.listed()).min(MAX_EXPECTED_PARTITIONS);
                taken.parts.reserve(expected);
                taken.handouts.reserve(expected);
            }
            match partition.with(|queue| visit(queue, &mut room, &mut taken, now)) {
                Visit::Later => {
                    self.signals.visit_first(partition.id);
                    break;
                }
                Visit::Event(event) => match event? {
                    Some(ConsumerEvent::Reset(reset)) => return Ok(Some(Next::Reset(reset))),
                    Some(ConsumerEvent::PartitionEof(eof)) => {
                        self.catch_up.is_worth_a_look = true;
                        return Ok(Some(Next::PartitionEof(eof)));
                    }
                    _ => {}
                },
                Visit::Records(None) => {}
                Visit::Records(Some(handout)) => {
                    taken.len += handout.len;
                    let parts = first_part..taken.parts.len();
                    taken.handouts.push((partition.clone(), handout, parts));
                }
            }
        }
        if taken.len > 0 {
            taken.identity = self.identity.clone();
            return Ok(Some(Next::Records(taken)));
        }
        if room.records == 0 {
            return Ok(Some(Next::NoRoom));
        }
        let is_new_end = !self.polling.has_reported_end && self.is_at_end();
        self.polling.has_reported_end |= is_new_end;
        Ok(is_new_end.then_some(Next::End))
    }

    /// The partition whose turn it is. If there is none, the `waker` is woken when there is.
    fn next_to_read(&self, now: Instant, waker: Option<&Waker>) -> Option<&Arc<Partition>> {
        if !self.signals.holds_lease(now) {
            waker.into_iter().for_each(|waker| self.signals.park_reader(waker));
            return None;
        }
        std::iter::from_fn(|| self.signals.next_to_visit(waker)).find_map(|id| self.get(id))
    }

    fn next_notice(&mut self) -> Option<Result<Next>> {
        loop {
            let next = match self.notices.pop_front()? {
                Notice::Failed(error) => return Some(Err(error)),
                Notice::Lost(lost) => {
                    // The hook for starting offsets waits for this.
                    self.signals.watchers.notify_waiters();
                    Next::Lost(lost)
                }
                Notice::Reset(_, reset) => Next::Reset(reset),
                Notice::Assigned(ids) => {
                    let added = ids.into_iter().filter_map(|id| self.announce(id));
                    let added: Vec<_> = added.map(|it| it.name.clone()).collect();
                    if added.is_empty() {
                        continue;
                    }
                    Next::Assigned(added)
                }
                Notice::Revoking => {
                    let Some(revocation) = &self.revocation else { continue };
                    let all = revocation.partitions.iter().filter_map(|&id| self.get(id));
                    let known = all.filter(|it| it.look(PartitionQueue::is_announced));
                    Next::Revoking(revocation.serial, known.map(|it| it.name.clone()).collect())
                }
            };
            return Some(Ok(next));
        }
    }

    fn announce(&mut self, id: Ownership) -> Option<Arc<Partition>> {
        let partition = self.get(id).filter(|it| it.with(PartitionQueue::announce))?.clone();
        self.early_seeks = None;
        self.signals.watchers.notify_waiters();
        Some(partition)
    }

    fn stream_end(&self) -> Option<Result<()>> {
        self.lifecycle.fatal.clone().map(Err).or(self.lifecycle.close_by.map(|_| Ok(())))
    }

    fn is_at_end(&self) -> bool {
        self.settings.stop_at_end && self.are_all(PartitionQueue::is_at_stop)
    }
}

fn visit(queue: &mut PartitionQueue, room: &mut Room, taken: &mut Taken, now: Instant) -> Visit {
    let (has_event, isolated) = (queue.has_event(), queue.isolated());
    if (has_event || isolated.is_some()) && taken.len > 0 {
        return Visit::Later;
    }
    queue.note_reader_visit();
    if has_event {
        return Visit::Event(queue.take_event(now));
    }
    let Some(most) = isolated else {
        return Visit::Records(queue.take_records(room, &mut taken.parts, now));
    };
    let mut own = Room { records: most.min(room.records), is_empty: true, ..*room };
    let handout = queue.take_records(&mut own, &mut taken.parts, now);
    if handout.is_some() {
        (taken.is_isolated, room.records) = (true, 0);
    }
    Visit::Records(handout)
}
