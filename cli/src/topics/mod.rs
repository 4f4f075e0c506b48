//! `ottla topics`.

mod alter;
mod create;
mod delete;

use anyhow::Result;
use ottla::ErrorKind;
use ottla::admin::{Admin, ConfigEntry, ConfigResource, ConfigSource, TopicDescription};
use serde_json::{Map, Value, json};

use crate::output::{Failures, Output};
use crate::text::{counted, join, or_dash, uuid};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List all topics, internal ones included
    List,
    /// Show topics' configs, and each partition's leader, replicas and in-sync replicas
    Describe {
        #[arg(required = true)]
        topics: Vec<String>,
        /// Show every config, not only those set on the topic
        #[arg(long)]
        all_configs: bool,
        /// Pass over a topic that does not exist
        #[arg(long)]
        if_exists: bool,
    },
    /// Create topics
    Create(create::Args),
    /// Add partitions to a topic, or change its configs
    Alter(alter::Args),
    /// Delete topics and their records
    Delete(delete::Args),
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List => list(&admin, out).await,
        Command::Describe { topics, all_configs, if_exists } => {
            describe(&admin, &topics, all_configs, if_exists, out).await
        }
        Command::Create(args) => create::run(args, &admin, out).await,
        Command::Alter(args) => alter::run(args, &admin, out).await,
        Command::Delete(args) => delete::run(args, &admin, out).await,
    }
}

/// Says which topics something was `done` to. An error of the `excused` kind is no failure.
fn report(
    done: &str,
    names: &[String],
    results: Vec<ottla::Result<()>>,
    excused: Option<ErrorKind>,
    out: &mut Output,
) -> Result<()> {
    let mut failures = Failures::default();
    for (name, result) in names.iter().zip(results) {
        match result.as_ref().map_err(ottla::Error::kind) {
            Ok(()) => {
                out.either(json!({ "topic": name, done: true }), format_args!("{done} {name}"))?
            }
            Err(kind) if Some(kind) == excused => {
                let why = if kind == ErrorKind::TopicExists {
                    "exists already"
                } else {
                    "does not exist"
                };
                out.either(json!({ "topic": name, done: false }), format_args!("{name} {why}"))?;
            }
            Err(_) => _ = failures.sift(result),
        }
    }
    failures.finish()
}

/// The brokers of each partition, written as for Kafka's own tool.
#[derive(Clone, Debug)]
struct Assignment(Vec<Vec<i32>>);

impl std::str::FromStr for Assignment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let replicas = |list: &str| list.split(':').map(|id| id.trim().parse()).collect();
        let partitions: Result<_, std::num::ParseIntError> =
            text.split(',').map(replicas).collect();
        partitions.map(Self).map_err(|_| "expected each partition's broker ids, as in 1:2,2:3,3:1")
    }
}

async fn list(admin: &Admin, out: &mut Output) -> Result<()> {
    let mut rows = Vec::new();
    for topic in admin.list_topics().await? {
        let (name, partitions) = (topic.name(), topic.partitions());
        let copies = partitions.first().map_or(0, |partition| partition.replicas().len());
        let short =
            partitions.iter().filter(|it| it.in_sync_replicas().len() < it.replicas().len());
        let (short, internal) = (short.count(), topic.is_internal());
        if out.json {
            out.json_line(&json!({
                "topic": name, "partitions": partitions.len(), "replication_factor": copies,
                "under_replicated": short, "internal": internal,
            }))?;
        }
        let [partitions, copies, short] =
            [partitions.len(), copies, short].map(|it| it.to_string());
        let internal = if internal { "yes" } else { "no" };
        rows.push([name.to_owned(), partitions, copies, short, internal.to_owned()]);
    }
    if !out.json {
        out.table(["TOPIC", "PARTITIONS", "REPLICAS", "UNDER-REPLICATED", "INTERNAL"], rows)?;
    }
    Ok(())
}

async fn describe(
    admin: &Admin,
    names: &[String],
    all: bool,
    if_exists: bool,
    out: &mut Output,
) -> Result<()> {
    let resources = names.iter().map(ConfigResource::topic);
    let (topics, configs) =
        tokio::join!(admin.describe_topics(names), admin.describe_configs(resources));
    let mut failures = Failures::default();
    for (index, (topic, configs)) in topics.into_iter().zip(configs).enumerate() {
        if if_exists && topic.as_ref().is_err_and(|it| it.kind() == ErrorKind::UnknownTopic) {
            continue;
        }
        let Some(topic) = failures.sift(topic) else { continue };
        // Reading configs is a permission of its own, and the partitions are worth having without.
        let mut configs = failures.sift(configs).unwrap_or_default();
        configs.retain(|config| all || config.source() == ConfigSource::Topic);
        if out.json {
            out.json_line(&to_json(&topic, &configs))?;
            continue;
        }
        if index > 0 {
            out.line("")?;
        }
        let size = counted(topic.partitions().len() as u64, "partition");
        let internal = if topic.is_internal() { ", internal" } else { "" };
        let id = or_dash(topic.id().map(uuid));
        out.line(format_args!("{}: {size}{internal}, id {id}", topic.name()))?;
        for config in &configs {
            out.line(format_args!("  {}={}", config.name(), config.value().unwrap_or_default()))?;
        }
        let rows = topic.partitions().iter().map(|it| {
            let (replicas, in_sync) = (join(it.replicas(), ","), join(it.in_sync_replicas(), ","));
            [it.partition().to_string(), or_dash(it.leader()), replicas, in_sync]
        });
        out.table(["PARTITION", "LEADER", "REPLICAS", "ISR"], rows)?;
    }
    failures.finish()
}

fn to_json(topic: &TopicDescription, configs: &[ConfigEntry]) -> Value {
    let partitions = topic.partitions().iter().map(|it| {
        json!({
            "partition": it.partition(), "leader": it.leader(),
            "replicas": it.replicas(), "isr": it.in_sync_replicas(),
        })
    });
    let configs = configs.iter().map(|config| (config.name().to_owned(), config.value().into()));
    json!({
        "topic": topic.name(), "id": topic.id().map(uuid), "internal": topic.is_internal(),
        "configs": Map::from_iter(configs), "partitions": Value::from_iter(partitions),
    })
}
