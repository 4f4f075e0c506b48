//! Many threads at once on the structures that tasks share. These run on the real clock, and the
//! scheduler picks the interleavings. A lost wake-up shows as a thread that never ends.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt};
use ottla::consumer::{Consumer, ConsumerHandle, ConsumerRecord, Event, OffsetReset};
use ottla::producer::{Compression, Delivery, Producer, RecordMetadata};
use ottla::{Client, ErrorKind, Record};
use ottla_codec::ResponseError;
use ottla_testkit::{Api, Fault, History, MockCluster, ProducerHistory};
use support::consuming::Protocol;
use support::{mock, ms, refuse, secs};
use tokio::runtime::Handle;

const THREADS: u64 = 6;
const SCALE: u64 = if cfg!(feature = "long") { 40 } else { 1 };
const PARTITIONS: i32 = 3;

/// Runs `work` on [`THREADS`] threads of the system, each with its own number and generator.
async fn on_threads<F>(work: impl Fn(u64, fastrand::Rng) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let threads = (0..THREADS).map(|number| {
        let work = work(number, fastrand::Rng::with_seed(number));
        let (done, ended) = tokio::sync::oneshot::channel();
        let runtime = Handle::current();
        std::thread::spawn(move || {
            runtime.block_on(work);
            let _ = done.send(());
        });
        ended
    });
    let ended = tokio::time::timeout(secs(120 * SCALE), join_all(threads)).await;
    ended.expect("a thread hangs").into_iter().for_each(|it| it.expect("a thread panicked"));
}

/// A value that starts with its number, and is sometimes longer than a whole batch.
fn payload(value: u64, random: &mut fastrand::Rng) -> Vec<u8> {
    let mut bytes = value.to_be_bytes().to_vec();
    bytes.resize(8 + if random.u8(..50) == 0 { 3_000 } else { random.usize(..100) }, value as u8);
    bytes
}

fn number(payload: Option<&[u8]>) -> u64 {
    let (number, filler) = payload.unwrap().split_first_chunk().unwrap();
    assert!(filler.iter().all(|byte| *byte == number[7]), "two records are mixed");
    u64::from_be_bytes(*number)
}

fn note(log: &ProducerHistory, value: u64, result: ottla::Result<RecordMetadata>) {
    match result {
        Ok(at) => log.written(value, "t", at.partition(), at.offset()),
        Err(error) if error.may_be_written() => {}
        Err(_) => log.not_written(value),
    }
}

/// Checks the history against the cluster's logs, and returns how many records they hold.
fn audit(cluster: &MockCluster, history: &History) -> u64 {
    let (reader, mut count) = (history.reader("audit"), 0);
    for partition in 0..PARTITIONS {
        for record in cluster.committed_records("t", partition).unwrap() {
            reader.delivered("t", partition, record.offset(), number(record.value()));
            count += 1;
        }
    }
    history.check().assert_clean();
    count
}

/// Small batches and a budget of a few, so that every slow path of the accumulator is taken often.
fn cramped(client: &ottla::Client) -> ottla::producer::ProducerBuilder {
    client.producer().linger(Duration::ZERO).batch_size(2_048).buffer_memory(16_384)
}

async fn send(
    producer: &Producer,
    value: u64,
    random: &mut fastrand::Rng,
) -> ottla::Result<Delivery> {
    let bytes = payload(value, random);
    let record = match random.u8(..3) {
        0 => Record::to("t").value(&bytes),
        1 => Record::to("t").value(&bytes).key(&bytes[..8]),
        _ => Record::to("t").value(&bytes).partition(0).header("h", "v"),
    };
    // Three ways in, of which two may give up: they must then leave nothing behind.
    let quick = match random.u8(..3) {
        0 => Some(producer.try_send(record.clone())),
        1 => producer.send(record.clone()).now_or_never(),
        _ => None,
    };
    match quick {
        Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => producer.send(record).await,
        Some(result) => result,
        None => producer.send(record).await,
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn threads_that_share_open_batches_keep_their_order_and_free_all_memory() {
    const EACH: u64 = 3_000 * SCALE;
    let ((cluster, client), history) = (mock(PARTITIONS).await, History::new());
    let producer = cramped(&client).build().await.unwrap();
    on_threads(|thread, mut random| {
        let (producer, log) = (producer.clone(), history.producer(format!("thread {thread}")));
        async move {
            let mut waiting = Vec::new();
            for value in thread * EACH..(thread + 1) * EACH {
                waiting.push((value, send(&producer, value, &mut random).await.unwrap()));
                log.sent(value);
                if random.u8(..100) == 0 || (value + 1) % EACH == 0 {
                    producer.flush().await.unwrap();
                    for (value, delivery) in waiting.drain(..) {
                        note(&log, value, delivery.now_or_never().expect("the flush covers it"));
                    }
                }
            }
        }
    })
    .await;
    producer.close().await.unwrap();
    assert_eq!(audit(&cluster, &history), THREADS * EACH);
    support::eventually("the budget is whole", async || {
        producer.metrics().buffer_bytes_used() == 0
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn every_waiter_and_callback_gets_its_own_result_once() {
    const EACH: u64 = 600 * SCALE;
    let ((cluster, client), history) = (mock(PARTITIONS).await, History::new());
    let faults = [(refuse(ResponseError::PolicyViolation), 0.01), (Fault::drop_reply(), 0.002)];
    for (fault, probability) in faults {
        // Once for certain, since the scheduler decides how many requests there are.
        cluster.inject(fault.clone().on(Api::Produce).skip(2).times(1));
        cluster.inject(fault.on(Api::Produce).probability(probability)).may_not_fire();
    }
    let producer = cramped(&client).build().await.unwrap();
    let counts = Arc::new([AtomicU64::new(0), AtomicU64::new(0)]);
    on_threads(|thread, mut random| {
        let (producer, log) = (producer.clone(), history.producer(format!("thread {thread}")));
        let counts = counts.clone();
        async move {
            for value in thread * EACH..(thread + 1) * EACH {
                let mut delivery = send(&producer, value, &mut random).await.unwrap();
                log.sent(value);
                let (log, counts) = (log.clone(), counts.clone());
                let finish = move |result: ottla::Result<_>| {
                    counts[usize::from(result.is_err())].fetch_add(1, Relaxed);
                    note(&log, value, result);
                };
                // A poll with another waker comes first, which must then be replaced.
                if random.bool() {
                    let _ = (&mut delivery).now_or_never();
                }
                match random.u8(..4) {
                    0 => finish(delivery.await),
                    1 => finish(tokio::spawn(delivery).await.unwrap()),
                    _ => delivery.on_complete(finish),
                }
            }
            // It may report another thread's failure, which that thread has yet to look at.
            let _ = producer.flush().await;
        }
    })
    .await;
    let [written, failed] = counts.each_ref().map(|count| count.load(Relaxed));
    assert_eq!(written + failed, THREADS * EACH);
    assert!(failed > 0 && audit(&cluster, &history) >= written);
    let metrics = producer.metrics();
    assert_eq!((metrics.records_written(), metrics.records_failed()), (written, failed));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_close_among_senders_writes_all_that_was_accepted() {
    let ((cluster, client), history) = (mock(PARTITIONS).await, History::new());
    let (next, accepted) = (Arc::new(AtomicU64::new(0)), Arc::new(AtomicU64::new(0)));
    for round in 0..30 * SCALE {
        let producer = cramped(&client).build().await.unwrap();
        let last = next.load(Relaxed) + round % 30 * 7;
        on_threads(|thread, mut random| {
            let (producer, log) = (producer.clone(), history.producer(format!("thread {thread}")));
            let (next, accepted) = (next.clone(), accepted.clone());
            async move {
                let mut waiting = Vec::new();
                loop {
                    let value = next.fetch_add(1, Relaxed);
                    if value == last {
                        producer.close().await.unwrap();
                    }
                    match send(&producer, value, &mut random).await {
                        Ok(delivery) => waiting.push((value, delivery)),
                        Err(error) => break assert_eq!(error.kind(), ErrorKind::Closed, "{error}"),
                    }
                    log.sent(value);
                }
                for (value, delivery) in waiting {
                    note(&log, value, Ok(delivery.await.unwrap()));
                    accepted.fetch_add(1, Relaxed);
                }
            }
        })
        .await;
    }
    assert_eq!(audit(&cluster, &history), accepted.load(Relaxed));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_record_that_races_the_end_of_its_transaction_is_in_it_or_refused() {
    let ((cluster, client), next) = (mock(PARTITIONS).await, Arc::new(AtomicU64::new(0)));
    let producer = cramped(&client).transactional_id("x").build_transactional().await.unwrap();
    let (history, committed) = (History::new(), Arc::new(AtomicU64::new(0)));
    for round in 0..30 * SCALE {
        let transaction = producer.begin().await.unwrap();
        let (last, commits) = (next.load(Relaxed) + round % 30 * 7, round % 3 > 0);
        on_threads(|thread, mut random| {
            let log = history.producer(format!("thread {thread}"));
            let (transaction, next, committed) =
                (transaction.clone(), next.clone(), committed.clone());
            async move {
                log.begin();
                loop {
                    let value = next.fetch_add(1, Relaxed);
                    match (value == last, commits) {
                        (true, true) => transaction.commit().await.unwrap(),
                        (true, false) => transaction.abort().await.unwrap(),
                        (false, _) => {}
                    }
                    let bytes = payload(value, &mut random);
                    if transaction.send(Record::to("t").value(&bytes)).await.is_err() {
                        break if commits { log.committed() } else { log.aborted() };
                    }
                    log.sent(value);
                    committed.fetch_add(commits.into(), Relaxed);
                }
            }
        })
        .await;
    }
    assert_eq!(audit(&cluster, &history), committed.load(Relaxed));
}

const STORED: i64 = 2_000 * SCALE as i64;

/// A member of the group `g` with room for a few batches, before [`STORED`] records a partition.
async fn crowded_consumer() -> (MockCluster, Consumer) {
    let ((cluster, client), mut random) = (mock(PARTITIONS).await, fastrand::Rng::with_seed(1));
    let producer = cramped(&client).compression(Compression::Lz4).build().await.unwrap();
    for (offset, partition) in (0..STORED).flat_map(|it| (0..PARTITIONS).map(move |p| (it, p))) {
        let bytes = payload(offset as u64, &mut random);
        producer.send(Record::to("t").partition(partition).value(&bytes)).await.unwrap();
    }
    producer.close().await.unwrap();
    let consumer = client.consumer().group("g").subscribe(["t"]);
    let consumer = consumer.auto_offset_reset(OffsetReset::Earliest).auto_commit_interval(ms(2));
    let consumer = consumer.max_poll_records(7).max_unacknowledged_records(20);
    let consumer =
        consumer.fetch_max_wait(ms(20)).fetch_max_bytes(8_192).prefetch_max_bytes(16_384);
    (cluster, consumer.build().await.unwrap())
}

/// What threads have been handed, and have not yet finished.
#[derive(Default)]
struct Ledger {
    next: [i64; PARTITIONS as usize],
    unfinished: BTreeSet<(i32, i64)>,
}

impl Ledger {
    fn take(&mut self, record: ConsumerRecord<'_>) -> (i32, i64) {
        let (place, next) = ((record.partition(), record.offset()), &mut self.next);
        assert_eq!(place.1, next[place.0 as usize], "out of order in partition {}", place.0);
        assert_eq!(number(record.value()), place.1 as u64);
        next[place.0 as usize] += 1;
        self.unfinished.insert(place);
        place
    }

    fn finish(&mut self, cluster: &MockCluster, place @ (partition, offset): (i32, i64)) {
        let committed = cluster.committed_offset("g", "t", partition).unwrap_or(0);
        assert!(committed <= offset, "{committed} is committed while {place:?} is in hand");
        assert!(self.unfinished.remove(&place));
    }

    fn is_complete(&self) -> bool {
        self.next == [STORED; PARTITIONS as usize]
    }
}

/// One of the things that any thread may do to a consumer at any time.
async fn meddle(consumer: &ConsumerHandle, random: &mut fastrand::Rng) {
    let partition = [("t", random.i32(0..PARTITIONS))];
    match random.u8(..12) {
        0 => consumer.commit().await.unwrap(),
        1 => drop(consumer.commit().now_or_never()),
        2 => drop(consumer.metrics()),
        3 | 4 if consumer.pause(partition).is_ok() => {
            std::thread::yield_now();
            consumer.resume(partition).unwrap();
        }
        _ => std::thread::yield_now(),
    }
}

async fn assert_all_committed(cluster: &MockCluster, consumer: &ConsumerHandle) {
    consumer.commit().await.unwrap();
    for partition in 0..PARTITIONS {
        assert_eq!(cluster.committed_offset("g", "t", partition), Some(STORED));
    }
    consumer.close().await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn threads_that_poll_pause_and_commit_get_each_record_once_and_commit_none_early() {
    let (cluster, consumer) = crowded_consumer().await;
    let handle = consumer.handle();
    let shared = Arc::new((cluster, tokio::sync::Mutex::new(consumer), Mutex::<Ledger>::default()));
    on_threads(|_, mut random| {
        let (shared, handle) = (shared.clone(), handle.clone());
        async move {
            let (cluster, consumer, ledger) = &*shared;
            loop {
                let mut consumer = consumer.lock().await;
                if ledger.lock().unwrap().is_complete() {
                    break;
                }
                let event = match random.bool() {
                    true => consumer.poll().now_or_never(),
                    false => Some(consumer.poll().await),
                };
                let Some(Event::Records(records)) = event.map(Result::unwrap) else { continue };
                let places =
                    Vec::from_iter(records.iter().map(|it| ledger.lock().unwrap().take(it)));
                drop(consumer);
                meddle(&handle, &mut random).await;
                places.into_iter().for_each(|place| ledger.lock().unwrap().finish(cluster, place));
            }
        }
    })
    .await;
    assert_all_committed(&shared.0, &handle).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn acknowledgements_from_many_threads_commit_only_the_finished_prefix() {
    let (cluster, consumer) = crowded_consumer().await;
    let handle = consumer.handle();
    let stream = tokio::sync::Mutex::new(Box::pin(consumer.into_stream()));
    let shared = Arc::new((cluster, stream, Mutex::<Ledger>::default()));
    on_threads(|_, mut random| {
        let (shared, handle) = (shared.clone(), handle.clone());
        async move {
            let (cluster, stream, ledger) = &*shared;
            loop {
                let mut stream = stream.lock().await;
                if ledger.lock().unwrap().is_complete() {
                    break;
                }
                let record = stream.next().await.unwrap().unwrap();
                let place = ledger.lock().unwrap().take(record.as_record());
                drop(stream);
                meddle(&handle, &mut random).await;
                ledger.lock().unwrap().finish(cluster, place);
                assert!(record.ack());
            }
        }
    })
    .await;
    assert_all_committed(&shared.0, &handle).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stream_yields_no_record_of_a_topic_once_the_call_to_leave_it_has_returned() {
    let cluster =
        support::mock_builder().topic("t", 1).config("group.initial.rebalance.delay.ms", 0);
    let cluster = cluster.listen().await.unwrap();
    cluster.append("t", 0, ["a", "b"]).unwrap();
    let client = Client::connect(cluster.bootstrap_servers()).await.unwrap();
    for round in 0..20 * SCALE {
        let member = Protocol::ALL[round as usize % 3].member(&client, &round.to_string());
        let member = member.subscribe(["t"]).build().await.unwrap();
        let (handle, mut stream) = (member.handle(), member.into_stream());
        assert!(stream.next().await.unwrap().unwrap().ack());
        // It spins, so that it goes on the moment that it has its answer.
        let mut leaving = pin!(tokio::task::unconstrained(handle.subscribe([""; 0])));
        std::iter::repeat_with(|| leaving.as_mut().now_or_never())
            .flatten()
            .next()
            .unwrap()
            .unwrap();
        assert!(stream.next().now_or_never().is_none(), "round {round}");
    }
}
