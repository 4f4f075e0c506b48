//! The share consumer's two tasks. Each drives one machine, and carries out its actions on the
//! shared state and, through `calls`, on the network. `unpack` finds the acquired records in a reply.

mod calls;
mod fetch;
mod heartbeat;
mod unpack;

use std::sync::Arc;
use std::time::Duration;

use super::settings::Settings;
use super::shared::Shared;
use crate::base::error::Result;
use crate::base::exit::{Closable, ExitGuard, is_exiting};
use crate::cluster::Cluster;

pub(super) fn start(cluster: Cluster, settings: Settings) -> Arc<Shared> {
    let shared = Arc::new(Shared::new(cluster.for_role(), settings, 2));
    let sampled = shared.clone();
    shared.cluster.start_role(move || sampled.sample());
    let timeout = shared.cluster.context().settings.exit_timeout;
    let exit = Arc::new(ExitGuard::new(shared.runtime(), timeout, shared.clone()));
    spawn(&shared, "fetch task", exit.clone(), fetch::run(shared.clone()));
    spawn(&shared, "heartbeat task", exit, heartbeat::run(shared.clone()));
    shared
}

fn spawn(
    shared: &Arc<Shared>,
    name: &'static str,
    exit: Arc<ExitGuard>,
    task: impl Future<Output = Result<()>> + Send + 'static,
) {
    let (owner, survivor) = (shared.clone(), shared.clone());
    let task = async move {
        let outcome = task.await;
        // Before the exit, an error goes to whoever awaits the close.
        if let Some(error) = outcome.as_ref().err().filter(|_| is_exiting()) {
            exit.note_loss(format!("{}: {error}", owner.last_acknowledgements()));
        }
        owner.end_task(outcome);
    };
    shared.runtime().supervise(name, task, move |cause| {
        survivor.fail(cause);
        survivor.end_task(Ok(()));
    });
}

impl Shared {
    fn last_acknowledgements(&self) -> String {
        format!(
            "the last acknowledgements of a member of the share group {:?}",
            self.settings.group_id
        )
    }
}

impl Closable for Shared {
    fn start_close(&self, limit: Duration) {
        // The handlers' runtime may be gone.
        self.with(|state| state.drains = false);
        self.start_close(Some(limit));
    }

    fn unfinished(&self) -> Option<String> {
        let has_ended = self.with(|state| state.ledger.outbox.has_ended(u64::MAX));
        (!has_ended).then(|| self.last_acknowledgements())
    }
}
