//! What a format sees of a record beside its own bytes.

use std::fmt;

use ottla_codec::HeaderIter;

/// A key or a value that is being read. See [`Deserializer::deserialize_in`](super::Deserializer::deserialize_in).
pub struct Incoming<'a> {
    pub(crate) topic: &'a str,
    pub(crate) is_key: bool,
    pub(crate) bytes: Option<&'a [u8]>,
    pub(crate) headers: HeaderIter<'a>,
}

impl<'a> Incoming<'a> {
    /// The record's topic.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether it is the key.
    #[inline]
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    /// The bytes, or `None` for a null.
    #[inline]
    pub fn bytes(&self) -> Option<&'a [u8]> {
        self.bytes
    }

    /// The value of the record's last header with this key, unless there is none or it is null.
    #[inline]
    pub fn header(&self, key: &str) -> Option<&'a [u8]> {
        if self.headers.len() == 0 {
            return None;
        }
        self.headers.clone().filter(|(other, _)| *other == key.as_bytes()).last()?.1
    }
}

/// A key or a value that is being written. See [`Serializer::serialize_in`](super::Serializer::serialize_in).
pub struct Outgoing<'a> {
    pub(super) topic: &'a str,
    pub(super) is_key: bool,
    pub(super) buffer: &'a mut Vec<u8>,
    pub(super) header_value: &'a mut Vec<u8>,
    /// The header's key, and whether there is to be one.
    pub(super) header: Option<(&'static str, bool)>,
}

impl<'a> Outgoing<'a> {
    /// The record's topic.
    #[inline]
    pub fn topic(&self) -> &'a str {
        self.topic
    }

    /// Whether it is the key.
    #[inline]
    pub fn is_key(&self) -> bool {
        self.is_key
    }

    /// Where the bytes go. It starts empty, and is reused for later records.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        self.buffer
    }

    /// Removes the record's headers with this key, which may have been copied from another record,
    /// and adds one if there is a `value`. A format has one such header, so the last call holds.
    #[inline]
    pub fn replace_header(&mut self, key: &'static str, value: Option<&[u8]>) {
        self.header = Some((key, value.is_some()));
        if let Some(value) = value {
            self.header_value.clear();
            self.header_value.extend_from_slice(value);
        }
    }
}

impl fmt::Debug for Incoming<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, is_key, .. } = self;
        f.debug_struct("Incoming").field("topic", topic).field("is_key", is_key).finish()
    }
}

impl fmt::Debug for Outgoing<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { topic, is_key, .. } = self;
        f.debug_struct("Outgoing").field("topic", topic).field("is_key", is_key).finish()
    }
}
