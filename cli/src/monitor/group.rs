//! What the monitor knows of one group, and how its partitions add up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ottla::TopicPartition;
use ottla::admin::{GroupDescription, GroupLag, GroupState};

use super::clock::{Millis, Now};
use super::config::Thresholds;
use super::known_log::KnownLogs;
use super::partition::{Partition, TimeLag};
use super::status::{Reason, Status};
use super::window::Rates;
use crate::text::counted;

/// The chart covers this many polls.
const CHART_POINTS: usize = 120;

pub(super) struct Group {
    pub(super) thresholds: Thresholds,
    pub(super) description: Option<GroupDescription>,
    pub(super) partitions: BTreeMap<TopicPartition, Partition>,
    /// The total lag over time.
    pub(super) chart: VecDeque<(Millis, u64)>,
    pub(super) summary: Summary,
}

/// A figure is `None` while it is not known.
#[derive(Clone, Debug)]
pub(super) struct Summary {
    pub(super) status: Status,
    pub(super) reason: String,
    pub(super) lag: Option<u64>,
    pub(super) time_lag: Option<TimeLag>,
    pub(super) rates: Option<Rates>,
    pub(super) lost: u64,
    /// Whether it is of the latest poll.
    is_fresh: bool,
}

impl Summary {
    fn unknown(reason: String) -> Self {
        Self {
            status: Status::Unknown,
            reason,
            lag: None,
            time_lag: None,
            rates: None,
            lost: 0,
            is_fresh: false,
        }
    }

    pub(super) fn catch_up_seconds(&self) -> Option<f64> {
        let readable = self.time_lag.is_none_or(|it| !it.is_measured || !it.age.is_zero());
        self.rates?.catch_up_seconds(if readable { self.lag? } else { 0 })
    }
}

impl Group {
    pub(super) fn new(thresholds: Thresholds) -> Self {
        Self {
            thresholds,
            description: None,
            partitions: BTreeMap::new(),
            chart: VecDeque::new(),
            summary: Summary::unknown(String::new()),
        }
    }

    pub(super) fn update(&mut self, lag: &GroupLag, logs: &KnownLogs, now: Now) {
        self.description = lag.description().cloned();
        let wanted = lag.description().and_then(topics_in_use);
        let places = lag.partitions();
        self.partitions
            .retain(|id, _| places.binary_search_by(|it| it.topic_partition().cmp(id)).is_ok());
        for place in places {
            let id = place.topic_partition();
            let partition = self.partitions.entry(id.clone()).or_default();
            if let Some(wanted) = &wanted {
                partition.given_up = !wanted.contains(id.topic());
            }
            partition.update(place, logs.get(id), self.thresholds, now);
        }
        self.summary = self.sum_up();
        if let Some(lag) = self.summary.lag {
            if self.chart.len() == CHART_POINTS {
                self.chart.pop_front();
            }
            self.chart.push_back((now.at, lag));
        }
    }

    /// Its history stays, but nothing is claimed about the present.
    pub(super) fn fail(&mut self, reason: String) {
        self.summary = Summary::unknown(reason);
    }

    /// Whether the partitions are as of the latest poll.
    pub(super) fn is_fresh(&self) -> bool {
        self.summary.is_fresh
    }

    pub(super) fn status_of(&self, partition: &Partition) -> Status {
        if self.is_fresh() { partition.reason.status() } else { Status::Unknown }
    }

    pub(super) fn members(&self) -> usize {
        self.description.as_ref().map_or(0, |it| it.members().len())
    }

    /// The partitions that count towards the group's figures.
    pub(super) fn counted(&self) -> impl Iterator<Item = (&TopicPartition, &Partition)> {
        self.partitions.iter().filter(|(_, partition)| !partition.given_up)
    }

    fn sum_up(&self) -> Summary {
        let all = || self.counted().map(|(_, partition)| partition);
        let lag = |it: &Partition| it.current().map_or(0, |sample| sample.lag);
        let worst = self.counted().max_by_key(|(_, it)| (it.reason.status(), lag(it)));
        let (status, reason) = match worst {
            None => (Status::Ok, "it reads nothing".to_owned()),
            Some((_, it)) if it.reason.status() == Status::Ok => {
                (Status::Ok, it.reason.to_string())
            }
            Some((id, it)) => {
                let status = it.reason.status();
                let mut reason = match &it.reason {
                    Reason::Unknown(error) => error.to_string(),
                    other => format!("{id} is {}: {other}", status.name()),
                };
                let others = all().filter(|it| it.reason.status() != Status::Ok).count() as u64 - 1;
                if others > 0 {
                    reason += &format!(" (and {})", counted(others, "more partition"));
                }
                (status.min(Status::Err), reason)
            }
        };
        let rates = all().filter_map(|it| it.window.rates()).reduce(|a, b| Rates {
            produce: a.produce + b.produce,
            consume: a.consume + b.consume,
        });
        let time_lag = all().filter_map(|it| it.time_lag).reduce(|a, b| TimeLag {
            age: a.age.max(b.age),
            is_measured: a.is_measured && b.is_measured,
        });
        let is_known = self.partitions.values().any(|it| it.current().is_some());
        Summary {
            is_fresh: true,
            status,
            reason,
            lag: is_known.then(|| all().map(lag).fold(0, u64::saturating_add)),
            time_lag,
            rates,
            lost: all().map(|it| it.lost).fold(0, u64::saturating_add),
        }
    }
}

/// The topics that the members want, if they can be told: a group that is empty or rebalancing
/// keeps its last verdicts.
fn topics_in_use(group: &GroupDescription) -> Option<BTreeSet<&str>> {
    let mut topics = BTreeSet::new();
    for member in group.members() {
        topics.extend(member.topics().iter().map(String::as_str));
        topics.extend(member.assignment().iter().map(TopicPartition::topic));
    }
    (group.state() == GroupState::Stable && !topics.is_empty()).then_some(topics)
}
