//! Partitions that the application chose itself.

use super::Turn;
use super::member::Member;

#[derive(Default)]
pub(super) struct Manual {
    seen: u64,
    /// What is being revoked may be wanted again when the handover ends.
    is_waiting: bool,
}

impl Manual {
    pub(super) fn advance(&mut self, member: &mut Member, turn: &mut Turn<'_>) {
        let has_handed_over = self.is_waiting && !member.is_handing_over();
        if member.topics.has_changed(&mut self.seen) || has_handed_over {
            let wanted = member.topics.partitions();
            self.is_waiting = member.keep_only(|it| wanted.contains(it), turn);
            turn.inbox.assign(wanted);
        }
    }
}
