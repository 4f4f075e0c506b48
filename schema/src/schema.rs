//! Schemas as text, before any format has parsed them.

use serde::{Deserialize, Serialize};

/// The language of a schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[doc(alias = "schemaType")]
pub enum SchemaFormat {
    /// Apache Avro.
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON Schema.
    Json,
}

impl SchemaFormat {
    pub(crate) const ALL: [Self; 3] = [Self::Avro, Self::Protobuf, Self::Json];

    /// The registry's word for it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Avro => "AVRO",
            Self::Protobuf => "PROTOBUF",
            Self::Json => "JSON",
        }
    }
}

/// A schema's text, and the others that it needs.
///
/// ```
/// use ottla_schema::Schema;
///
/// # let (order, money) = ("", "");
/// let schema = Schema::protobuf(order).import("shop/money.proto", Schema::protobuf(money));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Schema {
    pub(crate) format: SchemaFormat,
    pub(crate) text: String,
    pub(crate) references: Vec<Reference>,
    pub(crate) imports: Vec<(String, Schema)>,
}

impl Schema {
    /// The text of an `.avsc` file.
    pub fn avro(text: impl AsRef<str>) -> Self {
        Self::new(SchemaFormat::Avro, text.as_ref())
    }

    /// The text of a `.proto` file, or its `FileDescriptorProto` in base64.
    pub fn protobuf(text: impl AsRef<str>) -> Self {
        Self::new(SchemaFormat::Protobuf, text.as_ref())
    }

    /// The text of a JSON Schema.
    pub fn json(text: impl AsRef<str>) -> Self {
        Self::new(SchemaFormat::Json, text.as_ref())
    }

    pub(crate) fn new(format: SchemaFormat, text: &str) -> Self {
        // `include_str!` keeps a file's byte order mark and line ends, which differ among checkouts.
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let text = if format == SchemaFormat::Avro { without_comments(&text) } else { text };
        Self { format, text, references: Vec::new(), imports: Vec::new() }
    }

    /// Adds a schema that the registry has. `name` is what this one calls it: an Avro type's full name,
    /// the path of an `import`, or the URL of a `$ref`.
    pub fn reference(
        mut self,
        name: impl Into<String>,
        subject: impl Into<String>,
        version: u32,
    ) -> Self {
        self.references.push(Reference { name: name.into(), subject: subject.into(), version });
        self
    }

    /// Adds a schema that you have. It is looked up or registered together with this one, under the
    /// subject `name`, as Confluent's serializers do.
    pub fn import(mut self, name: impl Into<String>, schema: Schema) -> Self {
        self.imports.push((name.into(), schema));
        self
    }

    /// Its language.
    pub fn format(&self) -> SchemaFormat {
        self.format
    }

    /// Its text. A registry may give a Protobuf schema as a descriptor in base64.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The registered schemas that it needs.
    pub fn references(&self) -> &[Reference] {
        &self.references
    }
}

/// Java's Avro takes `//` and `/* */` in a schema, so many files start with a licence.
fn without_comments(mut rest: &str) -> String {
    let (mut kept, mut is_quoted, mut is_escaped) = (String::new(), false, false);
    while let Some(c) = rest.chars().next() {
        let end = [("//", "\n"), ("/*", "*/")]
            .into_iter()
            .find(|it| !is_quoted && rest.starts_with(it.0));
        if let Some((_, end)) = end {
            rest = rest[2..].split_once(end).map_or("", |it| it.1);
            continue;
        }
        is_quoted ^= c == '"' && !is_escaped;
        is_escaped = c == '\\' && !is_escaped;
        kept.push(c);
        rest = &rest[c.len_utf8()..];
    }
    kept
}

/// A registered schema that another needs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    name: String,
    pub(crate) subject: String,
    #[serde(deserialize_with = "version_or_latest")]
    version: u32,
}

/// The registry writes -1 for the latest.
fn version_or_latest<'de, D: serde::Deserializer<'de>>(from: D) -> Result<u32, D::Error> {
    Ok(i32::deserialize(from)?.try_into().unwrap_or(0))
}

impl Reference {
    /// What the other schema calls it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its subject.
    pub fn subject(&self) -> &str {
        &self.subject
    }

    /// Its version in that subject, or 0 for the latest.
    pub fn version(&self) -> u32 {
        self.version
    }
}

/// One version of a subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registered {
    pub(crate) id: u32,
    pub(crate) guid: Option<u128>,
    pub(crate) version: u32,
    pub(crate) schema: Schema,
}

impl Registered {
    /// The id that records carry before their bytes.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The GUID that records carry in a header, if the registry has GUIDs.
    pub fn guid(&self) -> Option<u128> {
        self.guid
    }

    /// Its place in the subject, from 1.
    pub fn version(&self) -> u32 {
        self.version
    }

    /// The schema, in the registry's own spelling.
    pub fn schema(&self) -> &Schema {
        &self.schema
    }
}

/// A schema with the text of all that it needs.
pub(crate) struct Bundle {
    pub(crate) format: SchemaFormat,
    pub(crate) text: String,
    /// Names and texts. Each comes after those that it needs.
    pub(crate) needed: Vec<(String, String)>,
}

impl Bundle {
    pub(crate) fn len(&self) -> usize {
        self.text.len() + self.needed.iter().map(|(_, text)| text.len()).sum::<usize>()
    }

    pub(crate) fn expect(&self, format: SchemaFormat) -> crate::Result<()> {
        if self.format == format {
            return Ok(());
        }
        Err(crate::Error::incompatible(format_args!("it is {:?}, not {format:?}", self.format)))
    }
}

/// What a format's constructor takes: a [`Schema`], or the text of one that needs no other.
pub trait IntoSchema {
    /// `format` is that of a bare text.
    fn into_schema(self, format: SchemaFormat) -> Schema;
}

impl IntoSchema for Schema {
    fn into_schema(self, _: SchemaFormat) -> Schema {
        self
    }
}

impl IntoSchema for &Schema {
    fn into_schema(self, _: SchemaFormat) -> Schema {
        self.clone()
    }
}

impl<T: AsRef<str>> IntoSchema for T {
    fn into_schema(self, format: SchemaFormat) -> Schema {
        Schema::new(format, self.as_ref())
    }
}
