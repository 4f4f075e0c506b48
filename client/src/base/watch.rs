//! tokio's `watch` channel, except that receivers wake in the order in which they began to wait.
//!
//! tokio draws that order at random, so one seed would not give one run.
#![allow(clippy::disallowed_types, clippy::disallowed_methods)]

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::sync::watch::{self, Ref};

pub(crate) struct Sender<T> {
    // Dropped first, so that the receivers that `waker` then wakes find the channel closed.
    value: watch::Sender<T>,
    waker: WakeOnDrop,
}

pub(crate) struct Receiver<T> {
    value: watch::Receiver<T>,
    changed: Arc<Notify>,
}

/// The sender was dropped.
#[derive(Debug)]
pub(crate) struct Closed;

struct WakeOnDrop(Arc<Notify>);

pub(crate) fn channel<T>(value: T) -> (Sender<T>, Receiver<T>) {
    let sender = Sender::new(value);
    let receiver = sender.subscribe();
    (sender, receiver)
}

impl<T> Sender<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { value: watch::Sender::new(value), waker: WakeOnDrop(Arc::default()) }
    }

    pub(crate) fn subscribe(&self) -> Receiver<T> {
        Receiver { value: self.value.subscribe(), changed: self.waker.0.clone() }
    }

    pub(crate) fn borrow(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    pub(crate) fn send_if_modified(&self, modify: impl FnOnce(&mut T) -> bool) -> bool {
        let modified = self.value.send_if_modified(modify);
        if modified {
            self.waker.0.notify_waiters();
        }
        modified
    }

    pub(crate) fn send_modify(&self, modify: impl FnOnce(&mut T)) {
        self.value.send_modify(modify);
        self.waker.0.notify_waiters();
    }

    pub(crate) fn send_replace(&self, mut value: T) -> T {
        self.send_modify(|old| std::mem::swap(old, &mut value));
        value
    }

    pub(crate) fn receiver_count(&self) -> usize {
        self.value.receiver_count()
    }

    /// Waits until there is no receiver.
    pub(crate) async fn closed(&self) {
        self.value.closed().await;
    }
}

impl<T> Receiver<T> {
    pub(crate) fn borrow(&self) -> Ref<'_, T> {
        self.value.borrow()
    }

    pub(crate) fn borrow_and_update(&mut self) -> Ref<'_, T> {
        self.value.borrow_and_update()
    }

    pub(crate) fn has_changed(&self) -> Result<bool, Closed> {
        self.value.has_changed().map_err(|_| Closed)
    }

    /// Waits for a value that this receiver has not seen.
    pub(crate) async fn changed(&mut self) -> Result<(), Closed> {
        self.wait_until(|value| value.has_changed()).await
    }

    /// Waits for a value that is `wanted`. What it returns may be a later one.
    pub(crate) async fn wait_for(
        &mut self,
        mut wanted: impl FnMut(&T) -> bool,
    ) -> Result<Ref<'_, T>, Closed> {
        self.wait_until(|value| wanted(value)).await?;
        Ok(self.borrow())
    }

    async fn wait_until(
        &mut self,
        mut done: impl FnMut(&Ref<'_, T>) -> bool,
    ) -> Result<(), Closed> {
        tokio::task::coop::consume_budget().await;
        loop {
            // In this order, so that neither a change nor the sender's last value is missed.
            let changed = self.changed.notified();
            let open = self.has_changed();
            if done(&self.value.borrow_and_update()) {
                return Ok(());
            }
            open?;
            changed.await;
        }
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), changed: self.changed.clone() }
    }
}

impl Drop for WakeOnDrop {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::stream::{FuturesUnordered, StreamExt};

    use super::*;

    #[tokio::test]
    async fn receivers_wake_in_the_order_that_they_waited() {
        let (sender, receiver) = channel(0);
        let wait = |index| {
            let mut receiver = receiver.clone();
            async move { receiver.changed().await.map(|()| index).unwrap() }
        };
        let mut waits: FuturesUnordered<_> = (0..20).map(wait).collect();
        assert!(waits.next().now_or_never().is_none());
        sender.send_replace(1);
        assert_eq!(waits.collect::<Vec<_>>().await, Vec::from_iter(0..20));
    }

    #[tokio::test]
    async fn the_last_value_is_seen_before_the_close() {
        let (sender, mut receiver) = channel(0);
        sender.send_replace(1);
        tokio::spawn(async move { drop(sender) });
        assert!(receiver.changed().await.is_ok() && receiver.changed().await.is_err());
        assert_eq!(*receiver.wait_for(|value| *value == 1).await.unwrap(), 1);
    }
}
