//! Seeking, pausing, and what there is to commit.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{Inbox, Item, Notice};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::base::offsets::OffsetAndMetadata;
use crate::consumer::state::position::{Mark, Ownership, Position};

/// An offset to commit, and what it was true of.
#[derive(Clone)]
pub(crate) struct Offset {
    pub(crate) partition: TopicPartition,
    pub(crate) ownership: Ownership,
    pub(crate) version: u64,
    pub(crate) value: OffsetAndMetadata,
}

impl Inbox {
    pub(crate) fn seek(&mut self, partition: TopicPartition, to: Position) -> Result<()> {
        self.check_open()?;
        let found = self.find(&partition);
        match found {
            Ok(id) => self.seek_owned(id, to),
            Err(_) if self.awaits_assignment() => {}
            Err(error) => return Err(error),
        }
        // Kept even if it has taken effect: a rebalance may undo an assignment that nobody has seen.
        if let Some(seeks) = &mut self.early_seeks {
            seeks.each.insert(partition, to);
        }
        Ok(())
    }

    pub(crate) fn seek_all(&mut self, to: Position) -> Result<()> {
        self.check_open()?;
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            self.seek_owned(id, to);
        }
        if let Some(seeks) = &mut self.early_seeks {
            seeks.each.clear();
            seeks.all = Some(to);
        }
        Ok(())
    }

    fn seek_owned(&mut self, id: Ownership, to: Position) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.progress.seek_past();
        slot.forget_returns();
        self.restart(id, to);
        self.release_start(id);
    }

    /// From now on a seek or a question needs a partition that is owned.
    pub(crate) fn end_early_seeks(&mut self) {
        self.early_seeks = None;
    }

    /// Reads every partition again from its committed offset.
    pub(crate) fn rewind_to_committed(&mut self) {
        for id in self.slots.keys().copied().collect::<Vec<_>>() {
            // A coordinator that does not know that it was replaced would give an older offset.
            self.restart(id, self.slots[&id].transacted.map_or(Position::Committed, Position::At));
        }
    }

    /// Takes in what a transaction has committed.
    pub(crate) fn note_transacted(
        &mut self,
        offsets: &BTreeMap<TopicPartition, OffsetAndMetadata>,
    ) {
        for (partition, offset) in offsets {
            let Ok(id) = self.find(partition) else { continue };
            if let Some(slot) = self.slots.get_mut(&id).filter(|it| !it.is_of_other_topic(offset)) {
                (slot.transacted, slot.renewal) = (Some(offset.into()), Some(offset.clone()));
                self.confirm_start(id, offset.offset);
            }
        }
    }

    /// Ties a partition that has just been assigned to the topic with that id.
    pub(crate) fn pin_topic_id(&mut self, partition: &TopicPartition, topic_id: Uuid) {
        if let Some(slot) = self.by_name.get(partition).and_then(|id| self.slots.get_mut(id)) {
            (slot.topic_ids[0], slot.is_pinned) = (topic_id, true);
        }
    }

    /// Under a new topic id, no offset of the old topic may be read from or committed. Both tasks
    /// call this, with the snapshot that is current while they hold the lock.
    pub(crate) fn follow_topic_id(&mut self, id: Ownership, topic_id: Uuid) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let [known, former] = slot.topic_ids;
        if slot.is_pinned || topic_id.is_nil() || topic_id == known {
            return;
        }
        slot.topic_ids = [topic_id, known];
        if known.is_nil() {
            return;
        }
        (slot.origin, slot.transacted, slot.end, slot.stop) = (None, None, None, None);
        (slot.committed, slot.renewal) = (None, None);
        slot.forget_returns();
        self.stops.remove(&slot.partition);
        let to = match slot.position {
            // The lookup that is out may be answered for the old topic.
            Position::Committed | Position::Seeking(_) => slot.position,
            // The change before this one came from a broker that lagged.
            _ if topic_id == former => Position::Committed,
            _ => Position::Recreated,
        };
        self.restart(id, to);
        self.release_start(id);
    }

    /// Whether a partition's topic has been made anew since the consumer subscribed to it.
    pub(crate) fn is_recreated(&self, id: Ownership) -> bool {
        let Some(slot) = self.slots.get(&id) else { return false };
        let first = self.first_seen.as_ref().and_then(|topics| topics.get(&slot.partition.topic));
        let first = first.map_or(slot.topic_ids[1], |topic| topic.id);
        !first.is_nil() && !slot.topic_id().is_nil() && first != slot.topic_id()
    }

    /// Fetches again what has not been handed out.
    pub(crate) fn refetch(&mut self, id: Ownership) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.discard();
        if slot.position == Position::Committed && !slot.revoking {
            self.unplaced.insert(id);
            self.signals.group = true;
        }
        self.tell_fetcher(id);
    }

    pub(super) fn restart(&mut self, id: Ownership, to: Position) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        let to = match to {
            Position::Committed if self.settings.group_id.is_none() => {
                slot.origin.map_or(Position::Uncommitted, Position::At)
            }
            _ => to,
        };
        if let Position::At(mark) = to {
            slot.progress.forget_from(mark.offset);
            slot.move_to(mark);
        } else {
            slot.progress.clear();
            slot.position = to;
        }
        self.notices.retain(|notice| !matches!(notice, Notice::Reset(of, _) if *of == id));
        self.unplaced.remove(&id);
        self.end_reported = false;
        self.signals.watchers = true;
        self.refetch(id);
        self.settle(id);
    }

    /// Takes in the answer to a lookup of the committed offset.
    pub(crate) fn place(
        &mut self,
        id: Ownership,
        version: u64,
        found: Result<Option<OffsetAndMetadata>>,
    ) {
        let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.version == version) else {
            return;
        };
        self.unplaced.remove(&id);
        let committed = match found {
            Ok(committed) => committed,
            Err(error) => return self.push(id, [Item::Fault(error)]),
        };
        // After a rewind, a second reset to the end would skip what came since the first.
        match committed.as_ref().map(Mark::from).or(slot.origin) {
            Some(mark) => slot.move_to(mark),
            None => slot.position = Position::Uncommitted,
        }
        let is_committed = committed.is_some();
        slot.committed = committed.as_ref().map(|it| it.offset);
        slot.renewal = committed.map(|it| it.in_topic(slot.topic_id()));
        self.signals.watchers = true;
        self.refetch(id);
        if is_committed {
            self.release_start(id);
        }
        self.settle(id);
    }

    /// `None` while it is being looked up.
    pub(crate) fn position(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        self.check_open()?;
        let slot = match self.find(partition) {
            Ok(id) => &self.slots[&id],
            Err(_) if self.awaits_assignment() && self.slots.is_empty() => return Ok(None),
            Err(error) => return Err(error),
        };
        match (slot.position.mark(), slot.fault()) {
            (Some(mark), _) => Ok(Some(mark.offset)),
            (None, Some(fault)) => Err(fault.clone()),
            (None, None) if slot.revoking => Err(super::not_assigned(partition)),
            (None, None) => Ok(None),
        }
    }

    fn awaits_assignment(&self) -> bool {
        self.early_seeks.is_some() && self.first_seen.is_some()
    }

    /// Changes all of `partitions`, or none.
    pub(crate) fn set_paused(&mut self, partitions: &[TopicPartition], paused: bool) -> Result<()> {
        self.check_open()?;
        let ids = partitions.iter().map(|it| self.find(it)).collect::<Result<Vec<_>>>()?;
        for id in ids {
            if let Some(slot) = self.slots.get_mut(&id).filter(|slot| slot.paused != paused) {
                slot.paused = paused;
                self.tell_fetcher(id);
                self.settle(id);
            }
        }
        Ok(())
    }

    /// Notes how far a partition's log can be read.
    pub(crate) fn set_end(&mut self, id: Ownership, end: i64) {
        let Some(slot) = self.slots.get_mut(&id) else { return };
        slot.end = Some(end);
        if self.settings.stop_at_end && slot.stop.is_none() {
            slot.stop = Some(end);
            self.stops.insert(slot.partition.clone(), end);
            self.settle(id);
        }
    }

    /// What is processed and not known to be committed.
    pub(crate) fn uncommitted(&mut self) -> Vec<Offset> {
        let mut offsets = Vec::new();
        self.active.retain(|&ownership| {
            let Some(slot) = self.slots.get_mut(&ownership) else { return false };
            let due = slot.progress.processed().filter(|mark| Some(mark.offset) > slot.committed);
            offsets.extend(due.map(|mark| slot.offset(ownership, mark.in_topic(slot.topic_id()))));
            slot.active = due.is_some() || slot.progress.window() > 0 || slot.abandoned;
            slot.active
        });
        offsets
    }

    /// What the group is known to have, for committing again before the broker expires it.
    pub(crate) fn renewals(&self) -> impl Iterator<Item = Offset> {
        let owned = self.slots.iter().filter(|(_, slot)| !slot.revoking);
        owned.filter_map(|(&id, slot)| Some(slot.offset(id, slot.renewal.clone()?)))
    }

    /// Ties an offset of the application's choice to the present ownership.
    pub(crate) fn chosen_offset(
        &mut self,
        partition: TopicPartition,
        value: OffsetAndMetadata,
    ) -> Result<Offset> {
        if value.offset < 0 {
            let message = format!("cannot commit the negative offset {}", value.offset);
            return Err(Error::config(message).with_partition(&partition));
        }
        crate::base::settings::require_short("the offset's metadata", &value.metadata)?;
        let ownership = self.find(&partition)?;
        let is_recreated = self.is_recreated(ownership);
        let slot = self.slots.get_mut(&ownership).ok_or_else(|| super::not_assigned(&partition))?;
        if slot.is_of_other_topic(&value) {
            return Ok(slot.offset(ownership, value));
        }
        let is_ahead = slot.position.mark().is_none_or(|mark| mark.offset < value.offset);
        if is_recreated && is_ahead && value.topic_id.is_nil() {
            let message = format!(
                "the topic was made anew, and has not been read up to offset {}, so that may be \
                 an offset of the old one",
                value.offset
            );
            return Err(Error::new(ErrorKind::InvalidState, message).with_partition(&partition));
        }
        slot.chosen_commit = value.offset;
        let topic_id = if value.topic_id.is_nil() { slot.topic_id() } else { value.topic_id };
        let offset = slot.offset(ownership, value.in_topic(topic_id));
        self.release_start(ownership);
        Ok(offset)
    }

    /// A commit that failed may have been made all the same.
    pub(crate) fn note_committed(&mut self, offset: &Offset, is_confirmed: bool) {
        let Some(slot) = self.slots.get_mut(&offset.ownership) else { return };
        let is_known = is_confirmed && slot.version == offset.version;
        (slot.committed, slot.active) = (is_known.then_some(offset.value.offset), true);
        let is_kept = is_confirmed && !slot.is_of_other_topic(&offset.value);
        slot.renewal = is_kept.then(|| offset.value.clone());
        self.active.insert(offset.ownership);
        if is_kept {
            self.confirm_start(offset.ownership, offset.value.offset);
        }
    }
}
