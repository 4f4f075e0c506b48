//! `buffer.memory`: one count of bytes for every batch's buffer.
//!
//! A partition that has just died looks like one that is busy, and can fill the buffer before
//! anyone could tell. So most of the buffer is common, first come, first served, and the rest is
//! a reserve of which each partition has a share. It can draw on that only while it holds less
//! than its share in all. A dead partition soon holds more, and waits for the common part. A
//! healthy one keeps getting under its share, and never waits behind the dead one.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use tokio::sync::{Notify, Semaphore};

use super::spare::SpareBuffers;

/// The reserve is this fraction of the buffer, unless that would not hold two batches.
const RESERVE_DIVISOR: usize = 16;

pub(crate) struct Budget {
    /// One permit a byte. Waiters are served in order, and hold back those who do not wait.
    free: Semaphore,
    /// The same for the part outside the reserve. These permits are taken first.
    common: Semaphore,
    total: usize,
    reserve: usize,
    partitions: AtomicUsize,
    spare: SpareBuffers,
    /// The most bytes of spare buffers that the present load could use.
    working_set: AtomicUsize,
}

/// What one partition holds.
#[derive(Default)]
pub(crate) struct Account {
    held: AtomicUsize,
    /// It is known to have no leader that we can reach, so it gets nothing of the reserve.
    is_cut_off: AtomicBool,
    /// Its last batch was acknowledged, while the common part was nearly used up.
    is_draining: AtomicBool,
    /// Wakes the first of the senders that wait for its share.
    has_room: Notify,
}

/// How many bytes a batch asks for.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    pub(crate) least: usize,
    pub(crate) wanted: usize,
}

/// Bytes taken from the budget, which go back when this is dropped.
pub(crate) struct Charge(Claim);

/// The right to take bytes, out of the common part or of a partition's share.
struct Claim {
    budget: Arc<Budget>,
    account: Arc<Account>,
    bytes: usize,
    common: usize,
}

impl Budget {
    pub(crate) fn new(total: usize, batch_size: usize) -> Arc<Self> {
        let total = total.min(Semaphore::MAX_PERMITS);
        let reserve = (total / RESERVE_DIVISOR).max(batch_size.saturating_mul(2).min(total / 4));
        Arc::new(Self {
            free: Semaphore::new(total),
            common: Semaphore::new(total - reserve),
            total,
            reserve,
            partitions: AtomicUsize::new(1),
            spare: SpareBuffers::default(),
            working_set: total.into(),
        })
    }

    pub(crate) fn used(&self) -> usize {
        self.total - self.free.available_permits()
    }

    /// Among how many partitions the reserve is shared.
    pub(crate) fn set_partitions(&self, count: usize) {
        self.partitions.store(count.max(1), Relaxed);
    }

    pub(crate) fn set_working_set(&self, bytes: usize) {
        self.working_set.store(bytes, Relaxed);
    }

    pub(crate) fn try_charge(
        self: &Arc<Self>,
        account: &Arc<Account>,
        need: Need,
    ) -> Option<Charge> {
        let claim = match self.common.try_acquire_many(self.common_permits(need)?) {
            Ok(permits) => self.claim_common(account, need, permits),
            Err(_) => self.claim_share(account, need)?,
        };
        self.free.try_acquire_many(u32::try_from(claim.bytes).ok()?).ok()?.forget();
        Some(Charge(claim))
    }

    /// `None` once the budget is closed.
    pub(crate) async fn charge(
        self: &Arc<Self>,
        account: &Arc<Account>,
        need: Need,
    ) -> Option<Charge> {
        let share = async {
            loop {
                let mut has_room = pin!(account.has_room.notified());
                has_room.as_mut().enable();
                if let Some(claim) = self.claim_share(account, need) {
                    self.wake_if_room(account);
                    return claim;
                }
                has_room.await;
            }
        };
        let claim = tokio::select! {
            biased;
            permits = self.common.acquire_many(self.common_permits(need)?) => {
                self.claim_common(account, need, permits.ok()?)
            }
            claim = share => claim,
        };
        self.free.acquire_many(u32::try_from(claim.bytes).ok()?).await.ok()?.forget();
        Some(Charge(claim))
    }

    /// Whether the partition could draw on its share now.
    pub(crate) fn has_room(&self, account: &Account, need: Need) -> bool {
        self.grant(account, account.held.load(Relaxed), need).is_some()
    }

    pub(crate) fn note_result(&self, account: &Account, is_written: bool) {
        let is_short = self.common.available_permits() < self.reserve;
        account.is_draining.store(is_written && is_short, Relaxed);
    }

    /// Wakes every waiter, and refuses all later charges.
    pub(crate) fn close(&self) {
        self.common.close();
        self.free.close();
    }

    /// A record that is larger than the common part takes all of it.
    fn common_permits(&self, need: Need) -> Option<u32> {
        u32::try_from(need.wanted.min(self.total - self.reserve)).ok()
    }

    fn claim_common(
        self: &Arc<Self>,
        account: &Arc<Account>,
        need: Need,
        permits: tokio::sync::SemaphorePermit<'_>,
    ) -> Claim {
        let common = permits.num_permits();
        permits.forget();
        account.held.fetch_add(need.wanted, Relaxed);
        Claim { budget: self.clone(), account: account.clone(), bytes: need.wanted, common }
    }

    fn claim_share(self: &Arc<Self>, account: &Arc<Account>, need: Need) -> Option<Claim> {
        let mut bytes = 0;
        let add = |held| {
            bytes = self.grant(account, held, need)?;
            Some(held + bytes)
        };
        account.held.fetch_update(Relaxed, Relaxed, add).ok()?;
        Some(Claim { budget: self.clone(), account: account.clone(), bytes, common: 0 })
    }

    /// What a partition that holds `held` bytes may take of the reserve.
    fn grant(&self, account: &Account, held: usize, need: Need) -> Option<usize> {
        let room = self.share(account).checked_sub(held).filter(|&room| room > 0)?;
        let bytes = if need.wanted <= room { need.wanted } else { need.least };
        (bytes <= self.reserve / 2).then_some(bytes)
    }

    /// The shares add up to half of the reserve, since each may be overdrawn by one charge.
    fn share(&self, account: &Account) -> usize {
        match self.partitions.load(Relaxed) {
            _ if account.is_cut_off.load(Relaxed) => 0,
            1 if account.is_draining.load(Relaxed) => self.total,
            partitions => (self.reserve / 2 / partitions).max(1),
        }
    }

    fn wake_if_room(&self, account: &Account) {
        if account.held.load(Relaxed) < self.share(account) {
            account.has_room.notify_one();
        }
    }

    /// Spare buffers are memory too, so they may use only what is not charged.
    fn spare_room(&self) -> usize {
        self.free.available_permits().min(self.working_set.load(Relaxed))
    }
}

impl Account {
    pub(crate) fn set_cut_off(&self, is_cut_off: bool) {
        if self.is_cut_off.swap(is_cut_off, Relaxed) && !is_cut_off {
            self.has_room.notify_one();
        }
    }
}

impl Charge {
    pub(crate) fn bytes(&self) -> usize {
        self.0.bytes
    }

    /// An empty buffer of the size that was charged.
    pub(crate) fn buffer(&self) -> Vec<u8> {
        self.0.budget.spare.take(self.0.bytes, self.0.budget.spare_room())
    }

    /// Takes back a buffer that a batch has outgrown.
    pub(crate) fn recycle(&self, buffer: Vec<u8>) {
        self.0.budget.spare.give_back(buffer, self.0.budget.spare_room());
    }

    /// `other` must be of the same partition.
    pub(crate) fn absorb(&mut self, mut other: Charge) {
        self.0.bytes += std::mem::take(&mut other.0.bytes);
        self.0.common += std::mem::take(&mut other.0.common);
    }

    pub(crate) fn shrink_to(&mut self, bytes: usize) {
        self.0.budget.free.add_permits(self.0.bytes.saturating_sub(bytes));
        self.0.shrink_to(bytes);
    }

    /// Freezes `buffer`. It stays charged, and is not reused, until the socket has let go of it.
    pub(crate) fn freeze(self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Charged { buffer, charge: self })
    }
}

impl Claim {
    fn shrink_to(&mut self, bytes: usize) {
        if bytes >= self.bytes {
            return;
        }
        self.budget.common.add_permits(self.common.saturating_sub(bytes));
        self.account.held.fetch_sub(self.bytes - bytes, Relaxed);
        (self.bytes, self.common) = (bytes, self.common.min(bytes));
        self.budget.wake_if_room(&self.account);
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

impl Drop for Claim {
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
        let Claim { budget, bytes, .. } = &self.charge.0;
        budget.spare.give_back(std::mem::take(&mut self.buffer), budget.spare_room() + bytes);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn exactly(bytes: usize) -> Need {
        Need { least: bytes, wanted: bytes }
    }

    #[test]
    fn a_buffer_is_charged_until_its_last_slice_is_gone() {
        let (budget, account) = (Budget::new(1000, 0), Arc::default());
        let charge = budget.try_charge(&account, exactly(600)).unwrap();
        let mut buffer = charge.buffer();
        buffer.extend_from_slice(b"ab");
        let slice = charge.freeze(buffer).slice(1..);
        assert!(budget.try_charge(&account, exactly(600)).is_none());
        drop(slice);
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn idle_and_charged_buffers_share_the_budget() {
        let (budget, account) = (Budget::new(1000, 0), Arc::default());
        let first = budget.try_charge(&account, exactly(600)).unwrap();
        let buffer = first.buffer();
        drop(first.freeze(buffer));
        assert_eq!(budget.spare.bytes(), 600);
        let second = budget.try_charge(&account, exactly(500)).unwrap();
        assert_eq!(second.buffer().capacity(), 500);
        assert_eq!(budget.spare.bytes(), 0);
    }

    #[test]
    fn a_partition_under_its_share_passes_those_that_wait_and_nothing_leaks() {
        let (budget, dead, healthy) = (Budget::new(1600, 0), Arc::default(), Arc::default());
        budget.set_partitions(2);
        let hoard = budget.try_charge(&dead, exactly(1500)).unwrap();
        let mut stuck = Box::pin(budget.charge(&dead, exactly(10)));
        assert!((&mut stuck).now_or_never().is_none());

        let first = budget.try_charge(&healthy, Need { least: 30, wanted: 500 }).unwrap();
        assert_eq!(first.bytes(), 30);
        let mut second = Box::pin(budget.charge(&healthy, exactly(30)));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        assert!(second.now_or_never().is_some() && stuck.now_or_never().is_none());

        drop(hoard);
        assert_eq!(budget.try_charge(&healthy, exactly(1600)).unwrap().bytes(), 1600);
        assert_eq!((budget.used(), budget.common.available_permits()), (0, 1500));
    }
}
