//! Naming the brokers and partitions that a command waits for in vain.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::Client;
use ottla::admin::Admin;

use crate::output::note;
use crate::text::{MOST_NAMED, join};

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

/// Warns once of the partitions that have no leader, in these topics or in all. A broker that was
/// down before the command began is not in the metadata, so [`watch`] cannot name it.
pub(crate) fn name_leaderless(admin: &Admin, topics: Option<Vec<String>>) {
    let admin = admin.clone();
    tokio::spawn(async move {
        tokio::time::sleep(FIRST_LOOK).await;
        let topics = match topics {
            Some(names) => admin.describe_topics(names).await.into_iter().flatten().collect(),
            None => admin.list_topics().await.unwrap_or_default(),
        };
        let mut names = Vec::from_iter(topics.iter().flat_map(|topic| {
            let offline = topic.partitions().iter().filter(|it| it.leader().is_none());
            offline.map(|it| format!("{}-{}", topic.name(), it.partition()))
        }));
        if let Some(more @ 1..) = names.len().checked_sub(MOST_NAMED) {
            names.splice(MOST_NAMED.., [format!("and {more} more")]);
        }
        if !names.is_empty() {
            let names = join(names, ", ");
            note(format_args!(
                "warning: there is no leader of {names}; `ottla topics describe` shows the brokers"
            ));
        }
    });
}
