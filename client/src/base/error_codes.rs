//! What a broker's error code is called, and which kind of error it is.

use ottla_codec::ResponseError;

use super::error::ErrorKind;

/// The name that Kafka's own docs and logs use, such as `NOT_LEADER_OR_FOLLOWER`.
pub(super) fn code_name(code: i16) -> String {
    let known = match ResponseError::try_from_code(code) {
        None | Some(ResponseError::Unknown(_)) => {
            let name = ottla_codec::newer::error_name(code);
            return name.map_or_else(|| format!("error code {code}"), str::to_owned);
        }
        Some(known) => format!("{known:?}"),
    };
    let mut name = String::new();
    for c in known.chars() {
        if c.is_ascii_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(c.to_ascii_uppercase());
    }
    name
}

pub(super) fn kind_of(code: i16) -> ErrorKind {
    use ResponseError as E;
    match ResponseError::try_from_code(code) {
        Some(E::UnknownTopicOrPartition | E::UnknownTopicId) => ErrorKind::UnknownTopic,
        Some(E::InvalidTopicException) => ErrorKind::InvalidTopic,
        Some(E::TopicAlreadyExists) => ErrorKind::TopicExists,
        Some(E::GroupIdNotFound) => ErrorKind::UnknownGroup,
        Some(E::TransactionalIdNotFound) => ErrorKind::UnknownTransaction,
        Some(E::MessageTooLarge | E::RecordListTooLarge) => ErrorKind::RecordTooLarge,
        Some(E::CorruptMessage) => ErrorKind::Corrupt,
        Some(
            E::UnsupportedVersion | E::UnsupportedForMessageFormat | E::UnsupportedCompressionType,
        ) => ErrorKind::Unsupported,
        Some(E::SaslAuthenticationFailed | E::UnsupportedSaslMechanism | E::IllegalSaslState) => {
            ErrorKind::Authentication
        }
        Some(
            E::TopicAuthorizationFailed
            | E::GroupAuthorizationFailed
            | E::ClusterAuthorizationFailed
            | E::TransactionalIdAuthorizationFailed,
        ) => ErrorKind::Authorization,
        Some(E::ProducerFenced | E::FencedInstanceId) => ErrorKind::Fenced,
        _ => ErrorKind::Broker,
    }
}
