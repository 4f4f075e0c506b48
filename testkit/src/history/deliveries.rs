//! Judges what became of each record in each share group.

use std::collections::BTreeMap;

use ottla::share::AcknowledgeType;

use super::{
    Anomaly, Report,
    events::{Action, Events, Fact},
};

pub(super) fn check(events: &Events, logs: &[Vec<i64>], report: &mut Report) {
    for (partition, log) in events.partitions.iter().zip(logs) {
        let mut add = |anomaly, member: usize, what: &str| {
            let name = &events.consumers[member].name;
            report.add(anomaly, || format!("in {}, {name:?} {what}", partition.name));
        };
        let mut groups = BTreeMap::<_, Group>::new();
        for step in &partition.steps {
            let Action::Shared(offset, fact) = step.action else { continue };
            let group = groups.entry(events.consumers[step.consumer].group).or_default();
            if let Some((anomaly, what)) = group.take(step.consumer, offset, fact) {
                let story = group.records[&offset].story(events, fact);
                add(anomaly, step.consumer, &format!("{what} {offset}{story}"));
            }
        }
        let kept_from = partition.deletions.iter().map(|(_, offset)| *offset).max().unwrap_or(0);
        for (first_member, group) in groups {
            for &offset in log.iter().filter(|offset| **offset >= kept_from.max(group.start)) {
                if !group.records.get(&offset).is_some_and(Record::may_be_settled) {
                    let what = format!("is in a group that never settled offset {offset}");
                    add(Anomaly::Unsettled, first_member, &what);
                }
            }
        }
    }
}

/// One group's work on one partition.
#[derive(Default)]
struct Group {
    start: i64,
    records: BTreeMap<i64, Record>,
}

#[derive(Default)]
struct Record {
    /// The highest delivery count that each member has seen.
    counts: BTreeMap<usize, u16>,
    unanswered: Vec<Verdict>,
    confirmed: Vec<Verdict>,
    is_exhausted: bool,
}

/// An acceptance or a rejection, and the delivery that it was for.
#[derive(Clone, Copy)]
struct Verdict {
    member: usize,
    kind: AcknowledgeType,
    count: u16,
}

type Finding = Option<(Anomaly, &'static str)>;

impl Group {
    fn take(&mut self, member: usize, offset: i64, fact: Fact) -> Finding {
        let record = self.records.entry(offset).or_default();
        match fact {
            Fact::Delivered { count, .. } => return record.deliver(member, count),
            Fact::Confirmed(kind) => return record.confirm(member, kind),
            Fact::Said(kind) => record.unanswered.push(record.verdict(member, kind)),
            Fact::Refused(kind) => {
                let oldest = record.unanswered.iter().position(|it| it.is(member, kind));
                if let Some(index) = oldest {
                    record.unanswered.remove(index);
                }
            }
            Fact::Exhausted => record.is_exhausted = true,
            Fact::OwesFrom => self.start = self.start.max(offset),
        }
        None
    }
}

impl Record {
    fn deliver(&mut self, member: usize, count: u16) -> Finding {
        let highest = self.counts.entry(member).or_default();
        *highest = count.max(*highest);
        // Another member may have acquired it earlier, and not know that its lock is gone.
        let is_older = |it: &Verdict| it.member != member && count <= it.count;
        match &self.confirmed[..] {
            [] => None,
            all if all.iter().all(is_older) => {
                Some((Anomaly::Zombie, "had lost its lock when it handed out offset"))
            }
            _ => Some((Anomaly::Redelivered, "got the settled offset")),
        }
    }

    fn confirm(&mut self, member: usize, kind: AcknowledgeType) -> Finding {
        let newest = self.unanswered.iter().rposition(|it| it.is(member, kind));
        let said = newest.map(|index| self.unanswered.remove(index));
        self.confirmed.push(said.unwrap_or(self.verdict(member, kind)));
        let acceptances = self.confirmed.iter().filter(|it| it.kind == AcknowledgeType::Accept);
        if said.is_none() {
            return Some((Anomaly::AcceptedUnprocessed, "settled, unasked, offset"));
        }
        (kind == AcknowledgeType::Accept && acceptances.count() > 1)
            .then_some((Anomaly::AcceptedTwice, "was not the first to accept offset"))
    }

    /// For a delivery that came too late, its count and those that were settled before it.
    fn story(&self, events: &Events, fact: Fact) -> String {
        let Fact::Delivered { count, .. } = fact else { return String::new() };
        let told = |it: &Verdict| format!("{} by {:?}", it.count, events.consumers[it.member].name);
        let settled = Vec::from_iter(self.confirmed.iter().map(told)).join(" and ");
        format!(" in delivery {count}, after the settling of delivery {settled}")
    }

    fn verdict(&self, member: usize, kind: AcknowledgeType) -> Verdict {
        Verdict { member, kind, count: self.counts.get(&member).copied().unwrap_or(0) }
    }

    /// A later delivery shows that a verdict with no answer has not counted.
    fn may_be_settled(&self) -> bool {
        let last = self.counts.values().copied().max().unwrap_or(0);
        self.is_exhausted
            || !self.confirmed.is_empty()
            || self.unanswered.iter().any(|it| it.count == last)
    }
}

impl Verdict {
    fn is(&self, member: usize, kind: AcknowledgeType) -> bool {
        (self.member, self.kind) == (member, kind)
    }
}
