//! The scenarios that real Kafka runs too, in simulated time.

use support::Brokers;
use support::scenarios::{PARTITIONS, impatient};

macro_rules! under_both_transaction_versions {
    ($module:ident: $($name:ident)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            for version in [1, 2] {
                println!("transaction.version={version}");
                let case = Brokers::InMemory.case_under(version, PARTITIONS).await;
                support::scenarios::$module::$name(impatient(case).await).await;
            }
        }
    )*};
}

support::each_scenario!(idempotence, under_both_transaction_versions);
support::each_scenario!(transactions, under_both_transaction_versions);
