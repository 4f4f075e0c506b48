//! `ottla groups`.

use std::time::Duration;

use anyhow::{Context, Result};
use ottla::admin::{Admin, ConfigResource, ConfigSource, GroupDescription};
use ottla::{ErrorKind, TopicPartition, consumer_offsets};
use serde_json::{Value, json};

use crate::configs::ConfigArgs;
use crate::execute::{Execute, end_plan_to_delete};
use crate::output::{Failures, Output, note};
use crate::reset;
use crate::text::{counted, drop_repeats, join, or_dash};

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
    /// Show a group's configs
    Configs {
        group: String,
        /// Show every config, not only those set on the group
        #[arg(long)]
        all_configs: bool,
    },
    /// Change the configs of a group, which need not exist yet
    #[command(group = clap::ArgGroup::new("change").required(true).multiple(true).args(["config", "delete_config"]))]
    Alter {
        group: String,
        #[command(flatten)]
        configs: ConfigArgs,
        #[command(flatten)]
        execute: Execute,
    },
    /// Remove static members, so that the others get their partitions at once
    RemoveMember {
        group: String,
        /// Each member's group.instance.id
        #[arg(required = true)]
        instances: Vec<String>,
        #[command(flatten)]
        execute: Execute,
    },
    /// Delete groups that have no members, and their offsets
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
        #[command(flatten)]
        execute: Execute,
    },
}

pub(crate) async fn run(command: Command, admin: Admin, out: &mut Output) -> Result<()> {
    match command {
        Command::List => list(&admin, out).await,
        Command::Describe { groups } => describe(&admin, &groups, out).await,
        Command::Reset(args) => reset::run(args, &admin, out).await,
        Command::Configs { group, all_configs } => configs(&admin, &group, all_configs, out).await,
        Command::Alter { group, configs, execute } => {
            let plan = configs.plan(&admin, ConfigResource::group(&group)).await?;
            warn_if_missing(&admin, &group).await;
            if execute.is_given() {
                plan.carry_out(&admin).await?;
            }
            let rows = plan.rows(json!({ "group": group, "executed": execute.is_given() }));
            out.rows(["CONFIG", "FROM", "TO"], rows)?;
            execute.finish(Failures::default(), out)
        }
        Command::RemoveMember { group, instances, execute } => {
            remove_members(&admin, &group, instances, execute, out).await
        }
        Command::Delete { mut groups, execute } => {
            drop_repeats(&mut groups);
            delete(&admin, &groups, execute, out).await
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

async fn configs(admin: &Admin, group: &str, all: bool, out: &mut Output) -> Result<()> {
    let mut configs = admin.describe_configs([ConfigResource::group(group)]).await.remove(0)?;
    warn_if_missing(admin, group).await;
    configs.retain(|config| all || config.source() == ConfigSource::Group);
    if out.json {
        let configs = Value::from_iter(configs.iter().map(|it| (it.name(), it.value())));
        return Ok(out.json_line(&json!({ "group": group, "configs": configs }))?);
    }
    let rows = configs.iter().map(|it| [it.name().to_owned(), or_dash(it.value())]);
    Ok(out.table(["CONFIG", "VALUE"], rows)?)
}

/// Any name has configs, so a slip in one would go unnoticed.
async fn warn_if_missing(admin: &Admin, group: &str) {
    let described = admin.within(Duration::from_secs(5)).describe_group(group).await;
    if described.is_err_and(|error| error.kind() == ErrorKind::UnknownGroup) {
        note(format_args!("warning: there is no group {group:?} yet"));
    }
}

async fn remove_members(
    admin: &Admin,
    id: &str,
    mut instances: Vec<String>,
    execute: Execute,
    out: &mut Output,
) -> Result<()> {
    instances.sort();
    instances.dedup();
    let group = admin.describe_group(id).await?;
    let mut members = Vec::new();
    for instance in &instances {
        let member = group.members().iter().find(|it| it.instance_id() == Some(instance));
        members.push(
            member.with_context(|| format!("group {id:?} has no static member {instance:?}"))?,
        );
    }
    let mut failures = Failures::default();
    if execute.is_given() {
        members = failures.keep(members, admin.remove_static_members(id, &instances).await);
    }
    let rows = members.iter().map(|it| {
        let json = json!({
            "group": id, "instance_id": it.instance_id(), "member_id": it.id(), "host": it.host(),
            "assignment": assignment_json(it.assignment()), "executed": execute.is_given(),
        });
        (
            json,
            [
                or_dash(it.instance_id()),
                it.id().into(),
                it.host().into(),
                assignment(it.assignment()),
            ],
        )
    });
    out.rows(["INSTANCE", "MEMBER", "HOST", "ASSIGNMENT"], rows)?;
    execute.finish(failures, out)
}

async fn delete(admin: &Admin, ids: &[String], execute: Execute, out: &mut Output) -> Result<()> {
    let mut failures = Failures::default();
    if execute.is_given() {
        for id in failures.keep(Vec::from_iter(ids), admin.delete_groups(ids).await) {
            out.either(json!({ "group": id, "deleted": true }), format_args!("deleted {id}"))?;
        }
        return failures.finish();
    }
    for group in admin.describe_groups(ids).await.into_iter().filter_map(|it| failures.sift(it)) {
        let (id, members) = (group.id(), group.members().len() as u64);
        let text = match members {
            0 => format!("would delete {id} and its offsets"),
            _ => format!("cannot delete {id} while it has {}", counted(members, "member")),
        };
        out.either(json!({ "group": id, "members": members, "executed": false }), text)?;
    }
    end_plan_to_delete(failures, out)
}

fn by_topic(partitions: &[TopicPartition]) -> impl Iterator<Item = (&str, Vec<i32>)> {
    let topics = partitions.chunk_by(|a, b| a.topic() == b.topic());
    topics.map(|same| (same[0].topic(), same.iter().map(TopicPartition::partition).collect()))
}

/// Such as `orders:0,1 refunds:0`.
pub(crate) fn assignment(partitions: &[TopicPartition]) -> String {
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
