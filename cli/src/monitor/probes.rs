//! Choosing which first unread records to fetch in a cycle, and fetching them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla::admin::{Admin, GroupLag, Unread};
use ottla::{ErrorKind, TopicPartition};
use tokio::time::Instant;

use super::log::log;
use super::partition::Partition;
use super::state::Cluster;

/// Each refusal is a line in the broker's log.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);

/// One cycle's fetches. `None` stands for one that failed.
#[derive(Default)]
pub(super) struct Probed(BTreeMap<(TopicPartition, i64), Option<Unread>>);

impl Probed {
    pub(super) fn get(&self, partition: &TopicPartition, offset: i64) -> Option<Option<Unread>> {
        self.0.get(&(partition.clone(), offset)).copied()
    }
}

#[derive(Default)]
pub(super) struct Prober {
    /// Topics that we may not read, and since when.
    refused: BTreeMap<String, Instant>,
}

impl Prober {
    pub(super) async fn fetch(
        &mut self,
        cluster: &Cluster,
        admin: &Admin,
        lags: &[(String, ottla::Result<GroupLag>)],
    ) -> Probed {
        self.refused.retain(|_, since| since.elapsed() < PAUSE_AFTER_REFUSAL);
        let chosen = self.choose(cluster, lags);
        let results = admin.first_unread(chosen.clone()).await;
        for ((partition, _), result) in chosen.iter().zip(&results) {
            if let Err(error) = result
                && error.kind() == ErrorKind::Authorization
                && self.refused.insert(partition.topic().to_owned(), Instant::now()).is_none()
            {
                let name = &cluster.settings.name;
                log(format_args!("cluster {name:?}: time lag is only a lower bound: {error}"));
            }
        }
        Probed(chosen.into_iter().zip(results.into_iter().map(Result::ok)).collect())
    }

    fn choose(
        &self,
        cluster: &Cluster,
        lags: &[(String, ottla::Result<GroupLag>)],
    ) -> BTreeSet<(TopicPartition, i64)> {
        let (state, unseen) = (cluster.state.read(), Partition::default());
        let mut wanted = Vec::new();
        for (id, lag) in lags {
            let group = state.groups.get(id);
            for place in lag.iter().flat_map(GroupLag::partitions) {
                let known = group.and_then(|group| group.partitions.get(place.topic_partition()));
                if let Some((offset, rank)) = known.unwrap_or(&unseen).wanted_probe(place)
                    && !self.refused.contains_key(place.topic_partition().topic())
                {
                    wanted.push((rank, place.topic_partition(), offset));
                }
            }
        }
        wanted.sort();
        let mut chosen = BTreeSet::new();
        for (_, partition, offset) in wanted {
            if chosen.len() < cluster.settings.probes {
                chosen.insert((partition.clone(), offset));
            }
        }
        chosen
    }
}
