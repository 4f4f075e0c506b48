//! The consumer's state machines. None of them does I/O, takes a lock or reads a clock.
//!
//! The [`inbox`] holds what the application and both tasks share. The fetch task owns a
//! [`fetch::Fetcher`] and the heartbeat task a [`group::Group`]; each takes in replies through
//! `handle_*`, and says in `advance` what to do next.

pub(super) mod budget;
pub(super) mod fetch;
pub(super) mod group;
pub(super) mod inbox;
pub(super) mod passes;
pub(super) mod position;
mod progress;
pub(super) mod tally;
pub(super) mod turn;
