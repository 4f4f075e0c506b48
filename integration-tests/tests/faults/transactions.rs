//! Transactions when a coordinator answers with errors, moves or forgets. Each test runs under both
//! transaction versions.

use ottla::producer::{Transaction, TransactionalProducer};
use ottla::{Client, ErrorKind, OffsetAndMetadata, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::{Brokers, Case, apply_and_refuse, assert_error, refuse, secs, values};
use tokio::time::{sleep, timeout};

struct Setup {
    cluster: MockCluster,
    client: Client,
    producer: TransactionalProducer,
}

async fn under_both_versions(test: impl AsyncFn(Setup)) {
    for version in [1, 2] {
        println!("transaction.version={version}");
        test(setup(version).await).await;
    }
}

async fn setup(version: i16) -> Setup {
    let cluster = MockCluster::builder().brokers(3).topic("t", 2).transaction_version(version);
    let cluster = cluster.in_memory().unwrap();
    let client = cluster.client().build().await.unwrap();
    let producer = client.producer().transactional_id("id").build_transactional().await.unwrap();
    Setup { cluster, client, producer }
}

async fn on_each_version(brokers: Brokers, test: impl AsyncFn(Case, TransactionalProducer)) {
    let run = async |version| {
        println!("transaction.version={version}");
        let case = brokers.case_under(version, 2).await;
        let producer = case.transactional_producer().await;
        test(case, producer).await;
    };
    brokers.each([1, 2], run).await;
}

async fn write_to(case: &Case, producer: &TransactionalProducer, value: &str) -> Transaction {
    let transaction = producer.begin().await.unwrap();
    transaction.send(case.record(value)).await.unwrap().await.unwrap();
    transaction
}

fn record(value: &str) -> Record<'_> {
    Record::to("t").partition(0).value(value)
}

async fn write(producer: &TransactionalProducer, value: &str) -> Transaction {
    let transaction = producer.begin().await.unwrap();
    transaction.send(record(value)).await.unwrap().await.unwrap();
    transaction
}

#[tokio::test(start_paused = true)]
async fn a_sequence_error_aborts_before_the_epoch_changes() {
    under_both_versions(async |Setup { cluster, producer, .. }| {
        let transaction = write(&producer, "first half").await;
        cluster.inject(refuse(E::OutOfOrderSequenceNumber).on(Api::Produce).times(1));
        let error = transaction.send(record("refused")).await.unwrap().await.unwrap_err();
        assert!(error.requires_abort(), "{error}");
        assert!(transaction.send(record("second half")).await.unwrap_err().requires_abort());
        assert!(transaction.commit().await.unwrap_err().requires_abort());
        write(&producer, "next").await.commit().await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["next"]);

        let apis = cluster.requests().into_iter().map(|request| request.api());
        let apis =
            Vec::from_iter(apis.filter(|api| [Api::InitProducerId, Api::EndTxn].contains(api)));
        assert_eq!(apis[..2], [Api::InitProducerId, Api::EndTxn]);
    })
    .await;
}

async fn a_record_that_is_not_accepted_rules_the_commit_out(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let transaction = write_to(&case, &producer, "a").await;
        transaction.send(case.record("b").partition(9)).await.unwrap_err();
        let error = transaction.commit().await.unwrap_err();
        assert_error(&error, ErrorKind::UnknownPartition, &["cannot commit"]);
        write_to(&case, &producer, "next").await.commit().await.unwrap();
        assert_eq!(case.stable_values(case.name).await, ["next"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_commit_fails_if_nothing_ever_reached_the_coordinator() {
    under_both_versions(async |Setup { cluster, producer, .. }| {
        let denied = refuse(E::TopicAuthorizationFailed).on(Api::AddPartitionsToTxn);
        let denied = cluster.inject(denied.on(Api::Produce));
        let transaction = producer.begin().await.unwrap();
        transaction.send(record("a")).await.unwrap();
        let error = transaction.commit().await.unwrap_err();
        assert!(error.requires_abort() && error.kind() == ErrorKind::Authorization, "{error}");
        denied.remove();
        write(&producer, "next").await.commit().await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["next"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_unexplained_error_on_commit_is_an_unknown_outcome() {
    for fault in [refuse(E::UnknownServerError), apply_and_refuse(E::UnknownServerError)] {
        under_both_versions(async |Setup { cluster, producer, .. }| {
            cluster.inject(fault.clone().on(Api::EndTxn));
            let error = write(&producer, "a").await.commit().await.unwrap_err();
            assert!(error.may_be_written() && !error.requires_abort(), "{error}");
        })
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_expired_transactional_id_is_fatal_and_never_taken_again() {
    under_both_versions(async |Setup { cluster, producer, .. }| {
        write(&producer, "a").await.commit().await.unwrap();
        cluster.forget_transactional_id("id");
        let transaction = producer.begin().await.unwrap();
        transaction.send(record("b")).await.unwrap();
        transaction.commit().await.unwrap_err();
        let error = producer.begin().await.unwrap_err();
        assert!(error.is_fatal() && error.kind() == ErrorKind::Fenced, "{error}");
        assert_eq!(cluster.request_count(Api::InitProducerId), 1);
        assert_eq!(values(&cluster, "t", 0), ["a"]);
    })
    .await;
}

async fn a_transaction_that_outlasts_its_timeout_does_not_commit(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let transaction = write_to(&case, &producer, "a").await;
        sleep(secs(90)).await;
        let error = transaction.commit().await.unwrap_err();
        assert!(error.is_fatal() || error.requires_abort(), "{error}");
        assert!(!error.may_be_written() && case.stable_values(case.name).await.is_empty());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_survives_its_coordinator_and_its_leader() {
    under_both_versions(async |Setup { cluster, producer, .. }| {
        let transaction = write(&producer, "a").await;
        cluster.kill(cluster.transaction_coordinator("id").unwrap()).unwrap();
        cluster.kill(cluster.leader("t", 0).unwrap()).unwrap();
        for busy in [E::ConcurrentTransactions, E::CoordinatorLoadInProgress] {
            cluster.inject(refuse(busy).on(Api::EndTxn).on(Api::AddPartitionsToTxn).times(3));
        }
        transaction.send(record("b")).await.unwrap();
        transaction.send(record("c").partition(1)).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!([values(&cluster, "t", 0), values(&cluster, "t", 1)].concat(), ["a", "b", "c"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn the_producer_goes_on_when_its_epochs_run_out() {
    under_both_versions(async |Setup { cluster, client, .. }| {
        cluster.set_producer_epoch("id", i16::MAX - 4).unwrap();
        let producer =
            client.producer().transactional_id("id").build_transactional().await.unwrap();
        for _ in 0..6 {
            // A failed batch costs an epoch under either version.
            cluster.inject(refuse(E::InvalidRecord).on(Api::Produce).skip(1).times(1));
            let failing = write(&producer, "aborted").await;
            failing.send(record("refused")).await.unwrap();
            failing.commit().await.unwrap_err();
            write(&producer, "v").await.commit().await.unwrap();
        }
        assert_eq!(values(&cluster, "t", 0), ["v"; 6]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_takes_effect_only_between_transactions() {
    let Setup { cluster, producer, .. } = setup(1).await;
    let transaction = write(&producer, "a").await;
    cluster.set_transaction_version(2);
    (1..=3).for_each(|broker| cluster.disconnect(broker).unwrap());
    transaction.send(record("b").partition(1)).await.unwrap();
    transaction.commit().await.unwrap();
    assert_eq!(cluster.request_count(Api::AddPartitionsToTxn), 2);
    write(&producer, "c").await.commit().await.unwrap();

    let ends = cluster.requests().into_iter().filter(|request| request.api() == Api::EndTxn);
    assert_eq!(Vec::from_iter(ends.map(|request| request.version())), [4, 5]);
    assert_eq!(cluster.request_count(Api::AddPartitionsToTxn), 2);
    assert_eq!(values(&cluster, "t", 0), ["a", "c"]);
}

async fn close_aborts_what_is_open(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let open = write_to(&case, &producer, "open").await;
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
    under_both_versions(async |Setup { cluster, client, producer }| {
        let transaction = write(&producer, "a").await;
        let loading =
            cluster.inject(apply_and_refuse(E::CoordinatorLoadInProgress).on(Api::EndTxn));
        let (committed, ()) = tokio::join!(transaction.commit(), async {
            loading.fired().await;
            client.producer().transactional_id("id").build_transactional().await.unwrap();
            loading.remove();
        });
        let error = committed.unwrap_err();
        assert!(error.is_fatal() && error.may_be_written(), "{error}");
        assert_eq!(values(&cluster, "t", 0), ["a"]);
    })
    .await;
}

/// Before Kafka 2.5 a broker gives a new epoch to whoever asks.
#[tokio::test(start_paused = true)]
async fn a_producer_that_is_replaced_while_it_renews_its_epoch_stays_fenced() {
    for is_replaced in [false, true] {
        let cluster = MockCluster::builder().topic("t", 1).transaction_version(1);
        let cluster = cluster.in_memory().unwrap();
        cluster.cap_version(Api::InitProducerId, 2);
        let client = cluster.client().build().await.unwrap();
        let build = || client.producer().transactional_id("id").build_transactional();
        let producer = build().await.unwrap();
        let renewal = cluster.inject(Fault::hold_request().on(Api::InitProducerId).times(1));
        cluster.inject(Fault::drop_reply().on(Api::EndTxn).times(1));
        write(&producer, "a").await.commit().await.unwrap();
        renewal.fired().await;
        if is_replaced {
            build().await.unwrap();
        }
        renewal.release();
        let refusal = producer.begin().await.err().map(|error| (error.kind(), error.is_fatal()));
        assert_eq!(refusal, is_replaced.then_some((ErrorKind::Fenced, true)));
    }
}

async fn a_transaction_on_a_deleted_topic_aborts_and_the_next_uses_the_new_topic(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        write_to(&case, &producer, "old").await.commit().await.unwrap();
        case.stable_values(case.name).await;
        case.delete_topic(case.name).await;
        sleep(secs(2)).await;
        let transaction = producer.begin().await.unwrap();
        transaction.send(case.record("aborted")).await.unwrap();
        sleep(secs(5)).await;
        transaction.abort().await.unwrap();
        case.create_topic_again(1).await;
        write_to(&case, &producer, "new").await.commit().await.unwrap();
        assert_eq!(case.stable_values(case.name).await, ["new"]);
    })
    .await;
}

/// Puts an offset of the group `g` into the transaction.
async fn send_offset(client: &Client, transaction: &Transaction, offset: i64) -> ottla::Result<()> {
    let consumer = client.consumer().group("g").assign_topics(["t"]);
    let consumer = consumer.enable_auto_commit(false).build().await.unwrap();
    let offsets = [(("t", 0), OffsetAndMetadata::new(offset))];
    transaction.send_offsets(offsets, &consumer.group_metadata().unwrap()).await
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
        E::InvalidTxnState,
    ];
    under_both_versions(async |Setup { cluster, client, producer }| {
        for (offset, (passing, refusal)) in (1..).zip(passing.into_iter().zip(refusals)) {
            cluster.inject(refuse(passing).on(Api::TxnOffsetCommit).times(2));
            let transaction = write(&producer, "v").await;
            send_offset(&client, &transaction, offset).await.unwrap();
            transaction.commit().await.unwrap();

            cluster.inject(refuse(refusal).on(Api::TxnOffsetCommit).times(1));
            let transaction = write(&producer, "aborted").await;
            let error = send_offset(&client, &transaction, 99).await.unwrap_err();
            assert!(error.requires_abort(), "{error}");
            assert!(transaction.commit().await.unwrap_err().requires_abort());
            assert_eq!(cluster.committed_offset("g", "t", 0), Some(offset));
        }
        assert_eq!(values(&cluster, "t", 0), ["v"; 4]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn an_abort_does_not_wait_for_a_group_coordinator_that_is_away() {
    under_both_versions(async |Setup { cluster, client, producer }| {
        let away = cluster.inject(refuse(E::CoordinatorNotAvailable).on(Api::TxnOffsetCommit));
        let transaction = write(&producer, "aborted").await;
        let (sent, ()) = tokio::join!(send_offset(&client, &transaction, 1), async {
            away.fired_times(3).await;
            timeout(secs(5), transaction.abort()).await.unwrap().unwrap();
        });
        assert!(sent.unwrap_err().requires_abort());
        write(&producer, "next").await.commit().await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["next"]);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn offsets_that_an_abort_cuts_short_fail_with_its_cause() {
    under_both_versions(async |Setup { cluster, client, producer }| {
        cluster.inject(refuse(E::CoordinatorLoadInProgress).on(Api::TxnOffsetCommit));
        let transaction = producer.begin().await.unwrap();
        // Adding the partition would otherwise wait behind the offsets.
        transaction.send(Record::to("t").value("v")).await.unwrap().await.unwrap();
        cluster.inject(refuse(E::OutOfOrderSequenceNumber).on(Api::Produce));
        let doom = async {
            sleep(secs(5)).await;
            transaction.send(Record::to("t").value("v")).await.unwrap();
        };
        let (sent, ()) = tokio::join!(send_offset(&client, &transaction, 1), doom);
        assert_eq!(sent.unwrap_err().broker_code(), Some(E::OutOfOrderSequenceNumber.code()));
    })
    .await;
}

async fn a_sequence_error_leaves_nothing_of_its_transaction(brokers: Brokers) {
    on_each_version(brokers, async |case, producer| {
        let transaction = write_to(&case, &producer, "first half").await;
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
        write_to(&case, &producer, "next").await.commit().await.unwrap();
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
