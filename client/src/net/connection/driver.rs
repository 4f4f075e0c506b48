//! The owner of a socket. Nothing else writes to it, so a frame is either finished or
//! followed by the socket's close.

use std::collections::VecDeque;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use bytes::Bytes;
use ottla_codec::Frame;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, Sleep};
use tracing::{debug, info, warn};

use super::gate::Gate;
use super::reader::{FrameReader, ReadError};
use super::writer::FrameWriter;
use crate::base::address::Broker;
use crate::base::error::{Error, ErrorKind, Result};
use crate::net::{Context, Meter, Socket};

/// A broker's throttle is honoured up to this long, so that a wrong value cannot hang us.
const MAX_THROTTLE: Duration = Duration::from_secs(300);

pub(in crate::net) enum Order {
    Call(Call),
    Login(Call),
    /// Requests may flow, until the session is nearly over.
    LoggedIn {
        usable_until: Option<Instant>,
    },
    KeepUntilClosed(oneshot::Sender<()>),
    Meter(Arc<Meter>),
    Close(Error),
}

pub(in crate::net) struct Call {
    pub(in crate::net) api: &'static str,
    pub(in crate::net) frame: Frame,
    pub(in crate::net) timeout: Duration,
    pub(in crate::net) waiter: Box<dyn Waiter>,
}

/// Whoever waits for one request.
pub(in crate::net) trait Waiter: Send {
    fn expects_reply(&self) -> bool;
    /// Hands over the reply, and returns for how long the broker throttles us.
    fn complete(self: Box<Self>, frame: Bytes, broker: &Broker) -> Result<Duration>;
    fn fail(self: Box<Self>, error: Error);
}

struct Pending {
    api: &'static str,
    correlation_id: i32,
    timeout: Duration,
    queued_at: Instant,
    deadline: Instant,
    /// How many bytes the socket must have taken for this frame to be whole.
    end: u64,
    waiter: Box<dyn Waiter>,
}

pub(super) struct Driver {
    context: Arc<Context>,
    broker: Broker,
    socket: Box<dyn Socket>,
    reader: FrameReader,
    writer: FrameWriter,
    orders: mpsc::UnboundedReceiver<Order>,
    gate: Gate,
    attached: Vec<oneshot::Sender<()>>,
    meter: Option<Arc<Meter>>,
    /// Whether the connection ends because nobody uses it.
    is_unwanted: bool,
    next_correlation_id: i32,
    record_requests: u64,
    awaiting_reply: VecDeque<Pending>,
    awaiting_flush: VecDeque<Pending>,
    throttled_until: Option<Instant>,
    last_used: Instant,
    /// Only ever moved earlier while it runs, since moving a timer costs more than waking in vain.
    timer: Pin<Box<Sleep>>,
}

impl Driver {
    pub(super) fn new(
        context: Arc<Context>,
        broker: Broker,
        socket: Box<dyn Socket>,
        reader: FrameReader,
        orders: mpsc::UnboundedReceiver<Order>,
    ) -> Self {
        let (now, max_idle) = (Instant::now(), context.settings.connections_max_idle);
        let mut stats = context.stats.lock();
        stats.connections_opened += 1;
        stats.connections_open += 1;
        stats.of_broker(broker.id).connections_open += 1;
        drop(stats);
        Self {
            context,
            broker,
            socket,
            reader,
            writer: FrameWriter::default(),
            orders,
            gate: Gate::default(),
            attached: Vec::new(),
            meter: None,
            is_unwanted: false,
            next_correlation_id: 0,
            record_requests: 0,
            awaiting_reply: VecDeque::new(),
            awaiting_flush: VecDeque::new(),
            throttled_until: None,
            last_used: now,
            timer: Box::pin(tokio::time::sleep_until(now + max_idle)),
        }
    }

    /// Bytes written and read, with those of unfinished frames.
    pub(super) fn bytes_carried(&self) -> u64 {
        self.writer.written() + self.reader.received()
    }

    /// How many Produce and Fetch requests were made.
    pub(super) fn record_requests(&self) -> u64 {
        self.record_requests
    }

    /// Closes the socket, and fails every request.
    pub(super) async fn close(mut self, cause: Error) {
        self.orders.close();
        self.report_end(&cause);
        let exposed = self.writer.exposed();
        drop((self.socket, self.writer));
        for pending in self.awaiting_reply.into_iter().chain(self.awaiting_flush) {
            // A broker cannot act on part of a frame.
            pending.waiter.fail(cause.clone().with_doubt(pending.end <= exposed));
        }
        let unsent = |call: Call| call.waiter.fail(cause.clone().with_doubt(false));
        self.gate.into_calls().for_each(unsent);
        while let Some(order) = self.orders.recv().await {
            if let Order::Call(call) | Order::Login(call) = order {
                unsent(call);
            }
        }
    }

    fn report_end(&self, cause: &Error) {
        let mut stats = self.context.stats.lock();
        stats.connections_open -= 1;
        stats.of_broker(self.broker.id).connections_open -= 1;
        stats.connections_lost += u64::from(!self.is_unwanted);
        let pending = self.awaiting_reply.iter().chain(&self.awaiting_flush).map(|it| it.api);
        let apis = pending.chain(self.gate.held().map(|(call, _)| call.api));
        let unanswered = apis.inspect(|api| stats.unanswered(self.broker.id, api)).count();
        drop(stats);
        let broker = &self.broker;
        if !self.is_unwanted {
            self.context.note_fault(broker, cause);
        }
        // The pool reports a failed handshake, and a failed bootstrap is its caller's error.
        if self.is_unwanted || self.next_correlation_id <= 1 || broker.id < 0 {
            debug!(%broker, %cause, "connection closed");
        } else if unanswered == 0 && cause.kind() == ErrorKind::Connection {
            info!(%broker, %cause, "disconnected");
        } else {
            warn!(%broker, %cause, unanswered, "disconnected");
        }
    }

    /// Does what can be done now, reading and writing about `max_bytes` each. `Ok` asks for another
    /// turn, and an error ends the connection. A pending one is woken by `wake_by` at the latest.
    pub(super) fn turn(
        &mut self,
        cx: &mut task::Context<'_>,
        now: Instant,
        max_bytes: usize,
        wake_by: Option<Instant>,
    ) -> Poll<Result<()>> {
        // Reading first finds a closed socket before a request is written into doubt.
        let has_more_to_read = self.read_replies(cx, now, max_bytes)?;
        self.throttled_until.take_if(|until| *until <= now);
        self.take_orders(cx, now)?;
        let has_more_to_write =
            self.throttled_until.is_none() && self.write_requests(cx, max_bytes)?;
        // A reply that waits in the socket is not late.
        if has_more_to_read {
            return Poll::Ready(Ok(()));
        }
        let due = self.next_deadline(now)?;
        let due = wake_by.map_or(due, |by| by.min(due));
        if due < self.timer.deadline() || self.timer.is_elapsed() {
            self.timer.as_mut().reset(due);
        }
        match has_more_to_write {
            true => Poll::Ready(Ok(())),
            false => self.timer.as_mut().poll(cx).map(Ok),
        }
    }

    /// Returns whether it stopped at `max_bytes`.
    fn read_replies(
        &mut self,
        cx: &mut task::Context<'_>,
        now: Instant,
        mut max_bytes: usize,
    ) -> Result<bool> {
        loop {
            let expected = self.awaiting_reply.front().map(|first| first.correlation_id);
            let read = self.reader.poll_frame(cx, &mut self.socket, expected, &mut max_bytes);
            let Poll::Ready(read) = read else { return Ok(max_bytes == 0) };
            let frame = read.map_err(|fault| self.read_failed(fault))?;
            // Some services answer what is sent with acks=0.
            if frame.first_chunk().map(|id| i32::from_be_bytes(*id)) != expected {
                continue;
            }
            let Some(answered) = self.awaiting_reply.pop_front() else { continue };
            // Logins alone must not keep a connection from being idle.
            if !answered.api.starts_with("Sasl") {
                self.last_used = now;
            }
            let (id, times) = (self.broker.id, answered.queued_at..now);
            self.context.stats.lock().answered(id, answered.api, frame.len() as u64 + 4, times);
            let throttle = answered.waiter.complete(frame, &self.broker)?.min(MAX_THROTTLE);
            if let Some(meter) = &self.meter {
                meter.answered(id, answered.api, now - answered.queued_at, throttle);
            }
            if !throttle.is_zero() {
                // The broker reads nothing from us until then (KIP-219).
                debug!(broker = %self.broker, api = answered.api, ?throttle, "throttled");
                self.context.stats.lock().throttle_time += throttle;
                self.throttled_until = Some(now + throttle);
                self.gate.postpone(throttle);
                for pending in self.awaiting_reply.iter_mut().chain(&mut self.awaiting_flush) {
                    pending.deadline += throttle;
                }
            }
        }
    }

    fn take_orders(&mut self, cx: &mut task::Context<'_>, now: Instant) -> Result<()> {
        while let Poll::Ready(order) = self.orders.poll_recv(cx) {
            match order {
                Some(Order::Call(call)) => {
                    self.last_used = now;
                    let start = self.throttled_until.map_or(now, |until| until.max(now));
                    let deadline = start + call.timeout;
                    if let Some(call) = self.gate.admit(call, deadline, now) {
                        self.queue(call, now, deadline);
                    }
                }
                Some(Order::Login(call)) => self.gate.admit_login(call),
                Some(Order::LoggedIn { usable_until }) => self.gate.logged_in(usable_until),
                Some(Order::KeepUntilClosed(alive)) => self.attached.push(alive),
                Some(Order::Meter(meter)) => self.meter = Some(meter),
                Some(Order::Close(cause)) => return Err(cause),
                None => return Err(self.unwanted("no longer needed")),
            }
        }
        loop {
            let is_drained = self.awaiting_reply.is_empty() && self.throttled_until.is_none();
            let Some((call, deadline)) = self.gate.release(now, is_drained) else { return Ok(()) };
            self.queue(call, now, deadline);
        }
    }

    fn queue(&mut self, call: Call, queued_at: Instant, deadline: Instant) {
        let Call { api, mut frame, timeout, waiter } = call;
        let correlation_id = self.next_correlation_id;
        self.next_correlation_id = correlation_id.checked_add(1).unwrap_or(0);
        frame.set_correlation_id(correlation_id);
        self.record_requests += u64::from(matches!(api, "Produce" | "Fetch"));
        let end = self.writer.queue(frame);
        let queue = match waiter.expects_reply() {
            true => &mut self.awaiting_reply,
            false => {
                self.reader.take_any_id();
                &mut self.awaiting_flush
            }
        };
        queue.push_back(Pending { api, correlation_id, timeout, queued_at, deadline, end, waiter });
    }

    /// Returns whether it stopped at `max_bytes`.
    fn write_requests(&mut self, cx: &mut task::Context<'_>, max_bytes: usize) -> Result<bool> {
        let before = self.writer.written();
        let outcome = self.writer.poll_write(cx, &mut self.socket, max_bytes);
        if self.writer.written() > before {
            self.context.stats.lock().sent(self.broker.id, self.writer.written() - before);
        }
        let has_more = outcome.map_err(|cause| self.broken(cause))? == Poll::Ready(true);
        while self.awaiting_flush.front().is_some_and(|first| first.end <= self.writer.flushed()) {
            if let Some(done) = self.awaiting_flush.pop_front() {
                done.waiter.complete(Bytes::new(), &self.broker)?;
            }
        }
        Ok(has_more)
    }

    /// When to look again, or the error for a deadline that has passed.
    fn next_deadline(&mut self, now: Instant) -> Result<Instant> {
        let pending = self.awaiting_reply.iter().chain(&self.awaiting_flush);
        let pending = pending.map(|it| (it.deadline, it.api, it.timeout));
        let held = self.gate.held().map(|(call, deadline)| (*deadline, call.api, call.timeout));
        let idle_at = self.last_used + self.context.settings.connections_max_idle;
        let due = match pending.chain(held).min_by_key(|(deadline, ..)| *deadline) {
            Some((deadline, api, timeout)) if deadline <= now => {
                let message = format!("{} did not answer {api} within {timeout:?}", self.broker);
                return Err(Error::timeout(message, None));
            }
            Some((deadline, ..)) => deadline,
            None if idle_at <= now => return Err(self.unwanted("idle")),
            None => idle_at,
        };
        Ok(self.throttled_until.map_or(due, |until| until.min(due)))
    }

    fn unwanted(&mut self, why: &str) -> Error {
        self.is_unwanted = true;
        let message = format!("the connection to {} was closed as {why}", self.broker);
        Error::new(ErrorKind::Connection, message)
    }

    fn read_failed(&self, fault: ReadError) -> Error {
        let broker = &self.broker;
        match fault {
            ReadError::Io(cause) => self.broken(cause),
            ReadError::Closed => {
                Error::new(ErrorKind::Connection, format!("{broker} closed the connection"))
            }
            ReadError::NotAReply(why) => Error::new(ErrorKind::Protocol, format!("{broker} {why}")),
        }
    }

    fn broken(&self, cause: io::Error) -> Error {
        // In TLS 1.3 a broker refuses our certificate after the handshake, in place of a reply.
        #[cfg(feature = "tls")]
        if self.next_correlation_id <= 1
            && let Some(refusal) = crate::net::tls::explain(&self.broker, &cause)
        {
            return refusal;
        }
        let message = format!("the connection to {} broke", self.broker);
        Error::new(ErrorKind::Connection, message).with_source(cause)
    }
}
