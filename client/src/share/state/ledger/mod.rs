//! Each record that the member has acquired and not acknowledged.
//!
//! A record is acknowledged once, by the first word on it. No acknowledgement is sent for a lock that
//! is known to be gone: the broker would refuse its partition's others with it, or apply it to a later
//! delivery.
//!
//! Here is the application's side. `locks` has the fetcher's, and `lease` what both keep of the records.

mod lease;
mod locks;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use tokio::time::Instant;

pub(super) use self::lease::Lock;
use self::lease::{ALL, Lease};
pub(super) use self::locks::expired;
use super::outbox::Outbox;
use super::window::Window;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::timing::Stopwatch;
use crate::fetch::record::Part;
use crate::share::settings::Settings;
use crate::share::types::{AcknowledgeType, PartitionId};

pub(crate) struct Ledger {
    settings: Arc<Settings>,
    leases: BTreeMap<LeaseId, Lease>,
    last_id: u64,
    /// What has not been handed out.
    queue: VecDeque<Claim>,
    /// What a loop has gone past. It is accepted at the next poll or commit.
    passed: Vec<(LeaseId, Range<i64>)>,
    held: usize,
    /// The end of all that each partition has given us.
    highest: BTreeMap<PartitionId, i64>,
    /// No lease needs attention before this.
    next_review: Option<Instant>,
    due_renewals: BTreeSet<(i32, LeaseId)>,
    window: Window,
    /// The size of a record, by those that have come lately.
    record_bytes: usize,
    /// How many records the application waits for.
    pub(crate) wanted: usize,
    pub(crate) waiting: Stopwatch,
    /// When it last took or acknowledged any, or waited for them.
    last_heard: Option<Instant>,
    /// When a record was last seen to wait for its format. That is a sign of life for all leases.
    pub(crate) stalled: Option<Instant>,
    /// It has released records since it last read. It may be about to close, and to fetch those ahead
    /// would cost them a second delivery.
    has_given_back: bool,
    /// [Worn](Claim::is_worn) records have come, and no others since they were done with.
    is_wary: bool,
    pub(crate) outbox: Outbox,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LeaseId(u64);

/// Adjacent records under one lease.
pub(crate) struct Claim {
    pub(crate) lease: LeaseId,
    pub(crate) offsets: Range<i64>,
    pub(crate) part: Part,
}

impl Claim {
    /// Whether two deliveries have failed. One of these records may end each member that meets it, and
    /// those that wait behind it must not use up their deliveries with it.
    fn is_worn(&self) -> bool {
        self.part.delivery_count > 2
    }
}

impl Ledger {
    pub(crate) fn new(settings: Arc<Settings>) -> Self {
        Self {
            leases: BTreeMap::new(),
            last_id: 0,
            queue: VecDeque::new(),
            passed: Vec::new(),
            held: 0,
            highest: BTreeMap::new(),
            next_review: None,
            due_renewals: BTreeSet::new(),
            window: Window::new(settings.min_held_records),
            record_bytes: 1,
            wanted: 0,
            waiting: Stopwatch::default(),
            last_heard: None,
            stalled: None,
            has_given_back: false,
            is_wary: false,
            outbox: Outbox::default(),
            settings,
        }
    }

    /// Up to `most` adjacent records.
    pub(crate) fn hand_out(&mut self, most: usize, now: Instant) -> Option<Claim> {
        // The task that reviews may not have run, if the process was frozen.
        self.review(now);
        (self.last_heard, self.has_given_back) = (Some(now), false);
        let front = self.queue.front_mut().filter(|_| most > 0)?;
        let claim = if most < front.part.records.len() {
            let records = front.part.records.split_to(most);
            let start = front.offsets.start;
            front.offsets.start += most as i64;
            let part = Part { records, partition: front.part.partition.clone(), ..front.part };
            Claim { lease: front.lease, offsets: start..front.offsets.start, part }
        } else {
            self.queue.pop_front()?
        };
        self.leases.entry(claim.lease).and_modify(|lease| lease.touched = now);
        let (counters, len) = (&mut self.outbox.counters, claim.part.records.len() as u64);
        counters.records += len;
        counters.bytes += claim.part.records.byte_len() as u64;
        counters.redelivered += if claim.part.delivery_count > 1 { len } else { 0 };
        Some(claim)
    }

    /// Acknowledges those of `offsets` that are still open. False if their lock is known to be gone.
    pub(crate) fn settle(
        &mut self,
        id: LeaseId,
        offsets: Range<i64>,
        kind: AcknowledgeType,
        now: Instant,
    ) -> bool {
        self.last_heard = Some(now);
        let held = self.held;
        let counts = self.close(id, offsets, kind, now);
        self.has_given_back |= kind == AcknowledgeType::Release && self.held < held;
        counts
    }

    pub(crate) fn note_passed(&mut self, id: LeaseId, offsets: Range<i64>) {
        self.passed.extend((!offsets.is_empty()).then_some((id, offsets)));
    }

    pub(crate) fn accept_passed(&mut self, now: Instant) {
        for (id, offsets) in std::mem::take(&mut self.passed) {
            self.settle(id, offsets, AcknowledgeType::Accept, now);
        }
    }

    /// Renews a lease now, and goes on doing so for another `max.poll.interval.ms`.
    pub(crate) fn renew(&mut self, id: LeaseId, now: Instant) -> Result<()> {
        self.review(now);
        self.last_heard = Some(now);
        let Some(lease) = self.leases.get_mut(&id) else {
            return Err(Error::new(ErrorKind::InvalidState, "the record is no longer held"));
        };
        lease.void.clone().map_or(Ok(()), Err)?;
        if !lease.lock.is_renewable {
            let message = "renewing a lock needs Kafka 4.2 or later, and a group that allows it";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        lease.touched = now;
        self.due_renewals.insert((lease.source.broker, id));
        Ok(())
    }

    /// How many records are acquired and not acknowledged.
    pub(crate) fn held(&self) -> usize {
        self.held
    }

    pub(crate) fn has_records(&self) -> bool {
        !self.queue.is_empty()
    }

    /// Since when the application has neither read nor waited.
    pub(crate) fn away_since(&self, joined: Instant) -> Option<Instant> {
        (self.wanted == 0).then(|| self.last_heard.max(self.stalled).unwrap_or(joined))
    }

    /// It no longer waits.
    pub(crate) fn stop_waiting(&mut self, now: Instant) {
        self.waiting.stop(now);
        if std::mem::take(&mut self.wanted) > 0 {
            self.last_heard = Some(now);
        }
    }

    /// Releases what is not in the application's hands, and what its loop went past unconfirmed.
    pub(crate) fn release_idle(&mut self, now: Instant) {
        let queued = std::mem::take(&mut self.queue).into_iter().map(|it| (it.lease, it.offsets));
        for (id, offsets) in queued.chain(std::mem::take(&mut self.passed)) {
            self.close(id, offsets, AcknowledgeType::Release, now);
        }
    }

    /// The leases stay, so that a later word on their records is reported as too late.
    pub(crate) fn release_all(&mut self, now: Instant) {
        self.release_idle(now);
        for lease in self.leases.values().filter(|lease| lease.void.is_none()) {
            let runs = lease.open_runs(&ALL).into_iter();
            runs.for_each(|run| self.outbox.push(lease.ack(run, AcknowledgeType::Release), now));
        }
        self.void(
            |_| true,
            &Error::new(ErrorKind::NotAssigned, "the close has released them"),
            now,
        );
    }

    /// Whether any record is held under a lock that is not known to be gone.
    pub(crate) fn has_locks(&self) -> bool {
        self.leases.values().any(|lease| lease.void.is_none())
    }

    fn close(
        &mut self,
        id: LeaseId,
        offsets: Range<i64>,
        kind: AcknowledgeType,
        now: Instant,
    ) -> bool {
        let Some(lease) = self.leases.get_mut(&id) else { return false };
        for run in lease.open_runs(&offsets) {
            let places = (run.start - lease.first) as usize..(run.end - lease.first) as usize;
            (lease.left, self.held) = (lease.left - places.len(), self.held - places.len());
            lease.open[places].fill(false);
            match &lease.void {
                Some(cause) => self.outbox.report_unsent(lease.ack(run, kind), cause.clone()),
                None => self.outbox.push(lease.ack(run, kind), now),
            }
        }
        let counts = lease.void.is_none();
        if lease.left == 0 {
            // A lock that went early says nothing of the application's pace.
            if counts || lease.expires() <= now {
                self.window.measure(lease.load, now - lease.acquired, lease.lock.duration);
            }
            self.due_renewals.remove(&(lease.source.broker, id));
            self.leases.remove(&id);
        }
        counts
    }
}
