//! Failed batches, kept so that a flush can report those that nobody awaited.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use super::delivery::Outcome;
use crate::error::{Error, Result};

/// Beyond this many, the oldest entries are folded into one.
const MAX_ENTRIES: usize = 256;

/// How far into the log a handle has reported.
pub(super) type Mark = u64;

#[derive(Default)]
pub(super) struct FailureLog(Mutex<Log>);

#[derive(Default)]
struct Log {
    entries: VecDeque<Entry>,
    last: Mark,
    /// The furthest that any handle has reported.
    reported: Mark,
}

struct Entry {
    mark: Mark,
    records: u64,
    error: Error,
    /// Tells how many of the records a caller has awaited since. Folded entries have none.
    outcome: Option<Arc<Outcome>>,
}

impl FailureLog {
    /// Returns how many of the batch's records failed.
    pub(super) fn note(&self, outcome: Arc<Outcome>) -> u32 {
        let Some((records, error)) = outcome.failure() else { return 0 };
        let mut log = self.0.lock();
        log.last += 1;
        let entry =
            Entry { mark: log.last, records: records.into(), error, outcome: Some(outcome) };
        log.entries.push_back(entry);
        if log.entries.len() > MAX_ENTRIES {
            log.entries.retain(|entry| entry.unseen() > 0);
            let surplus = log.entries.len().saturating_sub(MAX_ENTRIES / 2);
            if let Some(folded) = log.entries.drain(..surplus).reduce(Entry::fold) {
                log.entries.push_front(folded);
            }
        }
        records
    }

    /// Where a new handle starts: it reports what no handle has reported yet.
    pub(super) fn first_mark(&self) -> Mark {
        self.0.lock().reported
    }

    /// Reports the unawaited failures after `mark`, and moves it past them.
    pub(super) fn report(&self, mark: &Mutex<Mark>) -> Result<()> {
        let mut log = self.0.lock();
        log.reported = log.last;
        let since = std::mem::replace(&mut *mark.lock(), log.last);
        let unseen = log.entries.iter().filter(|entry| entry.mark > since && entry.unseen() > 0);
        let Some(all) = unseen.map(Entry::frozen).reduce(Entry::fold) else { return Ok(()) };
        Err(all.error.context(match all.records {
            1 => "a record failed".to_owned(),
            count => format!("{count} records failed, the first of them with"),
        }))
    }
}

impl Entry {
    fn unseen(&self) -> u64 {
        let seen = self.outcome.as_ref().map_or(0, |outcome| outcome.failures_seen());
        self.records.saturating_sub(seen.into())
    }

    fn frozen(&self) -> Self {
        Self { mark: self.mark, records: self.unseen(), error: self.error.clone(), outcome: None }
    }

    fn fold(self, later: Self) -> Self {
        let records = self.unseen() + later.unseen();
        let doubt = self.error.may_be_written() || later.error.may_be_written();
        Self { mark: later.mark, records, error: self.error.with_doubt(doubt), outcome: None }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::super::callbacks::Callbacks;
    use super::super::delivery::Delivery;
    use super::super::state::Piece;
    use super::*;
    use crate::runtime::Runtime;

    fn failed(records: u32, doubt: bool) -> Arc<Outcome> {
        let runtime = Runtime::new(Some(tokio::runtime::Handle::current()), 0).unwrap();
        let outcome = Outcome::new(("t", 0).into(), Callbacks::new(runtime));
        outcome.set_records(records);
        let result = Err(Error::timeout("late", None).with_doubt(doubt));
        outcome.settle([Piece { first: 0, result }].into(), None);
        Arc::new(outcome)
    }

    #[tokio::test]
    async fn each_handle_hears_of_a_failure_once() {
        let log = FailureLog::default();
        let (a, b) = (Mutex::new(log.first_mark()), Mutex::new(log.first_mark()));
        log.note(failed(2, false));
        assert!(log.report(&a).is_err());
        assert!(log.report(&a).is_ok());
        assert!(log.report(&b).is_err());
        assert!(log.report(&Mutex::new(log.first_mark())).is_ok());
    }

    #[tokio::test]
    async fn an_awaited_failure_is_not_reported_again() {
        let (log, outcome) = (FailureLog::default(), failed(2, false));
        log.note(outcome.clone());
        let mut first = Delivery::new(outcome.clone(), 0, 0);
        for _ in 0..2 {
            assert!((&mut first).now_or_never().unwrap().is_err());
        }
        assert!(log.report(&Mutex::new(0)).unwrap_err().to_string().starts_with("a record"));
        assert!(Delivery::new(outcome, 1, 0).await.is_err());
        assert!(log.report(&Mutex::new(0)).is_ok());
    }

    #[tokio::test]
    async fn a_long_outage_keeps_its_count_and_its_doubt_in_bounded_memory() {
        let log = FailureLog::default();
        (0..10_000).for_each(|n| assert_eq!(log.note(failed(3, n == 77)), 3));
        assert!(log.0.lock().entries.len() <= MAX_ENTRIES);
        let error = log.report(&Mutex::new(0)).unwrap_err();
        assert!(error.to_string().starts_with("30000 records") && error.may_be_written());
    }
}
