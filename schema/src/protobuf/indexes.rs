//! A message's place in its file: a count and that many indexes, as zigzag varints. The first message is
//! one zero byte.

use prost_reflect::{FileDescriptor, MessageDescriptor};

use crate::error::{Error, ErrorKind, Result};
use crate::framing::{Frame, put_long, take_long};
use crate::limits::DEPTH;

pub(crate) fn indexes_of(message: &MessageDescriptor) -> Vec<u8> {
    // A descriptor's path has the number of a field before each index.
    let path = Vec::from_iter(message.path().iter().skip(1).step_by(2).map(|&it| i64::from(it)));
    if path == [0] {
        return vec![0];
    }
    let mut bytes = Vec::new();
    [path.len() as i64].iter().chain(&path).for_each(|&it| put_long(&mut bytes, it));
    bytes
}

/// The message that a frame holds, and its bytes.
pub(super) fn follow<'a>(
    file: &FileDescriptor,
    frame: Frame<'a>,
) -> Result<(MessageDescriptor, &'a [u8])> {
    let mut rest = frame.in_header.unwrap_or(frame.payload);
    let path = take_path(&mut rest).ok_or_else(|| {
        Error::new(ErrorKind::NotFramed, "no indexes of a Protobuf message follow the schema's id")
    })?;
    // A descriptor has a nested message for each map. Writers that go by the text do not count those.
    let walk = |counts_maps: bool| {
        path[1..].iter().try_fold(file.messages().nth(path[0])?, |outer, &index| {
            outer.child_messages().filter(|it| counts_maps || !it.is_map_entry()).nth(index)
        })
    };
    let message = walk(true).filter(|it| !it.is_map_entry()).or_else(|| walk(false));
    let message = message
        .ok_or_else(|| Error::data(format_args!("the schema has no message at {path:?}")))?;
    Ok((message, if frame.in_header.is_some() { frame.payload } else { rest }))
}

fn take_path(bytes: &mut &[u8]) -> Option<Vec<usize>> {
    let mut take = || usize::try_from(take_long(bytes)?).ok();
    match take()? {
        0 => Some(vec![0]),
        count @ ..=DEPTH => (0..count).map(|_| take()).collect(),
        _ => None,
    }
}
