//! A transaction is read whole or not at all, and its result tells which.

use ottla::producer::TransactionalProducer;
use ottla::{ErrorKind, Record};
use ottla_testkit::{Api, Fault};
use support::{Case, assert_error, eventually, ms, numbers, secs};

use super::write;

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

/// Turns to a topic that takes batches of up to 300 bytes.
async fn use_small_topic(case: &mut Case) {
    case.name = case.add_topic_with("small", |it| it.config("max.message.bytes", "300")).await;
}

/// Also with transactions that are empty.
async fn only_committed_records_are_read(case: Case) {
    let producer = case.transactional_producer().await;
    producer.begin().await.unwrap().commit().await.unwrap();
    write(&case, &producer, "a").await.commit().await.unwrap();
    write(&case, &producer, "b").await.abort().await.unwrap();
    producer.begin().await.unwrap().abort().await.unwrap();
    write(&case, &producer, "c").await.commit().await.unwrap();
    assert_committed(&case, &producer, &["a", "c"]).await;
}

/// The first EndTxn is held up, its retry succeeds, and it arrives in the next transaction.
async fn a_late_commit_does_not_commit_the_next_transaction(case: Case) {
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
async fn a_late_abort_does_not_tear_the_next_transaction(case: Case) {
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
async fn a_late_write_does_not_join_the_next_transaction(case: Case) {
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
async fn lost_replies_leave_each_transaction_whole(case: Case) {
    let mut repeated = vec![Api::Produce, Api::EndTxn];
    match case.transaction_version {
        1 => repeated.extend([Api::InitProducerId, Api::AddPartitionsToTxn]),
        // The broker adds partitions and raises the epoch by itself.
        _ => drop(case.inject(Fault::drop_reply().on(Api::InitProducerId).times(1))),
    }
    for api in repeated {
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
async fn a_failed_record_that_nobody_awaited_rules_the_commit_out(case: Case) {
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
async fn a_commit_that_timed_out_goes_on_and_cannot_be_aborted(case: Case) {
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
async fn dropping_an_open_transaction_aborts_it(case: Case) {
    let producer = case.transactional_producer().await;
    let kept = write(&case, &producer, "a").await;
    drop(kept.clone());
    kept.commit().await.unwrap();
    drop(write(&case, &producer, "b").await);
    assert_committed(&case, &producer, &["a"]).await;
}

/// The record is still lingering when both the future and the transaction are dropped.
async fn dropping_after_a_commit_began_does_not_abort(case: Case) {
    let producer = case.transactional_producer().await;
    let transaction = producer.begin().await.unwrap();
    let held = case.inject(Fault::hold_request().on(Api::Produce));
    transaction.send(case.record("a")).await.unwrap();
    assert!(futures_util::FutureExt::now_or_never(transaction.commit()).is_none());
    drop(transaction);
    held.fired().await;
    held.release();
    assert_committed(&case, &producer, &["a"]).await;
}

/// A clone that sends after the commit is refused.
async fn several_tasks_send_in_one_transaction(case: Case) {
    let producer = case.transactional_producer().await;
    let transaction = producer.begin().await.unwrap();
    let tasks = (0..8).map(|_| {
        let (transaction, topic) = (transaction.clone(), case.name);
        tokio::spawn(async move {
            for _ in 0..50 {
                transaction.send(Record::to(topic).partition(0).value("v")).await.unwrap();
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
async fn a_fenced_producer_stays_fenced(case: Case) {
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
async fn a_split_batch_stays_in_its_transaction(mut case: Case) {
    use_small_topic(&mut case).await;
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
async fn requests_follow_the_clusters_transaction_version(case: Case) {
    let producer = case.transactional_producer().await;
    write(&case, &producer, "a").await.commit().await.unwrap();
    assert_committed(&case, &producer, &["a"]).await;
    let is_v2 = case.transaction_version == 2;
    assert_eq!(case.requests(Api::AddPartitionsToTxn).is_empty(), is_v2);
    for (api, first_of_v2) in [(Api::Produce, 12), (Api::EndTxn, 5)] {
        let versions = Vec::from_iter(case.requests(api).iter().map(|it| it.version()));
        assert!(versions.len() >= 2, "{api}: {versions:?}");
        assert!(versions.iter().all(|&v| (v >= first_of_v2) == is_v2), "{api}: {versions:?}");
    }
}

/// The piece behind the oversized record must not take the first record's sequence number, under
/// which the broker would acknowledge it unwritten.
async fn no_piece_of_a_split_batch_follows_one_that_failed(mut case: Case) {
    use_small_topic(&mut case).await;
    let producer = case.transactional().linger(secs(1)).build_transactional().await.unwrap();
    let transaction = write(&case, &producer, "first").await;
    let oversized = transaction.send(case.record(&"x".repeat(400))).await.unwrap();
    let behind = transaction.send(case.record("behind")).await.unwrap();
    assert_eq!(oversized.await.unwrap_err().kind(), ErrorKind::RecordTooLarge);
    let error = behind.await.unwrap_err();
    assert!(error.requires_abort() && !error.may_be_written(), "{error}");
    let error = transaction.commit().await.unwrap_err();
    assert_error(&error, ErrorKind::RecordTooLarge, &["cannot commit"]);
    assert_committed(&case, &producer, &[]).await;
}

/// Asking for a new epoch would abort the successor's transaction, whatever epoch is claimed.
async fn an_abort_of_unsent_records_does_not_fence_the_successor(case: Case) {
    let old = case.transactional_producer().await;
    old.partition_count(case.name).await.unwrap();
    let new = case.transactional_producer().await;
    let open = write(&case, &new, "a").await;
    // The second `begin` waits for whatever follows the first abort.
    for _ in 0..2 {
        if let Ok(zombie) = old.begin().await {
            let _ = zombie.try_send(case.record("zombie"));
        }
    }
    open.commit().await.unwrap();
    assert_committed(&case, &new, &["a"]).await;
}

/// It would otherwise last until the broker's timeout, which under version 1 ends the producer.
async fn an_abort_does_not_wait_for_a_partition_that_cannot_be_added(case: Case) {
    let producer = case.transactional().max_block(secs(20)).build_transactional().await.unwrap();
    let transaction = write(&case, &producer, "a").await;
    let cut = case.inject(Fault::disconnect().on(Api::AddPartitionsToTxn).on(Api::Produce));
    transaction.send(case.record("b").partition(1)).await.unwrap();
    cut.fired().await;
    transaction.abort().await.unwrap();
    cut.remove();
    assert_committed(&case, &producer, &[]).await;
}

/// The coordinator is still writing the commit's markers, and may never hear of the next one.
async fn an_abort_can_follow_a_commit_at_once(case: Case) {
    let producer = case.transactional_producer().await;
    for turns in 0..20 {
        write(&case, &producer, "a").await.commit().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.send(case.record("aborted")).await.unwrap();
        tokio::time::sleep(ms(turns / 2)).await;
        transaction.abort().await.unwrap();
    }
    assert_committed(&case, &producer, &["a"; 20]).await;
}

/// Under version 2 the answer proves the abort. Under version 1 it is the same as if the commit had
/// gone through and a successor had come since.
async fn a_commit_that_is_retried_past_the_transactions_timeout_fails(case: Case) {
    let producer = case.transactional().transaction_timeout(secs(5)).build_transactional().await;
    let producer = producer.unwrap();
    let transaction = write(&case, &producer, "a").await;
    let plain = case.client.producer().build().await.unwrap();
    plain.send(case.record("behind")).await.unwrap().await.unwrap();
    let cut = case.inject(Fault::disconnect().on(Api::EndTxn));
    let (committed, ()) = tokio::join!(transaction.commit(), async {
        eventually("the broker aborts", async || case.values(0).await == ["behind"]).await;
        cut.remove();
    });
    let error = committed.unwrap_err();
    assert_error(&error, ErrorKind::Fenced, &["transaction.timeout.ms"]);
    assert!(error.is_fatal(), "{error}");
    assert_eq!(error.may_be_written(), case.transaction_version == 1, "{error}");
    assert_committed(&case, &case.transactional_producer().await, &["behind"]).await;
}

support::on_both!(
    only_committed_records_are_read,
    a_late_commit_does_not_commit_the_next_transaction,
    a_late_abort_does_not_tear_the_next_transaction,
    a_late_write_does_not_join_the_next_transaction,
    lost_replies_leave_each_transaction_whole,
    a_failed_record_that_nobody_awaited_rules_the_commit_out,
    a_commit_that_timed_out_goes_on_and_cannot_be_aborted,
    dropping_an_open_transaction_aborts_it,
    dropping_after_a_commit_began_does_not_abort,
    several_tasks_send_in_one_transaction,
    a_fenced_producer_stays_fenced,
    a_split_batch_stays_in_its_transaction,
    requests_follow_the_clusters_transaction_version,
    no_piece_of_a_split_batch_follows_one_that_failed,
    an_abort_of_unsent_records_does_not_fence_the_successor,
    an_abort_does_not_wait_for_a_partition_that_cannot_be_added,
    an_abort_can_follow_a_commit_at_once,
    a_commit_that_is_retried_past_the_transactions_timeout_fails,
);
