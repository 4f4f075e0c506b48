//! Records that fail after `send` has accepted them.

use ottla::serialize::{Null, TypedTopic, Utf8};
use ottla::{ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::Api;
use support::{Brokers, Log, assert_error, eventually, mock, ms, refuse, secs};
use tokio::time::sleep;

/// The `records` of each line at `ERROR`.
fn logged(log: &Log) -> Vec<u64> {
    let count = |line: &str| line.split("records=").nth(1)?.split(' ').next()?.parse().ok();
    log.text().lines().filter(|line| line.contains("ERROR")).map(|it| count(it).unwrap()).collect()
}

async fn send_and_wait_is_ok_only_for_a_written_record(brokers: Brokers) {
    let case = brokers.case(1).await;
    let small = case.add_topic_with("small", |it| it.config("max.message.bytes", "100")).await;
    let producer = case.client.producer().build().await.unwrap();
    let (typed, large) = (TypedTopic::new(small, Null, Utf8), "x".repeat(100));
    for refused in [
        producer.send_and_wait(Record::to(small).value(&large)).await,
        producer.send_typed_and_wait(typed.record((), &large)).await,
    ] {
        assert_error(&refused.unwrap_err(), ErrorKind::RecordTooLarge, &["max.message.bytes"]);
    }
    let first = producer.send_and_wait(Record::to(small).value("a")).await.unwrap();
    let second = producer.send_typed_and_wait(typed.record((), "b")).await.unwrap();
    assert_eq!((first.offset(), second.offset()), (Some(0), Some(1)));
    producer.close().await.unwrap();
}

async fn a_failure_is_logged_if_its_delivery_is_dropped_before_or_after(brokers: Brokers) {
    let log = Log::capture();
    let runtime = tokio::runtime::Handle::current();
    let case = brokers.case(1).await.with_client(|it| it.runtime(runtime)).await;
    let producer = case.client.producer().build().await.unwrap();
    let send = async |suffix| {
        let topic = case.add_topic_with(suffix, |it| it.config("max.message.bytes", "100")).await;
        producer.send(Record::to(topic).value(&[0; 100])).await
    };
    send("awaited").await.unwrap().await.unwrap_err();
    send("callback").await.unwrap().on_complete(drop);
    let held = send("after").await.unwrap();
    eventually("all fail", async || producer.metrics().records_failed() == 3).await;
    assert!(logged(&log).is_empty(), "{}", log.text());
    drop(held);
    assert_eq!(logged(&log), [1]);
    drop(send("before").await.unwrap());
    eventually("it fails", async || producer.metrics().records_failed() == 4).await;
    assert_eq!(logged(&log), [1, 1]);
    log.assert_has(&[&case.sibling("after"), &case.sibling("before"), "max.message.bytes"]);
}

#[tokio::test(start_paused = true)]
async fn a_held_delivery_does_not_hide_the_dropped_ones_of_its_batch() {
    let (log, (cluster, client)) = (Log::capture(), mock(1).await);
    cluster.inject(refuse(E::InvalidRecord).on(Api::Produce));
    let producer = client.producer().build().await.unwrap();
    let held = producer.send(Record::to("t")).await.unwrap();
    for _ in 0..9 {
        producer.send(Record::to("t")).await.unwrap();
    }
    sleep(secs(1)).await;
    assert_eq!(logged(&log), [9]);
    held.await.unwrap_err();
    producer.close().await.unwrap_err();
    assert_eq!(logged(&log), [9]);
    assert!(cluster.records("t", 0).unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_outage_logs_few_lines_that_count_every_record() {
    let (log, (cluster, client)) = (Log::capture(), mock(3).await);
    cluster.inject(refuse(E::InvalidRecord).on(Api::Produce));
    let producer = client.producer().build().await.unwrap();
    for _ in 0..3000 {
        producer.send(Record::to("t")).await.unwrap();
        sleep(ms(20)).await;
    }
    sleep(secs(30)).await;
    let lines = logged(&log);
    assert!(lines.len() <= 8 && lines.iter().sum::<u64>() == 3000, "{lines:?}");
    producer.send(Record::to("t")).await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(logged(&log).len(), lines.len() + 1);
    assert!(cluster.records("t", 0).unwrap().is_empty());
}

support::on_both!(
    send_and_wait_is_ok_only_for_a_written_record,
    a_failure_is_logged_if_its_delivery_is_dropped_before_or_after,
);
