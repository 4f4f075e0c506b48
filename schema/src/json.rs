//! JSON, with JSON Schema.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::error::{Error, Result};
use crate::format::{Codec, Format};
use crate::framing::Frame;
use crate::registry::Registry;
use crate::schema::{Bundle, IntoSchema, SchemaFormat};

/// `T` as JSON, through serde, under a JSON Schema. It needs the feature `json`.
///
/// Fields that `T` lacks are passed over, and `#[serde(default)]` fills those that old records lack.
/// Clones share what it has fetched.
///
/// ```no_run
/// # async fn run(registry: ottla_schema::Registry) -> ottla_schema::Result<()> {
/// let schema = r#"{"title": "Scores", "type": "array", "items": {"type": "integer"}}"#;
/// let scores = ottla_schema::JsonSchema::<Vec<u32>>::new(&registry, schema).await?;
/// # Ok(()) }
/// ```
#[must_use]
#[doc(alias = "KafkaJsonSchemaSerializer", alias = "KafkaJsonSchemaDeserializer")]
pub struct JsonSchema<T> {
    format: Format<JsonCodec>,
    value: PhantomData<fn(T) -> T>,
}

impl<T> JsonSchema<T> {
    /// Writes with `schema`. It waits only to fetch that schema's references.
    pub async fn new(registry: &Registry, schema: impl IntoSchema) -> Result<Self> {
        let schema = schema.into_schema(SchemaFormat::Json);
        let bundle = registry.gather(&schema).await?;
        let validates = registry.settings().validates_json;
        Checker::new(&bundle, validates)?;
        let title = parse(&bundle.text)?["title"].as_str().map(str::to_owned);
        let format = Format::new(registry, JsonCodec { title, validates }, Some((schema, bundle)));
        Ok(Self { format, value: PhantomData })
    }

    /// Has no schema of its own, and writes with the one that is its subject's latest at the first send.
    pub fn latest(registry: &Registry) -> Self {
        let codec = JsonCodec { title: None, validates: registry.settings().validates_json };
        Self { format: Format::new(registry, codec, None), value: PhantomData }
    }

    /// Whether each value that is written or read is checked against the schema that its record names.
    /// Default: false. It needs the feature `json-validation`.
    #[cfg(feature = "json-validation")]
    #[doc(alias = "json.fail.invalid.schema")]
    pub fn validate(self, validates: bool) -> Self {
        let title = self.format.codec.title.clone();
        Self { format: self.format.with_codec(JsonCodec { title, validates }), ..self }
    }
}

format_type!(JsonSchema with a schema, writes [Serialize], reads [DeserializeOwned]);

struct JsonCodec {
    title: Option<String>,
    validates: bool,
}

impl Codec for JsonCodec {
    type Reader = Checker;
    type Writer = Checker;

    fn record_name(&self) -> Option<&str> {
        self.title.as_deref()
    }

    fn reader(&self, schema: &Bundle) -> Result<Checker> {
        Checker::new(schema, self.validates)
    }

    fn writer(&self, schema: &Bundle) -> Result<(Checker, Vec<u8>)> {
        Ok((self.reader(schema)?, Vec::new()))
    }
}

#[inline]
pub(crate) fn encode<T: Serialize>(checker: &Checker, value: &T, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    serde_json::to_writer(&mut *out, value).map_err(Error::data)?;
    checker.check(&out[start..])
}

#[inline]
fn decode<T: DeserializeOwned>(checker: &Checker, frame: Frame<'_>) -> Result<T> {
    checker.check(frame.payload)?;
    serde_json::from_slice(frame.payload).map_err(Error::data)
}

/// The same text on one line. Parsing it would round long numbers and sort the keys.
pub(crate) fn to_json(checker: &Checker, frame: Frame<'_>) -> Result<Vec<u8>> {
    decode::<serde::de::IgnoredAny>(checker, frame)?;
    let (mut is_quoted, mut is_escaped) = (false, false);
    let kept = frame.payload.iter().copied().filter(|&byte| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        is_quoted || !byte.is_ascii_whitespace()
    });
    Ok(kept.collect())
}

fn parse(text: &str) -> Result<Value> {
    serde_json::from_str(text)
        .map_err(|it| Error::schema(format_args!("the schema is not JSON: {it}")))
}

pub(crate) struct Checker {
    #[cfg(feature = "json-validation")]
    validator: Option<jsonschema::Validator>,
}

#[cfg(not(feature = "json-validation"))]
impl Checker {
    pub(crate) fn new(schema: &Bundle, _validates: bool) -> Result<Self> {
        schema.expect(SchemaFormat::Json).map(|()| Self {})
    }

    fn check(&self, _: &[u8]) -> Result<()> {
        Ok(())
    }
}

#[cfg(feature = "json-validation")]
impl Checker {
    pub(crate) fn new(schema: &Bundle, validates: bool) -> Result<Self> {
        schema.expect(SchemaFormat::Json)?;
        if !validates {
            return Ok(Self { validator: None });
        }
        let options = jsonschema::options().with_retriever(References(schema.needed.clone()));
        Ok(Self { validator: Some(options.build(&parse(&schema.text)?).map_err(Error::schema)?) })
    }

    fn check(&self, text: &[u8]) -> Result<()> {
        let Some(validator) = &self.validator else { return Ok(()) };
        let value = serde_json::from_slice(text).map_err(Error::data)?;
        // Masked, since a value may be secret.
        validator.validate(&value).map_err(|it| {
            Error::data(format_args!("at \"{}\": {}", it.instance_path(), it.masked()))
        })
    }
}

/// Serves a `$ref` from the schema's references alone, and never from a file or the network.
#[cfg(feature = "json-validation")]
struct References(Vec<(String, String)>);

#[cfg(feature = "json-validation")]
impl jsonschema::Retrieve for References {
    fn retrieve(&self, uri: &jsonschema::Uri<String>) -> Result<Value, ottla::BoxError> {
        // A relative name has been joined to its base by now.
        let is_named = |name: &str| {
            uri.as_str() == name
                || uri.as_str().ends_with(&format!("/{}", name.trim_start_matches(['.', '/'])))
        };
        let found =
            self.0.iter().filter(|(name, _)| is_named(name)).max_by_key(|(name, _)| name.len());
        Ok(parse(&found.ok_or("it is not among the schema's references")?.1)?)
    }
}
