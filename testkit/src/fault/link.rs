//! One client connection: requests in, faults applied, replies out, in order.

use std::{future::pending, io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt},
    sync::mpsc,
    time::sleep,
};

use super::{Arrival, Rig, corrupt, describe::Effect, frame, rig::OpenConnection};

/// How many requests are read ahead, so that a close is seen while an earlier one is held.
const READ_AHEAD: usize = 16;

/// The broker behind a connection, real or in-process. An error closes the connection.
pub(crate) trait Upstream: Send {
    /// Has the broker handle one request.
    fn call(
        &mut self,
        request: &Arrival,
        frame: Bytes,
    ) -> impl Future<Output = io::Result<Reply>> + Send;

    /// Ends when the broker closes the connection while no request is out.
    fn closed(&mut self) -> impl Future<Output = ()> + Send {
        pending()
    }
}

#[derive(Default)]
pub(crate) struct Reply {
    /// `None` after a Produce with `acks=0`.
    pub(crate) frame: Option<Bytes>,
    /// How long to ignore the connection afterwards.
    pub(crate) throttle: Duration,
}

/// Serves a connection until either side closes it. It counts as open from this call on.
pub(crate) fn serve<S, U>(
    rig: Arc<Rig>,
    broker: i32,
    socket: S,
    upstream: U,
) -> impl Future<Output = ()> + Send
where
    S: AsyncRead + AsyncWrite + Send,
    U: Upstream,
{
    let open = rig.open();
    async move {
        let (reader, writer) = tokio::io::split(socket);
        let (queue, requests) = mpsc::channel(READ_AHEAD);
        let mut link = Link { rig: &rig, broker, writer, upstream, silent: false };
        let reading = async {
            read_requests(&rig, broker, reader, open, queue).await?;
            pending().await
        };
        let ended: io::Result<()> = tokio::select! {
            biased;
            ended = reading => ended,
            ended = link.answer_all(requests) => ended,
        };
        if let Err(error) = ended {
            tracing::debug!(broker, %error, "closed a connection");
        }
    }
}

/// Keeps a connection open and says nothing, until the client gives up.
pub(crate) async fn ignore(mut socket: impl AsyncRead + Unpin) {
    let _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
}

/// Returns `Ok` when the client closes, since what it has sent by then must still be handled.
async fn read_requests(
    rig: &Rig,
    broker: i32,
    mut socket: impl AsyncRead + Unpin,
    open: OpenConnection,
    queue: mpsc::Sender<(Arrival, Bytes)>,
) -> io::Result<()> {
    let mut buffer = BytesMut::new();
    loop {
        thawed(rig, broker).await;
        let frame = tokio::select! {
            biased;
            () = rig.wait_until_frozen_is(broker, true) => continue,
            frame = frame::read(&mut socket, &mut buffer, frame::MAX_REQUEST) => frame,
        };
        let frame = match frame {
            Ok(frame) => frame,
            Err(error) if error.kind() == io::ErrorKind::InvalidData => return Err(error),
            Err(_) => return Ok(()),
        };
        let mut request = frame::peek(broker, &frame)?;
        open.log(&mut request, frame.len());
        if queue.send((request, frame)).await.is_err() {
            return Ok(());
        }
    }
}

struct Link<'a, W, U> {
    rig: &'a Arc<Rig>,
    broker: i32,
    writer: W,
    upstream: U,
    /// Whether replies go into a black hole.
    silent: bool,
}

impl<W: AsyncWrite + Unpin, U: Upstream> Link<'_, W, U> {
    async fn answer_all(
        &mut self,
        mut requests: mpsc::Receiver<(Arrival, Bytes)>,
    ) -> io::Result<()> {
        loop {
            let next = tokio::select! {
                biased;
                () = self.upstream.closed() => None,
                next = requests.recv() => next,
            };
            let Some((request, frame)) = next else { return Ok(()) };
            let Some(reply) = self.forward(&request, frame).await? else {
                while requests.recv().await.is_some() {}
                return Ok(());
            };
            if let Some(frame) = reply.frame.filter(|_| !self.silent) {
                self.reply(&request, frame).await?;
            }
            pause(reply.throttle).await;
        }
    }

    /// Returns `None` if the connection has become a black hole.
    async fn forward(&mut self, request: &Arrival, mut frame: Bytes) -> io::Result<Option<Reply>> {
        let (mut in_records, mut flipped) = (None, None);
        let hits = self.rig.hits(request, |effect| match effect {
            Effect::CorruptRecords => {
                in_records = corrupt::in_request(request, &frame);
                in_records.is_some()
            }
            other => other.hits_requests(),
        });
        for hit in &hits {
            match (hit.effect(), in_records) {
                (Effect::DelayRequest(delay), _) => pause(*delay).await,
                (Effect::HoldRequest, _) => hit.released().await,
                (Effect::Disconnect, _) => return Err(injected()),
                (Effect::BlackHole, _) => return Ok(None),
                (&Effect::FlipRequest(index), _) | (Effect::CorruptRecords, Some(index)) => {
                    frame = corrupt::flip(&frame, index);
                    // The byte may be in the header, which the broker must get as it now is.
                    let header = frame::peek(self.broker, &frame)?;
                    flipped = Some(Arrival { number: request.number, ..header });
                }
                _ => {}
            }
        }
        thawed(self.rig, self.broker).await;
        self.upstream.call(flipped.as_ref().unwrap_or(request), frame).await.map(Some)
    }

    async fn reply(&mut self, request: &Arrival, mut frame: Bytes) -> io::Result<()> {
        let mut in_records = None;
        let hits = self.rig.hits(request, |effect| match effect {
            Effect::CorruptRecords => {
                in_records = corrupt::in_reply(request, &frame);
                in_records.is_some()
            }
            other => other.hits_replies(),
        });
        let (mut piece, mut between, mut outcome) = (usize::MAX, Duration::ZERO, Ok(()));
        for hit in &hits {
            match (hit.effect(), in_records) {
                (Effect::DelayReply(delay), _) => pause(*delay).await,
                (Effect::HoldReply, _) => hit.released().await,
                (&Effect::SplitReply(bytes, time), _) => (piece, between) = (bytes, time),
                (&Effect::CutReply(bytes), _) => {
                    frame.truncate(bytes.min(frame.len() - 1));
                    outcome = Err(injected());
                }
                (Effect::DropReply, _) => return Err(injected()),
                (Effect::BlackHoleReplies, _) => {
                    self.silent = true;
                    return Ok(());
                }
                (&Effect::FlipReply(index), _) | (Effect::CorruptRecords, Some(index)) => {
                    frame = corrupt::flip(&frame, index);
                }
                (Effect::RewriteReply(rewrite), _) => {
                    let mut bytes = frame.to_vec();
                    (rewrite.0)(&mut bytes);
                    frame = bytes.into();
                }
                _ => {}
            }
        }
        for (index, piece) in frame.chunks(piece).enumerate() {
            if index > 0 {
                // Even with no pause, the client gets to see each piece alone.
                tokio::task::yield_now().await;
                pause(between).await;
            }
            thawed(self.rig, self.broker).await;
            self.writer.write_all(piece).await?;
        }
        outcome
    }
}

async fn thawed(rig: &Rig, broker: i32) {
    rig.wait_until_frozen_is(broker, false).await;
}

/// Unlike `sleep`, takes no timer tick when there is nothing to wait for.
async fn pause(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

fn injected() -> io::Error {
    io::Error::other("an injected fault")
}
