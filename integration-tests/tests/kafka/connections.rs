//! Brokers that throttle, stall, go out of reach or send damaged bytes.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ottla::consumer::{Consumer, Event, OffsetReset};
use ottla::producer::Producer;
use ottla::{Client, Connector, ErrorKind, Record, Socket};
use ottla_testkit::{Api, Fault, Kafka, Proxy};
use support::consuming::{each_of, read, read_all};
use support::{Case, Rig, assert_error, eventually, new_topic, secs};
use tokio::net::TcpStream;

async fn write(producer: &Producer, topic: &str, size: usize) -> i64 {
    let delivery = producer.send(Record::to(topic).value(&vec![0; size])).await.unwrap();
    delivery.await.unwrap().offset().unwrap()
}

async fn reader(client: &Client, topic: &str) -> Consumer {
    let builder = client.consumer().assign_topics([topic]);
    builder.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap()
}

#[tokio::test]
async fn a_quota_throttles_a_producer_and_costs_it_no_record_or_connection() {
    let kafka = Kafka::builder().start().await.unwrap();
    let servers = kafka.bootstrap_servers();
    let quota = (kafka.java("org.apache.kafka.tools.ConfigCommand"))
        .args(["--bootstrap-server", &servers, "--alter", "--entity-type", "clients"])
        .args(["--entity-default", "--add-config", "producer_byte_rate=100000"]);
    quota.output().await.unwrap();
    let client = Client::connect(&servers).await.unwrap();
    let (topic, mut written) = (new_topic(&client, 1).await, 0);
    let producer = client.producer().build().await.unwrap();
    eventually("the broker throttles", async || {
        assert_eq!(write(&producer, &topic, 100_000).await, written);
        written += 1;
        !client.metrics().throttle_time().is_zero()
    })
    .await;
    assert_eq!(write(&producer, &topic, 1).await, written);
    assert_eq!(client.metrics().connections_lost(), 0);
}

#[tokio::test]
async fn a_paused_broker_fills_the_buffer_and_then_gets_every_accepted_record() {
    let kafka = Kafka::builder().start().await.unwrap();
    let client = Client::connect(kafka.bootstrap_servers()).await.unwrap();
    let topic = new_topic(&client, 1).await;
    let producer = client.producer().buffer_memory(64 << 10).max_block(secs(2));
    let producer = producer.build().await.unwrap();
    write(&producer, &topic, 1).await;
    kafka.pause(1).await.unwrap();
    let (record, mut accepted) = (|| Record::to(&topic).value(&[0; 1000]), 1);
    let refusal = loop {
        match producer.try_send(record()) {
            Ok(_) => accepted += 1,
            Err(error) => break error,
        }
    };
    assert_error(&refusal, ErrorKind::WouldBlock, &["buffer.memory"]);
    let error = producer.send(record()).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["max.block.ms"]);
    kafka.resume(1).await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!(write(&producer, &topic, 1).await, accepted);
}

#[tokio::test]
async fn a_batch_damaged_on_the_way_is_reported_and_then_read_whole() {
    let (_kafka, proxy) = Proxy::start(Kafka::builder()).await.unwrap();
    let client = Client::connect(proxy.bootstrap_servers()).await.unwrap();
    let topic = new_topic(&client, 1).await;
    write(&client.producer().build().await.unwrap(), &topic, 100).await;
    proxy.inject(Fault::corrupt_records().on(Api::Fetch).times(1)).unwrap();
    let mut consumer = reader(&client, &topic).await;
    let error = loop {
        match consumer.poll().await {
            Ok(event) => assert!(!matches!(event, Event::Records(_))),
            Err(error) => break error,
        }
    };
    assert_eq!(error.kind(), ErrorKind::Corrupt);
    assert_eq!(read(&mut consumer, 1).await, each_of(0..1, 0..1));
}

/// While the flag is set, the advertised address is dead. Dialling the bootstrap name clears it.
struct Seed(SocketAddr, Arc<AtomicBool>);

impl Connector for Seed {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        _: u16,
    ) -> Pin<Box<dyn Future<Output = io::Result<Box<dyn Socket>>> + Send + 'a>> {
        Box::pin(async move {
            if host == "seed" {
                self.1.store(false, Relaxed);
            } else if self.1.load(Relaxed) {
                return Err(io::ErrorKind::ConnectionRefused.into());
            }
            Ok(Box::new(TcpStream::connect(self.0).await?) as Box<dyn Socket>)
        })
    }
}

#[tokio::test]
async fn when_no_known_broker_answers_the_bootstrap_name_is_asked_again() {
    let (_kafka, proxy) = Proxy::start(Kafka::builder()).await.unwrap();
    let is_dead = Arc::new(AtomicBool::new(false));
    let seed = Seed(proxy.address(1).unwrap(), is_dead.clone());
    let client = Client::builder().bootstrap_servers("seed").connector(seed).build().await.unwrap();
    let topic = new_topic(&client, 1).await;
    let producer = client.producer().build().await.unwrap();
    for offset in 0..3 {
        assert_eq!(write(&producer, &topic, 1).await, offset);
        assert!(!is_dead.swap(true, Relaxed));
        proxy.disconnect(1).unwrap();
    }
}

#[tokio::test]
async fn nothing_follows_half_a_frame_on_its_socket() {
    const SIZE: usize = 30_000_000;
    let (_kafka, proxy) =
        Proxy::start(Kafka::builder().config("message.max.bytes", 2 * SIZE)).await.unwrap();
    let client = Client::builder().bootstrap_servers(proxy.bootstrap_servers());
    let client = client.request_timeout(secs(15)).build().await.unwrap();
    let topic = new_topic(&client, 1).await;
    let producer = client.producer().max_request_size(2 * SIZE).buffer_memory(4 * SIZE);
    let producer = producer.build().await.unwrap();
    write(&producer, &topic, 1).await;
    let freeze = proxy.inject(Fault::freeze()).unwrap();
    let thaw = async {
        eventually("the socket is given up", async || client.metrics().connections_lost() > 0)
            .await;
        assert!((1000..SIZE as u64).contains(&client.metrics().bytes_sent()));
        freeze.release();
    };
    let (large, small, ()) =
        tokio::join!(biased; write(&producer, &topic, SIZE), write(&producer, &topic, 1), thaw);
    assert_eq!((large, small), (1, 2));
}

#[tokio::test]
async fn a_consumer_that_gets_no_fetch_session_misses_nothing() {
    let kafka = Kafka::builder().config("max.incremental.fetch.session.cache.slots", 0);
    let case = Case::new(Rig::real(kafka).await, 2, 4).await;
    let mut consumer = case.reader().build().await.unwrap();
    for offsets in [0..2, 2..4, 4..6] {
        consumer.pause([(case.name, 3)]).unwrap();
        case.fill(0..4, 2).await;
        assert_eq!(read_all(&mut consumer, 6).await, each_of(0..3, offsets.clone()));
        consumer.resume([(case.name, 3)]).unwrap();
        assert_eq!(read_all(&mut consumer, 2).await, each_of(3..4, offsets));
    }
}
