//! One call, over several servers and attempts.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};
use std::time::Duration;

use ottla::http::{Server, Service};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::error::{Error, ErrorKind, Result};
use crate::limits::REPLY_BYTES;

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_REQUESTS_AT_ONCE: usize = 8;

#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub(super) timeout: Duration,
    pub(super) retries: u32,
    pub(super) first_wait: Duration,
    pub(super) max_wait: Duration,
}

pub(super) struct Transport {
    pub(super) service: Service,
    patience: Patience,
    /// The index of the server that last answered.
    favourite: AtomicUsize,
    /// How many of the formats' fetches have failed in a row.
    pub(super) failures: AtomicU32,
    slots: Semaphore,
}

pub(super) struct Request {
    pub(super) method: &'static str,
    pub(super) path: String,
    pub(super) body: String,
    /// Whether a miss would blame a record. Then all servers must agree, since one may lag.
    pub(super) needs_all: bool,
}

impl Request {
    pub(super) fn get(path: impl Into<String>) -> Self {
        Self { method: "GET", path: path.into(), body: String::new(), needs_all: false }
    }
}

impl Transport {
    pub(super) fn new(service: Service, patience: Patience) -> Self {
        let slots = Semaphore::new(MAX_REQUESTS_AT_ONCE);
        Self { service, patience, favourite: 0.into(), failures: 0.into(), slots }
    }

    pub(super) async fn call<T: DeserializeOwned + Send + 'static>(
        self: &Arc<Self>,
        request: Request,
    ) -> Result<T> {
        let this = self.clone();
        let task = self.service.spawn(async move { this.retry(&request).await });
        task.await.map_err(Error::of_service)?
    }

    /// After `failures` in a row.
    pub(super) async fn pause(&self, failures: u32) {
        let Patience { first_wait, max_wait, .. } = self.patience;
        let doubled = first_wait.saturating_mul(1 << failures.saturating_sub(1).min(20));
        let wait =
            doubled.min(max_wait).clamp(Duration::from_millis(10), Duration::from_secs(3600));
        sleep(wait.mul_f64(0.8 + 0.4 * fastrand::f64())).await;
    }

    async fn retry<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let mut failures = 0;
        loop {
            match self.try_each(request).await {
                Err(error)
                    if error.kind() == ErrorKind::Unavailable
                        && failures < self.patience.retries =>
                {
                    failures += 1;
                    tracing::debug!(%error, "the schema registry is asked again");
                    self.pause(failures).await;
                }
                result => return result,
            }
        }
    }

    async fn try_each<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let _slot = self.slots.acquire().await;
        let (servers, first) = (self.service.servers(), self.favourite.load(Relaxed));
        let mut failure: Option<Error> = None;
        for at in (first..servers.len()).chain(0..first) {
            match self.ask(&servers[at], request).await {
                Err(error) if error.is_outage() || (request.needs_all && error.is_miss()) => {
                    failure = failure.filter(Error::is_outage).or(Some(error));
                }
                result => {
                    self.favourite.store(at, Relaxed);
                    return result;
                }
            }
        }
        Err(failure.expect("a service has a server"))
    }

    async fn ask<T: DeserializeOwned>(&self, server: &Server, request: &Request) -> Result<T> {
        let Request { method, path, body, .. } = request;
        let call =
            server.call((method, path), (MEDIA_TYPE, body), REPLY_BYTES, self.patience.timeout);
        let (status, body) = call.await.map_err(Error::of_service)?;
        if !(200..300).contains(&status) {
            return Err(refusal(server, status, &body));
        }
        // As from a proxy's page for logins or outages.
        serde_json::from_str(&body).map_err(|_| {
            Error::new(
                ErrorKind::Unavailable,
                format!("{server} does not answer as a schema registry does"),
            )
        })
    }
}

/// Only a body with a registry's own code is a verdict. A proxy says 404 too, while a registry restarts.
pub(crate) fn refusal(server: &dyn std::fmt::Display, status: u16, body: &str) -> Error {
    let reply: Value = serde_json::from_str(body).unwrap_or_default();
    let code = reply["error_code"].as_u64().and_then(|code| u32::try_from(code).ok());
    let is_own = code.is_some();
    // Apicurio gives 0 where it has no code.
    let code = code.filter(|&code| code > 0);
    let (kind, advice) = match (status, code) {
        (401, _) => {
            (ErrorKind::AccessDenied, "; check basic.auth.user.info, bearer.auth.* or the Login")
        }
        (403, _) => (ErrorKind::AccessDenied, ""),
        (408 | 429 | 500.., _) => (ErrorKind::Unavailable, ""),
        (400 | 406.., _) if !is_own => (ErrorKind::Unavailable, ""),
        (404, Some(40403)) => (ErrorKind::UnknownSchema, ""),
        (404, Some(40400..40500)) => (ErrorKind::NotFound, ""),
        (409, _) => (ErrorKind::Incompatible, ""),
        (422, Some(42201)) => (ErrorKind::InvalidSchema, ""),
        (..=399 | 404 | 405, _) => {
            (ErrorKind::Unavailable, "; is that the whole URL of a schema registry?")
        }
        _ => (ErrorKind::Refused, ""),
    };
    let why = reply["message"].as_str().map(|it| format!(": {it:.700}")).unwrap_or_default();
    let code = code.or((status == 403 || status == 404).then_some(status.into()));
    Error::with_code(kind, code, format_args!("{server} answered {status}{why}{advice}"))
}
