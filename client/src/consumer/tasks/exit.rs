//! A consumer's last commit, when the process ends.

use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Result;
use crate::base::exit::{Closable, ExitGuard, is_exiting};
use crate::consumer::shared::Shared;

struct Member {
    shared: Arc<Shared>,
    last_commit: String,
}

/// Notes the loss if the heartbeat task's runtime drops it.
struct Unfinished(ExitGuard, Option<String>);

/// Has the end of the process close the consumer, and wait for `heartbeats`, which commits.
pub(super) fn awaited_at_exit<F: Future<Output = Result<()>>>(
    shared: &Arc<Shared>,
    heartbeats: F,
) -> impl Future<Output = Result<()>> + use<F> {
    let unfinished = shared.settings.group_id.as_ref().map(|group| {
        let last_commit = format!("the last commit of a consumer in the group {group:?}");
        let loss = format!("{last_commit}: its runtime shut down");
        let member = Arc::new(Member { shared: shared.clone(), last_commit: last_commit.clone() });
        let context = shared.cluster.context();
        let guard = ExitGuard::new(&context.runtime, context.settings.exit_timeout, member);
        (Unfinished(guard, Some(loss)), last_commit)
    });
    async move {
        let outcome = heartbeats.await;
        if let Some((mut unfinished, last_commit)) = unfinished {
            // Before the exit, an error has gone to whoever awaited the close.
            let error = outcome.as_ref().err().filter(|_| is_exiting());
            unfinished.1 = error.map(|error| format!("{last_commit}: {error}"));
        }
        outcome
    }
}

impl Closable for Member {
    fn start_close(&self, limit: Duration) {
        self.shared.start_close(Some(limit));
    }

    fn unfinished(&self) -> Option<String> {
        Some(self.last_commit.clone())
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let Some(loss) = self.1.take() {
            self.0.note_loss(loss);
        }
    }
}
