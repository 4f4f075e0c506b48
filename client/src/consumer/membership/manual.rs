//! Partitions that the application chose itself.

use super::actions::Turn;
use super::member::Member;

#[derive(Default)]
pub(super) struct ManualAssignment {
    seen: u64,
    /// What is being revoked may be wanted again when the revocation ends.
    awaits_revocation: bool,
}

impl ManualAssignment {
    pub(super) fn advance(&mut self, member: &mut Member, turn: &mut Turn) {
        let has_revoked = self.awaits_revocation && !member.is_revoking();
        if member.topics.has_changed(&mut self.seen) || has_revoked {
            let wanted = member.topics.partitions();
            self.awaits_revocation = member.keep_only(|it| wanted.contains(it), turn);
            member.owned.add(wanted.into_iter().map(|it| (it, None)), &member.topics, turn);
        }
    }
}
