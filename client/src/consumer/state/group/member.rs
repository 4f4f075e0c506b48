//! What all ways of getting partitions share.

use std::sync::Arc;

use ottla_codec::ResponseError as E;
use tokio::time::Instant;
use tracing::{debug, info, warn};

use super::Turn;
use super::commits::Commits;
use super::coordinator::Coordinator;
use super::handover::Handover;
use super::topics::Topics;
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::TopicPartition;
use crate::cluster::{Recovery, Snapshot};
use crate::consumer::events::LostReason;
use crate::consumer::settings::Settings;
use crate::consumer::state::position::Ownership;
use crate::consumer::state::turn::Retry;

pub(super) struct Member {
    pub(super) settings: Arc<Settings>,
    pub(super) rng: fastrand::Rng,
    pub(super) topics: Topics,
    pub(super) coordinator: Coordinator,
    pub(super) commits: Commits,
    handover: Option<Handover>,
    rebalancing_since: Option<Instant>,
}

impl Member {
    pub(super) fn new(
        settings: Arc<Settings>,
        mut rng: fastrand::Rng,
        snapshot: Arc<Snapshot>,
        now: Instant,
    ) -> Self {
        Self {
            topics: Topics::new(snapshot),
            coordinator: Coordinator::new(&settings, &mut rng),
            commits: Commits::new(settings.clone(), &mut rng, now),
            handover: None,
            rebalancing_since: None,
            settings,
            rng,
        }
    }

    pub(super) fn new_retry(&mut self) -> Retry {
        Retry::new(self.settings.retry_backoff, &mut self.rng)
    }

    pub(super) fn group(&self) -> &str {
        self.settings.group_id.as_deref().unwrap_or_default()
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.handover.is_some()
    }

    /// Starts to give up the partitions that are not to be kept. True while any handover lasts.
    pub(super) fn keep_only(
        &mut self,
        keep: impl Fn(&TopicPartition) -> bool,
        turn: &mut Turn<'_>,
    ) -> bool {
        if self.handover.is_none() && turn.inbox.check_open().is_ok() {
            let gone = turn.inbox.slots().filter(|(_, slot)| !keep(&slot.partition));
            let gone: Vec<Ownership> = gone.map(|(id, _)| id).collect();
            if !gone.is_empty() {
                info!(group = self.group(), partitions = gone.len(), "revoking");
                turn.inbox.revoke(gone);
                self.handover = Some(Handover::for_revocation(&self.settings, turn.now));
            }
        }
        self.is_handing_over()
    }

    pub(super) fn advance_handover(&mut self, turn: &mut Turn<'_>) {
        let Some(handover) = &mut self.handover else { return };
        let Some(result) = handover.advance(&mut self.commits, turn) else { return };
        if let Err(error) = result {
            warn!(group = self.group(), %error, "the last commit before a revocation failed");
        }
        self.handover = None;
        turn.inbox.finish_revocation();
    }

    pub(super) fn is_release_overdue(&self, turn: &mut Turn<'_>) -> bool {
        self.handover.as_ref().is_some_and(|handover| handover.is_overdue(turn))
    }

    /// Drops every partition, and commits none.
    pub(super) fn lose(&mut self, reason: LostReason, explanation: String, turn: &mut Turn<'_>) {
        self.handover = None;
        if turn.inbox.owns_any() || reason == LostReason::PollIntervalExceeded {
            warn!(group = self.group(), ?reason, "lost all partitions: {explanation}");
            turn.inbox.metrics.losses += 1;
        }
        turn.inbox.lose(reason, explanation);
    }

    pub(super) fn evicted(&mut self, error: &Error, turn: &mut Turn<'_>) {
        let text = format!("the coordinator has removed it from the group: {error}");
        self.lose(LostReason::Evicted, text, turn);
    }

    pub(super) fn begin_rebalance(&mut self, reason: &str, now: Instant) {
        if self.rebalancing_since.is_none() {
            self.rebalancing_since = Some(now);
            info!(group = self.group(), "rebalancing, because {reason}");
        }
    }

    pub(super) fn end_rebalance(&mut self, generation: i32, turn: &mut Turn<'_>) {
        let Some(since) = self.rebalancing_since.take() else { return };
        let (took, partitions) = (turn.now - since, turn.inbox.slots().count());
        info!(group = self.group(), generation, partitions, ?took, "rebalanced");
        turn.inbox.metrics.rebalances += 1;
        turn.inbox.metrics.rebalance_time += took;
    }

    pub(super) fn cancel_rebalance(&mut self) {
        self.rebalancing_since = None;
    }

    /// For a fault that means nothing special to the protocol. The caller backs off.
    pub(super) fn handle_failure(
        &mut self,
        broker: Option<i32>,
        error: Error,
        turn: &mut Turn<'_>,
    ) {
        debug!(group = self.group(), %error, "a request about the group failed");
        self.coordinator.note_failure(broker, &error, turn);
        let (group, settings) = (self.group(), &self.settings);
        let hopeless = match error.code() {
            Some(E::InvalidSessionTimeout) => Some(format!(
                "session.timeout.ms ({:?}) must lie between the broker's \
                 group.min.session.timeout.ms (6 s by default) and group.max.session.timeout.ms",
                settings.session_timeout
            )),
            Some(E::InconsistentGroupProtocol) => Some(format!(
                "the members of group {group:?} are not consumers, or offer none of the assignors \
                 in partition.assignment.strategy ({:?})",
                Vec::from_iter(settings.assignors.iter().map(|it| it.name()))
            )),
            Some(E::UnsupportedAssignor) => {
                Some("group.remote.assignor is not in the broker's group.consumer.assignors".into())
            }
            Some(E::InvalidGroupId) => Some(format!("the group.id {group:?} is not valid")),
            _ => None,
        };
        if let Some(text) = hopeless {
            turn.inbox.fail(error.context(text).with_kind(ErrorKind::Config));
        } else if let Some(E::FencedInstanceId | E::UnreleasedInstanceId) = error.code() {
            let id = settings.instance_id.as_deref().unwrap_or_default();
            let text =
                format!("another member of group {group:?} has the group.instance.id {id:?}");
            turn.inbox.fail(error.context(&text).with_kind(ErrorKind::Fenced));
            self.lose(LostReason::Evicted, text, turn);
        } else if error.is_fatal() || error.kind() == ErrorKind::Unsupported {
            turn.inbox.fail(error);
        } else if Recovery::of(&error) == Recovery::Fail {
            turn.inbox.report(error.context(format!("cannot take part in group {group:?}")));
        }
    }
}
