//! Streams, acknowledgements and concurrent handlers.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures_util::{Stream, StreamExt};
use ottla::consumer::{Order, OwnedRecord, StreamRecord};
use support::consuming::{Protocol, write_keyed};
use support::{Brokers, eventually, ms, secs};
use tokio::time::{Instant, sleep, timeout};

type Outcome = Result<(), ottla::BoxError>;

async fn take<T>(
    stream: &mut (impl Stream<Item = ottla::Result<T>> + Unpin),
    count: usize,
) -> Vec<T> {
    let taken = stream.take(count).map(Result::unwrap).collect::<Vec<_>>();
    let taken = timeout(secs(120), taken).await.expect("the stream stalled");
    assert_eq!(taken.len(), count);
    taken
}

fn ack_all(records: impl IntoIterator<Item = StreamRecord>) {
    records.into_iter().for_each(|record| assert!(record.ack()));
}

async fn only_the_acknowledged_prefix_is_committed_and_what_waits_is_bounded(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 1000).await;
    let mut stream = case
        .member(Protocol::Eager)
        .max_unacknowledged_records(200)
        .build()
        .await
        .unwrap()
        .into_stream();
    let mut records = take(&mut stream, 200).await;
    let straggler = records.remove(7);
    tokio::spawn(async { ack_all(records.into_iter().rev()) }).await.unwrap();
    // The seven before it make room, as far as they were taken apart from it.
    let mut next = 200;
    while let Ok(record) = timeout(secs(10), stream.next()).await {
        next += i64::from(record.unwrap().unwrap().ack());
        assert!(next <= 207);
    }
    case.assert_committed(&[7]).await;
    assert!(straggler.ack());
    assert_eq!(take(&mut stream, 1).await[0].offset(), next);
    stream.handle().close().await.unwrap();
    assert_eq!(case.commits().await, [next]);
    assert!(stream.next().await.is_none());
}

async fn a_seek_back_voids_what_is_in_flight(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 10).await;
    let mut stream = case.member(Protocol::Eager).build().await.unwrap().into_stream();
    let stale = take(&mut stream, 5).await;
    stream.handle().seek((case.name, 0), 0).unwrap();
    assert!(stale.into_iter().all(|record| !record.ack()));
    ack_all(take(&mut stream, 2).await);
    stream.handle().commit().await.unwrap();
    assert_eq!(case.commits().await, [2]);
}

async fn a_revocation_drains_up_to_its_deadline_and_refuses_later_acknowledgements(
    brokers: Brokers,
) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        case.fill(0..1, 10).await;
        let builder = case.member(protocol).drain_timeout(secs(10));
        let mut partitions = builder.build().await.unwrap().into_partition_streams();
        let mut stream = take(&mut partitions, 1).await.remove(0);
        let mut records = take(&mut stream, 3).await;
        let start = Instant::now();
        partitions.handle().subscribe([""; 0]).await.unwrap();
        assert!(stream.next().await.is_none());
        sleep(secs(brokers.pick(9, 7))).await;
        let late = records.pop().unwrap();
        ack_all(records);
        case.until_members(0).await;
        case.assert_took(start, secs(10)..secs(11));
        assert_eq!(case.commits().await, [2]);

        partitions.handle().subscribe([case.name]).await.unwrap();
        let mut stream = take(&mut partitions, 1).await.remove(0);
        assert!(!late.ack());
        assert_eq!(take(&mut stream, 1).await[0].offset(), 2);
        partitions.handle().close().await.unwrap();
        assert_eq!(case.commits().await, [2]);
    }
}

async fn a_close_waits_for_work_in_flight_and_no_longer(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 10).await;
    let mut stream = case.member(Protocol::Eager).build().await.unwrap().into_stream();
    let records = take(&mut stream, 4).await;
    let start = Instant::now();
    tokio::spawn(async {
        sleep(secs(3)).await;
        ack_all(records);
    });
    stream.handle().close().await.unwrap();
    case.assert_took(start, secs(3)..secs(4));
    assert_eq!(case.commits().await, [4]);
}

async fn an_unread_partition_stream_holds_up_no_other_and_evicts_nobody(brokers: Brokers) {
    let case = brokers.case(2).await;
    case.fill_batches(0..2, 100, 100).await;
    let builder =
        case.member(Protocol::Eager).prefetch_max_bytes(20_000).max_poll_interval(secs(10));
    let mut partitions = builder.build().await.unwrap().into_partition_streams();
    let mut streams = take(&mut partitions, 2).await;
    sleep(secs(60)).await;
    for stream in &mut streams {
        for _ in 0..10 {
            ack_all(take(stream, 1000).await);
        }
    }
    assert_eq!(partitions.handle().metrics().losses(), 0);
    partitions.handle().close().await.unwrap();
    assert_eq!(case.commits().await, [10_000; 2]);
}

async fn the_poll_clock_runs_on_the_oldest_unacknowledged_record(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        case.fill(0..1, 10).await;
        let builder = case.member(protocol).max_poll_interval(secs(10));
        let mut stream = builder.build().await.unwrap().into_stream();
        let mut records = take(&mut stream, 10).await;
        let _held = records.split_off(5);
        let mut start = Instant::now();
        for record in records {
            sleep(secs(brokers.pick(8, 7))).await;
            start = Instant::now();
            assert!(record.ack());
        }
        assert_eq!(take(&mut stream, 1).await[0].offset(), 5);
        case.assert_took(start, secs(10)..secs(13));
    }
}

/// What the handlers of one test have done.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Work>>);

#[derive(Default)]
struct Work {
    running: usize,
    most_running: usize,
    done: Vec<OwnedRecord>,
}

impl Log {
    async fn handle(self, record: OwnedRecord) -> Outcome {
        {
            let mut work = self.0.lock().unwrap();
            work.running += 1;
            work.most_running = work.most_running.max(work.running);
        }
        sleep(ms(10 + record.offset() as u64 * 37 % 90)).await;
        let mut work = self.0.lock().unwrap();
        work.running -= 1;
        work.done.push(record);
        Ok(())
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().done.len()
    }

    /// Whether offsets rose strictly among the records with the same `lane`.
    fn is_ordered_by<K: Ord>(&self, lane: impl Fn(&OwnedRecord) -> K) -> bool {
        let (work, mut last) = (self.0.lock().unwrap(), BTreeMap::new());
        work.done.iter().all(|it| last.insert(lane(it), it.offset()) < Some(it.offset()))
    }
}

async fn handlers_keep_their_order_and_their_limit(brokers: Brokers) {
    for (order, most) in [(Order::Partition, 3), (Order::Key, 8), (Order::Unordered, 8)] {
        let case = brokers.case(3).await;
        write_keyed(&case.client, case.name, 600, 20).await;
        let (consumer, log) =
            (case.member(Protocol::Eager).stop_at_end(true).build().await.unwrap(), Log::default());
        let writer = log.clone();
        consumer.for_each_concurrent(8, order, move |it| writer.clone().handle(it)).await.unwrap();
        assert_eq!((log.len(), log.0.lock().unwrap().most_running), (600, most), "{order:?}");
        assert_eq!(log.is_ordered_by(OwnedRecord::partition), order == Order::Partition);
        assert!(order == Order::Unordered || log.is_ordered_by(OwnedRecord::key_bytes));
        assert_eq!(case.commits().await.iter().sum::<i64>(), 600);
    }
}

async fn a_handlers_error_or_panic_stops_all_without_committing_its_record(brokers: Brokers) {
    for panics in [false, true] {
        let case = brokers.case(1).await;
        case.fill(0..1, 100).await;
        let handler = move |record: OwnedRecord| async move {
            sleep(ms(if record.offset() == 40 { 10 } else { 100 })).await;
            assert!(!(panics && record.offset() == 40), "boom");
            if record.offset() == 40 { Outcome::Err("bad".into()) } else { Ok(()) }
        };
        let consumer = case.member(Protocol::Eager).build().await.unwrap();
        match tokio::spawn(consumer.for_each_concurrent(7, Order::Unordered, handler)).await {
            Ok(result) => assert!(!panics && result.unwrap_err().to_string() == "bad"),
            Err(ended) => assert!(panics && ended.is_panic()),
        }
        assert_eq!(case.commits().await, [40]);
        assert!(case.members().await.is_empty());
    }
}

async fn members_that_come_and_go_handle_each_record_once_and_in_key_order(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(6).await;
        write_keyed(&case.client, case.name, 6000, 30).await;
        let log = Log::default();
        let start = async || {
            let consumer = case.member(protocol).build().await.unwrap();
            let (handle, log) = (consumer.handle(), log.clone());
            let work =
                consumer.for_each_concurrent(3, Order::Key, move |it| log.clone().handle(it));
            (handle, tokio::spawn(work))
        };
        let mut older = start().await;
        while log.len() < 6000 {
            let newer = start().await;
            sleep(secs(12)).await;
            older.0.close().await.unwrap();
            older.1.await.unwrap().unwrap();
            older = newer;
        }
        let committed = async || case.commits().await.iter().sum::<i64>();
        eventually("the last commit", async || committed().await == 6000).await;
        assert_eq!(log.len(), 6000);
        assert!(log.is_ordered_by(OwnedRecord::key_bytes));
    }
}

support::on_both!(
    only_the_acknowledged_prefix_is_committed_and_what_waits_is_bounded,
    a_seek_back_voids_what_is_in_flight,
    a_revocation_drains_up_to_its_deadline_and_refuses_later_acknowledgements,
    a_close_waits_for_work_in_flight_and_no_longer,
    an_unread_partition_stream_holds_up_no_other_and_evicts_nobody,
    the_poll_clock_runs_on_the_oldest_unacknowledged_record,
    handlers_keep_their_order_and_their_limit,
    a_handlers_error_or_panic_stops_all_without_committing_its_record,
    members_that_come_and_go_handle_each_record_once_and_in_key_order,
);
