//! The keys that Ottla acts on. `docs/settings.md` lists them, and a test holds it to this table.

use super::value::Kind::{self, *};

pub(super) struct Key {
    /// The Java client's name, where it has one.
    pub(super) name: &'static str,
    pub(super) aliases: &'static [&'static str],
    pub(super) kind: Kind,
}

pub(super) fn find(name: &str) -> Option<&'static Key> {
    KEYS.iter().find(|key| key.names().any(|known| known.eq_ignore_ascii_case(name)))
}

impl Key {
    pub(super) fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }
}

const fn key(name: &'static str, kind: Kind, aliases: &'static [&'static str]) -> Key {
    Key { name, aliases, kind }
}

pub(super) const KEYS: &[Key] = &[
    // The client.
    key("bootstrap.servers", Servers, &["metadata.broker.list"]),
    key("client.id", Text, &[]),
    key("bootstrap.timeout.ms", Millis, &[]),
    key("socket.connection.setup.timeout.ms", Millis, &[]),
    key("request.timeout.ms", Millis, &["socket.timeout.ms"]),
    key("default.api.timeout.ms", Millis, &[]),
    key("topic.metadata.propagation.max.ms", Millis, &[]),
    key("allow.auto.create.topics", Bool, &[]),
    key("connections.max.idle.ms", MillisOrNever, &[]),
    key("metadata.max.age.ms", MillisOrNever, &["topic.metadata.refresh.interval.ms"]),
    key("reconnect.backoff.ms", Millis, &[]),
    key("reconnect.backoff.max.ms", Millis, &[]),
    key("retry.backoff.ms", Millis, &[]),
    key("retry.backoff.max.ms", Millis, &[]),
    key("receive.message.max.bytes", Bytes, &[]),
    // Security.
    key("security.protocol", Choice(PROTOCOLS), &[]),
    key("ssl.truststore.location", PemPath, &["ssl.ca.location"]),
    key("ssl.truststore.certificates", Pem, &["ssl.ca.pem"]),
    key("ssl.keystore.location", PemPath, &[]),
    key("ssl.certificate.location", PemPath, &[]),
    key("ssl.key.location", PemPath, &[]),
    key("ssl.keystore.certificate.chain", Pem, &["ssl.certificate.pem"]),
    key("ssl.keystore.key", Pem, &["ssl.key.pem"]),
    key("ssl.endpoint.identification.algorithm", HostCheck, &[]),
    key("sasl.mechanism", Choice(MECHANISMS), &["sasl.mechanisms"]),
    key("sasl.jaas.config", Jaas, &[]),
    key("sasl.username", Credential, &[]),
    key("sasl.password", Credential, &[]),
    key("sasl.oauthbearer.token.endpoint.url", TokenFile, &[]),
    key("sasl.oauthbearer.extensions", Text, &[]),
    // Producers.
    key("acks", Choice(ACKS), &["request.required.acks"]),
    key("enable.idempotence", Bool, &[]),
    key("linger.ms", Millis, &["queue.buffering.max.ms"]),
    key("batch.size", Bytes, &[]),
    key("buffer.memory", Bytes, &["queue.buffering.max.kbytes"]),
    key("max.block.ms", Millis, &[]),
    key("retries", Count, &["message.send.max.retries"]),
    key("delivery.timeout.ms", MillisOrNever, &["message.timeout.ms"]),
    key("max.request.size", Bytes, &["message.max.bytes"]),
    key("max.in.flight.requests.per.connection", Count, &["max.in.flight"]),
    key("compression.type", Choice(CODECS), &["compression.codec"]),
    key("compression.level", Level, &[]),
    key("compression.gzip.level", Level, &[]),
    key("compression.zstd.level", Level, &[]),
    key("partitioner.class", Choice(JAVA_PARTITIONERS), &[]),
    key("partitioner", Choice(LIBRDKAFKA_PARTITIONERS), &[]),
    key("partitioner.ignore.keys", Bool, &[]),
    key("transactional.id", Text, &[]),
    key("transaction.timeout.ms", Millis, &[]),
    key("metadata.max.idle.ms", IdleMillis, &[]),
    // Consumers.
    key("group.id", Text, &[]),
    key("group.instance.id", Text, &[]),
    key("group.protocol", Choice(&[&["classic"], &["consumer"]]), &[]),
    key("group.remote.assignor", Text, &[]),
    key("partition.assignment.strategy", Choices(ASSIGNORS), &[]),
    key("session.timeout.ms", Millis, &[]),
    key("heartbeat.interval.ms", Millis, &[]),
    key("max.poll.interval.ms", Millis, &[]),
    key("max.poll.records", Count, &[]),
    key("enable.auto.commit", Bool, &["auto.commit.enable"]),
    key("auto.commit.interval.ms", Millis, &[]),
    key("enable.auto.offset.store", Bool, &[]),
    key("auto.offset.reset", Reset, &[]),
    key("isolation.level", Choice(&[&["read_committed"], &["read_uncommitted"]]), &[]),
    key("fetch.min.bytes", Bytes, &[]),
    key("fetch.max.bytes", Bytes, &[]),
    key("fetch.max.wait.ms", Millis, &["fetch.wait.max.ms"]),
    key("max.partition.fetch.bytes", Bytes, &["fetch.message.max.bytes"]),
    key("prefetch.max.bytes", Bytes, &["queued.max.messages.kbytes"]),
    key("check.crcs", Bool, &[]),
    key("client.rack", Text, &[]),
];

/// Each choice's spellings, the main one first.
pub(super) type Spellings = &'static [&'static [&'static str]];

const PROTOCOLS: Spellings = &[&["PLAINTEXT"], &["SSL"], &["SASL_PLAINTEXT"], &["SASL_SSL"]];
const MECHANISMS: Spellings =
    &[&["PLAIN"], &["SCRAM-SHA-256"], &["SCRAM-SHA-512"], &["OAUTHBEARER"]];
const ACKS: Spellings = &[&["all", "-1"], &["1"], &["0"]];
const CODECS: Spellings = &[&["none"], &["gzip"], &["snappy"], &["lz4"], &["zstd"]];
const JAVA_PARTITIONERS: Spellings = &[
    &["DefaultPartitioner", "org.apache.kafka.clients.producer.internals.DefaultPartitioner"],
    &["UniformStickyPartitioner", "org.apache.kafka.clients.producer.UniformStickyPartitioner"],
    &["RoundRobinPartitioner", "org.apache.kafka.clients.producer.RoundRobinPartitioner"],
];
const LIBRDKAFKA_PARTITIONERS: Spellings =
    &[&["murmur2_random"], &["consistent_random"], &["random"]];
const ASSIGNORS: Spellings = &[
    &["range", "org.apache.kafka.clients.consumer.RangeAssignor"],
    &["roundrobin", "org.apache.kafka.clients.consumer.RoundRobinAssignor"],
    &["sticky", "org.apache.kafka.clients.consumer.StickyAssignor"],
    &["cooperative-sticky", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"],
];
pub(super) const RESETS: Spellings =
    &[&["earliest", "smallest", "beginning"], &["latest", "largest", "end"], &["none", "error"]];
