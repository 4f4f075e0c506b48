//! The client against real Apache Kafka, with the Java client and librdkafka as second opinions.

mod admin;
mod consuming;
mod java_client;
mod producing;
mod serializers;
