//! Keys and values as Rust types.
//!
//! A [`TypedTopic`] names a topic and the formats of its keys and values. Producers, transactions
//! and consumers all work through it.
//!
//! ```no_run
//! use ottla::serialize::{I64, Nullable, TypedTopic, Utf8};
//!
//! # async fn run(producer: ottla::producer::Producer) -> ottla::Result<()> {
//! let stock = TypedTopic::new("stock", Utf8, Nullable(I64));
//! producer.send_typed(stock.record("lamp", Some(12))).await?;
//! producer.send_typed(stock.record("desk", None)).await?; // a tombstone
//! # Ok(()) }
//! ```
//!
//! The built-in formats write the same bytes as the Java client's serializers. Those of a schema
//! registry are in the crate `ottla-schema`.

mod context;
mod formats;
#[cfg(feature = "serde")]
mod json;
mod not_ready;
mod topic;

pub use context::{Incoming, Outgoing};
pub use formats::{
    Bool, F32, F64, I8, I16, I32, I64, Null, Nullable, Raw, U8, U16, U32, U64, Utf8, Uuid,
};
#[cfg(feature = "serde")]
pub use json::Json;
pub use not_ready::NotReady;
pub(crate) use topic::{Failure, Scratch, Written};
pub use topic::{TypedRecord, TypedTopic};

use crate::base::error::BoxError;

/// Turns a key or a value into bytes.
///
/// ```
/// use ottla::BoxError;
/// use ottla::serialize::{Serialized, Serializer};
///
/// struct Point;
///
/// impl Serializer for Point {
///     type Input<'a> = (i8, i8);
///
///     fn serialize<'a>(
///         &self,
///         _topic: &str,
///         (x, y): Self::Input<'a>,
///         buffer: &mut Vec<u8>,
///     ) -> Result<Serialized<'a>, BoxError> {
///         buffer.extend([x as u8, y as u8]);
///         Ok(Serialized::InBuffer)
///     }
/// }
/// ```
#[doc(alias = "key.serializer", alias = "value.serializer")]
pub trait Serializer {
    /// What the caller passes: a reference, or a small value.
    type Input<'a>: Copy;

    /// Writes `input` to `buffer`, which is empty and is reused for later records, or says that
    /// nothing needs writing. An error fails this record alone.
    fn serialize<'a>(
        &self,
        topic: &str,
        input: Self::Input<'a>,
        buffer: &mut Vec<u8>,
    ) -> Result<Serialized<'a>, BoxError>;

    /// What the producer calls. Override it to tell keys from values, or to write a header. A format
    /// that wraps another overrides it to call the other's.
    #[inline]
    fn serialize_in<'a>(
        &self,
        input: Self::Input<'a>,
        out: &mut Outgoing<'_>,
    ) -> Result<Serialized<'a>, BoxError> {
        self.serialize(out.topic, input, out.buffer)
    }
}

/// Where a [`Serializer`] has left the bytes.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Serialized<'a> {
    /// In the buffer that it was given.
    InBuffer,
    /// In the input itself, which saves a copy.
    Borrowed(&'a [u8]),
    /// There are none. A null value is a tombstone.
    Null,
}

// Payloads may be secret or huge.
impl std::fmt::Debug for Serialized<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::InBuffer => f.write_str("InBuffer"),
            Self::Borrowed(bytes) => write!(f, "Borrowed({} bytes)", bytes.len()),
            Self::Null => f.write_str("Null"),
        }
    }
}

/// Turns bytes back into a key or a value.
///
/// ```
/// use ottla::BoxError;
/// use ottla::serialize::Deserializer;
///
/// struct Point;
///
/// impl Deserializer for Point {
///     type Output<'a> = (i8, i8);
///
///     fn deserialize(&self, _topic: &str, bytes: Option<&[u8]>) -> Result<(i8, i8), BoxError> {
///         match bytes {
///             Some(&[x, y]) => Ok((x as i8, y as i8)),
///             _ => Err("a point has two bytes".into()),
///         }
///     }
/// }
/// ```
#[doc(alias = "key.deserializer", alias = "value.deserializer")]
pub trait Deserializer {
    /// What the caller gets. It may borrow from the record.
    type Output<'a>;

    /// Whether it can give [`NotReady`]. Then only
    /// [`deserialize_async`](crate::consumer::ConsumerRecord::deserialize_async) builds with it, so that
    /// no program takes a wait for a bad record.
    const MAY_WAIT: bool = false;

    /// Reads `bytes`, which is `None` for a null. Any program may have written them.
    fn deserialize<'a>(
        &self,
        topic: &str,
        bytes: Option<&'a [u8]>,
    ) -> Result<Self::Output<'a>, BoxError>;

    /// What a record calls. Override it to tell keys from values, or to read headers. A format that
    /// wraps another overrides it to call the other's.
    #[inline]
    fn deserialize_in<'a>(&self, from: &Incoming<'a>) -> Result<Self::Output<'a>, BoxError> {
        self.deserialize(from.topic, from.bytes)
    }
}
