//! Fetching first unread records within a byte rate, first where they decide a status.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ottla::admin::{Admin, GroupLag, LogExcerpt, OffsetSpec};
use ottla::{ErrorKind, TopicPartition};
use tokio::time::Instant;

use super::backlog::{Backlog, backlogs, standing};
use super::budget::{Budget, Priority};
use super::clock::Now;
use super::config::ClusterSettings;
use super::known_log::{KnownLogs, Next};
use super::log::log;
use super::state::Cluster;
use super::window::distance;

/// Each refusal is a line in the broker's log.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(600);
/// Room for a few markers, and how many.
const MARKER_BYTES: usize = 1 << 10;
const FEW_MARKERS: u64 = 8;
/// Room for a batch of the default `batch.size`, and for one of the default `message.max.bytes`.
const SMALL_BATCH_BYTES: usize = 16 << 10;
const LARGE_BATCH_BYTES: usize = 9 << 17;
/// What a reply spends on a partition besides its records.
const OVERHEAD_BYTES: usize = 50;
/// A broker's reply holds no more.
const ROUND_BYTES: usize = 2 << 20;
/// The runs of records to remember for a cluster, at 32 bytes each.
const MAX_RUNS: usize = 200_000;

/// What a probe is to find out, from the most urgent to the least.
#[derive(Clone, Copy, PartialEq)]
enum Question {
    /// Does an offset stand behind markers or an open transaction? Those take few bytes, and one
    /// request asks about many partitions.
    Excused,
    /// Is the large batch at which an offset stands aborted?
    Aborted,
    /// Is an offset that is over `max-time-lag` a readable record?
    TooOld,
    TimeLag,
}

pub(super) struct Prober {
    logs: KnownLogs,
    sizes: BTreeMap<TopicPartition, Sizes>,
    budget: Budget,
    /// Topics that we may not read, and since when.
    refused: BTreeMap<String, Instant>,
    /// The group whose turn it is to have its time lag measured.
    first_group: usize,
}

/// What is known of the sizes of a partition's batches.
#[derive(Default)]
struct Sizes {
    /// The room that the next batch is likely to need.
    batch_bytes: usize,
    /// The last offset whose batch did not fit, and so is no marker.
    too_large_at: Option<i64>,
}

struct Cycle<'a> {
    name: &'a str,
    admin: &'a Admin,
    deadline: Instant,
    probes_left: usize,
    /// Partitions that have answered, and so told of their open transactions.
    answered: BTreeSet<TopicPartition>,
    failed: BTreeSet<(TopicPartition, i64)>,
}

impl Prober {
    pub(super) fn new(settings: &ClusterSettings) -> Self {
        Self {
            logs: KnownLogs::new(),
            sizes: BTreeMap::new(),
            budget: Budget::new(settings.probe_bytes_per_second, settings.interval),
            refused: BTreeMap::new(),
            first_group: 0,
        }
    }

    pub(super) fn logs(&self) -> &KnownLogs {
        &self.logs
    }

    pub(super) async fn probe(
        &mut self,
        cluster: &Cluster,
        admin: &Admin,
        lags: &[(String, ottla::Result<GroupLag>)],
        now: Now,
    ) {
        let settings = &cluster.settings;
        if settings.probes == 0 || settings.probe_bytes_per_second == 0 {
            return;
        }
        self.refused.retain(|_, since| since.elapsed() < PAUSE_AFTER_REFUSAL);
        self.budget.refill(now.at);
        let backlogs = backlogs(cluster, lags, self.first_group, now);
        self.follow(&backlogs);
        let mut cycle = Cycle {
            name: &settings.name,
            admin,
            deadline: Instant::now() + (settings.interval / 2).max(Duration::from_secs(1)),
            probes_left: settings.probes,
            answered: BTreeSet::new(),
            failed: BTreeSet::new(),
        };
        let (standing, all) = (standing(&backlogs), Vec::from_iter(&backlogs));
        self.ask(&mut cycle, Question::Excused, standing.clone()).await;
        self.find_cutoffs(&cycle, &backlogs).await;
        self.ask(&mut cycle, Question::Aborted, standing).await;
        let before = cycle.probes_left;
        self.ask(&mut cycle, Question::TooOld, all.clone()).await;
        self.ask(&mut cycle, Question::TimeLag, all).await;
        self.first_group = self.first_group.wrapping_add(before - cycle.probes_left);
    }

    fn follow(&mut self, backlogs: &[Backlog]) {
        let mut readers = BTreeMap::<_, (Vec<i64>, i64)>::new();
        for backlog in backlogs {
            let (positions, end) = readers.entry(backlog.partition).or_default();
            positions.push(backlog.from);
            *end = backlog.end.max(*end);
        }
        self.logs.retain(|partition, _| readers.contains_key(partition));
        // What lies past the end was in a log that has been made anew.
        self.sizes.retain(|partition, sizes| {
            readers.get(partition).is_some_and(|(_, end)| sizes.too_large_at < Some(*end))
        });
        let depth = (MAX_RUNS / backlogs.len().max(1)).max(2);
        for (partition, (positions, end)) in readers {
            self.logs.entry(partition.clone()).or_default().follow(positions, end, depth);
        }
    }

    /// Fetches in rounds, as what one round finds may spare the next.
    async fn ask(
        &mut self,
        cycle: &mut Cycle<'_>,
        question: Question,
        mut open: Vec<&Backlog<'_>>,
    ) {
        let priority =
            if question == Question::Excused { Priority::Urgent } else { Priority::Spare };
        while Instant::now() < cycle.deadline {
            let (mut room, mut round) =
                (self.budget.left(priority).min(ROUND_BYTES), BTreeMap::new());
            open.retain(|backlog| {
                if room == 0
                    || round.len() == cycle.probes_left
                    || round.contains_key(backlog.partition)
                {
                    return true;
                }
                let Some((offset, bytes)) = self.fetch_for(cycle, question, backlog) else {
                    return false;
                };
                room = room.saturating_sub(bytes);
                round.insert(backlog.partition, (offset, bytes));
                true
            });
            if round.is_empty() {
                return;
            }
            cycle.probes_left -= round.len();
            let reads = Vec::from_iter(round.iter().map(|(at, it)| ((*at).clone(), it.0, it.1)));
            let results = cycle.admin.read_excerpts(reads.clone()).await;
            self.budget.spend(priority, cost(&results));
            for ((partition, offset, bytes), result) in reads.into_iter().zip(results) {
                match result {
                    Ok(excerpt) => {
                        self.learn(&partition, offset, bytes, &excerpt);
                        cycle.answered.insert(partition);
                    }
                    Err(error) => self.fail(cycle, partition, offset, &error),
                }
            }
        }
    }

    /// The offset to fetch from and the bytes to ask for, unless the question needs no fetch.
    fn fetch_for(
        &self,
        cycle: &Cycle,
        question: Question,
        backlog: &Backlog,
    ) -> Option<(i64, usize)> {
        let Backlog { partition, from, end, .. } = *backlog;
        let log = self.logs.get(partition)?;
        let offset = match log.next(from, end) {
            Next::Unknown(offset) => offset,
            Next::OpenTransaction(offset) if !cycle.answered.contains(partition) => offset,
            _ => return None,
        };
        let sizes = self.sizes.get(partition);
        let is_wanted = match question {
            Question::Excused => {
                !log.has_record_from(from) && sizes.and_then(|it| it.too_large_at) < Some(offset)
            }
            Question::Aborted => !log.has_record_from(from),
            Question::TooOld => backlog.too_old_before.is_some_and(|it| log.is_older(offset, it)),
            Question::TimeLag => true,
        };
        let is_barred = self.refused.contains_key(partition.topic())
            || cycle.failed.contains(&(partition.clone(), offset));
        let bytes = match question {
            Question::Excused if distance(from, offset) < FEW_MARKERS => MARKER_BYTES,
            _ => sizes.map_or(0, |it| it.batch_bytes).max(SMALL_BATCH_BYTES),
        };
        (is_wanted && !is_barred).then_some((offset, bytes))
    }

    fn learn(
        &mut self,
        partition: &TopicPartition,
        offset: i64,
        asked: usize,
        excerpt: &LogExcerpt,
    ) {
        let log = self.logs.entry(partition.clone()).or_default();
        let records = excerpt.records().iter().map(|it| (it.offset(), it.timestamp()));
        log.learn(excerpt.offsets(), records);
        log.learn_open_transaction(excerpt.open_transaction());
        let sizes = self.sizes.entry(partition.clone()).or_default();
        if excerpt.batch_bytes() > 0 {
            sizes.batch_bytes = excerpt.batch_bytes() / 8 * 9;
            sizes.too_large_at.take_if(|at| *at < excerpt.offsets().end);
        } else if excerpt.open_transaction().is_none_or(|start| offset < start) {
            sizes.batch_bytes = sizes.batch_bytes.max((asked * 8).min(LARGE_BATCH_BYTES));
            sizes.too_large_at = sizes.too_large_at.max(Some(offset));
        }
    }

    fn fail(
        &mut self,
        cycle: &mut Cycle,
        partition: TopicPartition,
        offset: i64,
        error: &ottla::Error,
    ) {
        if error.kind() == ErrorKind::Authorization
            && self.refused.insert(partition.topic().to_owned(), Instant::now()).is_none()
        {
            log(format_args!("cluster {:?}: time lag is only a lower bound: {error}", cycle.name));
        }
        self.logs.entry(partition.clone()).or_default().learn_open_transaction(None);
        cycle.failed.insert((partition, offset));
    }

    /// Asks where each log passes `max-time-lag`. That judges all groups, and downloads no batch.
    async fn find_cutoffs(&mut self, cycle: &Cycle<'_>, backlogs: &[Backlog<'_>]) {
        let wanted = BTreeSet::from_iter(backlogs.iter().filter_map(|backlog| {
            let (time, log) = (backlog.too_old_before?, self.logs.get(backlog.partition)?);
            let (offset, _) = self.fetch_for(cycle, Question::TimeLag, backlog)?;
            (!log.is_older(offset, time)).then_some((backlog.partition, time - 1))
        }));
        if wanted.is_empty() || Instant::now() >= cycle.deadline {
            return;
        }
        let lookups = wanted.iter().map(|(at, time)| ((*at).clone(), OffsetSpec::Timestamp(*time)));
        let found = cycle.admin.list_offsets(Vec::from_iter(lookups)).await;
        for ((partition, time), found) in wanted.into_iter().zip(found) {
            if let (Some(log), Ok(found)) = (self.logs.get_mut(partition), found) {
                log.learn_cutoff(found.offset(), time);
            }
        }
    }
}

fn cost(results: &[ottla::Result<LogExcerpt>]) -> usize {
    let received: usize = results.iter().flatten().map(LogExcerpt::bytes).sum();
    // What was downloaded in vain is not told, so it counts as one large batch.
    let mut errors = results.iter().filter_map(|result| result.as_ref().err());
    let wasted = errors.any(|it| matches!(it.kind(), ErrorKind::Corrupt | ErrorKind::Timeout));
    received + results.len() * OVERHEAD_BYTES + if wasted { LARGE_BATCH_BYTES } else { 0 }
}
