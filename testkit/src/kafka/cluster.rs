//! The brokers as a group: starting them, and knowing when they are ready.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::{join_all, try_join_all};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::broker::Broker;
use super::host::Host;
use super::ports::Port;
use super::process::{CHORE_TIMEOUT, Process, Program};
use super::properties::Node;
use super::settings::Version;
use super::{KafkaBuilder, probe, zookeeper};
use crate::Error;

const READY_TIMEOUT: Duration = Duration::from_secs(180);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Cluster {
    pub(super) brokers: Vec<Broker>,
    pub(super) host: Arc<Host>,
    pub(super) for_benchmarks: bool,
    pub(super) version: Version,
    jdk_host: OnceCell<Arc<Host>>,
    zookeeper: Option<Process>,
    _ports: Vec<Port>,
}

impl Cluster {
    pub(super) async fn start(builder: KafkaBuilder) -> Result<Self, Error> {
        let version = Version::choose(builder.version.as_deref())?;
        if let (true, Some(name)) = (version.needs_zookeeper(), builder.features.keys().next()) {
            return Err(Error::new(format!("Kafka {version} has no feature {name:?} to set")));
        }
        let (mut nodes, mut ports) = (Vec::new(), Vec::new());
        for id in builder.broker_ids() {
            let claimed = [Port::claim()?, Port::claim()?, Port::claim()?];
            let [client, internal, controller] = claimed.each_ref().map(|port| port.address);
            let advertised = builder.advertised.get(&id).copied().unwrap_or(client);
            let mut added = Vec::new();
            for listener in &builder.listeners {
                let port = Port::claim()?;
                added.push((listener.name.clone(), port.address));
                ports.push(port);
            }
            nodes.push(Node { id, client, advertised, internal, controller, added });
            ports.extend(claimed);
        }
        let host = Host::choose(&builder, version, &nodes).await?;
        let zookeeper = match version.needs_zookeeper() {
            true => Some(zookeeper::start(&host, &nodes).await?),
            false => None,
        };

        // Sixteen bytes in base64, whose last digit holds only two bits.
        let id: String = (0..21).map(|_| fastrand::alphanumeric()).chain(['A']).collect();
        let formats = nodes
            .iter()
            .map(|node| Broker::format(node.clone(), &nodes, &id, &host, &builder, version));
        let cluster = Self {
            brokers: try_join_all(formats).await?,
            host,
            for_benchmarks: builder.for_benchmarks,
            version,
            jdk_host: OnceCell::new(),
            zookeeper,
            _ports: ports,
        };
        try_join_all(cluster.brokers.iter().map(Broker::launch)).await?;
        cluster.ready().await?;
        Ok(cluster)
    }

    pub(super) fn broker(&self, id: i32) -> Result<&Broker, Error> {
        self.brokers.iter().find(|broker| broker.node.id == id).ok_or_else(|| {
            Error::new(format!("there is no broker {id}: ids are 1 to {}", self.brokers.len()))
        })
    }

    pub(super) async fn stop(&self, id: i32) -> Result<(), Error> {
        let broker = self.broker(id)?;
        // Kafka would wait five minutes for a controller's leave to go.
        if self.has_quorum() { broker.stop().await } else { broker.kill().await }
    }

    pub(super) async fn resume(&self, id: i32) -> Result<(), Error> {
        self.broker(id)?.resume().await?;
        self.ready().await
    }

    pub(super) async fn restart(&self, id: i32) -> Result<(), Error> {
        self.stop(id).await?;
        self.broker(id)?.launch().await?;
        self.ready().await
    }

    /// A host that can compile Java: the brokers' own if it can, or else this machine.
    pub(super) async fn jdk_host(&self) -> Result<&Arc<Host>, Error> {
        const NEED: &str = "running Java source needs a JDK, and the brokers' Java has no compiler";
        let find = async {
            if has_compiler(&self.host).await? {
                return Ok(self.host.clone());
            }
            let local = Host::jvm(self.version, false).await.map_err(|e| e.context(NEED))?;
            match has_compiler(&local).await? {
                true => Ok(local),
                false => Err(Error::unavailable(format!("{NEED}: install a JDK"))),
            }
        };
        self.jdk_host.get_or_try_init(|| find).await
    }

    pub(super) async fn close(&self) {
        self.host.close().await;
        if let Some(host) = self.jdk_host.get() {
            host.close().await;
        }
        join_all(self.brokers.iter().map(Broker::ended)).await;
    }

    fn has_quorum(&self) -> bool {
        let running = self.brokers.iter().filter_map(Broker::running);
        running.count() > if self.zookeeper.is_some() { 0 } else { self.brokers.len() / 2 }
    }

    /// Waits until each running broker lists all running brokers, if they have a quorum.
    async fn ready(&self) -> Result<(), Error> {
        let deadline = Instant::now() + READY_TIMEOUT;
        while self.has_quorum() {
            let running: Vec<_> =
                self.brokers.iter().filter_map(|b| Some((&b.node, b.running()?))).collect();
            let mut processes = self.zookeeper.iter().chain(running.iter().map(|(_, it)| &**it));
            if let Some(crashed) = processes.find(|process| process.has_ended()) {
                return crashed.succeeded(&[]);
            }
            let mut lagging = None;
            for (node, process) in &running {
                let cause = match timeout(PROBE_TIMEOUT, probe::live_brokers(node.internal)).await {
                    Ok(Ok(ids)) if running.iter().all(|(n, _)| ids.contains(&n.id)) => continue,
                    Ok(Ok(ids)) => format!("it lists only the brokers {ids:?}"),
                    Ok(Err(error)) => error.to_string(),
                    Err(_) => "it does not answer".to_owned(),
                };
                lagging = Some((process, cause));
                break;
            }
            let Some((process, cause)) = lagging else { break };
            if Instant::now() > deadline {
                return Err(
                    process.error(&format!("is not ready after {READY_TIMEOUT:?}: {cause}"))
                );
            }
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }
}

async fn has_compiler(host: &Arc<Host>) -> Result<bool, Error> {
    let list = Program::new("`java --list-modules`", vec!["java".into(), "--list-modules".into()]);
    Ok(String::from_utf8_lossy(&list.output(host, CHORE_TIMEOUT).await?).contains("jdk.compiler"))
}
