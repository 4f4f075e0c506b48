//! The loop of a member's heartbeat task, and its connections to the coordinator.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::coordinator::Discovery;
use crate::base::alarm::Alarm;
use crate::base::error::{Error, Result};
use crate::cluster::{Cluster, CoordinatorKind};
use crate::net::{Broker, Connection, Pool};

/// What the loop drives: a state machine, joined to whatever carries out its actions.
pub(crate) trait GroupMember {
    /// The outcome of any of its requests to the coordinator.
    type Answer: Send + 'static;

    /// Runs after each input, new metadata snapshot, wake-up and deadline.
    fn turn(
        &mut self,
        now: Instant,
        input: Option<Input<Self::Answer>>,
        link: &mut CoordinatorLink<Self::Answer>,
    ) -> Next;
}

pub(crate) enum Input<A> {
    /// A [`Discovery::Find`] has ended.
    Lookup(Result<()>),
    /// From the broker with this id.
    Answer(i32, A),
}

pub(crate) enum Next {
    WaitUntil(Option<Instant>),
    /// The member has closed, with this result.
    End(Result<()>),
}

/// A coordinator answers a connection's requests in order, so a member has two.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    /// For heartbeats.
    Main,
    /// The main connection, for a request that the coordinator holds and that may be abandoned.
    Held,
    /// For offsets, whose writes can be slow, and for whatever cannot wait behind a held request.
    Side,
}

pub(crate) struct CoordinatorLink<A> {
    cluster: Cluster,
    group: Arc<str>,
    connect_timeout: Duration,
    main: Pool,
    side: Pool,
    held: Option<BoxFuture<'static, Input<A>>>,
    pending: FuturesUnordered<BoxFuture<'static, Input<A>>>,
}

impl<A: Send + 'static> CoordinatorLink<A> {
    pub(crate) fn new(cluster: Cluster, group: Arc<str>, connect_timeout: Duration) -> Self {
        let [main, side] = [(); 2].map(|()| cluster.pool());
        let pending = FuturesUnordered::new();
        Self { cluster, group, connect_timeout, main, side, held: None, pending }
    }

    /// Drives `member` until it has closed. `wake` says that the application has changed something.
    pub(crate) async fn run(
        mut self,
        mut member: impl GroupMember<Answer = A>,
        wake: &Notify,
    ) -> Result<()> {
        let (mut snapshots, mut alarm, mut input) = (self.cluster.snapshots(), Alarm::new(), None);
        loop {
            drop(snapshots.borrow_and_update());
            let deadline = match member.turn(Instant::now(), input.take(), &mut self) {
                Next::WaitUntil(deadline) => deadline,
                Next::End(result) => return result,
            };
            let held = &mut self.held;
            tokio::select! {
                biased;
                Some(next) = self.pending.next() => input = Some(next),
                next = poll_fn(|cx| held.as_mut().map_or(Poll::Pending, |it| it.poll_unpin(cx))) => {
                    (input, self.held) = (Some(next), None);
                }
                Ok(()) = snapshots.changed() => {}
                () = wake.notified() => {}
                () = alarm.ring_at(deadline) => {}
            }
        }
    }

    pub(crate) fn cached_coordinator(&self) -> Option<Broker> {
        self.cluster.cached_coordinator(CoordinatorKind::Group, &self.group)
    }

    pub(crate) fn discover(&mut self, step: Discovery) {
        let (cluster, group) = (self.cluster.clone(), self.group.clone());
        match step {
            Discovery::Forget(id) => cluster.forget_coordinator(CoordinatorKind::Group, &group, id),
            Discovery::Find => self.pending.push(Box::pin(async move {
                Input::Lookup(cluster.coordinator(CoordinatorKind::Group, &group).await.map(drop))
            })),
        }
    }

    /// Connects to `broker`, and has `converse` turn the outcome into an answer.
    pub(crate) fn call<F: Future<Output = A> + Send>(
        &mut self,
        broker: Broker,
        channel: Channel,
        converse: impl FnOnce(Result<Connection>) -> F + Send + 'static,
    ) {
        let pool = if channel == Channel::Side { &self.side } else { &self.main };
        let (connect, limit) = (pool.connect(&broker), self.connect_timeout);
        let conversation = Box::pin(async move {
            let open = timeout(limit, connect).await.unwrap_or_else(|_| {
                Err(Error::timeout(format!("no connection to {broker} in {limit:?}"), None))
            });
            Input::Answer(broker.id, converse(open).await)
        });
        match channel {
            Channel::Held => self.held = Some(conversation),
            Channel::Main | Channel::Side => self.pending.push(conversation),
        }
    }

    /// Drops the held request, to which no answer follows. Its connection goes too, since the
    /// coordinator would read nothing more from it until that request ended.
    pub(crate) fn abandon_held(&mut self) {
        self.held = None;
        self.main.clear();
    }
}
