//! Naming the brokers that a command waits for in vain.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::Client;

/// Most commands have ended by then, and are spared a connection to every broker.
const FIRST_LOOK: Duration = Duration::from_secs(2);
/// For a handshake with a broker that is far away or busy.
const PATIENCE: Duration = Duration::from_secs(4);

/// Reports each broker once for each time that it cannot be reached, until the process ends.
pub(crate) fn watch(client: Client, report: impl Fn(String) + Send + 'static) {
    tokio::spawn(async move {
        let (mut reported, mut faults_seen) = (BTreeSet::<String>::new(), None);
        loop {
            tokio::time::sleep(FIRST_LOOK).await;
            let metrics = client.metrics();
            let faults = Some(metrics.failed_dials() + metrics.connections_lost());
            // A broker comes back without any count changing.
            if std::mem::replace(&mut faults_seen, faults) == faults && reported.is_empty() {
                continue;
            }
            let health = client.health_within(PATIENCE).await;
            reported.retain(|address| health.brokers().iter().any(|it| it.address() == *address));
            for broker in health.brokers() {
                match broker.last_error().filter(|_| !broker.is_reachable()) {
                    None => drop(reported.remove(&broker.address())),
                    Some(error) if reported.insert(broker.address()) => {
                        report(format!("warning: {error}; `ottla check` says what to change"));
                    }
                    Some(_) => {}
                }
            }
        }
    });
}
