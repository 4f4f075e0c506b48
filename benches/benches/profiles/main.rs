//! Measures each tuning profile beside the defaults, on a real broker, and then the cost of idling
//! and of stalls: `cargo bench --bench profiles`.
//!
//! Each client is this program again, in a process of its own, so that its CPU time and peak
//! memory are its alone.

mod roles;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use ottla::Client;
use ottla::admin::NewTopic;
use ottla_benches::driver::Result;
use ottla_testkit::Kafka;

const ROUNDS: usize = 3;
const DEFAULTS: &str = "defaults";

type Figures = BTreeMap<String, f64>;

fn main() -> Result {
    let runtime = tokio::runtime::Runtime::new()?;
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [role, servers, profile, topic, group] => {
            runtime.block_on(roles::play(role, servers, profile, topic, group))
        }
        _ => {
            let kafka = runtime.block_on(Kafka::builder().for_benchmarks().start())?;
            let client = runtime.block_on(Client::connect(kafka.bootstrap_servers()))?;
            Bench { runtime, client, servers: kafka.bootstrap_servers(), names: 0 }.run(&kafka)
        }
    }
}

struct Bench {
    runtime: tokio::runtime::Runtime,
    client: Client,
    servers: String,
    names: usize,
}

impl Bench {
    fn run(mut self, kafka: &Kafka) -> Result {
        let backlog = self.topic()?;
        self.start("fill", DEFAULTS, &backlog, "-")?.figures()?;

        self.compare("high-throughput", ROUNDS, |bench, profile| {
            let (topic, group) = (bench.topic()?, bench.name());
            let mut figures = bench.start("fill", profile, &topic, "-")?.figures()?;
            figures.extend(bench.start("drain", profile, &topic, &group)?.figures()?);
            let deleted = bench.runtime.block_on(bench.client.admin().delete_topic(&topic));
            Ok(deleted.map(|()| figures)?)
        })?;
        for profile in ["high-throughput", "low-latency"] {
            self.compare(profile, ROUNDS, |bench, profile| {
                let (topic, group) = (bench.topic()?, bench.name());
                bench.start("trickle", profile, &topic, &group)?.figures()
            })?;
        }
        self.compare("long-processing", 1, |bench, profile| {
            let group = bench.name();
            bench.start("slow", profile, &backlog, &group)?.figures()
        })?;
        self.compare("fast-failure-detection", 1, Self::fail_over)?;
        self.limits(kafka, &backlog)
    }

    fn limits(&mut self, kafka: &Kafka, backlog: &str) -> Result {
        let (topic, groups) = (self.topic()?, [self.name(), self.name()]);
        let mut idle = self.start("idle", DEFAULTS, &topic, &groups[0])?;
        let mut figures = self.start("stalled", DEFAULTS, backlog, &groups[1])?.figures()?;
        figures.extend(idle.figures()?);
        let mut blocked = self.start("blocked", DEFAULTS, &topic, "-")?;
        blocked.figures()?;
        self.runtime.block_on(kafka.pause(1))?;
        figures.extend(blocked.figures()?);
        println!();
        figures.iter().for_each(|(name, figure)| println!("{name:28}{figure:12.3}"));
        Ok(())
    }

    /// Kills one of two members, and times the survivor's takeover.
    fn fail_over(&mut self, profile: &str) -> Result<Figures> {
        let (topic, group) = (self.topic()?, self.name());
        let mut survivor = self.start("member", profile, &topic, &group)?;
        while survivor.figures()?["owned"] < 12.0 {}
        let victim = self.start("member", profile, &topic, &group)?;
        while survivor.figures()?["owned"] != 6.0 {}
        drop(victim);
        let killed = Instant::now();
        loop {
            let mut figures = survivor.figures()?;
            if figures.remove("owned") == Some(12.0) {
                figures.insert("takeover_s".into(), killed.elapsed().as_secs_f64());
                return Ok(figures);
            }
        }
    }

    /// Prints the medians of interleaved runs.
    fn compare(
        &mut self,
        profile: &str,
        rounds: usize,
        measure: impl Fn(&mut Self, &str) -> Result<Figures>,
    ) -> Result {
        let mut all = BTreeMap::<String, [Vec<f64>; 2]>::new();
        for _ in 0..rounds {
            for (side, settings) in [DEFAULTS, profile].into_iter().enumerate() {
                for (name, figure) in measure(self, settings)? {
                    all.entry(name).or_default()[side].push(figure);
                }
            }
        }
        println!("\n{:28}{DEFAULTS:>12}{profile:>24}", "");
        for (name, sides) in all {
            let [defaults, tuned] = sides.map(|mut figures| {
                figures.sort_by(f64::total_cmp);
                figures[figures.len() / 2]
            });
            println!("{name:28}{defaults:12.1}{tuned:24.1}");
        }
        Ok(())
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("profiles-{}", self.names)
    }

    fn topic(&mut self) -> Result<String> {
        let name = self.name();
        self.runtime
            .block_on(self.client.admin().create_topic(NewTopic::new(&name).partitions(12)))?;
        Ok(name)
    }

    fn start(&self, role: &str, profile: &str, topic: &str, group: &str) -> Result<Player> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args([role, &self.servers, profile, topic, group]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Player { output: BufReader::new(child.stdout.take().ok_or("no output")?), child })
    }
}

/// Dropping it kills the process.
struct Player {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl Player {
    /// Its next line of `name=figure` words.
    fn figures(&mut self) -> Result<Figures> {
        let mut line = String::new();
        if self.output.read_line(&mut line)? == 0 {
            return Err("a client ended without its figures".into());
        }
        let words = line.split_whitespace().filter_map(|word| word.split_once('='));
        words.map(|(name, figure)| Ok((name.to_owned(), figure.parse()?))).collect()
    }
}

impl Drop for Player {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
