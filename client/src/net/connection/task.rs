//! The task that gives a driver its turns, on the thread that suits its load.
//!
//! A driver moves whole, between two turns, so a move cannot lose or reorder a request.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{self, Poll};

use futures_util::FutureExt;
use tokio::time::Instant;

use super::driver::Driver;
use super::load::{Load, Traffic, Verdict};
use crate::base::error::Error;
use crate::base::runtime::OwnThread;
use crate::net::Context;

/// The bytes that one turn may read, and write, on the thread that also sends heartbeats.
const TURN_BYTES: usize = 256 << 10;
/// On an I/O thread only other busy connections wait.
const IO_THREAD_TURN_BYTES: usize = 2 << 20;

pub(super) struct ConnectionTask {
    context: Arc<Context>,
    driver: Driver,
    /// `None` on the client's runtime.
    io_thread: Option<Arc<OwnThread>>,
    /// `None` until it has carried records. So a coordinator's connection never moves.
    load: Option<Load>,
    /// How many of the driver's bytes are in the client's sum.
    counted_bytes: u64,
}

enum Next {
    AnotherTurn,
    Move(Verdict),
    End(Error),
}

impl ConnectionTask {
    pub(super) fn start(context: Arc<Context>, driver: Driver) {
        Box::new(Self { context, driver, io_thread: None, load: None, counted_bytes: 0 }).spawn();
    }

    fn spawn(self: Box<Self>) {
        match &self.io_thread {
            Some(thread) => drop(thread.handle().clone().spawn(self.run().boxed())),
            None => self.context.runtime.clone().spawn(self.run()),
        }
    }

    async fn run(mut self: Box<Self>) {
        loop {
            match poll_fn(|cx| self.poll_next(cx)).await {
                // Unlike a wake-up, this lets the runtime look at timers and other sockets first.
                Next::AnotherTurn => tokio::task::yield_now().await,
                Next::Move(verdict) => {
                    self.io_thread = None;
                    if verdict == Verdict::Busy {
                        self.io_thread = self.context.io_threads.take();
                    }
                    return self.spawn();
                }
                Next::End(cause) => return self.driver.close(cause).await,
            }
        }
    }

    fn poll_next(&mut self, cx: &mut task::Context<'_>) -> Poll<Next> {
        let now = Instant::now();
        if let Some(verdict) = self.reason_to_move(now) {
            return Poll::Ready(Next::Move(verdict));
        }
        let turn = if self.io_thread.is_some() {
            // A timer or task that a custom socket starts must outlive the I/O thread.
            let _entered = self.context.runtime.enter();
            self.driver.turn(cx, now, IO_THREAD_TURN_BYTES, self.load.as_ref().map(Load::deadline))
        } else {
            self.driver.turn(cx, now, TURN_BYTES, None)
        };
        turn.map(|result| result.map_or_else(Next::End, |()| Next::AnotherTurn))
    }

    fn reason_to_move(&mut self, now: Instant) -> Option<Verdict> {
        let threads = &self.context.io_threads;
        let (bytes, requests) = (self.driver.bytes_carried(), self.driver.record_requests());
        if requests == 0 || !threads.are_allowed() {
            return None;
        }
        let client_bytes = threads.add_traffic(bytes - self.counted_bytes);
        self.counted_bytes = bytes;
        let traffic = Traffic { client_bytes, bytes, requests };
        let load = self.load.get_or_insert_with(|| Load::new(now, traffic));
        let verdict = load.judge(now, traffic, self.io_thread.is_some())?;
        let is_misplaced = match (&verdict, &self.io_thread) {
            (Verdict::Busy, Some(thread)) => threads.is_crowded(thread),
            (Verdict::Busy, None) | (Verdict::Quiet, Some(_)) => true,
            (Verdict::Quiet, None) => false,
        };
        is_misplaced.then_some(verdict)
    }
}
