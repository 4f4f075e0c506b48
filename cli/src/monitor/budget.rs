//! The bytes that probes may download. Time is an argument.
//!
//! A broker sends one batch whole, whatever was asked for, so a fetch is paid for afterwards and
//! may leave a debt. What other probes owe never holds up an urgent one, but they wait for both.

use std::time::Duration;

use super::clock::Millis;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Priority {
    Urgent,
    Spare,
}

pub(super) struct Budget {
    bytes_per_second: f64,
    /// One interval's worth. No more is saved up.
    most: f64,
    after_urgent: f64,
    after_all: f64,
    refilled_at: Millis,
}

impl Budget {
    pub(super) fn new(bytes_per_second: u64, interval: Duration) -> Self {
        let bytes_per_second = bytes_per_second as f64;
        let most = bytes_per_second * interval.as_secs_f64();
        Self { bytes_per_second, most, after_urgent: most, after_all: most, refilled_at: 0 }
    }

    pub(super) fn refill(&mut self, now: Millis) {
        let passed = now.saturating_sub(std::mem::replace(&mut self.refilled_at, now));
        let earned = self.bytes_per_second * passed as f64 / 1000.0;
        self.after_urgent = self.most.min(self.after_urgent + earned);
        self.after_all = self.most.min(self.after_all + earned);
    }

    pub(super) fn left(&self, priority: Priority) -> usize {
        (if priority == Priority::Urgent { self.after_urgent } else { self.after_all }) as usize
    }

    pub(super) fn spend(&mut self, priority: Priority, bytes: usize) {
        self.after_all -= bytes as f64;
        if priority == Priority::Urgent {
            self.after_urgent -= bytes as f64;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Priority::{Spare, Urgent};
    use super::*;

    #[test]
    fn batches_far_over_the_rate_are_fetched_seldom_enough_to_keep_it() {
        let (mut budget, mut total) = (Budget::new(1000, Duration::from_secs(10)), 0);
        for second in (0..10_000).step_by(10) {
            budget.refill(second * 1000);
            for (priority, bytes) in [(Urgent, 3000), (Spare, 50_000)] {
                if budget.left(priority) > 0 {
                    budget.spend(priority, bytes);
                    total += bytes;
                }
            }
        }
        assert!((9_950_000..=10_050_000).contains(&total), "{total}");
    }

    #[test]
    fn only_urgent_probes_hold_up_urgent_probes() {
        let mut budget = Budget::new(1000, Duration::from_secs(10));
        budget.refill(3_600_000);
        budget.spend(Spare, 1_000_000);
        assert_eq!([Urgent, Spare].map(|it| budget.left(it)), [10_000, 0]);
        budget.spend(Urgent, 12_000);
        budget.refill(3_605_000);
        assert_eq!([Urgent, Spare].map(|it| budget.left(it)), [3000, 0]);
    }
}
