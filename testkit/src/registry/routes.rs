//! Confluent's REST API.

use std::borrow::Cow;
use std::collections::BTreeMap;

use hyper::header::CONTENT_TYPE;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use uuid::Uuid;

use super::level::Level;
use super::refusal::{self, Refusal};
use super::schema::SchemaFormat;
use super::store::{Entry, Reference, Store, Submission, Version, Which};

pub(super) const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ACCEPTED_MEDIA_TYPES: [&str; 4] = [
    MEDIA_TYPE,
    "application/vnd.schemaregistry+json",
    "application/json",
    "application/octet-stream",
];

struct Request<'a> {
    head: &'a Parts,
    query: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    body: &'a [u8],
}

pub(super) fn answer(store: &mut Store, head: &Parts, body: &[u8]) -> Result<Value, Refusal> {
    let query = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).collect();
    let request = Request { head, query, body };
    let segments = head.uri.path().split('/').skip(1);
    let segments: Result<Vec<_>, _> =
        segments.map(|s| percent_decode_str(s).decode_utf8()).collect();
    let segments = segments.map_err(|_| Refusal::new(400, "The path is not UTF-8"))?;
    let path: Vec<&str> = segments.iter().map(AsRef::as_ref).collect();

    let method = head.method.as_str();
    match (method, path.strip_suffix(&[""]).unwrap_or(&path)) {
        ("GET", []) => Ok(json!({})),
        ("GET", ["schemas", rest @ ..]) => schemas(store, rest, &request),
        (_, ["subjects", rest @ ..]) => subjects(store, method, rest, &request),
        (_, ["config"]) => global_config(store, method, &request),
        (_, ["config", subject]) => subject_config(store, method, subject, &request),
        ("POST", ["compatibility", "subjects", subject, "versions", rest @ ..])
            if rest.len() < 2 =>
        {
            let which = rest.first().map(|version| which(version)).transpose()?;
            let conflicts = store.check(subject, which, request.submission()?)?;
            let mut answer = json!({"is_compatible": conflicts.is_empty()});
            if request.flag("verbose") {
                answer["messages"] = conflicts.into();
            }
            Ok(answer)
        }
        // Python's client asks for `/associations` first, and takes this for "there are none".
        _ => Err(no_route()),
    }
}

fn schemas(store: &Store, path: &[&str], request: &Request<'_>) -> Result<Value, Refusal> {
    let (name, id, rest) = match path {
        ["types"] => return Ok(json!(SchemaFormat::ALL.map(SchemaFormat::name))),
        ["ids", id, rest @ ..] => (id, id.parse().ok(), rest),
        ["guids", guid] => (guid, Uuid::try_parse(guid).ok().and_then(|g| store.id_of(g)), &[][..]),
        _ => return Err(no_route()),
    };
    let uses = |deleted_too| store.all(deleted_too).filter(|(_, version)| Some(version.id) == id);
    let Some((_, version)) = uses(true).next() else {
        return Err(Refusal::new(refusal::SCHEMA_NOT_FOUND, format!("Schema {name} not found")));
    };
    let uses = uses(request.flag("deleted"));
    match rest {
        [] => Ok(request.describe(store.entry(version.id))),
        ["subjects"] => Ok(subject_names(uses)),
        ["versions"] => {
            Ok(uses.map(|(subject, v)| json!({"subject": subject, "version": v.number})).collect())
        }
        _ => Err(no_route()),
    }
}

fn subjects(
    store: &mut Store,
    method: &str,
    path: &[&str],
    request: &Request<'_>,
) -> Result<Value, Refusal> {
    let (deleted_too, permanent) = (request.flag("deleted"), request.flag("permanent"));
    let describe = |store: &Store, subject: &str, version: Version| {
        let mut answer = request.describe(store.entry(version.id));
        answer["subject"] = subject.into();
        answer["version"] = version.number.into();
        answer["id"] = version.id.into();
        answer
    };
    Ok(match (method, path) {
        ("GET", []) => {
            let prefix = request.query.get("subjectPrefix").map_or("", AsRef::as_ref);
            subject_names(store.all(deleted_too).filter(|(name, _)| name.starts_with(prefix)))
        }
        ("POST", [subject]) => {
            describe(store, subject, store.look_up(subject, request.submission()?, deleted_too)?)
        }
        ("DELETE", [subject]) => store.delete_subject(subject, permanent)?.into(),
        ("GET", [subject, "versions"]) => {
            store.versions(subject, deleted_too)?.iter().map(|version| version.number).collect()
        }
        ("POST", [subject, "versions"]) => {
            let version = store.register(subject, request.submission()?)?;
            describe(store, subject, version)
        }
        ("GET", [subject, "versions", version]) => {
            describe(store, subject, store.version(subject, which(version)?, deleted_too)?)
        }
        ("DELETE", [subject, "versions", version]) => {
            store.delete_version(subject, which(version)?, permanent)?.into()
        }
        ("GET", [subject, "versions", version, "referencedby"]) => {
            store.referrers(subject, store.version(subject, which(version)?, true)?.number).into()
        }
        _ => return Err(no_route()),
    })
}

fn global_config(store: &mut Store, method: &str, request: &Request<'_>) -> Result<Value, Refusal> {
    match method {
        "GET" => Ok(json!({"compatibilityLevel": store.level.name()})),
        "DELETE" => Ok(json!({"compatibilityLevel": std::mem::take(&mut store.level).name()})),
        "PUT" => {
            store.level = request.level()?;
            Ok(json!({"compatibility": store.level.name()}))
        }
        _ => Err(no_route()),
    }
}

fn subject_config(
    store: &mut Store,
    method: &str,
    subject: &str,
    request: &Request<'_>,
) -> Result<Value, Refusal> {
    let (level, code) = match method {
        "GET" if request.flag("defaultToGlobal") => (Some(store.level_of(subject)), 0),
        "GET" => (store.subject_levels.get(subject).copied(), refusal::LEVEL_NOT_CONFIGURED),
        "DELETE" => (store.subject_levels.remove(subject), refusal::SUBJECT_NOT_FOUND),
        "PUT" => {
            let level = request.level()?;
            store.subject_levels.insert(subject.into(), level);
            return Ok(json!({"compatibility": level.name()}));
        }
        _ => return Err(no_route()),
    };
    let message = || format!("Subject '{subject}' has no compatibility level of its own");
    let level = level.ok_or_else(|| Refusal::new(code, message()))?;
    Ok(json!({"compatibilityLevel": level.name()}))
}

impl Request<'_> {
    fn flag(&self, name: &str) -> bool {
        // Python writes `True`.
        self.query.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn json(&self) -> Result<Value, Refusal> {
        if let Some(header) = self.head.headers.get(CONTENT_TYPE) {
            let media_type = header.to_str().unwrap_or("").split(';').next().unwrap_or("").trim();
            if !ACCEPTED_MEDIA_TYPES.iter().any(|known| known.eq_ignore_ascii_case(media_type)) {
                return Err(Refusal::new(415, "HTTP 415 Unsupported Media Type"));
            }
        }
        serde_json::from_slice(self.body)
            .map_err(|error| Refusal::new(400, format!("The body is not JSON: {error}")))
    }

    fn level(&self) -> Result<Level, Refusal> {
        let given = &self.json()?["compatibility"];
        let invalid =
            || Refusal::new(refusal::INVALID_LEVEL, format!("Invalid compatibility level {given}"));
        given.as_str().and_then(Level::parse).ok_or_else(invalid)
    }

    fn submission(&self) -> Result<Submission, Refusal> {
        let body = self.json()?;
        let text = body["schema"].as_str();
        let text = text.ok_or_else(|| Refusal::invalid_schema("`schema` must be a string"))?;
        let format = match &body["schemaType"] {
            Value::Null => SchemaFormat::Avro,
            given => (SchemaFormat::ALL.into_iter().find(|format| given == format.name()))
                .ok_or_else(|| Refusal::invalid_schema(format!("unknown `schemaType` {given}")))?,
        };
        let references = match &body["references"] {
            Value::Null => Some(Vec::new()),
            given => given.as_array().and_then(|list| list.iter().map(reference).collect()),
        };
        let references = references.ok_or_else(|| {
            Refusal::invalid_schema("each of `references` needs a name, a subject and a version")
        })?;
        Ok(Submission { format, text: text.into(), references })
    }

    fn describe(&self, entry: &Entry) -> Value {
        let Submission { format, text, references } = &entry.sent;
        let serialized = self.query.get("format").is_some_and(|format| format == "serialized");
        let text = entry.schema.serialized().filter(|_| serialized).unwrap_or(text);
        let mut answer = json!({"guid": entry.guid.to_string(), "schema": text});
        // Older servers leave out the type for Avro, so clients must do without it.
        if *format != SchemaFormat::Avro {
            answer["schemaType"] = format.name().into();
        }
        if !references.is_empty() {
            let describe = |Reference { name, subject, version }: &Reference| json!({"name": name, "subject": subject, "version": version.number()});
            answer["references"] = references.iter().map(describe).collect();
        }
        answer
    }
}

fn reference(given: &Value) -> Option<Reference> {
    Some(Reference {
        name: given["name"].as_str()?.into(),
        subject: given["subject"].as_str()?.into(),
        version: which(&given["version"].as_i64()?.to_string()).ok()?,
    })
}

fn which(version: &str) -> Result<Which, Refusal> {
    match (version, version.parse::<i32>()) {
        ("latest" | "-1", _) => Ok(Which::Latest),
        (_, Ok(number @ 1..)) => Ok(Which::Number(number as u32)),
        _ => {
            let message = format!("The version {version:?} is neither `latest` nor 1 to 2^31-1");
            Err(Refusal::new(refusal::INVALID_VERSION, message))
        }
    }
}

fn subject_names<'a>(versions: impl Iterator<Item = (&'a str, Version)>) -> Value {
    let mut names: Vec<_> = versions.map(|(subject, _)| subject).collect();
    names.dedup();
    names.into()
}

fn no_route() -> Refusal {
    Refusal::new(404, "HTTP 404 Not Found")
}
