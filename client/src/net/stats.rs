//! What a client's connections have done.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use crate::base::rates::subtract;

/// The upper ends of the latency buckets. One more bucket takes the rest.
pub(crate) const LATENCY_BOUNDS_MICROS: [u64; 16] = [
    250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000, 1_000_000,
    2_500_000, 5_000_000, 10_000_000, 30_000_000,
];

/// What the connections of a client, its producers and its consumers have done since it was built.
/// Get one from [`Client::metrics`](crate::Client::metrics).
#[derive(Clone, Debug, Default)]
pub struct ClientMetrics {
    pub(crate) elapsed: Duration,
    pub(crate) io_threads: u64,
    pub(crate) connections_open: u64,
    pub(crate) connections_opened: u64,
    pub(crate) connections_lost: u64,
    pub(crate) failed_dials: u64,
    pub(crate) failed_authentications: u64,
    pub(crate) reauthentications: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    pub(crate) throttle_time: Duration,
    pub(crate) requests: BTreeMap<&'static str, RequestMetrics>,
    /// With the bootstrap servers, under negative ids.
    pub(crate) brokers: BTreeMap<i32, BrokerMetrics>,
}

/// One broker's part of [`ClientMetrics`].
#[derive(Clone, Debug, Default)]
pub struct BrokerMetrics {
    pub(crate) connections_open: u64,
    pub(crate) failed_dials: u64,
    pub(crate) bytes_sent: u64,
    pub(crate) bytes_received: u64,
    pub(crate) requests: RequestMetrics,
    pub(crate) last_answer: Option<Instant>,
}

/// What became of the requests of one kind.
#[derive(Clone, Debug, Default)]
pub struct RequestMetrics {
    pub(crate) failed: u64,
    pub(crate) total_latency: Duration,
    pub(crate) buckets: [u64; LATENCY_BOUNDS_MICROS.len() + 1],
}

impl ClientMetrics {
    pub(super) fn of_broker(&mut self, id: i32) -> &mut BrokerMetrics {
        self.brokers.entry(id).or_default()
    }

    pub(super) fn sent(&mut self, broker: i32, bytes: u64) {
        self.bytes_sent += bytes;
        self.of_broker(broker).bytes_sent += bytes;
    }

    /// `times` runs from the request to its reply.
    pub(super) fn answered(
        &mut self,
        broker: i32,
        api: &'static str,
        bytes: u64,
        times: Range<Instant>,
    ) {
        let latency = times.end - times.start;
        self.bytes_received += bytes;
        self.requests.entry(api).or_default().count(latency);
        let broker = self.of_broker(broker);
        broker.bytes_received += bytes;
        broker.requests.count(latency);
        // A broker answers these even to a client that it will not let in.
        if api != "ApiVersions" && !api.starts_with("Sasl") {
            broker.last_answer = Some(times.end);
        }
    }

    pub(super) fn unanswered(&mut self, broker: i32, api: &'static str) {
        self.requests.entry(api).or_default().failed += 1;
        self.of_broker(broker).requests.failed += 1;
    }

    /// What has happened since an earlier snapshot. Open connections and threads stay as they are
    /// now.
    #[must_use]
    pub fn since(&self, earlier: &Self) -> Self {
        let mut difference = subtract!(
            self,
            earlier,
            elapsed,
            connections_opened,
            connections_lost,
            failed_dials,
            failed_authentications,
            reauthentications,
            bytes_sent,
            bytes_received,
            throttle_time
        );
        for (api, now) in &mut difference.requests {
            let Some(before) = earlier.requests.get(api) else { continue };
            *now = now.since(before);
        }
        for (id, now) in &mut difference.brokers {
            let Some(before) = earlier.brokers.get(id) else { continue };
            *now = subtract!(now, before, failed_dials, bytes_sent, bytes_received);
            now.requests = now.requests.since(&before.requests);
        }
        difference
    }

    /// The time that these figures cover.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The [I/O threads](crate::ClientBuilder::io_threads) that run now. A quiet client has none.
    pub fn io_threads(&self) -> u64 {
        self.io_threads
    }

    /// Connections that are open now, whether or not their brokers answer. For that, see
    /// [`Client::health`](crate::Client::health).
    #[doc(alias = "connection-count")]
    pub fn connections_open(&self) -> u64 {
        self.connections_open
    }

    /// Connections that were opened.
    #[doc(alias = "connection-creation-total")]
    pub fn connections_opened(&self) -> u64 {
        self.connections_opened
    }

    /// Connections that ended for another reason than being idle or no longer needed.
    pub fn connections_lost(&self) -> u64 {
        self.connections_lost
    }

    /// Attempts to connect that failed, at any step from DNS to the login.
    pub fn failed_dials(&self) -> u64 {
        self.failed_dials
    }

    /// Those of the [failed dials](Self::failed_dials) in which a certificate or a login was refused.
    #[doc(alias = "failed-authentication-total")]
    pub fn failed_authentications(&self) -> u64 {
        self.failed_authentications
    }

    /// Logins that renewed the session of a live connection.
    #[doc(alias = "successful-reauthentication-total")]
    pub fn reauthentications(&self) -> u64 {
        self.reauthentications
    }

    /// Bytes of requests, before encryption.
    #[doc(alias = "outgoing-byte-total")]
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Bytes of replies, after decryption.
    #[doc(alias = "incoming-byte-total")]
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    /// For how long brokers have told connections to hold back, added up over the connections.
    #[doc(alias = "produce-throttle-time-avg", alias = "fetch-throttle-time-avg")]
    pub fn throttle_time(&self) -> Duration {
        self.throttle_time
    }

    /// Each kind of request that was made, by Kafka's name for it, such as `Produce`.
    pub fn requests(&self) -> impl Iterator<Item = (&str, &RequestMetrics)> {
        self.requests.iter().map(|(api, metrics)| (*api, metrics))
    }

    /// One kind of request, unless none was made.
    pub fn request(&self, api: &str) -> Option<&RequestMetrics> {
        self.requests.get(api)
    }

    /// Each broker that was dialled, by its id. Bootstrap servers count only in the totals.
    pub fn brokers(&self) -> impl Iterator<Item = (i32, &BrokerMetrics)> {
        self.brokers.range(0..).map(|(id, metrics)| (*id, metrics))
    }
}

impl BrokerMetrics {
    /// Connections that are open now.
    pub fn connections_open(&self) -> u64 {
        self.connections_open
    }

    /// Attempts to connect that failed, at any step from DNS to the login.
    pub fn failed_dials(&self) -> u64 {
        self.failed_dials
    }

    /// Bytes of requests, before encryption.
    pub fn bytes_sent(&self) -> u64 {
        self.bytes_sent
    }

    /// Bytes of replies, after decryption.
    pub fn bytes_received(&self) -> u64 {
        self.bytes_received
    }

    /// Requests of all kinds together.
    pub fn requests(&self) -> &RequestMetrics {
        &self.requests
    }
}

impl RequestMetrics {
    fn count(&mut self, latency: Duration) {
        let micros = latency.as_micros();
        self.buckets[LATENCY_BOUNDS_MICROS.partition_point(|&end| u128::from(end) < micros)] += 1;
        self.total_latency += latency;
    }

    fn since(&self, earlier: &Self) -> Self {
        let mut difference = subtract!(self, earlier, failed, total_latency);
        for (count, earlier) in difference.buckets.iter_mut().zip(earlier.buckets) {
            *count = count.saturating_sub(earlier);
        }
        difference
    }

    /// Requests that got a reply, whatever it said.
    pub fn answered(&self) -> u64 {
        self.buckets.iter().sum()
    }

    /// Requests whose connection ended before their reply, by a timeout or otherwise.
    pub fn failed(&self) -> u64 {
        self.failed
    }

    /// The mean time from a request's place in its socket's queue to its reply. For `Fetch` and
    /// `JoinGroup` it includes the broker's own wait. `None` if nothing was answered.
    #[doc(alias = "request-latency-avg")]
    pub fn mean_latency(&self) -> Option<Duration> {
        let count = self.answered();
        (count > 0).then(|| self.total_latency.div_f64(count as f64))
    }

    /// A time within which this share of the replies came, such as 0.99. It is rounded up to a step
    /// of 1, 2.5, 5, 10 and so on, from 0.25 ms to 30 s, and is `Duration::MAX` above that.
    pub fn latency_quantile(&self, share: f64) -> Option<Duration> {
        let count = self.answered();
        let rank = ((share * count as f64).ceil() as u64).min(count).max(1);
        let mut seen = 0;
        let bucket = self.buckets.iter().position(|count| {
            seen += count;
            seen >= rank
        })?;
        Some(
            LATENCY_BOUNDS_MICROS
                .get(bucket)
                .map_or(Duration::MAX, |&end| Duration::from_micros(end)),
        )
    }
}
