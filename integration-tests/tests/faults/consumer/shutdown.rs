//! Closing, dropped futures, dead tasks, wake-ups and memory.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use futures_util::FutureExt;
use futures_util::TryFutureExt;
use ottla::consumer::assignor::{Assignment, Assignor, Group};
use ottla::consumer::{Event, Order, SeekTo};
use ottla::producer::Compression;
use ottla::{ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::{Offsets, Protocol, commits, each_of, fill, read, read_all, read_for};
use support::{Brokers, assert_error, mock, ms, refuse, secs};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};

use super::{built, heartbeat, named, next_error, poll_in_background, reader, subscribed};

/// Polls `future` at most `times` times and drops it, at once or just when it has been woken.
async fn give_up<F: Future>(future: F, times: u32, when_woken: bool) -> Option<F::Output> {
    let (mut future, mut polls) = (pin!(future), 0);
    poll_fn(|cx| {
        polls += 1;
        match (polls <= times).then(|| future.as_mut().poll(cx)) {
            Some(Poll::Ready(output)) => Poll::Ready(Some(output)),
            Some(Poll::Pending) if polls < times || when_woken => Poll::Pending,
            _ => Poll::Ready(None),
        }
    })
    .await
}

async fn dropping_poll_at_any_await_point_loses_no_record_and_no_event(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(2).await;
        let mut consumer = built(case.member(protocol).max_poll_records(2)).await;
        let (mut rng, mut offsets) = (fastrand::Rng::with_seed(1), Offsets::new());
        let (mut events, mut drops) = (0, 0);
        for _ in 0..100 {
            case.fill(0..2, 3).await;
            for _ in 0..12 {
                // With its budget spent, a task is stopped at the first await point of `poll`.
                if rng.u8(..4) == 0 {
                    while tokio::task::coop::consume_budget().now_or_never().is_some() {}
                }
                let attempt = give_up(consumer.poll(), rng.u32(0..3), rng.bool());
                match timeout(ms(30), attempt).await.ok().flatten().transpose().unwrap() {
                    None => drops += 1,
                    Some(Event::Records(records)) => records.iter().for_each(|it| {
                        offsets.entry(it.partition()).or_default().push(it.offset());
                    }),
                    Some(_) => events += 1,
                }
            }
        }
        let missing = 600 - offsets.values().map(Vec::len).sum::<usize>();
        for (partition, rest) in case.read_for(&mut consumer, secs(10), missing).await {
            offsets.entry(partition).or_default().extend(rest);
        }
        assert!(drops > 300, "{drops}");
        // One assignment, and a reset of each partition.
        assert_eq!((offsets, events), (each_of(0..2, 0..300), 3));
        // An automatic commit needs a poll after the last records.
        let polling = read_for(&mut consumer, secs(brokers.pick(0, 8)));
        assert!(polling.await.is_empty());
        case.assert_committed(&[300, 300]).await;
    }
}

async fn a_dropped_call_stops_no_work_that_others_wait_for(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(1).await;
        case.fill(0..1, 3).await;
        let mut consumer = built(case.member(protocol).enable_auto_commit(false)).await;
        read(&mut consumer, 3).await;
        // Either makes the consumer look for its coordinator.
        let fault = brokers.pick(refuse(E::NotCoordinator), Fault::disconnect());
        case.inject(fault.on(Api::OffsetCommit).times(1));
        let held = case.inject(Fault::hold_reply().on(Api::FindCoordinator));
        timeout(secs(2), consumer.commit()).await.unwrap_err();
        timeout(secs(2), consumer.committed((case.name, 0))).await.unwrap_err();
        held.release();
        case.fill(0..1, 3).await;
        assert_eq!(read_for(&mut consumer, secs(100)).await, each_of(0..1, 3..6));
        assert_eq!((case.commits().await, consumer.metrics().losses()), (vec![3], 0));
        assert!(consumer.close().now_or_never().is_none());
        case.within(secs(1), case.until_members(0)).await;
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn an_assignor_that_panics_fails_every_call_with_the_cause(brokers: Brokers) {
    struct Broken;
    impl Assignor for Broken {
        fn name(&self) -> &str {
            "broken"
        }
        fn assign(&self, _: &Group) -> Assignment {
            panic!("the assignor panics")
        }
    }
    let case = brokers.case(1).await;
    let mut consumer =
        built(case.client.consumer().group(case.name).assignor(Broken).subscribe([case.name]))
            .await;
    let errors = [
        next_error(&mut consumer).await,
        consumer.commit().await.unwrap_err(),
        consumer.close().await.unwrap_err(),
    ];
    errors.iter().for_each(|it| assert_error(it, ErrorKind::Config, &["broken", "panicked"]));
    assert!(errors[0].is_fatal());
    case.assert_no_members().await;
}

#[test]
fn a_runtime_that_shuts_down_fails_a_waiting_poll_and_a_waiting_commit() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let given = runtime();
    let (_cluster, mut consumer) = given.block_on(async {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 1);
        let mut consumer = subscribed(Protocol::Eager.member(&client, "g")).await;
        read(&mut consumer, 1).await;
        (cluster, consumer)
    });
    let handle = consumer.handle();
    let shut_down = async { std::thread::spawn(|| drop(given)).join().unwrap() };
    let (polled, committed, ()) = runtime()
        .block_on(async { tokio::join!(biased; consumer.poll(), handle.commit(), shut_down) });
    for error in [polled.unwrap_err(), committed.unwrap_err(), handle.seek_all(0).unwrap_err()] {
        assert!(error.is_fatal(), "{error}");
    }
    assert!(runtime().block_on(handle.close()).unwrap_err().is_fatal());
}

#[tokio::test(start_paused = true)]
async fn a_close_keeps_its_deadline_whatever_is_stuck() {
    for protocol in Protocol::ALL {
        for stuck in 0..5 {
            let (cluster, client) = mock(2).await;
            fill(&cluster, 0..2, 3);
            let mut consumer = subscribed(protocol.member(&client, "g")).await;
            read(&mut consumer, 6).await;
            read_for(&mut consumer, ms(1)).await;
            match stuck {
                0 => drop(cluster.inject(Fault::freeze())),
                1 => (1..=3).for_each(|broker| cluster.kill(broker).unwrap()),
                2 => cluster.delete_topic("t").unwrap(),
                3 => drop(
                    cluster.inject(Fault::black_hole().on(Api::LeaveGroup).on(heartbeat(protocol))),
                ),
                _ => drop(cluster.inject(Fault::black_hole().on(Api::Fetch))),
            }
            let start = Instant::now();
            let closed = consumer.close_timeout(secs(3)).await;
            assert!(start.elapsed() <= secs(3) + ms(5), "{stuck}: {:?}", start.elapsed());
            assert_eq!(closed.is_ok(), stuck >= 3, "{stuck}: {closed:?}");
            assert!(stuck < 3 || commits(&cluster) == [3, 3]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_or_a_drop_in_the_middle_of_a_rebalance_leaves_no_ghost() {
    for protocol in Protocol::ALL {
        for (wait, drops) in
            [0, 1, 2000, 4000, 7000].into_iter().flat_map(|it| [(it, false), (it, true)])
        {
            let (cluster, _) = mock(2).await;
            // It never polls again, so that the rebalance cannot end.
            let mut slow = subscribed(named(&cluster, protocol, "slow").await).await;
            read_for(&mut slow, secs(1)).await;
            let joining = subscribed(named(&cluster, protocol, "joining").await).await;
            sleep(ms(wait)).await;
            if !drops {
                timeout(secs(2), joining.close()).await.unwrap().unwrap();
            }
            drop(joining);
            let slow = poll_in_background(slow);
            sleep(secs(12)).await;
            assert_eq!(
                (cluster.group_members("g").len(), slow.assignment().len()),
                (1, 2),
                "{wait}"
            );
            slow.close().await.unwrap();
            drop(slow);
            sleep(secs(1)).await;
            assert_eq!(cluster.open_connections(), 0);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_close_wakes_every_waiting_call() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        cluster.inject(Fault::black_hole().on(Api::OffsetFetch));
        let mut consumer = subscribed(protocol.member(&client, "g")).await;
        read_for(&mut consumer, secs(1)).await;
        let handle = consumer.handle();
        let calls = async {
            tokio::join!(
                biased;
                timeout(ms(1), consumer.poll().map_ok(drop)),
                timeout(ms(1), handle.position(("t", 0)).map_ok(drop)),
                timeout(ms(1), handle.committed(("t", 0)).map_ok(drop)),
                handle.close(),
                timeout(ms(1), handle.commit())
            )
        };
        // The farewell may go into the same black hole, and is given up after five seconds.
        let (polled, position, committed, closed, late) = timeout(secs(6), calls).await.unwrap();
        closed.unwrap();
        for (call, result) in [polled, position, committed, late].into_iter().enumerate() {
            let result = result.unwrap_or_else(|_| panic!("call {call} was not woken"));
            assert_eq!(result.unwrap_err().kind(), ErrorKind::Closed);
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_wake_up_is_lost_between_the_application_and_the_tasks() {
    let cluster = support::mock_builder().topic("t", 1).listen().await.unwrap();
    let client = cluster.client().build().await.unwrap();
    // With no timer to hide it, a lost wake-up is a hang.
    let builder = reader(&client).group("g").enable_auto_commit(false).prefetch_max_bytes(1024);
    let mut consumer = builder.fetch_max_wait(secs(3000)).build().await.unwrap();
    for offset in 0..500 {
        fill(&cluster, 0..1, 1);
        assert_eq!(read(&mut consumer, 1).await[&0], [offset]);
        timeout(secs(30), consumer.commit()).await.unwrap().unwrap();
    }
    assert_eq!(commits(&cluster), [500]);
}

async fn one_budget_bounds_memory_through_lag_pauses_and_seeks(brokers: Brokers) {
    const BUDGET: usize = 200_000;
    for codec in [Compression::None, Compression::Lz4] {
        let case = brokers.case(40).await;
        // One batch may pass the budget, so they are small.
        let producer = case.client.producer().compression(codec).batch_size(16_384);
        let producer = producer.build().await.unwrap();
        for n in 0..4000 {
            producer.send(Record::to(case.name).partition(n % 40).value(&[7; 1000])).await.unwrap();
        }
        producer.close().await.unwrap();
        let mut consumer = case.reader().prefetch_max_bytes(BUDGET).build().await.unwrap();
        let handle = consumer.handle();
        let check = || {
            let used = handle.metrics().buffer_bytes_used();
            assert!(used < BUDGET * 3 / 2, "{codec:?}: {used}");
        };
        for kept in 0..40 {
            // The paused partitions sit on all the memory that the one other needs.
            handle.resume(handle.assignment()).unwrap();
            handle.seek_all(SeekTo::Beginning).unwrap();
            sleep(ms(brokers.pick(1000, 500))).await;
            check();
            handle.pause((0..40).filter(|it| *it != kept).map(|it| (case.name, it))).unwrap();
            let read = case.within(secs(10), read(&mut consumer, 100)).await;
            assert_eq!(read, each_of(kept..kept + 1, 0..100));
            check();
        }
        consumer.close().await.unwrap();
        assert_eq!(handle.metrics().buffer_bytes_used(), 0);
    }
}

#[tokio::test(start_paused = true)]
async fn decompression_leaves_room_for_replies_that_are_slow_to_come() {
    const BUDGET: usize = 200_000;
    let case = Brokers::InMemory.case(90).await;
    let producer = case.client.producer().compression(Compression::Lz4).batch_size(16_384);
    let producer = producer.build().await.unwrap();
    for n in 0..9000 {
        producer.send(Record::to(case.name).partition(n % 90).value(&[7; 1000])).await.unwrap();
    }
    producer.close().await.unwrap();
    case.inject(Fault::delay_reply(secs(20)).on(Api::Fetch).skip(1));
    let mut consumer = case.reader().prefetch_max_bytes(BUDGET).build().await.unwrap();
    read(&mut consumer, 1).await;
    for _ in 0..30 {
        sleep(secs(1)).await;
        let used = consumer.metrics().buffer_bytes_used();
        assert!(used < BUDGET + 2 * 16_384, "{used}");
    }
}

async fn a_close_keeps_its_deadline_when_no_broker_answers(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(2).await;
        case.fill(0..2, 3).await;
        let mut consumer = built(case.member(protocol)).await;
        read_all(&mut consumer, 6).await;
        case.inject(Fault::black_hole());
        let start = Instant::now();
        assert_eq!(consumer.close_timeout(secs(3)).await.unwrap_err().kind(), ErrorKind::Timeout);
        case.assert_took(start, secs(0)..ms(3006));
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_evicted_as_it_closes_says_so_and_its_records_repeat() {
    for protocol in Protocol::ALL {
        let case = Brokers::InMemory.case(1).await;
        case.fill(0..1, 1).await;
        let consumer = built(case.member(protocol).auto_commit_interval(secs(600))).await;
        let (handle, (handled, mut wait)) = (consumer.handle(), mpsc::unbounded_channel());
        let run = tokio::spawn(consumer.for_each_concurrent(1, Order::Key, async move |_| {
            handled.send(()).unwrap();
            Ok::<_, ottla::Error>(())
        }));
        wait.recv().await.unwrap();
        case.inject(refuse(E::UnknownMemberId).on(Api::OffsetCommit).times(1));
        let words = ["cannot commit", "not assigned"];
        assert_error(&handle.close().await.unwrap_err(), ErrorKind::NotAssigned, &words);
        assert_error(&run.await.unwrap().unwrap_err(), ErrorKind::NotAssigned, &words);
        assert_eq!(handle.metrics().losses(), 1);
        let mut next = built(case.member(protocol)).await;
        assert_eq!(read(&mut next, 1).await, each_of(0..1, 0..1));
    }
}

support::on_both!(
    dropping_poll_at_any_await_point_loses_no_record_and_no_event,
    a_dropped_call_stops_no_work_that_others_wait_for,
    an_assignor_that_panics_fails_every_call_with_the_cause,
    one_budget_bounds_memory_through_lag_pauses_and_seeks,
    a_close_keeps_its_deadline_when_no_broker_answers,
);
