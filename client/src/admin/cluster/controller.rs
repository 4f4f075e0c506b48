//! Finding the controller, and making one request of it.

use ottla_codec::ResponseError;
use ottla_codec::messages::DescribeQuorumRequest;

use super::quorum;
use crate::admin::Admin;
use crate::admin::call::{Link, Target, only};
use crate::base::error::{Error, Result};

impl Admin {
    /// The node id of the active controller. Under KRaft that is the leader of the
    /// [quorum](Self::describe_quorum), which need not be a broker, and it takes `Describe` on the
    /// cluster to ask. Dropping the future has no effect on the cluster.
    pub async fn active_controller(&self) -> Result<i32> {
        let attempt = |link: Link| async move {
            let connection = &link.connection;
            // A KRaft broker names any broker as the controller, even where its quorum is hidden.
            let is_kraft = connection.version::<DescribeQuorumRequest>().is_ok()
                || connection.versions().finalized_feature("metadata.version").is_some();
            if is_kraft {
                return Ok(quorum::ask(&link).await?.leader());
            }
            let controller = self.describe_cluster().await?.controller().map(|it| it.id());
            controller.ok_or_else(|| Error::from_code(ResponseError::NotController.code(), None))
        };
        self.at_controller("describe the controller", attempt).await
    }

    /// Retries a conversation with the controller, or with the broker that forwards to it.
    /// `what` completes "could not".
    pub(in crate::admin) async fn at_controller<T, F: Future<Output = Result<T>>>(
        &self,
        what: &str,
        converse: impl Fn(Link) -> F,
    ) -> Result<T> {
        let attempt = || async {
            let broker = only(self.route(&[Target::Controller]).await)?;
            converse(self.link(broker).await?).await
        };
        self.retry(what, attempt).await
    }
}
