//! Keys of other clients that Ottla does not act on.

use super::keys::without_topic_prefix;

pub(super) const OWN_TOKENS: &str = "give Sasl::oauth_bearer a source of tokens, or keep a token \
    in a file and set sasl.oauthbearer.token.endpoint.url=file:PATH";
const OWN_TLS: &str = "build a rustls ClientConfig that does this, and pass it to Tls::rustls";

#[derive(Clone, Copy)]
pub(super) enum Verdict {
    /// The value asks for what Ottla always does.
    AlreadySo,
    Ignored(&'static str),
    /// Going on without it would break a promise. The text says what to do.
    Refused(&'static str),
}

use Verdict::{AlreadySo, Ignored, Refused};

struct Rule {
    /// Separated by spaces. One that ends in `*` is a prefix.
    keys: &'static str,
    /// Values, or their last dotted parts, that are [`AlreadySo`].
    ours: &'static [&'static str],
    otherwise: Verdict,
}

const fn rule(keys: &'static str, ours: &'static [&'static str], otherwise: Verdict) -> Rule {
    Rule { keys, ours, otherwise }
}

/// `None` if no client that we know has this key, which is in lower case.
pub(super) fn judge(name: &str, value: &str) -> Option<Verdict> {
    let name = without_topic_prefix(name);
    let covers =
        |key: &str| key.strip_suffix('*').map_or(key == name, |start| name.starts_with(start));
    let rule = RULES.iter().find(|rule| rule.keys.split_whitespace().any(covers))?;
    let last_part = value.rsplit('.').next().unwrap_or_default();
    let is_ours =
        |ours: &&str| ours.eq_ignore_ascii_case(value) || ours.eq_ignore_ascii_case(last_part);
    Some(match rule.otherwise {
        _ if value.is_empty() || rule.ours.iter().any(is_ours) => AlreadySo,
        verdict => verdict,
    })
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    RULES.iter().flat_map(|rule| rule.keys.split_whitespace())
}

/// The first rule that covers a key decides.
const RULES: &[Rule] = &[
    // A file's first bytes tell its format.
    rule(
        "ssl.truststore.type ssl.keystore.type",
        &["PEM", "JKS", "PKCS12"],
        Refused("export the store as PKCS12; for a hardware key, use Tls::rustls"),
    ),
    rule(
        "sasl.kerberos.*",
        &[],
        Ignored("tickets come from the keytab or the cache at each login"),
    ),
    rule(
        "sasl.login.class",
        &["DefaultLogin", "KerberosLogin", "OAuthBearerRefreshingLogin"],
        Refused("Java classes cannot run here; use Sasl::oauth_bearer or the trait SaslMechanism"),
    ),
    rule("sasl.oauthbearer.method", &["default", "oidc"], Refused("it must be default or oidc")),
    rule(
        "enable.sasl.oauthbearer.unsecure.jwt sasl.oauthbearer.metadata.*",
        &["false", "none"],
        Refused(OWN_TOKENS),
    ),
    rule(
        "sasl.login.*",
        &[],
        Ignored("a token is renewed at half its life, within socket.connection.setup.timeout.ms"),
    ),
    rule(
        "sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.expected.* sasl.oauthbearer.allow.*
         sasl.oauthbearer.jwks.* sasl.oauthbearer.scope.claim.name sasl.oauthbearer.sub.claim.name
         sasl.oauthbearer.jwt.validator.class",
        &[],
        Ignored("only the broker checks a token"),
    ),
    rule("sasl.oauthbearer.config", &[], Ignored("it is for librdkafka's callbacks")),
    rule("ssl.crl.location ssl.engine.* ssl.cipher.suites", &["dynamic"], Refused(OWN_TLS)),
    rule(
        "ssl.protocol ssl.provider ssl.providers ssl.curves.list ssl.sigalgs.list
         ssl.keymanager.algorithm ssl.trustmanager.algorithm ssl.secure.random.implementation
         ssl.ca.certificate.stores security.providers",
        &[],
        Ignored("TLS 1.2 and 1.3 are offered, with the back end's own choice of algorithms"),
    ),
    rule(
        "error_cb throttle_cb stats_cb log_cb background_event_cb socket_cb connect_cb
         closesocket_cb open_cb resolve_cb consume_cb rebalance_cb offset_commit_cb dr_cb dr_msg_cb
         partitioner_cb oauthbearer_token_refresh_cb ssl.certificate.verify_cb msg_order_cmp opaque
         default_topic_conf interceptors enabled_events ssl_key ssl_certificate ssl_ca
         ssl_engine_callback_data",
        &[],
        Ignored("it is for librdkafka's C functions"),
    ),
    rule(
        "interceptor.classes plugin.library.paths config.providers config.providers.*",
        &[],
        Refused(
            "plug-ins cannot run here; do their work in your own code, as in an interceptor, and remove the key",
        ),
    ),
    rule(
        "key.serializer value.serializer key.deserializer value.deserializer key.serializer.*
         value.serializer.* key.deserializer.* value.deserializer.* serializer.encoding
         deserializer.encoding",
        &[],
        Ignored("records hold bytes; for typed keys and values, see ottla::serialize::TypedTopic"),
    ),
    rule(
        "schema.registry.* basic.auth.* bearer.auth.* specific.avro.* specific.protobuf.*
         json.key.type json.value.type avro.use.logical.type.converters latest.compatibility.strict
         http.connect.timeout.ms key.schema.id.deserializer value.schema.id.deserializer avro.*
         id.compatibility.strict derive.type schema.reflection skip.known.types latest.cache.*
         json.oneof.for.nullables json.schema.* json.write.* json.indent.output json.fail.unknown.*
         reference.* url.randomize",
        &[],
        Ignored("it is for a part of Confluent's serializers that ottla-schema does not have"),
    ),
    rule(
        "use.schema.id use.schema.guid",
        &["-1"],
        Refused("give the format that schema, or set use.latest.version"),
    ),
    rule(
        "client.dns.lookup broker.address.ttl broker.address.family",
        &["use_all_dns_ips", "any"],
        Ignored("names are resolved on every dial, and all their addresses are tried"),
    ),
    rule(
        "socket.keepalive.enable socket.nagle.disable",
        &["true"],
        Ignored("TCP keep-alive is always on, and Nagle's algorithm is always off"),
    ),
    rule(
        "send.buffer.bytes receive.buffer.bytes socket.send.buffer.bytes
         socket.receive.buffer.bytes",
        &["-1", "0"],
        Ignored("the system sizes socket buffers; a Connector can set them"),
    ),
    rule(
        "api.version.request api.version.request.timeout.ms api.version.fallback.ms
         broker.version.fallback",
        &["true"],
        Ignored("versions are always negotiated"),
    ),
    rule(
        "metadata.recovery.strategy metadata.recovery.rebootstrap.trigger.ms",
        &["rebootstrap"],
        Ignored("the bootstrap servers are asked whenever no known broker answers"),
    ),
    rule(
        "metric.reporters metrics.num.samples metrics.recording.level metrics.sample.window.ms
         auto.include.jmx.reporter statistics.interval.ms",
        &["false", "0"],
        Ignored(
            "take snapshots with the metrics() methods, or export them with the feature metrics",
        ),
    ),
    rule(
        "debug log_level log.queue log.thread.name log.connection.close",
        &[],
        Ignored("Ottla logs through the tracing crate"),
    ),
    rule(
        "queue.buffering.max.messages batch.num.messages queued.min.messages",
        &[],
        Ignored("batches and buffers are limited in bytes, not in records"),
    ),
    rule("compression.lz4.level", &[], Ignored("lz4 has one level here")),
    rule(
        "partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms
         sticky.partitioning.linger.ms",
        &["true"],
        Ignored("records without a key move on every batch.size bytes, and avoid slow brokers"),
    ),
    rule(
        "enable.gapless.guarantee transaction.two.phase.commit.enable",
        &["false"],
        Refused("use a transaction to write all of some records or none"),
    ),
    rule(
        "exclude.internal.topics",
        &["true"],
        Ignored("a pattern never matches an internal topic"),
    ),
    rule("bootstrap.controllers", &[], Refused("Ottla talks to brokers, so set bootstrap.servers")),
    rule("share.*", &[], Ignored("it is a config of the share group, which the broker keeps")),
    rule(
        "metadata.cluster.check.enable",
        &["true"],
        Ignored("each connection is always checked to reach the client's own cluster"),
    ),
    rule(
        "partitioner.rack.aware",
        &["false"],
        Ignored("records without a key go to leaders in any rack"),
    ),
    rule(
        "bootstrap.resolve.timeout.ms",
        &["0"],
        Ignored("names are looked up until bootstrap.timeout.ms, or see bootstrap.in.background"),
    ),
    rule("topic.blacklist", &[], Refused("subscribe to a list or a pattern without those topics")),
    rule(
        "socket.connection.setup.timeout.max.ms socket.max.fails
         socket.blocking.max.ms reconnect.backoff.jitter.ms message.copy.max.bytes
         topic.metadata.refresh.fast.interval.ms topic.metadata.refresh.fast.cnt
         topic.metadata.refresh.sparse metadata.request.timeout.ms coordinator.query.interval.ms
         fetch.error.backoff.ms fetch.queue.backoff.ms queue.buffering.backpressure.threshold
         delivery.report.only.error produce.offset.report queuing.strategy offset.store.method
         offset.store.path offset.store.sync.interval.ms consume.callback.max.messages
         group.protocol.type internal.termination.signal enable.random.seed builtin.features
         client.software.name client.software.version internal.leave.group.on.close
         internal.throw.on.fetch.stable.offset.unsupported buffer.memory.allocation.strategy",
        &[],
        Ignored("it tunes a part of another client that Ottla does not have"),
    ),
];
