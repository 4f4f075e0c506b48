//! Turns the workers' lines into a history, and judges the run.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, PipeWriter};
use std::process::ExitCode;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ottla::share::AcknowledgeType;
use ottla_testkit::{Anomaly, ConsumerHistory, History, ProducerHistory, Report, ShareHistory};
use support::secs;

use crate::PATIENCE;
use crate::handlers::HANDLERS;
use crate::outcomes::{Logs, Outcomes};
use crate::sharers::{DELIVERY_LIMIT, SHARERS};
use crate::workers::{NAMES, VICTIM};
use crate::workloads::{GROUPS, PARTITIONS, PLAIN, PRODUCERS, TOPICS};

/// What workers measure, and by how much each may rise beyond a quarter of its early value.
const GAUGES: [(&str, u64); 4] =
    [("KiB of memory", 1_024), ("sockets", 6), ("threads", 2), ("tasks", 8)];
/// Seconds of gauges that it takes to tell a leak from warming up.
const ENOUGH_GAUGES: usize = 600;

pub(crate) struct Journal {
    pub(crate) history: History,
    state: Arc<Mutex<State>>,
    reader: JoinHandle<()>,
}

#[derive(Default)]
struct State {
    history: History,
    producers: BTreeMap<String, ProducerHistory>,
    members: BTreeMap<String, ConsumerHistory>,
    sharers: BTreeMap<String, ShareHistory>,
    /// By group.
    outcomes: BTreeMap<String, Outcomes>,
    /// The acknowledged end of each partition that the handlers read.
    ends: BTreeMap<i32, i64>,
    /// Each workload's last success, and its longest time without one.
    progress: BTreeMap<String, (Instant, Duration)>,
    /// Records of the workers that are never killed, until they have an outcome.
    awaited: BTreeSet<u64>,
    gauges: BTreeMap<String, Vec<[u64; 4]>>,
    tally: BTreeMap<String, u64>,
    finished: usize,
    faults_are_over: bool,
    failures: Vec<String>,
}

impl Journal {
    /// Reads the returned pipe until all its writers are gone.
    pub(crate) fn start() -> (Self, PipeWriter) {
        let (reader, writer) = std::io::pipe().unwrap();
        let state = Arc::new(Mutex::new(State::default()));
        let (history, shared) = (state.lock().unwrap().history.clone(), state.clone());
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(reader).lines() {
                shared.lock().unwrap().take(&line.unwrap());
            }
        });
        (Self { history, state, reader }, writer)
    }

    pub(crate) fn all_are_working(&self, has_sharers: bool) -> bool {
        let workloads =
            GROUPS.len() + PRODUCERS.len() + HANDLERS.len() + 1 + usize::from(has_sharers);
        self.state().progress.len() == NAMES.len() * workloads
    }

    pub(crate) fn all_have_finished(&self) -> bool {
        self.state().finished == NAMES.len() * PRODUCERS.len()
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.report().anomalies().is_empty()
    }

    /// Whether the handlers have finished all that is in `logs`, and nothing is wrong with it.
    pub(crate) fn is_settled(&self, logs: &Logs) -> bool {
        self.state().outcomes.iter().all(|(group, it)| it.judge(group, logs).is_ok())
    }

    /// How many records each group of handlers has yet to commit.
    pub(crate) fn lags(&self) -> String {
        let state = self.state();
        let lags =
            state.outcomes.iter().map(|(group, it)| format!("{group} {}", it.lag(&state.ends)));
        Vec::from_iter(lags).join(", ")
    }

    pub(crate) fn has_failed(&self) -> bool {
        let state = &mut *self.state();
        let stuck = state.progress.iter().find(|(_, (last, _))| last.elapsed() > PATIENCE);
        if let Some((name, _)) = stuck {
            state.fail(format!("{name} has had no success for {PATIENCE:?}"));
        }
        !state.failures.is_empty()
    }

    pub(crate) fn end_of_faults(&self) {
        self.state().faults_are_over = true;
    }

    pub(crate) async fn wait_for(&self, what: &str, holds: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while !holds(self) {
            if start.elapsed() > PATIENCE {
                return self.state().fail(format!("waited {PATIENCE:?} for {what}"));
            }
            tokio::time::sleep(secs(1) + start.elapsed() / 4).await;
        }
    }

    pub(crate) fn verdict(self, logs: &Logs) -> ExitCode {
        self.reader.join().unwrap();
        let state = &mut *self.state.lock().unwrap();
        let report = self.history.check();
        println!("{report}\n{:?}", state.tally);
        if !allowing_zombies(report).anomalies().is_empty() {
            state.fail("the history has anomalies".to_owned());
        }
        for (group, outcomes) in std::mem::take(&mut state.outcomes) {
            match outcomes.judge(&group, logs) {
                Ok([inputs, retries, dead]) => {
                    println!(
                        "{group}: {inputs} inputs, {retries} retried later, {dead} dead letters"
                    );
                    if inputs > 20_000 && dead == 0 {
                        state.fail(format!("{group} has not followed its policy to the end once"));
                    }
                }
                Err(why) => state.fail(format!("in the group {group}, {why}")),
            }
        }
        if let Some(value) = state.awaited.first() {
            state.fail(format!("{} records have no outcome, such as {value}", state.awaited.len()));
        }
        if let Some((name, (_, gap))) = state.progress.iter().max_by_key(|(_, (_, gap))| *gap) {
            println!("The longest time without a success was {gap:.1?}, for {name}");
        }
        state.judge_gauges();
        if state.failures.is_empty() {
            println!("Passed");
            return ExitCode::SUCCESS;
        }
        println!("FAILED: {}", state.failures[0]);
        ExitCode::FAILURE
    }

    fn report(&self) -> Report {
        allowing_zombies(self.history.check())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// A member that is paused with records in its hands reports them after it has been replaced. In
/// a share group, Kafka may then confirm its acceptance too.
fn allowing_zombies(report: Report) -> Report {
    report.allow(Anomaly::Zombie).allow(Anomaly::AcceptedTwice)
}

impl State {
    fn take(&mut self, line: &str) {
        let words = Vec::from_iter(line.split(' '));
        let [name, verb, ref rest @ ..] = words[..] else { panic!("a worker said {line:?}") };
        let (worker, workload) = name.split_once('/').unwrap_or((name, ""));
        match (verb, rest) {
            ("failure", _) => self.fail(line.to_owned()),
            ("error", [kind, ..]) => {
                println!("       {line}");
                *self.tally.entry(format!("{kind} errors")).or_default() += 1;
            }
            ("finished", _) => self.finished += 1,
            ("gauges", _) if self.faults_are_over || worker == VICTIM => {}
            ("gauges", &[a, b, c, d]) => {
                self.gauges.entry(worker.to_owned()).or_default().push([a, b, c, d].map(parse));
            }
            _ if GROUPS.contains(&workload) => self.member_says(name, workload, verb, rest),
            _ if workload == SHARERS => self.sharer_says(name, verb, rest),
            _ if HANDLERS.contains(&workload) => self.handler_says(workload, verb, rest),
            _ => self.producer_says(name, worker != VICTIM, verb, rest),
        }
        if matches!(
            verb,
            "committed" | "aborted" | "unknown" | "not_written" | "lost" | "confirmed" | "refused"
        ) {
            *self.tally.entry(verb.to_owned()).or_default() += 1;
        }
        if matches!(verb, "got" | "handled" | "committed")
            || verb == "written" && workload == PRODUCERS[0]
        {
            let now = Instant::now();
            let (last, gap) = self.progress.entry(name.to_owned()).or_insert((now, Duration::ZERO));
            (*last, *gap) = (now, (now - *last).max(*gap));
        }
    }

    fn producer_says(&mut self, name: &str, is_awaited: bool, verb: &str, rest: &[&str]) {
        let new = || self.history.producer(name);
        let producer = self.producers.entry(name.to_owned()).or_insert_with(new);
        match (verb, rest) {
            ("sent", [value]) => producer.sent(parse(value)),
            ("sent_for", [value, input]) => producer.sent_for(parse(value), parse(input)),
            ("written", [value, topic, partition, offset]) => {
                let offset = Some(parse(offset)).filter(|offset| *offset >= 0);
                producer.written(parse(value), topic, parse(partition), offset);
                if let Some(offset) = offset.filter(|_| *topic == PLAIN) {
                    let end = self.ends.entry(parse(partition)).or_default();
                    *end = (offset + 1).max(*end);
                }
            }
            ("not_written", [value]) => producer.not_written(parse(value)),
            ("unknown", [_]) => {}
            ("begin", []) => producer.begin(),
            ("committing", []) => producer.committing(),
            ("committed", []) => producer.committed(),
            ("aborted", []) => producer.aborted(),
            _ => panic!("{name} said {verb} {rest:?}"),
        }
        match rest.first().filter(|_| is_awaited) {
            Some(value) if verb.starts_with("sent") => self.awaited.insert(parse(value)),
            Some(value) => self.awaited.remove(&parse(value)),
            None => false,
        };
    }

    fn member_says(&mut self, name: &str, group: &str, verb: &str, rest: &[&str]) {
        let new = || self.history.member(group, name);
        let member = self.members.entry(name.to_owned()).or_insert_with(new);
        match (verb, rest) {
            ("got", [value, topic, partition, offset]) => {
                member.delivered(topic, parse(partition), parse(offset), parse(value));
                member.processed(topic, parse(partition), parse(offset));
            }
            ("assigned", [topic, partition]) => member.assigned(topic, parse(partition)),
            ("revoked", [topic, partition]) => member.revoked(topic, parse(partition)),
            ("lost", [topic, partition]) => member.lost(topic, parse(partition)),
            ("offset", [topic, partition, offset]) => {
                member.committed(topic, parse(partition), parse(offset));
            }
            ("stopped", []) => member.stopped(),
            _ => panic!("{name} said {verb} {rest:?}"),
        }
    }

    fn sharer_says(&mut self, name: &str, verb: &str, rest: &[&str]) {
        let member = self.sharers.entry(name.to_owned()).or_insert_with(|| {
            let member = self.history.share_member(SHARERS, name);
            for topic in TOPICS {
                (0..PARTITIONS).for_each(|partition| member.owes_from(topic, partition, 0));
            }
            member
        });
        let kind = match rest.last() {
            Some(&"Reject") => AcknowledgeType::Reject,
            _ => AcknowledgeType::Accept,
        };
        match (verb, rest) {
            ("got", [topic, partition, offset, value, count]) => {
                let (partition, offset, count) = (parse(partition), parse(offset), parse(count));
                member.delivered(topic, partition, offset, parse(value), count);
                if count >= DELIVERY_LIMIT {
                    member.exhausted(topic, partition, offset);
                }
            }
            ("said", [topic, partition, offset, _]) => {
                member.said(topic, parse(partition), parse(offset), kind);
            }
            ("confirmed", [topic, partition, first, end, _]) => {
                member.confirmed(topic, parse(partition), parse(first)..parse(end), kind);
            }
            ("refused", [topic, partition, first, end, _]) => {
                member.refused(topic, parse(partition), parse(first)..parse(end), kind);
            }
            _ => panic!("{name} said {verb} {rest:?}"),
        }
    }

    fn handler_says(&mut self, group: &str, verb: &str, rest: &[&str]) {
        let outcomes = self.outcomes.entry(group.to_owned()).or_default();
        match (verb, rest) {
            ("handled", [value, topic]) => outcomes.handled(parse(value), topic),
            ("offset", [topic, partition, offset]) => {
                outcomes.committed(topic, parse(partition), parse(offset));
            }
            _ => panic!("a member of {group} said {verb} {rest:?}"),
        }
    }

    /// Compares the median of the run's second fifth with that of its last.
    fn judge_gauges(&mut self) {
        for (worker, samples) in std::mem::take(&mut self.gauges) {
            let fifth = samples.len().div_ceil(5);
            for (index, (gauge, slack)) in GAUGES.into_iter().enumerate() {
                let median = |from: usize| {
                    let part = samples.iter().skip(from).take(fifth);
                    let mut part = Vec::from_iter(part.map(|sample| sample[index]));
                    part.sort_unstable();
                    part.get(part.len() / 2).copied().unwrap_or_default()
                };
                let (early, late) = (median(fifth), median(samples.len() - fifth));
                println!("{worker}: {early} {gauge} early, {late} late");
                if samples.len() >= ENOUGH_GAUGES && late > early + early / 4 + slack {
                    self.fail(format!("{worker} went from {early} to {late} {gauge}"));
                }
            }
        }
    }

    fn fail(&mut self, why: String) {
        println!("FAILURE {why}");
        self.failures.push(why);
    }
}

fn parse<T: FromStr>(word: &str) -> T {
    word.parse().unwrap_or_else(|_| panic!("a worker said {word:?} for a number"))
}
