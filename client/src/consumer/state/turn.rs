//! What a state machine is given for one turn.

use tokio::time::Instant;

use super::inbox::Inbox;
use crate::base::backoff::Backoff;

/// One turn of a machine whose actions are of type `A`.
pub(crate) struct Turn<'a, A> {
    pub(crate) now: Instant,
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) actions: &'a mut Vec<A>,
    /// The earliest time that the machine asked about and that has not come.
    pub(crate) deadline: Option<Instant>,
}

impl<'a, A> Turn<'a, A> {
    pub(crate) fn new(now: Instant, inbox: &'a mut Inbox, actions: &'a mut Vec<A>) -> Self {
        Self { now, inbox, actions, deadline: None }
    }

    /// Whether `time` has come. If not, the machine gets another turn then, so that it can neither
    /// miss a time that it waits for nor spin on one that it cannot act on.
    pub(crate) fn has_reached(&mut self, time: Instant) -> bool {
        if time > self.now {
            self.deadline = Some(self.deadline.map_or(time, |deadline| deadline.min(time)));
        }
        time <= self.now
    }
}

/// The backoff of one kind of request.
pub(crate) struct Retry {
    backoff: Backoff,
    rng: fastrand::Rng,
    failures: u32,
    not_before: Option<Instant>,
}

impl Retry {
    pub(crate) fn new(backoff: Backoff, rng: &mut fastrand::Rng) -> Self {
        Self { backoff, rng: rng.fork(), failures: 0, not_before: None }
    }

    pub(crate) fn fail(&mut self, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.not_before = Some(now + self.backoff.delay(self.failures, &mut self.rng));
    }

    pub(crate) fn succeed(&mut self) {
        (self.failures, self.not_before) = (0, None);
    }

    /// In a row.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    pub(crate) fn is_due<A>(&self, turn: &mut Turn<'_, A>) -> bool {
        self.not_before.is_none_or(|time| turn.has_reached(time))
    }
}
