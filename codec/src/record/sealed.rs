//! A finished batch, whose header is written anew for each attempt to send it.

use std::fmt;

use bytes::{BufMut, Bytes};

use super::{
    ATTRIBUTES_AT, BATCH_HEADER_LEN, BatchBuilder, BatchHeader, BatchInfo, CRC_AT, CheckedRecords,
    LOG_OVERHEAD, MAGIC, RecordFields, RecordView, TRANSACTIONAL,
};
use crate::{Compression, Decompressor, Error};

/// Some of a batch's records, as [`BatchBuilder::finish`] gives them.
type Piece = (Vec<u8>, BatchInfo);

/// The producer identity and sequence under which a batch is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The producer id.
    pub producer_id: i64,
    /// The producer epoch.
    pub producer_epoch: i16,
    /// The first record's sequence number.
    pub base_sequence: i32,
    /// Whether the batch belongs to a transaction.
    pub transactional: bool,
}

impl Stamp {
    /// The stamp of a producer without idempotence.
    pub const NONE: Self =
        Self { producer_id: -1, producer_epoch: -1, base_sequence: -1, transactional: false };
}

/// Records that will not change again. Cloning shares them.
#[derive(Clone)]
pub struct SealedBatch {
    /// From [`BatchBuilder::finish`].
    pub info: BatchInfo,
    /// How `payload` is compressed.
    pub compression: Compression,
    /// The records.
    pub payload: Bytes,
}

impl SealedBatch {
    /// Bytes on the wire, with the header.
    #[inline]
    pub fn wire_len(&self) -> usize {
        BATCH_HEADER_LEN + self.payload.len()
    }

    /// The header that goes before the payload. Its CRC takes one pass over the payload.
    pub fn header(&self, stamp: Stamp) -> [u8; BATCH_HEADER_LEN] {
        let mut header = [0; BATCH_HEADER_LEN];
        let mut out = &mut header[..];
        out.put_i64(0); // The broker assigns the base offset,
        out.put_i32((self.wire_len() - LOG_OVERHEAD) as i32);
        out.put_i32(-1); // and the leader epoch.
        out.put_u8(MAGIC);
        out.put_u32(0);
        out.put_u16(self.compression.id() | if stamp.transactional { TRANSACTIONAL } else { 0 });
        out.put_i32(self.last_offset_delta());
        out.put_i64(self.info.base_timestamp);
        out.put_i64(self.info.max_timestamp);
        out.put_i64(stamp.producer_id);
        out.put_i16(stamp.producer_epoch);
        out.put_i32(stamp.base_sequence);
        out.put_u32(self.info.count);
        // Combining with a stored CRC of the payload takes longer than reading it again.
        let crc = crc32c::crc32c_append(crc32c::crc32c(&header[ATTRIBUTES_AT..]), &self.payload);
        header[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
        header
    }

    /// Two uncompressed halves with every record's timestamp, key, value and headers kept.
    ///
    /// The first half holds `count / 2` records. A batch of fewer than two is an error.
    pub fn split(&self) -> Result<[Piece; 2], Error> {
        if self.info.count < 2 {
            return Err(Error::too_large("a batch of fewer than two records cannot be split"));
        }
        let mut second = self.records()?;
        let first = second.split_to(second.len() / 2);
        Ok([first, second].map(rebuild))
    }

    /// The uncompressed runs of records between the indexes in `left_out`, which must rise. Each
    /// has the index of its first record.
    pub fn without(&self, left_out: &[u32]) -> Result<Vec<(u32, Piece)>, Error> {
        let (mut rest, mut first, mut runs) = (self.records()?, 0, Vec::new());
        for &end in left_out.iter().chain([&self.info.count]) {
            let run = rest.split_to(end.saturating_sub(first) as usize);
            runs.extend((!run.is_empty()).then(|| (first, rebuild(run))));
            rest.split_to(1);
            first = end + 1;
        }
        Ok(runs)
    }

    fn last_offset_delta(&self) -> i32 {
        self.info.count.wrapping_sub(1) as i32
    }

    fn records(&self) -> Result<CheckedRecords, Error> {
        let mut records = self.payload.clone();
        if self.compression != Compression::None {
            let mut out = Vec::new();
            let limit = i32::MAX as usize;
            Decompressor::default().decompress(self.compression, &records, limit, &mut out)?;
            records = out.into();
        }
        CheckedRecords::check(&BatchHeader::parse(&self.header(Stamp::NONE))?, records)
    }
}

fn rebuild(records: CheckedRecords) -> Piece {
    let mut builder = BatchBuilder::new(Vec::with_capacity(records.byte_len()));
    for RecordView { timestamp, key, value, headers, .. } in records.iter() {
        builder.append(&RecordFields { timestamp, key, value, headers });
    }
    // New base timestamps can lengthen the deltas, and so double the buffer.
    let (mut records, info) = builder.finish();
    records.shrink_to_fit();
    (records, info)
}

impl fmt::Debug for SealedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SealedBatch")
            .field("info", &self.info)
            .field("compression", &self.compression)
            .field("wire_len", &self.wire_len())
            .finish()
    }
}
