//! The `ottla` binary: console tools and a lag monitor, on the library's public API alone.

mod acls;
mod check;
mod cluster;
mod completions;
mod configs;
mod connect;
mod consume;
mod destination;
mod execute;
mod groups;
mod lag;
mod monitor;
mod offsets;
mod output;
mod partitions;
mod perf;
mod produce;
mod quotas;
mod record_json;
mod registry;
mod reset;
mod selection;
mod stop;
mod text;
mod topics;
mod transactions;
mod unreachable;
mod users;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::connect::Connection;
use crate::output::{Output, is_closed_pipe, note};

/// Console tools and a consumer lag monitor for Apache Kafka.
#[derive(Debug, Parser)]
#[command(name = "ottla", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON lines in place of text. For produce, read them
    #[arg(short = 'J', long, global = true, display_order = 100)]
    json: bool,
    /// Log what the client does on standard error. Twice for more
    #[arg(short, long, global = true, action = clap::ArgAction::Count, display_order = 100)]
    verbose: u8,
    #[command(flatten)]
    connection: Connection,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Go through DNS, TCP, TLS and the login for every broker, and say which step fails
    Check(check::Args),
    /// List, describe, create, alter and delete topics
    #[command(subcommand)]
    Topics(topics::Command),
    /// Move replicas, elect leaders and show log directories
    #[command(subcommand)]
    Partitions(partitions::Command),
    /// Write each line of standard input as a record
    Produce(produce::Args),
    /// Print records as they arrive
    Consume(consume::Args),
    /// List, describe, reset, alter and delete groups
    #[command(subcommand)]
    Groups(groups::Command),
    /// Show how far groups are behind
    Lag(lag::Args),
    /// List and describe transactions, fence producers, and find and abort what hangs
    #[command(subcommand)]
    Transactions(transactions::Command),
    /// Show the cluster's brokers, controller, quorum and features
    Cluster(cluster::Args),
    /// List, add and delete ACLs
    #[command(subcommand)]
    Acls(acls::Command),
    /// List and set client quotas
    #[command(subcommand)]
    Quotas(quotas::Command),
    /// List, set and delete SCRAM users, and manage delegation tokens
    #[command(subcommand)]
    Users(users::Command),
    /// Print the records of __consumer_offsets, decoded
    Offsets(offsets::Args),
    /// Measure throughput and latency
    #[command(subcommand)]
    Perf(perf::Command),
    /// Watch every group's lag, and serve it as a page, Burrow's API and Prometheus metrics
    Monitor(monitor::Args),
    /// Print a shell's completions for this program
    Completions(completions::Args),
}

// Commands run on the main thread, where they may block on standard output: the client has a
// thread of its own, and the workers serve signals and the monitor.
#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = tracing_subscriber::fmt().with_writer(io::stderr);
    match cli.verbose {
        0 => {
            let doubts =
                ["ottla::settings", "ottla_schema::registry"].map(|target| (target, Level::WARN));
            let doubts = Targets::new().with_targets(doubts);
            log.without_time().with_target(false).finish().with(doubts).init();
        }
        1 => log.with_max_level(Level::INFO).init(),
        _ => log.with_max_level(Level::DEBUG).init(),
    }
    let mut out = Output::new(cli.json, cli.command.needs_reader());
    let result = run(cli.command, &cli.connection, &mut out).await;
    match result.and(out.flush().map_err(Into::into)) {
        Err(error) if !is_closed_pipe(&error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

impl Command {
    /// Whether it may print without end. The others do all of their work, and report its outcome,
    /// though standard output is closed.
    fn needs_reader(&self) -> bool {
        use Command::{Consume, Lag, Monitor, Offsets, Partitions};
        let progress = matches!(self, Partitions(partitions::Command::Progress(_)));
        progress || matches!(self, Consume(_) | Lag(_) | Monitor(_) | Offsets(_))
    }
}

async fn run(command: Command, connection: &Connection, out: &mut Output) -> Result<()> {
    let admin = async || anyhow::Ok(connection.open().await?.client.admin());
    match command {
        Command::Check(args) => check::run(args, connection, out).await,
        Command::Topics(command) => topics::run(command, admin().await?, out).await,
        Command::Partitions(command) => partitions::run(command, admin().await?, out).await,
        Command::Produce(args) => produce::run(args, connection.open().await?, out).await,
        Command::Consume(args) => consume::run(args, connection, out).await,
        Command::Groups(command) => groups::run(command, admin().await?, out).await,
        Command::Transactions(command) => transactions::run(command, admin().await?, out).await,
        Command::Lag(args) => lag::run(args, admin().await?, out).await,
        Command::Cluster(args) => cluster::run(args, admin().await?, out).await,
        Command::Acls(command) => acls::run(command, admin().await?, out).await,
        Command::Quotas(command) => quotas::run(command, admin().await?, out).await,
        Command::Users(command) => users::run(command, admin().await?, out).await,
        Command::Completions(args) => completions::run(args, Cli::command(), out),
        Command::Offsets(args) => offsets::run(args, connection.open().await?, out).await,
        Command::Perf(command) => perf::run(command, connection.open().await?, out).await,
        Command::Monitor(args) => monitor::run(args, connection, out).await,
    }
}

#[test]
fn the_options_do_not_clash() {
    Cli::command().debug_assert();
}
