//! Runs producers, transactions, groups and handlers on three real brokers while things break, and
//! checks the history of what they saw. `cargo chaos --help` lists its options.
//!
//! This process holds the brokers, the proxy and the history. The clients run in `worker`
//! processes, so that a crash is a real one and their memory can be measured alone.

mod faults;
mod handlers;
mod journal;
mod leaders;
mod outcomes;
mod sharers;
mod worker;
mod workers;
mod workloads;

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use ottla::Client;
use ottla::admin::NewTopic;
use ottla_testkit::{Kafka, Proxy};
use support::java::Script;
use support::secs;
use tokio::time::sleep;

use crate::faults::Stage;
use crate::journal::Journal;
use crate::outcomes::Logs;
use crate::workers::Workers;
use crate::workloads::{PARTITIONS, TOPICS};

/// How long a workload may go without a success, and the end may take, before it counts as a hang.
const PATIENCE: Duration = secs(180);

/// Breaks a real cluster and its clients at random, and checks that no record is lost, duplicated
/// or reordered.
#[derive(Parser)]
#[command(name = "cargo chaos")]
struct Options {
    /// How long to go on injecting faults
    #[arg(long, default_value_t = 45)]
    seconds: u64,
    /// Go on until this many faults have been injected, too
    #[arg(long, default_value_t = 5)]
    faults: usize,
    /// Picks the faults and their lengths [default: random]
    #[arg(long)]
    seed: Option<u64>,
    #[arg(long, hide = true, num_args = 4)]
    worker: Vec<String>,
}

#[tokio::main(worker_threads = 2)]
async fn main() -> ExitCode {
    let options = Options::parse();
    if !options.worker.is_empty() {
        worker::run(&options.worker).await;
        return ExitCode::SUCCESS;
    }
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..));
    // The busy machines that this runs on would fence healthy brokers with testkit's own timeout.
    let brokers = Kafka::builder().brokers(3).config("broker.session.timeout.ms", 6000);
    let (kafka, proxy) = Proxy::start(brokers).await.expect("a cluster");
    println!("Kafka {} on {:?}, seed {seed}", kafka.version(), kafka.backend());
    let admin = Client::connect(proxy.bootstrap_servers()).await.expect("a client").admin();
    for topic in TOPICS {
        admin.create_topic(NewTopic::new(topic).partitions(PARTITIONS)).await.expect("a topic");
    }
    for topic in handlers::topics() {
        let topic = NewTopic::new(topic).partitions(handlers::PARTITIONS);
        admin.create_topic(topic).await.expect("a topic");
    }
    let has_sharers = sharers::can_run(&kafka.version());
    if has_sharers {
        sharers::configure(&admin).await;
    }
    drop(admin);

    let (journal, pipe) = Journal::start();
    let mut workers = Workers::start(&kafka, pipe);
    journal.wait_for("every workload to start", |it| it.all_are_working(has_sharers)).await;

    let (start, mut counts) = (Instant::now(), BTreeMap::<_, usize>::new());
    let random = fastrand::Rng::with_seed(seed);
    let mut stage = Stage { kafka: &kafka, proxy: &proxy, workers: &mut workers, random };
    for (number, kind) in faults::schedule(seed).enumerate() {
        let is_over = number >= options.faults && start.elapsed() >= secs(options.seconds);
        if is_over || journal.has_failed() {
            break;
        }
        println!("{:>6.0?} {kind:?} (lag: {})", start.elapsed(), journal.lags());
        if stage.inject(kind).await {
            *counts.entry(kind).or_default() += 1;
        }
    }
    let (faults, time) = (counts.values().sum::<usize>(), start.elapsed());
    println!("{faults} faults took effect in {time:.0?}: {counts:?}");

    journal.end_of_faults();
    workers.stop_producing().await;
    journal.wait_for("the producers to close", Journal::all_have_finished).await;
    // Twice, because a record of unknown outcome is missed by nobody until someone has read it.
    for _ in 0..2 {
        sleep(secs(2)).await;
        journal.wait_for("the groups to read everything", Journal::is_clean).await;
    }
    // Only the logs show that a record has become a dead letter.
    let start = Instant::now();
    while !journal.is_settled(&read_logs(&kafka).await) && start.elapsed() < PATIENCE {
        sleep(secs(5)).await;
    }
    workers.quit().await;
    let (logs, reader) = (read_logs(&kafka).await, journal.history.reader("Java"));
    for (topic, samples) in logs.iter().filter(|(topic, _)| TOPICS.contains(&topic.as_str())) {
        for sample in samples {
            let value = workloads::number(sample.value.as_deref());
            reader.delivered(topic, sample.partition, sample.offset, value);
        }
    }
    journal.verdict(&logs)
}

/// What the Java client finds in the logs.
async fn read_logs(kafka: &Kafka) -> Logs {
    let mut script = Script::default();
    for topic in TOPICS.into_iter().chain(handlers::topics().iter().map(String::as_str)) {
        script.read(topic);
    }
    script.run(kafka).await.read
}
