//! Kafka clusters for tests. [`Kafka`] runs real brokers on this machine.

mod error;
mod kafka;

pub use error::Error;
pub use kafka::{Backend, JavaCommand, JavaProcess, Kafka, KafkaBuilder};
