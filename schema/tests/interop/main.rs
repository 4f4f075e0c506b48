//! On real Kafka: Confluent's Python client reads what we write, and we read what it writes.
//!
//! The prefix goes through Apicurio. That has no GUIDs, so the header goes through the in-process
//! registry. `python3` must have the packages of `requirements.txt`.

mod formats;
mod outages;

use std::process::Stdio;

use ottla::Client;
use ottla::admin::NewTopic;
use ottla::consumer::{Event, OffsetReset, OwnedRecord};
use ottla::serialize::{Deserializer, Nullable, Serializer, TypedTopic};
use ottla_schema::{Avro, Registry};
use ottla_testkit::{Apicurio, Kafka, SchemaRegistry};
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

const KEY: &str = r#""string""#;

struct Rig {
    brokers: String,
    client: Client,
    url: String,
    registry: Registry,
    in_header: bool,
}

#[tokio::test]
async fn the_prefix_through_apicurio() {
    let apicurio = Apicurio::start().await.unwrap();
    exchange_all(apicurio.url(), false).await;
    formats::the_calls_of_the_client_work(&Registry::connect(apicurio.url()).await.unwrap()).await;
}

#[tokio::test]
async fn the_header_through_the_in_process_registry() {
    exchange_all(SchemaRegistry::start().await.unwrap().url(), true).await;
}

async fn exchange_all(url: &str, in_header: bool) {
    let kafka = Kafka::builder().start().await.unwrap();
    let (brokers, registry) = (kafka.bootstrap_servers(), Registry::connect(url).await.unwrap());
    let rig = Rig {
        client: Client::connect(&brokers).await.unwrap(),
        brokers,
        url: url.to_owned(),
        registry,
        in_header,
    };
    formats::avro(&rig).await;
    formats::protobuf(&rig).await;
    formats::json(&rig).await;
}

impl Rig {
    /// Runs a job of `oracle.py`, with `more` over the fields of `job`.
    async fn python(&self, job: &Value, more: Value) -> Value {
        let framing = if self.in_header { "header" } else { "prefix" };
        let mut all = json!({"brokers": self.brokers, "registry": self.url, "framing": framing, "key_schema": KEY});
        for fields in [job, &more] {
            all.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        }
        let mut python = tokio::process::Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/interop/oracle.py"));
        let mut python = python
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        python.stdin.take().unwrap().write_all(all.to_string().as_bytes()).await.unwrap();
        let output = python.wait_with_output().await.unwrap();
        assert!(output.status.success(), "{all}: {}", String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).unwrap()
    }

    async fn create(&self, topic: &str) {
        self.client.admin().create_topic(NewTopic::new(topic).partitions(1)).await.unwrap();
    }

    async fn topic<V>(&self, name: &str, value: V) -> TypedTopic<Avro<String>, Nullable<V>> {
        let key = Avro::new(&self.registry, KEY).await.unwrap().auto_register(true);
        TypedTopic::new(name, key.id_in_header(self.in_header), Nullable(value))
    }

    /// With the key `customer`, and then a tombstone.
    async fn write<T: 'static, S: for<'a> Serializer<Input<'a> = &'a T>>(
        &self,
        topic: &str,
        format: S,
        value: &T,
    ) {
        let (topic, key) = (self.topic(topic, format).await, "customer".to_owned());
        let producer = self.client.producer().build().await.unwrap();
        for value in [Some(value), None] {
            producer.send_typed_and_wait(topic.record(&key, value)).await.unwrap();
        }
    }

    /// The values of the whole topic, whose keys are all `customer`.
    async fn read<T, D: for<'a> Deserializer<Output<'a> = T>>(
        &self,
        topic: &str,
        format: D,
    ) -> Vec<Option<T>> {
        let (topic, mut values) = (self.topic(topic, format).await, Vec::new());
        for record in records(&self.client, topic.name()).await {
            assert_eq!(record.header("__key_schema_id").is_some(), self.in_header);
            let (key, value) = record.deserialize_async(&topic).await.unwrap();
            assert_eq!(key, "customer");
            values.push(value);
        }
        values
    }
}

async fn records(client: &Client, topic: &str) -> Vec<OwnedRecord> {
    let reader = client.consumer().assign([(topic, 0)]).stop_at_end(true);
    let (mut reader, mut all) =
        (reader.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap(), Vec::new());
    loop {
        match reader.poll().await.unwrap() {
            Event::Records(records) => all.extend(records.iter().map(|it| it.into_owned())),
            Event::End(_) => return all,
            _ => {}
        }
    }
}
