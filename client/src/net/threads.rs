//! The threads that take busy connections off the client's own.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tracing::warn;

use crate::base::runtime::OwnThread;

/// Each connection on an I/O thread holds one `Arc` of it. So the strong count is the number of
/// its connections, and the thread ends with the last.
pub(crate) struct IoThreads {
    limit: usize,
    running: Mutex<Vec<Weak<OwnThread>>>,
    failed_starts: AtomicU64,
    record_bytes: AtomicU64,
}

impl IoThreads {
    pub(crate) fn new(limit: usize) -> Self {
        let (failed_starts, record_bytes) = Default::default();
        Self { limit, running: Mutex::default(), failed_starts, record_bytes }
    }

    pub(super) fn are_allowed(&self) -> bool {
        self.limit > 0
    }

    pub(crate) fn count(&self) -> usize {
        self.running.lock().iter().filter(|thread| thread.strong_count() > 0).count()
    }

    /// Adds to the bytes of all the connections that carry records, and returns their sum.
    pub(super) fn add_traffic(&self, bytes: u64) -> u64 {
        self.record_bytes.fetch_add(bytes, Relaxed) + bytes
    }

    /// A new thread if the limit and the system allow it, or else the one with the fewest
    /// connections, if any runs.
    pub(super) fn take(&self) -> Option<Arc<OwnThread>> {
        let mut running = self.running.lock();
        running.retain(|thread| thread.strong_count() > 0);
        if running.len() < self.limit {
            match OwnThread::start("ottla-io").map(Arc::new) {
                Ok(thread) => {
                    running.push(Arc::downgrade(&thread));
                    return Some(thread);
                }
                Err(error) => {
                    let failures = self.failed_starts.fetch_add(1, Relaxed) + 1;
                    if failures.is_power_of_two() {
                        warn!(%error, failures, "cannot start an I/O thread");
                    }
                }
            }
        }
        running.iter().min_by_key(|thread| thread.strong_count())?.upgrade()
    }

    /// Whether moving one of this thread's connections would spread them more evenly.
    pub(super) fn is_crowded(&self, thread: &Arc<OwnThread>) -> bool {
        let running = self.running.lock();
        let fewest = match running.len() < self.limit {
            true => None,
            false => running.iter().map(Weak::strong_count).min(),
        };
        Arc::strong_count(thread) > fewest.unwrap_or(0) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_spread_evenly_within_the_limit_and_again_when_some_leave() {
        let threads = IoThreads::new(4);
        let mut taken = Vec::from_iter((0..8).map(|_| threads.take().unwrap()));
        assert_eq!(threads.count(), 4);
        assert!(taken.iter().all(|it| Arc::strong_count(it) == 2 && !threads.is_crowded(it)));

        let first = Arc::as_ptr(&taken[0]);
        taken.retain(|thread| Arc::as_ptr(thread) != first);
        assert_eq!(threads.count(), 3);
        assert!(threads.is_crowded(&taken.pop().unwrap()));
        taken.push(threads.take().unwrap());
        assert_eq!(threads.count(), 4);
        assert!(!taken.iter().any(|thread| threads.is_crowded(thread)));

        taken.clear();
        assert_eq!(threads.count(), 0);
        assert!(IoThreads::new(0).take().is_none());
    }
}
