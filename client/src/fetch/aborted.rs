//! Telling the batches that a consumer gets from markers and from aborted transactions.

use std::collections::BTreeSet;
use std::ops::Deref;

use bytes::Bytes;
use ottla_codec::messages::fetch_response::AbortedTransaction;
use ottla_codec::{
    BatchHeader, CheckedRecords, Compression, ControlKind, Decompressor, RawBatch, control_kind,
};

/// A marker is one short record, so a compressed one that needs more than this is damaged.
const MAX_MARKER_BYTES: usize = 1 << 19;

/// Follows one partition's batches through one fetch reply.
#[derive(Default)]
pub(crate) struct AbortedTransactions {
    /// The first offsets and producer ids of those that have not begun, the earliest last.
    ahead: Vec<(i64, i64)>,
    /// The producers whose aborted transaction has begun and not reached its marker.
    open: BTreeSet<i64>,
}

impl AbortedTransactions {
    pub(crate) fn new(listed: Option<&[AbortedTransaction]>) -> Self {
        let listed = listed.into_iter().flatten();
        let mut ahead = Vec::from_iter(listed.map(|it| (it.first_offset, *it.producer_id)));
        // Not every broker sorts its list.
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, open: BTreeSet::new() }
    }

    /// Whether `batch` is a marker or aborted data. Call it on each batch in order.
    pub(crate) fn hides(
        &mut self,
        batch: &RawBatch<impl Deref<Target = [u8]>>,
    ) -> Result<bool, ottla_codec::Error> {
        let header = &batch.header;
        while let Some((_, id)) = self.ahead.pop_if(|(first, _)| *first < header.next_offset()) {
            self.open.insert(id);
        }
        if header.control && read_marker(header, batch.records())? == ControlKind::Abort {
            self.open.remove(&header.producer_id);
        }
        Ok(header.control || (header.transactional && self.open.contains(&header.producer_id)))
    }
}

fn read_marker(header: &BatchHeader, records: &[u8]) -> Result<ControlKind, ottla_codec::Error> {
    let payload = if header.compression != Compression::None && header.count > 0 {
        let mut out = Vec::new();
        Decompressor::default().decompress(
            header.compression,
            records,
            MAX_MARKER_BYTES,
            &mut out,
        )?;
        out.into()
    } else {
        Bytes::copy_from_slice(records)
    };
    Ok(control_kind(&CheckedRecords::check(header, payload)?))
}
