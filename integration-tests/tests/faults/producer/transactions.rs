//! Transactions when a coordinator answers with errors, moves or forgets. Each test runs under both
//! transaction versions.

use ottla::producer::TransactionalProducer;
use ottla::{ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::{Brokers, Case, Rig, apply_and_refuse, assert_error, refuse, secs};
use tokio::time::{sleep, timeout};

use super::{send_offset, write};

async fn on_each_version(brokers: Brokers, test: impl AsyncFn(Case, TransactionalProducer)) {
    let run = async |version| {
        println!("transaction.version={version}");
        let case = brokers.case_under(version, 2).await;
        let producer = case.transactional_producer().await;
        test(case, producer).await;
    };
    brokers.each([1, 2], run).await;
}

#[tokio::test(start_paused = true)]
async fn a_sequence_error_aborts_before_the_epoch_changes() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        let transaction = write(&case, &producer, "first half").await;
        case.inject(refuse(E::OutOfOrderSequenceNumber).on(Api::Produce).times(1));
        let error = transaction.send(case.record("refused")).await.unwrap().await.unwrap_err();
        assert!(error.requires_abort(), "{error}");
        assert!(transaction.send(case.record("second half")).await.unwrap_err().requires_abort());
        assert!(transaction.commit().await.unwrap_err().requires_abort());
        write(&case, &producer, "next").await.commit().await.unwrap();
        assert_eq!(case.values(0).await, ["next"]);

        let apis = case.mock().requests().into_iter().map(|request| request.api());
        let apis =
            Vec::from_iter(apis.filter(|api| [Api::InitProducerId, Api::EndTxn].contains(api)));
        assert_eq!(apis[..2], [Api::InitProducerId, Api::EndTxn]);
    })
    .await;
}

async fn a_record_that_is_not_accepted_rules_the_commit_out(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let transaction = write(&case, &producer, "a").await;
        transaction.send(case.record("b").partition(9)).await.unwrap_err();
        let error = transaction.commit().await.unwrap_err();
        assert_error(&error, ErrorKind::UnknownPartition, &["cannot commit"]);
        write(&case, &producer, "next").await.commit().await.unwrap();
        assert_eq!(case.stable_values(case.name).await, ["next"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_fails_if_nothing_ever_reached_the_coordinator() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        let denied = refuse(E::TopicAuthorizationFailed).on(Api::AddPartitionsToTxn);
        let denied = case.inject(denied.on(Api::Produce));
        let transaction = producer.begin().await.unwrap();
        transaction.send(case.record("a")).await.unwrap();
        let error = transaction.commit().await.unwrap_err();
        assert!(error.requires_abort() && error.kind() == ErrorKind::Authorization, "{error}");
        denied.remove();
        write(&case, &producer, "next").await.commit().await.unwrap();
        assert_eq!(case.values(0).await, ["next"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_unexplained_error_on_commit_is_an_unknown_outcome() {
    let error = E::UnknownServerError;
    for (fault, written) in [(refuse(error), 0), (apply_and_refuse(error), 1)] {
        on_each_version(Brokers::InMemory, async |case, producer| {
            case.inject(fault.clone().on(Api::EndTxn));
            let error = write(&case, &producer, "a").await.commit().await.unwrap_err();
            assert!(error.may_be_written() && !error.requires_abort(), "{error}");
            assert_eq!(case.values(0).await.len(), written);
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_transactional_id_is_fatal_and_never_taken_again() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        write(&case, &producer, "a").await.commit().await.unwrap();
        case.mock().forget_transactional_id(case.name);
        let transaction = producer.begin().await.unwrap();
        transaction.send(case.record("b")).await.unwrap();
        transaction.commit().await.unwrap_err();
        let error = producer.begin().await.unwrap_err();
        assert!(error.is_fatal() && error.kind() == ErrorKind::Fenced, "{error}");
        assert_eq!(case.mock().request_count(Api::InitProducerId), 1);
        assert_eq!(case.values(0).await, ["a"]);
    })
    .await;
}

async fn a_transaction_that_outlasts_its_timeout_does_not_commit(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let transaction = write(&case, &producer, "a").await;
        sleep(secs(90)).await;
        let error = transaction.commit().await.unwrap_err();
        assert!(error.is_fatal() && error.kind() == ErrorKind::Fenced, "{error}");
        assert!(!error.may_be_written() && case.stable_values(case.name).await.is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_survives_its_coordinator_and_its_leader() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        let transaction = write(&case, &producer, "a").await;
        case.mock().kill(case.mock().transaction_coordinator(case.name).unwrap()).unwrap();
        case.mock().kill(case.mock().leader(case.name, 0).unwrap()).unwrap();
        for busy in [E::ConcurrentTransactions, E::CoordinatorLoadInProgress] {
            case.inject(refuse(busy).on(Api::EndTxn).on(Api::AddPartitionsToTxn).times(3));
        }
        transaction.send(case.record("b")).await.unwrap();
        transaction.send(case.record("c").partition(1)).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!([case.values(0).await, case.values(1).await].concat(), ["a", "b", "c"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_producer_goes_on_when_its_epochs_run_out() {
    on_each_version(Brokers::InMemory, async |case, _| {
        case.mock().set_producer_epoch(case.name, i16::MAX - 4).unwrap();
        let producer = case.transactional_producer().await;
        for _ in 0..6 {
            // A failed batch costs an epoch under either version.
            case.inject(refuse(E::InvalidRecord).on(Api::Produce).skip(1).times(1));
            let failing = write(&case, &producer, "aborted").await;
            failing.send(case.record("refused")).await.unwrap();
            failing.commit().await.unwrap_err();
            write(&case, &producer, "v").await.commit().await.unwrap();
        }
        assert_eq!(case.values(0).await, ["v"; 6]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_takes_effect_only_between_transactions() {
    let case = Brokers::InMemory.case_under(1, 2).await;
    let producer = case.transactional_producer().await;
    let transaction = write(&case, &producer, "a").await;
    case.mock().set_transaction_version(2);
    (1..=3).for_each(|broker| case.mock().disconnect(broker).unwrap());
    transaction.send(case.record("b").partition(1)).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(case.mock().request_count(Api::AddPartitionsToTxn), 2);
    write(&case, &producer, "c").await.commit().await.unwrap();

    let ends = case.mock().requests().into_iter().filter(|request| request.api() == Api::EndTxn);
    assert_eq!(Vec::from_iter(ends.map(|request| request.version())), [4, 5]);
    assert_eq!(case.mock().request_count(Api::AddPartitionsToTxn), 2);
    assert_eq!(case.values(0).await, ["a", "c"]);
}

async fn close_aborts_what_is_open(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let open = write(&case, &producer, "open").await;
        producer.close().await.unwrap();
        open.commit().await.unwrap_err();
        let plain = case.client.producer().build().await.unwrap();
        plain.send(case.record("behind it")).await.unwrap().await.unwrap();
        assert_eq!(case.stable_values(case.name).await, ["behind it"]);
    })
    .await;
}

async fn a_timeout_that_the_broker_refuses_names_both_settings(brokers: Brokers) {
    let case = brokers.case(1).await;
    let long = case.transactional().transaction_timeout(secs(3600));
    let error = long.build_transactional().await.unwrap_err();
    assert_error(
        &error,
        ErrorKind::Config,
        &["transaction.timeout.ms", "transaction.max.timeout.ms"],
    );
}

/// A coordinator that loses its partition and regains it says this after its write.
#[tokio::test(start_paused = true)]
async fn a_commit_that_a_loading_coordinator_refused_may_have_gone_through() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        let transaction = write(&case, &producer, "a").await;
        let loading = case.inject(apply_and_refuse(E::CoordinatorLoadInProgress).on(Api::EndTxn));
        let (committed, ()) = tokio::join!(transaction.commit(), async {
            loading.fired().await;
            case.transactional_producer().await;
            loading.remove();
        });
        let error = committed.unwrap_err();
        assert!(error.is_fatal() && error.may_be_written(), "{error}");
        assert_eq!(case.values(0).await, ["a"]);
    })
    .await;
}

/// Before Kafka 2.5 a broker gives a new epoch to whoever asks.
#[tokio::test(start_paused = true)]
async fn a_producer_that_is_replaced_while_it_renews_its_epoch_stays_fenced() {
    for is_replaced in [false, true] {
        let mock = support::mock_builder().transaction_version(1).in_memory().unwrap();
        mock.cap_version(Api::InitProducerId, 2);
        let case = Case::new(Rig::Mock(mock).into(), 1, 1).await;
        let producer = case.transactional_producer().await;
        let renewal = case.inject(Fault::hold_request().on(Api::InitProducerId).times(1));
        case.inject(Fault::drop_reply().on(Api::EndTxn).times(1));
        write(&case, &producer, "a").await.commit().await.unwrap();
        renewal.fired().await;
        if is_replaced {
            case.transactional_producer().await;
        }
        renewal.release();
        let refusal = producer.begin().await.err().map(|error| (error.kind(), error.is_fatal()));
        assert_eq!(refusal, is_replaced.then_some((ErrorKind::Fenced, true)));
        assert_eq!(case.values(0).await, ["a"]);
    }
}

async fn a_transaction_on_a_deleted_topic_aborts_and_the_next_uses_the_new_topic(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        write(&case, &producer, "old").await.commit().await.unwrap();
        case.stable_values(case.name).await;
        case.delete_topic(case.name).await;
        sleep(secs(2)).await;
        let transaction = producer.begin().await.unwrap();
        transaction.send(case.record("aborted")).await.unwrap();
        sleep(secs(5)).await;
        transaction.abort().await.unwrap();
        case.create_topic_again(1).await;
        write(&case, &producer, "new").await.commit().await.unwrap();
        assert_eq!(case.stable_values(case.name).await, ["new"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_are_retried_through_passing_errors_and_a_refusal_aborts() {
    let passing = [
        E::NotCoordinator,
        E::CoordinatorLoadInProgress,
        E::ConcurrentTransactions,
        E::UnknownTopicOrPartition,
    ];
    let refusals = [
        E::IllegalGeneration,
        E::FencedInstanceId,
        E::GroupAuthorizationFailed,
        E::TransactionAbortable,
    ];
    on_each_version(Brokers::InMemory, async |case, producer| {
        for (offset, (passing, refusal)) in (1..).zip(passing.into_iter().zip(refusals)) {
            case.inject(refuse(passing).on(Api::TxnOffsetCommit).times(2));
            let transaction = write(&case, &producer, "v").await;
            send_offset(&case, &transaction, offset).await.unwrap();
            transaction.commit().await.unwrap();

            case.inject(refuse(refusal).on(Api::TxnOffsetCommit).times(1));
            let transaction = write(&case, &producer, "aborted").await;
            let error = send_offset(&case, &transaction, 99).await.unwrap_err();
            assert!(error.requires_abort(), "{error}");
            assert!(transaction.commit().await.unwrap_err().requires_abort());
            assert_eq!(case.commits().await, [offset]);
        }
        assert_eq!(case.values(0).await, ["v"; 4]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_abort_does_not_wait_for_a_group_coordinator_that_is_away() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        let away = case.inject(refuse(E::CoordinatorNotAvailable).on(Api::TxnOffsetCommit));
        let transaction = write(&case, &producer, "aborted").await;
        let (sent, ()) = tokio::join!(send_offset(&case, &transaction, 1), async {
            away.fired_times(3).await;
            timeout(secs(5), transaction.abort()).await.unwrap().unwrap();
        });
        assert!(sent.unwrap_err().requires_abort());
        write(&case, &producer, "next").await.commit().await.unwrap();
        assert_eq!(case.values(0).await, ["next"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_that_an_abort_cuts_short_fail_with_its_cause() {
    on_each_version(Brokers::InMemory, async |case, producer| {
        case.inject(refuse(E::CoordinatorLoadInProgress).on(Api::TxnOffsetCommit));
        let transaction = producer.begin().await.unwrap();
        // Adding the partition would otherwise wait behind the offsets.
        transaction.send(Record::to(case.name).value("v")).await.unwrap().await.unwrap();
        case.inject(refuse(E::OutOfOrderSequenceNumber).on(Api::Produce));
        let doom = async {
            sleep(secs(5)).await;
            transaction.send(Record::to(case.name).value("v")).await.unwrap();
        };
        let (sent, ()) = tokio::join!(send_offset(&case, &transaction, 1), doom);
        assert_eq!(sent.unwrap_err().broker_code(), Some(E::OutOfOrderSequenceNumber.code()));
        assert!(case.values(0).await.is_empty() && case.commits().await.is_empty());
    })
    .await;
}

async fn a_sequence_error_leaves_nothing_of_its_transaction(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let transaction = write(&case, &producer, "first half").await;
        // A reply for offset 1 has the partition, the error code and the offset in a row.
        let spoil = |frame: &mut Vec<u8>| {
            let row = [[0; 13].as_slice(), &[1]].concat();
            let at = frame.windows(row.len()).position(|it| it == row).unwrap();
            frame[at + 5] = E::OutOfOrderSequenceNumber.code() as u8;
        };
        case.inject(Fault::rewrite_reply(spoil).on(Api::Produce).times(1));
        let error = transaction.send(case.record("refused")).await.unwrap().await.unwrap_err();
        assert_eq!(error.broker_code(), Some(E::OutOfOrderSequenceNumber.code()));
        let late = async { transaction.send(case.record("second half")).await?.await };
        assert!(late.await.unwrap_err().requires_abort());
        assert!(transaction.commit().await.unwrap_err().requires_abort());
        write(&case, &producer, "next").await.commit().await.unwrap();
        assert_eq!(case.stable_values(case.name).await, ["next"]);
    })
    .await;
}

support::on_both!(
    a_record_that_is_not_accepted_rules_the_commit_out,
    a_transaction_that_outlasts_its_timeout_does_not_commit,
    close_aborts_what_is_open,
    a_timeout_that_the_broker_refuses_names_both_settings,
    a_transaction_on_a_deleted_topic_aborts_and_the_next_uses_the_new_topic,
    a_sequence_error_leaves_nothing_of_its_transaction,
);
