//! What a static member that is back must find out about the assignment that it has walked into.
//!
//! Its return causes no rebalance, and only a group's leader notices new partitions. If this member
//! was the leader, those that were added while it was away would never get an owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::member::Member;
use super::{Action, Call, Turn};
use crate::base::error::Result;
use crate::cluster::Recovery;
use crate::consumer::state::turn::Retry;

/// For each topic, how many partitions the group's members hold between them.
pub(crate) type AssignedCounts = BTreeMap<Arc<str>, i32>;

pub(super) struct StandingAssignment {
    /// The generation whose assignment is still to be read.
    generation: Option<i32>,
    is_in_flight: bool,
    retry: Retry,
}

impl StandingAssignment {
    pub(super) fn new(member: &mut Member) -> Self {
        Self { generation: None, is_in_flight: false, retry: member.new_retry() }
    }

    pub(super) fn ask_about(&mut self, generation: Option<i32>) {
        self.generation = generation;
    }

    pub(super) fn advance(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        if let Some(generation) = self.generation.filter(|_| !self.is_in_flight)
            && self.retry.is_due(turn)
            && let Some(broker) = member.coordinator.get(turn)
        {
            self.is_in_flight = true;
            turn.actions.push(Action::Call(broker, Call::Describe(generation)));
        }
    }

    /// Returns the counts if they are of the present generation. A group that is rebalancing has
    /// none, and its new leader looks for itself.
    pub(super) fn handle_answer(
        &mut self,
        broker: i32,
        generation: i32,
        answer: Result<Option<AssignedCounts>>,
        member: &mut Member,
        turn: &mut Turn<'_>,
    ) -> Option<AssignedCounts> {
        self.is_in_flight = false;
        match answer {
            Err(error) if Recovery::of(&error) != Recovery::Fail => {
                member.coordinator.note_failure(Some(broker), &error, turn);
                self.retry.fail(turn.now);
                None
            }
            answer => self.generation.take_if(|it| *it == generation).and(answer.ok()?),
        }
    }
}
