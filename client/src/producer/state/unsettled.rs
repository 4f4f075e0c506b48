//! The batches that have no result yet. A split batch has one once all its pieces do.

use bytes::Bytes;
use tokio::time::Instant;

use super::{Action, Piece, Pieces, QueueId, Serial, SerialMap};

/// Serials rise with time, so the first entry is the first to expire.
#[derive(Default)]
pub(super) struct Unsettled {
    entries: SerialMap<Entry>,
    sealed_bytes: usize,
}

struct Entry {
    queue_id: QueueId,
    expires: Instant,
    pieces_left: u32,
    pieces: Pieces,
    /// Keeps the batch's memory charged while its pieces live.
    memory: Option<Bytes>,
    /// Before compression. It is 0 until the batch is sealed.
    plain_len: usize,
}

impl Unsettled {
    pub(super) fn open(&mut self, serial: Serial, queue_id: QueueId, expires: Instant) {
        let pieces = Pieces::new();
        let entry = Entry { queue_id, expires, pieces_left: 1, pieces, memory: None, plain_len: 0 };
        self.entries.push(serial, entry);
    }

    /// The batch's partition, unless it was settled while it was being sealed.
    pub(super) fn seal(
        &mut self,
        serial: Serial,
        memory: &Bytes,
        plain_len: usize,
    ) -> Option<QueueId> {
        let entry = self.entries.get_mut(serial)?;
        (entry.memory, entry.plain_len) = (Some(memory.clone()), plain_len);
        self.sealed_bytes += plain_len;
        Some(entry.queue_id)
    }

    pub(super) fn add_pieces(&mut self, serial: Serial, count: usize) {
        if let Some(entry) = self.entries.get_mut(serial) {
            entry.pieces_left += count as u32;
        }
    }

    /// The action that settles the batch, if this was its last piece.
    pub(super) fn finish(&mut self, serial: Serial, piece: Piece) -> Option<Action> {
        let entry = self.entries.get_mut(serial)?;
        entry.pieces.push(piece);
        entry.pieces_left -= 1;
        if entry.pieces_left > 0 {
            return None;
        }
        let Entry { mut pieces, memory, plain_len, .. } = self.entries.remove(serial)?;
        self.sealed_bytes -= plain_len;
        pieces.sort_unstable_by_key(|piece| piece.first);
        Some(Action::Settle { serial, pieces, memory })
    }

    /// The oldest batch, its partition, and when it expires.
    pub(super) fn first(&self) -> Option<(Serial, QueueId, Instant)> {
        self.entries.first().map(|(serial, entry)| (serial, entry.queue_id, entry.expires))
    }

    pub(super) fn expiry(&self, serial: Serial) -> Option<Instant> {
        self.entries.get(serial).map(|entry| entry.expires)
    }

    pub(super) fn queue_ids(&self) -> impl Iterator<Item = QueueId> {
        self.entries.values().map(|entry| entry.queue_id)
    }

    /// Of the batches that wait for a broker or its reply, before compression.
    pub(super) fn sealed_bytes(&self) -> usize {
        self.sealed_bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}
