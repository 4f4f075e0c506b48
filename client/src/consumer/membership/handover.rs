//! Giving partitions up, once their delivery has stopped: wait for the application, then commit.

use std::time::Duration;

use tokio::time::Instant;

use super::actions::{Application, Turn};
use super::offsets::Commits;
use crate::base::error::Result;
use crate::consumer::settings::Settings;

pub(crate) struct Handover {
    /// Until when a stream's records are waited for.
    drain_by: Instant,
    /// Until when a `Revoking` is waited for.
    release_by: Instant,
    commit_limit: Duration,
    commit_by: Option<Instant>,
    /// The serial number of its commit, once that has begun.
    commit: Option<u64>,
}

impl Handover {
    pub(super) fn for_revocation(settings: &Settings, since: Instant) -> Self {
        let limit = settings.max_poll_interval;
        Self {
            drain_by: since + settings.revocation_drain(),
            release_by: since + limit,
            commit_limit: settings.api_timeout.min(limit),
            commit_by: None,
            commit: None,
        }
    }

    pub(super) fn for_close(settings: &Settings, now: Instant, deadline: Instant) -> Self {
        let limit = deadline - now;
        Self {
            drain_by: now + settings.drain_timeout.min(limit - limit / 4),
            release_by: deadline,
            commit_limit: limit,
            commit_by: Some(deadline),
            commit: None,
        }
    }

    /// Whether the time to release the partitions has passed, with their commit not begun.
    pub(super) fn is_late(&self, turn: &mut Turn) -> bool {
        self.commit.is_none() && turn.has_reached(self.release_by)
    }

    /// Returns the result of the last commit, once the partitions may go. `is_draining` says that a
    /// stream's records of them are still being worked on.
    pub(super) fn advance(
        &mut self,
        is_draining: bool,
        app: &Application,
        commits: &mut Commits,
        turn: &mut Turn,
    ) -> Option<Result<()>> {
        if let Some(serial) = self.commit {
            return commits.take_handover_result(serial);
        }
        if app.awaits_release && !turn.has_reached(self.release_by) {
            return None;
        }
        if is_draining {
            if !turn.has_reached(self.drain_by) {
                return None;
            }
            tracing::warn!("records outlasted drain_timeout, and will be processed again");
        }
        let deadline = self.commit_by.unwrap_or(turn.now + self.commit_limit);
        self.commit = Some(commits.start_handover(deadline, app, turn));
        None
    }
}
