//! The consumer on real brokers.

mod groups;
mod polling;
