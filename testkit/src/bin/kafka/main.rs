//! `cargo kafka`: a local Kafka cluster for trying things out.

mod daemon;

use std::io::Write;
use std::process::ExitCode;

use clap::{Args, Parser};
use ottla_testkit::{Kafka, KafkaBuilder};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs Apache Kafka on this machine.
#[derive(Parser)]
#[command(bin_name = "cargo kafka")]
enum Command {
    /// Start a cluster, unless one is up, and print its bootstrap servers
    Up(Shape),
    /// Stop the cluster and delete its data
    Down,
    /// Print the class path of Kafka's jars, after downloading them if need be
    ClassPath(Release),
    /// Hold a cluster on behalf of `up`
    #[command(hide = true)]
    Serve(Shape),
}

#[derive(Args)]
struct Shape {
    /// The number of brokers, 1 or 3 to 9 [default: 1]
    #[arg(long, value_name = "N")]
    brokers: Option<usize>,
    #[command(flatten)]
    release: Release,
}

#[derive(Args)]
struct Release {
    /// The release of Kafka, such as 4.4.0 [default: OTTLA_KAFKA_VERSION, or the newest tested]
    #[arg(long, value_name = "V")]
    version: Option<String>,
}

impl Release {
    fn builder(&self) -> KafkaBuilder {
        self.version.iter().fold(Kafka::builder(), KafkaBuilder::version)
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Command::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> Result<()> {
    let line = match command {
        Command::Up(shape) => daemon::up(&shape)?,
        Command::Down => return daemon::down(),
        Command::Serve(shape) => return daemon::serve(&shape).await,
        Command::ClassPath(release) => {
            std::env::join_paths(release.builder().jars().await?)?.display().to_string()
        }
    };
    Ok(writeln!(std::io::stdout(), "{line}")?)
}
