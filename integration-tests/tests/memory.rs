//! Downloads and memory under slow readers, at full size on real Kafka and with default settings.
//! This is a program of its own, with one test, because it counts the heap of every thread.

use std::alloc::System;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use ottla::Client;
use ottla::consumer::{Consumer, OffsetReset, Order};
use ottla_testkit::Kafka;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::flow::{Handled, Way, huge_batches, write_backlog};
use support::{eventually, ms, new_topic, secs};
use tokio::time::{interval, sleep, timeout};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MIB: u64 = 1 << 20;
/// The default of `prefetch.max.bytes`.
const BUDGET: u64 = 50 * MIB;

fn heap() -> u64 {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated.saturating_sub(stats.bytes_deallocated) as u64
}

/// The most that the heap grows while `work` runs, sampled each millisecond.
async fn peak_growth(work: impl Future<Output = ()>) -> u64 {
    let (before, mut peak, mut ticks) = (heap(), 0, interval(ms(1)));
    let mut work = std::pin::pin!(work);
    loop {
        tokio::select! {
            () = &mut work => return peak,
            _ = ticks.tick() => peak = peak.max(heap().saturating_sub(before)),
        }
    }
}

async fn reader(client: &Client, topic: &str) -> Consumer {
    let consumer = client.consumer().assign_topics([topic]).max_poll_records(50);
    consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap()
}

/// Reads for a while in each of these `ways`, with `time` for each record of `len` bytes.
async fn check(client: &Client, topic: &str, ways: &[Way], time: Duration, len: u64) {
    for &way in ways {
        let (handled, mut fetched) = (Handled::default(), 0);
        let peak = peak_growth(async {
            let consumer = reader(client, topic).await;
            let handle = consumer.handle();
            let watch = async {
                eventually("a record is handled", async || handled.bytes() > 0).await;
                sleep(secs(8)).await;
            };
            tokio::select! {
                () = way.read(consumer, time, handled.clone()) => panic!("{way:?} ended"),
                () = watch => fetched = handle.metrics().fetched_bytes(),
            }
            handle.close().await.unwrap();
        });
        let (peak, handled) = (peak.await, handled.bytes());
        let [down, up, most] = [fetched, handled, peak].map(|it| it as f64 / MIB as f64);
        println!("  {way:?}: {down:.1} MiB downloaded for {up:.1} handled, heap {most:.1} MiB");
        let in_hand = if let Way::Handlers(_, limit) = way { limit as u64 * len } else { 0 };
        assert!(fetched <= handled + handled / 4 + BUDGET, "{way:?}");
        assert!(peak <= BUDGET + in_hand + 16 * MIB, "{way:?}");
    }
}

async fn an_unread_partition_of_huge_batches_holds_up_no_other(client: &Client) {
    let topic = new_topic(client, 8).await;
    write_backlog(huge_batches(client, 50_000_000), &topic, 0..8, 990, 100_000).await;
    let mut partitions = reader(client, &topic).await.into_partition_streams();
    let mut streams: Vec<_> = partitions.by_ref().take(8).map(Result::unwrap).collect().await;
    let mut unread = streams.remove(0);
    unread.next().await.unwrap().unwrap().ack();
    let others =
        streams.into_iter().map(|it| it.take(990).for_each(async |it| _ = it.unwrap().ack()));
    timeout(secs(300), join_all(others)).await.expect("the others are held up");
    assert_eq!(unread.next().await.unwrap().unwrap().offset(), 1);
}

#[tokio::test]
async fn slow_readers_keep_to_the_budget() {
    let kafka = Kafka::builder().start().await.unwrap();
    let client = Client::builder().bootstrap_servers(kafka.bootstrap_servers());
    let client = client.unknown_topic_timeout(secs(60)).build().await.unwrap();
    let [by_partition, by_key] = [Order::Partition, Order::Key].map(|it| Way::Handlers(it, 64));

    println!("24 partitions of 1 kB records, and an idle one:");
    let topic = new_topic(&client, 25).await;
    write_backlog(client.producer(), &topic, 0..24, 6000, 1000).await;
    check(&client, &topic, &Way::ALL, ms(100), 1000).await;

    println!("16 partitions of 100 kB records with one key:");
    let topic = new_topic(&client, 16).await;
    write_backlog(client.producer(), &topic, 0..16, 320, 100_000).await;
    check(&client, &topic, &[by_key], ms(100), 100_000).await;

    println!("1,000 partitions of 1 kB records:");
    let topic = new_topic(&client, 1000).await;
    write_backlog(client.producer(), &topic, 0..1000, 400, 1000).await;
    check(&client, &topic, &[by_partition, by_key, Way::Poll], ms(2), 1000).await;

    an_unread_partition_of_huge_batches_holds_up_no_other(&client).await;
}
