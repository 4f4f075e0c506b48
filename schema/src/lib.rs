//! Avro, Protobuf and JSON Schema through a schema registry, in Confluent's framing, as formats of
//! Ottla's [`TypedTopic`](ottla::serialize::TypedTopic).
//!
//! ```no_run
//! # #[cfg(feature = "avro")]
//! # async fn run(producer: ottla::producer::Producer, records: ottla::consumer::Records) -> ottla::Result<()> {
//! use ottla::serialize::{TypedTopic, Utf8};
//! use ottla_schema::{Avro, Registry};
//!
//! #[derive(serde::Serialize, serde::Deserialize)]
//! struct Order {
//!     lamps: i32,
//! }
//! const ORDER: &str = r#"{"type":"record","name":"Order","fields":[{"name":"lamps","type":"int"}]}"#;
//!
//! let registry = Registry::connect("http://localhost:8081").await?;
//! let orders = TypedTopic::new("orders", Utf8, Avro::<Order>::new(&registry, ORDER).await?);
//!
//! producer.send_typed_and_wait(orders.record("ann", &Order { lamps: 2 })).await?;
//! for record in &records {
//!     let (customer, order) = record.deserialize_async(&orders).await?;
//! }
//! # Ok(()) }
//! ```
//!
//! # Cargo features
//!
//! None is on by default. Without any there is only the [`Registry`]'s client.
//!
//! | Feature | Adds |
//! |---|---|
//! | `avro` | `Avro`, on `serde_avro_fast`, which is under MPL-2.0 and uses a macro under LGPL-3.0 |
//! | `protobuf` | `Protobuf`, on `prost` |
//! | `json` | `JsonSchema`, on `serde_json` |
//! | `json-validation` | Checking JSON against its schema, on `jsonschema` |
//!
//! With any of them, `Dynamic` reads and writes those formats without a type.

#![cfg_attr(
    not(all(feature = "avro", feature = "protobuf", feature = "json-validation")),
    allow(dead_code, reason = "each format uses a part of what they share")
)]

#[cfg(any(feature = "avro", feature = "json", feature = "protobuf"))]
#[macro_use]
mod format;

#[cfg(feature = "avro")]
mod avro;
mod cache;
#[cfg(any(feature = "avro", feature = "json", feature = "protobuf"))]
mod dynamic;
mod error;
mod framing;
#[cfg(all(any(test, fuzzing), feature = "avro", feature = "json", feature = "protobuf"))]
#[doc(hidden)]
pub mod hostile;
#[cfg(feature = "json")]
mod json;
mod limits;
#[cfg(feature = "protobuf")]
mod protobuf;
mod registry;
mod schema;

#[cfg(feature = "avro")]
pub use avro::Avro;
#[cfg(any(feature = "avro", feature = "json", feature = "protobuf"))]
pub use dynamic::Dynamic;
pub use error::{Error, ErrorKind, Result};
pub use framing::SchemaId;
#[cfg(feature = "json")]
pub use json::JsonSchema;
pub use ottla::http::Login;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
pub use registry::{
    Compatibility, CompatibilityLevel, Deletion, Registry, RegistryBuilder, Subject,
};
pub use schema::{IntoSchema, Reference, Registered, Schema, SchemaFormat};

/// A program cannot take a wait for a bad record. These two differ only in their last call.
///
/// ```no_run
/// # use ottla::serialize::{Null, TypedTopic};
/// # let registry = ottla::blocking::wait(ottla_schema::Registry::connect("")).unwrap();
/// # let record = ottla::consumer::OwnedRecord::new(ottla::Record::to("t"), 0);
/// let topic = TypedTopic::new("t", Null, ottla_schema::Avro::<i32>::latest(&registry));
/// drop(record.deserialize_async(&topic));
/// ```
///
/// ```compile_fail
/// # use ottla::serialize::{Null, TypedTopic};
/// # let registry = ottla::blocking::wait(ottla_schema::Registry::connect("")).unwrap();
/// # let record = ottla::consumer::OwnedRecord::new(ottla::Record::to("t"), 0);
/// let topic = TypedTopic::new("t", Null, ottla_schema::Avro::<i32>::latest(&registry));
/// drop(record.deserialize(&topic));
/// ```
#[cfg(doctest)]
struct MustWait;
