//! `ottla consume --share-group`: a record is accepted only after its output has arrived.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use ottla::admin::{ConfigChange, ConfigResource};
use ottla::share::{LockedRecord, ShareStream};
use tokio::time::{Instant, sleep_until};

use super::{Args, CANNOT_WRITE, Printer, Topics};
use crate::connect::Connected;
use crate::destination::READER_EXIT;
use crate::output::{Output, is_closed_pipe, note};
use crate::stop::Stop;

const REVIEW_INTERVAL: Duration = Duration::from_millis(20);
/// With nothing held, a review only notices a closed pipe.
const IDLE_REVIEW_INTERVAL: Duration = Duration::from_secs(1);
/// By default a broker locks no more than this in one partition.
const MAX_LOCKS: u64 = 2000;

pub(super) async fn run(
    group: &str,
    args: &Args,
    topics: &Topics,
    printer: Printer,
    connected: &Connected,
    out: &mut Output,
) -> Result<()> {
    let records = join(group, args, topics, connected).await?;
    let handle = records.handle();
    let mut member = Member { records, printer, printed: Printed::default() };
    let read = member.read(args.count.unwrap_or(u64::MAX), out).await;
    // The outer error is the output's, after which nothing more is accepted.
    let (read, arrived) = match read {
        Ok(read) => (read, wait_for_reader(out).await),
        Err(error) => (Ok(()), Err(error)),
    };
    // The close begins first, or the room that accepting makes would be filled with more records.
    let (closed, ()) = tokio::join!(biased; handle.close(), async {
        member.printed.accept(arrived.as_ref().ok().copied());
        drop(member.printed);
    });
    let arrived = arrived.context(CANNOT_WRITE);
    if arrived.as_ref().is_err_and(is_closed_pipe) {
        note("warning: standard output was closed, so its last records will come again");
    }
    arrived?;
    Ok(read.and(closed)?)
}

async fn join(
    group: &str,
    args: &Args,
    topics: &Topics,
    connected: &Connected,
) -> Result<ShareStream> {
    ensure!(
        connected.properties.get("enable.auto.commit") != Some("false"),
        "enable.auto.commit=false does not go with --share-group, where even a record that is \
         not accepted uses up one of its deliveries"
    );
    let builder = connected.client.share_consumer().group(group);
    let mut builder = match &topics.pattern {
        Some(pattern) => builder.subscribe_pattern(pattern),
        None => builder.subscribe(&topics.names),
    };
    // A record that is fetched ahead and given back has used up a delivery too.
    if let Some(count) = args.count {
        builder =
            builder.max_total_records(count).min_held_records(count.clamp(1, MAX_LOCKS) as usize);
    }
    let consumer = builder.build().await?;
    if args.from_beginning {
        let change = ConfigChange::new(ConfigResource::group(group));
        let change = change.set("share.auto.offset.reset", "earliest");
        connected.client.admin().alter_configs([change]).await.remove(0)?;
    }
    Ok(consumer.into_stream())
}

struct Member {
    records: ShareStream,
    printer: Printer,
    printed: Printed,
}

impl Member {
    /// The outer error is the output's, and the inner one Kafka's.
    async fn read(&mut self, mut left: u64, out: &mut Output) -> io::Result<ottla::Result<()>> {
        let (mut stop, mut acknowledgements) =
            (Stop::on_signal()?, self.records.handle().acknowledgements());
        let (mut reviewed, mut is_backed_up) = (Instant::now(), false);
        while left > 0 {
            let is_idle = self.printed.held.is_empty();
            let due = reviewed + if is_idle { IDLE_REVIEW_INTERVAL } else { REVIEW_INTERVAL };
            tokio::select! {
                biased;
                () = stop.asked() => break,
                () = sleep_until(due) => {
                    is_backed_up = self.printed.review(out)?;
                    reviewed = Instant::now();
                }
                Some(answer) = acknowledgements.next() => {
                    if let Some(error) = answer.error() {
                        note(format_args!("warning: some records may come again: {error}"));
                    }
                }
                // What waits for a slow reader is better left to other members.
                next = self.records.next(), if !is_backed_up => match next {
                    Some(Ok(record)) => {
                        match stop.unless_asked(self.printer.decoder.decode(record.as_record())).await {
                            Some(Ok(decoded)) => self.printer.print(&record.as_record(), &decoded, out).await?,
                            Some(Err(error)) => return Ok(Err(error)),
                            None => break,
                        }
                        self.printed.push(record, out);
                        left -= 1;
                    }
                    Some(Err(error)) => return Ok(Err(error)),
                    None => break,
                },
            }
        }
        Ok(Ok(()))
    }
}

/// How many bytes of output arrive in the end.
async fn wait_for_reader(out: &mut Output) -> io::Result<u64> {
    out.flush()?;
    if !out.destination().drain().await? {
        note("warning: standard output is not being read, so its last records will come again");
    }
    out.destination().arrived()
}

/// The records that are printed and not accepted. Dropping it releases them.
#[derive(Default)]
struct Printed {
    /// Each with the length of the output up to its end.
    held: VecDeque<(u64, LockedRecord)>,
    /// How much had arrived at each recent review.
    arrivals: VecDeque<(Instant, u64)>,
    /// How much had been written at the last one.
    written: u64,
}

impl Printed {
    fn push(&mut self, record: LockedRecord, out: &Output) {
        let end = out.destination().written() + out.writer.buffer().len() as u64;
        self.held.push_back((end, record));
    }

    /// Accepts what the reader has taken and outlived. True if it is behind.
    fn review(&mut self, out: &mut Output) -> io::Result<bool> {
        out.flush()?;
        let (before, arrived) = (Instant::now(), out.destination().arrived()?);
        self.arrivals.push_back((Instant::now(), arrived));
        let old = self.arrivals.partition_point(|(at, _)| *at + READER_EXIT <= before);
        let safe = self.arrivals.drain(..old).next_back().map(|(_, arrived)| arrived);
        self.accept(safe);
        Ok(arrived < std::mem::replace(&mut self.written, out.destination().written()))
    }

    fn accept(&mut self, arrived: Option<u64>) {
        let count = self.held.partition_point(|(end, _)| Some(*end) <= arrived);
        self.held.drain(..count).for_each(|(_, record)| record.accept());
    }
}
