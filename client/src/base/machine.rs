//! What the state machines share: a turn, a backoff, and the one rule for stale replies.

use tokio::time::Instant;

use super::backoff::Backoff;

/// The time of one call to a machine, and what the machine wants done after it.
pub(crate) struct Turn<A> {
    pub(crate) now: Instant,
    pub(crate) actions: Vec<A>,
    /// The earliest time that the machine asked about and that has not come.
    pub(crate) deadline: Option<Instant>,
    /// The machine has more to do as soon as its actions are carried out.
    pub(crate) wants_another: bool,
}

impl<A> Turn<A> {
    pub(crate) fn new(now: Instant) -> Self {
        Self { now, actions: Vec::new(), deadline: None, wants_another: false }
    }

    /// Starts the next turn, in the same allocation.
    pub(crate) fn restart(&mut self, now: Instant) {
        (self.now, self.deadline, self.wants_another) = (now, None, false);
    }

    pub(crate) fn push(&mut self, action: impl Into<A>) {
        self.actions.push(action.into());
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

/// Counts the changes, such as a seek or a new generation, after which earlier replies are stale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Version(u64);

/// A value that holds only under one [`Version`]. [`Version::accept`] is the only way to read it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Versioned<T> {
    version: Version,
    value: T,
}

impl Version {
    pub(crate) fn bump(&mut self) {
        self.0 += 1;
    }

    pub(crate) fn tag<T>(self, value: T) -> Versioned<T> {
        Versioned { version: self, value }
    }

    /// Drops a stale reply.
    pub(crate) fn accept<T>(self, reply: Versioned<T>) -> Option<T> {
        (reply.version == self).then_some(reply.value)
    }
}

impl Versioned<()> {
    /// The reply to the request that this was the tag of.
    pub(crate) fn with<T>(self, value: T) -> Versioned<T> {
        self.version.tag(value)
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

    pub(crate) fn is_due<A>(&self, turn: &mut Turn<A>) -> bool {
        self.not_before.is_none_or(|time| turn.has_reached(time))
    }
}
