//! The runtime that owns every pipe, socket and timer of a cluster.
//!
//! Each `#[tokio::test]` has a runtime of its own, perhaps with a paused clock, and a shared
//! cluster outlives them all.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::task::{JoinError, JoinHandle};
use tokio_util::task::AbortOnDropHandle;

use crate::Error;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("ottla-testkit").enable_all();
    builder.build().expect("the system can start a thread")
});

pub(super) fn spawn<T: Send + 'static>(
    task: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    RUNTIME.spawn(task)
}

/// Runs a task in the background for as long as the caller waits for it.
pub(super) async fn run<T: Send + 'static>(
    task: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    joined(AbortOnDropHandle::new(spawn(task)).await)
}

pub(super) fn joined<T>(outcome: Result<Result<T, Error>, JoinError>) -> Result<T, Error> {
    outcome.map_err(|error| Error::new(format!("a task of testkit failed: {error}")))?
}

/// Waits for a clean-up from `Drop`, on any thread but the background one.
pub(super) fn block_on(task: impl Future<Output = ()> + Send + 'static) {
    let (done, wait) = mpsc::channel::<()>();
    spawn(async move {
        task.await;
        drop(done);
    });
    let _ = wait.recv_timeout(Duration::from_secs(30));
}
