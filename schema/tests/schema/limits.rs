//! Schemas and records that are too deep, too long or too many.

use ottla_schema::ErrorKind::{InvalidData, InvalidSchema};
use ottla_schema::{Avro, Dynamic, JsonSchema, Protobuf, Schema};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::{Rig, assert_not_sent, assert_refused, order, read};

#[tokio::test(start_paused = true)]
async fn few_bytes_of_avro_cannot_stand_for_endless_work() {
    let rig = Rig::start().await;
    let array = |items: &str| format!(r#"{{"type":"array","items":{items}}}"#);
    let billions = b"\xfe\xff\xff\xff\x7f";
    for (schema, bytes) in [
        (array(r#""null""#), &billions[..]),
        (
            array(&array(r#""null""#)),
            &[&b"\xd0\x0f"[..], &b"\xd0\x8f\x01\x00".repeat(1000), b"\0"].concat(),
        ),
        (array(r#""int""#), billions),
        (r#""string""#.to_owned(), billions),
        (r#""string""#.to_owned(), b"\x01"),
        (r#""int""#.to_owned(), b"\x02\x02"),
        (order(&[("next", r#"["null","Order"]"#)]), &[2; 100_000]),
    ] {
        let record = rig.framed(Schema::avro(&schema), bytes).await;
        assert_refused(
            read(Avro::<IgnoredAny>::latest(&rig.registry), &record).await,
            InvalidData,
            "schema",
        );
        assert_refused(rig.as_json(&record).await, InvalidData, "schema");
    }
    let nulls = rig.framed(Schema::avro(array(r#""null""#)), b"\xd0\x0f\x00").await;
    assert_eq!(read(Avro::<Vec<()>>::latest(&rig.registry), &nulls).await.unwrap().len(), 1000);
}

#[tokio::test(start_paused = true)]
async fn deep_protobuf_and_json_are_refused() {
    let rig = Rig::start().await;
    let nested = (0..200).fold(Vec::new(), |inner, _| {
        let mut outer = vec![0x0a];
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    });
    let schema = Schema::protobuf("syntax = 'proto3'; message A { A a = 1; }");
    assert_refused(
        rig.as_json(&rig.framed(schema, &[&[0], &nested[..]].concat()).await).await,
        InvalidData,
        "recursion",
    );
    let url = b"\x0a\x27type.googleapis.com/google.protobuf.Any\x12";
    let any = (0..2000).fold(Vec::new(), |inner, _| {
        let mut outer = url.to_vec();
        prost::encode_length_delimiter(inner.len(), &mut outer).unwrap();
        [outer, inner].concat()
    });
    let mut bytes = vec![0, 0x0a];
    prost::encode_length_delimiter(any.len(), &mut bytes).unwrap();
    let schema = Schema::protobuf(
        "import 'google/protobuf/any.proto'; message A { optional google.protobuf.Any a = 1; }",
    );
    assert_refused(
        rig.as_json(&rig.framed(schema, &[bytes, any].concat()).await).await,
        InvalidData,
        "depth",
    );
    let record = rig.framed(Schema::json("{}"), &[b'['; 100_000]).await;
    assert_refused(
        read(JsonSchema::<Value>::latest(&rig.registry), &record).await,
        InvalidData,
        "recursion",
    );
}

#[tokio::test(start_paused = true)]
async fn json_that_fits_no_branch_of_nested_unions_is_refused_in_time() {
    let rig = Rig::start().await;
    let inner =
        r#"{"type":"record","name":"B","fields":[{"name":"x","type":["null","Order","B"]}]}"#;
    let schema = order(&[("x", &format!(r#"["null","Order",{inner}]"#))]);
    rig.registry.register("t-value", &Schema::avro(schema)).await.unwrap();
    let value = (0..45).fold(json!(1), |inner, _| json!({"x": inner}));
    assert_not_sent(rig.write(Dynamic::new(&rig.registry), &value).await, InvalidData, "too much");
}

#[tokio::test(start_paused = true)]
async fn schemas_over_a_limit_are_refused() {
    let rig = Rig::start().await;
    let doubling = (0..40).fold(r#"{"type":"record","name":"R0","fields":[]}"#.to_owned(), |inner, n| {
        format!(r#"{{"type":"record","name":"R{}","fields":[{{"name":"a","type":{inner}}},{{"name":"b","type":"R{n}"}}]}}"#, n + 1)
    });
    let chain = (0..40).fold(Schema::avro(r#""int""#), |inner, n| {
        Schema::avro(r#""int""#).import(n.to_string(), inner)
    });
    for (schema, words) in [
        (Schema::avro(doubling), "number of fields"),
        (Schema::avro(order(&[("own", r#""Order""#)])), "always contains itself"),
        (Schema::avro("[".repeat(100_000)), "recursion"),
        (Schema::avro(" ".repeat(5 << 20)), "length"),
        (chain, "depth of its references"),
        (Schema::avro(order(&[(&"a".repeat(513), r#""int""#)])), "length of a name"),
    ] {
        assert_refused(Avro::<Value>::new(&rig.registry, schema).await, InvalidSchema, words);
    }
    let option = format!(
        "import 'google/protobuf/descriptor.proto'; message A {{ optional A a = 1; }}
        extend google.protobuf.FileOptions {{ optional A a = 5000; }} option (a) = {{ {} {} }};",
        "a {".repeat(50_000),
        "}".repeat(50_000)
    );
    for (text, words) in [
        ("message A {".repeat(50_000), "recursion"),
        (option, "brackets"),
        ("message A { repeated E e = 1; message E { option map_entry = true; } }".into(), "map"),
    ] {
        assert_refused(Protobuf::<()>::new(&rig.registry, text, "A").await, InvalidSchema, words);
    }
}
