//! Typed records, through producers and transactions.

use std::collections::BTreeMap;

use ottla::consumer::{Event, OffsetReset};
use ottla::serialize::{I32, Json, Null, Nullable, Raw, TypedTopic, Utf8};
use ottla::{ErrorKind, Record};
use support::{Brokers, assert_error, now_millis};

/// JSON has no form for such a map unless it is empty.
type Awkward = BTreeMap<(u8, u8), u8>;

async fn a_typed_record_keeps_all_its_parts(brokers: Brokers) {
    let case = brokers.case(2).await;
    let producer = case.client.producer().build().await.unwrap();
    let (topic, now) = (TypedTopic::new(case.name, I32, Nullable(Utf8)), now_millis());
    let sending = async move {
        let text = String::from("lamp");
        for value in [Some(&*text), Some(""), None] {
            let record = topic.record(258, value).partition(1).timestamp(now).header("h", "v");
            producer.send_typed(record).await.unwrap();
        }
        producer.close().await.unwrap();
    };
    tokio::spawn(sending).await.unwrap();

    let records = case.samples(case.name).await;
    let stored = Vec::from_iter(records.iter().map(|record| record.value.as_deref()));
    assert_eq!(stored, [Some(&b"lamp"[..]), Some(b""), None]);
    for record in &records {
        assert_eq!((record.partition, record.timestamp), (1, now));
        assert_eq!(record.key, Some(vec![0, 0, 1, 2]));
        assert_eq!(record.headers, [("h".into(), Some("v".into()))]);
    }
}

async fn a_record_that_cannot_be_serialized_fails_alone_and_leaves_no_bytes_behind(
    brokers: Brokers,
) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().build().await.unwrap();
    let topic = TypedTopic::new(case.name, Null, Json::<Awkward>::new());
    let error = producer.send_typed(topic.record((), &[((1, 2), 3)].into())).await.unwrap_err();
    let quoted = format!("{:?}", case.name);
    assert_error(&error, ErrorKind::Serialization, &[&quoted, "the value", "must be a string"]);
    assert!(!error.may_be_written());

    producer.send_typed(topic.record((), &Awkward::new())).await.unwrap();
    producer.close().await.unwrap();
    assert_eq!(case.values(0).await, ["{}"]);
}

async fn a_typed_partitioner_sees_the_key_and_value_before_they_are_bytes(brokers: Brokers) {
    let case = brokers.case(5).await;
    let producer = case.client.producer().build().await.unwrap();
    let topic = TypedTopic::new(case.name, Utf8, I32)
        .partitioner(|key, value, partitions| (key == "back").then_some(partitions - value));

    let unknown = producer.try_send_typed(topic.record("back", 1)).unwrap_err();
    assert_eq!(unknown.kind(), ErrorKind::WouldBlock);
    let place = async |record| producer.send_typed(record).await?.await.map(|it| it.partition());
    assert_eq!(place(topic.record("back", 1)).await.unwrap(), 4);
    assert_eq!(place(topic.record("back", 1).partition(2)).await.unwrap(), 2);
    assert_eq!(place(topic.record("abc", 1)).await.unwrap(), 479470107 % 5);
    for outside in [0, 6] {
        let error = place(topic.record("back", outside)).await.unwrap_err();
        assert_error(&error, ErrorKind::UnknownPartition, &["only partitions 0 to 4"]);
    }
    let delivery = producer.try_send_typed(topic.record("back", 2)).unwrap();
    assert_eq!(delivery.await.unwrap().partition(), 3);
}

async fn tasks_that_wait_for_memory_keep_their_own_bytes(brokers: Brokers) {
    let case = brokers.case(4).await;
    let producer =
        case.client.producer().buffer_memory(4096).batch_size(1024).build().await.unwrap();
    let topic = TypedTopic::new(case.name, Raw, Json::<[i32]>::new());
    let tasks = (0..4).map(|task| {
        let (producer, topic) = (producer.clone(), topic.clone());
        tokio::spawn(async move {
            for number in 0..200 {
                let value = [task, number];
                producer.send_typed(topic.record(&[0; 99], &value).partition(task)).await.unwrap();
            }
        })
    });
    futures_util::future::try_join_all(tasks).await.unwrap();
    producer.close().await.unwrap();
    for task in 0..4 {
        let expected = Vec::from_iter((0..200).map(|number| format!("[{task},{number}]")));
        assert_eq!(case.values(task).await, expected);
    }
}

async fn a_transaction_commits_typed_records_unless_one_cannot_be_serialized(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.transactional_producer().await;
    let topic = TypedTopic::new(case.name, Json::<Awkward>::new(), Utf8);

    let transaction = producer.begin().await.unwrap();
    transaction.send_typed(topic.record(&Awkward::new(), "lost")).await.unwrap().await.unwrap();
    let error = transaction.try_send_typed(topic.record(&[((1, 2), 3)].into(), "")).unwrap_err();
    assert!(error.requires_abort());
    assert_error(&transaction.commit().await.unwrap_err(), ErrorKind::Serialization, &["the key"]);
    drop(transaction);

    let transaction = producer.begin().await.unwrap();
    transaction.send_typed(topic.record(&Awkward::new(), "kept")).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(case.stable_values(case.name).await, ["kept"]);
}

async fn a_record_that_cannot_be_deserialized_is_reported_whole_and_can_be_passed(
    brokers: Brokers,
) {
    let case = brokers.case(2).await;
    let producer = case.client.producer().build().await.unwrap();
    for (key, value) in [(&b"a"[..], "[1]"), (b"b", "[\u{1b}"), (b"\xff", "[]"), (b"d", "[4]")] {
        producer.send(Record::to(case.name).partition(1).key(key).value(value)).await.unwrap();
    }
    producer.close().await.unwrap();

    let topic = TypedTopic::new(case.name, Utf8, Json::<Vec<u8>>::new());
    let consumer = case.client.consumer().group(case.name).subscribe([case.name]);
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    let mut results = Vec::new();
    while results.len() < 4 {
        if let Event::Records(records) = consumer.poll().await.unwrap() {
            let read = records.iter().map(|record| record.deserialize(&topic));
            results.extend(read.map(|it| it.map(|(key, value)| format!("{key}{value:?}"))));
        }
    }
    consumer.commit().await.unwrap();
    assert_eq!(consumer.committed((case.name, 1)).await.unwrap().unwrap().offset(), 4);

    let [first, bad_value, bad_key, last] = results.try_into().unwrap();
    assert_eq!([first.unwrap(), last.unwrap()], ["a[1]", "d[4]"]);
    let bad_value = bad_value.unwrap_err();
    let record = bad_value.record();
    assert_eq!((record.partition(), record.offset(), record.value()), (1, 1, Some(&b"[\x1b"[..])));
    let words = ["partition 1, offset 1", "the value", "line 1 column 2"];
    assert_error(&bad_value.into(), ErrorKind::Serialization, &words);
    assert_error(&bad_key.unwrap_err().into(), ErrorKind::Serialization, &["offset 2", "the key"]);
}

support::on_both!(
    a_typed_record_keeps_all_its_parts,
    a_record_that_cannot_be_serialized_fails_alone_and_leaves_no_bytes_behind,
    a_typed_partitioner_sees_the_key_and_value_before_they_are_bytes,
    tasks_that_wait_for_memory_keep_their_own_bytes,
    a_transaction_commits_typed_records_unless_one_cannot_be_serialized,
    a_record_that_cannot_be_deserialized_is_reported_whole_and_can_be_passed,
);
