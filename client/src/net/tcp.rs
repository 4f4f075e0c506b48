//! A TCP socket that follows its connection from thread to thread.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::ThreadId;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use crate::base::runtime::OwnThread;

/// One runtime watches a `TcpStream`, and would have to wake any other thread that uses it. This
/// one has itself watched by whichever of the client's threads polls it.
pub(super) struct MovableTcp {
    /// `None` after a move that failed.
    stream: Option<TcpStream>,
    /// `None` on a runtime that the client was given.
    watched_by: Option<ThreadId>,
}

impl MovableTcp {
    /// `stream` must have been opened on this thread.
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream: Some(stream), watched_by: OwnThread::with_current(|id, _| id) }
    }

    fn here(&mut self) -> io::Result<Pin<&mut TcpStream>> {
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
        self.stream.as_mut().map(Pin::new).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl AsyncRead for MovableTcp {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.here()?.poll_read(cx, buffer)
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
