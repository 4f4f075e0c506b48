//! The fault scenarios, on a real broker behind the proxy.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::join_all;
use ottla_testkit::{Kafka, KafkaBuilder, Proxy};
use support::scenarios::{PARTITIONS, impatient};
use support::{Case, Rig};

/// They spend their time waiting for timeouts, so all run at once.
async fn run_all(kafka: KafkaBuilder, transaction_version: i16) {
    let (kafka, proxy) = Proxy::start(kafka).await.unwrap();
    let transaction_version =
        if support::is_at_least(&kafka, [4, 0]) { transaction_version } else { 1 };
    let rig = Arc::new(Rig::Real(kafka, proxy));
    let new_case =
        async || impatient(Case::new(rig.clone(), transaction_version, PARTITIONS).await).await;
    // The first transaction creates the coordinator's topic, which is slower than any timeout here.
    let first = new_case().await;
    support::scenarios::transactions::only_committed_records_are_read(first).await;

    let mut running = Vec::new();
    macro_rules! start {
        ($module:ident: $($name:ident)*) => {$(
            let case = new_case().await;
            let ended = AssertUnwindSafe(support::scenarios::$module::$name(case)).catch_unwind();
            running.push(ended.map(|ended| ended.err().map(|_| stringify!($name))).boxed_local());
        )*};
    }
    support::each_scenario!(idempotence, start);
    support::each_scenario!(transactions, start);
    let failed = Vec::from_iter(join_all(running).await.into_iter().flatten());
    assert!(failed.is_empty(), "{failed:#?}");
}

#[tokio::test]
async fn under_the_default_transaction_version() {
    run_all(Kafka::builder(), 2).await;
}

#[tokio::test]
async fn under_transaction_version_1() {
    run_all(Kafka::builder().version("4.4.0").feature("transaction.version", 1), 1).await;
}
