//! The client under injected faults, on the in-process cluster and mostly in simulated time.
//! Under the feature `long`, the tests named `on_kafka` run the same cases on real brokers.

mod admin;
mod bad_input;
mod connections;
mod consumer;
mod consuming;
mod dead_partitions;
mod exactly_once;
mod idempotence;
mod logins;
mod membership;
mod observability;
mod producing;
mod scenarios;
mod serializers;
mod settings;
mod strangers;
mod streams;
mod threads;
mod topic_ids;
mod transactions;
mod unawaited;
