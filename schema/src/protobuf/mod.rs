//! Protocol Buffers, through `prost`. `descriptors` compiles a schema, and `indexes` says which of its
//! messages a record holds.

mod built_in;
mod descriptors;
mod evolution;
mod indexes;

use std::collections::BTreeMap;
use std::io;
use std::marker::PhantomData;

use prost::Message;
use prost_reflect::{DynamicMessage, FileDescriptor, MessageDescriptor, SerializeOptions};

pub(crate) use self::descriptors::{compile, find_message};
pub(crate) use self::indexes::indexes_of;
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Codec, Format};
use crate::framing::Frame;
use crate::limits;
use crate::registry::Registry;
use crate::schema::{Bundle, IntoSchema, SchemaFormat};

/// A `prost` message. It needs the feature `protobuf`.
///
/// It reads only records that hold a message of its name, since Protobuf would make nonsense of another
/// without a word. Clones share what it has fetched.
///
/// ```no_run
/// #[derive(prost::Message)]
/// struct Order {
///     #[prost(int32, tag = "1")]
///     lamps: i32,
/// }
/// const SHOP: &str = r#"syntax = "proto3"; package shop; message Order { int32 lamps = 1; }"#;
///
/// # async fn run(registry: ottla_schema::Registry) -> ottla_schema::Result<()> {
/// let orders = ottla_schema::Protobuf::<Order>::new(&registry, SHOP, "shop.Order").await?;
/// # Ok(()) }
/// ```
#[must_use]
#[doc(alias = "KafkaProtobufSerializer", alias = "KafkaProtobufDeserializer")]
pub struct Protobuf<T> {
    format: Format<ProtobufCodec>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Protobuf<T> {
    /// `T` is the `message` of `schema`, by its full name such as `shop.Order` or `shop.Order.Line`. It
    /// waits only to fetch that schema's references.
    ///
    /// A record whose schema gives a field's number another type is
    /// [`Incompatible`](ErrorKind::Incompatible).
    pub async fn new(registry: &Registry, schema: impl IntoSchema, message: &str) -> Result<Self> {
        let schema = schema.into_schema(SchemaFormat::Protobuf);
        let bundle = registry.gather(&schema).await?;
        let file = compile(&bundle)?;
        let own =
            find_message(&file, Some(message)).map_err(|it| it.with_kind(ErrorKind::Config))?;
        let codec = ProtobufCodec {
            name: own.full_name().to_owned(),
            own: Some(own),
            descriptors: descriptors::in_base64(&file, &bundle),
        };
        Ok(Self {
            format: Format::new(registry, codec, Some((schema, bundle))),
            value: PhantomData,
        })
    }

    /// Has no schema of its own, and writes with the one that is its subject's latest at the first send.
    /// `message` is the full name of `T`.
    pub fn latest(registry: &Registry, message: &str) -> Self {
        let name = message.trim_start_matches('.').to_owned();
        let codec = ProtobufCodec { name, own: None, descriptors: BTreeMap::new() };
        Self { format: Format::new(registry, codec, None), value: PhantomData }
    }
}

format_type!(Protobuf with a schema, writes [Message], reads [Message + Default]);

struct ProtobufCodec {
    name: String,
    own: Option<MessageDescriptor>,
    /// By the text that each was compiled from.
    descriptors: BTreeMap<String, String>,
}

struct Reader {
    /// Those of our message, in their shortest form.
    indexes: Vec<u8>,
    message: MessageDescriptor,
}

impl Codec for ProtobufCodec {
    type Reader = Reader;
    type Writer = ();

    fn record_name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn reader(&self, schema: &Bundle) -> Result<Reader> {
        let message = find_message(&compile(schema)?, Some(&self.name))?;
        self.own.iter().try_for_each(|own| evolution::check(&message, own))?;
        Ok(Reader { indexes: indexes_of(&message), message })
    }

    fn writer(&self, schema: &Bundle) -> Result<((), Vec<u8>)> {
        Ok(((), self.reader(schema)?.indexes))
    }

    /// Every client reads a descriptor. Python's reads text only where the registry converts it.
    fn respell(&self, text: &str) -> Option<String> {
        self.descriptors.get(text).cloned()
    }
}

#[inline]
fn encode<T: Message>((): &(), value: &T, out: &mut Vec<u8>) -> Result<()> {
    value.encode(out).map_err(Error::data)
}

#[inline]
fn decode<T: Message + Default>(reader: &Reader, frame: Frame<'_>) -> Result<T> {
    let usual = match frame.in_header {
        None => frame.payload.strip_prefix(&reader.indexes[..]),
        Some(indexes) => (indexes == reader.indexes).then_some(frame.payload),
    };
    T::decode(usual.map_or_else(|| reader.unusual(frame), Ok)?).map_err(Error::data)
}

impl Reader {
    #[cold]
    fn unusual<'a>(&self, frame: Frame<'a>) -> Result<&'a [u8]> {
        let (found, payload) = indexes::follow(&self.message.parent_file(), frame)?;
        let (found, wanted) = (found.full_name(), self.message.full_name());
        match found == wanted {
            true => Ok(payload),
            false => Err(Error::incompatible(format_args!("it holds a {found}, not a {wanted}"))),
        }
    }
}

/// Protobuf's own JSON, with the schema's names for fields, and with those that have their defaults.
pub(crate) fn to_json(file: &FileDescriptor, frame: Frame<'_>) -> Result<Vec<u8>> {
    let (message, payload) = indexes::follow(file, frame)?;
    let message = DynamicMessage::decode(message, payload).map_err(Error::data)?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let mut text =
        serde_json::Serializer::new(Bounded(Vec::new(), limits::expansion(payload.len())));
    message.serialize_with_options(&mut text, &options).map_err(Error::data)?;
    Ok(text.into_inner().0)
}

pub(crate) fn from_json(
    message: MessageDescriptor,
    value: serde_json::Value,
    out: &mut Vec<u8>,
) -> Result<()> {
    encode(&(), &DynamicMessage::deserialize(message, value).map_err(Error::data)?, out)
}

struct Bounded(Vec<u8>, usize);

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > self.1 {
            return Err(io::Error::other(limits::over(ErrorKind::InvalidData, "its JSON", self.1)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
