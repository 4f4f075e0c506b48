//! Ids, headers, subjects and tombstones.

use ottla::consumer::OwnedRecord;
use ottla::serialize::{Nullable, TypedTopic};
use ottla::{Properties, Record};
use ottla_schema::ErrorKind::{Config, Incompatible, NotFound, NotFramed, UnknownSchema};
use ottla_schema::{Avro, JsonSchema, Schema, SchemaId, Subject};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{Rig, assert_not_sent, assert_refused, builder, holding, order, read, secs};

async fn strings(rig: &Rig) -> Avro<String> {
    Avro::new(&rig.registry, r#""string""#).await.unwrap().auto_register(true)
}

#[tokio::test(start_paused = true)]
async fn keys_and_values_have_their_own_subjects_and_headers_and_a_tombstone_has_neither() {
    let rig = Rig::start().await;
    let (format, x) = (strings(&rig).await, "x".to_owned());
    for in_header in [false, true] {
        let format = format.clone().id_in_header(in_header);
        let topic = TypedTopic::new("t", format.clone(), Nullable(format));
        for value in [Some(&x), None] {
            rig.producer.send_typed_and_wait(topic.record(&x, value)).await.unwrap();
            let guid = rig.registry.latest("t-key").await.unwrap().guid().unwrap();
            let header = Some([&[1][..], &guid.to_be_bytes()].concat()).filter(|_| in_header);
            let bytes: &[u8] = if in_header { b"\x02x" } else { b"\0\0\0\0\x01\x02x" };
            let record = rig.last();
            assert_eq!(
                (record.key(), record.header("__key_schema_id")),
                (Some(bytes), header.as_deref())
            );
            assert_eq!(
                (record.value(), record.header("__value_schema_id")),
                (value.map(|_| bytes), value.and(header.as_deref()))
            );
            assert_eq!(
                record.deserialize_async(&topic).await.unwrap(),
                (x.clone(), value.cloned())
            );
            let id = if in_header { SchemaId::Guid(guid) } else { 1.into() };
            assert_eq!(SchemaId::of_value(record.as_record()), value.map(|_| id));
        }
    }
    assert_eq!(rig.registry.subjects().await.unwrap(), ["t-key", "t-value"]);
}

#[tokio::test(start_paused = true)]
async fn a_header_that_was_copied_from_an_input_does_not_name_the_outputs_schema() {
    let rig = Rig::start().await;
    let numbers = Avro::<i64>::new(&rig.registry, r#""long""#).await.unwrap().auto_register(true);
    let input = rig
        .write(numbers.subject(Subject::Named("n".into())).id_in_header(true), &1)
        .await
        .unwrap();
    for in_header in [false, true] {
        let format = strings(&rig).await.id_in_header(in_header);
        let (topic, x) =
            (TypedTopic::new("t", ottla::serialize::Null, format.clone()), "x".to_owned());
        let output = topic.record((), &x).headers(input.headers()).header("trace", "1");
        rig.producer.send_typed_and_wait(output).await.unwrap();
        assert_eq!(rig.last().headers().count(), 1 + usize::from(in_header));
        assert_eq!(read(format, &rig.last()).await.unwrap(), "x");
    }
}

#[tokio::test(start_paused = true)]
async fn bytes_with_no_frame_or_an_unknown_id_each_have_their_error() {
    let rig = Rig::start().await;
    let with_header = |header: &[u8]| {
        OwnedRecord::new(Record::to("t").value("").header("__value_schema_id", header), 0)
    };
    for (record, kind, words) in [
        (holding(b"{\"a\":1}"), NotFramed, "0x7b"),
        (holding(&[1; 20]), NotFramed, "0x01"),
        (holding(b"\0\0"), NotFramed, "2 bytes"),
        (OwnedRecord::new(Record::to("t"), 0), NotFramed, "Nullable"),
        (with_header(&[1; 16]), NotFramed, "its header"),
        (holding(b"\0\0\0\0\x09"), UnknownSchema, "schema 9"),
        (holding(b"\0\xff\0\0\0"), UnknownSchema, "so high"),
        (with_header(&[1; 17]), UnknownSchema, "01010101-0101"),
    ] {
        assert_refused(read(strings(&rig).await, &record).await, kind, words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_of_records_with_an_unknown_id_costs_one_look_and_the_id_may_come_later() {
    let rig = Rig::start().await;
    let (format, record) = (strings(&rig).await, holding(b"\0\0\0\0\x01\x02x"));
    for _ in 0..100 {
        assert_refused(read(format.clone(), &record).await, UnknownSchema, "schema 1");
    }
    // The second is for a server that lags, and the third for one that goes by the subject.
    let with_subject = "GET /schemas/ids/1?subject=t-value";
    assert_eq!(rig.server.requests()[1..], [with_subject, with_subject, "GET /schemas/ids/1"]);
    rig.registry.register("s", &Schema::avro(r#""string""#)).await.unwrap();
    sleep(secs(6)).await;
    assert_eq!(read(format, &record).await.unwrap(), "x");
}

#[tokio::test(start_paused = true)]
async fn a_schema_is_fetched_once_for_all_tasks_and_formats() {
    let rig = Rig::start().await;
    let record = rig.framed(Schema::avro(r#""string""#), b"\x02x").await;
    rig.server.delay(secs(1));
    let mut tasks = tokio::task::JoinSet::new();
    for format in
        [strings(&rig).await, Avro::latest(&rig.registry)].iter().cycle().take(100).cloned()
    {
        let record = record.clone();
        tasks.spawn(async move { read(format, &record).await.unwrap() });
    }
    assert_eq!(tasks.join_all().await, ["x"; 100]);
    assert_eq!(rig.count("GET /schemas/ids"), 1);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_registered_unasked_and_an_incompatible_version_is_refused() {
    let rig = Rig::start().await;
    let numbers = Avro::<i64>::new(&rig.registry, r#""long""#).await.unwrap();
    assert_not_sent(rig.write(numbers.clone(), &1).await, NotFound, "auto_register");
    assert_eq!(rig.registry.subjects().await.unwrap(), [""; 0]);
    rig.write(strings(&rig).await, &"x".to_owned()).await.unwrap();
    let registering = numbers.auto_register(true);
    assert_not_sent(rig.write(registering.clone(), &1).await, Incompatible, "subject \"t-value\"");
    assert_not_sent(rig.write(registering.use_latest_version(true), &1).await, Config, "not both");
}

#[tokio::test(start_paused = true)]
async fn confluents_keys_choose_the_subject_and_the_framing() {
    let rig = Rig::start().await;
    let keys: Properties = "auto.register.schemas=true
        key.subject.name.strategy=io.confluent.kafka.serializers.subject.RecordNameStrategy
        value.subject.name.strategy=io.confluent.kafka.serializers.subject.TopicRecordNameStrategy
        value.schema.id.serializer=io.confluent.kafka.serializers.schema.id.HeaderSchemaIdSerializer"
        .parse()
        .unwrap();
    assert_eq!(keys.warnings(), [""; 0]);
    let registry = builder(&rig.server).properties(&keys).build().await.unwrap();
    let key = Avro::<Value>::new(&registry, order(&[])).await.unwrap();
    let value = JsonSchema::<Value>::new(&registry, r#"{"title": "Note"}"#).await.unwrap();
    let (topic, empty) = (TypedTopic::new("t", key, value), json!({}));
    rig.producer.send_typed_and_wait(topic.record(&empty, &empty)).await.unwrap();
    assert_eq!(registry.subjects().await.unwrap(), ["shop.Order", "t-Note"]);
    assert_eq!(
        (rig.last().key().unwrap(), rig.last().value().unwrap()),
        (&b"\0\0\0\0\x01"[..], &b"{}"[..])
    );
    assert_not_sent(rig.write(Avro::latest(&registry), &empty).await, Config, "Subject::Named");
}
