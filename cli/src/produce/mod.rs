//! `ottla produce`.

mod lines;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ottla::producer::Producer;
use ottla::{Header, Record};

use self::lines::{Lines, read_stdin};
use crate::connect::Session;
use crate::output::{Output, describe};
use crate::record_json::ToProduce;
use crate::stop::Stop;
use crate::text::{Escaped, counted};

/// How soon a failed record is noticed while no input comes.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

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
    /// With --json, write each record to the partition that its line names
    #[arg(long, conflicts_with = "partition")]
    keep_partition: bool,
    /// Keep a byte order mark, and the carriage return of CRLF
    #[arg(long)]
    raw: bool,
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
    pub(crate) async fn producer(&self, session: &mut Session) -> Result<Producer> {
        if let Some(codec) = &self.compression {
            session.properties.set("compression.type", codec)?;
        }
        let producer = session.client.producer().properties(&session.properties).build().await?;
        producer.partition_count(&self.topic).await?;
        Ok(producer)
    }
}

pub(crate) async fn run(args: Args, mut session: Session, out: &mut Output) -> Result<()> {
    ensure!(!out.json || args.key_delimiter.is_none(), "-K does not go with --json");
    ensure!(out.json || !args.keep_partition, "--keep-partition needs --json");
    let producer = args.target.producer(&mut session).await?;
    let largest = session.properties.get("max.request.size").and_then(|it| it.parse().ok());
    // In JSON, one byte can take six.
    let limit = largest.unwrap_or(1_usize << 20).saturating_mul(8);
    let fed = feed(&args, &producer, out.json, limit).await;
    let closed = producer.close().await;
    let written = producer.metrics().records_written();
    if let Err(error) = fed.and(closed.map_err(Into::into)) {
        return Err(anyhow!("{} ({} written)", describe(&error), counted(written, "record")));
    }
    if out.json {
        out.json_line(&serde_json::json!({ "topic": args.target.topic, "records": written }))?;
    }
    Ok(())
}

/// Ends early, with no error of its own, once a record has failed.
async fn feed(args: &Args, producer: &Producer, json: bool, limit: usize) -> Result<()> {
    let mut stop = Stop::on_signal()?;
    let (mut chunks, mut lines) = (read_stdin(args.raw), Lines::new(&args.delimiter.0, args.raw));
    let headers = Vec::from_iter(args.header.iter().map(|text| match text.split_once('=') {
        Some((name, value)) => Header::new(name, Some(value.as_bytes())),
        None => Header::new(text, None),
    }));
    let mut left = args.count.unwrap_or(u64::MAX);
    while left > 0 && producer.metrics().records_failed() == 0 {
        let chunk = tokio::select! {
            biased;
            () = stop.asked() => break,
            chunk = chunks.recv() => chunk.transpose().context("cannot read standard input")?,
            () = tokio::time::sleep(CHECK_INTERVAL) => continue,
        };
        lines.push(chunk.as_deref().unwrap_or_default(), limit)?;
        while left > 0
            && let Some((number, line)) = lines.next(chunk.is_none())
        {
            let sent = match json {
                false if !line.is_empty() => send_text(args, producer, &headers, line).await,
                true if !line.trim_ascii().is_empty() => {
                    send_json(args, producer, &headers, line).await
                }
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
    fn record<'a>(&'a self, key: Option<&'a [u8]>, value: Option<&'a [u8]>) -> Record<'a> {
        let stays = |bytes: &&[u8]| !(self.null && bytes.is_empty());
        let record = Record::to(&self.target.topic)
            .nullable_key(key.filter(stays).or(self.key.as_deref().map(str::as_bytes)))
            .nullable_value(value.filter(stays));
        self.partition.into_iter().fold(record, Record::partition)
    }
}

async fn send_text(
    args: &Args,
    producer: &Producer,
    headers: &[Header<'_>],
    line: &[u8],
) -> Result<()> {
    let split = args.key_delimiter.as_ref().and_then(|Escaped(delimiter)| {
        let at = memchr::memmem::find(line, delimiter)?;
        Some((Some(&line[..at]), &line[at + delimiter.len()..]))
    });
    let (key, value) = split.unwrap_or((None, line));
    producer.send(args.record(key, Some(value)).headers(headers.iter().copied())).await?;
    Ok(())
}

async fn send_json(
    args: &Args,
    producer: &Producer,
    headers: &[Header<'_>],
    line: &[u8],
) -> Result<()> {
    ensure!(line.trim_ascii().starts_with(b"{"), "expected one JSON object on each line");
    let parsed: ToProduce = serde_json::from_slice(line)
        .map_err(|error| anyhow!(error.to_string().replace("at line 1 column", "at column")))?;
    let (key, value) = (parsed.key.as_ref(), parsed.value.as_ref());
    let mut record = args.record(key.map(|it| &*it.0), value.map(|it| &*it.0));
    for header in parsed.headers.iter().flatten() {
        let name = str::from_utf8(&header.key.0).context("a header's name is not UTF-8")?;
        record = record.headers([Header::new(name, header.value.as_ref().map(|it| &*it.0))]);
    }
    if args.keep_partition {
        record = record.partition(parsed.partition.context("it names no partition")?);
    }
    let record = parsed.timestamp.into_iter().fold(record, Record::timestamp);
    producer.send(record.headers(headers.iter().copied())).await?;
    Ok(())
}
