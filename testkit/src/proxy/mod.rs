//! The fault proxy for real brokers.

mod upstream;

use std::{
    collections::BTreeMap,
    fmt,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use upstream::{BrokerConnection, Targets};

use crate::{
    Api, Error, Fault, InjectedFault, Kafka, KafkaBuilder, LoggedRequest,
    fault::{
        Admission, Rig, link,
        tasks::{Job, Tasks, lock},
    },
};

/// A proxy in front of real brokers that understands Kafka's frames and injects [`Fault`]s.
///
/// Clients connect to the addresses that brokers advertise, so the proxy must be the advertised
/// listener, or they go round it. [`Proxy::start`] arranges that. It cannot read TLS. Dropping it
/// closes its ports and connections.
///
/// ```no_run
/// use ottla_testkit::{Api, Fault, Kafka, Proxy};
///
/// # async fn test() -> Result<(), ottla_testkit::Error> {
/// let (kafka, proxy) = Proxy::start(Kafka::builder().brokers(3)).await?;
/// let lost = proxy.inject(Fault::drop_reply().on(Api::Produce).times(1))?;
/// // Run a client against `proxy.bootstrap_servers()`.
/// lost.fired().await;
/// # Ok(()) }
/// ```
pub struct Proxy {
    rig: Arc<Rig>,
    tasks: Arc<Tasks>,
    addresses: BTreeMap<i32, SocketAddr>,
    targets: Targets,
}

impl Proxy {
    /// Starts Kafka with a proxy as every broker's advertised listener.
    pub async fn start(mut kafka: KafkaBuilder) -> Result<(Kafka, Self), Error> {
        let proxy = Self::bind(kafka.brokers).await?;
        for (id, address) in &proxy.addresses {
            kafka = kafka.advertise(*id, *address);
        }
        let kafka = kafka.start().await?;
        for id in kafka.broker_ids() {
            proxy.forward(id, kafka.address(id))?;
        }
        Ok((kafka, proxy))
    }

    /// Takes a loopback port for each of the brokers 1 to `brokers`, which need not be running yet.
    /// A port closes every connection until [`forward`](Self::forward) gives it a broker.
    pub async fn bind(brokers: usize) -> Result<Self, Error> {
        let (rig, tasks) = (Rig::new(0), Arc::new(Tasks::new()?));
        let mut proxy =
            Self { rig, tasks, addresses: BTreeMap::new(), targets: Arc::new(Mutex::default()) };
        for id in (1..).take(brokers) {
            let (rig, tasks, targets) =
                (proxy.rig.clone(), proxy.tasks.clone(), proxy.targets.clone());
            let address = proxy.tasks.listen(id, move |socket| {
                let Some(target) = lock(&targets).get(&id).copied() else { return };
                match rig.admit(id) {
                    Admission::Accept => {
                        tasks.spawn(
                            Job::Connection(id),
                            link::serve(rig.clone(), id, socket, BrokerConnection::new(target)),
                        );
                    }
                    Admission::Stall => tasks.spawn(Job::Connection(id), link::ignore(socket)),
                    Admission::Refuse => {}
                }
            })?;
            proxy.addresses.insert(id, address);
        }
        Ok(proxy)
    }

    /// Sends new connections for a broker on to the address where it really listens.
    pub fn forward(&self, broker: i32, to: SocketAddr) -> Result<(), Error> {
        self.check(broker)?;
        lock(&self.targets).insert(broker, to);
        Ok(())
    }

    /// The address that a broker should advertise, if the proxy has a port for it.
    pub fn address(&self, broker: i32) -> Option<SocketAddr> {
        self.addresses.get(&broker).copied()
    }

    /// The proxy's addresses, joined by commas.
    pub fn bootstrap_servers(&self) -> String {
        self.addresses.values().map(SocketAddr::to_string).collect::<Vec<_>>().join(",")
    }

    /// Puts a fault in force. One that only the in-process cluster can act out is an error.
    pub fn inject(&self, fault: Fault) -> Result<InjectedFault, Error> {
        if fault.needs_cluster() {
            let why = "errors, omissions, throttling and faults for one topic need a MockCluster";
            return Err(Error::new(format!("the proxy cannot change a broker's answers: {why}")));
        }
        Ok(self.rig.inject(fault))
    }

    /// Removes every fault, and releases whatever they hold.
    pub fn clear_faults(&self) {
        self.rig.clear();
    }

    /// Closes the connections to a broker.
    pub fn disconnect(&self, broker: i32) -> Result<(), Error> {
        self.check(broker).map(|()| self.tasks.abort(Job::Connection(broker)))
    }

    /// The latest 100,000 requests, in the order that they arrived.
    pub fn requests(&self) -> Vec<LoggedRequest> {
        self.rig.requests()
    }

    /// How many requests of a kind have arrived for all brokers.
    pub fn request_count(&self, api: Api) -> u64 {
        self.rig.request_count(api, None)
    }

    /// How many requests of a kind have arrived for one broker.
    pub fn request_count_at(&self, broker: i32, api: Api) -> u64 {
        self.rig.request_count(api, Some(broker))
    }

    /// How many connections from clients neither side has closed.
    pub fn open_connections(&self) -> usize {
        self.rig.open_connections()
    }

    fn check(&self, broker: i32) -> Result<(), Error> {
        self.address(broker)
            .map(drop)
            .ok_or_else(|| Error::new(format!("the proxy has no port for broker {broker}")))
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.tasks.shut_down();
    }
}

impl fmt::Debug for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Proxy").field("addresses", &self.addresses).finish_non_exhaustive()
    }
}
