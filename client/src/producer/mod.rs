//! Writing records.
//!
//! ```no_run
//! use ottla::{Client, Record};
//!
//! # async fn run() -> ottla::Result<()> {
//! let client = Client::connect("localhost:9092").await?;
//! let producer = client.producer().build().await?;
//!
//! let written = producer.send_and_wait(Record::to("orders").key("k1").value("2 lamps")).await?;
//! println!("offset {:?}", written.offset());
//!
//! // For throughput, `send` only queues. If a record then fails, `flush` or `close` says so.
//! for order in ["1 desk", "4 chairs"] {
//!     producer.send(Record::to("orders").value(order)).await?;
//! }
//! producer.close().await?;
//! # Ok(()) }
//! ```

// On the caller's thread: `intake` finds the topic in `routes`, asks the `partitioner`, and has the
// `accumulator` encode the record into a batch that is charged to the `budget`.
// Whole batches cross through the `inbox` to the `sender` task, which drives the machines in
// `state`, and settles each batch's `delivery`.
mod accumulator;
mod budget;
mod builder;
mod callbacks;
mod coordinator;
mod delivery;
mod error_log;
mod exit;
mod failures;
mod handle;
mod inbox;
mod intake;
mod metrics;
mod partitioner;
mod produce;
mod properties;
mod routes;
mod seal;
mod sender;
mod settings;
mod shared;
mod state;
mod transaction;
mod typed;

pub use builder::ProducerBuilder;
pub use delivery::{Delivery, RecordMetadata};
pub use handle::Producer;
pub use metrics::ProducerMetrics;
pub use partitioner::{KeyHash, PartitionQuery, Partitioner, Partitioning};
pub use settings::{Acks, Compression};
pub use transaction::{Transaction, TransactionalProducer};
