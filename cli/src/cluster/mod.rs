//! `ottla cluster`.

mod features;
mod quorum;

use anyhow::Result;
use ottla::ErrorKind;
use ottla::admin::{AclResource, Admin};
use serde_json::{Value, json};

use crate::output::{Failures, Output};
use crate::text::{join, or_dash};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Show the level of each feature
    Features,
    /// Change the levels of features
    SetFeatures(features::SetArgs),
    /// Show the controllers, and how far each node is behind the metadata log
    Quorum,
    /// Show what this user may do to the cluster, or to topics and groups
    Operations {
        /// A topic, which need not exist
        #[arg(short, long)]
        topic: Vec<String>,
        /// A group, which need not exist
        #[arg(short = 'G', long)]
        group: Vec<String>,
    },
}

pub(crate) async fn run(args: Args, admin: Admin, out: &mut Output) -> Result<()> {
    match args.command {
        None => overview(&admin, out).await,
        Some(Command::Features) => features::show(&admin.describe_features().await?, out),
        Some(Command::SetFeatures(args)) => features::set(args, &admin, out).await,
        Some(Command::Quorum) => quorum::show(&admin.describe_quorum().await?, out),
        Some(Command::Operations { topic, group }) => operations(&topic, &group, &admin, out).await,
    }
}

async fn overview(admin: &Admin, out: &mut Output) -> Result<()> {
    let (cluster, features, quorum) =
        tokio::join!(admin.describe_cluster(), admin.describe_features(), admin.describe_quorum());
    let (cluster, mut failures) = (cluster?, Failures::default());
    let controller = match &quorum {
        Ok(quorum) => Some(quorum.leader()),
        Err(error) if error.kind() != ErrorKind::Unsupported => None,
        Err(_) => if_supported(admin.active_controller().await, &mut failures),
    };
    let features = if_supported(features, &mut failures);
    let quorum = if_supported(quorum, &mut failures);

    if out.json {
        let brokers = cluster.brokers().iter().map(
            |it| json!({ "id": it.id(), "host": it.host(), "port": it.port(), "rack": it.rack() }),
        );
        out.json_line(&json!({
            "id": cluster.id(), "controller": controller, "brokers": Value::from_iter(brokers),
            "features": features.map(|it| Value::from_iter(it.all().iter().map(features::to_json))),
            "quorum": quorum.as_ref().map(quorum::to_json),
        }))?;
        return failures.finish();
    }
    out.line(format_args!(
        "cluster {}, controller {}",
        or_dash(cluster.id()),
        or_dash(controller)
    ))?;
    let rows = cluster.brokers().iter();
    let rows = rows.map(|it| [it.id().to_string(), it.to_string(), or_dash(it.rack())]);
    out.table(["BROKER", "ADDRESS", "RACK"], rows)?;
    if let Some(quorum) = quorum {
        out.line("")?;
        quorum::show(&quorum, out)?;
    }
    if let Some(features) = features.filter(|it| !it.all().is_empty()) {
        out.line("")?;
        features::show(&features, out)?;
    }
    failures.finish()
}

/// It is no fault that an older cluster lacks a part.
fn if_supported<T>(result: ottla::Result<T>, failures: &mut Failures) -> Option<T> {
    match result {
        Err(error) if error.kind() == ErrorKind::Unsupported => None,
        result => failures.sift(result),
    }
}

async fn operations(
    topics: &[String],
    groups: &[String],
    admin: &Admin,
    out: &mut Output,
) -> Result<()> {
    let mut answers = Vec::new();
    if topics.is_empty() && groups.is_empty() {
        answers.push((AclResource::cluster(), admin.authorized_cluster_operations().await));
    }
    let (on_topics, on_groups) = tokio::join!(
        admin.authorized_topic_operations(topics),
        admin.authorized_group_operations(groups)
    );
    answers.extend(topics.iter().map(AclResource::topic).zip(on_topics));
    answers.extend(groups.iter().map(AclResource::group).zip(on_groups));

    let (mut failures, mut rows) = (Failures::default(), Vec::new());
    for (resource, answer) in answers {
        let Some(operations) = failures.sift(answer) else { continue };
        let operations = Vec::from_iter(operations.iter().map(ToString::to_string));
        let (kind, name) = (resource.resource_type().to_string(), resource.name());
        if out.json {
            out.json_line(
                &json!({ "resource_type": kind, "name": name, "operations": operations }),
            )?;
        }
        rows.push([kind, name.to_owned(), join(operations, ",")]);
    }
    if !out.json && !rows.is_empty() {
        out.table(["RESOURCE", "NAME", "OPERATIONS"], rows)?;
    }
    failures.finish()
}
