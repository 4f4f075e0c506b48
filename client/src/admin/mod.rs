//! Managing a cluster: its topics, configs, offsets and groups.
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
mod topics;
mod unread;

use std::fmt;

pub use access::*;
pub use cluster::*;
pub use configs::{ConfigChange, ConfigEntry, ConfigResource, ConfigSource};
pub use groups::{
    GroupDescription, GroupLag, GroupListing, GroupMember, GroupState, GroupType, PartitionLag,
    ShareGroupOffset,
};
pub use metadata::{Broker, ClusterDescription, PartitionDescription, TopicDescription};
pub use offsets::{ListedOffset, OffsetSpec};
pub use topics::NewTopic;
pub use unread::{LogExcerpt, Unread};

use crate::cluster::Cluster;
use crate::net::Pool;

/// Makes administrative calls. Get one from [`Client::admin`](crate::Client::admin), and keep it:
/// clones share its connections.
///
/// A call that takes many items sends each broker its share in few requests, and returns one
/// result for each item, in their order. One item's failure leaves the others alone.
///
/// Each call retries passing faults until the client's
/// [API timeout](crate::ClientBuilder::api_timeout). Dropping a call's future stops its retries,
/// but a request that was already sent may still take effect.
#[derive(Clone)]
#[doc(alias = "AdminClient")]
pub struct Admin {
    cluster: Cluster,
    pool: Pool,
}

impl Admin {
    pub(crate) fn new(cluster: Cluster) -> Self {
        Self { pool: Pool::new(cluster.context().clone()), cluster }
    }
}

impl fmt::Debug for Admin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Admin").finish_non_exhaustive()
    }
}
