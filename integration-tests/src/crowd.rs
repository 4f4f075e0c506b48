//! A group under a steady load, whose members may be any client's, judged by the history checker.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use ottla::consumer::{ConsumerBuilder, Event};
use ottla::{Client, ErrorKind, Record, TopicPartition};
use ottla_testkit::{ConsumerHistory, History, Report};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::{eventually, ms};

const OURS: &str = "ottla";

/// What happened to one partition of a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It got the partition.
    Assigned,
    /// It gave the partition up.
    Revoked,
    /// It learnt that the partition was gone, or was killed.
    Lost,
    /// It processed the record with this offset and value.
    Processed(i64, u64),
}

/// The members of one group, and the producer that feeds their topic.
#[derive(Debug)]
pub struct Crowd {
    topic: String,
    partitions: i32,
    history: History,
    journal: Arc<Mutex<Journal>>,
    is_feeding: Arc<AtomicBool>,
    /// How many records were sent. Whoever holds it stops the feeder.
    sent: Arc<tokio::sync::Mutex<usize>>,
    feeder: Option<JoinHandle<usize>>,
}

#[derive(Debug, Default)]
struct Journal {
    members: Vec<MemberState>,
    /// Other processes tell of their steps late, so these are sorted by time at the end.
    steps: Vec<(SystemTime, usize, i32, Step)>,
    values: BTreeSet<u64>,
    /// Closes whose last commit was refused.
    late_losses: usize,
}

#[derive(Debug)]
struct MemberState {
    name: String,
    history: ConsumerHistory,
    /// Its partitions, and whether each has given it a record.
    owned: BTreeMap<i32, bool>,
    is_live: bool,
}

/// Takes down one member's steps.
#[derive(Clone, Debug)]
pub struct Witness(Arc<Mutex<Journal>>, usize);

/// A member of ours, which polls on a task of its own.
#[derive(Debug)]
pub struct Member {
    witness: Witness,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

/// What a crowd came to.
#[derive(Debug)]
pub struct Verdict {
    /// The history checker's findings.
    pub report: Report,
    /// For each time that a record was processed again, the member that had processed it before.
    pub repeated_after: Vec<String>,
    /// How many partitions were lost, and not given up.
    pub losses: usize,
}

impl Crowd {
    /// Starts to write a record to each partition of an empty topic, once every `pause`.
    pub async fn feed(client: &Client, topic: &str, partitions: i32, pause: Duration) -> Self {
        let (history, is_feeding) = (History::new(), Arc::new(AtomicBool::new(true)));
        let producer = client.producer().build().await.unwrap();
        let (log, name, go_on) = (history.producer("feeder"), topic.to_owned(), is_feeding.clone());
        let sent = Arc::new(tokio::sync::Mutex::new(0));
        let counter = sent.clone();
        let feeder = tokio::spawn(async move {
            let mut deliveries = Vec::new();
            while go_on.load(Relaxed) {
                let mut sent = counter.lock().await;
                for partition in 0..partitions {
                    let value = deliveries.len().to_string();
                    log.sent(deliveries.len() as u64);
                    let record = Record::to(&name).partition(partition).value(&value);
                    deliveries.push(producer.send(record).await.unwrap());
                }
                *sent = deliveries.len();
                drop(sent);
                sleep(pause).await;
            }
            let count = deliveries.len();
            for (value, delivery) in (0..).zip(deliveries) {
                let written = delivery.await.unwrap();
                log.written(value, &name, written.partition(), written.offset());
            }
            count
        });
        let (topic, journal) = (topic.to_owned(), Arc::default());
        Self { topic, partitions, history, journal, is_feeding, sent, feeder: Some(feeder) }
    }

    /// The topic.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Adds a member that the caller runs.
    pub fn witness(&self, name: &str) -> Witness {
        let (history, members) = (self.history.member("group", name), &mut self.journal().members);
        let owned = BTreeMap::new();
        members.push(MemberState { name: name.to_owned(), history, owned, is_live: true });
        Witness(self.journal.clone(), members.len() - 1)
    }

    /// Adds a member of ours, with the plainest poll loop. An error from `poll` fails the test.
    pub async fn join(&self, builder: ConsumerBuilder) -> Member {
        let mut consumer = builder.subscribe([&self.topic]).build().await.unwrap();
        let (witness, (stop, mut stopped)) = (self.witness(OURS), oneshot::channel());
        let seen = witness.clone();
        let task = tokio::spawn(async move {
            loop {
                tokio::select! {
                    biased;
                    _ = &mut stopped => break,
                    event = consumer.poll() => seen.note_event(&event.unwrap()),
                }
            }
            // This marks the last records as processed, and the close commits whatever it has not.
            let _ = tokio::time::timeout(ms(0), consumer.commit()).await;
            seen.leave(Step::Revoked);
            match consumer.close().await {
                // It learnt only now that the group had gone on without it.
                Err(error) if error.kind() == ErrorKind::NotAssigned => {
                    seen.0.lock().unwrap().late_losses += 1
                }
                closed => closed.unwrap(),
            }
        });
        Member { witness, stop, task }
    }

    /// Waits until the live members have even shares, and each partition has given its owner a
    /// record.
    pub async fn settle(&self) {
        let is_settled = async || {
            let journal = self.journal();
            let live = Vec::from_iter(journal.members.iter().filter(|it| it.is_live));
            let least = self.partitions as usize / live.len();
            let owned = Vec::from_iter(live.iter().flat_map(|it| &it.owned));
            let flowing = BTreeSet::from_iter(owned.iter().filter(|it| *it.1).map(|it| it.0));
            live.iter().all(|it| (least..=least + 1).contains(&it.owned.len()))
                && [owned.len(), flowing.len()] == [self.partitions as usize; 2]
        };
        let settling = AssertUnwindSafe(eventually("the group settles", is_settled));
        if settling.catch_unwind().await.is_err() {
            let journal = self.journal();
            let members = journal.members.iter().map(|it| (&it.name, it.is_live, &it.owned));
            panic!("the members of {} are at {:?}", self.topic, Vec::from_iter(members));
        }
    }

    /// Runs `step` with the load held back and every record read.
    pub async fn at_rest(&self, step: impl Future<Output = ()>) {
        let sent = self.sent.lock().await;
        eventually("the group catches up", async || self.journal().values.len() == *sent).await;
        step.await;
    }

    /// For each partition of a settled group, a number that stands for its owner.
    pub fn owners(&self) -> Vec<usize> {
        let journal = self.journal();
        let owner = |it| journal.members.iter().position(|member| member.owned.contains_key(&it));
        (0..self.partitions).filter_map(owner).collect()
    }

    /// Ends the load, waits until every record has been processed, and judges the run.
    pub async fn finish(&mut self) -> Verdict {
        self.is_feeding.store(false, Relaxed);
        let count = self.feeder.take().unwrap().await.unwrap();
        eventually("every record is read", async || self.journal().values.len() == count).await;
        let Journal { members, steps, late_losses, .. } = &mut *self.journal();
        steps.sort_by_key(|(time, ..)| *time);
        let (mut last_reader, mut repeated_after) = (BTreeMap::new(), Vec::new());
        for &(_, member, partition, step) in &*steps {
            let MemberState { history, name, .. } = &members[member];
            match step {
                Step::Assigned => history.assigned(&self.topic, partition),
                Step::Revoked => history.revoked(&self.topic, partition),
                Step::Lost => history.lost(&self.topic, partition),
                Step::Processed(offset, value) => {
                    history.delivered(&self.topic, partition, offset, value);
                    repeated_after.extend(last_reader.insert(value, name).cloned());
                }
            }
        }
        let losses = *late_losses + steps.iter().filter(|(.., step)| *step == Step::Lost).count();
        let report = self.history.check();
        println!("{report}; {} repeats, {losses} lost partitions", repeated_after.len());
        Verdict { report, repeated_after, losses }
    }

    fn journal(&self) -> MutexGuard<'_, Journal> {
        self.journal.lock().unwrap()
    }
}

impl Verdict {
    /// Panics unless every record was processed once, and every partition handed over in order.
    #[track_caller]
    pub fn assert_exact(&self) {
        self.report.assert_clean();
        assert_eq!((self.repeated_after.len(), self.losses), (0, 0), "repeats and losses");
    }

    /// The same, but another client may fail to commit what it has processed.
    #[track_caller]
    pub fn assert_ours_exact(&self) {
        self.report.assert_clean();
        let repeats = self.repeated_after.iter().filter(|name| *name == OURS).count();
        assert_eq!((repeats, self.losses), (0, 0), "repeats and losses");
    }
}

impl Witness {
    /// Takes down a step that happened at `time`.
    pub fn note(&self, time: SystemTime, partition: i32, step: Step) {
        let Journal { members, steps, values, .. } = &mut *self.0.lock().unwrap();
        let owned = &mut members[self.1].owned;
        match step {
            Step::Assigned => _ = owned.insert(partition, false),
            Step::Revoked | Step::Lost => _ = owned.remove(&partition),
            Step::Processed(_, value) => {
                owned.entry(partition).and_modify(|has_read| *has_read = true);
                values.insert(value);
            }
        }
        steps.push((time, self.1, partition, step));
    }

    /// The member is gone, and `how` is what became of the partitions that it still had.
    pub fn leave(&self, how: Step) {
        let owned = {
            let member = &mut self.0.lock().unwrap().members[self.1];
            member.is_live = false;
            member.owned.clone()
        };
        owned.into_keys().for_each(|partition| self.note(SystemTime::now(), partition, how));
    }

    fn note_event(&self, event: &Event) {
        let now = SystemTime::now();
        let note_all = |partitions: &[TopicPartition], step| {
            partitions.iter().for_each(|it| self.note(now, it.partition(), step));
        };
        match event {
            Event::Assigned(it) => note_all(it.partitions(), Step::Assigned),
            Event::Revoking(it) => note_all(it.partitions(), Step::Revoked),
            Event::Lost(it) => {
                println!("{it}");
                note_all(it.partitions(), Step::Lost);
            }
            Event::Records(records) => records.iter().for_each(|it| {
                let value = str::from_utf8(it.value().unwrap()).unwrap().parse().unwrap();
                self.note(now, it.partition(), Step::Processed(it.offset(), value));
            }),
            _ => {}
        }
    }
}

impl Member {
    /// Commits and closes.
    pub async fn leave(self) {
        drop(self.stop);
        self.task.await.unwrap();
    }

    /// Ends the poll loop. `cut_off` must stop the client, so that the group hears no more of it.
    pub async fn kill(self, cut_off: impl FnOnce()) {
        self.task.abort();
        cut_off();
        let _ = self.task.await;
        self.witness.leave(Step::Lost);
    }
}
