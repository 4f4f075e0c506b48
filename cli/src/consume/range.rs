//! Where reading starts and ends: the values of `-o`.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Result, ensure};
use ottla::TopicPartition;
use ottla::admin::{Admin, OffsetSpec};
use ottla::consumer::SeekTo;

use crate::reset::offsets;
use crate::text::parse_time;

#[derive(Clone, Copy, Debug)]
pub(super) enum Bound {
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
        let start =
            start.unwrap_or(if has_group { Bound::Stored } else { Bound::Seek(SeekTo::Beginning) });
        ensure!(has_group || !matches!(start, Bound::Stored), "-o stored needs -G");
        ensure!(!has_group || until.is_none(), "-o e@TIME does not go with -G");
        Ok(Self { start, until, limits: BTreeMap::new() })
    }

    /// Where to seek in newly assigned partitions. One that comes back goes on from its commit.
    pub(super) async fn enter(
        &mut self,
        assigned: &[TopicPartition],
        admin: &Admin,
    ) -> Result<Vec<(TopicPartition, SeekTo)>> {
        let new =
            Vec::from_iter(assigned.iter().filter(|it| !self.limits.contains_key(it)).cloned());
        let limits = match self.until {
            Some(time) => offsets(admin, &new, OffsetSpec::Timestamp(time)).await?,
            None => vec![i64::MAX; new.len()],
        };
        self.limits.extend(new.iter().cloned().zip(limits));
        let (offset, from_end) = match self.start {
            Bound::Seek(SeekTo::Offset(offset)) => (offset, false),
            Bound::Last(count) => (-count, true),
            Bound::Seek(to) => return Ok(new.into_iter().map(|it| (it, to)).collect()),
            Bound::Stored | Bound::Until(_) => return Ok(Vec::new()),
        };
        // An offset outside the log would fall back on `auto.offset.reset`.
        let starts = offsets(admin, &new, OffsetSpec::Earliest).await?;
        let ends = offsets(admin, &new, OffsetSpec::Latest).await?;
        let places = starts.into_iter().zip(ends).map(|(start, end)| {
            SeekTo::Offset(if from_end { end + offset } else { offset }.max(start).min(end))
        });
        Ok(new.into_iter().zip(places).collect())
    }

    pub(super) fn is_past_the_end(&self, partition: &TopicPartition, offset: i64) -> bool {
        self.until.is_some() && self.limits.get(partition).is_some_and(|&limit| offset >= limit)
    }
}
