//! The client against real Apache Kafka, with the Java client and librdkafka as second opinions.

mod admin;
#[cfg(feature = "long")]
mod connections;
mod consumer_offsets;
mod consuming;
mod exactly_once;
mod exit;
mod groups;
mod java_client;
mod leader_kill;
mod librdkafka;
#[cfg(feature = "long")]
mod outages;
mod producing;
mod scenarios;
mod security;
mod serializers;
#[cfg(feature = "long")]
mod strangers;
mod versions;
