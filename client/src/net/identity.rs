//! Which cluster the client belongs to, and the connections that are known to reach it.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::mpsc::WeakUnboundedSender;

use super::connection::{Connection, Order};
use crate::base::address::Broker;
use crate::base::error::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct ClusterIdentity(Mutex<Inner>);

#[derive(Default)]
struct Inner {
    /// `None` until a broker has given one. Until then no connection is checked.
    id: Option<Arc<str>>,
    replacements: u32,
    /// Whether the latest broker to list its versions can check a cluster id (KIP-1242).
    is_check_offered: bool,
    is_disputed: bool,
    connections: Vec<WeakUnboundedSender<Order>>,
}

impl ClusterIdentity {
    pub(crate) fn id(&self) -> Option<Arc<str>> {
        self.0.lock().id.clone()
    }

    /// A proxy may close on a version that it does not know, so the check is not tried blindly.
    pub(super) fn is_check_offered(&self) -> bool {
        self.0.lock().is_check_offered
    }

    pub(super) fn set_check_offered(&self, is_offered: bool) {
        self.0.lock().is_check_offered = is_offered;
    }

    pub(crate) fn start_with(&self, id: Arc<str>) {
        self.0.lock().id = Some(id);
    }

    /// How often another cluster has taken the place of ours. By the time that a count can be
    /// read, the connections to earlier clusters take no more requests.
    pub(crate) fn replacements(&self) -> u32 {
        self.0.lock().replacements
    }

    /// Whether a bootstrap server has answered for another cluster since the last call.
    pub(crate) fn take_dispute(&self) -> bool {
        std::mem::take(&mut self.0.lock().is_disputed)
    }

    /// Checks the id in a Metadata reply, and keeps it if it is the first. Another one closes the
    /// connection: a proxy may change its target under an open connection.
    pub(crate) fn confirm(&self, connection: &Connection, theirs: &str) -> Result<()> {
        let mut inner = self.0.lock();
        inner.id.get_or_insert_with(|| theirs.into());
        let checked = inner.check(connection.broker(), Some(theirs));
        checked.inspect_err(|error| connection.order(Order::Close(error.clone())))
    }

    /// Makes another cluster ours, and closes every connection to the last one.
    pub(crate) fn replace(&self, id: Arc<str>) {
        let mut inner = self.0.lock();
        let message = format!("the connection was closed, as the client moved to cluster {id:?}");
        let cause = Error::new(ErrorKind::Connection, message);
        for orders in inner.connections.drain(..).filter_map(|weak| weak.upgrade()) {
            let _ = orders.send(Order::Close(cause.clone()));
        }
        inner.id = Some(id);
        inner.replacements += 1;
    }

    /// Lets a new connection carry data, if the cluster that it reaches is ours.
    pub(super) fn admit(&self, connection: &Connection, theirs: Option<&str>) -> Result<()> {
        let mut inner = self.0.lock();
        inner.check(connection.broker(), theirs)?;
        inner.connections.retain(|orders| orders.strong_count() > 0);
        inner.connections.push(connection.weak_orders());
        Ok(())
    }
}

impl Inner {
    fn check(&mut self, broker: &Broker, theirs: Option<&str>) -> Result<()> {
        let Some(ours) = self.id.as_deref().filter(|&ours| Some(ours) != theirs) else {
            return Ok(());
        };
        let theirs =
            theirs.map_or("a cluster with no id".to_owned(), |id| format!("cluster {id:?}"));
        let message = format!("{broker} answers for {theirs}, and ours is {ours:?}");
        self.is_disputed |= broker.id < 0;
        Err(Error::new(ErrorKind::Connection, message))
    }
}
