//! Failed batches, kept so that a flush can report those that nobody awaited.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use super::error_log::ErrorLog;
use crate::base::error::{Error, Result};

/// Beyond this many, the oldest entries are folded into one.
const MAX_ENTRIES: usize = 256;

/// How far into the log a handle has reported.
pub(crate) type Mark = u64;

pub(crate) struct FailureLog {
    log: Mutex<Log>,
    /// `None` for transactions, whose commit answers for their records.
    errors: Option<Arc<ErrorLog>>,
}

/// A batch's failed records. It is dropped with the batch's last `Delivery`, and then logs those
/// that nobody saw. That way, dropping a delivery has no work of its own to do.
pub(crate) struct Failure {
    /// Those that were not logged when they failed.
    records: u32,
    seen: Arc<AtomicU32>,
    error: Error,
    errors: Option<Arc<ErrorLog>>,
}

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
    /// How many of the records a caller has awaited since. Folded entries have none.
    seen: Option<Arc<AtomicU32>>,
}

impl FailureLog {
    pub(crate) fn new(errors: Option<Arc<ErrorLog>>) -> Self {
        Self { log: Mutex::default(), errors }
    }

    /// Takes in the failed `records` of a batch that has at most `deliveries` left.
    pub(crate) fn note(&self, records: u32, error: Error, deliveries: usize) -> Failure {
        let held = records.min(deliveries.try_into().unwrap_or(u32::MAX));
        if let Some(errors) = &self.errors {
            errors.note(records - held, &error);
        }
        let (seen, errors) = (Arc::<AtomicU32>::default(), self.errors.clone());
        let failure = Failure { records: held, seen: seen.clone(), error: error.clone(), errors };
        let mut log = self.log.lock();
        log.last += 1;
        let entry = Entry { mark: log.last, records: records.into(), error, seen: Some(seen) };
        log.entries.push_back(entry);
        if log.entries.len() > MAX_ENTRIES {
            log.entries.retain(|entry| entry.unseen() > 0);
            let surplus = log.entries.len().saturating_sub(MAX_ENTRIES / 2);
            if let Some(folded) = log.entries.drain(..surplus).reduce(Entry::fold) {
                log.entries.push_front(folded);
            }
        }
        failure
    }

    /// Logs the failures that are being held back to spare the log.
    pub(crate) fn flush_errors(&self) {
        self.errors.iter().for_each(|errors| errors.flush());
    }

    /// The failed records that nobody has awaited and no flush has reported, and their first error.
    pub(crate) fn unreported(&self) -> Option<(u64, Error)> {
        let log = self.log.lock();
        log.unseen_after(log.reported).map(|all| (all.records, all.error))
    }

    /// Where a new handle starts: it reports what no handle has reported yet.
    pub(crate) fn first_mark(&self) -> Mark {
        self.log.lock().reported
    }

    /// Reports the unawaited failures after `mark`, and moves it past them.
    pub(crate) fn report(&self, mark: &Mutex<Mark>) -> Result<()> {
        let mut log = self.log.lock();
        log.reported = log.last;
        let since = std::mem::replace(&mut *mark.lock(), log.last);
        let Some(all) = log.unseen_after(since) else { return Ok(()) };
        Err(all.error.context(match all.records {
            1 => "a record failed".to_owned(),
            count => format!("{count} records failed, the first of them with"),
        }))
    }
}

impl Failure {
    /// A caller has been given one record's error.
    pub(crate) fn note_seen(&self) {
        self.seen.fetch_add(1, Relaxed);
    }
}

impl Drop for Failure {
    fn drop(&mut self) {
        if let Some(errors) = &self.errors {
            errors.note(self.records.saturating_sub(self.seen.load(Relaxed)), &self.error);
        }
    }
}

impl Log {
    fn unseen_after(&self, mark: Mark) -> Option<Entry> {
        let unseen = self.entries.iter().filter(|entry| entry.mark > mark && entry.unseen() > 0);
        unseen.map(Entry::frozen).reduce(Entry::fold)
    }
}

impl Entry {
    fn unseen(&self) -> u64 {
        let seen = self.seen.as_ref().map_or(0, |seen| seen.load(Relaxed));
        self.records.saturating_sub(seen.into())
    }

    fn frozen(&self) -> Self {
        Self { mark: self.mark, records: self.unseen(), error: self.error.clone(), seen: None }
    }

    fn fold(self, later: Self) -> Self {
        let records = self.unseen() + later.unseen();
        let doubt = self.error.may_be_written() || later.error.may_be_written();
        Self { mark: later.mark, records, error: self.error.with_doubt(doubt), seen: None }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::super::callbacks::Callbacks;
    use super::super::outcome::{Delivery, Home, Outcome};
    use super::*;
    use crate::base::runtime::Runtime;
    use crate::producer::state::Piece;

    fn fail(log: &FailureLog, records: u32, doubt: bool) -> Arc<Outcome> {
        let runtime = Runtime::new(Some(tokio::runtime::Handle::current()), 0).unwrap();
        let home = Home { callbacks: Callbacks::new(runtime), on_awaited: None };
        let outcome = Outcome::new(("t", 0).into(), Arc::new(home));
        outcome.set_records(records);
        let error = Error::timeout("late", None).with_doubt(doubt);
        let failure = log.note(records, error.clone(), 0);
        outcome.settle([Piece { first: 0, result: Err(error) }].into(), Some(failure), None);
        Arc::new(outcome)
    }

    #[tokio::test]
    async fn each_handle_hears_of_a_failure_once() {
        let log = FailureLog::new(None);
        let (a, b) = (Mutex::new(log.first_mark()), Mutex::new(log.first_mark()));
        fail(&log, 2, false);
        assert!(log.report(&a).is_err());
        assert!(log.report(&a).is_ok());
        assert!(log.report(&b).is_err());
        assert!(log.report(&Mutex::new(log.first_mark())).is_ok());
    }

    #[tokio::test]
    async fn an_awaited_failure_is_not_reported_again() {
        let log = FailureLog::new(None);
        let outcome = fail(&log, 2, false);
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
        let log = FailureLog::new(None);
        (0..10_000).for_each(|n| drop(fail(&log, 3, n == 77)));
        assert!(log.log.lock().entries.len() <= MAX_ENTRIES);
        let error = log.report(&Mutex::new(0)).unwrap_err();
        assert!(error.to_string().starts_with("30000 records") && error.may_be_written());
    }
}
