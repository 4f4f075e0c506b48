//! An outage of the registry that outlasts a real broker's locks and its transaction timeout.

use std::time::Duration;

use ottla::admin::{ConfigChange, ConfigResource, NewTopic};
use ottla::consumer::OffsetReset;
use ottla::serialize::{Null, TypedTopic};
use ottla::{BoxError, Client, ExactlyOnce, Record, RetryPolicy};
use ottla_schema::{Avro, Registry};
use ottla_testkit::{Kafka, SchemaFormat, SchemaRegistry};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use crate::records;

const SECOND: Duration = Duration::from_secs(1);

#[tokio::test]
async fn no_record_is_archived_or_made_a_dead_letter() {
    let kafka = Kafka::builder()
        .config("group.share.min.record.lock.duration.ms", 1000)
        .config("group.share.record.lock.duration.ms", 4000)
        .config("group.share.delivery.count.limit", 2)
        .config("transaction.abort.timed.out.transaction.cleanup.interval.ms", 500);
    let (kafka, server) = (kafka.start().await.unwrap(), SchemaRegistry::start().await.unwrap());
    let (client, registry) = (
        Client::connect(kafka.bootstrap_servers()).await.unwrap(),
        Registry::connect(server.url()).await.unwrap(),
    );
    server.register("out-value", SchemaFormat::Avro, r#""long""#).unwrap();
    for topic in ["t", "out", "dead"] {
        client.admin().create_topic(NewTopic::new(topic).partitions(1)).await.unwrap();
    }
    let earliest =
        ConfigChange::new(ConfigResource::group("q")).set("share.auto.offset.reset", "earliest");
    client.admin().alter_configs([earliest]).await.remove(0).unwrap();
    client
        .producer()
        .build()
        .await
        .unwrap()
        .send_and_wait(Record::to("t").value([0, 0, 0, 0, 1, 14]))
        .await
        .unwrap();
    server.go_down();

    let [input, output] =
        ["t", "out"].map(|name| TypedTopic::new(name, Null, Avro::<i64>::latest(&registry)));
    let ((seen, mut events), own) = (mpsc::unbounded_channel(), input.clone());
    let member = client.share_consumer().group("q").subscribe(["t"]).max_poll_interval(5 * SECOND);
    let queue = member.build().await.unwrap().for_each_concurrent(1, async move |record| {
        seen.send(None)?;
        Ok(seen.send(Some(record.deserialize_async(&own).await?.1))?)
    });

    let consumer =
        client.consumer().group("g").subscribe(["t"]).enable_auto_commit(false).stop_at_end(true);
    let consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    let producer = client.producer().transactional_id("x").transaction_timeout(10 * SECOND);
    let mut processor =
        ExactlyOnce::new(consumer, producer.build_transactional().await.unwrap()).unwrap();
    let policy = RetryPolicy::<BoxError>::new().attempts(1).dead_letter_topic("dead");
    let copy = processor.with_retries(policy).run(async |records, transaction| {
        for record in records {
            transaction.send(Record::to("out").value("before the wait")).await?;
            transaction
                .send_typed(output.record((), &record.deserialize_async(&input).await?.1))
                .await?;
        }
        Ok(())
    });

    let outage = async {
        assert_eq!(events.recv().await, Some(None));
        sleep(30 * SECOND).await;
        server.come_back();
        assert_eq!(events.recv().await, Some(Some(7)), "it was delivered once");
    };
    tokio::select! {
        ended = queue => panic!("the share consumer ended: {ended:?}"),
        done = timeout(180 * SECOND, async { tokio::join!(copy, outage).0 }) => done.unwrap().unwrap(),
    }
    assert_eq!((records(&client, "out").await.len(), records(&client, "dead").await.len()), (2, 0));
}
