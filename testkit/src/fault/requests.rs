//! The log of the requests that a rig has received.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    time::Duration,
};

use super::{Api, describe::Effect};

/// How many requests the log keeps. The counters go on past it.
const CAPACITY: usize = 100_000;
/// How much of a client id the log keeps, so that its size is bounded in bytes.
const CLIENT_ID_CHARS: usize = 255;

/// A request that reached the proxy or the in-process cluster. It displays as one line of a trace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LoggedRequest {
    elapsed: Duration,
    broker: i32,
    connection: u64,
    api: Api,
    version: i16,
    client_id: String,
    size: usize,
    faults: Vec<String>,
}

impl LoggedRequest {
    /// When it arrived, from the start of the rig, on tokio's clock.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The broker that it was sent to.
    pub fn broker(&self) -> i32 {
        self.broker
    }

    /// Its connection. Connections are numbered from 1 in the order that they opened.
    pub fn connection(&self) -> u64 {
        self.connection
    }

    /// Its kind.
    pub fn api(&self) -> Api {
        self.api
    }

    /// Its API version.
    pub fn version(&self) -> i16 {
        self.version
    }

    /// The sender's `client.id`, up to 255 characters of it.
    pub fn client_id(&self) -> &str {
        &self.client_id
    }

    /// The bytes in its frame.
    pub fn size(&self) -> usize {
        self.size
    }
}

impl fmt::Display for LoggedRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { broker, connection, api, version, client_id, size, .. } = self;
        write!(f, "{:.3}s broker {broker} connection {connection} ", self.elapsed.as_secs_f64())?;
        write!(f, "{client_id:?} {api} v{version} {size} B")?;
        self.faults.iter().try_for_each(|fault| write!(f, " !{fault}"))
    }
}

/// What is known of a request without decoding its body.
#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    /// Its place in the log.
    pub(super) number: usize,
    pub(crate) broker: i32,
    pub(crate) api: Api,
    pub(crate) version: i16,
    pub(crate) correlation_id: i32,
    pub(crate) client_id: String,
}

#[derive(Default)]
pub(super) struct RequestLog {
    entries: VecDeque<LoggedRequest>,
    forgotten: usize,
    counts: BTreeMap<(Api, i32), u64>,
}

impl RequestLog {
    /// Logs a request and gives it its number.
    pub(super) fn push(
        &mut self,
        arrival: &mut Arrival,
        connection: u64,
        size: usize,
        elapsed: Duration,
    ) {
        if self.entries.len() == CAPACITY {
            self.entries.pop_front();
            self.forgotten += 1;
        }
        arrival.number = self.forgotten + self.entries.len();
        let Arrival { number, broker, api, version, client_id, .. } = &*arrival;
        tracing::debug!(
            broker,
            connection,
            request = number,
            "{client_id:?} sent {api} v{version}"
        );
        *self.counts.entry((arrival.api, arrival.broker)).or_default() += 1;
        self.entries.push_back(LoggedRequest {
            elapsed,
            broker: arrival.broker,
            connection,
            api: arrival.api,
            version: arrival.version,
            client_id: arrival.client_id.chars().take(CLIENT_ID_CHARS).collect(),
            size,
            faults: Vec::new(),
        });
    }

    pub(super) fn note_fault(&mut self, arrival: &Arrival, effect: &Effect) {
        let index = arrival.number.checked_sub(self.forgotten);
        if let Some(entry) = index.and_then(|index| self.entries.get_mut(index)) {
            entry.faults.push(format!("{effect:?}"));
        }
    }

    pub(super) fn entries(&self) -> Vec<LoggedRequest> {
        self.entries.iter().cloned().collect()
    }

    pub(super) fn count(&self, api: Api, broker: Option<i32>) -> u64 {
        let brokers = (api, broker.unwrap_or(i32::MIN))..=(api, broker.unwrap_or(i32::MAX));
        self.counts.range(brokers).map(|(_, count)| count).sum()
    }
}
