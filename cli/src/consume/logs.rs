//! The partitions' logs as they were when the command began.

use std::collections::BTreeMap;

use ottla::TopicPartition;
use ottla::admin::OffsetSpec;
use ottla::consumer::ConsumerHandle;

use crate::connect::Connected;
use crate::output::note;
use crate::text::counted;

#[derive(Default)]
pub(crate) struct Logs(BTreeMap<TopicPartition, Log>);

#[derive(Clone, Copy)]
pub(super) struct Log {
    pub(super) start: i64,
    /// How far the consumer can read, which an open transaction keeps below `end`.
    pub(super) readable: i64,
    pub(super) end: i64,
}

impl Logs {
    /// Looks up these partitions of each topic, or with none named all of them.
    pub(crate) async fn look_up(
        connected: &Connected,
        topics: &[impl AsRef<str>],
        indexes: &[i32],
    ) -> ottla::Result<Self> {
        let (admin, mut partitions) = (connected.client.admin(), Vec::new());
        for topic in topics.iter().map(AsRef::as_ref) {
            let indexes = match indexes {
                [] => (0..admin.describe_topic(topic).await?.partitions().len() as i32).collect(),
                named => named.to_vec(),
            };
            partitions.extend(indexes.into_iter().map(|index| TopicPartition::new(topic, index)));
        }
        let readable = match connected.properties.get("isolation.level") {
            Some("read_uncommitted") => OffsetSpec::Latest,
            _ => OffsetSpec::LastStable,
        };
        let list = |spec| crate::reset::offsets(&admin, &partitions, spec);
        // With the end read first, only a transaction can leave `readable` below it.
        let (starts, ends) = (list(OffsetSpec::Earliest).await?, list(OffsetSpec::Latest).await?);
        let logs = (starts.into_iter().zip(ends).zip(list(readable).await?))
            .map(|((start, end), readable)| Log { start, readable: readable.min(end), end });
        Ok(Self(partitions.iter().cloned().zip(logs).collect()))
    }

    /// `None` for a partition that was added since.
    pub(super) fn get(&self, partition: &TopicPartition) -> Option<Log> {
        self.0.get(partition).copied()
    }

    /// Leaves out a partition's offsets from `limit` on, which nobody asked for.
    pub(super) fn cut(&mut self, partition: &TopicPartition, limit: i64) {
        self.0.entry(partition.clone()).and_modify(|log| log.end = log.end.min(limit));
    }

    /// At the consumer's end, warns of each partition that it could not read to the end of its log.
    pub(crate) async fn warn_of_open_transactions(
        &self,
        consumer: &ConsumerHandle,
    ) -> ottla::Result<()> {
        for partition in consumer.assignment() {
            let Some(log) = self.get(&partition).filter(|log| log.readable < log.end) else {
                continue;
            };
            let position = consumer.position(&partition).await?;
            if position < log.end {
                note(format_args!(
                    "warning: {partition} stopped at offset {position}, {} before its end, because \
                     a transaction is open; read again when that has ended, or set -X \
                     isolation.level=read_uncommitted",
                    counted(log.end.abs_diff(position), "offset"),
                ));
            }
        }
        Ok(())
    }
}
