//! Subscriptions, static members and the two clocks.

use std::collections::BTreeSet;

use ottla::ErrorKind;
use ottla::consumer::{Consumer, Event, Lost, LostReason};
use ottla_testkit::{Api, MockCluster};
use support::consuming::{
    Protocol, commits, each_of, fill, next_event, poll_until, read, read_for,
};
use support::{assert_error, mock, ms, secs};
use tokio::time::sleep;

async fn lost(consumer: &mut Consumer) -> Lost {
    poll_until(consumer, |it| if let Event::Lost(lost) = it { Some(lost) } else { None }).await
}

fn topics(consumer: &Consumer) -> Vec<String> {
    let names = consumer.assignment().into_iter().map(|it| it.topic().to_owned());
    BTreeSet::from_iter(names).into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn two_members_share_a_topic_and_repeat_nothing() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(4).await;
        let member = || protocol.member(&client, "g").subscribe(["t"]).build();
        fill(&cluster, 0..4, 10);
        let mut first = member().await.unwrap();
        read(&mut first, 40).await;
        let mut second = member().await.unwrap();
        let repeats = tokio::join!(read_for(&mut first, secs(30)), read_for(&mut second, secs(30)));
        assert_eq!(repeats, Default::default());
        fill(&cluster, 0..4, 10);
        let (mut all, other) = tokio::join!(read(&mut first, 20), read(&mut second, 20));
        all.extend(other);
        assert_eq!(all, each_of(0..4, 10..20));
        second.commit().await.unwrap();
        second.close().await.unwrap();
        assert_eq!(read_for(&mut first, secs(15)).await, Default::default());
        assert_eq!((first.assignment().len(), first.metrics().losses()), (4, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_picks_up_new_topics_and_added_partitions() {
    for protocol in Protocol::ALL {
        let (cluster, _) = mock(1).await;
        let client = cluster.client().metadata_max_age(secs(5)).build().await.unwrap();
        let builder = protocol.member(&client, "g").subscribe_pattern("t[0-9]?");
        let mut consumer = builder.auto_offset_reset(Default::default()).build().await.unwrap();
        read_for(&mut consumer, secs(5)).await;
        cluster.create_topic("t1", 1).unwrap();
        cluster.create_topic("t1x", 1).unwrap();
        cluster.create_partitions("t", 2).unwrap();
        cluster.append("t1", 0, ["a"]).unwrap();
        cluster.append("t", 1, ["a"]).unwrap();
        assert_eq!(read(&mut consumer, 2).await, each_of(0..2, 0..1));
        assert_eq!(topics(&consumer), ["t", "t1"]);
        cluster.delete_topic("t1").unwrap();
        read_for(&mut consumer, secs(30)).await;
        assert_eq!(topics(&consumer), ["t"]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_subscription_can_change_and_end_while_running() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        cluster.create_topic("u", 1).unwrap();
        fill(&cluster, 0..1, 3);
        let mut consumer = protocol.member(&client, "g").subscribe(["t"]).build().await.unwrap();
        read(&mut consumer, 3).await;
        consumer.subscribe(["u"]).await.unwrap();
        fill(&cluster, 0..1, 3);
        assert_eq!(read_for(&mut consumer, secs(1)).await, Default::default());
        assert_eq!((topics(&consumer), commits(&cluster)), (vec!["u".to_owned()], vec![3]));
        consumer.subscribe([""; 0]).await.unwrap();
        read_for(&mut consumer, secs(1)).await;
        assert!(cluster.group_members("g").is_empty() && consumer.assignment().is_empty());
        consumer.subscribe(["t"]).await.unwrap();
        assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 3..6));
    }
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_without_a_rebalance() {
    for protocol in Protocol::ALL {
        let (_cluster, client) = mock(4).await;
        let member =
            |id| protocol.member(&client, "g").subscribe(["t"]).group_instance_id(id).build();
        let (mut a, mut b) = (member("a").await.unwrap(), member("b").await.unwrap());
        tokio::join!(read_for(&mut a, secs(30)), read_for(&mut b, secs(30)));
        let (owned, rebalances) = (b.assignment(), a.metrics().rebalances());
        b.close().await.unwrap();
        read_for(&mut a, secs(10)).await;
        let mut b = member("b").await.unwrap();
        tokio::join!(read_for(&mut a, secs(60)), read_for(&mut b, secs(60)));
        assert_eq!((owned.len(), b.assignment()), (2, owned));
        assert_eq!(a.metrics().rebalances(), rebalances);
    }
}

#[tokio::test(start_paused = true)]
async fn one_of_two_members_with_one_instance_id_is_fenced() {
    for protocol in Protocol::ALL {
        let (_cluster, client) = mock(1).await;
        let member =
            || protocol.member(&client, "g").subscribe(["t"]).group_instance_id("a").build();
        let mut old = member().await.unwrap();
        read_for(&mut old, secs(1)).await;
        let mut new = member().await.unwrap();
        let loser = if protocol == Protocol::Incremental { &mut new } else { &mut old };
        let error = loser.poll().await.unwrap_err();
        assert_error(&error, ErrorKind::Fenced, &["group.instance.id"]);
        assert!(error.is_fatal());
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_may_await_for_three_sessions() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 1);
        let mut consumer = protocol.member(&client, "g").subscribe(["t"]).build().await.unwrap();
        read(&mut consumer, 1).await;
        sleep(secs(3 * 45)).await;
        fill(&cluster, 0..1, 1);
        assert!(matches!(next_event(&mut consumer).await, Event::Records(_)));
        assert_eq!(consumer.metrics().rebalances(), 1);
    }
}

#[test]
fn a_handler_may_block_its_thread_for_three_sessions() {
    let brokers = tokio::runtime::Runtime::new().unwrap();
    let cluster = MockCluster::builder().topic("t", 1).config("group.min.session.timeout.ms", 100);
    let cluster = brokers.block_on(cluster.listen()).unwrap();
    fill(&cluster, 0..1, 2);
    let run = async |group: &str| {
        let client = ottla::Client::connect(cluster.bootstrap_servers()).await.unwrap();
        let builder = Protocol::Eager.member(&client, group).subscribe(["t"]).max_poll_records(1);
        let mut consumer = builder.session_timeout(ms(1500)).build().await.unwrap();
        read(&mut consumer, 1).await;
        std::thread::sleep(3 * ms(1500));
        assert!(matches!(next_event(&mut consumer).await, Event::Records(_)));
        consumer.commit().await.unwrap();
    };
    let flavours = [
        tokio::runtime::Builder::new_current_thread(),
        tokio::runtime::Builder::new_multi_thread(),
    ];
    std::thread::scope(|scope| {
        for (mut flavour, group) in flavours.into_iter().zip(["a", "b"]) {
            scope.spawn(move || flavour.enable_all().build().unwrap().block_on(run(group)));
        }
    });
}

#[tokio::test(start_paused = true)]
async fn a_handler_past_the_poll_interval_is_told_why_and_when_that_is_endless() {
    for protocol in Protocol::ALL {
        let (cluster, client) = mock(1).await;
        fill(&cluster, 0..1, 5);
        let builder = protocol.member(&client, "g").subscribe(["t"]).max_poll_interval(secs(10));
        let mut consumer = builder.build().await.unwrap();
        for round in 0..2 {
            assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
            sleep(secs(12)).await;
            assert!(cluster.group_members("g").is_empty());
            assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
            let lost = lost(&mut consumer).await;
            assert_eq!(
                (lost.reason(), lost.partitions().len()),
                (LostReason::PollIntervalExceeded, 1)
            );
            let text = lost.to_string();
            for words in ["max.poll.interval.ms (10s)", "max.poll.records", "12.0s"] {
                assert!(text.contains(words), "{text}");
            }
            assert_eq!(text.contains("endless rebalance"), round == 1, "{text}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_revocation_that_is_held_too_long_turns_into_a_loss() {
    for protocol in Protocol::ALL {
        let (_cluster, client) = mock(1).await;
        let builder = protocol.member(&client, "g").subscribe(["t"]).max_poll_interval(secs(10));
        let mut consumer = builder.build().await.unwrap();
        read_for(&mut consumer, secs(1)).await;
        consumer.subscribe([""; 0]).await.unwrap();
        let Event::Revoking(held) = next_event(&mut consumer).await else { panic!() };
        assert_eq!(lost(&mut consumer).await.reason(), LostReason::RevocationTimedOut);
        assert_eq!(held.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    }
}

#[tokio::test(start_paused = true)]
async fn settings_that_the_broker_refuses_are_named() {
    let (cluster, client) = mock(1).await;
    let member = |protocol: Protocol| protocol.member(&client, "g").subscribe(["t"]);
    let refusal = async |builder: ottla::consumer::ConsumerBuilder| {
        builder.build().await.unwrap().poll().await.unwrap_err()
    };
    let short = refusal(member(Protocol::Eager).session_timeout(secs(4))).await;
    assert_error(
        &short,
        ErrorKind::Config,
        &["session.timeout.ms (4s)", "group.min.session.timeout.ms"],
    );
    let unknown = refusal(member(Protocol::Incremental).remote_assignor("mine")).await;
    assert_error(&unknown, ErrorKind::Config, &["group.remote.assignor"]);
    cluster.cap_version(Api::ConsumerGroupHeartbeat, -1);
    let old = refusal(member(Protocol::Incremental)).await;
    assert_error(&old, ErrorKind::Unsupported, &["group.protocol=consumer", "4.0"]);
}
