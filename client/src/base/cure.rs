//! What a person can do about a broker's refusal.

use ottla_codec::ResponseError as E;

/// What a producer asks for. Each completes "asked to".
pub(crate) const GET_PRODUCER_ID: &str = "get a producer id";
pub(crate) const WRITE_RECORDS: &str = "write records";
/// The same for a consumer.
pub(crate) const READ_RECORDS: &str = "read records";

/// `asked` is empty if the request is not known.
pub(super) fn cure(code: i16, asked: &str) -> Option<String> {
    let allow = |resource: &str, otherwise: &str| {
        let operation = operation(asked).unwrap_or(otherwise);
        Some(format!("allow this principal {operation} on the {resource}"))
    };
    let cure = match E::try_from_code(code)? {
        E::ClusterAuthorizationFailed if matches!(asked, GET_PRODUCER_ID | WRITE_RECORDS) => {
            "allow this principal IdempotentWrite on the cluster or, from Kafka 2.8 on, Write on \
             any topic, or set enable.idempotence=false"
        }
        E::ClusterAuthorizationFailed if asked.starts_with("abort") => {
            "allow this principal Alter on the cluster or, on older brokers, ClusterAction"
        }
        E::ClusterAuthorizationFailed
            if asked.ends_with("reassignment") || asked.starts_with("elect") =>
        {
            "allow this principal Alter on the cluster"
        }
        E::ClusterAuthorizationFailed => return allow("cluster", "Describe"),
        E::TopicAuthorizationFailed
            if asked.ends_with("group's offset") || asked.ends_with("producers") =>
        {
            "allow this principal Read on the topic"
        }
        E::TopicAuthorizationFailed => {
            return allow("topic", "Read (to consume), Write (to produce) or Describe (to see it)");
        }
        E::GroupAuthorizationFailed => match operation(asked) {
            Some("Delete" | "Describe" | "DescribeConfigs" | "AlterConfigs") => {
                return allow("group", "");
            }
            _ => "allow this principal Read on the group",
        },
        E::TransactionalIdAuthorizationFailed if asked.starts_with("describe") => {
            "allow this principal Describe on the transactional id"
        }
        E::TransactionalIdAuthorizationFailed => {
            "allow this principal Write on the transactional id"
        }
        E::NotEnoughReplicas | E::NotEnoughReplicasAfterAppend => {
            "bring back as many replicas as the topic's min.insync.replicas, or lower that"
        }
        E::InvalidTimestamp => {
            "check the record's timestamp, and this machine's clock, against the topic's \
             message.timestamp.before.max.ms and message.timestamp.after.max.ms"
        }
        E::RecordListTooLarge => "raise the topic's segment.bytes",
        E::UnsupportedForMessageFormat => {
            "raise the topic's message.format.version to 0.11 or later, or do without idempotence, \
             transactions and lookups by time"
        }
        E::UnsupportedCompressionType => {
            "use another compression.type, or raise the brokers' inter.broker.protocol.version"
        }
        E::OffsetMetadataTooLarge => "keep it within the brokers' offset.metadata.max.bytes",
        E::GroupMaxSizeReached => "run fewer members, or raise the brokers' group.max.size",
        E::InconsistentGroupProtocol => {
            "give all members one partition.assignment.strategy in common, or use another group.id"
        }
        E::ListenerNotFound => "give every broker the listener that this client connects to",
        E::TopicDeletionDisabled => "set the brokers' delete.topic.enable",
        E::NonEmptyGroup => "stop the group's members first",
        E::SecurityDisabled => "set the brokers' authorizer.class.name",
        E::DelegationTokenAuthDisabled => "set the brokers' delegation.token.secret.key",
        E::DelegationTokenRequestNotAllowed => {
            "log in with SASL or a client certificate, and not with a delegation token"
        }
        E::DelegationTokenAuthorizationFailed => "allow this principal CreateTokens on the user",
        E::DelegationTokenOwnerMismatch => "log in as the token's owner, or as one of its renewers",
        _ => return None,
    };
    Some(cure.to_owned())
}

/// The operation of an ACL that a request needs.
fn operation(asked: &str) -> Option<&'static str> {
    let is_about_configs = asked.contains("config") || asked.ends_with("quotas");
    Some(match asked.split(' ').next()? {
        "describe" | "read" if is_about_configs => "DescribeConfigs",
        _ if is_about_configs => "AlterConfigs",
        "create" | "delete" if asked.ends_with("ACL") => "Alter",
        "alter" | "update" if asked.ends_with("credentials") || asked.ends_with("features") => {
            "Alter"
        }
        "create" | "add" if asked.ends_with("partitions") => "Alter",
        "write" | "add" => "Write",
        "read" | "commit" => "Read",
        "create" => "Create",
        "delete" => "Delete",
        "describe" | "list" => "Describe",
        _ => return None,
    })
}
