//! The ledger's side towards the fetcher: locks are taken, renewed and lost.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tokio::time::Instant;

use super::lease::{ALL, Lease, Lock};
use super::{Claim, LeaseId, Ledger};
use crate::base::error::{Error, ErrorKind};
use crate::fetch::record::Part;
use crate::share::state::outbox::Ack;
use crate::share::types::{AcknowledgeType, Acquired, PartitionId, Source};

/// Records are fetched ahead only for an application that has been heard from within this time.
const LATELY: Duration = Duration::from_secs(1);

impl Ledger {
    /// How many more records to acquire, when those held take `bytes`.
    pub(crate) fn room(&self, bytes: usize, now: Instant) -> usize {
        let size = self.window.size();
        let fitting = self.settings.prefetch_bytes.saturating_sub(bytes) / self.record_bytes;
        let free = size.saturating_sub(self.held);
        // A broker sends a whole batch for even one of its records, so small top-ups are dear.
        let is_worth_it = free * 2 >= size && self.last_heard.is_some_and(|it| now < it + LATELY);
        match self.wanted {
            0 if self.is_wary => 0,
            wanted if self.is_wary => {
                wanted.max(self.settings.min_held_records).min(fitting).max(1)
            }
            0 if is_worth_it && !self.has_given_back => free.min(fitting),
            0 => 0,
            wanted => free.max(wanted).min(fitting).max(1),
        }
    }

    /// What is left of `max_total_records`.
    pub(crate) fn allowance(&self) -> Option<usize> {
        let limit = self.settings.max_total_records?;
        let queued: usize = self.queue.iter().map(|claim| claim.part.records.len()).sum();
        let left = limit.saturating_sub(self.outbox.counters.records + queued as u64);
        Some(left.try_into().unwrap_or(usize::MAX))
    }

    pub(crate) fn add(&mut self, source: &Source, acquired: Acquired, lock: Lock, now: Instant) {
        let records = acquired.parts.iter().filter_map(|(part, _)| offsets_of(part));
        let others = acquired.gaps.iter().chain(&acquired.unread).cloned();
        for offsets in Vec::from_iter(records.chain(others)) {
            self.supersede(source, &offsets, now);
        }
        if let Some(bytes) = acquired.record_bytes() {
            self.record_bytes = bytes.max(self.record_bytes / 2).max(1);
        }
        let expires = lock.since + lock.duration;
        let gaps = acquired.gaps.into_iter().map(|offsets| (offsets, None));
        let unread = acquired.unread.into_iter().map(|it| (it, Some(AcknowledgeType::Release)));
        for (offsets, kind) in gaps.chain(unread) {
            self.outbox.push(Ack { source: source.clone(), offsets, kind, expires }, now);
        }
        if self.is_wary && !acquired.parts.is_empty() {
            self.is_wary = self.leases.values().any(|lease| lease.is_worn);
        }
        for (part, _charge) in acquired.parts {
            let Some(offsets) = offsets_of(&part) else { continue };
            let left = part.records.len();
            (self.held, self.last_id) = (self.held + left, self.last_id + 1);
            let claim = Claim { lease: LeaseId(self.last_id), offsets, part };
            let lease = Lease {
                source: source.clone(),
                first: claim.offsets.start,
                open: vec![true; left],
                left,
                load: self.held,
                acquired: now,
                lock,
                touched: now,
                is_reviewed: false,
                is_worn: claim.is_worn(),
                void: None,
                _charge,
            };
            self.next_review = self.next_review.into_iter().chain(lease.next_review()).min();
            self.leases.insert(LeaseId(self.last_id), lease);
            if lock.is_renewable && lock.may_be_older {
                self.due_renewals.insert((source.broker, LeaseId(self.last_id)));
            }
            // Worn records go first, or a close could release them unread on their last delivery.
            self.is_wary |= claim.is_worn();
            match claim.is_worn() {
                true => self.queue.insert(self.queue.partition_point(Claim::is_worn), claim),
                false => self.queue.push_back(claim),
            }
        }
    }

    /// A broker no longer has our locks: in one partition, or in all.
    pub(crate) fn lose(
        &mut self,
        broker: i32,
        partition: Option<PartitionId>,
        cause: &Error,
        now: Instant,
    ) {
        let is_hit = |it: &Source| it.broker == broker && partition.is_none_or(|id| id == it.id);
        self.void(|lease| is_hit(&lease.source), cause, now);
        self.outbox.fail(broker, |ack| is_hit(&ack.source), || cause.clone());
    }

    /// Ends the locks that have run out, and sees to those that are half over. Returns when to call
    /// it again.
    pub(crate) fn review(&mut self, now: Instant) -> Option<Instant> {
        if self.next_review.is_none_or(|time| now < time) {
            return self.next_review;
        }
        self.void(|lease| lease.expires() <= now, &expired(), now);
        let is_due = |lease: &Lease| lease.next_review().is_some_and(|time| time <= now);
        // Others may be idle while these wait. Each release uses up a delivery, though, so a record
        // that has had one before stays.
        let leases = &self.leases;
        let is_stale =
            |it: &Claim| it.part.delivery_count <= 1 && leases.get(&it.lease).is_some_and(is_due);
        let (stale, fresh): (VecDeque<_>, _) =
            std::mem::take(&mut self.queue).into_iter().partition(is_stale);
        self.queue = fresh;
        stale
            .into_iter()
            .for_each(|it| _ = self.close(it.lease, it.offsets, AcknowledgeType::Release, now));
        // Nor may their locks end while the application works its way to them.
        if let Some(heard) = self.last_heard {
            for claim in &self.queue {
                self.leases.entry(claim.lease).and_modify(|it| it.touched = it.touched.max(heard));
            }
        }
        for (&id, lease) in self.leases.iter_mut().filter(|(_, lease)| is_due(lease)) {
            lease.is_reviewed = true;
            self.window.measure(lease.load, now - lease.acquired, lease.lock.duration);
            lease.touched = lease.touched.max(self.stalled.unwrap_or(lease.touched));
            if lease.lock.is_renewable && now < lease.touched + self.settings.max_poll_interval {
                self.due_renewals.insert((lease.source.broker, id));
            }
        }
        self.next_review = self.leases.values().filter_map(Lease::next_review).min();
        self.next_review
    }

    /// The leases to renew at a broker, and their open records in the order that it asks for.
    pub(crate) fn take_renewals(&mut self, broker: i32) -> (Vec<LeaseId>, Vec<Ack>) {
        let due = self.due_renewals.range((broker, LeaseId(0))..=(broker, LeaseId(u64::MAX)));
        let (ids, mut acks) = (Vec::from_iter(due.map(|(_, id)| *id)), Vec::new());
        for id in &ids {
            self.due_renewals.remove(&(broker, *id));
            let Some(lease) = self.leases.get(id).filter(|it| it.void.is_none()) else { continue };
            acks.extend(
                lease.open_runs(&ALL).into_iter().map(|it| lease.ack(it, AcknowledgeType::Renew)),
            );
        }
        acks.sort_unstable_by_key(|ack| (ack.source.id, ack.offsets.start));
        (ids, acks)
    }

    /// Takes in the answer to a renewal. After a refusal the lock may still hold, to its old end.
    pub(crate) fn handle_renewal(
        &mut self,
        id: LeaseId,
        lock: Lock,
        is_confirmed: impl Fn(PartitionId) -> bool,
    ) {
        let Some(lease) = self.leases.get_mut(&id) else { return };
        match is_confirmed(lease.source.id) {
            true => (lease.lock, lease.is_reviewed) = (lock, false),
            false => lease.lock.is_renewable = false,
        }
        self.next_review = self.next_review.into_iter().chain(lease.next_review()).min();
    }

    /// If we are given records that we think we hold, the earlier lock has gone unnoticed.
    fn supersede(&mut self, source: &Source, offsets: &Range<i64>, now: Instant) {
        let highest = self.highest.entry(source.id).or_default();
        if std::mem::replace(highest, offsets.end.max(*highest)) <= offsets.start {
            return;
        }
        let overlaps = |it: &Lease| it.source.id == source.id && !it.open_runs(offsets).is_empty();
        self.void(overlaps, &expired(), now);
        let is_stale = |it: &Ack| {
            it.source.id == source.id
                && it.offsets.start < offsets.end
                && offsets.start < it.offsets.end
        };
        self.outbox.fail(source.broker, is_stale, expired);
    }

    pub(super) fn void(&mut self, is_hit: impl Fn(&Lease) -> bool, cause: &Error, now: Instant) {
        let hit = self.leases.iter_mut().filter(|(_, it)| it.void.is_none() && is_hit(it));
        let hit = BTreeSet::from_iter(hit.map(|(&id, lease)| {
            lease.void = Some(cause.clone());
            id
        }));
        if hit.is_empty() {
            return;
        }
        let (gone, kept): (VecDeque<_>, _) =
            std::mem::take(&mut self.queue).into_iter().partition(|it| hit.contains(&it.lease));
        self.queue = kept;
        gone.into_iter()
            .for_each(|it| _ = self.close(it.lease, it.offsets, AcknowledgeType::Release, now));
    }
}

fn offsets_of(part: &Part) -> Option<Range<i64>> {
    Some(part.records.first_offset()?..part.records.last_offset()? + 1)
}

pub(crate) fn expired() -> Error {
    Error::new(ErrorKind::NotAssigned, "the records' lock has ended, so they are delivered again")
}
