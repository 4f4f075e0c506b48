//! The fetcher's own state for one partition.

use std::collections::VecDeque;

use tokio::time::Instant;
use uuid::Uuid;

use crate::base::ids::TopicPartition;
use crate::consumer::events::ResetReason;
use crate::consumer::state::position::{Mark, Target};
use crate::consumer::unpack::Fetched;

/// What a partition needs next from a broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// Nothing, until its slot gets a new version.
    Idle,
    Lookup(Target, Option<ResetReason>),
    /// To hear that the leader's log still holds what came before this place (KIP-320).
    Validate(Mark),
    Fetch(Mark),
}

pub(super) struct Cursor {
    pub(super) partition: TopicPartition,
    /// The version of the slot that it works for.
    pub(super) version: Option<u64>,
    /// Changes whenever answers to earlier requests stop counting.
    pub(super) stamp: u64,
    pub(super) stage: Stage,
    /// Whether a lookup or a validation is under way.
    pub(super) asking: bool,
    pub(super) topic_id: Uuid,
    pub(super) leader: Option<i32>,
    pub(super) leader_epoch: i32,
    /// The replica that the leader sent us to (KIP-392), and until when.
    pub(super) replica: Option<(i32, Instant)>,
    /// The broker in whose session it is.
    pub(super) source: Option<i32>,
    pub(super) failures: u32,
    pub(super) retry_at: Option<Instant>,
    /// Since when brokers have called it unknown.
    pub(super) unknown_since: Option<Instant>,
    /// Replies that wait to be unpacked. A job holds the first while `unpacking`.
    pub(super) packed: VecDeque<Fetched>,
    pub(super) packed_bytes: usize,
    pub(super) unpacking: bool,
    pub(super) oversized: bool,
    /// Whether it is in the queue for unpacking.
    pub(super) queued: bool,
    /// How much to ask for at a time.
    pub(super) max_bytes: usize,
    pub(super) largest_batch: usize,
    /// When it last got records, and the number of that reply.
    pub(super) served: Option<(Instant, u64)>,
}

impl Cursor {
    pub(super) fn new(partition: TopicPartition, max_bytes: usize) -> Self {
        Self {
            partition,
            version: None,
            stamp: 0,
            stage: Stage::Idle,
            asking: false,
            topic_id: Uuid::nil(),
            leader: None,
            leader_epoch: -1,
            replica: None,
            source: None,
            failures: 0,
            retry_at: None,
            unknown_since: None,
            packed: VecDeque::new(),
            packed_bytes: 0,
            unpacking: false,
            oversized: false,
            queued: false,
            max_bytes,
            largest_batch: 0,
            served: None,
        }
    }

    /// Goes on to `stage`, and disowns the requests that are out.
    pub(super) fn enter(&mut self, stage: Stage) {
        self.stage = match stage {
            Stage::Validate(mark) if mark.epoch < 0 || self.leader_epoch < 0 => Stage::Fetch(mark),
            _ => stage,
        };
        self.stamp += 1;
        self.asking = false;
    }

    pub(super) fn drop_packed(&mut self) {
        self.packed = VecDeque::new();
        (self.packed_bytes, self.unpacking, self.oversized) = (0, false, false);
    }

    pub(super) fn succeed(&mut self) {
        (self.failures, self.unknown_since) = (0, None);
    }
}
