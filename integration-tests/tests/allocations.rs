//! Neither path allocates for each record. This is a program of its own, with one test, because
//! it counts on every thread.

use std::alloc::System;

use ottla::consumer::{Event, OffsetReset};
use ottla::producer::Compression;
use ottla::{Client, Record};
use ottla_testkit::Kafka;
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use support::{new_topic, secs};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const RECORDS: usize = 200_000;

/// What batches, requests and polls allocate stays far below this.
const RECORDS_PER_ALLOCATION: usize = 50;

async fn assert_none_per_record(what: &str, work: impl Future<Output = ()>) {
    let count = || ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations;
    let before = count();
    work.await;
    let allocations = count() - before;
    println!("{what}: {allocations} allocations for {RECORDS} records");
    assert!(allocations * RECORDS_PER_ALLOCATION < RECORDS, "{what}");
}

#[tokio::test]
async fn no_allocation_is_made_for_each_record() {
    let kafka = Kafka::builder().start().await.unwrap();
    let client = Client::connect(kafka.bootstrap_servers()).await.unwrap();
    for compression in [Compression::None, Compression::Lz4] {
        let topic = new_topic(&client, 3).await;
        // Batches fill, however slow the machine is.
        let producer = client.producer().batch_size(256 << 10).linger(secs(60));
        let producer = producer.compression(compression).build().await.unwrap();
        let mut deliveries = Vec::with_capacity(RECORDS);
        assert_none_per_record("produce", async {
            for number in 0..RECORDS {
                let key = number.to_be_bytes();
                let record = Record::to(&topic).key(&key).value(&[7; 100]).header("trace", &key);
                deliveries.push(producer.send(record).await.unwrap());
            }
            producer.flush().await.unwrap();
            for delivery in deliveries {
                delivery.await.unwrap().offset().unwrap();
            }
        })
        .await;

        let consumer = client.consumer().group(&topic).subscribe([&topic]);
        let consumer = consumer.auto_offset_reset(OffsetReset::Earliest);
        let mut owned = Vec::with_capacity(RECORDS);
        assert_none_per_record("consume", async {
            let mut consumer = consumer.build().await.unwrap();
            while owned.len() < RECORDS {
                let Event::Records(records) = consumer.poll().await.unwrap() else { continue };
                for record in &records {
                    assert_eq!(record.headers().next().unwrap().value(), record.key());
                    owned.push(record.into_owned());
                }
            }
            consumer.commit().await.unwrap();
        })
        .await;
    }
}
