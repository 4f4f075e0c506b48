//! The consumer's groups, positions and handlers.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use ottla::consumer::{Event, IsolationLevel, OffsetReset, Order, OwnedRecord, SeekTo};
use ottla::{ErrorKind, OffsetAndMetadata, Record};
use support::consuming::{Protocol, each_of, poll_until, read, read_for, write_keyed};
use support::{assert_error, eventually, ms, new_topic, secs, shared_kafka, unique};

#[tokio::test]
async fn members_hand_over_under_load_and_handle_each_record_once() {
    let (kafka, client) = shared_kafka().await;
    let topic = new_topic(&client, 4).await;
    write_keyed(&client, &topic, 20_000, 100).await;
    let run = async |protocol: Protocol| {
        let (group, seen) = (unique("group"), Arc::new(Mutex::new(Vec::new())));
        let (hurry, is_hurried) = tokio::sync::watch::channel(false);
        let start = async || {
            let builder = protocol.member(&client, &group).subscribe([&topic]);
            let consumer = builder.build().await.unwrap();
            let (handle, seen, is_hurried) = (consumer.handle(), seen.clone(), is_hurried.clone());
            let handler = move |record: OwnedRecord| {
                let (seen, is_slow) = (seen.clone(), !*is_hurried.borrow());
                async move {
                    if is_slow {
                        tokio::time::sleep(ms(30)).await;
                    }
                    seen.lock().unwrap().push((record.partition(), record.offset()));
                    ottla::Result::<()>::Ok(())
                }
            };
            (handle, tokio::spawn(consumer.for_each_concurrent(4, Order::Key, handler)))
        };
        let (first, first_task) = start().await;
        eventually("a first record", async || first.metrics().records() > 0).await;
        let (second, second_task) = start().await;
        eventually("a share", async || second.metrics().records() > 0).await;
        first.close().await.unwrap();
        hurry.send_replace(true);
        eventually("all records", async || seen.lock().unwrap().len() >= 20_000).await;
        second.close().await.unwrap();
        for task in [first_task, second_task] {
            task.await.unwrap().unwrap();
        }
        let seen = seen.lock().unwrap().clone();
        assert_eq!((seen.len(), BTreeSet::from_iter(seen).len()), (20_000, 20_000), "{protocol:?}");
        let observer = client.consumer().group(&group).build().await.unwrap();
        let committed = observer.committed_offsets((0..4).map(|it| (&*topic, it))).await.unwrap();
        assert_eq!(committed.values().map(OffsetAndMetadata::offset).sum::<i64>(), 20_000);
    };
    join_all(Protocol::offered_by(kafka).map(run)).await;
}

#[tokio::test]
async fn a_static_member_with_a_pattern_resumes_from_its_commit() {
    let (kafka, client) = shared_kafka().await;
    let topic = new_topic(&client, 1).await;
    write_keyed(&client, &topic, 10, 1).await;
    let run = async |protocol: Protocol| {
        let builder = protocol.member(&client, &unique("group")).group_instance_id("a");
        let builder = builder.subscribe_pattern(format!("{topic}.*")).max_poll_records(5);
        if !support::is_at_least(kafka, [2, 3]) {
            let error = builder.build().await.unwrap().poll().await.unwrap_err();
            return assert_error(&error, ErrorKind::Unsupported, &["group.instance.id"]);
        }
        for offsets in [0..5, 5..10] {
            let mut consumer = builder.clone().build().await.unwrap();
            assert_eq!(read(&mut consumer, 5).await, each_of(0..1, offsets), "{protocol:?}");
            consumer.commit().await.unwrap();
            consumer.close().await.unwrap();
        }
    };
    join_all(Protocol::offered_by(kafka).map(run)).await;
}

#[tokio::test]
async fn positions_and_committed_offsets_match_the_log() {
    let (_, client) = shared_kafka().await;
    let topic = new_topic(&client, 1).await;
    let now = support::now_millis();
    let producer = client.producer().build().await.unwrap();
    for minutes in (0..10).rev() {
        producer.send(Record::to(&topic).timestamp(now - minutes * 60_000)).await.unwrap();
    }
    producer.close().await.unwrap();
    let partition = (&*topic, 0);
    let builder = client.consumer().group(unique("group")).assign([partition]);
    let mut consumer =
        builder.auto_offset_reset(OffsetReset::ByDuration(secs(179))).build().await.unwrap();
    assert_eq!(consumer.watermarks(partition).await.unwrap(), 0..10);
    assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 7..10));
    consumer.commit().await.unwrap();
    let committed = consumer.committed(partition).await.unwrap().unwrap();
    assert_eq!((committed.offset(), committed.leader_epoch()), (10, Some(0)));
    let times = [(SeekTo::Timestamp(now - 300_000), 4), (SeekTo::Timestamp(now + 1), 10)];
    for (to, offset) in [(SeekTo::Beginning, 0), (SeekTo::End, 10)].into_iter().chain(times) {
        consumer.seek(partition, to).unwrap();
        assert_eq!(consumer.position(partition).await.unwrap(), offset, "{to:?}");
    }
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn reading_to_the_end_passes_markers_and_aborted_records() {
    let (_, client) = shared_kafka().await;
    let topic = new_topic(&client, 1).await;
    let builder = client.producer().transactional_id(unique("writer"));
    let producer = builder.build_transactional().await.unwrap();
    for commits in [true, false] {
        let transaction = producer.begin().await.unwrap();
        transaction.send(Record::to(&topic).value("v")).await.unwrap().await.unwrap();
        if commits { transaction.commit().await } else { transaction.abort().await }.unwrap();
    }
    let builder =
        client.consumer().assign_topics([&topic]).auto_offset_reset(OffsetReset::Earliest);
    let observer = client.consumer().build().await.unwrap();
    eventually("both markers", async || observer.watermarks((&*topic, 0)).await.unwrap() == (0..4))
        .await;
    for (level, expected) in
        [(IsolationLevel::ReadCommitted, vec![0]), (IsolationLevel::ReadUncommitted, vec![0, 2])]
    {
        let mut consumer =
            builder.clone().isolation_level(level).stop_at_end(true).build().await.unwrap();
        let mut offsets = Vec::new();
        poll_until(&mut consumer, |event| {
            if let Event::Records(records) = &event {
                offsets.extend(records.iter().map(|it| it.offset()));
            }
            matches!(event, Event::End(_)).then_some(())
        })
        .await;
        assert_eq!((offsets, consumer.position((&*topic, 0)).await.unwrap()), (expected, 4));
        assert!(read_for(&mut consumer, ms(50)).await.is_empty());
    }
}

#[tokio::test]
async fn a_session_timeout_under_the_brokers_floor_names_both_settings() {
    let (_, client) = shared_kafka().await;
    let builder = client.consumer().group(unique("group")).subscribe([new_topic(&client, 1).await]);
    let error = builder.session_timeout(ms(900)).build().await.unwrap().poll().await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["(900ms)", "group.min.session.timeout.ms"]);
}
