//! The client against real Apache Kafka, with the Java client and librdkafka as second opinions.

mod admin;
mod consuming;
mod exactly_once;
mod groups;
mod consumer_offsets;
mod java_client;
mod leader_kill;
mod librdkafka;
mod producing;
mod scenarios;
mod security;
mod serializers;
mod versions;
