//! Listing what the coordinators hold, with nothing left out.

use futures_util::future::try_join_all;

use super::batch::Link;
use crate::admin::Admin;
use crate::base::error::Result;
use crate::base::ids::TopicPartition;

impl Admin {
    /// Joins the answers of all brokers. Their coordinators keep their state in `topic`.
    /// `what` completes "could not".
    pub(in crate::admin) async fn ask_coordinators<T, F: Future<Output = Result<Vec<T>>>>(
        &self,
        what: &str,
        topic: &str,
        ask: impl Fn(Link) -> F,
    ) -> Result<Vec<T>> {
        let attempt = || async {
            let view = self.view(Some(&[topic])).await?;
            // No broker answers for a partition that has no leader, and none says that it is
            // missing. The topic itself may not exist yet, or be hidden from us.
            for partition in view.topic(topic).map_or(&[][..], |it| it.partitions()) {
                let at = TopicPartition::new(topic, partition.partition());
                view.leader(&at).map_err(|error| error.with_partition(&at))?;
            }
            let mut visits = Vec::new();
            for broker in view.brokers.into_values() {
                visits.push(async { ask(self.link(broker).await?).await });
            }
            try_join_all(visits).await
        };
        Ok(self.retry(what, attempt).await?.into_iter().flatten().collect())
    }
}
