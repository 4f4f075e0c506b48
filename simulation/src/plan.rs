//! What a seed fixes before its run starts.

use std::time::Duration;

use clap::ValueEnum;

use crate::dice::Dice;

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
}

#[derive(Debug)]
pub(crate) struct Plan {
    pub(crate) workload: Workload,
    pub(crate) membership: Membership,
    pub(crate) session_timeout: Duration,
    pub(crate) brokers: i32,
    pub(crate) partitions: i32,
    pub(crate) transaction_version: i16,
    /// Whether every deadline outlasts the storm, and every fault is one that a retry cures. The
    /// application may then see no error at all.
    pub(crate) patient: bool,
    pub(crate) storm: Duration,
    pub(crate) request_timeout: Duration,
}

impl Plan {
    pub(crate) fn draw(seed: u64, dice: &Dice) -> Self {
        use Membership::{Assigned, ConsumerProtocol, Cooperative, Eager};
        let workload = Workload::of(seed);
        let membership = match workload {
            Workload::Eager => Eager,
            Workload::Cooperative => Cooperative,
            Workload::ConsumerProtocol => ConsumerProtocol,
            Workload::Assigned => Assigned,
            _ => dice.pick(&[Eager, Cooperative, ConsumerProtocol]),
        };
        Self {
            workload,
            membership,
            session_timeout: Duration::from_secs(dice.pick(&[2, 3, 6])),
            brokers: dice.pick(&[1, 2, 3, 3]),
            partitions: dice.pick(&[1, 2, 3, 4]),
            transaction_version: dice.pick(&[1, 2]),
            patient: dice.one_in(3),
            storm: Duration::from_secs(dice.pick(&[2, 4, 8])),
            request_timeout: Duration::from_millis(dice.pick(&[300, 1000, 3000])),
        }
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
