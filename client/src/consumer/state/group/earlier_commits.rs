//! Finding out whether the group had committed in a topic before this consumer subscribed to it.
//!
//! If so, a partition of it that has no commit is new to the group, and is read from its beginning.
//! The question is asked before the member joins. Afterwards, the starting positions that other new
//! members commit would make a new group look like an old one, and have it read its topics' past.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::coordinator::Coordinator;
use super::{Action, Call, Turn};
use crate::base::error::Result;
use crate::cluster::Recovery;
use crate::consumer::settings::Settings;
use crate::consumer::state::turn::Retry;

pub(super) struct EarlierCommits {
    /// For each subscription that awaits the answer, the topics that it added.
    questions: Vec<Question>,
    /// How many of them the request that is out stands for.
    asked: usize,
    /// The coordinator will not say, so the join is left to report why.
    is_refused: bool,
    retry: Retry,
}

struct Question {
    topics: BTreeSet<Arc<str>>,
    /// To a pattern, a new topic is what a new partition is to a topic.
    is_pattern: bool,
}

impl EarlierCommits {
    pub(super) fn new(settings: &Settings, rng: &mut fastrand::Rng) -> Self {
        let retry = Retry::new(settings.retry_backoff, rng);
        Self { questions: Vec::new(), asked: 0, is_refused: false, retry }
    }

    pub(super) fn ask_about(&mut self, topics: BTreeSet<Arc<str>>, is_pattern: bool) {
        if !topics.is_empty() {
            self.questions.push(Question { topics, is_pattern });
        }
    }

    pub(super) fn delays_join(&self) -> bool {
        !self.questions.is_empty() && !self.is_refused
    }

    pub(super) fn is_unknown(&self, topic: &str) -> bool {
        self.questions.iter().any(|question| question.topics.contains(topic))
    }

    pub(super) fn advance(&mut self, coordinator: &mut Coordinator, turn: &mut Turn<'_>) {
        if self.questions.is_empty() || self.asked > 0 || !self.retry.is_due(turn) {
            return;
        }
        if let Some(broker) = coordinator.get(turn) {
            self.asked = self.questions.len();
            turn.actions.push(Action::Call(broker, Call::CommittedTopics));
        }
    }

    pub(super) fn handle_answer(
        &mut self,
        broker: i32,
        answer: Result<BTreeSet<String>>,
        coordinator: &mut Coordinator,
        turn: &mut Turn<'_>,
    ) {
        let asked = std::mem::take(&mut self.asked);
        self.is_refused = answer.as_ref().is_err_and(|it| Recovery::of(it) == Recovery::Fail);
        let committed = match answer {
            Ok(committed) => committed,
            Err(error) => {
                coordinator.note_failure(Some(broker), &error, turn);
                return self.retry.fail(turn.now);
            }
        };
        self.retry.succeed();
        let Some(first_seen) = &mut turn.inbox.first_seen else { return };
        for Question { topics, is_pattern } in self.questions.drain(..asked) {
            let has_commits = |name: &Arc<str>| committed.contains(&**name);
            let counts_for_all = is_pattern && topics.iter().any(has_commits);
            for name in topics.iter().filter(|name| counts_for_all || has_commits(name)) {
                first_seen.entry(name.clone()).and_modify(|topic| topic.old_partitions = 0);
            }
        }
    }
}
