//! Sockets that stall, vanish or move, and brokers that are older, newer or behind.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ottla::consumer::{Consumer, Event, OffsetReset};
use ottla::producer::Producer;
use ottla::{Client, Connector, ErrorKind, Record, Socket};
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::Protocol;
use support::{Brokers, assert_error, eventually, mock, ms, secs, values};
use tokio::time::{Instant, sleep, timeout};

async fn write(producer: &Producer, value: &str) {
    producer.send(Record::to("t").partition(0).value(value)).await.unwrap().await.unwrap();
}

async fn member(client: &Client) -> Consumer {
    let builder = client.consumer().group("g").subscribe(["t"]);
    builder.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap()
}

async fn next_value(consumer: &mut Consumer) -> String {
    loop {
        if let Event::Records(records) = timeout(secs(120), consumer.poll()).await.unwrap().unwrap()
        {
            assert_eq!(records.len(), 1);
            records.ack();
            return String::from_utf8_lossy(records.iter().next().unwrap().value().unwrap()).into();
        }
    }
}

async fn assert_round_trip(client: &Client) {
    write(&client.producer().build().await.unwrap(), "a").await;
    let mut consumer = member(client).await;
    assert_eq!(next_value(&mut consumer).await, "a");
    consumer.commit().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn nothing_follows_half_a_frame_on_its_socket() {
    // A frozen broker leaves the large request half written, until before or after its timeout.
    for (frozen_for, connections) in [(secs(10), 1), (secs(40), 2)] {
        let (cluster, client) = mock(1).await;
        cluster.set_topic_config("t", "max.message.bytes", "9000000").unwrap();
        let producer = client.producer().max_request_size(9_000_000).build().await.unwrap();
        write(&producer, "a").await;
        let (large, before) = ("x".repeat(4_000_000), client.metrics().bytes_sent());
        let freeze = cluster.inject(Fault::freeze().broker(1));
        assert!(timeout(secs(1), write(&producer, &large)).await.is_err());
        assert!((1..4_000_000).contains(&(client.metrics().bytes_sent() - before)));

        let behind = producer.send(Record::to("t").value("b")).await.unwrap();
        sleep(frozen_for).await;
        freeze.release();
        behind.await.unwrap();
        assert!(values(&cluster, "t", 0) == ["a", &large, "b"]);
        let writes = cluster.requests().into_iter().filter(|it| it.api() == Api::Produce);
        let used: std::collections::BTreeSet<_> = writes.map(|it| it.connection()).collect();
        assert_eq!(used.len(), connections);
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_leader_is_left_after_one_request_timeout() {
    for silence in [Fault::freeze(), Fault::black_hole(), Fault::black_hole_replies()] {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().build().await.unwrap();
        write(&producer, "a").await;
        cluster.inject(silence.broker(1));
        cluster.move_leader("t", 0, 2).unwrap();
        timeout(secs(40), write(&producer, "b")).await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["a", "b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_at_any_step_of_connecting_ends_at_the_setup_timeout() {
    for stall in [Fault::stall_connections(), Fault::black_hole().on(Api::ApiVersions)] {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().build().await.unwrap();
        producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
        let stalled = cluster.inject(stall.clone().broker(1));
        cluster.disconnect(1).unwrap();
        let delivery = producer.send(Record::to("t").value("b")).await.unwrap();
        stalled.fired().await;
        cluster.move_leader("t", 0, 2).unwrap();
        timeout(secs(15), delivery).await.unwrap().unwrap();
        assert_eq!(support::values(&cluster, "t", 0), ["a", "b"]);

        // Nor does one stalled bootstrap server hide the others.
        timeout(secs(1), cluster.client().build()).await.unwrap().unwrap();
        cluster.inject(stall);
        let error = cluster.client().connection_setup_timeout(secs(2)).build().await.unwrap_err();
        assert_error(&error, ErrorKind::Timeout, &["no Kafka broker answered", "last cause"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stalled_tls_handshake_ends_at_the_setup_timeout() {
    let cluster = support::mock_builder().in_memory().unwrap();
    cluster.inject(Fault::freeze());
    let authority = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let builder = cluster.client().tls(ottla::security::Tls::new().ca_pem(authority));
    let error = builder.connection_setup_timeout(secs(2)).build().await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["no TLS handshake", "timed out"]);
}

/// Ends a broker so that it never answers again, with or without closing its sockets.
fn lose(cluster: &MockCluster, broker: i32, silently: bool) -> i32 {
    if silently { cluster.pause(broker) } else { cluster.kill(broker) }.unwrap();
    let heir = broker % 3 + 1;
    cluster.move_leader("t", 0, heir).unwrap();
    heir
}

#[tokio::test(start_paused = true)]
async fn a_transaction_coordinator_that_dies_for_good_is_replaced() {
    for silently in [false, true] {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().transactional_id("x").transaction_timeout(secs(300));
        let producer = producer.build_transactional().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
        let heir = lose(&cluster, cluster.transaction_coordinator("x").unwrap(), silently);
        cluster.move_transaction_coordinator("x", heir).unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(values(&cluster, "t", 0), ["a"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_group_coordinator_that_dies_for_good_is_replaced() {
    for silently in [false, true] {
        let (cluster, client) = mock(1).await;
        cluster.append("t", 0, ["a"]).unwrap();
        let mut consumer = member(&client).await;
        next_value(&mut consumer).await;
        let heir = lose(&cluster, cluster.group_coordinator("g").unwrap(), silently);
        cluster.move_group_coordinator("g", heir).unwrap();
        consumer.commit().await.unwrap();
        assert_eq!(cluster.committed_offset("g", "t", 0), Some(1));
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_is_asked_of_another_broker_when_one_is_silent() {
    for silent in [[1, 2], [2, 3], [1, 3]] {
        let (cluster, client) = mock(1).await;
        let producer = client.producer().build().await.unwrap();
        write(&producer, "a").await;
        cluster.create_topic("new", 1).unwrap();
        cluster.move_leader("new", 0, 6 - silent[0] - silent[1]).unwrap();
        silent.iter().for_each(|&broker| cluster.pause(broker).unwrap());
        let sent = async { producer.send(Record::to("new").value("b")).await?.await };
        timeout(secs(20), sent).await.unwrap().unwrap();
        assert_eq!(support::values(&cluster, "new", 0), ["b"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_first_answer_is_asked_for_again_while_another_server_is_dead() {
    let cluster = support::mock_builder().brokers(2).in_memory().unwrap();
    let builder = cluster.client();
    cluster.kill(2).unwrap();
    let damage = Fault::rewrite_reply(|reply| reply[8..].fill(0xff));
    let damage = cluster.inject(damage.on(Api::Metadata).times(1));
    timeout(secs(5), builder.build()).await.unwrap().unwrap();
    assert_eq!(damage.count(), 1);
}

/// A name that leads to whatever address broker 1 has now.
struct Dns(Arc<MockCluster>, Arc<AtomicBool>);

impl Connector for Dns {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send + 'a>> {
        Box::pin(async move {
            if host != "seed" {
                return self.0.connector().connect(host, port).await;
            }
            self.1.store(true, Relaxed);
            let address = self.0.address(1).unwrap();
            let (host, port) = address.rsplit_once(':').unwrap();
            self.0.connector().connect(host, port.parse().unwrap()).await
        })
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_moves_whole_is_found_again_through_its_bootstrap_name() {
    let (cluster, asked) = (Arc::new(mock(1).await.0), Arc::new(AtomicBool::new(false)));
    let builder = cluster.client().bootstrap_servers("seed");
    let client = builder.connector(Dns(cluster.clone(), asked.clone())).build().await.unwrap();
    let (producer, mut consumer) =
        (client.producer().build().await.unwrap(), member(&client).await);
    for value in ["a", "b", "c"] {
        timeout(secs(15), write(&producer, value)).await.unwrap();
        assert_eq!(next_value(&mut consumer).await, value);
        assert!(asked.swap(false, Relaxed));
        (1..=3).for_each(|broker| cluster.move_broker(broker).unwrap());
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_from_brokers_that_lag_takes_no_leader_and_no_partition_back() {
    let cluster = support::mock_builder().brokers(3).topic("t", 1).in_memory().unwrap();
    let client = cluster.client().metadata_max_age(secs(1)).build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    [1, 2].iter().for_each(|&broker| cluster.freeze_metadata(broker).unwrap());
    cluster.move_leader("t", 0, 3).unwrap();
    cluster.create_partitions("t", 2).unwrap();
    let both = async || {
        for partition in 0..2 {
            let record = Record::to("t").partition(partition).value("v");
            producer.send(record).await.unwrap().await.unwrap();
        }
    };
    both().await;
    let at_old_leader = cluster.request_count_at(1, Api::Produce);
    let stale = cluster.inject(Fault::observe().on(Api::Metadata).broker(1));
    for _ in 0..60 {
        timeout(ms(50), both()).await.unwrap();
        sleep(ms(500)).await;
    }
    assert!(stale.count() > 0);
    assert_eq!(cluster.request_count_at(1, Api::Produce), at_old_leader);
    assert_eq!([0, 1].map(|partition| support::values(&cluster, "t", partition).len()), [61, 61]);
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_without_an_epoch_is_followed() {
    let (cluster, client) = mock(1).await;
    cluster.cap_version(Api::Produce, 9);
    cluster.move_leader("t", 0, 2).unwrap();
    let producer = client.producer().build().await.unwrap();
    write(&producer, "a").await;
    cluster.hide_leader_epochs(true);
    for leader in [3, 1] {
        cluster.move_leader("t", 0, leader).unwrap();
        timeout(secs(3), write(&producer, "b")).await.unwrap();
    }
}

async fn a_parked_fetch_delays_no_other_request_and_is_not_timed_out(brokers: Brokers) {
    let case = brokers.case(1).await;
    let case = case.with_client(|it| it.request_timeout(secs(brokers.pick(5, 20)))).await;
    // One of these is led by the broker that has the fetch.
    let other = case.add_topic("other", 3).await;
    let parked = case.inject(Fault::observe().on(Api::Fetch));
    let builder = case.member(Protocol::Eager).session_timeout(secs(brokers.pick(6, 20)));
    let consumer = builder.fetch_max_wait(secs(60)).build().await.unwrap();
    parked.fired().await;
    // The first fetch of a session is answered at once.
    sleep(secs(5)).await;
    let fetches = || case.client.metrics().request("Fetch").map_or(0, |it| it.answered());
    let (answered, start) = (fetches(), Instant::now());

    let producer = case.client.producer().build().await.unwrap();
    for partition in 0..3 {
        producer.send(Record::to(other).partition(partition)).await.unwrap().await.unwrap();
    }
    assert_eq!(consumer.watermarks((case.name, 0)).await.unwrap(), 0..0);
    consumer.committed_offsets([(case.name, 0)]).await.unwrap();
    case.assert_took(start, secs(0)..secs(1));
    assert_eq!(fetches(), answered, "they waited for the fetch");
    sleep(secs(130)).await;
    assert_eq!((consumer.metrics().losses(), case.client.metrics().connections_lost()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_parked_join_delays_no_other_member_and_is_not_timed_out() {
    let cluster =
        support::mock_builder().topic("t", 1).config("group.initial.rebalance.delay.ms", "40000");
    let cluster = cluster.in_memory().unwrap();
    let client = cluster.client().request_timeout(secs(5)).build().await.unwrap();
    let joining = member(&client).await;
    sleep(secs(1)).await;
    let other = client.consumer().group("h").assign_topics(["t"]).build().await.unwrap();
    timeout(secs(1), other.committed_offsets([("t", 0)])).await.unwrap().unwrap();
    assert_eq!(joining.metrics().rebalances(), 0);
    eventually("the join ends", async || joining.metrics().rebalances() == 1).await;
    assert_eq!(client.metrics().connections_lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn versions_are_agreed_with_each_broker() {
    let cluster = support::mock_builder().brokers(3).topic("t", 1).in_memory().unwrap();
    cluster.set_versions(1, Api::ApiVersions, 0..=2).unwrap();
    cluster.set_versions(1, Api::Produce, 3..=3).unwrap();
    cluster.set_versions(2, Api::Produce, 11..=11).unwrap();
    cluster.set_versions(3, Api::Produce, 0..=2).unwrap();
    let producer = cluster.client().build().await.unwrap().producer().build().await.unwrap();
    for (leader, version) in [(1, 3), (2, 11)] {
        cluster.move_leader("t", 0, leader).unwrap();
        write(&producer, "v").await;
        let last = cluster.requests().into_iter().rfind(|it| it.api() == Api::Produce).unwrap();
        assert_eq!((last.broker(), last.version()), (leader, version));
    }
    cluster.move_leader("t", 0, 3).unwrap();
    let error = producer.send(Record::to("t").value("v")).await.unwrap().await.unwrap_err();
    assert_error(&error, ErrorKind::Unsupported, &["broker 3", "Produce"]);
    assert_eq!(support::values(&cluster, "t", 0), ["v", "v"]);
}

#[tokio::test(start_paused = true)]
async fn topics_without_ids_are_named_although_the_broker_offers_ids() {
    let (cluster, client) = mock(1).await;
    cluster.hide_topic_ids(true);
    assert_round_trip(&client).await;
    let mut fetches = cluster.requests().into_iter().filter(|it| it.api() == Api::Fetch);
    assert!(fetches.all(|fetch| fetch.version() == 12));
}

#[tokio::test(start_paused = true)]
async fn unknown_tagged_fields_are_skipped_in_every_reply() {
    let (cluster, _) = mock(1).await;
    cluster.add_unknown_tags(true);
    let client = cluster.client().build().await.unwrap();
    assert_round_trip(&client).await;
    assert_eq!(client.metrics().connections_lost(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_drops_every_connection_is_not_hammered() {
    let (cluster, client) = mock(1).await;
    let producer = client.producer().build().await.unwrap();
    let dropped = cluster.inject(Fault::disconnect().on(Api::ApiVersions).broker(1));
    cluster.disconnect(1).unwrap();
    let delivery = producer.send(Record::to("t").value("a")).await.unwrap();
    sleep(secs(60)).await;
    assert!((30..150).contains(&dropped.count()), "{}", dropped.count());
    dropped.remove();
    timeout(secs(2), delivery).await.unwrap().unwrap();
    assert_eq!(support::values(&cluster, "t", 0), ["a"]);
}

async fn a_handshake_that_gets_no_answer_is_given_up_and_tried_again(brokers: Brokers) {
    let case = brokers.case(1).await.with_client(|it| it.connection_setup_timeout(secs(2))).await;
    let producer = case.client.producer().build().await.unwrap();
    producer.send(case.record("a")).await.unwrap().await.unwrap();
    let stalled = case.inject(Fault::black_hole().on(Api::ApiVersions).times(3));
    case.inject(Fault::disconnect().on(Api::Produce).times(1));
    let start = Instant::now();
    producer.send(case.record("b")).await.unwrap().await.unwrap();
    case.assert_took(start, secs(1)..secs(30));
    assert!(stalled.count() > 0 && case.values(0).await == ["a", "b"]);
}

async fn metadata_is_asked_of_the_one_broker_that_answers(brokers: Brokers) {
    let hits = std::cell::Cell::new(0);
    let run = async |healthy| {
        let case = brokers.case(1).await;
        let producer = case.client.producer().build().await.unwrap();
        let new = case.add_topic("new", 1).await;
        let silence = |broker| case.inject(Fault::black_hole().on(Api::Metadata).broker(broker));
        let silences = Vec::from_iter((1..=3).filter(|&it| it != healthy).map(silence));
        let start = Instant::now();
        assert_eq!(producer.partition_count(new).await.unwrap(), 1);
        case.assert_took(start, secs(0)..secs(20));
        // The healthy broker may be the first that is asked.
        silences.iter().for_each(|it| hits.set(hits.get() + it.may_not_fire().count()));
    };
    brokers.each(1..=3, run).await;
    assert!(hits.get() > 0 || brokers == Brokers::Real, "no silent broker was asked");
}

support::on_both!(
    a_parked_fetch_delays_no_other_request_and_is_not_timed_out,
    a_handshake_that_gets_no_answer_is_given_up_and_tried_again,
    metadata_is_asked_of_the_one_broker_that_answers,
);
