//! Protocol Buffers, through `prost`. `descriptors` compiles a schema, and `indexes` says which of its
//! messages a record holds.

mod built_in;
mod descriptors;
mod evolution;
mod indexes;
mod json;

use std::collections::BTreeMap;

use std::marker::PhantomData;

use prost::Message;
use prost_reflect::MessageDescriptor;

pub(crate) use self::descriptors::{File, compile, find_message};
pub(crate) use self::indexes::indexes_of;
pub(crate) use self::json::{from_json, to_json};
use crate::error::{Error, ErrorKind, Result};
use crate::format::{Codec, Format, about};
use crate::framing::{Frame, SchemaId};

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

format_type!(Protobuf with a schema, writes [Message], reads [Message + Default], then parse);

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
    file: File,
}

impl Codec for ProtobufCodec {
    type Reader = Reader;
    type Writer = ();

    fn record_name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn reader(&self, schema: &Bundle) -> Result<Reader> {
        let file = compile(schema)?;
        let message = find_message(&file, Some(&self.name))?;
        self.own.iter().try_for_each(|own| evolution::check(&message, own))?;
        Ok(Reader { indexes: indexes_of(&file, &message), message, file })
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

/// Only finds the message's bytes, so that the message is built where the caller wants it.
#[inline]
fn decode<'a>(reader: &Reader, frame: Frame<'a>) -> Result<(&'a [u8], SchemaId)> {
    let payload = match (frame.in_header, frame.payload, &reader.indexes[..]) {
        (None, [0, payload @ ..], [0]) => payload,
        (None, bytes, indexes) if bytes.starts_with(indexes) => &bytes[indexes.len()..],
        (Some(found), payload, indexes) if found == indexes => payload,
        _ => reader.unusual(frame)?,
    };
    Ok((payload, frame.id))
}

#[inline(always)]
fn parse<T: Message + Default>((payload, id): (&[u8], SchemaId)) -> Result<T, ottla::BoxError> {
    T::decode(payload).map_err(|error| about(id, Error::data(error)).into())
}

impl Reader {
    #[cold]
    fn unusual<'a>(&self, frame: Frame<'a>) -> Result<&'a [u8]> {
        let (found, payload) = indexes::follow(&self.file, frame)?;
        let (found, wanted) = (found.full_name(), self.message.full_name());
        match found == wanted {
            true => Ok(payload),
            false => Err(Error::incompatible(format_args!("it holds a {found}, not a {wanted}"))),
        }
    }
}
