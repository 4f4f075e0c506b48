//! Giving partitions up, once their delivery has stopped: wait for the application, then commit.

use std::time::Duration;

use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::Instant;

use super::Turn;
use super::commits::Commits;
use crate::base::error::Result;
use crate::consumer::settings::Settings;

pub(super) struct Handover {
    /// Until when a stream's records are waited for.
    drain_by: Instant,
    /// Until when a `Revoking` is waited for.
    release_by: Instant,
    commit_limit: Duration,
    commit_by: Option<Instant>,
    committed: Option<oneshot::Receiver<Result<()>>>,
}

impl Handover {
    pub(super) fn for_revocation(settings: &Settings, now: Instant) -> Self {
        let limit = settings.max_poll_interval;
        Self {
            drain_by: now + settings.drain_timeout.min(limit / 2),
            release_by: now + limit,
            commit_limit: settings.api_timeout.min(limit),
            commit_by: None,
            committed: None,
        }
    }

    pub(super) fn for_close(settings: &Settings, now: Instant, deadline: Instant) -> Self {
        let limit = deadline - now;
        Self {
            drain_by: now + settings.drain_timeout.min(limit - limit / 4),
            release_by: deadline,
            commit_limit: limit,
            commit_by: Some(deadline),
            committed: None,
        }
    }

    pub(super) fn is_overdue(&self, turn: &mut Turn<'_>) -> bool {
        self.committed.is_none() && turn.inbox.awaits_release() && turn.has_reached(self.release_by)
    }

    /// Returns the result of the last commit, once the partitions may go.
    pub(super) fn advance(
        &mut self,
        commits: &mut Commits,
        turn: &mut Turn<'_>,
    ) -> Option<Result<()>> {
        if self.committed.is_none() {
            if turn.inbox.awaits_release() && !turn.has_reached(self.release_by) {
                return None;
            }
            if turn.inbox.is_draining() {
                if !turn.has_reached(self.drain_by) {
                    return None;
                }
                tracing::warn!("records outlasted drain_timeout, and will be processed again");
            }
            // Even with nothing to add, this waits for the application's own commits.
            let (reply, committed) = oneshot::channel();
            let offsets = commits.automatic(turn);
            commits.submit(
                offsets,
                Some(reply),
                self.commit_by.unwrap_or(turn.now + self.commit_limit),
            );
            commits.settle(turn);
            self.committed = Some(committed);
        }
        match self.committed.as_mut()?.try_recv() {
            Err(TryRecvError::Empty) => None,
            received => Some(received.unwrap_or(Ok(()))),
        }
    }
}
