//! What the measured processes do. Each prints its figures as one line of `name=figure` words.

use std::io::Read;
use std::time::{Duration, Instant};

use ottla::consumer::{ConsumerBuilder, Event, OffsetReset};
use ottla::{Client, Properties, Record};
use ottla_benches::driver::{Result, cpu_time};
use ottla_benches::payload::LogLines;
use tokio::time::{interval, sleep};

const BACKLOG: usize = 500_000;
/// Records of the steady load, one a millisecond.
const TRICKLE: usize = 5000;
/// Long processing is tried with its times divided by this.
const SPEED_UP: u32 = 100;

pub(crate) async fn play(
    role: &str,
    servers: &str,
    profile: &str,
    topic: &str,
    group: &str,
) -> Result {
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(1);
    });
    let mut client = Client::builder().bootstrap_servers(servers);
    if profile != super::DEFAULTS {
        let path = format!("{}/../profiles/{profile}.properties", env!("CARGO_MANIFEST_DIR"));
        client = client.properties(&Properties::from_file(path)?);
    }
    let client = client.build().await?;
    let consumer = client.consumer().group(group).subscribe([topic]);
    let consumer = consumer.auto_offset_reset(OffsetReset::Earliest);
    match role {
        "fill" => fill(&client, topic).await,
        "drain" => drain(consumer).await,
        "trickle" => trickle(&client, consumer, topic).await,
        "slow" => slow(consumer, topic, if profile == super::DEFAULTS { 300 } else { 900 }).await,
        "idle" => idle(&client, consumer, topic).await,
        "stalled" => stalled(consumer).await,
        "blocked" => blocked(&client, topic).await,
        _ => member(consumer).await,
    }
}

async fn fill(client: &Client, topic: &str) -> Result {
    let values = Vec::from_iter(LogLines::new(1, 1024).take(2000));
    let producer = client.producer().build().await?;
    let start = (Instant::now(), cpu_time());
    for value in values.iter().cycle().take(BACKLOG) {
        producer.send(Record::to(topic).value(value)).await?;
    }
    producer.close().await?;
    print_rates("produce", start)
}

async fn drain(consumer: ConsumerBuilder) -> Result {
    let (mut consumer, mut seen) = (consumer.build().await?, 0);
    let _assigned = consumer.poll().await?;
    let start = (Instant::now(), cpu_time());
    while seen < BACKLOG {
        if let Event::Records(records) = consumer.poll().await? {
            seen += records.iter().filter(|record| record.value().is_some()).count();
        }
    }
    print_rates("consume", start)
}

fn print_rates(side: &str, (start, cpu): (Instant, Duration)) -> Result {
    let rate = BACKLOG as f64 / start.elapsed().as_secs_f64();
    let cpu = (cpu_time() - cpu).as_nanos() / BACKLOG as u128;
    println!("{side}_records/s={rate} {side}_cpu_ns/record={cpu} {side}_peak_MiB={}", peak_mib()?);
    Ok(())
}

/// One process writes and reads, so that both ends share a clock.
async fn trickle(client: &Client, consumer: ConsumerBuilder, topic: &str) -> Result {
    let (producer, mut consumer) = (client.producer().build().await?, consumer.build().await?);
    producer.partition_count(topic).await?;
    consumer.position((topic, 0)).await?;
    let (start, cpu) = (tokio::time::Instant::now(), cpu_time());
    let write = async {
        let (mut ticks, mut value) = (interval(Duration::from_millis(1)), [b'x'; 1024]);
        for _ in 0..TRICKLE {
            ticks.tick().await;
            value[..8].copy_from_slice(&start.elapsed().as_secs_f64().to_le_bytes());
            producer.send(Record::to(topic).value(&value)).await?;
        }
        producer.close().await
    };
    let mut latencies = Vec::new();
    let read = async {
        while latencies.len() < TRICKLE {
            let Event::Records(records) = consumer.poll().await? else { continue };
            let sent = records.iter().filter_map(|record| record.value()?.first_chunk().copied());
            let now = start.elapsed().as_secs_f64();
            latencies.extend(sent.map(|sent| (now - f64::from_le_bytes(sent)) * 1e3));
        }
        Ok(())
    };
    tokio::try_join!(write, read)?;
    latencies.sort_by(f64::total_cmp);
    let [p50, p99] = [50, 99].map(|percent| latencies[TRICKLE * percent / 100]);
    let (cpu, fetches) = ((cpu_time() - cpu).as_micros(), consumer.metrics().fetches());
    let (cpu, peak) = (cpu as f64 / TRICKLE as f64, peak_mib()?);
    println!("p50_ms={p50} p99_ms={p99} cpu_us/record={cpu} fetches={fetches} peak_MiB={peak}");
    Ok(())
}

/// Half an hour of records that take a minute each.
async fn slow(consumer: ConsumerBuilder, topic: &str, poll_interval_seconds: u64) -> Result {
    let scaled = |seconds| Duration::from_secs(seconds) / SPEED_UP;
    let consumer = consumer.max_poll_interval(scaled(poll_interval_seconds));
    let mut consumer = consumer.auto_commit_interval(scaled(5)).build().await?;
    let mut left = 30;
    'work: loop {
        let Event::Records(records) = consumer.poll().await? else { continue };
        for _ in &records {
            if left == 0 {
                break 'work;
            }
            sleep(scaled(60)).await;
            left -= 1;
        }
    }
    sleep(scaled(20)).await;
    let all = (0..12).map(|index| (topic, index));
    let committed: i64 =
        consumer.committed_offsets(all).await?.values().map(|it| it.offset()).sum();
    let losses = consumer.metrics().losses();
    println!("committed_of_30={committed} evictions={losses} peak_MiB={}", peak_mib()?);
    Ok(())
}

/// A producer that has written, and a member that polls, with nothing more to do.
async fn idle(client: &Client, consumer: ConsumerBuilder, topic: &str) -> Result {
    let (producer, mut consumer) = (client.producer().build().await?, consumer.build().await?);
    producer.send(Record::to(topic).value("last")).await?.await?;
    tokio::spawn(async move { while consumer.poll().await.is_ok() {} });
    sleep(Duration::from_secs(10)).await;
    let (start, cpu) = (Instant::now(), cpu_time());
    sleep(Duration::from_secs(30)).await;
    println!("idle_%_of_a_core={}", 100.0 * (cpu_time() - cpu).div_duration_f64(start.elapsed()));
    Ok(())
}

/// An application that stops polling in front of a backlog.
async fn stalled(consumer: ConsumerBuilder) -> Result {
    let mut consumer = consumer.max_partition_fetch_bytes(8 << 20).build().await?;
    while !matches!(consumer.poll().await?, Event::Records(_)) {}
    sleep(Duration::from_secs(5)).await;
    println!("stalled_application_MiB={}", peak_mib()?);
    Ok(())
}

/// Sends as fast as it may to a broker that is paused after the first line.
async fn blocked(client: &Client, topic: &str) -> Result {
    let producer = client.producer().build().await?;
    producer.send(Record::to(topic).value("first")).await?.await?;
    println!();
    sleep(Duration::from_secs(2)).await;
    let flood =
        async { while producer.send(Record::to(topic).value(&[b'x'; 100])).await.is_ok() {} };
    let _ = tokio::time::timeout(Duration::from_secs(5), flood).await;
    println!("stalled_broker_MiB={}", peak_mib()?);
    Ok(())
}

/// Prints how many partitions it has, whenever it gains some.
async fn member(consumer: ConsumerBuilder) -> Result {
    let mut consumer = consumer.build().await?;
    loop {
        if let Event::Assigned(_) = consumer.poll().await? {
            println!("owned={} peak_MiB={}", consumer.assignment().len(), peak_mib()?);
        }
    }
}

fn peak_mib() -> Result<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
