//! The producer's batching, backpressure, results and shutdown.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use ottla::producer::{
    Acks, Compression, PartitionQuery, Partitioner, Partitioning, ProducerBuilder,
};
use ottla::{Client, ErrorKind, Record};
use ottla_testkit::{Api, Fault, MockCluster};
use support::{Brokers, Case, assert_error, eventually, mock, ms, numbers, secs, values};
use tokio::time::{Instant, sleep};

fn record(value: &str) -> Record<'_> {
    Record::to("t").value(value)
}

fn counts<const N: usize>(cluster: &MockCluster) -> [usize; N] {
    std::array::from_fn(|partition| values(cluster, "t", partition as i32).len())
}

async fn a_batch_leaves_when_it_has_lingered_or_is_full(brokers: Brokers) {
    let case = brokers.case(1).await;
    let large = "x".repeat(600);
    for (linger, value, wait) in [(0, "a", 0), (250, "a", 250), (250, &*large, 0)] {
        let producer =
            case.client.producer().linger(ms(linger)).batch_size(1000).build().await.unwrap();
        producer.send(Record::to(case.name).value("warm")).await.unwrap().await.unwrap();
        let start = Instant::now();
        let first = producer.send(Record::to(case.name).value(value)).await.unwrap();
        producer.send(Record::to(case.name).value(value)).await.unwrap();
        first.await.unwrap();
        case.assert_took(start, ms(wait)..ms(wait + 3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_full_buffer_makes_send_wait_and_try_send_refuse() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().buffer_memory(64 << 10).max_block(secs(2));
    let producer = producer.build().await.unwrap();
    producer.partition_count("t").await.unwrap();
    cluster.pause(1).unwrap();
    let (value, mut accepted) = ("x".repeat(1000), 0);
    let refusal = loop {
        match producer.try_send(record(&value)) {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
    };
    assert_error(&refusal, ErrorKind::WouldBlock, &["buffer.memory"]);
    assert!((32..=65).contains(&accepted) && producer.metrics().buffer_bytes_used() <= 64 << 10);

    let error = producer.send(record(&value)).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["max.block.ms", "buffer.memory"]);
    assert!(producer.send(record(&value)).now_or_never().is_none());
    let (sent, ()) = tokio::join!(producer.send(record(&value)), async {
        sleep(secs(1)).await;
        cluster.resume(1).unwrap();
    });
    sent.unwrap().await.unwrap();
    assert_eq!(counts(&cluster), [accepted + 1]);
}

async fn max_in_flight_limits_the_unanswered_requests(brokers: Brokers) {
    for limit in [1, 3, 5] {
        let case = brokers.case(1).await;
        let producer =
            case.client.producer().batch_size(100).max_in_flight(limit).build().await.unwrap();
        producer.send(Record::to(case.name).value("warm")).await.unwrap().await.unwrap();
        case.inject(Fault::black_hole_replies().on(Api::Produce));
        for value in numbers(0..100) {
            producer.send(Record::to(case.name).value(&value)).await.unwrap();
        }
        eventually("the window fills", async || producer.metrics().requests() > limit as u64).await;
        sleep(secs(1)).await;
        assert_eq!(producer.metrics().requests(), 1 + limit as u64);
        let written = case.values(0).await;
        assert_eq!(written[1..], numbers(0..written.len() - 1));
    }
}

async fn each_clone_reports_a_failure_that_nobody_awaited_once(brokers: Brokers) {
    let case = brokers.case(1).await;
    let small = case.add_topic_with("small", |it| it.config("max.message.bytes", "100")).await;
    let producer = case.client.producer().build().await.unwrap();
    let (other, large) = (producer.clone(), || Record::to(small).value(&[0; 100]));
    producer.send(large()).await.unwrap().await.unwrap_err();
    producer.flush().await.unwrap();
    producer.send(large()).await.unwrap();
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::RecordTooLarge);
    producer.flush().await.unwrap();
    assert_eq!(other.close().await.unwrap_err().kind(), ErrorKind::RecordTooLarge);
}

async fn a_delivery_can_be_awaited_again_after_a_timeout(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().linger(secs(10)).build().await.unwrap();
    let mut delivery = producer.send(Record::to(case.name).value("a")).await.unwrap();
    let error = delivery.wait_timeout(secs(1)).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Timeout && error.may_be_written(), "{error}");
    assert_eq!(delivery.await.unwrap().offset(), Some(0));
}

async fn run_bad_callbacks(client: &Client, topic: &str) {
    let (producer, record) = (client.producer().build().await.unwrap(), || Record::to(topic));
    let (unstick, stuck) = mpsc::channel::<()>();
    let called = Arc::new(AtomicUsize::new(0));
    producer.send(record()).await.unwrap().on_complete(move |_| stuck.recv().unwrap());
    producer.send(record()).await.unwrap().on_complete(|_| panic!("on purpose"));
    for _ in 0..100 {
        let called = called.clone();
        producer.send(record()).await.unwrap().on_complete(move |result| {
            called.fetch_add(result.is_ok().into(), Relaxed);
        });
    }
    assert_eq!(producer.send(record()).await.unwrap().await.unwrap().offset(), Some(102));
    eventually("the other callbacks run", async || called.load(Relaxed) == 100).await;
    unstick.send(()).unwrap();
    producer.close().await.unwrap();
}

#[tokio::test]
async fn a_stuck_or_panicking_callback_harms_no_other_record() {
    let cluster = support::mock_builder().topic("t", 1).listen().await.unwrap();
    run_bad_callbacks(&cluster.client().build().await.unwrap(), "t").await;
}

#[cfg(feature = "long")]
#[tokio::test]
async fn a_stuck_or_panicking_callback_harms_no_other_record_on_kafka() {
    let case = Brokers::Real.case(1).await;
    run_bad_callbacks(&case.client, case.name).await;
}

async fn close_writes_what_is_lingering_under_every_acks(brokers: Brokers) {
    for acks in [Acks::None, Acks::Leader, Acks::All] {
        let case = brokers.case(1).await;
        let producer =
            case.client.producer().acks(acks).enable_idempotence(false).linger(secs(100));
        let producer = producer.build().await.unwrap();
        for value in numbers(0..5000) {
            producer.send(Record::to(case.name).value(&value)).await.unwrap();
        }
        producer.close().await.unwrap();
        // Only under acks=all does Kafka show the records as soon as it has answered.
        if brokers == Brokers::Real {
            eventually("all arrive", async || case.counts().await == [5000]).await;
        }
        assert_eq!(case.values(0).await, numbers(0..5000), "{acks:?}");
    }
}

async fn close_keeps_its_deadline_and_settles_what_is_left(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().build().await.unwrap();
    producer.send(Record::to(case.name).value("warm")).await.unwrap().await.unwrap();
    let silence = case.inject(brokers.pick(Fault::freeze(), Fault::black_hole()));
    let delivery = producer.send(Record::to(case.name).value("a")).await.unwrap();
    let start = Instant::now();
    assert_eq!(producer.close_timeout(secs(3)).await.unwrap_err().kind(), ErrorKind::Timeout);
    case.assert_took(start, secs(3)..ms(3011));
    assert!(delivery.now_or_never().unwrap().unwrap_err().may_be_written());
    assert_eq!(
        producer.send(Record::to(case.name).value("b")).await.unwrap_err().kind(),
        ErrorKind::Closed
    );
    // A freeze silences the reader too, and a thawed broker gets the record that was in doubt.
    silence.remove();
    let written = case.values(0).await;
    assert!(written == ["warm"] || written == ["warm", "a"], "{written:?}");
}

#[tokio::test(start_paused = true)]
async fn dropping_the_producer_still_sends_and_then_closes_its_sockets() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().linger(secs(100)).build().await.unwrap();
    let delivery = producer.send(record("a")).await.unwrap();
    drop((producer, client));
    assert_eq!(delivery.await.unwrap().offset(), Some(0));
    eventually("the sockets close", async || cluster.open_connections() == 0).await;
}

/// Returns how many records were accepted.
async fn race_sends_with_close(client: &Client, topic: &'static str) -> usize {
    let mut written = 0;
    for round in 0..40 {
        let producer = client.producer().linger(ms(round % 2)).buffer_memory(16 << 10);
        let producer = producer.build().await.unwrap();
        producer.partition_count(topic).await.unwrap();
        let senders = [(); 3].map(|()| {
            let producer = producer.clone();
            tokio::spawn(async move {
                let mut deliveries = Vec::new();
                loop {
                    match producer.send(Record::to(topic)).await {
                        Ok(delivery) => deliveries.push(delivery),
                        Err(error) => break (error.kind(), deliveries),
                    }
                }
            })
        });
        sleep(ms(round % 5)).await;
        producer.close().await.unwrap();
        for sender in senders {
            let (refusal, deliveries) = sender.await.unwrap();
            assert_eq!(refusal, ErrorKind::Closed);
            written += deliveries.len();
            deliveries.into_iter().for_each(|d| drop(d.now_or_never().unwrap().unwrap()));
        }
    }
    written
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_send_that_races_with_close_is_written_or_refused() {
    let cluster = support::mock_builder().topic("t", 2).listen().await.unwrap();
    let written = race_sends_with_close(&cluster.client().build().await.unwrap(), "t").await;
    assert_eq!(counts::<2>(&cluster).iter().sum::<usize>(), written);
}

#[cfg(feature = "long")]
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn a_send_that_races_with_close_is_written_or_refused_on_kafka() {
    let case = Brokers::Real.case(2).await;
    let written = race_sends_with_close(&case.client, case.name).await;
    assert_eq!(case.counts::<2>().await.iter().sum::<usize>(), written);
}

/// The sender has no periodic tick, so one lost wake-up would end in a delivery timeout.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_wake_up_is_lost_between_senders_and_the_sender_task() {
    let cluster = support::mock_builder().topic("t", 1).listen().await.unwrap();
    let producer = cluster.client().build().await.unwrap().producer().linger(ms(0));
    let producer = producer.build().await.unwrap();
    let tasks = [(); 3].map(|()| {
        let producer = producer.clone();
        tokio::spawn(async move {
            for _ in 0..700 {
                producer.send(record("v")).await.unwrap().await.unwrap();
            }
        })
    });
    futures_util::future::try_join_all(tasks).await.unwrap();
    assert_eq!(counts(&cluster), [2100]);
}

#[test]
fn a_runtime_that_shuts_down_fails_waiting_and_later_calls() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let given = runtime();
    let (_cluster, producer, delivery) = given.block_on(async {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().linger(secs(100)).build().await.unwrap();
        let delivery = producer.send(record("a")).await.unwrap();
        (cluster, producer, delivery)
    });
    drop(given);
    runtime().block_on(async {
        assert_error(&delivery.await.unwrap_err(), ErrorKind::Closed, &["runtime"]);
        assert!(producer.send(record("b")).await.unwrap_err().is_fatal());
        producer.close().await.unwrap_err();
    });
}

/// Sends 30 records with this key to three partitions, and returns their shares in rising order.
async fn spread(case: &Case, producer: ProducerBuilder, key: Option<&[u8]>) -> [usize; 3] {
    let producer = producer.build().await.unwrap();
    for _ in 0..30 {
        producer.send(Record::to(case.name).nullable_key(key).value("v")).await.unwrap();
    }
    producer.flush().await.unwrap();
    let mut counts = case.counts().await;
    counts.sort();
    counts
}

async fn sticky_fills_a_batch_where_round_robin_spreads_it(brokers: Brokers) {
    for (partitioning, expected) in
        [(Partitioning::UniformSticky, [0, 0, 30]), (Partitioning::RoundRobin, [10, 10, 10])]
    {
        let case = brokers.case(3).await;
        let producer = case.client.producer().partitioning(partitioning);
        assert_eq!(spread(&case, producer, None).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn sticky_steers_away_from_a_slow_broker_and_a_leaderless_partition() {
    let (cluster, client) = mock(3).await;
    cluster.remove_leader("t", 2).unwrap();
    cluster.inject(Fault::delay_request(ms(200)).on(Api::Produce).broker(2));
    let producer = client.producer().batch_size(1000).build().await.unwrap();
    let value = "x".repeat(100);
    for _ in 0..3000 {
        producer.send(record(&value)).await.unwrap();
        sleep(ms(1)).await;
    }
    producer.flush().await.unwrap();
    let [fast, slow, leaderless] = counts(&cluster);
    assert!(leaderless == 0 && slow * 2 < fast, "{fast} {slow} {leaderless}");
}

async fn a_custom_partition_out_of_range_fails_that_record_alone(brokers: Brokers) {
    struct ByValue(&'static str, Option<i32>);
    impl Partitioner for ByValue {
        fn partition(&self, query: &PartitionQuery<'_>) -> Option<i32> {
            assert_eq!(
                (query.topic(), query.partition_count(), query.leader(1)),
                (self.0, 2, self.1)
            );
            str::from_utf8(query.value()?).ok()?.parse().ok()
        }
    }
    let case = brokers.case(2).await;
    let partitioner = ByValue(case.name, case.leader(1).await);
    let producer = case.client.producer().partitioner(partitioner).build().await.unwrap();
    for value in ["2", "-1"] {
        let error = producer.send(Record::to(case.name).value(value)).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownPartition, "{error}");
        producer.send(Record::to(case.name).value("1")).await.unwrap();
    }
    producer.close().await.unwrap();
    assert_eq!(case.counts().await, [0, 2]);
}

async fn added_partitions_are_used_after_a_refresh(brokers: Brokers) {
    let case = brokers.case(1).await.with_client(|it| it.metadata_max_age(secs(5))).await;
    let producer = case.client.producer().build().await.unwrap();
    assert_eq!(producer.partition_count(case.name).await.unwrap(), 1);
    case.add_partitions(3).await;
    let count = async || producer.partition_count(case.name).await.unwrap();
    case.within(secs(10), eventually("a refresh", async || count().await == 3)).await;
    producer.send(Record::to(case.name).value("a").partition(2)).await.unwrap().await.unwrap();
    assert_eq!(case.counts().await, [0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_throttled_broker_gets_no_request_until_its_time_is_up() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    cluster.inject(Fault::throttle(secs(40)).on(Api::Produce).times(1));
    for value in ["a", "b"] {
        producer.send(record(value)).await.unwrap().await.unwrap();
    }
    // The time is above request.timeout.ms, and yet nothing timed out.
    assert_eq!((producer.metrics().retries(), counts(&cluster)), (0, [2]));
}

#[tokio::test(start_paused = true)]
async fn a_pattern_consumer_on_the_same_client_does_not_keep_topics_from_being_created() {
    let cluster = support::mock_builder().topic("t", 1).in_memory().unwrap();
    let client = cluster.client().allow_auto_create_topics(true).build().await.unwrap();
    let _consumer = client.consumer().group("g").subscribe_pattern("t").build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("new").partition(0).value("v")).await.unwrap().await.unwrap();
    assert_eq!(values(&cluster, "new", 0), ["v"]);
}

async fn sticky_steers_away_from_a_slow_broker(brokers: Brokers) {
    let case = brokers.case(3).await;
    let slow = case.leader(0).await.unwrap();
    case.inject(Fault::delay_request(ms(1500)).on(Api::Produce).broker(slow));
    let producer = case.client.producer().batch_size(4000).build().await.unwrap();
    for _ in 0..3000 {
        producer.send(Record::to(case.name).value(&[0; 100])).await.unwrap();
        sleep(ms(10)).await;
    }
    producer.flush().await.unwrap();
    let [slow, fast, other] = case.counts().await;
    assert!(slow * 3 < fast + other, "{slow} {fast} {other}");
}

async fn round_robin_hashes_keys_unless_it_is_told_to_ignore_them(brokers: Brokers) {
    for (is_ignored, expected) in [(false, [0, 0, 30]), (true, [10, 10, 10])] {
        let case = brokers.case(3).await;
        let producer = case.client.producer().partitioning(Partitioning::RoundRobin);
        let producer = producer.partitioner_ignore_keys(is_ignored);
        assert_eq!(spread(&case, producer, Some(b"same")).await, expected);
    }
}

async fn a_higher_compression_level_gives_smaller_batches_that_read_back(brokers: Brokers) {
    let values = Vec::from_iter((0..2000).map(|n| format!("order {} of {}", n * n % 977, n % 31)));
    let mut sizes = Vec::new();
    for level in [1, 9] {
        let case = brokers.case(1).await;
        let producer =
            case.client.producer().compression(Compression::Gzip).compression_level(level);
        let producer = producer.linger(secs(60)).build().await.unwrap();
        for value in &values {
            producer.send(case.record(value)).await.unwrap();
        }
        producer.close().await.unwrap();
        assert_eq!(case.values(0).await, values);
        sizes.push(producer.metrics().bytes_after_compression());
    }
    assert!(sizes[1] < sizes[0], "{sizes:?}");
}

support::on_both!(
    a_batch_leaves_when_it_has_lingered_or_is_full,
    max_in_flight_limits_the_unanswered_requests,
    each_clone_reports_a_failure_that_nobody_awaited_once,
    a_delivery_can_be_awaited_again_after_a_timeout,
    close_writes_what_is_lingering_under_every_acks,
    close_keeps_its_deadline_and_settles_what_is_left,
    sticky_fills_a_batch_where_round_robin_spreads_it,
    a_custom_partition_out_of_range_fails_that_record_alone,
    added_partitions_are_used_after_a_refresh,
    sticky_steers_away_from_a_slow_broker,
    round_robin_hashes_keys_unless_it_is_told_to_ignore_them,
    a_higher_compression_level_gives_smaller_batches_that_read_back,
);
