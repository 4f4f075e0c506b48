//! Acknowledgements for a few records of a stream, counted without a lock.

use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};

use ottla_codec::CheckedRecords;

use crate::fetch::position::FetchPosition;

// `Tally::gate` packs two counts and two flags, so that one atomic step checks and changes them.
const YIELDED: u32 = 0xff;
const ONE_IN_FLIGHT: u32 = 1 << 8;
const IN_FLIGHT: u32 = 0xff << 8;
/// No more records may be yielded.
const CLOSED: u32 = 1 << 16;
/// A seek has passed over the records that were not yielded.
const CUT: u32 = 1 << 17;

pub(crate) struct Tally {
    first_offset: i64,
    /// Empty if the offsets have no gaps.
    offsets: Box<[i64]>,
    len: u32,
    /// The records from this index on are going to be read again, so they no longer count.
    valid: AtomicU32,
    epoch: i32,
    acknowledged: AtomicU64,
    gate: AtomicU32,
}

impl Tally {
    pub(crate) const MAX_RECORDS: usize = u64::BITS as usize;

    pub(crate) fn new(records: &CheckedRecords, epoch: i32) -> Self {
        let first_offset = records.first_offset().unwrap_or_default();
        let offsets = match records.last_offset() == Some(first_offset + records.len() as i64 - 1) {
            true => Box::default(),
            false => records.iter().map(|record| record.offset).collect(),
        };
        let len = records.len() as u32;
        let (valid, acknowledged, gate) = (len.into(), 0.into(), 0.into());
        Self { first_offset, offsets, len, valid, epoch, acknowledged, gate }
    }

    /// Puts the next record in flight and gives its index, unless the tally is closed.
    #[inline]
    pub(crate) fn start(&self) -> Option<u32> {
        let open = |gate| (gate & CLOSED == 0).then_some(gate + 1 + ONE_IN_FLIGHT);
        self.gate.fetch_update(SeqCst, SeqCst, open).ok().map(|gate| gate & YIELDED)
    }

    #[inline]
    pub(crate) fn acknowledge(&self, index: u32) {
        self.acknowledged.fetch_or(1 << index, SeqCst);
    }

    /// Takes a record out of flight. True if the queue should look at the tally again.
    #[inline]
    pub(crate) fn land(&self) -> bool {
        let gate = self.gate.fetch_sub(ONE_IN_FLIGHT, SeqCst);
        gate & CLOSED != 0 || (gate & IN_FLIGHT == ONE_IN_FLIGHT && gate & YIELDED == self.len)
    }

    /// Whether an acknowledgement of that record no longer counts.
    #[inline]
    pub(crate) fn is_void(&self, index: u32) -> bool {
        index >= self.valid.load(SeqCst)
    }

    /// Whether its partition is being given up, so that no later record will be yielded.
    pub(crate) fn is_stopped(&self) -> bool {
        self.gate.load(SeqCst) & (CLOSED | CUT) == CLOSED
    }

    /// The index of the record that is yielded next, if any is.
    pub(super) fn next_to_yield(&self) -> Option<u32> {
        let gate = self.gate.load(SeqCst);
        Some(gate & YIELDED).filter(|&next| gate & CLOSED == 0 && next < self.len)
    }

    pub(super) fn close(&self) {
        self.gate.fetch_or(CLOSED, SeqCst);
    }

    pub(super) fn cut(&self) {
        self.gate.fetch_or(CLOSED | CUT, SeqCst);
    }

    pub(super) fn void(&self) {
        self.void_from(0);
    }

    pub(super) fn void_from(&self, index: u32) {
        self.valid.fetch_min(index, SeqCst);
        self.close();
    }

    pub(super) fn void_from_offset(&self, offset: i64) {
        self.void_from(
            (0..self.len).take_while(|&index| self.offset(index) < offset).count() as u32
        );
    }

    pub(super) fn has_records_in_flight(&self) -> bool {
        self.gate.load(SeqCst) & IN_FLIGHT != 0
    }

    pub(super) fn is_complete(&self) -> bool {
        let gate = self.gate.load(SeqCst);
        let owed = if gate & CUT == 0 { self.len } else { gate & YIELDED };
        self.prefix() == owed.min(self.valid.load(SeqCst))
    }

    /// The place after the records that are acknowledged without a gap, if there are any.
    pub(super) fn processed(&self) -> Option<FetchPosition> {
        let last = self.prefix().checked_sub(1)?;
        Some(FetchPosition { offset: self.offset(last) + 1, epoch: self.epoch })
    }

    /// The first record that has been yielded and not acknowledged.
    pub(super) fn oldest_unacknowledged(&self) -> Option<i64> {
        let prefix = self.prefix();
        let is_yielded = prefix < self.gate.load(SeqCst) & YIELDED;
        (is_yielded && !self.is_void(prefix)).then(|| self.offset(prefix))
    }

    fn prefix(&self) -> u32 {
        self.acknowledged.load(SeqCst).trailing_ones().min(self.valid.load(SeqCst))
    }

    pub(super) fn offset(&self, index: u32) -> i64 {
        self.offsets.get(index as usize).copied().unwrap_or(self.first_offset + i64::from(index))
    }
}
