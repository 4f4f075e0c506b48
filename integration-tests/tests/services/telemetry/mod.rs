//! Client telemetry (KIP-714), against a scripted `receiver` in simulated time and on real Kafka.

#[cfg(feature = "long")]
mod kafka;
mod metrics;
mod otlp;
mod receiver;
mod rules;

use ottla::producer::Producer;
use ottla::{Client, Record};
use ottla_testkit::MockCluster;
use support::mock_builder;

use self::receiver::Receiver;

/// Three brokers with the topic `t`, which want the metrics with these prefixes every 10 s.
async fn subscribed(prefixes: &[&str]) -> (MockCluster, Receiver, Client) {
    let cluster = mock_builder().brokers(3).topic("t", 3).in_memory().unwrap();
    let receiver = Receiver::new(&cluster, prefixes);
    let client = cluster.client().connector(receiver.clone()).build().await.unwrap();
    (cluster, receiver, client)
}

async fn producer(client: &Client) -> Producer {
    client.producer().build().await.unwrap()
}

async fn write(producer: &Producer, count: usize) {
    for _ in 0..count {
        producer.send_and_wait(Record::to("t").partition(0).value("v")).await.unwrap();
    }
}
