//! The sender's advice, as callers see it: when a batch is ripe, and when to wait for the brokers.
//!
//! This wait is not for memory, of which there is more. It is brief, and the record is then accepted.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

use crate::producer::api::Settings;
use crate::producer::state::{Advice, SMALL_BATCH};

pub(crate) struct Pace {
    buffer_adapts: bool,
    batches_ripen: bool,
    /// A caller who needs more memory waits while this much is in use.
    window: AtomicUsize,
    ripe_len: AtomicUsize,
    first_len: AtomicUsize,
    has_room: Notify,
}

impl Pace {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self {
            buffer_adapts: settings.buffer_adapts(),
            batches_ripen: settings.batches_adapt() && settings.linger.is_none(),
            window: usize::MAX.into(),
            ripe_len: usize::MAX.into(),
            first_len: usize::MAX.into(),
            has_room: Notify::new(),
        }
    }

    /// `used` is the memory in use.
    pub(crate) fn follow(&self, advice: Advice, used: usize) {
        if self.batches_ripen {
            self.ripe_len.store(advice.share.max(SMALL_BATCH), Relaxed);
        }
        let first_len = match advice.share {
            // Among many partitions, what one takes and leaves empty keeps the others' batches small.
            share @ ..SMALL_BATCH => share / 2,
            // A batch notices only when it grows that it is late.
            _ if advice.is_late => SMALL_BATCH,
            _ => self.ripe_len(),
        };
        self.first_len.store(first_len, Relaxed);
        let window = if self.buffer_adapts && advice.is_pipe_full && !advice.is_late {
            advice.window
        } else {
            usize::MAX
        };
        if self.window.swap(window, Relaxed) < usize::MAX && used < window {
            self.has_room.notify_waiters();
        }
    }

    /// For when the sender has ended.
    pub(crate) fn stop(&self) {
        self.window.store(usize::MAX, Relaxed);
        self.has_room.notify_waiters();
    }

    /// A batch of this size gains little by lingering.
    pub(super) fn ripe_len(&self) -> usize {
        self.ripe_len.load(Relaxed)
    }

    /// The most that a batch should start with.
    pub(super) fn first_len(&self) -> usize {
        self.first_len.load(Relaxed)
    }

    pub(super) fn is_ahead(&self, used: usize) -> bool {
        used >= self.window.load(Relaxed)
    }

    pub(super) async fn wait(&self, used: impl Fn() -> usize) {
        let has_room = self.has_room.notified();
        if self.is_ahead(used()) {
            has_room.await;
        }
    }
}
