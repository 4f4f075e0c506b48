//! `buffer.memory`: one count of bytes for every batch's buffer.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::Semaphore;

use crate::buffers::BufferPool;

pub(super) struct Budget {
    /// One permit a byte. Waiters are served in order, and hold back those who do not wait.
    free: Semaphore,
    total: usize,
    buffers: BufferPool,
}

/// Bytes taken from the budget, which go back when this is dropped.
pub(super) struct Charge {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Budget {
    pub(super) fn new(total: usize) -> Arc<Self> {
        let total = total.min(Semaphore::MAX_PERMITS);
        Arc::new(Self { free: Semaphore::new(total), total, buffers: BufferPool::new(total) })
    }

    pub(super) fn used(&self) -> usize {
        self.total - self.free.available_permits()
    }

    pub(super) fn try_charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        self.free.try_acquire_many(u32::try_from(bytes).ok()?).ok()?.forget();
        Some(Charge { budget: self.clone(), bytes })
    }

    /// `None` once the budget is closed.
    pub(super) async fn charge(self: &Arc<Self>, bytes: usize) -> Option<Charge> {
        self.free.acquire_many(u32::try_from(bytes).ok()?).await.ok()?.forget();
        Some(Charge { budget: self.clone(), bytes })
    }

    /// Wakes every waiter, and refuses all later charges.
    pub(super) fn close(&self) {
        self.free.close();
    }

    /// Idle buffers are memory too, so they may use only what is not charged.
    fn trim(&self) {
        self.buffers.trim_to(self.free.available_permits());
    }
}

impl Charge {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// An empty buffer of the size that was charged.
    pub(super) fn buffer(&self) -> Vec<u8> {
        let buffer = self.budget.buffers.take(self.bytes, self.bytes);
        self.budget.trim();
        buffer
    }

    pub(super) fn absorb(&mut self, mut other: Charge) {
        self.bytes += std::mem::take(&mut other.bytes);
        self.budget.trim();
    }

    pub(super) fn shrink_to(&mut self, bytes: usize) {
        self.budget.free.add_permits(self.bytes.saturating_sub(bytes));
        self.bytes = self.bytes.min(bytes);
    }

    /// Freezes `buffer`. It stays charged, and is not reused, until the socket has let go of it.
    pub(super) fn freeze(self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Charged { buffer, charge: self })
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

struct Charged {
    buffer: Vec<u8>,
    charge: Charge,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.charge.budget.buffers.give_back(std::mem::take(&mut self.buffer));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_is_charged_until_its_last_slice_is_gone() {
        let budget = Budget::new(1000);
        let charge = budget.try_charge(600).unwrap();
        let mut buffer = charge.buffer();
        buffer.extend_from_slice(b"ab");
        let slice = charge.freeze(buffer).slice(1..);
        assert!(budget.try_charge(600).is_none());
        drop(slice);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn idle_and_charged_buffers_share_the_budget() {
        let budget = Budget::new(1000);
        let first = budget.try_charge(600).unwrap();
        let buffer = first.buffer();
        drop(first.freeze(buffer));
        assert_eq!(budget.buffers.idle_bytes(), 600);
        let second = budget.try_charge(500).unwrap();
        assert_eq!(second.buffer().capacity(), 500);
        assert_eq!(budget.buffers.idle_bytes(), 0);
    }
}
