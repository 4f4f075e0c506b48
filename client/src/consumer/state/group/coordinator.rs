//! Finding the group's coordinator, when something has to go there.

use std::sync::Arc;

use super::{Action, Turn};
use crate::base::error::{Error, ErrorKind, Result};
use crate::cluster::Recovery;
use crate::consumer::settings::Settings;
use crate::consumer::state::turn::Retry;
use crate::net::Broker;

/// Faults that pass stay out of `poll`, so one that does not must show in the log.
const WARN_EVERY: u32 = 30;

pub(super) struct Coordinator {
    group: Option<Arc<str>>,
    broker: Option<Broker>,
    is_finding: bool,
    retry: Retry,
    failures: u32,
}

impl Coordinator {
    pub(super) fn new(settings: &Settings, rng: &mut fastrand::Rng) -> Self {
        let (group, retry) = (settings.group_id.clone(), Retry::new(settings.retry_backoff, rng));
        Self { group, broker: None, is_finding: false, retry, failures: 0 }
    }

    /// The coordinator, or else a lookup is started.
    pub(super) fn get(&mut self, turn: &mut Turn<'_>) -> Option<Broker> {
        if self.broker.is_none() && !self.is_finding && self.retry.is_due(turn) {
            turn.actions.push(Action::FindCoordinator(self.group.clone()?));
            self.is_finding = true;
        }
        self.broker.clone()
    }

    /// Returns the error, if there is one.
    pub(super) fn handle_found(&mut self, found: Result<Broker>, turn: &Turn<'_>) -> Option<Error> {
        self.is_finding = false;
        match &found {
            Ok(_) => self.retry.succeed(),
            Err(_) => self.retry.fail(turn.now),
        }
        found.map(|broker| self.broker = Some(broker)).err()
    }

    pub(super) fn note_success(&mut self, turn: &mut Turn<'_>) {
        (self.failures, turn.inbox.last_failure) = (0, None);
    }

    /// `broker` is the one that was asked.
    pub(super) fn note_failure(&mut self, broker: Option<i32>, error: &Error, turn: &mut Turn<'_>) {
        if Recovery::of(error) == Recovery::Rediscover {
            self.broker.take_if(|it| Some(it.id) == broker);
        } else if error.kind() == ErrorKind::Authentication {
            // Another broker, which lets us in, may have taken the group over.
            self.broker = None;
        }
        self.failures = self.failures.wrapping_add(1);
        self.warn_if_lasting(self.failures, error);
        turn.inbox.last_failure = Some(error.clone());
    }

    /// Also for one kind of request that keeps failing while heartbeats pass.
    pub(super) fn warn_if_lasting(&self, failures: u32, error: &Error) {
        if failures.is_multiple_of(WARN_EVERY) {
            let group = self.group.as_deref();
            tracing::warn!(group, %error, "requests to the group's coordinator keep failing");
        }
    }
}
