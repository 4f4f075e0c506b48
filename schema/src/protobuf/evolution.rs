//! Whether two versions of a message agree on what their fields' bytes mean.

use std::collections::BTreeSet;

use prost_reflect::{Kind, MessageDescriptor};

use crate::error::{Error, Result};

pub(super) fn check(theirs: &MessageDescriptor, ours: &MessageDescriptor) -> Result<()> {
    let (mut pairs, mut seen) = (vec![(theirs.clone(), ours.clone())], BTreeSet::new());
    while let Some((theirs, ours)) = pairs.pop() {
        if !seen.insert((theirs.full_name().to_owned(), ours.full_name().to_owned())) {
            continue;
        }
        for field in ours.fields() {
            let Some(other) = theirs.get_field(field.number()) else { continue };
            match (other.kind(), field.kind()) {
                (Kind::Message(theirs), Kind::Message(ours)) => pairs.push((theirs, ours)),
                (Kind::Message(_), Kind::Bytes) | (Kind::Bytes, Kind::Message(_)) => {}
                (theirs, ours) if family(&theirs) == family(&ours) => {}
                (theirs, ours) => {
                    let name = field.full_name();
                    return Err(Error::incompatible(format_args!(
                        "{name} is {theirs:?} there and {ours:?} here"
                    )));
                }
            }
        }
    }
    Ok(())
}

/// Protobuf lets a field change its type within one of these.
fn family(kind: &Kind) -> &'static str {
    match kind {
        Kind::Int32 | Kind::Int64 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => {
            "varint"
        }
        Kind::Sint32 | Kind::Sint64 => "zigzag",
        Kind::Fixed32 | Kind::Sfixed32 => "fixed32",
        Kind::Fixed64 | Kind::Sfixed64 => "fixed64",
        Kind::Float => "float",
        Kind::Double => "double",
        Kind::String | Kind::Bytes => "bytes",
        Kind::Message(_) => "message",
    }
}
