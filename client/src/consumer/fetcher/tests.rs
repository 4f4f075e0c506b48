//! The machine with real queues, and with the test in the place of the broker and of the clock.

use std::time::Duration;

use ottla_codec::fetch::{FetchResponse, FetchedPartition, FetchedTopic};
use ottla_codec::{Compression, Decompressor, ResponseError};

use super::*;
use crate::base::buffers::BufferPool;
use crate::cluster::Topic;
use crate::consumer::partition_queue::{ChunkSize, Grant, PartitionQueue};
use crate::consumer::types::{Mode, TopicHistory, TopicIds};
use crate::fetch::budget::Budget;
use crate::fetch::position::FetchPosition;
use crate::fetch::testing::wire_batch;

const SECOND: Duration = Duration::from_secs(1);
const CPU_JOBS: usize = 8;
const STREAMS: Readers = Readers::PerPartition { are_all_busy: false };

struct Bench {
    fetcher: Fetcher,
    queues: Vec<PartitionQueue>,
    budget: Budget,
    readers: Readers,
    turn: Turn,
    /// The fetch and the offset lookup that are out.
    fetch: Option<Fetch>,
    lookup: Vec<Ask<Target>>,
    /// If this is set, jobs wait here and do not run.
    jobs: Option<Vec<UnpackJob>>,
}

fn snapshot(topic: Topic) -> Arc<Snapshot> {
    let mut snapshot = Snapshot::of([topic]);
    snapshot.brokers.insert(1, Broker::from_wire(1, "broker", 9092, None).unwrap());
    Arc::new(snapshot)
}

impl Bench {
    /// Each partition is at offset 0.
    fn new(partitions: usize, readers: Readers, change: impl FnOnce(&mut Settings)) -> Self {
        let (settings, now) = (Settings::with(change), Instant::now());
        let topic = Topic::healthy("t", partitions);
        let mode = if readers == STREAMS { Mode::PartitionStreams } else { Mode::Stream };
        let queues = (0..partitions).map(|index| {
            let grant = Grant {
                ownership: Ownership(index as u64),
                partition: ("t", index as i32).into(),
                topic_ids: TopicIds { current: topic.id, former: Uuid::nil() },
                history: TopicHistory::default(),
            };
            PartitionQueue::new(settings.clone(), grant, mode, Position::At(FetchPosition::at(0)))
        });
        let queues = queues.collect();
        let fetcher =
            Fetcher::new(settings, CPU_JOBS, fastrand::Rng::with_seed(1), snapshot(topic), now);
        let (budget, turn) = (Budget::default(), Turn::new(now));
        let mut bench = Self {
            fetcher,
            queues,
            budget,
            readers,
            turn,
            fetch: None,
            lookup: Vec::new(),
            jobs: None,
        };
        bench.wait(Duration::ZERO);
        bench
    }

    /// Takes turns, `time` from now, until nothing more happens.
    fn wait(&mut self, time: Duration) {
        self.turn.restart(self.turn.now + time);
        (0..self.queues.len()).for_each(|index| self.exchange(index, None));
        loop {
            self.carry_out();
            self.turn.restart(self.turn.now);
            self.fetcher.advance(self.budget.usage(), self.readers, &mut self.turn);
            if self.turn.actions.is_empty() && !self.turn.wants_another {
                return;
            }
        }
    }

    fn carry_out(&mut self) {
        while !self.turn.actions.is_empty() {
            match self.turn.actions.remove(0) {
                Action::Update(id, update) => self.exchange(id.0 as usize, Some(update)),
                Action::Fetch(_, fetch) => assert!(self.fetch.replace(fetch).is_none()),
                Action::ListOffsets(_, asks) => self.lookup = asks,
                Action::AskLogEnds(..) => {}
                Action::Unpack(job) if self.jobs.is_some() => {
                    self.jobs.get_or_insert_default().push(job)
                }
                Action::Unpack(mut job) => {
                    job.run(&mut Decompressor::default(), &BufferPool::new(0));
                    self.fetcher.handle_job(job, &mut self.turn);
                }
                _ => {}
            }
        }
    }

    fn exchange(&mut self, index: usize, update: Option<Versioned<Update>>) {
        let queue = &mut self.queues[index];
        update.into_iter().for_each(|update| queue.handle_update(update));
        queue.wakeups();
        let (id, name) = (Ownership(index as u64), ("t", index as i32).into());
        self.fetcher.handle_demand(id, &name, queue.demand(), &mut self.turn);
    }

    /// Answers the fetch that is out, as a broker that keeps no fetch session.
    fn reply(&mut self, partitions: impl IntoIterator<Item = FetchedPartition>) {
        self.fetch.take().expect("no fetch is out");
        let (id, partitions) = (1_u128.to_be_bytes(), partitions.into_iter().collect());
        let topics = vec![FetchedTopic { name: String::new(), id, partitions }];
        let reply = FetchResponse { topics, ..FetchResponse::default() };
        self.fetcher.handle_fetch(1, Ok(reply), &self.budget, &mut self.turn);
        self.wait(Duration::ZERO);
    }

    /// Each partition in the fetch that is out, with its offset, in order.
    fn asked(&self) -> Vec<(i32, i64)> {
        let partitions = self.fetch.iter().flat_map(|fetch| &fetch.request.partitions);
        let mut asked = Vec::from_iter(partitions.map(|(at, it)| (at.partition, it.offset)));
        asked.sort_unstable();
        asked
    }

    /// The offset of the one record that the partition's stream gets.
    fn read(&mut self, index: usize) -> Option<i64> {
        let chunk = self.queues[index].take_chunk(ChunkSize(1), &self.budget, self.turn.now);
        let offset = chunk.unwrap().map(|chunk| chunk.handout.end.offset - 1);
        self.wait(Duration::ZERO);
        offset
    }
}

/// Of a partition whose log ends at 1000.
fn data(index: i32, records: Vec<u8>) -> FetchedPartition {
    let (high_watermark, last_stable_offset, records) = (1000, -1, records.into());
    FetchedPartition { index, high_watermark, last_stable_offset, records, ..Default::default() }
}

fn plain(first: i64, count: usize, len: usize) -> Vec<u8> {
    wire_batch(first, count, len, Compression::None)
}

#[test]
fn one_reply_may_wait_while_the_next_is_out_and_no_more() {
    let readers = Readers::One { is_waiting: false };
    let mut bench = Bench::new(1, readers, |it| it.max_partition_fetch_bytes = 1000);
    bench.reply([data(0, plain(0, 1, 800))]);
    assert_eq!(bench.asked(), [(0, 1)]);
    bench.reply([data(0, plain(1, 1, 800))]);
    assert_eq!(bench.asked(), []);
    assert_eq!((bench.read(0), bench.asked()), (Some(0), vec![(0, 2)]));
}

#[test]
fn a_reply_from_before_a_seek_is_dropped() {
    let mut bench = Bench::new(1, STREAMS, |_| {});
    bench.queues[0].seek(Position::At(FetchPosition::at(50)));
    bench.wait(Duration::ZERO);
    bench.reply([data(0, plain(0, 5, 10))]);
    assert_eq!((bench.read(0), bench.asked()), (None, vec![(0, 50)]));
    assert_eq!((bench.budget.usage().held, bench.queues[0].lag()), (0, Some(950)));
}

#[test]
fn a_passing_fault_is_retried_after_a_backoff_and_holds_up_no_other_partition() {
    let mut bench = Bench::new(2, STREAMS, |_| {});
    let error_code = ResponseError::NotLeaderOrFollower.code();
    bench.reply([FetchedPartition { error_code, ..data(0, Vec::new()) }]);
    assert_eq!(bench.asked(), [(1, 0)]);
    bench.wait(SECOND);
    bench.reply([]);
    assert_eq!(bench.asked(), [(0, 0), (1, 0)]);
}

#[test]
fn a_limit_ends_just_after_the_batch_that_the_last_reply_cut_off() {
    let mut bench = Bench::new(1, STREAMS, |it| it.max_partition_fetch_bytes = 1000);
    let cut = plain(1, 1, 600);
    bench.reply([data(0, [&plain(0, 1, 500)[..], &cut[..100]].concat())]);
    assert_eq!(bench.fetch.unwrap().request.partitions[0].1.max_bytes, cut.len() + 12);
}

#[test]
fn a_snapshot_concerns_only_the_partitions_that_it_changes() {
    let mut bench = Bench::new(1000, STREAMS, |_| {});
    let mut topic = Topic::healthy("t", 1000);
    bench.fetcher.handle_snapshot(snapshot(topic.clone()), &mut bench.turn);
    assert!(!bench.fetcher.has_news());
    topic.partitions[7].leader_epoch = 1;
    bench.fetcher.handle_snapshot(snapshot(topic), &mut bench.turn);
    assert_eq!(bench.fetcher.agenda.to_review, [Ownership(7)]);
}

#[test]
fn memory_that_prefetching_has_filled_still_has_room_for_a_reader_that_waits() {
    let mut bench = Bench::new(3, STREAMS, |it| it.prefetch_bytes = 80_000);
    bench.reply([data(0, plain(0, 1, 58_000))]);
    bench.wait(SECOND);
    assert_eq!(bench.asked(), []);
    assert_eq!((bench.read(2), bench.asked()), (None, vec![(2, 0)]));
    for _ in 0..100 {
        bench.wait(SECOND);
        bench.reply([]);
    }
    assert_eq!(bench.read(0), Some(0), "an idle partition has cost another its records");
}

#[test]
fn an_unread_batch_that_is_over_the_budget_gives_way_to_one_that_is_waited_for() {
    let mut bench = Bench::new(2, STREAMS, |it| it.prefetch_bytes = 1 << 20);
    bench.reply([0, 1].map(|index| data(index, wire_batch(0, 20, 100_000, Compression::Lz4))));
    assert!(bench.budget.usage().held < 1 << 20, "nobody has asked for these yet");
    assert_eq!([0, 0, 1, 1].map(|index| bench.read(index)), [None, Some(0), None, None]);
    // A reader that goes on keeps its records.
    for offset in 1..5 {
        bench.wait(SECOND);
        assert_eq!(bench.read(0), Some(offset));
    }
    (0..3).for_each(|_| bench.wait(SECOND));
    assert_eq!(bench.read(1), Some(0));
    assert!(bench.queues[0].demand().unwrap().is_evicted);
}

#[test]
fn fetches_that_stay_empty_end_partitions_unless_any_is_in_tiered_storage() {
    for (local_starts, is_at_end) in [([0, 0], true), ([500, 0], false)] {
        let mut bench = Bench::new(2, STREAMS, |it| it.stop_at_end = true);
        bench.reply([0, 1].map(|index| data(index, Vec::new())));
        bench.wait(SECOND);
        bench.reply([]);
        for (ask, start) in std::mem::take(&mut bench.lookup).iter().zip(local_starts) {
            assert_eq!(ask.question.about, Target::LocalBeginning);
            bench.fetcher.handle_offset(ask, Ok(start), &mut bench.turn);
        }
        bench.wait(Duration::ZERO);
        bench.reply([]);
        for queue in &bench.queues {
            assert_eq!((queue.is_at_stop(), queue.position().unwrap()), (is_at_end, Some(0)));
        }
    }
}

#[test]
fn a_partition_at_the_end_of_its_log_has_room_for_a_larger_batch_than_its_last() {
    let mut bench = Bench::new(1, STREAMS, |it| it.max_partition_fetch_bytes = 1000);
    bench.reply([data(0, plain(0, 1, 500))]);
    assert_eq!(bench.fetch.unwrap().request.partitions[0].1.max_bytes, 1000);
}

#[test]
fn a_stream_that_was_polled_once_and_left_is_not_fetched_for_again() {
    let mut bench = Bench::new(2, STREAMS, |it| it.prefetch_bytes = 1 << 20);
    assert_eq!(bench.read(0), None);
    bench.reply([0, 1].map(|index| data(index, wire_batch(0, 20, 100_000, Compression::Lz4))));
    assert_eq!(bench.read(1), None);
    (0..3).for_each(|_| bench.wait(SECOND));
    assert_eq!(bench.read(1), Some(0));
    assert!(bench.queues[0].demand().unwrap().is_evicted);
}

#[test]
fn as_many_jobs_run_as_the_client_allows_and_the_budget_has_room_for() {
    for (budget, expected) in [(200 << 20, CPU_JOBS), (20 << 20, 5)] {
        let readers = Readers::One { is_waiting: false };
        let mut bench = Bench::new(40, readers, |it| it.prefetch_bytes = budget);
        bench.jobs = Some(Vec::new());
        // One batch makes a partition's records count as compressed, and the other gives them size.
        let records = [wire_batch(0, 1, 10, Compression::Lz4), plain(1, 1, 70_000)].concat();
        bench.reply((0..40).map(|index| data(index, records.clone())));
        let jobs = bench.jobs.take().unwrap();
        assert!(
            jobs.len().abs_diff(expected) <= usize::from(expected < CPU_JOBS),
            "{}",
            jobs.len()
        );
        let set_aside: usize = jobs.iter().map(|job| job.allowance).sum();
        assert!(bench.budget.usage().held + set_aside <= budget);
    }
}

#[test]
fn memory_that_a_job_fills_is_not_also_counted_as_set_aside() {
    let mut bench =
        Bench::new(1, Readers::One { is_waiting: false }, |it| it.prefetch_bytes = 1 << 20);
    bench.jobs = Some(Vec::new());
    bench.reply([data(0, [wire_batch(0, 1, 10, Compression::Lz4), plain(1, 1, 70_000)].concat())]);
    let allowance = bench.jobs.take().unwrap()[0].allowance;
    let _output = bench.budget.charge(allowance);
    let used = bench.budget.usage().queued + bench.fetcher.counters().reserved;
    assert!(allowance > 0 && used <= 1 << 20, "{allowance} of {used}");
}

#[test]
fn a_small_reply_needs_no_job_and_a_large_one_is_left_to_another_thread() {
    let mut bench = Bench::new(2, STREAMS, |_| {});
    bench.jobs = Some(Vec::new());
    bench.reply([data(0, plain(0, 30, 1000))]);
    bench.reply([data(1, plain(0, 300, 1000))]);
    assert_eq!([0, 1].map(|index| bench.read(index)), [Some(0), None]);
    assert_eq!(Vec::from_iter(bench.jobs.unwrap().iter().map(UnpackJob::is_heavy)), [true]);
}

#[test]
fn small_batches_are_handed_out_together_up_to_one_that_is_corrupt() {
    let mut bench = Bench::new(1, STREAMS, |_| {});
    let mut batches = [0, 2, 4, 6, 8].map(|first| plain(first, 2, 10));
    batches[3][70] ^= 1;
    bench.reply([data(0, batches.concat())]);
    let mut take = || bench.queues[0].take_chunk(ChunkSize(64), &bench.budget, bench.turn.now);
    let chunk = take().unwrap().unwrap();
    assert!(chunk.part.records.iter().map(|record| record.offset).eq(0..6));
    assert_eq!(take().err().unwrap().offset(), Some(6));
}
