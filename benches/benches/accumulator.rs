//! What a send costs its caller, from the record to its batch: `cargo bench --bench accumulator`.
//!
//! The client's tasks run only between the timed stretches, and the broker discards what it gets.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, Throughput};
use ottla::Record;
use ottla::producer::{Acks, Partitioning, Producer};
use ottla::serialize::{Raw, TypedTopic, U64};
use ottla_benches::payload::LogLines;
use ottla_testkit::{Api, Fault, MockCluster};
use tokio::runtime::{Builder, Runtime};

/// The records of one timed stretch. They fit in the buffer.
const STRETCH: usize = 16_384;

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    one_thread(&mut criterion);
    many_tasks(&mut criterion);
    criterion.final_summary();
}

fn one_thread(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("send");
    group.throughput(Throughput::Elements(STRETCH as u64));
    let (small, large) = (value(100), value(1024));
    let keys = Vec::from_iter((0..STRETCH).map(|index| format!("key-{index:012}")));
    let typed = TypedTopic::new("t", U64, Raw);

    macro_rules! bench {
        ($name:literal, $rig:expr, |$producer:ident, $index:pat_param| $send:expr) => {
            group.bench_function($name, |bencher| {
                let rig = $rig;
                let stretch = |$producer: &Producer| {
                    (0..STRETCH).for_each(|$index| drop(black_box($send.unwrap())));
                };
                bencher.iter_custom(|stretches| rig.time(stretches, stretch));
            });
        };
    }
    let sticky = |partitions| Rig::new(partitions, Partitioning::UniformSticky);
    let keyed = |index: usize| Record::to("t").key(&keys[index]).value(small);
    bench!("100B/keyed", sticky(12), |it, index| it.try_send(keyed(index)));
    bench!("100B/keyed/1000_partitions", sticky(1000), |it, index| it.try_send(keyed(index)));
    bench!("100B/keyed/header", sticky(12), |it, index| it.try_send(keyed(index).header("a", "b")));
    bench!("100B/typed", sticky(12), |it, index| it
        .try_send_typed(typed.record(index as u64, small)));
    bench!("100B/sticky", sticky(12), |it, _| it.try_send(Record::to("t").value(small)));
    let in_turn = || Rig::new(12, Partitioning::RoundRobin);
    bench!("100B/round_robin", in_turn(), |it, _| it.try_send(Record::to("t").value(small)));
    bench!("1KiB/sticky", sticky(12), |it, _| it.try_send(Record::to("t").value(large)));
}

/// Keyless records all meet on the sticky partition's lock. Throughput is that of all tasks.
fn many_tasks(criterion: &mut Criterion) {
    const TASKS: usize = 64;
    let mut group = criterion.benchmark_group(format!("send_keyless_from_{TASKS}_tasks"));
    group.throughput(Throughput::Elements(STRETCH as u64));
    let value = value(100);
    for threads in [1, 2, 8] {
        group.bench_function(format!("{threads}_threads"), |bencher| {
            let rig = Rig::new(12, Partitioning::UniformSticky);
            let workers = Builder::new_multi_thread().worker_threads(threads).build().unwrap();
            let task = |producer: Producer| async move {
                for _ in 0..STRETCH / TASKS {
                    producer.send(Record::to("t").value(value)).await.unwrap();
                }
            };
            let stretch = |producer: &Producer| {
                let tasks = [(); TASKS].map(|()| workers.spawn(task(producer.clone())));
                tasks.into_iter().for_each(|task| workers.block_on(task).unwrap());
            };
            bencher.iter_custom(|stretches| rig.time(stretches, stretch));
        });
    }
}

fn value(len: usize) -> &'static [u8] {
    LogLines::new(1, len).next().unwrap().leak()
}

struct Rig {
    producer: Producer,
    _cluster: MockCluster,
    runtime: Runtime,
}

impl Rig {
    fn new(partitions: i32, partitioning: Partitioning) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (producer, _cluster) = runtime.block_on(async {
            let cluster = MockCluster::builder().topic("t", partitions).in_memory().unwrap();
            cluster.inject(Fault::black_hole().on(Api::Produce));
            let builder = cluster.client().build().await.unwrap().producer();
            let builder = builder.acks(Acks::None).enable_idempotence(false);
            let producer = builder.partitioning(partitioning).build().await.unwrap();
            producer.partition_count("t").await.unwrap();
            (producer, cluster)
        });
        Self { producer, _cluster, runtime }
    }

    fn time(&self, stretches: u64, stretch: impl Fn(&Producer)) -> Duration {
        let once = |_| {
            let start = Instant::now();
            stretch(&self.producer);
            let taken = start.elapsed();
            self.runtime.block_on(self.producer.flush()).unwrap();
            taken
        };
        (0..stretches).map(once).sum()
    }
}
