//! What any task may do to a share consumer.

use std::collections::BTreeMap;
use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::Stream;
use tokio::sync::mpsc;

use crate::base::effective::EffectiveSettings;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::group::subscription::SubscriptionRequest;
use crate::share::metrics::ShareMetrics;
use crate::share::shared::Shared;
use crate::share::state::outbox::Mark;
use crate::share::types::Acknowledgement;

const MAX_UNREAD: usize = 1 << 16;

/// Commits, subscribes and closes a [`ShareConsumer`](crate::share::ShareConsumer), from any task.
///
/// Clones are cheap, and do not keep the consumer open.
pub struct ShareHandle {
    pub(crate) shared: Arc<Shared>,
    /// This handle's commits have given the results up to here.
    reported: AtomicU64,
}

impl ShareHandle {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, reported: 0.into() }
    }

    /// Sends the acknowledgements that wait, and waits for the brokers' answers. Without it they go
    /// with the next fetch, or within 50 ms.
    ///
    /// It fails if any has failed since this handle's last commit, and those records may then come
    /// again. Each clone reports a failure once, and a new one starts where its original stands. So give
    /// each task its own, and keep it. Dropping the future stops only the wait.
    #[doc(alias = "commitAsync")]
    pub async fn commit(&self) -> Result<()> {
        self.commit_each().await?.into_values().collect()
    }

    /// Like [`commit`](Self::commit), with a result for each partition that has had acknowledgements.
    ///
    /// Dropping the future stops only the wait.
    #[doc(alias = "commitSync")]
    pub async fn commit_each(&self) -> Result<BTreeMap<TopicPartition, Result<()>>> {
        let (results, mark) = self.shared.commit(self.reported.load(Relaxed)).await?;
        self.reported.fetch_max(mark, Relaxed);
        Ok(results)
    }

    /// What comes of each later acknowledgement and renewal, until the consumer has closed.
    #[doc(alias = "AcknowledgementCommitCallback")]
    pub fn acknowledgements(&self) -> Acknowledgements {
        let (sender, receiver) = mpsc::channel(MAX_UNREAD);
        self.shared
            .with(|state| state.observers.extend(state.outcome().is_none().then_some(sender)));
        Acknowledgements(receiver)
    }

    /// Replaces the subscription, once its topics are found to exist. Records that are acquired already
    /// still come. With no topics, the member leaves its group.
    ///
    /// If the future is dropped, the change is made whole or not at all.
    pub async fn subscribe(&self, topics: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.follow(SubscriptionRequest::subscribe(topics), true).await
    }

    /// Like [`subscribe`](Self::subscribe), by
    /// [pattern](crate::consumer::ConsumerBuilder::subscribe_pattern).
    ///
    /// If the future is dropped, the change is made whole or not at all.
    pub async fn subscribe_pattern(&self, pattern: impl Into<String>) -> Result<()> {
        self.follow(SubscriptionRequest::Pattern(pattern.into()), true).await
    }

    /// The partitions that the member fetches from now, in order. Other members may have them too.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let mut all =
            Vec::from_iter(self.shared.with(|it| it.assignment.clone()).values().cloned());
        all.sort();
        all
    }

    /// The id that the member has in its group.
    pub fn member_id(&self) -> &str {
        &self.shared.member_id
    }

    /// A snapshot of the consumer's counters.
    pub fn metrics(&self) -> ShareMetrics {
        let shared = &self.shared;
        let instance_id = shared.cluster.client_instance_id();
        shared.with(|state| ShareMetrics {
            instance_id,
            elapsed: shared.runtime().now() - shared.built,
            held_records: state.ledger.held(),
            buffer_bytes_used: shared.budget.usage().held,
            ..state.ledger.outbox.counters
        })
    }

    /// The consumer's settings with their defaults filled in, and those of its client.
    pub fn settings(&self) -> EffectiveSettings {
        self.shared.settings.describe(self.shared.cluster.context().describe())
    }

    /// Ends delivery, lets a stream's or a handler's records drain, sends the last acknowledgements,
    /// releases all else that is held, and leaves the group.
    ///
    /// It accepts nothing by itself. To include the last poll, [`accept`](crate::share::ShareRecords::accept)
    /// it, or drop it and [`commit`](Self::commit) first.
    ///
    /// It takes at most the client's [request timeout](crate::ClientBuilder::request_timeout), and the
    /// [drain timeout](crate::share::ShareConsumerBuilder::drain_timeout) on top. If the future is
    /// dropped, the close goes on in the background.
    pub async fn close(&self) -> Result<()> {
        self.shared.close(None).await
    }

    /// Like [`close`](Self::close), with one limit for all steps. Draining gets up to three quarters
    /// of it.
    ///
    /// If the future is dropped, the close goes on in the background.
    pub async fn close_timeout(&self, timeout: Duration) -> Result<()> {
        self.shared.close(Some(timeout)).await
    }

    /// Subscribes, and waits for the coordinator's word on it, unless there is no topic yet.
    pub(super) async fn join(&self, request: SubscriptionRequest) -> Result<()> {
        let (shared, runtime) = (&self.shared, self.shared.runtime());
        let deadline = runtime.now() + shared.settings.api_timeout;
        let has_topics =
            matches!(&request, SubscriptionRequest::Topics { names, .. } if !names.is_empty());
        self.follow(request, true).await?;
        let joined = shared.watch(|state| match state.check_open().err().or(state.fault.take()) {
            Some(error) => Some(Err(error)),
            None => (state.has_joined || !has_topics).then_some(Ok(())),
        });
        runtime.until(deadline, joined).await.unwrap_or_else(|| {
            let cause = shared.with(|state| state.last_failure.clone());
            Err(Error::timeout("the share group was not joined in time", cause))
        })
    }

    /// Waits for the cluster for as long as it takes. What would have failed `build` finishes the
    /// consumer.
    pub(super) fn follow_in_background(&self, request: SubscriptionRequest) -> Result<()> {
        request.check_form()?;
        let this = self.clone();
        self.shared.runtime().spawn(async move {
            let follow = async {
                this.shared.cluster.joined().await;
                loop {
                    match this.follow(request.clone(), false).await {
                        Err(error) if error.kind() == ErrorKind::Timeout => {
                            tracing::warn!(%error, "the share consumer still waits for its topics");
                        }
                        followed => return followed,
                    }
                }
            };
            tokio::select! {
                biased;
                _ = this.shared.watch(|state| state.check_open().err()) => {}
                Err(error) = follow => this.shared.fail(error),
            }
        });
        Ok(())
    }

    async fn follow(&self, request: SubscriptionRequest, replaces: bool) -> Result<()> {
        let Shared { cluster, settings, .. } = &*self.shared;
        self.shared.with(|state| state.check_open())?;
        request.check_form()?;
        let deadline = self.shared.runtime().now() + settings.api_timeout;
        let checked = request.check(cluster, settings.allow_missing_topics, deadline).await?;
        self.shared.with(|state| {
            state.check_open()?;
            if !std::mem::replace(&mut state.has_subscribed, true) || replaces {
                state.subscription = Some(checked);
            }
            Ok::<_, Error>(())
        })?;
        self.shared.heartbeat_task.notify_one();
        Ok(())
    }
}

impl Shared {
    /// The results that have come after `mark`, and the mark of the last.
    pub(super) async fn commit(
        &self,
        mark: Mark,
    ) -> Result<(BTreeMap<TopicPartition, Result<()>>, Mark)> {
        let awaited = self.change(|state, now| {
            // Records that drain may still be acknowledged.
            state.outcome().map_or(Ok(()), |_| state.check_open())?;
            state.ledger.accept_passed(now);
            Ok::<_, Error>(state.ledger.outbox.hurry())
        })?;
        let ended = self.watch(|state| match &state.ledger.outbox {
            outbox if outbox.has_ended(awaited) => {
                Some(Ok((outbox.results_after(mark), outbox.mark())))
            }
            _ => state.outcome().and(state.check_open().err()).map(|it| Err(it.with_doubt(true))),
        });
        let deadline = self.runtime().now() + self.settings.api_timeout;
        self.runtime().until(deadline, ended).await.unwrap_or_else(|| {
            Err(Error::timeout("the acknowledgements were not confirmed in time", None)
                .with_doubt(true))
        })
    }
}

impl Clone for ShareHandle {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), reported: self.reported.load(Relaxed).into() }
    }
}

impl fmt::Debug for ShareHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareHandle")
            .field("group", &self.shared.settings.group_id)
            .finish_non_exhaustive()
    }
}

/// A stream of a share consumer's [acknowledgements](ShareHandle::acknowledgements). While 65,536
/// are unread, later ones are dropped.
#[derive(Debug)]
#[must_use]
pub struct Acknowledgements(mpsc::Receiver<Acknowledgement>);

impl Acknowledgements {
    /// The next one, or `None` once the consumer has closed. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Acknowledgement> {
        self.0.recv().await
    }
}

impl Stream for Acknowledgements {
    type Item = Acknowledgement;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Acknowledgement>> {
        self.0.poll_recv(cx)
    }
}
