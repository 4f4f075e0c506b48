//! What callers tell the sender task. Admitting a batch and closing are decided under one lock,
//! so no record slips in behind a close or the end of a transaction.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::queue::{Batch, PartitionQueue};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::runtime::Runtime;
use crate::producer::delivery::Outcome;
use crate::producer::state::{Serial, SerialMap};
use crate::producer::transaction::Command;

/// Says on whose behalf a record is sent. Each transaction has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Token(u64);

impl Token {
    /// Of a producer without transactions.
    pub(crate) const PLAIN: Self = Self(0);
}

pub(crate) enum Event {
    Opened {
        queue: Arc<PartitionQueue>,
        serial: Serial,
        token: Token,
        at: Instant,
    },
    Filled(Batch),
    /// An open batch has grown so large that it should not linger.
    Ripe(Serial),
    /// Somebody waits for the result of an open batch.
    Awaited(Serial),
    /// Batches opened so far should not linger.
    Hurry,
    Transaction(Token, Command),
    Close {
        deadline: Instant,
    },
}

pub(crate) type Unsettled = (Arc<PartitionQueue>, Arc<Outcome>);

pub(crate) struct Inbox(Mutex<State>);

/// Wakes the sender when it is dropped, which a caller does after letting go of its partition.
#[derive(Default)]
pub(crate) struct Wake(Option<Waker>);

/// For what the sender will wake by itself, so that nobody need wake it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Promises {
    /// A timer is set for the end of an older batch's linger, which is soon enough for a new one.
    pub(crate) linger: bool,
    /// No awaited batch could leave before a reply comes.
    pub(crate) reply: bool,
}

struct State {
    events: Vec<Event>,
    /// Set while the sender sleeps.
    waker: Option<Waker>,
    is_signalled: bool,
    /// One of the events is `Awaited`.
    is_awaited: bool,
    promises: Promises,
    admits: Option<Token>,
    last_token: Token,
    /// Why nothing is admitted any more.
    closed: Option<Error>,
    next_serial: Serial,
    hurried_below: Serial,
    memory_waiters: usize,
    /// Kept here, and not by the sender, so that they can be settled even if it dies.
    unsettled: SerialMap<Unsettled>,
}

impl Inbox {
    pub(crate) fn new(admits: Option<Token>) -> Self {
        Self(Mutex::new(State {
            events: Vec::new(),
            waker: None,
            is_signalled: false,
            is_awaited: false,
            promises: Promises::default(),
            admits,
            last_token: Token::PLAIN,
            closed: None,
            next_serial: 0,
            hurried_below: 0,
            memory_waiters: 0,
            unsettled: SerialMap::default(),
        }))
    }

    pub(crate) fn check_admits(&self, token: Token) -> Result<()> {
        self.0.lock().check_admits(token)
    }

    /// Registers a new batch.
    pub(crate) fn open(
        &self,
        queue: &Arc<PartitionQueue>,
        token: Token,
        outcome: &Arc<Outcome>,
        runtime: &Runtime,
        wake: &mut Wake,
    ) -> Result<(Serial, Instant)> {
        let mut state = self.0.lock();
        state.check_admits(token)?;
        let serial = state.next_serial;
        state.next_serial += 1;
        outcome.set_serial(serial);
        state.unsettled.push(serial, (queue.clone(), outcome.clone()));
        queue.backlog.fetch_add(1, Relaxed);
        // Read under the lock, so that serials and times rise together.
        let at = runtime.now();
        state.events.push(Event::Opened { queue: queue.clone(), serial, token, at });
        let memory_is_short = state.memory_waiters > 0;
        if memory_is_short {
            state.hurry();
        }
        if memory_is_short || !state.promises.linger {
            state.signal(wake);
        }
        Ok((serial, at))
    }

    pub(crate) fn push(&self, event: Event, wake: &mut Wake) {
        let mut state = self.0.lock();
        state.events.push(event);
        state.signal(wake);
    }

    pub(crate) fn note_awaited(&self, serial: Serial) {
        let mut wake = Wake::default();
        let mut state = self.0.lock();
        state.events.push(Event::Awaited(serial));
        state.is_awaited = true;
        if !state.promises.reply {
            state.signal(&mut wake);
        }
    }

    pub(crate) fn wake(&self) {
        self.with_wake(|_| ());
    }

    /// Ends the linger of every batch so far, and returns the serial that the next one will get.
    pub(crate) fn hurry(&self) -> Serial {
        self.with_wake(|state| {
            state.hurry();
            state.next_serial
        })
    }

    /// While the guard lives no batch lingers, since each holds memory that someone waits for.
    pub(crate) fn short_of_memory(&self) -> impl Drop + '_ {
        struct Guard<'a>(&'a Inbox);
        impl Drop for Guard<'_> {
            fn drop(&mut self) {
                self.0.0.lock().memory_waiters -= 1;
            }
        }
        self.with_wake(|state| {
            state.memory_waiters += 1;
            state.hurry();
        });
        Guard(self)
    }

    /// Starts admitting a new transaction's records.
    pub(crate) fn begin(&self, begin: Command) -> Result<Token> {
        let mut state = self.0.lock();
        state.closed.clone().map_or(Ok(()), Err)?;
        let token = Token(state.last_token.0 + 1);
        (state.last_token, state.admits) = (token, Some(token));
        state.events.push(Event::Transaction(token, begin));
        Ok(token)
    }

    /// Passes on a command of a transaction that is still open. Only the first to end it counts.
    pub(crate) fn command(&self, token: Token, command: Command) -> Result<()> {
        self.with_wake(|state| {
            state.check_admits(token)?;
            if command.ends_transaction() {
                state.admits = None;
            }
            state.events.push(Event::Transaction(token, command));
            Ok(())
        })
    }

    pub(crate) fn stop_admitting(&self, token: Token) {
        self.0.lock().admits.take_if(|admitted| *admitted == token);
    }

    /// Refuses all later batches with `reason`, unless there is an earlier one.
    pub(crate) fn close(&self, reason: Error, deadline: Instant) {
        self.with_wake(|state| {
            state.closed.get_or_insert(reason);
            state.events.push(Event::Close { deadline });
        });
    }

    pub(crate) fn count_unsettled(&self) -> usize {
        self.0.lock().unsettled.len()
    }

    fn with_wake<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut wake = Wake::default();
        let mut state = self.0.lock();
        let result = change(&mut state);
        state.signal(&mut wake);
        result
    }
}

/// The sender's side.
impl Inbox {
    /// Swaps the events for `empty`.
    pub(crate) fn take_events(&self, empty: &mut Vec<Event>) {
        let mut state = self.0.lock();
        (state.waker, state.is_signalled, state.is_awaited) = (None, false, false);
        std::mem::swap(&mut state.events, empty);
    }

    pub(crate) fn poll_signal(&self, cx: &mut Context<'_>, promises: Promises) -> Poll<()> {
        let mut state = self.0.lock();
        // These came under promises that no longer hold.
        let is_overdue =
            (!promises.linger && !state.events.is_empty()) || (!promises.reply && state.is_awaited);
        if state.is_signalled || is_overdue {
            return Poll::Ready(());
        }
        (state.waker, state.promises) = (Some(cx.waker().clone()), promises);
        Poll::Pending
    }

    pub(crate) fn remove(&self, serial: Serial) -> Option<Unsettled> {
        self.0.lock().unsettled.remove(serial)
    }

    /// Every batch with a lower serial is settled.
    pub(crate) fn settled_below(&self) -> Serial {
        let state = self.0.lock();
        state.unsettled.first().map_or(state.next_serial, |(serial, _)| serial)
    }

    /// For when the sender has ended: closes, and gives up all that is left.
    pub(crate) fn abandon(&self, reason: &Error) -> SerialMap<Unsettled> {
        let mut state = self.0.lock();
        state.closed = Some(reason.clone());
        let (events, unsettled) =
            (std::mem::take(&mut state.events), std::mem::take(&mut state.unsettled));
        drop(state);
        drop(events);
        unsettled
    }
}

impl Drop for Wake {
    #[inline]
    fn drop(&mut self) {
        if let Some(waker) = self.0.take() {
            waker.wake();
        }
    }
}

impl State {
    fn signal(&mut self, wake: &mut Wake) {
        self.is_signalled = true;
        wake.0 = self.waker.take().or(wake.0.take());
    }

    fn check_admits(&self, token: Token) -> Result<()> {
        match &self.closed {
            Some(reason) => Err(reason.clone()),
            None if self.admits == Some(token) => Ok(()),
            None => Err(Error::new(ErrorKind::InvalidState, "the transaction is no longer open")),
        }
    }

    fn hurry(&mut self) {
        if self.hurried_below < self.next_serial {
            self.hurried_below = self.next_serial;
            self.events.push(Event::Hurry);
        }
    }
}
