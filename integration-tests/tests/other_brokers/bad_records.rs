//! A record that the broker refuses fails alone. The others of its batch are written once, in order.

use ottla::producer::{Compression, Delivery, Producer, ProducerBuilder};
use ottla::{Error, ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::{Brokers, Case, apply_and_refuse, assert_error, ms, now_millis, refuse, secs};

use crate::newest;

/// One letter for each record: `.` is good, `k` has no key, and `t` is from next year.
const PATTERNS: [&str; 7] =
    ["k", "k....", "....k", "..kk...k.", "kkk", ".k.k.k.k.k.", "..............k..............."];

/// A compacted topic that refuses distant timestamps, if `time_limit` names the setting for that.
async fn strict_topic(case: &Case, suffix: &str, time_limit: Option<&str>) -> &'static str {
    let topic = case.add_topic_with(suffix, |topic| {
        let topic = topic.config("cleanup.policy", "compact");
        time_limit.into_iter().fold(topic, |topic, key| topic.config(key, "3600000"))
    });
    topic.await
}

/// The records sent to one topic, each with its letter. A record's value is its place in the list.
struct Sent {
    topic: &'static str,
    deliveries: Vec<(char, Delivery)>,
}

impl Sent {
    fn to(topic: &'static str) -> Self {
        Self { topic, deliveries: Vec::new() }
    }

    async fn send(&mut self, producer: &Producer, pattern: &str) {
        for letter in pattern.chars() {
            // Padded, so that compression pays.
            let value = format!("{:40}", self.deliveries.len());
            let key = (letter != 'k').then_some(value.as_bytes());
            let time = now_millis() + if letter == 't' { 400 * 86_400_000 } else { 0 };
            let record = Record::to(self.topic).nullable_key(key).value(&value).timestamp(time);
            let delivery = producer.send(record.header("h", &value)).await.unwrap();
            self.deliveries.push((letter, delivery));
        }
    }

    /// Checks that the log has just the good records, where their deliveries say. Returns the errors.
    async fn assert_only_the_bad_failed(self, case: &Case) -> Vec<(char, Error)> {
        let (mut written, mut errors) = (Vec::new(), Vec::new());
        for (place, (letter, delivery)) in self.deliveries.into_iter().enumerate() {
            match (letter, delivery.await) {
                ('.', Ok(at)) => written.push((place, at.offset().unwrap(), at.timestamp())),
                ('k' | 't', Err(error)) if !error.may_be_written() => errors.push((letter, error)),
                other => panic!("record {place} of {}: {other:?}", self.topic),
            }
        }
        let log = case.samples(self.topic).await;
        assert!(log.iter().all(|it| it.headers == [("h".into(), it.value.clone())]));
        let log = log.iter().map(|it| (it.text().trim().parse().unwrap(), it.offset, it.timestamp));
        assert_eq!(Vec::from_iter(log), written, "{}", self.topic);
        errors
    }
}

/// With and without idempotence: whole patterns in a batch, plain and compressed, and small batches.
fn producers(case: &Case) -> impl Iterator<Item = ProducerBuilder> {
    [true, false].into_iter().flat_map(|idempotence| {
        let producer = || case.client.producer().enable_idempotence(idempotence).linger(secs(60));
        [producer(), producer().compression(Compression::Lz4), producer().batch_size(500)]
    })
}

async fn errors_of(case: &Case, time_limit: Option<&str>, patterns: &[&str]) -> Vec<(char, Error)> {
    let run = async |(number, producer): (usize, ProducerBuilder)| {
        let mut sent = Sent::to(strict_topic(case, &number.to_string(), time_limit).await);
        let producer = producer.build().await.unwrap();
        // The wait for a new topic's leader would leave the first batch in doubt.
        sent.send(&producer, ".").await;
        producer.flush().await.unwrap();
        for pattern in patterns.iter().copied().chain([&*patterns.concat()]) {
            sent.send(&producer, pattern).await;
            producer.flush().await.unwrap_err();
        }
        let errors = sent.assert_only_the_bad_failed(case).await;
        assert_eq!(producer.metrics().records_failed(), errors.len() as u64);
        errors
    };
    futures_util::future::join_all(producers(case).enumerate().map(run)).await.concat()
}

async fn each_error_is_the_records_own(case: Case, time_limit: &str) {
    let patterns = [&PATTERNS[..], &["t", "..t..", ".t.k.t"]].concat();
    for (letter, error) in errors_of(&case, Some(time_limit), &patterns).await {
        let words: &[_] = match letter {
            'k' => &["INVALID_RECORD", "without key", "asked to write records"],
            _ => &["INVALID_TIMESTAMP", "out of range", "this machine's clock"],
        };
        assert_error(&error, ErrorKind::Broker, words);
    }
}

#[tokio::test]
async fn keyless_records_and_bad_timestamps_fail_alone() {
    each_error_is_the_records_own(newest().await.1, "message.timestamp.after.max.ms").await;
}

#[cfg(feature = "long")]
#[tokio::test]
async fn keyless_records_and_bad_timestamps_fail_alone_on_kafka_2_8() {
    let case = crate::on_kafka_2_8().await;
    each_error_is_the_records_own(case, "message.timestamp.difference.max.ms").await;
}

/// Before version 8 of Produce, a refusal names no record.
#[tokio::test(start_paused = true)]
async fn keyless_records_fail_alone_whether_or_not_the_broker_names_them() {
    for version in [7, 12] {
        let case = Brokers::InMemory.case(1).await;
        case.mock().cap_version(Api::Produce, version);
        for (_, error) in errors_of(&case, None, &PATTERNS).await {
            assert_error(&error, ErrorKind::Broker, &["INVALID_RECORD"]);
            assert_eq!(error.to_string().contains("without key"), version == 12, "{error}");
        }
    }
}

#[tokio::test]
async fn thousands_of_bad_records_cost_no_request_each() {
    let (_, case) = newest().await;
    let mut sent = Sent::to(strict_topic(&case, "strict", None).await);
    let producer = case.client.producer().linger(secs(60)).build().await.unwrap();
    sent.send(&producer, ".").await;
    producer.flush().await.unwrap();
    let before = producer.metrics();
    sent.send(&producer, &format!(".{}.", "k".repeat(5000))).await;
    producer.flush().await.unwrap_err();
    assert!(producer.metrics().since(&before).requests() < 200, "{:?}", producer.metrics());
    assert_eq!(sent.assert_only_the_bad_failed(&case).await.len(), 5000);
}

/// A broker checks the records before the sequence, so it refuses them in a batch that is not next.
#[tokio::test(start_paused = true)]
async fn a_bad_record_behind_a_batch_that_must_go_again_keeps_the_order() {
    for fault in [refuse(E::NotEnoughReplicas), apply_and_refuse(E::RequestTimedOut)] {
        let case = Brokers::InMemory.case(1).await;
        let mut sent = Sent::to(strict_topic(&case, "strict", None).await);
        let producer = case.client.producer().batch_size(700).linger(ms(5));
        let producer = producer.build().await.unwrap();
        sent.send(&producer, ".").await;
        producer.flush().await.unwrap();
        case.inject(Fault::delay_reply(ms(10)).on(Api::Produce));
        case.inject(fault.on(Api::Produce).times(1));
        sent.send(&producer, "......k....k.........k.......").await;
        assert_eq!(sent.assert_only_the_bad_failed(&case).await.len(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_of_the_retry_of_a_written_batch_doubles_and_denies_nothing() {
    for version in [7, 12] {
        let case = Brokers::InMemory.case(1).await;
        case.mock().cap_version(Api::Produce, version);
        let producer = case.client.producer().build().await.unwrap();
        let lost = case.inject(Fault::drop_reply().on(Api::Produce).times(1));
        let mut sent = Sent::to(case.name);
        sent.send(&producer, "..k..").await;
        lost.fired().await;
        case.mock().set_topic_config(case.name, "cleanup.policy", "compact").unwrap();
        for (_, delivery) in &mut sent.deliveries {
            assert!(delivery.await.unwrap_err().may_be_written());
        }
        sent.send(&producer, ".").await;
        sent.deliveries.pop().unwrap().1.await.unwrap();
        let written = case.values(0).await;
        assert_eq!(Vec::from_iter(written.iter().map(|it| it.trim())), support::numbers(0..6));
    }
}

async fn a_bad_record_aborts_its_transaction(case: Case) {
    let topic = strict_topic(&case, "strict", None).await;
    let producer = case.transactional().linger(secs(60)).build_transactional().await.unwrap();
    let keyed = |value| Record::to(topic).key(value).value(value);
    let transaction = producer.begin().await.unwrap();
    let before = transaction.send(keyed("before")).await.unwrap();
    let bad = transaction.send(Record::to(topic).value("bad")).await.unwrap();
    let behind = transaction.send(keyed("behind")).await.unwrap();
    let error = transaction.commit().await.unwrap_err();
    assert!(error.requires_abort() && error.to_string().contains("without key"), "{error}");
    for (delivery, is_to_blame) in [(before, false), (bad, true), (behind, false)] {
        let error = delivery.await.unwrap_err();
        assert!(error.requires_abort(), "{error}");
        assert_eq!(!error.to_string().contains("was aborted"), is_to_blame, "{error}");
    }
    let next = producer.begin().await.unwrap();
    next.send(keyed("next")).await.unwrap();
    next.commit().await.unwrap();
    assert_eq!(case.stable_values(topic).await, ["next"]);
    assert_eq!(case.count_uncommitted(topic).await, 1);
}

#[tokio::test]
async fn a_bad_record_aborts_its_transaction_and_no_other_record_of_its_batch_is_written() {
    a_bad_record_aborts_its_transaction(newest().await.1).await;
}

#[tokio::test(start_paused = true)]
async fn a_bad_record_aborts_its_transaction_under_either_version() {
    for version in [1, 2] {
        a_bad_record_aborts_its_transaction(Brokers::InMemory.case_under(version, 1).await).await;
    }
}
