//! Avro's bytes as plain JSON: a union is its value, bytes are base64, and logical types are text.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::graph::{Graph, Kind, Node, NodeId};
use super::input::{Input, check_end, with_length};
use super::logical::Logical;
use super::plan::size;
use crate::error::{Error, Result};

pub(super) const DURATION_FIELDS: [&str; 3] = ["months", "days", "milliseconds"];

struct Printer<'a> {
    graph: &'a Graph,
    input: Input<'a>,
    out: Vec<u8>,
}

pub(crate) fn to_json(graph: &Graph, bytes: &[u8]) -> Result<Vec<u8>> {
    let bytes = &with_length(graph.is_bare(), bytes);
    let mut printer = Printer { graph, input: Input::new(bytes, 0), out: Vec::new() };
    printer.value(graph.root, 0)?;
    check_end(printer.input.rest).map(|()| printer.out)
}

impl Printer<'_> {
    fn value(&mut self, id: NodeId, depth: usize) -> Result<()> {
        self.input.enter(depth, &self.out)?;
        let node = &self.graph[id];
        match &node.kind {
            Kind::Union(branches) => self.union(branches, depth),
            Kind::Array(items) => self.blocks(*items, *b"[]", depth),
            Kind::Map(values) => self.blocks(*values, *b"{}", depth),
            Kind::Record(fields) => {
                self.out.push(b'{');
                for field in fields {
                    self.key(&field.name)?;
                    self.value(field.node, depth + 1)?;
                    self.out.push(b',');
                }
                self.close(b'}');
                Ok(())
            }
            _ => self.scalar(node),
        }
    }

    /// A value that another branch might also give is `{"TYPE": VALUE}`. A string is always plain.
    fn union(&mut self, branches: &[NodeId], depth: usize) -> Result<()> {
        let (graph, start, branch) = (self.graph, self.out.len(), *self.input.choose(branches)?);
        self.value(branch, depth + 1)?;
        let is_rival =
            |&other: &NodeId| other != branch && graph[other].opener() == Some(self.out[start]);
        if !matches!(graph[branch].kind, Kind::String) && branches.iter().any(is_rival) {
            let len = self.out.len() - start;
            self.out.push(b'{');
            self.key(graph[branch].label())?;
            self.out[start..].rotate_left(len);
            self.out.push(b'}');
        }
        Ok(())
    }

    fn scalar(&mut self, node: &Node) -> Result<()> {
        let input = &mut self.input;
        match (&node.kind, node.logical) {
            (_, Some(Logical::Decimal(decimal))) => {
                self.out.push(b'"');
                decimal.write_text(input.bytes(size(node))?, &mut self.out)?;
                self.out.push(b'"');
                Ok(())
            }
            (_, Some(Logical::Uuid)) => {
                let uuid = uuid::Uuid::from_bytes(input.array()?);
                self.put(uuid.to_string())
            }
            (_, Some(Logical::Duration)) => {
                self.out.push(b'{');
                for name in DURATION_FIELDS {
                    let amount = u32::from_le_bytes(self.input.array()?);
                    self.key(name).and_then(|()| self.put(amount))?;
                    self.out.push(b',');
                }
                self.close(b'}');
                Ok(())
            }
            (Kind::Int | Kind::Long, logical) => {
                let count = input.long()?;
                let text = match logical {
                    Some(Logical::Time(clock, unit)) => clock.to_text(count, unit),
                    _ => None,
                };
                match text {
                    Some(text) => self.put(text),
                    None => self.put(count),
                }
            }
            (Kind::Boolean, _) => {
                let [byte] = input.array()?;
                self.put(
                    [false, true]
                        .get(usize::from(byte))
                        .ok_or_else(|| Error::data("a boolean is not 0 or 1"))?,
                )
            }
            (Kind::Float, _) => {
                let number = f32::from_le_bytes(input.array()?);
                self.float(number)
            }
            (Kind::Double, _) => {
                let number = f64::from_le_bytes(input.array()?);
                self.float(number)
            }
            (Kind::String, _) => {
                let text = input.text()?;
                self.put(text)
            }
            (Kind::Bytes | Kind::Fixed(_), _) => {
                let text = BASE64_STANDARD.encode(input.bytes(size(node))?);
                self.put(text)
            }
            (Kind::Enum { symbols, .. }, _) => {
                let symbol = input.choose(symbols)?;
                self.put(symbol)
            }
            _ => self.put(()),
        }
    }

    /// JSON has no number for these, so they are spelt as in Protobuf's JSON.
    fn float(&mut self, number: impl Serialize + Into<f64> + Copy) -> Result<()> {
        match number.into() {
            f64::INFINITY => self.put("Infinity"),
            f64::NEG_INFINITY => self.put("-Infinity"),
            wide if wide.is_nan() => self.put("NaN"),
            _ => self.put(number),
        }
    }

    fn blocks(&mut self, item: NodeId, [open, close]: [u8; 2], depth: usize) -> Result<()> {
        self.out.push(open);
        while let count @ 1.. = self.input.block()? {
            for _ in 0..count {
                if open == b'{' {
                    let key = self.input.text()?;
                    self.key(key)?;
                }
                self.value(item, depth + 1)?;
                self.out.push(b',');
            }
        }
        self.close(close);
        Ok(())
    }

    fn key(&mut self, name: &str) -> Result<()> {
        self.put(name).map(|()| self.out.push(b':'))
    }

    fn close(&mut self, bracket: u8) {
        self.out.pop_if(|last| *last == b',');
        self.out.push(bracket);
    }

    fn put(&mut self, value: impl Serialize) -> Result<()> {
        serde_json::to_writer(&mut self.out, &value).map_err(Error::data)
    }
}
