use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::security::Chosen;
use super::{Properties, bootstrap};
use crate::base::error::Result;
use crate::base::runtime::Runtime;
use crate::base::settings::{
    ClientSettings, capped, put, require, require_positive, require_short,
};
use crate::net::sasl::Sasl;
use crate::net::{Connector, Context, IoThreads, Rewrite, Security, WallClock};

/// Azure closes a connection after four idle minutes, and tells neither end.
const MAX_IDLE_ON_AZURE: Duration = Duration::from_secs(230);

/// The settings of a [`Client`](crate::Client), which all its producers and consumers share.
///
/// Each setter's doc alias is its Kafka name. Values are checked by [`build`](Self::build).
#[derive(Clone, Default)]
#[must_use]
pub struct ClientBuilder {
    settings: ClientSettings,
    bootstrap_servers: String,
    has_max_idle: bool,
    properties: Properties,
    security: Chosen,
    connector: Option<Arc<dyn Connector>>,
    rewrite: Option<Rewrite>,
    runtime: Option<Handle>,
    io_threads: Option<usize>,
    max_cpu_jobs: Option<usize>,
    seed: Option<u64>,
    wall_clock: Option<WallClock>,
}

impl ClientBuilder {
    /// Sets the client keys that `properties` holds, and keeps its producer and consumer keys as
    /// the starting point of every producer and consumer of this client.
    ///
    /// A setter that is called after this one overrides it. Its
    /// [warnings](Properties::warnings) are logged.
    pub fn properties(mut self, properties: &Properties) -> Self {
        properties.log_warnings();
        self.properties.merge(properties.clone());
        self.settings.apply(properties, &self.properties);
        put(&mut self.bootstrap_servers, properties.parsed("bootstrap.servers"));
        self.has_max_idle |= properties.get("connections.max.idle.ms").is_some();
        self
    }

    /// The brokers to ask for the rest of the cluster, as `host:port` separated by commas. They are
    /// asked again whenever no known broker answers. A missing port is 9092.
    #[doc(alias = "bootstrap.servers")]
    pub fn bootstrap_servers(mut self, servers: impl Into<String>) -> Self {
        self.bootstrap_servers = servers.into();
        self
    }

    /// Encrypts every connection. It replaces all `ssl.*` [properties](Self::properties), whichever
    /// is given first. Default: plaintext.
    #[cfg(feature = "tls")]
    #[doc(alias = "security.protocol", alias = "ssl")]
    pub fn tls(mut self, tls: crate::net::tls::Tls) -> Self {
        self.security.tls = Some(tls);
        self
    }

    /// Logs in on every connection. It replaces all `sasl.*` [properties](Self::properties),
    /// whichever is given first. Default: no login.
    #[doc(alias = "sasl.mechanism", alias = "sasl.jaas.config")]
    pub fn sasl(mut self, sasl: Sasl) -> Self {
        self.security.sasl = Some(sasl);
        self
    }

    /// The name that brokers use for this client in logs, metrics and quotas. Default: `ottla`.
    #[doc(alias = "client.id")]
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.settings.client_id = id.into();
        self
    }

    /// How long [`build`](Self::build) keeps trying to reach the cluster. Default: 10 s.
    #[doc(alias = "bootstrap.timeout.ms")]
    pub fn bootstrap_timeout(mut self, timeout: Duration) -> Self {
        self.settings.bootstrap_timeout = capped(timeout);
        self
    }

    /// Lets a service start while Kafka is down: `build` checks the settings and returns at once,
    /// and the client keeps trying to reach the cluster. Default: false.
    ///
    /// The `build` of its producers and consumers does not wait either, though
    /// `build_transactional` must. Calls then wait as in any outage, and
    /// [`Client::health`](crate::Client::health) says why.
    #[doc(alias = "bootstrap.in.background", alias = "lazy")]
    pub fn connect_in_background(mut self, in_background: bool) -> Self {
        self.settings.connects_in_background = in_background;
        self
    }

    /// Whether each producer and consumer pushes its metrics to brokers that subscribe to them
    /// (KIP-714). Default: true.
    #[doc(alias = "enable.metrics.push", alias = "telemetry")]
    pub fn enable_metrics_push(mut self, enable: bool) -> Self {
        self.settings.pushes_metrics = enable;
        self
    }

    /// How long one connection may take, from the DNS lookup to the end of the handshake.
    /// Default: 10 s.
    #[doc(alias = "socket.connection.setup.timeout.ms")]
    pub fn connection_setup_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connection_setup_timeout = capped(timeout);
        self
    }

    /// How long one request may take before its connection is closed and it is tried again.
    /// Default: 30 s.
    #[doc(alias = "request.timeout.ms", alias = "socket.timeout.ms")]
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.settings.request_timeout = capped(timeout);
        self
    }

    /// How long a call with no deadline of its own, such as an admin call or a commit, may take
    /// with all its retries. Default: 60 s.
    #[doc(alias = "default.api.timeout.ms")]
    pub fn api_timeout(mut self, timeout: Duration) -> Self {
        self.settings.api_timeout = capped(timeout);
        self
    }

    /// How long brokers may call a topic unknown before that is an error. A new topic takes a
    /// moment to reach every broker. Default: 5 s.
    #[doc(alias = "topic.metadata.propagation.max.ms")]
    pub fn unknown_topic_timeout(mut self, timeout: Duration) -> Self {
        self.settings.unknown_topic_timeout = capped(timeout);
        self
    }

    /// How long the end of the process may wait for this client's producers and consumers.
    ///
    /// When `main` returns or [`std::process::exit`] is called, each one that is still open is
    /// closed: accepted records are written, an open transaction is aborted, and consumers commit
    /// and leave their groups. What is given up is printed on standard error. Zero turns all of
    /// that off. Default: 10 s.
    pub fn exit_timeout(mut self, timeout: Duration) -> Self {
        self.settings.exit_timeout = capped(timeout);
        self
    }

    /// Whether using an unknown topic asks the broker to create it. Default: false.
    #[doc(alias = "allow.auto.create.topics")]
    pub fn allow_auto_create_topics(mut self, allow: bool) -> Self {
        self.settings.allow_auto_create_topics = allow;
        self
    }

    /// How long an unused connection stays open. Default: 9 minutes, or 230 s if a bootstrap server
    /// is named as Azure names its own.
    #[doc(alias = "connections.max.idle.ms")]
    pub fn connections_max_idle(mut self, idle: Duration) -> Self {
        (self.settings.connections_max_idle, self.has_max_idle) = (capped(idle), true);
        self
    }

    /// How often metadata is refreshed when no error calls for it, which is how added partitions
    /// are found. Default: 5 minutes.
    #[doc(alias = "metadata.max.age.ms")]
    pub fn metadata_max_age(mut self, age: Duration) -> Self {
        self.settings.metadata_max_age = capped(age);
        self
    }

    /// The wait before dialling a broker again, which doubles from `initial` up to `max`, with
    /// jitter. Default: 50 ms to 1 s.
    #[doc(alias = "reconnect.backoff.ms", alias = "reconnect.backoff.max.ms")]
    pub fn reconnect_backoff(mut self, initial: Duration, max: Duration) -> Self {
        self.settings.reconnect_backoff.initial = capped(initial);
        self.settings.reconnect_backoff.max = capped(max);
        self
    }

    /// The wait before a failed request is tried again, which doubles from `initial` up to `max`,
    /// with jitter. Default: 100 ms to 1 s.
    #[doc(alias = "retry.backoff.ms", alias = "retry.backoff.max.ms")]
    pub fn retry_backoff(mut self, initial: Duration, max: Duration) -> Self {
        self.settings.retry_backoff.initial = capped(initial);
        self.settings.retry_backoff.max = capped(max);
        self
    }

    /// The largest reply that is read. A larger one closes its connection. Default: 128 MiB.
    #[doc(alias = "receive.message.max.bytes")]
    pub fn max_response_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_response_bytes = bytes;
        self
    }

    /// Sends connections elsewhere than to the host and port that a broker advertises, or that a
    /// bootstrap server has: to a tunnel, say, or to a private link. Certificates and Kerberos
    /// still go by the advertised name. The function runs for each dial, and must not block.
    ///
    /// ```
    /// let builder = ottla::Client::builder().rewrite_addresses(|host, port| match host {
    ///     "kafka-1.internal" => ("127.0.0.1".to_owned(), 19092),
    ///     _ => (host.to_owned(), port),
    /// });
    /// ```
    pub fn rewrite_addresses(
        mut self,
        rewrite: impl Fn(&str, u16) -> (String, u16) + Send + Sync + 'static,
    ) -> Self {
        self.rewrite = Some(Arc::new(rewrite));
        self
    }

    /// Opens connections in place of DNS and TCP: through a tunnel, say, or in memory.
    pub fn connector(mut self, connector: impl Connector) -> Self {
        self.connector = Some(Arc::new(connector));
        self
    }

    /// Runs every task and timer of the client on this runtime, which needs its I/O and time
    /// drivers on. The client then starts no [I/O threads](Self::io_threads).
    ///
    /// By default the client has one thread of its own, so a handler that blocks its thread cannot
    /// stop heartbeats. On a runtime that you share with it, one can.
    ///
    /// The client's tasks end with this runtime, which `#[tokio::main]` shuts down before the
    /// [end of the process](Self::exit_timeout) can wait for them. So await each `close` first.
    pub fn runtime(mut self, handle: Handle) -> Self {
        self.runtime = Some(handle);
        self
    }

    /// How many threads may serve busy connections, beside the client's own thread.
    ///
    /// A connection moves to one, with its TLS and the checksums of what it produces, once the
    /// client carries about 16 MiB a second in large requests. It moves back when it is quiet, and
    /// a thread ends with its last connection. With 0 every connection stays on the client's own
    /// thread. Default: the number of cores up to 16, or 0 on a single core.
    pub fn io_threads(mut self, threads: usize) -> Self {
        self.io_threads = Some(threads);
        self
    }

    /// How many threads may compress, decompress and check batches at once. With 0 that work runs
    /// inline, on the client's own thread. Default: the number of cores, up to 8.
    pub fn max_cpu_jobs(mut self, jobs: usize) -> Self {
        self.max_cpu_jobs = Some(jobs);
        self
    }

    /// Seeds the client's random choices, for a test that must repeat. Two clients of one cluster
    /// need different seeds. Default: a random one.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// The source of record timestamps, for a test in simulated time. Default: the system's clock.
    pub fn wall_clock(mut self, clock: impl Fn() -> SystemTime + Send + Sync + 'static) -> Self {
        self.wall_clock = Some(Arc::new(clock));
        self
    }

    /// Checks the settings. The properties are left over for producers and consumers.
    pub(crate) fn into_parts(self) -> Result<(Context, Properties)> {
        let mut settings = self.settings;
        settings.bootstrap_servers = bootstrap::parse(&self.bootstrap_servers)?;
        let mut hosts = settings.bootstrap_servers.iter().map(|it| it.host.to_ascii_lowercase());
        if !self.has_max_idle && hosts.any(|it| it.contains("azure") || it.contains(".servicebus."))
        {
            settings.connections_max_idle = MAX_IDLE_ON_AZURE;
        }
        check(&settings)?;
        let security = Security::resolve(self.security, &self.properties)?;
        bootstrap::check_prefixes(&self.bootstrap_servers, security.protocol())?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let io_threads = match self.runtime {
            Some(_) => 0,
            None => self.io_threads.unwrap_or(if cores > 1 { cores.min(16) } else { 0 }),
        };
        let runtime = Runtime::new(self.runtime, self.max_cpu_jobs.unwrap_or(cores.min(8)))?;
        let context = Context {
            settings,
            security,
            cluster_identity: Default::default(),
            stats: Mutex::default(),
            faults: Mutex::default(),
            is_telemetry_offered: false.into(),
            built: runtime.now(),
            runtime,
            io_threads: IoThreads::new(io_threads),
            connector: self.connector,
            rewrite: self.rewrite,
            wall_clock: self.wall_clock,
            rng: Mutex::new(fastrand::Rng::with_seed(self.seed.unwrap_or_else(random_seed))),
        };
        Ok((context, self.properties))
    }
}

/// `fastrand` seeds itself from the time and the thread, which replicas of a service may share.
fn random_seed() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}

fn check(settings: &ClientSettings) -> Result<()> {
    require_short("client.id", &settings.client_id)?;
    require_positive("bootstrap.timeout.ms", settings.bootstrap_timeout)?;
    require_positive("socket.connection.setup.timeout.ms", settings.connection_setup_timeout)?;
    require_positive("request.timeout.ms", settings.request_timeout)?;
    require_positive("default.api.timeout.ms", settings.api_timeout)?;
    require_positive("connections.max.idle.ms", settings.connections_max_idle)?;
    require_positive("metadata.max.age.ms", settings.metadata_max_age)?;
    let backoffs = [("reconnect", settings.reconnect_backoff), ("retry", settings.retry_backoff)];
    for (name, backoff) in backoffs {
        require_positive(&format!("{name}.backoff.ms"), backoff.initial)?;
        require(backoff.initial <= backoff.max, || {
            format!(
                "{name}.backoff.ms ({:?}) is above {name}.backoff.max.ms ({:?})",
                backoff.initial, backoff.max
            )
        })?;
    }
    require(settings.max_response_bytes >= 4096, || {
        "receive.message.max.bytes must be at least 4096".to_owned()
    })
}

impl fmt::Debug for ClientBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The list is shown only once it parses, since a mistaken entry may hold a password.
        let bootstrap_servers = bootstrap::parse(&self.bootstrap_servers).unwrap_or_default();
        let settings = ClientSettings { bootstrap_servers, ..self.settings.clone() };
        f.debug_struct("ClientBuilder")
            .field("settings", &settings)
            .field("security", &self.security)
            .finish_non_exhaustive()
    }
}
