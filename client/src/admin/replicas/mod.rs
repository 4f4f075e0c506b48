//! Where replicas are: their `reassignment` to other brokers, the `election` of leaders among them,
//! and the `log_dirs` that hold them.

mod election;
mod log_dirs;
mod reassignment;

use std::collections::BTreeSet;

pub use election::ElectionType;
pub use log_dirs::{LogDir, ReplicaLog};
use ottla_codec::messages::BrokerId;
pub use reassignment::Reassignment;

use crate::base::error::Result;
use crate::base::settings::require;

pub(super) fn broker_ids(replicas: &[i32]) -> Vec<BrokerId> {
    replicas.iter().copied().map(BrokerId).collect()
}

/// To a broker, an empty assignment asks for its defaults.
pub(super) fn check_assignment(partitions: &[Vec<i32>]) -> Result<()> {
    require(!partitions.is_empty(), || "the replica assignment has no partition".to_owned())?;
    partitions.iter().try_for_each(|replicas| check_replicas(replicas))
}

fn check_replicas(replicas: &[i32]) -> Result<()> {
    require(!replicas.is_empty(), || "a partition needs at least one replica".to_owned())?;
    let mut seen = BTreeSet::new();
    replicas.iter().try_for_each(|&id| {
        require(id >= 0, || format!("the broker id {id} is negative"))?;
        require(seen.insert(id), || format!("broker {id} is twice among a partition's replicas"))
    })
}
