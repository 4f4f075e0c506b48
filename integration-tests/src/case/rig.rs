//! The clusters that a case can run on.

use std::sync::{Arc, LazyLock};

use futures_util::{StreamExt, stream};
use ottla_testkit::{CaseFn, Fixture, Kafka, KafkaBuilder, MockCluster, Proxy};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use super::Case;
use crate::consuming::{Protocol, read};
use crate::{is_at_least, secs};

/// A cluster that faults can be injected into.
#[derive(Debug)]
pub enum Rig {
    /// The in-process cluster.
    Mock(MockCluster),
    /// Real Kafka behind the proxy.
    Real(Kafka, Proxy),
}

impl Rig {
    /// Starts real brokers on a runtime of their own, which no test can block or end.
    pub async fn real(kafka: KafkaBuilder) -> Arc<Self> {
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
        let (kafka, proxy) = RUNTIME.spawn(Proxy::start(kafka)).await.unwrap().unwrap();
        Arc::new(Self::Real(kafka, proxy))
    }
}

/// Where a test of [`on_both!`](crate::on_both) runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Brokers {
    /// Each case has three in-memory brokers, on a paused clock.
    InMemory,
    /// All cases share real ones, with Kafka's default timing for groups.
    Real,
}

impl Fixture for Brokers {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn in_process(case: CaseFn<Self>) {
        case(Self::InMemory).await;
    }

    #[tokio::main(flavor = "current_thread")]
    async fn on_kafka(case: CaseFn<Self>) {
        case(Self::Real).await;
    }
}

/// A function that takes a [`Case`] runs under each `transaction.version`. Its topic has two
/// partitions, and its client a short request timeout, for faults that must be waited out.
impl Fixture for Case {
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    async fn in_process(case: CaseFn<Self>) {
        Brokers::InMemory.under_each_transaction_version(case).await;
    }

    #[tokio::main(flavor = "current_thread")]
    async fn on_kafka(case: CaseFn<Self>) {
        Brokers::Real.under_each_transaction_version(case).await;
    }
}

impl Brokers {
    /// A case on three brokers, whose topic has that many partitions.
    pub async fn case(self, partitions: i32) -> Case {
        self.case_under(2, partitions).await
    }

    /// The first of two values in simulated time, and the second in real time.
    pub fn pick<T>(self, in_memory: T, real: T) -> T {
        if self == Self::InMemory { in_memory } else { real }
    }

    /// Runs a test for each input: in turn in simulated time, and all at once in real time.
    pub async fn each<T>(self, inputs: impl IntoIterator<Item = T>, test: impl AsyncFn(T)) {
        let limit = (self == Self::InMemory).then_some(1);
        stream::iter(inputs).for_each_concurrent(limit, |input| test(input)).await;
    }

    /// A case under this `transaction.version`. For version 1 there is one real broker. Kafka
    /// before 4.0 gives version 1 in place of 2.
    pub async fn case_under(self, transaction_version: i16, partitions: i32) -> Case {
        static SHARED: [OnceCell<Arc<Rig>>; 2] = [const { OnceCell::const_new() }; 2];
        let rig = match self {
            Self::InMemory => {
                let cluster = crate::mock_builder().transaction_version(transaction_version);
                Arc::new(Rig::Mock(cluster.brokers(3).in_memory().unwrap()))
            }
            Self::Real => {
                let shared = &SHARED[transaction_version as usize - 1];
                shared.get_or_init(|| start_shared(transaction_version)).await.clone()
            }
        };
        let is_old = matches!(&*rig, Rig::Real(kafka, _) if !is_at_least(kafka, [4, 0]));
        Case::new(rig, if is_old { 1 } else { transaction_version }, partitions).await
    }

    async fn under_each_transaction_version(self, test: CaseFn<Case>) {
        let run = async |version| {
            println!("transaction.version={version}");
            let case = self.case_under(version, 2).await;
            test(case.with_client(|client| client.request_timeout(secs(4))).await).await;
        };
        self.each([1, 2], run).await;
    }
}

async fn start_shared(transaction_version: i16) -> Arc<Rig> {
    let kafka = match transaction_version {
        // Older releases cannot be asked for a transaction version.
        1 => Kafka::builder().version("4.4.0").feature("transaction.version", 1),
        _ => Kafka::builder().brokers(3),
    };
    let kafka = kafka
        .config("group.min.session.timeout.ms", 6000)
        .config("group.consumer.heartbeat.interval.ms", 5000)
        .config("group.consumer.session.timeout.ms", 45_000)
        // A leader moves only when a test moves it.
        .config("broker.session.timeout.ms", 30_000)
        .config("auto.leader.rebalance.enable", false);
    let rig = Rig::real(kafka).await;
    // The first group and the first transaction create the coordinators' topics, which is slow.
    let first = Case::new(rig.clone(), transaction_version, 1).await;
    first.fill(0..1, 1).await;
    read(&mut first.member(Protocol::Eager).build().await.unwrap(), 1).await;
    first.transactional_producer().await;
    rig
}
