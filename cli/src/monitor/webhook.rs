//! Delivering events to a URL, in order and with retries.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use ureq::http::Request;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use super::config::WebhookSettings;
use super::incident::{Event, Policy};
use super::log::log;
use super::status::Status;

const QUEUE: usize = 10_000;
const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(super) struct Webhook {
    pub(super) policy: Policy,
    queue: SyncSender<Event>,
}

impl Webhook {
    pub(super) fn start(settings: WebhookSettings) -> Result<Self> {
        let policy = Policy {
            threshold: settings.threshold.as_ref().map_or(Status::Warn, |it| it.0),
            hold_down: settings.hold_down.map_or(Duration::from_secs(30), |it| it.0),
        };
        let (queue, events) = sync_channel(QUEUE);
        std::thread::Builder::new().name("webhook".to_owned()).spawn(move || {
            let agent = agent();
            for event in events {
                if let Err(error) = deliver(&agent, &settings, &event) {
                    log(format_args!("webhook: gave up on {:?}: {error}", event.text));
                }
            }
        })?;
        Ok(Self { policy, queue })
    }

    /// Never waits, so that a slow receiver delays no poll.
    pub(super) fn send(&self, event: Event) {
        if self.queue.try_send(event).is_err() {
            log(format_args!("webhook: dropped an event, as {QUEUE} are waiting"));
        }
    }
}

fn agent() -> ureq::Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = Vec::from_iter(system.iter().map(|it| Certificate::from_der(it).to_owned()));
    let roots =
        if roots.is_empty() { RootCerts::WebPki } else { RootCerts::new_with_certs(&roots) };
    let config = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(roots).build())
        .timeout_global(Some(TIMEOUT))
        .http_status_as_error(false)
        .max_redirects(0)
        .user_agent(concat!("ottla/", env!("CARGO_PKG_VERSION")));
    config.build().into()
}

fn deliver(agent: &ureq::Agent, settings: &WebhookSettings, event: &Event) -> Result<()> {
    let mut request = Request::post(&settings.url.0)
        .header("content-type", "application/json")
        .body(serde_json::to_vec(event)?)?;
    request.headers_mut().extend(settings.headers.0.clone());
    let mut failures = 0;
    loop {
        let error = match agent.run(request.clone()).map(|reply| reply.status().as_u16()) {
            Ok(200..300) => return Ok(()),
            Ok(code @ (408 | 429 | 500..)) => anyhow!("HTTP status {code}"),
            Ok(code) => bail!("HTTP status {code}"),
            Err(ureq::Error::BadUri(_)) => bail!("the URL is not valid"),
            Err(error) => error.into(),
        };
        if failures == settings.retries.unwrap_or(8) {
            return Err(error);
        }
        let pause = Duration::from_millis(500 << failures.min(7));
        log(format_args!("webhook: {error}; trying again in {pause:?}"));
        std::thread::sleep(pause);
        failures += 1;
    }
}
