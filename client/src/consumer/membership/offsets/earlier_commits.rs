//! Finding out whether the group had committed in a topic before this consumer subscribed to it.
//!
//! If so, a partition of it that has no commit is new to the group, and is read from its beginning.
//! The question is asked before the member joins. Afterwards, the starting positions that other new
//! members commit would make a new group look like an old one, and have it read its topics' past.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::base::error::Result;
use crate::base::machine::Retry;
use crate::cluster::Recovery;
use crate::consumer::membership::actions::{Call, Turn};
use crate::consumer::membership::member::Member;

pub(crate) struct EarlierCommits {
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
    pub(crate) fn new(retry: Retry) -> Self {
        Self { questions: Vec::new(), asked: 0, is_refused: false, retry }
    }

    pub(crate) fn ask_about(&mut self, topics: BTreeSet<Arc<str>>, is_pattern: bool) {
        if !topics.is_empty() {
            self.questions.push(Question { topics, is_pattern });
        }
    }

    pub(crate) fn delays_join(&self) -> bool {
        !self.questions.is_empty() && !self.is_refused
    }

    pub(crate) fn is_unknown(&self, topic: &str) -> bool {
        self.questions.iter().any(|question| question.topics.contains(topic))
    }

    pub(crate) fn advance(&mut self, member: &mut Member, turn: &mut Turn) {
        if self.questions.is_empty() || self.asked > 0 || !self.retry.is_due(turn) {
            return;
        }
        if let Some(broker) = member.coordinator.get(turn) {
            self.asked = self.questions.len();
            member.call(broker, Call::CommittedTopics, turn);
        }
    }

    pub(crate) fn handle_answer(
        &mut self,
        broker: i32,
        answer: Result<BTreeSet<String>>,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        let asked = std::mem::take(&mut self.asked);
        self.is_refused = answer.as_ref().is_err_and(|it| Recovery::of(it) == Recovery::Fail);
        let committed = match answer {
            Ok(committed) => committed,
            Err(error) => {
                member.coordinator.note_failure(Some(broker), &error, turn);
                return self.retry.fail(turn.now);
            }
        };
        self.retry.succeed();
        for Question { topics, is_pattern } in self.questions.drain(..asked) {
            let has_commits = |name: &Arc<str>| committed.contains(&**name);
            let counts_for_all = is_pattern && topics.iter().any(has_commits);
            for name in topics.iter().filter(|name| counts_for_all || has_commits(name)) {
                member.owned.note_earlier_commits(name);
            }
        }
    }
}
