//! Transactions: the calls to their `coordinator` and its `description` of them, the `producers`
//! that partitions know, and the `hanging` transactions on which the two disagree.

mod coordinator;
mod description;
mod hanging;
mod producers;

pub use coordinator::TransactionFilter;
pub use description::{TransactionDescription, TransactionListing, TransactionState};
pub use hanging::HangingTransaction;
pub use producers::ProducerState;
