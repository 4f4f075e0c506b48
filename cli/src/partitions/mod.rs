//! `ottla partitions`.

mod elect;
mod log_dirs;
mod plan_file;
mod progress;
mod reassign;
mod throttle;

use anyhow::Result;
use ottla::TopicPartition;
use ottla::admin::Admin;
use serde_json::{Value, json};

use crate::execute::Execute;
use crate::output::Output;
use crate::text::join;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Move partitions' replicas to other brokers, and show the progress
    Reassign(reassign::Args),
    /// Show the reassignments that are under way, and how much each has copied
    Progress(progress::Args),
    /// Stop reassignments, and leave the partitions on their original brokers
    Cancel(reassign::CancelArgs),
    /// Remove the replication throttles of all topics and running brokers
    Unthrottle(Execute),
    /// Give partitions back to their preferred leaders, or a leader to those that have none
    Elect(elect::Args),
    /// Show brokers' log directories, and the size of the replicas in them
    LogDirs(log_dirs::Args),
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::Reassign(args) => reassign::run(args, &admin, out).await,
        Command::Progress(args) => progress::run(args, &admin, out).await,
        Command::Cancel(args) => reassign::cancel(args, &admin, out).await,
        Command::Unthrottle(execute) => throttle::remove_all(execute, &admin, out).await,
        Command::Elect(args) => elect::run(args, &admin, out).await,
        Command::LogDirs(args) => log_dirs::run(args, &admin, out).await,
    }
}

/// One partition's replicas, before and after.
struct Move {
    at: TopicPartition,
    from: Vec<i32>,
    to: Vec<i32>,
}

impl Move {
    const HEADER: [&str; 4] = ["TOPIC", "PARTITION", "FROM", "TO"];

    fn row(&self, execute: Execute) -> (Value, [String; 4]) {
        let Self { at, from, to } = self;
        let json = json!({
            "topic": at.topic(), "partition": at.partition(), "from": from, "to": to,
            "executed": execute.is_given(),
        });
        (json, [at.topic().into(), at.partition().to_string(), join(from, ","), join(to, ",")])
    }

    fn adding(&self) -> impl Iterator<Item = i32> {
        self.to.iter().copied().filter(|id| !self.from.contains(id))
    }
}

fn bytes(count: u64) -> String {
    indicatif::HumanBytes(count).to_string()
}
