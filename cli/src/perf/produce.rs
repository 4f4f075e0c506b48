//! `ottla perf produce`.

use std::io::Read;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::value_parser;
use ottla::Record;
use parking_lot::Mutex;

use super::{Latencies, Measured, progress, stride};
use crate::connect::Connected;
use crate::produce::Target;
use crate::stop::Stop;

const MAX_PAYLOAD_BYTES: u64 = 256 << 20;
/// More than any batch, so that a compressor finds no repeats.
const RANDOM_BYTES: usize = 4 << 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// How many records to write
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    records: u64,
    /// The size of each value
    #[arg(long, value_name = "BYTES", value_parser = value_parser!(u64).range(..=MAX_PAYLOAD_BYTES))]
    size: u64,
    /// Give each record a key of its own, of 8 bytes
    #[arg(long)]
    keyed: bool,
    /// Write this many records a second [default: as many as possible]
    #[arg(long, value_name = "PER_SECOND", value_parser = value_parser!(u64).range(1..))]
    rate: Option<u64>,
    /// Values are consecutive slices of this file [default: random letters]
    #[arg(long, value_name = "FILE")]
    payload_file: Option<PathBuf>,
}

pub(super) async fn run(args: Args, mut connected: Connected) -> Result<Measured> {
    let (size, stride) = (args.size as usize, stride(args.records));
    let mut payload = payload(&args)?;
    let period = payload.len();
    // With its start repeated at its end, no slice has to wrap round.
    while payload.len() < period + size {
        payload.extend_from_within(..payload.len().min(size));
    }
    let producer = args.target.producer(&mut connected).await?;
    // `close` does not report a failure that a callback has seen.
    let latencies = Arc::new(Mutex::new(ottla::Result::Ok(Latencies::new()?)));
    let (bar, stop, started) = (progress(args.records)?, Stop::on_signal()?, Instant::now());
    let (mut sent, mut at, mut next_sample) = (0, 0, 0);
    while sent < args.records {
        let due =
            args.rate.map(|rate| started + Duration::from_secs_f64(sent as f64 / rate as f64));
        let is_early = due.is_some_and(|due| due > Instant::now());
        if let Some(due) = due.filter(|_| is_early) {
            tokio::time::sleep_until(due.into()).await;
        }
        let key = args.keyed.then(|| hex_key(sent));
        let record = Record::to(&args.target.topic)
            .nullable_key(key.as_ref().map(|key| &key[..]))
            .value(&payload[at..at + size]);
        if sent == next_sample {
            // A record that is late is timed from when it was due, or a stall would hide itself.
            let since = due.filter(|_| !is_early).unwrap_or_else(Instant::now);
            let latencies = latencies.clone();
            producer.send(record).await?.on_complete(move |result| {
                match (&mut *latencies.lock(), result) {
                    (Ok(latencies), Ok(_)) => latencies.add(since.elapsed()),
                    (outcome @ Ok(_), Err(error)) => *outcome = Err(error),
                    (Err(_), _) => {}
                }
            });
        } else {
            producer.send(record).await?;
        }
        (sent, at) = (sent + 1, (at + size) % period);
        if sent > next_sample || is_early {
            next_sample += if sent > next_sample { stride } else { 0 };
            bar.set_position(sent);
            if stop.is_asked() || producer.metrics().records_failed() > 0 {
                break;
            }
        }
    }
    producer.close().await?;
    let elapsed = started.elapsed();
    let bytes = sent.saturating_mul(args.size + if args.keyed { 8 } else { 0 });
    let latencies = latencies.lock().clone()?;
    Ok(Measured { records: sent, bytes, elapsed, latencies })
}

fn payload(args: &Args) -> Result<Vec<u8>> {
    let Some(path) = &args.payload_file else {
        let mut random = fastrand::Rng::new();
        return Ok((0..RANDOM_BYTES).map(|_| random.u8(b'A'..=b'Z')).collect());
    };
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|it| it.take(MAX_PAYLOAD_BYTES).read_to_end(&mut bytes));
    read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!bytes.is_empty(), "{} is empty", path.display());
    Ok(bytes)
}

fn hex_key(number: u64) -> [u8; 8] {
    std::array::from_fn(|at| b"0123456789abcdef"[(number >> (28 - 4 * at)) as usize & 15])
}
