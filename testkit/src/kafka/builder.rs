use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::cluster::Cluster;
use super::settings::{Backend, Version};
use super::{Kafka, Listener, background, jars};
use crate::Error;

/// Describes a cluster of real brokers. [`Kafka::builder`] makes one.
#[derive(Clone)]
#[must_use]
pub struct KafkaBuilder {
    pub(crate) brokers: usize,
    pub(super) version: Option<String>,
    pub(super) backend: Option<Backend>,
    pub(super) config: BTreeMap<String, String>,
    pub(super) system_properties: BTreeMap<String, String>,
    pub(super) features: BTreeMap<String, i16>,
    pub(super) advertised: BTreeMap<i32, SocketAddr>,
    pub(super) racks: BTreeMap<i32, String>,
    pub(super) listeners: Vec<Listener>,
    /// Passwords by name.
    pub(super) users: BTreeMap<String, String>,
    pub(super) for_benchmarks: bool,
}

impl Default for KafkaBuilder {
    fn default() -> Self {
        Self {
            brokers: 1,
            version: None,
            backend: None,
            config: BTreeMap::new(),
            system_properties: BTreeMap::new(),
            features: BTreeMap::new(),
            advertised: BTreeMap::new(),
            racks: BTreeMap::new(),
            listeners: Vec::new(),
            users: BTreeMap::new(),
            for_benchmarks: false,
        }
    }
}

impl KafkaBuilder {
    /// The number of brokers: 1, the default, or 3 to 9. A partition has up to three replicas.
    pub fn brokers(mut self, count: usize) -> Self {
        self.brokers = count;
        self
    }

    /// The release of Kafka, from 2.8.0 on. The default is `OTTLA_KAFKA_VERSION`, or else 4.4.0.
    pub fn version(mut self, version: impl Into<String>) -> Self {
        self.version = Some(version.into());
        self
    }

    /// What runs the brokers. The default is `OTTLA_KAFKA_BACKEND`, or else containers when an
    /// engine answers and the JVM when none does.
    pub fn backend(mut self, backend: Backend) -> Self {
        self.backend = Some(backend);
        self
    }

    /// Sets a property on every broker, over testkit's own defaults.
    pub fn config(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.config.insert(key.into(), value.to_string());
        self
    }

    /// Sets a system property of every broker's JVM, such as `java.security.krb5.conf`. Only on the
    /// [JVM back end](Backend::Jvm) can it name a file of this machine.
    pub fn system_property(mut self, key: impl Into<String>, value: impl ToString) -> Self {
        self.system_properties.insert(key.into(), value.to_string());
        self
    }

    /// Puts a broker in a rack. Give one to every broker, or to none.
    #[doc(alias = "broker.rack")]
    pub fn rack(mut self, broker_id: i32, rack: impl Into<String>) -> Self {
        self.racks.insert(broker_id, rack.into());
        self
    }

    /// Formats the storage with a feature at this level, such as `transaction.version` at 1.
    pub fn feature(mut self, name: impl Into<String>, level: i16) -> Self {
        self.features.insert(name.into(), level);
        self
    }

    /// Tells clients to reach a broker at this address, where a proxy listens.
    ///
    /// The proxy's target is [`Kafka::address`]. Brokers reach each other on another listener, so
    /// the proxy sees clients alone and need not be running during the start.
    pub fn advertise(mut self, broker_id: i32, address: SocketAddr) -> Self {
        self.advertised.insert(broker_id, address);
        self
    }

    /// Adds a listener, in place of any with the same name. The plaintext one stays.
    pub fn listener(mut self, listener: Listener) -> Self {
        self.listeners.retain(|other| other.name != listener.name);
        self.listeners.push(listener);
        self
    }

    /// Adds a user for PLAIN and both kinds of SCRAM. It needs Kafka 3.5, whose formatter takes no
    /// comma in a name or password.
    pub fn user(mut self, name: impl Into<String>, password: impl Into<String>) -> Self {
        self.users.insert(name.into(), password.into());
        self
    }

    /// Trades a quick start for fast brokers: the full JIT, a larger heap, logs in `/dev/shm` where
    /// there is one, and no network relay.
    pub fn for_benchmarks(mut self) -> Self {
        self.for_benchmarks = true;
        self
    }

    /// Starts the cluster and waits until every broker lists all of them.
    ///
    /// The first use of a version downloads it. Dropping the future ends what it has started.
    pub async fn start(self) -> Result<Kafka, Error> {
        if !matches!(self.brokers, 1 | 3..=9) {
            return Err(Error::new(format!(
                "a cluster has 1 or 3 to 9 brokers, not {}",
                self.brokers
            )));
        }
        if let Some(id) = self.advertised.keys().find(|id| !self.broker_ids().contains(id)) {
            let last = self.brokers;
            return Err(Error::new(format!("cannot advertise broker {id}: ids are 1 to {last}")));
        }
        if !self.racks.is_empty() && !self.racks.keys().copied().eq(self.broker_ids()) {
            let last = self.brokers;
            return Err(Error::new(format!("give a rack to each of the brokers 1 to {last}")));
        }
        self.listeners.iter().try_for_each(Listener::check)?;
        let cluster = background::run(Cluster::start(self)).await?;
        Ok(Kafka { cluster: Arc::new(cluster) })
    }

    /// The jars of the chosen version on this machine, downloaded with Maven if need be.
    pub async fn jars(self) -> Result<Vec<PathBuf>, Error> {
        let version = Version::choose(self.version.as_deref())?;
        background::run(async move { jars::list(&jars::fetch(version).await?) }).await
    }

    pub(super) fn broker_ids(&self) -> std::ops::RangeInclusive<i32> {
        1..=self.brokers as i32
    }
}

// The values of properties may be passwords.
impl fmt::Debug for KafkaBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaBuilder")
            .field("brokers", &self.brokers)
            .field("version", &self.version)
            .field("backend", &self.backend)
            .field("config", &self.config.keys())
            .finish_non_exhaustive()
    }
}
