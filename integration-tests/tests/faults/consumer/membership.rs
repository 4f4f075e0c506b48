//! Subscriptions, static members and the two clocks.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::ErrorKind;
use ottla::consumer::{Consumer, Event, Lost, LostReason};
use ottla_testkit::{Api, Fault};
use support::consuming::{
    Protocol, each_of, fill, idle_until, next_event, poll_until, read, read_for, until_each_owns,
    until_it_owns,
};
use support::{Brokers, assert_error, mock, ms, secs};
use tokio::runtime::Builder;
use tokio::time::sleep;

async fn lost(consumer: &mut Consumer) -> Lost {
    poll_until(consumer, |it| if let Event::Lost(lost) = it { Some(lost) } else { None }).await
}

fn topics(consumer: &Consumer) -> Vec<String> {
    let names = consumer.assignment().into_iter().map(|it| it.topic().to_owned());
    BTreeSet::from_iter(names).into_iter().collect()
}

async fn two_members_share_a_topic_and_repeat_nothing(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(4).await;
        let member = || case.member(protocol).build();
        case.fill(0..4, 10).await;
        let mut first = member().await.unwrap();
        read(&mut first, 40).await;
        let mut second = member().await.unwrap();
        case.within(secs(30), until_each_owns(&mut first, &mut second, 2)).await;
        case.fill(0..4, 10).await;
        let (mut all, other) = tokio::join!(read(&mut first, 20), read(&mut second, 20));
        all.extend(other);
        assert_eq!(all, each_of(0..4, 10..20));
        second.commit().await.unwrap();
        second.close().await.unwrap();
        case.within(secs(15), until_it_owns(&mut first, 4)).await;
        assert!(case.read_for(&mut first, secs(15), 0).await.is_empty());
        assert_eq!(first.metrics().losses(), 0);
    }
}

async fn a_pattern_picks_up_new_topics_and_added_partitions(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await.with_client(|it| it.metadata_max_age(secs(5))).await;
        let pattern = format!("{}(-[0-9])?", case.name);
        let builder = protocol.member(&case.client, case.name).subscribe_pattern(pattern);
        let mut consumer = builder.auto_offset_reset(Default::default()).build().await.unwrap();
        until_it_owns(&mut consumer, 1).await;
        let matching = case.add_topic("1", 1).await;
        case.add_topic("1x", 1).await;
        case.add_partitions(2).await;
        case.append(matching, 0..1, &["a"]).await;
        case.fill(1..2, 1).await;
        assert_eq!(read(&mut consumer, 2).await, each_of(0..2, 0..1));
        assert_eq!(topics(&consumer), [case.name, matching]);
        case.delete_topic(matching).await;
        case.within(secs(30), idle_until(&mut consumer, |it| topics(it) == [case.name])).await;
    }
}

async fn the_subscription_can_change_and_end_while_running(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        let other = case.add_topic("other", 1).await;
        case.fill(0..1, 3).await;
        let mut consumer = case.member(protocol).build().await.unwrap();
        read(&mut consumer, 3).await;
        // The old topic stops without a word from the coordinator.
        if protocol == Protocol::Consumer {
            case.inject(Fault::delay_reply(secs(2)).on(Api::ConsumerGroupHeartbeat).times(1));
        }
        let limit = secs(if protocol == Protocol::Consumer { 3 } else { 1 });
        consumer.subscribe([other]).await.unwrap();
        case.fill(0..1, 3).await;
        case.within(limit, idle_until(&mut consumer, |it| topics(it) == [other])).await;
        assert_eq!(case.commits().await, [3]);
        consumer.subscribe([""; 0]).await.unwrap();
        case.within(secs(1), until_it_owns(&mut consumer, 0)).await;
        case.assert_no_members().await;
        consumer.subscribe([case.name]).await.unwrap();
        assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 3..6));
    }
}

async fn a_static_member_restarts_without_a_rebalance(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(4).await;
        let member = |id| case.member(protocol).group_instance_id(id).build();
        let (mut a, mut b) = (member("a").await.unwrap(), member("b").await.unwrap());
        until_each_owns(&mut a, &mut b, 2).await;
        let (owned, rebalances) = (b.assignment(), a.metrics().rebalances());
        b.close().await.unwrap();
        read_for(&mut a, secs(10)).await;
        let mut b = member("b").await.unwrap();
        // Longer than a session, whose end must not remove the new member.
        tokio::join!(read_for(&mut a, secs(50)), read_for(&mut b, secs(50)));
        assert_eq!((owned.len(), b.assignment()), (2, owned));
        assert_eq!(a.metrics().rebalances(), rebalances);
    }
}

async fn one_of_two_members_with_one_instance_id_is_fenced(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        let member = || case.member(protocol).group_instance_id("a").build();
        let mut old = member().await.unwrap();
        until_it_owns(&mut old, 1).await;
        let mut new = member().await.unwrap();
        let loser = if protocol == Protocol::Consumer { &mut new } else { &mut old };
        // A member owns a partition before it hears where to start.
        let error = super::next_error(loser).await;
        assert_error(&error, ErrorKind::Fenced, &["group.instance.id"]);
        assert!(error.is_fatal());
    }
}

async fn a_handler_may_await_for_three_sessions(brokers: Brokers) {
    brokers
        .each(Protocol::ALL, async |protocol| {
            let case = brokers.case(1).await;
            case.fill(0..1, 1).await;
            let mut consumer = case.member(protocol).build().await.unwrap();
            read(&mut consumer, 1).await;
            sleep(secs(3 * 45)).await;
            case.fill(0..1, 1).await;
            assert!(matches!(next_event(&mut consumer).await, Event::Records(_)));
            assert_eq!(consumer.metrics().rebalances(), 1);
        })
        .await;
}

/// Reads the topic's two records with `members`, and blocks between them for three sessions.
fn block_on_each_flavour(members: impl AsyncFn(&str) -> Vec<Consumer> + Sync, session: Duration) {
    let run = async |flavour| {
        let mut members = members(flavour).await;
        for consumer in &mut members {
            read(consumer, 1).await;
        }
        std::thread::sleep(3 * session);
        for consumer in &mut members {
            assert!(matches!(next_event(consumer).await, Event::Records(_)));
            consumer.commit().await.unwrap();
            assert_eq!(consumer.metrics().rebalances(), 1);
        }
    };
    let flavours = [(Builder::new_current_thread(), "one"), (Builder::new_multi_thread(), "many")];
    std::thread::scope(|scope| {
        for (mut runtime, flavour) in flavours {
            scope.spawn(move || runtime.enable_all().build().unwrap().block_on(run(flavour)));
        }
    });
}

#[test]
fn a_handler_may_block_its_thread_for_three_sessions() {
    let brokers = tokio::runtime::Runtime::new().unwrap();
    let cluster = support::mock_builder().topic("t", 1).config("group.min.session.timeout.ms", 100);
    let cluster = brokers.block_on(cluster.listen()).unwrap();
    fill(&cluster, 0..1, 2);
    let members = async |group: &str| {
        let client = ottla::Client::connect(cluster.bootstrap_servers()).await.unwrap();
        let builder = Protocol::Eager.member(&client, group).subscribe(["t"]).max_poll_records(1);
        vec![builder.session_timeout(ms(1500)).build().await.unwrap()]
    };
    block_on_each_flavour(members, ms(1500));
}

#[cfg(feature = "long")]
#[test]
fn a_handler_may_block_its_thread_for_three_default_sessions_on_kafka() {
    let members = async |_: &str| {
        let member = async |protocol| {
            let case = Brokers::Real.case(1).await;
            case.fill(0..1, 2).await;
            case.member(protocol).max_poll_records(1).build().await.unwrap()
        };
        futures_util::future::join_all(Protocol::ALL.map(member)).await
    };
    block_on_each_flavour(members, secs(45));
}

async fn a_handler_past_the_poll_interval_is_told_why_and_when_that_is_endless(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        case.fill(0..1, 5).await;
        let builder = case.member(protocol).max_poll_interval(secs(10));
        let mut consumer = builder.build().await.unwrap();
        for round in 0..2 {
            assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
            sleep(secs(12)).await;
            case.assert_no_members().await;
            assert_eq!(consumer.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
            let lost = lost(&mut consumer).await;
            assert_eq!(
                (lost.reason(), lost.partitions().len()),
                (LostReason::PollIntervalExceeded, 1)
            );
            let text = lost.to_string();
            let seconds = |word: &str| word.strip_suffix('s')?.parse().ok();
            let took = text.split([' ', ',']).find_map(seconds).expect(&text);
            case.assert_within(Duration::from_secs_f64(took), secs(12)..ms(12_100));
            for words in ["max.poll.interval.ms (10s)", "max.poll.records"] {
                assert!(text.contains(words), "{text}");
            }
            assert_eq!(text.contains("endless rebalance"), round == 1, "{text}");
        }
    }
}

async fn a_revocation_that_is_held_too_long_turns_into_a_loss(brokers: Brokers) {
    for protocol in Protocol::ALL {
        let case = brokers.case(1).await;
        let builder = case.member(protocol).max_poll_interval(secs(10));
        let mut consumer = builder.build().await.unwrap();
        until_it_owns(&mut consumer, 1).await;
        consumer.subscribe([""; 0]).await.unwrap();
        let revocation = |it| if let Event::Revoking(it) = it { Some(it) } else { None };
        let held = poll_until(&mut consumer, revocation).await;
        assert_eq!(lost(&mut consumer).await.reason(), LostReason::RevocationTimedOut);
        assert_eq!(held.commit().await.unwrap_err().kind(), ErrorKind::NotAssigned);
    }
}

async fn settings_that_the_broker_refuses_are_named(brokers: Brokers) {
    let case = brokers.case(1).await;
    let refusal = async |builder: ottla::consumer::ConsumerBuilder| {
        builder.build().await.unwrap().poll().await.unwrap_err()
    };
    let short = refusal(case.member(Protocol::Eager).session_timeout(secs(4))).await;
    assert_error(
        &short,
        ErrorKind::Config,
        &["session.timeout.ms (4s)", "group.min.session.timeout.ms"],
    );
    let unknown = refusal(case.member(Protocol::Consumer).remote_assignor("mine")).await;
    assert_error(&unknown, ErrorKind::Config, &["group.remote.assignor"]);
}

#[tokio::test(start_paused = true)]
async fn a_cluster_without_the_consumer_protocol_is_named() {
    let (cluster, client) = mock(1).await;
    cluster.cap_version(Api::ConsumerGroupHeartbeat, -1);
    let member = Protocol::Consumer.member(&client, "g").subscribe(["t"]);
    let old = member.build().await.unwrap().poll().await.unwrap_err();
    assert_error(&old, ErrorKind::Unsupported, &["group.protocol=consumer", "4.0"]);
}

support::on_both!(
    two_members_share_a_topic_and_repeat_nothing,
    a_pattern_picks_up_new_topics_and_added_partitions,
    the_subscription_can_change_and_end_while_running,
    a_static_member_restarts_without_a_rebalance,
    one_of_two_members_with_one_instance_id_is_fenced,
    a_handler_may_await_for_three_sessions,
    a_handler_past_the_poll_interval_is_told_why_and_when_that_is_endless,
    a_revocation_that_is_held_too_long_turns_into_a_loss,
    settings_that_the_broker_refuses_are_named,
);
