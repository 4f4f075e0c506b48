//! Backlogs and slow readers, for the tests of flow control.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use ottla::consumer::{Consumer, ConsumerRecord, Event, Order, OwnedRecord, StreamRecord};
use ottla::producer::{Compression, ProducerBuilder};
use ottla::{Client, Record};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::secs;

/// A way to read, in which each record takes a while.
#[derive(Clone, Copy, Debug)]
pub enum Way {
    /// `for_each_concurrent`, with this limit.
    Handlers(Order, usize),
    /// A task for each partition's stream.
    PartitionStreams,
    /// The one stream.
    Stream,
    /// A poll loop.
    Poll,
    /// A poll loop that hands each poll's records to a task, and pauses their partitions meanwhile.
    PollAndPause,
}

/// The bytes of the values that have been handled, by partition.
#[derive(Clone, Debug, Default)]
pub struct Handled(Arc<Mutex<BTreeMap<i32, u64>>>);

impl Handled {
    /// Over all partitions.
    pub fn bytes(&self) -> u64 {
        self.0.lock().unwrap().values().sum()
    }

    /// The partitions that have had a record handled.
    pub fn partitions(&self) -> Vec<i32> {
        self.0.lock().unwrap().keys().copied().collect()
    }

    async fn handle(&self, record: ConsumerRecord<'_>, time: Duration) {
        sleep(time).await;
        let len = record.value().map_or(0, <[u8]>::len);
        *self.0.lock().unwrap().entry(record.partition()).or_default() += len as u64;
    }

    async fn drain(self, stream: impl Stream<Item = ottla::Result<StreamRecord>>, time: Duration) {
        let mut stream = std::pin::pin!(stream);
        while let Some(record) = stream.next().await.transpose().unwrap() {
            self.handle(record.as_record(), time).await;
            record.ack();
        }
    }
}

impl Way {
    /// One of each.
    pub const ALL: [Self; 7] = [
        Self::Handlers(Order::Partition, 16),
        Self::Handlers(Order::Key, 16),
        Self::Handlers(Order::Unordered, 16),
        Self::PartitionStreams,
        Self::Stream,
        Self::Poll,
        Self::PollAndPause,
    ];

    /// Reads until it is dropped, and takes `time` over each record.
    pub async fn read(self, mut consumer: Consumer, time: Duration, handled: Handled) {
        let mut tasks = JoinSet::new();
        match self {
            Self::Handlers(order, limit) => {
                let handler = move |record: OwnedRecord| {
                    let handled = handled.clone();
                    async move {
                        handled.handle(record.as_record(), time).await;
                        Ok::<_, ottla::Error>(())
                    }
                };
                consumer.for_each_concurrent(limit, order, handler).await.unwrap();
            }
            Self::PartitionStreams => {
                let mut partitions = consumer.into_partition_streams();
                while let Some(stream) = partitions.next().await {
                    tasks.spawn(handled.clone().drain(stream.unwrap(), time));
                }
            }
            Self::Stream => handled.drain(consumer.into_stream(), time).await,
            Self::Poll | Self::PollAndPause => loop {
                let Event::Records(records) = consumer.poll().await.unwrap() else { continue };
                let polled = records.next_offsets().into_iter().map(|(partition, _)| partition);
                let paused = Vec::from_iter(polled.filter(|_| matches!(self, Self::PollAndPause)));
                let (handle, handled) = (consumer.handle(), handled.clone());
                consumer.pause(&paused).unwrap();
                let work = async move {
                    for record in &records {
                        handled.handle(record, time).await;
                    }
                    handle.resume(paused).unwrap();
                };
                match self {
                    Self::Poll => work.await,
                    _ => drop(tasks.spawn(work)),
                }
            },
        }
    }
}

/// Writes `count` values of `len` bytes to each of these partitions, all with one key.
pub async fn write_backlog(
    producer: ProducerBuilder,
    topic: &str,
    partitions: Range<i32>,
    count: usize,
    len: usize,
) {
    let (producer, value) = (producer.linger(secs(1)).build().await.unwrap(), vec![0; len]);
    for partition in partitions {
        for _ in 0..count {
            let record = Record::to(topic).partition(partition).key("k").value(&value);
            producer.send(record).await.unwrap();
        }
    }
    producer.close().await.unwrap();
}

/// A producer whose batches unpack to `bytes`, and are small on the wire if they hold zeros.
pub fn huge_batches(client: &Client, bytes: usize) -> ProducerBuilder {
    let producer = client.producer().batch_size(bytes).max_request_size(2 * bytes);
    producer.buffer_memory(8 * bytes).compression(Compression::Lz4)
}
