//! `ottla produce`.

mod encode;
mod json;
mod lines;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use ottla::Header;
use ottla::producer::Producer;
use ottla::serialize::TypedRecord;

use self::encode::{Encoder, Part};
use self::json::JsonSender;
use self::lines::{Lines, read_stdin};
use crate::connect::Connected;
use crate::output::Output;
use crate::stop::Stop;
use crate::text::{Escaped, counted};

/// How soon a failed record is noticed while no input comes.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long input is still taken after a signal, which often ends its writer too.
const LAST_INPUT: Duration = Duration::from_millis(250);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    target: Target,
    /// Write to this partition, whatever the key
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// Split each line into key and value at the first of these. Takes \t and \xNN
    #[arg(short = 'K', long, value_name = "DELIMITER", allow_hyphen_values = true)]
    key_delimiter: Option<Escaped>,
    /// The key of records that have none
    #[arg(short, long)]
    key: Option<String>,
    /// What ends a record
    #[arg(short = 'D', long, default_value = r"\n", allow_hyphen_values = true)]
    delimiter: Escaped,
    /// Add a header to each record. Without =VALUE, it is null
    #[arg(short = 'H', long, value_name = "NAME=VALUE")]
    header: Vec<String>,
    /// Send empty keys and values as null
    #[arg(short = 'Z', long)]
    null: bool,
    /// End after this many records
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// With --json, fail for a line that names no partition
    #[arg(long, conflicts_with_all = ["partition", "repartition"])]
    keep_partition: bool,
    /// With --json, place records by their keys, whatever partition their lines name
    #[arg(long, conflicts_with = "partition")]
    repartition: bool,
    /// With --json, give records the time of their send, whatever their lines say
    #[arg(long)]
    new_timestamps: bool,
    /// Keep a byte order mark, and the carriage return of CRLF
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    encoding: encode::Options,
}

/// Where and how to produce.
#[derive(Debug, clap::Args)]
pub(crate) struct Target {
    /// The topic to write to
    #[arg(short, long)]
    pub(crate) topic: String,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC")]
    compression: Option<String>,
}

impl Target {
    /// Fails if the topic is missing, before any input is read.
    pub(crate) async fn producer(&self, connected: &mut Connected) -> Result<Producer> {
        ensure!(
            connected.properties.get("transactional.id").is_none(),
            "this command writes no transactions; unset transactional.id with -X transactional.id="
        );
        if let Some(codec) = &self.compression {
            connected.properties.set("compression.type", codec)?;
        }
        let producer =
            connected.client.producer().properties(&connected.properties).build().await?;
        producer.partition_count(&self.topic).await?;
        crate::unreachable::name_leaderless(
            &connected.client.admin(),
            Some(vec![self.topic.clone()]),
        );
        Ok(producer)
    }
}

pub(crate) async fn run(args: Args, mut connected: Connected, out: &mut Output) -> Result<()> {
    ensure!(!out.json || args.key_delimiter.is_none(), "-K does not go with --json");
    ensure!(
        out.json || !(args.keep_partition || args.repartition || args.new_timestamps),
        "--keep-partition, --repartition and --new-timestamps need --json"
    );
    let encoder = args.encoding.encoder(&args.target.topic, &connected.properties).await?;
    let producer = args.target.producer(&mut connected).await?;
    let largest = connected.properties.get("max.request.size").and_then(|it| it.parse().ok());
    // In JSON, one byte can take six.
    let limit = largest.unwrap_or(1_usize << 20).saturating_mul(8);
    let fed = feed(&args, &producer, &encoder, out.json, limit).await;
    let closed = producer.close().await;
    let written = producer.metrics().records_written();
    if let Err(error) = fed.and(closed.map_err(Into::into)) {
        return Err(anyhow!("{error:#} ({} written)", counted(written, "record")));
    }
    if out.json {
        out.json_line(&serde_json::json!({ "topic": args.target.topic, "records": written }))?;
    }
    Ok(())
}

/// Ends early, with no error of its own, once a record has failed.
async fn feed(
    args: &Args,
    producer: &Producer,
    encoder: &Encoder,
    json: bool,
    limit: usize,
) -> Result<()> {
    let stop = Stop::on_signal()?;
    let (mut chunks, mut lines) = (read_stdin(args.raw), Lines::new(&args.delimiter.0, args.raw));
    let headers = Vec::from_iter(args.header.iter().map(|text| match text.split_once('=') {
        Some((name, value)) => Header::new(name, Some(value.as_bytes())),
        None => Header::new(text, None),
    }));
    let mut json_sender =
        JsonSender { args, producer, encoder, headers: &headers, keeps_timestamps: false };
    let (mut left, mut stopped) = (args.count.unwrap_or(u64::MAX), None);
    while left > 0 && producer.metrics().records_failed() == 0 {
        let chunk = match tokio::time::timeout(CHECK_INTERVAL, chunks.recv()).await {
            Ok(chunk) => chunk.transpose().context("cannot read standard input")?,
            Err(_) if stopped.is_some() => None,
            Err(_) => {
                stopped = stop.is_asked().then(Instant::now);
                continue;
            }
        };
        lines.push(chunk.as_deref().unwrap_or_default(), limit)?;
        if stop.is_asked() {
            let is_late = stopped.get_or_insert_with(Instant::now).elapsed() > LAST_INPUT;
            // What a signal has cut short is no record.
            let leaves_input = if chunk.is_some() { is_late } else { lines.has_rest() };
            ensure!(!leaves_input, "interrupted before the end of the input");
        }
        while left > 0
            && let Some((number, line)) = lines.next(chunk.is_none())
        {
            let sent = match json {
                false if !line.is_empty() => {
                    send_text(args, producer, encoder, &headers, line).await
                }
                true if !line.trim_ascii().is_empty() => json_sender.send(line).await,
                _ => continue,
            };
            sent.with_context(|| format!("line {number}"))?;
            left -= 1;
        }
        if chunk.is_none() {
            break;
        }
    }
    Ok(())
}

impl Args {
    fn record<'a>(
        &'a self,
        encoder: &'a Encoder,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
    ) -> TypedRecord<'a, Part, Part> {
        let stays = |bytes: &&[u8]| !(self.null && bytes.is_empty());
        let key = key.filter(stays).or(self.key.as_deref().map(str::as_bytes));
        let record = encoder.topic.record(key, value.filter(stays));
        self.partition.into_iter().fold(record, TypedRecord::partition)
    }
}

async fn send_text(
    args: &Args,
    producer: &Producer,
    encoder: &Encoder,
    headers: &[Header<'_>],
    line: &[u8],
) -> Result<()> {
    let split = args.key_delimiter.as_ref().and_then(|Escaped(delimiter)| {
        let at = memchr::memmem::find(line, delimiter)?;
        Some((Some(&line[..at]), &line[at + delimiter.len()..]))
    });
    let (key, value) = split.unwrap_or((None, line));
    producer
        .send_typed(args.record(encoder, key, Some(value)).headers(headers.iter().copied()))
        .await?;
    Ok(())
}
