//! From JSON to Avro's bytes: for a value as `to_json` prints it, and for a field's default.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value};

use super::graph::{Field, Graph, Kind, Node, NodeId};
use super::input::{drop_length, put_bytes};
use super::logical::Logical;
use super::plan::{Direction, size};
use super::to_json::DURATION_FIELDS;
use crate::error::{Error, ErrorKind, Result};
use crate::framing::put_long;
use crate::limits::{self, DEPTH};

struct Encoder<'a> {
    graph: &'a Graph,
    out: &'a mut Vec<u8>,
    /// Set within a default, which spells bytes and logical types as the schema's JSON does.
    is_default: bool,
    /// For serde, which has strings for decimals.
    has_text_decimals: bool,
    /// Of values tried and bytes written. A union tries its branches in turn, and defaults nest.
    limit: usize,
    tries: usize,
}

pub(crate) fn from_json(graph: &Graph, value: &Value, out: &mut Vec<u8>) -> Result<()> {
    let (limit, start) = (limits::expansion(value.to_string().len()), out.len());
    Encoder { graph, out, is_default: false, has_text_decimals: false, limit, tries: 0 }
        .value(graph.root, value, 0)?;
    drop_length(graph.is_bare(), out, start);
    Ok(())
}

pub(super) fn default_bytes(graph: &Graph, field: &Field, direction: Direction) -> Result<Vec<u8>> {
    let name = &field.name;
    let default = field.default.as_ref().ok_or_else(|| {
        Error::incompatible(format_args!(
            "the field {name} has no default, and the other schema lacks it"
        ))
    })?;
    let (mut bytes, has_text_decimals) = (Vec::new(), direction == Direction::Reading);
    let limit = limits::expansion(0);
    let mut encoder =
        Encoder { graph, out: &mut bytes, is_default: true, has_text_decimals, limit, tries: 0 };
    let encoded = encoder.value(field.node, default, 0);
    encoded.map_err(|it| {
        it.with_kind(ErrorKind::InvalidSchema).about(format_args!("the default of {name}"))
    })?;
    Ok(bytes)
}

/// A bad default would otherwise show only when an old record needs it, and that record would be blamed.
pub(super) fn check_defaults(graph: &Graph) -> Result<()> {
    graph.nodes.iter().try_for_each(|node| {
        let Kind::Record(fields) = &node.kind else { return Ok(()) };
        let mut with_default = fields.iter().filter(|it| it.default.is_some());
        with_default.try_for_each(|it| default_bytes(graph, it, Direction::Reading).map(drop))
    })
}

impl Encoder<'_> {
    fn value(&mut self, id: NodeId, value: &Value, depth: usize) -> Result<()> {
        self.tries += 1;
        if depth > DEPTH || self.tries.max(self.out.len()) > self.limit {
            self.tries = self.limit;
            return Err(Error::data("it is nested too deeply, or stands for too much"));
        }
        let node = &self.graph[id];
        match (&node.kind, value) {
            (Kind::Union(branches), _) => self.union(branches, value, depth),
            (Kind::Record(fields), Value::Object(given)) => self.record(fields, given, depth),
            (Kind::Array(item), Value::Array(items)) => {
                self.block(*item, items.iter().map(|it| (None, it)), depth)
            }
            (Kind::Map(item), Value::Object(items)) => {
                self.block(*item, items.iter().map(|(key, it)| (Some(key), it)), depth)
            }
            _ => self.scalar(node, value)?.ok_or_else(|| mismatch(node.label(), value)),
        }
    }

    /// `None` if the value is of another type.
    fn scalar(&mut self, node: &Node, value: &Value) -> Result<Option<()>> {
        let (out, text) = (&mut *self.out, value.as_str());
        let float = || {
            value.as_f64().or_else(|| {
                text.filter(|it| ["NaN", "Infinity", "-Infinity"].contains(it))?.parse().ok()
            })
        };
        Ok(match (&node.kind, node.logical) {
            (Kind::Null, _) => value.as_null(),
            (Kind::Boolean, _) => value.as_bool().map(|it| out.push(it.into())),
            (Kind::Int | Kind::Long, logical) => {
                let number = match (logical, text) {
                    (Some(Logical::Time(clock, unit)), Some(text)) => {
                        Some(clock.parse(text, unit)?)
                    }
                    _ => value.as_i64(),
                };
                let fits = |it: &i64| matches!(node.kind, Kind::Long) || i32::try_from(*it).is_ok();
                number.filter(fits).map(|it| put_long(out, it))
            }
            (Kind::Float, _) => {
                let fits = |it: &f64| (*it as f32).is_finite() == it.is_finite();
                float().filter(fits).map(|it| out.extend((it as f32).to_le_bytes()))
            }
            (Kind::Double, _) => float().map(|it| out.extend(it.to_le_bytes())),
            (Kind::String, _) => text.map(|it| put_bytes(out, it.as_bytes(), None)),
            (Kind::Enum { symbols, .. }, _) => {
                symbols.iter().position(|it| Some(&**it) == text).map(|at| put_long(out, at as i64))
            }
            (Kind::Bytes | Kind::Fixed(_), logical) => {
                let bytes = self.bytes(node, value)?;
                let Some(bytes) = bytes.filter(|it| size(node).is_none_or(|size| size == it.len()))
                else {
                    return Ok(None);
                };
                if let (Some(Logical::Decimal(decimal)), true) = (logical, self.has_text_decimals) {
                    let mut text = Vec::new();
                    decimal.write_text(&bytes, &mut text)?;
                    put_bytes(self.out, &text, None);
                } else {
                    put_bytes(self.out, &bytes, size(node));
                }
                Some(())
            }
            _ => None,
        })
    }

    fn bytes(&self, node: &Node, value: &Value) -> Result<Option<Vec<u8>>> {
        Ok(match (node.logical, value) {
            (_, Value::String(text)) if self.is_default => {
                text.chars().map(|it| u8::try_from(it).ok()).collect()
            }
            (Some(Logical::Decimal(decimal)), Value::String(text)) => {
                Some(decimal.to_bytes(text, size(node))?)
            }
            (Some(Logical::Decimal(decimal)), Value::Number(number)) => {
                let text = number.to_string();
                let mantissa = text.split('e').next().unwrap_or_default().replace(['-', '.'], "");
                if number.is_f64() && mantissa.trim_matches('0').len() > f64::DIGITS as usize {
                    return Err(Error::data(
                        "a decimal with so many digits must be in quotes, or it is rounded",
                    ));
                }
                Some(decimal.to_bytes(&text, size(node))?)
            }
            (Some(Logical::Uuid), Value::String(text)) => {
                uuid::Uuid::try_parse(text).ok().map(|it| it.as_bytes().to_vec())
            }
            (Some(Logical::Duration), Value::Object(_)) => {
                let amounts = DURATION_FIELDS
                    .iter()
                    .map(|it| Some(u32::try_from(value[it].as_u64()?).ok()?.to_le_bytes()));
                amounts.collect::<Option<Vec<_>>>().map(|it| it.concat())
            }
            (_, Value::String(text)) => Some(
                BASE64_STANDARD.decode(text).map_err(|_| Error::data("bytes must be in base64"))?,
            ),
            _ => None,
        })
    }

    fn record(&mut self, fields: &[Field], given: &Map<String, Value>, depth: usize) -> Result<()> {
        if fields.iter().filter(|it| given.contains_key(&it.name)).count() < given.len()
            && !self.is_default
        {
            let unknown = given.keys().find(|key| fields.iter().all(|it| it.name != **key));
            return Err(Error::data(format_args!(
                "the schema has no field {:?}",
                unknown.map_or("", |it| it)
            )));
        }
        let was_default = self.is_default;
        fields.iter().try_for_each(|field| {
            let own = given.get(&field.name);
            let value = own.or(field.default.as_ref());
            let value = value.ok_or_else(|| {
                Error::data(format_args!("the field {} is missing, and has no default", field.name))
            })?;
            self.is_default |= own.is_none();
            let encoded = self.value(field.node, value, depth + 1);
            self.is_default = was_default;
            encoded.map_err(|it| it.about(&field.name))
        })
    }

    fn block<'v>(
        &mut self,
        item: NodeId,
        items: impl ExactSizeIterator<Item = (Option<&'v String>, &'v Value)>,
        depth: usize,
    ) -> Result<()> {
        if items.len() > 0 {
            put_long(self.out, items.len() as i64);
        }
        for (key, value) in items {
            key.iter().for_each(|key| put_bytes(self.out, key.as_bytes(), None));
            self.value(item, value, depth + 1)?;
        }
        self.out.push(0);
        Ok(())
    }

    /// Takes the branch that fits, or the one that `{"TYPE": VALUE}` names, as in Avro's own JSON.
    fn union(&mut self, branches: &[NodeId], value: &Value, depth: usize) -> Result<()> {
        let (graph, is_default) = (self.graph, self.is_default);
        let wrapped = value
            .as_object()
            .filter(|it| it.len() == 1 && !is_default)
            .and_then(|it| it.iter().next());
        let named = wrapped.and_then(|(name, inner)| {
            Some((branches.iter().position(|&it| graph[it].label() == name)?, inner))
        });
        let mut order = Vec::from_iter(0..branches.len());
        // Numbers go where they lose the least.
        order.sort_by_key(|&at| match graph[branches[at]].kind {
            _ if is_default => 0,
            Kind::String => 0,
            Kind::Double => 2,
            Kind::Float => 3,
            _ => 1,
        });
        let (mut failures, mut fitting) = (Vec::new(), None);
        for (at, inner) in named.into_iter().chain(order.into_iter().map(|at| (at, value))) {
            let (node, end) = (&graph[branches[at]], self.out.len());
            let is_named = !std::ptr::eq(inner, value);
            let is_decisive = is_default
                || is_named
                || node.opener().is_none()
                || matches!(node.kind, Kind::String);
            put_long(self.out, at as i64);
            match (self.value(branches[at], inner, depth + 1), fitting) {
                (Ok(()), None) if is_decisive => return Ok(()),
                (Ok(()), None) => {
                    fitting = Some(node.label());
                    continue;
                }
                (Ok(()), Some(first)) if !is_decisive => {
                    let second = node.label();
                    return Err(Error::data(format_args!(
                        "it fits both {first} and {second}; write {{\"{second}\": ...}} or the like"
                    )));
                }
                (Err(error), _) if self.tries >= self.limit => return Err(error),
                (Err(error), _) if !matches!(node.kind, Kind::Null) => failures.push(error),
                _ => {}
            }
            self.out.truncate(end);
        }
        if fitting.is_some() {
            return Ok(());
        }
        let names =
            Vec::from_iter(branches.iter().take(10).map(|&it| graph[it].label())).join(" or ");
        Err(if failures.len() == 1 || named.is_some() { failures.into_iter().next() } else { None }
            .unwrap_or_else(|| mismatch(&names, value)))
    }
}

/// It does not quote the value, which may be secret.
fn mismatch(wanted: &str, value: &Value) -> Error {
    let found = match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    };
    Error::data(format_args!("this {found} is no {wanted}"))
}
