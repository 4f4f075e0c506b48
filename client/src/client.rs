//! The entry point.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::admin::Admin;
use crate::base::effective::EffectiveSettings;
use crate::base::error::Result;
use crate::base::settings::capped;
use crate::cluster::Cluster;
use crate::config::{ClientBuilder, Properties};
use crate::consumer::ConsumerBuilder;
use crate::net::{ClientMetrics, Pool};
use crate::producer::ProducerBuilder;
use crate::share::ShareConsumerBuilder;
use crate::telemetry::{Health, push};

/// A handle to one Kafka cluster, from which producers, consumers and admin calls are made.
///
/// Clones share the cluster's metadata and one background thread. That thread ends when the last
/// clone, and everything that was made from it, is gone. Under load there are also
/// [I/O threads](ClientBuilder::io_threads).
///
/// ```no_run
/// # async fn run() -> ottla::Result<()> {
/// let client = ottla::Client::connect("localhost:9092").await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Client {
    cluster: Cluster,
    /// What each new producer and consumer starts from.
    properties: Arc<Properties>,
    probes: Pool,
}

impl Client {
    /// Connects with default settings. See [`ClientBuilder::build`].
    ///
    /// Dropping the future abandons the attempt.
    pub async fn connect(bootstrap_servers: impl Into<String>) -> Result<Self> {
        Self::builder().bootstrap_servers(bootstrap_servers).build().await
    }

    /// Starts from the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Starts the settings of a new producer.
    pub fn producer(&self) -> ProducerBuilder {
        ProducerBuilder::new(self.cluster.clone(), &self.properties)
    }

    /// Starts the settings of a new consumer.
    pub fn consumer(&self) -> ConsumerBuilder {
        ConsumerBuilder::new(self.cluster.clone(), &self.properties)
    }

    /// Starts the settings of a new member of a [share group](crate::share).
    pub fn share_consumer(&self) -> ShareConsumerBuilder {
        ShareConsumerBuilder::new(self.cluster.clone(), &self.properties)
    }

    /// A handle for managing the cluster. It opens connections as it needs them.
    pub fn admin(&self) -> Admin {
        Admin::new(self.cluster.clone())
    }

    /// Finds out which brokers answer, for a readiness probe. It takes at most 2 s.
    ///
    /// A broker that has answered within the last second counts as reachable. Each other one is
    /// sent a small request, on a connection that only probes use. Dropping the future is harmless.
    ///
    /// ```no_run
    /// # async fn ready(client: &ottla::Client) -> (u16, String) {
    /// match client.health().await.error() {
    ///     None => (200, "ready".to_owned()),
    ///     Some(error) => (503, error.to_string()),
    /// }
    /// # }
    /// ```
    pub async fn health(&self) -> Health {
        self.health_within(Duration::from_secs(2)).await
    }

    /// Like [`health`](Self::health), with another limit.
    pub async fn health_within(&self, limit: Duration) -> Health {
        Health::probe(&self.cluster, &self.probes, capped(limit)).await
    }

    /// The client's settings with their defaults filled in, and with secrets hidden.
    pub fn settings(&self) -> EffectiveSettings {
        self.cluster.context().describe()
    }

    /// What all connections of this client have done so far.
    pub fn metrics(&self) -> ClientMetrics {
        let context = self.cluster.context();
        let elapsed = context.runtime.now() - context.built;
        let io_threads = context.io_threads.count() as u64;
        ClientMetrics { elapsed, io_threads, ..context.stats.lock().clone() }
    }
}

impl ClientBuilder {
    /// Checks the settings, and waits until a bootstrap server has described the cluster.
    ///
    /// It fails at once if no server speaks Kafka's protocol or one refuses us, and after the
    /// [bootstrap timeout](Self::bootstrap_timeout) if none can be reached. Dropping the future
    /// abandons the attempt. To start while Kafka is down, see
    /// [`connect_in_background`](Self::connect_in_background).
    pub async fn build(self) -> Result<Client> {
        let (context, properties) = self.into_parts()?;
        let cluster = Cluster::connect(Arc::new(context)).await?.reported_by(push::start);
        let probes = Pool::new(cluster.context().clone());
        Ok(Client { cluster, properties: Arc::new(properties), probes })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = &self.cluster.context().settings;
        f.debug_struct("Client")
            .field("client_id", &settings.client_id)
            .field("bootstrap_servers", &settings.bootstrap_servers)
            .finish_non_exhaustive()
    }
}
