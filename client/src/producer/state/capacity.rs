//! How much the path to one broker carries in a request.
//!
//! A request that is too large for a slow link times out, and one that is too large for a broker or
//! a proxy loses its connection with no word of why. Either way its batches may be written, and so
//! must go again as they are. So sizes start small, and grow while replies are prompt.

use std::time::Duration;

use tokio::time::Instant;

use super::{LARGE_BATCH, SMALL_BATCH};

const GROWTH: usize = 4;
/// Of the request timeout. Five requests of the next size then still fit into it.
const PROMPT_DIVISOR: u32 = 32;
const LATE_DIVISOR: u32 = 4;
/// How long sizes stay down after a lost connection. It grows with each one.
const FIRST_CAUTION: Duration = Duration::from_secs(10);
const LONGEST_CAUTION: Duration = Duration::from_secs(600);
/// After a batch that may be written had to be split, which leaves its result unknown.
const CAUTION_AFTER_SPLIT: Duration = Duration::from_secs(3600);

pub(super) struct Capacity {
    /// What should arrive well within the request timeout.
    in_time: usize,
    /// The largest request that has had a reply.
    answered: usize,
    ceiling: Option<Ceiling>,
    caution: Duration,
    /// The size of the last request that set a ceiling.
    lost: usize,
}

#[derive(Clone, Copy)]
struct Ceiling {
    bytes: usize,
    until: Instant,
}

impl Default for Capacity {
    fn default() -> Self {
        let in_time = GROWTH * SMALL_BATCH;
        Self { in_time, answered: SMALL_BATCH, ceiling: None, caution: FIRST_CAUTION, lost: 0 }
    }
}

impl Capacity {
    pub(super) fn batch_limit(&self) -> usize {
        self.in_time.min(self.ceiling())
    }

    /// Small batches of many partitions fill requests of 1 MB in any client.
    pub(super) fn request_limit(&self) -> usize {
        self.in_time.max(LARGE_BATCH).min(self.ceiling())
    }

    /// Whether connections keep being lost on requests of this size.
    pub(super) fn is_hopeless(&self, bytes: usize) -> bool {
        bytes > self.ceiling() && self.caution == LONGEST_CAUTION
    }

    pub(super) fn keep_ceiling(&mut self, now: Instant) {
        self.ceiling.iter_mut().for_each(|ceiling| ceiling.until = now + CAUTION_AFTER_SPLIT);
    }

    pub(super) fn handle_answered(
        &mut self,
        now: Instant,
        bytes: usize,
        took: Duration,
        timeout: Duration,
    ) {
        self.ceiling.take_if(|it| bytes > it.bytes.max(self.answered) || it.until <= now);
        if bytes >= self.lost {
            self.caution = FIRST_CAUTION;
        }
        self.answered = self.answered.max(bytes);
        if took < timeout / PROMPT_DIVISOR {
            self.in_time = self.in_time.max(bytes.saturating_mul(GROWTH));
        }
        self.slow_down_if_late(bytes, took, timeout);
    }

    /// For the oldest request of a connection that is lost.
    pub(super) fn handle_lost(
        &mut self,
        now: Instant,
        bytes: usize,
        took: Duration,
        timeout: Duration,
    ) {
        self.slow_down_if_late(bytes, took, timeout);
        if bytes > self.answered {
            let until = self.ceiling.map_or(now, |it| it.until).max(now + self.caution);
            self.ceiling = Some(Ceiling { bytes: (bytes / 2).max(self.answered), until });
            self.caution = (self.caution * 4).min(LONGEST_CAUTION);
            self.lost = bytes;
        }
    }

    fn slow_down_if_late(&mut self, bytes: usize, took: Duration, timeout: Duration) {
        if took > timeout / LATE_DIVISOR {
            self.in_time = (self.in_time.min(bytes) / 2).max(SMALL_BATCH);
        }
    }

    fn ceiling(&self) -> usize {
        self.ceiling.map_or(usize::MAX, |ceiling| ceiling.bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(32);

    #[test]
    fn sizes_grow_while_replies_are_prompt_and_shrink_when_they_are_late() {
        let (mut capacity, now) = (Capacity::default(), Instant::now());
        let limits = [0, 0, 2, 9, 9, 0].map(|secs| {
            let bytes = capacity.batch_limit();
            capacity.handle_answered(now, bytes, Duration::from_secs(secs), TIMEOUT);
            capacity.batch_limit() >> 10
        });
        assert_eq!(limits, [256, 1024, 1024, 512, 256, 1024]);
    }

    #[test]
    fn only_the_loss_of_a_size_that_was_never_answered_sets_a_ceiling_and_that_ends() {
        let (mut capacity, now, took) = (Capacity::default(), Instant::now(), Duration::ZERO);
        capacity.handle_answered(now, 900_000, took, TIMEOUT);
        capacity.handle_lost(now, 900_000, took, TIMEOUT);
        assert_eq!(capacity.request_limit(), 3_600_000);
        capacity.handle_lost(now, 3_000_000, took, TIMEOUT);
        capacity.handle_answered(now, 1_500_000, took, TIMEOUT);
        assert_eq!(capacity.request_limit(), 1_500_000);
        capacity.handle_answered(now + FIRST_CAUTION, 1000, took, TIMEOUT);
        assert_eq!(capacity.request_limit(), 6_000_000);
    }

    #[test]
    fn an_answer_at_the_size_that_was_lost_shows_that_size_was_not_the_cause() {
        let (mut capacity, now, took) = (Capacity::default(), Instant::now(), Duration::ZERO);
        (0..3).for_each(|_| capacity.handle_lost(now, 60_000, took, TIMEOUT));
        assert!(capacity.is_hopeless(60_000));
        capacity.handle_answered(now, 60_000, took, TIMEOUT);
        capacity.handle_lost(now, 200_000, took, TIMEOUT);
        assert!(!capacity.is_hopeless(200_000));
    }

    #[test]
    fn a_ceiling_that_cost_a_split_lasts_an_hour() {
        let (mut capacity, now, took) = (Capacity::default(), Instant::now(), Duration::ZERO);
        capacity.handle_lost(now, 60_000, took, TIMEOUT);
        capacity.keep_ceiling(now);
        capacity.handle_lost(now, 40_000, took, TIMEOUT);
        let limits = [LONGEST_CAUTION, CAUTION_AFTER_SPLIT].map(|later| {
            capacity.handle_answered(now + later, 1000, took, TIMEOUT);
            capacity.batch_limit()
        });
        assert_eq!(limits, [20_000, GROWTH * SMALL_BATCH]);
    }
}
