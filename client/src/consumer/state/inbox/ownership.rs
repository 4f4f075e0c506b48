//! Partitions come, and go.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Inbox, Mode, Notice, Revocation, Slot};
use crate::base::error::{Error, ErrorKind, Result};
use crate::base::ids::TopicPartition;
use crate::consumer::events::{Lost, LostReason};
use crate::consumer::state::position::{Ownership, Position};

impl Inbox {
    /// Adds those of `partitions` that are not owned yet.
    pub(crate) fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) {
        if self.check_open().is_err() {
            return;
        }
        let mut added = Vec::new();
        for partition in partitions {
            if self.by_name.contains_key(&partition) {
                continue;
            }
            let id = Ownership(self.next_serial());
            let early = self.early_seeks.as_ref();
            let sought = early.and_then(|seeks| seeks.each.get(&partition).copied().or(seeks.all));
            let mut slot = Slot::new(partition.clone(), Position::Committed);
            slot.stop = self.stops.get(&partition).copied();
            self.slots.insert(id, slot);
            self.by_name.insert(partition, id);
            self.restart(id, sought.unwrap_or(Position::Committed));
            added.push(id);
        }
        if !added.is_empty() {
            self.end_reported = false;
            self.notify(Notice::Assigned(added.into()));
        }
    }

    /// Stops delivering `partitions`, and asks the application to let go of them.
    pub(crate) fn revoke(&mut self, partitions: Vec<Ownership>) {
        partitions.iter().for_each(|&id| self.stop(id));
        let is_known = partitions.iter().any(|id| self.slots[id].announced);
        if is_known && self.mode == Mode::Poll {
            self.notify(Notice::Revoking);
        }
        let serial = self.next_serial();
        self.revocation = Some(Revocation { serial, partitions, released: !is_known });
    }

    /// The application has dropped the token of that revocation.
    pub(crate) fn release(&mut self, serial: u64, is_panicking: bool) {
        if !is_panicking {
            self.mark_dropped();
        }
        if let Some(revocation) = self.revocation.as_mut().filter(|it| it.serial == serial) {
            revocation.released = true;
            self.signals.group = true;
        }
    }

    /// Whether the application has still to take or to drop a `Revoking`.
    pub(crate) fn awaits_release(&self) -> bool {
        self.mode == Mode::Poll
            && self.check_open().is_ok()
            && self.revocation.as_ref().is_some_and(|revocation| !revocation.released)
    }

    /// Whether a stream's records of a stopped partition are still being worked on.
    pub(crate) fn is_draining(&self) -> bool {
        let stopped = self.active_slots().map(|(_, slot)| slot).filter(|slot| slot.revoking);
        self.mode != Mode::Poll
            && stopped.flat_map(|slot| slot.progress.tallies()).any(|it| it.has_records_in_flight())
    }

    pub(crate) fn finish_revocation(&mut self) {
        self.notices.retain(|notice| !matches!(notice, Notice::Revoking));
        for id in self.revocation.take().into_iter().flat_map(|it| it.partitions) {
            self.remove(id);
        }
    }

    /// Fails if that revocation has turned into a loss.
    pub(crate) fn check_revocation(&self, serial: u64) -> Result<()> {
        if self.revocation.as_ref().is_some_and(|it| it.serial == serial) {
            return Ok(());
        }
        Err(Error::new(ErrorKind::NotAssigned, "the partitions were gone before their commit"))
    }

    /// Drops every partition at once, and tells the application if it has anything to learn.
    pub(crate) fn lose(&mut self, reason: LostReason, explanation: String) {
        let known = self.slots().filter(|(_, slot)| slot.announced);
        let partitions: Vec<_> = known.map(|(_, slot)| slot.partition.clone()).collect();
        self.remove_all();
        self.lease = None;
        let is_news = !partitions.is_empty() || reason == LostReason::PollIntervalExceeded;
        if is_news && self.mode == Mode::Poll {
            self.notify(Notice::Lost(Lost { partitions, reason, explanation }));
        }
    }

    pub(crate) fn remove_all(&mut self) {
        self.finish_revocation();
        while let Some((&id, _)) = self.slots.first_key_value() {
            self.remove(id);
        }
    }

    fn remove(&mut self, id: Ownership) {
        self.stop(id);
        self.active.remove(&id);
        if let Some(slot) = self.slots.remove(&id) {
            self.by_name.remove(&slot.partition);
        }
        // An application that does not poll must not make these pile up.
        if self.notices.len() + self.rotation.len() > 4 * self.slots.len() {
            let slots = &self.slots;
            self.rotation.retain(|id| slots.contains_key(id));
            self.notices.retain(|notice| match notice {
                Notice::Assigned(ids) => ids.iter().rev().any(|id| slots.contains_key(id)),
                Notice::Reset(id, _) => slots.contains_key(id),
                _ => true,
            });
        }
        self.signals.reader |= self.settings.stop_at_end;
    }

    /// The ownership that the application means when it names `partition`.
    pub(crate) fn find(&self, partition: &TopicPartition) -> Result<Ownership> {
        self.check_not_lost(|lost| lost.binary_search(partition).is_ok())?;
        self.by_name.get(partition).copied().ok_or_else(|| not_assigned(partition))
    }

    /// Fails if the application has yet to hear of a loss whose partitions `matter`.
    pub(crate) fn check_not_lost(&self, matter: impl Fn(&[TopicPartition]) -> bool) -> Result<()> {
        self.notices.iter().try_for_each(|notice| match notice {
            Notice::Lost(lost) if matter(&lost.partitions) => {
                Err(Error::new(ErrorKind::NotAssigned, lost.to_string()))
            }
            _ => Ok(()),
        })
    }

    pub(crate) fn lease(&self) -> Option<Instant> {
        self.lease.filter(|_| !self.slots.is_empty())
    }

    /// The coordinator has counted us as alive at `heard`, or later.
    pub(crate) fn renew_lease(&mut self, heard: Instant) {
        self.last_heard = self.last_heard.max(Some(heard));
        self.lease = self.lease.max(Some(heard + self.settings.session_timeout));
        if std::mem::take(&mut self.lease_missed) {
            self.signals.reader = true;
            self.signals.streams.extend(self.slots.keys());
        }
    }

    pub(crate) fn set_identity(&mut self, member_id: &Arc<str>, generation: i32) {
        let is_old = |it: &&mut Arc<crate::GroupMetadata>| {
            it.generation != generation || it.member_id != *member_id
        };
        if let Some(identity) = self.identity.as_mut().filter(is_old) {
            let identity = Arc::make_mut(identity);
            (identity.member_id, identity.generation) = (member_id.clone(), generation);
        }
    }

    /// For each partition that is being worked on, the offset that holds its commits back.
    pub(crate) fn unfinished(&self) -> impl Iterator<Item = (Ownership, &TopicPartition, i64)> {
        self.active_slots().filter(|(_, slot)| !slot.revoking).filter_map(|(id, slot)| {
            let progress = &slot.progress;
            let offset = match self.mode {
                // Its new stream is on offer, and has not been taken.
                _ if slot.abandoned && slot.returns.backoff_until.is_none() => {
                    progress.processed().map_or(-1, |mark| mark.offset)
                }
                Mode::Poll => progress.processed().filter(|_| progress.window() > 0)?.offset,
                _ => progress.tallies().next()?.oldest_unacknowledged()?,
            };
            Some((id, &slot.partition, offset))
        })
    }

    fn active_slots(&self) -> impl Iterator<Item = (Ownership, &Slot)> {
        self.active.iter().filter_map(|id| Some((*id, self.slots.get(id)?)))
    }
}

pub(crate) fn not_assigned(partition: &TopicPartition) -> Error {
    Error::new(ErrorKind::NotAssigned, "the partition is not assigned to this consumer")
        .with_partition(partition)
}
