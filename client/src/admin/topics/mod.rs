//! Topics: their `creation`, `growth` and `deletion`, and the `sizes` that brokers then show.

mod creation;
mod deletion;
mod growth;
mod sizes;

pub use creation::NewTopic;
pub use growth::NewPartitions;

/// A KRaft controller writes no more records for one request. A topic, a partition and a config
/// take one each.
const MAX_RECORDS: usize = 10_000;
