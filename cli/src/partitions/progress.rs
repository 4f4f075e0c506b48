//! `ottla partitions progress`: how much the new replicas have copied.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use ottla::admin::{Admin, PartitionDescription, Reassignment};
use ottla::{ErrorKind, TopicPartition};
use serde_json::{Value, json};

use super::bytes;
use crate::output::{Output, note};
use crate::selection::{self, Selection};
use crate::text::{counted, join, or_dash, parse_interval};

/// Sizes are only for show, so a broker that is down does not hold the others up.
const SIZES_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic, or some of its partitions [default: all]
    #[arg(short, long, value_name = "TOPIC[:0,1,..]")]
    topic: Vec<Selection>,
    /// Show it again and again, until nothing moves
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    pace: Pace,
}

#[derive(Debug, clap::Args)]
pub(super) struct Pace {
    /// The time between looks at the progress
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_interval)]
    pub(super) interval: Duration,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let chosen = match args.topic.is_empty() {
        true => None,
        false => Some(selection::describe(admin, &args.topic).await?.into_keys().collect()),
    };
    loop {
        match Progress::measure(admin, chosen.as_ref()).await {
            Ok(progress) => {
                if !progress.is_done() {
                    let header =
                        ["TOPIC", "PARTITION", "TARGET", "REMOVING", "COPYING-TO", "COPIED", "OF"];
                    out.rows(header, progress.0.iter().map(Moving::row))?;
                }
                if !out.json {
                    out.line(progress.summary())?;
                }
                out.flush()?;
                if !args.watch || progress.is_done() {
                    return Ok(());
                }
            }
            Err(error) if args.watch && error.kind() == ErrorKind::Timeout => {
                note(format_args!("warning: {error}"));
            }
            Err(error) => return Err(error.into()),
        }
        tokio::time::sleep(args.pace.interval).await;
    }
}

pub(super) struct Progress(Vec<Moving>);

struct Moving {
    reassignment: Reassignment,
    /// The new replicas that are not yet in sync.
    copying_to: Vec<i32>,
    /// The bytes that all new replicas have, and those that they need.
    sizes: Option<(u64, u64)>,
}

/// The bytes of each partition, by broker. A broker that did not answer is missing.
type Sizes = BTreeMap<i32, BTreeMap<TopicPartition, u64>>;

impl Progress {
    pub(super) async fn measure(
        admin: &Admin,
        only: Option<&BTreeSet<TopicPartition>>,
    ) -> ottla::Result<Self> {
        let mut all = admin.list_partition_reassignments().await?;
        all.retain(|it| only.is_none_or(|only| only.contains(it.topic_partition())));
        if all.is_empty() {
            return Ok(Self(Vec::new()));
        }
        let admin = admin.within(SIZES_TIMEOUT);
        let names = BTreeSet::from_iter(all.iter().map(|it| it.topic_partition().topic()));
        let (topics, sizes) = tokio::join!(admin.describe_topics(names), sizes(&admin, &all));
        let topics = BTreeMap::from_iter(topics.iter().flatten().map(|it| (it.name(), it)));
        let moving = all.into_iter().map(|reassignment| {
            let at = reassignment.topic_partition();
            let topic = topics.get(at.topic());
            let partition = topic.and_then(|it| it.partitions().get(at.partition() as usize));
            Moving::new(reassignment, partition, &sizes)
        });
        Ok(Self(moving.collect()))
    }

    pub(super) fn is_done(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn summary(&self) -> String {
        if self.is_done() {
            return "no partition is moving".to_owned();
        }
        let moving = counted(self.0.len() as u64, "partition");
        let add = |sum: (u64, u64), it: &Moving| {
            it.sizes.map(|it| (sum.0.saturating_add(it.0), sum.1.saturating_add(it.1)))
        };
        match self.0.iter().try_fold((0, 0), add) {
            Some((copied, total)) => {
                format!("{moving} moving, {} of {} copied", bytes(copied), bytes(total))
            }
            None => format!("{moving} moving; a broker does not say how much is copied"),
        }
    }
}

async fn sizes(admin: &Admin, all: &[Reassignment]) -> Sizes {
    let brokers = BTreeSet::from_iter(all.iter().flat_map(Reassignment::replicas).copied());
    let partitions = all.iter().map(Reassignment::topic_partition);
    let described = admin.describe_log_dirs_for(brokers.clone(), partitions).await;
    let known = brokers.into_iter().zip(described).filter_map(|(id, dirs)| {
        let dirs = dirs.ok()?;
        let logs = dirs.iter().flat_map(|dir| dir.replicas().unwrap_or_default());
        let logs = logs.filter(|log| !log.is_future());
        Some((id, logs.map(|log| (log.topic_partition().clone(), log.bytes())).collect()))
    });
    known.collect()
}

impl Moving {
    fn new(
        reassignment: Reassignment,
        partition: Option<&PartitionDescription>,
        sizes: &Sizes,
    ) -> Self {
        let (at, adding) = (reassignment.topic_partition(), reassignment.adding_replicas());
        let in_sync = partition.map_or(&[][..], |it| it.in_sync_replicas());
        let copying_to = Vec::from_iter(adding.iter().copied().filter(|id| !in_sync.contains(id)));
        let measure = || {
            let whole = *sizes.get(&partition?.leader()?)?.get(at)?;
            let mut copied = 0_u64;
            for id in adding {
                // Replicas are cleaned apart, so one that is in sync can be smaller or larger.
                let has = match in_sync.contains(id) {
                    true => whole,
                    false => sizes.get(id)?.get(at).map_or(0, |&has| has.min(whole)),
                };
                copied = copied.saturating_add(has);
            }
            Some((copied, whole.saturating_mul(adding.len() as u64)))
        };
        Self { sizes: measure(), reassignment, copying_to }
    }

    fn row(&self) -> (Value, [String; 7]) {
        let Self { reassignment: it, copying_to, sizes } = self;
        let (at, (copied, total)) = (it.topic_partition(), sizes.unzip());
        let json = json!({
            "topic": at.topic(), "partition": at.partition(), "replicas": it.replicas(),
            "adding": it.adding_replicas(), "removing": it.removing_replicas(),
            "copying_to": copying_to, "copied_bytes": copied, "total_bytes": total,
        });
        let ids = |ids: &[i32]| or_dash((!ids.is_empty()).then(|| join(ids, ",")));
        let cells = [
            at.topic().into(),
            at.partition().to_string(),
            ids(&it.target_replicas()),
            ids(it.removing_replicas()),
            ids(copying_to),
            or_dash(copied.map(bytes)),
            or_dash(total.map(bytes)),
        ];
        (json, cells)
    }
}
