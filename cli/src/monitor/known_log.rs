//! What probes have shown of one partition's log. It serves every group that reads the partition.

use std::collections::BTreeMap;
use std::ops::Range;

use ottla::TopicPartition;

/// Neighbours whose timestamps are this close are remembered as one run.
const RESOLUTION_MILLIS: u64 = 10;

pub(super) type KnownLogs = BTreeMap<TopicPartition, KnownLog>;

/// What a `read_committed` consumer would get next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Next {
    /// With its timestamp.
    Record(Option<i64>),
    Nothing,
    /// Nothing is readable before this offset, and a transaction holds back the rest.
    OpenTransaction(i64),
    /// Nothing is readable before this offset, and the rest has not been fetched.
    Unknown(i64),
}

#[derive(Default)]
pub(super) struct KnownLog {
    /// In order, with gaps where nothing is known.
    runs: Vec<Run>,
    /// The offsets that an open transaction held back at the latest fetch.
    held_back: Range<i64>,
    /// Offsets before which every timestamp is earlier than a time, with that time.
    cutoffs: Vec<(i64, i64)>,
    /// Where the groups are, in order, and how many runs to keep from each.
    positions: Vec<i64>,
    depth: usize,
    end: i64,
}

#[derive(Clone, Debug)]
struct Run {
    offsets: Range<i64>,
    content: Content,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Content {
    /// Markers, aborted records, or what compaction has removed.
    Unreadable,
    Records(Option<i64>),
}

impl KnownLog {
    pub(super) fn next(&self, mut offset: i64, end: i64) -> Next {
        for run in self.runs_from(offset) {
            match run.content {
                _ if run.offsets.start > offset => break,
                Content::Records(timestamp) => return Next::Record(timestamp),
                Content::Unreadable => offset = run.offsets.end,
            }
        }
        match offset {
            _ if offset >= end => Next::Nothing,
            _ if self.held_back.contains(&offset) => Next::OpenTransaction(offset),
            _ => Next::Unknown(offset),
        }
    }

    /// Whether a readable record has been seen at `offset` or later.
    pub(super) fn has_record_from(&self, offset: i64) -> bool {
        self.runs_from(offset).any(|run| run.content != Content::Unreadable)
    }

    /// A time by which the oldest record from `offset` on had been written.
    pub(super) fn written_by(&self, offset: i64) -> Option<i64> {
        let later_record = self.runs_from(offset).find_map(|run| match run.content {
            Content::Records(timestamp) => timestamp,
            Content::Unreadable => None,
        });
        let Next::Unknown(offset) = self.next(offset, i64::MAX) else { return later_record };
        // One offset alone may well be a marker.
        let cutoffs = self.cutoffs.iter().filter(|it| offset < it.0.saturating_sub(1));
        cutoffs.map(|it| it.1).chain(later_record).min()
    }

    /// Whether the log at `offset` is known to be older than `time`, readable or not.
    pub(super) fn is_older(&self, offset: i64, time: i64) -> bool {
        self.cutoffs.iter().any(|it| offset < it.0 && it.1 <= time)
    }

    /// Starts a cycle, and forgets what no group has use for.
    pub(super) fn follow(&mut self, mut positions: Vec<i64>, end: i64, depth: usize) {
        // A log that shrank was truncated or made anew.
        if end < self.end {
            *self = Self::default();
        }
        positions.sort_unstable();
        positions.dedup();
        // A group that has passed the transaction's start has most likely seen it end.
        self.held_back.end = self.held_back.end.min(self.held_back.start.saturating_add(1));
        // For each position, the earliest cutoff that it is before.
        let cutoffs = positions.iter().filter_map(|position| {
            self.cutoffs.iter().filter(|it| *position < it.0).min_by_key(|it| it.1).copied()
        });
        self.cutoffs = cutoffs.collect();
        self.cutoffs.dedup();
        (self.positions, self.end, self.depth) = (positions, end, depth);
        self.prune();
    }

    /// `records` are the readable ones among `offsets`, in order, each with its timestamp.
    pub(super) fn learn(
        &mut self,
        offsets: Range<i64>,
        records: impl Iterator<Item = (i64, Option<i64>)>,
    ) {
        let old = std::mem::take(&mut self.runs);
        for run in &old {
            self.push(run.offsets.start..run.offsets.end.min(offsets.start), run.content);
        }
        let mut next = offsets.start;
        for (offset, timestamp) in records {
            self.push(next..offset, Content::Unreadable);
            next = offset.saturating_add(1);
            self.push(offset..next, Content::Records(timestamp));
        }
        self.push(next..offsets.end, Content::Unreadable);
        for run in &old {
            self.push(run.offsets.start.max(offsets.end)..run.offsets.end, run.content);
        }
        self.prune();
    }

    pub(super) fn learn_open_transaction(&mut self, start: Option<i64>) {
        self.held_back = start.map_or(0..0, |start| start..i64::MAX);
    }

    /// Every timestamp before `offset` is earlier than `time`.
    pub(super) fn learn_cutoff(&mut self, offset: i64, time: i64) {
        self.cutoffs.push((offset, time));
    }

    fn runs_from(&self, offset: i64) -> impl Iterator<Item = &Run> {
        self.runs[self.runs.partition_point(|run| run.offsets.end <= offset)..].iter()
    }

    fn push(&mut self, offsets: Range<i64>, content: Content) {
        let is_alike = |other| match (content, other) {
            (Content::Records(Some(a)), Content::Records(Some(b))) => {
                a.abs_diff(b) < RESOLUTION_MILLIS
            }
            _ => content == other,
        };
        match self.runs.last_mut() {
            _ if offsets.is_empty() => {}
            Some(last) if last.offsets.end == offsets.start && is_alike(last.content) => {
                last.offsets.end = offsets.end;
            }
            _ => self.runs.push(Run { offsets, content }),
        }
    }

    fn prune(&mut self) {
        let (mut positions, mut room) = (self.positions.iter().peekable(), 0);
        self.runs.retain(|run| {
            while positions.next_if(|position| **position < run.offsets.end).is_some() {
                room = self.depth;
            }
            room.checked_sub(1).map(|left| room = left).is_some()
        });
        self.runs.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn followed(positions: &[i64]) -> KnownLog {
        let mut log = KnownLog::default();
        log.follow(positions.to_vec(), 100, 4);
        log
    }

    /// Each record was written at its offset, in seconds.
    fn records(offsets: Range<i64>) -> impl Iterator<Item = (i64, Option<i64>)> {
        offsets.map(|offset| (offset, Some(offset * 1000)))
    }

    #[test]
    fn one_batch_answers_for_the_groups_in_it_and_bounds_those_behind() {
        let mut log = followed(&[3, 12, 18, 20]);
        log.learn(10..20, records(10..20));
        assert_eq!(log.next(12, 100), Next::Record(Some(12_000)));
        assert_eq!(log.next(18, 100), Next::Record(Some(18_000)));
        assert_eq!((log.next(3, 100), log.written_by(3)), (Next::Unknown(3), Some(10_000)));
        assert_eq!((log.has_record_from(3), log.has_record_from(20)), (true, false));
    }

    #[test]
    fn aborted_records_are_passed_once_however_many_fetches_they_take() {
        let mut log = followed(&[0]);
        (0..10).for_each(|it| log.learn(it * 10..it * 10 + 10, records(0..0)));
        assert_eq!((log.next(0, 100), log.runs.len()), (Next::Nothing, 1));
        assert_eq!(log.next(0, 102), Next::Unknown(100));
        log.learn(100..102, records(101..102));
        assert_eq!(log.next(0, 102), Next::Record(Some(101_000)));
    }

    #[test]
    fn a_later_fetch_wins_where_two_overlap() {
        let mut log = followed(&[0, 2, 4]);
        log.learn(0..6, records(0..6));
        log.learn(2..4, records(0..0));
        let next = [1, 2, 5].map(|offset| log.next(offset, 100));
        assert_eq!(next, [1000, 4000, 5000].map(|it| Next::Record(Some(it))));
    }

    #[test]
    fn an_open_transaction_of_an_earlier_cycle_excuses_only_a_group_at_its_start() {
        let mut log = followed(&[5, 9]);
        log.learn_open_transaction(Some(5));
        assert_eq!(log.next(9, 100), Next::OpenTransaction(9));
        log.follow(vec![5, 9], 100, 4);
        assert_eq!(
            [5, 9].map(|it| log.next(it, 100)),
            [Next::OpenTransaction(5), Next::Unknown(9)]
        );
    }

    #[test]
    fn a_cutoff_bounds_the_age_of_more_than_a_lone_marker() {
        let mut log = followed(&[10, 49, 50]);
        log.learn_cutoff(50, 7000);
        assert_eq!([10, 49, 50].map(|it| log.written_by(it)), [Some(7000), None, None]);
        log.learn(10..49, records(0..0));
        assert_eq!(log.written_by(10), None);
    }

    #[test]
    fn what_the_groups_have_passed_or_the_log_has_lost_is_forgotten() {
        let mut log = followed(&[0, 50]);
        log.learn(0..100, records(0..100));
        log.learn_cutoff(40, 40_000);
        assert_eq!(log.runs.len(), 8);
        log.follow(vec![52], 100, 4);
        assert_eq!((log.runs.len(), log.cutoffs.len()), (2, 0));
        log.follow(vec![52], 60, 4);
        assert_eq!(log.next(52, 60), Next::Unknown(52));
    }
}
