//! The commands that change topics, groups, replicas and transactions, on real Kafka. Each change
//! of ours is read by Kafka's own tool, and each of that tool's by us.

mod groups;
mod hanging;
mod older;
mod refusals;
mod replicas;
mod rig;
#[path = "../cli/support.rs"]
#[expect(dead_code, reason = "the monitor is not needed here")]
mod support;
mod topics;
mod transactions;
