//! Records pass unchanged between us and the Java client.

use ottla::Record;
use ottla::consumer::{Event, IsolationLevel, OffsetReset};
use ottla::producer::{Acks, Compression};
use support::java::Script;
use support::{
    Sample, assert_same, eventually, ms, new_topic, read_to_end, shared_kafka, write_samples,
};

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

#[tokio::test]
async fn we_read_javas_in_every_codec() {
    let (kafka, client) = shared_kafka().await;
    let (samples, mut script, mut topics) = (Sample::varied(), Script::default(), Vec::new());
    for (_, codec) in support::CODECS {
        let topic = new_topic(&client, 1).await;
        script
            .producer(&format!("compression.type={codec} max.in.flight.requests.per.connection=1"));
        samples.iter().for_each(|sample| _ = script.send(&topic, sample));
        topics.push((topic, codec));
    }
    script.run(kafka).await;
    for (topic, codec) in topics {
        assert_same(codec, &read_to_end(client.consumer(), &topic).await, &samples);
    }
}

#[tokio::test]
async fn of_javas_transactions_only_committed_records_are_seen() {
    let (kafka, client) = shared_kafka().await;
    let (ended, open) = (new_topic(&client, 1).await, new_topic(&client, 1).await);
    let mut script = Script::default();
    let settings = format!("transactional.id={ended} compression.type=lz4");
    script.producer(&format!("{settings} transaction.timeout.ms=600000"));
    for (value, end) in [("a", "commit"), ("x", "abort"), ("b", "commit"), ("y", "abort")] {
        script.command("begin").send(&ended, &Sample::of(value)).send(&open, &Sample::of(value));
        script.command("flush").command(end);
    }
    script.command("begin").send(&open, &Sample::of("open")).command("flush");
    script.producer("").send(&open, &Sample::of("behind")).run(kafka).await;
    support::wait_until_stable(&client, &ended).await;

    let texts = async |consumer, topic| {
        Vec::from_iter(read_to_end(consumer, topic).await.iter().map(Sample::text))
    };
    assert_eq!(texts(client.consumer(), &open).await, ["a", "b"]);
    let dirty = client.consumer().isolation_level(IsolationLevel::ReadUncommitted);
    assert_eq!(texts(dirty, &open).await, ["a", "x", "b", "y", "open", "behind"]);

    // The position and the commit move past the aborted record and the markers at the end.
    let consumer = client.consumer().group(&ended).subscribe([&ended]).stop_at_end(true);
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    let mut offsets = Vec::new();
    loop {
        match consumer.poll().await.unwrap() {
            Event::Records(records) => offsets.extend(records.iter().map(|r| r.offset())),
            Event::End(_) => break,
            _ => {}
        }
    }
    consumer.commit().await.unwrap();
    let committed = consumer.committed((&*ended, 0)).await.unwrap().unwrap().offset();
    let position = consumer.position((&*ended, 0)).await.unwrap();
    assert_eq!((offsets, position, committed), (vec![0, 4], 8, 8));
}

#[tokio::test]
async fn java_reads_what_was_written_under_weaker_acks() {
    let (kafka, client) = shared_kafka().await;
    let (samples, mut script, mut topics) = (Sample::varied(), Script::default(), Vec::new());
    for acks in [Acks::None, Acks::Leader, Acks::All] {
        let topic = new_topic(&client, 1).await;
        let reader = client.consumer().assign([(&*topic, 0)]).build().await.unwrap();
        // Under acks=0, nobody would hear that the leader is not ready yet.
        reader.watermarks((&*topic, 0)).await.unwrap();
        let producer = client.producer().acks(acks).enable_idempotence(false).linger(ms(0));
        write_samples(producer, Compression::None, &topic, &samples).await;
        let end = async || reader.watermarks((&*topic, 0)).await.unwrap().end as usize;
        eventually("the records are replicated", async || end().await >= samples.len()).await;
        script.read(&topic);
        topics.push((topic, acks));
    }
    let read = script.run(kafka).await.read;
    for (topic, acks) in topics {
        assert_same(&format!("{acks:?}"), &read[&topic], &samples);
    }
}
