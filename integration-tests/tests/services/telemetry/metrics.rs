//! The values that each role pushes.

use ottla::Record;
use ottla::admin::{ConfigChange, ConfigResource};
use ottla::consumer::OffsetReset;
use ottla_testkit::{Api, Fault};
use support::consuming::{fill, read};
use support::{ms, secs};
use tokio::time::{sleep, timeout};

use super::receiver::Push;
use super::{producer, subscribed, write};

#[track_caller]
fn assert_near(push: &Push, name: &str, expected: f64) {
    let value = push.value(name);
    assert!((value - expected).abs() <= expected * 0.05, "{name} is {value}, not {expected}");
}

#[tokio::test(start_paused = true)]
async fn a_producer_tells_of_its_own_connections_queue_and_latency() {
    let (cluster, receiver, client) = subscribed(&["*"]).await;
    let lingering = client.producer().linger(ms(200)).build().await.unwrap();
    let delay = cluster.inject(Fault::delay_reply(ms(100)).on(Api::Produce));
    write(&lingering, 1).await;
    delay.release();
    cluster.inject(Fault::throttle(ms(300)).on(Api::Produce).times(1));
    write(&lingering, 1).await;

    let push = receiver.push(0).await;
    for (name, value) in [
        ("connection.creation.total", 1.0),
        ("record.queue.time.avg", 200.0),
        ("record.queue.time.max", 200.0),
        ("request.latency.avg", 50.0),
        ("request.latency.max", 100.0),
        ("node.request.latency.avg node_id=node-1", 50.0),
        ("node.request.latency.max node_id=node-1", 100.0),
        ("produce.throttle.time.avg", 150.0),
        ("produce.throttle.time.max", 300.0),
        ("record.send.total", 2.0),
        ("record.error.total", 0.0),
    ] {
        assert_near(&push, &format!("producer.{name}"), value);
    }

    lingering.send_and_wait(Record::to("t").partition(1).value("v")).await.unwrap();
    let push = receiver.push(1).await;
    assert_near(&push, "producer.connection.creation.rate", 0.1);
    assert!(!push.names().iter().any(|name| name.ends_with("node-1")), "{push:?}");

    let _idle = producer(&client).await;
    sleep(secs(20)).await;
    let idle = receiver.state().pushes.iter().find(|it| it.instance == 2).cloned().unwrap();
    assert_eq!((idle.value("producer.connection.creation.total"), idle.names().len()), (0.0, 4));
}

#[tokio::test(start_paused = true)]
async fn a_transactional_producer_is_labelled_with_its_id() {
    let (_cluster, receiver, client) = subscribed(&["*"]).await;
    let _producer = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let labels = Vec::from_iter(receiver.push(0).await.payload.labels);
    assert_eq!(labels, [("transactional_id".to_owned(), "x".to_owned())]);
}

#[tokio::test(start_paused = true)]
async fn a_consumer_tells_of_its_group_its_fetches_and_its_idle_time() {
    let (cluster, receiver, client) = subscribed(&["*"]).await;
    receiver.state().subscription.push_interval_ms = 60_000;
    fill(&cluster, 0..3, 4);
    cluster.inject(Fault::delay_reply(ms(70)).on(Api::OffsetCommit));
    let builder = client.consumer().group("g").subscribe(["t"]).client_rack("east");
    let builder = builder.auto_offset_reset(OffsetReset::Earliest).fetch_max_wait(ms(400));
    let mut consumer = builder.build().await.unwrap();
    read(&mut consumer, 12).await;
    consumer.commit().await.unwrap();
    while receiver.state().pushes.len() < 2 {
        timeout(ms(250), consumer.poll()).await.unwrap_err();
        sleep(ms(750)).await;
    }

    let (push, took) = (receiver.push(0).await, consumer.metrics().rebalance_time());
    let took = took.as_secs_f64() * 1000.0;
    for (name, value) in [
        ("coordinator.assigned.partitions", 3.0),
        ("coordinator.commit.latency.avg", 70.0),
        ("coordinator.commit.latency.max", 70.0),
        ("coordinator.rebalance.latency.avg", took),
        ("coordinator.rebalance.latency.max", took),
        ("coordinator.rebalance.latency.total", took),
        ("coordinator.rebalance.total", 1.0),
        ("fetch.manager.fetch.latency.max", 400.0),
        ("fetch.manager.records.consumed.total", 12.0),
        ("fetch.manager.records.lag.max", 0.0),
    ] {
        assert_near(&push, &format!("consumer.{name}"), value);
    }
    let labels = &push.payload.labels;
    assert_eq!([&labels["group_id"], &labels["client_rack"]], ["g", "east"]);
    assert!(labels.contains_key("group_member_id") && labels.len() == 3);
    let push = receiver.push(1).await;
    assert_near(&push, "consumer.poll.idle.ratio.avg", 0.25);
    assert_near(&push, "consumer.fetch.manager.fetch.latency.avg", 400.0);
    assert_near(&push, "consumer.coordinator.rebalance.latency.total", 0.0);
    assert!(consumer.metrics().client_instance_id().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_share_consumer_tells_of_its_acknowledgements_and_its_idle_time() {
    let (cluster, receiver, client) = subscribed(&["*"]).await;
    receiver.state().subscription.push_interval_ms = 60_000;
    let change = ConfigChange::new(ConfigResource::group("s"));
    let change = change.set("share.auto.offset.reset", "earliest");
    client.admin().alter_configs([change]).await.remove(0).unwrap();
    fill(&cluster, 0..1, 1);
    let mut consumer = client.share_consumer().group("s").subscribe(["t"]).build().await.unwrap();
    let records = consumer.poll().await.unwrap();
    records.iter().for_each(drop);
    records.commit().await.unwrap();
    while receiver.state().pushes.len() < 2 {
        timeout(ms(750), consumer.poll()).await.unwrap_err();
        sleep(ms(250)).await;
    }

    let push = receiver.push(0).await;
    assert_near(&push, "consumer.share.fetch.manager.records.consumed.total", 1.0);
    assert_near(&push, "consumer.share.fetch.manager.acknowledgements.send.total", 1.0);
    assert!(push.value("consumer.share.fetch.manager.fetch.latency.max") > 0.0);
    assert_eq!(push.payload.labels["group_id"], "s");
    assert_near(&receiver.push(1).await, "consumer.share.poll.idle.ratio.avg", 0.75);
    assert!(consumer.metrics().client_instance_id().is_some());
}
