//! Records that wait for their format, as for a schema registry that is down.
//!
//! Such a wait is no fault of the record, so it must not end in a dead letter or use up a share
//! group's deliveries.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;

/// For the whole process: a link from each record to its consumer would cost every record an `Arc`.
static STALLS: AtomicUsize = AtomicUsize::new(0);

tokio::task_local! {
    static IN_HANDLER: ();
    /// Those within one [`unless_stalled`].
    static OWN_STALLS: Arc<AtomicUsize>;
}

/// Held during such a wait.
pub(crate) struct Stall(Option<Arc<AtomicUsize>>);

impl Stall {
    pub(crate) fn begin() -> Self {
        let own = OWN_STALLS.try_with(Arc::clone).ok();
        own.as_deref().into_iter().chain([&STALLS]).for_each(|it| _ = it.fetch_add(1, Relaxed));
        Self(own)
    }

    pub(crate) fn is_any() -> bool {
        STALLS.load(Relaxed) > 0
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        self.0.as_deref().into_iter().chain([&STALLS]).for_each(|it| _ = it.fetch_sub(1, Relaxed));
    }
}

/// Marks a future that runs handlers, whose errors count against their input.
pub(crate) fn as_handler<F: Future>(future: F) -> impl Future<Output = F::Output> {
    IN_HANDLER.scope((), future)
}

pub(crate) fn is_in_handler() -> bool {
    IN_HANDLER.try_with(|()| ()).is_ok()
}

/// Drops `work` and gives `None` if it waits for a format once `limit` has come.
pub(crate) async fn unless_stalled<F: Future>(work: F, limit: impl Future) -> Option<F::Output> {
    let stalls = Arc::new(AtomicUsize::new(0));
    let mut work = pin!(OWN_STALLS.scope(stalls.clone(), work));
    tokio::select! {
        biased;
        output = &mut work => return Some(output),
        _ = limit => {}
    }
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Pending if stalls.load(Relaxed) > 0 => Poll::Ready(None),
        polled => polled.map(Some),
    })
    .await
}
