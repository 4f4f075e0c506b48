//! A record that the application has not moved past comes again, and is never committed.

use std::collections::BTreeMap;

use futures_util::StreamExt;
use ottla::consumer::{Consumer, ConsumerBuilder, ConsumerRecord, Event, Records, SeekTo};
use ottla::{ErrorKind, Properties};
use ottla_testkit::Api;
use support::consuming::{Offsets, Protocol, each_of, next_records, poll_until, read, read_for};
use support::{Brokers, Case, Log, assert_error, ms, secs};
use tokio::time::{Instant, sleep, timeout};

use super::{built, next_revocation, poll_in_background};

/// How a consumer gets its partitions.
#[derive(Clone, Copy, Debug)]
enum Way {
    Subscribe(Protocol),
    Pattern(Protocol),
    Assign,
}

const WAYS: [Way; 5] = [
    Way::Subscribe(Protocol::Eager),
    Way::Subscribe(Protocol::Cooperative),
    Way::Subscribe(Protocol::Consumer),
    Way::Pattern(Protocol::Consumer),
    Way::Assign,
];

/// A topic of two partitions with 50 records each.
async fn hundred(brokers: Brokers, way: Way) -> (Case, ConsumerBuilder) {
    println!("{way:?}");
    let case = brokers.case(2).await;
    case.fill_batches(0..2, 5, 10).await;
    let builder = match way {
        Way::Subscribe(protocol) => case.member(protocol),
        Way::Pattern(protocol) => {
            protocol.member(&case.client, case.name).subscribe_pattern(case.name)
        }
        Way::Assign => case.reader().group(case.name),
    };
    (case, builder)
}

/// Waits until both partitions are fetched, so that one poll has records of both.
async fn with_all_fetched(builder: ConsumerBuilder) -> Consumer {
    let consumer = built(builder).await;
    support::eventually("both are fetched", async || consumer.metrics().lags().count() == 2).await;
    sleep(ms(100)).await;
    consumer
}

#[derive(Default)]
struct Handled(Offsets);

impl Handled {
    fn note(&mut self, record: &ConsumerRecord<'_>) {
        self.0.entry(record.partition()).or_default().push(record.offset());
    }

    fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    /// Fails at the record after the first `count`.
    fn handle(&mut self, records: &Records, count: usize) -> Result<(), ()> {
        for (index, record) in records.iter().enumerate() {
            (index < count).then(|| self.note(&record)).ok_or(())?;
        }
        Ok(())
    }

    /// Checks that only this is committed, and that the rest comes once and in order.
    async fn assert_the_rest_comes(mut self, case: &Case, consumer: &mut Consumer) {
        consumer.commit().await.unwrap();
        let handled = [0, 1].map(|it| self.0.get(&it).map_or(0, Vec::len) as i64);
        assert_eq!(case.commits().await, handled);
        for (partition, offsets) in read(consumer, 100 - self.len()).await {
            self.0.entry(partition).or_default().extend(offsets);
        }
        assert_eq!(self.0, each_of(0..2, 0..50));
        consumer.commit().await.unwrap();
        assert_eq!(case.commits().await, [50, 50]);
    }
}

/// Runs a program that leaves its first poll's records unfinished.
async fn after_the_first_poll(brokers: Brokers, program: impl AsyncFn(Records) -> Handled) {
    let run = async |way| {
        let (case, builder) = hundred(brokers, way).await;
        let mut consumer = with_all_fetched(builder).await;
        let handled = program(next_records(&mut consumer).await).await;
        handled.assert_the_rest_comes(&case, &mut consumer).await;
    };
    brokers.each(WAYS, run).await;
}

async fn what_follows_a_failed_record_comes_again_with_it(brokers: Brokers) {
    for count in [0, 10, 49, 50, 99] {
        after_the_first_poll(brokers, async |records| {
            let mut handled = Handled::default();
            assert!(handled.handle(&records, count).is_err());
            handled
        })
        .await;
    }
}

async fn records_that_were_never_iterated_come_again(brokers: Brokers) {
    after_the_first_poll(brokers, async |_| Handled::default()).await;
}

async fn work_slowly(records: &Records, handled: &mut Handled) {
    for record in records {
        sleep(if handled.len() < 10 { ms(0) } else { secs(3600) }).await;
        handled.note(&record);
    }
}

async fn a_cancelled_loop_leaves_the_record_in_hand_too(brokers: Brokers) {
    after_the_first_poll(brokers, async |records| {
        let mut handled = Handled::default();
        assert!(timeout(secs(1), work_slowly(&records, &mut handled)).await.is_err());
        handled
    })
    .await;
}

async fn a_task_that_fails_panics_or_is_aborted_gives_its_records_back(brokers: Brokers) {
    after_the_first_poll(brokers, async |records| {
        let fails = async move {
            let mut handled = Handled::default();
            handled.handle(&records, 10).unwrap_err();
            handled
        };
        tokio::spawn(fails).await.unwrap()
    })
    .await;
    after_the_first_poll(brokers, async |records| {
        let panics = async move { assert_eq!(records.iter().count(), 0, "the write panics") };
        tokio::spawn(panics).await.unwrap_err();
        Handled::default()
    })
    .await;
    after_the_first_poll(brokers, async |records| {
        let task = tokio::spawn(async move {
            for _ in &records {
                sleep(secs(3600)).await;
            }
        });
        sleep(ms(50)).await;
        task.abort();
        task.await.unwrap_err();
        Handled::default()
    })
    .await;
}

async fn a_pass_that_only_looks_does_not_hide_the_failure_of_another(brokers: Brokers) {
    after_the_first_poll(brokers, async |records| {
        let mut handled = Handled::default();
        assert_eq!(records.iter().count(), 100);
        handled.handle(&records, 10).unwrap_err();
        handled
    })
    .await;
    for count in [0, 10] {
        after_the_first_poll(brokers, async |records| {
            let mut handled = Handled::default();
            handled.handle(&records, count).unwrap_err();
            assert_eq!(
                (records.iter().count(), records.iter().last().unwrap().offset()),
                (100, 49)
            );
            handled
        })
        .await;
    }
    after_the_first_poll(brokers, async |records| {
        let mut handled = Handled::default();
        handled.handle(&records, 0).unwrap_err();
        assert_eq!(records.iter().map(|it| it.offset()).max(), Some(49));
        handled
    })
    .await;
    after_the_first_poll(brokers, async |records| {
        assert_eq!(records.iter().last().unwrap().offset(), 49);
        Handled::default()
    })
    .await;
    after_the_first_poll(brokers, async |records| {
        let mut outer = records.iter();
        outer.next();
        assert_eq!(records.iter().count(), 100);
        Handled::default()
    })
    .await;
}

async fn records_that_are_given_back_after_the_loop_come_again(brokers: Brokers) {
    after_the_first_poll(brokers, async |records| {
        assert_eq!(records.iter().count(), 100);
        records.give_back();
        records.ack();
        Handled::default()
    })
    .await;
}

async fn a_commit_after_a_good_batch_covers_no_failed_one(brokers: Brokers) {
    let run = async |way| {
        let (case, builder) = hundred(brokers, way).await;
        let mut consumer = built(builder.enable_auto_commit(false).max_poll_records(20)).await;
        let (mut handled, mut polls) = (Handled::default(), 0);
        while handled.len() < 100 {
            let records = next_records(&mut consumer).await;
            polls += 1;
            if handled.handle(&records, if polls % 2 == 0 { 20 } else { 3 }).is_ok() {
                records.commit().await.unwrap();
            }
        }
        assert_eq!(handled.0, each_of(0..2, 0..50));
        assert_eq!(case.commits().await, [50, 50]);
    };
    brokers.each(WAYS, run).await;
}

async fn without_the_automatic_store_only_a_mark_counts(brokers: Brokers) {
    let run = async |way| {
        let (case, builder) = hundred(brokers, way).await;
        let properties: Properties = "enable.auto.offset.store=false".parse().unwrap();
        let mut consumer = with_all_fetched(builder.properties(&properties)).await;
        let copies =
            Vec::from_iter(next_records(&mut consumer).await.iter().map(|it| it.into_owned()));
        assert_eq!(copies.len(), 100);
        let again = next_records(&mut consumer).await;
        consumer.commit().await.unwrap();
        assert_eq!((again.len(), case.commits().await), (100, vec![0, 0]));
        again.ack();
        consumer.close().await.unwrap();
        assert_eq!(case.commits().await, [50, 50]);
    };
    brokers.each(WAYS, run).await;
}

async fn dropping_a_revocation_commits_the_batches_that_were_flushed_for_it(brokers: Brokers) {
    let run = async |protocol| {
        let (case, builder) = hundred(brokers, Way::Subscribe(protocol)).await;
        let mut consumer = with_all_fetched(builder.max_poll_records(25)).await;
        let mut held = Vec::new();
        while held.len() < 4 {
            held.push(next_records(&mut consumer).await);
        }
        let mut other = built(case.member_called("other", protocol).await).await;
        let revoking = next_revocation(&mut consumer).await;
        assert_eq!(held.drain(..).map(|it| it.iter().count()).sum::<usize>(), 100);
        drop(revoking);
        // No poll follows that could mark them.
        support::consuming::until_it_owns(&mut other, 1).await;
        assert_eq!(case.commits().await, [50, 50]);
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn a_stream_repeats_from_a_record_that_is_dropped_unacknowledged(brokers: Brokers) {
    let run = async |(way, by_partition)| {
        let (case, builder) = hundred(brokers, way).await;
        let consumer = built(builder.max_poll_records(7)).await;
        let handle = consumer.handle();
        let mut stream = match by_partition {
            false => consumer.into_stream().boxed(),
            true => {
                consumer.into_partition_streams().flat_map_unordered(None, Result::unwrap).boxed()
            }
        };
        let (mut handled, mut attempts) = (Handled::default(), BTreeMap::new());
        let mut last = BTreeMap::new();
        while last.values().filter(|offset| **offset == 49).count() < 2 {
            let record = stream.next().await.unwrap().unwrap();
            let attempt = attempts.entry((record.partition(), record.offset())).or_insert(0);
            *attempt += 1;
            if record.offset() % 13 != 10 || *attempt > 3 {
                let view = record.as_record().into_owned();
                // Flattening reads one record ahead, which is void once an earlier one is dropped.
                if record.ack() {
                    handled.note(&view.as_record());
                    last.insert(view.partition(), view.offset());
                }
            }
        }
        assert_eq!(handled.0, each_of(0..2, 0..50));
        handle.close().await.unwrap();
        assert_eq!(case.commits().await, [50, 50]);
    };
    brokers.each(WAYS.into_iter().flat_map(|way| [(way, false), (way, true)]), run).await;
}

async fn a_partition_whose_task_fails_gets_a_new_stream(brokers: Brokers) {
    let run = async |way| {
        let (case, builder) = hundred(brokers, way).await;
        let mut streams = built(builder).await.into_partition_streams();
        let (mut handled, mut opened) = (Handled::default(), 0);
        while handled.len() < 100 {
            let mut stream = streams.next().await.unwrap().unwrap();
            opened += 1;
            let done = handled.0.get(&stream.topic_partition().partition()).map_or(0, Vec::len);
            for _ in 0..13.min(50 - done) {
                let record = stream.next().await.unwrap().unwrap();
                handled.note(&record.as_record());
                assert!(record.ack());
            }
            // It fails on a record, or between two.
            if opened % 3 == 0 && done + 13 < 50 {
                drop(stream.next().await);
            }
        }
        assert_eq!(handled.0, each_of(0..2, 0..50));
        assert_eq!(streams.handle().metrics().losses(), 0);
        streams.handle().close().await.unwrap();
        assert_eq!(case.commits().await, [50, 50]);
    };
    brokers.each(WAYS, run).await;
}

#[tokio::test(start_paused = true)]
async fn only_a_new_stream_that_nobody_takes_makes_the_member_leave() {
    let (case, builder) = hundred(Brokers::InMemory, Way::Subscribe(Protocol::Eager)).await;
    let mut streams = built(builder.max_poll_interval(secs(10))).await.into_partition_streams();
    let start = Instant::now();
    while start.elapsed() < secs(60) {
        drop(streams.next().await.unwrap().unwrap());
    }
    assert_eq!(streams.handle().metrics().losses(), 0);
    sleep(secs(15)).await;
    assert_eq!((streams.handle().metrics().losses(), case.members().await.len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_peek_before_the_loop_costs_nothing() {
    let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
    let mut consumer = with_all_fetched(builder).await;
    let records = next_records(&mut consumer).await;
    assert_eq!(records.iter().next().unwrap().offset(), 0);
    Handled::default().handle(&records, 100).unwrap();
    drop(records);
    consumer.commit().await.unwrap();
    assert_eq!(case.commits().await, [50, 50]);
}

#[tokio::test(start_paused = true)]
async fn a_seek_to_retry_one_record_leaves_an_earlier_one_owed() {
    for seeks_first in [false, true] {
        let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
        let consumer = built(builder).await;
        consumer.pause([(case.name, 1)]).unwrap();
        let (handle, mut stream) = (consumer.handle(), consumer.into_stream());
        let mut records: Vec<_> = stream.by_ref().take(8).map(Result::unwrap).collect().await;
        let (seventh, third) = (seeks_first.then_some(records.remove(7)), records.remove(3));
        records.into_iter().for_each(|record| assert!(record.ack()));
        handle.seek((case.name, 0), 7).unwrap();
        drop(seventh);
        handle.commit().await.unwrap();
        assert_eq!(case.commits().await, [3, 0]);
        drop(third);
        assert_eq!(stream.next().await.unwrap().unwrap().offset(), 3);
    }
}

#[tokio::test(start_paused = true)]
async fn records_that_fail_newest_first_are_delayed_too() {
    let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
    let consumer = built(builder).await;
    consumer.pause([(case.name, 1)]).unwrap();
    let (mut stream, start) = (consumer.into_stream(), Instant::now());
    for _ in 0..6 {
        let records: Vec<_> = stream.by_ref().take(20).map(Result::unwrap).collect().await;
        records.into_iter().rev().for_each(drop);
    }
    case.assert_took(start, ms(2500)..secs(3));
}

#[tokio::test(start_paused = true)]
async fn a_failed_batch_undoes_later_ones_so_that_the_order_holds() {
    let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
    let mut consumer = built(builder.max_poll_records(10)).await;
    consumer.pause([(case.name, 1)]).unwrap();
    let (first, second) = (next_records(&mut consumer).await, next_records(&mut consumer).await);
    second.ack();
    Handled::default().handle(&first, 4).unwrap_err();
    drop(first);
    assert_eq!(read_for(&mut consumer, secs(10)).await, each_of(0..1, 4..50));
    assert_eq!(consumer.metrics().records_given_back(), 16);
}

#[tokio::test(start_paused = true)]
async fn a_seek_or_a_chosen_commit_past_unfinished_records_stands() {
    for (to, from) in [(SeekTo::Offset(5), 5), (SeekTo::Offset(10), 10), (SeekTo::End, 50)] {
        let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
        let mut consumer = built(builder.max_poll_records(10)).await;
        consumer.pause([(case.name, 1)]).unwrap();
        let records = next_records(&mut consumer).await;
        consumer.seek((case.name, 0), to).unwrap();
        drop(records);
        let read = read_for(&mut consumer, secs(10)).await;
        assert_eq!(read.into_values().flatten().collect::<Vec<_>>(), Vec::from_iter(from..50));
        assert_eq!(case.commits().await, [50, 0]);
    }
    let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
    let mut consumer = built(builder.enable_auto_commit(false).max_poll_records(10)).await;
    consumer.pause([(case.name, 1)]).unwrap();
    let records = next_records(&mut consumer).await;
    consumer.commit_offsets(records.next_offsets()).await.unwrap();
    drop(records);
    assert_eq!(read_for(&mut consumer, secs(10)).await, each_of(0..1, 10..50));
}

#[tokio::test(start_paused = true)]
async fn a_record_that_keeps_failing_is_delayed_and_logged_and_holds_up_no_other_partition() {
    let log = Log::capture();
    let (case, builder) = hundred(Brokers::InMemory, Way::Subscribe(Protocol::Eager)).await;
    let mut consumer = with_all_fetched(builder).await;
    let (mut handled, mut attempts, start) = (Handled::default(), 0, Instant::now());
    while start.elapsed() < secs(60) {
        for record in &next_records(&mut consumer).await {
            if (record.partition(), record.offset()) == (0, 10) {
                attempts += 1;
                break;
            }
            handled.note(&record);
            assert!(start.elapsed() < ms(1));
        }
    }
    assert!((60..70).contains(&attempts), "{attempts}");
    assert_eq!(handled.0, Offsets::from([(0, (0..10).collect()), (1, (0..50).collect())]));
    assert_eq!(case.commits().await, [10, 50]);
    assert_eq!(log.text().matches("WARN").count(), 7, "{}", log.text());
    log.assert_has(&["has come back 2 times", "offset=10"]);
    // The records that wait are not fetched again.
    let (fetched, bytes) = (consumer.metrics().fetched_bytes(), 2 * 5 * 200);
    assert!(fetched < bytes, "{fetched}");
}

async fn a_program_that_only_counts_or_peeks_is_told_which_call_to_add(brokers: Brokers) {
    let run = async |peeks| {
        let (case, builder) = hundred(brokers, Way::Subscribe(Protocol::Eager)).await;
        let mut consumer = built(builder).await;
        let spin = async {
            loop {
                match consumer.poll().await {
                    Ok(Event::Records(records)) if peeks => _ = records.iter().next(),
                    Ok(_) => {}
                    Err(error) => break error,
                }
            }
        };
        let error = case.within(secs(12), spin).await;
        assert_error(&error, ErrorKind::InvalidState, &["Records::ack", "offset 0"]);
        assert!(!error.is_fatal());
        consumer.close().await.unwrap();
        assert_eq!(case.commits().await, [0, 0]);

        let counter = poll_in_background(built(case.member(Protocol::Eager)).await);
        case.until_committed(&[50, 50]).await;
        assert_eq!(counter.metrics().records(), 100);
    };
    brokers.each([false, true], run).await;
}

#[tokio::test(start_paused = true)]
async fn a_stream_that_never_acknowledges_is_told_which_call_to_add() {
    let (_case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
    let mut errors = built(builder).await.into_stream().filter_map(async |it| it.err()).boxed();
    assert_error(&errors.next().await.unwrap(), ErrorKind::InvalidState, &["StreamRecord::ack"]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_says_that_it_leaves_live_records_out() {
    let log = Log::capture();
    let (case, builder) = hundred(Brokers::InMemory, Way::Assign).await;
    let mut consumer = with_all_fetched(builder.enable_auto_commit(false)).await;
    let records = next_records(&mut consumer).await;
    consumer.commit().await.unwrap();
    assert!(!log.text().contains("WARN"));
    assert_eq!(records.iter().count(), 100);
    consumer.commit().await.unwrap();
    log.assert_has(&["WARN", "Records::commit"]);
    assert_eq!(case.commits().await, [0, 0]);
    records.commit().await.unwrap();
    assert_eq!((case.commits().await, case.requests(Api::OffsetCommit).len()), (vec![50, 50], 2));
}

#[tokio::test(start_paused = true)]
async fn committing_records_whose_partition_has_gone_fails() {
    let (case, builder) = hundred(Brokers::InMemory, Way::Subscribe(Protocol::Eager)).await;
    let mut consumer = with_all_fetched(builder).await;
    let records = next_records(&mut consumer).await;
    let _other = built(case.member_called("other", Protocol::Eager).await).await;
    poll_until(&mut consumer, |it| matches!(it, Event::Assigned(_)).then_some(())).await;
    assert_eq!(records.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    assert_eq!(case.commits().await, [0, 0]);
}

support::on_both!(
    what_follows_a_failed_record_comes_again_with_it,
    records_that_were_never_iterated_come_again,
    a_cancelled_loop_leaves_the_record_in_hand_too,
    a_task_that_fails_panics_or_is_aborted_gives_its_records_back,
    a_pass_that_only_looks_does_not_hide_the_failure_of_another,
    records_that_are_given_back_after_the_loop_come_again,
    a_commit_after_a_good_batch_covers_no_failed_one,
    without_the_automatic_store_only_a_mark_counts,
    dropping_a_revocation_commits_the_batches_that_were_flushed_for_it,
    a_stream_repeats_from_a_record_that_is_dropped_unacknowledged,
    a_partition_whose_task_fails_gets_a_new_stream,
    a_program_that_only_counts_or_peeks_is_told_which_call_to_add,
);
