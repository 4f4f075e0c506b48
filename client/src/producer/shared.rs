//! What a producer's handles and its sender task share, from start to close.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::accumulator::{
    Budget, Inbox, Pace, Partitioner, ProducerInterceptor, Routes, Token, Unsettled,
};
use super::api::{ProducerMetrics, Settings};
use super::delivery::{Callbacks, ErrorLog, FailureLog, Home};
use super::exit::CALLBACK_PATIENCE;
use super::sender::Sender;
use super::state::{Piece, Pieces, Serial};
use super::transaction::Coordinator;
use crate::base::effective::EffectiveSettings;
use crate::base::error::{Error, Result};
use crate::base::exit::ExitGuard;
use crate::base::runtime::Runtime;
use crate::base::settings::capped;
use crate::base::watch;
use crate::cluster::Cluster;
use crate::cluster::role::{Counts, Sample};

/// A topic and partition that `try_send` is looking up, with the failure if that has ended in one.
type Lookups = BTreeMap<(Arc<str>, Option<i32>), Option<Error>>;

/// The latest fault that was retried, until a request succeeds. It explains why a wait timed out.
pub(crate) type LastFault = Arc<Mutex<Option<Error>>>;

pub(crate) struct Shared {
    pub(crate) cluster: Cluster,
    pub(crate) settings: Settings,
    pub(crate) batch_limit: usize,
    pub(crate) partitioner: Option<Arc<dyn Partitioner>>,
    pub(crate) interceptors: Vec<Arc<dyn ProducerInterceptor>>,
    pub(crate) routes: Routes,
    pub(crate) lookups: Mutex<Lookups>,
    pub(crate) budget: Arc<Budget>,
    /// These two are on the heap, so that the sender's writes stay off the cache lines that every
    /// send reads.
    pub(crate) inbox: Arc<Inbox>,
    pub(crate) pace: Box<Pace>,
    pub(crate) home: Arc<Home>,
    pub(crate) failures: FailureLog,
    pub(crate) last_fault: LastFault,
    built: tokio::time::Instant,
    pub(crate) metrics: Box<Mutex<ProducerMetrics>>,
    /// Kept up to date only while a flush watches it.
    pub(crate) settled_below: watch::Sender<Serial>,
    pub(crate) phase: watch::Sender<Phase>,
    pub(crate) is_close_called: AtomicBool,
    /// One permit, which the sender holds until a transaction has ended.
    pub(crate) turn: Arc<Semaphore>,
}

#[derive(Clone)]
pub(crate) enum Phase {
    Running,
    Closing,
    /// The sender has ended and every batch is settled.
    Ended(Result<()>),
}

/// The handles' share of a producer. Dropping it starts a close in the background.
pub(crate) struct Running(pub(crate) Arc<Shared>);

impl Running {
    pub(crate) async fn start(
        cluster: Cluster,
        settings: Settings,
        partitioner: Option<Arc<dyn Partitioner>>,
        interceptors: Vec<Arc<dyn ProducerInterceptor>>,
    ) -> Result<Arc<Self>> {
        let (cluster, settings) = (cluster.for_role(), settings.complete()?);
        let last_fault = LastFault::default();
        let coordinator = Coordinator::new(cluster.clone(), &settings, last_fault.clone());
        let client = &cluster.context().settings;
        let waits = settings.transactional_id.is_some() || !client.connects_in_background;
        let registration = match settings.idempotence && waits {
            true => Some(coordinator.register(client.api_timeout).await?),
            false => None,
        };
        let runtime = cluster.context().runtime.clone();
        let admits = settings.transactional_id.is_none().then_some(Token::PLAIN);
        let errors = settings.transactional_id.is_none().then(|| ErrorLog::new(runtime.clone()));
        let budget = Budget::new(settings.buffer_memory(), settings.batch_size());
        let inbox = Arc::new(Inbox::new(admits));
        let for_deliveries = Arc::downgrade(&inbox);
        let on_awaited =
            move |serial| drop(for_deliveries.upgrade().inspect(|it| it.note_awaited(serial)));
        let home = Home {
            callbacks: Callbacks::new(runtime.clone()),
            on_awaited: settings.linger.is_none().then(|| Box::new(on_awaited) as _),
        };
        let shared = Arc::new(Shared {
            batch_limit: settings.batch_limit(),
            partitioner,
            interceptors,
            routes: Routes::new(cluster.clone(), budget.clone()),
            lookups: Mutex::default(),
            budget,
            inbox,
            pace: Box::new(Pace::new(&settings)),
            home: Arc::new(home),
            failures: FailureLog::new(errors),
            last_fault,
            built: cluster.context().runtime.now(),
            metrics: Box::default(),
            settled_below: watch::Sender::new(0),
            phase: watch::Sender::new(Phase::Running),
            is_close_called: AtomicBool::new(false),
            turn: Arc::new(Semaphore::new(1)),
            cluster,
            settings,
        });
        let context = shared.cluster.context();
        let timeout = context.settings.exit_timeout;
        let exit = Arc::new(ExitGuard::new(&context.runtime, timeout, shared.clone()));
        let (for_death, exit_for_death) = (shared.clone(), exit.clone());
        let (for_task, sampled) = (shared.clone(), shared.clone());
        let task = async move {
            let result = Sender::new(for_task.clone(), coordinator, registration).run().await;
            for_task.end(result.clone(), false);
            let _ = for_task.wait_for_callbacks(for_task.runtime().now() + CALLBACK_PATIENCE).await;
            for_task.note_losses(&exit, &result);
        };
        runtime.supervise("sender task", task, move |cause| {
            if !matches!(*for_death.phase.borrow(), Phase::Ended(_)) {
                for_death.end(Err(cause.clone()), true);
            }
            for_death.note_losses(&exit_for_death, &Err(cause));
        });
        shared.cluster.start_role(move || sampled.sample());
        Ok(Arc::new(Self(shared)))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.start_closing(self.0.settings.delivery_timeout);
    }
}

impl Shared {
    pub(crate) fn runtime(&self) -> &Runtime {
        &self.cluster.context().runtime
    }

    pub(crate) fn closed() -> Error {
        Error::closed("the producer")
    }

    pub(crate) fn metrics(&self) -> ProducerMetrics {
        let (elapsed, buffer_bytes_used) = (self.runtime().now() - self.built, self.budget.used());
        let instance_id = self.cluster.client_instance_id();
        ProducerMetrics { instance_id, elapsed, buffer_bytes_used, ..self.metrics.lock().clone() }
    }

    fn sample(&self) -> Sample {
        let ProducerMetrics { records_written: written, records_failed: failed, .. } =
            *self.metrics.lock();
        let id = self.settings.transactional_id.as_deref().map(str::to_owned);
        Sample {
            labels: vec![("transactional_id", id)],
            counts: Counts::Producer { written, failed },
        }
    }

    pub(crate) fn describe(&self) -> EffectiveSettings {
        self.settings.describe(self.cluster.context().describe())
    }

    /// Waits until every record accepted so far is settled, and its callbacks have run.
    pub(crate) async fn flush(&self) -> Result<()> {
        let mut settled_below = self.settled_below.subscribe();
        let end = self.inbox.hurry();
        // The delivery timeout bounds this wait.
        let _ = settled_below.wait_for(|&below| below >= end).await;
        let limit = self.cluster.context().settings.api_timeout;
        self.wait_for_callbacks(self.runtime().now() + limit).await
    }

    pub(crate) async fn close(&self, timeout: Duration) -> Result<()> {
        let deadline = self.runtime().now() + capped(timeout);
        self.is_close_called.store(true, Relaxed);
        self.start_closing(timeout);
        let mut phase = self.phase.subscribe();
        // The sender keeps the deadline.
        let ended =
            phase.wait_for(|phase| matches!(phase, Phase::Ended(_))).await.map(|p| p.clone());
        let callbacks = self.wait_for_callbacks(deadline).await;
        match ended {
            Ok(Phase::Ended(Err(error))) => Err(error),
            _ => callbacks,
        }
    }

    async fn wait_for_callbacks(&self, deadline: tokio::time::Instant) -> Result<()> {
        let finished = self.runtime().until(deadline, self.home.callbacks.wait_for_present()).await;
        finished.ok_or_else(|| Error::timeout("delivery callbacks are still running", None))
    }

    pub(crate) fn start_closing(&self, timeout: Duration) {
        self.inbox.close(Self::closed(), self.runtime().now() + capped(timeout));
        self.budget.close();
        self.phase.send_if_modified(|phase| {
            let was_running = matches!(phase, Phase::Running);
            if was_running {
                *phase = Phase::Closing;
            }
            was_running
        });
    }

    pub(crate) fn settle(
        &self,
        serial: Serial,
        batch: Unsettled,
        mut pieces: Pieces,
        memory: Option<Bytes>,
    ) {
        let (queue, outcome) = batch;
        // A batch that expires may still be open, and must take no more records.
        if memory.is_none() {
            queue.take(serial);
        }
        queue.backlog.fetch_sub(1, Relaxed);
        let records = outcome.records();
        for error in pieces.iter_mut().filter_map(|piece| piece.result.as_mut().err()) {
            *error = error.clone().with_partition(&queue.partition);
        }
        let (failed, failure) = match outcome.count_failed(&pieces) {
            // Every delivery holds the outcome, and so do we.
            Some((failed, error)) => {
                (failed, Some(self.failures.note(failed, error, Arc::strong_count(&outcome) - 1)))
            }
            None => (0, None),
        };
        self.budget.note_result(&queue.account, failed == 0);
        let bytes = memory.as_ref().map_or(0, Bytes::len) as u64;
        let (written, failed) = (u64::from(records - failed), u64::from(failed));
        self.metrics.lock().count(&queue.partition.topic, written, failed, bytes);
        outcome.settle(pieces, failure, memory);
    }

    /// Fails whatever the sender left behind. With `doubt`, some of it may have been sent.
    fn end(&self, result: Result<()>, doubt: bool) {
        let reason = result.clone().err().filter(Error::is_fatal).unwrap_or_else(Self::closed);
        let reason = reason.with_doubt(false);
        for (serial, batch) in self.inbox.abandon(&reason).into_entries() {
            let result = Err(reason.clone().with_doubt(doubt));
            self.settle(serial, batch, [Piece { first: 0, result }].into(), None);
        }
        self.budget.close();
        self.pace.stop();
        self.failures.flush_errors();
        self.routes.stop_watching();
        self.settled_below.send_replace(Serial::MAX);
        self.cluster.end_role();
        self.phase.send_replace(Phase::Ended(result));
    }
}
