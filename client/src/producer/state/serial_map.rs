//! A map from batches' serials, which come in rising order and mostly leave in it.

use std::collections::VecDeque;

use super::Serial;

/// Room for this many entries is not worth freeing.
const SMALL: usize = 1024;

/// Each batch passes through several of these, and a B-tree would cost it more than its encoding.
pub(crate) struct SerialMap<T> {
    /// Sorted. A removed entry leaves a gap, and the first is never one.
    entries: VecDeque<(Serial, Option<T>)>,
    len: usize,
}

impl<T> Default for SerialMap<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), len: 0 }
    }
}

impl<T> SerialMap<T> {
    /// `serial` must be above all earlier ones.
    pub(crate) fn push(&mut self, serial: Serial, value: T) {
        debug_assert!(self.entries.back().is_none_or(|last| last.0 < serial));
        self.entries.push_back((serial, Some(value)));
        self.len += 1;
    }

    pub(crate) fn get(&self, serial: Serial) -> Option<&T> {
        self.entries[self.position(serial)?].1.as_ref()
    }

    pub(crate) fn get_mut(&mut self, serial: Serial) -> Option<&mut T> {
        let at = self.position(serial)?;
        self.entries[at].1.as_mut()
    }

    pub(crate) fn remove(&mut self, serial: Serial) -> Option<T> {
        let at = self.position(serial)?;
        let value = self.entries[at].1.take()?;
        self.len -= 1;
        while self.entries.front().is_some_and(|first| first.1.is_none()) {
            self.entries.pop_front();
        }
        // One batch that is stuck must not keep the gaps of all that have passed it.
        if self.entries.len() > 2 * self.len + SMALL {
            self.entries.retain(|entry| entry.1.is_some());
        }
        if self.len == 0 && self.entries.capacity() > SMALL {
            self.entries.shrink_to(self.entries.capacity() / 2);
        }
        Some(value)
    }

    pub(crate) fn first(&self) -> Option<(Serial, &T)> {
        let (serial, value) = self.entries.front()?;
        Some((*serial, value.as_ref()?))
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().filter_map(|entry| entry.1.as_ref())
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = (Serial, T)> {
        self.entries.into_iter().filter_map(|(serial, value)| Some((serial, value?)))
    }

    fn position(&self, serial: Serial) -> Option<usize> {
        let from_the_back = usize::try_from(self.entries.back()?.0.checked_sub(serial)?).ok()?;
        match (self.entries.len() - 1).checked_sub(from_the_back) {
            Some(at) if self.entries[at].0 == serial => Some(at),
            _ => self.entries.binary_search_by_key(&serial, |entry| entry.0).ok(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_agrees_with_a_b_tree_and_a_stuck_entry_keeps_few_gaps() {
        let (mut ours, mut theirs) = (SerialMap::default(), BTreeMap::new());
        let mut rng = fastrand::Rng::with_seed(1);
        for serial in (0..50_000).filter(|serial| serial % 7 != 3) {
            ours.push(serial, serial * 2);
            theirs.insert(serial, serial * 2);
            let old = serial.saturating_sub(50);
            for gone in [rng.u64(old..=serial + 1), old, old.saturating_sub(1)] {
                assert_eq!(ours.get(gone), theirs.get(&gone));
                if gone > 0 {
                    assert_eq!(ours.remove(gone), theirs.remove(&gone));
                }
            }
            assert_eq!((ours.len(), ours.first()), (theirs.len(), Some((0, &0))));
            assert!(ours.entries.len() < 2 * SMALL);
        }
        assert!(ours.into_entries().eq(theirs));
    }
}
