//! What is downloaded for slow readers, and what an unread partition holds up.

use futures_util::StreamExt;
use futures_util::future::join_all;
use support::consuming::Protocol;
use support::flow::{Handled, Way, huge_batches, write_backlog};
use support::{Brokers, eventually, ms, secs};
use tokio::time::{sleep, timeout};

const BUDGET: usize = 2 << 20;
/// Each of three brokers may pass the budget by one batch.
const ALLOWED: u64 = BUDGET as u64 + 3 * (16 << 10);

async fn slow_readers_download_little_more_than_they_handle(brokers: Brokers) {
    // With the second, one batch of each partition is more than the budget.
    for (partitions, count) in [(24, 600), (300, 45)] {
        let case = brokers.case(partitions + 1).await;
        write_backlog(case.client.producer(), case.name, 0..partitions, count, 1000).await;
        let read = async |way: Way| {
            let consumer = case.reader().prefetch_max_bytes(BUDGET).max_poll_records(5);
            let (consumer, handled) = (consumer.build().await.unwrap(), Handled::default());
            let handle = consumer.handle();
            let watch = async {
                eventually("a record is handled", async || handled.bytes() > 0).await;
                for _ in 0..brokers.pick(60, 20) {
                    sleep(secs(1)).await;
                    let (fetched, handled) = (handle.metrics().fetched_bytes(), handled.bytes());
                    let most = handled + handled / 4 + ALLOWED;
                    assert!(fetched <= most, "{way:?}, {partitions}: {fetched} for {handled}");
                }
            };
            tokio::select! {
                () = way.read(consumer, ms(100), handled.clone()) => panic!("{way:?} ended"),
                () = watch => assert!(handled.bytes() >= brokers.pick(590_000, 20_000), "{way:?}"),
            }
        };
        brokers.each(Way::ALL, read).await;
    }
}

/// The budget has room for a batch of only some partitions, whose readers look as if they had stopped.
#[tokio::test(start_paused = true)]
async fn readers_that_take_seconds_over_a_record_soon_stop_losing_their_batches() {
    let case = Brokers::InMemory.case(300).await;
    write_backlog(case.client.producer().batch_size(16 << 10), case.name, 0..300, 450, 100).await;
    let consumer = case.reader().prefetch_max_bytes(BUDGET).build().await.unwrap();
    let (handle, handled) = (consumer.handle(), Handled::default());
    let _ =
        timeout(secs(1200), Way::PartitionStreams.read(consumer, secs(5), handled.clone())).await;
    let (fetched, handled) = (handle.metrics().fetched_bytes(), handled.bytes());
    // A record's key and framing add a tenth to its value.
    let most = (handled + handled / 10) * 5 / 4 + ALLOWED;
    assert!(handled > 1_000_000 && fetched <= most, "{fetched} for {handled}");
}

async fn a_backlog_in_some_partitions_delays_no_record_of_another(brokers: Brokers) {
    let case = brokers.case(25).await;
    write_backlog(case.client.producer(), case.name, 0..24, 600, 1000).await;
    let consumer = case.reader().prefetch_max_bytes(BUDGET).build().await.unwrap();
    let handled = Handled::default();
    let _reading = tokio::spawn(Way::PartitionStreams.read(consumer, secs(1), handled.clone()));
    sleep(secs(10)).await;
    case.fill(24..25, 1).await;
    let all_have_had_one = async || handled.partitions().len() == 25;
    case.within(secs(2), eventually("each partition is read", all_have_had_one)).await;
}

async fn batches_over_the_budget_in_an_unread_partition_hold_up_no_other(brokers: Brokers) {
    const COUNT: usize = 60;
    let case = brokers.case(8).await;
    write_backlog(huge_batches(&case.client, 3 << 20), case.name, 0..8, COUNT, 100_000).await;
    // Its stream is never read, or stops within its first batch.
    for taken in [0, 1] {
        let consumer = case.reader().prefetch_max_bytes(BUDGET).build().await.unwrap();
        let mut partitions = consumer.into_partition_streams();
        let mut streams: Vec<_> = partitions.by_ref().take(8).map(Result::unwrap).collect().await;
        let mut unread = streams.remove(0);
        let read = async |stream: &mut ottla::consumer::PartitionStream, offsets| {
            for offset in offsets {
                let record = stream.next().await.unwrap().unwrap();
                assert_eq!((record.offset(), record.ack()), (offset, true));
            }
        };
        read(&mut unread, 0..taken).await;
        let others = join_all(streams.iter_mut().map(|it| read(it, 0..COUNT as i64)));
        case.within(secs(5), timeout(secs(120), others)).await.expect("the others are held up");
        timeout(secs(120), read(&mut unread, taken..COUNT as i64)).await.unwrap();
    }
}

async fn records_that_the_application_keeps_do_not_stop_its_stream(brokers: Brokers) {
    let case = brokers.case(1).await;
    write_backlog(case.client.producer(), case.name, 0..1, 5000, 1000).await;
    let consumer = case.member(Protocol::Eager).prefetch_max_bytes(BUDGET / 2);
    let mut stream = consumer.build().await.unwrap().into_stream();
    let all = stream.by_ref().take(5000).map(Result::unwrap).collect::<Vec<_>>();
    let all = timeout(secs(120), all).await.expect("the stream stalled");
    assert!(all.into_iter().all(|record| record.ack()));
    stream.handle().close().await.unwrap();
    assert_eq!(case.commits().await, [5000]);
}

support::on_both!(
    slow_readers_download_little_more_than_they_handle,
    a_backlog_in_some_partitions_delays_no_record_of_another,
    batches_over_the_budget_in_an_unread_partition_hold_up_no_other,
    records_that_the_application_keeps_do_not_stop_its_stream,
);
