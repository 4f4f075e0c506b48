//! Committing the position that a reset has found, before any record from there is handed out.
//!
//! Without that, a process that fails before its first commit would reset again when it is back,
//! and skip all that was written in between.

use super::{Inbox, Mode, Notice, Offset};
use crate::consumer::events::ResetReason;
use crate::consumer::settings::OffsetReset;
use crate::consumer::state::position::{Mark, Ownership};

impl Inbox {
    /// Holds a partition's records back until `start` is committed, if that is needed and allowed.
    pub(super) fn hold_for_start(&mut self, id: Ownership, start: Mark, reason: ResetReason) {
        let is_needed = match (self.settings.auto_offset_reset, reason) {
            // A restart would come to the same place, or an earlier one.
            (_, ResetReason::Truncated)
            | (Some(OffsetReset::Earliest), _)
            | (None, ResetReason::OutOfRange) => false,
            (None, _) => self.settings.group_id.is_some(),
            // A program that chose its reset and commits nothing wants that reset at every start.
            (Some(_), _) => self.settings.auto_commit || self.commits_forbidden,
        };
        if let Some(slot) = self.slots.get_mut(&id).filter(|slot| is_needed && !slot.revoking) {
            slot.start = Some(start);
            self.starting.insert(id);
            // On `Assigned` or `Reset`, a poll loop may still find no commit and seek elsewhere.
            self.may_commit_starts = self.mode != Mode::Poll;
            self.signals.group = true;
        }
    }

    /// From now on only transactions commit, also the positions of resets that `poll` has yet to
    /// report.
    pub(crate) fn forbid_commits(&mut self) {
        self.commits_forbidden = true;
        let resets = self.notices.iter().filter_map(|notice| match notice {
            Notice::Reset(id, reset) => Some((*id, Mark::at(reset.to), reset.reason)),
            _ => None,
        });
        for (id, start, reason) in resets.collect::<Vec<_>>() {
            self.hold_for_start(id, start, reason);
        }
    }

    /// What a transaction must commit even with no records: starting positions, and with `renews`
    /// the offsets that the group has. A partition that `poll` has not named could go unnoticed.
    pub(crate) fn idle_offsets(&self, renews: bool) -> impl Iterator<Item = Offset> {
        let offsets = self.renewals().take_while(move |_| renews).chain(self.starts());
        offsets.filter(|it| self.slots.get(&it.ownership).is_some_and(|slot| slot.announced))
    }

    /// The application has heard of every reset, and wants records.
    pub(super) fn allow_start_commits(&mut self) {
        let was_allowed = std::mem::replace(&mut self.may_commit_starts, true);
        self.signals.group |= !was_allowed && !self.starting.is_empty();
    }

    /// The starting positions that are not known to be committed.
    fn starts(&self) -> impl Iterator<Item = Offset> {
        self.starting.iter().filter_map(|&id| {
            let slot = self.slots.get(&id)?;
            Some(slot.offset(id, slot.start?.in_topic(slot.topic_id())))
        })
    }

    /// Those of them for the heartbeat task to commit now.
    pub(crate) fn due_starts(&self) -> impl Iterator<Item = Offset> {
        self.starts().take_while(|_| self.may_commit_starts && !self.commits_forbidden)
    }

    /// Lets a partition's records go. True if they were held.
    pub(crate) fn release_start(&mut self, id: Ownership) -> bool {
        let was_held = self.starting.remove(&id);
        if let Some(slot) = self.slots.get_mut(&id).filter(|_| was_held) {
            slot.start = None;
            self.settle(id);
        }
        was_held
    }

    /// The group is known to have `offset` for this partition.
    pub(super) fn confirm_start(&mut self, id: Ownership, offset: i64) {
        if self.slots.get(&id).and_then(|slot| slot.start).is_some_and(|it| it.offset <= offset) {
            self.release_start(id);
        }
    }
}
