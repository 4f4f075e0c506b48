//! The applications. Each uses only the client's public API, and records what it sees.

mod producer;
mod sending;
mod transactions;

use std::sync::Arc;

use futures_util::future::join_all;

use crate::{
    plan::Workload,
    world::{CLIENTS, World},
};

pub(crate) async fn run(world: &Arc<World>) {
    let names = CLIENTS.into_iter().take(world.dice.pick(&[1, 1, 2]));
    match world.plan.workload {
        Workload::Idempotent => join_all(names.map(|name| producer::run(world, name, true))).await,
        Workload::Plain => join_all(names.map(|name| producer::run(world, name, false))).await,
        Workload::Transactions => join_all(names.map(|name| transactions::run(world, name))).await,
    };
}
