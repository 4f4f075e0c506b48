//! Raw requests whose answers must be the same from the in-process cluster and from Apache Kafka.

mod classic_groups;
mod consumer_groups;
mod fetch;
mod metadata;
pub(crate) mod offsets;
mod produce;
mod topic_ids;
pub(crate) mod transactions;

pub(crate) use classic_groups::Member;
pub(crate) use consumer_groups::Consumer;

/// Makes two tests of each scenario.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {
        mod in_process {
            $(#[tokio::test(start_paused = true)]
            async fn $name() {
                let cluster = ottla_testkit::MockCluster::builder().brokers(3).in_memory().unwrap();
                super::$name(&crate::wire::Target::in_memory(&cluster)).await;
            })*
        }

        mod real_kafka {
            $(#[tokio::test]
            async fn $name() {
                let kafka = ottla_testkit::Kafka::shared().await.unwrap();
                super::$name(&crate::wire::Target::tcp(kafka.bootstrap_servers())).await;
            })*
        }
    };
}
use on_both;
