//! Giving a socket the bytes of request frames.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use ottla_codec::{Chunks, Frame};
use tokio::io::AsyncWrite;

const MAX_SLICES: usize = 128;
/// Taking a batch from its frame computes its checksum. With no more than this taken ahead, the
/// socket finds the batch still in the cache.
const TAKEN_AHEAD: u64 = 256 << 10;
/// A rest this short does not get a system call of its own.
const SHORT_REST: u64 = 16 << 10;

/// The counts are of all bytes since the socket opened, and each is at most the one before it.
#[derive(Default)]
pub(super) struct FrameWriter {
    frames: VecDeque<Chunks>,
    /// Taken from `frames`, and not yet written.
    chunks: VecDeque<Bytes>,
    queued: u64,
    taken: u64,
    written: u64,
    flushed: u64,
    has_failed: bool,
}

impl FrameWriter {
    /// Returns how many bytes the socket must have taken for this frame to be whole.
    pub(super) fn queue(&mut self, frame: Frame) -> u64 {
        self.queued += frame.len() as u64;
        self.frames.push_back(frame.into_chunks());
        self.queued
    }

    pub(super) fn written(&self) -> u64 {
        self.written
    }

    /// The bytes that the peer may have. A TLS socket can send some in a write that then fails.
    pub(super) fn exposed(&self) -> u64 {
        if self.has_failed { self.taken } else { self.written }
    }

    pub(super) fn flushed(&self) -> u64 {
        self.flushed
    }

    /// Writes and flushes all that is queued, but starts no write once `limit` bytes have gone.
    /// Returns whether that left something.
    pub(super) fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        socket: &mut (impl AsyncWrite + Unpin + ?Sized),
        limit: usize,
    ) -> Poll<io::Result<bool>> {
        let (mut socket, stop_at) = (Pin::new(socket), self.written + limit as u64);
        while self.written < self.queued.min(stop_at) {
            self.take_chunks();
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            for (slice, chunk) in slices.iter_mut().zip(&self.chunks) {
                *slice = IoSlice::new(chunk);
            }
            let write = socket.as_mut().poll_write_vectored(cx, &slices[..self.chunks.len()]);
            match ready!(write).inspect_err(|_| self.has_failed = true)? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                bytes => self.advance(bytes),
            }
        }
        // Also with more to come, or a backlog would keep a whole frame from counting as sent.
        if self.flushed < self.written {
            ready!(socket.poll_flush(cx))?;
            self.flushed = self.written;
        }
        Poll::Ready(Ok(self.written < self.queued))
    }

    fn take_chunks(&mut self) {
        while self.chunks.len() < MAX_SLICES
            && (self.taken - self.written < TAKEN_AHEAD || self.queued - self.taken < SHORT_REST)
            && let Some(frame) = self.frames.front_mut()
        {
            match frame.next() {
                Some(chunk) => {
                    self.taken += chunk.len() as u64;
                    self.chunks.push_back(chunk);
                }
                None => drop(self.frames.pop_front()),
            }
        }
    }

    fn advance(&mut self, mut bytes: usize) {
        self.written += bytes as u64;
        while let Some(first) = self.chunks.front_mut() {
            if bytes < first.len() {
                return first.advance(bytes);
            }
            bytes -= first.len();
            self.chunks.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use ottla_codec::{
        BatchBuilder, Compression, ProducePartition, ProduceRequest, ProduceTopic, Request,
        SealedBatch, Stamp,
    };

    use super::*;

    fn frame(batches: i32, len: usize) -> Frame {
        let (_, info) = BatchBuilder::new(Vec::new()).finish();
        let batch =
            SealedBatch { info, compression: Compression::None, payload: vec![7; len].into() };
        let partition =
            |index| ProducePartition { index, batch: batch.clone(), stamp: Stamp::NONE };
        let topic =
            ProduceTopic { name: "t".into(), partitions: (0..batches).map(partition).collect() };
        let request =
            ProduceRequest { transactional_id: None, acks: 1, timeout_ms: 1, topics: vec![topic] };
        request.encode_frame(12, "").unwrap()
    }

    #[test]
    fn what_a_failed_write_was_offered_may_have_been_sent() {
        let (mut writer, (mut socket, peer)) = (FrameWriter::default(), tokio::io::duplex(1));
        let end = writer.queue(frame(1, 2000));
        let cx = &mut Context::from_waker(Waker::noop());
        assert!(writer.poll_write(cx, &mut socket, 9000).is_pending() && writer.exposed() == 1);
        drop(peer);
        assert!(matches!(writer.poll_write(cx, &mut socket, 9000), Poll::Ready(Err(_))));
        assert_eq!(writer.exposed(), end);
    }

    #[test]
    fn each_write_takes_a_large_batch_or_many_small_ones_and_leaves_no_crumb() {
        let large = TAKEN_AHEAD as usize;
        for (batches, len, writes) in [(12, 2000, 1), (100, 2000, 2), (4, large, 4)] {
            let (mut writer, mut socket) = (FrameWriter::default(), Vec::new());
            let end = writer.queue(frame(batches, len));
            let cx = &mut Context::from_waker(Waker::noop());
            for left in (0..writes).rev() {
                let has_more = writer.poll_write(cx, &mut socket, 1).map(Result::unwrap);
                assert_eq!((has_more, writer.taken), (Poll::Ready(left > 0), writer.flushed()));
            }
            assert_eq!(writer.written(), end);
            assert!(socket == frame(batches, len).into_chunks().collect::<Vec<_>>().concat());
        }
    }
}
