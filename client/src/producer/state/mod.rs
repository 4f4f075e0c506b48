//! The producer's state machines. They do no I/O and read no clock.
//!
//! [`Dispatch`] decides which batches go to which broker when, `partition` keeps one partition's
//! order and sequence numbers through retries, and [`Transactions`] runs one transaction at a time.

mod broker;
mod dispatch;
mod identity;
mod partition;
mod transaction;
mod unsettled;

use std::time::Duration;

use bytes::Bytes;
use ottla_codec::{SealedBatch, Stamp};
use smallvec::SmallVec;

pub(super) use dispatch::Dispatch;
pub(super) use identity::{Identity, Session};
pub(super) use transaction::{Call, GroupOffsets, Status, Step, Transactions, aborted};

use crate::base::backoff::Backoff;
use crate::base::error::Result;

/// A partition's number within one producer. They count up from 0.
pub(super) type Slot = usize;

/// A batch's number within one producer, in the order in which batches were opened.
pub(super) type Serial = u64;

/// A batch, or the piece of a split batch that starts at record `first`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchId {
    pub(super) serial: Serial,
    pub(super) first: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Leader {
    pub(super) id: i32,
    pub(super) epoch: i32,
}

pub(super) struct Rules {
    pub(super) idempotent: bool,
    pub(super) transactional: bool,
    pub(super) max_in_flight: usize,
    pub(super) max_request_size: usize,
    pub(super) retries: u32,
    pub(super) linger: Duration,
    pub(super) delivery_timeout: Duration,
    pub(super) backoff: Backoff,
}

/// What [`Dispatch`] asks of the sender.
#[derive(Debug)]
pub(super) enum Action {
    /// Close these open batches, and report them with `handle_sealed`.
    Take(Vec<(Slot, Serial)>),
    Split(Slot, BatchId, SealedBatch),
    Connect(i32),
    Send(i32, Vec<Outgoing>),
    /// `memory` is the whole batch's buffer, if it was ever sealed.
    Settle {
        serial: Serial,
        pieces: Pieces,
        memory: Option<Bytes>,
    },
    RefreshMetadata,
    /// The epochs of an idempotent producer's id have run out.
    RequestIdentity,
}

#[derive(Debug)]
pub(super) struct Outgoing {
    pub(super) slot: Slot,
    pub(super) id: BatchId,
    pub(super) batch: SealedBatch,
    pub(super) stamp: Stamp,
    pub(super) is_retry: bool,
}

/// How one attempt to write a batch ended. An error says whether it may be written all the same.
pub(super) struct Attempt {
    pub(super) slot: Slot,
    pub(super) id: BatchId,
    pub(super) result: Result<Written>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Written {
    pub(super) base_offset: i64,
    pub(super) log_append_time: Option<i64>,
}

impl Written {
    pub(super) const UNKNOWN_OFFSET: Self = Self { base_offset: -1, log_append_time: None };
}

/// The result of a batch's records from `first` up to the next piece.
#[derive(Debug)]
pub(super) struct Piece {
    pub(super) first: u32,
    pub(super) result: Result<Written>,
}

/// In order. There is one, unless the batch was split.
pub(super) type Pieces = SmallVec<[Piece; 1]>;
