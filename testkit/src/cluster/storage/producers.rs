//! What a partition remembers of its producers: the broker's `ProducerStateManager`.

use std::collections::{BTreeMap, VecDeque};

use ottla_codec::ResponseError;

use super::Batch;
use crate::cluster::Outcome;

/// How many batches of each producer a retry can match.
const REMEMBERED: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Producer {
    pub(crate) id: i64,
    pub(crate) epoch: i16,
}

impl Producer {
    pub(crate) const NONE: Self = Self { id: -1, epoch: -1 };
}

#[derive(Default)]
pub(crate) struct Producers(BTreeMap<i64, Entry>);

#[derive(Default)]
struct Entry {
    epoch: i16,
    batches: VecDeque<Written>,
    /// The first offset of its open transaction.
    open_since: Option<i64>,
}

#[derive(Clone, Copy)]
pub(crate) struct Written {
    sequences: (i32, i32),
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
}

impl Producers {
    /// Decides whether a client's batch may be appended. `Some` is the batch that it repeats.
    ///
    /// A producer that the partition does not know may start at any sequence, unless `from_zero`.
    pub(crate) fn check(&self, batch: &Batch, from_zero: bool) -> Outcome<Option<Written>> {
        let (producer, sequences) = (batch.producer(), batch.sequences());
        let expected = match self.0.get(&producer.id) {
            None if from_zero => 0,
            None => return Ok(None),
            Some(entry) if producer.epoch < entry.epoch => {
                return Err(ResponseError::InvalidProducerEpoch);
            }
            Some(entry) if producer.epoch > entry.epoch => 0,
            Some(entry) => {
                if let Some(written) =
                    entry.batches.iter().find(|written| written.sequences == sequences)
                {
                    return Ok(Some(*written));
                }
                entry.batches.back().map_or(0, |last| last.sequences.1.wrapping_add(1) & i32::MAX)
            }
        };
        if sequences.0 != expected {
            return Err(ResponseError::OutOfOrderSequenceNumber);
        }
        if !batch.is_transactional()
            && self.0.get(&producer.id).is_some_and(|entry| entry.open_since.is_some())
        {
            return Err(ResponseError::InvalidTxnState);
        }
        Ok(None)
    }

    /// Takes in an appended batch. For a marker, returns where the transaction that it ends began.
    pub(super) fn record(&mut self, batch: &Batch) -> Option<i64> {
        let producer = batch.producer();
        if producer.id < 0 {
            return None;
        }
        let entry = self.0.entry(producer.id).or_default();
        if entry.epoch != producer.epoch {
            entry.epoch = producer.epoch;
            entry.batches.clear();
        }
        if batch.is_control() {
            return entry.open_since.take();
        }
        if entry.batches.len() == REMEMBERED {
            entry.batches.pop_front();
        }
        let offset = batch.base_offset();
        entry.batches.push_back(Written {
            sequences: batch.sequences(),
            offset,
            timestamp: batch.max_timestamp(),
        });
        if batch.is_transactional() {
            entry.open_since.get_or_insert(offset);
        }
        None
    }

    pub(super) fn first_unstable_offset(&self) -> Option<i64> {
        self.0.values().filter_map(|entry| entry.open_since).min()
    }

    /// Forgets every producer with no open transaction.
    #[cfg(feature = "unstable")]
    pub(crate) fn forget_idle(&mut self) {
        self.0.retain(|_, entry| entry.open_since.is_some());
    }
}
