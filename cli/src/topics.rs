//! `ottla topics`.

use anyhow::Result;
use ottla::admin::{Admin, ConfigEntry, ConfigResource, ConfigSource, NewTopic, TopicDescription};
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
    },
    /// Create topics
    Create {
        #[arg(required = true)]
        topics: Vec<String>,
        /// [default: the broker's]
        #[arg(short, long, value_name = "N")]
        partitions: Option<i32>,
        /// [default: the broker's]
        #[arg(short, long, value_name = "N")]
        replication_factor: Option<i16>,
        /// A topic config, such as retention.ms=86400000
        #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
        config: Vec<(String, String)>,
    },
    /// Delete topics and their records
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
    },
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    Ok((key.trim().to_owned(), value.trim().to_owned()))
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List => list(&admin, out).await,
        Command::Describe { topics, all_configs } => {
            describe(&admin, &topics, all_configs, out).await
        }
        Command::Create { topics, partitions, replication_factor, config } => {
            let new = topics.iter().map(|name| {
                let mut topic = NewTopic::new(name);
                if let Some(count) = partitions {
                    topic = topic.partitions(count);
                }
                if let Some(copies) = replication_factor {
                    topic = topic.replication_factor(copies);
                }
                config.iter().fold(topic, |topic, (key, value)| topic.config(key, value))
            });
            out.report("topic", "created", &topics, admin.create_topics(new).await)
        }
        Command::Delete { topics } => {
            out.report("topic", "deleted", &topics, admin.delete_topics(&topics).await)
        }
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

async fn describe(admin: &Admin, names: &[String], all: bool, out: &mut Output) -> Result<()> {
    let resources = names.iter().map(ConfigResource::topic);
    let (topics, configs) =
        tokio::join!(admin.describe_topics(names), admin.describe_configs(resources));
    let mut failures = Failures::default();
    for (index, (topic, configs)) in topics.into_iter().zip(configs).enumerate() {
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
