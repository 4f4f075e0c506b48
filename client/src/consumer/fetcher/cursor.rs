//! The fetcher's own state for one partition.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::{Action, Turn};
use crate::base::ids::TopicPartition;
use crate::base::machine::Version;
use crate::consumer::partition_queue::{Demand, Ends, Item, Update};
use crate::consumer::types::{ResetReason, Target};
use crate::fetch::position::{FetchPosition, Ownership};
use crate::fetch::unpack::Packed;

/// The span over which a partition's pace of reading is judged.
const LATELY: Duration = Duration::from_secs(1);

/// What a partition needs next from a broker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    /// Nothing, until its queue gets a new version.
    Idle,
    Lookup(Target, Option<ResetReason>),
    /// To hear that the leader's log still holds what came before this place (KIP-320).
    Validate(FetchPosition),
    Fetch(FetchPosition),
    /// Fetches from here stay empty. To hear whether the leader has this offset on its own disk.
    CheckTail(FetchPosition),
}

/// What is known of why a partition's fetches are empty, although its log goes on.
#[derive(Clone, Copy)]
pub(super) enum Tail {
    Unknown,
    EmptySince(Instant),
    /// The leader has the offset on its own disk.
    Local,
}

/// How much a partition that can be fetched needs it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// It has enough waiting.
    Full,
    /// It has room, and nobody waits for it.
    Prefetch,
    /// It is wanted, and nothing of it is being unpacked.
    Urgent,
}

/// What waits to go to the queue, in the order of the log.
pub(super) enum Pending {
    Packed(Packed),
    Item(Item),
}

pub(super) struct Cursor {
    pub(super) partition: TopicPartition,
    /// The queue as last seen. Its reader may have taken more since.
    pub(super) demand: Demand,
    pub(super) ends: Ends,
    pub(super) stage: Stage,
    /// Changes whenever answers to earlier requests stop counting.
    pub(super) version: Version,
    /// Whether a lookup or a validation is under way.
    pub(super) is_asking: bool,

    /// The id under which it is fetched. Nil if the broker has no ids.
    pub(super) topic_id: Uuid,
    pub(super) leader: Option<i32>,
    pub(super) leader_epoch: i32,
    /// The replica that the leader sent us to (KIP-392), and until when.
    pub(super) replica: Option<(i32, Instant)>,
    /// The broker that it is fetched from.
    pub(super) source: Option<(i32, Need)>,
    pub(super) failures: u32,
    pub(super) retry_at: Option<Instant>,
    /// Since when brokers have called it unknown.
    pub(super) unknown_since: Option<Instant>,
    pub(super) tail: Tail,

    pub(super) pending: VecDeque<Pending>,
    /// Of the batches in `pending` and in a job.
    pub(super) packed_bytes: usize,
    /// A job has the first part of `pending`.
    pub(super) is_unpacking: bool,
    /// Its next batch unpacks to more than a job's allowance.
    pub(super) is_oversized: bool,

    /// How much is fetched for it at a time.
    pub(super) window: usize,
    pub(super) largest_batch: usize,
    /// The largest batch of its latest reply.
    pub(super) usual_batch: usize,
    /// The offset and the length of the batch that its latest reply cut off.
    pub(super) cut_off: Option<(i64, usize)>,
    /// The number of the reply that last had records of it.
    pub(super) served: u64,
    /// The bytes that were handed out within about [`LATELY`] before that time.
    pub(super) read_lately: (usize, Instant),
    /// Since when it is known to have held records with none being taken.
    pub(super) unread_since: Instant,
}

impl Cursor {
    pub(super) fn new(partition: TopicPartition, demand: Demand, now: Instant) -> Self {
        Self {
            partition,
            demand,
            ends: Ends::default(),
            stage: Stage::Idle,
            version: Version::default(),
            is_asking: false,
            topic_id: Uuid::nil(),
            leader: None,
            leader_epoch: -1,
            replica: None,
            source: None,
            failures: 0,
            retry_at: None,
            unknown_since: None,
            tail: Tail::Unknown,
            pending: VecDeque::new(),
            packed_bytes: 0,
            is_unpacking: false,
            is_oversized: false,
            window: 0,
            largest_batch: 0,
            usual_batch: 0,
            cut_off: None,
            served: 0,
            read_lately: (0, now),
            unread_since: now,
        }
    }

    /// Whether a fresh view shows that records which were waiting, or were evicted, are being read.
    pub(super) fn is_read_again(&self, new: &Demand) -> bool {
        let old = &self.demand;
        (old.waiting.fetched > 0 && new.records != old.records)
            || (old.is_evicted && !new.is_evicted)
    }

    /// Takes in a fresh view of the queue, and returns the one before.
    pub(super) fn follow(&mut self, demand: Demand, now: Instant) -> Demand {
        let old = std::mem::replace(&mut self.demand, demand);
        if demand.records != old.records {
            self.unread_since = now;
        }
        let read = (demand.handed_out - old.handed_out) as f64;
        if read > 0.0 {
            let spans = (now - self.read_lately.1).div_duration_f64(LATELY);
            let kept = self.read_lately.0 as f64 * (1.0 - spans).max(0.0);
            self.read_lately = ((kept + read / spans.max(1.0)) as usize, now);
        }
        old
    }

    /// Goes on to `stage`, and disowns the requests that are out.
    pub(super) fn enter(&mut self, stage: Stage) {
        self.stage = match stage {
            Stage::Validate(at) if at.epoch < 0 || self.leader_epoch < 0 => Stage::Fetch(at),
            _ => stage,
        };
        self.version.bump();
        (self.is_asking, self.tail) = (false, Tail::Unknown);
    }

    pub(super) fn update(&self, id: Ownership, update: Update, turn: &mut Turn) {
        turn.push(Action::Update(id, self.demand.version.tag(update)));
    }

    /// The fetched size of all that has arrived and not been handed out.
    pub(super) fn held_bytes(&self) -> usize {
        self.packed_bytes + self.demand.waiting.fetched
    }

    pub(super) fn drop_pending(&mut self) {
        self.pending = VecDeque::new();
        (self.packed_bytes, self.is_unpacking, self.is_oversized) = (0, false, false);
    }

    pub(super) fn succeed(&mut self) {
        (self.failures, self.unknown_since) = (0, None);
    }
}
