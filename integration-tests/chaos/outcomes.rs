//! Judges what became of each input of a handler with a retry policy.

use std::collections::{BTreeMap, HashMap};

use support::Sample;

use crate::handlers::{EXACTLY_ONCE, RESULTS, dead_letter_topic, may_fail, retry_topic};
use crate::workloads::{PLAIN, number};

/// What the Java client has read, by topic.
pub(crate) type Logs = BTreeMap<String, Vec<Sample>>;

/// What one group's members have said. Times count their lines.
#[derive(Default)]
pub(crate) struct Outcomes {
    now: usize,
    /// When each value was first handled from the input, if it was.
    handled: HashMap<u64, Option<usize>>,
    /// By partition of the input, when each offset was first seen to be committed.
    commits: BTreeMap<i32, BTreeMap<i64, usize>>,
}

impl Outcomes {
    pub(crate) fn handled(&mut self, value: u64, topic: &str) {
        self.now += 1;
        let first = self.handled.entry(value).or_default();
        *first = first.or((topic == PLAIN).then_some(self.now));
    }

    pub(crate) fn committed(&mut self, topic: &str, partition: i32, offset: i64) {
        self.now += 1;
        if topic == PLAIN {
            self.commits.entry(partition).or_default().entry(offset).or_insert(self.now);
        }
    }

    /// How far the group's commits were last seen to be from `ends`, by partition of the input.
    pub(crate) fn lag(&self, ends: &BTreeMap<i32, i64>) -> i64 {
        ends.iter().map(|(partition, end)| (end - self.last_commit(*partition)).max(0)).sum()
    }

    fn last_commit(&self, partition: i32) -> i64 {
        self.commits.get(&partition).and_then(|it| it.keys().last()).copied().unwrap_or(0)
    }

    /// The number of inputs, copies for retries and dead letters, or the first thing that is wrong.
    pub(crate) fn judge(&self, group: &str, logs: &Logs) -> Result<[usize; 3], String> {
        let log = |topic: &str| logs.get(topic).map_or(&[][..], Vec::as_slice);
        let (retries, dead) = (log(&retry_topic(group)), log(&dead_letter_topic(group)));
        let inputs = HashMap::<_, _>::from_iter(log(PLAIN).iter().map(|it| (value_of(it), it)));
        for copy in retries.iter().chain(dead) {
            check_copy(group, copy, inputs.get(&value_of(copy)).copied())?;
        }
        let [retried, lost, results] = [retries, dead, log(RESULTS)].map(counts);
        let mut latest = HashMap::new();
        for input in log(PLAIN) {
            let value = value_of(input);
            let count = |counts: &HashMap<u64, usize>| counts.get(&value).copied().unwrap_or(0);
            let (copies, ends) = (count(&retried), count(&results) + count(&lost));
            // This tells a lost record from one that the group has not reached.
            let place = || {
                let (partition, offset) = (input.partition, input.offset);
                let commit = self.last_commit(partition);
                format!("it is at {offset} of partition {partition}, with {commit} committed")
            };
            if group == EXACTLY_ONCE && (ends != 1 || copies > 1) {
                let counts = format!("{ends} outcomes, and {copies} copies for retries");
                return Err(format!("{value} has {counts}; {}", place()));
            }
            if !self.handled.contains_key(&value) && count(&lost) == 0 {
                return Err(format!("{value} is neither handled nor a dead letter; {}", place()));
            }
            if copies > 0 {
                continue;
            }
            let Some(&Some(handled)) = self.handled.get(&value) else {
                return Err(format!("{value} has skipped its retry topic"));
            };
            let commits = self.commits.get(&input.partition).into_iter();
            if commits.flat_map(|it| it.range(input.offset + 1..)).any(|(_, at)| *at < handled) {
                return Err(format!("{value} was committed before it was handled"));
            }
            if latest.insert((input.partition, &input.key), handled) > Some(handled) {
                return Err(format!("{value} has overtaken a record of its key"));
            }
        }
        Ok([inputs.len(), retries.len(), dead.len()])
    }
}

fn check_copy(group: &str, copy: &Sample, input: Option<&Sample>) -> Result<(), String> {
    let value = value_of(copy);
    let Some(input) = input.filter(|_| may_fail(value)) else {
        return Err(format!("{value} has a copy, though no such input fails: {copy:?}"));
    };
    let origin = [
        ("topic", PLAIN.as_bytes()),
        ("partition", &input.partition.to_be_bytes()),
        ("offset", &input.offset.to_be_bytes()),
        ("consumer-group", group.as_bytes()),
    ]
    .map(|(name, value)| (format!("kafka_dlt-original-{name}"), Some(value.to_vec())));
    let is_faithful = (&copy.key, &copy.value) == (&input.key, &input.value)
        && copy.headers.starts_with(&input.headers)
        && origin.iter().all(|header| copy.headers.contains(header));
    if is_faithful { Ok(()) } else { Err(format!("{copy:?} is no copy of {input:?}")) }
}

fn value_of(sample: &Sample) -> u64 {
    number(sample.value.as_deref())
}

fn counts(log: &[Sample]) -> HashMap<u64, usize> {
    let mut counts = HashMap::new();
    log.iter().for_each(|sample| *counts.entry(value_of(sample)).or_default() += 1);
    counts
}
