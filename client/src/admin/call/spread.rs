//! Waiting for a change to reach every broker.
//!
//! The controller answers before the brokers have heard, so the very next call could miss what
//! was just made. Waiting here lets reads report a missing topic at once. The change is made either
//! way, so the wait never fails.

use std::time::Duration;

use futures_util::future::join_all;

use super::batch::Link;
use crate::admin::Admin;
use crate::base::error::Result;
use crate::net::Broker;

/// How long a broker may take to connect, or to give one answer.
const SILENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(in crate::admin) trait Change: Sync {
    /// How long a broker that answers may stay behind, or `None` for the call's whole timeout.
    /// A change that someone else overwrites at once never shows.
    const PATIENCE: Option<Duration> = Some(Duration::from_secs(10));

    fn is_known_to(&self, link: &Link) -> impl Future<Output = Result<bool>> + Send;
}

impl Admin {
    pub(in crate::admin) async fn wait_for_brokers<C: Change>(&self, change: &C) {
        let runtime = &self.cluster.context().runtime;
        let brokers = self.cluster.snapshot().brokers.clone();
        let waits: Vec<_> = brokers.into_values().map(|it| self.wait_for(it, change)).collect();
        let deadline = self.deadline();
        let deadline = C::PATIENCE.map_or(deadline, |it| deadline.min(runtime.now() + it));
        if runtime.until(deadline, join_all(waits)).await.is_none() {
            tracing::warn!("a change has been made, but not every broker shows it yet");
        }
    }

    /// `None` if the broker has failed, is silent or has left the cluster.
    async fn wait_for(&self, broker: Broker, change: &impl Change) -> Option<()> {
        let (runtime, id) = (&self.cluster.context().runtime, broker.id);
        let link = runtime.until(runtime.now() + SILENCE, self.link(broker)).await?.ok()?;
        let mut pause = FIRST_PAUSE;
        while !runtime.until(runtime.now() + SILENCE, change.is_known_to(&link)).await?.ok()? {
            if pause == LONGEST_PAUSE {
                // One that has lost touch with the controller never catches up, and gets fenced.
                self.cluster.snapshot().brokers.get(&id)?;
                self.cluster.refresh();
            }
            runtime.sleep_until(runtime.now() + pause).await;
            pause = LONGEST_PAUSE.min(pause + pause / 2);
        }
        Some(())
    }
}
