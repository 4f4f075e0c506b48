//! What dispatch knows of one broker: its connection, and the partitions that wait for it.

use std::collections::BTreeSet;

use super::partition::Next;
use super::{QueueId, Serial};
use crate::base::error::Error;
use crate::cluster::Recovery;

/// Oldest batch first, so that a full request starves no partition.
type Waiting = BTreeSet<(Serial, QueueId)>;

#[derive(Default)]
pub(super) struct Broker {
    pub(super) link: Link,
    /// Why the last dial failed.
    pub(super) unreachable: Option<Error>,
    pub(super) leads: usize,
    pub(super) in_flight: usize,
    pub(super) sealed: Waiting,
    pub(super) due: Waiting,
    pub(super) lingering: Waiting,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Link {
    #[default]
    Down,
    Connecting,
    Up,
}

impl Broker {
    pub(super) fn file(&mut self, queue_id: QueueId, next: Next) {
        let (set, serial) = self.set_for(next);
        set.insert((serial, queue_id));
    }

    pub(super) fn unfile(&mut self, queue_id: QueueId, next: Next) {
        let (set, serial) = self.set_for(next);
        set.remove(&(serial, queue_id));
    }

    pub(super) fn waiting_queues(&self) -> impl Iterator<Item = QueueId> {
        [&self.sealed, &self.due, &self.lingering]
            .into_iter()
            .flatten()
            .map(|&(_, queue_id)| queue_id)
    }

    pub(super) fn is_worth_dialling(&self) -> bool {
        // Keyless records avoid an unreachable leader, so nothing else would try it again.
        let may_be_back = self.leads > 0
            && self.unreachable.as_ref().is_some_and(|e| Recovery::of(e) != Recovery::Fail);
        may_be_back || self.waiting_queues().next().is_some()
    }

    fn set_for(&mut self, next: Next) -> (&mut Waiting, Serial) {
        match next {
            Next::Lingering(serial) => (&mut self.lingering, serial),
            Next::Due(serial) => (&mut self.due, serial),
            Next::Sealed(serial) => (&mut self.sealed, serial),
        }
    }
}
