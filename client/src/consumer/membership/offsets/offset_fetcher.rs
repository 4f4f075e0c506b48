//! Reading the committed offset of every owned partition that has no position.

use std::collections::BTreeMap;

use super::earlier_commits::EarlierCommits;
use crate::base::error::{ErrorKind, Result};
use crate::base::machine::{Retry, Versioned};
use crate::base::offsets::OffsetAndMetadata;
use crate::cluster::Recovery;
use crate::cluster::wire::each;
use crate::consumer::membership::actions::{Action, Call, Change, Turn};
use crate::consumer::membership::member::Member;
use crate::fetch::position::Ownership;

pub(crate) struct OffsetFetcher {
    /// The partitions that need it, each with the tag that its queue expects on the answer.
    wanted: BTreeMap<Ownership, Versioned<()>>,
    /// Those of the request that is out.
    asked: Vec<(Ownership, Versioned<()>)>,
    retry: Retry,
}

impl OffsetFetcher {
    pub(crate) fn new(retry: Retry) -> Self {
        Self { wanted: BTreeMap::new(), asked: Vec::new(), retry }
    }

    pub(crate) fn set_wanted(&mut self, id: Ownership, tag: Option<Versioned<()>>) {
        match tag {
            Some(tag) => self.wanted.insert(id, tag),
            None => self.wanted.remove(&id),
        };
    }

    pub(crate) fn is_needed(&self) -> bool {
        !self.wanted.is_empty()
    }

    pub(crate) fn advance(&mut self, member: &mut Member, turn: &mut Turn) {
        // Until it hears of a loss, the application may still commit a transaction from before it.
        // A member that has rejoined can have the same id and epoch, so the broker accepts that.
        let may_ask = self.asked.is_empty() && !member.app.has_unreported_loss;
        if !self.is_needed() || !may_ask || !self.retry.is_due(turn) {
            return;
        }
        let Some(broker) = member.coordinator.get(turn) else { return };
        let (mut partitions, mut topic_ids) = (Vec::new(), BTreeMap::new());
        for (&id, &tag) in &self.wanted {
            let Some(owned) = member.owned.get(id) else { continue };
            self.asked.push((id, tag));
            partitions.push(owned.partition.clone());
            topic_ids.insert(owned.partition.topic.clone(), owned.topic_ids.current);
        }
        if !partitions.is_empty() {
            member.call(broker, Call::FetchOffsets(partitions, topic_ids), turn);
        }
    }

    pub(crate) fn handle_answer(
        &mut self,
        broker: i32,
        answers: Result<Vec<Result<Option<OffsetAndMetadata>>>>,
        earlier: &EarlierCommits,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        let answers = each(answers, self.asked.len());
        let (mut failure, mut is_early) = (None, false);
        for ((id, tag), answer) in self.asked.drain(..).zip(answers) {
            failure = answer.as_ref().err().cloned().or(failure);
            let Some(partition) = member.owned.get(id).map(|it| &it.partition) else { continue };
            match answer {
                // Where such a partition starts depends on the group's earlier commits.
                Ok(None) if earlier.is_unknown(&partition.topic) => is_early = true,
                // A fault that may pass leaves the partition waiting. It never causes a reset.
                Err(error) if Recovery::of(&error) != Recovery::Fail => {}
                answer => {
                    let answer =
                        answer.map_err(|it| it.context("cannot read the committed offset"));
                    let history = member.owned.history(partition);
                    turn.push(Change::CommittedOffset(id, tag.with(answer), history));
                }
            }
        }
        let Some(error) = failure else {
            return if is_early { self.retry.fail(turn.now) } else { self.retry.succeed() };
        };
        if error.kind() == ErrorKind::UnknownTopic {
            turn.push(Action::RefreshMetadata);
        }
        member.coordinator.note_failure(Some(broker), &error, turn);
        self.retry.fail(turn.now);
        member.coordinator.warn_if_lasting(self.retry.failures(), &error);
    }
}
