//! What the monitor knows of one group in one partition.

use std::time::Duration;

use ottla::admin::{GroupMember, PartitionLag};

use super::clock::{Millis, Now};
use super::config::Thresholds;
use super::known_log::{KnownLog, Next};
use super::status::{Reason, Status};
use super::window::{Sample, Window, distance};

pub(super) struct Partition {
    pub(super) window: Window,
    pub(super) owners: Vec<GroupMember>,
    pub(super) reason: Reason,
    /// The group's members have moved on to other topics. It counts for nothing.
    pub(super) given_up: bool,
    /// Records that retention deleted before they were read.
    pub(super) lost: u64,
    pub(super) time_lag: Option<TimeLag>,
    /// When its offset was first seen where it is.
    moved_at: Millis,
}

/// The age of the oldest unread record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimeLag {
    pub(super) age: Duration,
    /// Otherwise it is a lower bound, from later records or the monitor's own history.
    pub(super) is_measured: bool,
}

impl Default for Partition {
    fn default() -> Self {
        Self {
            window: Window::default(),
            owners: Vec::new(),
            reason: Reason::NoCommit,
            given_up: false,
            lost: 0,
            time_lag: None,
            moved_at: 0,
        }
    }
}

/// The offsets that a consumer has still to cover, if there are any.
pub(super) fn unread_offsets(place: &PartitionLag) -> Option<(i64, i64)> {
    let from = position(place)?.max(place.start_offset()?);
    Some((from, place.end_offset()?)).filter(|(from, end)| from < end)
}

/// The committed offset. A share group's start offset trails, so for it this is where it would be
/// if it had finished its records in order. Its oldest unfinished record is no later than that.
fn position(place: &PartitionLag) -> Option<i64> {
    Some(place.end_offset()?.saturating_sub_unsigned(place.lag()?).max(place.committed_offset()?))
}

impl Partition {
    /// Since when the offset has been where `place` has it, unless it has just moved.
    pub(super) fn standing_since(&self, place: &PartitionLag) -> Option<Millis> {
        let stands = self.window.newest().map(|it| it.committed) == place.committed_offset();
        stands.then_some(self.moved_at)
    }

    pub(super) fn update(
        &mut self,
        place: &PartitionLag,
        log: Option<&KnownLog>,
        thresholds: Thresholds,
        now: Now,
    ) {
        self.owners = place.owners().to_vec();
        (self.time_lag, self.lost) = (None, 0);
        let (Some(committed), Some(start), Some(end), Some(lag)) =
            (place.committed_offset(), place.start_offset(), place.end_offset(), place.lag())
        else {
            if place.error().is_none() {
                self.window = Window::default();
            }
            let quiet = place.committed_offset().map_or(Reason::NoCommit, |_| Reason::NoCount);
            self.reason = place.error().cloned().map_or(quiet, Reason::Unknown);
            return;
        };
        let unread = unread_offsets(place);
        let next = unread.map_or(Next::Nothing, |(from, end)| {
            log.map_or(Next::Unknown(from), |log| log.next(from, end))
        });
        self.moved_at = self.standing_since(place).unwrap_or(now.at);
        // Someone who is no member, such as a consumer with a manual assignment, still reads it.
        self.given_up &= self.window.newest().is_none_or(|last| last.committed == committed);

        let sample = Sample { at: now.at, committed, end, lag };
        let excuse = match next {
            _ if self.given_up => Some(Reason::GivenUp),
            _ if sample.lag == 0 => Some(Reason::CaughtUp),
            Next::Nothing => Some(Reason::OnlyMarkers),
            Next::OpenTransaction(_) => Some(Reason::OpenTransaction),
            _ => (sample.lag <= thresholds.allowed_lag).then_some(Reason::Allowed),
        };
        self.window.push(sample, excuse.is_none(), thresholds.window);
        self.reason =
            excuse.unwrap_or_else(|| self.window.judge(!self.owners.is_empty(), thresholds));
        if self.given_up {
            return;
        }
        let position = position(place).unwrap_or(committed);
        let written_by = log.zip(unread).and_then(|(log, (from, _))| log.written_by(from));
        let mut time_lag = self.measure(next, written_by, now);
        time_lag.is_measured &= position == committed || lag == 0;
        (self.time_lag, self.lost) = (Some(time_lag), distance(position, start));
        if self.reason.status() == Status::Ok {
            if self.lost > 0 {
                self.reason = Reason::Overtaken(self.lost);
            } else if thresholds.max_time_lag.is_some_and(|limit| time_lag.age > limit) {
                let TimeLag { age, is_measured } = time_lag;
                self.reason = Reason::TooOld { age, is_measured };
            }
        }
    }

    /// The newest offsets, unless they are missing or out of date.
    pub(super) fn current(&self) -> Option<Sample> {
        self.window.newest().filter(|_| !matches!(self.reason, Reason::Unknown(_)))
    }

    fn measure(&self, next: Next, written_by: Option<i64>, now: Now) -> TimeLag {
        // A timestamp from the future says nothing about the wait.
        let age =
            |timestamp: i64| (now.wall - timestamp).try_into().ok().map(Duration::from_millis);
        let measured = match next {
            Next::Record(timestamp) => timestamp.and_then(age),
            Next::Nothing | Next::OpenTransaction(_) => Some(Duration::ZERO),
            Next::Unknown(_) => None,
        };
        let bound = || self.window.least_age().max(written_by.and_then(age).unwrap_or_default());
        TimeLag { age: measured.unwrap_or_else(bound), is_measured: measured.is_some() }
    }
}
