//! `metadata.max.idle.ms`.

use ottla::serialize::{I32, TypedTopic, Utf8};
use ottla::{ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::{Brokers, Case, assert_error, eventually, mock, ms, numbers, refuse, secs, values};
use tokio::time::sleep;

use super::{Replies, write};

/// Makes the case's client refresh twice a second.
async fn tapped(case: Case) -> (Case, Replies) {
    let case = case.with_client(|client| client.metadata_max_age(ms(500))).await;
    let replies = Replies::default();
    case.inject(replies.tap());
    (case, replies)
}

/// Waits for refreshes that leave the topic out.
async fn until_idle(replies: &Replies, topic: &str) {
    eventually("the topic leaves the requests", async || {
        replies.take();
        sleep(secs(2)).await;
        let frames = replies.0.lock().unwrap().len();
        frames > 1 && replies.take_counts([topic]) == [0]
    })
    .await;
}

async fn a_topic_that_returns_has_no_gap_or_duplicate(brokers: Brokers) {
    let (case, replies) = tapped(brokers.case(1).await).await;
    let producer = case.client.producer().metadata_max_idle(secs(5)).build().await.unwrap();
    write(&producer, case.name, "0").await;
    until_idle(&replies, case.name).await;
    case.move_leader().await;
    case.inject(Fault::drop_reply().on(Api::Produce).times(1));
    write(&producer, case.name, "1").await;
    until_idle(&replies, case.name).await;
    case.inject(Fault::drop_reply().on(Api::Produce).times(1));
    producer.try_send(case.record("2")).unwrap().await.unwrap();
    assert_eq!(case.values(0).await, numbers(0..3));
}

async fn a_topic_goes_idle_only_between_transactions(case: Case) {
    let (case, replies) = tapped(case).await;
    let producer = case.transactional().metadata_max_idle(secs(5));
    let producer = producer.build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(case.record("0")).await.unwrap().await.unwrap();
    sleep(secs(8)).await;
    replies.take();
    eventually("a refresh", async || replies.take_counts([case.name]) != [0]).await;
    transaction.send(case.record("1")).await.unwrap();
    transaction.commit().await.unwrap();

    // A transaction keeps only its own topics.
    let transaction = producer.begin().await.unwrap();
    until_idle(&replies, case.name).await;
    case.inject(Fault::drop_reply().on(Api::Produce).times(1));
    transaction.send(case.record("2")).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(case.stable_values(case.name).await, numbers(0..3));
}

support::on_both!(
    a_topic_that_returns_has_no_gap_or_duplicate,
    a_topic_goes_idle_only_between_transactions
);

#[tokio::test(start_paused = true)]
async fn a_topic_is_refreshed_while_it_is_used_or_has_records_waiting() {
    let (case, replies) = tapped(Brokers::InMemory.case(1).await).await;
    let mut topics = [""; 4];
    for (topic, name) in topics.iter_mut().zip(["busy", "stuck", "idle", "counted"]) {
        *topic = case.add_topic(name, 1).await;
    }
    let [busy, stuck, idle, counted] = topics;
    let producer = case.client.producer().metadata_max_idle(secs(20)).build().await.unwrap();
    case.inject(refuse(E::NotEnoughReplicas).on(Api::Produce).topic(stuck));
    producer.send(Record::to(stuck)).await.unwrap();
    producer.partition_count(counted).await.unwrap();
    write(&producer, idle, "").await;
    for expected in [[true; 4], [true, true, false, false], [true, true, false, false]] {
        write(&producer, busy, "").await;
        sleep(secs(19)).await;
        replies.take();
        sleep(ms(900)).await;
        assert_eq!(replies.take_counts(topics).map(|count| count > 0), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn try_send_works_after_any_pause() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    let typed = TypedTopic::new("t", I32, Utf8).partitioner(|_, _, count| Some(count - 1));
    producer.partition_count("t").await.unwrap();
    for (index, value) in numbers(0..4).iter().enumerate() {
        sleep(secs(600)).await;
        let accepted = match index % 2 {
            0 => producer.try_send(Record::to("t").value(value)),
            _ => producer.try_send_typed(typed.record(0, value)),
        };
        accepted.unwrap().await.unwrap();
    }
    assert_eq!(values(&cluster, "t", 0), numbers(0..4));
}

#[tokio::test(start_paused = true)]
async fn a_send_sees_partitions_that_were_added_while_its_topic_was_idle() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    let last = TypedTopic::new("t", I32, Utf8).partitioner(|_, _, count| Some(count - 1));
    write(&producer, "t", "").await;
    sleep(secs(400)).await;
    cluster.create_partitions("t", 3).unwrap();
    producer.send_typed_and_wait(last.record(0, "a")).await.unwrap();
    assert_eq!(values(&cluster, "t", 2), ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_a_consumer_keeps_fresh_comes_back_at_once() {
    let case = Brokers::InMemory.case(1).await;
    let _consumer = case.reader().build().await.unwrap();
    let producer = case.client.producer().metadata_max_idle(secs(5)).build().await.unwrap();
    write(&producer, case.name, "0").await;
    sleep(secs(10)).await;
    case.within(ms(50), write(&producer, case.name, "1")).await;
    assert_eq!(case.values(0).await, numbers(0..2));
}

#[tokio::test(start_paused = true)]
async fn a_record_for_a_topic_that_was_lost_while_idle_fails_with_the_reason() {
    for kind in [ErrorKind::UnknownTopic, ErrorKind::Authorization] {
        let case = Brokers::InMemory.case(1).await;
        let producer = case.client.producer().build().await.unwrap();
        write(&producer, case.name, "").await;
        sleep(secs(400)).await;
        match kind {
            ErrorKind::UnknownTopic => case.delete_topic(case.name).await,
            _ => drop(case.inject(refuse(E::TopicAuthorizationFailed).on(Api::Metadata))),
        }
        let delivery = producer.try_send(case.record("")).unwrap();
        let error = case.within(secs(7), delivery).await.unwrap_err();
        assert_eq!((error.kind(), error.may_be_written()), (kind, false));
    }
}

#[tokio::test(start_paused = true)]
async fn under_five_seconds_is_an_error_from_the_setter_and_not_from_a_file() {
    let (_cluster, client) = mock(1).await;
    let error = client.producer().metadata_max_idle(ms(4999)).build().await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["metadata.max.idle.ms", "5s"]);
    let properties = "metadata.max.idle.ms=1000".parse().unwrap();
    client.producer().properties(&properties).build().await.unwrap();
}
