//! The one retry loop of admin calls.

use ottla_codec::ResponseError;
use tokio::time::Instant;

use super::Admin;
use crate::cluster::Recovery;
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
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let context = self.cluster.context();
        let mut last_cause = None;
        let attempts = async {
            let mut failures = 0_u32;
            loop {
                let error = match attempt().await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
                match Recovery::of(&error) {
                    Recovery::Fail => return Err(error),
                    Recovery::Rediscover => self.cluster.refresh(),
                    Recovery::Retry => {}
                }
                last_cause = Some(error);
                failures = failures.saturating_add(1);
                let runtime = &context.runtime;
                runtime.sleep_until(runtime.now() + context.retry_delay(failures)).await;
            }
        };
        context.runtime.until(deadline, attempts).await.unwrap_or_else(|| {
            let limit = context.settings.api_timeout;
            let message = format!("could not {what} within default.api.timeout.ms ({limit:?})");
            Err(Error::timeout(message, last_cause))
        })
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
