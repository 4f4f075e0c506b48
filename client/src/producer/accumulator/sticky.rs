//! Where a topic's keyless records go now, and for how long.
//!
//! Partitions take turns of equal length. While `batch.size` is not set, that length doubles after
//! each whole round of quick turns, and a slow turn ends as early as it would with small batches.
//! Threads that keep meeting on a partition's lock move to lanes of their own.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ottla_codec::BATCH_HEADER_LEN;

use crate::producer::state::SMALL_BATCH;

const LANES: usize = 16;
/// The sender takes the lock too, but once a batch.
const COLLISIONS_TO_CHANGE_LANE: u8 = 16;
/// A turn that is spread over more batches is slow: its records do not come fast enough to fill them.
const QUICK_BATCHES: u32 = 4;
const SHORTEST_TURN: usize = SMALL_BATCH - BATCH_HEADER_LEN;
const LONGEST_TURN: usize = 16 * SHORTEST_TURN;

thread_local! {
    static LANE: Cell<usize> = const { Cell::new(0) };
    /// In this turn.
    static COLLISIONS: Cell<u8> = const { Cell::new(0) };
}

pub(super) struct Sticky {
    /// Each lane's partition.
    lanes: [AtomicUsize; LANES],
    turn_len: AtomicUsize,
    /// In a row, at this length.
    quick_turns: AtomicUsize,
}

/// How far one partition's turn has come.
#[derive(Default)]
pub(super) struct Turn {
    bytes: usize,
    batches: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TurnEnd {
    Quick,
    Slow,
}

/// The most bytes in a quick turn, and in a slow one.
#[derive(Clone, Copy)]
pub(super) struct TurnLens {
    quick: usize,
    slow: usize,
}

impl Sticky {
    pub(super) fn new(start: usize, partitions: usize) -> Self {
        let partition = |lane| (start + lane * (partitions / LANES).max(1)) % partitions.max(1);
        let lanes = std::array::from_fn(|lane| partition(lane).into());
        Self { lanes, turn_len: SHORTEST_TURN.into(), quick_turns: 0.into() }
    }

    /// This thread's partition.
    #[inline]
    pub(super) fn partition(&self) -> &AtomicUsize {
        &self.lanes[LANE.get() % LANES]
    }

    /// `batch_limit` is the length of every turn if batches do not adapt.
    #[inline]
    pub(super) fn turn_lens(&self, batch_limit: usize, batches_adapt: bool) -> TurnLens {
        match batches_adapt {
            true => TurnLens { quick: self.turn_len.load(Relaxed), slow: SHORTEST_TURN },
            false => TurnLens { quick: batch_limit, slow: batch_limit },
        }
    }

    pub(super) fn note_end(&self, end: TurnEnd, partitions: usize) {
        COLLISIONS.set(0);
        let len = self.turn_len.load(Relaxed);
        let next_len = match end {
            TurnEnd::Quick if self.quick_turns.fetch_add(1, Relaxed) + 1 < partitions => return,
            TurnEnd::Quick => len * 2,
            TurnEnd::Slow => {
                LANE.set(0);
                len / 2
            }
        };
        self.turn_len.store(next_len.clamp(SHORTEST_TURN, LONGEST_TURN), Relaxed);
        self.quick_turns.store(0, Relaxed);
    }
}

/// This thread found its sticky partition locked.
#[cold]
pub(super) fn note_collision() {
    COLLISIONS.set((COLLISIONS.get() + 1) % COLLISIONS_TO_CHANGE_LANE);
    if COLLISIONS.get() == 0 {
        LANE.set((LANE.get() + 1) % LANES);
    }
}

impl Turn {
    pub(super) fn note_batch(&mut self) {
        self.batches = self.batches.saturating_add(u32::from(self.bytes > 0));
    }

    /// Counts a record, and guesses that the next is as long.
    #[inline]
    pub(super) fn note_record(&mut self, len: usize, lens: TurnLens) -> Option<TurnEnd> {
        self.bytes += len;
        let (end, most) = match self.batches < QUICK_BATCHES {
            true => (TurnEnd::Quick, lens.quick),
            false => (TurnEnd::Slow, lens.slow),
        };
        (self.bytes + len > most).then(|| {
            *self = Self::default();
            end
        })
    }
}
