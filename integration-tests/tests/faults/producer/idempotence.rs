//! Order and truthful results when brokers answer with errors, or leaders move.

use ottla::producer::{Delivery, Producer};
use ottla::{ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::{
    Brokers, apply_and_refuse, assert_error, eventually, mock, ms, now_millis, numbers, refuse,
    secs, values,
};
use tokio::time::sleep;

use super::small_batches;

async fn send(producer: &Producer, partition: i32, value: &str) -> Delivery {
    send_to(producer, ("t", partition), value).await
}

async fn send_to(producer: &Producer, (topic, partition): (&str, i32), value: &str) -> Delivery {
    producer.send(Record::to(topic).partition(partition).value(value)).await.unwrap()
}

async fn send_numbers(producer: &Producer, range: std::ops::Range<usize>) {
    for value in numbers(range) {
        send(producer, 0, &value).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_second_batch_waits_while_a_partition_refuses_the_first() {
    let (cluster, client) = mock(1).await;
    let producer = small_batches(&client).await;
    let opening = cluster.inject(refuse(E::NotLeaderOrFollower).on(Api::Produce).times(1));
    send_numbers(&producer, 0..50).await;
    producer.flush().await.unwrap();
    assert_eq!((opening.count(), values(&cluster, "t", 0)), (1, numbers(0..50)));
}

#[tokio::test(start_paused = true)]
async fn the_sequence_outlives_a_topic_that_is_briefly_unknown() {
    let (cluster, client) = mock(1).await;
    let producer = small_batches(&client).await;
    send(&producer, 0, "0").await.await.unwrap();
    let unknown = refuse(E::UnknownTopicOrPartition).on(Api::Produce).on(Api::Metadata);
    let unknown = cluster.inject(unknown);
    let delivery = send(&producer, 0, "1").await;
    sleep(secs(3)).await;
    unknown.remove();
    assert_eq!(delivery.await.unwrap().offset(), Some(1));
    send_numbers(&producer, 2..20).await;
    producer.flush().await.unwrap();
    assert_eq!(values(&cluster, "t", 0), numbers(0..20));
}

#[tokio::test(start_paused = true)]
async fn an_error_that_may_follow_a_write_is_never_reported_as_not_written() {
    for error in [E::NotLeaderOrFollower, E::NotEnoughReplicasAfterAppend, E::RequestTimedOut] {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().build().await.unwrap();
        cluster.inject(apply_and_refuse(error).on(Api::Produce).times(1));
        // A definite refusal of the retry says nothing about the first attempt.
        let denied = cluster.inject(refuse(E::TopicAuthorizationFailed).on(Api::Produce));
        let failure = send(&producer, 0, "a").await.await.unwrap_err();
        assert!(failure.may_be_written(), "{error:?}: {failure}");
        denied.remove();
        send(&producer, 0, "b").await.await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_definite_refusal_is_reported_as_not_written_and_the_rest_go_on() {
    let (cluster, client) = mock(1).await;
    let producer = small_batches(&client).await;
    send(&producer, 0, "first").await.await.unwrap();
    cluster.inject(refuse(E::TopicAuthorizationFailed).on(Api::Produce).times(1));
    let mut deliveries = Vec::new();
    for value in numbers(0..40) {
        deliveries.push((send(&producer, 0, &value).await, value));
    }
    let mut expected = vec!["first".to_owned()];
    for (delivery, value) in deliveries {
        match delivery.await {
            Ok(_) => expected.push(value),
            Err(error) => assert!(!error.may_be_written(), "{error}"),
        }
    }
    assert!((30..41).contains(&expected.len()), "{expected:?}");
    assert_eq!(values(&cluster, "t", 0), expected);
}

async fn order_holds_when_the_leader_moves_with_requests_outstanding(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = small_batches(&case.client).await;
    case.inject(Fault::delay_reply(ms(30)).on(Api::Produce));
    case.inject(Fault::delay_request(ms(40)).on(Api::Produce).broker(2));
    let mut sent = 0;
    for _ in 0..6 {
        let sending = async {
            loop {
                producer.send(case.record(&sent.to_string())).await.unwrap();
                sent += 1;
                sleep(ms(5)).await;
            }
        };
        let moving = async {
            sleep(ms(130)).await;
            let retries = producer.metrics().retries();
            let to = case.move_leader().await;
            eventually("the producer follows", async || {
                let last = case.requests(Api::Produce).pop();
                producer.metrics().retries() > retries && last.is_some_and(|it| it.broker() == to)
            })
            .await;
        };
        tokio::select! { () = sending => {}, () = moving => {} }
    }
    producer.flush().await.unwrap();
    assert_eq!(case.values(0).await, numbers(0..sent));
}

async fn a_leader_hint_is_followed_without_waiting_for_metadata(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().retries(1).build().await.unwrap();
    producer.send(case.record("a")).await.unwrap().await.unwrap();
    case.inject(Fault::black_hole().on(Api::Metadata)).may_not_fire();
    let (old, new) = (case.leader(0).await.unwrap(), case.move_leader().await);
    let (start, before) = (tokio::time::Instant::now(), case.requests(Api::Produce).len());
    producer.send(case.record("b")).await.unwrap().await.unwrap();
    case.assert_took(start, ms(0)..ms(50));
    let asked = case.requests(Api::Produce).split_off(before);
    assert_eq!(Vec::from_iter(asked.iter().map(|it| it.broker())), [old, new]);
    assert_eq!(case.values(0).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_forgot_the_producer_does_not_wedge_it() {
    for error in [E::UnknownProducerId, E::OutOfOrderSequenceNumber] {
        let (cluster, client) = mock(1).await;
        let producer = small_batches(&client).await;
        send_numbers(&producer, 0..20).await;
        producer.flush().await.unwrap();
        cluster.inject(refuse(error).on(Api::Produce).times(1));
        send_numbers(&producer, 20..60).await;
        producer.flush().await.unwrap();
        assert_eq!(values(&cluster, "t", 0), numbers(0..60));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_epoch_reaches_idle_and_busy_partitions_in_order() {
    let (cluster, client) = mock(3).await;
    let producer = small_batches(&client).await;
    for partition in 0..3 {
        send(&producer, partition, "0").await.await.unwrap();
    }
    cluster.inject(Fault::delay_reply(ms(50)).on(Api::Produce).broker(1));
    cluster.inject(Fault::drop_reply().on(Api::Produce).broker(1).skip(3).times(1));
    send_numbers(&producer, 1..100).await;
    sleep(ms(10)).await;
    cluster.inject(refuse(E::InvalidRecord).on(Api::Produce).partition("t", 1).times(1));
    send(&producer, 1, "refused").await.await.unwrap_err();
    for partition in [1, 2] {
        send(&producer, partition, "1").await.await.unwrap();
        assert_eq!(values(&cluster, "t", partition), ["0", "1"]);
    }
    producer.flush().await.unwrap();
    assert_eq!(values(&cluster, "t", 0), numbers(0..100));
}

async fn a_split_batch_keeps_its_order_and_headers_and_an_oversized_record_fails_alone(
    brokers: Brokers,
) {
    let case = brokers.case(1).await;
    let small = case.add_topic_with("small", |it| it.config("max.message.bytes", "400")).await;
    let producer = case.client.producer().linger(secs(1)).build().await.unwrap();
    let (mut all, mut deliveries) = (numbers(0..100), Vec::new());
    all[37] = "x".repeat(500);
    for (timestamp, value) in (now_millis()..).zip(&all) {
        let record = Record::to(small).value(value).header("h", value).timestamp(timestamp);
        deliveries.push(producer.send(record).await.unwrap());
    }
    let error = deliveries.remove(37).await.unwrap_err();
    assert_error(&error, ErrorKind::RecordTooLarge, &["max.message.bytes"]);
    assert!(!error.may_be_written());
    all.remove(37);
    producer.flush().await.unwrap();
    assert_eq!(case.values_of(small, 0).await, all);
    for (record, delivery) in case.samples(small).await.into_iter().zip(deliveries) {
        let written = delivery.await.unwrap();
        assert_eq!(written.offset(), Some(record.offset));
        assert_eq!(written.timestamp(), record.timestamp);
        assert_eq!(record.headers, [("h".into(), record.value)]);
    }
}

#[tokio::test(start_paused = true)]
async fn passing_errors_are_retried_until_the_delivery_timeout() {
    let passing = [
        E::KafkaStorageError,
        E::NotEnoughReplicas,
        E::LeaderNotAvailable,
        E::CorruptMessage,
        E::NetworkException,
        E::FencedLeaderEpoch,
        E::UnknownTopicId,
    ];
    for error in passing {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().build().await.unwrap();
        let fault = cluster.inject(refuse(error).on(Api::Produce));
        let expires = send(&producer, 0, "expires").await;
        sleep(secs(60)).await;
        let survives = send(&producer, 0, "survives").await;
        let failure = expires.await.unwrap_err();
        assert_eq!(
            (failure.kind(), failure.broker_code()),
            (ErrorKind::Timeout, Some(error.code()))
        );
        fault.remove();
        survives.await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["survives"], "{error:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn records_wait_while_every_partition_is_leaderless() {
    let (cluster, client) = mock(2).await;
    (0..2).for_each(|partition| cluster.remove_leader("t", partition).unwrap());
    let producer = client.producer().build().await.unwrap();
    let keyless = producer.send(Record::to("t").value("a")).await.unwrap();
    let keyed = producer.send(Record::to("t").key("k").value("b")).await.unwrap();
    sleep(secs(100)).await;
    (0..2).for_each(|partition| cluster.move_leader("t", partition, 3).unwrap());
    keyless.await.unwrap();
    keyed.await.unwrap();
    assert_eq!(values(&cluster, "t", 0).len() + values(&cluster, "t", 1).len(), 2);
}

#[tokio::test(start_paused = true)]
async fn retries_limits_the_attempts() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().retries(2).build().await.unwrap();
    cluster.inject(refuse(E::NotEnoughReplicas).on(Api::Produce));
    let error = send(&producer, 0, "a").await.await.unwrap_err();
    assert_error(&error, ErrorKind::Broker, &["NOT_ENOUGH_REPLICAS"]);
    assert_eq!(cluster.request_count(Api::Produce), 3);
    assert!(values(&cluster, "t", 0).is_empty());
}

async fn records_follow_a_topic_that_is_deleted_and_made_again(brokers: Brokers) {
    let run = async |(partitions, pause)| {
        // On Kafka, a write can reach the new topic before any refresh has shown it.
        let max_age = brokers.pick(secs(300), secs(5));
        let case = brokers.case(3).await;
        let case = case
            .with_client(|it| it.unknown_topic_timeout(secs(60)).metadata_max_age(max_age))
            .await;
        let producer = small_batches(&case.client).await;
        let send_all = async |values: Vec<String>| {
            for value in values {
                producer.send(case.record(&value)).await.unwrap();
            }
        };
        case.move_leader().await;
        send_all(numbers(0..30)).await;
        producer.flush().await.unwrap();
        case.delete_topic(case.name).await;
        let make_again = async {
            sleep(secs(pause)).await;
            case.create_topic_again(partitions).await;
        };
        // If a refresh has shown the deletion already, `send` itself waits for the topic.
        tokio::join!(send_all(numbers(30..60)), make_again);
        producer.flush().await.unwrap();
        assert_eq!(case.values(0).await, numbers(30..60));
        let is_known = async || producer.partition_count(case.name).await.unwrap() == partitions;
        case.within(ms(1), eventually("a refresh", is_known)).await;
    };
    brokers.each([(1, 0), (1, 20), (5, 0), (5, 20)], run).await;
}

#[tokio::test(start_paused = true)]
async fn the_dead_leader_of_a_deleted_topic_is_not_sought_for_ever() {
    let (cluster, client) = mock(1).await;
    cluster.create_topic("gone", 1).unwrap();
    ["t", "gone"].iter().for_each(|topic| cluster.move_leader(topic, 0, 2).unwrap());
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("gone").value("a")).await.unwrap().await.unwrap();
    send(&producer, 0, "a").await.await.unwrap();
    cluster.delete_topic("gone").unwrap();
    cluster.kill(2).unwrap();
    send(&producer, 0, "b").await.await.unwrap();
    sleep(secs(10)).await;
    let refreshes = cluster.request_count(Api::Metadata);
    sleep(secs(60)).await;
    assert_eq!(cluster.request_count(Api::Metadata), refreshes);

    cluster.create_topic("gone", 1).unwrap();
    producer.send(Record::to("gone").value("b")).await.unwrap().await.unwrap();
    assert_eq!([values(&cluster, "t", 0), values(&cluster, "gone", 0)].concat(), ["a", "b", "b"]);
}

async fn no_batch_overtakes_a_first_one_that_was_damaged_on_the_way(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = small_batches(&case.client).await;
    let damage = case.inject(Fault::flip_request_byte(400).on(Api::Produce).times(1));
    let all = Vec::from_iter((0..20).map(|n| format!("{n:500}")));
    for value in &all {
        producer.send(case.record(value)).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert!(damage.count() == 1 && producer.metrics().retries() > 0);
    assert_eq!(case.values(0).await, all);
}

async fn a_refusal_of_the_retry_does_not_deny_the_first_attempt(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().build().await.unwrap();
    case.inject(Fault::drop_reply().on(Api::Produce).times(1));
    let retry = case.inject(Fault::hold_request().on(Api::Produce).skip(1).times(1));
    let large = "x".repeat(500);
    let delivery = producer.send(case.record(&large)).await.unwrap();
    retry.fired().await;
    case.limit_batches(400).await;
    let (prober, probe) = (case.client_called("prober").await, "p".repeat(500));
    let prober = prober.producer().build().await.unwrap();
    let is_refused = async || prober.send(case.record(&probe)).await.unwrap().await.is_err();
    eventually("the leader applies the limit", is_refused).await;
    retry.release();
    let error = delivery.await.unwrap_err();
    assert!(error.kind() == ErrorKind::RecordTooLarge && error.may_be_written(), "{error}");
    producer.send(case.record("next")).await.unwrap().await.unwrap();
    let written = case.values(0).await.into_iter().filter(|it| *it != probe);
    assert_eq!(Vec::from_iter(written), [&*large, "next"]);
}

async fn a_refusal_in_one_partition_keeps_the_order_of_idle_and_busy_ones(brokers: Brokers) {
    let case = brokers.case(1).await;
    let topic =
        case.add_topic_with("small", |it| it.partitions(3).config("max.message.bytes", "400"));
    let topic = topic.await;
    let producer = small_batches(&case.client).await;
    for partition in 0..3 {
        send_to(&producer, (topic, partition), "0").await.await.unwrap();
    }
    let busy = case.leader_of(topic, 0).await.unwrap();
    case.inject(Fault::delay_reply(ms(50)).on(Api::Produce).broker(busy));
    case.inject(Fault::drop_reply().on(Api::Produce).broker(busy).skip(3).times(1));
    for value in numbers(1..300) {
        send_to(&producer, (topic, 0), &value).await;
    }
    send_to(&producer, (topic, 1), &"x".repeat(500)).await.await.unwrap_err();
    for partition in [1, 2] {
        send_to(&producer, (topic, partition), "1").await.await.unwrap();
        assert_eq!(case.values_of(topic, partition).await, ["0", "1"]);
    }
    producer.flush().await.unwrap();
    assert_eq!(case.values_of(topic, 0).await, numbers(0..300));
}

support::on_both!(
    order_holds_when_the_leader_moves_with_requests_outstanding,
    a_leader_hint_is_followed_without_waiting_for_metadata,
    a_split_batch_keeps_its_order_and_headers_and_an_oversized_record_fails_alone,
    records_follow_a_topic_that_is_deleted_and_made_again,
    no_batch_overtakes_a_first_one_that_was_damaged_on_the_way,
    a_refusal_of_the_retry_does_not_deny_the_first_attempt,
    a_refusal_in_one_partition_keeps_the_order_of_idle_and_busy_ones,
);
