//! Starting while Kafka is down, readiness probes, and rewritten addresses.

use std::sync::{Arc, Mutex};

use ottla::consumer::OffsetReset;
use ottla::security::Sasl;
use ottla::{Client, ErrorKind, Record};
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::next_records;
use support::{Log, assert_error, eventually, mock, mock_builder, ms, secs};
use tokio::time::{Instant, sleep, timeout};

use super::logins::front::{Front, Step};

async fn started_while_down() -> (MockCluster, Client) {
    let cluster = mock_builder().topic("t", 1).in_memory().unwrap();
    cluster.inject(Fault::refuse_connections());
    let client = cluster.client().connect_in_background(true).build().await.unwrap();
    (cluster, client)
}

#[tokio::test(start_paused = true)]
async fn a_service_starts_while_kafka_is_down_and_works_once_it_is_up() {
    let start = Instant::now();
    let (cluster, client) = started_while_down().await;
    let producer = client.producer().build().await.unwrap();
    let consumer = client.consumer().group("g").auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.subscribe(["t"]).build().await.unwrap();
    assert!(start.elapsed().is_zero());

    // Longer than any timeout of a start.
    assert!(timeout(secs(900), consumer.poll()).await.is_err());
    let health = client.health().await;
    assert!(health.error().unwrap().to_string().contains("refused"), "{health:?}");
    assert!(health.brokers().iter().all(|it| it.id().is_none() && !it.is_reachable()));

    let write = async { producer.send(Record::to("t").value("a")).await.unwrap().await.unwrap() };
    let recover = async {
        sleep(secs(10)).await;
        cluster.clear_faults();
    };
    tokio::join!(write, recover);
    assert_eq!(next_records(&mut consumer).await.len(), 1);
    assert!(client.health().await.is_ready());
    assert_eq!(cluster.request_count(Api::InitProducerId), 1);
}

#[tokio::test(start_paused = true)]
async fn calls_time_out_with_the_cause_and_closes_return_while_kafka_is_down() {
    let (_cluster, client) = started_while_down().await;
    let producer = client.producer().build().await.unwrap();
    let error = producer.send(Record::to("t").value("a")).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["refused"]);
    let error = client.admin().list_topics().await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["refused"]);

    let consumer = client.consumer().group("g").subscribe(["t"]).build().await.unwrap();
    timeout(secs(1), consumer.close()).await.unwrap().unwrap();
    timeout(secs(1), producer.close()).await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn what_build_would_have_refused_comes_from_poll() {
    let (cluster, client) = started_while_down().await;
    let error = client.consumer().subscribe(["t"]).build().await.unwrap_err();
    assert_error(&error, ErrorKind::Config, &["group.id"]);
    let mut consumer = client.consumer().group("g").subscribe(["typo"]).build().await.unwrap();
    sleep(secs(5)).await;
    cluster.clear_faults();
    let error = timeout(secs(120), consumer.poll()).await.unwrap().unwrap_err();
    assert!(error.to_string().contains("typo"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn health_tells_hung_brokers_from_open_connections() {
    let (cluster, client) = mock(3).await;
    let reachable = async || {
        let (start, health) = (Instant::now(), client.health().await);
        assert!(start.elapsed() <= secs(2));
        let ids = health.brokers().iter().filter(|it| it.is_reachable()).filter_map(|it| it.id());
        (Vec::from_iter(ids), health)
    };
    assert_eq!(reachable().await.0, [1, 2, 3]);

    cluster.pause(2).unwrap();
    sleep(secs(5)).await;
    let (ids, health) = reachable().await;
    let hung = &health.brokers()[1];
    assert_eq!((&ids[..], health.is_ready()), (&[1, 3][..], true));
    assert_eq!(hung.since_last_answer(), Some(secs(7)));
    assert_error(hung.last_error().unwrap(), ErrorKind::Timeout, &[&hung.address()]);

    [1, 3].into_iter().for_each(|broker| cluster.pause(broker).unwrap());
    sleep(secs(2)).await;
    assert!(client.metrics().connections_open() > 0);
    assert_error(reachable().await.1.error().unwrap(), ErrorKind::Timeout, &["no broker"]);

    (1..=3).for_each(|broker| cluster.resume(broker).unwrap());
    eventually("all answer again", async || reachable().await.0 == [1, 2, 3]).await;
    assert!(reachable().await.1.brokers()[1].last_error().is_some());
}

#[tokio::test(start_paused = true)]
async fn frequent_probes_cost_each_broker_one_request_a_second() {
    let (cluster, client) = mock(1).await;
    let before = cluster.request_count(Api::Metadata);
    for _ in 0..1000 {
        assert!(client.health().await.is_ready());
        sleep(ms(10)).await;
    }
    assert!(cluster.request_count(Api::Metadata) - before <= 3 * 11);
}

#[tokio::test]
async fn every_dial_goes_through_the_rewrite() {
    let cluster = mock_builder().brokers(3).topic("t", 3).listen().await.unwrap();
    let port_of = |broker| -> u16 {
        cluster.address(broker).unwrap().rsplit(':').next().unwrap().parse().unwrap()
    };
    let (asked, entrance) = (Arc::new(Mutex::new(Vec::new())), port_of(1));
    let noted = asked.clone();
    // Nothing listens at the bootstrap server's own address.
    let client = Client::builder().bootstrap_servers("127.0.0.1:1");
    let client = client.rewrite_addresses(move |host, port| {
        noted.lock().unwrap().push(port);
        (host.to_owned(), if port == 1 { entrance } else { port })
    });
    let producer = client.build().await.unwrap().producer().build().await.unwrap();
    for partition in 0..3 {
        producer.send(Record::to("t").partition(partition)).await.unwrap();
    }
    producer.close().await.unwrap();
    let asked = asked.lock().unwrap();
    assert!((1..=3).all(|broker| asked.contains(&port_of(broker))), "{asked:?}");
}

#[tokio::test(start_paused = true)]
async fn the_first_probe_of_a_healthy_cluster_says_ready() {
    for seed in 0..20 {
        let log = Log::capture();
        let cluster = mock_builder().brokers(3).seed(seed).in_memory().unwrap();
        // So that a probe's dial begins before the cluster is found, and ends after.
        cluster
            .inject(Fault::delay_reply(ms(seed * 10)).on(Api::ApiVersions).probability(0.5))
            .may_not_fire();
        let client = cluster.client().connect_in_background(true).build().await.unwrap();
        let health = client.health().await;
        assert!(health.is_ready(), "{health:?}");
        assert!(health.brokers().iter().all(|it| it.id().is_some() && it.is_reachable()));
        assert_eq!(log.text(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_login_that_is_refused_at_the_start_finishes_no_role() {
    let (cluster, _) = mock(1).await;
    let mended = Instant::now() + secs(90);
    let front = Front::new(&cluster, move |_| match Instant::now() < mended {
        true => Step::Refuse,
        false => Step::Accept(secs(3600), String::new()),
    });
    let client = cluster.client().connector(front).sasl(Sasl::plain("app", "secret"));
    let client = client.connect_in_background(true).build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let consumer = client.consumer().group("g").auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.subscribe(["t"]).build().await.unwrap();
    let error = producer.send(Record::to("t").value("a")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Authentication);
    assert!(!client.health().await.is_ready());

    assert!(timeout(secs(100), consumer.poll()).await.is_ok_and(|event| event.is_ok()));
    producer.send_and_wait(Record::to("t").value("a")).await.unwrap();
    assert_eq!(next_records(&mut consumer).await.len(), 1);
}
