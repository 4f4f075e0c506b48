//! The batches that have no result yet. A split batch has one once all its pieces do.

use std::collections::BTreeMap;

use bytes::Bytes;
use tokio::time::Instant;

use super::{Action, Piece, Pieces, QueueId, Serial};

/// Serials rise with time, so the first entry is the first to expire.
#[derive(Default)]
pub(super) struct Unsettled(BTreeMap<Serial, Entry>);

struct Entry {
    queue_id: QueueId,
    expires: Instant,
    pieces_left: u32,
    pieces: Pieces,
    /// Keeps the batch's memory charged while its pieces live.
    memory: Option<Bytes>,
}

impl Unsettled {
    pub(super) fn open(&mut self, serial: Serial, queue_id: QueueId, expires: Instant) {
        let entry =
            Entry { queue_id, expires, pieces_left: 1, pieces: Pieces::new(), memory: None };
        self.0.insert(serial, entry);
    }

    /// The batch's partition, unless it was settled while it was being sealed.
    pub(super) fn seal(&mut self, serial: Serial, memory: &Bytes) -> Option<QueueId> {
        let entry = self.0.get_mut(&serial)?;
        entry.memory = Some(memory.clone());
        Some(entry.queue_id)
    }

    pub(super) fn add_piece(&mut self, serial: Serial) {
        self.0.entry(serial).and_modify(|entry| entry.pieces_left += 1);
    }

    /// The action that settles the batch, if this was its last piece.
    pub(super) fn finish(&mut self, serial: Serial, piece: Piece) -> Option<Action> {
        let entry = self.0.get_mut(&serial)?;
        entry.pieces.push(piece);
        entry.pieces_left -= 1;
        if entry.pieces_left > 0 {
            return None;
        }
        let Entry { mut pieces, memory, .. } = self.0.remove(&serial)?;
        pieces.sort_unstable_by_key(|piece| piece.first);
        Some(Action::Settle { serial, pieces, memory })
    }

    /// The oldest batch, its partition, and when it expires.
    pub(super) fn first(&self) -> Option<(Serial, QueueId, Instant)> {
        self.0.first_key_value().map(|(&serial, entry)| (serial, entry.queue_id, entry.expires))
    }

    pub(super) fn queue_ids(&self) -> impl Iterator<Item = QueueId> {
        self.0.values().map(|entry| entry.queue_id)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
