//! Committing a group's offsets only as far as the output has arrived.
//!
//! The library's automatic commits are off, as they cannot know whether a pipe was read. Every
//! method here is called between two polls, with all that was handed out printed or given back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use ottla::consumer::{ConsumerHandle, Records, Reset, ResetReason};
use ottla::{ErrorKind, OffsetAndMetadata, Properties, TopicPartition};
use tokio::time::{Instant, timeout};

use crate::destination::Destination;
use crate::output::note;

type Offsets = BTreeMap<TopicPartition, OffsetAndMetadata>;

pub(super) struct Commits {
    consumer: ConsumerHandle,
    interval: Duration,
    pub(super) due: Instant,
    /// Each owned partition, and the end of its last records, which carries their leader epoch.
    owned: BTreeMap<TopicPartition, Option<OffsetAndMetadata>>,
    /// Offsets that may be committed once this many bytes of output have arrived.
    waiting: Option<(u64, Offsets)>,
    /// Where partitions without a commit began. `None` if a restart would begin no later.
    starts: Option<Offsets>,
}

impl Commits {
    /// `None` if the properties turn commits off.
    pub(super) fn new(consumer: ConsumerHandle, properties: &Properties) -> Option<Self> {
        let millis = properties.get("auto.commit.interval.ms").and_then(|it| it.parse().ok());
        let interval = Duration::from_secs_f64(millis.unwrap_or(5000.0_f64).min(1e12) / 1000.0);
        let start_moves = properties.get("auto.offset.reset").is_some_and(|it| it != "earliest");
        (properties.get("enable.auto.commit") != Some("false")).then(|| Self {
            consumer,
            interval,
            due: Instant::now() + interval,
            owned: BTreeMap::new(),
            waiting: None,
            starts: start_moves.then(Offsets::new),
        })
    }

    pub(super) fn gain(&mut self, partitions: &[TopicPartition]) {
        self.owned.extend(partitions.iter().map(|partition| (partition.clone(), None)));
    }

    pub(super) fn lose(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.owned.remove(partition);
            self.waiting.iter_mut().for_each(|(_, offsets)| drop(offsets.remove(partition)));
            self.starts.iter_mut().for_each(|offsets| drop(offsets.remove(partition)));
        }
    }

    /// Offsets from before a reset may be those of another log.
    pub(super) fn reset(&mut self, reset: &Reset) {
        let partition = std::slice::from_ref(reset.topic_partition());
        self.lose(partition);
        self.gain(partition);
        if let Some(starts) = &mut self.starts
            && let ResetReason::NoCommittedOffset | ResetReason::TopicRecreated = reset.reason()
        {
            starts.insert(partition[0].clone(), OffsetAndMetadata::new(reset.new_offset()));
        }
    }

    /// Commits where partitions began, or a run that ends badly would have the next skip these.
    pub(super) async fn hand_out(&mut self, records: &Records) -> Result<()> {
        self.owned.extend(records.next_offsets().into_iter().map(|(at, end)| (at, Some(end))));
        let starts = self.starts.as_mut().map(std::mem::take).unwrap_or_default();
        match self.commit(starts).await {
            // The next poll tells of the loss.
            Err(error) if error.kind() == ErrorKind::NotAssigned => Ok(()),
            committed => Ok(committed?),
        }
    }

    /// Commits what has arrived. The outer error is the output's, and the inner one Kafka's.
    pub(super) async fn commit_arrived(&mut self, out: &Destination) -> Result<ottla::Result<()>> {
        let (arrived, now) = (out.arrived()?, self.positions().await);
        let ready = match &self.waiting {
            _ if arrived == out.written() => {
                self.waiting = None;
                now
            }
            Some((needed, _)) if arrived < *needed => Offsets::new(),
            _ => {
                let (_, mut older) = self.waiting.take().unwrap_or_default();
                // A position that went back has a reset that the next poll tells of.
                older.retain(|at, old| now.get(at).is_some_and(|new| new.offset() >= old.offset()));
                self.waiting = Some((out.written(), now));
                older
            }
        };
        let committed = self.commit(ready).await;
        self.due = Instant::now() + self.interval;
        Ok(committed)
    }

    /// [`commit_arrived`](Self::commit_arrived), after a wait for the rest to arrive.
    pub(super) async fn commit_all(&mut self, out: &Destination) -> Result<ottla::Result<()>> {
        if !out.drain().await? {
            note("warning: standard output is not being read, so its last records will come again");
        }
        self.commit_arrived(out).await
    }

    async fn commit(&self, offsets: Offsets) -> ottla::Result<()> {
        if offsets.is_empty() { Ok(()) } else { self.consumer.commit_offsets(offsets).await }
    }

    /// Positions, unlike records' offsets, follow seeks and pass the markers of transactions.
    async fn positions(&self) -> Offsets {
        let mut offsets = Offsets::new();
        for (partition, end) in &self.owned {
            // One that is still being looked up is left out.
            if let Ok(Ok(at)) = timeout(Duration::ZERO, self.consumer.position(partition)).await {
                let end = end.clone().filter(|end| end.offset() == at);
                offsets.insert(partition.clone(), end.unwrap_or(OffsetAndMetadata::new(at)));
            }
        }
        offsets
    }
}
