//! `ottla consume`.

mod format;
mod range;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ottla::consumer::{
    Consumer, ConsumerBuilder, ConsumerRecord, Event, OffsetReset, Records, ResetReason, SeekTo,
};
use ottla::consumer_offsets;

use self::format::{Format, Style};
use self::range::{Bound, Range};
use crate::connect::{Connection, Session};
use crate::offsets::EntryPrinter;
use crate::output::{Output, note};
use crate::record_json::Consumed;
use crate::stop::Stop;
use crate::text::Escaped;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic to read. May be repeated
    #[arg(short, long, required = true)]
    topic: Vec<String>,
    /// Join this group, and commit what is printed
    #[arg(short = 'G', long)]
    group: Option<String>,
    /// Read only this partition. May be repeated
    #[arg(short, long, value_name = "N")]
    partition: Vec<i32>,
    /// beginning, end, stored, N, -N (the last N), s@TIME, or e@TIME to stop before
    /// [default: beginning, or stored with -G]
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
    /// What to print after a record
    #[arg(short = 'D', long, default_value = r"\n", allow_hyphen_values = true)]
    delimiter: Escaped,
    /// Print null keys and values as NULL
    #[arg(short = 'Z', long)]
    null: bool,
    /// Print bytes as they are, even to a terminal
    #[arg(long)]
    raw: bool,
}

pub(crate) async fn run(args: Args, connection: &Connection, out: &mut Output) -> Result<()> {
    let is_formatted = args.format.is_some() || args.key_delimiter.is_some();
    ensure!(!(out.json && is_formatted), "-f and -K do not go with --json");
    let range = Range::new(&args.offset, args.group.is_some())?;
    let session = connection.open().await?;
    let builder = consumer(&session, args.group.as_deref());
    let builder = match (&args.group, &args.partition[..]) {
        (Some(_), []) => builder.subscribe(&args.topic),
        (None, []) => builder.assign_topics(&args.topic),
        (_, indexes) => builder.assign(
            args.topic.iter().flat_map(|topic| indexes.iter().map(move |&it| (topic.as_str(), it))),
        ),
    };
    let consumer = builder.stop_at_end(args.exit || range.until.is_some()).build().await?;
    let is_internal = args.topic.iter().any(|topic| topic == consumer_offsets::TOPIC);
    let decodes = is_internal && !(out.json || is_formatted || args.raw);
    let plain = Format::plain(args.key_delimiter.as_ref(), &args.delimiter);
    let mut reader = Reader {
        consumer,
        range,
        left: args.count.unwrap_or(u64::MAX),
        format: args.format.unwrap_or(plain),
        style: Style {
            escape: (out.is_terminal || is_internal) && !args.raw,
            show_null: args.null,
        },
        entries: decodes.then(|| EntryPrinter::new(session.client.admin())),
    };
    let read = reader.read(&session, out).await;
    read.and(finish(&reader.consumer, &session, args.group.is_some()).await)
}

/// A console consumer's settings. Without `group` it commits nothing, even if the properties name
/// a group: those are often an application's.
pub(crate) fn consumer(session: &Session, group: Option<&str>) -> ConsumerBuilder {
    let builder = session.client.consumer().auto_offset_reset(OffsetReset::Earliest);
    // PROPS
    match group {
        Some(group) => builder.group(group),
        None => builder.enable_auto_commit(false),
    }
}

/// The next event, or `None` when it is time to end. Surprises go to standard error.
pub(crate) async fn next_event(consumer: &mut Consumer, stop: &mut Stop) -> Result<Option<Event>> {
    let event = tokio::select! {
        biased;
        () = stop.asked() => return Ok(None),
        event = consumer.poll() => event?,
    };
    match &event {
        Event::End(_) => return Ok(None),
        Event::Lost(lost) => note(format_args!("warning: {lost}")),
        Event::Reset(reset) if reset.reason() != ResetReason::NoCommittedOffset => {
            note(format_args!("warning: {reset}"));
        }
        _ => {}
    }
    Ok(Some(event))
}

/// Keeps all but the first `used` of these records from being committed.
pub(crate) fn give_back(consumer: &Consumer, records: &Records, used: usize) -> Result<()> {
    if used == records.len() {
        return Ok(());
    }
    let mut firsts = BTreeMap::new();
    for record in records.iter().skip(used) {
        firsts.entry(record.topic_partition()).or_insert(record.offset());
    }
    Ok(firsts.into_iter().try_for_each(|(partition, at)| consumer.handle().seek(partition, at))?)
}

/// Commits the records that have been dropped, and leaves the group.
pub(crate) async fn finish(consumer: &Consumer, session: &Session, has_group: bool) -> Result<()> {
    let handle = consumer.handle();
    let commits = has_group && session.properties.get("enable.auto.commit") != Some("false");
    let committed = if commits { handle.commit().await } else { Ok(()) };
    Ok(committed.and(handle.close().await)?)
}

struct Reader {
    consumer: Consumer,
    range: Range,
    left: u64,
    format: Format,
    style: Style,
    entries: Option<EntryPrinter>,
}

impl Reader {
    async fn read(&mut self, session: &Session, out: &mut Output) -> Result<()> {
        let (admin, mut stop) = (session.client.admin(), Stop::on_signal()?);
        while self.left > 0
            && let Some(event) = next_event(&mut self.consumer, &mut stop).await?
        {
            match event {
                Event::Assigned(assigned) => {
                    for (partition, to) in self.range.enter(assigned.partitions(), &admin).await? {
                        self.consumer.handle().seek(partition, to)?;
                    }
                }
                Event::Records(records) => {
                    let printed = self.print_all(&records, out).await;
                    give_back(&self.consumer, &records, *printed.as_ref().unwrap_or(&0))?;
                    printed?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns how many records it has dealt with.
    async fn print_all(&mut self, records: &Records, out: &mut Output) -> Result<usize> {
        let mut used = 0;
        for record in records {
            if self.left == 0 {
                break;
            }
            used += 1;
            if self.range.is_past_the_end(record.topic_partition(), record.offset()) {
                self.consumer.handle().seek(record.topic_partition(), SeekTo::End)?;
            } else {
                self.print(&record, out).await?;
                self.left -= 1;
            }
        }
        out.flush()?;
        Ok(used)
    }

    async fn print(
        &mut self,
        record: &ConsumerRecord<'_>,
        out: &mut Output,
    ) -> std::io::Result<()> {
        match &mut self.entries {
            Some(entries) if record.topic() == consumer_offsets::TOPIC => {
                entries.print(&record.into(), out).await
            }
            _ if out.json => out.json_line(&Consumed::new(record)),
            _ => self.format.write(record, self.style, &mut out.writer),
        }
    }
}
