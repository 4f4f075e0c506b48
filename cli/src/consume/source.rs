//! The consumer behind `consume`, `perf consume` and `offsets`.

use std::collections::BTreeMap;

use anyhow::Result;
use ottla::Properties;
use ottla::consumer::{
    Consumer, ConsumerBuilder, ConsumerHandle, Event, OffsetReset, Records, ResetReason,
};
use tokio::time::{Instant, sleep_until};

use super::commits::Commits;
use crate::connect::Connected;
use crate::output::{Output, is_closed_pipe, note};
use crate::stop::Stop;

pub(crate) struct Source {
    consumer: Consumer,
    commits: Option<Commits>,
    pub(super) stop: Stop,
    /// Whether records were handed out and are not [`done`](Self::done).
    has_unfinished: bool,
}

impl Source {
    /// Without `group` it has none, even if the properties name one: those are often an
    /// application's.
    pub(crate) async fn open(
        connected: &Connected,
        group: Option<&str>,
        choose: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder,
    ) -> Result<Self> {
        let mut builder = connected.client.consumer().enable_auto_commit(false);
        if connected.properties.get("auto.offset.reset").is_none() {
            builder = builder.auto_offset_reset(OffsetReset::Earliest);
        }
        let no_group = Properties::from_pairs([("group.id", ""), ("group.instance.id", "")])?;
        let builder = match group {
            Some(group) => builder.group(group),
            None => builder.properties(&no_group),
        };
        let consumer = choose(builder).build().await?;
        let commits = group.and_then(|_| Commits::new(consumer.handle(), &connected.properties));
        Ok(Self { consumer, commits, stop: Stop::on_signal()?, has_unfinished: false })
    }

    pub(crate) fn consumer(&self) -> &ConsumerHandle {
        &self.consumer
    }

    /// The next records, assignment or end, or `None` after a signal. Surprises go to standard
    /// error. In a group, records must be [`done`](Self::done) before the next call.
    pub(crate) async fn next(&mut self, out: &Output) -> Result<Option<Event>> {
        loop {
            let due = self.commits.as_ref().map(|commits| commits.due);
            let event = tokio::select! {
                biased;
                () = self.stop.asked() => return Ok(None),
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => None,
                event = self.consumer.poll() => Some(event?),
            };
            match &event {
                Some(Event::Records(_)) => self.has_unfinished = true,
                Some(Event::Lost(lost)) => note(format_args!("warning: {lost}")),
                Some(Event::Reset(reset)) if reset.reason() != ResetReason::NoCommittedOffset => {
                    note(format_args!("warning: {reset}"));
                }
                _ => {}
            }
            if let Some(commits) = &mut self.commits {
                // Once the output has failed, no position can be trusted.
                keep_up(commits, event.as_ref(), out).await.inspect_err(|_| {
                    self.has_unfinished = true;
                })?;
            }
            if let Some(Event::Records(_) | Event::Assigned(_) | Event::End(_)) = event {
                return Ok(event);
            }
        }
    }

    /// Says that the first `used` of these records are written and flushed. The rest are given back.
    pub(crate) fn done(&mut self, records: Records, used: usize) -> Result<()> {
        if used < records.len() {
            let mut firsts = BTreeMap::new();
            for record in records.iter().skip(used) {
                firsts.entry(record.topic_partition()).or_insert(record.offset());
            }
            firsts.into_iter().try_for_each(|(partition, at)| self.consumer.seek(partition, at))?;
        }
        self.has_unfinished = false;
        Ok(())
    }

    /// Commits what has arrived, unless records were left unfinished, and leaves the group.
    pub(crate) async fn close<T>(mut self, read: Result<T>, out: &Output) -> Result<T> {
        let committed = match &mut self.commits {
            Some(commits) if !self.has_unfinished => commits.commit_all(out.destination()).await,
            _ => Ok(Ok(())),
        };
        let closed = self.consumer.close().await;
        let result = read.and_then(|read| Ok(committed?.and(closed).map(|()| read)?));
        if self.commits.is_some() && result.as_ref().is_err_and(is_closed_pipe) {
            note("warning: standard output was closed, so its last records will come again");
        }
        result
    }
}

/// Tells `commits` of an event, or with none that a commit is due.
async fn keep_up(commits: &mut Commits, event: Option<&Event>, out: &Output) -> Result<()> {
    let mut committed = Ok(());
    match event {
        None => committed = commits.commit_arrived(out.destination()).await?,
        Some(Event::Records(records)) => commits.hand_out(records).await?,
        Some(Event::Assigned(assigned)) => commits.gain(assigned.partitions()),
        Some(Event::Revoking(revoking)) => {
            committed = commits.commit_all(out.destination()).await?;
            commits.lose(revoking.partitions());
        }
        Some(Event::Lost(lost)) => commits.lose(lost.partitions()),
        Some(Event::Reset(reset)) => commits.reset(reset),
        Some(_) => {}
    }
    if let Err(error) = committed {
        note(format_args!("warning: a commit failed: {error}"));
    }
    Ok(())
}
