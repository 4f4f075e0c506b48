//! The producer's line to coordinators, which give producer ids and run transactions.

use std::sync::Arc;
use std::time::Duration;

use ottla_codec::ResponseError;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::conversation::Conversation;
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::cluster::Cluster;
use crate::net::Pool;
use crate::producer::api::Settings;
use crate::producer::shared::LastFault;
use crate::producer::state::{Call, Registration};

pub(crate) struct Coordinator {
    pub(super) cluster: Cluster,
    pub(super) pool: Pool,
    pub(super) transactional_id: Option<String>,
    pub(super) transaction_timeout: Duration,
    pub(super) delivery_timeout: Duration,
    /// The client's count of replaced clusters when the present producer id was asked for.
    pub(super) issued_under: Mutex<Option<u32>>,
    pub(super) last_fault: LastFault,
}

/// How a [`Call`] ended.
pub(crate) struct Reply {
    /// With the registration for the next transaction, if the call gives one.
    pub(crate) result: Result<Option<Registration>>,
    /// Some attempt may have taken effect, or may yet, although we heard no success for it.
    pub(crate) doubt: bool,
}

/// A call retries only while this is held. An attempt that is out when it is dropped is still
/// awaited, so that it cannot reach the broker after the abort that follows.
pub(crate) struct KeepRetrying {
    _held: oneshot::Receiver<()>,
}

impl Coordinator {
    pub(crate) fn new(cluster: Cluster, settings: &Settings, last_fault: LastFault) -> Arc<Self> {
        Arc::new(Self {
            pool: cluster.pool(),
            cluster,
            transactional_id: settings.transactional_id.clone(),
            transaction_timeout: settings.transaction_timeout,
            delivery_timeout: settings.delivery_timeout,
            issued_under: Mutex::default(),
            last_fault,
        })
    }

    /// Fails if the client has moved to another cluster since the producer id was given. There it
    /// may be another producer's, and the broker would drop our records as its duplicates.
    pub(crate) fn check_issuer(&self) -> Result<()> {
        let identity = &self.cluster.context().cluster_identity;
        if self.issued_under.lock().is_none_or(|count| count == identity.replacements()) {
            return Ok(());
        }
        let message = format!(
            "this producer is fenced: cluster {:?} has replaced the one that has its transactions",
            identity.id().unwrap_or_default()
        );
        Err(Error::new(ErrorKind::Fenced, message).fatal())
    }

    /// Gets a new producer id, or the next epoch of a transactional id, within `limit`.
    pub(crate) async fn register(&self, limit: Duration) -> Result<Registration> {
        let registration = Conversation::new(self, None).init_producer_id(None, limit).await;
        registration.map_err(|error| match error.code() {
            Some(ResponseError::InvalidTransactionTimeout) => error
                .with_kind(ErrorKind::Config)
                .context("transaction.timeout.ms is above the broker's transaction.max.timeout.ms"),
            _ => error,
        })
    }

    /// Makes a call of the transaction's machine. `partitions` are those that it adds, if any.
    pub(crate) fn call(
        self: Arc<Self>,
        registration: Registration,
        call: Call,
        partitions: Vec<TopicPartition>,
    ) -> (impl Future<Output = Reply>, KeepRetrying) {
        let (retries, held) = oneshot::channel();
        let reply = async move {
            let conversation = Conversation::new(&self, Some(retries));
            let result = conversation.make(registration, call, &partitions).await;
            Reply { result, doubt: conversation.into_doubt() }
        };
        (reply, KeepRetrying { _held: held })
    }
}
