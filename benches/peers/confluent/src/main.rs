//! Confluent's Rust client.

use std::collections::HashMap;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use confluent_kafka::common::KafkaFuture;
use confluent_kafka::common::serialization::{ByteArraySerializer, BytesDeserializer};
use confluent_kafka::consumer::{Consumer, ConsumerConfig, KafkaConsumer};
use confluent_kafka::producer::{KafkaProducer, ProducerConfig, ProducerRecord, RecordMetadata};
use ottla_benches::driver::{self, Job, MAX_POLL_RECORDS, Result, Tally};

fn main() {
    driver::main(async |job| match &*job.role {
        "produce" => {
            let config = ProducerConfig::new(&map(job.producer_properties()))?;
            let (key, value) = (ByteArraySerializer::new(), ByteArraySerializer::new());
            driver::produce(job, Sending(KafkaProducer::new(config, key, value)?, &job.topic)).await
        }
        _ => driver::consume(job, subscribe(job)).await,
    });
}

fn map(properties: Vec<(&str, String)>) -> HashMap<String, String> {
    properties.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

struct Sending(KafkaProducer<Vec<u8>, Vec<u8>>, &'static str);

impl driver::Producer for Sending {
    type Pending = Delivery;

    async fn send(&self, key: Option<&'static [u8]>, value: &'static [u8]) -> Result<Delivery> {
        let record = ProducerRecord::with_key(self.1.to_owned(), key, Some(value));
        Ok(Delivery(self.0.send(record, None).await?))
    }
}

struct Delivery(KafkaFuture<RecordMetadata>);

impl driver::Pending for Delivery {
    fn try_finish(&mut self) -> Option<Result> {
        match pin!(self.0.get()).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(result.map(drop).map_err(Into::into)),
            Poll::Pending => None,
        }
    }

    async fn finish(self) -> Result {
        self.0.get().await.map(drop).map_err(Into::into)
    }
}

struct Polling(KafkaConsumer<Bytes, Bytes>);

async fn subscribe(job: &Job) -> Result<Polling> {
    let mut properties = job.consumer_properties();
    properties.push(("max.poll.records", MAX_POLL_RECORDS.to_string()));
    // It has no classic protocol.
    properties.push(("group.protocol", "consumer".to_owned()));
    let config = ConsumerConfig::new(&map(properties))?;
    let mut consumer =
        KafkaConsumer::new(config, BytesDeserializer::new(), BytesDeserializer::new())?;
    consumer.subscribe_with_topics(vec![job.topic.clone()]).await?;
    Ok(Polling(consumer))
}

impl driver::Consumer for Polling {
    async fn poll(&mut self, tally: &mut Tally) -> Result {
        for record in &self.0.poll(Duration::from_secs(1)).await? {
            tally.add(record.key().map(|it| &it[..]), record.value().map(|it| &it[..]));
        }
        Ok(())
    }
}
