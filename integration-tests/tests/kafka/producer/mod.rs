//! The producer on real brokers.

#[cfg(feature = "long")]
mod leader_kill;
mod sending;
