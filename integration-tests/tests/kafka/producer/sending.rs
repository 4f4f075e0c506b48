//! The producer's settings and results.

use futures_util::future::join_all;
use ottla::admin::NewTopic;
use ottla::{ErrorKind, Record};
use support::{assert_error, new_topic, shared_kafka, unique};

#[tokio::test]
async fn a_delivery_names_the_partition_offset_and_timestamp() {
    let (_, client) = shared_kafka().await;
    let topic = new_topic(&client, 3).await;
    let producer = client.producer().build().await.unwrap();
    for offset in 0..3 {
        let record = Record::to(&topic).partition(2).timestamp(1234).value("v");
        let written = producer.send(record).await.unwrap().await.unwrap();
        assert_eq!(
            (written.topic(), written.partition(), written.offset(), written.timestamp()),
            (&*topic, 2, Some(offset), 1234)
        );
    }
}

#[tokio::test]
async fn under_log_append_time_the_brokers_timestamp_is_given() {
    let (_, client) = shared_kafka().await;
    let topic = unique("append-time");
    let new = NewTopic::new(&topic).config("message.timestamp.type", "LogAppendTime");
    client.admin().create_topic(new).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let written = producer.send(Record::to(&topic).timestamp(1234)).await.unwrap().await.unwrap();
    assert!(written.timestamp() > 1_700_000_000_000, "{written:?}");
}

#[tokio::test]
async fn unknown_topics_and_oversized_records_are_named() {
    let (_, client) = shared_kafka().await;
    let producer = client.producer().max_request_size(4 << 20).build().await.unwrap();
    let error = producer.send(Record::to("no-such-topic")).await.unwrap_err();
    assert_error(&error, ErrorKind::UnknownTopic, &["no-such-topic"]);

    let (topic, large) = (new_topic(&client, 1).await, vec![0; 2 << 20]);
    let mut deliveries = Vec::new();
    for value in [&b"before"[..], &large, b"after"] {
        deliveries.push(producer.send(Record::to(&topic).value(value)).await.unwrap());
    }
    let [before, large, after] = join_all(deliveries).await.try_into().unwrap();
    assert_error(&large.unwrap_err(), ErrorKind::RecordTooLarge, &["max.message.bytes"]);
    assert_eq!((before.unwrap().offset(), after.unwrap().offset()), (Some(0), Some(1)));
}
