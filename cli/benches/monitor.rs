//! The monitor's cycle time and peak memory, watching 1,000 groups of 20 partitions on real Kafka.
//!
//! `cargo bench -p ottla-cli`. `OTTLA_BIN` names another build of the binary. It needs Linux.

use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla::admin::{Admin, NewTopic};
use ottla::{Client, OffsetAndMetadata, Record};
use ottla_testkit::Kafka;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::task::{JoinSet, block_in_place};

const GROUPS: i64 = 1000;
const TOPICS: i64 = 50;
const PARTITIONS: i32 = 20;
const RECORDS: i64 = 500;
/// More than a window, so that memory has reached its level.
const CYCLES: i64 = 40;

#[tokio::main]
async fn main() -> Result<()> {
    let kafka = Kafka::builder().for_benchmarks().start().await?;
    let client = Client::connect(kafka.bootstrap_servers()).await?;
    fill(&client).await?;
    let admin = client.admin();
    commit_all(&admin, 0).await?;

    let binary = std::env::var("OTTLA_BIN").unwrap_or(env!("CARGO_BIN_EXE_ottla").to_owned());
    let mut monitor = Command::new(binary)
        .args(["monitor", "-b", &kafka.bootstrap_servers(), "--listen", "127.0.0.1:0"])
        .args(["--interval", "3", "--window", "60"])
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let stdout = BufReader::new(monitor.stdout.take().context("no output")?);
    let url = stdout.lines().next_line().await?.context("no address")?.replace("listening on ", "");
    let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
    let get = |path: &str| -> Result<String> {
        let mut reply = block_in_place(|| agent.get(format!("{url}{path}")).call())?;
        Ok(block_in_place(|| reply.body_mut().with_config().limit(1 << 30).read_to_string())?)
    };

    let (mut cycles, mut scrapes, mut last_poll, mut size) = (Vec::new(), Vec::new(), None, 0);
    while cycles.len() < CYCLES as usize {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let all: serde_json::Value = serde_json::from_str(&get("/api/clusters")?)?;
        let cluster = &all["clusters"][0];
        if std::mem::replace(&mut last_poll, cluster["polled_at"].as_i64()) == last_poll {
            continue;
        }
        cycles.extend(cluster["poll_seconds"].as_f64());
        let started = Instant::now();
        let metrics = get("/metrics")?;
        scrapes.push(started.elapsed().as_secs_f64());
        let series = metrics.matches("\nburrow_kafka_consumer_partition_lag{").count();
        anyhow::ensure!(series == GROUPS as usize * PARTITIONS as usize, "only {series} lags");
        size = metrics.len();
        // Offsets that move defeat the cache of first unread records: the costliest case.
        commit_all(&admin, cycles.len() as i64).await?;
    }

    let status =
        std::fs::read_to_string(format!("/proc/{}/status", monitor.id().context("it ended")?))?;
    println!(
        "{GROUPS} groups, {} group-partitions, {CYCLES} cycles",
        GROUPS * i64::from(PARTITIONS)
    );
    println!("cycle: {}", spread(cycles));
    println!("scrape of {:.1} MB: {}", size as f64 / 1e6, spread(scrapes));
    println!("{}", status.lines().find(|line| line.starts_with("VmHWM")).context("no VmHWM")?);
    Ok(())
}

async fn fill(client: &Client) -> Result<()> {
    let producer = client.producer().build().await?;
    for topic in (0..TOPICS).map(|number| format!("topic-{number}")) {
        client.admin().create_topic(NewTopic::new(&topic).partitions(PARTITIONS)).await?;
        for partition in (0..PARTITIONS).cycle().take(PARTITIONS as usize * RECORDS as usize) {
            producer.send(Record::to(&topic).partition(partition).value(&[b'x'; 100])).await?;
        }
    }
    Ok(producer.close().await?)
}

/// No two groups of a topic are at the same offset, and all are behind.
async fn commit_all(admin: &Admin, round: i64) -> Result<()> {
    let mut commits = JoinSet::new();
    for group in 0..GROUPS {
        let (admin, topic) = (admin.clone(), format!("topic-{}", group % TOPICS));
        let offset = OffsetAndMetadata::new(group / TOPICS + round * 10);
        let offsets =
            Vec::from_iter((0..PARTITIONS).map(|it| ((topic.clone(), it), offset.clone())));
        commits.spawn(async move {
            admin.alter_group_offsets(&format!("group-{group}"), offsets).await
        });
    }
    Ok(commits.join_all().await.into_iter().flatten().collect::<ottla::Result<()>>()?)
}

fn spread(mut seconds: Vec<f64>) -> String {
    seconds.sort_by(f64::total_cmp);
    format!("median {:.3} s, worst {:.3} s", seconds[seconds.len() / 2], seconds[seconds.len() - 1])
}
