//! A message's place in its file: a count and that many indexes, as zigzag varints. The first message is
//! one zero byte.

use prost_reflect::MessageDescriptor;

use super::File;
use crate::error::{Error, ErrorKind, Result};
use crate::framing::{Frame, put_long, take_long};
use crate::limits::DEPTH;

pub(crate) fn indexes_of(file: &File, message: &MessageDescriptor) -> Vec<u8> {
    let outwards = std::iter::successors(Some(message.clone()), MessageDescriptor::parent_message);
    let mut path = Vec::from_iter(outwards.map(|inner| {
        let index = match inner.parent_message() {
            Some(outer) => nested(&outer, file.counts_maps).position(|it| it == inner),
            None => file.descriptor.messages().position(|it| it == inner),
        };
        index.unwrap_or_default() as i64
    }));
    path.reverse();
    if path == [0] {
        return vec![0];
    }
    let mut bytes = Vec::new();
    [path.len() as i64].iter().chain(&path).for_each(|&it| put_long(&mut bytes, it));
    bytes
}

/// The message that a frame holds, and its bytes.
pub(super) fn follow<'a>(file: &File, frame: Frame<'a>) -> Result<(MessageDescriptor, &'a [u8])> {
    let mut rest = frame.in_header.unwrap_or(frame.payload);
    let path = take_path(&mut rest).ok_or_else(|| {
        Error::new(ErrorKind::NotFramed, "no indexes of a Protobuf message follow the schema's id")
    })?;
    let walk = |counts_maps: bool| {
        let first = file.descriptor.messages().nth(path[0])?;
        let found = path[1..]
            .iter()
            .try_fold(first, |outer, &index| nested(&outer, counts_maps).nth(index));
        found.filter(|it| !it.is_map_entry())
    };
    // Confluent's Python client always counts maps.
    let message = walk(file.counts_maps).or_else(|| walk(!file.counts_maps));
    let message = message
        .ok_or_else(|| Error::data(format_args!("the schema has no message at {path:?}")))?;
    Ok((message, if frame.in_header.is_some() { frame.payload } else { rest }))
}

fn nested(outer: &MessageDescriptor, counts_maps: bool) -> impl Iterator<Item = MessageDescriptor> {
    outer.child_messages().filter(move |it| counts_maps || !it.is_map_entry())
}

fn take_path(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    let mut take = || usize::try_from(take_long(bytes)?).ok();
    match take()? {
        0 => Some(vec![0]),
        count @ ..=DEPTH => (0..count).map(|_| take()).collect(),
        _ => None,
    }
}
