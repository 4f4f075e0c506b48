//! A socket's bytes, after one byte that picks how many of them each read gives.

use std::pin::Pin;
use std::task::Waker;

use tokio::io::ReadBuf;

use super::*;
use crate::hostile::{Frames, Parser};

const LIMIT: usize = 2 * SMALL_FRAME;

/// Gives up to `piece` bytes a read, and is not ready between two of them.
struct Trickle<'a> {
    bytes: &'a [u8],
    piece: usize,
    is_ready: bool,
}

impl AsyncRead for Trickle<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.is_ready = !self.is_ready;
        if !self.is_ready {
            return Poll::Pending;
        }
        let len = self.piece.min(self.bytes.len()).min(buffer.remaining());
        buffer.put_slice(self.bytes.split_off(..len).unwrap());
        Poll::Ready(Ok(()))
    }
}

impl Parser for Frames {
    fn seeds() -> Vec<Vec<u8>> {
        let seed = |sizes: &[usize]| {
            let mut seed = vec![9];
            for (id, &size) in (0..).zip(sizes) {
                seed.put_u32(size as u32);
                seed.put_i32(id);
                seed.put_bytes(7, size - 4);
            }
            seed
        };
        vec![seed(&[4, 9, 30, 4]), seed(&[5, SMALL_FRAME, 6]), seed(&[SMALL_FRAME + 1, 8, LIMIT])]
    }

    fn check(input: &[u8]) -> bool {
        let Some((&piece, mut rest)) = input.split_first() else { return false };
        let piece = 1 + usize::from(piece).pow(2);
        let mut socket = Trickle { bytes: rest, piece, is_ready: false };
        let mut reader = FrameReader::new(LIMIT, BufferPool::new(LIMIT));
        let cx = &mut Context::from_waker(Waker::noop());
        let mut id = 0_i32;
        loop {
            let read = reader.poll_frame(cx, &mut socket, Some(id), &mut (SMALL_FRAME + 1));
            let Poll::Ready(read) = read else { continue };
            assert!(reader.small.capacity() <= 4 * SMALL_FRAME);
            let expected = take_frame(&mut rest).filter(|it| it.starts_with(&id.to_be_bytes()));
            assert_eq!(read.as_deref().ok(), expected);
            if read.is_err() {
                return id > 0;
            }
            id += 1;
        }
    }
}

fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let size = bytes.try_get_u32().ok()? as usize;
    bytes.split_off(..size).filter(|_| size <= LIMIT)
}
