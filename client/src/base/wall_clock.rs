//! The time of day for records' timestamps.
//!
//! Asking the system for each record is a tenth of a small record's cost. The processor's cycle
//! counter is cheaper, and can show that the millisecond last read has not ended yet.

use std::cell::Cell;
use std::time::{Duration, SystemTime};

/// No x86-64 counts fewer than one cycle in this time.
const NANOS_PER_CYCLE: u32 = 2;
/// So that a clock which is set anew is soon followed.
const MAX_CYCLES: u32 = 1 << 16;

#[derive(Clone, Copy)]
struct Reading {
    millis: i64,
    /// The counter, just before the system was asked.
    from: u64,
    /// For how many cycles `millis` surely holds.
    cycles: u32,
}

thread_local! {
    static LAST: Cell<Reading> = const { Cell::new(Reading { millis: 0, from: 0, cycles: 0 }) };
}

/// Milliseconds since the Unix epoch.
#[inline]
pub(crate) fn now_millis() -> i64 {
    let Some(counter) = cycle_counter() else { return millis(SystemTime::now()) };
    LAST.get().at(counter).unwrap_or_else(|| {
        let reading = Reading::new(counter, SystemTime::now());
        LAST.set(reading);
        reading.millis
    })
}

pub(crate) fn millis(time: SystemTime) -> i64 {
    i64::try_from(since_epoch(time).as_millis()).unwrap_or(i64::MAX)
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

impl Reading {
    fn new(from: u64, time: SystemTime) -> Self {
        let nanos_left = 1_000_000 - since_epoch(time).subsec_nanos() % 1_000_000;
        Self { millis: millis(time), from, cycles: (nanos_left / NANOS_PER_CYCLE).min(MAX_CYCLES) }
    }

    /// A counter that went back, on another core or after a suspend, wraps to far ahead.
    #[inline]
    fn at(self, counter: u64) -> Option<i64> {
        (counter.wrapping_sub(self.from) < self.cycles.into()).then_some(self.millis)
    }
}

#[inline(always)]
#[allow(unsafe_code, unused_unsafe, reason = "docs/performance.md has the gain")]
fn cycle_counter() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the instruction touches no memory, and every x86-64 has it.
    return Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(not(target_arch = "x86_64"))]
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reading_ends_with_its_millisecond() {
        let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(7_999_900);
        let reading = Reading::new(1000, time);
        let seen = [999, 1000, 1049, 1050].map(|counter| reading.at(counter));
        assert_eq!(seen, [None, Some(7), Some(7), None]);
    }

    #[test]
    fn it_agrees_with_the_system() {
        for _ in 0..100_000 {
            let before = millis(SystemTime::now());
            let ours = now_millis();
            assert!((before..=millis(SystemTime::now())).contains(&ours));
        }
    }
}
