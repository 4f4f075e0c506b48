//! Reading a whole topic with our own consumer.

use ottla::Client;
use ottla::consumer::{ConsumerBuilder, ConsumerRecord, Event, IsolationLevel, OffsetReset};

use crate::{Sample, eventually};

/// Hands every record that the topic has now to `visit`.
pub async fn visit_to_end(
    consumer: ConsumerBuilder,
    topic: &str,
    mut visit: impl FnMut(ConsumerRecord<'_>),
) {
    let consumer = consumer.assign_topics([topic]).auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.stop_at_end(true).build().await.unwrap();
    loop {
        match consumer.poll().await.unwrap() {
            Event::Records(records) => records.iter().for_each(&mut visit),
            Event::End(_) => return consumer.close().await.unwrap(),
            _ => {}
        }
    }
}

/// Every record that the topic has now, by partition and then in the order that they came.
pub async fn read_to_end(consumer: ConsumerBuilder, topic: &str) -> Vec<Sample> {
    let mut samples = Vec::new();
    visit_to_end(consumer, topic, |record| samples.push(Sample::from(record))).await;
    samples.sort_by_key(|sample| sample.partition);
    samples
}

/// Waits until the topic has no open transaction. A commit is answered before its markers are
/// written.
pub async fn wait_until_stable(client: &Client, topic: &str) {
    let consumer = |level| client.consumer().isolation_level(level).assign_topics([topic]).build();
    let stable = consumer(IsolationLevel::ReadCommitted).await.unwrap();
    let all = consumer(IsolationLevel::ReadUncommitted).await.unwrap();
    let partitions = client.producer().build().await.unwrap().partition_count(topic).await.unwrap();
    for partition in (0..partitions).map(|index| (topic, index)) {
        eventually("the transactions end", async || {
            stable.watermarks(partition).await.unwrap() == all.watermarks(partition).await.unwrap()
        })
        .await;
    }
}

impl From<ConsumerRecord<'_>> for Sample {
    fn from(record: ConsumerRecord<'_>) -> Self {
        let headers = record.headers().map(|header| {
            (String::from_utf8(header.key().into()).unwrap(), header.value().map(Vec::from))
        });
        Self {
            partition: record.partition(),
            offset: record.offset(),
            timestamp: record.timestamp(),
            key: record.key().map(Vec::from),
            value: record.value().map(Vec::from),
            headers: headers.collect(),
        }
    }
}
