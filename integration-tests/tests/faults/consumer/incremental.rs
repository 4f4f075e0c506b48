//! What can go wrong only under KIP-848.

use ottla::ErrorKind;
use ottla::consumer::{GroupProtocol, LostReason};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::Protocol::Incremental;
use support::consuming::{commits, each_of, fill, read, read_for};
use support::{assert_error, eventually, mock, refuse, secs};
use tokio::time::sleep;

use super::{assert_quiet, named, next_loss, poll_in_background, subscribed};

const HEARTBEAT: Api = Api::ConsumerGroupHeartbeat;

fn member_ids(cluster: &MockCluster) -> Vec<String> {
    cluster.group_members("g").iter().map(|it| it.id().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn an_assignment_waits_whole_for_the_metadata_that_names_it() {
    let (cluster, client) = mock(1).await;
    let builder = Incremental.member(&client, "g").allow_missing_topics(true);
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

#[tokio::test(start_paused = true)]
async fn lost_heartbeat_replies_leave_no_ghost_and_cost_no_partition() {
    let (cluster, client) = mock(2).await;
    fill(&cluster, 0..2, 3);
    cluster.inject(Fault::drop_reply().on(HEARTBEAT).times(3));
    let mut consumer = subscribed(Incremental.member(&client, "g")).await;
    assert_eq!(read(&mut consumer, 6).await, each_of(0..2, 0..3));
    let before = cluster.group_members("g");

    // A member with another topic raises the epoch, and the reply that says so is lost.
    cluster.create_topic("u", 1).unwrap();
    let other = named(&cluster, Incremental, "other").await;
    let _other = other.subscribe(["u"]).build().await.unwrap();
    sleep(secs(1)).await;
    cluster.inject(Fault::drop_reply().on(HEARTBEAT).client_id(before[0].client_id()).times(2));
    assert_quiet(&mut consumer, secs(30)).await;
    assert!(cluster.group_members("g").iter().all(|it| it.epoch() > before[0].epoch()));
    assert_eq!((before.len(), member_ids(&cluster).len()), (1, 2));
}

#[tokio::test(start_paused = true)]
async fn a_commit_under_a_stale_epoch_is_repeated_under_the_new_one() {
    let (cluster, _) = mock(1).await;
    fill(&cluster, 0..1, 3);
    let mut consumer =
        subscribed(named(&cluster, Incremental, "a").await.enable_auto_commit(false)).await;
    read(&mut consumer, 3).await;
    cluster.create_topic("u", 1).unwrap();
    let other = named(&cluster, Incremental, "b").await;
    let _other = other.subscribe(["u"]).build().await.unwrap();
    sleep(secs(1)).await;
    cluster.inject(Fault::delay_reply(secs(3)).on(HEARTBEAT).client_id("a").times(1)).fired().await;
    consumer.commit().await.unwrap();
    let metrics = consumer.metrics();
    assert!(metrics.failed_commits() > 0, "the epoch was not stale");
    assert_eq!((commits(&cluster), metrics.losses()), (vec![3], 0));
}

#[tokio::test(start_paused = true)]
async fn a_fenced_member_reports_a_loss_and_rejoins_under_its_id() {
    for code in [E::FencedMemberEpoch, E::UnknownMemberId] {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 3);
        let mut consumer =
            subscribed(Incremental.member(&client, "g").enable_auto_commit(false)).await;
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
    let mut consumer = subscribed(Incremental.member(&client, "g").group_instance_id("one")).await;
    lost.fired().await;
    // Kafka says this to any join while the instance id is held, whoever holds it.
    cluster.inject(refuse(E::UnreleasedInstanceId).on(HEARTBEAT).times(1));
    assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 0..3));
}

#[tokio::test(start_paused = true)]
async fn a_slow_member_gives_up_its_partitions_then_leaves_then_rejoins_owning_nothing() {
    for instance_id in [None, Some("one")] {
        let (cluster, client) = mock(2).await;
        fill(&cluster, 0..2, 3);
        let mut builder = Incremental.member(&client, "g").max_poll_interval(secs(20));
        if let Some(id) = instance_id {
            builder = builder.group_instance_id(id);
        }
        let mut slow = subscribed(builder).await;
        read(&mut slow, 6).await;
        let other = poll_in_background(subscribed(Incremental.member(&client, "g")).await);
        eventually("the other takes all", async || other.assignment().len() == 2).await;
        assert!(slow.assignment().is_empty());
        assert_eq!(next_loss(&mut slow).await.reason(), LostReason::PollIntervalExceeded);
        read_for(&mut slow, secs(15)).await;
        assert_eq!((slow.assignment().len(), other.assignment().len()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_without_topic_ids_is_an_error_and_no_endless_wait() {
    let cluster = MockCluster::builder().topic("t", 1).in_memory().unwrap();
    cluster.cap_version(Api::Metadata, 9);
    let client = cluster.client().build().await.unwrap();
    let consumer = client.consumer().group("g").group_protocol(GroupProtocol::Consumer);
    let mut consumer = consumer.subscribe(["t"]).build().await.unwrap();
    assert_error(&consumer.poll().await.unwrap_err(), ErrorKind::Unsupported, &["topic ids"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_the_coordinator_still_has_rejoins_at_once() {
    let (cluster, _) = mock(1).await;
    let builder = named(&cluster, Incremental, "a").await.session_timeout(secs(10));
    let mut consumer = subscribed(builder).await;
    read_for(&mut consumer, secs(1)).await;
    // A second epoch, so that a join is not taken for the retry of the first one.
    cluster.create_topic("u", 1).unwrap();
    let _other = named(&cluster, Incremental, "b").await.subscribe(["u"]).build().await.unwrap();
    read_for(&mut consumer, secs(10)).await;
    let outage = cluster.inject(Fault::disconnect().on(HEARTBEAT).client_id("a"));
    assert_eq!(next_loss(&mut consumer).await.reason(), LostReason::SessionExpired);
    outage.remove();
    fill(&cluster, 0..1, 3);
    assert_eq!(read_for(&mut consumer, secs(10)).await, each_of(0..1, 0..3));
}

#[tokio::test(start_paused = true)]
async fn a_target_that_went_to_a_heartbeat_which_was_given_up_comes_again() {
    let (cluster, _) = mock(2).await;
    let other = poll_in_background(subscribed(named(&cluster, Incremental, "b").await).await);
    let consumer = poll_in_background(subscribed(named(&cluster, Incremental, "a").await).await);
    eventually("both have one", async || consumer.assignment().len() == 1).await;
    let held = cluster.inject(Fault::hold_request().on(HEARTBEAT).client_id("a").times(1));
    held.fired().await;
    sleep(secs(21)).await;
    other.close().await.unwrap();
    held.release();
    sleep(secs(60)).await;
    assert_eq!(consumer.assignment().len(), 2);
}
