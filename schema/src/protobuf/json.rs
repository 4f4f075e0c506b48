//! Protobuf's own JSON, with the schema's names for fields, and with those that have their defaults.

use std::io::{self, Write};

use prost_reflect::{DynamicMessage, MessageDescriptor, SerializeOptions};
use serde_json::ser::Formatter;

use super::{File, encode, indexes};
use crate::error::{Error, ErrorKind, Result};
use crate::framing::Frame;
use crate::limits::{self, DEPTH};

pub(crate) fn to_json(file: &File, frame: Frame<'_>) -> Result<Vec<u8>> {
    let (message, payload) = indexes::follow(file, frame)?;
    let message = DynamicMessage::decode(message, payload).map_err(Error::data)?;
    let options = SerializeOptions::new().use_proto_field_name(true).skip_default_fields(false);
    let out = Short(Vec::new(), limits::expansion(payload.len()));
    let mut text = serde_json::Serializer::with_formatter(out, Shallow(0));
    message.serialize_with_options(&mut text, &options).map_err(Error::data)?;
    Ok(text.into_inner().0)
}

pub(crate) fn from_json(
    message: MessageDescriptor,
    value: serde_json::Value,
    out: &mut Vec<u8>,
) -> Result<()> {
    encode(&(), &DynamicMessage::deserialize(message, value).map_err(Error::data)?, out)
}

struct Short(Vec<u8>, usize);

impl Write for Short {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > self.1 {
            return Err(io::Error::other(limits::over(ErrorKind::InvalidData, "its JSON", self.1)));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Counts the depth, since each `Any` is decoded as it is printed, with a fresh limit.
struct Shallow(usize);

impl Formatter for Shallow {
    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.0 += 1;
        if self.0 > DEPTH {
            return Err(io::Error::other(limits::over(ErrorKind::InvalidData, "its depth", DEPTH)));
        }
        out.write_all(b"{")
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.0 -= 1;
        out.write_all(b"}")
    }
}
