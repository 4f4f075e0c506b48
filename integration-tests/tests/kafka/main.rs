//! The client against real Apache Kafka, with the Java client and librdkafka as second opinions.

mod admin;
#[cfg(feature = "long")]
mod connections;
mod consumer;
mod consumer_offsets;
#[cfg(feature = "long")]
mod exactly_once;
mod exit;
mod other_clients;
#[cfg(feature = "long")]
mod outages;
mod producer;
mod security;
#[cfg(feature = "long")]
mod strangers;
mod versions;
