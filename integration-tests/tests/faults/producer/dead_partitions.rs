//! A producer some of whose topics or partitions cannot be written to.

use std::time::Duration;

use ottla::producer::Producer;
use ottla::{ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::{Brokers, assert_error, eventually, mock, ms, refuse, secs, values};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

const BUFFER: usize = 1 << 20;
const VALUE: &[u8] = &[0; 1000];

/// Tasks that send to these partitions as fast as they can, until the set is dropped.
fn flood(producer: &Producer, topic: &'static str, partitions: &[i32]) -> JoinSet<()> {
    let send = |&partition| {
        let producer = producer.clone();
        async move {
            loop {
                let _ = producer.send(Record::to(topic).partition(partition).value(VALUE)).await;
            }
        }
    };
    partitions.iter().flat_map(|partition| [send(partition), send(partition)]).collect()
}

async fn until_nearly_full(producer: &Producer) {
    let is_full = async || producer.metrics().buffer_bytes_used() > BUFFER / 10 * 9;
    eventually("the buffer fills", is_full).await;
    sleep(ms(100)).await;
}

/// Writes twice the size of the buffer.
async fn write_much(producer: &Producer, record: impl Fn() -> Record<'static>, limit: Duration) {
    write(producer, record, 2 * BUFFER, limit).await;
}

async fn write(
    producer: &Producer,
    record: impl Fn() -> Record<'static>,
    bytes: usize,
    limit: Duration,
) {
    let write = async {
        for _ in 0..bytes / VALUE.len() {
            producer.send(record().value(VALUE)).await.unwrap();
        }
        producer.send_and_wait(record()).await.unwrap();
    };
    let written = timeout(limit, write).await;
    assert!(written.is_ok(), "the healthy partition is held up: {:?}", producer.metrics());
}

async fn a_deleted_topics_records_fail_as_unknown_until_it_is_made_again(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().build().await.unwrap();
    producer.send_and_wait(case.record("old")).await.unwrap();
    case.delete_topic(case.name).await;
    let (start, waiting) = (Instant::now(), producer.send(case.record("waiting")).await.unwrap());
    let words = [case.name, "does not exist"];
    assert_error(&waiting.await.unwrap_err(), ErrorKind::UnknownTopic, &words);
    case.assert_took(start, secs(5)..secs(8));
    let refusal = producer.send(case.record("new")).await.unwrap_err();
    assert_error(&refusal, ErrorKind::UnknownTopic, &words);
    assert_eq!(producer.metrics().buffer_bytes_used(), 0);

    case.create_topic_again(1).await;
    producer.send_and_wait(case.record("again")).await.unwrap();
    assert_eq!(case.values(0).await, ["again"]);
}

async fn records_fail_for_a_partition_that_the_new_topic_lacks(brokers: Brokers) {
    let case = brokers.case(3).await;
    let producer = case.client.producer().build().await.unwrap();
    producer.send_and_wait(case.record("old").partition(2)).await.unwrap();
    case.recreate_topic().await;
    let error = producer.send_and_wait(case.record("lost").partition(2)).await.unwrap_err();
    assert_error(&error, ErrorKind::UnknownPartition, &["only partitions 0 to 0"]);
    producer.send_and_wait(case.record("new")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_starting_broker_that_calls_a_topic_unknown_fails_nothing() {
    for are_others_down in [false, true] {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().build().await.unwrap();
        producer.send_and_wait(Record::to("t").value("a")).await.unwrap();
        let unknown = refuse(E::UnknownTopicOrPartition).on(Api::Produce).on(Api::Metadata);
        cluster.inject(unknown.broker(1));
        let others = [2, 3].into_iter().filter(|_| are_others_down);
        others.clone().for_each(|id| cluster.pause(id).unwrap());
        let delivery = producer.send(Record::to("t").value("b")).await.unwrap();
        sleep(secs(60)).await;
        cluster.clear_faults();
        others.for_each(|id| cluster.resume(id).unwrap());
        assert_eq!(delivery.await.unwrap().offset(), Some(1));
        assert_eq!(support::values(&cluster, "t", 0), ["a", "b"]);
    }
}

async fn a_deleted_topic_does_not_hold_up_a_healthy_one(brokers: Brokers) {
    let case = brokers.case(2).await;
    let healthy = case.add_topic("healthy", 1).await;
    // The buffer stays full for the whole test.
    let case = case.with_client(|it| it.unknown_topic_timeout(secs(600))).await;
    let producer = case.client.producer().buffer_memory(BUFFER).build().await.unwrap();
    producer.send_and_wait(case.record("old")).await.unwrap();
    case.delete_topic(case.name).await;
    let _flood = flood(&producer, case.name, &[0, 1]);
    until_nearly_full(&producer).await;
    // What is left of the buffer takes a round trip for each 13 kB, and busy brokers are slow.
    let (bytes, limit) = brokers.pick((2 * BUFFER, secs(1)), (BUFFER / 4, secs(50)));
    write(&producer, || Record::to(healthy), bytes, limit).await;
}

#[tokio::test(start_paused = true)]
async fn no_kind_of_dead_partition_holds_up_a_healthy_one() {
    let deaths: [fn(&MockCluster); 4] = [
        |cluster| cluster.remove_leader("t", 0).unwrap(),
        |cluster| drop(cluster.inject(Fault::refuse_connections().broker(1))),
        |cluster| cluster.pause(1).unwrap(),
        |cluster| {
            drop(cluster.inject(refuse(E::NotEnoughReplicas).partition("t", 0).on(Api::Produce)))
        },
    ];
    for kill in deaths {
        let (cluster, client) = mock(3).await;
        let producer = client.producer().buffer_memory(BUFFER).build().await.unwrap();
        producer.send_and_wait(Record::to("t").partition(0)).await.unwrap();
        cluster.disconnect(1).unwrap();
        kill(&cluster);
        let _flood = flood(&producer, "t", &[0]);
        until_nearly_full(&producer).await;
        write_much(&producer, || Record::to("t").partition(1), secs(1)).await;
        assert!(!support::values(&cluster, "t", 1).is_empty());
        // Keyless records may meet the dead partition, and must not stay with it.
        let keyless = async {
            for _ in 0..1000 {
                producer.send(Record::to("t").value(VALUE)).await.unwrap();
            }
        };
        timeout(secs(5), keyless).await.expect("keyless records are held up");
        assert!(producer.metrics().buffer_bytes_used() <= BUFFER);
    }
}

#[tokio::test(start_paused = true)]
async fn many_partitions_of_a_silent_broker_leave_memory_for_the_others() {
    let (cluster, client) = mock(300).await;
    let producer = client.producer().buffer_memory(4 * BUFFER).build().await.unwrap();
    producer.partition_count("t").await.unwrap();
    cluster.pause(1).unwrap();
    let _flood = flood(&producer, "t", &Vec::from_iter((0..300).step_by(3)));
    sleep(secs(1)).await;
    assert!(producer.metrics().buffer_bytes_used() > 7 * BUFFER / 2);
    write_much(&producer, || Record::to("t").partition(1), secs(15)).await;
    assert!(values(&cluster, "t", 0).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_lone_slow_partition_uses_the_whole_buffer_and_an_outage_nearly_all() {
    let (cluster, client) = mock(1).await;
    cluster.inject(Fault::delay_request(ms(100)).on(Api::Produce));
    let producer = client.producer().buffer_memory(BUFFER).build().await.unwrap();
    let _flood = flood(&producer, "t", &[0]);
    let used = || producer.metrics().buffer_bytes_used();
    eventually("all but a batch is used", async || used() > BUFFER - (16 << 10)).await;

    let producer = client.producer().buffer_memory(BUFFER).build().await.unwrap();
    producer.partition_count("t").await.unwrap();
    (1..=3).for_each(|id| cluster.pause(id).unwrap());
    let _flood = flood(&producer, "t", &[0]);
    until_nearly_full(&producer).await;
}

support::on_both!(
    a_deleted_topics_records_fail_as_unknown_until_it_is_made_again,
    records_fail_for_a_partition_that_the_new_topic_lacks,
    a_deleted_topic_does_not_hold_up_a_healthy_one,
);
