//! The two ends of a transaction: the application's `handles`, and the broker's `coordinator`.
//!
//! Between them, the sender task runs the machine in `state::transaction`. Each call that
//! it asks for is one `conversation`, which retries the `requests` of that step.

mod conversation;
mod coordinator;
mod handles;
mod requests;

pub(super) use coordinator::{Coordinator, KeepRetrying, Reply};
pub(super) use handles::Command;
pub use handles::{Transaction, TransactionalProducer};
