//! Managing a cluster.

mod retry;
mod topics;

use std::fmt;

pub use topics::NewTopic;

use crate::cluster::Cluster;
use crate::net::Pool;

/// Makes administrative calls. Get one from [`Client::admin`](crate::Client::admin).
///
/// Each call retries passing faults until the client's
/// [API timeout](crate::ClientBuilder::api_timeout). Dropping a call's future stops its retries,
/// but a request that was already sent may still take effect.
#[derive(Clone)]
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
