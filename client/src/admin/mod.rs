//! Managing a cluster: its topics, configs, offsets, groups, replicas and transactions.
//!
//! ```no_run
//! use ottla::admin::NewTopic;
//!
//! # async fn run(client: ottla::Client) -> ottla::Result<()> {
//! let admin = client.admin();
//! admin.create_topic(NewTopic::new("orders").partitions(12)).await?;
//!
//! let lag = admin.group_lag("billing").await?;
//! println!("billing is {} records behind", lag.total());
//! # Ok(()) }
//! ```

// One file or folder for each resource. They all make their requests through `call`.
mod access;
mod call;
mod cluster;
mod configs;
mod groups;
mod metadata;
mod offsets;
mod replicas;
mod topics;
mod transactions;
mod unread;

use std::fmt;
use std::time::Duration;

use tokio::time::Instant;

pub use access::*;
pub use cluster::*;
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use groups::{
    GroupDescription, GroupLag, GroupListing, GroupMember, GroupState, GroupType, PartitionLag,
    ShareGroupOffset,
};
pub use metadata::{Broker, ClusterDescription, PartitionDescription, TopicDescription};
pub use offsets::{ListedOffset, OffsetSpec};
pub use replicas::{ElectionType, LogDir, Reassignment, ReplicaLog};
pub use topics::{NewPartitions, NewTopic};
pub use transactions::{
    HangingTransaction, ProducerState, TransactionDescription, TransactionFilter,
    TransactionListing, TransactionState,
};
pub use unread::{LogExcerpt, Unread};

use crate::base::settings::capped;
use crate::cluster::Cluster;
use crate::net::Pool;

/// Makes administrative calls. Get one from [`Client::admin`](crate::Client::admin), and keep it:
/// clones share its connections.
///
/// A call that takes many items sends each broker its share in few requests, and returns one
/// result for each item, in their order. One item's failure leaves the others alone.
///
/// Each call retries passing faults until the client's
/// [API timeout](crate::ClientBuilder::api_timeout), or a [limit of its own](Self::within).
/// Dropping a call's future stops its retries, but a request that was already sent may still take
/// effect.
#[derive(Clone)]
#[doc(alias = "AdminClient")]
pub struct Admin {
    cluster: Cluster,
    pool: Pool,
    /// What [`within`](Self::within) was given, and when that is over.
    limit: Option<(Duration, Instant)>,
}

impl Admin {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { pool: Pool::new(cluster.context().clone()), cluster, limit: None }
    }

    /// A handle whose calls end within `limit` **from now**, however many steps they take. The limit
    /// takes the place of the API timeout, and may be longer. Make one for each call, or for several
    /// that share a deadline.
    ///
    /// ```no_run
    /// # async fn run(admin: ottla::admin::Admin) -> ottla::Result<()> {
    /// let topics = admin.within(std::time::Duration::from_secs(5)).list_topics().await?;
    /// # Ok(()) }
    /// ```
    #[must_use = "only the handle that is returned has the limit"]
    #[doc(alias("timeout", "timeout_ms", "with_timeout"))]
    pub fn within(&self, limit: Duration) -> Self {
        let limit = capped(limit);
        let deadline = self.cluster.context().runtime.now() + limit;
        Self { limit: Some((limit, deadline)), ..self.clone() }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
