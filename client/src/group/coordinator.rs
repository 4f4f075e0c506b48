//! A member's dealings with its coordinator: when to look it up, and how requests to it have gone.

use std::sync::Arc;

use tokio::time::Instant;

use crate::base::error::{Error, ErrorKind};
use crate::base::machine::{Retry, Turn};
use crate::cluster::Recovery;
use crate::net::Broker;

/// Faults that pass stay out of `poll`, so one that does not must show in the log.
const WARN_EVERY: u32 = 30;

/// What to do about the group's entry in the client's cache of coordinators.
#[derive(Debug, PartialEq)]
pub(crate) enum Discovery {
    Find,
    /// The broker with this id may no longer be the coordinator.
    Forget(i32),
}

pub(crate) struct Coordinator {
    group: Option<Arc<str>>,
    /// What the client's cache had when this turn began.
    cached: Option<Broker>,
    is_finding: bool,
    retry: Retry,
    failures: u32,
    last_failure: Option<Error>,
}

impl Coordinator {
    pub(crate) fn new(group: Option<Arc<str>>, retry: Retry) -> Self {
        Self { group, cached: None, is_finding: false, retry, failures: 0, last_failure: None }
    }

    pub(crate) fn set_cached(&mut self, broker: Option<Broker>) {
        self.cached = broker;
    }

    /// The coordinator, or else a lookup is started.
    pub(crate) fn get<A: From<Discovery>>(&mut self, turn: &mut Turn<A>) -> Option<Broker> {
        let may_find = self.cached.is_none() && self.group.is_some() && !self.is_finding;
        if may_find && self.retry.is_due(turn) {
            turn.push(Discovery::Find);
            self.is_finding = true;
        }
        self.cached.clone()
    }

    pub(crate) fn end_lookup(&mut self, has_failed: bool, now: Instant) {
        self.is_finding = false;
        if has_failed { self.retry.fail(now) } else { self.retry.succeed() }
    }

    /// Why the latest request failed, if it did.
    pub(crate) fn last_failure(&self) -> Option<&Error> {
        self.last_failure.as_ref()
    }

    pub(crate) fn note_success(&mut self) {
        (self.failures, self.last_failure) = (0, None);
    }

    /// `asked` is the id of the broker that the request went to.
    pub(crate) fn note_failure<A: From<Discovery>>(
        &mut self,
        asked: Option<i32>,
        error: &Error,
        turn: &mut Turn<A>,
    ) {
        // After a refused login, another broker that lets us in may have taken the group over.
        let is_in_doubt = |broker: &mut Broker| {
            error.kind() == ErrorKind::Authentication
                || (Recovery::of(error) == Recovery::Rediscover && Some(broker.id) == asked)
        };
        if let Some(broker) = self.cached.take_if(is_in_doubt) {
            turn.push(Discovery::Forget(broker.id));
        }
        self.failures = self.failures.wrapping_add(1);
        self.warn_if_lasting(self.failures, error);
        self.last_failure = Some(error.clone());
    }

    /// Also for one kind of request that keeps failing while heartbeats pass.
    pub(crate) fn warn_if_lasting(&self, failures: u32, error: &Error) {
        if failures.is_multiple_of(WARN_EVERY) {
            let group = self.group.as_deref();
            tracing::warn!(group, %error, "requests to the group's coordinator keep failing");
        }
    }
}
