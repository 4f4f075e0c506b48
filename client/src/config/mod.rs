//! Settings that producers, consumers and the admin client share.

mod bootstrap;
mod builder;
mod properties;
mod security;

use std::io::Read;
use std::path::Path;
use std::time::Duration;

pub use builder::ClientBuilder;
pub use properties::Properties;
#[cfg(feature = "tls")]
pub(crate) use properties::STORES;
pub(crate) use properties::decode_text;
pub(crate) use security::Security;

use crate::backoff::Backoff;
use crate::error::{Error, Result};
use crate::net::Address;

#[derive(Clone, Debug)]
pub(crate) struct ClientSettings {
    pub(crate) bootstrap_servers: Vec<Address>,
    pub(crate) client_id: String,
    pub(crate) bootstrap_timeout: Duration,
    pub(crate) connection_setup_timeout: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) api_timeout: Duration,
    pub(crate) unknown_topic_timeout: Duration,
    pub(crate) exit_timeout: Duration,
    pub(crate) connections_max_idle: Duration,
    pub(crate) metadata_max_age: Duration,
    pub(crate) reconnect_backoff: Backoff,
    pub(crate) retry_backoff: Backoff,
    pub(crate) max_response_bytes: usize,
    pub(crate) allow_auto_create_topics: bool,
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
            api_timeout: 60 * second,
            unknown_topic_timeout: 5 * second,
            exit_timeout: 10 * second,
            connections_max_idle: 540 * second,
            metadata_max_age: 300 * second,
            reconnect_backoff: Backoff { initial: second / 20, max: second },
            retry_backoff: Backoff { initial: second / 10, max: second },
            max_response_bytes: 128 << 20,
            allow_auto_create_topics: false,
        }
    }
}

impl ClientSettings {
    fn apply(&mut self, from: &Properties) {
        put(&mut self.client_id, from.parsed("client.id"));
        put(&mut self.bootstrap_timeout, from.duration("bootstrap.timeout.ms"));
        put(
            &mut self.connection_setup_timeout,
            from.duration("socket.connection.setup.timeout.ms"),
        );
        put(&mut self.request_timeout, from.duration("request.timeout.ms"));
        put(&mut self.api_timeout, from.duration("default.api.timeout.ms"));
        put(&mut self.unknown_topic_timeout, from.duration("topic.metadata.propagation.max.ms"));
        put(&mut self.connections_max_idle, from.duration("connections.max.idle.ms"));
        put(&mut self.metadata_max_age, from.duration("metadata.max.age.ms"));
        put(&mut self.max_response_bytes, from.parsed("receive.message.max.bytes"));
        put(&mut self.allow_auto_create_topics, from.parsed("allow.auto.create.topics"));
        for (name, backoff) in
            [("reconnect", &mut self.reconnect_backoff), ("retry", &mut self.retry_backoff)]
        {
            let initial = from.duration(&format!("{name}.backoff.ms"));
            let max = from.duration(&format!("{name}.backoff.max.ms"));
            // One end that is given alone takes the other with it.
            backoff.initial = initial.unwrap_or(backoff.initial.min(max.unwrap_or(Duration::MAX)));
            backoff.max = max.unwrap_or(backoff.max.max(backoff.initial));
        }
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

/// For names that travel as the protocol's strings.
pub(crate) fn require_short(name: &str, value: &str) -> Result<()> {
    require(value.len() <= i16::MAX as usize, || {
        format!("{name} has {} bytes, and the limit is {}", value.len(), i16::MAX)
    })
}
