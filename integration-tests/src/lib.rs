//! What the test binaries share.

mod case;
pub mod consuming;
pub mod crowd;
pub mod flow;
mod frames;
pub mod java;
mod log;
pub mod raw;
mod reading;
mod sample;
pub mod versions;

use std::ops::Range;
use std::time::Duration;

pub use case::{Brokers, Case, Rig};
pub use frames::{forward, offer, read_frame, relay, write_frame};
pub use log::Log;
use ottla::admin::NewTopic;
use ottla::{Client, Error, ErrorKind};
use ottla_codec::ResponseError;
pub use ottla_testkit::on_both;
use ottla_testkit::{Fault, Kafka, MockCluster, MockClusterBuilder};
pub use reading::{read_to_end, visit_to_end, wait_until_stable};
pub use sample::{CODECS, Sample, assert_same, varied_keys, write_samples};
pub use versions::{is_at_least, release};

/// That many milliseconds.
pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// That many seconds.
pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// The time as a record's timestamp. Retention removes records with a much older one.
pub fn now_millis() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

/// These numbers as text.
pub fn numbers(range: Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// A name for a topic, group or transactional id that no other test has.
pub fn unique(name: &str) -> String {
    format!("{name}-{:08x}", fastrand::u32(..))
}

/// The real three-broker cluster that a test binary shares, and a new client of it.
pub async fn shared_kafka() -> (&'static Kafka, Client) {
    let kafka = versions::shared().await;
    (kafka, Client::connect(kafka.bootstrap_servers()).await.unwrap())
}

/// Creates a topic with a unique name and the cluster's default replication, and returns the name.
pub async fn new_topic(client: &Client, partitions: i32) -> String {
    let name = unique("topic");
    client.admin().create_topic(NewTopic::new(&name).partitions(partitions)).await.unwrap();
    name
}

/// An in-process cluster that fails its test if an injected fault never fires.
pub fn mock_builder() -> MockClusterBuilder {
    MockCluster::builder().expect_faults_to_fire()
}

/// Three in-memory brokers with the topic `t`, and a client of them. Use it on a paused clock.
pub async fn mock(partitions: i32) -> (MockCluster, Client) {
    let cluster = mock_builder().brokers(3).topic("t", partitions).in_memory().unwrap();
    let client = cluster.client().build().await.unwrap();
    (cluster, client)
}

/// The values that a `read_committed` consumer would get from a partition, as text.
pub fn values(cluster: &MockCluster, topic: &str, partition: i32) -> Vec<String> {
    let records = cluster.committed_records(topic, partition).unwrap();
    records.iter().map(|r| String::from_utf8_lossy(r.value().unwrap_or_default()).into()).collect()
}

/// A fault that answers with this error, and does not apply the request.
pub fn refuse(error: ResponseError) -> Fault {
    Fault::error(error.code())
}

/// A fault that applies the request, and answers with this error.
pub fn apply_and_refuse(error: ResponseError) -> Fault {
    Fault::error_after_applying(error.code())
}

/// Checks an error's kind, and that its text has each of `words`.
#[track_caller]
pub fn assert_error(error: &Error, kind: ErrorKind, words: &[&str]) {
    assert_eq!(error.kind(), kind, "{error}");
    let text = error.to_string();
    words.iter().for_each(|word| assert!(text.contains(word), "no {word:?} in: {text}"));
}

/// Waits until `condition` holds, and panics with `what` after two minutes on tokio's clock.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + secs(120);
    while !condition().await {
        assert!(tokio::time::Instant::now() < deadline, "never happened: {what}");
        tokio::time::sleep(ms(20)).await;
    }
}
