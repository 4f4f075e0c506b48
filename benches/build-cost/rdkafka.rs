//! The README's first program, on `rdkafka`.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::producer::{FutureProducer, FutureRecord};
use rdkafka::{ClientConfig, Message};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", std::env::var("KAFKA_BOOTSTRAP_SERVERS")?);
    let admin: AdminClient<_> = config.create()?;
    let topic = NewTopic::new("orders", 1, TopicReplication::Fixed(1));
    admin.create_topics([&topic], &AdminOptions::new()).await?;

    let producer: FutureProducer = config.create()?;
    let record = FutureRecord::to("orders").key("ann").payload("2 lamps");
    producer.send(record, Duration::ZERO).await.map_err(|(error, _)| error)?;

    config.set("group.id", "billing").set("auto.offset.reset", "earliest");
    let consumer: StreamConsumer = config.create()?;
    consumer.subscribe(&["orders"])?;
    loop {
        let record = consumer.recv().await?;
        println!("{}", String::from_utf8_lossy(record.payload().unwrap_or_default()));
    }
}
