//! CPU to encode and decode one record with a known schema, beside `schema_registry_converter` and bare
//! `prost`. All contestants take turns in each round, and make the same bytes and the same owned struct.

mod order;
mod registry;

use std::collections::BTreeMap;
use std::hint::black_box;

use ottla::consumer::OwnedRecord;
use ottla::serialize::{NotReady, Null, Serializer, TypedTopic};
use ottla::{BoxError, Record};
use ottla_benches::driver::cpu_time;
use ottla_schema::{Avro, Protobuf, Registry};
use prost::Message;
use schema_registry_converter::async_impl::avro::{AvroDecoder, AvroEncoder};
use schema_registry_converter::async_impl::proto_raw::{ProtoRawDecoder, ProtoRawEncoder};
use schema_registry_converter::async_impl::schema_registry::SrSettings;
use schema_registry_converter::schema_registry_common::SubjectNameStrategy::TopicNameStrategy;

use crate::order::Order;

const ROUNDS: usize = 41;
const RECORDS: u32 = 20_000;
const CONTESTANTS: [&str; 3] = ["Ottla", "converter", "prost"];

/// Nanoseconds of CPU for one record in each round, by row and contestant.
#[derive(Default)]
struct Times(BTreeMap<&'static str, BTreeMap<&'static str, Vec<f64>>>);

impl Times {
    async fn take<T>(
        &mut self,
        row: &'static str,
        who: &'static str,
        mut work: impl AsyncFnMut() -> T,
    ) {
        let start = cpu_time();
        for _ in 0..RECORDS {
            black_box(work().await);
        }
        let nanos = (cpu_time() - start).as_nanos() as f64 / f64::from(RECORDS);
        self.0.entry(row).or_default().entry(who).or_default().push(nanos);
    }

    /// Medians, and the median and quartiles of each round's ratio.
    fn print(&self) {
        let quartiles = |mut all: Vec<f64>| {
            all.sort_by(f64::total_cmp);
            [1, 2, 3].map(|quarter| all[all.len() * quarter / 4])
        };
        println!(
            "| | Ottla, ns | converter, ns | prost, ns | Over converter | Over prost |\n|---|---|---|---|---|---|"
        );
        for (row, times) in &self.0 {
            let medians = CONTESTANTS
                .map(|who| times.get(who).map(|it| format!("{:.0}", quartiles(it.clone())[1])));
            let ratios = CONTESTANTS[1..].iter().map(|who| {
                let [low, median, high] = quartiles(
                    times["Ottla"].iter().zip(times.get(who)?).map(|(a, b)| a / b).collect(),
                );
                Some(format!("{median:.2} ({low:.2} to {high:.2})"))
            });
            let cells = medians.into_iter().chain(ratios).map(Option::unwrap_or_default);
            println!("| {row} | {} |", Vec::from_iter(cells).join(" | "));
        }
    }
}

/// The first record, which waits for the schema's id.
async fn first<'a, S: Serializer>(
    format: &S,
    topic: &str,
    value: S::Input<'a>,
) -> Result<Vec<u8>, BoxError> {
    loop {
        let mut bytes = Vec::new();
        match format.serialize(topic, value, &mut bytes) {
            Ok(_) => return Ok(bytes),
            Err(error) => error.downcast::<NotReady>()?.wait().await?,
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let (url, order) = (registry::start()?, order::sample());
    let ours = Registry::connect(&url).await?;
    let avro = Avro::<Order>::new(&ours, order::AVRO).await?;
    let proto = Protobuf::<Order>::new(&ours, order::PROTO, "shop.Order").await?;
    let (avro_topic, proto_topic) = (
        TypedTopic::new("avro", Null, avro.clone()),
        TypedTopic::new("proto", Null, proto.clone()),
    );

    let theirs = SrSettings::new_builder(url).no_proxy().build()?;
    let (avro_in, avro_out) = (AvroDecoder::new(theirs.clone()), AvroEncoder::new(theirs.clone()));
    let (proto_in, proto_out) =
        (ProtoRawDecoder::new(theirs.clone()), ProtoRawEncoder::new(theirs));
    let [avro_subject, proto_subject] =
        ["avro", "proto"].map(|topic| TopicNameStrategy(topic.into(), false));
    let their_avro = async |bytes: &[u8]| {
        apache_avro::from_value::<Order>(&avro_in.decode(Some(bytes)).await.unwrap().value).unwrap()
    };
    let their_proto = async |bytes: &[u8]| {
        Order::decode(&*proto_in.decode(Some(bytes)).await.unwrap().unwrap().bytes).unwrap()
    };

    let (avro_bytes, proto_bytes) =
        (first(&avro, "avro", &order).await?, first(&proto, "proto", &order).await?);
    let older_bytes =
        [&[0, 0, 0, 0, registry::OLDER_AVRO_ID][..], b"\x08none", &avro_bytes[5..]].concat();
    let bare = order.encode_to_vec();
    let [avro_record, older_record, proto_record] = [&avro_bytes, &older_bytes, &proto_bytes]
        .map(|bytes| OwnedRecord::new(Record::to("t").value(bytes), 0));
    assert_eq!(avro_out.encode_struct(&order, &avro_subject).await?, avro_bytes);
    assert_eq!(proto_out.encode(&bare, "shop.Order", proto_subject.clone()).await?, proto_bytes);
    for (record, bytes) in [(&avro_record, &avro_bytes), (&older_record, &older_bytes)] {
        assert!(
            record.deserialize_async(&avro_topic).await?.1 == order
                && their_avro(bytes).await == order
        );
    }
    assert!(
        proto_record.deserialize_async(&proto_topic).await?.1 == order
            && their_proto(&proto_bytes).await == order
    );
    println!("Avro has {} bytes, and Protobuf {}\n", avro_bytes.len(), proto_bytes.len());

    let (mut times, mut buffer, order) = (Times::default(), Vec::new(), &order);
    for _ in 0..ROUNDS {
        for (row, record) in
            [("Avro, decode", &avro_record), ("Avro, decode another version", &older_record)]
        {
            let record = record.as_record();
            times
                .take(row, "Ottla", async || {
                    black_box(&record).deserialize_async(&avro_topic).await.unwrap()
                })
                .await;
            times
                .take(row, "converter", async || {
                    their_avro(black_box(record.value().unwrap())).await
                })
                .await;
        }
        let row = "Avro, encode";
        times
            .take(row, "Ottla", async || {
                avro.serialize("avro", black_box(order), cleared(&mut buffer)).unwrap()
            })
            .await;
        times
            .take(row, "converter", async || {
                avro_out.encode_struct(black_box(order), &avro_subject).await.unwrap()
            })
            .await;

        let (row, record) = ("Protobuf, decode", proto_record.as_record());
        times
            .take(row, "Ottla", async || {
                black_box(&record).deserialize_async(&proto_topic).await.unwrap()
            })
            .await;
        times.take(row, "converter", async || their_proto(black_box(&proto_bytes)).await).await;
        times.take(row, "prost", async || Order::decode(black_box(&bare[..])).unwrap()).await;

        let row = "Protobuf, encode";
        times
            .take(row, "Ottla", async || {
                proto.serialize("proto", black_box(order), cleared(&mut buffer)).unwrap()
            })
            .await;
        let convert = async || {
            black_box(order).encode(cleared(&mut buffer)).unwrap();
            proto_out.encode(&buffer, "shop.Order", proto_subject.clone()).await.unwrap()
        };
        times.take(row, "converter", convert).await;
        times
            .take(row, "prost", async || black_box(order).encode(cleared(&mut buffer)).unwrap())
            .await;
    }
    times.print();
    Ok(())
}

fn cleared(buffer: &mut Vec<u8>) -> &mut Vec<u8> {
    buffer.clear();
    black_box(buffer)
}
