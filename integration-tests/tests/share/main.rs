//! The share consumer, on the in-process cluster and mostly in simulated time. `kafka` always runs on
//! real brokers, and under the feature `long` so do the tests named `on_kafka`.

mod acknowledging;
#[cfg(feature = "long")]
mod chaos;
mod contents;
mod handlers;
mod joining;
mod kafka;
mod limits;
mod locks;
mod outages;
mod pace;
mod polling;
mod settings;
mod waiting;

use std::ops::{Range, RangeInclusive};

use futures_util::StreamExt;
use ottla::admin::{ConfigChange, ConfigResource};
use ottla::share::{LockedRecord, ShareConsumer, ShareConsumerBuilder, ShareRecords, ShareStream};
use ottla::{Client, Error};
use ottla_testkit::ShareState;
use support::{Brokers, Case, secs};
use tokio::time::timeout;

/// Records, each as its offset and its delivery count.
type Deliveries = Vec<(i64, u16)>;

const LOCK: &str = "share.record.lock.duration.ms";

/// A topic of one partition with one batch of `count` records, and a group that starts before them.
async fn queue(brokers: Brokers, count: usize) -> Case {
    queue_with(brokers, count, &[]).await
}

/// The same, with these configs of the group.
async fn queue_with(brokers: Brokers, count: usize, configs: &[(&str, &str)]) -> Case {
    let case = brokers.case(1).await;
    configure(&case, configs).await;
    case.fill(0..1, count).await;
    case
}

/// Has the group start at the beginning, and sets these too.
async fn configure(case: &Case, configs: &[(&str, &str)]) {
    let change = ConfigChange::new(ConfigResource::group(case.name));
    let change = change.set("share.auto.offset.reset", "earliest");
    let change = configs.iter().fold(change, |change, (key, value)| change.set(*key, *value));
    case.admin().alter_configs([change]).await.remove(0).unwrap();
}

/// A member with default settings.
fn member(case: &Case) -> ShareConsumerBuilder {
    member_on(&case.client, case)
}

fn member_on(client: &Client, case: &Case) -> ShareConsumerBuilder {
    client.share_consumer().group(case.name).subscribe([case.name])
}

/// A member that takes a whole small batch with its first fetch.
fn greedy(case: &Case) -> ShareConsumerBuilder {
    member(case).min_held_records(100)
}

async fn built(builder: ShareConsumerBuilder) -> ShareConsumer {
    builder.build().await.unwrap()
}

async fn poll(consumer: &mut ShareConsumer) -> ShareRecords {
    timeout(secs(120), consumer.poll()).await.expect("no record came").unwrap()
}

async fn poll_error(consumer: &mut ShareConsumer) -> Error {
    timeout(secs(120), consumer.poll()).await.expect("no error came").unwrap_err()
}

async fn next(stream: &mut ShareStream) -> LockedRecord {
    timeout(secs(120), stream.next()).await.expect("no record came").unwrap().unwrap()
}

fn listed(records: &ShareRecords) -> Deliveries {
    records.iter().map(|it| (it.offset(), it.delivery_count())).collect()
}

/// Accepts records until there were `count`, and gives them in order.
async fn accept(consumer: &mut ShareConsumer, count: usize) -> Deliveries {
    let mut all = Vec::new();
    while all.len() < count {
        let records = poll(consumer).await;
        all.extend(listed(&records));
        records.commit().await.unwrap();
    }
    all.sort();
    all
}

/// The delivery count of a record that was locked when a group's only connection to its leader broke.
/// Kafka then unloads the partition, and may load it again before the first delivery is stored.
fn counts_after_a_cut(brokers: Brokers) -> RangeInclusive<u16> {
    if matches!(brokers, Brokers::InMemory) { 2..=2 } else { 1..=2 }
}

fn nth_time(delivery: u16, offsets: Range<i64>) -> Deliveries {
    offsets.map(|offset| (offset, delivery)).collect()
}

/// The offsets that a new member gets at once: those that come before a record that is written now.
async fn left_over(case: &Case) -> Vec<i64> {
    case.append(case.name, 0..1, &["last"]).await;
    let late = member_on(&case.client_called("late").await, case);
    let (mut stream, mut offsets) = (built(late).await.into_stream(), Vec::new());
    loop {
        let record = next(&mut stream).await;
        if record.value() == Some(b"last") {
            return offsets;
        }
        offsets.push(record.offset());
        record.accept();
    }
}

/// What the in-process cluster knows of each record: its state and its delivery count.
fn states(case: &Case) -> Vec<(ShareState, i16)> {
    let records = case.mock().share_records(case.name, case.name, 0).unwrap();
    records.iter().map(|it| (it.state(), it.delivery_count())).collect()
}
