//! A second real cluster that takes over the first one's addresses.

use ottla::admin::NewTopic;
use ottla::consumer::OffsetReset;
use ottla::producer::Producer;
use ottla::{Client, ErrorKind, Record, Result};
use ottla_testkit::{Api, Kafka, Proxy};
use support::consuming::{each_of, read};
use support::{assert_error, eventually, secs};

async fn write(producer: &Producer, partition: i32) -> Result<i64> {
    let delivery = producer.send(Record::to("t").partition(partition).value("v")).await?;
    Ok(delivery.await?.offset().unwrap())
}

async fn cluster_id(client: &Client) -> String {
    client.admin().describe_cluster().await.unwrap().id().unwrap().to_owned()
}

#[tokio::test]
async fn another_cluster_gets_records_only_once_it_has_replaced_ours() {
    let (ours, theirs) =
        tokio::join!(Proxy::start(Kafka::builder().brokers(3)), Proxy::start(Kafka::builder()));
    let ((_ours, proxy), (_theirs, their_proxy)) = (ours.unwrap(), theirs.unwrap());
    let take_over = |broker| {
        proxy.forward(broker, their_proxy.address(1).unwrap()).unwrap();
        proxy.disconnect(broker).unwrap();
    };
    let builder = Client::builder().bootstrap_servers(proxy.bootstrap_servers());
    let client = builder.client_id("ours").request_timeout(secs(8)).build().await.unwrap();
    let native = Client::connect(their_proxy.bootstrap_servers()).await.unwrap();
    for client in [&client, &native] {
        let topic = NewTopic::new("t").partitions(3).replication_factor(1);
        // Older brokers do not lower it to the number of replicas.
        let topic = topic.config("min.insync.replicas", "1");
        client.admin().create_topic(topic).await.unwrap();
    }
    let topic = client.admin().describe_topic("t").await.unwrap();
    let lost = topic.partitions().iter().position(|it| it.leader() == Some(1)).unwrap() as i32;
    let ids = [cluster_id(&client).await, cluster_id(&native).await];

    // Each is its cluster's first producer, and so they have the same producer id.
    let producer = client.producer().build().await.unwrap();
    let native = native.producer().build().await.unwrap();
    let consumer = client.consumer().assign([("t", lost)]).auto_offset_reset(OffsetReset::Earliest);
    let mut consumer = consumer.build().await.unwrap();
    assert_eq!(write(&producer, lost).await.unwrap(), 0);
    assert_eq!(read(&mut consumer, 1).await, each_of(lost..lost + 1, 0..1));
    for offset in 0..3 {
        assert_eq!(write(&native, lost).await.unwrap(), offset);
    }

    let impatient = client.producer().delivery_timeout(secs(20)).build().await.unwrap();
    take_over(1);
    let error = write(&impatient, lost).await.unwrap_err();
    assert_error(&error, ErrorKind::Timeout, &["broker 1", &ids[0], &ids[1]]);
    assert_eq!(write(&producer, (lost + 1) % 3).await.unwrap(), 0);
    let requests = their_proxy.requests().into_iter().filter(|it| it.client_id() == "ours");
    let mut apis = requests.map(|it| it.api());
    assert!(apis.all(|api| [Api::ApiVersions, Api::Metadata].contains(&api)));

    take_over(2);
    take_over(3);
    eventually("the client moves", async || cluster_id(&client).await == ids[1]).await;
    assert_eq!(write(&producer, lost).await.unwrap(), 3);
    assert_eq!(read(&mut consumer, 4).await, each_of(lost..lost + 1, 0..4));
}
