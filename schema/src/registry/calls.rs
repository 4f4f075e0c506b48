//! Confluent's REST API.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Map, Value, json};

use super::Registry;
use super::transport::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::framing::SchemaId;
use crate::schema::{Reference, Registered, Schema, SchemaFormat};

/// All but RFC 3986's unreserved characters.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Whether a subject would take a schema as its next version.
#[derive(Clone, Debug, Deserialize)]
pub struct Compatibility {
    is_compatible: bool,
    messages: Option<Vec<String>>,
}

impl Compatibility {
    /// Whether it would.
    pub fn is_compatible(&self) -> bool {
        self.is_compatible
    }

    /// Why not, if the registry says.
    pub fn messages(&self) -> &[String] {
        self.messages.as_deref().unwrap_or_default()
    }
}

/// What a subject asks of a new version. The transitive levels ask it towards all earlier versions, and
/// the others towards the latest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, serde::Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum CompatibilityLevel {
    /// Nothing.
    None,
    /// It reads what the old one wrote.
    Backward,
    /// It reads what all old ones wrote.
    BackwardTransitive,
    /// The old one reads what it writes.
    Forward,
    /// All old ones read what it writes.
    ForwardTransitive,
    /// Both backward and forward.
    Full,
    /// Both, towards all old ones.
    FullTransitive,
}

/// How much a deletion takes away.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Deletion {
    /// The id goes on working, so records stay readable.
    Soft,
    /// Records that were written with it become unreadable. It must follow a soft one.
    Permanent,
}

/// A schema as the registry gives it.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Found {
    subject: Option<String>,
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct FoundVersion {
    id: u32,
    guid: Option<String>,
    version: u32,
    #[serde(flatten)]
    found: Found,
}

impl Found {
    fn into_schema(self) -> Result<Schema> {
        let name = self.schema_type.as_deref().unwrap_or("AVRO");
        let format = SchemaFormat::ALL.into_iter().find(|it| it.name() == name);
        let format =
            format.ok_or_else(|| Error::schema(format!("its type {name:?} is unknown")))?;
        let mut references = self.references.unwrap_or_default();
        // A reference is in the context of the schema that has it, as in `:.prod:orders-value`.
        if let Some((context, _)) =
            self.subject.as_deref().and_then(|it| it.strip_prefix(":.")?.split_once(':'))
        {
            for reference in references.iter_mut().filter(|it| !it.subject.starts_with(":.")) {
                reference.subject = format!(":.{context}:{}", reference.subject);
            }
        }
        Ok(Schema { format, text: self.schema, references, imports: Vec::new() })
    }
}

impl Registry {
    /// Makes `schema` the subject's next version, unless it is one already. Its imports are registered
    /// first. A subject's compatibility level may refuse it as [`Incompatible`](ErrorKind::Incompatible).
    pub async fn register(&self, subject: &str, schema: &Schema) -> Result<Registered> {
        self.find_or_register(subject, schema, true, &|_| None).await
    }

    /// The version of the subject that is `schema`, or [`NotFound`](ErrorKind::NotFound).
    pub async fn look_up(&self, subject: &str, schema: &Schema) -> Result<Registered> {
        self.find_or_register(subject, schema, false, &|_| None).await
    }

    /// The subject's latest version.
    pub async fn latest(&self, subject: &str) -> Result<Registered> {
        self.get_version(subject, "latest", false).await
    }

    /// One version of the subject.
    pub async fn version(&self, subject: &str, version: u32) -> Result<Registered> {
        self.get_version(subject, &version.to_string(), false).await
    }

    /// The numbers of the subject's versions.
    pub async fn versions(&self, subject: &str) -> Result<Vec<u32>> {
        self.about("GET", "subjects", subject, "/versions", Value::Null).await
    }

    /// All subjects.
    pub async fn subjects(&self) -> Result<Vec<String>> {
        self.0.transport.call(Request::get("/subjects")).await
    }

    /// The schema with an id or a GUID, or [`UnknownSchema`](ErrorKind::UnknownSchema).
    pub async fn schema(&self, id: impl Into<SchemaId>) -> Result<Schema> {
        self.get_schema(id.into(), None).await
    }

    /// Ids are counted in each context, and `subject` lets the registry find the right one.
    pub(super) async fn get_schema(&self, id: SchemaId, subject: Option<&str>) -> Result<Schema> {
        let unknown = |why| Error::new(ErrorKind::UnknownSchema, why);
        let kind = match id {
            SchemaId::Number(id) if i32::try_from(id).is_err() => {
                return Err(unknown("no registry has so high an id"));
            }
            SchemaId::Number(_) => "ids",
            SchemaId::Guid(_) => "guids",
        };
        let query = subject.map(|it| format!("?subject={}", utf8_percent_encode(it, RESERVED)));
        let request = Request::get(format!("/schemas/{kind}/{id}{}", query.unwrap_or_default()));
        match self.0.transport.call::<Found>(Request { needs_all: true, ..request }).await {
            Err(error) if kind == "guids" && error.registry_code() == Some(404) => {
                self.probe().await?;
                Err(unknown("this registry has no GUIDs"))
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(error.with_kind(ErrorKind::UnknownSchema))
            }
            found => found?.into_schema(),
        }
    }

    /// Whether the subject's compatibility level lets `schema` follow its latest version. A subject with
    /// no version takes any. The schema's imports must be registered.
    pub async fn check_compatibility(
        &self,
        subject: &str,
        schema: &Schema,
    ) -> Result<Compatibility> {
        let body = body(&self.link(schema, false, &|_| None).await?);
        match self
            .about("POST", "compatibility/subjects", subject, "/versions/latest?verbose=true", body)
            .await
        {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Compatibility { is_compatible: true, messages: None })
            }
            checked => checked,
        }
    }

    /// The subject's compatibility level, or if it has none the registry's.
    pub async fn compatibility_level(&self, subject: &str) -> Result<CompatibilityLevel> {
        #[derive(Deserialize)]
        struct Config {
            #[serde(rename = "compatibilityLevel")]
            level: CompatibilityLevel,
        }
        let config: Config = match self.about("GET", "config", subject, "", Value::Null).await {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                self.0.transport.call(Request::get("/config")).await?
            }
            own => own?,
        };
        Ok(config.level)
    }

    /// Sets the subject's compatibility level.
    pub async fn set_compatibility_level(
        &self,
        subject: &str,
        level: CompatibilityLevel,
    ) -> Result<()> {
        let body = json!({ "compatibility": level });
        self.about::<IgnoredAny>("PUT", "config", subject, "", body).await.map(drop)
    }

    /// Deletes all versions of the subject, and gives their numbers.
    pub async fn delete_subject(&self, subject: &str, deletion: Deletion) -> Result<Vec<u32>> {
        let query = format!("?permanent={}", deletion == Deletion::Permanent);
        self.about("DELETE", "subjects", subject, &query, Value::Null).await
    }

    /// Deletes one version of the subject.
    pub async fn delete_version(
        &self,
        subject: &str,
        version: u32,
        deletion: Deletion,
    ) -> Result<()> {
        let rest = format!("/versions/{version}?permanent={}", deletion == Deletion::Permanent);
        self.about::<IgnoredAny>("DELETE", "subjects", subject, &rest, Value::Null).await.map(drop)
    }

    /// Fails unless a registry answers and takes the login.
    pub(super) async fn probe(&self) -> Result<()> {
        match self.0.transport.call::<Map<String, Value>>(Request::get("/config")).await {
            // A login for some subjects may not see the registry's own settings.
            Err(error) if error.registry_code().is_some_and(|it| it == 403 || it / 100 == 403) => {
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    /// `schema` has no imports.
    pub(super) async fn find(&self, subject: &str, schema: &Schema) -> Result<Registered> {
        let rest = format!("?normalize={}", self.0.settings.normalizes);
        match self.about("POST", "subjects", subject, &rest, body(schema)).await {
            Err(error) if error.kind() == ErrorKind::UnknownSchema => {
                Err(error.with_kind(ErrorKind::NotFound))
            }
            found => registered(found?, Some(schema.format)),
        }
    }

    /// `schema` has no imports.
    pub(super) async fn add(&self, subject: &str, schema: &Schema) -> Result<Registered> {
        let rest = format!("/versions?normalize={}", self.0.settings.normalizes);
        let reply: Value = self.about("POST", "subjects", subject, &rest, body(schema)).await?;
        // Older registries give only the id.
        match serde_json::from_value(reply) {
            Ok(found) => registered(found, Some(schema.format)),
            Err(_) => {
                // Behind one URL there may be a server that has not yet heard of it.
                for failures in 1..=4 {
                    match self.find(subject, schema).await {
                        Err(error) if error.is_miss() => self.0.transport.pause(failures).await,
                        found => return found,
                    }
                }
                self.find(subject, schema).await.map_err(|it| it.with_kind(ErrorKind::Unavailable))
            }
        }
    }

    pub(super) async fn get_version(
        &self,
        subject: &str,
        version: &str,
        needs_all: bool,
    ) -> Result<Registered> {
        let request = Request {
            needs_all,
            ..Request::get(path("subjects", subject, &format!("/versions/{version}"))?)
        };
        let found = self.0.transport.call(request).await;
        registered(found.map_err(|error| error.about(format_args!("subject {subject:?}")))?, None)
    }

    async fn about<T: DeserializeOwned + Send + 'static>(
        &self,
        method: &'static str,
        resource: &str,
        subject: &str,
        rest: &str,
        body: Value,
    ) -> Result<T> {
        let path = path(resource, subject, rest)?;
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let result = self.0.transport.call(Request { method, path, body, needs_all: false }).await;
        result.map_err(|error| error.about(format_args!("subject {subject:?}")))
    }
}

fn path(resource: &str, subject: &str, rest: &str) -> Result<String> {
    // No escape keeps these from meaning another path.
    if matches!(subject, "" | "." | "..") || subject.len() > 4096 {
        return Err(Error::config(format!("{subject:?} cannot be a subject")));
    }
    Ok(format!("/{resource}/{}{rest}", utf8_percent_encode(subject, RESERVED)))
}

fn body(schema: &Schema) -> Value {
    let mut body = json!({ "schema": schema.text });
    // Registries from before the other formats refuse these fields.
    if schema.format != SchemaFormat::Avro {
        body["schemaType"] = schema.format.name().into();
    }
    if !schema.references.is_empty() {
        body["references"] = json!(schema.references);
    }
    body
}

fn registered(mut reply: FoundVersion, format: Option<SchemaFormat>) -> Result<Registered> {
    reply.found.schema_type = reply.found.schema_type.or(format.map(|it| it.name().to_owned()));
    let guid = reply.guid.and_then(|it| uuid::Uuid::try_parse(&it).ok()).map(|it| it.as_u128());
    Ok(Registered {
        id: reply.id,
        guid,
        version: reply.version,
        schema: reply.found.into_schema()?,
    })
}
