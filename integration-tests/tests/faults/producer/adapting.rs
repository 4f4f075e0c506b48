//! Batches, linger and the buffer, while they are not set and when they are.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ottla::producer::{Acks, Producer, ProducerBuilder};
use ottla::{Client, Connector, Record, Socket};
use ottla_codec::ResponseError;
use ottla_testkit::{Api, Fault, MockCluster};
use support::{Brokers, Case, eventually, mock, ms, refuse, values};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, duplex, split};
use tokio::time::{Instant, sleep};

const MB: usize = 1_000_000;

/// Of 1,000 bytes, with its number in front.
fn value(number: usize) -> String {
    format!("{number:<1000}")
}

/// Sends about `bytes` to partition 0, and returns the most memory that was in use.
async fn flood(producer: &Producer, topic: &str, bytes: usize) -> usize {
    let mut most = 0;
    for number in 0..bytes / 1000 {
        producer.send(Record::to(topic).partition(0).value(&value(number))).await.unwrap();
        most = most.max(producer.metrics().buffer_bytes_used());
    }
    producer.flush().await.unwrap();
    most
}

async fn assert_flooded(case: &Case, bytes: usize) {
    assert!(case.values(0).await.into_iter().eq((0..bytes / 1000).map(value)));
}

async fn batches_grow_under_load_unless_their_size_is_set_or_nothing_is_acknowledged(
    brokers: Brokers,
) {
    type Set = fn(ProducerBuilder) -> ProducerBuilder;
    let cases: [(Set, _); 3] = [
        (|it| it, 100_000.0..1e6),
        (|it| it.batch_size(16_384), 8000.0..16_384.0),
        (|it| it.acks(Acks::None).enable_idempotence(false), 8000.0..16_384.0),
    ];
    for (set, sizes) in cases {
        let case = brokers.case(1).await;
        case.inject(Fault::delay_reply(ms(20)).on(Api::Produce).times(8)).may_not_fire();
        let producer = set(case.client.producer()).build().await.unwrap();
        flood(&producer, case.name, 3 * MB).await;
        producer.close().await.unwrap();
        let mean = producer.metrics().bytes_per_batch().unwrap();
        assert!(sizes.contains(&mean), "{mean}");
        // Under acks=0 the close does not wait for the replicas.
        eventually("all have come", async || case.values(0).await.len() == 3000).await;
        assert_flooded(&case, 3 * MB).await;
    }
}

async fn a_topic_with_a_low_limit_costs_one_refusal_and_is_then_written_at_that_limit(
    brokers: Brokers,
) {
    let case = brokers.case(3).await;
    case.limit_batches(60_000).await;
    let producer = case.client.producer().linger(ms(1000)).build().await.unwrap();
    flood(&producer, case.name, 3 * MB).await;
    assert_flooded(&case, 3 * MB).await;
    let first = producer.metrics();
    let too_large = case.requests(Api::Produce).into_iter().filter(|it| it.size() > 61_000);
    assert_eq!((too_large.count(), case.requests(Api::DescribeConfigs).len()), (1, 1));

    flood(&producer, case.name, 3 * MB).await;
    let later = producer.metrics().since(&first);
    assert!(later.retries() == 0 && later.bytes_per_batch().unwrap() > 50_000.0, "{later:?}");
}

#[tokio::test(start_paused = true)]
async fn one_refusal_serves_all_of_a_brokers_partitions_even_if_it_keeps_the_limit_to_itself() {
    for may_describe in [true, false] {
        let (cluster, client) = mock(6).await;
        (0..6).for_each(|partition| cluster.move_leader("t", partition, 1).unwrap());
        cluster.set_topic_config("t", "max.message.bytes", 20_000).unwrap();
        if !may_describe {
            cluster
                .inject(refuse(ResponseError::TopicAuthorizationFailed).on(Api::DescribeConfigs));
        }
        let producer = client.producer().build().await.unwrap();
        for number in 0..1800 {
            let value = value(number / 6);
            producer
                .send(Record::to("t").partition(number as i32 % 6).value(&value))
                .await
                .unwrap();
        }
        producer.flush().await.unwrap();
        for partition in 0..6 {
            assert!(values(&cluster, "t", partition).into_iter().eq((0..300).map(value)));
        }
        let produced = cluster.requests().into_iter().filter(|it| it.api() == Api::Produce);
        let sent: usize = produced.map(|it| it.size()).sum();
        // The records take 1.82 MB, and only one piece of under 64 KiB went twice.
        assert!(sent < 1_890_000, "{sent}");
    }
}

async fn a_limit_that_is_lowered_under_load_loses_and_repeats_nothing(brokers: Brokers) {
    let case = brokers.case(1).await;
    let producer = case.client.producer().linger(ms(1000)).build().await.unwrap();
    flood(&producer, case.name, 2 * MB).await;
    case.limit_batches(30_000).await;
    flood(&producer, case.name, 4 * MB).await;
    assert!(case.values(0).await.into_iter().eq((0..2000).chain(0..4000).map(value)));
    assert!(case.requests(Api::DescribeConfigs).len() <= 1);
}

/// Carries 1,000 bytes in each `pause`, and closes on a request that is larger than `limit`.
struct Narrow {
    inner: Arc<dyn Connector>,
    pause: Duration,
    limit: usize,
}

impl Connector for Narrow {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        let (pause, limit) = (self.pause, self.limit);
        Box::pin(async move {
            let (mut replies, mut to_broker) = split(self.inner.connect(host, port).await?);
            let (near, far) = duplex(4 * MB);
            let (mut requests, mut to_client) = split(far);
            let forward = async move {
                while let Ok(size) = requests.read_u32().await {
                    if size as usize > limit {
                        break;
                    }
                    let mut request = vec![0; size as usize];
                    requests.read_exact(&mut request).await?;
                    sleep(pause * (size / 1000)).await;
                    to_broker.write_all(&[&size.to_be_bytes(), &request[..]].concat()).await?;
                }
                io::Result::Ok(())
            };
            tokio::spawn(async move {
                tokio::select! { _ = forward => {}, _ = copy(&mut replies, &mut to_client) => {} }
            });
            Ok(Box::new(near) as Box<dyn Socket>)
        })
    }
}

async fn behind(cluster: &MockCluster, pause: Duration, limit: usize) -> Client {
    let narrow = Narrow { inner: Arc::new(cluster.connector()), pause, limit };
    cluster.client().connector(narrow).build().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_link_that_is_too_slow_for_a_large_batch_loses_no_connection() {
    let (cluster, _) = mock(1).await;
    let client = behind(&cluster, ms(32), usize::MAX).await;
    flood(&client.producer().build().await.unwrap(), "t", 2 * MB).await;
    assert!(values(&cluster, "t", 0).into_iter().eq((0..2000).map(value)));
    assert_eq!(client.metrics().connections_lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_path_that_closes_on_large_requests_loses_and_repeats_nothing() {
    for (partitions, limit, most_lost) in [(8, 1 << 20, 3), (8, 500_000, 3), (1, 200_000, 80)] {
        let (cluster, _) = mock(partitions).await;
        (0..partitions).for_each(|partition| cluster.move_leader("t", partition, 1).unwrap());
        let client = behind(&cluster, Duration::ZERO, limit).await;
        let producer = client.producer().build().await.unwrap();
        for number in 0..3000 / partitions as usize {
            for partition in 0..partitions {
                let value = value(number);
                producer.send(Record::to("t").partition(partition).value(&value)).await.unwrap();
            }
        }
        producer.flush().await.unwrap();
        for partition in 0..partitions {
            let expected = (0..3000 / partitions as usize).map(value);
            assert!(values(&cluster, "t", partition).into_iter().eq(expected));
        }
        let lost = client.metrics().connections_lost();
        assert!(lost <= most_lost, "{lost} under {limit}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_just_past_the_delivery_timeout_fails_only_the_oldest_records() {
    let (cluster, client) = mock(1).await;
    let producer = warm(client.producer()).await;
    cluster.remove_leader("t", 0).unwrap();
    for number in 0..605 {
        producer.send(Record::to("t").value(&value(number))).await.unwrap();
        sleep(ms(200)).await;
    }
    cluster.move_leader("t", 0, 1).unwrap();
    producer.flush().await.unwrap_err();
    let failed = producer.metrics().records_failed();
    assert!((1..=20).contains(&failed), "{failed}");
}

async fn a_bad_record_takes_nothing_of_a_grown_batch_along(brokers: Brokers) {
    let case = brokers.case(1).await;
    let topic = case.add_topic_with("compact", |it| it.config("cleanup.policy", "compact")).await;
    let producer = case.client.producer().linger(ms(1000)).build().await.unwrap();
    for number in 0..900 {
        let (value, key) = (value(number), number.to_be_bytes());
        let record = Record::to(topic).nullable_key((number != 700).then_some(&key[..]));
        producer.send(record.value(&value)).await.unwrap();
    }
    producer.flush().await.unwrap_err();
    let written = case.values_of(topic, 0).await;
    let numbers = Vec::from_iter(written.iter().map(|it| it.trim().parse::<usize>().unwrap()));
    assert_eq!(numbers, Vec::from_iter((0..900).filter(|&number| number != 700)));
    assert_eq!(producer.metrics().records_written(), numbers.len() as u64);
}

#[tokio::test(start_paused = true)]
async fn keyless_records_spread_evenly_at_a_low_rate_even_after_a_flood() {
    let (cluster, client) = mock(4).await;
    let producer = client.producer().build().await.unwrap();
    let (value, counts) = (value(0), || [0, 1, 2, 3].map(|it| values(&cluster, "t", it).len()));
    for _ in 0..8000 {
        producer.send(Record::to("t").value(&value)).await.unwrap();
    }
    producer.flush().await.unwrap();
    assert!(producer.metrics().bytes_per_batch().unwrap() > 50_000.0);
    let before = counts();
    for _ in 0..320 {
        producer.send(Record::to("t").value(&value)).await.unwrap();
        sleep(ms(20)).await;
    }
    let shares = Vec::from_iter(counts().into_iter().zip(before).map(|(now, then)| now - then));
    assert!(shares.iter().all(|share| (64..=96).contains(share)), "{shares:?}");
}

async fn warm(builder: ProducerBuilder) -> Producer {
    let producer = builder.build().await.unwrap();
    producer.send_and_wait(Record::to("t").value("warm")).await.unwrap();
    producer
}

#[tokio::test(start_paused = true)]
async fn awaiting_a_delivery_ends_its_linger_unless_that_is_set() {
    let (_cluster, client) = mock(1).await;
    for (builder, wait) in [(client.producer(), 0), (client.producer().linger(ms(5)), 5)] {
        let (producer, start) = (warm(builder).await, Instant::now());
        for _ in 0..10 {
            producer.send_and_wait(Record::to("t").value("v")).await.unwrap();
        }
        assert_eq!(start.elapsed(), ms(10 * wait));
    }
}

#[tokio::test(start_paused = true)]
async fn senders_who_do_not_wait_keep_their_batches() {
    let (_cluster, client) = mock(1).await;
    let producer = warm(client.producer()).await;
    for _ in 0..100 {
        producer.send(Record::to("t").value("v")).await.unwrap();
        sleep(ms(1)).await;
    }
    assert!(producer.metrics().requests() <= 1 + 20);
}

#[tokio::test(start_paused = true)]
async fn records_that_are_awaited_behind_a_request_leave_together_with_its_reply() {
    let (cluster, client) = mock(1).await;
    let producer = warm(client.producer()).await;
    cluster.inject(Fault::delay_reply(ms(3)).on(Api::Produce));
    let after = async |wait| {
        sleep(ms(wait)).await;
        producer.send_and_wait(Record::to("t").value("v")).await.unwrap();
    };
    let start = Instant::now();
    tokio::join!(after(0), after(1), after(2));
    assert_eq!((producer.metrics().requests(), start.elapsed()), (1 + 2, ms(6)));
}

async fn most_used(
    client: &Client,
    set: fn(ProducerBuilder) -> ProducerBuilder,
) -> (usize, Duration) {
    let (producer, start) = (warm(set(client.producer())).await, Instant::now());
    (flood(&producer, "t", 40 * MB).await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn the_buffer_holds_what_keeps_the_broker_busy_unless_its_size_is_set() {
    let (cluster, client) = mock(1).await;
    cluster.inject(Fault::delay_reply(ms(2)).on(Api::Produce));
    let adapted = most_used(&client, |it| it).await;
    let set = most_used(&client, |it| it.buffer_memory(32 << 20)).await;
    assert!(adapted.0 < 16 * MB && set.0 > 28 * MB, "{adapted:?} {set:?}");
    assert!(adapted.1 <= set.1 + ms(10), "{adapted:?} {set:?}");
}

#[tokio::test(start_paused = true)]
async fn the_whole_buffer_is_there_for_an_outage_and_for_try_send() {
    let (cluster, client) = mock(1).await;
    let value = "x".repeat(100_000);
    let (waiting, trying) = (warm(client.producer()).await, warm(client.producer()).await);
    cluster.pause(cluster.leader("t", 0).unwrap()).unwrap();
    let start = Instant::now();
    for _ in 0..250 {
        trying.try_send(Record::to("t").value(&value)).unwrap();
        tokio::task::yield_now().await;
    }
    for _ in 0..250 {
        waiting.send(Record::to("t").value(&value)).await.unwrap();
        tokio::task::yield_now().await;
    }
    assert!((ms(1)..ms(600)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert!(waiting.send(Record::to("t").value(&value)).now_or_never().is_some());
}

support::on_both!(
    batches_grow_under_load_unless_their_size_is_set_or_nothing_is_acknowledged,
    a_topic_with_a_low_limit_costs_one_refusal_and_is_then_written_at_that_limit,
    a_limit_that_is_lowered_under_load_loses_and_repeats_nothing,
    a_bad_record_takes_nothing_of_a_grown_batch_along,
);
