//! The two ends of a transaction: the application's `handles`, and the broker's `coordinator`.
//!
//! Between them, the sender task runs the machine in `state::transaction`.

mod coordinator;
mod handles;

pub(super) use coordinator::Coordinator;
pub(super) use handles::Command;
pub use handles::{Transaction, TransactionalProducer};
