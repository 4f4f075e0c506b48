//! `ottla groups`.

use anyhow::Result;
use ottla::admin::{Admin, GroupDescription};
use ottla::{TopicPartition, consumer_offsets};
use serde_json::{Value, json};

use crate::output::{Failures, Output};
use crate::reset;
use crate::text::{join, or_dash};

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// List all groups
    List,
    /// Show groups' members, assignments and coordinator
    Describe {
        #[arg(required = true)]
        groups: Vec<String>,
    },
    /// Move the offsets of a group that has no members
    Reset(reset::Args),
    /// Delete groups that have no members, and their offsets
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
    },
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List => list(&admin, out).await,
        Command::Describe { groups } => describe(&admin, &groups, out).await,
        Command::Reset(args) => reset::run(args, &admin, out).await,
        Command::Delete { groups } => {
            out.report("group", "deleted", &groups, admin.delete_groups(&groups).await)
        }
    }
}

async fn list(admin: &Admin, out: &mut Output) -> Result<()> {
    let groups = admin.list_groups().await?;
    let rows = groups.iter().map(|it| {
        [
            it.id().into(),
            it.group_type().to_string(),
            it.state().to_string(),
            it.protocol_type().into(),
        ]
    });
    if !out.json {
        return Ok(out.table(["GROUP", "TYPE", "STATE", "PROTOCOL"], rows)?);
    }
    for [group, kind, state, protocol] in rows {
        out.json_line(
            &json!({ "group": group, "type": kind, "state": state, "protocol_type": protocol }),
        )?;
    }
    Ok(())
}

async fn describe(admin: &Admin, ids: &[String], out: &mut Output) -> Result<()> {
    let groups = admin.describe_groups(ids).await;
    // Some services hide the topic, and ACLs often do.
    let topic = admin.describe_topic(consumer_offsets::TOPIC).await;
    let partition_count = topic.map_or(0, |topic| topic.partitions().len() as i32);
    let mut failures = Failures::default();
    for (index, group) in groups.into_iter().filter_map(|it| failures.sift(it)).enumerate() {
        let partition = consumer_offsets::partition_for(group.id(), partition_count);
        if out.json {
            out.json_line(&to_json(&group, partition))?;
            continue;
        }
        if index > 0 {
            out.line("")?;
        }
        let (id, state, kind) = (group.id(), group.state(), group.group_type());
        let (assignor, broker) = (or_dash(group.assignor()), group.coordinator());
        out.line(format_args!("{id}: {state}, type {kind}, assignor {assignor}"))?;
        let role = partition.map(|it| format!(", leader of {}-{it}", consumer_offsets::TOPIC));
        let role = role.unwrap_or_default();
        out.line(format_args!("coordinator: broker {} at {broker}{role}", broker.id()))?;
        let rows = group.members().iter().map(|it| {
            let (instance, owned) = (or_dash(it.instance_id()), assignment(it.assignment()));
            [it.id().into(), instance, it.client_id().into(), it.host().into(), owned]
        });
        match group.members() {
            [] => out.line("no members")?,
            _ => out.table(["MEMBER", "INSTANCE", "CLIENT-ID", "HOST", "ASSIGNMENT"], rows)?,
        }
    }
    failures.finish()
}

fn by_topic(partitions: &[TopicPartition]) -> impl Iterator<Item = (&str, Vec<i32>)> {
    let topics = partitions.chunk_by(|a, b| a.topic() == b.topic());
    topics.map(|same| (same[0].topic(), same.iter().map(TopicPartition::partition).collect()))
}

/// Such as `orders:0,1 refunds:0`.
fn assignment(partitions: &[TopicPartition]) -> String {
    join(by_topic(partitions).map(|(topic, all)| format!("{topic}:{}", join(all, ","))), " ")
}

/// Such as `{"orders": [0, 1]}`.
pub(crate) fn assignment_json(partitions: &[TopicPartition]) -> Value {
    Value::from_iter(by_topic(partitions))
}

fn to_json(group: &GroupDescription, offsets_partition: Option<i32>) -> Value {
    let members = group.members().iter().map(|it| {
        json!({
            "member_id": it.id(), "instance_id": it.instance_id(), "client_id": it.client_id(),
            "host": it.host(), "topics": it.topics(), "pattern": it.pattern(),
            "assignment": assignment_json(it.assignment()),
        })
    });
    let broker = group.coordinator();
    json!({
        "group": group.id(), "type": group.group_type().to_string(),
        "state": group.state().to_string(), "protocol_type": group.protocol_type(),
        "assignor": group.assignor(), "offsets_partition": offsets_partition,
        "coordinator": { "id": broker.id(), "host": broker.host(), "port": broker.port() },
        "members": Value::from_iter(members),
    })
}
