//! The tasks that handlers run on, and a hot key in a rebalance.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex};

use ottla::Record;
use ottla::consumer::{Order, OwnedRecord};
use support::consuming::{Protocol, write_keyed};
use support::{Brokers, eventually, ms, secs};
use tokio::time::sleep;

async fn handlers_run_on_no_more_tasks_than_their_limit(brokers: Brokers) {
    let case = brokers.case(3).await;
    write_keyed(&case.client, case.name, 2000, 50).await;
    for order in [Order::Partition, Order::Key, Order::Unordered] {
        let tasks = Arc::new(Mutex::new(Vec::new()));
        let seen = tasks.clone();
        let handler = move |_| {
            let seen = seen.clone();
            async move {
                tokio::task::yield_now().await;
                seen.lock().unwrap().push(tokio::task::id());
                Ok::<_, ottla::Error>(())
            }
        };
        let consumer = case.reader().stop_at_end(true).build().await.unwrap();
        consumer.for_each_concurrent(8, order, handler).await.unwrap();
        let tasks = tasks.lock().unwrap();
        let distinct = HashSet::<_>::from_iter(tasks.iter()).len();
        assert!(tasks.len() == 2000 && distinct <= 8, "{order:?}: {distinct} of {}", tasks.len());
    }
}

async fn a_member_joins_within_seconds_while_a_key_is_hot_and_nothing_repeats(brokers: Brokers) {
    let join = async |protocol| {
        let case = brokers.case(2).await;
        let producer = case.client.producer().build().await.unwrap();
        for (partition, n) in (0..2).flat_map(|partition| (0..2000).map(move |n| (partition, n))) {
            let key = if n % 3 == 0 { n.to_string() } else { "hot".to_owned() };
            producer.send(Record::to(case.name).partition(partition).key(&key)).await.unwrap();
        }
        producer.close().await.unwrap();
        let done = Arc::new(Mutex::new(Vec::new()));
        let start = async || {
            let (consumer, done) = (case.member(protocol).build().await.unwrap(), done.clone());
            let handler = move |record: OwnedRecord| {
                let done = done.clone();
                async move {
                    sleep(ms(if record.key() == Some(b"hot") { 200 } else { 1 })).await;
                    done.lock().unwrap().push((record.partition(), record.offset()));
                    Ok::<_, ottla::Error>(())
                }
            };
            (consumer.handle(), tokio::spawn(consumer.for_each_concurrent(64, Order::Key, handler)))
        };
        let first = start().await;
        eventually("work has begun", async || done.lock().unwrap().len() > 50).await;
        let second = start().await;
        let has_joined = async || second.0.assignment().len() == 1;
        // Up to two heartbeats of five seconds carry the news, and the lane clears in two.
        case.within(secs(13), eventually("the second member joins", has_joined)).await;
        sleep(secs(3)).await;
        for (handle, work) in [first, second] {
            handle.close().await.unwrap();
            work.await.unwrap().unwrap();
        }
        let committed: i64 = case.commits().await.iter().sum();
        let done = done.lock().unwrap();
        let distinct = HashSet::<_>::from_iter(done.iter()).len();
        assert_eq!((done.len(), committed as usize), (distinct, distinct), "{protocol:?}");
    };
    brokers.each(Protocol::ALL, join).await;
}

support::on_both!(
    handlers_run_on_no_more_tasks_than_their_limit,
    a_member_joins_within_seconds_while_a_key_is_hot_and_nothing_repeats,
);

/// Each handler blocks its thread until all four have started, which takes four threads at once.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn handlers_that_never_await_run_on_all_threads() {
    let cluster = support::mock_builder().topic("t", 1).listen().await.unwrap();
    cluster.append("t", 0, ["a", "b", "c", "d"]).unwrap();
    let client = ottla::Client::connect(cluster.bootstrap_servers()).await.unwrap();
    let consumer = crate::consumer::reader(&client).stop_at_end(true).build().await.unwrap();
    let started = Arc::new((Mutex::new(0), Condvar::new()));
    let handler = move |_| {
        let (count, changed) = &*started;
        let mut count = count.lock().unwrap();
        *count += 1;
        changed.notify_all();
        let waited = changed.wait_timeout_while(count, secs(60), |count| *count < 4).unwrap().1;
        assert!(!waited.timed_out(), "the other handlers never started");
        async { Ok::<_, ottla::Error>(()) }
    };
    consumer.for_each_concurrent(4, Order::Unordered, handler).await.unwrap();
}
