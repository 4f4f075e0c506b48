//! A schema as nodes that point at each other, with the defaults and aliases that evolution needs.

use std::ops::Index;

use serde_avro_fast::schema::{self as fast, RegularType, SchemaKey, SchemaMut, SchemaNode};
use serde_json::Value;

use super::logical::Logical;
use crate::error::{Error, Result};
use crate::limits::check_schema;

/// Of types within types, through their names too.
const MAX_TYPE_DEPTH: usize = 200;

pub(super) type NodeId = usize;

pub(crate) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) root: NodeId,
    /// Whether few bytes can stand for very many values, as in an array of nulls.
    pub(super) is_sparse: bool,
}

pub(crate) struct Node {
    pub(super) kind: Kind,
    pub(super) name: Option<Name>,
    pub(super) logical: Option<Logical>,
}

pub(super) enum Kind {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Enum { symbols: Vec<String>, default: Option<usize> },
    Array(NodeId),
    Map(NodeId),
    Union(Vec<NodeId>),
    Record(Vec<Field>),
}

pub(super) struct Name {
    pub(super) full: String,
    pub(super) aliases: Vec<String>,
}

pub(super) struct Field {
    pub(super) name: String,
    pub(super) aliases: Vec<String>,
    pub(super) node: NodeId,
    pub(super) default: Option<Value>,
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[id]
    }
}

impl Node {
    /// The first byte of its values in JSON, if that is a quote or a brace.
    pub(super) fn opener(&self) -> Option<u8> {
        match (&self.kind, self.logical) {
            (Kind::Record(_) | Kind::Map(_), _) | (_, Some(Logical::Duration)) => Some(b'{'),
            (Kind::String | Kind::Bytes | Kind::Fixed(_) | Kind::Enum { .. }, _) | (_, Some(_)) => {
                Some(b'"')
            }
            _ => None,
        }
    }

    /// Its full name, or Avro's word for its kind.
    pub(super) fn label(&self) -> &str {
        match (&self.name, &self.kind) {
            (Some(name), _) => &name.full,
            (_, Kind::Null) => "null",
            (_, Kind::Boolean) => "boolean",
            (_, Kind::Int) => "int",
            (_, Kind::Long) => "long",
            (_, Kind::Float) => "float",
            (_, Kind::Double) => "double",
            (_, Kind::Bytes) => "bytes",
            (_, Kind::String) => "string",
            (_, Kind::Array(_)) => "array",
            (_, Kind::Map(_)) => "map",
            _ => "union",
        }
    }
}

impl Graph {
    pub(super) fn is_bare(&self) -> bool {
        matches!(self[self.root].kind, Kind::Bytes)
    }

    pub(super) fn has_null_symbol(&self) -> bool {
        self.nodes.iter().any(|it| matches!(&it.kind, Kind::Enum { symbols, .. } if symbols.iter().any(|it| it == "Null")))
    }

    /// Fails if serde could not say which branch of a union it means.
    pub(super) fn check_unions(&self) -> Result<()> {
        let is_text = |node: &Node| {
            matches!(node.kind, Kind::String) || matches!(node.logical, Some(Logical::Decimal(_)))
        };
        let is_ambiguous = |node: &Node| matches!(&node.kind, Kind::Union(branches) if branches.iter().filter(|&&it| is_text(&self[it])).count() > 1);
        match self.nodes.iter().any(is_ambiguous) {
            true => Err(Error::config(
                "only Dynamic can write a union that has a decimal beside a string or another decimal",
            )),
            false => Ok(()),
        }
    }

    /// The same schema for serde, with strings for decimals.
    pub(super) fn for_serde(&self) -> Result<serde_avro_fast::Schema> {
        // That crate follows the types by recursion.
        self.check_depth(self.root, 0, &mut vec![false; self.nodes.len()])?;
        // It wants the root first.
        let swap = |id| {
            if id == 0 {
                self.root
            } else if id == self.root {
                0
            } else {
                id
            }
        };
        let key = |id: &NodeId| SchemaKey::from_idx(swap(*id));
        let nodes = (0..self.nodes.len()).map(|id| {
            let node = &self[swap(id)];
            let name = || fast::Name::from_fully_qualified_name(node.label());
            let kind = match &node.kind {
                _ if matches!(node.logical, Some(Logical::Decimal(_))) => RegularType::String,
                Kind::Null => RegularType::Null,
                Kind::Boolean => RegularType::Boolean,
                Kind::Int => RegularType::Int,
                Kind::Long => RegularType::Long,
                Kind::Float => RegularType::Float,
                Kind::Double => RegularType::Double,
                Kind::Bytes => RegularType::Bytes,
                Kind::String => RegularType::String,
                Kind::Fixed(size) => fast::Fixed::new(name(), *size).into(),
                Kind::Enum { symbols, .. } => fast::Enum::new(name(), symbols.clone()).into(),
                Kind::Array(items) => fast::Array::new(key(items)).into(),
                Kind::Map(values) => fast::Map::new(key(values)).into(),
                Kind::Union(branches) => {
                    fast::Union::new(branches.iter().map(key).collect()).into()
                }
                Kind::Record(fields) => {
                    let fields =
                        fields.iter().map(|it| fast::RecordField::new(&it.name, key(&it.node)));
                    fast::Record::new(name(), fields.collect()).into()
                }
            };
            match node.logical {
                Some(Logical::Duration) => {
                    SchemaNode::with_logical_type(kind, fast::LogicalType::Duration)
                }
                _ => SchemaNode::new(kind),
            }
        });
        SchemaMut::from_nodes(nodes.collect()).freeze().map_err(Error::schema)
    }

    fn check_depth(&self, id: NodeId, depth: usize, seen: &mut [bool]) -> Result<()> {
        check_schema("the depth of its types", depth, MAX_TYPE_DEPTH)?;
        if std::mem::replace(&mut seen[id], true) {
            return Ok(());
        }
        let mut check = |inner: NodeId| self.check_depth(inner, depth + 1, seen);
        match &self[id].kind {
            Kind::Array(inner) | Kind::Map(inner) => check(*inner),
            Kind::Union(branches) => branches.iter().copied().try_for_each(check),
            Kind::Record(fields) => fields.iter().map(|it| it.node).try_for_each(check),
            _ => Ok(()),
        }
    }
}
