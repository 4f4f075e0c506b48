//! What a seed fixes before its run starts.

use std::time::Duration;

use clap::ValueEnum;

use crate::{
    dice::Dice,
    retries::Policy,
    world::{INPUT, SECOND_INPUT},
};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Workload {
    /// Idempotent producers
    Idempotent,
    /// Producers without idempotence
    Plain,
    /// Transactional producers
    Transactions,
    /// Poll loops in a classic group that rebalances eagerly
    Eager,
    /// Poll loops in a classic group that rebalances cooperatively
    Cooperative,
    /// Poll loops in a group under the consumer protocol (KIP-848)
    ConsumerProtocol,
    /// A poll loop on partitions that it assigns itself
    Assigned,
    /// One stream of records, or one for each partition
    Streams,
    /// Concurrent handlers
    Concurrent,
    /// Poll loops that fail, are cancelled, and hold and drop their records, beside an operator
    FailingPoll,
    /// Streams that do the same
    FailingStreams,
    /// Concurrent handlers that do the same
    FailingConcurrent,
    /// `ExactlyOnce` with a handler that does the same
    ExactlyOnce,
    /// A batch handler that does the same
    Batches,
    /// A batch handler under a retry policy, with records that fail
    RetryingBatches,
    /// Concurrent handlers under the same
    RetryingConcurrent,
    /// `ExactlyOnce` under the same
    RetryingExactlyOnce,
    /// A share group of poll loops, streams and handlers
    Share,
}

/// What an application or the operator does while the storm lasts. A seed draws only some, so that
/// no kind always hides another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mischief {
    /// A handler fails at some record, and the application reads on.
    Fails,
    /// A step fails before it looks at its records.
    FailsEarly,
    /// A timeout cancels the work.
    Cancels,
    /// The work moves to a task, which may be aborted.
    Spawns,
    /// The work panics, and the application reads on.
    Panics,
    /// Records are kept for later, or until their partitions are revoked.
    Holds,
    /// The work is done on copies, after the loop over the records.
    Copies,
    /// Automatic commits are off.
    CommitsByHand,
    /// The process ends at any await, and starts again.
    Restarts,
    AddsPartitions,
    DeletesRecords,
    RemakesTopics,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Membership {
    Eager,
    Cooperative,
    ConsumerProtocol,
    /// A lone consumer that commits to the group and does not join it.
    Assigned,
}

impl Workload {
    /// Seeds take the workloads in turn.
    pub(crate) fn of(seed: u64) -> Self {
        let all = Self::value_variants();
        all[(seed % all.len() as u64) as usize]
    }

    pub(crate) fn has_mischief(self) -> bool {
        !self.mischief().is_empty()
    }

    pub(crate) fn is_exactly_once(self) -> bool {
        matches!(self, Self::ExactlyOnce | Self::RetryingExactlyOnce)
    }

    fn has_policy(self) -> bool {
        matches!(self, Self::RetryingBatches | Self::RetryingConcurrent | Self::RetryingExactlyOnce)
    }

    /// What its seeds draw from.
    fn mischief(self) -> Vec<Mischief> {
        use Mischief::*;
        let own: &[_] = match self {
            Self::FailingPoll => &[FailsEarly, Spawns, Panics, Holds, Copies, CommitsByHand],
            Self::FailingStreams => &[Spawns, Panics, Holds, CommitsByHand],
            Self::FailingConcurrent | Self::Batches => &[Panics],
            Self::ExactlyOnce => &[FailsEarly],
            Self::Share => {
                return vec![Fails, Cancels, Panics, Restarts, AddsPartitions, DeletesRecords];
            }
            // Copies are checked against their inputs, which must stay in the log.
            _ if self.has_policy() => return vec![Fails, Cancels, Restarts, AddsPartitions],
            _ => return Vec::new(),
        };
        [own, &[Fails, Cancels, Restarts, AddsPartitions, DeletesRecords, RemakesTopics]].concat()
    }
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) workload: Workload,
    pub(crate) membership: Membership,
    pub(crate) session_timeout: Duration,
    pub(crate) brokers: i32,
    pub(crate) partitions: i32,
    pub(crate) transaction_version: i16,
    /// Whether the brokers are too old to take topic ids in commits.
    pub(crate) offsets_go_by_name: bool,
    /// Whether every deadline outlasts the storm, and every fault is one that a retry cures. The
    /// application may then see no error at all.
    pub(crate) patient: bool,
    pub(crate) storm: Duration,
    /// How many faults the storm has.
    pub(crate) strikes: usize,
    /// The topics that the group reads.
    pub(crate) inputs: &'static [&'static str],
    /// Whether `auto.offset.reset` is `earliest`. Otherwise it is not set.
    pub(crate) from_earliest: bool,
    pub(crate) mischief: Vec<Mischief>,
    pub(crate) request_timeout: Duration,
    /// Whether producers send megabytes at a time, so that batches and the buffer have to adapt.
    pub(crate) bulky: bool,
    pub(crate) policy: Option<Policy>,
    /// Whether a share group meets no fault, and its members neither fail by chance nor leave.
    pub(crate) is_quiet: bool,
}

impl Plan {
    pub(crate) fn draw(seed: u64, dice: &Dice) -> Self {
        use Membership::{Assigned, ConsumerProtocol, Cooperative, Eager};
        let workload = Workload::of(seed);
        let (is_tame, rarity) = (!workload.has_mischief(), dice.pick(&[2, 3, 6]));
        let membership = match workload {
            Workload::Eager => Eager,
            Workload::Cooperative => Cooperative,
            Workload::ConsumerProtocol | Workload::Share => ConsumerProtocol,
            Workload::Assigned => Assigned,
            _ if is_tame => dice.pick(&[Eager, Cooperative, ConsumerProtocol]),
            _ => dice.pick(&[Eager, Cooperative, ConsumerProtocol, Assigned]),
        };
        let mut plan = Self {
            workload,
            membership,
            session_timeout: Duration::from_secs(dice.pick(&[2, 3, 6])),
            brokers: dice.pick(&[1, 2, 3, 3]),
            partitions: dice.pick(&[1, 2, 3, 4]),
            transaction_version: dice.pick(&[1, 2]),
            offsets_go_by_name: dice.one_in(3),
            patient: dice.one_in(3),
            storm: Duration::from_secs(dice.pick(if is_tame { &[2, 4, 8] } else { &[4, 8, 16] })),
            strikes: dice.pick(if is_tame { &[3, 8, 16, 24] } else { &[0, 0, 3, 16] }),
            inputs: if is_tame || !dice.one_in(3) { &[INPUT] } else { &[INPUT, SECOND_INPUT] },
            from_earliest: is_tame || dice.one_in(3),
            mischief: workload.mischief().into_iter().filter(|_| dice.one_in(rarity)).collect(),
            request_timeout: Duration::from_millis(dice.pick(&[300, 1000, 3000])),
            bulky: false,
            policy: workload.has_policy().then(|| Policy::draw(dice, membership != Assigned)),
            is_quiet: workload == Workload::Share && dice.one_in(4),
        };
        plan.bulky = !plan.has_consumers() && dice.one_in(4);
        if workload.has_policy() {
            plan.strikes = dice.pick(&[0, 3, 8, 16]);
        }
        if plan.is_quiet {
            (plan.strikes, plan.patient, plan.storm) = (0, true, Duration::from_secs(16));
            plan.mischief.retain(|it| *it == Mischief::AddsPartitions);
        } else if workload == Workload::Share {
            plan.strikes = dice.pick(&[0, 3, 8, 16, 24]);
        }
        // No client can keep a commit by name, which the network delays while its topic is deleted
        // and made again, out of the new topic. Transactions of version 1 always commit by name.
        let is_by_name = plan.offsets_go_by_name
            || (workload == Workload::ExactlyOnce && plan.transaction_version == 1);
        if is_by_name && plan.has(Mischief::RemakesTopics) {
            plan.strikes = 0;
        }
        plan
    }

    pub(crate) fn has(&self, mischief: Mischief) -> bool {
        self.mischief.contains(&mischief)
    }

    /// Whether nothing but a retry policy's waits could cost a member its place in the group.
    pub(crate) fn only_waits_are_long(&self) -> bool {
        self.policy.is_some() && self.strikes == 0
    }

    /// Whether a share group's member keeps each lock until it gives it up.
    pub(crate) fn loses_no_locks(&self) -> bool {
        self.strikes == 0
    }

    pub(crate) fn has_consumers(&self) -> bool {
        !matches!(self.workload, Workload::Idempotent | Workload::Plain | Workload::Transactions)
    }

    /// A deadline that the storm may outlast, unless the plan is patient.
    pub(crate) fn deadline(&self, dice: &Dice) -> Duration {
        let extra = if self.patient { 90_000 } else { dice.pick(&[100, 1000, 4000, 20_000]) };
        self.request_timeout + Duration::from_millis(extra)
    }
}
