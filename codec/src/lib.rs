//! Kafka's wire formats for [Ottla](https://docs.rs/ottla).
//!
//! **This crate is internal and makes no API promise**: any release may change anything in it.
//! Depend on `ottla` instead.
//!
//! It turns values into bytes and back, and does no I/O:
//!
//! | Job | Start at |
//! |---|---|
//! | Frame requests, decode responses, choose versions | [`Request`], [`ApiVersions`] |
//! | The versions that `kafka-protocol` lacks | [`newer`] |
//! | Write record batches | [`BatchBuilder`], [`SealedBatch`], [`ProduceRequest`] |
//! | Read record batches | [`fetch`], [`RawBatch`], [`CheckedRecords`] |
//! | gzip, snappy, lz4 and zstd | [`Compressor`], [`Decompressor`] |
//! | What group members tell each other | [`Subscription`], [`Assignment`] |
//! | The records of `__consumer_offsets` | [`consumer_offsets::Entry`] |
//! | The metrics that a client pushes | [`otlp`] |
//!
//! No decoder trusts its input: bad bytes give an [`Error`], and a count or a length is weighed
//! against the bytes at hand or the caller's limit before memory is reserved for it.

pub mod api;
mod compression;
pub mod consumer_offsets;
mod error;
pub mod fetch;
mod frame;
mod guard;
pub mod member;
pub mod newer;
pub mod otlp;
mod prefetch;
mod produce;
mod reader;
pub mod record;
mod varint;

pub use api::{Api, ApiVersions, Request};
pub use compression::{Compression, Compressor, Decompressor};
pub use error::{Error, ErrorKind};
pub use frame::{Chunks, Frame};
pub use guard::decode_guarded;
pub use kafka_protocol::{ResponseError, messages, protocol, protocol::StrBytes};
pub use member::{Assignment, Subscription};
pub use produce::{ProducePartition, ProduceRequest, ProduceTopic};
pub use record::*;
