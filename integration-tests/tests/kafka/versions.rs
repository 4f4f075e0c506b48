//! What works on old brokers, and the error for what does not.

use ottla::admin::NewTopic;
use ottla::consumer::{Consumer, ConsumerBuilder, Event, GroupProtocol, OffsetReset, Records};
use ottla::producer::Compression;
use ottla::{Client, ErrorKind, Record};
use ottla_testkit::{Api, Fault};
use support::versions::{case_on_kafka_2_1, is_at_least};
use support::{assert_error, new_topic, secs, shared_kafka, unique};
use tokio::time::timeout;

fn member(client: &Client, group: &str, topic: &str) -> ConsumerBuilder {
    client.consumer().group(group).subscribe([topic]).auto_offset_reset(OffsetReset::Earliest)
}

async fn next_records(consumer: &mut Consumer) -> ottla::Result<Records> {
    loop {
        let event = timeout(secs(120), consumer.poll()).await.expect("an event in time")?;
        if let Event::Records(records) = event {
            return Ok(records);
        }
    }
}

async fn first_value(consumer: ConsumerBuilder) -> ottla::Result<Vec<u8>> {
    let mut consumer = consumer.build().await?;
    let records = next_records(&mut consumer).await?;
    let value = records.iter().next().unwrap().value().unwrap().to_vec();
    records.commit().await?;
    consumer.close().await.map(|()| value)
}

#[tokio::test]
async fn records_groups_and_transactions_work_in_the_request_versions_of_kafka_2_1() {
    let case = case_on_kafka_2_1().await;
    let client = case.client.clone();
    for topic in ["in", "out"] {
        let topic = NewTopic::new(topic).partitions(1).replication_factor(1);
        client.admin().create_topic(topic).await.unwrap();
    }
    let producer = client.producer().compression(Compression::Zstd).build().await.unwrap();
    let send = async |value: &str| {
        producer.send(Record::to("in").value(value)).await.unwrap().await.unwrap().offset()
    };
    case.inject(Fault::drop_reply().on(Api::Produce).times(1));
    assert_eq!(send("a").await, Some(0));
    assert_eq!(first_value(member(&client, "g", "in")).await.unwrap(), b"a");
    assert_eq!(send("b").await, Some(1));

    let copier = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let copy = async |consumer: ConsumerBuilder, value: &str| {
        let mut consumer = consumer.enable_auto_commit(false).build().await.unwrap();
        let records = next_records(&mut consumer).await.unwrap();
        assert_eq!(Vec::from_iter(records.iter().map(|record| record.offset())), [1]);
        consumer.close().await.unwrap();
        let transaction = copier.begin().await.unwrap();
        transaction.send(Record::to("out").value(value)).await.unwrap().await.unwrap();
        transaction.send_offsets(records.next_offsets(), records.group_metadata().unwrap()).await?;
        transaction.commit().await
    };
    // Such a broker could not fence a member, so only assigned partitions will do.
    let refused = copy(member(&client, "g", "in"), "aborted").await.unwrap_err();
    assert_error(&refused, ErrorKind::Unsupported, &["Kafka 2.5"]);
    copy(client.consumer().group("g").assign([("in", 0)]), "committed").await.unwrap();
    assert_eq!(first_value(member(&client, "h", "out")).await.unwrap(), b"committed");
    support::eventually("the offset is committed", async || {
        let committed = client.admin().list_group_offsets(["g"]).await.remove(0).unwrap();
        committed.values().any(|it| it.offset() == 2)
    })
    .await;

    for (api, newest) in [(Api::Produce, 7), (Api::Fetch, 10), (Api::JoinGroup, 3)] {
        let versions = case.requests(api).into_iter().map(|it| it.version());
        assert_eq!(versions.max(), Some(newest), "{api}");
    }
    let fixed = first_value(member(&client, "i", "in").group_instance_id("one")).await;
    assert_error(&fixed.unwrap_err(), ErrorKind::Unsupported, &["group.instance.id"]);
    let new = first_value(member(&client, "j", "in").group_protocol(GroupProtocol::Consumer)).await;
    assert_error(&new.unwrap_err(), ErrorKind::Unsupported, &["group.protocol"]);
}

#[tokio::test]
async fn the_consumer_protocol_works_from_kafka_4_on_and_is_unsupported_before() {
    let (kafka, client) = shared_kafka().await;
    let topic = new_topic(&client, 1).await;
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to(&topic).value("a")).await.unwrap().await.unwrap();
    let consumer = member(&client, &unique("group"), &topic);
    let read = first_value(consumer.group_protocol(GroupProtocol::Consumer)).await;
    if is_at_least(kafka, [4, 0]) {
        assert_eq!(read.unwrap(), b"a");
    } else {
        assert_error(&read.unwrap_err(), ErrorKind::Unsupported, &["group.protocol"]);
    }
}
