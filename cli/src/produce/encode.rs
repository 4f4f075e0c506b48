//! Keys and values as they are given, or from JSON to a subject's schema.

use anyhow::Result;
use ottla::serialize::{Outgoing, Serialized, Serializer, TypedTopic};
use ottla::{BoxError, Properties};
use ottla_schema::{Dynamic, Subject};

use crate::registry::{self, Document, Formats};

#[derive(Debug, clap::Args)]
#[group(id = "encoding")]
pub(super) struct Options {
    #[command(flatten)]
    registry: registry::Options,
    /// The subject whose latest schema the values have [default: TOPIC-value]
    #[arg(long, requires = "schema_registry")]
    subject: Option<String>,
    /// The full name of the values' Protobuf message [default: the schema's first]
    #[arg(long, value_name = "NAME", requires = "schema_registry")]
    message: Option<String>,
    /// Write the schema's GUID in a header, in place of its id before the bytes
    #[arg(long, requires = "schema_registry")]
    id_in_header: bool,
}

pub(super) struct Encoder {
    pub(super) topic: TypedTopic<Part, Part>,
    pub(super) frames_keys: bool,
    pub(super) frames_values: bool,
}

impl Options {
    pub(super) async fn encoder(&self, topic: &str, properties: &Properties) -> Result<Encoder> {
        let Formats { key, value } = self.registry.connect(properties).await?;
        let value = value.map(|it| self.message.iter().fold(it, Dynamic::record_name));
        let value = value
            .map(|it| self.subject.iter().cloned().map(Subject::Named).fold(it, Dynamic::subject));
        let (frames_keys, frames_values) = (key.is_some(), value.is_some());
        let part = |format: Option<Dynamic<_>>| {
            Part(format.map(|it| if self.id_in_header { it.id_in_header(true) } else { it }))
        };
        Ok(Encoder {
            topic: TypedTopic::new(topic, part(key), part(value)),
            frames_keys,
            frames_values,
        })
    }
}

pub(super) struct Part(Option<Dynamic<Document>>);

impl Serializer for Part {
    type Input<'a> = Option<&'a [u8]>;

    fn serialize<'a>(
        &self,
        _: &str,
        input: Self::Input<'a>,
        _: &mut Vec<u8>,
    ) -> Result<Serialized<'a>, BoxError> {
        Ok(input.map_or(Serialized::Null, Serialized::Borrowed))
    }

    fn serialize_in<'a>(
        &self,
        input: Self::Input<'a>,
        out: &mut Outgoing<'_>,
    ) -> Result<Serialized<'a>, BoxError> {
        let (Some(format), Some(text)) = (&self.0, input) else {
            return self.serialize(out.topic(), input, out.buffer());
        };
        let not_json =
            |error| format!("it is not JSON: {error}").replace("at line 1 column", "at column");
        format.serialize_in(&serde_json::from_slice(text).map_err(not_json)?, out)?;
        Ok(Serialized::InBuffer)
    }
}
