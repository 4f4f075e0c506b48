//! Revocation, eviction, and faults in the middle of a rebalance.

use bytes::Bytes;
use ottla::consumer::assignor::{Assignment, Assignor, Group, Sticky};
use ottla::consumer::{Event, LostReason};
use ottla::{ErrorKind, TopicPartition};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault};
use support::consuming::{
    Protocol, each_of, fill, next_event, read, read_all, read_for, until_it_owns,
};
use support::crowd::Crowd;
use support::{Brokers, eventually, mock, ms, refuse, secs};
use tokio::time::{Instant, sleep};

use super::{
    assert_quiet, built, heartbeat, next_error, next_loss, poll_in_background, subscribed,
};

async fn no_prefetched_record_follows_a_revocation_and_the_commit_precedes_the_release(
    brokers: Brokers,
) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(2).await;
        case.fill(0..2, 100).await;
        let builder = case.member(protocol).auto_commit_interval(secs(3000));
        let mut first = built(builder.max_poll_records(10)).await;
        eventually("a prefetch", async || first.metrics().fetched_bytes() > 1500).await;
        assert_eq!(read(&mut first, 20).await, each_of(0..2, 0..10));
        let mut second = built(case.member(protocol)).await;
        case.until_members(2).await;
        sleep(secs(12)).await;
        let Event::Revoking(revoking) = next_event(&mut first).await else { panic!("records") };
        let meanwhile = read_for(&mut first, secs(20)).await;
        assert!(revoking.partitions().iter().all(|it| !meanwhile.contains_key(&it.partition())));
        assert!(second.assignment().is_empty());

        case.inject(Fault::delay_request(secs(8)).on(Api::OffsetCommit).times(1));
        drop(revoking);
        let taken_over = read(&mut second, 90).await;
        assert_eq!(Vec::from_iter(taken_over.into_values()), [Vec::from_iter(10..100)]);
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn a_member_cut_off_from_its_coordinator_stops_at_its_session_timeout(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(1).await;
        case.fill(0..1, 1000).await;
        let builder = case.member(protocol).session_timeout(secs(10));
        let mut consumer = built(builder.max_poll_records(1)).await;
        read(&mut consumer, 1).await;
        let silence = Fault::black_hole().on(heartbeat(protocol)).on(Api::JoinGroup);
        let (silence, since) = (case.inject(silence), Instant::now());
        let lost = loop {
            let asked = since.elapsed();
            match next_event(&mut consumer).await {
                Event::Lost(lost) => break lost,
                _ => assert!(brokers.pick(since.elapsed(), asked) <= secs(10), "a late record"),
            }
            sleep(ms(300)).await;
        };
        assert_eq!((lost.reason(), lost.partitions().len()), (LostReason::SessionExpired, 1));
        let committed = case.commits().await;
        assert_quiet(&mut consumer, secs(30)).await;
        assert_eq!(case.commits().await, committed);
        silence.remove();
        assert_eq!(
            case.read_for(&mut consumer, secs(60), 1000 - committed[0] as usize).await,
            each_of(0..1, committed[0]..1000)
        );
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn an_eviction_that_a_commit_reveals_is_a_loss(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        case.fill(0..1, 10).await;
        let mut consumer = built(case.member(protocol).max_poll_records(5)).await;
        read(&mut consumer, 5).await;
        case.evict().await;
        assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
        let Event::Lost(lost) = next_event(&mut consumer).await else { panic!("not lost") };
        assert_eq!((lost.reason(), case.commits().await), (LostReason::Evicted, vec![]));
        assert_eq!(read(&mut consumer, 10).await, each_of(0..1, 0..10));
    }
}

async fn a_member_that_missed_a_generation_claims_nothing(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(6).await;
        let mut crowd = Crowd::feed(&case.client, case.name, 6, secs(1)).await;
        let mut members = Vec::new();
        for name in ["a", "b", "absent"] {
            members.push(
                crowd.join(protocol.member(&case.client_called(name).await, case.name)).await,
            );
            crowd.settle().await;
        }
        let cut = Fault::disconnect().on(heartbeat(protocol));
        let cut = case.inject_into("absent", cut.on(Api::JoinGroup).on(Api::OffsetCommit));
        sleep(secs(70)).await;
        cut.remove();
        crowd.settle().await;
        let verdict = crowd.finish().await;
        verdict.report.assert_clean();
        assert_eq!(verdict.losses, 2);
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn a_commit_during_a_cooperative_round_waits_for_the_new_generation(brokers: Brokers) {
    for api in [Api::JoinGroup, Api::SyncGroup] {
        let case = brokers.case(2).await;
        case.fill(0..2, 5).await;
        let builder = case.member(Protocol::Cooperative);
        let mut first = built(builder.enable_auto_commit(false)).await;
        read(&mut first, 10).await;
        let held = case.inject(Fault::hold_reply().on(api).times(1));
        let _second = built(case.member_called("b", Protocol::Cooperative).await).await;
        held.fired().await;
        let release = async {
            sleep(secs(5)).await;
            assert_eq!(case.requests(Api::OffsetCommit).len(), 0);
            held.release();
        };
        tokio::join!(first.commit(), release).0.unwrap();
        assert_eq!((case.commits().await, first.metrics().losses()), (vec![5, 5], 0));
    }
}

#[tokio::test(start_paused = true)]
async fn one_broken_request_in_a_rebalance_repeats_no_record() {
    let codes = [E::CoordinatorLoadInProgress, E::CoordinatorNotAvailable, E::NotCoordinator];
    let faults = [Fault::disconnect(), Fault::drop_reply(), Fault::delay_reply(secs(4))];
    let faults = Vec::from_iter(faults.into_iter().chain(codes.map(refuse)));
    for protocol in Protocol::ALL {
        let mut apis = vec![heartbeat(protocol), Api::OffsetCommit, Api::OffsetFetch];
        if protocol != Protocol::Consumer {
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
                let fault = cluster.inject(fault.clone().on(api).skip(skip).times(1));
                if skip > 0 {
                    // The rebalance may take fewer requests of this kind.
                    fault.may_not_fire();
                }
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

async fn a_join_that_vanishes_does_not_cost_a_whole_rebalance_timeout(brokers: Brokers) {
    // The first join asks for an id, and the second uses it.
    for skip in 0..2 {
        let case = brokers.case(1).await;
        case.fill(0..1, 1).await;
        case.inject(Fault::black_hole().on(Api::JoinGroup).skip(skip).times(1));
        let mut consumer = built(case.member(Protocol::Eager)).await;
        assert_eq!(case.read_for(&mut consumer, secs(40), 1).await, each_of(0..1, 0..1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_join_is_an_error_and_is_tried_again() {
    for (protocol, api) in
        [(Protocol::Eager, Api::JoinGroup), (Protocol::Consumer, Api::ConsumerGroupHeartbeat)]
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

async fn partitions_start_though_a_second_rebalance_interrupted_their_offset_lookup(
    brokers: Brokers,
) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(4).await;
        let mut crowd = Crowd::feed(&case.client, case.name, 4, secs(1)).await;
        let held = case.inject(Fault::hold_reply().on(Api::OffsetFetch).times(1));
        let _first = crowd.join(protocol.member(&case.client, case.name)).await;
        held.fired().await;
        let _second = crowd.join(protocol.member(&case.client, case.name)).await;
        sleep(secs(12)).await;
        let fault = brokers.pick(refuse(E::NotCoordinator), Fault::disconnect());
        let fault = case.inject(fault.on(Api::OffsetFetch).times(2));
        if protocol != Protocol::Eager {
            // The first member keeps some partitions, so the held answer may still serve.
            fault.may_not_fire();
        }
        held.release();
        crowd.settle().await;
        crowd.finish().await.assert_exact();
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn waiting_in_poll_keeps_a_member_and_a_stuck_handler_does_not(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(1).await;
        let builder = case.member(protocol).max_poll_interval(secs(20));
        let mut consumer = built(builder).await;
        until_it_owns(&mut consumer, 1).await;
        read_all(&mut consumer, 0).await;
        assert_quiet(&mut consumer, secs(70)).await;
        let start = Instant::now();
        case.until_members(0).await;
        case.assert_took(start, secs(19)..secs(21));
        assert_eq!(next_loss(&mut consumer).await.reason(), LostReason::PollIntervalExceeded);
    };
    brokers.each(Protocol::ALL, run).await;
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

async fn a_leader_copes_with_uneven_missing_and_malformed_subscriptions(brokers: Brokers) {
    let case = brokers.case(4).await;
    let (other, malformed) = (case.add_topic("u", 2).await, case.add_topic("malformed", 1).await);
    let garble = move |frame: &mut Vec<u8>| {
        if let Some(at) = frame.windows(malformed.len()).position(|it| it == malformed.as_bytes()) {
            frame[at - 2] = 0x7f;
        }
    };
    case.inject(Fault::rewrite_reply(garble).on(Api::JoinGroup));
    let member = || case.client.consumer().group(case.name).allow_missing_topics(true);
    let mut members = Vec::new();
    for (builder, topics) in [
        (member().assignor(Sticky), &[case.name][..]),
        (member().assignor(Garbled), &[case.name, other]),
        (member().assignor(Sticky), &["missing"]),
        (member().assignor(Sticky), &[malformed, case.name]),
    ] {
        members.push(poll_in_background(built(builder.subscribe(topics)).await));
        case.until_members(members.len()).await;
        sleep(secs(10)).await;
    }
    let shares = || Vec::from_iter(members.iter().map(|it| it.assignment().len()));
    case.within(ms(1), eventually("the shares", async || shares() == [3, 3, 0, 0])).await;
    let joins = case.requests(Api::JoinGroup).len();
    sleep(secs(brokers.pick(700, 30))).await;
    assert_eq!(case.requests(Api::JoinGroup).len(), joins, "the group never settles");
}

async fn a_member_that_dies_loses_no_record(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        let case = brokers.case(4).await;
        let mut crowd = Crowd::feed(&case.client, case.name, 4, ms(700)).await;
        let doomed =
            crowd.join(protocol.member(&case.client_called("doomed").await, case.name)).await;
        let _survivor = crowd.join(protocol.member(&case.client, case.name)).await;
        crowd.settle().await;
        sleep(secs(8)).await;
        doomed.kill(|| drop(case.inject_into("doomed", Fault::black_hole()))).await;
        case.until_members(1).await;
        crowd.finish().await.report.assert_clean();
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn a_sync_whose_reply_vanishes_does_not_cost_a_whole_rebalance_timeout(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 1).await;
    case.inject(Fault::black_hole_replies().on(Api::SyncGroup).times(1));
    let mut consumer = built(case.member(Protocol::Eager)).await;
    assert_eq!(case.read_for(&mut consumer, secs(40), 1).await, each_of(0..1, 0..1));
}

async fn a_known_members_vanished_join_holds_the_group_for_about_a_session(brokers: Brokers) {
    for protocol in [Protocol::Eager, Protocol::Cooperative] {
        let case = brokers.case(2).await;
        let old = poll_in_background(built(case.member_called("a", protocol).await).await);
        eventually("it has all", async || old.assignment().len() == 2).await;
        let lost = case.inject_into("a", Fault::black_hole().on(Api::JoinGroup).times(1));
        let new = poll_in_background(built(case.member_called("b", protocol).await).await);
        lost.fired().await;
        let shares = || [&old, &new].map(|it| it.assignment().len());
        case.within(secs(60), eventually("each has one", async || shares() == [1, 1])).await;
    }
}

async fn a_join_waits_out_a_dead_member_though_its_poll_interval_is_shorter(brokers: Brokers) {
    let case = brokers.case(2).await;
    let old = poll_in_background(built(case.member_called("a", Protocol::Eager).await).await);
    eventually("it has all", async || old.assignment().len() == 2).await;
    case.inject_into("a", Fault::black_hole());
    let joins = case.inject_into("b", Fault::observe().on(Api::JoinGroup));
    let new = case.member_called("b", Protocol::Eager).await.max_poll_interval(secs(2));
    let new = poll_in_background(built(new).await);
    eventually("the other has all", async || new.assignment().len() == 2).await;
    // The first only asks for an id.
    assert_eq!(joins.count(), 2);
}

support::on_both!(
    no_prefetched_record_follows_a_revocation_and_the_commit_precedes_the_release,
    a_member_cut_off_from_its_coordinator_stops_at_its_session_timeout,
    an_eviction_that_a_commit_reveals_is_a_loss,
    a_member_that_missed_a_generation_claims_nothing,
    a_commit_during_a_cooperative_round_waits_for_the_new_generation,
    a_join_that_vanishes_does_not_cost_a_whole_rebalance_timeout,
    partitions_start_though_a_second_rebalance_interrupted_their_offset_lookup,
    waiting_in_poll_keeps_a_member_and_a_stuck_handler_does_not,
    a_leader_copes_with_uneven_missing_and_malformed_subscriptions,
    a_member_that_dies_loses_no_record,
    a_join_waits_out_a_dead_member_though_its_poll_interval_is_shorter,
    a_sync_whose_reply_vanishes_does_not_cost_a_whole_rebalance_timeout,
    a_known_members_vanished_join_holds_the_group_for_about_a_session,
);
