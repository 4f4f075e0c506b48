//! Commits that the application asks for.

use std::sync::atomic::Ordering::Relaxed;

use super::shared::Shared;
use super::state::group::Command;
use super::state::inbox::{Inbox, Offset};
use crate::base::error::{Error, ErrorKind, Result};

impl Shared {
    pub(super) async fn commit_processed(&self) -> Result<()> {
        self.commit_with(|inbox| {
            inbox.mark_dropped();
            inbox.check_not_lost(|lost| !lost.is_empty())?;
            Ok(inbox.uncommitted())
        })
        .await
    }

    pub(super) async fn commit_with(
        &self,
        take: impl FnOnce(&mut Inbox) -> Result<Vec<Offset>>,
    ) -> Result<()> {
        self.group_id("committing")?;
        let command = self.command(|inbox, reply| {
            if inbox.commits_forbidden {
                let message = "this consumer's offsets are committed only by its transactions";
                return Err(Error::new(ErrorKind::InvalidState, message));
            }
            Ok(Command::Commit(take(inbox)?, reply))
        });
        command.await
    }

    /// Such records cannot be committed for the caller, since their write may still be under way.
    pub(super) fn warn_of_held_records(&self) {
        if self.records_in_use.load(Relaxed) == 0 {
            return;
        }
        let times = self.partial_commits.fetch_add(1, Relaxed) + 1;
        if times.is_power_of_two() {
            tracing::warn!(
                times,
                "this commit leaves out a Records that is still alive. To include it, call \
                 Records::commit instead, or drop it first"
            );
        }
    }
}
