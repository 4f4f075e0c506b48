//! A request as it goes on the wire.

use bytes::{BufMut, Bytes, BytesMut};

use crate::{Api, Error};

/// A whole request with its size prefix, as chunks for vectored I/O.
pub struct Frame {
    /// The first chunk. It stays mutable for the correlation id.
    head: BytesMut,
    rest: Vec<Bytes>,
    len: usize,
}

impl Frame {
    /// Sets the id that the response will echo. It is 0 until then.
    pub fn set_correlation_id(&mut self, id: i32) {
        self.head[8..12].copy_from_slice(&id.to_be_bytes());
    }

    /// Bytes on the wire, with the size prefix.
    #[expect(clippy::len_without_is_empty, reason = "a frame is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes to write, in order. No chunk is empty.
    pub fn into_chunks(self) -> impl Iterator<Item = Bytes> {
        std::iter::once(self.head.freeze()).chain(self.rest)
    }
}

// Requests carry users' records and credentials, so the bytes are left out.
impl std::fmt::Debug for Frame {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Frame").field("len", &self.len).finish_non_exhaustive()
    }
}

/// Builds a [`Frame`] from bytes that are copied and payloads that are not.
pub(crate) struct FrameWriter {
    /// The chunk being written.
    pub(crate) out: BytesMut,
    head: Option<BytesMut>,
    rest: Vec<Bytes>,
}

impl FrameWriter {
    /// Writes the request header, with room for `capacity` more copied bytes.
    pub(crate) fn new(
        api: Api,
        version: i16,
        flexible: bool,
        client_id: &str,
        capacity: usize,
    ) -> Result<Self, Error> {
        let mut out = BytesMut::with_capacity(15 + client_id.len() + capacity);
        out.put_i32(0);
        out.put_i16(api.key);
        out.put_i16(version);
        out.put_i32(0);
        // The client id keeps its fixed-width length in flexible versions.
        out.put_i16(string_len("client id", client_id)?);
        out.put_slice(client_id.as_bytes());
        if flexible {
            out.put_u8(0);
        }
        Ok(Self { out, head: None, rest: Vec::new() })
    }

    /// Adds a payload as a chunk of its own.
    pub(crate) fn share(&mut self, payload: Bytes) {
        self.end_chunk();
        self.rest.push(payload);
    }

    pub(crate) fn finish(mut self) -> Result<Frame, Error> {
        if self.head.is_some() {
            self.end_chunk();
        }
        let mut head = self.head.unwrap_or(self.out);
        let len = head.len() + self.rest.iter().map(Bytes::len).sum::<usize>();
        let size = i32::try_from(len - 4)
            .map_err(|_| Error::too_large(format_args!("{len} bytes do not fit in one frame")))?;
        head[..4].copy_from_slice(&size.to_be_bytes());
        Ok(Frame { head, rest: self.rest, len })
    }

    fn end_chunk(&mut self) {
        let chunk = self.out.split();
        if self.head.is_none() {
            self.head = Some(chunk);
        } else if !chunk.is_empty() {
            self.rest.push(chunk.freeze());
        }
    }
}

/// Brokers refuse longer strings in flexible versions too.
pub(crate) fn string_len(what: &str, text: &str) -> Result<i16, Error> {
    let len = text.len();
    i16::try_from(len).map_err(|_| {
        Error::too_large(format_args!("the {what} has {len} bytes, and Kafka allows {}", i16::MAX))
    })
}
