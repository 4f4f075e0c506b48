//! Each partition's open batch, into which callers encode their records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::Relaxed};

use ottla_codec::{BATCH_HEADER_LEN, BatchBuilder, RecordFields, lone_record_len};
use parking_lot::Mutex;

use super::budget::{Account, Charge, Need};
use super::inbox::{Event, Token};
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::TopicPartition;
use crate::producer::delivery::{Delivery, Outcome};
use crate::producer::shared::Shared;
use crate::producer::state::{QueueId, Serial};

/// The smallest buffer. It also pays for a batch's bookkeeping.
const MIN_BUFFER: usize = 512;

/// The callers' side of one partition. It has a cache line to itself, so that threads which write
/// to different partitions do not slow each other.
#[repr(align(128))]
pub(crate) struct PartitionQueue {
    open: Mutex<Open>,
    pub(crate) id: QueueId,
    pub(crate) partition: TopicPartition,
    /// -1 if there is none.
    pub(crate) leader: AtomicI32,
    /// Whether it has a leader that we can reach.
    pub(crate) available: AtomicBool,
    /// Batches that are not yet settled.
    pub(crate) backlog: AtomicU32,
    pub(crate) account: Arc<Account>,
}

#[derive(Default)]
struct Open {
    batch: Option<Batch>,
    /// The size of the last batch, which the next is likely to reach too.
    last_len: usize,
    /// Bytes of keyless records since the sticky partitioner came here.
    sticky_bytes: usize,
}

pub(crate) struct Batch {
    pub(crate) serial: Serial,
    pub(crate) builder: BatchBuilder,
    pub(crate) charge: Charge,
    token: Token,
    outcome: Arc<Outcome>,
}

pub(crate) struct Appended {
    pub(crate) delivery: Delivery,
    /// The sticky partitioner has sent a batch's worth here, and should move on.
    pub(crate) has_had_its_turn: bool,
}

pub(crate) enum Refusal {
    Memory(Need),
    Failed(Error),
}

impl PartitionQueue {
    pub(crate) fn new(id: QueueId, partition: TopicPartition, leader: Option<i32>) -> Self {
        let account = Arc::<Account>::default();
        account.set_cut_off(leader.is_none());
        Self {
            account,
            open: Mutex::default(),
            id,
            partition,
            leader: AtomicI32::new(leader.unwrap_or(-1)),
            available: AtomicBool::new(leader.is_some()),
            backlog: AtomicU32::new(0),
        }
    }

    /// Encodes `record` into the open batch. `credit` is memory that the caller has waited for.
    #[inline(always)]
    pub(crate) fn append(
        self: &Arc<Self>,
        shared: &Shared,
        record: &RecordFields<'_>,
        token: Token,
        sticky: bool,
        credit: &mut Option<Charge>,
    ) -> Result<Appended, Refusal> {
        let limit = shared.batch_limit;
        let mut open = self.open.lock();
        let mut wake = false;
        let fitted = open.batch.as_mut().filter(|batch| batch.token == token).and_then(|batch| {
            let before = batch.builder.len();
            batch.builder.try_append(record, limit).ok()?;
            Some((batch.last_delivery(record), before, batch.builder.len()))
        });
        let (delivery, before, after) = match fitted {
            Some(appended) => appended,
            None => match self.make_room(&mut open, shared, record, token, credit, &mut wake) {
                Ok(batch) => {
                    let before = batch.builder.len();
                    batch.builder.append(record);
                    (batch.last_delivery(record), before, batch.builder.len())
                }
                Err(refusal) => {
                    drop(open);
                    shared.inbox.wake();
                    return Err(refusal);
                }
            },
        };
        // Both tests guess that the next record is as long as this one.
        let len = after - before;
        if after + len > limit {
            self.hand_over(&mut open, shared);
            wake = true;
        }
        let mut has_had_its_turn = false;
        if sticky {
            open.sticky_bytes += len;
            if open.sticky_bytes + len > limit {
                (open.sticky_bytes, has_had_its_turn) = (0, true);
            }
        }
        drop(open);
        if wake {
            shared.inbox.wake();
        }
        Ok(Appended { delivery, has_had_its_turn })
    }

    /// Closes the open batch for the sender, if it is still the one with this serial. If it is
    /// not, it has filled up and is on its way through the inbox.
    pub(crate) fn take(&self, serial: Serial) -> Option<Batch> {
        let mut open = self.open.lock();
        open.batch.as_ref().filter(|batch| batch.serial == serial)?;
        open.close()
    }

    /// An open batch that has the capacity for `record`.
    #[cold]
    fn make_room<'a>(
        self: &Arc<Self>,
        open: &'a mut Open,
        shared: &Shared,
        record: &RecordFields<'_>,
        token: Token,
        credit: &mut Option<Charge>,
        wake: &mut bool,
    ) -> Result<&'a mut Batch, Refusal> {
        let limit = shared.batch_limit;
        let alone = lone_record_len(record);
        check_size(shared, alone)
            .map_err(|e| Refusal::Failed(e.with_partition(&self.partition)))?;
        shared.inbox.check_admits(token).map_err(Refusal::Failed)?;

        let grown = open
            .batch
            .as_ref()
            .filter(|batch| batch.token == token)
            .map(|batch| batch.builder.len() + batch.builder.record_len(record));
        let batch = match (grown.filter(|&len| len <= limit), open.batch.take()) {
            (Some(len), Some(batch)) => {
                let batch = open.batch.insert(batch);
                let capacity = size_class(len, limit);
                let more = capacity.saturating_sub(batch.charge.bytes());
                batch.charge.absorb(self.charge(
                    shared,
                    credit,
                    Need { least: more, wanted: more },
                )?);
                batch.builder.grow_to(capacity);
                return Ok(batch);
            }
            (_, full) => {
                open.batch = full;
                *wake |= self.hand_over(open, shared);
                let wanted = size_class(alone.max(open.last_len.min(limit)), limit);
                let need = Need { least: size_class(alone, limit), wanted };
                let charge = self.charge(shared, credit, need)?;
                let outcome =
                    Arc::new(Outcome::new(self.partition.clone(), shared.callbacks.clone()));
                let opened = shared.inbox.open(self, token, &outcome, shared.runtime());
                let (serial, is_urgent) = opened.map_err(Refusal::Failed)?;
                *wake |= is_urgent;
                Batch {
                    serial,
                    builder: BatchBuilder::new(charge.buffer()),
                    charge,
                    token,
                    outcome,
                }
            }
        };
        Ok(open.batch.insert(batch))
    }

    /// The caller's credit if that is enough, or else a new charge.
    fn charge(
        &self,
        shared: &Shared,
        credit: &mut Option<Charge>,
        need: Need,
    ) -> Result<Charge, Refusal> {
        let Need { least, wanted } = need;
        match credit.take().filter(|credit| credit.bytes() >= least) {
            Some(mut credit) => {
                credit.shrink_to(if credit.bytes() >= wanted { wanted } else { least });
                Ok(credit)
            }
            None => shared.budget.try_charge(&self.account, need).ok_or(Refusal::Memory(need)),
        }
    }

    /// Whether there was a batch to hand to the sender.
    #[cold]
    fn hand_over(&self, open: &mut Open, shared: &Shared) -> bool {
        open.close().map(|batch| shared.inbox.push(Event::Filled(batch))).is_some()
    }

    pub(crate) fn is_available(&self) -> bool {
        self.available.load(Relaxed)
    }

    pub(crate) fn set_available(&self, is_available: bool) {
        self.available.store(is_available, Relaxed);
        self.account.set_cut_off(!is_available);
    }
}

impl Open {
    fn close(&mut self) -> Option<Batch> {
        let batch = self.batch.take()?;
        self.last_len = batch.builder.len();
        batch.outcome.set_records(batch.builder.count());
        Some(batch)
    }
}

impl Batch {
    #[inline]
    fn last_delivery(&self, record: &RecordFields<'_>) -> Delivery {
        Delivery::new(self.outcome.clone(), self.builder.count() - 1, record.timestamp)
    }
}

/// Buffers come in few sizes, so that they can be reused.
fn size_class(len: usize, limit: usize) -> usize {
    if len > limit { len } else { len.next_power_of_two().min(limit) }.max(MIN_BUFFER)
}

fn check_size(shared: &Shared, record_len: usize) -> Result<(), Error> {
    let settings = &shared.settings;
    let limits =
        [("max.request.size", settings.largest_batch()), ("buffer.memory", settings.buffer_memory)];
    let len = record_len + BATCH_HEADER_LEN;
    let Some((name, limit)) = limits.into_iter().find(|&(_, limit)| len > limit) else {
        return Ok(());
    };
    let message =
        format!("the record takes {len} bytes in a batch, which is over {name} ({limit})");
    Err(Error::new(ErrorKind::RecordTooLarge, message))
}
