//! Waiting for a change to reach every broker.
//!
//! The controller answers before the brokers have heard, so the very next call could miss what
//! was just made. Waiting here lets reads report a missing topic at once.

use std::time::Duration;

use futures_util::future::join_all;

use super::batch::Link;
use crate::admin::Admin;
use crate::base::error::Result;
use crate::net::Broker;

/// The change is made either way, so a broker that is silent or far behind gets no more than this.
const PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_millis(5);

pub(in crate::admin) trait Change: Sync {
    fn is_known_to(&self, link: &Link) -> impl Future<Output = Result<bool>> + Send;
}

impl Admin {
    pub(in crate::admin) async fn wait_for_brokers(&self, change: &impl Change) {
        let runtime = &self.cluster.context().runtime;
        let brokers = self.cluster.snapshot().brokers.clone();
        let waits: Vec<_> = brokers.into_values().map(|it| self.wait_for(it, change)).collect();
        runtime.until(runtime.now() + PATIENCE, join_all(waits)).await;
    }

    async fn wait_for(&self, broker: Broker, change: &impl Change) -> Result<()> {
        let runtime = &self.cluster.context().runtime;
        let link = self.link(broker).await?;
        let mut pause = FIRST_PAUSE;
        while !change.is_known_to(&link).await? {
            runtime.sleep_until(runtime.now() + pause).await;
            pause += pause / 2;
        }
        Ok(())
    }
}
