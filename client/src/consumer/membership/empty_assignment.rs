//! Under `stop_at_end`, finding out that a consumer with no partition is not going to get one.
//!
//! An empty assignment does not show that: a new member gets one while others still release what is
//! meant for it. If it ended then, and they ended without those partitions, nobody would read them.
//! So it asks the coordinator, until the other members hold every partition.

use tokio::time::Instant;

use super::actions::{AssignedCounts, Call, Change, DescribeFor, Turn};
use super::member::Member;
use crate::base::error::Result;
use crate::base::machine::Retry;

pub(super) struct EmptyAssignment {
    is_announced: bool,
    is_in_flight: bool,
    /// The generation in which some partition has no owner in a stable group, and since when.
    uncovered: Option<(i32, Instant)>,
    retry: Retry,
}

impl EmptyAssignment {
    pub(super) fn new(retry: Retry) -> Self {
        Self { is_announced: false, is_in_flight: false, uncovered: None, retry }
    }

    /// Partitions may come after all.
    pub(super) fn doubt(&mut self) {
        self.is_announced = false;
    }

    pub(super) fn advance(&mut self, is_manual: bool, member: &mut Member, turn: &mut Turn) {
        if !Self::is_in_question(member) {
            return self.doubt();
        }
        if self.is_announced {
            return;
        }
        if is_manual || member.topics.names().is_empty() {
            self.announce(turn);
        } else if member.identity.generation >= 0
            && !self.is_in_flight
            && self.retry.is_due(turn)
            && let Some(broker) = member.coordinator.get(turn)
        {
            self.is_in_flight = true;
            let call = Call::Describe(DescribeFor::EmptyAssignment, member.identity.clone());
            member.call(broker, call, turn);
        }
    }

    /// `answer` is `None` if it is stale.
    pub(super) fn handle_answer(
        &mut self,
        broker: i32,
        answer: Option<Result<Option<AssignedCounts>>>,
        member: &mut Member,
        turn: &mut Turn,
    ) {
        self.is_in_flight = false;
        self.retry.fail(turn.now);
        let counts = match answer.filter(|_| Self::is_in_question(member)) {
            Some(Ok(Some(counts))) => counts,
            Some(Err(error)) => return member.handle_failure(Some(broker), error, turn),
            _ => return,
        };
        let is_covered =
            member.topics.names().iter().all(|name| {
                counts.get(name).map(|&held| held as usize) >= member.topics.count(name)
            });
        // No revocation lasts longer than this, so the assignor must have left the partitions out.
        let generation = member.identity.generation;
        self.uncovered.take_if(|(of, _)| *of != generation);
        let (_, since) = *self.uncovered.get_or_insert((generation, turn.now));
        if is_covered || since + member.settings.max_poll_interval <= turn.now {
            self.announce(turn);
        }
    }

    fn is_in_question(member: &Member) -> bool {
        member.settings.stop_at_end
            && member.owned.is_empty()
            && !member.is_rebalancing()
            && !member.topics.awaits_topic()
    }

    fn announce(&mut self, turn: &mut Turn) {
        (self.is_announced, self.uncovered) = (true, None);
        self.retry.succeed();
        turn.push(Change::NothingAssigned);
    }
}
