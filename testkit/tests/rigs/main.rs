//! The in-process cluster, the proxy and the history checker.
//!
//! Tests with `real_kafka` in their names start brokers; the rest need only Rust.

mod client;
mod conformance;
mod controls;
mod faults;
mod history;
#[cfg(feature = "kcat")]
mod kcat;
mod wire;
