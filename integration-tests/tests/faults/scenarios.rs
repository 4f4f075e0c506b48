//! The scenarios that real Kafka runs too, in simulated time.

macro_rules! under_both_transaction_versions {
    ($module:ident: $($name:ident)*) => {$(
        #[tokio::test(start_paused = true)]
        async fn $name() {
            for version in [1, 2] {
                println!("transaction.version={version}");
                let case = support::scenarios::Case::in_memory(version).await;
                support::scenarios::$module::$name(case).await;
            }
        }
    )*};
}

support::each_scenario!(idempotence, under_both_transaction_versions);
support::each_scenario!(transactions, under_both_transaction_versions);
