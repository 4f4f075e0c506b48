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
        Self {
            workload: Workload::of(seed),
            brokers: dice.pick(&[1, 2, 3, 3]),
            partitions: dice.pick(&[1, 2, 3, 4]),
            transaction_version: dice.pick(&[1, 2]),
            patient: dice.one_in(3),
            storm: Duration::from_secs(dice.pick(&[2, 5, 12])),
            request_timeout: Duration::from_millis(dice.pick(&[300, 1000, 3000])),
        }
    }

    /// A deadline that the storm may outlast, unless the plan is patient.
    pub(crate) fn deadline(&self, dice: &Dice) -> Duration {
        let extra = if self.patient { 90_000 } else { dice.pick(&[100, 1000, 4000, 20_000]) };
        self.request_timeout + Duration::from_millis(extra)
    }
}
