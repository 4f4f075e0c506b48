//! The client under injected faults, on the in-process cluster and mostly in simulated time.
//! Under the feature `long`, the tests named `on_kafka` run the same cases on real brokers.

mod admin;
mod bad_input;
mod connections;
mod consumer;
mod exactly_once;
mod metadata;
mod observability;
mod producer;
mod settings;
mod threads;
