//! Records pass unchanged between us and the Java client.

use ottla::Record;
use ottla::producer::Compression;
use support::java::Script;
use support::{Sample, assert_same, new_topic, shared_kafka, write_samples};

#[tokio::test]
async fn java_reads_ours_in_every_codec() {
    let (kafka, client) = shared_kafka().await;
    let (samples, mut script, mut topics) = (Sample::varied(), Script::default(), Vec::new());
    let levels = [(Compression::Gzip, Some(1)), (Compression::Gzip, Some(9))];
    for (compression, level) in
        support::CODECS.map(|(codec, _)| (codec, None)).into_iter().chain(levels)
    {
        let topic = new_topic(&client, 1).await;
        let mut producer = client.producer();
        if let Some(level) = level {
            producer = producer.compression_level(level);
        }
        write_samples(producer, compression, &topic, &samples).await;
        script.read(&topic);
        topics.push((topic, compression));
    }
    let read = script.run(kafka).await.read;
    for (topic, compression) in topics {
        assert_same(&format!("{compression:?}"), &read[&topic], &samples);
    }
}

#[tokio::test]
async fn ten_thousand_keys_land_where_java_puts_them() {
    let (kafka, client) = shared_kafka().await;
    let topic = new_topic(&client, 13).await;
    let keys = support::varied_keys(10_000);
    let mut script = Script::default();
    script.producer("");
    for key in &keys {
        script.send(&topic, &Sample { partition: -1, key: Some(key.clone()), ..Sample::of("") });
    }
    let javas = script.run(kafka).await.sent;

    let producer = client.producer().build().await.unwrap();
    let mut deliveries = Vec::new();
    for key in &keys {
        deliveries.push(producer.send(Record::to(&topic).key(key)).await.unwrap());
    }
    assert_eq!(javas.len(), keys.len());
    for ((key, ours), (partition, _)) in keys.iter().zip(deliveries).zip(javas) {
        assert_eq!(ours.await.unwrap().partition(), partition, "key {key:?}");
    }
}
