//! Cutting a socket's bytes into reply frames.

#[cfg(any(test, fuzzing))]
mod hostile;

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::base::buffers::BufferPool;

/// Frames up to this size are cut from one shared buffer. A larger one gets its own.
const SMALL_FRAME: usize = 16 * 1024;

#[derive(Debug)]
pub(super) enum ReadError {
    Io(io::Error),
    Closed,
    /// The bytes are no reply to our request. The text completes a sentence about the peer.
    NotAReply(String),
}

pub(super) struct FrameReader {
    small: BytesMut,
    /// The large frame being read, and its whole size.
    large: Option<(Vec<u8>, usize)>,
    buffers: BufferPool,
    limit: usize,
}

impl FrameReader {
    pub(super) fn new(limit: usize, buffers: BufferPool) -> Self {
        Self { small: BytesMut::new(), large: None, buffers, limit }
    }

    /// The next frame without its size. `expected` is the correlation id that it must carry, or
    /// `None` if no reply is due. Memory is reserved only after both have been checked.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin + ?Sized),
        expected: Option<i32>,
    ) -> Poll<Result<Bytes, ReadError>> {
        loop {
            if let Some((frame, _)) = self.large.take_if(|(frame, size)| frame.len() == *size) {
                return Poll::Ready(Ok(self.buffers.share(frame)));
            }
            let read = if let Some((frame, size)) = &mut self.large {
                let missing = *size - frame.len();
                ready!(pin!(socket.read_buf(&mut frame.limit(missing))).poll(cx))
            } else {
                match self.next_size(expected)? {
                    Some(size) if self.small.len() - 4 >= size => {
                        self.small.advance(4);
                        return Poll::Ready(Ok(self.small.split_to(size).freeze()));
                    }
                    Some(size) if size > SMALL_FRAME => {
                        let mut frame = self.buffers.take(size, size + size / 8);
                        frame.extend_from_slice(&self.small[4..]);
                        self.small.clear();
                        self.large = Some((frame, size));
                        continue;
                    }
                    _ => {}
                }
                if self.small.capacity() - self.small.len() < SMALL_FRAME / 4 {
                    self.small.reserve(SMALL_FRAME);
                }
                ready!(pin!(socket.read_buf(&mut self.small)).poll(cx))
            };
            if read.map_err(ReadError::Io)? == 0 {
                return Poll::Ready(Err(ReadError::Closed));
            }
        }
    }

    fn next_size(&self, expected: Option<i32>) -> Result<Option<usize>, ReadError> {
        let Some(&prefix) = self.small.first_chunk::<4>() else { return Ok(None) };
        let refuse = |why: String| Err(ReadError::NotAReply(why));
        let size = u32::from_be_bytes(prefix) as usize;
        if size < 4 || size > self.limit.min(i32::MAX as usize) {
            return refuse(explain_bad_size(prefix, self.limit));
        }
        let Some(&id) = self.small[4..].first_chunk::<4>() else { return Ok(None) };
        match (i32::from_be_bytes(id), expected) {
            (id, Some(expected)) if id == expected => Ok(Some(size)),
            (id, Some(expected)) => refuse(format!("answered request {id} in place of {expected}")),
            (_, None) => refuse("sent a reply that nothing asked for".to_owned()),
        }
    }
}

fn explain_bad_size(prefix: [u8; 4], limit: usize) -> String {
    match prefix {
        [b'H', b'T', b'T', b'P'] | [b'<', b'!' | b'h' | b'H', ..] => {
            "speaks HTTP, not Kafka's protocol: check the port".to_owned()
        }
        [0x15 | 0x16, 0x03, ..] => {
            "speaks TLS, and this client is set up for plaintext: check security.protocol"
                .to_owned()
        }
        text if text.iter().all(|&b| b.is_ascii_graphic() || b == b' ') => {
            format!(
                "sent the text \"{}\", not Kafka's protocol: check the port",
                text.escape_ascii()
            )
        }
        _ => format!(
            "announced a reply of {} bytes, outside 4 to receive.message.max.bytes ({limit})",
            i32::from_be_bytes(prefix)
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::AsyncWriteExt;

    use super::*;

    fn frame(id: i32, body: &[u8]) -> Vec<u8> {
        [&(body.len() as i32 + 4).to_be_bytes(), &id.to_be_bytes(), body].concat()
    }

    async fn read_all(bytes: Vec<u8>, piece: usize) -> (Vec<Bytes>, ReadError) {
        let (mut near, mut far) = tokio::io::duplex(piece);
        tokio::spawn(async move { far.write_all(&bytes).await });
        let mut reader = FrameReader::new(1 << 20, BufferPool::new(1 << 20));
        let mut frames = Vec::new();
        loop {
            let id = frames.len() as i32;
            match poll_fn(|cx| reader.poll_frame(cx, &mut near, Some(id))).await {
                Ok(frame) => frames.push(frame.slice(4..)),
                Err(error) => return (frames, error),
            }
        }
    }

    #[tokio::test]
    async fn frames_come_out_whole_however_the_bytes_arrive() {
        let bodies = [0, 10, SMALL_FRAME - 4, 3, SMALL_FRAME, 100_000, 1].map(|n| vec![n as u8; n]);
        let bytes: Vec<u8> = (0..).zip(&bodies).flat_map(|(id, body)| frame(id, body)).collect();
        for piece in [1, 7, 4096, 1 << 20] {
            let (frames, end) = read_all(bytes.clone(), piece).await;
            assert_eq!(frames, bodies);
            assert!(matches!(end, ReadError::Closed));
        }
    }

    #[tokio::test]
    async fn other_protocols_and_bad_sizes_are_named() {
        for (bytes, expected) in [
            (b"HTTP/1.1 400 Bad Request".to_vec(), "speaks HTTP"),
            (vec![0x15, 3, 3, 0, 2, 2, 0x50], "speaks TLS"),
            (b"SSH-2.0".to_vec(), "\"SSH-\""),
            (vec![0xff; 8], "-1 bytes"),
            (vec![0, 0x10, 0, 1], "receive.message.max.bytes"),
            (frame(9, b""), "request 9 in place of 0"),
        ] {
            let (_, ReadError::NotAReply(why)) = read_all(bytes, 64).await else { panic!() };
            assert!(why.contains(expected), "{why}");
        }
    }
}
