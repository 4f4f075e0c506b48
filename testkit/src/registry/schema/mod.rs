//! Parses schemas, and says whether one can read another's data.

mod avro;
mod json;
mod protobuf;

use serde_json::Value;

/// The language of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SchemaFormat {
    /// An Avro schema, in JSON.
    Avro,
    /// The text of a `.proto` file, or its `FileDescriptorProto` in base64.
    Protobuf,
    /// A JSON Schema.
    Json,
}

impl SchemaFormat {
    pub(super) const ALL: [Self; 3] = [Self::Avro, Self::Json, Self::Protobuf];

    /// Its `schemaType`.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::Json => "JSON",
        }
    }
}

/// A schema that another refers to, by that one's name for it.
pub(super) struct Import<'a> {
    pub(super) name: &'a str,
    pub(super) text: &'a str,
}

pub(super) enum Schema {
    Avro(Box<avro::Avro>),
    Protobuf(protobuf::Protobuf),
    Json(json::JsonSchema),
}

impl Schema {
    /// Each import must come after those that it needs.
    pub(super) fn parse(
        format: SchemaFormat,
        text: &str,
        imports: &[Import<'_>],
    ) -> Result<Self, String> {
        Ok(match format {
            SchemaFormat::Avro => Self::Avro(Box::new(avro::Avro::parse(text, imports)?)),
            SchemaFormat::Protobuf => Self::Protobuf(protobuf::Protobuf::parse(text, imports)?),
            SchemaFormat::Json => Self::Json(json::JsonSchema::parse(text, imports)?),
        })
    }

    /// Bytes that are equal for two spellings of one schema.
    pub(super) fn identity(&self) -> Vec<u8> {
        match self {
            Self::Avro(schema) => schema.identity(),
            Self::Protobuf(schema) => schema.identity(),
            Self::Json(schema) => schema.identity(),
        }
    }

    /// The answer to `format=serialized`, if that is not the schema's text.
    pub(super) fn serialized(&self) -> Option<&str> {
        match self {
            Self::Protobuf(schema) => Some(&schema.serialized),
            _ => None,
        }
    }

    /// Each reason why a reader with this schema may fail on what `writer` allows.
    pub(super) fn cannot_read(&self, writer: &Self) -> Vec<String> {
        match (self, writer) {
            (Self::Avro(reader), Self::Avro(writer)) => reader.cannot_read(writer),
            (Self::Protobuf(reader), Self::Protobuf(writer)) => reader.cannot_read(writer),
            (Self::Json(reader), Self::Json(writer)) => reader.cannot_read(writer),
            _ => vec!["the schema types differ".into()],
        }
    }
}

/// With sorted keys, whichever features serde_json has in this build.
fn parse_json(text: &str) -> Result<Value, String> {
    let mut value: Value =
        serde_json::from_str(without_bom(text)).map_err(|error| format!("not JSON: {error}"))?;
    value.sort_all_objects();
    Ok(value)
}

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}
