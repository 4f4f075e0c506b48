//! Where the application and the consumer's two tasks meet. All of the consumer's locks are here.
//!
//! Each `partition` has a lock around its queue. One more covers the `assignment`: which partitions
//! there are, and the events for `poll`. It may be held while a partition's is taken, and never the
//! other way round. `signals` carries the wake-ups, and the events for `observers`.

mod assignment;
mod observers;
mod partition;
mod signals;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

pub(crate) use self::assignment::{Assignment, Command, MAX_RETURNS, Next, Reply, Taken};
pub(crate) use self::observers::Unread;
pub(crate) use self::partition::Partition;
pub(crate) use self::signals::Signals;
use crate::base::error::{Error, Result};
use crate::base::runtime::Runtime;
use crate::base::settings::capped;
use crate::cluster::Cluster;
use crate::cluster::role::{Counts, Reading, Sample};
use crate::consumer::settings::Settings;
use crate::consumer::types::{ConsumerMetrics, FetchCounters, GroupCounters, Mode};
use crate::fetch::interceptor::{Reader, Scopes};
use crate::fetch::record::{ConsumerRecord, Part};
use crate::group::subscription::SubscriptionRequest;
use crate::net::Pool;

pub(crate) struct Shared {
    pub(crate) cluster: Cluster,
    pub(crate) settings: Arc<Settings>,
    /// For short questions, which must not wait behind a parked fetch or join.
    pub(crate) lookups: Pool,
    pub(crate) signals: Arc<Signals>,
    assignment: Mutex<Assignment>,
    pub(crate) status: Mutex<TaskStatus>,
    /// How many `Records` are alive that the application has begun on and not marked.
    pub(crate) records_in_use: AtomicUsize,
    /// How many commits have left such records out.
    pub(crate) partial_commits: AtomicU64,
    /// Whether a call has subscribed or assigned. It changes under the assignment's lock.
    pub(crate) has_subscription: AtomicBool,
    /// The latest subscription or assignment, as the application gave it.
    pub(crate) requested: Mutex<Option<SubscriptionRequest>>,
    /// Whether the library calls a handler with the records.
    pub(crate) has_handler: AtomicBool,
    pub(crate) retries: AtomicU64,
    pub(crate) dead_letters: AtomicU64,
}

/// What the tasks publish after each turn.
#[derive(Default)]
pub(crate) struct TaskStatus {
    pub(crate) fetch: FetchCounters,
    pub(crate) group: GroupCounters,
    /// Why the latest request to the coordinator failed, if it did.
    pub(crate) last_failure: Option<Error>,
}

impl Shared {
    /// The close is over when this many `tasks` have ended.
    pub(crate) fn new(cluster: Cluster, settings: Settings, tasks: usize) -> Self {
        let (context, settings) = (cluster.context().clone(), Arc::new(settings));
        let signals = Arc::new(Signals::new(
            context.runtime.now(),
            settings.stop_at_end || settings.partition_eof,
        ));
        Self {
            assignment: Mutex::new(Assignment::new(settings.clone(), signals.clone(), tasks)),
            lookups: cluster.pool(),
            status: Mutex::default(),
            records_in_use: 0.into(),
            partial_commits: 0.into(),
            has_subscription: false.into(),
            requested: Mutex::default(),
            has_handler: false.into(),
            retries: 0.into(),
            dead_letters: 0.into(),
            cluster,
            settings,
            signals,
        }
    }

    pub(crate) fn with<T>(&self, change: impl FnOnce(&mut Assignment) -> T) -> T {
        let mut assignment = self.assignment.lock();
        let result = change(&mut assignment);
        let has_news = assignment.has_news_for_heartbeat();
        drop(assignment);
        if has_news {
            self.signals.heartbeat.wake.notify_one();
        }
        result
    }

    pub(crate) fn runtime(&self) -> &Runtime {
        &self.cluster.context().runtime
    }

    pub(crate) fn api_deadline(&self) -> Instant {
        self.runtime().now() + self.settings.api_timeout
    }

    /// Hands the heartbeat task a command that is made under the lock, and waits for its result.
    pub(crate) async fn command(
        &self,
        make: impl FnOnce(&mut Assignment, Reply) -> Result<Command>,
    ) -> Result<()> {
        let (reply, result) = oneshot::channel();
        self.with(|assignment| {
            assignment.check_open()?;
            let command = make(assignment, reply)?;
            assignment.commands.push(command);
            Ok::<_, Error>(())
        })?;
        let ended = || self.with(|it| it.check_open()).and(Err(Error::closed("the consumer")));
        result.await.unwrap_or_else(|_| ended())
    }

    /// Waits until `look` finds something. It looks again at each signal to the watchers.
    pub(crate) async fn watch<T>(&self, mut look: impl FnMut(&mut Assignment) -> Option<T>) -> T {
        loop {
            let mut signal = pin!(self.signals.watchers.notified());
            signal.as_mut().enable();
            if let Some(found) = self.with(&mut look) {
                return found;
            }
            signal.await;
        }
    }

    /// Shows the interceptors records that are being handed out.
    #[inline]
    pub(crate) fn on_consume(&self, parts: &[Part]) {
        self.settings.interceptors.on_consume(parts, || self.reader());
    }

    /// What a handler's call on these records runs in.
    #[inline]
    pub(crate) fn on_process<'a, I>(&self, records: impl Fn() -> I) -> Scopes
    where
        I: Iterator<Item = ConsumerRecord<'a>>,
    {
        self.settings.interceptors.on_process(records, || self.reader())
    }

    fn reader(&self) -> Reader<'_> {
        Reader {
            group: self.settings.group_id.as_deref(),
            client_id: &self.cluster.context().settings.client_id,
            has_handler: self.has_handler.load(Relaxed),
        }
    }

    pub(crate) fn metrics(&self) -> ConsumerMetrics {
        let now = self.runtime().now();
        let own = self.with(|assignment| assignment.metrics());
        let status = self.status.lock();
        let (fetch, group, usage) = (status.fetch, status.group, self.signals.budget.usage());
        drop(status);
        ConsumerMetrics {
            instance_id: self.cluster.client_instance_id(),
            elapsed: now - self.signals.built,
            fetches: fetch.fetches,
            fetched_bytes: fetch.bytes,
            fetch_time: fetch.time,
            buffer_bytes_used: usage.queued + fetch.reserved,
            rebalances: group.rebalances,
            rebalance_time: group.rebalance_time,
            losses: group.losses,
            heartbeat_age: group.last_heard.map(|heard| now - heard),
            retries: self.retries.load(Relaxed),
            dead_letters: self.dead_letters.load(Relaxed),
            commits: group.commits,
            failed_commits: group.failed_commits,
            ..own
        }
    }

    pub(crate) fn sample(&self) -> Sample {
        let (metrics, now, settings) = (self.metrics(), self.runtime().now(), &self.settings);
        let (assigned_partitions, waited, member_id) = self.with(|it| {
            (it.iter().count(), it.waited(now), it.identity().map(|it| it.member_id.to_string()))
        });
        let ConsumerMetrics { records, bytes, fetches, rebalances, rebalance_time, .. } = metrics;
        let (reading, max_lag) =
            (Reading { records, bytes, fetches, waited }, metrics.lags().map(|it| it.1).max());
        Sample {
            labels: vec![
                ("group_id", settings.group_id.as_deref().map(str::to_owned)),
                ("group_instance_id", settings.instance_id.as_deref().map(str::to_owned)),
                ("group_member_id", member_id),
                ("client_rack", settings.client_rack.clone()),
            ],
            counts: Counts::Consumer {
                reading,
                assigned_partitions,
                rebalances,
                rebalance_time,
                max_lag,
            },
        }
    }

    pub(crate) fn end_task(&self, result: Result<()>) {
        let is_last = self.with(|assignment| {
            assignment.end_task(result);
            assignment.outcome().is_some()
        });
        if is_last {
            self.cluster.end_role();
        }
    }

    /// Only signals. Returns the deadline of this call.
    pub(crate) fn start_close(&self, timeout: Option<Duration>) -> Instant {
        let (now, settings) = (self.runtime().now(), &self.settings);
        self.with(|assignment| {
            let is_polled = assignment.mode() == Mode::Poll && !assignment.holds_batch;
            let drain = if is_polled { Duration::ZERO } else { settings.drain_timeout };
            let deadline = now + timeout.map_or(settings.request_timeout + drain, capped);
            assignment.close(deadline);
            deadline
        })
    }

    /// Waits until both tasks have ended.
    pub(crate) async fn closed(&self) -> Result<()> {
        self.watch(|assignment| assignment.outcome()).await
    }

    pub(crate) async fn close(&self, timeout: Option<Duration>) -> Result<()> {
        // The tasks keep the deadline themselves, and know what was late. This is for a second,
        // shorter close, and for a runtime that has stalled.
        let backstop = self.start_close(timeout) + Duration::from_millis(20);
        let ended = self.runtime().until(backstop, self.closed()).await;
        ended.unwrap_or_else(|| Err(Error::timeout("the consumer did not close in time", None)))
    }
}
