//! A connector whose sockets note the threads that read them, and can misbehave on an I/O thread.

use std::cell::OnceCell;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ottla::{Connector, Socket};
use support::{ms, secs};
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::TcpStream;
use tokio::net::tcp::OwnedReadHalf;
use tokio::time::{Sleep, sleep};

#[derive(Clone, Default)]
pub(super) struct Spy(pub(super) Arc<Notes>);

#[derive(Default)]
pub(super) struct Notes {
    pub(super) threads_seen: AtomicUsize,
    pub(super) threads_ended: AtomicUsize,
    pub(super) blocks: AtomicBool,
    pub(super) has_blocked: AtomicBool,
    pub(super) panics_once: AtomicBool,
}

struct Seen(Arc<Notes>);

impl Drop for Seen {
    fn drop(&mut self) {
        self.0.threads_ended.fetch_add(1, SeqCst);
    }
}

thread_local! {
    static SEEN: OnceCell<Seen> = const { OnceCell::new() };
}

struct Reader {
    socket: OwnedReadHalf,
    notes: Arc<Notes>,
    /// Started on an I/O thread, and polled from then on. It panics if its runtime has ended.
    timer: Option<Pin<Box<Sleep>>>,
}

impl AsyncRead for Reader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { socket, notes, timer } = &mut *self;
        SEEN.with(|seen| {
            seen.get_or_init(|| {
                notes.threads_seen.fetch_add(1, SeqCst);
                Seen(notes.clone())
            });
        });
        if std::thread::current().name() == Some("ottla-io") {
            timer.get_or_insert_with(|| Box::pin(sleep(secs(3600))));
            assert!(!notes.panics_once.swap(false, SeqCst), "the socket was told to panic");
            while notes.blocks.load(SeqCst) {
                notes.has_blocked.store(true, SeqCst);
                std::thread::sleep(ms(5));
            }
        }
        let _ = timer.as_mut().map(|timer| timer.poll_unpin(cx));
        Pin::new(socket).poll_read(cx, buffer)
    }
}

impl Connector for Spy {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        Box::pin(async move {
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true)?;
            let (socket, writer) = stream.into_split();
            let reader = Reader { socket, notes: self.0.clone(), timer: None };
            Ok(Box::new(tokio::io::join(reader, writer)) as _)
        })
    }
}
