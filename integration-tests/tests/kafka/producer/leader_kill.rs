//! A million idempotent sends, with a leader killed among them.

use ottla::admin::NewTopic;
use ottla::{Client, Record};
use ottla_testkit::{History, Kafka};

const RECORDS: u64 = 1_000_000;
const TOPIC: &str = "survivors";

#[tokio::test]
async fn every_acknowledged_record_is_in_the_log_once_and_in_order() {
    let kafka = Kafka::builder().brokers(3).start().await.unwrap();
    let client = Client::connect(kafka.bootstrap_servers()).await.unwrap();
    // Each of the three brokers leads two partitions.
    let topic = NewTopic::new(TOPIC).partitions(6).replication_factor(3);
    client.admin().create_topic(topic.config("min.insync.replicas", "2")).await.unwrap();
    let producer = client.producer().buffer_memory(1 << 20).build().await.unwrap();
    let history = History::new();
    let writes = history.producer("producer");

    let send_all = async {
        let mut deliveries = Vec::new();
        for value in 0..RECORDS {
            let bytes = value.to_be_bytes();
            writes.sent(value);
            deliveries
                .push(producer.send(Record::to(TOPIC).key(&bytes).value(&bytes)).await.unwrap());
        }
        deliveries
    };
    let kill = async {
        let is_under_way = async || producer.metrics().records_written() > RECORDS / 5;
        support::eventually("a fifth is written", is_under_way).await;
        kafka.kill(2).await.unwrap();
    };
    let (deliveries, ()) = tokio::join!(send_all, kill);
    for (value, delivery) in (0..).zip(deliveries) {
        let written = delivery.await.unwrap();
        writes.written(value, TOPIC, written.partition(), written.offset());
    }
    assert!(producer.metrics().retries() > 0, "the kill hit no request");

    let (reads, mut count) = (history.reader("reader"), 0);
    support::visit_to_end(client.consumer(), TOPIC, |record| {
        let value = u64::from_be_bytes(record.value().unwrap().try_into().unwrap());
        reads.delivered(TOPIC, record.partition(), record.offset(), value);
        count += 1;
    })
    .await;
    history.check().assert_clean();
    assert_eq!(count, RECORDS);
}
