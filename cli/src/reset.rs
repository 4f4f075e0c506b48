//! `ottla groups reset`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use ottla::admin::{Admin, GroupType, OffsetSpec};
use ottla::{ErrorKind, OffsetAndMetadata, TopicPartition};
use serde_json::json;

use crate::output::{Failures, Output, note};
use crate::selection::{self, Selection};
use crate::text::{SECONDS_OR_DATES, counted, or_dash, parse_time};

/// A share group may know a partition in which it has no start offset yet.
type Current = BTreeMap<TopicPartition, Option<i64>>;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    group: String,
    /// A topic, or some of its partitions [default: wherever the group has committed]
    #[arg(short, long, value_name = "TOPIC[:0,1,..]")]
    topic: Vec<Selection>,
    #[command(flatten)]
    to: Target,
    /// If the group does not exist yet, make it a share group
    #[arg(long)]
    share: bool,
    /// Carry the plan out. Without this, it is only shown
    #[arg(long)]
    execute: bool,
}

#[derive(Debug, clap::Args)]
#[group(required = true, multiple = false)]
struct Target {
    /// To the start of each log
    #[arg(long)]
    to_earliest: bool,
    /// To the end of each log
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest in the log
    #[arg(long, value_name = "OFFSET", value_parser = clap::value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record from this time on: milliseconds, 2026-01-31T09:00:00Z, or an age (30m)
    #[arg(long, alias = "to-datetime", value_name = "TIME", value_parser = parse_target_time)]
    to_time: Option<i64>,
    /// By this many offsets, backwards if negative
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    shift_by: Option<i64>,
}

/// A slip here would have a group read everything again.
fn parse_target_time(text: &str) -> Result<i64, String> {
    if text.parse::<u64>().is_ok_and(|it| (1..SECONDS_OR_DATES.start).contains(&it)) {
        return Err(format!(
            "as milliseconds that is in 1970; for an age add a unit, as in {text}m"
        ));
    }
    parse_time(text)
}

pub(crate) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let group = args.group.as_str();
    let (members, is_share) = match admin.describe_group(group).await {
        Ok(it) => (it.members().len(), args.share || it.group_type() == GroupType::Share),
        // With a topic named, this sets up a group before its first run.
        Err(error) if error.kind() == ErrorKind::UnknownGroup && !args.topic.is_empty() => {
            note(format_args!("warning: there is no group {group:?} yet, and this creates it"));
            (0, args.share)
        }
        Err(error) => bail!(error),
    };
    let busy = format!("group {group:?} has {}; stop it first", counted(members as u64, "member"));
    ensure!(members == 0 || !args.execute, busy);

    let current = current(group, is_share, admin).await?;
    let partitions = select(&args, &current, admin).await?;
    ensure!(
        !(is_share && args.to.shift_by.is_some()),
        "--shift-by does not go with a share group, which has no single position"
    );
    let topics = partitions.iter().map(|it| it.topic().to_owned());
    crate::unreachable::name_leaderless(admin, Some(Vec::from_iter(BTreeSet::from_iter(topics))));
    let plan = plan(&args.to, partitions, &current, admin).await?;
    let mut failures = Failures::default();
    let mut done = vec![false; plan.len()];
    if args.execute {
        let results = if is_share {
            admin.alter_share_group_offsets(group, plan.clone()).await
        } else {
            let offsets = plan.iter().map(|(at, to)| (at, OffsetAndMetadata::new(*to)));
            admin.alter_group_offsets(group, offsets).await
        };
        done = results.into_iter().map(|result| failures.sift(result).is_some()).collect();
    }

    let mut rows = Vec::new();
    for ((partition, to), done) in plan.iter().zip(done).filter(|it| it.1 == args.execute) {
        let (topic, index) = (partition.topic(), partition.partition());
        let from = current.get(partition).copied().flatten();
        if out.json {
            out.json_line(&json!({
                "group": group, "topic": topic, "partition": index,
                "from": from, "to": to, "executed": done,
            }))?;
        }
        rows.push([topic.to_owned(), index.to_string(), or_dash(from), to.to_string()]);
    }
    if !out.json {
        out.table(["TOPIC", "PARTITION", "FROM", "TO"], rows)?;
    }
    out.flush()?;
    if !args.execute {
        note("Nothing was changed. Add --execute to carry this plan out.");
        if members > 0 {
            note(format_args!("warning: {busy}"));
        }
    }
    failures.finish()
}

async fn current(group: &str, is_share: bool, admin: &Admin) -> Result<Current> {
    if is_share {
        let starts = admin.list_share_group_offsets([group]).await.remove(0)?;
        return Ok(starts.into_iter().map(|(at, it)| (at, it.start_offset())).collect());
    }
    let commits = admin.list_group_offsets([group]).await.remove(0)?;
    Ok(commits.into_iter().map(|(at, it)| (at, Some(it.offset()))).collect())
}

async fn select(args: &Args, current: &Current, admin: &Admin) -> Result<BTreeSet<TopicPartition>> {
    if args.topic.is_empty() {
        ensure!(!current.is_empty(), "group {:?} has no offsets; name a topic with -t", args.group);
        return Ok(current.keys().cloned().collect());
    }
    Ok(selection::describe(admin, &args.topic).await?.into_keys().collect())
}

async fn plan(
    to: &Target,
    partitions: BTreeSet<TopicPartition>,
    current: &Current,
    admin: &Admin,
) -> Result<Vec<(TopicPartition, i64)>> {
    let floor = to.to_time.map_or(OffsetSpec::Earliest, OffsetSpec::Timestamp);
    let floors = offsets(admin, &partitions, floor).await?;
    let ends = offsets(admin, &partitions, OffsetSpec::Latest).await?;
    let mut plan = Vec::new();
    for ((partition, floor), end) in partitions.into_iter().zip(floors).zip(ends) {
        let wanted = match (to.to_offset, to.shift_by) {
            (Some(offset), _) => offset,
            (_, Some(shift)) => {
                let from = current.get(&partition).copied().flatten();
                let from = from.with_context(|| format!("{partition} has no offset to shift"))?;
                from.saturating_add(shift)
            }
            _ if to.to_latest => end,
            _ => floor,
        };
        let nearest = wanted.max(floor).min(end);
        if nearest != wanted {
            note(format_args!("warning: {partition} has no offset {wanted}; {nearest} is nearest"));
        }
        if to.to_time.is_some() && floor == end {
            note(format_args!(
                "warning: {partition} has no record from that time on; {end} is its end"
            ));
        }
        plan.push((partition, nearest));
    }
    Ok(plan)
}

/// The same look-up in each partition, all or nothing.
pub(crate) async fn offsets(
    admin: &Admin,
    partitions: impl IntoIterator<Item = &TopicPartition>,
    spec: OffsetSpec,
) -> ottla::Result<Vec<i64>> {
    let listed =
        admin.list_offsets(partitions.into_iter().map(|partition| (partition, spec))).await;
    listed.into_iter().map(|result| Ok(result?.offset())).collect()
}
