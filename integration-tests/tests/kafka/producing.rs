//! The producer's settings and results.

use ottla::Record;
use support::{new_topic, shared_kafka};

#[tokio::test]
async fn a_delivery_names_the_partition_offset_and_timestamp() {
    let (_, client) = shared_kafka().await;
    let topic = new_topic(&client, 3).await;
    let producer = client.producer().build().await.unwrap();
    for offset in 0..3 {
        let record = Record::to(&topic).partition(2).timestamp(1234).value("v");
        let written = producer.send(record).await.unwrap().await.unwrap();
        assert_eq!(
            (written.topic(), written.partition(), written.offset(), written.timestamp()),
            (&*topic, 2, Some(offset), 1234)
        );
    }
}
