//! The count of a consumer's memory for records.
//!
//! One slice keeps a whole buffer alive, so memory is counted by the buffer: all the records in one
//! share its [`Charge`] while they wait, and its [`Hold`] while a stream has lent them out.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use tokio::sync::Notify;

/// Clones share the count.
#[derive(Clone, Default)]
pub(crate) struct Budget(Arc<Counts>);

#[derive(Default)]
struct Counts {
    held: Count,
    queued: Count,
    is_short: AtomicBool,
    freed: Notify,
}

#[derive(Default)]
struct Count {
    bytes: AtomicUsize,
    wake_below: AtomicUsize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    /// The buffers whose records wait or are lent out.
    pub(crate) held: usize,
    /// Those of them in which some record has not been handed out.
    pub(crate) queued: usize,
}

/// Counts a buffer as queued and as held, until it is dropped.
pub(crate) struct Charge(Arc<Hold>);

/// Counts a buffer as held, until it is dropped.
pub(crate) struct Hold {
    bytes: usize,
    budget: Budget,
}

impl Budget {
    pub(crate) fn usage(&self) -> Usage {
        Usage { held: self.0.held.bytes.load(SeqCst), queued: self.0.queued.bytes.load(SeqCst) }
    }

    pub(crate) fn charge(&self, bytes: usize) -> Arc<Charge> {
        let hold = self.hold(bytes);
        self.0.queued.bytes.fetch_add(bytes, SeqCst);
        Arc::new(Charge(hold))
    }

    pub(crate) fn hold(&self, bytes: usize) -> Arc<Hold> {
        self.0.held.bytes.fetch_add(bytes, SeqCst);
        Arc::new(Hold { bytes, budget: self.clone() })
    }

    /// Has [`freed`](Self::freed) end once either count is below its part of `level`. `None` says
    /// that nothing waits for memory. Returns true if a count is already below.
    pub(crate) fn wake_below(&self, level: Option<Usage>) -> bool {
        self.0.is_short.store(level.is_some(), SeqCst);
        let level = level.unwrap_or_default();
        self.0.held.wake_below.store(level.held, SeqCst);
        self.0.queued.wake_below.store(level.queued, SeqCst);
        let usage = self.usage();
        usage.held < level.held || usage.queued < level.queued
    }

    /// Whether fetching or unpacking waits for memory.
    pub(crate) fn is_short(&self) -> bool {
        self.0.is_short.load(SeqCst)
    }

    pub(crate) async fn freed(&self) {
        self.0.freed.notified().await;
    }

    fn release(&self, count: &Count, bytes: usize) {
        if count.bytes.fetch_sub(bytes, SeqCst) - bytes < count.wake_below.load(SeqCst) {
            self.0.freed.notify_one();
        }
    }
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes
    }

    pub(crate) fn hold(&self) -> Arc<Hold> {
        self.0.clone()
    }

    /// A charge on the same budget, for a buffer that was made from this one.
    pub(crate) fn another(&self, bytes: usize) -> Arc<Self> {
        self.0.budget.charge(bytes)
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let Hold { bytes, budget } = &*self.0;
        budget.release(&budget.0.queued, *bytes);
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.budget.release(&self.budget.0.held, self.bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_buffer_that_is_lent_out_is_held_and_no_longer_queued() {
        let budget = Budget::default();
        let charge = budget.charge(100);
        let hold = charge.hold();
        assert!(!budget.wake_below(Some(Usage { held: 50, queued: 0 })));
        drop(charge);
        assert_eq!(budget.usage(), Usage { held: 100, queued: 0 });
        assert!(budget.freed().now_or_never().is_none());
        drop(hold);
        assert_eq!(budget.usage(), Usage::default());
        assert!(budget.freed().now_or_never().is_some());
    }
}
