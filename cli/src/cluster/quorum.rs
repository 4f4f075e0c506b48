//! `ottla cluster quorum`.

use anyhow::Result;
use ottla::admin::{Quorum, QuorumReplica};
use serde_json::{Value, json};

use crate::output::Output;
use crate::text::{date, join, or_dash, uuid};

pub(super) fn show(quorum: &Quorum, out: &mut Output) -> Result<()> {
    if out.json {
        return Ok(out.json_line(&to_json(quorum))?);
    }
    let (leader, epoch, end) = (quorum.leader(), quorum.leader_epoch(), quorum.high_watermark());
    out.line(format_args!("quorum: leader {leader}, epoch {epoch}, high watermark {end}"))?;
    let role = |voter: &QuorumReplica| if voter.id() == leader { "leader" } else { "follower" };
    let voters = quorum.voters().iter().map(|it| (it, role(it)));
    let rows =
        voters.chain(quorum.observers().iter().map(|it| (it, "observer"))).map(|(it, role)| {
            [
                it.id().to_string(),
                role.to_owned(),
                or_dash(it.log_end_offset()),
                or_dash(it.lag()),
                or_dash(it.last_caught_up_timestamp().map(date)),
                or_dash(Some(join(it.endpoints(), ",")).filter(|it| !it.is_empty())),
            ]
        });
    Ok(out.table(["NODE", "ROLE", "END", "LAG", "LAST CAUGHT UP", "ENDPOINTS"], rows)?)
}

pub(super) fn to_json(quorum: &Quorum) -> Value {
    let replica = |it: &QuorumReplica| {
        json!({
            "id": it.id(), "directory_id": it.directory_id().map(uuid),
            "log_end_offset": it.log_end_offset(), "lag": it.lag(),
            "last_fetch_timestamp": it.last_fetch_timestamp(),
            "last_caught_up_timestamp": it.last_caught_up_timestamp(), "endpoints": it.endpoints(),
        })
    };
    json!({
        "leader": quorum.leader(), "leader_epoch": quorum.leader_epoch(),
        "high_watermark": quorum.high_watermark(),
        "voters": Value::from_iter(quorum.voters().iter().map(replica)),
        "observers": Value::from_iter(quorum.observers().iter().map(replica)),
    })
}
