//! One producer writes to one partition of real Kafka until its sequence passes 2^31 - 1.
//! It needs an optimized build: `--profile simulate`.

use ottla::admin::NewTopic;
use ottla::{Client, Record};
use ottla_testkit::Kafka;

#[tokio::test]
async fn the_sequence_wraps_to_zero_in_the_same_epoch() {
    const PAST_THE_WRAP: i64 = 1_000_000;
    let kafka = Kafka::builder().config("log.retention.check.interval.ms", 1000);
    let kafka = kafka.config("log.segment.delete.delay.ms", 0).start().await.unwrap();
    let client = Client::connect(kafka.bootstrap_servers()).await.unwrap();
    let topic = NewTopic::new("t").partitions(1).config("segment.bytes", "100000000");
    client.admin().create_topic(topic.config("retention.bytes", "1")).await.unwrap();

    let producer = client.producer().build().await.unwrap();
    let (record, last) = (|| Record::to("t").partition(0), (1 << 31) + PAST_THE_WRAP);
    for _ in 0..last {
        producer.send(record()).await.unwrap();
    }
    assert_eq!(producer.send(record()).await.unwrap().await.unwrap().offset(), Some(last));
    producer.close().await.unwrap();

    let tool = kafka.java("org.apache.kafka.tools.TransactionsCommand");
    let tool = tool.args(["--bootstrap-server", &kafka.bootstrap_servers(), "describe-producers"]);
    let table = tool.args(["--topic", "t", "--partition", "0"]).output().await.unwrap();
    let table = String::from_utf8(table).unwrap();
    let [names, values] = Vec::from_iter(table.lines())[..] else { panic!("{table}") };
    let columns = || names.split_whitespace().zip(values.split_whitespace());
    let value = |name| columns().find(|it| it.0 == name).unwrap().1.parse::<i64>().unwrap();
    assert_eq!((value("ProducerEpoch"), value("LastSequence")), (0, PAST_THE_WRAP));
}
