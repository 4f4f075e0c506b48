//! From a schema's JSON to its graph, within limits.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::density::is_sparse;
use super::graph::{Field, Graph, Kind, Name, Node, NodeId};
use super::logical::Logical;
use crate::error::{Error, Result};
use crate::limits::check_schema;
use crate::schema::{Bundle, SchemaFormat};

const MAX_TYPES: usize = 100_000;
const MAX_NAME_BYTES: usize = 512;

#[derive(Default)]
struct Parser {
    nodes: Vec<Node>,
    names: BTreeMap<String, NodeId>,
}

impl Graph {
    pub(crate) fn new(schema: &Bundle) -> Result<Self> {
        schema.expect(SchemaFormat::Avro)?;
        let mut parser = Parser::default();
        for (name, text) in &schema.needed {
            parser.text(text).map_err(|it| it.about(format_args!("the reference {name:?}")))?;
        }
        let root = parser.text(&schema.text)?;
        Ok(Self { is_sparse: is_sparse(&parser.nodes)?, nodes: parser.nodes, root })
    }
}

impl Parser {
    fn text(&mut self, text: &str) -> Result<NodeId> {
        // serde_json bounds the depth, and so our recursion.
        let json = serde_json::from_str(text);
        self.node(
            &json.map_err(|it| Error::schema(format_args!("the schema is not JSON: {it}")))?,
            "",
        )
    }

    fn node(&mut self, json: &Value, namespace: &str) -> Result<NodeId> {
        check_schema("the number of its types", self.nodes.len(), MAX_TYPES)?;
        let word = match json {
            Value::Array(branches) => return self.union(branches, namespace),
            Value::Object(_) if !json["type"].is_string() => {
                return self.node(need(json, "type")?, namespace);
            }
            _ => json.as_str().or(json["type"].as_str()),
        };
        let word = word.ok_or_else(|| Error::schema(format_args!("{json} is not a type")))?;
        let kind = match word {
            "null" => Kind::Null,
            "boolean" => Kind::Boolean,
            "int" => Kind::Int,
            "long" => Kind::Long,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "bytes" => Kind::Bytes,
            "string" => Kind::String,
            "array" if json.is_object() => Kind::Array(self.node(need(json, "items")?, namespace)?),
            "map" if json.is_object() => Kind::Map(self.node(need(json, "values")?, namespace)?),
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                return self.named(word, json, namespace);
            }
            name => {
                let found = self.names.get(&full_name(name, namespace)).or(self.names.get(name));
                return found.copied().ok_or_else(|| {
                    Error::schema(format_args!(
                        "the type {name:?} is not defined before its use, or by a reference"
                    ))
                });
            }
        };
        Ok(self.push(Node { logical: Logical::of(json, &kind)?, kind, name: None }))
    }

    fn union(&mut self, branches: &[Value], namespace: &str) -> Result<NodeId> {
        let branches =
            branches.iter().map(|it| self.node(it, namespace)).collect::<Result<Vec<_>>>()?;
        if branches.iter().any(|&it| matches!(self.nodes[it].kind, Kind::Union(_))) {
            return Err(Error::schema("a union holds a union"));
        }
        check_distinct(branches.iter().map(|&it| self.nodes[it].label()))?;
        Ok(self.push(Node { kind: Kind::Union(branches), name: None, logical: None }))
    }

    fn named(&mut self, word: &str, json: &Value, namespace: &str) -> Result<NodeId> {
        let full = full_name(name_of(json)?, json["namespace"].as_str().unwrap_or(namespace));
        check_schema("the length of a name", full.len(), MAX_NAME_BYTES)?;
        let namespace = full.rsplit_once('.').map_or("", |it| it.0).to_owned();
        let kind = match word {
            "fixed" => {
                let size = need(json, "size")?.as_u64().and_then(|it| i32::try_from(it).ok());
                Kind::Fixed(
                    size.ok_or_else(|| Error::schema(format_args!("{full} has no valid size")))?
                        as usize,
                )
            }
            "enum" => {
                let symbols =
                    list(json, "symbols")?.iter().map(|it| it.as_str().map(str::to_owned));
                let symbols: Vec<_> = symbols
                    .collect::<Option<_>>()
                    .ok_or_else(|| Error::schema("a symbol is no string"))?;
                check_distinct(symbols.iter().map(String::as_str))?;
                Kind::Enum {
                    default: symbols.iter().position(|it| json["default"] == **it),
                    symbols,
                }
            }
            _ => Kind::Record(Vec::new()),
        };
        let (is_record, logical) = (matches!(kind, Kind::Record(_)), Logical::of(json, &kind)?);
        let id = self.push(Node {
            kind,
            name: Some(Name { full: full.clone(), aliases: aliases(json) }),
            logical,
        });
        // Two references may each define a type that they share. The later one hides the earlier.
        self.names.insert(full.clone(), id);
        if is_record {
            self.fields(id, json, &namespace).map_err(|it| it.about(full))?;
        }
        Ok(id)
    }

    fn fields(&mut self, id: NodeId, json: &Value, namespace: &str) -> Result<()> {
        let mut fields = Vec::new();
        for field in list(json, "fields")? {
            let name = name_of(field)?.to_owned();
            let node = self.node(need(field, "type")?, namespace).map_err(|it| it.about(&name))?;
            fields.push(Field {
                name,
                aliases: aliases(field),
                node,
                default: field.get("default").cloned(),
            });
        }
        check_distinct(fields.iter().map(|it| &*it.name))?;
        self.nodes[id].kind = Kind::Record(fields);
        Ok(())
    }

    fn push(&mut self, node: Node) -> NodeId {
        self.nodes.push(node);
        self.nodes.len() - 1
    }
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.contains('.') || namespace.is_empty() {
        true => name.trim_start_matches('.').to_owned(),
        false => format!("{namespace}.{name}"),
    }
}

fn need<'a>(json: &'a Value, key: &str) -> Result<&'a Value> {
    json.get(key).ok_or_else(|| Error::schema(format_args!("\"{key}\" is missing")))
}

fn list<'a>(json: &'a Value, key: &str) -> Result<&'a Vec<Value>> {
    need(json, key)?
        .as_array()
        .ok_or_else(|| Error::schema(format_args!("\"{key}\" is not an array")))
}

fn name_of(json: &Value) -> Result<&str> {
    need(json, "name")?
        .as_str()
        .filter(|it| !it.is_empty())
        .ok_or_else(|| Error::schema("a name is empty, or no string"))
}

fn aliases(json: &Value) -> Vec<String> {
    json["aliases"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|it| Some(it.as_str()?.to_owned()))
        .collect()
}

fn check_distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut seen = BTreeSet::new();
    names.try_for_each(|name| {
        // One byte of a record can stand for a whole name.
        check_schema("the length of a name", name.len(), MAX_NAME_BYTES)?;
        seen.insert(name)
            .then_some(())
            .ok_or_else(|| Error::schema(format_args!("{name:?} is there twice")))
    })
}
