//! The settings that all roles share, as plain values, and the checks that every setting uses.

use std::io::Read;
use std::path::Path;
use std::time::Duration;

use super::address::Address;
use super::backoff::Backoff;
use super::effective::EffectiveSettings;
use super::error::{Error, Result};

/// The least `metadata.max.idle.ms`, as in the Java client.
pub(crate) const MIN_METADATA_IDLE: Duration = Duration::from_secs(5);

pub(crate) const DEFAULT_MAX_RESPONSE_BYTES: usize = 128 << 20;

#[derive(Clone, Debug)]
pub(crate) struct ClientSettings {
    pub(crate) bootstrap_servers: Vec<Address>,
    pub(crate) client_id: String,
    pub(crate) bootstrap_timeout: Duration,
    pub(crate) connection_setup_timeout: Duration,
    pub(crate) request_timeout: Duration,
    /// librdkafka's `request.timeout.ms`: how long a leader waits for its replicas.
    pub(crate) ack_timeout: Option<Duration>,
    pub(crate) api_timeout: Duration,
    pub(crate) unknown_topic_timeout: Duration,
    pub(crate) exit_timeout: Duration,
    pub(crate) connections_max_idle: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) reconnect_backoff: Backoff,
    pub(crate) retry_backoff: Backoff,
    pub(crate) max_response_bytes: usize,
    pub(crate) allow_auto_create_topics: bool,
    pub(crate) connects_in_background: bool,
    pub(crate) pushes_metrics: bool,
}

impl Default for ClientSettings {
    fn default() -> Self {
        let second = Duration::from_secs(1);
        Self {
            bootstrap_servers: Vec::new(),
            client_id: "ottla".to_owned(),
            bootstrap_timeout: 10 * second,
            connection_setup_timeout: 10 * second,
            request_timeout: 30 * second,
            ack_timeout: None,
            api_timeout: 60 * second,
            unknown_topic_timeout: 5 * second,
            exit_timeout: 10 * second,
            connections_max_idle: 540 * second,
            metadata_max_age: 300 * second,
            reconnect_backoff: Backoff { initial: second / 20, max: second },
            retry_backoff: Backoff { initial: second / 10, max: second },
            max_response_bytes: DEFAULT_MAX_RESPONSE_BYTES,
            allow_auto_create_topics: false,
            connects_in_background: false,
            pushes_metrics: true,
        }
    }
}

impl ClientSettings {
    pub(crate) fn describe(&self, others: EffectiveSettings) -> EffectiveSettings {
        let servers = Vec::from_iter(self.bootstrap_servers.iter().map(Address::to_string));
        others
            .with("bootstrap.servers", servers.join(","))
            .with("client.id", &self.client_id)
            .with("bootstrap.in.background", self.connects_in_background)
            .time("bootstrap.timeout.ms", self.bootstrap_timeout)
            .time("socket.connection.setup.timeout.ms", self.connection_setup_timeout)
            .time("request.timeout.ms", self.ack_timeout.unwrap_or(self.request_timeout))
            .time("socket.timeout.ms", self.request_timeout)
            .time("default.api.timeout.ms", self.api_timeout)
            .time("topic.metadata.propagation.max.ms", self.unknown_topic_timeout)
            .time("connections.max.idle.ms", self.connections_max_idle)
            .time("metadata.max.age.ms", self.metadata_max_age)
            .time("reconnect.backoff.ms", self.reconnect_backoff.initial)
            .time("reconnect.backoff.max.ms", self.reconnect_backoff.max)
            .time("retry.backoff.ms", self.retry_backoff.initial)
            .time("retry.backoff.max.ms", self.retry_backoff.max)
            .with("receive.message.max.bytes", self.max_response_bytes)
            .with("allow.auto.create.topics", self.allow_auto_create_topics)
            .with("enable.metrics.push", self.pushes_metrics)
    }
}

/// Changes a setting if there is a value for it.
pub(crate) fn put<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

/// For settings, certificates and tokens. The limit keeps a wrong path from filling memory.
pub(crate) fn read_small_file(path: &Path) -> Result<Vec<u8>> {
    const LIMIT: u64 = 1 << 20;
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(LIMIT + 1).read_to_end(&mut bytes));
    let path = path.display();
    read.map_err(|cause| Error::config(format!("cannot read {path}")).with_source(cause))?;
    require(bytes.len() as u64 <= LIMIT, || format!("{path} is larger than 1 MiB"))?;
    Ok(bytes)
}

/// The longest time that the protocol can express, about 24 days. Every setter applies it, so that
/// `Duration::MAX` means "as long as possible" and adding it to an instant cannot overflow.
pub(crate) fn capped(duration: Duration) -> Duration {
    duration.min(Duration::from_millis(i32::MAX as u64))
}

/// A duration as the protocol carries it.
pub(crate) fn millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}

/// `name` is the setting's Kafka name.
pub(crate) fn require_positive(name: &str, value: Duration) -> Result<()> {
    require(value >= Duration::from_millis(1), || format!("{name} must be at least 1 ms"))
}

pub(crate) fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::config(otherwise())) }
}

/// `what` starts the sentence.
#[allow(dead_code, reason = "a build with every feature lacks none")]
pub(crate) fn needs_feature(what: impl std::fmt::Display, feature: &str) -> Error {
    Error::config(format!("{what} needs the cargo feature `{feature}`"))
}

/// For names that travel as the protocol's strings.
pub(crate) fn require_short(name: &str, value: &str) -> Result<()> {
    require(value.len() <= i16::MAX as usize, || {
        format!("{name} has {} bytes, and the limit is {}", value.len(), i16::MAX)
    })
}
