//! Leaving the group, and closing.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::handover::Handover;
use super::{Action, Call, Group, Protocol, Report, Turn};
use crate::base::error::Result;
use crate::base::offsets::GroupMetadata;
use crate::cluster::Recovery;
use crate::consumer::state::turn::Retry;

/// Leaving only spares the group a session timeout, so it is not tried for long.
const LEAVE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) enum Farewell {
    Classic(Arc<GroupMetadata>, &'static str),
    Incremental(Report),
}

pub(super) struct Departure {
    farewell: Farewell,
    is_in_flight: bool,
    retry: Retry,
    deadline: Instant,
}

pub(super) struct Closing {
    deadline: Instant,
    handover: Handover,
    /// The result of the last commit.
    outcome: Option<Result<()>>,
}

impl Group {
    /// The member must own nothing. Unless it goes `for_good`, a static one keeps its place.
    pub(super) fn leave(&mut self, why: &'static str, for_good: bool, turn: &mut Turn<'_>) {
        let keeps_place = self.member.settings.instance_id.is_some() && !for_good;
        let farewell = match &mut self.protocol {
            Some(Protocol::Classic(it)) if it.has_begun() => it.leave(why, keeps_place, turn),
            Some(Protocol::Incremental(it)) if it.has_begun() => Some(it.leave(keeps_place, turn)),
            _ => return,
        };
        tracing::info!(group = self.member.group(), "leaving the group, because {why}");
        self.member.cancel_rebalance();
        self.departure = farewell.map(|farewell| Departure {
            farewell,
            is_in_flight: false,
            retry: self.member.new_retry(),
            deadline: turn.now + LEAVE_LIMIT,
        });
    }

    pub(super) fn advance_departure(&mut self, turn: &mut Turn<'_>) {
        let Some(departure) = self.departure.as_mut().filter(|it| !it.is_in_flight) else { return };
        if turn.has_reached(departure.deadline) {
            self.departure = None;
            turn.inbox.signals.group = true;
        } else if departure.retry.is_due(turn)
            && let Some(broker) = self.member.coordinator.get(turn)
        {
            departure.is_in_flight = true;
            turn.actions.push(Action::Call(broker, Call::Leave(departure.farewell.clone())));
        }
    }

    pub(super) fn handle_left(&mut self, broker: i32, result: Result<()>, turn: &mut Turn<'_>) {
        match (result, &mut self.departure) {
            (Err(error), Some(departure)) if Recovery::of(&error) != Recovery::Fail => {
                self.member.coordinator.note_failure(Some(broker), &error, turn);
                departure.is_in_flight = false;
                departure.retry.fail(turn.now);
            }
            _ => self.departure = None,
        }
    }

    /// Drains, commits and leaves, under one deadline. Returns the result at the end.
    pub(super) fn advance_close(&mut self, turn: &mut Turn<'_>) -> Option<Result<()>> {
        let member = &mut self.member;
        let closing = self.closing.get_or_insert_with(|| {
            let deadline = turn.inbox.close_by.unwrap_or(turn.now + LEAVE_LIMIT);
            let handover = Handover::for_close(&member.settings, turn.now, deadline);
            Closing { deadline, handover, outcome: None }
        });
        let deadline = closing.deadline;
        if closing.outcome.is_none() {
            closing.outcome = closing.handover.advance(&mut member.commits, turn);
        }
        let Some(outcome) = closing.outcome.clone() else {
            // The partitions must stay ours until their commit is through.
            match &mut self.protocol {
                Some(Protocol::Classic(it)) => it.keep_alive(member, turn),
                Some(Protocol::Incremental(it)) => it.keep_alive(member, turn),
                _ => {}
            }
            return None;
        };
        let is_late = turn.has_reached(deadline);
        if !is_late && matches!(&self.protocol, Some(Protocol::Classic(it)) if it.awaits_id(turn)) {
            return None;
        }
        turn.inbox.remove_all();
        self.leave("the consumer is closing", false, turn);
        self.advance_departure(turn);
        let is_over = self.departure.as_ref().is_none_or(|it| turn.has_reached(it.deadline));
        (is_over || is_late).then_some(outcome)
    }
}
