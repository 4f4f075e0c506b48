//! `ottla consume`.

mod commits;
mod decode;
mod format;
mod logs;
mod range;
mod share;
mod source;
mod topics;

use anyhow::{Context, Result, ensure};
use ottla::consumer::{ConsumerBuilder, ConsumerRecord, Event, Records, SeekTo};
use ottla::{ErrorKind, consumer_offsets};

pub(crate) use self::decode::Decoded;
use self::decode::Decoder;
use self::format::{Format, Style};
pub(crate) use self::logs::Logs;
use self::range::{Bound, Range};
pub(crate) use self::source::Source;
use self::topics::Topics;
use crate::connect::{Connected, Connection};
use crate::offsets::EntryPrinter;
use crate::output::Output;
use crate::record_json::Consumed;
use crate::registry;
use crate::text::Escaped;

const CANNOT_WRITE: &str = "cannot write to standard output";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic to read, or after ^ a regular expression for whole names. May be repeated
    #[arg(short, long, required = true)]
    topic: Vec<String>,
    /// Join this group, and commit what is printed
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// Join this share group, and accept what is printed
    #[arg(long, value_name = "GROUP", conflicts_with_all = ["group", "partition", "offset", "exit"])]
    share_group: Option<String>,
    /// Have the share group start at the beginning of partitions that are new to it. This sets its
    /// share.auto.offset.reset
    #[arg(long, requires = "share_group", conflicts_with_all = ["group", "partition", "offset", "exit"])]
    from_beginning: bool,
    /// Read only this partition. May be repeated
    #[arg(short, long, value_name = "N")]
    partition: Vec<i32>,
    /// beginning, end, stored, N, -N (the last N), s@TIME, or e@TIME to stop before
    /// [default: stored with -G, then auto.offset.reset, then beginning]
    #[arg(short, long, allow_negative_numbers = true)]
    offset: Vec<Bound>,
    /// End after this many records
    #[arg(short, long, value_name = "N")]
    count: Option<u64>,
    /// End when the records that are there now have been printed
    #[arg(short, long)]
    exit: bool,
    /// %s value, %k key, %S and %K their lengths, %t topic, %p partition, %o offset, %T timestamp,
    /// %h headers, and \n
    #[arg(short, long, conflicts_with_all = ["key_delimiter", "delimiter"], allow_hyphen_values = true)]
    format: Option<Format>,
    /// Print the key and this before the value. Takes \t and \xNN
    #[arg(short = 'K', long, value_name = "DELIMITER", allow_hyphen_values = true)]
    key_delimiter: Option<Escaped>,
    /// What to print after a record [default: \n]
    #[arg(short = 'D', long, allow_hyphen_values = true)]
    delimiter: Option<Escaped>,
    /// Print null keys and values as NULL
    #[arg(short = 'Z', long)]
    null: bool,
    /// Print bytes as they are, even to a terminal
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    registry: registry::Options,
}

pub(crate) async fn run(args: Args, connection: &Connection, out: &mut Output) -> Result<()> {
    let is_formatted =
        args.format.is_some() || args.key_delimiter.is_some() || args.delimiter.is_some();
    ensure!(!(out.json && is_formatted), "-f, -K and -D do not go with --json");
    let range = Range::new(&args.offset, args.group.is_some())?;
    let connected = connection.open().await?;
    let decoder = Decoder::new(args.registry.connect(&connected.properties).await?);
    let printer = Printer::new(&args, is_formatted, decoder, &connected, out);
    let is_followed =
        args.share_group.is_some() || (args.group.is_some() && args.partition.is_empty());
    let topics = Topics::find(&args.topic, is_followed, &connected).await?;
    crate::unreachable::name_leaderless(&connected.client.admin(), Some(topics.names.clone()));
    if let Some(group) = &args.share_group {
        return share::run(group, &args, &topics, printer, &connected, out).await;
    }
    let stops = args.exit || range.until.is_some();
    let look_up = async || match stops || range.needs_logs() {
        true => Logs::look_up(&connected, &topics.names, &args.partition).await,
        false => Ok(Logs::default()),
    };
    // Before the first fetch, or a transaction that ends between the two would go unnoticed.
    let logs = match look_up().await {
        // The consumer waits for a topic that is new, and names one that is missing.
        Err(e) if matches!(e.kind(), ErrorKind::UnknownTopic | ErrorKind::UnknownPartition) => None,
        logs => Some(logs?),
    };
    let choose = |builder| args.choose_partitions(&topics, builder).stop_at_end(stops);
    let source = Source::open(&connected, args.group.as_deref(), choose).await?;
    let logs = match logs {
        Some(logs) => logs,
        None => look_up().await?,
    };
    let mut reader = Reader { source, range, logs, left: args.count.unwrap_or(u64::MAX), printer };
    let read = reader.read(&connected, out).await;
    reader.source.close(read, out).await
}

impl Args {
    fn choose_partitions(&self, topics: &Topics, builder: ConsumerBuilder) -> ConsumerBuilder {
        if let Some(pattern) = &topics.pattern {
            return builder.subscribe_pattern(pattern);
        }
        let topics = topics.names.iter().map(String::as_str);
        match (&self.group, &self.partition[..]) {
            (Some(_), []) => builder.subscribe(topics),
            (None, []) => builder.assign_topics(topics),
            (_, indexes) => {
                builder.assign(topics.flat_map(|topic| indexes.iter().map(move |&it| (topic, it))))
            }
        }
    }
}

struct Reader {
    source: Source,
    range: Range,
    logs: Logs,
    left: u64,
    printer: Printer,
}

impl Reader {
    async fn read(&mut self, connected: &Connected, out: &mut Output) -> Result<()> {
        while self.left > 0
            && let Some(event) = self.source.next(out).await?
        {
            match event {
                Event::Assigned(assigned) => {
                    let places = self.range.enter(assigned.partitions(), &mut self.logs, connected);
                    for (partition, to) in places.await? {
                        self.source.consumer().seek(partition, to)?;
                    }
                }
                Event::Records(records) => {
                    let (used, decoded) = self.print_all(&records, out).await?;
                    self.source.done(records, used)?;
                    decoded?;
                }
                Event::End(_) => {
                    return Ok(self.logs.warn_of_open_transactions(self.source.consumer()).await?);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns how many records it has dealt with, and the fault of the next if that cannot be decoded.
    async fn print_all(
        &mut self,
        records: &Records,
        out: &mut Output,
    ) -> Result<(usize, ottla::Result<()>)> {
        let (mut used, mut outcome) = (0, Ok(()));
        for record in records {
            if self.left == 0 {
                break;
            }
            if self.range.is_past_the_end(record.topic_partition(), record.offset()) {
                self.source.consumer().seek(record.topic_partition(), SeekTo::End)?;
            } else {
                match self.source.stop.unless_asked(self.printer.decoder.decode(record)).await {
                    Some(Ok(decoded)) => {
                        self.printer.print(&record, &decoded, out).await.context(CANNOT_WRITE)?
                    }
                    Some(Err(error)) => {
                        outcome = Err(error);
                        break;
                    }
                    None => break,
                }
                self.left -= 1;
            }
            used += 1;
        }
        out.flush().context(CANNOT_WRITE)?;
        Ok((used, outcome))
    }
}

struct Printer {
    decoder: Decoder,
    format: Format,
    style: Style,
    entries: Option<EntryPrinter>,
}

impl Printer {
    fn new(
        args: &Args,
        is_formatted: bool,
        decoder: Decoder,
        connected: &Connected,
        out: &Output,
    ) -> Self {
        let is_internal = args.topic.iter().any(|topic| topic == consumer_offsets::TOPIC);
        let decodes = is_internal && !(out.json || is_formatted || args.raw);
        let delimiter = args.delimiter.clone().unwrap_or(Escaped(b"\n".to_vec()));
        let plain = Format::plain(args.key_delimiter.as_ref(), &delimiter);
        Self {
            decoder,
            format: args.format.clone().unwrap_or(plain),
            style: Style {
                escape: (out.is_terminal || is_internal) && !args.raw,
                show_null: args.null,
            },
            entries: decodes.then(|| EntryPrinter::new(connected.client.admin())),
        }
    }

    async fn print(
        &mut self,
        record: &ConsumerRecord<'_>,
        decoded: &Decoded,
        out: &mut Output,
    ) -> std::io::Result<()> {
        match &mut self.entries {
            Some(entries) if record.topic() == consumer_offsets::TOPIC => {
                entries.print(&record.into(), out).await
            }
            _ if out.json => out.json_line(&Consumed::new(record, decoded)),
            _ => self.format.write(record, decoded, self.style, &mut out.writer),
        }
    }
}
