//! Revocation, eviction, and faults in the middle of a rebalance.

use bytes::Bytes;
use ottla::consumer::assignor::{Assignment, Assignor, Group, Sticky};
use ottla::consumer::{Event, LostReason};
use ottla::{ErrorKind, TopicPartition};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::{Protocol, commits, each_of, fill, next_event, read, read_for};
use support::crowd::Crowd;
use support::{eventually, mock, ms, refuse, secs};
use tokio::time::{Instant, sleep};

use super::{
    assert_quiet, heartbeat, named, next_error, next_loss, poll_in_background, subscribed,
};

#[tokio::test(start_paused = true)]
async fn no_prefetched_record_follows_a_revocation_and_the_commit_precedes_the_release() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(2).await;
        fill(&cluster, 0..2, 100);
        let builder = protocol.member(&client, "g").auto_commit_interval(secs(3000));
        let mut first = subscribed(builder.max_poll_records(10)).await;
        sleep(secs(1)).await;
        assert_eq!(read(&mut first, 20).await, each_of(0..2, 0..10));
        let mut second = subscribed(protocol.member(&client, "g")).await;
        sleep(secs(12)).await;
        let Event::Revoking(revoking) = next_event(&mut first).await else { panic!("records") };
        let meanwhile = read_for(&mut first, secs(20)).await;
        assert!(revoking.partitions().iter().all(|it| !meanwhile.contains_key(&it.partition())));
        assert!(second.assignment().is_empty());

        cluster.inject(Fault::delay_request(secs(8)).on(Api::OffsetCommit).times(1));
        drop(revoking);
        let taken_over = read(&mut second, 90).await;
        assert_eq!(Vec::from_iter(taken_over.into_values()), [Vec::from_iter(10..100)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_cut_off_from_its_coordinator_stops_at_its_session_timeout() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 1000);
        let builder = protocol.member(&client, "g").session_timeout(secs(10));
        let mut consumer = subscribed(builder.max_poll_records(1)).await;
        read(&mut consumer, 1).await;
        let silence = Fault::black_hole().on(heartbeat(protocol)).on(Api::JoinGroup);
        let (silence, since) = (cluster.inject(silence), Instant::now());
        let lost = loop {
            match next_event(&mut consumer).await {
                Event::Lost(lost) => break lost,
                _ => assert!(since.elapsed() <= secs(10), "a record came after the session"),
            }
            sleep(ms(300)).await;
        };
        assert_eq!((lost.reason(), lost.partitions().len()), (LostReason::SessionExpired, 1));
        let committed = commits(&cluster);
        assert_quiet(&mut consumer, secs(30)).await;
        assert_eq!(commits(&cluster), committed);
        silence.remove();
        assert_eq!(read_for(&mut consumer, secs(60)).await, each_of(0..1, committed[0]..1000));
    }
}

#[tokio::test(start_paused = true)]
async fn an_eviction_that_a_commit_reveals_is_a_loss() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 10);
        let mut consumer = subscribed(protocol.member(&client, "g").max_poll_records(5)).await;
        read(&mut consumer, 5).await;
        cluster.evict_member("g", cluster.group_members("g")[0].id()).unwrap();
        assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
        let Event::Lost(lost) = next_event(&mut consumer).await else { panic!("not lost") };
        assert_eq!((lost.reason(), commits(&cluster)), (LostReason::Evicted, vec![]));
        assert_eq!(read(&mut consumer, 10).await, each_of(0..1, 0..10));
    }
}

#[tokio::test(start_paused = true)]
async fn a_member_that_missed_a_generation_claims_nothing() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(6).await;
        let mut crowd = Crowd::feed(&client, "t", 6, secs(1)).await;
        let mut members = Vec::new();
        for name in ["a", "b", "absent"] {
            members.push(crowd.join(named(&cluster, protocol, name).await).await);
            crowd.settle().await;
        }
        let cut = Fault::disconnect().client_id("absent").on(heartbeat(protocol));
        let cut = cluster.inject(cut.on(Api::JoinGroup).on(Api::OffsetCommit));
        sleep(secs(70)).await;
        cut.remove();
        crowd.settle().await;
        let verdict = crowd.finish().await;
        verdict.report.assert_clean();
        assert_eq!(verdict.losses, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_during_a_cooperative_round_waits_for_the_new_generation() {
    for api in [Api::JoinGroup, Api::SyncGroup] {
        let (cluster, _) = mock(2).await;
        fill(&cluster, 0..2, 5);
        let builder = named(&cluster, Protocol::Cooperative, "a").await;
        let mut first = subscribed(builder.enable_auto_commit(false)).await;
        read(&mut first, 10).await;
        let held = cluster.inject(Fault::hold_reply().on(api).client_id("a").times(1));
        let _second = subscribed(named(&cluster, Protocol::Cooperative, "b").await).await;
        held.fired().await;
        let release = async {
            sleep(secs(5)).await;
            assert_eq!(cluster.request_count(Api::OffsetCommit), 0);
            held.release();
        };
        tokio::join!(first.commit(), release).0.unwrap();
        assert_eq!((commits(&cluster), first.metrics().losses()), (vec![5, 5], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_broken_request_in_a_rebalance_repeats_no_record() {
    let codes = [E::CoordinatorLoadInProgress, E::CoordinatorNotAvailable, E::NotCoordinator];
    let faults = [Fault::disconnect(), Fault::drop_reply(), Fault::delay_reply(secs(4))];
    let faults = Vec::from_iter(faults.into_iter().chain(codes.map(refuse)));
    for protocol in Protocol::ALL {
        let mut apis = vec![heartbeat(protocol), Api::OffsetCommit, Api::OffsetFetch];
        if protocol != Protocol::Incremental {
            apis.extend([Api::JoinGroup, Api::SyncGroup]);
        }
        for (api, fault) in apis.iter().flat_map(|api| faults.iter().map(move |it| (*api, it))) {
            for skip in 0..4 {
                println!("{api} after {skip}: {fault:?}");
                let (cluster, client) = mock(2).await;
                let mut crowd = Crowd::feed(&client, "t", 2, secs(1)).await;
                let member = || protocol.member(&client, "g").auto_commit_interval(secs(1));
                let _first = crowd.join(member()).await;
                crowd.settle().await;
                cluster.inject(fault.clone().on(api).skip(skip).times(1));
                let _second = crowd.join(member()).await;
                crowd.settle().await;
                crowd.finish().await.assert_exact();
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_coordinator_that_moves_or_dies_in_a_rebalance_repeats_no_record() {
    for protocol in Protocol::ALL {
        for (how, wait) in (0..3).flat_map(|how| [0, 1000, 3000].map(|wait| (how, wait))) {
            println!("fault {how} after {wait} ms");
            let (cluster, client) = mock(2).await;
            let mut crowd = Crowd::feed(&client, "t", 2, secs(1)).await;
            let _first = crowd.join(protocol.member(&client, "g")).await;
            crowd.settle().await;
            let _second = crowd.join(protocol.member(&client, "g")).await;
            sleep(ms(wait)).await;
            let old = cluster.group_coordinator("g").unwrap();
            match how {
                0 => cluster.move_group_coordinator("g", old % 3 + 1).unwrap(),
                1 => cluster.kill(old).unwrap(),
                _ => cluster.disconnect(old).unwrap(),
            }
            crowd.settle().await;
            crowd.finish().await.assert_exact();
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_that_vanishes_does_not_cost_a_whole_rebalance_timeout() {
    // The first join asks for an id, and the second uses it.
    for skip in 0..2 {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 1);
        cluster.inject(Fault::black_hole().on(Api::JoinGroup).skip(skip).times(1));
        let mut consumer = subscribed(Protocol::Eager.member(&client, "g")).await;
        assert_eq!(read_for(&mut consumer, secs(40)).await, each_of(0..1, 0..1), "{skip}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_join_is_an_error_and_is_tried_again() {
    for (protocol, api) in
        [(Protocol::Eager, Api::JoinGroup), (Protocol::Incremental, Api::ConsumerGroupHeartbeat)]
    {
        for code in [E::GroupAuthorizationFailed, E::GroupMaxSizeReached, E::UnknownServerError] {
            let (cluster, client) = mock(1).await;
            fill(&cluster, 0..1, 1);
            cluster.inject(refuse(code).on(api).times(1));
            let mut consumer = subscribed(protocol.member(&client, "g")).await;
            assert_eq!(next_error(&mut consumer).await.broker_code(), Some(code.code()));
            assert_eq!(read(&mut consumer, 1).await, each_of(0..1, 0..1));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn partitions_start_though_a_second_rebalance_interrupted_their_offset_lookup() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(4).await;
        let mut crowd = Crowd::feed(&client, "t", 4, secs(1)).await;
        let held = cluster.inject(Fault::hold_reply().on(Api::OffsetFetch).times(1));
        let _first = crowd.join(protocol.member(&client, "g")).await;
        held.fired().await;
        let _second = crowd.join(protocol.member(&client, "g")).await;
        sleep(secs(12)).await;
        cluster.inject(refuse(E::NotCoordinator).on(Api::OffsetFetch).times(2));
        held.release();
        crowd.settle().await;
        crowd.finish().await.assert_exact();
    }
}

#[tokio::test(start_paused = true)]
async fn waiting_in_poll_keeps_a_member_and_a_stuck_handler_does_not() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        let builder = protocol.member(&client, "g").max_poll_interval(secs(100));
        let mut consumer = subscribed(builder).await;
        read_for(&mut consumer, secs(1)).await;
        assert_quiet(&mut consumer, secs(350)).await;
        sleep(secs(99)).await;
        assert_eq!(cluster.group_members("g").len(), 1);
        sleep(secs(2)).await;
        assert_eq!(cluster.group_members("g").len(), 0);
        assert_eq!(next_loss(&mut consumer).await.reason(), LostReason::PollIntervalExceeded);
    }
}

/// Passes for the sticky assignor, with user data that is not its.
struct Garbled;

impl Assignor for Garbled {
    fn name(&self) -> &str {
        "sticky"
    }

    fn user_data(&self, _: &[TopicPartition], _: i32) -> Option<Bytes> {
        Some(Bytes::from_static(b"\x7f\xff\xff\xff\x00"))
    }

    fn assign(&self, group: &Group) -> Assignment {
        Sticky.assign(group)
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_copes_with_uneven_missing_and_malformed_subscriptions() {
    let cluster = MockCluster::builder().topic("t", 4).topic("u", 2).topic("malformed", 1);
    let cluster = cluster.in_memory().unwrap();
    let client = cluster.client().build().await.unwrap();
    let garble = |frame: &mut Vec<u8>| {
        if let Some(at) = frame.windows(9).position(|it| it == b"malformed") {
            frame[at - 2] = 0x7f;
        }
    };
    cluster.inject(Fault::rewrite_reply(garble).on(Api::JoinGroup));
    let member = || client.consumer().group("g").allow_missing_topics(true);
    let mut members = Vec::new();
    for (builder, topics) in [
        (member().assignor(Sticky), &["t"][..]),
        (member().assignor(Garbled), &["t", "u"]),
        (member().assignor(Sticky), &["missing"]),
        (member().assignor(Sticky), &["malformed", "t"]),
    ] {
        members.push(poll_in_background(builder.subscribe(topics).build().await.unwrap()));
        sleep(secs(10)).await;
    }
    let shares = Vec::from_iter(members.iter().map(|it| it.assignment().len()));
    assert_eq!(shares, [3, 3, 0, 0]);
    let joins = cluster.request_count(Api::JoinGroup);
    sleep(secs(700)).await;
    assert_eq!(cluster.request_count(Api::JoinGroup), joins, "the group never settles");
}

#[tokio::test(start_paused = true)]
async fn a_member_that_dies_loses_no_record() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(4).await;
        let mut crowd = Crowd::feed(&client, "t", 4, ms(700)).await;
        let doomed = crowd.join(named(&cluster, protocol, "doomed").await).await;
        let _survivor = crowd.join(protocol.member(&client, "g")).await;
        crowd.settle().await;
        sleep(secs(8)).await;
        doomed.kill(|| drop(cluster.inject(Fault::black_hole().client_id("doomed")))).await;
        eventually("the eviction", async || cluster.group_members("g").len() == 1).await;
        crowd.finish().await.report.assert_clean();
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_whose_reply_vanishes_does_not_cost_a_whole_rebalance_timeout() {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 1);
    cluster.inject(Fault::black_hole_replies().on(Api::SyncGroup).times(1));
    let mut consumer = subscribed(Protocol::Eager.member(&client, "g")).await;
    assert_eq!(read_for(&mut consumer, secs(40)).await, each_of(0..1, 0..1));
}

#[tokio::test(start_paused = true)]
async fn a_known_members_vanished_join_holds_the_group_for_about_a_session() {
    for protocol in [Protocol::Eager, Protocol::Cooperative] {
        let (cluster, _) = mock(2).await;
        let old = super::poll_in_background(subscribed(named(&cluster, protocol, "a").await).await);
        eventually("it has all", async || old.assignment().len() == 2).await;
        let lost = cluster.inject(Fault::black_hole().on(Api::JoinGroup).client_id("a").times(1));
        let new = super::poll_in_background(subscribed(named(&cluster, protocol, "b").await).await);
        lost.fired().await;
        sleep(secs(60)).await;
        assert_eq!((old.assignment().len(), new.assignment().len()), (1, 1));
    }
}
