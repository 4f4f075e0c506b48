//! Which fetched batches are unpacked next, within the budget.

use std::collections::{BTreeSet, VecDeque};

use super::cursor::{Cursor, Pending, Stage};
use super::{Action, Fetcher, Readers, Turn};
use crate::base::buffers::release_if_drained;
use crate::base::machine::Versioned;
use crate::consumer::partition_queue::{Item, Update};
use crate::fetch::position::Ownership;
use crate::fetch::unpack::{Job, MAX_STEP, Packed, Step, Unpacked};

/// With few threads, some jobs wait in line, so that a thread that is done finds the next at once.
const LEAST_JOB_LIMIT: usize = 4;
/// A job takes partitions until it has about this much to produce.
const JOB_SIZE: usize = 2 * MAX_STEP;
/// Checking is this many times as quick as decompressing, so a job takes that much more of it.
const PLAIN_SPEED: usize = 4;
const MAX_ALLOWANCE: usize = 4 * JOB_SIZE;

/// Each step names its partition, and the version of the queue that it is for.
pub(crate) type UnpackJob = Job<(Ownership, Versioned<()>)>;

pub(super) struct Unpacking {
    /// The partitions that are ready for a step, in turn.
    line: VecDeque<Ownership>,
    in_line: BTreeSet<Ownership>,
    jobs: usize,
    /// The budget may allow fewer, since each job that decompresses sets memory aside.
    max_jobs: usize,
    /// The partition whose last batch was allowed past the budget, until that batch has been read.
    overdrawn_by: Option<Ownership>,
}

/// Whether a partition's next step can be part of a job.
enum Fit {
    Within,
    /// Only as a job of its own, which may pass the budget.
    Overdraft,
    /// The same, once the jobs that run have ended. None may start before, or they never would.
    AfterOtherJobs,
    Not,
}

impl Unpacking {
    pub(super) fn new(max_cpu_jobs: usize) -> Self {
        Self {
            line: VecDeque::new(),
            in_line: BTreeSet::new(),
            jobs: 0,
            max_jobs: max_cpu_jobs.max(LEAST_JOB_LIMIT),
            overdrawn_by: None,
        }
    }

    /// Lines a partition up if it is due for a step. Returns the unpacked size of its queue below
    /// which to look again, or 0.
    pub(super) fn review(&mut self, id: Ownership, cursor: &Cursor) -> usize {
        let waiting = cursor.demand.waiting.unpacked;
        if self.overdrawn_by == Some(id) && waiting == 0 && !cursor.is_unpacking {
            self.overdrawn_by = None;
        }
        // 1 asks to be told when the queue is empty, since only then may a batch pass the budget.
        let when_dry = usize::from(waiting > 0);
        let next =
            cursor.pending.front().filter(|_| !cursor.is_unpacking && !cursor.demand.is_paused);
        let Some(Pending::Packed(next)) = next else {
            return if self.overdrawn_by == Some(id) { when_dry } else { 0 };
        };
        let enough = cursor.window.min(MAX_STEP).div_ceil(2);
        if next.compressed && waiting >= enough {
            return enough;
        }
        if self.in_line.insert(id) {
            self.line.push_back(id);
        }
        if next.compressed { when_dry } else { 0 }
    }
}

impl Fetcher {
    pub(super) fn start_jobs(&mut self, turn: &mut Turn) {
        let mut passed_over = Vec::new();
        while self.unpacking.jobs < self.unpacking.max_jobs
            && let Some(job) = self.next_job(&mut passed_over)
        {
            self.unpacking.jobs += 1;
            self.memory.for_jobs += job.allowance;
            turn.push(Action::Unpack(job));
        }
        passed_over.into_iter().rev().for_each(|id| self.unpacking.line.push_front(id));
    }

    /// Takes partitions from the line. Those for which there is no memory go to `passed_over`.
    fn next_job(&mut self, passed_over: &mut Vec<Ownership>) -> Option<UnpackJob> {
        let (mut steps, mut size, mut decompressed, mut overdraws) = (Vec::new(), 0, 0, false);
        while size < JOB_SIZE
            && !overdraws
            && let Some(id) = self.unpacking.line.pop_front()
        {
            match self.fit(id, decompressed, steps.is_empty()) {
                Fit::Within => {}
                Fit::Overdraft => (overdraws, self.unpacking.overdrawn_by) = (true, Some(id)),
                Fit::AfterOtherJobs => {
                    self.unpacking.line.push_front(id);
                    break;
                }
                Fit::Not => {
                    passed_over.push(id);
                    continue;
                }
            }
            self.unpacking.in_line.remove(&id);
            if let Some(step) = self.cursors.get_mut(&id).and_then(|it| it.start_step(id)) {
                match step.packed.compressed {
                    true => (size, decompressed) = (size + step.size, decompressed + step.size),
                    false => size += step.size / PLAIN_SPEED,
                }
                steps.push(step);
            }
        }
        let room = self.memory.room_below(self.memory.eighths(8));
        (!steps.is_empty()).then(|| Job {
            steps,
            allowance: if decompressed > 0 { room.min(MAX_ALLOWANCE) } else { 0 },
            overdraws,
            batch_limit: self.settings.max_batch_bytes,
            check_crcs: self.settings.check_crcs,
        })
    }

    /// The job in the making has `taken` bytes of decompression already.
    fn fit(&mut self, id: Ownership, taken: usize, is_first: bool) -> Fit {
        let Some(cursor) = self.cursors.get(&id) else { return Fit::Within };
        let step = match cursor.pending.front() {
            Some(Pending::Packed(next)) if next.compressed => next.step_size(cursor.window),
            _ => return Fit::Within,
        };
        // One reader takes every partition's records in turn, so it need not be waiting.
        let is_awaited = cursor.demand.is_wanted
            && cursor.demand.waiting.unpacked == 0
            && self.memory.readers != Readers::None;
        let limit = self.memory.eighths(if is_awaited { 8 } else { 7 });
        if !cursor.is_oversized && taken + step <= self.memory.room_below(limit) {
            return Fit::Within;
        }
        // One batch at a time may pass the budget, or a full budget would never drain.
        let may_overdraw = !self.memory.is_overdrawn()
            || self.unpacking.overdrawn_by.is_none_or(|id| !self.cursors.contains_key(&id));
        let is_alone = is_first && self.unpacking.jobs == 0;
        if is_awaited && may_overdraw {
            return if is_alone { Fit::Overdraft } else { Fit::AfterOtherJobs };
        }
        self.memory.starves_reader |= is_awaited && is_alone && self.memory.has_waiting_reader();
        // An oversized batch waits for its reader, not for memory. A limit of 0 only marks memory as
        // short, so that the reader wakes us.
        self.memory.wait_for_room(if cursor.is_oversized { 0 } else { limit }, taken + step);
        Fit::Not
    }

    pub(crate) fn handle_job(&mut self, job: UnpackJob, turn: &mut Turn) {
        self.unpacking.jobs -= 1;
        self.memory.for_jobs -= job.allowance;
        for step in job.steps {
            let (id, made_under) = step.tag;
            let Some(cursor) = self.cursors.get_mut(&id) else { continue };
            let Some(step) = cursor.demand.version.accept(made_under.with(step)) else { continue };
            let items = cursor.end_step(step);
            cursor.update(id, Update::Items(items), turn);
            self.agenda.to_review.push(id);
        }
    }
}

impl Cursor {
    /// Takes uncompressed batches to the queue with no job. Nothing may be pending.
    pub(super) fn check_at_once(
        &mut self,
        id: Ownership,
        packed: Packed,
        check_crcs: bool,
        turn: &mut Turn,
    ) {
        let mut step = Step::new((), packed, 0);
        step.check_plain(check_crcs);
        let items = self.end_step(step);
        self.update(id, Update::Items(items), turn);
    }

    fn start_step(&mut self, id: Ownership) -> Option<Step<(Ownership, Versioned<()>)>> {
        if self.is_unpacking || !matches!(self.pending.front(), Some(Pending::Packed(_))) {
            return None;
        }
        let Some(Pending::Packed(packed)) = self.pending.pop_front() else { return None };
        self.is_unpacking = true;
        let size = packed.step_size(self.window);
        Some(Step::new((id, self.demand.version.tag(())), packed, size))
    }

    /// Returns what can go to the queue now.
    fn end_step<T>(&mut self, step: Step<T>) -> Vec<Item> {
        // After one such batch, trying the next within an allowance would likely be wasted.
        let was_oversized =
            |it: &Unpacked| matches!(it, Unpacked::Batch(it) if it.size.unpacked > MAX_ALLOWANCE);
        self.is_oversized = step.is_oversized || step.unpacked.iter().any(was_oversized);
        self.is_unpacking = false;
        let mut items: Vec<_> = step.unpacked.into_iter().map(Item::from).collect();
        if let Some(fault) = step.fault {
            items.push(Item::Fault(fault.with_partition(&self.partition)));
            self.drop_pending();
            self.enter(Stage::Idle);
        } else if !step.packed.batches.is_empty() {
            self.pending.push_front(Pending::Packed(step.packed));
        }
        while matches!(self.pending.front(), Some(Pending::Item(_)))
            && let Some(Pending::Item(item)) = self.pending.pop_front()
        {
            items.push(item);
        }
        release_if_drained(&mut self.pending);
        let sizes = self.pending.iter().map(|pending| match pending {
            Pending::Packed(packed) => packed.batches.len(),
            Pending::Item(_) => 0,
        });
        self.packed_bytes = sizes.sum();
        items
    }
}
