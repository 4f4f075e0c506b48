//! What needs a cluster of its own, with racks and behind the proxy.

use ottla::admin::NewTopic;
use ottla::consumer::{Event, ResetReason};
use ottla::{Client, ErrorKind};
use ottla_testkit::{Api, Fault, Kafka, LoggedRequest, Proxy};
use support::consuming::{Protocol, each_of, poll_until, read, read_for};
use support::{eventually, new_topic, secs};

use super::fetching::{reader, write};

async fn client(proxy: &Proxy, id: &str) -> Client {
    let builder = Client::builder().bootstrap_servers(proxy.bootstrap_servers());
    // Beside other clusters on a small machine, a broker can be slow to learn of a topic.
    builder.client_id(id).unknown_topic_timeout(secs(50)).build().await.unwrap()
}

fn fetches(proxy: &Proxy, id: &str, broker: i32) -> Vec<usize> {
    let is_ours =
        |it: &LoggedRequest| (it.api(), it.client_id(), it.broker()) == (Api::Fetch, id, broker);
    proxy.requests().into_iter().filter(is_ours).map(|it| it.size()).collect()
}

/// The leader and a follower of partition 0, once `copies` are in sync.
async fn replicas(client: &Client, topic: &str, copies: usize) -> (i32, i32) {
    let mut found = None;
    eventually("the replicas are in sync", async || {
        let Ok(topic) = client.admin().describe_topic(topic).await else { return false };
        let partition = &topic.partitions()[0];
        let follower = partition.replicas().iter().find(|it| Some(**it) != partition.leader());
        found = partition.leader().zip(follower.copied());
        found.is_some() && partition.in_sync_replicas().len() == copies
    })
    .await;
    found.unwrap()
}

async fn a_session_shrinks_requests_and_outlives_lost_replies(proxy: &Proxy) {
    let client = client(proxy, "session").await;
    let topic = new_topic(&client, 30).await;
    write(&client, &topic, 0..30, 1).await;
    let mut consumer = reader(&client, &topic).build().await.unwrap();
    assert_eq!(read(&mut consumer, 30).await, each_of(0..30, 0..1));
    let lost = Fault::drop_reply().on(Api::Fetch).client_id("session").times(6);
    proxy.inject(lost).unwrap().fired().await;
    write(&client, &topic, 0..30, 1).await;
    assert_eq!(read(&mut consumer, 30).await, each_of(0..30, 1..2));
    eventually("an idle fetch names no partition", async || {
        (1..=3)
            .map(|broker| fetches(proxy, "session", broker))
            .all(|sizes| sizes.last().is_some_and(|last| last * 4 < *sizes.iter().max().unwrap()))
    })
    .await;
}

async fn the_nearest_replica_serves_and_the_leader_stands_in(proxy: &Proxy) {
    let client = client(proxy, "near").await;
    let topic = new_topic(&client, 1).await;
    let (leader, near) = replicas(&client, &topic, 3).await;
    write(&client, &topic, 0..1, 5).await;
    let mut consumer =
        reader(&client, &topic).client_rack(format!("rack-{near}")).build().await.unwrap();
    read(&mut consumer, 5).await;
    eventually("the follower is asked", async || !fetches(proxy, "near", near).is_empty()).await;
    let at_leader = fetches(proxy, "near", leader).len();
    write(&client, &topic, 0..1, 5).await;
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 5..10));
    assert_eq!(fetches(proxy, "near", leader).len(), at_leader);

    let unreachable = Fault::disconnect().on(Api::Fetch).client_id("near").broker(near);
    proxy.inject(unreachable).unwrap().fired().await;
    write(&client, &topic, 0..1, 5).await;
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 10..15));
}

async fn a_static_member_outlives_the_lost_reply_to_its_join(proxy: &Proxy) {
    let client = client(proxy, "static").await;
    let topic = new_topic(&client, 1).await;
    write(&client, &topic, 0..1, 5).await;
    let member = Protocol::Consumer.member(&client, &topic).subscribe([&topic]);
    // The first shows that the coordinator is ready, so that the join whose reply is lost is made.
    let mut first = member.clone().enable_auto_commit(false).build().await.unwrap();
    read(&mut first, 5).await;
    first.close().await.unwrap();
    let lost = Fault::drop_reply().on(Api::ConsumerGroupHeartbeat).client_id("static").times(1);
    let (lost, member) = (proxy.inject(lost).unwrap(), member.group_instance_id("one"));
    let mut consumer = member.clone().build().await.unwrap();
    assert_eq!((read(&mut consumer, 5).await, lost.count()), (each_of(0..1, 0..5), 1));

    // A twin whose join is lost too must not take that for its own earlier one.
    let lost = proxy
        .inject(Fault::drop_reply().on(Api::ConsumerGroupHeartbeat).client_id("twin").times(1))
        .unwrap();
    let twin = Protocol::Consumer.member(&self::client(proxy, "twin").await, &topic);
    let mut twin = twin.group_instance_id("one").subscribe([&topic]).build().await.unwrap();
    assert_eq!(twin.poll().await.unwrap_err().kind(), ErrorKind::Fenced);
    read_for(&mut consumer, secs(2)).await;
    assert_eq!((lost.count(), consumer.metrics().losses()), (1, 0));
}

async fn an_unclean_election_is_reported_as_a_truncation(kafka: &Kafka, proxy: &Proxy) {
    let (client, topic) = (client(proxy, "unclean").await, "unclean");
    let new = NewTopic::new(topic).partitions(1).replication_factor(2);
    let new =
        new.config("min.insync.replicas", "1").config("unclean.leader.election.enable", "true");
    client.admin().create_topic(new).await.unwrap();
    let (leader, follower) = replicas(&client, topic, 2).await;
    write(&client, topic, 0..1, 5).await;
    kafka.stop(follower).await.unwrap();
    write(&client, topic, 0..1, 5).await;
    let mut consumer = reader(&client, topic).build().await.unwrap();
    assert_eq!(read(&mut consumer, 10).await, each_of(0..1, 0..10));

    // The new log is longer than the old by the time the consumer can ask.
    let blind = Fault::disconnect().on(Api::OffsetForLeaderEpoch).on(Api::Fetch);
    let blind = proxy.inject(blind).unwrap();
    kafka.kill(leader).await.unwrap();
    kafka.restart(follower).await.unwrap();
    write(&client, topic, 0..1, 8).await;
    blind.remove();
    let reset = poll_until(&mut consumer, |event| match event {
        Event::Reset(reset) => Some(reset),
        other => panic!("{other:?}"),
    });
    let reset = reset.await;
    let jump = (reset.reason(), reset.old_offset(), reset.new_offset());
    assert_eq!(jump, (ResetReason::Truncated, Some(10), 5));
    assert_eq!(read(&mut consumer, 8).await, each_of(0..1, 5..13));
}

#[tokio::test]
async fn sessions_followers_lost_joins_and_unclean_elections() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let builder = Kafka::builder().brokers(3).config("replica.selector.class", selector);
    let builder = (1..=3).fold(builder, |builder, id| builder.rack(id, format!("rack-{id}")));
    let (kafka, proxy) = Proxy::start(builder).await.unwrap();
    tokio::join!(
        a_session_shrinks_requests_and_outlives_lost_replies(&proxy),
        the_nearest_replica_serves_and_the_leader_stands_in(&proxy),
        async {
            if Protocol::offered_by(&kafka).any(|it| it == Protocol::Consumer) {
                a_static_member_outlives_the_lost_reply_to_its_join(&proxy).await;
            }
        },
    );
    an_unclean_election_is_reported_as_a_truncation(&kafka, &proxy).await;
}
