//! Where reading starts and ends: the values of `-o`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, ensure};
use ottla::TopicPartition;
use ottla::admin::OffsetSpec;
use ottla::consumer::SeekTo;

use super::logs::{Log, Logs};
use crate::connect::Connected;
use crate::output::note;
use crate::reset::offsets;
use crate::text::parse_time;

#[derive(Clone, Copy, Debug)]
pub(super) enum Bound {
    /// The group's offset, or else where `auto.offset.reset` says.
    Stored,
    Seek(SeekTo),
    /// This many offsets before the end.
    Last(i64),
    /// The first timestamp that is not wanted.
    Until(i64),
}

impl FromStr for Bound {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match (text, text.split_once('@'), text.parse::<i64>()) {
            ("beginning" | "earliest" | "start", ..) => Self::Seek(SeekTo::Beginning),
            ("end" | "latest" | "-0", ..) => Self::Seek(SeekTo::End),
            ("stored", ..) => Self::Stored,
            (_, Some(("s", time)), _) => Self::Seek(SeekTo::Timestamp(parse_time(time)?)),
            (_, Some(("e", time)), _) => Self::Until(parse_time(time)?),
            (.., Ok(offset @ 0..)) => Self::Seek(SeekTo::Offset(offset)),
            (.., Ok(back)) => Self::Last(back.saturating_neg()),
            _ => return Err("expected beginning, end, stored, N, -N, s@TIME or e@TIME".to_owned()),
        })
    }
}

pub(super) struct Range {
    start: Bound,
    pub(super) until: Option<i64>,
    /// The first unwanted offset of each partition that has been assigned.
    limits: BTreeMap<TopicPartition, i64>,
}

impl Range {
    pub(super) fn new(bounds: &[Bound], has_group: bool) -> Result<Self> {
        let (mut start, mut until) = (None, None);
        for &bound in bounds {
            let is_new = match bound {
                Bound::Until(time) => until.replace(time).is_none(),
                other => start.replace(other).is_none(),
            };
            ensure!(is_new, "-o takes one start and one end at most");
        }
        ensure!(has_group || !matches!(start, Some(Bound::Stored)), "-o stored needs -G");
        ensure!(!has_group || until.is_none(), "-o e@TIME does not go with -G");
        Ok(Self { start: start.unwrap_or(Bound::Stored), until, limits: BTreeMap::new() })
    }

    /// Whether the start depends on the logs. It is then taken from them as they were at first, or
    /// a partition that is assigned later would skip what was written meanwhile.
    pub(super) fn needs_logs(&self) -> bool {
        matches!(self.start, Bound::Last(_) | Bound::Seek(SeekTo::Offset(_) | SeekTo::End))
    }

    /// Where to seek in newly assigned partitions. One that comes back goes on from its commit.
    pub(super) async fn enter(
        &mut self,
        assigned: &[TopicPartition],
        logs: &mut Logs,
        connected: &Connected,
    ) -> Result<Vec<(TopicPartition, SeekTo)>> {
        let new =
            Vec::from_iter(assigned.iter().filter(|it| !self.limits.contains_key(it)).cloned());
        let limits = match self.until {
            Some(time) => {
                offsets(&connected.client.admin(), &new, OffsetSpec::Timestamp(time)).await?
            }
            None => vec![i64::MAX; new.len()],
        };
        let mut places = Vec::new();
        for (partition, limit) in new.into_iter().zip(limits) {
            let to = match (self.start, logs.get(&partition)) {
                (Bound::Last(count), Some(log)) => Some((log.end - count).max(log.start).into()),
                (Bound::Seek(SeekTo::End), Some(log)) => Some(log.readable.into()),
                (Bound::Seek(SeekTo::Offset(offset)), Some(log)) => {
                    Some(within(log, offset, &partition, connected)?.into())
                }
                (Bound::Seek(to), _) if !self.needs_logs() => Some(to),
                _ => None,
            };
            places.extend(to.map(|to| (partition.clone(), to)));
            logs.cut(&partition, limit);
            self.limits.insert(partition, limit);
        }
        Ok(places)
    }

    pub(super) fn is_past_the_end(&self, partition: &TopicPartition, offset: i64) -> bool {
        self.until.is_some() && self.limits.get(partition).is_some_and(|&limit| offset >= limit)
    }
}

/// The nearest offset in the log. Left to `auto.offset.reset`, one past the end would read it all.
fn within(log: Log, offset: i64, partition: &TopicPartition, connected: &Connected) -> Result<i64> {
    let nearest = offset.max(log.start).min(log.end);
    if nearest != offset {
        let side = if offset > nearest { "past the end" } else { "before the start" };
        let fault = format!("offset {offset} is {side} of {partition}, which is at {nearest}");
        let may_move = connected.properties.get("auto.offset.reset") != Some("none");
        ensure!(may_move, "{fault}, and auto.offset.reset is none");
        note(format_args!("warning: {fault}; reading from there"));
    }
    Ok(nearest)
}
