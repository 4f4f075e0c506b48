//! From a closed batch to the bytes that every attempt sends.

use std::sync::Arc;

use bytes::Bytes;
use ottla_codec::{BatchInfo, Compression, Compressor, SealedBatch};
use parking_lot::Mutex;

use crate::base::error::{Error, ErrorKind, Result};
use crate::producer::accumulator::Batch;
use crate::producer::api::Settings;
use crate::producer::state::Serial;

/// Compresses batches, on any thread. Clones share the codecs' tables.
#[derive(Clone)]
pub(super) struct Sealer {
    codec: Compression,
    level: Option<i32>,
    idle: Arc<Mutex<Vec<Tools>>>,
}

#[derive(Default)]
struct Tools {
    compressor: Compressor,
    output: Vec<u8>,
}

pub(super) struct Sealed {
    pub(super) serial: Serial,
    pub(super) batch: SealedBatch,
    pub(super) plain_len: usize,
}

impl Sealer {
    pub(super) fn new(settings: &Settings) -> Self {
        Self { codec: settings.codec(), level: settings.compression_level, idle: Arc::default() }
    }

    /// Up to this many bytes take about as long as handing them to another thread and back.
    pub(super) fn inline_limit(&self) -> usize {
        match self.codec {
            Compression::None => usize::MAX,
            Compression::Lz4 | Compression::Snappy => 64 * 1024,
            Compression::Gzip | Compression::Zstd => 8 * 1024,
        }
    }

    pub(super) fn seal(&self, Batch { serial, builder, charge, .. }: Batch) -> Sealed {
        let (mut buffer, info) = builder.finish();
        let plain_len = buffer.len();
        let compression = self.compress(&mut buffer);
        Sealed {
            serial,
            batch: SealedBatch { info, compression, payload: charge.freeze(buffer) },
            plain_len,
        }
    }

    /// Two halves in place of a batch that the broker found too large.
    pub(super) fn split(&self, batch: &SealedBatch) -> Result<[SealedBatch; 2]> {
        Ok(batch.split().map_err(cannot_split)?.map(|half| self.seal_piece(half)))
    }

    /// The runs of records between the `bad` ones, each with the index of its first.
    pub(super) fn sift(&self, batch: &SealedBatch, bad: &[u32]) -> Result<Vec<(u32, SealedBatch)>> {
        let runs = batch.without(bad).map_err(cannot_split)?;
        Ok(runs.into_iter().map(|(first, run)| (first, self.seal_piece(run))).collect())
    }

    fn seal_piece(&self, (mut buffer, info): (Vec<u8>, BatchInfo)) -> SealedBatch {
        let compression = self.compress(&mut buffer);
        buffer.shrink_to_fit();
        SealedBatch { info, compression, payload: Bytes::from(buffer) }
    }

    /// Compresses `buffer` in place if that makes it smaller, and says how it ended up.
    ///
    /// The buffer keeps its size. Swapping it for a smaller one leaves the allocator holding both.
    fn compress(&self, buffer: &mut Vec<u8>) -> Compression {
        if self.codec == Compression::None {
            return Compression::None;
        }
        let mut tools = self.idle.lock().pop().unwrap_or_default();
        tools.output.clear();
        let compressed =
            tools.compressor.compress(self.codec, self.level, buffer, &mut tools.output);
        if let Err(error) = &compressed {
            tracing::warn!(%error, "a batch could not be compressed, and is sent as it is");
        }
        let shrank = compressed.is_ok() && tools.output.len() < buffer.len();
        if shrank {
            buffer.clear();
            buffer.extend_from_slice(&tools.output);
        }
        self.idle.lock().push(tools);
        if shrank { self.codec } else { Compression::None }
    }
}

fn cannot_split(cause: ottla_codec::Error) -> Error {
    Error::new(ErrorKind::Internal, "could not split a batch").with_source(cause)
}
