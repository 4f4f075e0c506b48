//! Holding requests back while a connection logs in again.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::driver::Call;

/// A broker closes a connection on a request that comes in the middle of a login, or after the
/// session's end.
#[derive(Default)]
pub(super) struct Gate {
    is_logging_in: bool,
    usable_until: Option<Instant>,
    login: VecDeque<Call>,
    /// With their deadlines.
    held: VecDeque<(Call, Instant)>,
}

impl Gate {
    /// Gives the call back if it may go now.
    pub(super) fn admit(&mut self, call: Call, deadline: Instant, now: Instant) -> Option<Call> {
        if self.is_open(now) && self.held.is_empty() {
            return Some(call);
        }
        self.held.push_back((call, deadline));
        None
    }

    pub(super) fn admit_login(&mut self, call: Call) {
        self.is_logging_in = true;
        self.login.push_back(call);
    }

    pub(super) fn logged_in(&mut self, usable_until: Option<Instant>) {
        (self.is_logging_in, self.usable_until) = (false, usable_until);
    }

    /// The next call that may go, with its deadline. A login waits until no reply is due, and only
    /// then does its time start: a broker may sit on a JoinGroup for minutes.
    pub(super) fn release(&mut self, now: Instant, is_drained: bool) -> Option<(Call, Instant)> {
        if self.is_open(now) {
            return self.held.pop_front();
        }
        let login = if is_drained { self.login.pop_front()? } else { return None };
        let deadline = now + login.timeout;
        Some((login, deadline))
    }

    pub(super) fn postpone(&mut self, delay: Duration) {
        self.held.iter_mut().for_each(|(_, deadline)| *deadline += delay);
    }

    pub(super) fn held(&self) -> impl Iterator<Item = &(Call, Instant)> {
        self.held.iter()
    }

    pub(super) fn into_calls(self) -> impl Iterator<Item = Call> {
        self.login.into_iter().chain(self.held.into_iter().map(|(call, _)| call))
    }

    fn is_open(&self, now: Instant) -> bool {
        !self.is_logging_in && self.usable_until.is_none_or(|until| now < until)
    }
}
