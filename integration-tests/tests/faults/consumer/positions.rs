//! A position moves only when it should: resets, seeks, truncation and topics made anew.

use ottla::ErrorKind;
use ottla::consumer::{Event, OffsetReset, ResetReason, SeekTo};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::{Protocol, commits, each_of, fill, read, read_for};
use support::{Brokers, Case, Log, Rig, mock, ms, refuse, secs};
use tokio::time::sleep;

use super::{assert_quiet, built, next_error, next_reset, reader, subscribed};

/// Leaves the group with a commit at 5 and its leader epoch, in a log of 10 records.
async fn commit_half(case: &Case, protocol: Protocol) {
    case.fill(0..1, 5).await;
    let mut first = built(case.member_called("first", protocol).await).await;
    read(&mut first, 5).await;
    first.commit().await.unwrap();
    first.close().await.unwrap();
    case.fill(0..1, 5).await;
}

/// A new member starts where it should, though `fault` hits that many requests of the kind `api`.
async fn start_through(brokers: Brokers, protocol: Protocol, api: Api, fault: Fault, times: u64) {
    println!("{api}: {fault:?}");
    let case = brokers.case(1).await;
    commit_half(&case, protocol).await;
    let fault = case.inject(fault.on(api).times(times));
    let mut consumer = built(case.member(protocol).auto_offset_reset(OffsetReset::Latest)).await;
    let start = if api == Api::ListOffsets { 0 } else { 5 };
    if start == 0 {
        consumer.seek_all(SeekTo::Beginning).unwrap();
    }
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, start..10));
    assert_eq!(fault.count(), times);
}

async fn no_lost_request_causes_a_reset_or_an_error(brokers: Brokers) {
    let run = async |(protocol, api, fault)| start_through(brokers, protocol, api, fault, 2).await;
    let apis = [Api::OffsetFetch, Api::OffsetForLeaderEpoch, Api::Fetch, Api::ListOffsets];
    let faults =
        [(Protocol::Eager, Fault::disconnect()), (Protocol::Consumer, Fault::black_hole())];
    let inputs =
        faults.into_iter().flat_map(|(protocol, it)| apis.map(|api| (protocol, api, it.clone())));
    brokers.each(inputs, run).await;
}

#[tokio::test(start_paused = true)]
async fn no_passing_fault_causes_a_reset_or_an_error() {
    let of_coordinators = [
        E::CoordinatorLoadInProgress,
        E::CoordinatorNotAvailable,
        E::NotCoordinator,
        E::UnstableOffsetCommit,
        E::UnknownTopicOrPartition,
        E::RequestTimedOut,
    ];
    let of_leaders = [
        E::NotLeaderOrFollower,
        E::LeaderNotAvailable,
        E::ReplicaNotAvailable,
        E::KafkaStorageError,
        E::FencedLeaderEpoch,
        E::UnknownLeaderEpoch,
        E::OffsetNotAvailable,
        E::UnknownTopicOrPartition,
        E::UnknownTopicId,
        E::InconsistentTopicId,
        E::UnknownServerError,
    ];
    for protocol in [Protocol::Eager, Protocol::Consumer] {
        for (api, codes) in [
            (Api::OffsetFetch, &of_coordinators[..]),
            (Api::OffsetForLeaderEpoch, &of_leaders),
            (Api::Fetch, &of_leaders),
            (Api::ListOffsets, &of_leaders),
        ] {
            let broken = [Fault::disconnect(), Fault::black_hole(), Fault::omit()];
            for fault in codes.iter().map(|code| refuse(*code)).chain(broken) {
                start_through(Brokers::InMemory, protocol, api, fault, 3).await;
            }
        }
    }
}

/// An outage of tiered storage gives this code.
#[tokio::test(start_paused = true)]
async fn a_fetch_that_fails_unexplained_for_minutes_is_retried_while_the_others_are_read() {
    let (log, (cluster, client)) = (Log::capture(), mock(6).await);
    fill(&cluster, 0..6, 5);
    let outage = cluster.inject(refuse(E::UnknownServerError).on(Api::Fetch).partition("t", 0));
    let mut consumer = built(reader(&client).fetch_max_wait(secs(5))).await;
    assert_eq!(read_for(&mut consumer, secs(300)).await, each_of(1..6, 0..5));
    assert!((30..700).contains(&outage.count()), "{outage:?}");
    let warnings = log.text().matches("UNKNOWN_SERVER_ERROR").count();
    assert!((1..=12).contains(&warnings), "{}", log.text());
    outage.remove();
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_an_error_and_moves_no_position() {
    for (api, code) in [
        (Api::OffsetFetch, E::GroupAuthorizationFailed),
        (Api::OffsetFetch, E::StaleMemberEpoch),
        (Api::OffsetForLeaderEpoch, E::TopicAuthorizationFailed),
        (Api::Fetch, E::TopicAuthorizationFailed),
        (Api::Fetch, E::CorruptMessage),
    ] {
        let case = Brokers::InMemory.case(1).await;
        commit_half(&case, Protocol::Consumer).await;
        let fault = case.inject(refuse(code).on(api));
        let builder = case.member(Protocol::Consumer);
        let mut consumer = built(builder.auto_offset_reset(OffsetReset::Latest)).await;
        let error = next_error(&mut consumer).await;
        assert_eq!((error.broker_code(), error.is_fatal()), (Some(code.code()), false), "{error}");
        fault.remove();
        assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 5..10));
    }
}

async fn a_position_that_retention_has_passed_is_reset_with_an_event_or_is_an_error(
    brokers: Brokers,
) {
    for (reset, to) in
        [(OffsetReset::Earliest, 8), (OffsetReset::Latest, 10), (OffsetReset::None, 0)]
    {
        let case = brokers.case(1).await;
        commit_half(&case, Protocol::Eager).await;
        case.delete_records(8).await;
        let builder = case.member(Protocol::Eager).auto_offset_reset(reset);
        let mut consumer = built(builder).await;
        if reset == OffsetReset::None {
            let error = next_error(&mut consumer).await;
            assert_eq!((error.kind(), error.offset()), (ErrorKind::OffsetOutOfRange, Some(5)));
        } else {
            let event = next_reset(&mut consumer).await;
            let jump = (event.reason(), event.old_offset(), event.new_offset());
            assert_eq!(jump, (ResetReason::OutOfRange, Some(5), to));
        }
    }
}

async fn no_reply_to_an_earlier_question_overrides_a_seek(brokers: Brokers) {
    for api in [Api::OffsetFetch, Api::OffsetForLeaderEpoch, Api::Fetch, Api::ListOffsets] {
        // A cut makes the stale answers "truncated" and "out of range". Kafka has no such control.
        for &is_cut in brokers.pick(&[false, true][..], &[false]) {
            let case = brokers.case(1).await;
            commit_half(&case, Protocol::Eager).await;
            if is_cut {
                case.mock().truncate(case.name, 0, 0).unwrap();
                case.fill(0..1, 4).await;
            }
            let held = case.inject(Fault::hold_reply().on(api).times(1));
            let mut consumer = case.reader().group(case.name).build().await.unwrap();
            match api {
                Api::ListOffsets => consumer.seek((case.name, 0), SeekTo::End).unwrap(),
                Api::Fetch => consumer.seek((case.name, 0), 7).unwrap(),
                _ => {}
            }
            held.fired().await;
            consumer.seek((case.name, 0), 2).unwrap();
            sleep(ms(50)).await;
            held.release();
            let end = if is_cut { 4 } else { 10 };
            let read = case.read_for(&mut consumer, secs(3), end as usize - 2).await;
            assert_eq!(read, each_of(0..1, 2..end), "{api}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn truncation_under_the_consumer_is_reported_and_the_new_records_are_read() {
    for reset in [OffsetReset::Latest, OffsetReset::None] {
        let (cluster, client) = mock(1).await;
        (0..2).for_each(|_| fill(&cluster, 0..1, 5));
        let builder = client.consumer().group("g").assign_topics(["t"]).auto_offset_reset(reset);
        let mut consumer = builder.build().await.unwrap();
        consumer.seek(("t", 0), 0).unwrap();
        read(&mut consumer, 10).await;
        consumer.commit().await.unwrap();
        cluster.truncate("t", 0, 5).unwrap();
        fill(&cluster, 0..1, 8);
        if reset == OffsetReset::None {
            for _ in 0..2 {
                let error = next_error(&mut consumer).await;
                assert_eq!((error.kind(), error.offset()), (ErrorKind::Truncated, Some(5)));
            }
            consumer.seek(("t", 0), 5).unwrap();
        } else {
            let event = next_reset(&mut consumer).await;
            let jump = (event.reason(), event.old_offset(), event.new_offset());
            assert_eq!(jump, (ResetReason::Truncated, Some(10), 5));
        }
        consumer.commit().await.unwrap();
        assert_eq!(commits(&cluster), [5]);
        assert_eq!(read(&mut consumer, 8).await, each_of(0..1, 5..13));
    }
}

#[tokio::test(start_paused = true)]
async fn a_committed_leader_epoch_shows_the_next_owner_a_truncation() {
    for protocol in Protocol::ALL {
        let case = Brokers::InMemory.case(1).await;
        commit_half(&case, protocol).await;
        case.mock().truncate(case.name, 0, 0).unwrap();
        case.fill(0..1, 9).await;
        let mut consumer = built(case.member(protocol)).await;
        assert_eq!(next_reset(&mut consumer).await.reason(), ResetReason::Truncated);
        assert_eq!(read(&mut consumer, 9).await, each_of(0..1, 0..9));
    }
}

#[tokio::test(start_paused = true)]
async fn prefetched_records_that_a_truncation_removed_are_dropped() {
    let (cluster, client) = mock(1).await;
    (0..2).for_each(|_| fill(&cluster, 0..1, 5));
    let mut consumer = reader(&client).max_poll_records(2).build().await.unwrap();
    read(&mut consumer, 2).await;
    cluster.truncate("t", 0, 5).unwrap();
    fill(&cluster, 0..1, 2);
    sleep(secs(2)).await;
    assert_eq!(read_for(&mut consumer, secs(2)).await, each_of(0..1, 2..7));
}

async fn an_epoch_that_the_leader_does_not_know_is_no_proof_of_loss(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 10).await;
    let foreign = ottla::OffsetAndMetadata::new(5).with_leader_epoch(40);
    let writer = case.reader().group(case.name).enable_auto_commit(false).build().await.unwrap();
    writer.commit_offsets([((case.name, 0), foreign)]).await.unwrap();
    let builder = case.client.consumer().group(case.name).auto_offset_reset(OffsetReset::Latest);
    assert_eq!(
        read(&mut built(builder.subscribe([case.name])).await, 5).await,
        each_of(0..1, 5..10)
    );
}

async fn recreate(case: &Case) {
    case.recreate_topic().await;
    case.fill(0..1, 20).await;
}

async fn no_offset_of_a_deleted_topic_is_applied_to_its_successor(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        for is_paused in [false, true] {
            let case = brokers.case(1).await.with_client(|it| it.metadata_max_age(secs(20))).await;
            case.fill(0..1, 10).await;
            let builder = case.member(protocol).auto_commit_interval(secs(3000));
            let mut consumer = built(builder.max_poll_records(5)).await;
            read(&mut consumer, 5).await;
            if is_paused {
                // Then no fetch finds out, and under KIP-848 the coordinator is first to say so.
                consumer.pause([(case.name, 0)]).unwrap();
                assert_quiet(&mut consumer, secs(1)).await;
            }
            recreate(&case).await;
            sleep(secs(30)).await;
            consumer.resume([(case.name, 0)]).unwrap();
            assert_eq!(
                case.read_for(&mut consumer, secs(30), 20).await,
                each_of(0..1, 0..20),
                "{is_paused}"
            );
        }
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn without_a_reset_a_topic_made_anew_is_an_error_until_a_seek(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 5).await;
    let mut consumer = case.reader().auto_offset_reset(OffsetReset::None).build().await.unwrap();
    consumer.seek((case.name, 0), 0).unwrap();
    read(&mut consumer, 5).await;
    recreate(&case).await;
    for _ in 0..3 {
        assert!(next_error(&mut consumer).await.to_string().contains("made anew"));
    }
    consumer.seek((case.name, 0), 18).unwrap();
    assert_eq!(read(&mut consumer, 2).await, each_of(0..1, 18..20));
}

async fn a_deleted_topic_is_an_error_and_its_successor_is_read_from_the_beginning(
    brokers: Brokers,
) {
    let case = brokers.case(1).await;
    case.fill(0..1, 5).await;
    let mut consumer = case.reader().build().await.unwrap();
    read(&mut consumer, 5).await;
    case.delete_topic(case.name).await;
    assert_eq!(next_error(&mut consumer).await.kind(), ErrorKind::UnknownTopic);
    // The error is by now waiting to be reported once more.
    sleep(secs(100)).await;
    case.create_topic_again(1).await;
    case.fill(0..1, 20).await;
    sleep(secs(5)).await;
    assert_eq!(read(&mut consumer, 1).await, each_of(0..1, 0..20));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_still_lists_the_deleted_topic_causes_no_second_reset() {
    let case = Brokers::InMemory.case(1).await.with_client(|it| it.metadata_max_age(secs(2))).await;
    case.fill(0..1, 5).await;
    let mut consumer = case.reader().build().await.unwrap();
    read(&mut consumer, 5).await;
    case.mock().freeze_metadata(2).unwrap();
    recreate(&case).await;
    assert_eq!(read_for(&mut consumer, secs(60)).await, each_of(0..1, 0..20));
}

#[tokio::test(start_paused = true)]
async fn a_seek_finds_a_topic_made_anew_whose_leader_epoch_is_lower() {
    let cluster = support::mock_builder().brokers(2).in_memory().unwrap();
    let case = Case::new(Rig::Mock(cluster).into(), 2, 1).await;
    let first = case.mock().leader(case.name, 0).unwrap();
    [3 - first, first]
        .into_iter()
        .for_each(|to| case.mock().move_leader(case.name, 0, to).unwrap());
    case.fill(0..1, 5).await;
    let mut consumer = case.reader().build().await.unwrap();
    read(&mut consumer, 5).await;
    consumer.pause([(case.name, 0)]).unwrap();
    assert_quiet(&mut consumer, secs(1)).await;
    recreate(&case).await;
    consumer.seek_all(SeekTo::Beginning).unwrap();
    consumer.resume([(case.name, 0)]).unwrap();
    assert_eq!(read_for(&mut consumer, secs(10)).await, each_of(0..1, 0..20));
    assert_eq!(consumer.seek_all(SeekTo::Timestamp(-1)).unwrap_err().kind(), ErrorKind::Config);
}

#[tokio::test(start_paused = true)]
async fn a_pattern_keeps_a_topic_that_one_answer_leaves_out() {
    let cluster = support::mock_builder().topic("t", 1).in_memory().unwrap();
    let client = cluster.client().build().await.unwrap();
    let builder = Protocol::Eager.member(&client, "g").subscribe_pattern("t.*");
    let mut consumer = builder.build().await.unwrap();
    read_for(&mut consumer, secs(10)).await;
    let omitted = cluster.inject(Fault::omit().on(Api::Metadata).topic("t").times(2));
    tokio::select! {
        () = omitted.fired() => {}
        _ = read_for(&mut consumer, secs(400)) => panic!("metadata was never refreshed"),
    }
    fill(&cluster, 0..1, 3);
    assert_eq!(read_for(&mut consumer, secs(20)).await, each_of(0..1, 0..3));
}

support::on_both!(
    no_lost_request_causes_a_reset_or_an_error,
    a_position_that_retention_has_passed_is_reset_with_an_event_or_is_an_error,
    an_epoch_that_the_leader_does_not_know_is_no_proof_of_loss,
    no_offset_of_a_deleted_topic_is_applied_to_its_successor,
    without_a_reset_a_topic_made_anew_is_an_error_until_a_seek,
    a_deleted_topic_is_an_error_and_its_successor_is_read_from_the_beginning,
    no_reply_to_an_earlier_question_overrides_a_seek,
);

#[tokio::test(start_paused = true)]
async fn a_seek_cancels_the_reset_of_a_partition_that_is_being_revoked() {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 10);
    let mut consumer = subscribed(Protocol::Eager.member(&client, "g")).await;
    read(&mut consumer, 10).await;
    consumer.seek(("t", 0), 99).unwrap();
    tokio::time::sleep(secs(5)).await;
    consumer.subscribe([""; 0]).await.unwrap();
    consumer.seek(("t", 0), 3).unwrap();
    assert!(matches!(consumer.poll().await.unwrap(), Event::Revoking(_)));
}
