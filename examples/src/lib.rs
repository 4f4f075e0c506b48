//! What the examples share: a cluster to run against. A program of your own needs none of it, and
//! starts with `Client::connect("host:9092")`.

use ottla::admin::NewTopic;
use ottla::{Client, ClientBuilder, Record};
use ottla_testkit::{Kafka, MockCluster};

/// The result of an example's `main`.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// A cluster for one run of an example. Dropping it ends whatever was started.
#[derive(Debug)]
pub enum Cluster {
    /// The one that `KAFKA_BOOTSTRAP_SERVERS` names.
    Given(String),
    /// A real broker, started for this run.
    Local(Kafka),
    /// The stand-in for a machine that can run no real broker.
    InProcess(MockCluster),
}

impl Cluster {
    /// Takes the first kind of cluster that this machine can offer, and says which.
    pub async fn find_or_start() -> Result<Self> {
        let given = std::env::var("KAFKA_BOOTSTRAP_SERVERS").unwrap_or_default();
        if !given.trim().is_empty() {
            println!("Using the cluster at {}", given.escape_debug());
            return Ok(Self::Given(given));
        }
        println!("Starting a local Kafka (set KAFKA_BOOTSTRAP_SERVERS to use your own)...");
        match Kafka::builder().start().await {
            Ok(kafka) => {
                println!("Kafka {} is up at {}", kafka.version(), kafka.bootstrap_servers());
                Ok(Self::Local(kafka))
            }
            Err(error) if error.is_unavailable() => {
                println!("{error}");
                println!("Running on the in-process cluster instead, which is not real Kafka.");
                Ok(Self::InProcess(MockCluster::builder().listen().await?))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// The addresses to connect to.
    pub fn bootstrap_servers(&self) -> String {
        match self {
            Self::Given(servers) => servers.clone(),
            Self::Local(kafka) => kafka.bootstrap_servers(),
            Self::InProcess(cluster) => cluster.bootstrap_servers(),
        }
    }

    /// Default settings, pointed at this cluster.
    pub fn client(&self) -> ClientBuilder {
        Client::builder().bootstrap_servers(self.bootstrap_servers())
    }
}

/// A name for a topic, group or transactional id that no earlier run has used.
pub fn unique(name: &str) -> String {
    format!("ottla-{name}-{:08x}", fastrand::u32(..))
}

/// Creates a topic with a [`unique`] name, and returns the name.
pub async fn new_topic(client: &Client, name: &str, partitions: i32) -> Result<String> {
    let name = unique(name);
    client.admin().create_topic(NewTopic::new(&name).partitions(partitions)).await?;
    Ok(name)
}

/// Creates a topic that holds `count` orders of a hundred customers, and returns its name.
pub async fn new_orders(client: &Client, partitions: i32, count: usize) -> Result<String> {
    let topic = new_topic(client, "orders", partitions).await?;
    let producer = client.producer().build().await?;
    for n in 0..count {
        let order = Record::to(&topic).key(format!("customer-{}", n % 100));
        producer.send(order.value(format!("order {n}"))).await?;
    }
    producer.close().await?;
    Ok(topic)
}

/// The manual's programs compile.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/access.md")]
    struct Access;
    #[doc = include_str!("../../docs/admin.md")]
    struct Admin;
    #[doc = include_str!("../../docs/batches.md")]
    struct Batches;
    #[doc = include_str!("../../docs/blocking.md")]
    struct Blocking;
    #[doc = include_str!("../../docs/cluster.md")]
    struct Cluster;
    #[doc = include_str!("../../docs/concurrent-processing.md")]
    struct ConcurrentProcessing;
    #[doc = include_str!("../../docs/connections.md")]
    struct Connections;
    #[doc = include_str!("../../docs/consuming.md")]
    struct Consuming;
    #[doc = include_str!("../../docs/external-offsets.md")]
    struct ExternalOffsets;
    #[doc = include_str!("../../docs/local-kafka.md")]
    struct LocalKafka;
    #[doc = include_str!("../../docs/logins.md")]
    struct Logins;
    #[doc = include_str!("../../docs/observability.md")]
    struct Observability;
    #[doc = include_str!("../../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../../docs/producing.md")]
    struct Producing;
    #[doc = include_str!("../../docs/retries.md")]
    struct Retries;
    #[doc = include_str!("../../docs/schema-registry.md")]
    struct SchemaRegistry;
    #[doc = include_str!("../../docs/security.md")]
    struct Security;
    #[doc = include_str!("../../docs/serializers.md")]
    struct Serializers;
    #[doc = include_str!("../../docs/settings.md")]
    struct Settings;
    #[doc = include_str!("../../docs/share-groups.md")]
    struct ShareGroups;
    #[doc = include_str!("../../docs/tracing.md")]
    struct Tracing;
    #[doc = include_str!("../../docs/transactions.md")]
    struct Transactions;
}
