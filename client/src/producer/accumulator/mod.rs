//! From `send` to a batch, on the caller's thread.
//!
//! `intake` finds the topic in `routes`, asks the `partitioner`, and encodes the record into the
//! open batch of that partition's `queue`, which is charged to the `budget`. `typed` serializes a
//! record first. The sender hears of each batch through the `inbox`.

mod budget;
mod inbox;
mod intake;
mod partitioner;
mod queue;
mod routes;
mod typed;

pub(super) use budget::Budget;
pub(super) use inbox::{Event, Inbox, Token, Unsettled};
pub use partitioner::{KeyHash, PartitionQuery, Partitioner, Partitioning};
pub(super) use queue::{Batch, PartitionQueue};
pub(super) use routes::{Missing, Routes};
