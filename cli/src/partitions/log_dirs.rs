//! `ottla partitions log-dirs`.

use anyhow::Result;
use ottla::admin::{Admin, ReplicaLog};
use serde_json::json;

use super::bytes;
use crate::output::{Failures, Output};
use crate::selection::{self, Selection};
use crate::text::or_dash;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// [default: all that are running]
    #[arg(long, value_name = "1,2,..", value_delimiter = ',')]
    broker: Vec<i32>,
    /// Show each replica of this topic, or of some of its partitions
    #[arg(short, long, value_name = "TOPIC[:0,1,..]")]
    topic: Vec<Selection>,
    /// Show each replica, not only each directory's total
    #[arg(long)]
    replicas: bool,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let mut brokers = args.broker;
    if brokers.is_empty() {
        brokers.extend(admin.describe_cluster().await?.brokers().iter().map(|it| it.id()));
    }
    let described = if args.topic.is_empty() {
        admin.describe_log_dirs(brokers.clone()).await
    } else {
        let chosen = selection::describe(admin, &args.topic).await?;
        admin.describe_log_dirs_for(brokers.clone(), chosen.into_keys()).await
    };
    let (mut failures, mut totals, mut replicas) = (Failures::default(), Vec::new(), Vec::new());
    for (broker, dirs) in brokers.into_iter().zip(described) {
        for dir in failures.sift(dirs).unwrap_or_default() {
            let logs = failures.sift(dir.replicas());
            let sizes = logs.map(|logs| logs.iter().map(ReplicaLog::bytes));
            let (count, size) =
                (logs.map(<[_]>::len), sizes.map(|it| it.fold(0, u64::saturating_add)));
            let json = json!({
                "broker": broker, "path": dir.path(), "online": logs.is_some(), "replicas": count,
                "bytes": size, "usable_bytes": dir.usable_bytes(), "total_bytes": dir.total_bytes(),
            });
            let [size, free, whole] =
                [size, dir.usable_bytes(), dir.total_bytes()].map(|it| or_dash(it.map(bytes)));
            totals.push((
                json,
                [broker.to_string(), dir.path().into(), or_dash(count), size, free, whole],
            ));

            for log in logs.unwrap_or_default() {
                let (topic, index) =
                    (log.topic_partition().topic(), log.topic_partition().partition());
                let json = json!({
                    "broker": broker, "path": dir.path(), "topic": topic, "partition": index,
                    "bytes": log.bytes(), "offset_lag": log.offset_lag(), "future": log.is_future(),
                });
                let path = dir.path().to_owned() + if log.is_future() { " (future)" } else { "" };
                let cells =
                    [broker.to_string(), topic.into(), index.to_string(), bytes(log.bytes()), path];
                replicas.push((json, cells));
            }
        }
    }
    if args.replicas || !args.topic.is_empty() {
        out.rows(["BROKER", "TOPIC", "PARTITION", "SIZE", "PATH"], replicas)?;
    } else {
        out.rows(["BROKER", "PATH", "REPLICAS", "SIZE", "FREE", "VOLUME"], totals)?;
    }
    failures.finish()
}
