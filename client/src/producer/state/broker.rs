//! What dispatch knows of one broker: its connection, and the partitions that wait for it.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::Serial;
use super::capacity::Capacity;
use super::lines::Line;
use super::partition::Next;
use super::topic_limits::Probe;
use crate::base::error::{Error, Result};
use crate::cluster::Recovery;

/// How long the least round trip stands, since the path to a broker can change.
const ROUND_TRIP_LASTS: Duration = Duration::from_secs(10);
/// With more, a request's time says more about the broker than about the path.
const FEW_BATCHES: usize = 64;

#[derive(Default)]
pub(super) struct Broker {
    pub(super) id: i32,
    pub(super) link: Link,
    /// Why the last dial failed.
    pub(super) unreachable: Option<Error>,
    pub(super) leads: usize,
    /// It may have something to do.
    pub(super) is_stirred: bool,
    pub(super) sealed: Line,
    pub(super) due: Line,
    pub(super) lingering: Line,
    /// The latest of its lingering batches whose result somebody has waited for.
    pub(super) awaited: Option<Serial>,
    pub(super) probes: Vec<Probe>,
    pub(super) capacity: Capacity,
    /// Oldest first.
    requests: VecDeque<Request>,
    /// The least time that a request or the dial has taken, and when.
    round_trip: Option<(Duration, Instant)>,
}

struct Request {
    sent: Instant,
    bytes: usize,
    batches: usize,
    /// No other was in flight, so it waited behind none.
    was_first: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Link {
    #[default]
    Down,
    Connecting(Instant),
    Up,
}

impl Broker {
    pub(super) fn new(id: i32) -> Self {
        Self { id, ..Self::default() }
    }

    pub(super) fn line_for(&mut self, next: Next) -> &mut Line {
        match next {
            Next::Lingering(_) => &mut self.lingering,
            Next::Due(_) => &mut self.due,
            Next::Sealed(_) => &mut self.sealed,
        }
    }

    pub(super) fn lines(&self) -> [Line; 3] {
        [self.sealed, self.due, self.lingering]
    }

    pub(super) fn is_worth_dialling(&self) -> bool {
        // Keyless records avoid an unreachable leader, so nothing else would try it again.
        let may_be_back = self.leads > 0
            && self.unreachable.as_ref().is_some_and(|e| Recovery::of(e) != Recovery::Fail);
        may_be_back || self.lines().iter().any(|line| !line.is_empty())
    }

    pub(super) fn in_flight(&self) -> usize {
        self.requests.len()
    }

    pub(super) fn batches_in_flight(&self) -> usize {
        self.requests.iter().map(|request| request.batches).sum()
    }

    pub(super) fn round_trip(&self) -> Option<Duration> {
        self.round_trip.map(|(least, _)| least)
    }

    /// A dial takes at least a round trip, and the first requests may all be slow for their size.
    pub(super) fn note_dial(&mut self, now: Instant, result: &Result<()>) {
        if let (Link::Connecting(since), Ok(())) = (self.link, result) {
            self.round_trip = Some((now - since, now));
        }
        self.link = if result.is_ok() { Link::Up } else { Link::Down };
        self.unreachable = result.clone().err();
    }

    pub(super) fn note_request(&mut self, now: Instant, bytes: usize, batches: usize) {
        let was_first = self.requests.is_empty();
        self.requests.push_back(Request { sent: now, bytes, batches, was_first });
    }

    /// The newest request met a connection that had closed, so its size tells nothing.
    pub(super) fn note_unsent(&mut self) {
        self.requests.back_mut().into_iter().for_each(|request| request.bytes = 0);
    }

    /// Ends the oldest request. `timeout` is the time that it had.
    pub(super) fn note_reply(&mut self, now: Instant, connection_failed: bool, timeout: Duration) {
        let Some(request) = self.requests.pop_front() else { return };
        let took = now - request.sent;
        if connection_failed {
            if self.link == Link::Up {
                self.link = Link::Down;
                self.capacity.handle_lost(now, request.bytes, took, timeout);
            }
            return;
        }
        self.capacity.handle_answered(now, request.bytes, took, timeout);
        let is_fair = request.was_first && request.batches <= FEW_BATCHES;
        let replaces = |(least, at)| took <= least || (is_fair && now - at > ROUND_TRIP_LASTS);
        if self.round_trip.is_none_or(replaces) {
            self.round_trip = Some((took, now));
        }
    }
}
