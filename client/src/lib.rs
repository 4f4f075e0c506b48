//! An async Apache Kafka client in pure Rust.
//!
//! A [`Client`] connects to a cluster, and makes [producers](producer), [consumers](consumer),
//! members of [share groups](share) and an [`admin`] handle. [`ExactlyOnce`] joins a consumer to a transactional producer. For
//! programs with no async runtime there is [`blocking`].
//!
//! ```no_run
//! use ottla::consumer::Event;
//! use ottla::{Client, Record};
//!
//! # async fn run() -> ottla::Result<()> {
//! let client = Client::connect("localhost:9092").await?;
//!
//! let producer = client.producer().build().await?;
//! let written = producer.send_and_wait(Record::to("orders").key("ann").value("2 lamps")).await?;
//! println!("written at {:?}", written.offset());
//!
//! let mut consumer = client.consumer().group("billing").subscribe(["orders"]).build().await?;
//! loop {
//!     if let Event::Records(records) = consumer.poll().await? {
//!         records.iter().for_each(|record| println!("{:?}", record.value()));
//!     }
//! }
//! # }
//! ```
//!
//! # Cargo features
//!
//! None is on by default, and that build needs no C compiler.
//!
//! | Feature | Adds | Needs |
//! |---|---|---|
//! | `tls` | TLS through rustls | A C compiler |
//! | `key-stores` | PKCS12 and JKS stores, and encrypted PEM keys | Turns `tls` on |
//! | `oidc` | OAuth tokens from an identity provider | Turns `tls` on |
//! | `aws` | Amazon MSK's IAM login | Turns `tls` on |
//! | `http` | Requests to a service beside Kafka, for `ottla-schema` | Turns `oidc` on |
//! | `openssl` | A second TLS back end, for certificates that rustls cannot check | Turns `tls` on. OpenSSL's library and headers |
//! | `kerberos` | The Kerberos login | MIT Kerberos's library and headers, and libclang |
//! | `zstd-c` | zstd through the C library, with every level | A C compiler |
//! | `serde` | JSON keys and values, and `TopicPartition` as text | |
//! | `opentelemetry` | Spans, and W3C trace context in headers | |
//! | `metrics` | Export through the `metrics` crate | |

pub mod admin;
pub mod blocking;
pub mod consumer;
pub mod consumer_offsets;
#[cfg(feature = "http")]
pub mod http;
pub mod producer;
pub mod security;
pub mod serialize;
pub mod share;
#[cfg(feature = "opentelemetry")]
pub mod trace;

mod base;
mod client;
mod cluster;
mod config;
mod fetch;
mod group;
#[cfg(any(test, fuzzing))]
#[doc(hidden)]
pub mod hostile;
#[cfg(test)]
mod layers;
mod net;
mod processing;
mod telemetry;

pub use base::effective::EffectiveSettings;
pub use base::error::{BoxError, Error, ErrorKind, Result};
pub use base::header::{Header, HeaderKey};
pub use base::ids::TopicPartition;
pub use base::offsets::{GroupMetadata, OffsetAndMetadata};
pub use base::record::{IntoBytes, Record};
pub use client::Client;
pub use config::{ClientBuilder, Properties};
pub use net::{BrokerMetrics, ClientMetrics, ConnectionStep, Connector, RequestMetrics, Socket};
pub use processing::{
    Batch, BatchIntoIter, BatchIter, BatchLimits, ExactlyOnce, Origin, RetryPolicy, WithRetries,
};
pub use telemetry::{BrokerHealth, ConnectionCheck, Health};
