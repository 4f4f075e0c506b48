//! What can go wrong only under KIP-848.

use ottla::ErrorKind;
use ottla::consumer::{Consumer, GroupProtocol, LostReason};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::{Protocol, each_of, fill, read, read_for, until_it_owns};
use support::{Brokers, Case, assert_error, eventually, mock, refuse, secs};
use tokio::time::sleep;

use super::{assert_quiet, built, next_loss, poll_in_background, subscribed};

const HEARTBEAT: Api = Api::ConsumerGroupHeartbeat;

/// Joins a member with another topic, which raises the group's epoch and moves no partition.
async fn raise_epoch(case: &Case) -> Consumer {
    let (topic, client) = (case.add_topic("other", 1).await, case.client_called("other").await);
    let other = built(Protocol::Consumer.member(&client, case.name).subscribe([topic])).await;
    case.until_members(2).await;
    other
}

fn member_ids(cluster: &MockCluster) -> Vec<String> {
    cluster.group_members("g").iter().map(|it| it.id().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_assignment_waits_whole_for_the_metadata_that_names_it() {
    let (cluster, client) = mock(1).await;
    let builder = Protocol::Consumer.member(&client, "g").allow_missing_topics(true);
    let mut consumer = builder.subscribe(["t", "late"]).build().await.unwrap();
    read_for(&mut consumer, secs(1)).await;
    (1..=3).for_each(|broker| cluster.freeze_metadata(broker).unwrap());
    cluster.create_topic("late", 2).unwrap();
    cluster.append("late", 1, ["v"]).unwrap();
    fill(&cluster, 0..1, 2);
    assert_eq!(read_for(&mut consumer, secs(60)).await, each_of(0..1, 0..2));
    assert_eq!(
        (cluster.group_members("g")[0].assignment().len(), consumer.assignment().len()),
        (3, 1)
    );
    (1..=3).for_each(|broker| cluster.thaw_metadata(broker).unwrap());
    assert_eq!(read_for(&mut consumer, secs(5)).await, each_of(1..2, 0..1));
}

async fn lost_heartbeat_replies_leave_no_ghost_and_cost_no_partition(brokers: Brokers) {
    let case = brokers.case(2).await;
    case.fill(0..2, 3).await;
    case.inject(Fault::drop_reply().on(HEARTBEAT).times(3));
    let mut consumer = built(case.member(Protocol::Consumer)).await;
    assert_eq!(read(&mut consumer, 6).await, each_of(0..2, 0..3));
    assert_eq!(case.members().await.len(), 1);
    let before = consumer.group_metadata().unwrap();

    // The reply that tells of the next epoch is lost.
    let _other = raise_epoch(&case).await;
    let lost = case.inject(Fault::drop_reply().on(HEARTBEAT).times(2));
    assert_quiet(&mut consumer, secs(30)).await;
    let after = consumer.group_metadata().unwrap();
    assert!(after != before && after.member_id() == before.member_id(), "the epoch did not rise");
    case.fill(0..2, 1).await;
    read(&mut consumer, 2).await;
    consumer.commit().await.unwrap();
    assert_eq!(case.commits().await, [4, 4]);
    assert_eq!((lost.count(), case.members().await.len()), (2, 2));
}

async fn a_commit_under_a_stale_epoch_is_repeated_under_the_new_one(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 3).await;
    let mut consumer = built(case.member(Protocol::Consumer).enable_auto_commit(false)).await;
    read(&mut consumer, 3).await;
    // No heartbeat may pass between the rise of the epoch and the delay of the news.
    let earlier = case.inject(Fault::hold_reply().on(HEARTBEAT).times(1));
    earlier.fired().await;
    sleep(secs(1)).await;
    let _other = raise_epoch(&case).await;
    let news = case.inject(Fault::delay_reply(secs(3)).on(HEARTBEAT).times(1));
    earlier.release();
    news.fired().await;
    consumer.commit().await.unwrap();
    let metrics = consumer.metrics();
    // Kafka with KIP-1251 takes the old epoch for a partition that has not moved.
    assert!(brokers == Brokers::Real || metrics.failed_commits() > 0, "the epoch was not stale");
    assert_eq!((case.commits().await, metrics.losses()), (vec![3], 0));
}

#[tokio::test(start_paused = true)]
async fn a_fenced_member_reports_a_loss_and_rejoins_under_its_id() {
    for code in [E::FencedMemberEpoch, E::UnknownMemberId] {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 3);
        let mut consumer =
            subscribed(Protocol::Consumer.member(&client, "g").enable_auto_commit(false)).await;
        read(&mut consumer, 3).await;
        let ids = member_ids(&cluster);
        cluster.inject(refuse(code).on(HEARTBEAT).times(1));
        assert_eq!(next_loss(&mut consumer).await.reason(), LostReason::Evicted);
        assert_eq!(
            (read(&mut consumer, 3).await, member_ids(&cluster)),
            (each_of(0..1, 0..3), ids)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_member_is_not_fenced_by_its_own_earlier_join() {
    let (cluster, client) = mock(1).await;
    fill(&cluster, 0..1, 3);
    let lost = cluster.inject(Fault::drop_reply().on(HEARTBEAT).times(1));
    let mut consumer =
        subscribed(Protocol::Consumer.member(&client, "g").group_instance_id("one")).await;
    lost.fired().await;
    // Kafka says this to any join while the instance id is held, whoever holds it.
    cluster.inject(refuse(E::UnreleasedInstanceId).on(HEARTBEAT).times(1));
    assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 0..3));
}

async fn a_slow_member_gives_up_its_partitions_then_leaves_then_rejoins_owning_nothing(
    brokers: Brokers,
) {
    for instance_id in [None, Some("one")] {
        let case = brokers.case(2).await;
        case.fill(0..2, 3).await;
        let mut builder = case.member(Protocol::Consumer).max_poll_interval(secs(20));
        if let Some(id) = instance_id {
            builder = builder.group_instance_id(id);
        }
        let mut slow = built(builder).await;
        read(&mut slow, 6).await;
        let other = poll_in_background(built(case.member(Protocol::Consumer)).await);
        eventually("the other takes all", async || other.assignment().len() == 2).await;
        assert!(slow.assignment().is_empty());
        assert_eq!(next_loss(&mut slow).await.reason(), LostReason::PollIntervalExceeded);
        let slow = poll_in_background(slow);
        let shares = || [&slow, &other].map(|it| it.assignment().len());
        case.within(secs(15), eventually("each has one", async || shares() == [1, 1])).await;
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_without_topic_ids_is_an_error_and_no_endless_wait() {
    let cluster = support::mock_builder().topic("t", 1).in_memory().unwrap();
    cluster.cap_version(Api::Metadata, 9);
    let client = cluster.client().build().await.unwrap();
    let consumer = client.consumer().group("g").group_protocol(GroupProtocol::Consumer);
    let mut consumer = consumer.subscribe(["t"]).build().await.unwrap();
    assert_error(&consumer.poll().await.unwrap_err(), ErrorKind::Unsupported, &["topic ids"]);
}

async fn a_member_that_the_coordinator_still_has_rejoins_at_once(brokers: Brokers) {
    let case = brokers.case(1).await;
    let builder = case.member(Protocol::Consumer).session_timeout(secs(10));
    let mut consumer = built(builder).await;
    until_it_owns(&mut consumer, 1).await;
    // A second epoch, so that a join is not taken for the retry of the first one.
    let _other = raise_epoch(&case).await;
    read_for(&mut consumer, secs(10)).await;
    let outage = case.inject(Fault::disconnect().on(HEARTBEAT));
    assert_eq!(next_loss(&mut consumer).await.reason(), LostReason::SessionExpired);
    outage.remove();
    case.fill(0..1, 3).await;
    assert_eq!(case.read_for(&mut consumer, secs(10), 3).await, each_of(0..1, 0..3));
}

async fn a_target_that_went_to_a_heartbeat_which_was_given_up_comes_again(brokers: Brokers) {
    let case = brokers.case(2).await;
    let other = poll_in_background(built(case.member_called("b", Protocol::Consumer).await).await);
    let consumer =
        poll_in_background(built(case.member_called("a", Protocol::Consumer).await).await);
    eventually("both have one", async || consumer.assignment().len() == 1).await;
    let held = case.inject_into("a", Fault::hold_request().on(HEARTBEAT).times(1));
    held.fired().await;
    sleep(secs(21)).await;
    other.close().await.unwrap();
    held.release();
    case.within(secs(60), eventually("it has both", async || consumer.assignment().len() == 2))
        .await;
}

async fn an_assignment_that_comes_before_its_metadata_is_kept(brokers: Brokers) {
    let case = brokers.case(1).await;
    let builder = Protocol::Consumer.member(&case.client, case.name).allow_missing_topics(true);
    let mut consumer = built(builder.subscribe([case.name, &case.sibling("late")])).await;
    until_it_owns(&mut consumer, 1).await;
    let silence = case.inject(Fault::black_hole().on(Api::Metadata));
    case.append(case.add_topic("late", 2).await, 1..2, &["v"]).await;
    read_for(&mut consumer, secs(20)).await;
    assert_eq!(consumer.assignment().len(), 1);
    silence.remove();
    assert_eq!(read(&mut consumer, 1).await, each_of(1..2, 0..1));
    assert_eq!(consumer.assignment().len(), 3);
}

support::on_both!(
    lost_heartbeat_replies_leave_no_ghost_and_cost_no_partition,
    a_commit_under_a_stale_epoch_is_repeated_under_the_new_one,
    a_slow_member_gives_up_its_partitions_then_leaves_then_rejoins_owning_nothing,
    a_member_that_the_coordinator_still_has_rejoins_at_once,
    a_target_that_went_to_a_heartbeat_which_was_given_up_comes_again,
    an_assignment_that_comes_before_its_metadata_is_kept,
);
