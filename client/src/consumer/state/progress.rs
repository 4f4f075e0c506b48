//! How far one partition has been processed, when its records may finish in any order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::position::Mark;
use super::tally::Tally;
use crate::buffers::release_if_drained;

#[derive(Default)]
pub(super) struct Progress {
    /// Everything before this is processed.
    finished: Option<Mark>,
    /// What was handed out after that. The first is open, and no two finished ones are adjacent.
    spans: VecDeque<Span>,
    records: usize,
    last_serial: u64,
}

struct Span {
    serial: u64,
    end: Mark,
    records: usize,
    state: State,
}

enum State {
    /// In a `Records`, which finishes as a whole.
    Polled,
    Streamed(Arc<Tally>),
    Finished,
}

impl Progress {
    /// Where the group may resume without losing a record.
    pub(super) fn processed(&self) -> Option<Mark> {
        let partly = self.spans.front().and_then(|span| match &span.state {
            State::Streamed(tally) => Some(tally.processed()?.earlier(span.end)),
            _ => None,
        });
        partly.or(self.finished)
    }

    /// How many records are unfinished, or wait behind one that is.
    pub(super) fn window(&self) -> usize {
        self.records
    }

    /// Returns the serial number with which to [`finish`](Self::finish) them.
    pub(super) fn hand_out(&mut self, end: Mark, records: usize, tally: Option<Arc<Tally>>) -> u64 {
        self.push(end, records, tally.map_or(State::Polled, State::Streamed))
    }

    pub(super) fn finish(&mut self, serial: u64) {
        let Ok(mut at) = self.spans.binary_search_by_key(&serial, |span| span.serial) else {
            return;
        };
        if matches!(&self.spans[at].state, State::Streamed(tally) if !tally.is_complete()) {
            return;
        }
        self.spans[at].state = State::Finished;
        self.merge_into_next(at);
        if at > 0 && self.merge_into_next(at - 1) {
            at -= 1;
        }
        if at == 0
            && let Some(span) = self.spans.pop_front()
        {
            self.finished = Some(span.end);
            self.records -= span.records;
            release_if_drained(&mut self.spans);
        }
    }

    /// Moves on over offsets that hold nothing to process.
    pub(super) fn skip_to(&mut self, mark: Mark) {
        match self.spans.back_mut() {
            None => self.finished = Some(mark),
            Some(Span { state: State::Finished, end, .. }) => *end = mark,
            Some(_) => drop(self.push(mark, 0, State::Finished)),
        }
    }

    /// Goes on from `mark`, in either direction, once all that is open has finished.
    pub(super) fn move_to(&mut self, mark: Mark) {
        self.finished = self.finished.map(|finished| finished.earlier(mark));
        self.spans.iter_mut().for_each(|span| span.end = span.end.earlier(mark));
        self.skip_to(mark);
    }

    /// Stops waiting for the records from `offset` on, which are going to be read again.
    pub(super) fn forget_from(&mut self, offset: i64) {
        while self.spans.back().is_some_and(|span| span.end.offset > offset) {
            let Some(span) = self.spans.pop_back() else { break };
            self.records -= span.records;
            if let State::Streamed(tally) = span.state {
                tally.void();
            }
        }
        self.tallies().for_each(Tally::cut);
        let streamed = self.spans.iter().filter(|span| matches!(span.state, State::Streamed(_)));
        for serial in streamed.map(|span| span.serial).collect::<Vec<_>>() {
            self.finish(serial);
        }
    }

    /// Forgets all, even what was processed.
    pub(super) fn clear(&mut self) {
        self.forget_from(i64::MIN);
        self.finished = None;
    }

    pub(super) fn tallies(&self) -> impl Iterator<Item = &Tally> {
        self.spans.iter().filter_map(|span| match &span.state {
            State::Streamed(tally) => Some(&**tally),
            _ => None,
        })
    }

    fn push(&mut self, end: Mark, records: usize, state: State) -> u64 {
        self.last_serial += 1;
        self.records += records;
        self.spans.push_back(Span { serial: self.last_serial, end, records, state });
        self.last_serial
    }

    fn merge_into_next(&mut self, at: usize) -> bool {
        let is_finished =
            |at| matches!(self.spans.get(at), Some(Span { state: State::Finished, .. }));
        let merges = is_finished(at) && is_finished(at + 1);
        if merges && let Some(span) = self.spans.remove(at) {
            self.spans[at].records += span.records;
        }
        merges
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.tallies().for_each(Tally::void);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn processed(progress: &Progress) -> Option<i64> {
        progress.processed().map(|mark| mark.offset)
    }

    proptest! {
        #[test]
        fn only_the_finished_prefix_is_processed(
            order in Just((0..20_usize).collect::<Vec<_>>()).prop_shuffle()
        ) {
            let mut progress = Progress::default();
            progress.move_to(Mark::at(0));
            let serials: Vec<_> =
                (1..=20).map(|n| progress.hand_out(Mark::at(n * 10), 10, None)).collect();
            let mut done = [false; 20];
            for index in order {
                progress.finish(serials[index]);
                done[index] = true;
                let prefix = done.iter().take_while(|&&done| done).count();
                prop_assert_eq!(processed(&progress), Some(prefix as i64 * 10));
                prop_assert_eq!(progress.window(), (20 - prefix) * 10);
            }
        }
    }

    #[test]
    fn what_waits_behind_an_unfinished_span_takes_no_more_room() {
        let mut progress = Progress::default();
        progress.hand_out(Mark::at(1), 1, None);
        for end in 2..1000 {
            let serial = progress.hand_out(Mark::at(end * 2), 1, None);
            progress.skip_to(Mark::at(end * 2 + 1));
            progress.finish(serial);
        }
        assert_eq!((progress.spans.len(), processed(&progress)), (2, None));
    }

    #[test]
    fn a_move_forward_waits_for_open_records_and_a_move_back_does_not() {
        let mut progress = Progress::default();
        progress.move_to(Mark::at(5));
        let serial = progress.hand_out(Mark::at(10), 5, None);
        progress.move_to(Mark::at(50));
        assert_eq!(processed(&progress), Some(5));
        progress.move_to(Mark::at(2));
        assert_eq!(processed(&progress), Some(2));
        progress.finish(serial);
        assert_eq!(processed(&progress), Some(2));
    }
}
