//! How acknowledgements travel, and how the application learns what came of them.

use ottla::share::AcknowledgeType::{Accept, Reject};
use ottla::{ErrorKind, TopicPartition};
use ottla_codec::ResponseError::{InvalidRecordState, RequestTimedOut};
use ottla_testkit::ShareState::Acknowledged;
use ottla_testkit::{Api, Fault};
use support::{Brokers, Case, Log, apply_and_refuse, assert_error, eventually, ms, refuse};
use tokio::time::sleep;

use crate::{
    accept, built, configure, counts_after_a_cut, greedy, left_over, member, next, poll, queue,
    states,
};

/// A member of these settings fetches only when it is asked to, so each commit is a request of its own.
fn frugal(case: &Case) -> ottla::share::ShareConsumerBuilder {
    greedy(case).prefetch_max_bytes(1024)
}

/// Records that fill such a member's memory.
async fn fill_large(case: &Case, partitions: i32, count: usize) {
    case.append(case.name, 0..partitions, &vec![[0; 2000]; count]).await;
}

async fn acknowledgements_ride_on_fetches_as_ranges(brokers: Brokers) {
    let case = queue(brokers, 0).await;
    case.fill_batches(0..1, 20, 100).await;
    let mut consumer = built(greedy(&case).max_poll_records(100)).await;
    while consumer.metrics().records() < 2000 {
        poll(&mut consumer).await.iter().for_each(|record| record.accept());
    }
    consumer.commit().await.unwrap();
    assert_eq!(consumer.metrics().accepted(), 2000);
    let largest = case.requests(Api::ShareFetch).iter().map(|it| it.size()).max().unwrap();
    assert!(largest < 200, "{largest}");
    let alone = case.requests(Api::ShareAcknowledge).len();
    assert!(alone <= brokers.pick(0, 10), "{alone}");
}

#[tokio::test(start_paused = true)]
async fn with_no_fetch_to_ride_on_they_go_alone_soon() {
    let case = queue(Brokers::InMemory, 0).await;
    fill_large(&case, 1, 2).await;
    let mut stream = built(frugal(&case)).await.into_stream();
    let (first, _second) = (next(&mut stream).await, next(&mut stream).await);
    first.accept();
    sleep(ms(60)).await;
    assert_eq!(states(&case)[0], (Acknowledged, 1));
    assert_eq!(case.requests(Api::ShareAcknowledge).len(), 1);
}

async fn each_answer_is_observed_until_the_close(brokers: Brokers) {
    let case = queue(brokers, 5).await;
    let mut consumer = built(greedy(&case)).await;
    let mut answers = consumer.acknowledgements();
    let records = poll(&mut consumer).await;
    records.iter().last().unwrap().reject();
    records.commit().await.unwrap();
    consumer.close().await.unwrap();
    let mut seen = Vec::new();
    while let Some(it) = answers.next().await {
        assert_eq!(it.topic_partition(), &TopicPartition::new(case.name, 0));
        seen.push((it.offsets(), it.kind(), it.error().is_none()));
    }
    seen.sort_by_key(|(offsets, ..)| offsets.start);
    assert_eq!(seen, [(0..4, Accept, true), (4..5, Reject, true)]);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_shows_in_its_partitions_result_the_answers_the_metrics_and_the_log() {
    let (case, log) = (Brokers::InMemory.case(2).await, Log::capture());
    configure(&case, &[]).await;
    case.fill(0..2, 1).await;
    let mut stream = built(greedy(&case)).await.into_stream();
    let (handle, other) = (stream.handle(), stream.handle());
    let mut answers = handle.acknowledgements();
    let both = [next(&mut stream).await, next(&mut stream).await];
    let refusal = refuse(InvalidRecordState).partition(case.name, 1);
    case.inject(refusal.clone().on(Api::ShareFetch)).may_not_fire();
    case.inject(refusal.on(Api::ShareAcknowledge)).may_not_fire();
    both.into_iter().for_each(|record| record.accept());

    let results = Vec::from_iter(handle.commit_each().await.unwrap().into_values());
    let [Ok(()), Err(error)] = &results[..] else { panic!("{results:?}") };
    assert_error(error, ErrorKind::NotAssigned, &["cannot accept", "INVALID_RECORD_STATE"]);
    assert_eq!((error.partition(), error.may_be_written()), (Some(1), false));
    // Each handle tells of it once.
    handle.commit().await.unwrap();
    other.commit().await.unwrap_err();
    for answer in [answers.next().await.unwrap(), answers.next().await.unwrap()] {
        assert_eq!(answer.error().is_some(), answer.topic_partition().partition() == 1);
    }
    assert_eq!((handle.metrics().accepted(), handle.metrics().failed_acknowledgements()), (1, 1));
    log.assert_has(&["an acknowledgement has failed", "INVALID_RECORD_STATE"]);
}

async fn an_acknowledgement_whose_answer_is_lost_may_have_counted(brokers: Brokers) {
    let test = async |(fault, is_applied): (Fault, bool)| {
        let case = queue(brokers, 0).await;
        fill_large(&case, 1, 2).await;
        let mut stream = built(frugal(&case)).await.into_stream();
        let (first, second) = (next(&mut stream).await, next(&mut stream).await);
        let handle = stream.handle();
        case.inject(fault.on(Api::ShareAcknowledge).times(1));
        first.accept();
        let error = handle.commit().await.unwrap_err();
        assert_error(&error, ErrorKind::Connection, &["cannot accept the offsets 0..1"]);
        assert!(error.may_be_written());

        // The other lock has gone with the connection, so nothing is sent for it.
        second.accept();
        let error = handle.commit().await.unwrap_err();
        assert_error(&error, ErrorKind::Connection, &["1..2", "session has ended"]);
        assert!(!error.may_be_written());
        assert_eq!(handle.metrics().failed_acknowledgements(), 2);
        for offset in i64::from(is_applied)..2 {
            let again = next(&mut stream).await;
            assert_eq!(again.offset(), offset);
            assert!(counts_after_a_cut(brokers).contains(&again.delivery_count()), "{again:?}");
            again.accept();
        }
        handle.close().await.unwrap();
        assert_eq!(left_over(&case).await, [0; 0]);
    };
    brokers.each([(Fault::drop_reply(), true), (Fault::disconnect(), false)], test).await;
}

#[tokio::test(start_paused = true)]
async fn a_failed_write_or_a_missing_answer_leaves_the_outcome_in_doubt() {
    for fault in [apply_and_refuse(RequestTimedOut), Fault::omit()] {
        let case = queue(Brokers::InMemory, 1).await;
        let mut consumer = built(member(&case)).await;
        let records = poll(&mut consumer).await;
        case.inject(fault.on(Api::ShareFetch).times(1));
        assert!(records.commit().await.unwrap_err().may_be_written());
        case.fill(0..1, 1).await;
        assert_eq!(accept(&mut consumer, 1).await, [(1, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_nobody_waited_for_is_kept_for_the_next_commit() {
    let case = queue(Brokers::InMemory, 1).await;
    let mut consumer = built(member(&case)).await;
    let records = poll(&mut consumer).await;
    case.inject(Fault::disconnect().on(Api::ShareFetch).times(1));
    records.accept();
    eventually("it fails", async || consumer.metrics().failed_acknowledgements() == 1).await;
    assert_eq!(accept(&mut consumer, 1).await, [(0, 2)]);
    assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::Connection);
}

support::on_both!(
    acknowledgements_ride_on_fetches_as_ranges,
    each_answer_is_observed_until_the_close,
    an_acknowledgement_whose_answer_is_lost_may_have_counted,
);
