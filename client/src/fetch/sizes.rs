//! How much to ask of one broker, and of one partition, at a time.

use std::time::Duration;

use ottla_codec::RawBatch;

const LEAST: usize = 2 << 20;
/// A broker looks at every partition for each fetch, so more of them call for fewer fetches.
const PER_PARTITION: (usize, Duration) = (8 << 10, Duration::from_micros(20));
/// The default budget has room to fetch this much while the reply before is being read.
const MOST_FOR_PARTITIONS: usize = 16 << 20;
const SLOW: Duration = Duration::from_millis(8);
const QUICK: Duration = Duration::from_millis(4);
/// One slow reply may only mean a busy machine.
const SLOW_IN_A_ROW: u8 = 2;

/// Small replies stay in the processor's cache and reuse the same few buffers. Large ones keep a
/// long round trip busy. So a fetch starts small, and grows while full replies are slow to come.
#[derive(Default)]
pub(crate) struct ReplySize {
    doublings: u32,
    slow: u8,
}

impl ReplySize {
    pub(crate) fn bytes(&self, partitions: usize) -> usize {
        let for_partitions = (partitions * PER_PARTITION.0).min(MOST_FOR_PARTITIONS);
        (LEAST << self.doublings).max(for_partitions)
    }

    pub(crate) fn note_reply(&mut self, partitions: usize, bytes: usize, took: Duration) {
        if bytes <= self.bytes(partitions) / 2 {
            return;
        }
        let took = took.saturating_sub(PER_PARTITION.1 * partitions as u32);
        self.slow = if took >= SLOW { self.slow + 1 } else { 0 };
        if self.slow == SLOW_IN_A_ROW {
            (self.doublings, self.slow) = ((self.doublings + 1).min(9), 0);
        } else if took < QUICK {
            self.doublings = self.doublings.saturating_sub(1);
        }
    }
}

/// A byte limit near `limit` that should end just after a whole batch, and that covers at least one.
///
/// A broker sends the start of the batch that a limit cuts, and those bytes are downloaded twice.
/// Only enough of it to tell its length is wanted. `next` is the length of the first batch, as the
/// last reply told it, and `usual` is a guess at the others', or 0.
pub(crate) fn in_whole_batches(limit: usize, next: usize, usual: usize) -> usize {
    match limit.saturating_sub(next).checked_div(usual) {
        // After four whole batches the loss is under a quarter, and replies of one size reuse their
        // buffers best.
        None | Some(3..) => limit.max(next + RawBatch::LENGTH_PREFIX),
        Some(0) => next + RawBatch::LENGTH_PREFIX,
        // With some slack, so that a batch which is a little longer than the guess is not cut.
        Some(more) => next + more * usual + (usual / 8).max(RawBatch::LENGTH_PREFIX),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_ends_where_the_next_batch_has_told_its_length() {
        assert_eq!(in_whole_batches(1000, 100, 0), 1000);
        assert_eq!(in_whole_batches(1000, 240, 240), 1000);
        assert_eq!(in_whole_batches(1000, 600, 600), 612);
        assert_eq!(in_whole_batches(1100, 150, 400), 1000);
        assert_eq!(in_whole_batches(1000, 5000, 400), 5012);
    }

    #[test]
    fn it_grows_only_on_full_replies_that_stay_slow_and_shrinks_on_quick_ones() {
        let mut size = ReplySize::default();
        let mut after = |replies: &[(usize, u64)]| {
            for &(mebibytes, millis) in replies {
                size.note_reply(1, mebibytes << 20, Duration::from_millis(millis));
            }
            size.bytes(1) >> 20
        };
        assert_eq!(after(&[(1, 500), (1, 500), (2, 20), (2, 1)]), 2);
        assert_eq!(after(&[(2, 20), (2, 20), (4, 20), (4, 20)]), 8);
        assert_eq!(after(&[(8, 6), (1, 1)]), 8);
        assert_eq!(after(&[(8, 3), (4, 2), (2, 1)]), 2);
    }

    #[test]
    fn many_partitions_and_a_long_round_trip_do_not_multiply() {
        let size = ReplySize { doublings: 2, slow: 0 };
        assert_eq!([1, 1024, 1536, 100_000].map(|it| size.bytes(it) >> 20), [8, 8, 12, 16]);
    }
}
