//! Each fault, as a raw client sees it: in the in-process cluster, and through the proxy in front
//! of that cluster and of real brokers.

use std::time::Duration;

use ottla_codec::{ResponseError::*, messages::*};
use ottla_testkit::{Api, CaseFn, Fault, Fixture, InjectedFault, Kafka, MockCluster, Proxy};
use tokio::{
    io::AsyncReadExt,
    time::{Instant, timeout},
};

use crate::wire::*;

const DELAY: Duration = Duration::from_millis(200);

enum Rig {
    Cluster(MockCluster),
    Proxy(Proxy),
}

/// A partition, with a way to its leader through the rig.
struct Bench {
    rig: Rig,
    target: Target,
    address: String,
    topic: Topic,
}

impl Fixture for Bench {
    /// Once with the cluster's own faults, and once with the proxy's.
    #[tokio::main(flavor = "current_thread")]
    async fn in_process(case: CaseFn<Self>) {
        tokio::time::pause();
        case(Self::in_memory().await).await;
        tokio::time::resume();
        let cluster = MockCluster::builder().listen().await.unwrap();
        case(Self::proxy(cluster.bootstrap_servers()).await).await;
    }

    #[tokio::main(flavor = "current_thread")]
    async fn on_kafka(case: CaseFn<Self>) {
        case(Self::proxy(Kafka::shared().await.unwrap().bootstrap_servers()).await).await;
    }
}

impl Bench {
    async fn in_memory() -> Self {
        let cluster = MockCluster::builder().in_memory().unwrap();
        let (target, address) = (Target::in_memory(&cluster), cluster.bootstrap_servers());
        Self { rig: Rig::Cluster(cluster), topic: target.topic(1, &[]).await, target, address }
    }

    async fn proxy(bootstrap_servers: String) -> Self {
        let target = Target::tcp(bootstrap_servers);
        let (mut topic, proxy) = (target.topic(1, &[]).await, Proxy::bind(1).await.unwrap());
        let leader = target.address(topic.leader).await;
        proxy
            .forward(
                1,
                tokio::net::lookup_host(leader).await.unwrap().find(|it| it.is_ipv4()).unwrap(),
            )
            .unwrap();
        let address = proxy.bootstrap_servers();
        topic.connection = target.dial(&address).await.unwrap();
        assert_eq!(topic.list_offset(-1, 0).await.offset, 0);
        Self { rig: Rig::Proxy(proxy), target, address, topic }
    }

    fn inject(&self, fault: Fault) -> InjectedFault {
        match &self.rig {
            Rig::Cluster(cluster) => cluster.inject(fault),
            Rig::Proxy(proxy) => proxy.inject(fault).unwrap(),
        }
    }

    /// Sends one record on a new connection.
    async fn try_produce(&self) -> Option<Connection> {
        let mut connection = self.target.dial(&self.address).await.ok()?;
        connection.send(12, &self.topic.produce_request(batch(&["a"]))).await;
        Some(connection)
    }

    /// Sends one record into a fault.
    async fn produce_into(&self, fault: Fault) -> (InjectedFault, Connection) {
        let fault = self.inject(fault.on(Api::Produce).times(1));
        let connection = self.try_produce().await.unwrap();
        fault.fired().await;
        (fault, connection)
    }

    async fn end(&mut self) -> i64 {
        self.topic.list_offset(-1, 0).await.offset
    }
}

async fn offset_of(connection: &mut Connection) -> i64 {
    connection.receive::<ProduceRequest>(12).await.responses[0].partition_responses[0].base_offset
}

async fn new_connections_are_refused_or_stalled_while_old_ones_go_on(mut bench: Bench) {
    let refusal = bench.inject(Fault::refuse_connections());
    if let Some(mut connection) = bench.try_produce().await {
        assert!(connection.is_closed().await);
    }
    refusal.remove();
    bench.inject(Fault::stall_connections().times(1));
    if let Ok(connection) = timeout(DELAY, bench.try_produce()).await {
        assert!(connection.unwrap().is_silent().await);
    }
    assert_eq!(bench.end().await, 0);
    assert_eq!(offset_of(&mut bench.try_produce().await.unwrap()).await, 0);
}

async fn a_frozen_broker_carries_on_afterwards(bench: Bench) {
    let freeze = bench.inject(Fault::freeze());
    let mut connection = bench.try_produce().await.unwrap();
    assert!(connection.is_silent().await);
    freeze.remove();
    assert_eq!(offset_of(&mut connection).await, 0);
}

async fn delays_and_splits_slow_a_reply_and_leave_it_whole(bench: Bench) {
    let split = Fault::split_reply(4, DELAY / 10);
    for (fault, offset) in
        [Fault::delay_request(DELAY), Fault::delay_reply(DELAY), split].into_iter().zip(0..)
    {
        let started = Instant::now();
        assert_eq!(offset_of(&mut bench.produce_into(fault).await.1).await, offset);
        assert!(started.elapsed() >= DELAY);
    }
}

async fn a_held_request_lands_after_its_retry(mut bench: Bench) {
    let (held, connection) = bench.produce_into(Fault::hold_request()).await;
    drop(connection);
    assert_eq!(bench.topic.produce(batch(&["retry"])).await, Ok(0));
    held.release();
    held.settled().await;
    assert_eq!(bench.end().await, 2);
}

async fn a_held_reply_follows_a_write(mut bench: Bench) {
    let (held, mut connection) = bench.produce_into(Fault::hold_reply()).await;
    assert_eq!(bench.end().await, 1);
    assert!(connection.is_silent().await);
    held.release();
    assert_eq!(offset_of(&mut connection).await, 0);
}

async fn a_lost_request_is_not_applied_and_a_lost_reply_is(mut bench: Bench) {
    assert!(bench.produce_into(Fault::disconnect()).await.1.is_closed().await);
    assert_eq!(bench.end().await, 0);
    assert!(bench.produce_into(Fault::drop_reply()).await.1.is_closed().await);
    assert_eq!(bench.end().await, 1);
    for (fault, end) in [(Fault::black_hole(), 1), (Fault::black_hole_replies(), 3)] {
        let (_, mut connection) = bench.produce_into(fault).await;
        connection.send(12, &bench.topic.produce_request(batch(&["behind it"]))).await;
        assert!(connection.is_silent().await);
        eventually(async || (bench.end().await == end).then_some(())).await;
    }
}

async fn a_cut_reply_ends_in_the_middle_of_its_frame(bench: Bench) {
    for asked in [6, usize::MAX] {
        let mut bytes = Vec::new();
        let (_, mut connection) = bench.produce_into(Fault::cut_reply(asked)).await;
        connection.socket.read_to_end(&mut bytes).await.unwrap();
        let whole = 4 + u32::from_be_bytes(bytes[..4].try_into().unwrap()) as usize;
        assert_eq!(bytes.len(), asked.min(whole - 1));
    }
}

async fn bytes_are_flipped_or_rewritten(bench: Bench) {
    // The correlation id, 1, ends at byte 7 of the request and byte 3 of the reply.
    let rewrite = Fault::rewrite_reply(|frame| frame[7] = 254);
    for fault in [Fault::flip_request_byte(7), Fault::flip_reply_byte(3), rewrite] {
        let reply = bench.produce_into(fault).await.1.read_frame().await.unwrap();
        assert_eq!(reply[..4], [0, 0, 0, 254]);
    }
}

async fn corrupt_records_fail_their_crc(mut bench: Bench) {
    let fault = bench.inject(Fault::corrupt_records().times(2));
    assert_eq!(bench.topic.produce(batch(&["a"])).await, Err(CorruptMessage));
    fault.remove();
    bench.inject(Fault::corrupt_records().on(Api::Fetch).times(1));
    assert!(batches(&bench.topic.fetch(0).await).is_empty());
    assert_eq!(bench.topic.produce(batch(&["a"])).await, Ok(0));
    assert!(batches(&bench.topic.fetch(0).await)[0].check_crc().is_err());
    assert_eq!(base_offsets(&bench.topic.fetch(0).await), [0]);
}

#[tokio::test(start_paused = true)]
async fn an_injected_answer_replaces_the_true_one() {
    let mut bench = Bench::in_memory().await;
    for (fault, end) in [(Fault::error(7), 0), (Fault::error_after_applying(7), 1)] {
        bench.inject(fault.on(Api::Produce).times(1));
        assert_eq!(bench.topic.produce(batch(&["a"])).await, Err(RequestTimedOut));
        assert_eq!(bench.end().await, end);
    }
    let request = bench.topic.produce_request(batch(&["a"]));
    bench.inject(Fault::omit().partition(bench.topic.name.as_str(), 0).times(1));
    let reply = bench.topic.connection.call(12, &request).await;
    assert_eq!((reply.responses[0].partition_responses.len(), bench.end().await), (0, 1));

    bench.inject(Fault::throttle(DELAY).times(1));
    let started = Instant::now();
    assert_eq!(bench.topic.connection.call(12, &request).await.throttle_time_ms, 200);
    assert_eq!((started.elapsed(), bench.end().await), (Duration::ZERO, 2));
    assert!(started.elapsed() >= DELAY);
}

#[tokio::test(start_paused = true)]
async fn a_fault_hits_only_what_it_is_narrowed_to() {
    let mut bench = Bench::in_memory().await;
    let (observe, name) = (Fault::observe, bench.topic.name.to_string());
    let faults = [
        (observe().on(Api::Produce).broker(1).client_id("raw"), 100..=100),
        (observe().on(Api::Fetch), 0..=0),
        (observe().broker(2), 0..=0),
        (observe().client_id("other"), 0..=0),
        (observe().skip(97), 3..=3),
        (observe().times(4), 4..=4),
        (observe().probability(0.5), 30..=70),
        (Fault::error(7).topic("other"), 0..=0),
        (Fault::error(7).partition(&name, 1), 0..=0),
        (Fault::error(7).topic(&name), 100..=100),
    ]
    .map(|(fault, expected)| (bench.inject(fault), expected));
    for _ in 0..100 {
        assert_eq!(bench.topic.produce(batch(&["a"])).await, Err(RequestTimedOut));
    }
    for (fault, expected) in faults {
        assert!(expected.contains(&fault.count()), "{fault:?}");
    }
}

#[tokio::test]
async fn the_proxy_logs_disconnects_clears_and_refuses_what_it_cannot_do() {
    let cluster = MockCluster::builder().listen().await.unwrap();
    let mut bench = Bench::proxy(cluster.bootstrap_servers()).await;
    let (_, mut held) = bench.produce_into(Fault::hold_request()).await;
    let Rig::Proxy(proxy) = &bench.rig else { unreachable!() };
    proxy.clear_faults();
    assert_eq!(offset_of(&mut held).await, 0);
    let logged = proxy.requests().pop().unwrap();
    assert_eq!((logged.api(), logged.version(), logged.connection()), (Api::Produce, 12, 2));
    assert_eq!((proxy.request_count_at(1, Api::Produce), proxy.open_connections()), (1, 2));

    proxy.disconnect(1).unwrap();
    assert!(held.is_closed().await && bench.topic.connection.is_closed().await);
    assert!(proxy.disconnect(2).is_err());
    assert!(proxy.inject(Fault::error(7)).unwrap_err().to_string().contains("MockCluster"));
}

#[tokio::test(start_paused = true)]
#[should_panic(expected = "a fault never fired")]
async fn a_fault_that_never_fires_fails_a_cluster_that_expects_it() {
    let cluster = MockCluster::builder().expect_faults_to_fire().in_memory().unwrap();
    cluster.inject(Fault::disconnect().on(Api::Produce));
}

#[cfg(feature = "long")]
#[tokio::test]
async fn on_kafka_the_proxy_is_advertised_and_a_lost_reply_writes_once() {
    let (_kafka, proxy) = Proxy::start(Kafka::builder().brokers(1)).await.unwrap();
    let mut topic = Target::tcp(proxy.bootstrap_servers()).topic(1, &[]).await;
    let lost = proxy.inject(Fault::drop_reply().on(Api::Produce).times(1)).unwrap();
    let client = ottla::Client::connect(proxy.bootstrap_servers()).await.unwrap();
    let producer = client.producer().build().await.unwrap();
    producer.send(ottla::Record::to(&topic.name).value("a")).await.unwrap().await.unwrap();
    assert_eq!((lost.count(), topic.list_offset(-1, 0).await.offset), (1, 1));
}

ottla_testkit::on_both!(
    new_connections_are_refused_or_stalled_while_old_ones_go_on,
    a_frozen_broker_carries_on_afterwards,
    delays_and_splits_slow_a_reply_and_leave_it_whole,
    a_held_request_lands_after_its_retry,
    a_held_reply_follows_a_write,
    a_lost_request_is_not_applied_and_a_lost_reply_is,
    a_cut_reply_ends_in_the_middle_of_its_frame,
    bytes_are_flipped_or_rewritten,
    corrupt_records_fail_their_crc,
);
