//! `ottla perf consume`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ottla::consumer::Event;

use super::{Latencies, Measured, progress, stride};
use crate::connect::Connected;
use crate::consume::Source;
use crate::output::Output;
use crate::text::{count, now_millis, parse_seconds, span};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The topic to read
    #[arg(short, long)]
    topic: String,
    /// Join this group and commit [default: read in no group]
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// How many records to read
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    records: u64,
    /// Fail after this long with no record
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = parse_seconds)]
    timeout: Duration,
}

pub(super) async fn run(args: Args, connected: Connected, out: &Output) -> Result<Measured> {
    let source = Source::open(&connected, args.group.as_deref(), |builder| match args.group {
        Some(_) => builder.subscribe([&args.topic]),
        None => builder.assign_topics([&args.topic]),
    });
    let mut source = source.await?;
    let measured = read(&args, &mut source, out).await;
    source.close(measured, out).await
}

async fn read(args: &Args, source: &mut Source, out: &Output) -> Result<Measured> {
    let (bar, stride) = (progress(args.records)?, stride(args.records));
    let (mut read, mut bytes, mut latencies) = (0, 0, Latencies::new()?);
    let (mut started, mut elapsed, mut next_sample) = (Instant::now(), Duration::ZERO, 0);
    while read < args.records {
        let event = tokio::time::timeout(args.timeout, source.next(out)).await.ok();
        let event = event.with_context(|| {
            let (waited, wanted) = (span(args.timeout), count(args.records));
            format!("no record came for {waited}, after {} of {wanted}", count(read))
        })?;
        let records = match event? {
            Some(Event::Records(records)) => records,
            // Joining the group is not part of the measurement.
            Some(Event::Assigned(_)) if read == 0 => {
                started = Instant::now();
                continue;
            }
            Some(_) => continue,
            None => break,
        };
        let used = (args.records - read).min(records.len() as u64) as usize;
        let mut now = None;
        for record in &records {
            if read == args.records {
                break;
            }
            bytes += (record.key().map_or(0, <[u8]>::len) + record.value().map_or(0, <[u8]>::len))
                as u64;
            if read == next_sample {
                let age = now.get_or_insert_with(now_millis).saturating_sub(record.timestamp());
                latencies.add(Duration::from_millis(age.try_into().unwrap_or(0)));
                next_sample += stride;
            }
            read += 1;
        }
        elapsed = started.elapsed();
        source.done(records, used)?;
        bar.set_position(read);
    }
    Ok(Measured { records: read, bytes, elapsed, latencies })
}
