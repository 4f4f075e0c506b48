//! The producer under faults.

mod adapting;
mod atomicity;
mod dead_partitions;
mod fatal_errors;
mod idempotence;
mod retries;
mod sending;
mod serializers;
mod transactions;
mod unawaited;

use ottla::producer::{Producer, Transaction, TransactionalProducer};
use ottla::{Client, OffsetAndMetadata};
use support::{Case, ms};

/// A few records fill a batch, so that several batches are in flight.
async fn small_batches(client: &Client) -> Producer {
    client.producer().batch_size(100).linger(ms(0)).build().await.unwrap()
}

/// Opens a transaction and waits until its one record is in the log.
async fn write(case: &Case, producer: &TransactionalProducer, value: &str) -> Transaction {
    let transaction = producer.begin().await.unwrap();
    transaction.send(case.record(value)).await.unwrap().await.unwrap();
    transaction
}

/// Puts an offset of the case's group into the transaction.
async fn send_offset(case: &Case, transaction: &Transaction, offset: i64) -> ottla::Result<()> {
    let consumer = case.client.consumer().group(case.name).assign_topics([case.name]);
    let consumer = consumer.enable_auto_commit(false).build().await.unwrap();
    let offsets = [((case.name, 0), OffsetAndMetadata::new(offset))];
    transaction.send_offsets(offsets, &consumer.group_metadata().unwrap()).await
}
