//! The unread offsets of each group in each partition, and the order in which to probe them.

use std::cmp::Reverse;

use ottla::TopicPartition;
use ottla::admin::GroupLag;

use super::clock::{Millis, Now};
use super::partition::unread_offsets;
use super::state::Cluster;
use super::window::distance;

pub(super) struct Backlog<'a> {
    pub(super) partition: &'a TopicPartition,
    pub(super) from: i64,
    pub(super) end: i64,
    /// Since when the offset has stood, if that is leading to STALL or STOP.
    pub(super) standing_since: Option<Millis>,
    /// A record from before this time is over `max-time-lag`.
    pub(super) too_old_before: Option<i64>,
}

/// The groups take turns, from the one numbered `first` on. Each offers its largest lag first, as
/// its time lag is that of its worst partition.
pub(super) fn backlogs<'a>(
    cluster: &Cluster,
    lags: &'a [(String, ottla::Result<GroupLag>)],
    first: usize,
    now: Now,
) -> Vec<Backlog<'a>> {
    let (state, mut all) = (cluster.state.read(), Vec::new());
    let (late, early) = lags.split_at(first % lags.len().max(1));
    for (id, lag) in early.iter().chain(late) {
        let (group, thresholds) = (state.groups.get(id), cluster.settings.thresholds(id));
        let places = lag.iter().flat_map(GroupLag::partitions);
        let mut own = Vec::from_iter(places.filter_map(|place| {
            let partition = place.topic_partition();
            let known = group.and_then(|group| group.partitions.get(partition));
            let (from, end) =
                unread_offsets(place).filter(|_| known.is_none_or(|it| !it.given_up))?;
            let since = known.map_or(Some(now.at), |it| it.standing_since(place));
            let limit = thresholds.max_time_lag.and_then(|it| i64::try_from(it.as_millis()).ok());
            Some(Backlog {
                partition,
                from,
                end,
                standing_since: since.filter(|_| place.lag() > Some(thresholds.allowed_lag)),
                too_old_before: limit.map(|limit| now.wall - limit).filter(|time| *time > 0),
            })
        }));
        own.sort_by_key(|it| Reverse(distance(it.from, it.end)));
        all.extend(own.into_iter().enumerate());
    }
    all.sort_by_key(|(turn, _)| *turn);
    all.into_iter().map(|(_, backlog)| backlog).collect()
}

/// Those that are nearest to an alarm come first. Among equals it is the smallest lag, which is the
/// likeliest to be only markers, and whose first record is proof for every group behind it.
pub(super) fn standing<'a>(backlogs: &'a [Backlog<'a>]) -> Vec<&'a Backlog<'a>> {
    let mut standing = Vec::from_iter(backlogs.iter().filter(|it| it.standing_since.is_some()));
    standing.sort_by_key(|it| (it.standing_since, distance(it.from, it.end)));
    standing
}
