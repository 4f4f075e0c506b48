//! Exponential backoff with jitter.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) initial: Duration,
    pub(crate) max: Duration,
}

impl Backoff {
    /// The wait after `failures` failures in a row: it doubles each time, give or take a fifth.
    pub(crate) fn delay(&self, failures: u32, rng: &mut fastrand::Rng) -> Duration {
        self.without_jitter(failures).mul_f64(0.8 + 0.4 * rng.f64())
    }

    pub(crate) fn without_jitter(&self, failures: u32) -> Duration {
        let Some(doublings) = failures.checked_sub(1) else { return Duration::ZERO };
        self.initial.saturating_mul(1 << doublings.min(20)).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn doubles_up_to_the_maximum_with_jitter() {
        let backoff = Backoff { initial: Duration::from_millis(100), max: Duration::from_secs(1) };
        let mut rng = fastrand::Rng::with_seed(1);
        assert_eq!(backoff.delay(0, &mut rng), Duration::ZERO);
        for (failures, plain) in [(1, 100), (2, 200), (4, 800), (5, 1000), (u32::MAX, 1000)] {
            let delays = [(); 50].map(|()| backoff.delay(failures, &mut rng).as_millis());
            assert!(delays.iter().all(|ms| (plain * 4 / 5..=plain * 6 / 5).contains(ms)));
            assert!(delays.iter().any(|&ms| ms != delays[0]));
        }
    }
}
