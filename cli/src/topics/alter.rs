//! `ottla topics alter`.

use anyhow::{Result, bail};
use ottla::ErrorKind;
use ottla::admin::{Admin, ConfigResource, NewPartitions};
use serde_json::json;

use super::{Assignment, report};
use crate::configs::ConfigArgs;
use crate::execute::Execute;
use crate::output::{Failures, Output, note};
use crate::text::join;

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true).args(["partitions", "config", "delete_config"]))]
pub(crate) struct Args {
    topic: String,
    /// Add partitions until there are this many
    #[arg(short, long, value_name = "N")]
    partitions: Option<i32>,
    /// The brokers of each new partition in turn, the preferred leader first
    #[arg(long, value_name = "1:2,2:3,..", requires = "partitions")]
    replica_assignment: Option<Assignment>,
    #[command(flatten)]
    configs: ConfigArgs,
    /// Pass over a topic that does not exist
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    execute: Execute,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let Args { topic, partitions, replica_assignment, configs, if_exists, execute } = args;
    let size = match admin.describe_topic(&topic).await {
        Ok(described) => described.partitions().len() as i32,
        Err(error) => {
            let excused = if_exists.then_some(ErrorKind::UnknownTopic);
            return report("executed", &[topic], vec![Err(error)], excused, out);
        }
    };
    if let (Some(Assignment(new)), Some(total)) = (&replica_assignment, partitions) {
        let placed = join(new.iter().map(|ids| join(ids, ":")), ",");
        match usize::try_from(total.saturating_sub(size)) {
            Ok(0) => note(
                "warning: no partition is new, so --replica-assignment does nothing; `ottla partitions reassign` moves replicas",
            ),
            Ok(added) if added != new.len() => bail!(
                "--replica-assignment takes only the new partitions, of which there are {added}"
            ),
            Ok(_) => note(format_args!("The new partitions go on the brokers {placed}.")),
            Err(_) => {}
        }
    }
    // The same command may be run again.
    let growth = partitions.filter(|&total| total != size).map(|total| {
        let growth = NewPartitions::new(&topic, total);
        match replica_assignment {
            Some(Assignment(new)) => growth.replica_assignment(new),
            None => growth,
        }
    });

    // Both halves are checked before either is made.
    let configs = configs.plan(admin, ConfigResource::topic(&topic)).await?;
    if let Some(growth) = &growth {
        match admin.validate_partitions([growth.clone()]).await.remove(0) {
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            checked => checked?,
        }
    }
    let (mut failures, executed) = (Failures::default(), execute.is_given());
    let mut rows = configs.rows(json!({ "topic": topic, "executed": executed }));
    let mut is_grown = true;
    if executed {
        configs.carry_out(admin).await?;
        if let Some(growth) = &growth {
            is_grown =
                failures.sift(admin.create_partitions([growth.clone()]).await.remove(0)).is_some();
        }
    }
    if let Some(total) = partitions.filter(|_| is_grown) {
        let json = json!({ "topic": topic, "config": null, "from": size, "to": total, "executed": executed });
        rows.insert(0, (json, ["partitions".into(), size.to_string(), total.to_string()]));
    }
    out.rows(["SETTING", "FROM", "TO"], rows)?;
    out.flush()?;
    if growth.is_some() && !executed {
        note("warning: keys will map to other partitions, and a topic cannot shrink again");
    }
    execute.finish(failures, out)
}
