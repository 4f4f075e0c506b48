//! Reuse of large buffers.
//!
//! An allocator hands large blocks back to the kernel, and faulting them in again costs more than
//! the protocol does.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// Keeps idle buffers, up to a number of bytes. Clones share them.
#[derive(Clone)]
pub(crate) struct BufferPool(Arc<Mutex<Idle>>);

struct Idle {
    by_capacity: BTreeMap<usize, Vec<Vec<u8>>>,
    bytes: usize,
    limit: usize,
    /// What idle buffers and a new one may take together.
    room: usize,
}

impl BufferPool {
    pub(crate) fn new(idle_limit: usize) -> Self {
        let idle =
            Idle { by_capacity: BTreeMap::new(), bytes: 0, limit: idle_limit, room: usize::MAX };
        Self(Arc::new(Mutex::new(idle)))
    }

    /// An empty buffer with a capacity from `least` to `most`. A new one lies halfway, so that it
    /// can later serve for a little less as well as for a little more.
    pub(crate) fn take(&self, least: usize, most: usize) -> Vec<u8> {
        let mut idle = self.0.lock();
        let fit = idle.by_capacity.range(least..=most).next().map(|(&capacity, _)| capacity);
        let reused = fit.and_then(|capacity| idle.pop(capacity));
        if reused.is_none() {
            let keep = idle.room.saturating_sub(most);
            idle.trim_to(keep);
        }
        drop(idle);
        reused.unwrap_or_else(|| Vec::with_capacity(least.midpoint(most)))
    }

    pub(crate) fn give_back(&self, mut buffer: Vec<u8>) {
        let capacity = buffer.capacity();
        let mut idle = self.0.lock();
        if capacity == 0 || capacity > idle.limit {
            return;
        }
        // The size just used is the likeliest to be wanted next, so other sizes make room for it.
        while idle.bytes + capacity > idle.limit {
            let Some(&other) = idle.by_capacity.keys().find(|&&other| other != capacity) else {
                return;
            };
            idle.pop(other);
        }
        buffer.clear();
        idle.bytes += capacity;
        idle.by_capacity.entry(capacity).or_default().push(buffer);
    }

    /// Freezes `buffer`. It comes back to the pool only when its last slice is dropped, so it is
    /// never reused while a socket or the application still reads it.
    pub(crate) fn share(&self, buffer: Vec<u8>) -> Bytes {
        Bytes::from_owner(Lent { buffer, home: Arc::downgrade(&self.0) })
    }

    #[cfg(test)]
    pub(crate) fn idle_bytes(&self) -> usize {
        self.0.lock().bytes
    }

    /// Trims to `bytes`, and from now on frees idle buffers before a new one would pass that.
    pub(crate) fn set_room(&self, bytes: usize) {
        let mut idle = self.0.lock();
        idle.room = bytes;
        idle.trim_to(bytes);
    }
}

impl Idle {
    fn trim_to(&mut self, bytes: usize) {
        while self.bytes > bytes {
            let Some(&capacity) = self.by_capacity.keys().next() else { return };
            self.pop(capacity);
        }
    }

    fn pop(&mut self, capacity: usize) -> Option<Vec<u8>> {
        let buffers = self.by_capacity.get_mut(&capacity)?;
        let buffer = buffers.pop()?;
        if buffers.is_empty() {
            self.by_capacity.remove(&capacity);
        }
        self.bytes -= capacity;
        Some(buffer)
    }
}

struct Lent {
    buffer: Vec<u8>,
    home: Weak<Mutex<Idle>>,
}

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.buffer
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if let Some(home) = self.home.upgrade() {
            BufferPool(home).give_back(std::mem::take(&mut self.buffer));
        }
    }
}

/// For a queue that every partition has. No budget counts its spare capacity, and over time each
/// partition would keep that of its busiest moment.
pub(crate) fn release_if_drained<T>(queue: &mut VecDeque<T>) {
    const KEPT_ITEMS: usize = 4;
    if queue.is_empty() && queue.capacity() > KEPT_ITEMS {
        *queue = VecDeque::new();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_queue_is_freed_once_it_is_empty() {
        let mut queue = VecDeque::from_iter(0..1000);
        queue.truncate(1);
        release_if_drained(&mut queue);
        assert_eq!(queue.pop_front(), Some(0));
        release_if_drained(&mut queue);
        assert_eq!(queue.capacity(), 0);
    }

    #[test]
    fn a_buffer_is_not_reused_while_a_slice_of_it_lives() {
        let pool = BufferPool::new(1000);
        let mut buffer = pool.take(100, 100);
        buffer.extend_from_slice(b"first");
        let address = buffer.as_ptr();
        let slice = pool.share(buffer).slice(1..);
        let other = pool.take(100, 100);
        assert_ne!(other.as_ptr(), address);
        assert_eq!(slice, "irst");
        drop(slice);
        let again = pool.take(50, 100);
        assert_eq!((again.as_ptr(), again.len()), (address, 0));
    }

    #[test]
    fn idle_buffers_that_do_not_fit_give_way_to_a_new_one() {
        let pool = BufferPool::new(1000);
        (0..4).for_each(|_| pool.give_back(Vec::with_capacity(100)));
        pool.set_room(400);
        let _reused = pool.take(100, 100);
        assert_eq!(pool.idle_bytes(), 300);
        let _new = pool.take(250, 250);
        assert_eq!(pool.idle_bytes(), 100);
    }

    #[test]
    fn one_buffer_serves_for_sizes_on_both_sides_of_the_first() {
        let pool = BufferPool::new(10_000);
        for size in [800, 790, 810] {
            let buffer = pool.take(size, size + size / 8);
            assert_eq!(pool.idle_bytes(), 0);
            pool.give_back(buffer);
        }
    }

    #[test]
    fn idle_bytes_stay_under_the_limit() {
        let pool = BufferPool::new(250);
        for capacity in [100, 100, 100, 300] {
            pool.give_back(Vec::with_capacity(capacity));
        }
        assert_eq!(pool.idle_bytes(), 200);
        pool.give_back(Vec::with_capacity(150));
        assert_eq!(pool.idle_bytes(), 250);
        pool.set_room(0);
        assert_eq!(pool.idle_bytes(), 0);
    }
}
