//! Finding the coordinator of a group or a transactional id.

use ottla_codec::ResponseError;
use ottla_codec::messages::FindCoordinatorRequest;

use super::Cluster;
use crate::error::{Error, Result, check_code};
use crate::net::{Broker, wire_string};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CoordinatorKind {
    Group = 0,
    Transaction = 1,
}

impl Cluster {
    /// One attempt. The first one on a new cluster makes the broker create its internal topic,
    /// and fails with an error that is cured by asking again.
    pub(crate) async fn find_coordinator(
        &self,
        kind: CoordinatorKind,
        key: &str,
    ) -> Result<Broker> {
        let request =
            FindCoordinatorRequest::default().with_key(wire_string(key)).with_key_type(kind as i8);
        let any_broker = &self.shared.any_broker;
        let (asked, reply) = any_broker.call(|_| request).await?;
        // Its answer may be out of date, and a caller who finds that out should hear another's.
        any_broker.move_on(&asked, false);
        check_code(reply.error_code, reply.error_message.as_deref())?;
        Broker::from_wire(*reply.node_id, &reply.host, reply.port, None)
            .ok_or_else(|| Error::from_code(ResponseError::CoordinatorNotAvailable.code(), None))
    }
}
