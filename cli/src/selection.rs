//! Partitions as the command line names them.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Context, Result};
use ottla::TopicPartition;
use ottla::admin::{Admin, PartitionDescription};

use crate::text::counted;

pub(crate) type Partitions = BTreeMap<TopicPartition, PartitionDescription>;

/// A topic, or some of its partitions.
#[derive(Clone, Debug)]
pub(crate) struct Selection {
    topic: String,
    /// Empty for all.
    indexes: Vec<i32>,
}

impl Selection {
    pub(crate) fn new(topic: &str, indexes: Vec<i32>) -> Self {
        Self { topic: topic.to_owned(), indexes }
    }
}

impl FromStr for Selection {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let Some((topic, list)) = text.split_once(':') else { return Ok(Self::new(text, vec![])) };
        let indexes: Result<_, _> = list.split(',').map(|it| it.trim().parse()).collect();
        Ok(Self::new(topic, indexes.map_err(|_| "expected TOPIC, or TOPIC:0,1,2")?))
    }
}

/// The chosen partitions, which must all exist. No choice means every partition of the cluster.
pub(crate) async fn describe(admin: &Admin, chosen: &[Selection]) -> Result<Partitions> {
    let mut partitions = Partitions::new();
    let mut add = |topic: &str, it: &PartitionDescription| {
        partitions.insert(TopicPartition::new(topic, it.partition()), it.clone());
    };
    if chosen.is_empty() {
        for topic in admin.list_topics().await? {
            topic.partitions().iter().for_each(|it| add(topic.name(), it));
        }
        return Ok(partitions);
    }
    let topics = admin.describe_topics(chosen.iter().map(|it| &it.topic)).await;
    for (Selection { topic: name, indexes }, topic) in chosen.iter().zip(topics) {
        let topic = topic?;
        let all = topic.partitions();
        if indexes.is_empty() {
            all.iter().for_each(|it| add(name, it));
        }
        for &index in indexes {
            let found = usize::try_from(index).ok().and_then(|index| all.get(index));
            let missing = || {
                format!(
                    "topic {name:?}, partition {index}: the topic has only {} partitions",
                    all.len()
                )
            };
            add(name, found.with_context(missing)?);
        }
    }
    Ok(partitions)
}

/// What an all-clear covers. Brokers leave out, in silence, the topics that ACLs hide.
pub(crate) fn extent(chosen: &[Selection], count: usize) -> String {
    let which = if chosen.is_empty() { "that this principal may describe" } else { "chosen" };
    format!("the {} {which}", counted(count as u64, "partition"))
}
