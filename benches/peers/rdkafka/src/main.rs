//! rust-rdkafka: its threaded types, or under the variant `async` its async ones.

use std::pin::Pin;
use std::sync::Mutex;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use ottla_benches::driver::{self, BUFFER_BYTES, COMMIT_INTERVAL, Job, Report, Result, Tally};
use rdkafka::config::FromClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{
    BaseRecord, DeliveryFuture, DeliveryResult, FutureProducer, FutureRecord, Producer,
    ProducerContext, ThreadedProducer,
};
use rdkafka::{ClientConfig, ClientContext, Message};

const TIMEOUT: Duration = Duration::from_secs(60);
const FULL: KafkaError = KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull);
const WAIT_WHEN_FULL: Duration = Duration::from_millis(1);

fn main() {
    driver::main(async |job| match (&*job.role, job.variant == "async") {
        ("produce", false) => {
            let producer = producer_config(job).create_with_context(Results::default())?;
            driver::produce(job, Threaded(producer, &job.topic)).await
        }
        ("produce", true) => {
            driver::produce(job, Async(producer_config(job).create()?, &job.topic)).await
        }
        ("consume", false) => driver::consume(job, async { subscribe(job).map(Polled) }).await,
        ("consume", true) => driver::consume(job, async { subscribe(job).map(Streamed) }).await,
        _ => process(job),
    });
}

fn config(job: &Job, properties: Vec<(&str, String)>) -> ClientConfig {
    let mut config = ClientConfig::new();
    for (name, value) in properties {
        config.set(name, value);
    }
    if !job.ca_file.is_empty() {
        config.set("security.protocol", "ssl").set("ssl.ca.location", &job.ca_file);
    }
    config
}

fn producer_config(job: &Job) -> ClientConfig {
    let mut config = config(job, job.producer_properties());
    if !job.defaults {
        config
            .set("partitioner", "murmur2_random")
            .set("queue.buffering.max.kbytes", (BUFFER_BYTES / 1024).to_string())
            .set("queue.buffering.max.messages", job.window().to_string());
    }
    if job.codec == "zstd" {
        config.set("compression.level", "3");
    }
    config
}

fn subscribe<C: Consumer + FromClientConfig>(job: &Job) -> Result<C> {
    let consumer: C = config(job, job.consumer_properties())
        // By default it stops fetching for a second whenever its queue is full.
        .set("fetch.queue.backoff.ms", "1")
        .set("enable.auto.commit", (job.role == "consume").to_string())
        .create()?;
    consumer.subscribe(&[&job.topic])?;
    Ok(consumer)
}

/// Keeps the first failure.
#[derive(Default)]
struct Results(Mutex<Option<KafkaError>>);

impl ClientContext for Results {}

impl ProducerContext for Results {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.lock().unwrap().get_or_insert_with(|| error.clone());
        }
    }
}

struct Threaded(ThreadedProducer<Results>, &'static str);

impl Threaded {
    fn enqueue(&self, key: Option<&[u8]>, value: Option<&[u8]>) -> Result {
        let mut record = BaseRecord::to(self.1);
        (record.key, record.payload) = (key, value);
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((error, back)) if error == FULL => record = back,
                Err((error, _)) => return Err(error.into()),
            }
            std::thread::sleep(WAIT_WHEN_FULL);
        }
    }
}

impl driver::Producer for Threaded {
    type Pending = InCallback;

    async fn send(&self, key: Option<&'static [u8]>, value: &'static [u8]) -> Result<InCallback> {
        self.enqueue(key, Some(value)).map(|()| InCallback)
    }

    fn drain(&self) -> Result {
        // `flush` polls in steps of 100 ms, which would count against its throughput.
        while self.0.in_flight_count() > 0 {
            std::thread::sleep(WAIT_WHEN_FULL);
        }
        self.0.context().0.lock().unwrap().take().map_or(Ok(()), |error| Err(error.into()))
    }
}

struct InCallback;

impl driver::Pending for InCallback {
    fn try_finish(&mut self) -> Option<Result> {
        Some(Ok(()))
    }

    async fn finish(self) -> Result {
        Ok(())
    }
}

struct Async(FutureProducer, &'static str);

impl driver::Producer for Async {
    type Pending = Delivery;

    async fn send(&self, key: Option<&'static [u8]>, value: &'static [u8]) -> Result<Delivery> {
        let mut record = FutureRecord::to(self.1).payload(value);
        record.key = key;
        loop {
            match self.0.send_result(record) {
                Ok(delivery) => return Ok(Delivery(delivery)),
                Err((error, back)) if error == FULL => record = back,
                Err((error, _)) => return Err(error.into()),
            }
            tokio::time::sleep(WAIT_WHEN_FULL).await;
        }
    }
}

struct Delivery(DeliveryFuture);

fn written(result: <DeliveryFuture as Future>::Output) -> Result {
    result?.map(drop).map_err(|(error, _)| error.into())
}

impl driver::Pending for Delivery {
    fn try_finish(&mut self) -> Option<Result> {
        match Pin::new(&mut self.0).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(result) => Some(written(result)),
            Poll::Pending => None,
        }
    }

    async fn finish(self) -> Result {
        written(self.0.await)
    }
}

struct Polled(BaseConsumer);

impl driver::Consumer for Polled {
    async fn poll(&mut self, tally: &mut Tally) -> Result {
        if let Some(record) = self.0.poll(Duration::from_secs(1)).transpose()? {
            tally.add(record.key(), record.payload());
        }
        Ok(())
    }
}

struct Streamed(StreamConsumer);

impl driver::Consumer for Streamed {
    async fn poll(&mut self, tally: &mut Tally) -> Result {
        let record = self.0.recv().await?;
        tally.add(record.key(), record.payload());
        Ok(())
    }
}

/// Its transaction calls all block, so this uses the threaded types.
fn process(job: &'static Job) -> Result<Report> {
    let mut tally = Tally::new(job);
    let producer = producer_config(job)
        .set("transactional.id", &job.group)
        .create_with_context(Results::default())?;
    let output = Threaded(producer, &job.output);
    output.0.init_transactions(TIMEOUT)?;
    let consumer: BaseConsumer = subscribe(job)?;
    while !tally.is_done() {
        let Some(first) = consumer.poll(TIMEOUT) else { continue };
        output.0.begin_transaction()?;
        let (began, mut next) = (Instant::now(), Some(first));
        for count in 1.. {
            let Some(record) = next.transpose()? else { break };
            tally.add(record.key(), record.payload());
            output.enqueue(record.key(), record.payload())?;
            if tally.is_done() || (count % 256 == 0 && began.elapsed() >= COMMIT_INTERVAL) {
                break;
            }
            next = consumer.poll(COMMIT_INTERVAL);
        }
        let group = consumer.group_metadata().ok_or("the consumer has no group")?;
        output.0.send_offsets_to_transaction(&consumer.position()?, &group, TIMEOUT)?;
        driver::Producer::drain(&output)?;
        output.0.commit_transaction(TIMEOUT)?;
    }
    let report = tally.report();
    std::mem::forget((consumer, output));
    Ok(report)
}
