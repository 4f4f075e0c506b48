//! The task that owns a socket. Nothing else writes to it, so a frame is either finished or
//! followed by the socket's close.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{self, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use ottla_codec::Frame;
use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep};
use tracing::debug;

use super::address::Broker;
use super::connector::Socket;
use super::reader::{FrameReader, ReadError};
use crate::error::{Error, ErrorKind, Result};

/// A broker's throttle is honoured up to this long, so that a wrong value cannot hang us.
const MAX_THROTTLE: Duration = Duration::from_secs(300);
const MAX_SLICES: usize = 128;

pub(super) struct Call {
    pub(super) api: &'static str,
    pub(super) frame: Frame,
    pub(super) timeout: Duration,
    pub(super) waiter: Box<dyn Waiter>,
}

/// Whoever waits for one request.
pub(super) trait Waiter: Send {
    fn expects_reply(&self) -> bool;
    /// Hands over the reply, and returns for how long the broker throttles us.
    fn complete(self: Box<Self>, frame: Bytes, broker: &Broker) -> Result<Duration>;
    fn fail(self: Box<Self>, error: Error);
}

struct Pending {
    api: &'static str,
    correlation_id: i32,
    timeout: Duration,
    deadline: Instant,
    /// How many bytes the socket must have taken for this frame to be whole.
    end: u64,
    waiter: Box<dyn Waiter>,
}

pub(super) struct Driver {
    broker: Broker,
    socket: Box<dyn Socket>,
    reader: FrameReader,
    calls: mpsc::UnboundedReceiver<Call>,
    next_correlation_id: i32,
    unwritten: VecDeque<Bytes>,
    queued: u64,
    written: u64,
    flushed: u64,
    awaiting_reply: VecDeque<Pending>,
    awaiting_flush: VecDeque<Pending>,
    throttled_until: Option<Instant>,
    last_used: Instant,
    max_idle: Duration,
    /// Only ever moved earlier while it runs, since moving a timer costs more than waking in vain.
    timer: Pin<Box<Sleep>>,
}

impl Driver {
    pub(super) fn new(
        broker: Broker,
        socket: Box<dyn Socket>,
        reader: FrameReader,
        calls: mpsc::UnboundedReceiver<Call>,
        max_idle: Duration,
    ) -> Self {
        let now = Instant::now();
        Self {
            broker,
            socket,
            reader,
            calls,
            next_correlation_id: 0,
            unwritten: VecDeque::new(),
            queued: 0,
            written: 0,
            flushed: 0,
            awaiting_reply: VecDeque::new(),
            awaiting_flush: VecDeque::new(),
            throttled_until: None,
            last_used: now,
            max_idle,
            timer: Box::pin(tokio::time::sleep_until(now + max_idle)),
        }
    }

    pub(super) async fn run(mut self) {
        let cause = poll_fn(|cx| self.turn(cx).err().map_or(Poll::Pending, Poll::Ready)).await;
        debug!(broker = %self.broker, %cause, "connection closed");
        self.calls.close();
        drop((self.socket, self.unwritten));
        for pending in self.awaiting_reply.into_iter().chain(self.awaiting_flush) {
            // A broker cannot act on part of a frame.
            pending.waiter.fail(cause.clone().with_doubt(pending.end <= self.written));
        }
        while let Some(call) = self.calls.recv().await {
            call.waiter.fail(cause.clone().with_doubt(false));
        }
    }

    /// Does all that can be done now. An error ends the connection.
    fn turn(&mut self, cx: &mut task::Context<'_>) -> Result<()> {
        loop {
            let now = Instant::now();
            // Reading first finds a closed socket before a request is written into doubt.
            self.read_replies(cx, now)?;
            self.take_calls(cx, now)?;
            self.throttled_until.take_if(|until| *until <= now);
            if self.throttled_until.is_none()
                && let Poll::Ready(Err(cause)) = self.poll_write(cx)
            {
                return Err(self.broken().with_source(cause));
            }
            while self.awaiting_flush.front().is_some_and(|first| first.end <= self.flushed) {
                if let Some(done) = self.awaiting_flush.pop_front() {
                    done.waiter.complete(Bytes::new(), &self.broker)?;
                }
            }
            let due = self.next_deadline(now)?;
            if due < self.timer.deadline() || self.timer.is_elapsed() {
                self.timer.as_mut().reset(due);
            }
            if self.timer.as_mut().poll(cx).is_pending() {
                return Ok(());
            }
        }
    }

    fn read_replies(&mut self, cx: &mut task::Context<'_>, now: Instant) -> Result<()> {
        loop {
            let expected = self.awaiting_reply.front().map(|first| first.correlation_id);
            let Poll::Ready(read) = self.reader.poll_frame(cx, &mut self.socket, expected) else {
                return Ok(());
            };
            let frame = read.map_err(|fault| self.read_failed(fault))?;
            let Some(answered) = self.awaiting_reply.pop_front() else { continue };
            self.last_used = now;
            let throttle = answered.waiter.complete(frame, &self.broker)?.min(MAX_THROTTLE);
            if !throttle.is_zero() {
                // The broker reads nothing from us until then (KIP-219).
                debug!(broker = %self.broker, api = answered.api, ?throttle, "throttled");
                self.throttled_until = Some(now + throttle);
                for pending in self.awaiting_reply.iter_mut().chain(&mut self.awaiting_flush) {
                    pending.deadline += throttle;
                }
            }
        }
    }

    fn take_calls(&mut self, cx: &mut task::Context<'_>, now: Instant) -> Result<()> {
        while let Poll::Ready(call) = self.calls.poll_recv(cx) {
            let Call { api, mut frame, timeout, waiter } =
                call.ok_or_else(|| Error::new(ErrorKind::Connection, "no longer needed"))?;
            let correlation_id = self.next_correlation_id;
            self.next_correlation_id = correlation_id.checked_add(1).unwrap_or(0);
            frame.set_correlation_id(correlation_id);
            self.queued += frame.len() as u64;
            self.unwritten.extend(frame.into_chunks().filter(|chunk| !chunk.is_empty()));
            self.last_used = now;
            let deadline = self.throttled_until.map_or(now, |until| until.max(now)) + timeout;
            let queue = match waiter.expects_reply() {
                true => &mut self.awaiting_reply,
                false => &mut self.awaiting_flush,
            };
            let end = self.queued;
            queue.push_back(Pending { api, correlation_id, timeout, deadline, end, waiter });
        }
        Ok(())
    }

    fn poll_write(&mut self, cx: &mut task::Context<'_>) -> Poll<io::Result<()>> {
        while !self.unwritten.is_empty() {
            let mut slices = [IoSlice::new(&[]); MAX_SLICES];
            let count = self.unwritten.len().min(MAX_SLICES);
            for (slice, chunk) in slices.iter_mut().zip(&self.unwritten) {
                *slice = IoSlice::new(chunk);
            }
            let socket = Pin::new(&mut self.socket);
            let mut taken = ready!(socket.poll_write_vectored(cx, &slices[..count]))?;
            if taken == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.written += taken as u64;
            while let Some(first) = self.unwritten.front_mut() {
                if taken < first.len() {
                    first.advance(taken);
                    break;
                }
                taken -= first.len();
                self.unwritten.pop_front();
            }
        }
        if self.flushed < self.written {
            ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
            self.flushed = self.written;
        }
        Poll::Ready(Ok(()))
    }

    /// When to look again, or the error for a deadline that has passed.
    fn next_deadline(&self, now: Instant) -> Result<Instant> {
        let pending = self.awaiting_reply.iter().chain(&self.awaiting_flush);
        let due = match pending.min_by_key(|pending| pending.deadline) {
            Some(Pending { deadline, api, timeout, .. }) if *deadline <= now => {
                let message = format!("{} did not answer {api} within {timeout:?}", self.broker);
                return Err(Error::timeout(message, None));
            }
            Some(pending) => pending.deadline,
            None if self.last_used + self.max_idle <= now => {
                let message = format!("the connection to {} was closed as idle", self.broker);
                return Err(Error::new(ErrorKind::Connection, message));
            }
            None => self.last_used + self.max_idle,
        };
        Ok(self.throttled_until.map_or(due, |until| until.min(due)))
    }

    fn read_failed(&self, fault: ReadError) -> Error {
        let broker = &self.broker;
        match fault {
            ReadError::Io(cause) => self.broken().with_source(cause),
            ReadError::Closed => {
                Error::new(ErrorKind::Connection, format!("{broker} closed the connection"))
            }
            ReadError::NotAReply(why) => Error::new(ErrorKind::Protocol, format!("{broker} {why}")),
        }
    }

    fn broken(&self) -> Error {
        Error::new(ErrorKind::Connection, format!("the connection to {} broke", self.broker))
    }
}
