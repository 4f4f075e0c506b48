//! Judges each group's way through each partition.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Anomaly, Report,
    events::{Action, Events, Partition, Step},
};

pub(super) fn check(events: &Events, logs: &[Vec<i64>], report: &mut Report) {
    for (partition, log) in events.partitions.iter().zip(logs) {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for step in &partition.steps {
            groups.entry(events.consumers[step.consumer].group).or_default().push(step);
        }
        for steps in groups.into_values() {
            let mut reading = Reading {
                events,
                partition,
                log,
                report,
                ownerships: Vec::new(),
                owners: BTreeMap::new(),
                overlaps: BTreeSet::new(),
                reached: 0,
                processed: vec![false; log.len()],
                processed_prefix: 0,
            };
            steps.into_iter().for_each(|step| reading.take(step));
            reading.finish();
        }
    }
}

/// One group's reading of one partition. A position is an index into `log`, so that the gaps left
/// by markers and aborted records do not count.
struct Reading<'a> {
    events: &'a Events,
    partition: &'a Partition,
    log: &'a [i64],
    report: &'a mut Report,
    ownerships: Vec<Ownership>,
    /// Each consumer's ownership that has not ended.
    owners: BTreeMap<usize, usize>,
    /// An ownership that got a record after a later one began, that later one, and whether it had
    /// got a record too.
    overlaps: BTreeSet<(usize, usize, bool)>,
    /// The position after the furthest record that the group was given.
    reached: usize,
    processed: Vec<bool>,
    processed_prefix: usize,
}

struct Ownership {
    consumer: usize,
    /// The position of the record that must come next, once that is known.
    next: Option<usize>,
    has_read: bool,
    lost: bool,
}

impl Reading<'_> {
    fn take(&mut self, &Step { consumer, action, .. }: &Step) {
        match action {
            Action::Assigned => self.own(consumer).next = None,
            Action::Revoked | Action::Lost => {
                if let Some(index) = self.owners.remove(&consumer) {
                    self.ownerships[index].lost = matches!(action, Action::Lost);
                }
            }
            Action::Sought(offset) => {
                let position = self.position(offset);
                self.own(consumer).next = Some(position);
                self.reached = self.reached.max(position);
                self.processed_prefix = self.processed_prefix.max(position);
            }
            Action::Delivered { offset, .. } => self.deliver(consumer, offset),
            Action::Processed(offset) => {
                if let Ok(position) = self.log.binary_search(&offset) {
                    self.processed[position] = true;
                }
            }
            Action::Committed(offset) => {
                while self.processed.get(self.processed_prefix) == Some(&true) {
                    self.processed_prefix += 1;
                }
                if let Some(&due) = self.log.get(self.processed_prefix).filter(|due| **due < offset)
                {
                    let what = format_args!("saw {offset} committed before {due} was processed");
                    self.add(Anomaly::CommittedUnprocessed, consumer, what);
                }
            }
        }
    }

    fn deliver(&mut self, consumer: usize, offset: i64) {
        let position = self.position(offset);
        let reached = self.reached;
        self.reached = reached.max(position + 1);
        if self.events.consumers[consumer].is_member && !self.owners.contains_key(&consumer) {
            return self.add(Anomaly::NotOwned, consumer, format_args!("got offset {offset}"));
        }
        let ownership = self.own(consumer);
        ownership.has_read = true;
        let next = ownership.next.replace(position + 1).unwrap_or(reached.min(position));
        if position > next {
            let due = self.log[next];
            self.add(Anomaly::Skipped, consumer, format_args!("got offset {offset} before {due}"));
        } else if position < next {
            let passed = self.log[next - 1];
            self.add(
                Anomaly::Rewound,
                consumer,
                format_args!("got offset {offset} after {passed}"),
            );
        }
        let index = self.owners[&consumer];
        for (later, ownership) in self.ownerships.iter().enumerate().skip(index + 1) {
            self.overlaps.insert((index, later, ownership.has_read));
        }
    }

    fn finish(mut self) {
        let mut pairs = BTreeMap::new();
        for (earlier, later, both_read) in std::mem::take(&mut self.overlaps) {
            let lost = self.ownerships[earlier].lost || self.ownerships[later].lost;
            if !lost || both_read {
                pairs.insert(
                    (earlier, later),
                    if lost { Anomaly::Zombie } else { Anomaly::TwoOwners },
                );
            }
        }
        let mut remaining: Vec<_> = self.owners.values().copied().collect();
        remaining.sort_unstable();
        pairs.extend(remaining.windows(2).map(|pair| ((pair[0], pair[1]), Anomaly::TwoOwners)));
        for ((earlier, later), anomaly) in pairs {
            let other = &self.events.consumers[self.ownerships[later].consumer].name;
            let what = format_args!("carried on after {other:?} was assigned it");
            self.add(anomaly, self.ownerships[earlier].consumer, what);
        }
        if let (Some(last), Some(&due)) = (self.ownerships.last(), self.log.get(self.reached)) {
            self.add(Anomaly::Unseen, last.consumer, format_args!("never got offset {due}"));
        }
    }

    fn own(&mut self, consumer: usize) -> &mut Ownership {
        let index = *self.owners.entry(consumer).or_insert_with(|| {
            self.ownerships.push(Ownership { consumer, next: None, has_read: false, lost: false });
            self.ownerships.len() - 1
        });
        &mut self.ownerships[index]
    }

    fn position(&self, offset: i64) -> usize {
        self.log.partition_point(|other| *other < offset)
    }

    fn add(&mut self, anomaly: Anomaly, consumer: usize, what: std::fmt::Arguments<'_>) {
        let (name, partition) = (&self.events.consumers[consumer].name, &self.partition.name);
        self.report.add(anomaly, || format!("in {partition}, {name:?} {what}"));
    }
}
