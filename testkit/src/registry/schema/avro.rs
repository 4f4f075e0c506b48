//! Avro's schema resolution.
//!
//! `apache_avro` judges types that hold no others. Its check follows no name to its definition,
//! so it would refuse a record that only moves to a reference.

use std::collections::{HashMap, HashSet};
use std::iter::once;

use apache_avro::Schema;
use apache_avro::schema::{Name, RecordSchema, ResolvedSchema};
use apache_avro::schema_compatibility::SchemaCompatibility;
use serde_json::{Value, json};

use super::{Import, parse_json};

/// Through names, a flat text can nest types without bound.
const MAX_DEPTH: usize = 200;

pub(in crate::registry) struct Avro {
    source: Value,
    root: Schema,
    names: HashMap<Name, Schema>,
}

impl Avro {
    pub(super) fn parse(text: &str, imports: &[Import<'_>]) -> Result<Self, String> {
        let source = parse_json(text)?;
        // As the fields of one record, each schema sees the names that those before it define.
        let mut fields: Vec<Value> = Vec::new();
        for part in imports.iter().map(|import| parse_json(import.text)) {
            let part = part?;
            if fields.iter().all(|field| field["type"] != part) {
                fields.push(json!({"name": format!("reference{}", fields.len()), "type": part}));
            }
        }
        fields.push(json!({"name": "schema", "type": source}));
        let all = Schema::parse(json!({"type": "record", "name": "__All", "fields": fields}));
        let all = all.map_err(|error| error.to_string())?;

        let resolved = ResolvedSchema::new(&all).map_err(|error| error.to_string())?;
        let names = resolved.get_names().iter();
        let names = names.map(|(name, schema)| (name.clone(), (*schema).clone())).collect();
        let Schema::Record(mut all) = all else { unreachable!("it was parsed from a record") };
        let root = all.fields.pop().expect("the schema is the last field").schema;
        Ok(Self { source, root, names })
    }

    pub(super) fn identity(&self) -> Vec<u8> {
        // `{"type": "string"}` is `"string"`, and Python rewrites one as the other.
        let only_key = self.source.as_object().filter(|object| object.len() == 1);
        only_key.and_then(|object| object.get("type")).unwrap_or(&self.source).to_string().into()
    }

    pub(super) fn cannot_read(&self, writer: &Self) -> Vec<String> {
        let mut resolution = Resolution { reader: self, writer, seen: HashSet::new(), depth: 0 };
        resolution.compare(&self.root, &writer.root, "")
    }

    fn define<'a>(&'a self, schema: &'a Schema) -> &'a Schema {
        match schema {
            Schema::Ref { name } => self.names.get(name).unwrap_or(schema),
            _ => schema,
        }
    }
}

struct Resolution<'a> {
    reader: &'a Avro,
    writer: &'a Avro,
    /// Pairs of records that have been compared, or are being.
    seen: HashSet<(&'a Name, &'a Name)>,
    depth: usize,
}

impl<'a> Resolution<'a> {
    fn compare(&mut self, reader: &'a Schema, writer: &'a Schema, at: &str) -> Vec<String> {
        let (reader, writer) = (self.reader.define(reader), self.writer.define(writer));
        let conflict = |kind: &str, what: String| vec![format!("{kind} at '{at}/': {what}")];
        if self.depth == MAX_DEPTH {
            return conflict("TOO_DEEP", format!("types nest deeper than {MAX_DEPTH}"));
        }
        self.depth += 1;
        let conflicts = match (reader, writer) {
            (_, Schema::Union(union)) => union
                .variants()
                .iter()
                .flat_map(|branch| self.compare(reader, branch, at))
                .collect(),
            (Schema::Union(union), _) => {
                let branches = union.variants().iter().map(|branch| self.reader.define(branch));
                // A branch of the same full name comes before one that only matches.
                let branch = branches
                    .filter(|branch| matches(branch, writer))
                    .min_by_key(|branch| branch.name() != writer.name());
                match branch {
                    Some(branch) => self.compare(branch, writer, at),
                    None => {
                        conflict("MISSING_UNION_BRANCH", format!("none reads {}", name(writer)))
                    }
                }
            }
            _ if !matches(reader, writer) => {
                let named = reader.is_named() && writer.is_named() && !names_match(reader, writer);
                let kind = if named { "NAME_MISMATCH" } else { "TYPE_MISMATCH" };
                conflict(kind, format!("{} cannot be read as {}", name(writer), name(reader)))
            }
            (Schema::Array(reader), Schema::Array(writer)) => {
                self.compare(&reader.items, &writer.items, at)
            }
            (Schema::Map(reader), Schema::Map(writer)) => {
                self.compare(&reader.types, &writer.types, at)
            }
            (Schema::Record(reader), Schema::Record(writer)) => self.records(reader, writer, at),
            (Schema::Enum(reader), Schema::Enum(writer)) if reader.default.is_none() => {
                let lost = writer.symbols.iter().filter(|symbol| !reader.symbols.contains(symbol));
                lost.flat_map(|symbol| conflict("MISSING_ENUM_SYMBOLS", symbol.clone())).collect()
            }
            _ => Vec::new(),
        };
        self.depth -= 1;
        conflicts
    }

    fn records(
        &mut self,
        reader: &'a RecordSchema,
        writer: &'a RecordSchema,
        at: &str,
    ) -> Vec<String> {
        let mut conflicts = Vec::new();
        if !self.seen.insert((&reader.name, &writer.name)) {
            return conflicts;
        }
        for field in &reader.fields {
            let at = format!("{at}/{}", field.name);
            let mut names = once(&field.name).chain(&field.aliases);
            match names.find_map(|name| writer.fields.iter().find(|field| field.name == *name)) {
                Some(written) => {
                    conflicts.extend(self.compare(&field.schema, &written.schema, &at))
                }
                None if field.default.is_some() => {}
                None => conflicts.push(format!(
                    "READER_FIELD_MISSING_DEFAULT_VALUE at '{at}/': the writer lacks the field"
                )),
            }
        }
        conflicts
    }
}

/// Whether the two agree, leaving aside what they hold.
fn matches(reader: &Schema, writer: &Schema) -> bool {
    match (reader, writer) {
        (Schema::Array(_), Schema::Array(_)) | (Schema::Map(_), Schema::Map(_)) => true,
        (Schema::Record(_), Schema::Record(_)) | (Schema::Enum(_), Schema::Enum(_)) => {
            names_match(reader, writer)
        }
        (Schema::Fixed(read), Schema::Fixed(written)) => {
            names_match(reader, writer) && read.size == written.size
        }
        _ => SchemaCompatibility::can_read(writer, reader).is_ok(),
    }
}

fn names_match(reader: &Schema, writer: &Schema) -> bool {
    let aliases = reader.aliases().into_iter().flatten().map(|alias| alias.name());
    let mut names = reader.name().map(Name::name).into_iter().chain(aliases);
    writer.name().is_some_and(|written| names.any(|name| name == written.name()))
}

fn name(schema: &Schema) -> String {
    schema.name().map_or_else(|| schema.to_string().to_lowercase(), |name| name.fullname(None))
}
