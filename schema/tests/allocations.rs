//! A known schema allocates nothing. This is a program of its own, with one test, because it counts on
//! every thread.

use std::alloc::System;

use futures_util::FutureExt;
use ottla::Record;
use ottla::consumer::OwnedRecord;
use ottla::serialize::{Deserializer, Null, Serializer, TypedTopic};
use ottla_schema::{Avro, JsonSchema, Protobuf, Registry, Subject};
use ottla_testkit::{MockCluster, SchemaRegistry};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[derive(PartialEq, prost::Message, serde::Serialize, serde::Deserialize)]
struct Point {
    #[prost(int64, tag = "1")]
    x: i64,
    #[prost(int64, tag = "2")]
    y: i64,
}

/// Writes with one format, and reads with the other.
async fn count<W, R>(writer: W, reader: R) -> usize
where
    W: for<'a> Serializer<Input<'a> = &'a Point>,
    R: for<'a> Deserializer<Output<'a> = Point>,
{
    let cluster = MockCluster::builder().topic("t", 1).in_memory().unwrap();
    let producer = cluster
        .client()
        .build()
        .await
        .unwrap()
        .producer()
        .batch_size(1 << 20)
        .build()
        .await
        .unwrap();
    let (out, back, point) = (
        TypedTopic::new("t", Null, writer),
        TypedTopic::new("t", Null, reader),
        Point { x: 1, y: 2 },
    );
    producer.send_typed_and_wait(out.record((), &point)).await.unwrap();
    let stored = cluster.records("t", 0).unwrap().remove(0);
    let header = stored.headers().map(|(_, value)| ottla::Header::new("__value_schema_id", value));
    let record =
        OwnedRecord::new(Record::to("t").nullable_value(stored.value()).headers(header), 0);
    record.deserialize_async(&back).await.unwrap();

    let so_far = || ALLOCATOR.stats().allocations + ALLOCATOR.stats().reallocations;
    let before = so_far();
    for _ in 0..10_000 {
        drop(producer.try_send_typed(out.record((), &point)).unwrap());
        assert!(record.deserialize_async(&back).now_or_never().unwrap().unwrap().1 == point);
    }
    let allocations = so_far() - before;
    producer.close().await.unwrap();
    allocations
}

#[tokio::test(start_paused = true)]
async fn only_the_producers_batches_allocate() {
    let server = SchemaRegistry::in_memory();
    let registry = Registry::builder().urls(server.url()).connector(server.connector());
    let registry = registry.runtime(tokio::runtime::Handle::current()).build().await.unwrap();
    let avro = async |[first, second]: [&str; 2]| {
        let fields =
            format!(r#"{{"name":"{first}","type":"long"}},{{"name":"{second}","type":"long"}}"#);
        let schema = format!(r#"{{"type":"record","name":"Point","fields":[{fields}]}}"#);
        Avro::new(&registry, schema).await.unwrap().auto_register(true)
    };
    let proto = "syntax = 'proto3'; message P { int64 x = 1; int64 y = 2; }";
    let proto = Protobuf::new(&registry, proto, "P")
        .await
        .unwrap()
        .auto_register(true)
        .subject(Subject::Record);
    let json = JsonSchema::new(&registry, r#"{"title":"J"}"#)
        .await
        .unwrap()
        .auto_register(true)
        .subject(Subject::Record);
    let counts = [
        count(avro(["x", "y"]).await, avro(["x", "y"]).await).await,
        count(avro(["x", "y"]).await.id_in_header(true), avro(["y", "x"]).await).await,
        count(proto.clone(), proto).await,
        count(json.clone(), json).await,
    ];
    assert!(counts.iter().all(|&it| it < 100), "{counts:?}");
}
