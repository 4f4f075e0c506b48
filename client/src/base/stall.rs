//! Records that wait for their format, as for a schema registry that is down.
//!
//! Such a wait is no fault of the record, so it must not end in a dead letter or use up a share
//! group's deliveries.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// For the whole process: a link from each record to its consumer would cost every record an `Arc`.
static STALLS: AtomicUsize = AtomicUsize::new(0);

tokio::task_local! {
    static IN_HANDLER: ();
}

/// Held during such a wait.
pub(crate) struct Stall(());

impl Stall {
    pub(crate) fn begin() -> Self {
        STALLS.fetch_add(1, Relaxed);
        Self(())
    }

    pub(crate) fn is_any() -> bool {
        STALLS.load(Relaxed) > 0
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        STALLS.fetch_sub(1, Relaxed);
    }
}

/// Marks a future that runs handlers, whose errors count against their input.
pub(crate) fn as_handler<F: Future>(future: F) -> impl Future<Output = F::Output> {
    IN_HANDLER.scope((), future)
}

pub(crate) fn is_in_handler() -> bool {
    IN_HANDLER.try_with(|()| ()).is_ok()
}
