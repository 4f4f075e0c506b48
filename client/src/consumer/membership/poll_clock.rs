//! The clock of `max.poll.interval.ms`, which takes a stuck application's partitions away.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use tokio::time::Instant;

use super::actions::{Collect, Turn};
use super::member::Member;
use crate::base::ids::TopicPartition;
use crate::consumer::types::Mode;
use crate::fetch::position::Ownership;

/// Acknowledgements take no lock and read no clock, so their progress is sampled.
const SAMPLES_PER_INTERVAL: u32 = 16;

pub(super) struct PollClock {
    /// Time before this was spent outside the group, and held nobody up.
    started: Instant,
    /// The offset that holds each partition back, and when it was first seen to.
    oldest: BTreeMap<Ownership, (TopicPartition, i64, Instant)>,
    next_sample: Instant,
    has_new_sample: bool,
    /// What was unfinished when the interval last passed.
    last_overrun: BTreeMap<TopicPartition, i64>,
    overruns_in_a_row: u32,
}

impl PollClock {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            started: now,
            oldest: BTreeMap::new(),
            next_sample: now,
            has_new_sample: false,
            last_overrun: BTreeMap::new(),
            overruns_in_a_row: 0,
        }
    }

    pub(super) fn restart(&mut self, now: Instant) {
        self.started = now;
    }

    pub(super) fn handle_sample(
        &mut self,
        unfinished: Vec<(Ownership, TopicPartition, i64)>,
        now: Instant,
    ) {
        let oldest = unfinished.into_iter().map(|(id, partition, offset)| {
            let known = self.oldest.get(&id).filter(|(_, old, _)| *old == offset);
            (id, (partition, offset, known.map_or(now, |(.., since)| *since)))
        });
        (self.oldest, self.has_new_sample) = (oldest.collect(), true);
    }

    /// Explains why the member must leave, if it must.
    pub(super) fn check(&mut self, member: &Member, turn: &mut Turn) -> Option<String> {
        let limit = member.settings.max_poll_interval;
        let stuck = self.find_stuck(limit, turn.now);
        if turn.has_reached(self.next_sample) {
            self.next_sample =
                turn.now + (limit / SAMPLES_PER_INTERVAL).max(Duration::from_millis(1));
            turn.push(Collect::Unfinished);
        }
        let (mut text, unfinished) = if member.app.mode == Mode::Poll {
            if let Some((partition, offset)) = stuck {
                tracing::warn!(
                    "commits of {partition} stay at offset {offset}, because a Records from there \
                     is still held"
                );
            }
            // While `poll` waits, the clock can run out no sooner than one interval from now.
            let away_since = member.app.away_since.map_or(turn.now, |it| it.max(self.started));
            if !turn.has_reached(away_since + limit) {
                return None;
            }
            let text = format!(
                "the application did not poll within max.poll.interval.ms ({limit:?}), so it left \
                 the group. Raise that setting, or lower max.poll.records ({})",
                member.settings.max_poll_records
            );
            (text, self.oldest.values().map(|(at, offset, _)| (at.clone(), *offset)).collect())
        } else {
            let (partition, offset) = stuck?;
            let text = format!(
                "the record at offset {offset} of {partition} was not acknowledged within \
                 max.poll.interval.ms ({limit:?}), so it left the group. Acknowledge every record, \
                 give its work a timeout, or raise that setting"
            );
            (text, BTreeMap::from([(partition, offset)]))
        };
        let repeat =
            unfinished.iter().find(|(at, offset)| self.last_overrun.get(at) == Some(offset));
        self.overruns_in_a_row = if repeat.is_some() { self.overruns_in_a_row + 1 } else { 1 };
        if let Some((partition, offset)) = repeat {
            let _ = write!(
                text,
                ". This has happened {} times in a row at offset {offset} of {partition}: the \
                 group is in an endless rebalance",
                self.overruns_in_a_row
            );
        }
        self.last_overrun = unfinished;
        Some(text)
    }

    /// After a sample, a partition whose oldest unfinished offset has stood for `limit`.
    fn find_stuck(&mut self, limit: Duration, now: Instant) -> Option<(TopicPartition, i64)> {
        if !std::mem::take(&mut self.has_new_sample) {
            return None;
        }
        let (partition, offset, since) = self.oldest.values_mut().find(|it| it.2 + limit <= now)?;
        *since = now;
        Some((partition.clone(), *offset))
    }
}
