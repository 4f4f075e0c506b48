//! `ottla partitions elect`.

use anyhow::Result;
use ottla::admin::{Admin, ElectionType, PartitionDescription};
use serde_json::json;

use crate::execute::Execute;
use crate::output::{Failures, Output, note};
use crate::selection::{self, Selection};
use crate::text::{counted, join, or_dash};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic, or some of its partitions [default: all]
    #[arg(short, long, value_name = "TOPIC[:0,1,..]")]
    topic: Vec<Selection>,
    /// Where there is no leader, take a replica that is out of sync. What it lacks is lost
    #[arg(long, requires = "topic")]
    unclean: bool,
    #[command(flatten)]
    execute: Execute,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let Args { topic, unclean, execute } = args;
    let preferred = |it: &PartitionDescription| it.replicas().first().copied();
    let mut plan = Vec::from_iter(selection::describe(admin, &topic).await?);
    let looked_at = selection::extent(&topic, plan.len());
    plan.retain(
        |(_, it)| if unclean { it.leader().is_none() } else { it.leader() != preferred(it) },
    );
    if plan.is_empty() {
        let leader = if unclean { "a" } else { "its preferred" };
        note(format_args!("Every partition has {leader} leader, of {looked_at}."));
        return Ok(());
    }
    let (mut failures, mut after) = (Failures::default(), selection::Partitions::new());
    if execute.is_given() {
        let election = if unclean { ElectionType::Unclean } else { ElectionType::Preferred };
        let results = admin.elect_leaders(election, plan.iter().map(|it| &it.0)).await;
        plan = failures.keep(plan, results);
        if unclean {
            // The controller chooses, and does not say whom. The elections stand either way.
            after = selection::describe(admin, &topic).await.unwrap_or_default();
        }
    }
    let rows = plan.iter().map(|(at, it)| {
        let to = if unclean { after.get(at).and_then(|it| it.leader()) } else { preferred(it) };
        let json = json!({
            "topic": at.topic(), "partition": at.partition(), "from": it.leader(), "to": to,
            "replicas": it.replicas(), "isr": it.in_sync_replicas(), "executed": execute.is_given(),
        });
        let [replicas, in_sync] = [it.replicas(), it.in_sync_replicas()].map(|it| join(it, ","));
        let (topic, index) = (at.topic().into(), at.partition().to_string());
        (json, [topic, index, or_dash(it.leader()), or_dash(to), replicas, in_sync])
    });
    out.rows(["TOPIC", "PARTITION", "FROM", "TO", "REPLICAS", "ISR"], rows)?;
    out.flush()?;
    let is_out = |it: &PartitionDescription| {
        preferred(it).is_none_or(|id| !it.in_sync_replicas().contains(&id))
    };
    let stuck = plan.iter().filter(|(_, it)| !unclean && is_out(it)).count() as u64;
    if stuck > 0 && !execute.is_given() {
        note(format_args!(
            "warning: this will fail for {}, whose preferred replica is down or out of sync",
            counted(stuck, "partition")
        ));
    }
    if unclean && !execute.is_given() {
        note("warning: the records that a new leader lacks will be lost for good");
    }
    execute.finish(failures, out)
}
