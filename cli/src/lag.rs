//! `ottla lag`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use ottla::ErrorKind;
use ottla::admin::{Admin, GroupLag, GroupMember, GroupType};
use serde_json::{Value, json};

use crate::output::{Failures, Output, note};
use crate::text::{count, counted, date, now_millis, or_dash, parse_interval};

const CLEAR_SCREEN: &[u8] = b"\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// [default: every group]
    groups: Vec<String>,
    /// Measure again and again
    #[arg(short, long)]
    watch: bool,
    /// The time between measurements
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = parse_interval, requires = "watch")]
    interval: Duration,
}

pub(crate) async fn run(args: Args, admin: Admin, out: &mut Output) -> Result<()> {
    crate::unreachable::name_leaderless(&admin, None);
    let mut first = true;
    loop {
        let result = match measure(&args.groups, &admin).await {
            Ok((lags, failures)) => {
                if args.watch && !out.json {
                    out.writer.write_all(if out.is_terminal { CLEAR_SCREEN } else { b"" })?;
                    out.line(date(now_millis()))?;
                }
                if lags.is_empty() && args.groups.is_empty() && !out.json {
                    out.line("no groups")?;
                }
                show(&lags, out)?;
                out.flush()?;
                failures.finish()
            }
            Err(error) => Err(error.into()),
        };
        // A watch that has begun outlasts a broker's restart.
        match result {
            Err(error) if !first => note(format_args!("warning: {error:#}")),
            Ok(()) if args.watch => first = false,
            ended => return ended,
        }
        tokio::time::sleep(args.interval).await;
    }
}

async fn measure(
    named: &[String],
    admin: &Admin,
) -> ottla::Result<(Vec<(String, GroupLag)>, Failures)> {
    let ids = if named.is_empty() { groups_with_offsets(admin).await? } else { named.to_vec() };
    let results = admin.group_lags(&ids).await;
    let (mut lags, mut failures) = (Vec::new(), Failures::default());
    for (id, result) in ids.into_iter().zip(results) {
        let gone = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownGroup);
        if gone && named.is_empty() {
            continue;
        }
        let Some(lag) = failures.sift(result) else { continue };
        for error in lag.partitions().iter().filter_map(|partition| partition.error()) {
            failures.sift::<()>(Err(error.clone()));
        }
        lags.push((id, lag));
    }
    Ok((lags, failures))
}

/// The ids of all groups but Kafka Connect's, which keep no offsets with their coordinator.
pub(crate) async fn groups_with_offsets(admin: &Admin) -> ottla::Result<Vec<String>> {
    let groups = admin.list_groups().await?.into_iter();
    let ours = groups.filter(|it| it.protocol_type() != "connect");
    Ok(ours.map(|group| group.id().to_owned()).collect())
}

fn show(lags: &[(String, GroupLag)], out: &mut Output) -> std::io::Result<()> {
    for (index, (id, lag)) in lags.iter().enumerate() {
        if out.json {
            out.json_line(&to_json(id, lag))?;
            continue;
        }
        if index > 0 {
            out.line("")?;
        }
        let state = or_dash(lag.description().map(|group| group.state()));
        out.line(format_args!("{id} ({state}): {}", summary(lag)))?;
        let rows = lag.partitions().iter().map(|it| {
            [
                it.topic_partition().topic().to_owned(),
                it.topic_partition().partition().to_string(),
                or_dash(it.committed_offset()),
                or_dash(it.end_offset()),
                or_dash(it.lag()),
                or_dash(it.owner().map(|owner| owner.id().to_owned() + &others(it.owners()))),
                or_dash(it.owner().map(|owner| owner.host())),
            ]
        });
        let place = if is_share(lag) { "START" } else { "COMMITTED" };
        out.table(["TOPIC", "PARTITION", place, "END", "LAG", "OWNER", "HOST"], rows)?;
    }
    Ok(())
}

fn is_share(lag: &GroupLag) -> bool {
    lag.description().is_some_and(|group| group.group_type() == GroupType::Share)
}

/// What follows the first owner's name, such as ` +2`.
pub(crate) fn others(owners: &[GroupMember]) -> String {
    if owners.len() > 1 { format!(" +{}", owners.len() - 1) } else { String::new() }
}

fn summary(lag: &GroupLag) -> String {
    if lag.partitions().iter().all(|it| it.committed_offset().is_none() && it.error().is_none()) {
        let kind = if is_share(lag) { "start" } else { "committed" };
        return format!("lag unknown, as the group has no {kind} offsets");
    }
    let figures = format!("total lag {}, maximum {}", count(lag.total()), count(lag.max()));
    match uncounted(lag) {
        0 => figures,
        all if all == lag.partitions().len() && is_share(lag) => {
            "lag unknown, as the broker gives none".to_owned()
        }
        all if all == lag.partitions().len() => "lag unknown, as no log could be read".to_owned(),
        some => format!("{figures}, without {} of unknown lag", counted(some as u64, "partition")),
    }
}

/// How many partitions have no commit, or no known end.
fn uncounted(lag: &GroupLag) -> usize {
    lag.partitions().iter().filter(|it| it.lag().is_none()).count()
}

fn to_json(id: &str, lag: &GroupLag) -> Value {
    let partitions = lag.partitions().iter().map(|it| {
        json!({
            "topic": it.topic_partition().topic(), "partition": it.topic_partition().partition(),
            "committed_offset": it.committed_offset(), "start_offset": it.start_offset(),
            "end_offset": it.end_offset(), "lag": it.lag(), "owner": it.owner().map(owner_json),
            "owners": Value::from_iter(it.owners().iter().map(owner_json)),
        })
    });
    let is_known = uncounted(lag) < lag.partitions().len();
    json!({
        "group": id, "state": lag.description().map(|group| group.state().to_string()),
        "type": lag.description().map(|group| group.group_type().to_string()),
        "total_lag": is_known.then(|| lag.total()), "max_lag": is_known.then(|| lag.max()),
        "uncounted_partitions": uncounted(lag), "partitions": Value::from_iter(partitions),
    })
}

pub(crate) fn owner_json(owner: &GroupMember) -> Value {
    json!({ "member_id": owner.id(), "client_id": owner.client_id(), "host": owner.host() })
}
