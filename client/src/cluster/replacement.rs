//! Deciding whether another cluster has replaced ours, or has only taken an address from it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;
use tracing::warn;

use super::Shared;
use super::any_broker::bootstrap_servers;
use super::snapshot::Snapshot;
use crate::base::error::{Error, ErrorKind, Result};
use crate::net::{Broker, Peer, identify};

/// How long our cluster has to come back at an address that is silent. It is the default of the
/// Java client's `metadata.recovery.rebootstrap.trigger.ms`.
const GRACE: Duration = Duration::from_secs(300);

/// What each address answered, of which none was for our cluster.
type Survey = Vec<(Broker, Option<Peer>)>;

#[derive(Default)]
pub(super) struct Replacement {
    /// Since when the bootstrap servers have offered another cluster, and ours has not answered.
    offered_since: Option<Instant>,
}

impl Replacement {
    pub(super) fn note_answer_from_ours(&mut self) {
        self.offered_since = None;
    }

    /// Asks every address that we know, and moves the client to the bootstrap servers' cluster if
    /// ours is gone. An error finishes the client.
    pub(super) async fn consider(&mut self, shared: &Shared) -> Result<()> {
        let snapshot = shared.snapshot.borrow().clone();
        let identity = &shared.context.cluster_identity;
        let Some(ours) = identity.id() else { return Ok(()) };
        let Some(survey) = survey(shared, &snapshot, &ours).await else {
            self.note_answer_from_ours();
            return Ok(());
        };
        let Some((theirs, has_topic_ids)) = offer(&survey) else { return Ok(()) };
        let since = *self.offered_since.get_or_insert_with(Instant::now);
        if ours_may_come_back(&survey) && since.elapsed() < GRACE {
            return Ok(());
        }
        // A position is told from one in the new cluster's topic of that name by the topic id alone.
        let mut in_use = snapshot.topics.values().filter(|topic| !topic.partitions.is_empty());
        if in_use.any(|topic| topic.id.is_nil() || !has_topic_ids) {
            let message = format!(
                "cluster {theirs:?} has replaced {ours:?}, and without topic ids their offsets \
                 cannot be told apart: build a new client"
            );
            return Err(Error::new(ErrorKind::Unsupported, message).fatal());
        }
        warn!(old = ?ours, new = ?theirs, "moving to the cluster that the bootstrap servers are in");
        self.offered_since = None;
        identity.replace(theirs);
        shared.any_broker.rebootstrap();
        Ok(())
    }
}

/// `None` as soon as one address answers for our cluster.
async fn survey(shared: &Shared, snapshot: &Snapshot, ours: &str) -> Option<Survey> {
    let context = &shared.context;
    let ask = |broker: Broker| async move {
        let peer = identify(context, &broker).await.ok();
        (broker, peer)
    };
    let brokers = snapshot.brokers.values().cloned().chain(bootstrap_servers(context));
    let mut answers = FuturesUnordered::from_iter(brokers.map(ask));
    let mut survey = Survey::new();
    while let Some((broker, peer)) = answers.next().await {
        if peer.as_ref().is_some_and(|peer| peer.cluster_id.as_deref() == Some(ours)) {
            return None;
        }
        survey.push((broker, peer));
    }
    Some(survey)
}

/// The cluster that all bootstrap servers which answer are in, and whether it has topic ids.
fn offer(survey: &Survey) -> Option<(Arc<str>, bool)> {
    let servers = survey.iter().filter(|(broker, _)| broker.id < 0);
    let mut peers = servers.filter_map(|(_, peer)| peer.as_ref());
    let first = peers.next()?;
    let id = first.cluster_id.clone()?;
    peers.all(|peer| peer.cluster_id == first.cluster_id).then_some((id, first.has_topic_ids))
}

/// A silent bootstrap server may be ours. So may a silent broker, if the bootstrap servers are only
/// brokers' addresses: then nobody has pointed a name at the new cluster.
fn ours_may_come_back(survey: &Survey) -> bool {
    let (servers, brokers): (Vec<_>, Vec<_>) = survey.iter().partition(|(it, _)| it.id < 0);
    let is_a_broker = |server: &Broker| brokers.iter().any(|(it, _)| it.address == server.address);
    servers.iter().any(|(_, peer)| peer.is_none())
        || (servers.iter().all(|(server, _)| is_a_broker(server))
            && brokers.iter().any(|(_, peer)| peer.is_none()))
}
