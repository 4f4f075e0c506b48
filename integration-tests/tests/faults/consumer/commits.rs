//! Only processed records are committed, in order, and under the ownership that they came from.

use futures_util::StreamExt;
use ottla::consumer::{Consumer, Event, OffsetReset, Records};
use ottla::{ErrorKind, OffsetAndMetadata};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::{Protocol, commits, each_of, fill, poll_until, read, read_for};
use support::{assert_error, mock, ms, refuse, secs};
use tokio::time::sleep;

use super::{assert_quiet, named, next_error, next_loss, next_revocation, subscribed};

async fn next_records(consumer: &mut Consumer) -> Records {
    poll_until(consumer, |it| if let Event::Records(it) = it { Some(it) } else { None }).await
}

/// A member that takes 30 records ten at a time.
async fn member_of_thirty(protocol: Protocol) -> (MockCluster, Consumer) {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 30);
    (cluster, subscribed(protocol.member(&client, "g").max_poll_records(10)).await)
}

async fn manual_member_of_thirty(protocol: Protocol) -> (MockCluster, Consumer) {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 30);
    let member = protocol.member(&client, "g").max_poll_records(10).enable_auto_commit(false);
    (cluster, subscribed(member).await)
}

#[tokio::test(start_paused = true)]
async fn a_loop_that_ends_in_an_error_or_a_panic_commits_none_of_its_last_records() {
    for protocol in Protocol::ALL {
        for panics in [false, true] {
            let (cluster, mut consumer) = member_of_thirty(protocol).await;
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
            sleep(secs(60)).await;
            assert_eq!((commits(&cluster), cluster.group_members("g").len()), (vec![10], 0));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn records_on_another_task_hold_commits_back_until_they_are_done() {
    for protocol in Protocol::ALL {
        for panics in [false, true] {
            let (cluster, mut consumer) = member_of_thirty(protocol).await;
            drop(next_records(&mut consumer).await);
            let records = next_records(&mut consumer).await;
            let worker = tokio::spawn(async move {
                sleep(secs(20)).await;
                assert!(!panics && records.len() == 10, "the worker panics");
            });
            assert_eq!(read_for(&mut consumer, secs(15)).await, each_of(0..1, 20..30));
            assert_eq!(commits(&cluster), [10]);
            assert_eq!(worker.await.is_err(), panics);
            assert_quiet(&mut consumer, secs(10)).await;
            assert_eq!(commits(&cluster), [if panics { 10 } else { 30 }]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffered_stream_commits_only_what_was_acknowledged() {
    for protocol in Protocol::ALL {
        let (cluster, consumer) = member_of_thirty(protocol).await;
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
        sleep(secs(60)).await;
        assert_eq!(commits(&cluster), [7]);
    }
}

#[tokio::test(start_paused = true)]
async fn under_latest_an_added_partition_starts_at_its_beginning() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 4);
        let builder = protocol.member(&client, "g").auto_offset_reset(OffsetReset::Latest);
        let mut consumer = subscribed(builder).await;
        assert!(read_for(&mut consumer, secs(6)).await.is_empty());
        assert_eq!(commits(&cluster), [4], "a reset is committed before any record comes");
        cluster.create_partitions("t", 2).unwrap();
        fill(&cluster, 1..2, 3);
        assert_eq!(read_for(&mut consumer, secs(320)).await, each_of(1..2, 0..3));
    }
}

#[tokio::test(start_paused = true)]
async fn without_a_reset_an_added_partition_is_an_error() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        let builder = protocol.member(&client, "g").auto_offset_reset(OffsetReset::None);
        let mut consumer = subscribed(builder).await;
        consumer.seek_all(0).unwrap();
        read_for(&mut consumer, secs(250)).await;
        cluster.create_partitions("t", 2).unwrap();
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
    let (cluster, mut consumer) = member_of_thirty(Protocol::Eager).await;
    cluster.inject(refuse(E::GroupAuthorizationFailed).on(Api::OffsetCommit).times(1));
    read(&mut consumer, 30).await;
    assert_error(&next_error(&mut consumer).await, ErrorKind::Authorization, &["cannot commit"]);
    assert_quiet(&mut consumer, secs(6)).await;
    assert_eq!(commits(&cluster), [30]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_outlasts_each_passing_fault() {
    for protocol in Protocol::ALL {
        let (cluster, mut consumer) = manual_member_of_thirty(protocol).await;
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
            cluster.inject(fault.on(Api::OffsetCommit).times(3));
            consumer.commit_offsets([(("t", 0), OffsetAndMetadata::new(offset))]).await.unwrap();
            assert_eq!(commits(&cluster), [offset]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_commit_is_out_at_a_time_and_a_retry_carries_the_newest_offsets() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        let consumer = subscribed(protocol.member(&client, "g").enable_auto_commit(false)).await;
        consumer.position(("t", 0)).await.unwrap();
        cluster.inject(Fault::delay_request(secs(2)).on(Api::OffsetCommit).times(1));
        cluster.inject(refuse(E::CoordinatorLoadInProgress).on(Api::OffsetCommit).times(1));
        let consumer = &consumer;
        let commit = |offset: i64| async move {
            sleep(ms(100) * offset as u32).await;
            consumer.commit_offsets([(("t", 0), OffsetAndMetadata::new(offset))]).await
        };
        futures_util::future::try_join_all((1..=5).map(commit)).await.unwrap();
        assert_eq!((commits(&cluster), cluster.request_count(Api::OffsetCommit)), (vec![5], 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_times_out_says_that_it_may_still_arrive() {
    let (cluster, mut consumer) = member_of_thirty(Protocol::Eager).await;
    read(&mut consumer, 30).await;
    let held = cluster.inject(Fault::hold_request().on(Api::OffsetCommit));
    assert_error(&consumer.commit().await.unwrap_err(), ErrorKind::Timeout, &["may still arrive"]);
    held.release();
    held.settled().await;
    assert_eq!(commits(&cluster), [30]);
}

#[tokio::test(start_paused = true)]
async fn records_of_an_earlier_ownership_do_not_undo_another_members_progress() {
    for protocol in Protocol::ALL {
        let (cluster, mut consumer) = manual_member_of_thirty(protocol).await;
        let stale = next_records(&mut consumer).await;
        consumer.subscribe([""; 0]).await.unwrap();
        drop(next_revocation(&mut consumer).await);
        let mut other = subscribed(named(&cluster, protocol, "other").await).await;
        assert_eq!(read(&mut other, 30).await, each_of(0..1, 0..30));
        other.commit().await.unwrap();
        let refused = consumer.commit_offsets(stale.next_offsets()).await.unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::NotAssigned);
        other.close().await.unwrap();

        consumer.subscribe(["t"]).await.unwrap();
        assert!(read_for(&mut consumer, secs(10)).await.is_empty());
        drop(stale);
        consumer.commit().await.unwrap();
        assert_eq!((consumer.assignment().len(), commits(&cluster)), (1, vec![30]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_waits_for_its_retry_ends_with_the_ownership() {
    for protocol in Protocol::ALL {
        let (cluster, mut consumer) = member_of_thirty(protocol).await;
        read(&mut consumer, 10).await;
        let loading = cluster.inject(refuse(E::CoordinatorLoadInProgress).on(Api::OffsetCommit));
        let handle = consumer.handle();
        let commit = tokio::spawn(async move { handle.commit().await });
        loading.fired().await;
        cluster.evict_member("g", cluster.group_members("g")[0].id()).unwrap();
        assert_eq!(commit.await.unwrap().unwrap_err().kind(), ErrorKind::NotAssigned);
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

#[tokio::test(start_paused = true)]
async fn chosen_offsets_conflict_with_automatic_commits() {
    let (_cluster, client) = mock(1).await;
    let consumer = subscribed(Protocol::Eager.member(&client, "g")).await;
    let offsets = || [(("t", 0), OffsetAndMetadata::new(1))];
    let error = consumer.commit_offsets(offsets()).await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["enable.auto.commit"]);

    let producer = client.producer().transactional_id("id").build_transactional().await.unwrap();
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
