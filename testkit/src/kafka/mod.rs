//! Real Apache Kafka on loopback, in a container or as JVM processes.
//!
//! Both back ends are a [`host`]: a place that runs programs and that vanishes with this process.
//! Everything above it (brokers, signals, Java tools) is the same code for both.

#[cfg(feature = "unstable")]
mod apicurio;
mod background;
mod broker;
mod builder;
mod cluster;
mod host;
mod jars;
mod java;
mod listener;
mod ports;
mod probe;
mod process;
mod properties;
mod settings;
mod zookeeper;

use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};

#[cfg(feature = "unstable")]
pub use apicurio::Apicurio;
pub use builder::KafkaBuilder;
use cluster::Cluster;
pub use java::{JavaCommand, JavaProcess};
pub use listener::Listener;
pub use settings::Backend;

use crate::Error;

/// A running cluster of real Apache Kafka brokers, with ids from 1.
///
/// Dropping it ends the brokers and deletes their data. So does the end of this process, by any
/// signal. It is tied to no tokio runtime.
///
/// Each broker is also a KRaft controller, so a cluster of three elects leaders only while two
/// are running. Releases before 3.3.1 get one ZooKeeper server instead, which is never stopped.
///
/// ```no_run
/// # async fn example() -> Result<(), ottla_testkit::Error> {
/// let kafka = ottla_testkit::Kafka::builder().brokers(3).start().await?;
/// println!("connect to {}", kafka.bootstrap_servers());
/// kafka.kill(2).await?;
/// kafka.restart(2).await?;
/// # Ok(()) }
/// ```
pub struct Kafka {
    cluster: Arc<Cluster>,
}

impl Kafka {
    /// Describes a cluster, by default of one broker.
    pub fn builder() -> KafkaBuilder {
        KafkaBuilder::default()
    }

    /// The three-broker cluster that all tests of this process share, started on first use.
    ///
    /// Give each test its own topic and group names. A test that stops or pauses a broker needs a
    /// cluster of its own. If the start fails, every caller gets that error.
    pub async fn shared() -> Result<&'static Kafka, Error> {
        type Start = Shared<BoxFuture<'static, Result<&'static Kafka, Error>>>;
        static START: LazyLock<Start> = LazyLock::new(|| {
            let start = Kafka::builder().brokers(3).start();
            start.map(|kafka| Ok(&*Box::leak(Box::new(kafka?)))).boxed().shared()
        });
        START.clone().await
    }

    /// The addresses that the brokers advertise, joined by commas.
    pub fn bootstrap_servers(&self) -> String {
        let addresses = self.cluster.brokers.iter().map(|b| b.node.advertised.to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// The brokers' addresses on an added [`Listener`], joined by commas.
    ///
    /// # Panics
    ///
    /// If no listener has that name.
    #[track_caller]
    pub fn listener_servers(&self, name: &str) -> String {
        let added = self.cluster.brokers.iter().flat_map(|broker| &broker.node.added);
        let named = added.filter(|(listener, _)| listener.eq_ignore_ascii_case(name));
        let addresses: Vec<_> = named.map(|(_, address)| address.to_string()).collect();
        assert!(!addresses.is_empty(), "there is no listener {name:?}");
        addresses.join(",")
    }

    /// The ids of all brokers, running or not.
    pub fn broker_ids(&self) -> Vec<i32> {
        self.cluster.brokers.iter().map(|broker| broker.node.id).collect()
    }

    /// Where a broker listens for clients, whatever it advertises. A restart keeps the address.
    ///
    /// # Panics
    ///
    /// If `id` is not one of [`broker_ids`](Self::broker_ids).
    #[track_caller]
    pub fn address(&self, id: i32) -> SocketAddr {
        match self.cluster.broker(id) {
            Ok(broker) => broker.node.client,
            Err(error) => panic!("{error}"),
        }
    }

    /// The release of Kafka, such as `4.4.0`.
    pub fn version(&self) -> String {
        self.cluster.version.to_string()
    }

    /// The back end that runs this cluster.
    pub fn backend(&self) -> Backend {
        self.cluster.host.backend()
    }

    /// Shuts a broker down gracefully, so that it hands its partitions over, and waits for its end.
    ///
    /// Without a controller quorum nothing can be handed over, and the broker is killed.
    pub async fn stop(&self, id: i32) -> Result<(), Error> {
        self.control(|cluster| async move { cluster.stop(id).await }).await
    }

    /// Ends a broker with `SIGKILL`. The others notice when its session runs out, in a few seconds.
    pub async fn kill(&self, id: i32) -> Result<(), Error> {
        self.control(|cluster| async move { cluster.broker(id)?.kill().await }).await
    }

    /// Freezes a broker with `SIGSTOP`. Its sockets stay open and nothing on them is answered.
    pub async fn pause(&self, id: i32) -> Result<(), Error> {
        self.control(|cluster| async move { cluster.broker(id)?.pause().await }).await
    }

    /// Lets a paused broker go on, and waits for it as [`restart`](Self::restart) does.
    pub async fn resume(&self, id: i32) -> Result<(), Error> {
        self.control(|cluster| async move { cluster.resume(id).await }).await
    }

    /// Starts a broker again on its old address and data, after a [`stop`](Self::stop) if it is up.
    ///
    /// Returns when all running brokers list each other. Its replicas may still be catching up.
    /// While too few brokers run for a quorum, it returns at once, and the call that restores the
    /// quorum waits for them all.
    pub async fn restart(&self, id: i32) -> Result<(), Error> {
        self.control(|cluster| async move { cluster.restart(id).await }).await
    }

    /// A command that runs a main class on Kafka's class path, such as one of Kafka's tools.
    pub fn java(&self, main_class: impl Into<String>) -> JavaCommand {
        JavaCommand::new(self.cluster.clone(), main_class.into())
    }

    /// A command that compiles and runs a one-file Java program on Kafka's class path.
    ///
    /// This needs a JDK. The official image has none, so with it the program runs on this
    /// machine, which then needs a JDK and Maven.
    pub fn java_source(
        &self,
        file_name: impl Into<String>,
        source: impl Into<String>,
    ) -> JavaCommand {
        JavaCommand::from_source(self.cluster.clone(), file_name.into(), source.into())
    }

    /// Runs to its end even if the caller stops waiting, so that no broker is left half changed.
    async fn control<F>(&self, action: impl FnOnce(Arc<Cluster>) -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Error>> + Send + 'static,
    {
        background::joined(background::spawn(action(self.cluster.clone())).await)
    }
}

impl Drop for Kafka {
    fn drop(&mut self) {
        let cluster = self.cluster.clone();
        background::block_on(async move { cluster.close().await });
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka")
            .field("backend", &self.backend())
            .field("bootstrap_servers", &self.bootstrap_servers())
            .finish_non_exhaustive()
    }
}
