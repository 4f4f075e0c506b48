//! `ottla topics delete`.

use anyhow::{Result, bail};
use ottla::admin::Admin;
use ottla::{ErrorKind, consumer_offsets};
use serde_json::json;

use super::report;
use crate::execute::{Execute, end_plan_to_delete};
use crate::output::{Failures, Output};
use crate::text::{counted, drop_repeats};

const INTERNAL: [&str; 3] = [consumer_offsets::TOPIC, "__transaction_state", "__share_group_state"];

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[arg(required = true)]
    topics: Vec<String>,
    /// Allow Kafka's own topics, such as __consumer_offsets with every group's offsets
    #[arg(long)]
    internal: bool,
    /// Pass over a topic that does not exist
    #[arg(long)]
    if_exists: bool,
    #[command(flatten)]
    execute: Execute,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let Args { mut topics, internal, if_exists, execute } = args;
    drop_repeats(&mut topics);
    if let Some(name) = topics.iter().find(|it| !internal && INTERNAL.contains(&it.as_str())) {
        bail!(
            "{name} holds the state of the whole cluster's clients; --internal deletes it all the same"
        );
    }
    let excused = if_exists.then_some(ErrorKind::UnknownTopic);
    if execute.is_given() {
        return report("deleted", &topics, admin.delete_topics(&topics).await, excused, out);
    }
    let mut failures = Failures::default();
    for (name, described) in topics.iter().zip(admin.describe_topics(&topics).await) {
        let size = match described {
            Err(error) if Some(error.kind()) == excused => None,
            described => match failures.sift(described) {
                Some(topic) => Some(topic.partitions().len() as u64),
                None => continue,
            },
        };
        let text = match size.map(|it| counted(it, "partition")) {
            Some(size) => format!("would delete {name} and the records of its {size}"),
            None => format!("{name} does not exist"),
        };
        out.either(json!({ "topic": name, "partitions": size, "executed": false }), text)?;
    }
    end_plan_to_delete(failures, out)
}
