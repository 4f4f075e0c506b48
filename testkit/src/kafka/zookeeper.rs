//! ZooKeeper, for the releases of Kafka whose KRaft is missing or not ready. Their jars include it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::host::Host;
use super::process::{CHORE_TIMEOUT, Process, Program};
use super::properties::Node;
use crate::Error;

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
/// A broker fails to start while the session of its killed predecessor still holds its id.
pub(super) const SESSION_END: Duration = SESSION_TIMEOUT.saturating_add(Duration::from_secs(2));

const ONLY_FOR_KRAFT: [&str; 4] =
    ["process.roles", "node.id", "controller.listener.names", "controller.quorum.voters"];

/// Starts one server, on the port that the first broker's controller would have had.
pub(super) async fn start(host: &Arc<Host>, nodes: &[Node]) -> Result<Process, Error> {
    let address = nodes[0].controller;
    let settings = format!(
        "dataDir={}/zookeeper\nclientPortAddress={}\nclientPort={}\ntickTime=500\n\
         maxSessionTimeout=600000\nadmin.enableServer=false\nforceSync=no\npreAllocSize=1024\n",
        host.data_dir(),
        address.ip(),
        address.port(),
    );
    let file = "zookeeper.properties";
    Program::write_file(file, settings.into()).output(host, CHORE_TIMEOUT).await?;
    let mut argv = host.java(false);
    argv.extend(["org.apache.zookeeper.server.ZooKeeperServerMain", file].map(String::from));
    let (server, _stdout) = Program::new("ZooKeeper", argv).spawn(host).await?;
    Ok(server)
}

/// Turns the properties of a KRaft broker into those of one that uses ZooKeeper.
pub(super) fn adapt(properties: &mut BTreeMap<String, String>, node: &Node, all: &[Node]) {
    properties.retain(|key, _| !ONLY_FOR_KRAFT.contains(&key.as_str()));
    if let Some(listeners) = properties.get_mut("listeners") {
        *listeners = listeners.replace(&format!(",CONTROLLER://{}", node.controller), "");
    }
    let own = [
        ("broker.id", node.id.to_string()),
        ("zookeeper.connect", all[0].controller.to_string()),
        ("zookeeper.session.timeout.ms", SESSION_TIMEOUT.as_millis().to_string()),
        // Brokers start at the same time as ZooKeeper.
        ("zookeeper.connection.timeout.ms", "120000".to_owned()),
    ];
    properties.extend(own.map(|(key, value)| (key.to_owned(), value)));
}
