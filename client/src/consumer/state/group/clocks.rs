//! The poll clock, which takes a stuck application's partitions away.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use tokio::time::Instant;

use super::Turn;
use crate::base::ids::TopicPartition;
use crate::consumer::settings::Settings;
use crate::consumer::state::inbox::Mode;
use crate::consumer::state::position::Ownership;

/// Acknowledgements take no lock and read no clock, so their progress is sampled.
const SAMPLES_PER_INTERVAL: u32 = 16;

#[derive(Default)]
pub(super) struct PollClock {
    /// The offset that holds each partition back, and when it was first seen to.
    oldest: BTreeMap<Ownership, (i64, Instant)>,
    next_sample: Option<Instant>,
    /// What was unfinished when the interval last passed.
    last_overrun: BTreeMap<TopicPartition, i64>,
    overruns_in_a_row: u32,
}

impl PollClock {
    /// Explains why the member must leave, if it must.
    pub(super) fn check(&mut self, settings: &Settings, turn: &mut Turn<'_>) -> Option<String> {
        let limit = settings.max_poll_interval;
        let stuck = self.sample(limit, turn);
        let (mut text, unfinished) = if turn.inbox.mode == Mode::Poll {
            if let Some((partition, offset)) = stuck {
                tracing::warn!(
                    "commits of {partition} stay at offset {offset}, because a Records from there \
                     is still held"
                );
            }
            // While `poll` waits, the clock can run out no sooner than one interval from now.
            if !turn.has_reached(turn.inbox.away_since.unwrap_or(turn.now) + limit) {
                return None;
            }
            turn.inbox.dormant = true;
            let text = format!(
                "the application did not poll within max.poll.interval.ms ({limit:?}), so it left \
                 the group. Raise that setting, or lower max.poll.records ({})",
                settings.max_poll_records
            );
            (text, turn.inbox.unfinished().map(|(_, at, offset)| (at.clone(), offset)).collect())
        } else {
            let (partition, offset) = stuck?;
            let text = format!(
                "the record at offset {offset} of {partition} was not acknowledged within \
                 max.poll.interval.ms ({limit:?}), so it left the group. Acknowledge every record, \
                 or raise that setting"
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

    /// Returns a partition whose oldest unfinished offset has stood for `limit`.
    fn sample(&mut self, limit: Duration, turn: &mut Turn<'_>) -> Option<(TopicPartition, i64)> {
        if self.next_sample.is_some_and(|time| !turn.has_reached(time)) {
            return None;
        }
        let (now, mut stuck) = (turn.now, None);
        let oldest = turn.inbox.unfinished().map(|(id, partition, offset)| {
            let known = self.oldest.get(&id).filter(|(old, _)| *old == offset);
            let mut since = known.map_or(now, |(_, since)| *since);
            if since + limit <= now && stuck.is_none() {
                (stuck, since) = (Some((partition.clone(), offset)), now);
            }
            (id, (offset, since))
        });
        self.oldest = oldest.collect();
        let next = now + (limit / SAMPLES_PER_INTERVAL).max(Duration::from_millis(1));
        self.next_sample = Some(next);
        turn.has_reached(next);
        stuck
    }
}
