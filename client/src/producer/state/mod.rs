//! The producer's state machines. They do no I/O and read no clock.
//!
//! [`Dispatch`] decides which batches go to which broker when, `partition` keeps one partition's
//! order and sequence numbers through retries, and [`Transactions`] runs one transaction at a time.
//! `window`, `capacity` and `topic_limits` find the sizes that the user has not set.

mod broker;
mod capacity;
mod dispatch;
mod identity;
mod lines;
mod partition;
mod serial_map;
mod topic_limits;
mod transaction;
mod unsettled;
mod window;

use std::time::Duration;

use bytes::Bytes;
use ottla_codec::{SealedBatch, Stamp};
use smallvec::SmallVec;

pub(crate) use dispatch::Dispatch;
pub(crate) use identity::{Identity, Registration};
pub(crate) use serial_map::SerialMap;
pub(crate) use transaction::{Call, GroupOffsets, Status, Step, Transactions, aborted};

use crate::base::backoff::Backoff;
use crate::base::error::{Error, Result};

/// The Java client's `batch.size`, which any topic is expected to take.
pub(crate) const SMALL_BATCH: usize = 16 * 1024;
/// Just under the default `message.max.bytes` of every release of Kafka.
pub(crate) const LARGE_BATCH: usize = 1_000_000;

/// Once a batch has waited this long, a broker may be in trouble, and the whole buffer is in use.
pub(crate) const PATIENCE: Duration = Duration::from_millis(500);

/// The number of a partition's queue. They count up from 0 over all topics of one producer.
pub(crate) type QueueId = usize;

/// A batch's number within one producer, in the order in which batches were opened.
pub(crate) type Serial = u64;

/// A batch, or the piece of a split batch that starts at record `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BatchId {
    pub(crate) serial: Serial,
    pub(crate) first: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) id: i32,
    pub(crate) epoch: i32,
}

pub(crate) struct Rules {
    pub(crate) idempotent: bool,
    pub(crate) transactional: bool,
    pub(crate) max_in_flight: usize,
    /// `None` lets it follow the load.
    pub(crate) max_request_size: Option<usize>,
    pub(crate) batch_size: usize,
    /// Whether batches keep to what their topics are found to take.
    pub(crate) batches_adapt: bool,
    pub(crate) buffer_memory: usize,
    pub(crate) retries: u32,
    pub(crate) linger: Duration,
    pub(crate) request_timeout: Duration,
    pub(crate) delivery_timeout: Duration,
    pub(crate) backoff: Backoff,
}

/// What [`Dispatch`] asks of the sender.
#[derive(Debug)]
pub(crate) enum Action {
    /// Close these open batches, and report them with `handle_sealed`.
    Take(Vec<(QueueId, Serial)>),
    Split(QueueId, BatchId, SealedBatch),
    /// Make a batch of each run of records between these, and report them with `handle_sifted`.
    Sift(QueueId, BatchId, SealedBatch, Vec<BadRecord>),
    /// Ask this broker for the `max.message.bytes` of the partition's topic.
    AskLimit(i32, QueueId),
    Connect(i32),
    Send(i32, Vec<Outgoing>),
    /// `memory` is the whole batch's buffer, if it was ever sealed.
    Settle {
        serial: Serial,
        pieces: Pieces,
        memory: Option<Bytes>,
    },
    RefreshMetadata,
    /// An idempotent producer has no id yet, or that id's epochs have run out.
    RequestIdentity,
}

/// What came of asking for a topic's `max.message.bytes`.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TopicLimit {
    Is(usize),
    /// The broker will not say.
    Withheld,
    Unanswered,
}

/// What [`Dispatch`] asks of those who send records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Advice {
    /// How many bytes of batches keep the brokers busy.
    pub(crate) window: usize,
    /// Some batch has waited longer than [`PATIENCE`].
    pub(crate) is_late: bool,
    /// The brokers have enough to do, so while none is late nothing is gained by passing the window.
    pub(crate) is_pipe_full: bool,
    /// The size of batch that the window has room for, if all busy partitions have one.
    pub(crate) share: usize,
}

#[derive(Debug)]
pub(crate) struct Outgoing {
    pub(crate) queue_id: QueueId,
    pub(crate) id: BatchId,
    pub(crate) batch: SealedBatch,
    pub(crate) stamp: Stamp,
    pub(crate) is_retry: bool,
}

/// How one attempt to write a batch ended. An error says whether it may be written all the same.
pub(crate) struct Attempt {
    pub(crate) queue_id: QueueId,
    pub(crate) id: BatchId,
    pub(crate) result: Result<Written>,
    /// The records that the broker blames for its refusal (KIP-467), in order.
    pub(crate) bad_records: Vec<BadRecord>,
}

/// A record's index in its batch, and its fault.
pub(crate) type BadRecord = (u32, Error);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Written {
    pub(crate) base_offset: i64,
    pub(crate) log_append_time: Option<i64>,
}

impl Written {
    pub(crate) const UNKNOWN_OFFSET: Self = Self { base_offset: -1, log_append_time: None };
}

/// The result of a batch's records from `first` up to the next piece.
#[derive(Debug)]
pub(crate) struct Piece {
    pub(crate) first: u32,
    pub(crate) result: Result<Written>,
}

/// In order. There is one, unless the batch was split.
pub(crate) type Pieces = SmallVec<[Piece; 1]>;
