//! Each partition's open batch, into which callers encode their records.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicUsize, Ordering::Relaxed};

use ottla_codec::{BATCH_HEADER_LEN, BatchBuilder, RecordFields, lone_record_len};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::budget::{Account, Charge, Need};
use super::inbox::{Event, Token, Wake};
use super::sticky::{Turn, TurnEnd, TurnLens, note_collision};
use crate::base::error::{Error, ErrorKind};
use crate::base::ids::TopicPartition;
use crate::producer::delivery::Outcome;
use crate::producer::shared::Shared;
use crate::producer::state::{PATIENCE, QueueId, SMALL_BATCH, Serial};

/// The smallest buffer. It also pays for a batch's bookkeeping.
const MIN_BUFFER: usize = 512;

/// The callers' side of one partition. It has cache lines to itself, so that threads which write
/// to different partitions do not slow each other.
#[repr(C, align(128))]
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
    /// The most bytes of records that its topic takes in a batch, as far as we know.
    topic_limit: AtomicUsize,
    pub(crate) account: Arc<Account>,
}

/// What every record needs comes first, here and in [`Batch`], so that it is in few cache lines.
#[derive(Default)]
#[repr(C)]
struct Open {
    batch: Option<Batch>,
    turn: Turn,
    /// The size that the next batch is likely to reach, going by the last few.
    expected_len: usize,
}

#[repr(C)]
pub(crate) struct Batch {
    pub(crate) builder: BatchBuilder,
    token: Token,
    outcome: Arc<Outcome>,
    /// The most bytes of records, unless there is only one.
    limit: usize,
    /// The size at which the sender hears of it: `limit`, or less until it is ripe.
    report_at: usize,
    opened: Instant,
    pub(crate) serial: Serial,
    pub(crate) charge: Charge,
}

/// A record's place in a batch.
pub(crate) struct Place {
    pub(crate) outcome: Arc<Outcome>,
    pub(crate) index: u32,
}

/// What a caller brings who has waited, or must not.
#[derive(Default)]
pub(crate) struct Pass {
    /// Memory that it has waited for.
    pub(crate) credit: Option<Charge>,
    /// It does not wait for the brokers to catch up.
    pub(crate) skips_pace: bool,
}

pub(crate) enum Refusal {
    Pace,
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
            topic_limit: usize::MAX.into(),
        }
    }

    /// Encodes `record` into the open batch. `turn` is set if the sticky partitioner sent it here.
    #[inline(always)]
    pub(super) fn append(
        self: &Arc<Self>,
        shared: &Shared,
        record: &RecordFields<'_>,
        token: Token,
        turn: Option<TurnLens>,
        pass: &mut Pass,
    ) -> Result<(Place, Option<TurnEnd>), Refusal> {
        let mut wake = Wake::default();
        let mut open = match self.open.try_lock() {
            Some(open) => open,
            None => {
                turn.inspect(|_| note_collision());
                self.open.lock()
            }
        };
        let fitted = match &mut open.batch {
            Some(batch) if batch.token == token => {
                batch.builder.try_append(record, batch.limit).map(|len| (batch, len))
            }
            _ => None,
        };
        let (batch, len) = match fitted {
            Some(appended) => appended,
            None => {
                let batch = self.make_room(&mut open, shared, record, token, pass, &mut wake)?;
                let len = batch.builder.record_len(record);
                batch.builder.append(record);
                (batch, len)
            }
        };
        let place = Place { outcome: batch.outcome.clone(), index: batch.builder.count() - 1 };
        // This guesses that the next record is as long as this one.
        if batch.builder.len() + len > batch.report_at {
            open.report(len, shared, &mut wake);
        }
        Ok((place, turn.and_then(|lens| open.turn.note_record(len, lens))))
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
        pass: &mut Pass,
        wake: &mut Wake,
    ) -> Result<&'a mut Batch, Refusal> {
        let alone = lone_record_len(record);
        check_size(shared, alone)
            .map_err(|e| Refusal::Failed(e.with_partition(&self.partition)))?;
        let fits = |batch: &Batch| {
            batch.token == token && batch.may_grow_to(batch.len_with(record), shared)
        };
        if !open.batch.as_ref().is_some_and(fits) {
            open.hand_over(shared, wake);
        }
        match &mut open.batch {
            Some(batch) => {
                let capacity = size_class(batch.len_with(record), batch.limit);
                let more = capacity.saturating_sub(batch.charge.bytes());
                let need = Need { least: more, wanted: more };
                batch.charge.absorb(self.charge(shared, token, pass, need)?);
                let outgrown = batch.builder.move_to(batch.charge.buffer());
                batch.charge.recycle(outgrown);
                Ok(batch)
            }
            none => {
                let limit = shared.batch_limit.min(self.topic_limit.load(Relaxed));
                let report_at = limit.min(shared.pace.ripe_len());
                let likely = open.expected_len.min(limit).min(shared.pace.first_len());
                let wanted = size_class(alone.max(likely), limit);
                let need = Need { least: size_class(alone, limit), wanted };
                let charge = self.charge(shared, token, pass, need)?;
                let outcome = Arc::new(Outcome::new(self.partition.clone(), shared.home.clone()));
                let opened = shared.inbox.open(self, token, &outcome, shared.runtime(), wake);
                let (serial, opened) = opened.map_err(Refusal::Failed)?;
                let builder = BatchBuilder::new(charge.buffer());
                open.turn.note_batch();
                Ok(none.insert(Batch {
                    builder,
                    token,
                    outcome,
                    limit,
                    report_at,
                    opened,
                    serial,
                    charge,
                }))
            }
        }
    }

    /// The caller's credit if that is enough, or else a new charge.
    fn charge(
        &self,
        shared: &Shared,
        token: Token,
        pass: &mut Pass,
        need: Need,
    ) -> Result<Charge, Refusal> {
        let Need { least, wanted } = need;
        if let Some(mut credit) = pass.credit.take().filter(|credit| credit.bytes() >= least) {
            credit.shrink_to(if credit.bytes() >= wanted { wanted } else { least });
            return Ok(credit);
        }
        if !pass.skips_pace && shared.pace.is_ahead(shared.budget.used()) {
            return Err(Refusal::Pace);
        }
        shared.budget.try_charge(&self.account, need).ok_or_else(|| {
            shared
                .inbox
                .check_admits(token)
                .map_or_else(Refusal::Failed, |()| Refusal::Memory(need))
        })
    }

    /// `wire_len` is the size of a whole batch.
    pub(crate) fn set_topic_limit(&self, wire_len: usize) {
        self.topic_limit.store(wire_len.saturating_sub(BATCH_HEADER_LEN), Relaxed);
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
    /// Tells the sender that the batch is ripe, or has no room for another record of `len` bytes.
    #[cold]
    fn report(&mut self, len: usize, shared: &Shared, wake: &mut Wake) {
        match &mut self.batch {
            Some(batch) if batch.builder.len() + len <= batch.limit => {
                batch.report_at = batch.limit;
                shared.inbox.push(Event::Ripe(batch.serial), wake);
            }
            _ => self.hand_over(shared, wake),
        }
    }

    fn hand_over(&mut self, shared: &Shared, wake: &mut Wake) {
        if let Some(batch) = self.close() {
            shared.inbox.push(Event::Filled(batch), wake);
        }
    }

    fn close(&mut self) -> Option<Batch> {
        let batch = self.batch.take()?;
        let len = batch.builder.len();
        self.expected_len =
            (self.expected_len - self.expected_len / 8).clamp(len, len.saturating_mul(4));
        batch.outcome.set_records(batch.builder.count());
        Some(batch)
    }
}

impl Batch {
    /// A batch expires as a whole, so one that waits out an outage must not go on taking records.
    fn may_grow_to(&self, len: usize, shared: &Shared) -> bool {
        let settings = &shared.settings;
        let is_late = || shared.runtime().now() > self.opened + settings.linger() + PATIENCE;
        len <= self.limit && !(len > SMALL_BATCH && settings.batches_adapt() && is_late())
    }

    fn len_with(&self, record: &RecordFields<'_>) -> usize {
        self.builder.len() + self.builder.record_len(record)
    }
}

/// Buffers come in few sizes, so that they can be reused.
fn size_class(len: usize, limit: usize) -> usize {
    if len > limit { len } else { len.next_power_of_two().min(limit) }.max(MIN_BUFFER)
}

fn check_size(shared: &Shared, record_len: usize) -> Result<(), Error> {
    let settings = &shared.settings;
    let limits = [
        ("max.request.size", settings.largest_batch()),
        ("buffer.memory", settings.buffer_memory()),
    ];
    let len = record_len + BATCH_HEADER_LEN;
    let Some((name, limit)) = limits.into_iter().find(|&(_, limit)| len > limit) else {
        return Ok(());
    };
    let message =
        format!("the record takes {len} bytes in a batch, which is over {name} ({limit})");
    Err(Error::new(ErrorKind::RecordTooLarge, message))
}
