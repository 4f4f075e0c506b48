//! `ottla partitions reassign` and `cancel`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use ottla::admin::Admin;
use tokio::time::sleep;

use super::Move;
use super::plan_file::{self, Targets};
use super::progress::{Pace, Progress};
use super::throttle::{self, Throttle};
use crate::execute::Execute;
use crate::output::{Failures, Output, note};
use crate::selection::{self, Partitions, Selection};
use crate::stop::Stop;
use crate::text::{counted, join};

const STILL_THROTTLED: &str =
    "`ottla partitions unthrottle` removes the throttle once nothing moves";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A topic, or some of its partitions
    #[arg(
        short,
        long,
        value_name = "TOPIC[:0,1,..]",
        required_unless_present = "file",
        requires = "replicas"
    )]
    topic: Vec<Selection>,
    /// The brokers that each of them is to have, the preferred leader first
    #[arg(short, long, value_name = "1,2,..", value_delimiter = ',', requires = "topic")]
    replicas: Vec<i32>,
    /// A plan in the JSON of kafka-reassign-partitions.sh
    #[arg(long, alias = "reassignment-json-file", conflicts_with_all = ["topic", "replicas"])]
    file: Option<PathBuf>,
    /// The most bytes a second that a broker sends or takes for these moves, such as 50M
    #[arg(long, value_name = "RATE", value_parser = throttle::parse_rate)]
    throttle: Option<i64>,
    /// End once the moves have started
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    execute: Execute,
}

#[derive(Debug, clap::Args)]
pub(crate) struct CancelArgs {
    /// A topic, or some of its partitions [default: all that are moving]
    #[arg(short, long, value_name = "TOPIC[:0,1,..]")]
    topic: Vec<Selection>,
    #[command(flatten)]
    execute: Execute,
}

pub(super) async fn run(args: Args, admin: &Admin, out: &mut Output) -> Result<()> {
    let targets = match &args.file {
        Some(path) => plan_file::read(path)?,
        None => {
            let chosen = selection::describe(admin, &args.topic).await?.into_keys();
            chosen.map(|at| (at, args.replicas.clone())).collect()
        }
    };
    let mut moves = plan(admin, targets).await?;
    if moves.is_empty() {
        note("Every partition has those replicas already.");
        return Ok(());
    }
    let (mut failures, execute) = (Failures::default(), args.execute);
    let throttle = match args.throttle {
        Some(rate) => Some(Throttle::plan(admin, &moves, rate).await?),
        None => None,
    };
    if !execute.is_given() {
        out.rows(Move::HEADER, moves.iter().map(|it| it.row(execute)))?;
        return execute.finish(failures, out);
    }

    let mut stop = Stop::on_signal()?;
    if let Some(throttle) = &throttle {
        throttle.set(admin).await?;
    }
    if stop.is_asked() {
        if let Some(throttle) = throttle {
            throttle.lift(admin).await?;
        }
        bail!("interrupted before any replica began to move");
    }
    let targets = moves.iter().map(|it| (&it.at, it.to.clone()));
    let results = admin.alter_partition_reassignments(targets).await;
    moves = failures.keep(moves, results);
    // A reader that has gone is no reason to leave the throttle on.
    let shown = out.rows(Move::HEADER, moves.iter().map(|it| it.row(execute))).and(out.flush());

    let mut ended = Ok(moves.is_empty());
    if !args.no_wait && !moves.is_empty() {
        tokio::select! {
            followed = follow(admin, &moves, args.pace.interval) => ended = followed.map(|()| true),
            () = stop.asked() => {}
        }
    }
    if !ended.as_ref().is_ok_and(|&ended| ended) {
        note("The replicas go on moving. `ottla partitions progress` shows how far they are.");
        if throttle.is_some() {
            note(format_args!("warning: {STILL_THROTTLED}"));
        }
        ended?;
        failures.finish()?;
        ensure!(!stop.is_asked(), "interrupted before the replicas had moved");
        return Ok(shown?);
    }
    if let Some(throttle) = throttle {
        // The rates belong to the brokers, so other reassignments may count on them.
        match admin.list_partition_reassignments().await?.is_empty() {
            true => throttle.lift(admin).await?,
            false => note(format_args!("warning: other partitions are moving; {STILL_THROTTLED}")),
        }
    }
    failures.finish()?;
    verify(admin, &moves).await?;
    note(format_args!("{} moved.", counted(moves.len() as u64, "partition")));
    Ok(shown?)
}

/// Leaves out the partitions that are in place.
async fn plan(admin: &Admin, targets: Targets) -> Result<Vec<Move>> {
    let current = describe(admin, targets.keys()).await?;
    let moving = admin.list_partition_reassignments().await?;
    let moving = BTreeMap::from_iter(moving.iter().map(|it| (it.topic_partition(), it)));
    let cluster = admin.describe_cluster().await?;
    let running = BTreeSet::from_iter(cluster.brokers().iter().map(|it| it.id()));
    let mut moves = Vec::new();
    for (at, to) in targets {
        let is_sound = !to.is_empty() && BTreeSet::from_iter(&to).len() == to.len();
        ensure!(is_sound, "{at} needs one or more replicas, each on a broker of its own");
        let from = match moving.get(&at) {
            Some(under_way) => under_way.original_replicas(),
            None if current[&at].replicas() == to => continue,
            None => current[&at].replicas().to_vec(),
        };
        ensure!(
            moving.get(&at).is_none_or(|it| it.target_replicas() == to),
            "{at} is moving elsewhere; stop that first with `ottla partitions cancel`"
        );
        // The controller starts such a move, and then refuses to cancel it.
        ensure!(
            current[&at].leader().is_some(),
            "{at} has no leader to copy from; bring one of its brokers back first"
        );
        let planned = Move { at, from, to };
        // The controller takes a broker that is down, and the move then never ends.
        if let Some(id) = planned.adding().find(|id| !running.contains(id)) {
            bail!(
                "{} cannot move to broker {id}: only {} are running",
                planned.at,
                join(running, ", ")
            );
        }
        moves.push(planned);
    }
    let shrinking = moves.iter().filter(|it| it.to.len() < it.from.len()).count() as u64;
    if shrinking > 0 {
        note(format_args!("warning: {} will have fewer replicas", counted(shrinking, "partition")));
    }
    Ok(moves)
}

async fn describe(
    admin: &Admin,
    partitions: impl Iterator<Item = &ottla::TopicPartition>,
) -> Result<Partitions> {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|a, b| a.topic() == b.topic());
    let chosen = topics.map(|same| {
        Selection::new(same[0].topic(), same.iter().map(|it| it.partition()).collect())
    });
    selection::describe(admin, &Vec::from_iter(chosen)).await
}

/// Reports on standard error until none of `moves` is under way.
async fn follow(admin: &Admin, moves: &[Move], interval: Duration) -> Result<()> {
    let ours = BTreeSet::from_iter(moves.iter().map(|it| it.at.clone()));
    let mut last = String::new();
    loop {
        match Progress::measure(admin, Some(&ours)).await {
            Ok(progress) if progress.is_done() => return Ok(()),
            Ok(progress) if progress.summary() == last => {}
            Ok(progress) => {
                last = progress.summary();
                note(&last);
            }
            // Moves take hours, and a controller may restart meanwhile.
            Err(error) if error.kind() == ottla::ErrorKind::Timeout => {
                note(format_args!("warning: {error}"));
            }
            Err(error) => bail!(error),
        }
        sleep(interval).await;
    }
}

/// A reassignment that someone has cancelled or replaced ends just as one that is complete.
async fn verify(admin: &Admin, moves: &[Move]) -> Result<()> {
    // The broker that we ask hears of the end a little after the controller.
    let mut pauses = (0..6).map(|step| Duration::from_millis(100 << step));
    loop {
        let current = describe(admin, moves.iter().map(|it| &it.at)).await?;
        let astray = moves.iter().find(|it| current[&it.at].replicas() != it.to);
        let Some(Move { at, to, .. }) = astray else { return Ok(()) };
        let Some(pause) = pauses.next() else {
            let (now, to) = (join(current[at].replicas(), ","), join(to, ","));
            bail!("{at} is on {now}, not on {to}: its reassignment was cancelled or replaced");
        };
        sleep(pause).await;
    }
}

pub(super) async fn cancel(args: CancelArgs, admin: &Admin, out: &mut Output) -> Result<()> {
    let mut moving = admin.list_partition_reassignments().await?;
    if !args.topic.is_empty() {
        let chosen = selection::describe(admin, &args.topic).await?;
        moving.retain(|it| chosen.contains_key(it.topic_partition()));
    }
    if moving.is_empty() {
        note("There is no reassignment to cancel.");
        return Ok(());
    }
    let mut moves = Vec::from_iter(moving.iter().map(|it| Move {
        at: it.topic_partition().clone(),
        from: it.replicas().to_vec(),
        to: it.original_replicas(),
    }));
    let mut failures = Failures::default();
    if args.execute.is_given() {
        let results = admin.cancel_partition_reassignments(moves.iter().map(|it| &it.at)).await;
        moves = failures.keep(moves, results);
    }
    out.rows(Move::HEADER, moves.iter().map(|it| it.row(args.execute)))?;
    out.flush()?;
    if args.execute.is_given() && throttle::is_on(admin, &moves).await {
        note(format_args!("warning: {STILL_THROTTLED}"));
    }
    args.execute.finish(failures, out)
}
