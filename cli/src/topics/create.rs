//! `ottla topics create`.

use anyhow::Result;
use ottla::ErrorKind;
use ottla::admin::{Admin, NewTopic};

use super::{Assignment, report};
use crate::configs::pair;
use crate::output::Output;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    #[arg(required = true)]
    topics: Vec<String>,
    /// [default: the broker's]
    #[arg(short, long, value_name = "N")]
    partitions: Option<i32>,
    /// [default: the broker's]
    #[arg(short, long, value_name = "N")]
    replication_factor: Option<i16>,
    /// The brokers of each partition in turn, the preferred leader first
    #[arg(long, value_name = "1:2,2:3,..", conflicts_with_all = ["partitions", "replication_factor"])]
    replica_assignment: Option<Assignment>,
    /// A topic config, such as retention.ms=86400000
    #[arg(short, long, value_name = "KEY=VALUE", value_parser = pair)]
    config: Vec<(String, String)>,
    /// Pass over a topic that exists, whatever its partitions and configs
    #[arg(long)]
    if_not_exists: bool,
    /// Have the controller check the topics, and create nothing
    #[arg(long)]
    validate_only: bool,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let new = args.topics.iter().map(|name| {
        let mut topic = NewTopic::new(name);
        if let Some(count) = args.partitions {
            topic = topic.partitions(count);
        }
        if let Some(copies) = args.replication_factor {
            topic = topic.replication_factor(copies);
        }
        if let Some(Assignment(partitions)) = &args.replica_assignment {
            topic = topic.replica_assignment(partitions.clone());
        }
        args.config.iter().fold(topic, |topic, (key, value)| topic.config(key, value))
    });
    let (done, results) = match args.validate_only {
        true => ("validated", admin.validate_topics(new).await),
        false => ("created", admin.create_topics(new).await),
    };
    report(done, &args.topics, results, args.if_not_exists.then_some(ErrorKind::TopicExists), out)
}
