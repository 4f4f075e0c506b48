//! Which refusals end a transactional producer. Under version 2 they are those of the Java client,
//! because there an abort can succeed for a producer that is being fenced.

use ottla::{Error, ErrorKind};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::{Brokers, Case, assert_error, refuse};

use super::{send_offset, write};

/// The error of a transaction in which `api` is refused once. It checks that the producer goes on
/// unless that error is fatal, and that nothing of the transaction shows.
async fn refused(version: i16, api: Api, code: E) -> Error {
    println!("transaction.version={version}, {api}: {code:?}");
    let case = Brokers::InMemory.case_under(version, 1).await;
    let mut producer = case.transactional_producer().await;
    let transaction = write(&case, &producer, "aborted").await;
    case.inject(refuse(code).on(api).times(1));
    let steps = async {
        transaction.send(case.record("aborted")).await?;
        send_offset(&case, &transaction, 1).await?;
        transaction.commit().await
    };
    steps.await.unwrap_err();
    let error = transaction.commit().await.unwrap_err();
    assert_eq!(error.broker_code(), Some(code.code()), "{error}");
    assert!(error.is_fatal() != error.requires_abort() && !error.may_be_written(), "{error}");
    if error.is_fatal() {
        assert!(producer.begin().await.unwrap_err().is_fatal());
        producer = case.transactional_producer().await;
    }
    write(&case, &producer, "next").await.commit().await.unwrap();
    assert_eq!(case.values(0).await, ["next"]);
    assert!(case.commits().await.is_empty());
    error
}

async fn assert_fatal_under(versions: &[i16], api: Api, codes: &[E]) {
    for (version, &code) in [1, 2].into_iter().flat_map(|v| codes.iter().map(move |it| (v, it))) {
        let error = refused(version, api, code).await;
        assert_eq!(error.is_fatal(), versions.contains(&version), "{error}");
    }
}

const ALWAYS_FATAL: [E; 3] =
    [E::ProducerFenced, E::InvalidProducerIdMapping, E::TransactionalIdAuthorizationFailed];

#[tokio::test(start_paused = true)]
async fn of_a_batch() {
    assert_fatal_under(&[1, 2], Api::Produce, &ALWAYS_FATAL).await;
    let under_2 = [E::ClusterAuthorizationFailed, E::UnsupportedVersion];
    assert_fatal_under(&[2], Api::Produce, &under_2).await;
    let never = [
        E::InvalidProducerEpoch,
        E::InvalidTxnState,
        E::TopicAuthorizationFailed,
        E::TransactionAbortable,
        E::UnknownProducerId,
    ];
    assert_fatal_under(&[], Api::Produce, &never).await;
}

#[tokio::test(start_paused = true)]
async fn of_offsets() {
    assert_fatal_under(&[1, 2], Api::TxnOffsetCommit, &ALWAYS_FATAL).await;
    let under_2 = [
        E::InvalidProducerEpoch,
        E::InvalidTxnState,
        E::TopicAuthorizationFailed,
        E::UnknownServerError,
        E::UnsupportedForMessageFormat,
    ];
    assert_fatal_under(&[2], Api::TxnOffsetCommit, &under_2).await;
    let never = [
        E::FencedInstanceId,
        E::GroupAuthorizationFailed,
        E::GroupIdNotFound,
        E::IllegalGeneration,
        E::StaleMemberEpoch,
        E::TransactionAbortable,
        E::UnknownMemberId,
    ];
    assert_fatal_under(&[], Api::TxnOffsetCommit, &never).await;
}

#[tokio::test(start_paused = true)]
async fn of_a_commit() {
    assert_fatal_under(&[1, 2], Api::EndTxn, &ALWAYS_FATAL).await;
    assert_fatal_under(&[1, 2], Api::EndTxn, &[E::InvalidProducerEpoch]).await;
    assert_fatal_under(&[2], Api::EndTxn, &[E::InvalidTxnState]).await;
    assert_fatal_under(&[], Api::EndTxn, &[E::TransactionAbortable]).await;
}

/// The successor's first InitProducerId aborts the open transaction. Until its second, version 2
/// would take an abort by the old producer for a retry, and hand it the next epoch.
async fn a_producer_that_is_half_fenced_cannot_carry_on(case: Case) {
    for sends_offsets in [false, true] {
        let old = case.transactional_producer().await;
        let transaction = write(&case, &old, "zombie").await;
        let second = Fault::hold_request().on(Api::InitProducerId).skip(1).times(1);
        let second = case.inject(second);
        let (new, ()) = tokio::join!(case.transactional_producer(), async {
            second.fired().await;
            case.stable_values(case.name).await;
            if sends_offsets {
                send_offset(&case, &transaction, 1).await.unwrap_err();
            }
            let error = transaction.commit().await.unwrap_err();
            assert!(!error.may_be_written(), "{error}");
            let error = old.begin().await.unwrap_err();
            assert_error(&error, ErrorKind::Fenced, &["transactional.id"]);
            assert!(error.is_fatal(), "{error}");
            second.release();
        });
        write(&case, &new, "new").await.commit().await.unwrap();
    }
    assert_eq!(case.stable_values(case.name).await, ["new"; 2]);
}

support::on_both!(a_producer_that_is_half_fenced_cannot_carry_on);
