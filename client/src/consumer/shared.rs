//! What a consumer's handles share, and how they reach its tasks.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use super::exit::awaited_at_exit;
use super::fetch_task::FetchTask;
use super::heartbeat_task::HeartbeatTask;
use super::mailbox::Mailbox;
use super::settings::Settings;
use super::state::group::{Command, Reply};
use super::state::inbox::{Inbox, Mode};
use crate::base::error::{Error, Result};
use crate::base::runtime::Runtime;
use crate::base::settings::capped;
use crate::cluster::Cluster;
use crate::net::Pool;

pub(super) struct Shared {
    pub(super) cluster: Cluster,
    pub(super) settings: Arc<Settings>,
    pub(super) mailbox: Arc<Mailbox>,
    /// For short questions, which must not wait behind a parked fetch or join.
    pub(super) lookups: Pool,
    pub(super) built: Instant,
    /// How many `Records` are alive that the application has begun on and not marked.
    pub(super) records_in_use: AtomicUsize,
    /// How many commits have left such records out.
    pub(super) partial_commits: AtomicU64,
}

impl Shared {
    pub(super) fn start(cluster: Cluster, settings: Settings) -> Arc<Self> {
        let (context, settings) = (cluster.context().clone(), Arc::new(settings));
        let built = context.runtime.now();
        let inbox = Inbox::new(settings.clone(), built);
        let mailbox = Arc::new(Mailbox::new(inbox));
        let shared = Self {
            cluster,
            settings,
            mailbox,
            lookups: Pool::new(context),
            built,
            records_in_use: 0.into(),
            partial_commits: 0.into(),
        };
        shared.spawn("fetch task", FetchTask::new(&shared).run());
        shared.spawn("heartbeat task", awaited_at_exit(&shared, HeartbeatTask::new(&shared).run()));
        Arc::new(shared)
    }

    fn spawn(&self, name: &'static str, task: impl Future<Output = Result<()>> + Send + 'static) {
        let (mailbox, survivor) = (self.mailbox.clone(), self.mailbox.clone());
        mailbox.with(|inbox| inbox.tasks += 1);
        let task = async move {
            let outcome = task.await;
            mailbox.with(|inbox| inbox.end_task(outcome));
        };
        self.runtime().supervise(name, task, move |cause| {
            survivor.with(|inbox| {
                inbox.fail(cause);
                inbox.end_task(Ok(()));
            });
        });
    }

    pub(super) fn runtime(&self) -> &Runtime {
        &self.cluster.context().runtime
    }

    pub(super) fn api_deadline(&self) -> Instant {
        self.runtime().now() + self.settings.api_timeout
    }

    /// Hands the heartbeat task a command that is made under the lock, and waits for its result.
    pub(super) async fn command(
        &self,
        make: impl FnOnce(&mut Inbox, Reply) -> Result<Command>,
    ) -> Result<()> {
        let (reply, result) = oneshot::channel();
        self.mailbox.with(|inbox| {
            inbox.check_open()?;
            let command = make(inbox, reply)?;
            inbox.commands.push(command);
            inbox.signals.group = true;
            Ok::<_, Error>(())
        })?;
        let ended =
            || self.mailbox.with(|it| it.check_open()).and(Err(Error::closed("the consumer")));
        result.await.unwrap_or_else(|_| ended())
    }

    /// Waits until `look` finds something. It looks again at each signal to the watchers.
    pub(super) async fn watch_inbox<T>(&self, mut look: impl FnMut(&mut Inbox) -> Option<T>) -> T {
        loop {
            let mut signal = pin!(self.mailbox.watchers.notified());
            signal.as_mut().enable();
            if let Some(found) = self.mailbox.with(&mut look) {
                return found;
            }
            signal.await;
        }
    }

    /// Only signals. Returns the deadline of this call.
    pub(super) fn start_close(&self, timeout: Option<Duration>) -> Instant {
        let (now, settings) = (self.runtime().now(), &self.settings);
        self.mailbox.with(|inbox| {
            let drain =
                if inbox.mode == Mode::Poll { Duration::ZERO } else { settings.drain_timeout };
            let deadline = now + timeout.map_or(settings.request_timeout + drain, capped);
            inbox.close(deadline);
            deadline
        })
    }

    /// Waits until both tasks have ended.
    pub(super) async fn closed(&self) -> Result<()> {
        self.watch_inbox(|inbox| inbox.outcome()).await
    }

    pub(super) async fn close(&self, timeout: Option<Duration>) -> Result<()> {
        // The tasks keep the deadline themselves, and know what was late. This is for a second,
        // shorter close, and for a runtime that has stalled.
        let backstop = self.start_close(timeout) + Duration::from_millis(20);
        let ended = self.runtime().until(backstop, self.closed()).await;
        ended.unwrap_or_else(|| Err(Error::timeout("the consumer did not close in time", None)))
    }
}
