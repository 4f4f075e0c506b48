//! Fetch sessions, followers and failing leaders.

use ottla::consumer::Event;
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::{Offsets, each_of, fill, poll_until, read, read_all, read_for};
use support::{Brokers, mock, refuse, secs};

use super::{assert_quiet, reader};

#[tokio::test(start_paused = true)]
async fn a_broken_fetch_session_starts_again_and_misses_nothing() {
    let (cluster, client) = mock(6).await;
    let mut consumer = reader(&client).build().await.unwrap();
    let faults = [
        None,
        Some(refuse(E::FetchSessionIdNotFound)),
        Some(refuse(E::InvalidFetchSessionEpoch)),
        Some(refuse(E::FetchSessionTopicIdError)),
        Some(Fault::drop_reply()),
        Some(Fault::black_hole_replies()),
        Some(Fault::cut_reply(30)),
        Some(Fault::disconnect()),
    ];
    for (round, fault) in (0..).zip(faults) {
        assert_eq!(read_for(&mut consumer, secs(2)).await, Offsets::new());
        match fault {
            Some(fault) => cluster.inject(fault.on(Api::Fetch).times(5)).fired().await,
            None => (1..=3).for_each(|broker| cluster.forget_fetch_sessions(broker).unwrap()),
        }
        fill(&cluster, 0..6, 2);
        assert_eq!(read(&mut consumer, 12).await, each_of(0..6, round * 2..round * 2 + 2));
        cluster.clear_faults();
    }
}

#[tokio::test(start_paused = true)]
async fn paused_moved_and_dropped_partitions_leave_the_session_with_or_without_one() {
    for slots in [0, 1000] {
        let cluster = support::mock_builder().brokers(2).topic("t", 4);
        let cluster = cluster.config("max.incremental.fetch.session.cache.slots", slots);
        let cluster = cluster.in_memory().unwrap();
        let mut consumer = reader(&cluster.client().build().await.unwrap()).build().await.unwrap();
        read_for(&mut consumer, secs(2)).await;
        consumer.pause([("t", 0)]).unwrap();
        consumer.assign([("t", 0), ("t", 1), ("t", 2)]).await.unwrap();
        cluster.move_leader("t", 1, 1).unwrap();
        read_for(&mut consumer, secs(2)).await;

        // A partition that stayed in a session would have each fetch answered at once.
        fill(&cluster, 0..4, 3);
        let before = cluster.request_count(Api::Fetch);
        assert_eq!(read_for(&mut consumer, secs(10)).await, each_of(1..3, 0..3));
        assert!(cluster.request_count(Api::Fetch) - before < 40, "{slots}");
        consumer.resume([("t", 0)]).unwrap();
        assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 0..3));
    }
}

#[tokio::test(start_paused = true)]
async fn reading_goes_on_in_order_through_every_kind_of_leader_change() {
    let (cluster, client) = mock(1).await;
    let mut consumer = reader(&client).build().await.unwrap();
    for round in 0..5 {
        fill(&cluster, 0..1, 2);
        assert_eq!(read(&mut consumer, 2).await, each_of(0..1, round * 2..round * 2 + 2));
        let leader = cluster.leader("t", 0).unwrap();
        match round {
            0 => cluster.move_leader("t", 0, 2).unwrap(),
            1 => cluster.restart(leader).unwrap(),
            2 => {
                cluster.remove_leader("t", 0).unwrap();
                assert_quiet(&mut consumer, secs(100)).await;
                cluster.move_leader("t", 0, 1).unwrap();
            }
            _ => {
                cluster.pause(leader).unwrap();
                cluster.move_leader("t", 0, 3).unwrap();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_cannot_serve_gives_way_to_the_leader_without_a_reset() {
    for fault in [
        refuse(E::OffsetOutOfRange),
        refuse(E::OffsetNotAvailable),
        refuse(E::NotLeaderOrFollower),
        Fault::disconnect(),
    ] {
        let cluster = support::mock_builder().brokers(3).rack(2, "near").topic("t", 1);
        let cluster = cluster.in_memory().unwrap();
        let client = cluster.client().build().await.unwrap();
        fill(&cluster, 0..1, 3);
        let mut consumer = reader(&client).client_rack("near").build().await.unwrap();
        read(&mut consumer, 3).await;
        let fault = cluster.inject(fault.on(Api::Fetch).broker(2));
        fault.fired().await;
        fill(&cluster, 0..1, 3);
        let first = poll_until(&mut consumer, |event| match event {
            Event::Records(records) => records.iter().map(|it| it.offset()).min(),
            other => panic!("{other:?}"),
        });
        assert_eq!((first.await, cluster.request_count_at(2, Api::ListOffsets)), (3, 0));

        fault.remove();
        assert_quiet(&mut consumer, secs(60)).await;
        let at_leader = cluster.request_count_at(1, Api::Fetch);
        assert_quiet(&mut consumer, secs(60)).await;
        assert_eq!(
            cluster.request_count_at(1, Api::Fetch),
            at_leader,
            "it is back at the follower"
        );
        assert_quiet(&mut consumer, secs(300)).await;
        assert!(cluster.request_count_at(1, Api::Fetch) > at_leader, "the choice expires");
    }
}

#[tokio::test(start_paused = true)]
async fn a_patterns_partition_is_read_again_soon_after_it_has_a_leader() {
    let (cluster, client) = mock(1).await;
    let consumer = client.consumer().group("g").subscribe_pattern("t.*");
    let mut consumer = consumer.build().await.unwrap();
    read_for(&mut consumer, secs(5)).await;
    cluster.remove_leader("t", 0).unwrap();
    read_for(&mut consumer, secs(10)).await;
    cluster.move_leader("t", 0, 1).unwrap();
    cluster.append("t", 0, ["a"]).unwrap();
    tokio::time::timeout(secs(5), read(&mut consumer, 1)).await.expect("the record in time");
}

#[tokio::test(start_paused = true)]
async fn a_pattern_soon_finds_a_topic_that_one_broker_called_unknown() {
    let (cluster, client) = mock(1).await;
    cluster.append("t", 0, ["a"]).unwrap();
    cluster.inject(refuse(E::UnknownTopicOrPartition).on(Api::Metadata).topic("t").times(2));
    let consumer = client.consumer().group("g").subscribe_pattern("t.*");
    let mut consumer = consumer.build().await.unwrap();
    tokio::time::timeout(secs(10), read(&mut consumer, 1)).await.expect("the record in time");
}

async fn a_lost_fetch_or_reply_misses_and_repeats_nothing(brokers: Brokers) {
    let run = async |fault: Fault| {
        let case = brokers.case(6).await;
        let mut consumer = case.reader().build().await.unwrap();
        case.fill(0..6, 2).await;
        assert_eq!(read_all(&mut consumer, 12).await, each_of(0..6, 0..2));
        case.inject(fault.on(Api::Fetch).times(3)).fired().await;
        case.fill(0..6, 2).await;
        assert_eq!(read_all(&mut consumer, 12).await, each_of(0..6, 2..4));
    };
    let faults = [
        Fault::drop_reply(),
        Fault::black_hole_replies(),
        Fault::cut_reply(9),
        Fault::disconnect(),
    ];
    brokers.each(faults, run).await;
}

async fn a_leader_hint_is_followed_without_waiting_for_metadata(brokers: Brokers) {
    let case = brokers.case(1).await;
    let mut consumer = case.reader().build().await.unwrap();
    case.fill(0..1, 2).await;
    read(&mut consumer, 2).await;
    case.inject(Fault::black_hole().on(Api::Metadata));
    let leader = case.move_leader().await;
    case.fill(0..1, 2).await;
    assert_eq!(read_all(&mut consumer, 2).await, each_of(0..1, 2..4));
    assert_eq!(case.requests(Api::Fetch).pop().unwrap().broker(), leader);
}

support::on_both!(
    a_lost_fetch_or_reply_misses_and_repeats_nothing,
    a_leader_hint_is_followed_without_waiting_for_metadata,
);
