//! Cutting a socket's bytes into reply frames.

#[cfg(any(test, fuzzing))]
mod hostile;

use std::io;
use std::pin::pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::base::buffers::BufferPool;
use crate::net::low_water;

/// A frame up to this size is read together with its prefix and copied out, since a copy costs
/// less than two more system calls. A larger one is read into a buffer of its own.
const SMALL_FRAME: usize = 60 << 10;
const FIRST_READ_AHEAD: usize = 4 << 10;
/// TLS may have taken this much of a frame from the socket, in a record that is not whole yet.
const TLS_RECORD: usize = 17 << 10;

#[derive(Debug)]
pub(super) enum ReadError {
    Io(io::Error),
    Closed,
    /// The bytes are no reply to our request. The text completes a sentence about the peer.
    NotAReply(String),
}

pub(super) struct FrameReader {
    small: BytesMut,
    /// The room in `small`. It is more than any small frame so far took, because a read that
    /// leaves room shows that the socket is drained.
    read_ahead: usize,
    /// The large frame being read, and its whole size.
    large: Option<(Vec<u8>, usize)>,
    buffers: BufferPool,
    limit: usize,
    received: u64,
    /// How many bytes of a frame a layer below may hold.
    held_below: usize,
    takes_any_id: bool,
}

impl FrameReader {
    pub(super) fn new(limit: usize, buffers: BufferPool) -> Self {
        Self {
            small: BytesMut::new(),
            read_ahead: FIRST_READ_AHEAD,
            large: None,
            buffers,
            limit,
            received: 0,
            held_below: 0,
            takes_any_id: false,
        }
    }

    pub(super) fn over_tls(self, is_encrypted: bool) -> Self {
        Self { held_below: if is_encrypted { TLS_RECORD } else { 0 }, ..self }
    }

    /// From now on a frame may have any correlation id.
    pub(super) fn take_any_id(&mut self) {
        self.takes_any_id = true;
    }

    pub(super) fn received(&self) -> u64 {
        self.received
    }

    /// The next frame without its size. `expected` is the correlation id that it must carry, or
    /// `None` if no reply is due. Memory is reserved only after both have been checked.
    ///
    /// What it reads is taken off `allowance`. Once that is zero it is pending with no wake-up.
    pub(super) fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncRead + Unpin + ?Sized),
        expected: Option<i32>,
        allowance: &mut usize,
    ) -> Poll<Result<Bytes, ReadError>> {
        loop {
            if let Some((frame, _)) = self.large.take_if(|(frame, size)| frame.len() == *size) {
                return Poll::Ready(Ok(self.buffers.share(frame)));
            }
            let mut missing = 0;
            let mut room = if let Some((frame, size)) = &mut self.large {
                missing = *size - frame.len();
                (frame as &mut dyn BufMut).limit(missing.min(*allowance))
            } else {
                match self.next_size(expected)? {
                    Some(size) if self.small.len() - 4 >= size => {
                        let frame = Bytes::copy_from_slice(&self.small[4..4 + size]);
                        self.small.advance(4 + size);
                        return Poll::Ready(Ok(frame));
                    }
                    Some(size) if size > SMALL_FRAME => {
                        let mut frame = self.buffers.take(size, size + size / 8);
                        frame.extend_from_slice(&self.small[4..]);
                        self.small.clear();
                        self.large = Some((frame, size));
                        continue;
                    }
                    Some(size) => {
                        missing = size + 4 - self.small.len();
                        self.read_ahead = self.read_ahead.max((size + 5).next_power_of_two());
                    }
                    None => {}
                }
                self.small.reserve(self.read_ahead - self.small.len());
                (&mut self.small as &mut dyn BufMut).limit(*allowance)
            };
            if *allowance == 0 {
                return Poll::Pending;
            }
            let lacking = missing.saturating_sub(self.held_below);
            let read = low_water::lacking(lacking, || pin!(socket.read_buf(&mut room)).poll(cx));
            let read = ready!(read).map_err(ReadError::Io)?;
            if read == 0 {
                return Poll::Ready(Err(ReadError::Closed));
            }
            *allowance -= read;
            self.received += read as u64;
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
            _ if self.takes_any_id => Ok(Some(size)),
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
        let (mut frames, mut allowance) = (Vec::new(), usize::MAX);
        loop {
            let id = frames.len() as i32;
            match poll_fn(|cx| reader.poll_frame(cx, &mut near, Some(id), &mut allowance)).await {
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

    #[test]
    fn a_socket_that_is_always_ready_is_read_only_up_to_the_allowance() {
        let bytes = frame(0, &[7; 100_000]);
        let (mut reader, mut socket) = (FrameReader::new(1 << 20, BufferPool::new(0)), &bytes[..]);
        let cx = &mut Context::from_waker(std::task::Waker::noop());
        for turn in 1..=3 {
            assert!(reader.poll_frame(cx, &mut socket, Some(0), &mut 30_000).is_pending());
            assert_eq!(bytes.len() - socket.len(), turn * 30_000);
        }
        let last = reader.poll_frame(cx, &mut socket, Some(0), &mut 30_000);
        assert!(matches!(last, Poll::Ready(Ok(frame)) if frame == bytes[4..]));
    }

    /// Gives all that it has and that fits, and counts the reads.
    struct Counted<'a>(&'a [u8], usize);

    impl AsyncRead for Counted<'_> {
        fn poll_read(
            mut self: std::pin::Pin<&mut Self>,
            cx: &mut Context<'_>,
            buffer: &mut tokio::io::ReadBuf<'_>,
        ) -> Poll<io::Result<()>> {
            self.1 += 1;
            pin!(&mut self.0).poll_read(cx, buffer)
        }
    }

    #[test]
    fn after_the_first_a_small_reply_takes_one_read() {
        let mut reader = FrameReader::new(1 << 20, BufferPool::new(0));
        let cx = &mut Context::from_waker(std::task::Waker::noop());
        let reads = [38_000, 30_000, 10, 45_000, 45_000].map(|len| {
            let bytes = frame(0, &vec![7; len]);
            let mut socket = Counted(&bytes, 0);
            let read = reader.poll_frame(cx, &mut socket, Some(0), &mut { usize::MAX });
            assert!(matches!(read, Poll::Ready(Ok(frame)) if frame == bytes[4..]));
            socket.1
        });
        assert_eq!(reads, [2, 1, 1, 1, 1]);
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
