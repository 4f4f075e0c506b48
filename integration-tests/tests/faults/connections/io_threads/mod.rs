//! Connections that move to I/O threads under load, and back. These run on the real clock.

mod spy;
mod tls;

use std::sync::atomic::Ordering::SeqCst;

use ottla::consumer::{Consumer, OffsetReset};
use ottla::producer::Producer;
use ottla::{Client, ClientBuilder, Record};
use ottla_testkit::{Api, Fault, MockCluster};
use spy::Spy;
use support::consuming::{Protocol, next_records, until_it_owns};
use support::{eventually, ms};

const LARGE: usize = 512 << 10;

async fn cluster() -> MockCluster {
    let cluster = support::mock_builder().topic("t", 1).topic("empty", 1);
    cluster.config("group.initial.rebalance.delay.ms", 0).listen().await.unwrap()
}

/// A producer and a consumer of one client, and so two connections that carry records.
struct Echo<'a> {
    cluster: &'a MockCluster,
    client: Client,
    producer: Producer,
    consumer: Consumer,
    next: i64,
}

impl<'a> Echo<'a> {
    async fn new(cluster: &'a MockCluster, client: ClientBuilder) -> Self {
        let client = client.build().await.unwrap();
        let producer = client.producer().build().await.unwrap();
        let consumer = client.consumer().assign_topics(["t"]).max_partition_fetch_bytes(8 << 20);
        let consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
        Self { cluster, client, producer, consumer, next: 0 }
    }

    /// Writes records of `len` bytes, and checks that each comes back once, whole and in its place.
    async fn round(&mut self, len: usize) {
        let (value, end) = (|number: i64| vec![number as u8; len], self.next + 16);
        for number in self.next..end {
            self.producer.send(Record::to("t").value(&value(number))).await.unwrap();
        }
        self.producer.flush().await.unwrap();
        while self.next < end {
            for record in &next_records(&mut self.consumer).await {
                assert_eq!(record.offset(), self.next);
                assert!(record.value() == Some(&value(self.next)), "record {}", self.next);
                self.next += 1;
            }
        }
        assert_eq!(self.cluster.watermarks("t", 0).unwrap().end, end);
        self.cluster.delete_records("t", 0, end).unwrap();
    }

    async fn load_until(&mut self, threads: u64) {
        eventually("the connections move", async || {
            self.round(LARGE).await;
            self.client.metrics().io_threads() == threads
        })
        .await;
    }

    async fn go_away_and_back(&mut self) {
        self.round(10).await;
        let before = self.client.metrics();
        self.load_until(2).await;
        eventually("they come back", async || self.client.metrics().io_threads() == 0).await;
        self.round(10).await;
        let after = self.client.metrics().since(&before);
        assert_eq!((after.connections_opened(), after.connections_lost()), (0, 0));
    }

    async fn break_both_connections_while_away(&mut self) {
        self.load_until(2).await;
        self.cluster.inject(Fault::drop_reply().on(Api::Produce).skip(1).times(1));
        self.cluster.inject(Fault::cut_reply(9).on(Api::Fetch).times(1));
        self.round(LARGE).await;
        self.load_until(2).await;
        assert_eq!(self.client.metrics().connections_lost(), 2);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn busy_connections_move_and_come_back_with_every_record_in_order() {
    for transport in ["plaintext", "TLS", "a custom connector"] {
        println!("over {transport}");
        let cluster = cluster().await;
        let client = match transport {
            "plaintext" => cluster.client(),
            "TLS" => tls::client(&cluster).await,
            _ => cluster.client().connector(Spy::default()),
        };
        let mut echo = Echo::new(&cluster, client.io_threads(4)).await;
        echo.go_away_and_back().await;
        echo.break_both_connections_while_away().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_thread_serves_a_quiet_client_and_one_that_may_start_no_other() {
    for (len, allowed) in [(1000, 4), (LARGE, 0)] {
        let (cluster, spy) = (cluster().await, Spy::default());
        let client = cluster.client().connector(spy.clone()).io_threads(allowed);
        let mut echo = Echo::new(&cluster, client).await;
        for _ in 0..8 {
            echo.round(len).await;
        }
        assert_eq!((spy.0.threads_seen.load(SeqCst), echo.client.metrics().io_threads()), (1, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn a_client_that_is_given_a_runtime_stays_on_it() {
    let cluster = support::mock_builder().topic("t", 1).in_memory().unwrap();
    let mut echo = Echo::new(&cluster, cluster.client().io_threads(4)).await;
    for _ in 0..3 {
        echo.round(LARGE).await;
        assert_eq!(echo.client.metrics().io_threads(), 0);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_panic_on_an_io_thread_loses_no_record_and_all_threads_end_with_the_client() {
    let (cluster, spy) = (cluster().await, Spy::default());
    let mut echo = Echo::new(&cluster, cluster.client().connector(spy.clone()).io_threads(1)).await;
    spy.0.panics_once.store(true, SeqCst);
    eventually("a socket panics", async || {
        echo.round(LARGE).await;
        !spy.0.panics_once.load(SeqCst)
    })
    .await;
    echo.load_until(1).await;
    drop(echo);
    eventually("every thread ends", async || {
        spy.0.threads_ended.load(SeqCst) == spy.0.threads_seen.load(SeqCst)
    })
    .await;
    eventually("every socket closes", async || cluster.open_connections() == 0).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn heartbeats_go_on_while_an_io_thread_is_stuck() {
    let (cluster, spy) = (cluster().await, Spy::default());
    let mut echo = Echo::new(&cluster, cluster.client().connector(spy.clone()).io_threads(1)).await;
    let member = Protocol::Eager.member(&echo.client, "g").subscribe(["empty"]);
    let mut member = member.heartbeat_interval(ms(20)).build().await.unwrap();
    until_it_owns(&mut member, 1).await;

    spy.0.blocks.store(true, SeqCst);
    let load = eventually("a connection gets stuck", async || {
        echo.round(LARGE).await;
        spy.0.has_blocked.load(SeqCst)
    });
    let watch = async {
        eventually("a thread is stuck", async || spy.0.has_blocked.load(SeqCst)).await;
        let enough = cluster.request_count(Api::Heartbeat) + 10;
        eventually("heartbeats come", async || cluster.request_count(Api::Heartbeat) >= enough)
            .await;
        spy.0.blocks.store(false, SeqCst);
    };
    tokio::join!(load, watch);
}
