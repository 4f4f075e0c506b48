//! The keys that Ottla acts on. `docs/settings.md` lists them, and a test holds it to this table.

use super::value::Kind::{self, *};

pub(super) struct Key {
    /// The Java client's name, where it has one.
    pub(super) name: &'static str,
    pub(super) aliases: &'static [&'static str],
    pub(super) kind: Kind,
}

pub(super) fn find(name: &str) -> Option<&'static Key> {
    let name = without_topic_prefix(name);
    KEYS.iter().find(|key| key.names().any(|known| known.eq_ignore_ascii_case(name)))
}

/// librdkafka also takes the keys of a topic after `topic.`.
pub(super) fn without_topic_prefix(name: &str) -> &str {
    const OF_TOPICS: &str = "acks request. message.timeout. delivery.timeout. partitioner \
        compression. auto. enable.auto.commit queuing. produce. offset.store. consume.";
    let is_of_topic = |rest: &&str| OF_TOPICS.split_whitespace().any(|it| rest.starts_with(it));
    name.strip_prefix("topic.").filter(is_of_topic).unwrap_or(name)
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
    key("bootstrap.in.background", Bool, &[]),
    key("socket.connection.setup.timeout.ms", Millis, &[]),
    key("request.timeout.ms", Millis, &[]),
    key("socket.timeout.ms", Millis, &[]),
    key("default.api.timeout.ms", Millis, &[]),
    key("topic.metadata.propagation.max.ms", Millis, &[]),
    key("allow.auto.create.topics", Bool, &[]),
    key("enable.metrics.push", Bool, &[]),
    key("connections.max.idle.ms", MillisOrNever, &[]),
    key("metadata.max.age.ms", MillisOrNever, &[]),
    key("topic.metadata.refresh.interval.ms", MillisOrNever, &[]),
    key("reconnect.backoff.ms", Millis, &[]),
    key("reconnect.backoff.max.ms", Millis, &[]),
    key("retry.backoff.ms", Millis, &[]),
    key("retry.backoff.max.ms", Millis, &[]),
    key("receive.message.max.bytes", Bytes, &[]),
    // Security.
    key("security.protocol", Choice(PROTOCOLS), &[]),
    key("ssl.truststore.location", Path, &["ssl.ca.location"]),
    key("ssl.truststore.password", Password, &[]),
    key("ssl.truststore.certificates", Pem, &["ssl.ca.pem"]),
    key("ssl.keystore.location", Path, &[]),
    key("ssl.keystore.password", Password, &[]),
    key("ssl.certificate.location", Path, &[]),
    key("ssl.key.location", Path, &[]),
    key("ssl.key.password", Password, &[]),
    key("ssl.keystore.certificate.chain", Pem, &["ssl.certificate.pem"]),
    key("ssl.keystore.key", Pem, &["ssl.key.pem"]),
    key("ssl.endpoint.identification.algorithm", HostCheck, &[]),
    key("enable.ssl.certificate.verification", Bool, &[]),
    key("ssl.enabled.protocols", TlsVersions, &[]),
    key("ssl.backend", Choice(&[&["rustls"], &["openssl"]]), &[]),
    key("sasl.mechanism", Choice(MECHANISMS), &["sasl.mechanisms"]),
    key("sasl.jaas.config", Jaas, &[]),
    key("sasl.username", Credential, &[]),
    key("sasl.password", Credential, &[]),
    key("sasl.scram.tokenauth", Bool, &[]),
    key("sasl.login.callback.handler.class", Class(HANDLERS), &[]),
    key("sasl.client.callback.handler.class", Class(HANDLERS), &[]),
    key("sasl.kerberos.service.name", Text, &[]),
    key("sasl.kerberos.principal", Text, &[]),
    key("sasl.kerberos.keytab", Path, &[]),
    key("sasl.kerberos.ticket.cache", Path, &[]),
    key("sasl.aws.profile", Text, &[]),
    key("sasl.aws.region", Text, &[]),
    // OAuth.
    key("sasl.oauthbearer.token.endpoint.url", Url, &[]),
    key("sasl.oauthbearer.client.credentials.client.id", Text, &["sasl.oauthbearer.client.id"]),
    key(
        "sasl.oauthbearer.client.credentials.client.secret",
        Password,
        &["sasl.oauthbearer.client.secret"],
    ),
    key("sasl.oauthbearer.scope", Text, &[]),
    key("sasl.oauthbearer.extensions", Text, &[]),
    key("sasl.oauthbearer.header.urlencode", Bool, &[]),
    key("sasl.oauthbearer.grant.type", Choice(GRANTS), &[]),
    key("sasl.oauthbearer.jwt.retriever.class", Class(RETRIEVERS), &[]),
    key("sasl.oauthbearer.assertion.file", Path, &[]),
    key("sasl.oauthbearer.assertion.private.key.file", Path, &[]),
    key("sasl.oauthbearer.assertion.private.key.pem", Pem, &[]),
    key("sasl.oauthbearer.assertion.private.key.passphrase", Password, &[]),
    key("sasl.oauthbearer.assertion.algorithm", Choice(&[&["RS256"], &["ES256"]]), &[]),
    key("sasl.oauthbearer.assertion.claim.iss", Text, &[]),
    key("sasl.oauthbearer.assertion.claim.sub", Text, &[]),
    key("sasl.oauthbearer.assertion.claim.aud", Text, &[]),
    key("sasl.oauthbearer.assertion.claim.exp.seconds", Count, &[]),
    key("sasl.oauthbearer.assertion.claim.nbf.seconds", Count, &[]),
    key("sasl.oauthbearer.assertion.claim.jti.include", Bool, &[]),
    key(
        "sasl.oauthbearer.assertion.template.file",
        Path,
        &["sasl.oauthbearer.assertion.jwt.template.file"],
    ),
    key("https.ca.location", Path, &[]),
    key("https.ca.password", Password, &[]),
    key("https.ca.pem", Pem, &[]),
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
    key("enable.partition.eof", Bool, &[]),
    key("check.crcs", Bool, &[]),
    key("client.rack", Text, &[]),
    key("share.acknowledgement.mode", Choice(&[&["implicit"], &["explicit"]]), &[]),
    key("share.acquire.mode", Choice(&[&["batch_optimized"], &["record_limit"]]), &[]),
    // A schema registry. Its `schema.registry.ssl.*` keys are those of TLS above.
    key("schema.registry.url", Url, &[]),
    key(
        "basic.auth.credentials.source",
        Choice(&[&["USER_INFO"], &["URL"], &["SASL_INHERIT"]]),
        &["schema.registry.basic.auth.credentials.source"],
    ),
    key("basic.auth.user.info", Password, &["schema.registry.basic.auth.user.info"]),
    key(
        "bearer.auth.credentials.source",
        Choice(BEARER_SOURCES),
        &["schema.registry.bearer.auth.credentials.source"],
    ),
    key("bearer.auth.token", Password, &["schema.registry.bearer.auth.token"]),
    key(
        "bearer.auth.issuer.endpoint.url",
        Url,
        &["schema.registry.bearer.auth.issuer.endpoint.url"],
    ),
    key("bearer.auth.client.id", Text, &["schema.registry.bearer.auth.client.id"]),
    key("bearer.auth.client.secret", Password, &["schema.registry.bearer.auth.client.secret"]),
    key("bearer.auth.scope", Text, &["schema.registry.bearer.auth.scope"]),
    key("bearer.auth.logical.cluster", Text, &["schema.registry.bearer.auth.logical.cluster"]),
    key("bearer.auth.identity.pool.id", Text, &["schema.registry.bearer.auth.identity.pool.id"]),
    key("auto.register.schemas", Bool, &[]),
    key("use.latest.version", Bool, &[]),
    key("normalize.schemas", Bool, &[]),
    key("key.subject.name.strategy", Class(SUBJECT_STRATEGIES), &[]),
    key("value.subject.name.strategy", Class(SUBJECT_STRATEGIES), &[]),
    key("key.schema.id.serializer", Class(ID_SERIALIZERS), &[]),
    key("value.schema.id.serializer", Class(ID_SERIALIZERS), &[]),
    key("json.fail.invalid.schema", Bool, &[]),
    key("schema.registry.max.schemas.per.subject", Count, &["max.schemas.per.subject"]),
    key("schema.registry.http.read.timeout.ms", Millis, &["http.read.timeout.ms"]),
    key("schema.registry.max.retries", Count, &["max.retries"]),
    key("schema.registry.retries.wait.ms", Millis, &["retries.wait.ms"]),
    key("schema.registry.retries.max.wait.ms", Millis, &["retries.max.wait.ms"]),
];

/// Each choice's spellings, the main one first.
pub(super) type Spellings = &'static [&'static [&'static str]];

const PROTOCOLS: Spellings = &[&["PLAINTEXT"], &["SSL"], &["SASL_PLAINTEXT"], &["SASL_SSL"]];
const MECHANISMS: Spellings = &[
    &["PLAIN"],
    &["SCRAM-SHA-256"],
    &["SCRAM-SHA-512"],
    &["OAUTHBEARER"],
    &["GSSAPI"],
    &["AWS_MSK_IAM"],
];
const HANDLERS: Spellings = &[
    &["OAuthBearerLoginCallbackHandler", "JaasClientOauthLoginCallbackHandler"],
    &["IAMClientCallbackHandler"],
    &["IAMOAuthBearerLoginCallbackHandler"],
];
const RETRIEVERS: Spellings = &[
    &["DefaultJwtRetriever", "ClientCredentialsJwtRetriever", "FileJwtRetriever"],
    &["JwtBearerJwtRetriever"],
];
const GRANTS: Spellings =
    &[&["client_credentials"], &["urn:ietf:params:oauth:grant-type:jwt-bearer"]];
const BEARER_SOURCES: Spellings =
    &[&["STATIC_TOKEN"], &["OAUTHBEARER"], &["SASL_OAUTHBEARER_INHERIT"]];
const SUBJECT_STRATEGIES: Spellings =
    &[&["TopicNameStrategy"], &["RecordNameStrategy"], &["TopicRecordNameStrategy"]];
const ID_SERIALIZERS: Spellings = &[&["PrefixSchemaIdSerializer"], &["HeaderSchemaIdSerializer"]];
const ACKS: Spellings = &[&["all", "-1"], &["1"], &["0"]];
const CODECS: Spellings = &[&["none"], &["gzip"], &["snappy"], &["lz4"], &["zstd"]];
const JAVA_PARTITIONERS: Spellings = &[
    &["DefaultPartitioner", "org.apache.kafka.clients.producer.internals.DefaultPartitioner"],
    &["UniformStickyPartitioner", "org.apache.kafka.clients.producer.UniformStickyPartitioner"],
    &["RoundRobinPartitioner", "org.apache.kafka.clients.producer.RoundRobinPartitioner"],
];
const LIBRDKAFKA_PARTITIONERS: Spellings = &[
    &["murmur2_random"],
    &["murmur2"],
    &["consistent_random"],
    &["consistent"],
    &["fnv1a_random"],
    &["fnv1a"],
    &["random"],
];
const ASSIGNORS: Spellings = &[
    &["range", "org.apache.kafka.clients.consumer.RangeAssignor"],
    &["roundrobin", "org.apache.kafka.clients.consumer.RoundRobinAssignor"],
    &["sticky", "org.apache.kafka.clients.consumer.StickyAssignor"],
    &["cooperative-sticky", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor"],
];
pub(super) const RESETS: Spellings =
    &[&["earliest", "smallest", "beginning"], &["latest", "largest", "end"], &["none", "error"]];
