//! A transaction is read whole or not at all, and its result tells which.

use ottla::admin::NewTopic;
use ottla::producer::{Transaction, TransactionalProducer};
use ottla::{ErrorKind, Record};
use ottla_testkit::{Api, Fault};

use super::Case;
use crate::{assert_error, eventually, numbers, secs};

/// Opens a transaction and waits until its one record is in the log.
async fn write(case: &Case, producer: &TransactionalProducer, value: &str) -> Transaction {
    let transaction = producer.begin().await.unwrap();
    transaction.send(case.record(value)).await.unwrap().await.unwrap();
    transaction
}

/// Commits a last record, and checks what is committed before it.
async fn assert_committed(case: &Case, producer: &TransactionalProducer, expected: &[&str]) {
    write(case, producer, "end").await.commit().await.unwrap();
    // A commit is answered before its markers are written.
    let mut values = Vec::new();
    eventually("the last commit shows", async || {
        values = case.values(0).await;
        values.last().is_some_and(|value| value == "end")
    })
    .await;
    assert_eq!(values[..values.len() - 1], *expected);
}

/// Also with transactions that are empty.
pub async fn only_committed_records_are_read(case: Case) {
    let producer = case.transactional_producer().await;
    producer.begin().await.unwrap().commit().await.unwrap();
    write(&case, &producer, "a").await.commit().await.unwrap();
    write(&case, &producer, "b").await.abort().await.unwrap();
    producer.begin().await.unwrap().abort().await.unwrap();
    write(&case, &producer, "c").await.commit().await.unwrap();
    assert_committed(&case, &producer, &["a", "c"]).await;
}

/// The first EndTxn is held up, its retry succeeds, and it arrives in the next transaction.
pub async fn a_late_commit_does_not_commit_the_next_transaction(case: Case) {
    let producer = case.transactional_producer().await;
    let held = case.inject(Fault::hold_request().on(Api::EndTxn).times(1));
    write(&case, &producer, "a").await.commit().await.unwrap();
    let next = write(&case, &producer, "b").await;
    held.release();
    held.settled().await;
    next.abort().await.unwrap();
    assert_committed(&case, &producer, &["a"]).await;
}

/// It would abort the first half, and the commit would take the rest.
pub async fn a_late_abort_does_not_tear_the_next_transaction(case: Case) {
    let producer = case.transactional_producer().await;
    let held = case.inject(Fault::hold_request().on(Api::EndTxn).times(1));
    write(&case, &producer, "a").await.abort().await.unwrap();
    let next = write(&case, &producer, "b").await;
    held.release();
    held.settled().await;
    next.send(case.record("c")).await.unwrap();
    next.commit().await.unwrap();
    assert_committed(&case, &producer, &["b", "c"]).await;
}

/// A Produce of an aborted transaction arrives while the next is open on the same partition.
pub async fn a_late_write_does_not_join_the_next_transaction(case: Case) {
    let producer = case.transactional_producer().await;
    let first = write(&case, &producer, "a").await;
    let held = case.inject(Fault::hold_request().on(Api::Produce).times(1));
    first.send(case.record("late")).await.unwrap();
    held.fired().await;
    first.abort().await.unwrap();
    let next = write(&case, &producer, "b").await;
    held.release();
    held.settled().await;
    next.commit().await.unwrap();
    assert_committed(&case, &producer, &["b"]).await;
}

/// Every kind of request of a transaction is applied once unheard.
pub async fn lost_replies_leave_each_transaction_whole(case: Case) {
    for api in [Api::InitProducerId, Api::AddPartitionsToTxn, Api::Produce, Api::EndTxn] {
        case.inject(Fault::drop_reply().on(api).times(1));
        case.inject(Fault::drop_reply().on(api).skip(2).times(1));
    }
    let producer = case.transactional_producer().await;
    for value in ["a", "b", "c"] {
        write(&case, &producer, "aborted").await.abort().await.unwrap();
        write(&case, &producer, value).await.commit().await.unwrap();
    }
    assert_committed(&case, &producer, &["a", "b", "c"]).await;
}

/// The producer is good for the next transaction.
pub async fn a_failed_record_that_nobody_awaited_rules_the_commit_out(case: Case) {
    let producer = case.transactional().delivery_timeout(secs(6)).build_transactional().await;
    let producer = producer.unwrap();
    write(&case, &producer, "a").await.commit().await.unwrap();
    let transaction = write(&case, &producer, "written").await;
    let cut = case.inject(Fault::disconnect().on(Api::Produce));
    transaction.send(case.record("never written")).await.unwrap();
    let error = transaction.commit().await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["cannot commit", "delivery.timeout.ms"]);
    assert!(error.requires_abort() && !error.may_be_written() && !error.is_fatal());
    transaction.abort().await.unwrap();
    cut.remove();
    assert_committed(&case, &producer, &["a"]).await;
}

/// Only `commit` can be called again, and it gives the outcome.
pub async fn a_commit_that_timed_out_goes_on_and_cannot_be_aborted(case: Case) {
    let producer = case.transactional().max_block(secs(6)).build_transactional().await.unwrap();
    let transaction = write(&case, &producer, "a").await;
    let lost = case.inject(Fault::drop_reply().on(Api::EndTxn));
    let error = transaction.commit().await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["max.block.ms"]);
    assert!(error.may_be_written() && !error.requires_abort() && !error.is_fatal());
    assert_error(&transaction.abort().await.unwrap_err(), ErrorKind::InvalidState, &["commit"]);
    lost.remove();
    transaction.commit().await.unwrap();
    assert_committed(&case, &producer, &["a"]).await;
}

/// Only the last clone does.
pub async fn dropping_an_open_transaction_aborts_it(case: Case) {
    let producer = case.transactional_producer().await;
    let kept = write(&case, &producer, "a").await;
    drop(kept.clone());
    kept.commit().await.unwrap();
    drop(write(&case, &producer, "b").await);
    assert_committed(&case, &producer, &["a"]).await;
}

/// The record is still lingering when both the future and the transaction are dropped.
pub async fn dropping_after_a_commit_began_does_not_abort(case: Case) {
    let producer = case.transactional_producer().await;
    let transaction = producer.begin().await.unwrap();
    let held = case.inject(Fault::hold_request().on(Api::Produce));
    transaction.send(case.record("a")).await.unwrap();
    assert!(futures_util::FutureExt::now_or_never(transaction.commit()).is_none());
    drop(transaction);
    held.release();
    assert_committed(&case, &producer, &["a"]).await;
}

/// A clone that sends after the commit is refused.
pub async fn several_tasks_send_in_one_transaction(case: Case) {
    let producer = case.transactional_producer().await;
    let transaction = producer.begin().await.unwrap();
    let tasks = (0..8).map(|_| {
        let (transaction, topic) = (transaction.clone(), case.name.clone());
        tokio::spawn(async move {
            for _ in 0..50 {
                transaction.send(Record::to(&topic).partition(0).value("v")).await.unwrap();
            }
            transaction
        })
    });
    let clones = futures_util::future::try_join_all(tasks).await.unwrap();
    transaction.commit().await.unwrap();
    let error = clones[0].send(case.record("too late")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidState, "{error}");
    assert_committed(&case, &producer, &["v"; 400]).await;
}

/// It is fenced just before its commit, and every later call gives that cause.
pub async fn a_fenced_producer_stays_fenced(case: Case) {
    let old = case.transactional_producer().await;
    let transaction = write(&case, &old, "zombie").await;
    let new = case.transactional_producer().await;
    let errors = [
        transaction.commit().await.unwrap_err(),
        transaction.abort().await.unwrap_err(),
        transaction.send(case.record("zombie")).await.unwrap_err(),
        old.begin().await.unwrap_err(),
    ];
    for error in errors {
        assert_error(&error, ErrorKind::Fenced, &["transactional.id"]);
        assert!(error.is_fatal() && !error.may_be_written(), "{error}");
    }
    assert_committed(&case, &new, &[]).await;
}

/// The pieces of an aborted one are not read, and those of a committed one are.
pub async fn a_split_batch_stays_in_its_transaction(mut case: Case) {
    case.name.push_str("-small");
    let topic = NewTopic::new(&case.name).config("max.message.bytes", "300");
    case.client.admin().create_topic(topic).await.unwrap();
    let producer = case.transactional().linger(secs(1)).build_transactional().await.unwrap();
    let values = numbers(0..200);
    for commit in [false, true] {
        let transaction = producer.begin().await.unwrap();
        let mut last = None;
        for value in &values {
            last = Some(transaction.send(case.record(value)).await.unwrap());
        }
        last.unwrap().await.unwrap();
        if commit { transaction.commit().await } else { transaction.abort().await }.unwrap();
    }
    assert_committed(&case, &producer, &Vec::from_iter(values.iter().map(|v| &**v))).await;
}

/// The brokers offer the newer requests under both, and only the feature says what they mean.
pub async fn requests_follow_the_clusters_transaction_version(case: Case) {
    let producer = case.transactional_producer().await;
    write(&case, &producer, "a").await.commit().await.unwrap();
    assert_committed(&case, &producer, &["a"]).await;
    let is_v2 = case.transaction_version == 2;
    assert_eq!(case.versions(Api::AddPartitionsToTxn).is_empty(), is_v2);
    for (api, first_of_v2) in [(Api::Produce, 12), (Api::EndTxn, 5)] {
        let versions = case.versions(api);
        assert!(versions.len() >= 2, "{api}: {versions:?}");
        assert!(versions.iter().all(|&v| (v >= first_of_v2) == is_v2), "{api}: {versions:?}");
    }
}
