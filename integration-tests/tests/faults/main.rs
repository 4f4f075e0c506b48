//! The client under injected faults, on the in-process cluster and mostly in simulated time.

mod idempotence;
