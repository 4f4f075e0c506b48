//! Deadlines and targets of admin calls.

use ottla_codec::ResponseError;
use tokio::time::Instant;

use super::Admin;
use crate::error::{Error, Result};
use crate::net::Connection;

impl Admin {
    /// When a call that starts now must end.
    pub(super) fn deadline(&self) -> Instant {
        let context = self.cluster.context();
        context.runtime.now() + context.settings.api_timeout
    }

    /// Repeats `attempt` while it fails in a way that may pass. `what` completes "could not".
    pub(super) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        deadline: Instant,
        attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let limit = self.cluster.context().settings.api_timeout;
        let too_late = || format!("could not {what} within default.api.timeout.ms ({limit:?})");
        self.cluster.retry(deadline, too_late, attempt).await
    }

    /// The controller, or under KRaft the broker that forwards to it.
    pub(super) async fn controller(&self) -> Result<Connection> {
        let snapshot = self.cluster.snapshot();
        if let Some(fatal) = &snapshot.fatal {
            return Err(fatal.clone());
        }
        match snapshot.controller.and_then(|id| snapshot.brokers.get(&id)) {
            Some(controller) => self.pool.connect(controller).await,
            None => Err(Error::from_code(ResponseError::NotController.code(), None)),
        }
    }
}
