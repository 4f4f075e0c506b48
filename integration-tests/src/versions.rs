//! Older brokers: real ones through `OTTLA_KAFKA_VERSION`, and a stand-in for Kafka 2.1.

use std::sync::{Arc, LazyLock};

use ottla_testkit::{Api, Fault, Kafka, Proxy};
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use crate::{Case, Rig};

/// The newest version in Kafka 2.1 of each API key, from 0 on.
const NEWEST: [u8; 43] = [
    7, 10, 4, 7, 1, 0, 4, 1, 6, 5, 2, 3, 2, 2, 2, 2, 2, 1, 2, 3, 3, 1, 1, 2, 1, 1, 1, 0, 2, 1, 1,
    1, 2, 1, 1, 1, 0, 1, 1, 1, 1, 1, 1,
];

/// A case whose client is offered only the request versions of Kafka 2.1. Such cases share a broker.
pub async fn case_on_kafka_2_1() -> Case {
    static SHARED: OnceCell<Arc<Rig>> = OnceCell::const_new();
    let rig = SHARED.get_or_init(|| Rig::real(Kafka::builder())).await;
    let case = Case::new(rig.clone(), 1, 1).await;
    case.inject(capped(NEWEST));
    // The first client has already heard the true versions.
    case.with_client(|client| client).await
}

/// Whether tests can use the features of this major and minor release on the cluster.
pub fn is_at_least(kafka: &Kafka, least: [u32; 2]) -> bool {
    (if is_capped() { [2, 1] } else { release(&kafka.version()) }) >= least
}

/// The major and minor number of a version of Kafka.
pub fn release(version: &str) -> [u32; 2] {
    let mut parts = version.split('.').map(|part| part.parse().unwrap());
    [parts.next().unwrap(), parts.next().unwrap()]
}

/// The shared cluster. Under `OTTLA_REQUEST_VERSIONS=2.1` it is behind a proxy that caps versions.
pub(crate) async fn shared() -> &'static Kafka {
    // The proxy has to outlive the runtime of the test that starts it.
    static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
    static CAPPED: OnceCell<(Kafka, Proxy)> = OnceCell::const_new();
    if !is_capped() {
        return Kafka::shared().await.unwrap();
    }
    let start = || async {
        let started = RUNTIME.spawn(Proxy::start(Kafka::builder().brokers(3))).await;
        let (kafka, proxy) = started.unwrap().unwrap();
        // Tests leave the replication of their topics to the broker, which takes one version more.
        let mut newest = NEWEST;
        newest[Api::CreateTopics.key() as usize] += 1;
        proxy.inject(capped(newest)).unwrap();
        (kafka, proxy)
    };
    &CAPPED.get_or_init(start).await.0
}

/// For tests that only run Java code, which jars before 3.9 lack.
pub async fn with_recent_jars() -> &'static Kafka {
    static NEWEST: OnceCell<Kafka> = OnceCell::const_new();
    let shared = shared().await;
    if is_at_least(shared, [3, 9]) {
        return shared;
    }
    NEWEST.get_or_init(async || Kafka::builder().version("4.4.0").start().await.unwrap()).await
}

fn is_capped() -> bool {
    let asked = std::env::var("OTTLA_REQUEST_VERSIONS").unwrap_or_default();
    assert!(matches!(&*asked, "" | "2.1"), "OTTLA_REQUEST_VERSIONS can only be 2.1");
    !asked.is_empty()
}

fn capped(newest: [u8; 43]) -> Fault {
    // The size, the correlation id and the error code come before the list of APIs.
    const LIST: usize = 10;
    let rewrite = move |frame: &mut Vec<u8>| {
        if frame[LIST] != 0 {
            // A compact count, so version 3 or later: refuse it, with no hint of what to ask for.
            frame.splice(LIST - 2.., [0, 35, 0, 0, 0, 0]);
            frame[..4].copy_from_slice(&10_u32.to_be_bytes());
            return;
        }
        let count = usize::from(frame[LIST + 3]);
        for entry in frame[LIST + 4..].chunks_mut(6).take(count) {
            match newest.get(usize::from(entry[1])) {
                Some(&newest) => entry[5] = entry[5].min(newest),
                None => entry[0] = 0x7f,
            }
        }
    };
    Fault::rewrite_reply(rewrite).on(Api::ApiVersions)
}
