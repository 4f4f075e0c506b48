//! Any format, as JSON.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::format::{Codec, Format};
use crate::framing::Frame;
use crate::registry::Registry;
use crate::schema::{Bundle, SchemaFormat};

/// Any schema's values as plain JSON, for tools that have no type.
///
/// It reads each record by the schema that the record names, in every format whose feature is on. It
/// writes with the schema that is its subject's latest at the first send. `T` is parsed from the JSON's
/// text, so `Box<RawValue>` keeps that as one line with the fields in their schema's order.
///
/// ```no_run
/// use ottla::serialize::{Nullable, Raw, TypedTopic};
/// use ottla_schema::Dynamic;
///
/// # async fn run(registry: ottla_schema::Registry, record: ottla::consumer::OwnedRecord) -> ottla::Result<()> {
/// let any = TypedTopic::new("orders", Nullable(Raw), Dynamic::<serde_json::Value>::new(&registry));
/// let (_, order) = record.deserialize_async(&any).await?;
/// println!("{}", order["lamps"]);
/// # Ok(()) }
/// ```
#[must_use]
#[doc(alias = "GenericRecord", alias = "DynamicMessage")]
pub struct Dynamic<T = serde_json::Value> {
    format: Format<AnyCodec>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> Dynamic<T> {
    /// The format.
    pub fn new(registry: &Registry) -> Self {
        let codec = AnyCodec { name: None, validates: registry.settings().validates_json };
        Self { format: Format::new(registry, codec, None), value: PhantomData }
    }

    /// The full name of what it writes: which message of a Protobuf schema, by default the first, and the
    /// name in a [subject](crate::Subject::Record).
    pub fn record_name(self, name: impl Into<String>) -> Self {
        let codec = AnyCodec { name: Some(name.into()), ..*self.format.codec };
        Self { format: self.format.with_codec(codec), ..self }
    }
}

format_type!(Dynamic, writes[Serialize], reads[DeserializeOwned]);

pub(crate) struct AnyCodec {
    pub(crate) name: Option<String>,
    pub(crate) validates: bool,
}

pub(crate) enum Any {
    #[cfg(feature = "avro")]
    Avro(crate::avro::Graph),
    #[cfg(feature = "json")]
    Json(crate::json::Checker),
    /// With the message to write.
    #[cfg(feature = "protobuf")]
    Protobuf(crate::protobuf::File, Option<prost_reflect::MessageDescriptor>),
}

impl Any {
    #[cfg_attr(not(feature = "json"), allow(unused_variables))]
    fn new(schema: &Bundle, validates: bool) -> Result<Self> {
        match schema.format {
            #[cfg(feature = "avro")]
            SchemaFormat::Avro => crate::avro::Graph::new(schema).map(Self::Avro),
            #[cfg(feature = "json")]
            SchemaFormat::Json => crate::json::Checker::new(schema, validates).map(Self::Json),
            #[cfg(feature = "protobuf")]
            SchemaFormat::Protobuf => Ok(Self::Protobuf(crate::protobuf::compile(schema)?, None)),
            #[allow(unreachable_patterns)]
            other => Err(Error::incompatible(format_args!(
                "it needs the cargo feature `{}` of ottla-schema",
                other.name().to_lowercase()
            ))),
        }
    }
}

impl Codec for AnyCodec {
    type Reader = Any;
    type Writer = Any;

    fn record_name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    fn reader(&self, schema: &Bundle) -> Result<Any> {
        Any::new(schema, self.validates)
    }

    fn writer(&self, schema: &Bundle) -> Result<(Any, Vec<u8>)> {
        // No type stands between a slip and the topic, so JSON is checked where that is built in.
        match Any::new(schema, true)? {
            #[cfg(feature = "protobuf")]
            Any::Protobuf(file, _) => {
                let message = crate::protobuf::find_message(&file, self.name.as_deref())?;
                let indexes = crate::protobuf::indexes_of(&file, &message);
                Ok((Any::Protobuf(file, Some(message)), indexes))
            }
            #[allow(unreachable_patterns)]
            other => Ok((other, Vec::new())),
        }
    }
}

pub(crate) fn encode<T: Serialize>(schema: &Any, value: &T, out: &mut Vec<u8>) -> Result<()> {
    match schema {
        #[cfg(feature = "avro")]
        Any::Avro(graph) => {
            crate::avro::from_json(graph, &serde_json::to_value(value).map_err(Error::data)?, out)
        }
        #[cfg(feature = "json")]
        Any::Json(checker) => crate::json::encode(checker, value, out),
        #[cfg(feature = "protobuf")]
        Any::Protobuf(_, message) => {
            let message = message.clone().expect("a writer has a message");
            crate::protobuf::from_json(
                message,
                serde_json::to_value(value).map_err(Error::data)?,
                out,
            )
        }
    }
}

pub(crate) fn decode<T: DeserializeOwned>(schema: &Any, frame: Frame<'_>) -> Result<T> {
    let text = match schema {
        #[cfg(feature = "avro")]
        Any::Avro(graph) => crate::avro::to_json(graph, frame.payload)?,
        #[cfg(feature = "json")]
        Any::Json(checker) => crate::json::to_json(checker, frame)?,
        #[cfg(feature = "protobuf")]
        Any::Protobuf(file, _) => crate::protobuf::to_json(file, frame)?,
    };
    serde_json::from_slice(&text).map_err(Error::data)
}
