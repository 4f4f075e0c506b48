//! The id and epoch under which brokers count a producer's sequence numbers.

use crate::base::error::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

/// What InitProducerId gives: an identity, and the transaction protocol that goes with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Registration {
    pub(crate) identity: Identity,
    /// Transaction version 2 (KIP-890): writes add their own partitions, and every transaction has
    /// its own epoch.
    pub(crate) v2: bool,
}

impl Identity {
    pub(crate) fn from_wire(id: i64, epoch: i16) -> Result<Self> {
        if id < 0 || epoch < 0 {
            let message = format!("the broker gave producer id {id} and epoch {epoch}");
            return Err(Error::new(ErrorKind::Protocol, message));
        }
        Ok(Self { id, epoch })
    }

    /// Whether a coordinator gives this straight after `last`. It keeps the top epoch to itself.
    pub(crate) fn follows(self, last: Self) -> bool {
        if last.epoch >= i16::MAX - 1 { self.epoch == 0 } else { last.bumped() == Some(self) }
    }

    /// Outside transactions a producer takes its next epoch by itself, until they run out.
    pub(super) fn bumped(self) -> Option<Self> {
        Some(Self { epoch: self.epoch.checked_add(1)?, ..self })
    }
}

/// Sequence numbers wrap from `i32::MAX` to 0, also inside a batch.
pub(super) fn sequence_after(sequence: i32, records: u32) -> i32 {
    sequence.wrapping_add_unsigned(records) & i32::MAX
}
