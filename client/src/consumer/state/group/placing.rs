//! Reading the committed offset of every owned partition that has no position.

use std::collections::BTreeMap;

use super::earlier_commits::EarlierCommits;
use super::member::Member;
use super::{Action, Call, Turn};
use crate::base::error::{ErrorKind, Result};
use crate::base::offsets::OffsetAndMetadata;
use crate::cluster::Recovery;
use crate::cluster::wire::each;
use crate::consumer::settings::Settings;
use crate::consumer::state::position::Ownership;
use crate::consumer::state::turn::Retry;

pub(super) struct Placing {
    /// What the request that is out asks about, with each slot's version.
    asked: Vec<(Ownership, u64)>,
    retry: Retry,
}

impl Placing {
    pub(super) fn new(settings: &Settings, rng: &mut fastrand::Rng) -> Self {
        Self { asked: Vec::new(), retry: Retry::new(settings.retry_backoff, rng) }
    }

    pub(super) fn advance(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        if turn.inbox.unplaced.is_empty() || !self.asked.is_empty() || !self.retry.is_due(turn) {
            return;
        }
        // Until it hears of a loss, the application may still commit a transaction from before it.
        // A member that has rejoined can have the same id and epoch, so the broker accepts that.
        if turn.inbox.check_not_lost(|lost| !lost.is_empty()).is_err() {
            return;
        }
        let Some(broker) = member.coordinator.get(turn) else { return };
        let mut topic_ids = BTreeMap::new();
        for id in turn.inbox.unplaced.clone() {
            let name = turn.inbox.slot(id).map(|slot| &slot.partition.topic);
            let Some(topic) = name.and_then(|name| member.topics.get(name)) else { continue };
            turn.inbox.follow_topic_id(id, topic.id);
            topic_ids.extend(turn.inbox.slot(id).map(|slot| (topic.name.clone(), slot.topic_id())));
        }
        let slots = turn.inbox.unplaced.iter().filter_map(|&id| Some((id, turn.inbox.slot(id)?)));
        let partitions;
        (self.asked, partitions) =
            slots.map(|(id, it)| ((id, it.version), it.partition.clone())).unzip();
        turn.actions.push(Action::Call(broker, Call::Committed(partitions, topic_ids)));
    }

    pub(super) fn handle_answer(
        &mut self,
        broker: i32,
        answers: Result<Vec<Result<Option<OffsetAndMetadata>>>>,
        earlier: &EarlierCommits,
        member: &mut Member,
        turn: &mut Turn<'_>,
    ) {
        let answers = each(answers, self.asked.len());
        let (coordinator, mut failure, mut is_early) = (&mut member.coordinator, None, false);
        for ((id, version), answer) in self.asked.drain(..).zip(answers) {
            let slot = turn.inbox.slot(id);
            match answer {
                // Where such a partition starts depends on the group's earlier commits.
                Ok(None) if slot.is_some_and(|it| earlier.is_unknown(&it.partition.topic)) => {
                    is_early = true;
                }
                Ok(found) => turn.inbox.place(id, version, Ok(found)),
                Err(error) => {
                    // A fault that may pass leaves the partition waiting. It never causes a reset.
                    if Recovery::of(&error) == Recovery::Fail {
                        let error = error.clone().context("cannot read the committed offset");
                        turn.inbox.place(id, version, Err(error));
                    }
                    failure = Some(error);
                }
            }
        }
        let Some(error) = failure else {
            return if is_early { self.retry.fail(turn.now) } else { self.retry.succeed() };
        };
        if error.kind() == ErrorKind::UnknownTopic {
            turn.actions.push(Action::RefreshMetadata);
        }
        coordinator.note_failure(Some(broker), &error, turn);
        self.retry.fail(turn.now);
        coordinator.warn_if_lasting(self.retry.failures(), &error);
    }
}
