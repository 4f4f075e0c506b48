//! The producer under faults.

mod adapting;
mod atomicity;
mod dead_partitions;
mod idempotence;
mod retries;
mod sending;
mod serializers;
mod transactions;
mod unawaited;

use ottla::Client;
use ottla::producer::{Producer, Transaction, TransactionalProducer};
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
