//! In each format, Python writes the first version and we the second, and each side reads both. Then the
//! sides change places.

use ottla_schema::{
    Avro, CompatibilityLevel, Deletion, Dynamic, ErrorKind, JsonSchema, Protobuf, Registry, Schema,
    SchemaId,
};
use serde_json::{Value, json};

use crate::Rig;

fn write(value: &Value) -> Value {
    json!({"action": "write", "keys": ["customer", "customer"], "values": [value, null]})
}

/// Checks what Python makes of a topic with two values, each before a tombstone.
async fn assert_python_reads(rig: &Rig, job: &Value, schema: &str, [first, second]: [&Value; 2]) {
    let read = rig.python(job, json!({"action": "read", "count": 4, "schema": schema})).await;
    assert_eq!(
        read,
        json!({"keys": ["customer", "customer", "customer", "customer"], "values": [first, null, second, null]})
    );
}

fn with(value: &Value, field: &str, added: Value) -> Value {
    let mut value = value.clone();
    value[field] = added;
    value
}

pub(crate) async fn avro(rig: &Rig) {
    let money = r#"{"type":"record","name":"Money","namespace":"shop","fields":[
        {"name":"amount","type":{"type":"bytes","logicalType":"decimal","precision":9,"scale":2}}]}"#;
    let old = r#"{"type":"record","name":"Order","namespace":"shop","fields":[{"name":"n","type":"int"},
        {"name":"total","type":"shop.Money"},{"name":"tags","type":{"type":"map","values":["null","string"]}},
        {"name":"at","type":{"type":"long","logicalType":"timestamp-millis"}}]}"#;
    let new =
        old.replace(r#""int"}"#, r#""long"},{"name":"note","type":"string","default":"none"}"#);
    rig.registry.register("money", &Schema::avro(money)).await.unwrap();
    let format = async |text: &str| {
        let schema = Schema::avro(text).reference("shop.Money", "money", 1);
        Avro::<Value>::new(&rig.registry, schema)
            .await
            .unwrap()
            .auto_register(true)
            .id_in_header(rig.in_header)
    };
    let first = json!({"n": -1, "total": {"amount": "-2.00"}, "tags": {"a": null, "é": "b"}, "at": "2023-11-14T22:13:20.123Z"});
    let second = with(&with(&first, "n", json!(1_i64 << 40)), "note", json!("gift"));
    let filled = with(&first, "note", json!("none"));
    let typed = |value| with(value, "at", json!(1_700_000_000_123_i64));

    for (topic, python_is_old) in [("avro-a", true), ("avro-b", false)] {
        rig.create(topic).await;
        let references = json!([{"name": "shop.Money", "subject": "money", "version": 1}]);
        let job = json!({"topic": topic, "format": "avro", "references": references});
        for (schema, value, is_python) in
            [(old, &first, python_is_old), (&new, &second, !python_is_old)]
        {
            match is_python {
                true => drop(rig.python(&with(&job, "schema", json!(schema)), write(value)).await),
                false => rig.write(topic, format(schema).await, &typed(value)).await,
            }
        }
        assert_python_reads(rig, &job, &new, [&filled, &second]).await;
        assert_eq!(
            rig.read(topic, format(&new).await).await,
            [Some(typed(&filled)), None, Some(typed(&second)), None]
        );
        assert_eq!(
            rig.read(topic, Dynamic::<Value>::new(&rig.registry)).await,
            [Some(first.clone()), None, Some(second.clone()), None]
        );
    }
}

#[derive(Clone, PartialEq, prost::Message)]
struct Line {
    #[prost(string, tag = "1")]
    item: String,
    #[prost(message, optional, tag = "2")]
    price: Option<Money>,
    #[prost(sint32, repeated, tag = "4")]
    sizes: Vec<i32>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Money {
    #[prost(int64, tag = "1")]
    cents: i64,
}

pub(crate) async fn protobuf(rig: &Rig) {
    let money = r#"syntax = "proto3"; package shop; message Money { int64 cents = 1; }"#;
    let old = r#"syntax = "proto3"; package shop; import "shop/money.proto"; import "google/protobuf/timestamp.proto";
        message First { google.protobuf.Timestamp at = 1; }
        message Order { map<string, string> tags = 1; message Line { string item = 1; Money price = 2; } }"#;
    let new = old.replace("price = 2;", "price = 2; repeated sint32 sizes = 4;");
    let format = async |text: &str| {
        let schema = Schema::protobuf(text).import("shop/money.proto", Schema::protobuf(money));
        let format = Protobuf::<Line>::new(&rig.registry, schema, "shop.Order.Line").await.unwrap();
        format.auto_register(true).id_in_header(rig.in_header)
    };
    let first = json!({"item": "lamp", "price": {"cents": "-5"}});
    let second = with(&first, "sizes", json!([-1, 2]));
    let line = |sizes: &[i32]| Line {
        item: "lamp".into(),
        price: Some(Money { cents: -5 }),
        sizes: sizes.to_vec(),
    };

    for (topic, python_is_old) in [("proto-a", true), ("proto-b", false)] {
        rig.create(topic).await;
        let job = json!({"topic": topic, "format": "protobuf", "message": "shop.Order.Line", "imports": {"shop/money.proto": money}});
        for (schema, value, typed, is_python) in [
            (old, &first, line(&[]), python_is_old),
            (&new, &second, line(&[-1, 2]), !python_is_old),
        ] {
            match is_python {
                true => drop(rig.python(&with(&job, "schema", json!(schema)), write(value)).await),
                false => rig.write(topic, format(schema).await, &typed).await,
            }
        }
        assert_python_reads(rig, &job, &new, [&first, &second]).await;
        assert_eq!(
            rig.read(topic, format(&new).await).await,
            [Some(line(&[])), None, Some(line(&[-1, 2])), None]
        );
        assert_eq!(
            rig.read(topic, Dynamic::<Value>::new(&rig.registry)).await,
            [Some(first.clone()), None, Some(second.clone()), None]
        );
    }
}

pub(crate) async fn json(rig: &Rig) {
    let item = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "type": "string"}"#;
    let old = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "title": "Order", "type": "object",
        "additionalProperties": false, "properties": {"item": {"$ref": "item.json"}}}"#;
    let new = old.replace(r#""properties": {"#, r#""properties": {"n": {"type": "integer"}, "#);
    rig.registry.register("item", &Schema::json(item)).await.unwrap();
    let format = async |text: &str| {
        let format = JsonSchema::<Value>::new(
            &rig.registry,
            Schema::json(text).reference("item.json", "item", 1),
        );
        format.await.unwrap().validate(true).auto_register(true).id_in_header(rig.in_header)
    };
    let (first, second) = (json!({"item": "é"}), json!({"item": "lamp", "n": 2}));

    for (topic, python_is_old) in [("json-a", true), ("json-b", false)] {
        rig.create(topic).await;
        let references = json!([{"name": "item.json", "subject": "item", "version": 1}]);
        let job = json!({"topic": topic, "format": "json", "references": references});
        for (schema, value, is_python) in
            [(old, &first, python_is_old), (&new, &second, !python_is_old)]
        {
            match is_python {
                true => drop(rig.python(&with(&job, "schema", json!(schema)), write(value)).await),
                false => rig.write(topic, format(schema).await, value).await,
            }
        }
        assert_python_reads(rig, &job, &new, [&first, &second]).await;
        let all = [Some(first.clone()), None, Some(second.clone()), None];
        assert_eq!(rig.read(topic, format(&new).await).await, all);
        assert_eq!(rig.read(topic, Dynamic::<Value>::new(&rig.registry)).await, all);
    }
}

pub(crate) async fn the_calls_of_the_client_work(registry: &Registry) {
    let subject = "a/b c?d#e%2F+f";
    let [int, long, string] = ["int", "long", "string"].map(|it| Schema::avro(format!("\"{it}\"")));
    assert_eq!(registry.look_up(subject, &int).await.unwrap_err().kind(), ErrorKind::NotFound);
    let first = registry.register(subject, &int).await.unwrap();
    assert_eq!(registry.look_up(subject, &long).await.unwrap_err().kind(), ErrorKind::NotFound);
    registry.set_compatibility_level(subject, CompatibilityLevel::Backward).await.unwrap();
    assert_eq!(registry.compatibility_level(subject).await.unwrap(), CompatibilityLevel::Backward);
    assert!(!registry.check_compatibility(subject, &string).await.unwrap().is_compatible());
    assert_eq!(
        registry.register(subject, &string).await.unwrap_err().kind(),
        ErrorKind::Incompatible
    );
    assert_eq!(
        registry.register(subject, &long).await.unwrap(),
        registry.latest(subject).await.unwrap()
    );
    assert_eq!(registry.version(subject, 1).await.unwrap(), first);
    assert!(registry.subjects().await.unwrap().contains(&subject.to_owned()));
    registry.delete_version(subject, 2, Deletion::Soft).await.unwrap();
    assert_eq!(registry.versions(subject).await.unwrap(), [1]);
    assert_eq!(registry.delete_subject(subject, Deletion::Soft).await.unwrap(), [1]);
    for id in [SchemaId::Number(9999), SchemaId::Guid(1)] {
        assert_eq!(registry.schema(id).await.unwrap_err().kind(), ErrorKind::UnknownSchema);
    }
}
