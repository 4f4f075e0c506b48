//! JSON Schema. A reader is compatible if it accepts every document that the writer does.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::{ptr, slice};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::{Import, parse_json};

const TYPES: [&str; 7] = ["array", "boolean", "integer", "null", "number", "object", "string"];
const LOWER_BOUNDS: [&str; 5] =
    ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 5] =
    ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];
/// Assertions that are not looked into. A reader may only keep or drop them.
const OPAQUE: [&str; 18] = [
    "additionalItems",
    "allOf",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "if",
    "multipleOf",
    "not",
    "pattern",
    "patternProperties",
    "prefixItems",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
    "uniqueItems",
];
/// Through `$ref`, a flat text can nest schemas without bound, and fan out at each level.
const MAX_DEPTH: usize = 200;
const MAX_STEPS: usize = 100_000;

static ANYTHING: Value = Value::Bool(true);

pub(in crate::registry) struct JsonSchema {
    root: Value,
    imports: BTreeMap<String, Value>,
}

/// A schema, and the document that it is part of.
#[derive(Clone, Copy)]
struct Node<'a> {
    value: &'a Value,
    document: &'a Value,
    imports: &'a BTreeMap<String, Value>,
}

impl JsonSchema {
    pub(super) fn parse(text: &str, imports: &[Import<'_>]) -> Result<Self, String> {
        let imports = imports.iter().map(|it| Ok((it.name.to_owned(), parse_json(it.text)?)));
        let schema =
            Self { root: parse_json(text)?, imports: imports.collect::<Result<_, String>>()? };
        schema.node().validate()?;
        Ok(schema)
    }

    pub(super) fn identity(&self) -> Vec<u8> {
        self.root.to_string().into()
    }

    pub(super) fn cannot_read(&self, writer: &Self) -> Vec<String> {
        Comparison::default().compare(self.node(), writer.node(), "#")
    }

    fn node(&self) -> Node<'_> {
        Node { value: &self.root, document: &self.root, imports: &self.imports }
    }
}

impl<'a> Node<'a> {
    /// Checks the shape of the keywords that a comparison reads.
    fn validate(self) -> Result<(), String> {
        let keywords = match self.value {
            Value::Bool(_) => return Ok(()),
            Value::Object(keywords) => keywords,
            other => return Err(format!("{other} is neither an object nor a boolean")),
        };
        for (keyword, value) in keywords {
            let mut children = Vec::new();
            let valid = match keyword.as_str() {
                "type" => one_or_many(value).iter().all(|it| TYPES.iter().any(|known| it == known)),
                "enum" => value.is_array(),
                "required" => value.as_array().is_some_and(|all| all.iter().all(Value::is_string)),
                "$ref" => value.is_string() && (self.target().is_some() || !is_pointer(value)),
                "properties" | "patternProperties" | "definitions" | "$defs" => {
                    children.extend(value.as_object().into_iter().flat_map(|all| all.values()));
                    value.is_object()
                }
                "allOf" | "anyOf" | "oneOf" => {
                    children.extend(value.as_array().into_iter().flatten());
                    value.is_array()
                }
                "additionalProperties" | "items" | "not" => {
                    children.extend(one_or_many(value));
                    true
                }
                // Draft 4 has booleans for these.
                "exclusiveMinimum" | "exclusiveMaximum" => value.is_number() || value.is_boolean(),
                bound if LOWER_BOUNDS.contains(&bound) || UPPER_BOUNDS.contains(&bound) => {
                    value.is_number()
                }
                _ => true,
            };
            if !valid {
                return Err(format!("`{keyword}` cannot be {value}"));
            }
            children.into_iter().try_for_each(|child| self.at(child).validate())?;
        }
        Ok(())
    }

    fn at(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    /// Where its `$ref` leads.
    fn target(self) -> Option<Self> {
        let reference = self.value["$ref"].as_str()?;
        let (name, pointer) = reference.split_once('#').unwrap_or((reference, ""));
        let document = if name.is_empty() { self.document } else { self.imports.get(name)? };
        let value = document.pointer(&percent_decode_str(pointer).decode_utf8_lossy())?;
        Some(Self { value, document, ..self })
    }

    fn branches(self) -> Option<impl Iterator<Item = Self>> {
        let branches = self.value.get("oneOf").or(self.value.get("anyOf"))?.as_array()?;
        Some(branches.iter().map(move |branch| self.at(branch)))
    }

    fn types(self) -> Vec<&'a str> {
        match self.value.get("type") {
            Some(types) => one_or_many(types).iter().filter_map(Value::as_str).collect(),
            None => TYPES.to_vec(),
        }
    }

    /// The only values that it allows, if it lists them.
    fn values(self) -> Option<&'a [Value]> {
        self.value.get("const").map(slice::from_ref).or(self.value.get("enum").map(one_or_many))
    }

    fn child(self, keyword: &str) -> Self {
        self.at(self.value.get(keyword).unwrap_or(&ANYTHING))
    }

    fn property(self, name: &str) -> Self {
        let declared = self.value["properties"].get(name);
        declared.map_or_else(|| self.child("additionalProperties"), |value| self.at(value))
    }
}

#[derive(Default)]
struct Comparison {
    /// The pairs that are being compared. Meeting one again adds nothing.
    open: HashSet<(*const Value, *const Value)>,
    steps: usize,
}

impl Comparison {
    fn compare(&mut self, reader: Node<'_>, writer: Node<'_>, at: &str) -> Vec<String> {
        self.steps += 1;
        if self.open.len() == MAX_DEPTH || self.steps > MAX_STEPS {
            return vec![format!("TOO_COMPLEX at '{at}'")];
        }
        let pair = (ptr::from_ref(reader.value), ptr::from_ref(writer.value));
        if *reader.value == true || *writer.value == false || !self.open.insert(pair) {
            return Vec::new();
        }
        let conflicts = if let Some(reader) = reader.target() {
            self.compare(reader, writer, at)
        } else if let Some(writer) = writer.target() {
            self.compare(reader, writer, at)
        } else if reader.branches().is_some() || writer.branches().is_some() {
            self.unions(reader, writer, at)
        } else {
            self.keywords(reader, writer, at)
        };
        self.open.remove(&pair);
        conflicts
    }

    fn unions(&mut self, reader: Node<'_>, writer: Node<'_>, at: &str) -> Vec<String> {
        // Keywords beside a union hold for all of its branches.
        let beside = self.keywords(reader, writer, at);
        if beside.is_empty() && reader.branches().is_none() {
            return beside;
        }
        let written: Vec<_> = writer.branches().map_or_else(|| vec![writer], Iterator::collect);
        let Some(branches) = reader.branches().filter(|_| beside.is_empty()) else {
            return match writer.branches() {
                Some(_) => written.iter().flat_map(|it| self.compare(reader, *it, at)).collect(),
                None => beside,
            };
        };
        let branches: Vec<_> = branches.collect();
        let is_read =
            |it: Node<'_>| branches.iter().any(|branch| self.compare(*branch, it, at).is_empty());
        match written.into_iter().all(is_read) {
            true => Vec::new(),
            false => vec![format!("SUM_TYPE_NARROWED at '{at}'")],
        }
    }

    fn keywords(&mut self, reader: Node<'_>, writer: Node<'_>, at: &str) -> Vec<String> {
        let mut conflicts = Vec::new();
        let mut report = |kind: &str, keyword: &str| {
            conflicts.push(format!("{kind} at '{at}/{keyword}'"));
        };
        let (read, written) = (reader.types(), writer.types());
        let is_read =
            |it: &&str| read.contains(it) || (*it == "integer" && read.contains(&"number"));
        if *reader.value == false || !written.iter().all(is_read) {
            report("TYPE_NARROWED", "type");
        }
        if let Some(allowed) = reader.values()
            && !writer.values().is_some_and(|values| values.iter().all(|it| allowed.contains(it)))
        {
            report("ENUM_ARRAY_NARROWED", "enum");
        }
        for (keywords, sign) in [(LOWER_BOUNDS, -1.0), (UPPER_BOUNDS, 1.0)] {
            for keyword in keywords {
                let limit =
                    |of: Node<'_>| of.value[keyword].as_f64().map_or(f64::INFINITY, |n| n * sign);
                if limit(reader) < limit(writer) {
                    report("BOUND_NARROWED", keyword);
                }
            }
        }
        let tuple = reader.value["items"].is_array() || writer.value["items"].is_array();
        for keyword in OPAQUE.into_iter().chain(["$ref"]).chain(tuple.then_some("items")) {
            if reader.value.get(keyword).is_some_and(|kept| *kept != writer.value[keyword]) {
                report("KEYWORD_CHANGED", keyword);
            }
        }

        if written.contains(&"array") && !tuple {
            let at = format!("{at}/items");
            conflicts.extend(self.compare(reader.child("items"), writer.child("items"), &at));
        }
        if written.contains(&"object") {
            conflicts.extend(self.objects(reader, writer, at));
        }
        conflicts
    }

    fn objects(&mut self, reader: Node<'_>, writer: Node<'_>, at: &str) -> Vec<String> {
        let mut conflicts = Vec::new();
        let always_written = one_or_many(&writer.value["required"]);
        for required in one_or_many(&reader.value["required"]) {
            if let Some(name) = required.as_str()
                && !always_written.contains(required)
                && reader.property(name).value.get("default").is_none()
            {
                conflicts.push(format!("REQUIRED_ATTRIBUTE_ADDED at '{at}/required/{name}'"));
            }
        }

        let declared = [reader, writer].map(|node| node.value["properties"].as_object());
        let names: BTreeSet<_> =
            declared.into_iter().flatten().flat_map(|all| all.keys()).collect();
        for name in names {
            let at = format!("{at}/properties/{name}");
            let (read, written) = (reader.property(name), writer.property(name));
            match self.compare(read, written, &at) {
                found if found.is_empty() => {}
                _ if *written.value == true => {
                    conflicts.push(format!("PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL at '{at}'"));
                }
                _ if *read.value == false => {
                    conflicts.push(format!("PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL at '{at}'"));
                }
                found => conflicts.extend(found),
            }
        }
        let others = "additionalProperties";
        let at = format!("{at}/{others}");
        conflicts.extend(self.compare(reader.child(others), writer.child(others), &at));
        conflicts
    }
}

fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(slice::from_ref(value), Vec::as_slice)
}

/// Whether a `$ref` is a path in its own document. Others may rest on `$id`, which is not followed.
fn is_pointer(reference: &Value) -> bool {
    reference.as_str().is_some_and(|text| text.starts_with("#/"))
}
