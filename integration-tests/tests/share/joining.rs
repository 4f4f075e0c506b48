//! Joining a group, and the reasons for which that fails.

use std::sync::Arc;

use ottla::{ErrorKind, TopicPartition};
use ottla_codec::ResponseError::{GroupAuthorizationFailed, UnsupportedVersion};
use ottla_testkit::{Api, Fault};
use support::consuming::{Protocol, read};
use support::{Brokers, Case, Rig, assert_error, mock_builder, refuse, secs};
use tokio::time::timeout;

use crate::{accept, built, member, poll, poll_error, queue};

async fn a_new_group_starts_at_the_end_unless_it_is_told_otherwise(brokers: Brokers) {
    let case = brokers.case(1).await;
    case.fill(0..1, 3).await;
    let mut consumer = built(member(&case)).await;
    let records = loop {
        match timeout(secs(1), consumer.poll()).await {
            Ok(records) => break records.unwrap(),
            Err(_) => case.fill(0..1, 1).await,
        }
    };
    assert!(records.iter().all(|it| it.offset() >= 3));
    assert_eq!(consumer.assignment(), [TopicPartition::new(case.name, 0)]);
}

#[tokio::test(start_paused = true)]
async fn the_first_record_does_not_wait_for_the_heartbeat_interval() {
    let case = queue(Brokers::InMemory, 1).await;
    case.within(secs(1), async { poll(&mut built(member(&case)).await).await }).await;
}

async fn a_subscription_can_be_replaced_and_ended(brokers: Brokers) {
    let case = queue(brokers, 1).await;
    let other = case.add_topic("other", 1).await;
    case.append(other, 0..1, &["a"]).await;
    let mut consumer = built(member(&case)).await;
    let held = poll(&mut consumer).await;
    consumer.subscribe_pattern(format!("{}-o.*", case.name)).await.unwrap();
    assert_eq!(poll(&mut consumer).await.iter().next().unwrap().topic(), other);
    held.commit().await.unwrap();
    consumer.subscribe([""; 0]).await.unwrap();
    case.within(secs(1), case.until_members(0)).await;
}

async fn the_id_of_another_kind_of_group_is_refused(brokers: Brokers) {
    let test = async |protocol| {
        let case = queue(brokers, 1).await;
        let mut consumer = case.member(protocol).build().await.unwrap();
        read(&mut consumer, 1).await;
        let error = member(&case).build().await.unwrap_err();
        assert_error(&error, ErrorKind::UnknownGroup, &[case.name, "another kind of group"]);
    };
    brokers.each([Protocol::Eager, Protocol::Consumer], test).await;
}

#[tokio::test(start_paused = true)]
async fn a_build_fails_with_the_reason_for_which_it_cannot_join() {
    for (fault, kind, words) in [
        (refuse(UnsupportedVersion), ErrorKind::Unsupported, "share groups need Kafka 4.1"),
        (refuse(GroupAuthorizationFailed), ErrorKind::Authorization, "cannot join"),
        (Fault::disconnect(), ErrorKind::Timeout, "not joined in time"),
    ] {
        let case = queue(Brokers::InMemory, 0).await;
        case.inject(fault.on(Api::ShareGroupHeartbeat));
        assert_error(&member(&case).build().await.unwrap_err(), kind, &[words]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_connects_in_the_background_reports_at_the_first_read() {
    let case = queue(Brokers::InMemory, 1).await;
    let case = case.with_client(|client| client.connect_in_background(true)).await;
    assert_eq!(accept(&mut built(member(&case)).await, 1).await, [(0, 1)]);
    case.inject(refuse(UnsupportedVersion).on(Api::ShareGroupHeartbeat));
    let error = poll_error(&mut built(member(&case)).await).await;
    assert_eq!((error.kind(), error.is_fatal()), (ErrorKind::Unsupported, true));
}

pub(crate) const STATE_REPLICAS: &str = "share.coordinator.state.topic.replication.factor";

pub(crate) async fn assert_the_state_topic_is_named(rig: Arc<Rig>) {
    let case = Case::new(rig, 2, 1).await;
    let mut consumer = built(member(&case)).await;
    let error = case.within(secs(30), poll_error(&mut consumer)).await;
    assert_error(&error, ErrorKind::Broker, &["__share_group_state", STATE_REPLICAS]);
    assert!(!error.is_fatal());
}

#[tokio::test(start_paused = true)]
async fn a_state_topic_that_cannot_be_made_is_named() {
    let cluster = mock_builder().config(STATE_REPLICAS, 3).in_memory().unwrap();
    assert_the_state_topic_is_named(Arc::new(Rig::Mock(cluster))).await;
}

#[tokio::test(start_paused = true)]
async fn a_member_waits_for_the_state_topic_where_there_are_brokers_enough() {
    let cluster = mock_builder().brokers(3).config(STATE_REPLICAS, 4).in_memory().unwrap();
    let case = Case::new(Arc::new(Rig::Mock(cluster)), 2, 1).await;
    let mut consumer = built(member(&case)).await;
    assert!(tokio::time::timeout(secs(120), consumer.poll()).await.is_err());
}

support::on_both!(
    a_new_group_starts_at_the_end_unless_it_is_told_otherwise,
    a_subscription_can_be_replaced_and_ended,
    the_id_of_another_kind_of_group_is_refused,
);
