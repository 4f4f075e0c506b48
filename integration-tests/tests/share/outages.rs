//! Leaders, sessions, coordinators and topics that go away.

use ottla::ErrorKind;
use ottla_codec::ResponseError::{
    InvalidShareSessionEpoch, ShareSessionLimitReached, ShareSessionNotFound,
    TopicAuthorizationFailed,
};
use ottla_testkit::{Api, Fault, ShareState};
use support::{Brokers, Log, assert_error, eventually, ms, refuse, secs};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    accept, built, counts_after_a_cut, greedy, left_over, member, member_on, next, nth_time, poll,
    poll_error, queue, states,
};

async fn locks_go_with_their_leader_and_the_records_come_from_the_next(brokers: Brokers) {
    let case = queue(brokers, 2).await;
    let mut stream = built(greedy(&case)).await.into_stream();
    let handle = stream.handle();
    next(&mut stream).await.accept();
    let held = next(&mut stream).await;
    handle.commit().await.unwrap();
    let leader = case.move_leader().await;

    let again = next(&mut stream).await;
    assert_eq!(
        (again.offset(), case.requests(Api::ShareFetch).pop().unwrap().broker()),
        (1, leader)
    );
    held.accept();
    assert_error(&handle.commit().await.unwrap_err(), ErrorKind::NotAssigned, &["leader"]);
    again.accept();
    handle.close().await.unwrap();
    assert_eq!(left_over(&case).await, [0; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_former_leaders_late_reply_does_not_bring_back_what_was_accepted() {
    let case = queue(Brokers::InMemory, 1).await;
    let client = case.mock().client().client_id(case.name).metadata_max_age(ms(200));
    let client = client.build().await.unwrap();
    let mut consumer = built(member_on(&client, &case)).await;
    let first = case.leader(0).await.unwrap();
    case.inject(Fault::delay_reply(secs(10)).on(Api::ShareFetch).broker(first));
    let move_leader = async {
        let is_acquired = async || states(&case) == [(ShareState::Acquired, 1)];
        eventually("the first leader has given the record out", is_acquired).await;
        case.move_leader().await;
        Instant::now()
    };
    let (_, moved) = tokio::join!(accept(&mut consumer, 1), move_leader);
    assert!(moved.elapsed() < secs(8), "the new leader answers first");
    timeout(secs(20), consumer.poll()).await.expect_err("nothing comes again");
}

#[tokio::test(start_paused = true)]
async fn a_hint_finds_the_new_leader_without_metadata() {
    let case = queue(Brokers::InMemory, 1).await;
    let mut consumer = built(member(&case)).await;
    accept(&mut consumer, 1).await;
    case.inject(Fault::black_hole().on(Api::Metadata)).may_not_fire();
    case.move_leader().await;
    case.fill(0..1, 1).await;
    assert_eq!(case.within(secs(1), accept(&mut consumer, 1)).await, [(1, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_acknowledgement_to_a_leader_that_has_gone_fails() {
    for is_killed in [false, true] {
        let case = queue(Brokers::InMemory, 1).await;
        let mut consumer = built(member(&case)).await;
        let records = poll(&mut consumer).await;
        match is_killed {
            true => case.mock().kill(case.leader(0).await.unwrap()).unwrap(),
            false => _ = case.move_leader().await,
        }
        records.commit().await.unwrap_err();
        assert_eq!(case.within(secs(3), accept(&mut consumer, 1)).await, [(0, 1)]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_session_starts_anew_and_what_was_fetched_ahead_is_not_handed_out() {
    for code in [Some(ShareSessionNotFound), Some(InvalidShareSessionEpoch), None] {
        let case = queue(Brokers::InMemory, 3).await;
        let mut stream = built(greedy(&case)).await.into_stream();
        let (first, handle) = (next(&mut stream).await, stream.handle());
        sleep(secs(2)).await;
        match code {
            Some(code) => _ = case.inject(refuse(code).on(Api::ShareFetch).times(1)),
            None => case.mock().disconnect(case.leader(0).await.unwrap()).unwrap(),
        }
        sleep(ms(10)).await;
        first.accept();
        assert!(!handle.commit().await.unwrap_err().may_be_written());
        for offset in 0..3 {
            let record = next(&mut stream).await;
            assert_eq!((record.offset(), record.delivery_count()), (offset, 2), "{code:?}");
            record.accept();
        }
        handle.commit().await.unwrap();
    }
}

async fn records_in_a_lost_reply_come_again(brokers: Brokers) {
    let case = queue(brokers, 1).await;
    let mut consumer = built(member(&case)).await;
    accept(&mut consumer, 1).await;
    // By now it has stopped fetching ahead.
    sleep(secs(3)).await;
    case.fill(0..1, 1).await;
    case.inject(Fault::drop_reply().on(Api::ShareFetch).times(1));
    let again = case.within(secs(1), accept(&mut consumer, 1)).await;
    let counts = counts_after_a_cut(brokers);
    assert!(matches!(again[..], [(1, count)] if counts.contains(&count)), "{again:?}");
}

#[tokio::test(start_paused = true)]
async fn a_broker_with_no_room_for_a_session_is_asked_on_and_named_in_the_log() {
    let (case, log) = (queue(Brokers::InMemory, 1).await, Log::capture());
    case.inject(refuse(ShareSessionLimitReached).on(Api::ShareFetch).times(40));
    assert_eq!(accept(&mut built(member(&case)).await, 1).await, [(0, 1)]);
    log.assert_has(&["cannot keep a share session", "SHARE_SESSION_LIMIT_REACHED"]);
}

#[tokio::test(start_paused = true)]
async fn a_partition_that_may_not_be_read_is_reported_and_tried_again() {
    let case = queue(Brokers::InMemory, 1).await;
    let denial = case.inject(refuse(TopicAuthorizationFailed).on(Api::ShareFetch));
    let mut consumer = built(member(&case)).await;
    assert_error(&poll_error(&mut consumer).await, ErrorKind::Authorization, &[case.name]);
    denial.remove();
    assert_eq!(accept(&mut consumer, 1).await, [(0, 1)]);
}

#[tokio::test(start_paused = true)]
async fn held_records_outlast_a_coordinators_move_and_an_eviction() {
    let case = queue(Brokers::InMemory, 2).await;
    let mut consumer = built(greedy(&case)).await;
    let (cluster, records) = (case.mock(), poll(&mut consumer).await);
    let new = cluster.group_coordinator(case.name).unwrap() % 3 + 1;
    cluster.move_group_coordinator(case.name, new).unwrap();
    sleep(secs(60)).await;
    assert_eq!(case.requests(Api::ShareGroupHeartbeat).pop().unwrap().broker(), new);
    case.evict().await;
    case.within(secs(6), case.until_members(1)).await;
    records.commit().await.unwrap();
    assert!(states(&case).iter().all(|(_, deliveries)| *deliveries == 1));
    case.fill(0..1, 2).await;
    assert_eq!(accept(&mut consumer, 2).await, nth_time(1, 2..4));
}

async fn a_deleted_topic_fails_its_acknowledgements_and_its_successor_is_read(brokers: Brokers) {
    let case = queue(brokers, 1).await;
    let mut consumer = built(member(&case)).await;
    let records = poll(&mut consumer).await;
    case.delete_topic(case.name).await;
    eventually("it has no partition", async || consumer.assignment().is_empty()).await;
    records.commit().await.unwrap_err();
    timeout(brokers.pick(secs(60), secs(2)), consumer.poll()).await.unwrap_err();

    case.create_topic_again(1).await;
    case.fill(0..1, 2).await;
    assert_eq!(case.within(secs(15), accept(&mut consumer, 2)).await, nth_time(1, 0..2));
}

support::on_both!(
    locks_go_with_their_leader_and_the_records_come_from_the_next,
    records_in_a_lost_reply_come_again,
    a_deleted_topic_fails_its_acknowledgements_and_its_successor_is_read,
);
