//! Avro: evolution, references and logical types.

use std::collections::BTreeMap;

use ottla_schema::ErrorKind::{Incompatible, InvalidData, InvalidSchema};
use ottla_schema::{Avro, Dynamic, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Rig, assert_not_sent, assert_refused, order, read};

async fn avro<T>(rig: &Rig, schema: &str) -> Avro<T> {
    Avro::new(&rig.registry, schema).await.unwrap().auto_register(true)
}

/// What a reader of `reader` makes of bytes that were written with `writer`.
async fn resolve(
    rig: &Rig,
    writer: &str,
    bytes: &[u8],
    reader: &str,
) -> ottla_schema::Result<Value> {
    read(avro(rig, reader).await, &rig.framed(Schema::avro(writer), bytes).await).await
}

#[tokio::test(start_paused = true)]
async fn fields_are_matched_by_name_and_alias_and_filled_from_defaults() {
    let rig = Rig::start().await;
    let old = order(&[
        ("gone", r#"{"type":"map","values":["null","double"]}"#),
        ("b", r#""string""#),
        ("a", r#""int""#),
    ]);
    let new = order(&[
        ("added", r#"{"type":"array","items":"int"},"default":[7]"#),
        ("renamed", r#""long","aliases":["a"]"#),
        ("b", r#"["null","string"]"#),
        ("last", r#"["null","string"],"default":null"#),
    ]);
    // The map's block has a negative count, and so its length.
    let read = resolve(&rig, &old, b"\x01\x06\x02k\x00\x00\x02x\x54", &new).await;
    assert_eq!(read.unwrap(), json!({"added": [7], "renamed": 42, "b": "x", "last": null}));
}

#[tokio::test(start_paused = true)]
async fn types_are_promoted_and_branches_and_symbols_found_anew() {
    let rig = Rig::start().await;
    let colour = |rest| format!(r#"{{"type":"enum","name":"Colour","symbols":{rest}}}"#);
    for (writer, bytes, reader, expected) in [
        (r#""int""#, &b"\x06"[..], r#""double""#, json!(3.0)),
        (r#""long""#, b"\x06", r#""float""#, json!(3.0)),
        (r#""float""#, &1.5_f32.to_le_bytes(), r#""double""#, json!(1.5)),
        (r#"["bytes"]"#, b"\x00\x02x", r#""string""#, json!("x")),
        (r#"["null","int"]"#, b"\x02\x06", r#"["int","null"]"#, json!(3)),
        (r#"["null","int"]"#, b"\x02\x06", r#""long""#, json!(3)),
        (r#""int""#, b"\x06", r#"["float","int"]"#, json!(3)),
        (&colour(r#"["RED","BLUE"]"#), b"\x02", &colour(r#"["BLUE","RED"]"#), json!("BLUE")),
        (
            &colour(r#"["RED","TEAL"]"#),
            b"\x02",
            &colour(r#"["RED","OTHER"],"default":"OTHER""#),
            json!("OTHER"),
        ),
    ] {
        assert_eq!(
            resolve(&rig, writer, bytes, reader).await.unwrap(),
            expected,
            "{writer} as {reader}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_reader_cannot_read_is_incompatible_and_never_guessed() {
    let rig = Rig::start().await;
    let time = |unit| format!(r#"{{"type":"long","logicalType":"timestamp-{unit}"}}"#);
    let colour = |symbols| format!(r#"{{"type":"enum","name":"Colour","symbols":{symbols}}}"#);
    let (one, other) = (order(&[("a", r#""int""#)]), order(&[("b", r#""int""#)]));
    for (writer, reader, words) in [
        (r#""long""#, r#""int""#, "long cannot be read as int"),
        (r#"["int","null"]"#, r#""int""#, "null cannot be read as int"),
        (&one, &other, "the field b has no default"),
        (&one.replace("Order", "Refund"), &one, "shop.Refund cannot be read as shop.Order"),
        (&colour(r#"["RED","TEAL"]"#), &colour(r#"["RED"]"#), "no symbol TEAL"),
        (&time("millis"), &time("micros"), "logical type"),
    ] {
        assert_refused(resolve(&rig, writer, b"\x02", reader).await, Incompatible, words);
    }
    let of_json = rig.framed(Schema::json("{}"), b"1").await;
    assert_refused(
        read(avro::<Value>(&rig, &one).await, &of_json).await,
        Incompatible,
        "Json, not Avro",
    );
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Everything {
    price: String,
    #[serde(with = "serde_bytes")]
    blob: Vec<u8>,
    day: i32,
    at: i64,
    term: (u32, u32, u32),
    either: Either,
    tags: BTreeMap<String, Option<f64>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Either {
    Long(i64),
    String(String),
}

#[tokio::test(start_paused = true)]
async fn logical_types_go_between_a_struct_and_plain_json() {
    let rig = Rig::start().await;
    let schema = order(&[
        ("price", r#"{"type":"bytes","logicalType":"decimal","precision":38,"scale":2}"#),
        ("blob", r#""bytes""#),
        ("day", r#"{"type":"int","logicalType":"date"}"#),
        ("at", r#"{"type":"long","logicalType":"timestamp-micros"}"#),
        ("term", r#"{"type":"fixed","name":"Term","size":12,"logicalType":"duration"}"#),
        ("either", r#"["long","string"]"#),
        ("tags", r#"{"type":"map","values":["null","double"]}"#),
    ]);
    let value = Everything {
        price: "-123456789012345678901234567890123456.78".into(),
        blob: vec![0xff, 0],
        day: -1,
        at: 1_700_000_000_000_001,
        term: (1, 2, 3),
        either: Either::String("x".into()),
        tags: [("a".into(), None), ("b".into(), Some(f64::INFINITY))].into(),
    };
    let format = avro(&rig, &schema).await;
    let record = rig.write(format.clone(), &value).await.unwrap();
    assert_eq!(read(format.clone(), &record).await.unwrap(), value);
    assert_eq!(read(Avro::<Everything>::latest(&rig.registry), &record).await.unwrap(), value);

    let json = rig.as_json(&record).await.unwrap();
    let expected = r#"{"price":"-123456789012345678901234567890123456.78","blob":"/wA=","day":"1969-12-31",
        "at":"2023-11-14T22:13:20.000001Z","term":{"months":1,"days":2,"milliseconds":3},"either":"x",
        "tags":{"a":null,"b":"Infinity"}}"#;
    assert_eq!(json, String::from_iter(expected.split_whitespace()));
    let again = rig.write(Dynamic::new(&rig.registry), &json.parse::<Value>().unwrap()).await;
    assert_eq!(again.unwrap().value(), record.value());

    let finer = Everything { price: "0.005".into(), ..value };
    assert_not_sent(
        rig.write(format, &finer).await,
        InvalidData,
        "more than 2 digits after its point",
    );
}

#[tokio::test(start_paused = true)]
async fn a_decimal_keeps_its_value_when_its_scale_changes_and_has_a_default() {
    let rig = Rig::start().await;
    let decimal = |scale| {
        format!(r#"{{"type":"bytes","logicalType":"decimal","precision":9,"scale":{scale}}}"#)
    };
    let with_default = format!(r#"{},"default":"\u00ff""#, decimal(1));
    let (old, new) =
        (order(&[("a", &decimal(2))]), order(&[("a", &decimal(4)), ("b", &with_default)]));
    assert_eq!(
        resolve(&rig, &old, b"\x04\x00\xc8", &new).await.unwrap(),
        json!({"a": "2.00", "b": "-0.1"})
    );
}

#[tokio::test(start_paused = true)]
async fn json_takes_defaults_and_avros_own_unions_and_a_slip_names_its_field() {
    let rig = Rig::start().await;
    let schema =
        order(&[("n", r#"["null","float","long"]"#), ("note", r#""string","default":"none""#)]);
    rig.registry.register("t-value", &Schema::avro(schema)).await.unwrap();
    let any = Dynamic::<Value>::new(&rig.registry);
    for (value, bytes) in
        [(json!({"n": 1}), &b"\x04\x02"[..]), (json!({"n": {"float": 0}}), b"\x02\0\0\0\0")]
    {
        let record = rig.write(any.clone(), &value).await.unwrap();
        assert_eq!(record.value().unwrap()[5..], [bytes, b"\x08none"].concat());
    }
    for (value, words) in [
        (json!({"n": "secret"}), "n: this string is no null or float or long"),
        (json!({"n": 1, "nte": ""}), "no field \"nte\""),
        (json!({}), "the field n is missing"),
    ] {
        assert_not_sent(rig.write(any.clone(), &value).await, InvalidData, words);
    }
}

#[tokio::test(start_paused = true)]
async fn references_and_imports_are_followed_also_when_two_share_a_third() {
    let rig = Rig::start().await;
    let money = Schema::avro(
        r#"{"type":"record","name":"shop.Money","fields":[{"name":"cents","type":"long"}]}"#,
    );
    rig.registry.register("money", &money).await.unwrap();
    let line = Schema::avro(order(&[("price", r#""Money""#)]).replace("Order", "Line")).reference(
        "shop.Money",
        "money",
        1,
    );
    let text = order(&[("line", r#""Line""#), ("total", r#""shop.Money""#)]);
    assert_refused(
        Avro::<Value>::new(&rig.registry, &text).await,
        InvalidSchema,
        "\"Line\" is not defined",
    );

    let schema = Schema::avro(text).reference("shop.Money", "money", 1).import("shop.Line", line);
    let format = Avro::<Value>::new(&rig.registry, schema).await.unwrap().auto_register(true);
    let value = json!({"line": {"price": {"cents": 1}}, "total": {"cents": 2}});
    let record = rig.write(format, &value).await.unwrap();
    assert_eq!(read(Avro::<Value>::latest(&rig.registry), &record).await.unwrap(), value);
    assert_eq!(rig.registry.subjects().await.unwrap(), ["money", "shop.Line", "t-value"]);
}

#[tokio::test(start_paused = true)]
async fn the_latest_version_gets_its_defaults_and_may_drop_no_field() {
    let rig = Rig::start().await;
    let latest = order(&[("b", r#""int","default":5"#), ("a", r#""long""#)]);
    rig.registry.register("t-value", &Schema::avro(latest)).await.unwrap();
    let write = async |fields: &[_], value: Value| {
        let format =
            avro::<Value>(&rig, &order(fields)).await.auto_register(false).use_latest_version(true);
        rig.write(format, &value).await
    };
    let record = write(&[("a", r#""int""#)], json!({"a": 1})).await.unwrap();
    assert_eq!(rig.as_json(&record).await.unwrap(), r#"{"b":5,"a":1}"#);
    let more = write(&[("a", r#""int""#), ("c", r#""int""#)], json!({"a": 1, "c": 2})).await;
    assert_not_sent(more, Incompatible, "the field c, which would be lost");
}

#[tokio::test(start_paused = true)]
async fn a_schema_as_editors_save_it_is_the_same_and_a_bad_one_fails_at_once() {
    let rig = Rig::start().await;
    let clean = order(&[("a", r#""int""#)]).replace(',', ",\n");
    rig.registry.register("t-value", &Schema::avro(&clean)).await.unwrap();
    let saved = format!(
        "\u{feff}/* A \"licence */ // at https://shop.example\r\n{}",
        clean.replace('\n', "\r\n")
    );
    rig.write(Avro::<Value>::new(&rig.registry, saved).await.unwrap(), &json!({"a": 1}))
        .await
        .unwrap();
    for (text, words) in [
        ("order.avsc".to_owned(), "not JSON"),
        (order(&[("a", r#""int","default":"1""#)]), "the default of a"),
        (order(&[("a", r#""int""#), ("a", r#""long""#)]), "\"a\" is there twice"),
    ] {
        assert_refused(Avro::<Value>::new(&rig.registry, text).await, InvalidSchema, words);
    }
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_is_only_bytes_has_no_length_as_in_confluents_serializers() {
    let rig = Rig::start().await;
    let (format, value) = (avro(&rig, r#""bytes""#).await, serde_bytes::ByteBuf::from([2; 200]));
    let record = rig.write(format.clone(), &value).await.unwrap();
    assert_eq!(record.value().unwrap()[5..], value[..]);
    assert_eq!(read(format, &record).await.unwrap(), value);
    let json: Value = rig.as_json(&record).await.unwrap().parse().unwrap();
    assert_eq!(
        rig.write(Dynamic::new(&rig.registry), &json).await.unwrap().value(),
        record.value()
    );
}

#[tokio::test(start_paused = true)]
async fn a_unions_branch_is_the_one_that_was_meant_or_the_send_fails() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Cell {
        Null,
        String(String),
    }
    let rig = Rig::start().await;
    let format = avro(&rig, r#"{"type":"array","items":["string","null","long"]}"#).await;
    let cells = vec![Cell::Null, Cell::String("Null".into())];
    let record = rig.write(format.clone(), &cells).await.unwrap();
    assert_eq!(rig.as_json(&record).await.unwrap(), r#"[null,"Null"]"#);
    assert_eq!(read(format, &record).await.unwrap(), cells);

    let either = r#"["string",{"type":"bytes","logicalType":"decimal","precision":4}]"#;
    let format = avro(&rig, either).await.subject(ottla_schema::Subject::Named("either".into()));
    assert_not_sent(
        rig.write(format, &Cell::String("007".into())).await,
        ottla_schema::ErrorKind::Config,
        "only Dynamic",
    );
}

#[tokio::test(start_paused = true)]
async fn the_types_that_people_write_are_read_back_and_a_misfit_names_its_field() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Id(i64);
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    enum Event {
        Created { n: i32 },
        Deleted { n: i32 },
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Plain {
        id: Id,
        pair: [i32; 2],
        blob: Option<Vec<u8>>,
        hash: [u8; 2],
        event: Event,
    }
    let rig = Rig::start().await;
    let event = |name| order(&[("n", r#""int""#)]).replace("Order", name);
    let schema = order(&[
        ("id", r#""long""#),
        ("pair", r#"{"type":"array","items":"int"}"#),
        ("blob", r#"["null","bytes"]"#),
        ("hash", r#"{"type":"fixed","name":"Hash","size":2}"#),
        ("event", &format!("[{},{}]", event("Created"), event("Deleted"))),
    ]);
    let value = Plain {
        id: Id(1),
        pair: [2, 3],
        blob: Some(vec![255]),
        hash: [4, 5],
        event: Event::Deleted { n: 6 },
    };
    let record = rig.write(avro(&rig, &schema).await, &value).await.unwrap();
    assert_eq!(read(avro::<Plain>(&rig, &schema).await, &record).await.unwrap(), value);

    let mut json: Value = rig.as_json(&record).await.unwrap().parse().unwrap();
    assert_eq!(json["event"], json!({"shop.Deleted": {"n": 6}}));
    assert_eq!(
        rig.write(Dynamic::new(&rig.registry), &json).await.unwrap().value(),
        record.value()
    );
    json["event"] = json!({"n": 6});
    assert_not_sent(
        rig.write(Dynamic::new(&rig.registry), &json).await,
        InvalidData,
        "fits both shop.Created and shop.Deleted",
    );

    #[derive(Serialize, Deserialize)]
    struct Misfit {
        id: String,
    }
    assert_refused(
        read(avro::<Misfit>(&rig, &schema).await, &record).await,
        InvalidData,
        "id: invalid type",
    );
    assert_not_sent(
        rig.write(avro(&rig, &schema).await, &Misfit { id: "1".into() }).await,
        InvalidData,
        "id: ",
    );
}

#[tokio::test(start_paused = true)]
async fn json_keeps_the_branch_of_what_looks_like_a_string() {
    let rig = Rig::start().await;
    let schema = Schema::avro(r#"{"type":"array","items":["bytes","double","string"]}"#);
    rig.registry.register("t-value", &schema).await.unwrap();
    let value = json!([{"bytes": "/wA="}, "/wA=", {"double": "NaN"}, "NaN", 1.5]);
    let record = rig.write(Dynamic::new(&rig.registry), &value).await.unwrap();
    assert_eq!(read(Dynamic::<Value>::new(&rig.registry), &record).await.unwrap(), value);
}
