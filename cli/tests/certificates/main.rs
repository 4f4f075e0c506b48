//! Key stores and certificates as the usual tools write them, on real Kafka.
