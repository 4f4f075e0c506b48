//! What cures each fault.

use ottla_codec::ResponseError as E;

use crate::base::error::{Error, ErrorKind};

/// The general cure. A state machine first handles the codes that mean something special to it,
/// such as a rebalance or a gap in sequence numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Recovery {
    /// Ask the same broker again after a backoff.
    Retry,
    /// That broker may be gone or the wrong one. Look up the leader, coordinator or controller
    /// anew, and try again after a backoff.
    Rediscover,
    Fail,
}

impl Recovery {
    pub(crate) fn of(error: &Error) -> Self {
        match error.code() {
            Some(
                E::UnknownTopicOrPartition
                | E::UnknownTopicId
                | E::InconsistentTopicId
                | E::LeaderNotAvailable
                | E::NotLeaderOrFollower
                | E::ReplicaNotAvailable
                | E::BrokerNotAvailable
                | E::ListenerNotFound
                | E::KafkaStorageError
                | E::FencedLeaderEpoch
                | E::UnknownLeaderEpoch
                | E::NetworkException
                | E::RequestTimedOut
                | E::CoordinatorNotAvailable
                | E::NotCoordinator
                | E::NotController
                | E::RebootstrapRequired,
            ) => Self::Rediscover,
            Some(E::ConcurrentTransactions) => Self::Retry,
            Some(code) if code.is_retriable() => Self::Retry,
            Some(_) => Self::Fail,
            // A dead broker never says NOT_COORDINATOR, and a damaged frame ends one connection.
            None => match error.kind() {
                ErrorKind::Connection | ErrorKind::Timeout | ErrorKind::Protocol => {
                    Self::Rediscover
                }
                _ => Self::Fail,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passing_faults_are_never_final() {
        let of = |code: E| Recovery::of(&Error::from_code(code.code(), None));
        assert_eq!(of(E::KafkaStorageError), Recovery::Rediscover);
        assert_eq!(of(E::NotEnoughReplicas), Recovery::Retry);
        assert_eq!(of(E::CoordinatorLoadInProgress), Recovery::Retry);
        assert_eq!(of(E::UnknownLeaderEpoch), Recovery::Rediscover);
        assert_eq!(of(E::TopicAuthorizationFailed), Recovery::Fail);
        assert_eq!(of(E::Unknown(9999)), Recovery::Fail);
        assert_eq!(Recovery::of(&Error::timeout("silent", None)), Recovery::Rediscover);
    }
}
