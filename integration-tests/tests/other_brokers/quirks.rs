//! Services that break the protocol in small ways, as Azure Event Hubs is reported to.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytes::Buf;
use futures_util::future::BoxFuture;
use ottla::producer::Acks;
use ottla::{Client, Connector, Record, Socket};
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::{Protocol, each_of, read, write_keyed};
use support::{
    forward, mock_builder, ms, numbers, read_frame, read_to_end, relay, values, write_frame,
};
use tokio::time::sleep;

/// Stands before the in-process cluster. It resets the connection on ApiVersions from version 4 on,
/// and answers every Produce.
#[derive(Clone)]
struct Service {
    cluster: Arc<dyn Connector>,
    resets: Arc<AtomicU32>,
    unasked_replies: Arc<AtomicU32>,
}

impl Service {
    async fn before(cluster: &MockCluster) -> (Self, Client) {
        let (resets, unasked_replies) = Default::default();
        let service = Self { cluster: Arc::new(cluster.connector()), resets, unasked_replies };
        (service.clone(), cluster.client().connector(service).build().await.unwrap())
    }

    async fn serve(self, mut client: impl Socket, mut broker: Box<dyn Socket>) -> io::Result<()> {
        loop {
            let mut request = read_frame(&mut client).await?.to_vec();
            let mut header = &request[..];
            let (api, version) = (Api::from_key(header.get_i16()), header.get_i16());
            let (_correlation_id, client_id) = (header.get_i32(), header.get_i16() as usize);
            if api == Api::ApiVersions && version >= 4 {
                self.resets.fetch_add(1, Relaxed);
                return Ok(());
            }
            // A null transactional id and any tagged fields take two bytes in every version.
            let acks = request.len() - header.len() + client_id + 2;
            if api == Api::Produce && request[acks..acks + 2] == [0, 0] {
                request[acks + 1] = 1;
                self.unasked_replies.fetch_add(1, Relaxed);
            }
            write_frame(&mut client, &forward(&mut broker, &request).await?).await?;
        }
    }
}

impl Connector for Service {
    fn connect<'a>(
        &'a self,
        host: &'a str,
        port: u16,
    ) -> BoxFuture<'a, io::Result<Box<dyn Socket>>> {
        // So small that the service stalls unless its replies are read.
        relay(self.cluster.connect(host, port), 256, |client, broker| {
            self.clone().serve(client, broker)
        })
    }
}

fn cluster(newest_api_versions: i16) -> MockCluster {
    let cluster = mock_builder().brokers(3).topic("t", 3).in_memory().unwrap();
    cluster.cap_version(Api::ApiVersions, newest_api_versions);
    cluster
}

/// How often the service resets a connection while records are written and read.
async fn resets(newest_api_versions: i16) -> u32 {
    let cluster = cluster(newest_api_versions);
    let (service, client) = Service::before(&cluster).await;
    write_keyed(&client, "t", 300, 300).await;
    assert_eq!(read_to_end(client.consumer(), "t").await.len(), 300);
    cluster.create_topic("other", 3).unwrap();
    (0..3).for_each(|index| _ = cluster.append("other", index, ["v"]).unwrap());
    let member = Protocol::Eager.member(&client, "g").subscribe(["other"]);
    assert_eq!(read(&mut member.build().await.unwrap(), 3).await, each_of(0..3, 0..1));
    service.resets.load(Relaxed)
}

#[tokio::test(start_paused = true)]
async fn api_versions_4_is_never_sent_even_where_it_is_offered() {
    assert_eq!([resets(3).await, resets(4).await], [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_proxy_that_offers_api_versions_5_and_resets_on_it_can_be_used() {
    assert!(resets(5).await > 0);
}

#[tokio::test(start_paused = true)]
async fn replies_to_acks_0_cost_no_record_and_no_connection() {
    for (produce_version, delay) in [(12, ms(0)), (12, ms(30)), (7, ms(3))] {
        let cluster = cluster(3);
        cluster.cap_version(Api::Produce, produce_version);
        cluster.inject(Fault::delay_reply(delay).on(Api::Produce));
        let (service, client) = Service::before(&cluster).await;
        let producer = client.producer().acks(Acks::None).enable_idempotence(false);
        let producer = producer.batch_size(100).linger(ms(0)).build().await.unwrap();
        for (count, value) in numbers(0..2000).iter().enumerate() {
            producer.send(Record::to("t").partition(0).value(value)).await.unwrap();
            if count % 100 == 0 {
                sleep(ms(10)).await;
            }
        }
        // Its last request has a reply, which comes behind those that nobody asked for.
        producer.close().await.unwrap();
        assert_eq!(values(&cluster, "t", 0), numbers(0..2000));
        assert!(service.unasked_replies.load(Relaxed) > 100);
        let metrics = client.metrics();
        assert_eq!(metrics.connections_lost(), 0);
        assert_eq!(metrics.request("Metadata").unwrap().failed(), 0);
    }
}
