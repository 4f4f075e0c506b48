//! How many values a schema lets few bytes stand for. Nulls take no bytes, and a record that holds another
//! twice doubles them with one short line.

use super::graph::{Kind, Node, NodeId};
use crate::error::{Error, Result};
use crate::limits::{DEPTH, check_schema};

/// Of all records, with those that they always contain written out.
const MAX_VALUES: usize = 1_000_000;
const VALUES_PER_BYTE: usize = 16;

/// The least that a value of a type holds.
#[derive(Clone, Copy)]
struct Least {
    bytes: usize,
    values: usize,
}

/// Whether a record's length is no bound on the work of reading it.
pub(super) fn is_sparse(nodes: &[Node]) -> Result<bool> {
    let (mut known, mut total, mut is_sparse) = (vec![None; nodes.len()], 0, false);
    for (id, node) in nodes.iter().enumerate() {
        let Least { bytes, values } = least(nodes, id, 0, &mut known)?;
        total += values;
        check_schema("the number of fields within its records", total, MAX_VALUES)?;
        is_sparse |= match node.kind {
            Kind::Array(items) => least(nodes, items, 0, &mut known)?.bytes == 0,
            _ => values > VALUES_PER_BYTE * (bytes + 1),
        };
    }
    Ok(is_sparse)
}

fn least(nodes: &[Node], id: NodeId, depth: usize, known: &mut [Option<Least>]) -> Result<Least> {
    let fields = match (&nodes[id].kind, known[id]) {
        (_, Some(known)) => return Ok(known),
        (Kind::Record(_), _) if depth > DEPTH => {
            let name = nodes[id].label();
            return Err(Error::schema(format_args!(
                "{name} always contains itself, or is nested too deeply"
            )));
        }
        (Kind::Record(fields), _) => fields,
        (Kind::Null | Kind::Fixed(0), _) => return Ok(Least { bytes: 0, values: 1 }),
        _ => return Ok(Least { bytes: 1, values: 1 }),
    };
    let mut sum = Least { bytes: 0, values: 1 };
    for field in fields {
        let inner = least(nodes, field.node, depth + 1, known)?;
        sum = Least { bytes: sum.bytes + inner.bytes, values: sum.values + inner.values };
        check_schema("the number of fields within its records", sum.values, MAX_VALUES)?;
    }
    Ok(*known[id].insert(sum))
}
