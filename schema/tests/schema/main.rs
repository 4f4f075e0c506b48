//! The formats and the registry's client, on the in-process registry and cluster, in simulated time.

mod avro;
mod client;
mod framing;
mod json;
mod limits;
mod outages;
mod protobuf;

use std::time::Duration;

use ottla::consumer::OwnedRecord;
use ottla::producer::Producer;
use ottla::serialize::{Deserializer, Null, Serializer, TypedTopic};
use ottla::{Client, Header, Record};
use ottla_schema::{Dynamic, Error, ErrorKind, Registry, RegistryBuilder, Schema};
use ottla_testkit::{MockCluster, SchemaRegistry};
use serde_json::value::RawValue;

const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

struct Rig {
    server: SchemaRegistry,
    registry: Registry,
    cluster: MockCluster,
    client: Client,
    producer: Producer,
}

impl Rig {
    /// With the topics `t`, `out` and `dead`, of one partition each.
    async fn start() -> Self {
        let cluster = MockCluster::builder().topic("t", 1).topic("out", 1).topic("dead", 1);
        let (cluster, server) = (cluster.in_memory().unwrap(), SchemaRegistry::in_memory());
        let client = cluster.client().build().await.unwrap();
        let (registry, producer) =
            (builder(&server).build().await.unwrap(), client.producer().build().await.unwrap());
        Self { server, registry, cluster, client, producer }
    }

    /// Sends to `t`, and gives the record as it was stored.
    async fn write<S, T>(&self, format: S, value: &T) -> ottla::Result<OwnedRecord>
    where
        S: for<'a> Serializer<Input<'a> = &'a T>,
        T: 'static,
    {
        let topic = TypedTopic::new("t", Null, format);
        self.producer.send_typed_and_wait(topic.record((), value)).await?;
        Ok(self.last())
    }

    fn last(&self) -> OwnedRecord {
        let stored = self.cluster.records("t", 0).unwrap().pop().unwrap();
        let headers =
            stored.headers().map(|(key, value)| Header::new(str::from_utf8(key).unwrap(), value));
        let record = Record::to("t").nullable_key(stored.key()).nullable_value(stored.value());
        OwnedRecord::new(record.headers(headers), stored.offset())
    }

    /// A record with these bytes after the id of `schema`, which gets a subject of its own.
    async fn framed(&self, schema: Schema, bytes: &[u8]) -> OwnedRecord {
        let subject = format!("s{}", self.server.requests().len());
        let id = self.registry.register(&subject, &schema).await.unwrap().id();
        holding(&[&[0], &id.to_be_bytes()[..], bytes].concat())
    }

    async fn as_json(&self, record: &OwnedRecord) -> Result<String, Error> {
        read(Dynamic::<Box<RawValue>>::new(&self.registry), record)
            .await
            .map(|it| it.get().to_owned())
    }

    fn count(&self, request: &str) -> usize {
        self.server.requests().iter().filter(|it| it.starts_with(request)).count()
    }
}

fn builder(server: &SchemaRegistry) -> RegistryBuilder {
    Registry::builder()
        .urls(server.url())
        .connector(server.connector())
        .runtime(tokio::runtime::Handle::current())
}

fn holding(value: &[u8]) -> OwnedRecord {
    OwnedRecord::new(Record::to("t").value(value), 0)
}

async fn read<D: Deserializer>(format: D, record: &OwnedRecord) -> Result<D::Output<'_>, Error> {
    match record.deserialize_async(&TypedTopic::new("t", Null, format)).await {
        Ok(((), value)) => Ok(value),
        Err(error) => {
            assert_eq!(error.record().value(), record.value());
            Err(error.find_cause::<Error>().unwrap().clone())
        }
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.err().expect(words);
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

#[track_caller]
fn assert_not_sent<T>(result: ottla::Result<T>, kind: ErrorKind, words: &str) {
    let cause = |error: ottla::Error| {
        error.find_cause::<Error>().unwrap_or_else(|| panic!("{error}")).clone()
    };
    assert_refused(result.map_err(cause), kind, words);
}

/// An Avro record named `shop.Order`, from pairs of a field's name and the rest of its JSON.
fn order(fields: &[(&str, &str)]) -> String {
    let fields = fields.iter().map(|(name, rest)| format!(r#"{{"name":"{name}","type":{rest}}}"#));
    format!(
        r#"{{"type":"record","name":"shop.Order","fields":[{}]}}"#,
        Vec::from_iter(fields).join(",")
    )
}
