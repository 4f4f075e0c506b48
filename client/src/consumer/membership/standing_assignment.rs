//! What a static member that is back must find out about the assignment that it has walked into.
//!
//! Its return causes no rebalance, and only a group's leader notices new partitions. If this member
//! was the leader, those that were added while it was away would never get an owner.

use super::actions::{AssignedCounts, Call, DescribeFor, Turn};
use super::member::Member;
use crate::base::error::Result;
use crate::base::machine::Retry;
use crate::cluster::Recovery;

pub(super) struct StandingAssignment {
    /// Whether the assignment of the present generation is still to be read.
    pub(super) is_wanted: bool,
    is_in_flight: bool,
    retry: Retry,
}

impl StandingAssignment {
    pub(super) fn new(retry: Retry) -> Self {
        Self { is_wanted: false, is_in_flight: false, retry }
    }

    pub(super) fn advance(&mut self, member: &mut Member, turn: &mut Turn) {
        if self.is_wanted
            && !self.is_in_flight
            && self.retry.is_due(turn)
            && let Some(broker) = member.coordinator.get(turn)
        {
            self.is_in_flight = true;
            let call = Call::Describe(DescribeFor::StandingAssignment, member.identity.clone());
            member.call(broker, call, turn);
        }
    }

    /// `answer` is `None` if it is stale. A group that is rebalancing has no counts, and its new
    /// leader looks for itself.
    pub(super) fn handle_answer(
        &mut self,
        broker: i32,
        answer: Option<Result<Option<AssignedCounts>>>,
        member: &mut Member,
        turn: &mut Turn,
    ) -> Option<AssignedCounts> {
        self.is_in_flight = false;
        match answer? {
            Err(error) if Recovery::of(&error) != Recovery::Fail => {
                member.coordinator.note_failure(Some(broker), &error, turn);
                self.retry.fail(turn.now);
                None
            }
            answer => std::mem::take(&mut self.is_wanted).then(|| answer.ok()?)?,
        }
    }
}
