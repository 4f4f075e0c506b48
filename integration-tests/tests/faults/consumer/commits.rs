//! Only processed records are committed, in order, and under the ownership that they came from.

use futures_util::StreamExt;
use ottla::consumer::{Consumer, OffsetReset};
use ottla::{ErrorKind, OffsetAndMetadata};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::{
    Protocol, commits, each_of, fill, idle_until, next_records, read, read_for, until_it_owns,
};
use support::{Brokers, Case, assert_error, mock, ms, refuse, secs};
use tokio::time::sleep;

use super::{assert_quiet, built, next_error, next_loss, next_revocation, subscribed};

/// A member that takes 30 records ten at a time.
async fn case_of_thirty(
    brokers: Brokers,
    protocol: Protocol,
    auto_commit: bool,
) -> (Case, Consumer) {
    let case = brokers.case(1).await;
    case.fill(0..1, 30).await;
    let member = case.member(protocol).max_poll_records(10).enable_auto_commit(auto_commit);
    (case, built(member).await)
}

async fn a_loop_that_ends_in_an_error_or_a_panic_commits_none_of_its_last_records(
    brokers: Brokers,
) {
    let run = async |protocol: Protocol| {
        for panics in [false, true] {
            let (case, mut consumer) = case_of_thirty(brokers, protocol, true).await;
            let program = tokio::spawn(async move {
                loop {
                    for record in &next_records(&mut consumer).await {
                        // Commits go on while the records are held.
                        sleep(secs(2)).await;
                        assert!(!panics || record.offset() < 15, "the handler panics");
                        if record.offset() == 15 {
                            return;
                        }
                    }
                }
            });
            assert_eq!(program.await.is_err(), panics);
            case.within(secs(60), case.until_members(0)).await;
            sleep(secs(brokers.pick(60, 6))).await;
            case.assert_no_members().await;
            assert_eq!(case.commits().await, [10]);
        }
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn records_on_another_task_hold_commits_back_until_they_are_done(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        for panics in [false, true] {
            let (case, mut consumer) = case_of_thirty(brokers, protocol, true).await;
            read(&mut consumer, 10).await;
            let records = next_records(&mut consumer).await;
            let worker = tokio::spawn(async move {
                sleep(secs(20)).await;
                assert!(!panics && records.iter().count() == 10, "the worker panics");
            });
            assert_eq!(read_for(&mut consumer, secs(15)).await, each_of(0..1, 20..30));
            case.assert_committed(&[10]).await;
            assert_eq!(worker.await.is_err(), panics);
            if panics {
                consumer.commit().await.unwrap();
                case.assert_committed(&[10]).await;
                assert_eq!(read(&mut consumer, 20).await, each_of(0..1, 10..30));
            }
            assert_quiet(&mut consumer, secs(10)).await;
            case.assert_committed(&[30]).await;
        }
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn a_buffered_stream_commits_only_what_was_acknowledged(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        let (case, consumer) = case_of_thirty(brokers, protocol, true).await;
        let work = consumer.into_stream().map(|record| async move {
            sleep(secs(3)).await;
            record.unwrap()
        });
        let mut finished = Box::pin(work.buffered(20));
        for _ in 0..7 {
            assert!(finished.next().await.unwrap().ack());
        }
        sleep(secs(20)).await;
        drop(finished);
        sleep(secs(brokers.pick(60, 6))).await;
        case.assert_no_members().await;
        assert_eq!(case.commits().await, [7]);
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn under_latest_an_added_partition_starts_at_its_beginning(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await.with_client(|it| it.metadata_max_age(secs(5))).await;
        case.fill(0..1, 4).await;
        let builder = case.member(protocol).auto_offset_reset(OffsetReset::Latest);
        let mut consumer = built(builder).await;
        // A reset is committed before any record comes.
        case.within(secs(6), idle_until(&mut consumer, |it| it.metrics().commits() > 0)).await;
        case.assert_committed(&[4]).await;
        case.add_partitions(2).await;
        case.fill(1..2, 3).await;
        assert_eq!(case.read_for(&mut consumer, secs(320), 3).await, each_of(1..2, 0..3));
    }
}

async fn without_a_reset_an_added_partition_is_an_error(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await.with_client(|it| it.metadata_max_age(secs(5))).await;
        let builder = case.member(protocol).auto_offset_reset(OffsetReset::None);
        let mut consumer = built(builder).await;
        consumer.seek_all(0).unwrap();
        until_it_owns(&mut consumer, 1).await;
        case.add_partitions(2).await;
        let error = next_error(&mut consumer).await;
        assert_eq!((error.kind(), error.partition()), (ErrorKind::NoOffset, Some(1)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_fails_if_one_partition_is_refused_or_left_out() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(2).await;
        fill(&cluster, 0..2, 3);
        let mut consumer =
            subscribed(protocol.member(&client, "g").enable_auto_commit(false)).await;
        read(&mut consumer, 6).await;
        for (fault, kind) in [
            (refuse(E::TopicAuthorizationFailed), ErrorKind::Authorization),
            (Fault::omit(), ErrorKind::Timeout),
        ] {
            let fault = cluster.inject(fault.on(Api::OffsetCommit).partition("t", 1));
            assert_error(&consumer.commit().await.unwrap_err(), kind, &["partition 1"]);
            assert_eq!(commits(&cluster), [3]);
            fault.remove();
        }
        consumer.commit().await.unwrap();
        assert_eq!(commits(&cluster), [3, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_automatic_commit_comes_out_of_poll() {
    let (case, mut consumer) = case_of_thirty(Brokers::InMemory, Protocol::Eager, true).await;
    case.inject(refuse(E::GroupAuthorizationFailed).on(Api::OffsetCommit).times(1));
    read(&mut consumer, 30).await;
    assert_error(&next_error(&mut consumer).await, ErrorKind::Authorization, &["cannot commit"]);
    assert_quiet(&mut consumer, secs(6)).await;
    assert_eq!(case.commits().await, [30]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_outlasts_each_passing_fault() {
    for protocol in Protocol::ALL {
        let (case, mut consumer) = case_of_thirty(Brokers::InMemory, protocol, false).await;
        read(&mut consumer, 30).await;
        let codes = [
            E::CoordinatorLoadInProgress,
            E::CoordinatorNotAvailable,
            E::NotCoordinator,
            E::RequestTimedOut,
            E::UnknownTopicOrPartition,
        ];
        let faults =
            codes.map(refuse).into_iter().chain([Fault::disconnect(), Fault::drop_reply()]);
        for (offset, fault) in (31..).zip(faults) {
            case.inject(fault.on(Api::OffsetCommit).times(3));
            consumer
                .commit_offsets([((case.name, 0), OffsetAndMetadata::new(offset))])
                .await
                .unwrap();
            assert_eq!(case.commits().await, [offset]);
        }
    }
}

async fn one_commit_is_out_at_a_time_and_a_retry_carries_the_newest_offsets(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        let consumer = built(case.member(protocol).enable_auto_commit(false)).await;
        consumer.position((case.name, 0)).await.unwrap();
        case.inject(Fault::delay_request(secs(2)).on(Api::OffsetCommit).times(1));
        let fault = brokers.pick(refuse(E::CoordinatorLoadInProgress), Fault::drop_reply());
        case.inject(fault.on(Api::OffsetCommit).times(1));
        let consumer = &consumer;
        let commit = |offset: i64| async move {
            sleep(ms(100) * offset as u32).await;
            consumer.commit_offsets([((case.name, 0), OffsetAndMetadata::new(offset))]).await
        };
        futures_util::future::try_join_all((1..=5).map(commit)).await.unwrap();
        assert_eq!((case.commits().await, case.requests(Api::OffsetCommit).len()), (vec![5], 2));
    }
}

async fn a_commit_that_times_out_says_that_it_may_still_arrive(brokers: Brokers) {
    let (case, mut consumer) = case_of_thirty(brokers, Protocol::Eager, true).await;
    read(&mut consumer, 30).await;
    let held = case.inject(Fault::hold_request().on(Api::OffsetCommit));
    assert_error(&consumer.commit().await.unwrap_err(), ErrorKind::Timeout, &["may still arrive"]);
    held.release();
    held.settled().await;
    case.assert_committed(&[30]).await;
}

async fn records_of_an_earlier_ownership_do_not_undo_another_members_progress(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let (case, mut consumer) = case_of_thirty(brokers, protocol, false).await;
        let stale = next_records(&mut consumer).await;
        consumer.subscribe([""; 0]).await.unwrap();
        drop(next_revocation(&mut consumer).await);
        let mut other = built(case.member_called("other", protocol).await).await;
        assert_eq!(read(&mut other, 30).await, each_of(0..1, 0..30));
        other.commit().await.unwrap();
        let refused = consumer.commit_offsets(stale.next_offsets()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::NotAssigned);
        other.close().await.unwrap();

        consumer.subscribe([case.name]).await.unwrap();
        case.within(secs(10), until_it_owns(&mut consumer, 1)).await;
        assert!(case.read_for(&mut consumer, secs(10), 0).await.is_empty());
        drop(stale);
        consumer.commit().await.unwrap();
        assert_eq!((consumer.assignment().len(), case.commits().await), (1, vec![30]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_waits_for_its_retry_ends_with_the_ownership() {
    for protocol in Protocol::ALL {
        let (case, mut consumer) = case_of_thirty(Brokers::InMemory, protocol, true).await;
        read(&mut consumer, 10).await;
        let loading = case.inject(refuse(E::CoordinatorLoadInProgress).on(Api::OffsetCommit));
        let handle = consumer.handle();
        let commit = tokio::spawn(async move { handle.commit().await });
        loading.fired().await;
        case.evict().await;
        assert_error(
            &commit.await.unwrap().unwrap_err(),
            ErrorKind::NotAssigned,
            &["cannot commit"],
        );
        loading.remove();
        next_loss(&mut consumer).await;
        assert_eq!(read(&mut consumer, 10).await, each_of(0..1, 0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn frequent_automatic_commits_do_not_keep_one_for_a_deleted_topic_alive() {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 3);
    cluster.inject(refuse(E::UnknownTopicOrPartition).on(Api::OffsetCommit));
    let builder = Protocol::Eager.member(&client, "g").auto_commit_interval(ms(200));
    let mut consumer = subscribed(builder).await;
    read(&mut consumer, 3).await;
    let ended = tokio::time::timeout(secs(10), consumer.commit()).await.unwrap();
    assert_eq!(ended.unwrap_err().kind(), ErrorKind::UnknownTopic);
}

async fn chosen_offsets_conflict_with_automatic_commits(brokers: Brokers) {
    let case = brokers.case(1).await;
    let consumer = built(case.member(Protocol::Eager)).await;
    let offsets = || [((case.name, 0), OffsetAndMetadata::new(1))];
    let error = consumer.commit_offsets(offsets()).await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["enable.auto.commit"]);

    let producer = case.transactional_producer().await;
    let transaction = producer.begin().await.unwrap();
    let identity = consumer.group_metadata().unwrap();
    let error = transaction.send_offsets(offsets(), &identity).await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["enable.auto.commit"]);
    assert!(transaction.commit().await.unwrap_err().requires_abort());
}

#[tokio::test(start_paused = true)]
async fn under_latest_a_topic_that_was_only_hidden_starts_at_its_end() {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 4);
    let hidden = cluster.inject(refuse(E::TopicAuthorizationFailed).on(Api::Metadata).topic("t"));
    let builder = client.consumer().group("g").allow_missing_topics(true);
    let mut consumer = subscribed(builder).await;
    hidden.remove();
    sleep(secs(20)).await;
    while tokio::time::timeout(secs(1), consumer.poll()).await.is_ok() {}
    assert_eq!((consumer.position(("t", 0)).await.unwrap(), consumer.metrics().records()), (4, 0));
}

async fn a_commit_fails_if_the_broker_refuses_one_of_its_partitions(brokers: Brokers) {
    let case = brokers.case(2).await;
    let consumer = built(case.reader().group(case.name).enable_auto_commit(false)).await;
    let too_long = OffsetAndMetadata::new(2).with_metadata("x".repeat(5000));
    let offsets = [((case.name, 0), OffsetAndMetadata::new(1)), ((case.name, 1), too_long)];
    let error = consumer.commit_offsets(offsets).await.unwrap_err();
    let refusal = (error.broker_code(), error.partition());
    assert_eq!(refusal, (Some(E::OffsetMetadataTooLarge.code()), Some(1)), "{error}");
    assert_eq!(case.commits().await, [1]);
}

support::on_both!(
    a_loop_that_ends_in_an_error_or_a_panic_commits_none_of_its_last_records,
    records_on_another_task_hold_commits_back_until_they_are_done,
    a_buffered_stream_commits_only_what_was_acknowledged,
    under_latest_an_added_partition_starts_at_its_beginning,
    without_a_reset_an_added_partition_is_an_error,
    one_commit_is_out_at_a_time_and_a_retry_carries_the_newest_offsets,
    a_commit_that_times_out_says_that_it_may_still_arrive,
    records_of_an_earlier_ownership_do_not_undo_another_members_progress,
    chosen_offsets_conflict_with_automatic_commits,
    a_commit_fails_if_the_broker_refuses_one_of_its_partitions,
);
