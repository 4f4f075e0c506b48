//! What the client knows of the cluster, and how it finds out more.
//!
//! One task (`refresh`) keeps a [`Snapshot`] of the topics that someone watches, and `schedule`
//! tells it what to ask and when. Short requests that any broker can answer go through
//! `any_broker`. The task also decides when another cluster has become ours (`replacement`).
//! A handle may belong to one `role`, for client telemetry.

mod any_broker;
mod bootstrap;
mod coordinator;
mod merge;
mod recovery;
mod refresh;
mod replacement;
mod retry;
pub(crate) mod role;
mod schedule;
mod snapshot;
#[cfg(test)]
mod testing;
pub(crate) mod topic_ids;
mod watch;
pub(crate) mod wire;

use std::sync::Arc;

use ottla_codec::Request;
use parking_lot::Mutex;
use tokio::sync::Notify;

use self::any_broker::AnyBroker;
pub(crate) use self::any_broker::bootstrap_servers;
use self::coordinator::CoordinatorCache;
pub(crate) use self::coordinator::CoordinatorKind;
pub(crate) use self::merge::LeaderHint;
pub(crate) use self::recovery::Recovery;
use self::schedule::Wanted;
pub(crate) use self::snapshot::{Snapshot, Topic, TopicChange};
pub(crate) use self::watch::TopicWatch;
use crate::base::error::Result;
use crate::net::{Broker, Context, Meter};

/// A handle to the metadata task, which ends when the last clone is dropped.
#[derive(Clone)]
pub(crate) struct Cluster {
    shared: Arc<Shared>,
    _stop: Arc<tokio::sync::oneshot::Sender<()>>,
    start_reporter: Option<role::StartReporter>,
    meter: Option<Arc<Meter>>,
}

struct Shared {
    context: Arc<Context>,
    any_broker: AnyBroker,
    coordinators: Mutex<CoordinatorCache>,
    snapshot: crate::base::watch::Sender<Arc<Snapshot>>,
    wanted: Mutex<Wanted>,
    wake: Notify,
}

impl Shared {
    fn new(context: Arc<Context>, snapshot: Snapshot) -> Arc<Self> {
        Arc::new(Self {
            any_broker: AnyBroker::new(context.clone(), &snapshot),
            snapshot: crate::base::watch::Sender::new(Arc::new(snapshot)),
            coordinators: Mutex::default(),
            wanted: Mutex::default(),
            wake: Notify::new(),
            context,
        })
    }
}

impl Cluster {
    /// Waits until a client that connects in the background has found its cluster, or is finished.
    pub(crate) async fn joined(&self) {
        let mut snapshots = self.snapshots();
        drop(snapshots.wait_for(|it| !it.brokers.is_empty() || it.fatal.is_some()).await);
    }

    pub(crate) async fn connect(context: Arc<Context>) -> Result<Self> {
        let snapshot = match context.settings.connects_in_background {
            true => Snapshot::default(),
            false => bootstrap::first_snapshot(&context, |_| ()).await?,
        };
        let shared = Shared::new(context.clone(), snapshot);
        let (stop, stopped) = tokio::sync::oneshot::channel();
        let survivor = shared.clone();
        context.runtime.supervise(
            "metadata task",
            refresh::run(shared.clone(), stopped),
            move |e| {
                survivor.snapshot.send_modify(|snapshot| Arc::make_mut(snapshot).fatal = Some(e));
            },
        );
        Ok(Self { shared, _stop: Arc::new(stop), start_reporter: None, meter: None })
    }

    pub(crate) fn context(&self) -> &Arc<Context> {
        &self.shared.context
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.shared.snapshot.borrow().clone()
    }

    /// Signals after every refresh, whether or not it worked or changed anything, and after every
    /// leader hint that did. It never closes while this handle lives.
    pub(crate) fn snapshots(&self) -> crate::base::watch::Receiver<Arc<Snapshot>> {
        self.shared.snapshot.subscribe()
    }

    /// Asks for a full refresh. Requests merge, and are spaced by the retry backoff.
    pub(crate) fn refresh(&self) {
        self.shared.wanted.lock().refresh = true;
        self.shared.wake.notify_one();
    }

    /// The same for one watched topic.
    pub(crate) fn refresh_topic(&self, name: &str) {
        self.shared.wanted.lock().recheck(name);
        self.shared.wake.notify_one();
    }

    /// Applies the leaders that a Produce or Fetch reply named (KIP-951), where they are newer.
    pub(crate) fn hint_leaders(&self, hints: &[LeaderHint], brokers: Vec<Broker>) {
        self.shared
            .snapshot
            .send_if_modified(|snapshot| merge::apply_hints(snapshot, hints, brokers));
    }

    /// One attempt at a short request that any broker can answer. After a failure, the next
    /// attempt goes to another broker.
    pub(crate) async fn call_any<R: Request>(
        &self,
        build: impl FnOnce(i16) -> R,
    ) -> Result<R::Response> {
        self.shared.any_broker.call(build).await.map(|(_, response)| response)
    }
}
