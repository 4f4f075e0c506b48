//! Fetch sessions, compacted logs and topics made anew.

use std::collections::BTreeMap;
use std::ops::Range;

use futures_util::future::join_all;
use ottla::admin::{ConfigChange, ConfigResource, NewTopic};
use ottla::consumer::{ConsumerBuilder, Event, OffsetReset};
use ottla::producer::Compression;
use ottla::{Client, Record};
use support::consuming::{Protocol, each_of, next_event, read};
use support::{eventually, ms, new_topic, secs, shared_kafka, unique};
use tokio::time::sleep;

pub(super) fn reader(client: &Client, topic: &str) -> ConsumerBuilder {
    client.consumer().assign_topics([topic]).auto_offset_reset(OffsetReset::Earliest)
}

/// Writes `count` records to each of these partitions.
pub(super) async fn write(client: &Client, topic: &str, partitions: Range<i32>, count: usize) {
    let producer = client.producer().build().await.unwrap();
    for partition in partitions.flat_map(|it| std::iter::repeat_n(it, count)) {
        producer.send(Record::to(topic).partition(partition).value("v")).await.unwrap();
    }
    producer.close().await.unwrap();
}

#[tokio::test]
async fn fetch_sessions_follow_pauses_seeks_and_new_assignments() {
    let (_, client) = shared_kafka().await;
    let topic = &*new_topic(&client, 9).await;
    let of = |range: Range<i32>| range.map(move |it| (topic, it));
    let mut consumer = reader(&client, topic).build().await.unwrap();
    write(&client, topic, 0..9, 2).await;
    assert_eq!(read(&mut consumer, 18).await, each_of(0..9, 0..2));
    consumer.pause(of(0..8)).unwrap();
    write(&client, topic, 0..9, 2).await;
    assert_eq!(read(&mut consumer, 2).await, each_of(8..9, 2..4));
    consumer.resume(of(0..4)).unwrap();
    assert_eq!(read(&mut consumer, 8).await, each_of(0..4, 2..4));
    of(0..4).for_each(|it| consumer.seek(it, 1).unwrap());
    assert_eq!(read(&mut consumer, 12).await, each_of(0..4, 1..4));
    consumer.assign(of(8..9)).await.unwrap();
    assert!(matches!(next_event(&mut consumer).await, Event::Revoking(_)));
    consumer.assign(of(0..9)).await.unwrap();
    assert_eq!(read(&mut consumer, 32).await, each_of(0..8, 0..4));
}

async fn offsets_from(client: &Client, topic: &str, start: i64, fetch_bytes: usize) -> Vec<i64> {
    let builder = reader(client, topic).stop_at_end(true).max_partition_fetch_bytes(fetch_bytes);
    let (mut consumer, mut offsets) = (builder.build().await.unwrap(), Vec::new());
    consumer.seek((topic, 0), start).unwrap();
    loop {
        match next_event(&mut consumer).await {
            Event::Records(records) => offsets.extend(records.iter().map(|it| it.offset())),
            Event::End(_) => return offsets,
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_log_that_kafka_has_compacted_is_read_from_any_offset() {
    let (_, client) = shared_kafka().await;
    let topic = unique("compacted");
    let new = NewTopic::new(&topic).partitions(1).config("cleanup.policy", "compact");
    let new = new.config("segment.ms", "100").config("min.cleanable.dirty.ratio", "0");
    client.admin().create_topic(new).await.unwrap();
    let producer = client.producer().compression(Compression::Lz4).transactional_id(&topic);
    let (producer, mut latest) = (producer.build_transactional().await.unwrap(), BTreeMap::new());
    // Batches lose their heads, their tails or all, and one is aborted.
    for (keys, commits) in
        [("abcd", true), ("efg", true), ("abz", false), ("cd", true), ("cde", true)]
    {
        let (transaction, mut sent) = (producer.begin().await.unwrap(), Vec::new());
        for key in keys.bytes() {
            sent.push((
                key,
                transaction.send(Record::to(&topic).key(&[key]).value("v")).await.unwrap(),
            ));
        }
        for (key, delivery) in sent {
            let offset = delivery.await.unwrap().offset().unwrap();
            latest.extend(commits.then_some((key, offset)));
        }
        if commits { transaction.commit().await } else { transaction.abort().await }.unwrap();
    }
    // The cleaner leaves the newest segment alone.
    sleep(secs(1)).await;
    let plain = client.producer().build().await.unwrap();
    let last = plain.send(Record::to(&topic).key("last").value("v")).await.unwrap().await.unwrap();
    let mut expected = Vec::from_iter(latest.into_values().chain(last.offset()));
    expected.sort_unstable();
    eventually("the cleaner runs", async || {
        sleep(ms(500)).await;
        offsets_from(&client, &topic, 0, 1 << 20).await == expected
    })
    .await;
    for start in 0..=last.offset().unwrap() {
        let rest = Vec::from_iter(expected.iter().copied().filter(|it| *it >= start));
        assert_eq!(offsets_from(&client, &topic, start, 1).await, rest, "from {start}");
    }
}

/// Before Kafka 4.0 the cleaner leaves no batch at all between the first record and the end.
#[tokio::test]
async fn a_tail_that_kafka_has_compacted_away_ends() {
    let (_, client) = shared_kafka().await;
    let (topic, admin) = (unique("emptied"), client.admin());
    let new = NewTopic::new(&topic).partitions(1).config("segment.ms", "100");
    admin.create_topic(new.config("min.cleanable.dirty.ratio", "0")).await.unwrap();
    // The cleaner drops a record without a key, and its batch too if that has no producer id.
    let plain = client.producer().enable_idempotence(false).build().await.unwrap();
    plain.send_and_wait(Record::to(&topic).key("kept").value("v")).await.unwrap();
    plain.send_and_wait(Record::to(&topic).value("v")).await.unwrap();
    // An open transaction starts a new segment, and keeps the readable end before that.
    sleep(secs(1)).await;
    let producer = client.producer().transactional_id(&topic).transaction_timeout(secs(600));
    let producer = producer.build_transactional().await.unwrap();
    let open = producer.begin().await.unwrap();
    open.send(Record::to(&topic).key("open").value("v")).await.unwrap().await.unwrap();
    let compact = ConfigChange::new(ConfigResource::topic(&topic)).set("cleanup.policy", "compact");
    admin.alter_configs([compact]).await.remove(0).unwrap();
    eventually("the cleaner runs", async || {
        sleep(ms(500)).await;
        offsets_from(&client, &topic, 0, 1 << 20).await == [0]
    })
    .await;
    open.abort().await.unwrap();
}

#[tokio::test]
async fn a_topic_made_anew_is_read_from_its_beginning() {
    let (kafka, client) = &shared_kafka().await;
    join_all(Protocol::offered_by(kafka).map(|protocol| async move {
        let topic = new_topic(client, 1).await;
        write(client, &topic, 0..1, 5).await;
        let builder = protocol.member(client, &topic).subscribe([&topic]);
        let mut consumer = builder.auto_commit_interval(secs(3000)).build().await.unwrap();
        assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
        consumer.commit().await.unwrap();
        client.admin().delete_topic(&topic).await.unwrap();
        let again = || NewTopic::new(&topic).partitions(1);
        eventually("it is gone", async || client.admin().create_topic(again()).await.is_ok()).await;
        let (_, writer) = shared_kafka().await;
        // Without topic ids, only a position past the end shows that the topic is a new one.
        let count: u8 = if support::is_at_least(kafka, [2, 8]) { 20 } else { 3 };
        write(&writer, &topic, 0..1, count.into()).await;
        assert_eq!(
            read(&mut consumer, count.into()).await,
            each_of(0..1, 0..count.into()),
            "{protocol:?}"
        );
    }))
    .await;
}
