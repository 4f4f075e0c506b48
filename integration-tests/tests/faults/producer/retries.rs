//! Each record is written at most once and in order, and its result tells the truth.

use ottla::producer::{Delivery, Producer};
use ottla::{ErrorKind, Record};
use ottla_testkit::{Api, Fault};
use support::{Case, assert_error, numbers, secs};

use super::small_batches;

async fn send_all(case: &Case, producer: &Producer, values: &[String]) -> Vec<Delivery> {
    let mut deliveries = Vec::new();
    for value in values {
        deliveries.push(producer.send(case.record(value)).await.unwrap());
    }
    deliveries
}

async fn assert_once_and_in_order(case: &Case, faults: impl IntoIterator<Item = Fault>) {
    let producer = small_batches(&case.client).await;
    let faults = Vec::from_iter(faults.into_iter().map(|f| case.inject(f.on(Api::Produce))));
    let values = numbers(0..200);
    for (offset, delivery) in (0..).zip(send_all(case, &producer, &values).await) {
        assert_eq!(delivery.await.unwrap().offset(), Some(offset));
    }
    for fault in faults {
        fault.release();
        fault.settled().await;
    }
    assert_eq!(case.values(0).await, values);
}

/// A retry has the same records under the same sequence.
async fn lost_replies_make_no_duplicates(case: Case) {
    let lose = |nth| Fault::drop_reply().skip(nth).times(1);
    assert_once_and_in_order(&case, [lose(0), lose(5), Fault::cut_reply(9).skip(20).times(1)])
        .await;
}

/// Later batches are in flight when an earlier one fails.
async fn a_retry_is_not_overtaken(case: Case) {
    let fail = |nth| Fault::disconnect().skip(nth).times(1);
    assert_once_and_in_order(&case, [fail(0), fail(3), fail(12)]).await;
}

/// The broker gets the first attempt when the producer has long gone on.
async fn a_request_that_arrives_after_its_retry_is_not_written_again(case: Case) {
    assert_once_and_in_order(&case, [Fault::hold_request().skip(3).times(1)]).await;
}

/// Fails one record by its delivery timeout under `fault`, and writes three more.
async fn expire_one(case: &Case, fault: Fault) -> ottla_testkit::InjectedFault {
    let producer = case.client.producer().delivery_timeout(secs(6)).build().await.unwrap();
    producer.send(case.record("first")).await.unwrap().await.unwrap();
    let fault = case.inject(fault.on(Api::Produce));
    let error = producer.send(case.record("doubtful")).await.unwrap().await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["delivery.timeout.ms"]);
    assert!(error.may_be_written(), "{error}");
    fault.remove();
    for value in ["a", "b", "c"] {
        producer.send(case.record(value)).await.unwrap().await.unwrap();
    }
    fault
}

/// Had they taken its sequence number, the broker would acknowledge and drop them.
async fn records_behind_one_of_unknown_fate_are_not_taken_for_duplicates(case: Case) {
    expire_one(&case, Fault::drop_reply()).await;
    assert_eq!(case.values(0).await, ["first", "doubtful", "a", "b", "c"]);
}

/// The gap in the sequence does not wedge the producer.
async fn records_behind_one_that_never_arrived_are_written(case: Case) {
    expire_one(&case, Fault::disconnect()).await;
    assert_eq!(case.values(0).await, ["first", "a", "b", "c"]);
}

/// Its buffer is not given to other records while a socket still has it.
async fn an_expired_batch_that_arrives_late_holds_its_own_records(case: Case) {
    let producer = case.client.producer().delivery_timeout(secs(3)).buffer_memory(1 << 20);
    let producer = producer.build().await.unwrap();
    producer.send(case.record("first")).await.unwrap().await.unwrap();
    let held = case.inject(Fault::hold_request().on(Api::Produce).times(1));
    // Larger than a socket takes at once.
    let (late, other) = ("l".repeat(400_000), "o".repeat(400_000));
    let first = producer.send(case.record("held")).await.unwrap();
    held.fired().await;
    let second = producer.send(case.record(&late)).await.unwrap();
    assert!(first.await.unwrap_err().may_be_written());
    second.await.unwrap_err();
    let elsewhere = producer.send(case.record(&other).partition(1)).await.unwrap();
    held.release();
    held.settled().await;
    elsewhere.await.unwrap();
    assert!(case.values(1).await == [other]);
    let values = case.values(0).await;
    assert!(["first", "held", &late].starts_with(&Vec::from_iter(values.iter().map(|v| &**v))));
}

/// Duplicates are allowed then, but no record passes an earlier one.
async fn without_idempotence_a_retry_keeps_its_place(case: Case) {
    let producer = case.client.producer().enable_idempotence(false).batch_size(100);
    let producer = producer.build().await.unwrap();
    case.inject(Fault::disconnect().on(Api::Produce).skip(2).times(1));
    case.inject(Fault::drop_reply().on(Api::Produce).skip(6).times(1));
    let values = numbers(0..100);
    send_all(&case, &producer, &values).await;
    producer.close().await.unwrap();
    let mut written = case.values(0).await;
    assert!(written.len() > values.len(), "the lost reply made no duplicate");
    let mut seen = std::collections::BTreeSet::new();
    written.retain(|value| seen.insert(value.clone()));
    assert_eq!(written, values);
}

/// No two share a sequence number, also across retries.
async fn concurrent_sends_each_get_their_own_offset(case: Case) {
    let producer = small_batches(&case.client).await;
    case.inject(Fault::drop_reply().on(Api::Produce).skip(4).times(2));
    let tasks = (0..16).map(|task| {
        let (producer, topic) = (producer.clone(), case.name);
        tokio::spawn(async move {
            let mut written = Vec::new();
            for value in numbers(task * 20..task * 20 + 20) {
                let delivery = producer.send(Record::to(topic).partition(0).value(&value)).await;
                written.push((delivery.unwrap().await.unwrap().offset().unwrap(), value));
            }
            written
        })
    });
    let mut written = futures_util::future::try_join_all(tasks).await.unwrap().concat();
    written.sort();
    assert_eq!(written, Vec::from_iter((0..).zip(case.values(0).await)));
}

/// A broker answers such a retry with the batch's latest timestamp, as if it were its own.
async fn a_retry_that_the_broker_has_keeps_its_timestamps(case: Case) {
    let producer = case.client.producer().linger(secs(1)).build().await.unwrap();
    let lost = case.inject(Fault::drop_reply().on(Api::Produce).times(1));
    let now = support::now_millis();
    let mut deliveries = Vec::new();
    for time in [now - 2000, now - 1000] {
        deliveries.push((producer.send(case.record("v").timestamp(time)).await.unwrap(), time));
    }
    for (delivery, time) in deliveries {
        assert_eq!(delivery.await.unwrap().timestamp(), time);
    }
    assert_eq!(lost.count(), 1);
    let written = case.samples(case.name).await;
    assert_eq!(Vec::from_iter(written.iter().map(|it| it.timestamp)), [now - 2000, now - 1000]);
}

support::on_both!(
    lost_replies_make_no_duplicates,
    a_retry_is_not_overtaken,
    a_request_that_arrives_after_its_retry_is_not_written_again,
    records_behind_one_of_unknown_fate_are_not_taken_for_duplicates,
    records_behind_one_that_never_arrived_are_written,
    an_expired_batch_that_arrives_late_holds_its_own_records,
    without_idempotence_a_retry_keeps_its_place,
    concurrent_sends_each_get_their_own_offset,
    a_retry_that_the_broker_has_keeps_its_timestamps,
);
