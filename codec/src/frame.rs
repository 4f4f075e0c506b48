//! A request as it goes on the wire.

use bytes::{BufMut, Bytes, BytesMut};

use crate::{Api, BATCH_HEADER_LEN, Error, SealedBatch, Stamp};

/// A whole request with its size prefix, as chunks for vectored I/O.
pub struct Frame {
    batches: Vec<SharedBatch>,
    /// What follows the last shared batch. Without one, that is the whole frame.
    tail: BytesMut,
    len: usize,
}

/// A batch whose payload is not copied.
struct SharedBatch {
    /// What lies between the previous payload and this one. It ends with room for the header.
    before: BytesMut,
    batch: SealedBatch,
    stamp: Stamp,
}

impl Frame {
    /// Sets the id that the response will echo. It is 0 until then.
    pub fn set_correlation_id(&mut self, id: i32) {
        self.head()[8..12].copy_from_slice(&id.to_be_bytes());
    }

    /// Bytes on the wire, with the size prefix.
    #[expect(clippy::len_without_is_empty, reason = "a frame is never empty")]
    pub fn len(&self) -> usize {
        self.len
    }

    /// The bytes to write, in order. No chunk is empty.
    pub fn into_chunks(self) -> Chunks {
        Chunks { batches: self.batches.into_iter(), payload: None, tail: self.tail }
    }

    fn head(&mut self) -> &mut BytesMut {
        self.batches.first_mut().map_or(&mut self.tail, |first| &mut first.before)
    }
}

/// The bytes of a [`Frame`]. A large batch's checksum is computed only when the iterator reaches
/// it, so that falls to the thread that writes it.
pub struct Chunks {
    batches: std::vec::IntoIter<SharedBatch>,
    payload: Option<Bytes>,
    tail: BytesMut,
}

impl Iterator for Chunks {
    type Item = Bytes;

    fn next(&mut self) -> Option<Bytes> {
        if let Some(payload) = self.payload.take() {
            return Some(payload);
        }
        let Some(SharedBatch { mut before, batch, stamp }) = self.batches.next() else {
            return (!self.tail.is_empty()).then(|| std::mem::take(&mut self.tail).freeze());
        };
        let header_at = before.len() - BATCH_HEADER_LEN;
        before[header_at..].copy_from_slice(&batch.header(stamp));
        self.payload = Some(batch.payload);
        Some(before.freeze())
    }
}

impl std::fmt::Debug for Chunks {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Chunks").finish_non_exhaustive()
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
    batches: Vec<SharedBatch>,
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
        Ok(Self { out, batches: Vec::new() })
    }

    /// Adds a batch, whose payload becomes a chunk of its own and so must not be empty.
    pub(crate) fn share(&mut self, batch: SealedBatch, stamp: Stamp) {
        self.out.put_bytes(0, BATCH_HEADER_LEN);
        self.batches.push(SharedBatch { before: self.out.split(), batch, stamp });
    }

    pub(crate) fn finish(self) -> Result<Frame, Error> {
        let shared = self.batches.iter().map(|it| it.before.len() + it.batch.payload.len());
        let len = shared.sum::<usize>() + self.out.len();
        let size = i32::try_from(len - 4)
            .map_err(|_| Error::too_large(format_args!("{len} bytes do not fit in one frame")))?;
        let mut frame = Frame { batches: self.batches, tail: self.out, len };
        frame.head()[..4].copy_from_slice(&size.to_be_bytes());
        Ok(frame)
    }
}

/// Brokers refuse longer strings in flexible versions too.
pub(crate) fn string_len(what: &str, text: &str) -> Result<i16, Error> {
    let len = text.len();
    i16::try_from(len).map_err(|_| {
        Error::too_large(format_args!("the {what} has {len} bytes, and Kafka allows {}", i16::MAX))
    })
}
