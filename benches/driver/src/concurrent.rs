//! Consuming through a task per partition, and through the concurrent handler.

use futures_util::StreamExt;
use ottla::consumer::{ConsumerRecord, Order, PartitionStream};
use ottla_benches::driver::{Job, Report, Result, Tally};
use tokio::task::JoinSet;

const HANDLERS: usize = 32;

fn len(record: ConsumerRecord<'_>) -> u64 {
    [record.key(), record.value()].iter().flatten().map(|it| it.len() as u64).sum()
}

pub(crate) async fn streams(job: &Job) -> Result<Report> {
    let mut tally = Tally::new(job);
    let consumer = super::consumer(&super::connect(job).await?, job).stop_at_end(true);
    let mut partitions = consumer.build().await?.into_partition_streams();
    let mut tasks = JoinSet::new();
    while !tally.is_done() {
        tokio::select! {
            Some(partition) = partitions.next() => {
                // The first one starts the clock on the wall.
                tally.add_many(0, 0);
                tasks.spawn(read(partition?));
            }
            Some(counts) = tasks.join_next() => {
                let (records, bytes) = counts??;
                tally.add_many(records, bytes);
            }
            else => break,
        }
    }
    Ok(tally.report())
}

async fn read(mut partition: PartitionStream) -> Result<(u64, u64)> {
    let (mut records, mut bytes) = (0, 0);
    while let Some(record) = partition.next().await.transpose()? {
        (records, bytes) = (records + 1, bytes + len(record.as_record()));
        record.ack();
    }
    Ok((records, bytes))
}

pub(crate) async fn handler(job: &Job) -> Result<Report> {
    let mut tally = Tally::new(job);
    let consumer = super::consumer(&super::connect(job).await?, job).stop_at_end(true);
    let handle = |record: ottla::consumer::OwnedRecord| {
        tally.add(record.key(), record.value());
        async { Ok::<_, ottla::Error>(()) }
    };
    consumer.build().await?.for_each_concurrent(HANDLERS, Order::Partition, handle).await?;
    Ok(tally.report())
}
