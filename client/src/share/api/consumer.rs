//! The share consumer, and its poll loop.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::task::{Context, Poll};

use tokio::time::Instant;

use super::handle::ShareHandle;
use super::records::ShareRecords;
use crate::base::error::Result;
use crate::share::shared::{Shared, State};
use crate::share::state::ledger::Ledger;

/// A member of a share group. Get one from [`Client::share_consumer`](crate::Client::share_consumer).
///
/// It dereferences to its [`ShareHandle`], which has the methods to commit and close. Dropping it
/// starts a close in the background, which the end of the process
/// [waits for](crate::ClientBuilder::exit_timeout).
#[doc(alias = "KafkaShareConsumer")]
pub struct ShareConsumer {
    handle: ShareHandle,
}

impl ShareConsumer {
    pub(super) fn new(handle: ShareHandle) -> Self {
        Self { handle }
    }

    /// Waits for records.
    ///
    /// ```no_run
    /// # async fn run(mut consumer: ottla::share::ShareConsumer) -> ottla::Result<()> {
    /// loop {
    ///     for job in &consumer.poll().await? {
    ///         match job.value() {
    ///             Some(value) => println!("try {}: {value:?}", job.delivery_count()),
    ///             None => job.reject(),
    ///         }
    ///     }
    /// }
    /// # }
    /// ```
    ///
    /// Of each [`ShareRecords`] that was dropped before the call, what an iterator went past is now
    /// accepted.
    ///
    /// Faults that a retry can cure never come out of it, and nor do acknowledgements that have
    /// failed: see [`commit`](ShareHandle::commit). After an error that is not
    /// [fatal](crate::Error::is_fatal) you may poll on.
    ///
    /// Dropping the future loses nothing, so it is safe in `select!` and under a timeout.
    pub async fn poll(&mut self) -> Result<ShareRecords> {
        // A consumer that always has records must still let other tasks run.
        tokio::task::coop::consume_budget().await;
        let shared = &self.handle.shared;
        let (_waiting, most) = (Waiting(shared), shared.settings.records_per_poll());
        let take = |ledger: &mut Ledger, now| {
            let (mut claims, mut len) = (Vec::new(), 0);
            while let Some(claim) = ledger.hand_out(most - len, now) {
                len += claim.part.records.len();
                claims.push(claim);
            }
            (len > 0).then(|| (claims, ledger.outbox.mark()))
        };
        let (claims, mark) = poll_fn(|cx| shared.poll_take(1, cx, take)).await?;
        Ok(ShareRecords::new(claims, mark, shared.clone()))
    }

    /// A handle for other tasks, which works while [`poll`](Self::poll) waits.
    pub fn handle(&self) -> ShareHandle {
        self.handle.clone()
    }
}

impl Shared {
    /// What `take` finds. Without it, the reader waits for `wanted` records.
    pub(super) fn poll_take<T>(
        &self,
        wanted: usize,
        cx: &Context<'_>,
        take: impl FnOnce(&mut Ledger, Instant) -> Option<T>,
    ) -> Poll<Result<T>> {
        let now = self.runtime().now();
        let read = |state: &mut State| {
            state.check_open()?;
            state.ledger.accept_passed(now);
            state.fault.take().map_or(Ok(()), Err)?;
            let Some(taken) = take(&mut state.ledger, now) else {
                (state.ledger.wanted, state.reader) = (wanted, Some(cx.waker().clone()));
                state.ledger.waiting.start(now);
                return Poll::Pending;
            };
            Poll::Ready(Ok(taken))
        };
        // The fetch task may wake the reader's task, so a poll that changes nothing must not wake it.
        let (polled, wakes) = self.with(|state| {
            let demand = |ledger: &Ledger| (ledger.wanted, ledger.outbox.mark());
            let (before, polled) = (demand(&state.ledger), read(state));
            let has_news = polled.is_ready() || demand(&state.ledger) != before;
            (polled, has_news && state.is_fetcher_idle)
        });
        if wakes {
            self.fetch_task.notify_one();
        }
        polled
    }
}

/// Nothing more is acquired for a poll that has been dropped.
struct Waiting<'a>(&'a Shared);

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.with(|state| {
            if state.reader.take().is_some() {
                state.ledger.stop_waiting(self.0.runtime().now());
            }
        });
    }
}

impl Deref for ShareConsumer {
    type Target = ShareHandle;

    fn deref(&self) -> &ShareHandle {
        &self.handle
    }
}

impl Drop for ShareConsumer {
    fn drop(&mut self) {
        self.handle.shared.start_close(None);
    }
}

impl fmt::Debug for ShareConsumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ShareConsumer")
            .field("settings", &self.shared.settings)
            .finish_non_exhaustive()
    }
}
