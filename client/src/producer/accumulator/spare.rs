//! Buffers of finished batches, kept for the next ones.
//!
//! An allocator hands large blocks back to the kernel, and faulting them in again costs more than
//! the protocol does.

use parking_lot::Mutex;

#[derive(Default)]
pub(super) struct SpareBuffers(Mutex<Stacks>);

#[derive(Default)]
struct Stacks {
    /// By the power of two that the capacity rounds up to. The last used is still in the cache.
    by_size: Vec<Vec<Vec<u8>>>,
    bytes: usize,
}

impl SpareBuffers {
    /// An empty buffer of exactly `capacity`. At most `room` bytes of others are kept beside it.
    pub(super) fn take(&self, capacity: usize, room: usize) -> Vec<u8> {
        let mut stacks = self.0.lock();
        let spare = stacks.pop(size(capacity)).filter(|buffer| buffer.capacity() == capacity);
        let surplus = stacks.trim_to(room);
        drop(stacks);
        drop(surplus);
        spare.unwrap_or_else(|| Vec::with_capacity(capacity))
    }

    /// Keeps `buffer`, unless that would make more than `room` bytes.
    pub(super) fn give_back(&self, mut buffer: Vec<u8>, room: usize) {
        let size = size(buffer.capacity());
        let mut stacks = self.0.lock();
        if stacks.bytes + buffer.capacity() > room {
            return;
        }
        if size >= stacks.by_size.len() {
            stacks.by_size.resize_with(size + 1, Vec::new);
        }
        buffer.clear();
        stacks.bytes += buffer.capacity();
        stacks.by_size[size].push(buffer);
    }

    #[cfg(test)]
    pub(super) fn bytes(&self) -> usize {
        self.0.lock().bytes
    }
}

impl Stacks {
    fn pop(&mut self, size: usize) -> Option<Vec<u8>> {
        let buffer = self.by_size.get_mut(size)?.pop()?;
        self.bytes -= buffer.capacity();
        Some(buffer)
    }

    /// The size that holds the most bytes is the least in demand.
    fn trim_to(&mut self, room: usize) -> Vec<Vec<u8>> {
        let mut surplus = Vec::new();
        while self.bytes > room {
            let sizes = 0..self.by_size.len();
            let fullest = sizes.max_by_key(|&size| self.by_size[size].len() << size);
            let Some(buffer) = fullest.and_then(|size| self.pop(size)) else { break };
            surplus.push(buffer);
        }
        surplus
    }
}

fn size(capacity: usize) -> usize {
    capacity.next_power_of_two().ilog2() as usize
}
