//! A topic that is new or missing is asked about alone.

use ottla::consumer::{Event, OffsetReset};
use ottla::producer::Producer;
use ottla::{Client, ErrorKind, Record};
use ottla_codec::ResponseError as E;
use ottla_testkit::{Api, Fault, MockCluster};
use support::{Brokers, mock_builder, ms, refuse, secs};
use tokio::time::{sleep, timeout};

use super::{Replies, write};

const OLD: &str = "old-topic";

/// A producer that has written to [`OLD`], whose metadata is refreshed every 30 s.
async fn start(partitions: i32) -> (MockCluster, Client, Producer, Replies) {
    let cluster = mock_builder().brokers(3).topic(OLD, partitions).in_memory().unwrap();
    let client = cluster.client().metadata_max_age(secs(30)).build().await.unwrap();
    let producer = client.producer().linger(ms(0)).build().await.unwrap();
    let replies = Replies::default();
    cluster.inject(replies.tap());
    write(&producer, OLD, "").await;
    replies.take();
    (cluster, client, producer, replies)
}

/// Writes to that many new topics, one every 10 ms.
async fn meet_topics(cluster: &MockCluster, producer: &Producer, count: usize) {
    for number in 0..count {
        let topic = format!("new-{number:04}");
        cluster.create_topic(&topic, 3).unwrap();
        write(producer, &topic, "").await;
        sleep(ms(10)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn ten_times_the_topics_take_ten_times_the_bytes() {
    let mut bytes = Vec::new();
    for count in [200, 2000] {
        let (cluster, _, producer, replies) = start(1).await;
        meet_topics(&cluster, &producer, count).await;
        bytes.push(replies.take().concat().len());
    }
    println!("bytes of metadata for 200 and 2,000 topics: {bytes:?}");
    assert!(bytes[1] <= 11 * bytes[0], "{bytes:?}");
}

async fn a_new_or_missing_topic_is_asked_about_alone(brokers: Brokers) {
    let case = brokers.case(1).await;
    let [old, new] = [case.add_topic("old", 1).await, case.add_topic("new", 1).await];
    let (missing, replies) = (case.sibling("missing"), Replies::default());
    let producer = case.client.producer().build().await.unwrap();
    producer.partition_count(old).await.unwrap();
    case.inject(replies.tap());
    producer.partition_count(new).await.unwrap();
    let error = producer.partition_count(&missing).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownTopic);
    let counts = replies.take_counts([old, new, &missing]);
    assert!(matches!(counts, [0, 1..=12, 2..=12]), "{counts:?}");
}

support::on_both!(a_new_or_missing_topic_is_asked_about_alone);

#[tokio::test(start_paused = true)]
async fn a_large_topic_is_fetched_only_when_its_age_says_so() {
    let (cluster, client, producer, replies) = start(10_000).await;
    let consumer = client.consumer().assign_topics(["missing"]).allow_missing_topics(true);
    let _consumer = consumer.build().await.unwrap();
    for number in 0..70 {
        let topic = format!("new-{number}");
        cluster.create_topic(&topic, 1).unwrap();
        write(&producer, &topic, "").await;
        write(&producer, OLD, "").await;
        sleep(secs(1)).await;
    }
    assert_eq!(replies.take_counts([OLD]), [2]);
}

#[tokio::test(start_paused = true)]
async fn new_topics_do_not_put_off_the_refresh_after_an_error() {
    let (cluster, _, producer, replies) = start(1).await;
    // Without a hint in the Produce reply, only metadata can name the new leader.
    cluster.cap_version(Api::Produce, 9);
    cluster.disconnect(1).unwrap();
    cluster.move_leader(OLD, 0, 2).unwrap();
    let moved = timeout(secs(1), write(&producer, OLD, ""));
    tokio::join!(moved, meet_topics(&cluster, &producer, 200)).0.unwrap();
    assert!(matches!(replies.take_counts([OLD]), [1..=3]));
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_a_partial_refresh_lacks_brings_a_full_one() {
    let (cluster, _, producer, replies) = start(3).await;
    // It leads a partition that has had no record, so nothing else would tell.
    cluster.kill(3).unwrap();
    meet_topics(&cluster, &producer, 50).await;
    assert!(matches!(replies.take_counts([OLD]), [1..=2]));
}

#[tokio::test(start_paused = true)]
async fn an_answer_about_another_topic_does_not_confirm_an_old_refusal() {
    let (cluster, client, producer, _) = start(1).await;
    cluster.create_topic("secret", 1).unwrap();
    let refusal =
        cluster.inject(refuse(E::TopicAuthorizationFailed).on(Api::Metadata).topic("secret"));
    let watcher = client.consumer().assign_topics(["secret"]).allow_missing_topics(true);
    let _watcher = watcher.build().await.unwrap();
    refusal.remove();
    tokio::join!(write(&producer, "secret", ""), meet_topics(&cluster, &producer, 1));
}

#[tokio::test(start_paused = true)]
async fn a_pattern_keeps_its_topics_through_partial_refreshes() {
    let (cluster, client, producer, replies) = start(1).await;
    let consumer = client.consumer().group("g").subscribe_pattern("old-.*");
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    while !matches!(consumer.poll().await.unwrap(), Event::Records(_)) {}
    sleep(secs(2)).await;
    replies.take();
    let joins = cluster.inject(Fault::observe().on(Api::JoinGroup));
    joins.may_not_fire();
    meet_topics(&cluster, &producer, 20).await;
    producer.send(Record::to("missing")).await.unwrap_err();
    assert_eq!((replies.take_counts([OLD]), joins.count()), ([0], 0));
    write(&producer, OLD, "").await;
    assert!(matches!(consumer.poll().await.unwrap(), Event::Records(_)));
}
