//! The consumer's two tasks. Each drives one machine: it feeds it, and carries out its actions on
//! the shared state and, through the `_calls` files, on the network. A third asks for
//! `external_offsets`, if the application keeps any.

mod exit;
pub(super) mod external_offsets;
mod fetch;
pub(super) mod fetch_calls;
mod group_calls;
mod heartbeat;
pub(super) mod offset_calls;

use std::sync::Arc;

use self::fetch::FetchTask;
use super::settings::Settings;
use super::shared::Shared;
use crate::base::error::Result;
use crate::cluster::Cluster;

pub(super) fn start(cluster: Cluster, settings: Settings) -> Arc<Shared> {
    let shared = Arc::new(Shared::new(cluster.for_role(), settings, 2));
    let sampled = shared.clone();
    shared.cluster.start_role(move || sampled.sample());
    spawn(&shared, "fetch task", FetchTask::new(shared.clone()).run());
    spawn(
        &shared,
        "heartbeat task",
        exit::awaited_at_exit(&shared, heartbeat::run(shared.clone())),
    );
    shared
}

fn spawn(
    shared: &Arc<Shared>,
    name: &'static str,
    task: impl Future<Output = Result<()>> + Send + 'static,
) {
    let (owner, survivor) = (shared.clone(), shared.clone());
    let task = async move {
        let outcome = task.await;
        owner.end_task(outcome);
    };
    shared.runtime().supervise(name, task, move |cause| {
        survivor.with(|assignment| assignment.fail(cause));
        survivor.end_task(Ok(()));
    });
}
