//! `ottla perf`.

mod consume;
mod produce;

use std::time::Duration;

use anyhow::Result;
use hdrhistogram::Histogram;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use crate::connect::Connected;
use crate::output::Output;
use crate::text::{count, counted, join};

/// About this many records of a run have their latency taken.
const SAMPLES: u64 = 20_000;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Write records, and time each from its send to its acknowledgement
    Produce(produce::Args),
    /// Read records, and time each from its timestamp to its arrival
    Consume(consume::Args),
}

pub(crate) async fn run(command: Command, connected: Connected, out: &mut Output) -> Result<()> {
    let measured = match command {
        Command::Produce(args) => produce::run(args, connected).await?,
        Command::Consume(args) => consume::run(args, connected, out).await?,
    };
    Ok(measured.print(out)?)
}

/// Every how many records to take a latency. It is odd, so as not to beat with batch sizes.
fn stride(records: u64) -> u64 {
    (records / SAMPLES) | 1
}

/// It draws on standard error, and only if that is a terminal.
fn progress(records: u64) -> Result<ProgressBar> {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} {per_sec:0} {eta}")?;
    Ok(ProgressBar::new(records).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// In microseconds.
#[derive(Clone)]
struct Latencies(Histogram<u64>);

impl Latencies {
    fn new() -> Result<Self> {
        Ok(Self(Histogram::new_with_max(u64::MAX / 2, 3)?))
    }

    fn add(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_micros().try_into().unwrap_or(u64::MAX));
    }
}

struct Measured {
    records: u64,
    /// Of keys and values, before compression.
    bytes: u64,
    elapsed: Duration,
    latencies: Latencies,
}

impl Measured {
    fn print(&self, out: &mut Output) -> std::io::Result<()> {
        let Self { records, bytes, elapsed, latencies: Latencies(latencies) } = self;
        let seconds = elapsed.as_secs_f64().max(1e-6);
        let (rate, megabytes) = (*records as f64 / seconds, *bytes as f64 / 1e6 / seconds);
        let percentiles =
            [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)].map(
                |(name, quantile)| (name, latencies.value_at_quantile(quantile) as f64 / 1000.0),
            );
        if out.json {
            return out.json_line(&json!({
                "records": records, "bytes": bytes, "seconds": seconds,
                "records_per_second": rate, "megabytes_per_second": megabytes,
                "latency_ms": Value::from_iter(percentiles), "latency_samples": latencies.len(),
            }));
        }
        let (records, rate) = (counted(*records, "record"), count(rate as u64));
        out.line(format_args!(
            "{records} in {seconds:.2} s: {rate} records/s, {megabytes:.1} MB/s"
        ))?;
        let shown = join(percentiles.map(|(name, millis)| format!("{name} {millis:.1}")), ", ");
        out.line(format_args!(
            "latency in ms, from {}: {shown}",
            counted(latencies.len(), "sample")
        ))
    }
}
