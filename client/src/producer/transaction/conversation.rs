//! The attempts of one call to a coordinator: finding it, retrying, and noting what is in doubt.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ottla_codec::ResponseError;
use tokio::sync::oneshot;

use super::coordinator::Coordinator;
use crate::base::error::{Error, Result};
use crate::base::settings::capped;
use crate::cluster::{Cluster, CoordinatorKind, Recovery};
use crate::net::Connection;
use crate::producer::state::aborted;

/// Lives for one call, so nothing that it learns can leak into the next.
pub(super) struct Conversation<'a> {
    pub(super) coordinator: &'a Coordinator,
    /// Once this is closed, a failed attempt is the last. `None` retries until the deadline.
    retries: Option<oneshot::Sender<()>>,
    /// Atomic only because the attempts, which take turns, borrow it in a future that is `Send`.
    doubt: AtomicBool,
}

/// Takes a coordinator out of the client's cache when dropped, unless it has been confirmed. That
/// covers a deadline which drops the attempt, as a dead broker never says `NOT_COORDINATOR`.
struct Unconfirmed<'a> {
    cluster: &'a Cluster,
    kind: CoordinatorKind,
    key: &'a str,
    broker: Option<i32>,
}

impl Unconfirmed<'_> {
    fn confirm(mut self) {
        self.broker = None;
    }
}

impl Drop for Unconfirmed<'_> {
    fn drop(&mut self) {
        if let Some(broker) = self.broker {
            self.cluster.forget_coordinator(self.kind, self.key, broker);
        }
    }
}

impl<'a> Conversation<'a> {
    pub(super) fn new(coordinator: &'a Coordinator, retries: Option<oneshot::Sender<()>>) -> Self {
        Self { coordinator, retries, doubt: AtomicBool::new(false) }
    }

    /// Whether some attempt may have taken effect, or may yet, although we heard no success for it.
    pub(super) fn into_doubt(self) -> bool {
        self.doubt.into_inner()
    }

    pub(super) async fn ask_transaction_coordinator<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        limit: Duration,
        converse: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let id = self.coordinator.transactional_id.as_deref().unwrap_or_default();
        self.ask(CoordinatorKind::Transaction, id, what, limit, converse).await
    }

    /// Repeats `converse` with the coordinator of `key`. `what` completes "could not".
    pub(super) async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        kind: CoordinatorKind,
        key: &str,
        what: &str,
        limit: Duration,
        converse: impl Fn(Connection) -> F,
    ) -> Result<T> {
        let (cluster, converse) = (&self.coordinator.cluster, &converse);
        let attempt = || async move {
            let broker = cluster.coordinator(kind, key).await?;
            let cached = Unconfirmed { cluster, kind, key, broker: Some(broker.id) };
            let open = self.coordinator.pool.connect(&broker).await?;
            self.coordinator.check_issuer()?;
            // Set beforehand, in case the deadline drops us while the request is out.
            let doubt_before = self.doubt.swap(true, Relaxed);
            let result = converse(open).await;
            if result.as_ref().err().map(Recovery::of) != Some(Recovery::Rediscover) {
                cached.confirm();
            }
            self.doubt.store(doubt_before || result.as_ref().is_err_and(may_have_applied), Relaxed);
            result
        };
        self.retry(what, limit, attempt).await
    }

    pub(super) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        limit: Duration,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let Coordinator { cluster, last_fault, .. } = self.coordinator;
        let deadline = cluster.context().runtime.now() + capped(limit);
        let noting_faults = || async {
            let result = attempt().await.map_err(|error| error.asked_to(what));
            *last_fault.lock() = result.as_ref().err().cloned();
            let is_last = self.retries.as_ref().is_some_and(oneshot::Sender::is_closed);
            result.map_err(|error| match Recovery::of(&error) {
                Recovery::Retry | Recovery::Rediscover if is_last => aborted(),
                _ => error,
            })
        };
        cluster
            .retry(deadline, || format!("could not {what} within {limit:?}"), noting_faults)
            .await
    }
}

/// A coordinator gives these codes also when its write to the log has gone through, or may yet.
fn may_have_applied(error: &Error) -> bool {
    use ResponseError as E;
    match error.code() {
        None => error.may_be_written(),
        Some(E::CoordinatorLoadInProgress | E::UnknownServerError | E::Unknown(_)) => true,
        Some(_) => Recovery::of(error) == Recovery::Rediscover,
    }
}
