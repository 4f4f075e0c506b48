//! Another cluster that answers at some or all of our addresses.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use ottla::consumer::OffsetReset;
use ottla::producer::Producer;
use ottla::security::Sasl;
use ottla::{Client, ClientBuilder, Connector, ErrorKind, Record, Result, Socket};
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::{Protocol, each_of, fill, read, read_for};
use support::{Log, assert_error, secs, values};
use tokio::time::{Instant, sleep, timeout};

use super::logins::front::{Front, Step};

/// Two clusters of three brokers, with the same addresses and the same topic `t`.
#[derive(Clone)]
struct Network {
    ours: Arc<MockCluster>,
    theirs: Arc<MockCluster>,
    /// The hosts that lead to their cluster.
    taken: Arc<Mutex<BTreeSet<String>>>,
    has_sasl: bool,
}

impl Network {
    fn new() -> Self {
        let cluster = |seed| {
            Arc::new(
                support::mock_builder().seed(seed).brokers(3).topic("t", 1).in_memory().unwrap(),
            )
        };
        Self { ours: cluster(1), theirs: cluster(2), taken: Arc::default(), has_sasl: false }
    }

    fn client(&self) -> ClientBuilder {
        let builder = self.ours.client().connector(self.clone());
        if self.has_sasl { builder.sasl(Sasl::plain("app", "secret")) } else { builder }
    }

    /// Our broker loses its connections and its address, but stays in our metadata.
    fn take_over(&self, brokers: impl IntoIterator<Item = i32>) {
        for broker in brokers {
            self.taken.lock().unwrap().insert(format!("broker-{broker}.invalid"));
            self.ours.disconnect(broker).unwrap();
        }
    }

    /// Our cluster's id and theirs.
    async fn ids(&self) -> [String; 2] {
        let id = async |cluster: &MockCluster| {
            let admin = cluster.client().client_id("observer").build().await.unwrap().admin();
            admin.describe_cluster().await.unwrap().id().unwrap().to_owned()
        };
        [id(&self.ours).await, id(&self.theirs).await]
    }

    fn assert_theirs_got_only_handshakes(&self) {
        let is_handshake = |api| [Api::ApiVersions, Api::Metadata].contains(&api);
        let requests = self.theirs.requests();
        assert!(requests.iter().any(|it| it.client_id() != "observer"));
        assert_eq!(requests.iter().map(|it| it.api()).find(|&api| !is_handshake(api)), None);
    }
}

impl Connector for Network {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        // The name `seed` leads to whoever has broker 1's address.
        let host = if host == "seed" { "broker-1.invalid" } else { host };
        let is_taken = self.taken.lock().unwrap().contains(host);
        let cluster = if is_taken { &self.theirs } else { &self.ours };
        let connector: Box<dyn Connector> = match self.has_sasl {
            true => Box::new(Front::new(cluster, |_| Step::Accept(secs(3600), String::new()))),
            false => Box::new(cluster.connector()),
        };
        Box::pin(async move { connector.connect(host, port).await })
    }
}

async fn write(producer: &Producer, value: &str) -> Result<()> {
    producer.send(Record::to("t").partition(0).value(value)).await?.await.map(drop)
}

/// A producer that has written `a` to our cluster.
async fn producer_of(client: &Client) -> Producer {
    let producer = client.producer().build().await.unwrap();
    write(&producer, "a").await.unwrap();
    producer
}

#[tokio::test(start_paused = true)]
async fn a_stranger_at_a_leaders_address_is_a_dead_broker() {
    // The address is a bootstrap server too, and in the last case the only one.
    for (newest, has_sasl, only_bootstrap) in
        [(5, false, false), (3, false, false), (5, true, false), (5, false, true)]
    {
        let (network, log) = (Network { has_sasl, ..Network::new() }, Log::capture());
        network.theirs.cap_version(Api::ApiVersions, newest);
        let [ours, theirs] = network.ids().await;
        let mut client = network.client();
        if only_bootstrap {
            client = client.bootstrap_servers(network.ours.address(1).unwrap());
        }
        let producer = producer_of(&client.build().await.unwrap()).await;
        network.take_over([1]);
        for _ in 0..4 {
            let error = write(&producer, "b").await.unwrap_err();
            assert_error(&error, ErrorKind::Timeout, &["broker 1", &ours, &theirs]);
        }
        log.assert_has(&["WARN", &ours, &theirs]);
        network.ours.move_leader("t", 0, 2).unwrap();
        timeout(secs(5), write(&producer, "c")).await.unwrap().unwrap();
        assert_eq!(values(&network.ours, "t", 0), ["a", "c"]);
        network.assert_theirs_got_only_handshakes();
    }
}

#[tokio::test(start_paused = true)]
async fn a_stranger_gets_no_fetch_commit_transaction_or_admin_call() {
    let network = Network::new();
    let client = network.client().build().await.unwrap();
    network.ours.move_group_coordinator("g", 1).unwrap();
    network.ours.move_transaction_coordinator("x", 1).unwrap();
    fill(&network.ours, 0..1, 1);
    fill(&network.theirs, 0..1, 5);
    let mut consumer = Protocol::Eager.member(&client, "g").subscribe(["t"]).build().await.unwrap();
    read(&mut consumer, 1).await;
    network.take_over([1]);

    let (admin, [ours, theirs]) = (client.admin(), network.ids().await);
    let (transactional, deleted, committed) = tokio::join!(
        client.producer().transactional_id("x").build_transactional(),
        admin.delete_topic("t"),
        consumer.commit(),
    );
    assert_error(&transactional.unwrap_err(), ErrorKind::Timeout, &[&ours, &theirs]);
    assert_error(&deleted.unwrap_err(), ErrorKind::Timeout, &[&ours, &theirs]);
    committed.unwrap_err();
    assert!(read_for(&mut consumer, secs(10)).await.is_empty());
    for _ in 0..10 {
        assert_eq!(admin.describe_cluster().await.unwrap().id(), Some(&*ours));
    }
    network.assert_theirs_got_only_handshakes();
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_confirms_the_cluster_id_is_asked_nothing_more() {
    let network = Network::new();
    producer_of(&network.client().build().await.unwrap()).await;
    let requests = network.ours.requests();
    let used = requests.iter().find(|it| it.api() == Api::Produce).unwrap().connection();
    let apis = requests.iter().filter(|it| it.connection() == used).map(|it| it.api());
    assert_eq!(Vec::from_iter(apis), [Api::ApiVersions, Api::Produce]);
}

#[tokio::test(start_paused = true)]
async fn a_new_cluster_id_is_not_taken_from_a_broker() {
    let network = Network::new();
    network.ours.move_leader("t", 0, 2).unwrap();
    let client = network.client().bootstrap_servers("seed").build().await.unwrap();
    let producer = producer_of(&client).await;
    // Our cluster answers nowhere, and the one bootstrap server is silent.
    network.take_over([2, 3]);
    network.ours.pause(1).unwrap();
    for _ in 0..5 {
        write(&producer, "b").await.unwrap_err();
    }
    network.assert_theirs_got_only_handshakes();
}

#[tokio::test(start_paused = true)]
async fn a_cluster_that_is_down_has_five_minutes_to_come_back() {
    // The silent addresses are bootstrap servers, or only brokers.
    for (comes_back, only_bootstrap) in [(true, false), (true, true), (false, false)] {
        let network = Network::new();
        let mut client = network.client();
        if only_bootstrap {
            client = client.bootstrap_servers(network.ours.address(1).unwrap());
        }
        let client = client.build().await.unwrap();
        let producer = client.producer().delivery_timeout(secs(900)).build().await.unwrap();
        write(&producer, "a").await.unwrap();
        network.take_over([1]);
        (1..=3).for_each(|broker| network.ours.kill(broker).unwrap());
        let (start, delivery) = (Instant::now(), producer.send(Record::to("t").value("b")).await);
        sleep(secs(290)).await;
        network.assert_theirs_got_only_handshakes();
        if comes_back {
            network.ours.restart(2).unwrap();
        }
        delivery.unwrap().await.unwrap();
        assert!(start.elapsed() < secs(320));
        let written_to = if comes_back { &network.ours } else { &network.theirs };
        assert_eq!(values(written_to, "t", 0).last().unwrap(), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn a_producer_takes_a_new_id_in_the_cluster_that_replaces_its_own() {
    let network = Network::new();
    let producer = producer_of(&network.client().build().await.unwrap()).await;
    // This one has the same producer id there, and has used the next sequence numbers.
    let native = producer_of(&network.theirs.client().build().await.unwrap()).await;
    for value in ["x", "y"] {
        write(&native, value).await.unwrap();
    }
    let held = network.ours.inject(Fault::hold_reply().on(Api::Produce));
    let in_flight = producer.send(Record::to("t").value("in flight")).await.unwrap();
    held.fired().await;
    network.take_over(1..=3);
    timeout(secs(10), write(&producer, "b")).await.unwrap().unwrap();
    assert!(in_flight.await.unwrap_err().may_be_written());
    write(&native, "z").await.unwrap();
    assert_eq!(values(&network.theirs, "t", 0), ["a", "x", "y", "b", "z"]);
}

#[tokio::test(start_paused = true)]
async fn a_move_closes_the_connections_to_the_former_cluster() {
    let (network, log) = (Network::new(), Log::capture());
    let client = network.client().metadata_max_age(secs(1)).build().await.unwrap();
    let producer = producer_of(&client).await;
    // As when names are pointed elsewhere: only new connections notice.
    network.taken.lock().unwrap().extend((1..=3).map(|id| format!("broker-{id}.invalid")));
    sleep(secs(30)).await;
    assert_eq!(network.ours.open_connections(), 0);
    write(&producer, "b").await.unwrap();
    assert_eq!(values(&network.theirs, "t", 0), ["b"]);
    log.assert_has(&["moving to the cluster"]);
}

#[tokio::test(start_paused = true)]
async fn a_transactional_producer_ends_with_its_cluster() {
    for writes_again in [false, true] {
        let network = Network::new();
        let client = network.client().build().await.unwrap();
        let build = || client.producer().transactional_id("x").build_transactional();
        let producer = build().await.unwrap();
        let transaction = producer.begin().await.unwrap();
        transaction.send(Record::to("t").value("a")).await.unwrap().await.unwrap();
        network.take_over(1..=3);
        if writes_again {
            transaction.send(Record::to("t").value("b")).await.unwrap().await.unwrap_err();
        }
        let error = transaction.commit().await.unwrap_err();
        assert_error(&error, ErrorKind::Fenced, &["has replaced"]);
        assert!(error.is_fatal());
        assert_eq!(
            [Api::Produce, Api::EndTxn].map(|api| network.theirs.request_count(api)),
            [0, 0]
        );

        let successor = build().await.unwrap();
        let transaction = successor.begin().await.unwrap();
        transaction.send(Record::to("t").value("c")).await.unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(values(&network.theirs, "t", 0), ["c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_consumer_carries_no_position_into_the_cluster_that_replaces_its_own() {
    for protocol in Protocol::ALL.map(Some).into_iter().chain([None]) {
        let network = Network::new();
        fill(&network.ours, 0..1, 3);
        fill(&network.theirs, 0..1, 5);
        let client = network.client().bootstrap_servers("seed").build().await.unwrap();
        let builder = match protocol {
            Some(protocol) => protocol.member(&client, "g").subscribe(["t"]),
            None => client.consumer().assign_topics(["t"]).auto_offset_reset(OffsetReset::Earliest),
        };
        let mut consumer = builder.build().await.unwrap();
        assert_eq!(read(&mut consumer, 3).await, each_of(0..1, 0..3));
        network.take_over(1..=3);
        assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
    }
}

#[tokio::test(start_paused = true)]
async fn without_topic_ids_a_client_does_not_follow_to_another_cluster() {
    for lacks_ids in [0, 1] {
        let network = Network::new();
        [&network.ours, &network.theirs][lacks_ids].cap_version(Api::Metadata, 9);
        fill(&network.ours, 0..1, 3);
        fill(&network.theirs, 0..1, 5);
        let builder = network.client().build().await.unwrap().consumer().assign_topics(["t"]);
        let mut consumer = builder.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
        read(&mut consumer, 3).await;
        network.take_over(1..=3);
        let error = timeout(secs(30), consumer.poll()).await.unwrap().unwrap_err();
        let [ours, theirs] = network.ids().await;
        assert_error(&error, ErrorKind::Unsupported, &[&ours, &theirs, "build a new client"]);
        assert!(error.is_fatal());
    }
}

#[tokio::test(start_paused = true)]
async fn metadata_of_another_cluster_on_an_open_connection_is_refused() {
    let network = Network::new();
    let client = network.client().metadata_max_age(secs(1)).build().await.unwrap();
    let (producer, [ours, theirs]) = (producer_of(&client).await, network.ids().await);
    let swap = Fault::rewrite_reply(move |reply| {
        let at = reply.windows(ours.len()).position(|it| it == ours.as_bytes()).unwrap();
        reply[at..at + ours.len()].copy_from_slice(theirs.as_bytes());
    });
    let swapped = network.ours.inject(swap.on(Api::Metadata).times(1));
    swapped.fired().await;
    sleep(secs(5)).await;
    assert_eq!(client.metrics().connections_lost(), 1);
    write(&producer, "b").await.unwrap();
}
