//! Logs that a real broker keeps in an old format, because of `message.format.version`.

use ottla::ErrorKind;
use ottla::admin::{ConfigChange, ConfigResource};
use support::{CODECS, Case, Sample, assert_error, eventually, secs};

use super::assert_reads;
use crate::on_kafka_2_8;

const FORMAT: &str = "message.format.version";

async fn write_and_read(case: &Case, format: &str, codec: &str, time: &str) {
    let name = format!("{format}-{codec}-{time}");
    let topic = case.add_topic_with(&name, |topic| {
        let topic = topic.config(FORMAT, format).config("compression.type", codec);
        topic.config("message.timestamp.type", time).config("retention.ms", "-1")
    });
    let topic = topic.await;
    let producer = case.client.producer().enable_idempotence(false).linger(secs(60));
    let producer = producer.build().await.unwrap();
    let mut log = Sample::varied();
    for set in log.chunks_mut(50) {
        let mut deliveries = Vec::new();
        for sample in &mut *set {
            sample.headers.clear();
            deliveries.push(producer.send(sample.to(topic)).await.unwrap());
        }
        producer.flush().await.unwrap();
        for (sample, delivery) in set.iter_mut().zip(deliveries) {
            let written = delivery.await.unwrap();
            sample.timestamp = if format == "0.9.0" { -1 } else { written.timestamp() };
        }
    }
    assert_reads(&case.client, topic, &log, &[1, 49, 50, 125, 318]).await;
}

#[tokio::test]
async fn every_codec_is_read_whole_and_from_the_middle_of_a_set() {
    let case = on_kafka_2_8().await;
    for (_, codec) in &CODECS[..4] {
        let codec = if *codec == "none" { "uncompressed" } else { codec };
        tokio::join!(
            write_and_read(&case, "0.9.0", codec, "CreateTime"),
            write_and_read(&case, "0.10.0", codec, "CreateTime"),
            write_and_read(&case, "0.10.0", codec, "LogAppendTime"),
        );
    }
}

#[tokio::test]
async fn an_idempotent_producer_is_told_to_raise_the_format_and_the_log_then_has_both() {
    let case = on_kafka_2_8().await;
    let topic = case.add_topic_with("old", |topic| topic.config(FORMAT, "0.10.0")).await;
    let log = [Sample::of("old"), Sample { offset: 1, ..Sample::of("new") }];
    let plain = case.client.producer().enable_idempotence(false).build().await.unwrap();
    plain.send_and_wait(log[0].to(topic)).await.unwrap();
    let producer = case.client.producer().build().await.unwrap();
    let error = producer.send_and_wait(log[1].to(topic)).await.unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, &["asked to write records", FORMAT]);

    let raise = ConfigChange::new(ConfigResource::topic(topic)).set(FORMAT, "2.8");
    case.admin().alter_configs([raise]).await.remove(0).unwrap();
    let is_taken = async || producer.send_and_wait(log[1].to(topic)).await.is_ok();
    eventually("the leader takes the new format", is_taken).await;
    assert_reads(&case.client, topic, &log, &[0, 1]).await;
}
