//! Brokers that differ: other servers that speak Kafka's protocol, old logs, and refusals.

mod bad_records;
mod formats;
#[cfg(feature = "long")]
mod imitations;
mod quirks;
mod refusals;

use std::sync::Arc;

use ottla_testkit::{Kafka, Listener};
use support::{Case, Rig};
use tokio::sync::OnceCell;

/// One real broker that checks ACLs. On its listener `login`, the user `guest` starts with none.
async fn newest() -> (&'static Kafka, Case) {
    static SHARED: OnceCell<Arc<Rig>> = OnceCell::const_new();
    let start = || {
        let authorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
        let kafka = Kafka::builder().version("4.4.0").listener(Listener::new("login").sasl());
        let kafka = kafka.user("guest", "secret").config("authorizer.class.name", authorizer);
        Rig::real(kafka.config("super.users", "User:ANONYMOUS"))
    };
    let rig = SHARED.get_or_init(start).await;
    let Rig::Real(kafka, _) = &**rig else { unreachable!() };
    (kafka, Case::new(rig.clone(), 2, 1).await)
}

/// One real broker that still writes the old message formats.
#[cfg(feature = "long")]
async fn on_kafka_2_8() -> Case {
    static SHARED: OnceCell<Arc<Rig>> = OnceCell::const_new();
    let rig = SHARED.get_or_init(|| Rig::real(Kafka::builder().version("2.8.2"))).await;
    Case::new(rig.clone(), 1, 1).await
}
