//! An async Apache Kafka client in pure Rust.
//!
//! Start with [`Client`].

pub mod admin;
pub mod consumer;
pub mod consumer_offsets;
pub mod producer;
pub mod security;
pub mod serialize;

mod backoff;
mod buffers;
mod client;
mod cluster;
mod config;
mod context;
mod error;
mod exactly_once;
#[cfg(feature = "metrics")]
mod export;
#[cfg(any(test, fuzzing))]
pub mod hostile;
mod ids;
mod net;
mod offsets;
mod rates;
mod record;
mod runtime;
mod watch;

pub use client::Client;
pub use config::{ClientBuilder, Properties};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use exactly_once::ExactlyOnce;
pub use ids::TopicPartition;
pub use net::{ClientMetrics, Connector, RequestMetrics, Socket};
pub use offsets::{GroupMetadata, OffsetAndMetadata};
pub use record::{Header, Record};
