//! Client telemetry (KIP-714): each producer and consumer pushes the metrics that brokers ask for.
//!
//! One task a role holds the conversation, on the connection that metadata uses. A `subscription`
//! says what to send and when, and the `collector` turns counters into metrics with standard `names`.

mod collector;
mod names;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ottla_codec::messages::{GetTelemetrySubscriptionsRequest, PushTelemetryRequest};
use ottla_codec::{Compression, ResponseError};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};
use uuid::Uuid;

use self::collector::Collector;
use self::subscription::{DEFAULT_INTERVAL, Subscription};
use crate::base::error::{Error, ErrorKind};
use crate::base::exit::{Closable, ExitGuard};
use crate::cluster::Cluster;
use crate::cluster::role::Sampler;
use crate::net::Meter;

/// The longest that the last push may take. No close waits for it.
const LAST_PUSH_PATIENCE: Duration = Duration::from_secs(1);
/// Before a subscription is asked for again, if no broker answered.
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub(crate) fn start(cluster: Cluster, meter: Arc<Meter>, sampler: Sampler) {
    let context = cluster.context().clone();
    let mut reporter = Reporter {
        collector: Collector::new(context.clone(), meter.clone(), sampler),
        cluster,
        meter: meter.clone(),
        instance_id: Uuid::nil(),
        subscription: None,
        refused_codecs: Vec::new(),
        exit: None,
    };
    context.runtime.spawn(async move {
        tokio::select! {
            biased;
            () = meter.ended.notified() => {}
            error = reporter.run() => return warn!(%error, "metrics are no longer pushed"),
        }
        if let Some(request) = reporter.next_push(true) {
            let _ = timeout(LAST_PUSH_PATIENCE, reporter.cluster.call_any(|_| request)).await;
        }
    });
}

struct Reporter {
    cluster: Cluster,
    meter: Arc<Meter>,
    collector: Collector,
    /// Nil until a broker has given one. It then serves at every broker.
    instance_id: Uuid,
    /// `None` while there is nothing to push.
    subscription: Option<Subscription>,
    refused_codecs: Vec<Compression>,
    /// Has the end of the process wait for the last push.
    exit: Option<ExitGuard>,
}

impl Reporter {
    /// Ends only with a refusal that no retry can mend.
    async fn run(&mut self) -> Error {
        self.cluster.joined().await;
        loop {
            let pause = match self.subscribe().await {
                Ok(interval) if self.subscription.is_some() => self.push_each(interval).await,
                other => other,
            };
            match pause {
                Ok(pause) => sleep(pause).await,
                Err(error) => return error,
            }
        }
    }

    /// Returns the time to the next request.
    async fn subscribe(&mut self) -> Result<Duration, Error> {
        let interval = self.subscription.take().map_or(DEFAULT_INTERVAL, |old| old.interval);
        self.exit = None;
        let context = self.cluster.context();
        if !context.is_telemetry_offered.load(Relaxed) {
            return Ok(DEFAULT_INTERVAL);
        }
        let request = GetTelemetrySubscriptionsRequest::default();
        let request = request.with_client_instance_id(self.instance_id);
        let reply = match self.cluster.call_any(|_| request).await {
            Ok(reply) => reply,
            Err(error) => {
                debug!(%error, "cannot get the metrics subscription");
                return Ok(RETRY_AFTER);
            }
        };
        match ResponseError::try_from_code(reply.error_code) {
            None => {}
            Some(code) if is_passing(code) => return Ok(interval),
            Some(code) => return Err(Error::from_code(code.code(), None)),
        }
        if self.instance_id.is_nil() {
            if reply.client_instance_id.is_nil() {
                return Err(Error::new(
                    ErrorKind::Protocol,
                    "the broker gave no client instance id",
                ));
            }
            self.instance_id = reply.client_instance_id;
            self.meter.readings.lock().instance_id = Some(self.instance_id.into_bytes());
        }
        let subscription = Subscription::new(&reply);
        let interval = subscription.interval;
        debug!(metrics = ?reply.requested_metrics, ?interval, "got the metrics subscription");
        if !reply.requested_metrics.is_empty() {
            let patience = context.settings.exit_timeout.min(LAST_PUSH_PATIENCE);
            self.exit = Some(ExitGuard::new(&context.runtime, patience, self.meter.clone()));
            self.subscription = Some(subscription);
        }
        Ok(interval)
    }

    /// Pushes until the subscription must be asked for again, and returns the pause before that.
    async fn push_each(&mut self, interval: Duration) -> Result<Duration, Error> {
        // Clients that start together must not push together.
        sleep(interval.mul_f64(0.5 + self.cluster.context().fork_rng().f64())).await;
        while let Some(request) = self.next_push(false) {
            let codec = request.compression_type;
            let reply = self.cluster.call_any(|_| request).await;
            let reply = reply.inspect_err(|error| debug!(%error, "cannot push metrics"));
            let is_unsent = reply.as_ref().is_err_and(|error| !error.may_be_written());
            let code = reply.ok().and_then(|it| ResponseError::try_from_code(it.error_code));
            if is_unsent || code.is_some() {
                self.collector.take_back();
            }
            match code {
                None => {}
                Some(ResponseError::UnknownSubscriptionId) => break,
                Some(ResponseError::UnsupportedCompressionType) => {
                    let refused = Compression::ALL.into_iter().filter(|it| *it as i8 == codec);
                    self.refused_codecs.retain(|it| *it as i8 != codec);
                    self.refused_codecs.extend(refused);
                    break;
                }
                // The broker's limit is no longer what it told us.
                Some(ResponseError::TelemetryTooLarge) => return Ok(interval),
                Some(code) if is_passing(code) => {}
                Some(code) => return Err(Error::from_code(code.code(), None)),
            }
            // From the reply, since a broker refuses a push that comes early by its own clock.
            sleep(interval).await;
        }
        Ok(Duration::ZERO)
    }

    fn next_push(&mut self, is_last: bool) -> Option<PushTelemetryRequest> {
        let subscription = self.subscription.as_mut()?;
        let collected = self.collector.collect(subscription.is_delta);
        let (codec, payload) = subscription.payload(collected, &self.refused_codecs);
        let request = PushTelemetryRequest::default()
            .with_client_instance_id(self.instance_id)
            .with_subscription_id(subscription.id)
            .with_terminating(is_last)
            .with_compression_type(codec as i8)
            .with_metrics(payload.into());
        Some(request)
    }
}

/// Whether the same request may work after an interval.
fn is_passing(code: ResponseError) -> bool {
    use ResponseError as E;
    code.is_retriable()
        || matches!(
            code,
            E::ThrottlingQuotaExceeded
                | E::UnknownSubscriptionId
                | E::UnsupportedCompressionType
                | E::TelemetryTooLarge
        )
}

impl Closable for Meter {
    fn start_close(&self, _: Duration) {
        self.ended.notify_one();
    }

    /// Metrics that are lost are not worth a line.
    fn unfinished(&self) -> Option<String> {
        None
    }
}
