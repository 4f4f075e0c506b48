//! How far one partition has been processed, when its records may finish in any order.

use std::collections::VecDeque;
use std::sync::Arc;

use super::tally::Tally;
use crate::base::buffers::release_if_drained;
use crate::fetch::position::FetchPosition;

#[derive(Default)]
pub(super) struct Progress {
    /// Everything before this is processed.
    finished: Option<FetchPosition>,
    /// What was handed out after that. The first is open, and no two finished ones are adjacent.
    spans: VecDeque<Span>,
    records: usize,
    last_serial: u64,
    /// The serial number of the latest poll's span.
    latest_polled: u64,
    /// The poll's span during which the application sought. Its unfinished records do not come
    /// again, since that would undo the seek.
    sought_past: u64,
}

struct Span {
    serial: u64,
    end: FetchPosition,
    records: usize,
    state: State,
}

enum State {
    /// In a `Records`, which finishes as a whole, less what it has given back.
    Polled,
    Streamed(Arc<Tally>),
    Finished,
}

impl Progress {
    /// Where the group may resume without losing a record.
    pub(super) fn processed(&self) -> Option<FetchPosition> {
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
    pub(super) fn hand_out(
        &mut self,
        end: FetchPosition,
        records: usize,
        tally: Option<Arc<Tally>>,
    ) -> u64 {
        if tally.is_none() {
            self.latest_polled = self.last_serial + 1;
        }
        self.push(end, records, tally.map_or(State::Polled, State::Streamed))
    }

    /// Returns how many records that has finished.
    pub(super) fn finish(&mut self, serial: u64) -> usize {
        let Some(mut at) = self.find(serial) else { return 0 };
        if matches!(&self.spans[at].state, State::Streamed(tally) if !tally.is_complete()) {
            return 0;
        }
        let records = self.spans[at].records;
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
        records
    }

    /// Ends an open span at `from`, after its first `kept` records, and forgets all later spans.
    /// Returns how many records are to be read again, or `None` if the span owes none.
    pub(super) fn take_back(
        &mut self,
        serial: u64,
        from: FetchPosition,
        kept: usize,
    ) -> Option<usize> {
        let at = self.find(serial).filter(|_| serial != self.sought_past)?;
        let span = &mut self.spans[at];
        if matches!(span.state, State::Finished) || span.end.offset <= from.offset {
            return None;
        }
        if let State::Streamed(tally) = &span.state {
            tally.void_from(kept as u32);
        }
        let before = self.records;
        self.records -= span.records - kept;
        (span.end, span.records) = (from, kept);
        while self.spans.len() > at + 1 {
            self.forget_last();
        }
        Some(before - self.records)
    }

    /// The application has sought while it may hold the latest poll's records. Earlier ones are in
    /// other hands, and are still owed.
    pub(super) fn seek_past(&mut self) {
        self.sought_past = self.latest_polled;
    }

    /// Moves on over offsets that hold nothing to process.
    pub(super) fn skip_to(&mut self, position: FetchPosition) {
        match self.spans.back_mut() {
            None => self.finished = Some(position),
            Some(Span { state: State::Finished, end, .. }) => *end = position,
            Some(_) => drop(self.push(position, 0, State::Finished)),
        }
    }

    /// Goes on from `position`, in either direction, once all that is open has finished.
    pub(super) fn move_to(&mut self, position: FetchPosition) {
        self.finished = self.finished.map(|finished| finished.earlier(position));
        self.spans.iter_mut().for_each(|span| span.end = span.end.earlier(position));
        self.skip_to(position);
    }

    /// Stops waiting for the records from `offset` on, which are going to be read again.
    pub(super) fn forget_from(&mut self, offset: i64) {
        while let Some(span) = self.spans.back().filter(|span| span.end.offset > offset) {
            let before = self.spans.len().checked_sub(2).map(|at| self.spans[at].end);
            if before.or(self.finished).is_some_and(|start| start.offset < offset) {
                // Its records before that offset may still fail.
                if let State::Streamed(tally) = &span.state {
                    tally.void_from_offset(offset);
                }
                break;
            }
            self.forget_last();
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

    fn find(&self, serial: u64) -> Option<usize> {
        self.spans.binary_search_by_key(&serial, |span| span.serial).ok()
    }

    fn forget_last(&mut self) {
        let Some(span) = self.spans.pop_back() else { return };
        self.records -= span.records;
        if let State::Streamed(tally) = span.state {
            tally.void();
        }
    }

    fn push(&mut self, end: FetchPosition, records: usize, state: State) -> u64 {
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
        progress.processed().map(|position| position.offset)
    }

    proptest! {
        #[test]
        fn only_the_finished_prefix_is_processed(
            order in Just((0..20_usize).collect::<Vec<_>>()).prop_shuffle()
        ) {
            let mut progress = Progress::default();
            progress.move_to(FetchPosition::at(0));
            let serials: Vec<_> =
                (1..=20).map(|n| progress.hand_out(FetchPosition::at(n * 10), 10, None)).collect();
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
        progress.hand_out(FetchPosition::at(1), 1, None);
        for end in 2..1000 {
            let serial = progress.hand_out(FetchPosition::at(end * 2), 1, None);
            progress.skip_to(FetchPosition::at(end * 2 + 1));
            progress.finish(serial);
        }
        assert_eq!((progress.spans.len(), processed(&progress)), (2, None));
    }

    #[test]
    fn what_is_taken_back_undoes_later_spans_unless_a_seek_has_passed_it() {
        let mut progress = Progress::default();
        progress.move_to(FetchPosition::at(0));
        let [first, second] =
            [10, 20].map(|end| progress.hand_out(FetchPosition::at(end), 10, None));
        progress.finish(second);
        assert_eq!(progress.take_back(first, FetchPosition::at(4), 4), Some(16));
        assert_eq!((progress.finish(first), progress.finish(second)), (4, 0));
        assert_eq!((processed(&progress), progress.window()), (Some(4), 0));

        let third = progress.hand_out(FetchPosition::at(20), 16, None);
        progress.seek_past();
        assert_eq!(progress.take_back(third, FetchPosition::at(4), 0), None);
    }

    #[test]
    fn a_move_forward_waits_for_open_records_and_a_move_back_does_not() {
        let mut progress = Progress::default();
        progress.move_to(FetchPosition::at(5));
        let serial = progress.hand_out(FetchPosition::at(10), 5, None);
        progress.move_to(FetchPosition::at(50));
        assert_eq!(processed(&progress), Some(5));
        progress.move_to(FetchPosition::at(2));
        assert_eq!(processed(&progress), Some(2));
        progress.finish(serial);
        assert_eq!(processed(&progress), Some(2));
    }
}
