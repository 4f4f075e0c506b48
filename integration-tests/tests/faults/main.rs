//! The client under injected faults, on the in-process cluster and mostly in simulated time.

mod admin;
mod bad_input;
mod connections;
mod consumer;
mod consuming;
mod exactly_once;
mod idempotence;
mod logins;
mod membership;
mod observability;
mod producing;
mod scenarios;
mod serializers;
mod settings;
mod streams;
mod threads;
mod transactions;
