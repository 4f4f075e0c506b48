//! The client under injected faults, on the in-process cluster and mostly in simulated time.

mod admin;
mod bad_input;
mod consumer;
mod consuming;
mod exactly_once;
mod idempotence;
mod membership;
mod producing;
mod scenarios;
mod serializers;
mod streams;
mod threads;
mod transactions;
