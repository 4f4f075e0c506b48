//! A TCP socket that follows its connection from thread to thread.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::ThreadId;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::low_water::LowWater;
use crate::base::runtime::OwnThread;

/// One runtime watches a `TcpStream`, and would have to wake any other thread that uses it. This
/// one has itself watched by whichever of the client's threads polls it.
pub(super) struct MovableTcp {
    /// `None` after a move that failed.
    stream: Option<TcpStream>,
    /// `None` on a runtime that the client was given.
    watched_by: Option<ThreadId>,
    low_water: LowWater,
}

impl MovableTcp {
    /// `stream` must have been opened on this thread.
    pub(super) fn new(stream: TcpStream) -> Self {
        let watched_by = OwnThread::with_current(|id, _| id);
        Self { stream: Some(stream), watched_by, low_water: LowWater::LOWEST }
    }

    fn here(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        self.here_with_mark().map(|(stream, _)| stream)
    }

    fn here_with_mark(&mut self) -> io::Result<(Pin<&mut TcpStream>, &mut LowWater)> {
        let moved = OwnThread::with_current(|id, runtime| {
            if self.watched_by.replace(id) != Some(id)
                && let Some(stream) = self.stream.take()
            {
                let _entered = runtime.enter();
                self.stream = Some(TcpStream::from_std(stream.into_std()?)?);
            }
            io::Result::Ok(())
        });
        moved.transpose()?;
        let stream = self.stream.as_mut().ok_or(io::ErrorKind::NotConnected)?;
        Ok((Pin::new(stream), &mut self.low_water))
    }
}

impl AsyncRead for MovableTcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let (mut stream, low_water) = self.here_with_mark()?;
        if low_water.is_raised() && stream.poll_read_ready(cx)?.is_ready() {
            low_water.lower(&stream)?;
        }
        let read = stream.as_mut().poll_read(cx, buffer);
        if read.is_pending() {
            low_water.wait(&stream)?;
        }
        read
    }
}

impl AsyncWrite for MovableTcp {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.here()?.poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.here()?.poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.here()?.poll_shutdown(cx)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::future::poll_fn;
    use std::io::Write;

    use super::*;
    use crate::net::low_water::lacking;

    #[tokio::test]
    async fn pieces_of_a_reply_wake_nobody_until_it_is_whole_and_a_close_always_does() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut socket, mut broker) = (MovableTcp::new(stream), listener.accept().unwrap().0);
        broker.set_nodelay(true).unwrap();
        let mut read = async |bytes| {
            let mut room = [0; 4000];
            let mut room = ReadBuf::new(&mut room);
            let poll = |cx: &mut Context<'_>| {
                lacking(bytes, || Pin::new(&mut socket).poll_read(cx, &mut room))
            };
            poll_fn(poll).await.map(|()| room.filled().len()).unwrap()
        };
        let mut write = async |pieces: &[usize]| {
            for &piece in pieces {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
                broker.write_all(&vec![0; piece]).unwrap();
            }
        };
        assert_eq!(tokio::join!(read(3000), write(&[1000; 3])).0, 3000);
        assert_eq!(tokio::join!(read(0), write(&[1])).0, 1);
        assert_eq!(tokio::join!(read(3000), async move { drop(broker) }).0, 0);
    }
}
