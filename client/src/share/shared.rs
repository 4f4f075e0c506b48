//! Where the application and the share consumer's two tasks meet, under one lock.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Waker;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::Instant;

use super::settings::Settings;
use super::state::fetcher::Assignment;
use super::state::ledger::Ledger;
use super::state::outbox::Mark;
use super::types::Acknowledgement;
use crate::base::error::{Error, Result};
use crate::base::runtime::Runtime;
use crate::base::settings::capped;
use crate::cluster::role::{Counts, Reading, Sample};
use crate::cluster::{Cluster, TopicWatch};
use crate::fetch::budget::Budget;
use crate::fetch::interceptor::Reader;
use crate::group::subscription::Subscription;

const WARN_EVERY: Duration = Duration::from_secs(10);

pub(crate) struct Shared {
    pub(crate) cluster: Cluster,
    pub(crate) settings: Arc<Settings>,
    pub(crate) member_id: Arc<str>,
    pub(crate) built: Instant,
    pub(crate) budget: Budget,
    pub(crate) has_handler: AtomicBool,
    pub(crate) fetch_task: Notify,
    pub(crate) heartbeat_task: Notify,
    /// Wakes the calls that wait for a result, the first heartbeat or the close.
    pub(crate) watchers: Notify,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) ledger: Ledger,
    pub(crate) assignment: Assignment,
    /// For the heartbeat task to take.
    pub(crate) subscription: Option<(Subscription, Vec<TopicWatch>)>,
    pub(crate) has_subscribed: bool,
    pub(crate) has_joined: bool,
    /// Why the latest request to the coordinator failed, if it did.
    pub(crate) last_failure: Option<Error>,
    /// For `poll` to return. One waits at a time.
    pub(crate) fault: Option<Error>,
    pub(crate) reader: Option<Waker>,
    /// Whether a close waits for the records that are out.
    pub(crate) drains: bool,
    /// Whether the fetch task could act on a change in the ledger before its next reply.
    pub(crate) is_fetcher_idle: bool,
    pub(crate) observers: Vec<mpsc::Sender<Acknowledgement>>,
    last_warning: Option<Instant>,
    pub(crate) closing: Option<Closing>,
    fatal: Option<Error>,
    /// How many of the tasks still run.
    tasks: usize,
    close_result: Result<()>,
}

#[derive(Clone, Copy)]
pub(crate) struct Closing {
    pub(crate) drain_by: Instant,
    pub(crate) deadline: Instant,
    /// The close answers for the acknowledgements whose results come after this.
    pub(crate) mark: Mark,
}

impl Shared {
    pub(crate) fn new(cluster: Cluster, settings: Settings, tasks: usize) -> Self {
        let (context, settings) = (cluster.context(), Arc::new(settings));
        let state = State {
            ledger: Ledger::new(settings.clone()),
            assignment: Assignment::default(),
            subscription: None,
            has_subscribed: false,
            has_joined: false,
            last_failure: None,
            fault: None,
            reader: None,
            drains: false,
            is_fetcher_idle: true,
            observers: Vec::new(),
            last_warning: None,
            closing: None,
            fatal: None,
            tasks,
            close_result: Ok(()),
        };
        Self {
            member_id: crate::group::new_member_id(&mut context.fork_rng()),
            built: context.runtime.now(),
            budget: Budget::default(),
            has_handler: false.into(),
            fetch_task: Notify::new(),
            heartbeat_task: Notify::new(),
            watchers: Notify::new(),
            state: Mutex::new(state),
            cluster,
            settings,
        }
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.cluster.context().runtime
    }

    /// For the application's changes, which the fetch task may have to act on.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let now = self.runtime().now();
        let (result, wakes) = self.with(|state| (change(state, now), state.is_fetcher_idle));
        if wakes {
            self.fetch_task.notify_one();
        }
        result
    }

    /// Wakes the reader and the watchers afterwards, if there is news for them.
    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let reports = std::mem::take(&mut state.ledger.outbox.reports);
        let warning = state.tell_observers(&reports, || self.runtime().now());
        let has_news =
            state.ledger.has_records() || state.fault.is_some() || state.closing.is_some();
        let reader = state.reader.take_if(|_| has_news);
        if reader.is_some() {
            state.ledger.stop_waiting(self.runtime().now());
        }
        drop(state);
        reader.into_iter().for_each(Waker::wake);
        if !reports.is_empty() {
            self.watchers.notify_waiters();
        }
        if let Some(error) = warning {
            let group = &*self.settings.group_id;
            tracing::warn!(group, %error, "an acknowledgement has failed, so its records may come again");
        }
        result
    }

    /// Waits until `look` finds something. It looks again at each signal to the watchers.
    pub(crate) async fn watch<T>(&self, mut look: impl FnMut(&mut State) -> Option<T>) -> T {
        loop {
            let signal = pin!(self.watchers.notified());
            if let Some(found) = self.with(&mut look) {
                return found;
            }
            signal.await;
        }
    }

    pub(crate) fn reader(&self) -> Reader<'_> {
        Reader {
            group: Some(&self.settings.group_id),
            client_id: &self.cluster.context().settings.client_id,
            has_handler: self.has_handler.load(Relaxed),
        }
    }

    pub(crate) fn sample(&self) -> Sample {
        let now = self.runtime().now();
        let (counted, waited) = self.with(|state| {
            (state.ledger.outbox.counters.clone(), Some(state.ledger.waiting.read(now)))
        });
        Sample {
            labels: vec![
                ("group_id", Some(self.settings.group_id.to_string())),
                ("group_member_id", Some(self.member_id.to_string())),
                ("client_rack", self.settings.client_rack.clone()),
            ],
            counts: Counts::ShareConsumer {
                reading: Reading {
                    records: counted.records,
                    bytes: counted.bytes,
                    fetches: counted.fetches,
                    waited,
                },
                acknowledged: counted.accepted
                    + counted.released
                    + counted.rejected
                    + counted.renewed,
                failed_acknowledgements: counted.failed_acknowledgements,
            },
        }
    }

    /// Only signals. Returns the deadline of this call.
    pub(crate) fn start_close(&self, timeout: Option<Duration>) -> Instant {
        let (now, settings) = (self.runtime().now(), &self.settings);
        let deadline = self.with(|state| {
            let drain = if state.drains && state.fatal.is_none() {
                settings.drain_timeout
            } else {
                Duration::ZERO
            };
            let limit = timeout.map_or(settings.request_timeout + drain, capped);
            let (drain_by, mark) = (now + drain.min(limit - limit / 4), state.ledger.outbox.mark());
            state.closing.get_or_insert(Closing { drain_by, deadline: now + limit, mark });
            state.ledger.release_idle(now);
            now + limit
        });
        self.fetch_task.notify_one();
        self.heartbeat_task.notify_one();
        self.watchers.notify_waiters();
        deadline
    }

    /// Waits until both tasks have ended.
    pub(crate) async fn closed(&self) -> Result<()> {
        self.watch(|state| state.outcome()).await
    }

    pub(crate) async fn close(&self, timeout: Option<Duration>) -> Result<()> {
        // The tasks keep the first close's deadline themselves.
        let backstop = self.start_close(timeout) + Duration::from_millis(20);
        let ended = self.runtime().until(backstop, self.closed()).await;
        ended.unwrap_or_else(|| {
            Err(Error::timeout("the share consumer did not close in time", None))
        })
    }

    /// Fails every present and future call. The first cause is the one that stays.
    pub(crate) fn fail(&self, cause: Error) {
        self.with(|state| _ = state.fatal.get_or_insert(cause.fatal()));
        self.start_close(None);
    }

    pub(crate) fn report(&self, error: Error) {
        self.with(|state| _ = state.fault.get_or_insert(error));
        self.watchers.notify_waiters();
    }

    pub(crate) fn end_task(&self, result: Result<()>) {
        self.with(|state| {
            state.tasks -= 1;
            state.close_result = state.close_result.clone().and(result);
            if state.tasks == 0 {
                (state.subscription, state.observers) = (None, Vec::new());
                self.cluster.end_role();
            }
        });
        self.watchers.notify_waiters();
    }
}

impl State {
    pub(crate) fn check_open(&self) -> Result<()> {
        match (&self.fatal, self.closing) {
            (Some(fatal), _) => Err(fatal.clone()),
            (None, Some(_)) => Err(Error::closed("the share consumer")),
            (None, None) => Ok(()),
        }
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.fatal.is_some()
    }

    /// The result of the close, once it is over.
    pub(crate) fn outcome(&self) -> Option<Result<()>> {
        (self.tasks == 0).then(|| self.fatal.clone().map_or(self.close_result.clone(), Err))
    }

    /// Returns a failure to log, if one is due.
    fn tell_observers(
        &mut self,
        reports: &[Acknowledgement],
        now: impl FnOnce() -> Instant,
    ) -> Option<Error> {
        self.observers.retain(|observer| !observer.is_closed());
        for observer in &self.observers {
            reports.iter().for_each(|report| drop(observer.try_send(report.clone())));
        }
        let (error, now) = (reports.iter().find_map(Acknowledgement::error)?, now());
        self.last_warning.take_if(|at| *at + WARN_EVERY <= now);
        self.last_warning.is_none().then(|| {
            self.last_warning = Some(now);
            error.clone()
        })
    }
}
