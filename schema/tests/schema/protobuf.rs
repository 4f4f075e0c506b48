//! Protobuf: message indexes, imports and versions.

use ottla_schema::ErrorKind::{Config, Incompatible, InvalidData, InvalidSchema, NotFramed};
use ottla_schema::{Dynamic, Protobuf, Schema};
use serde_json::{Value, json};

use crate::{Rig, assert_not_sent, assert_refused, read};

const SHOP: &str = r#"syntax = "proto3"; package shop;
    message Order { string id = 1; }
    message Box { message Label { string id = 1; } }
    message Shelf { map<string, int32> stock = 1; message Tag { string id = 1; } message Pin { string id = 1; } }"#;

#[derive(PartialEq, prost::Message)]
struct WithId {
    #[prost(string, tag = "1")]
    id: String,
}

fn x() -> WithId {
    WithId { id: "x".into() }
}

async fn message(rig: &Rig, name: &str) -> Protobuf<WithId> {
    Protobuf::new(&rig.registry, SHOP, name).await.unwrap().auto_register(true)
}

#[tokio::test(start_paused = true)]
async fn indexes_are_those_of_confluents_serializer_in_both_framings() {
    let rig = Rig::start().await;
    for (name, indexes) in [
        ("shop.Order", &b"\x00"[..]),
        ("shop.Box.Label", b"\x04\x02\x00"),
        ("shop.Shelf.Tag", b"\x04\x04\x02"),
    ] {
        let format = message(&rig, name).await;
        let prefixed = rig.write(format.clone(), &x()).await.unwrap();
        assert_eq!(prefixed.value().unwrap(), [b"\0\0\0\0\x01", indexes, b"\x0a\x01x"].concat());
        let bare = rig.write(format.clone().id_in_header(true), &x()).await.unwrap();
        assert_eq!(
            (bare.value().unwrap(), &bare.header("__value_schema_id").unwrap()[17..]),
            (&b"\x0a\x01x"[..], indexes)
        );
        for record in [prefixed, bare] {
            assert_eq!(read(format.clone(), &record).await.unwrap(), x());
            assert_eq!(
                read(Protobuf::<WithId>::latest(&rig.registry, name), &record).await.unwrap(),
                x()
            );
            assert_eq!(rig.as_json(&record).await.unwrap(), r#"{"id":"x"}"#);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn other_spellings_of_the_indexes_are_read_and_another_message_is_refused() {
    let rig = Rig::start().await;
    let read_as = async |name, bytes: &[u8]| {
        read(message(&rig, name).await, &rig.framed(Schema::protobuf(SHOP), bytes).await).await
    };
    assert_eq!(read_as("shop.Order", b"\x02\x00\x0a\x01x").await.unwrap(), x());
    // In a text, a map has no nested message.
    assert_eq!(read_as("shop.Shelf.Pin", b"\x04\x04\x02\x0a\x01x").await.unwrap(), x());
    assert_eq!(read_as("shop.Shelf.Pin", b"\x04\x04\x04\x0a\x01x").await.unwrap(), x());
    assert_eq!(read_as("shop.Shelf.Tag", b"\x04\x04\x00\x0a\x01x").await.unwrap(), x());
    assert_refused(
        read_as("shop.Order", b"\x04\x02\x00\x0a\x01x").await,
        Incompatible,
        "a shop.Box.Label, not a shop.Order",
    );
    assert_refused(read_as("shop.Order", b"\x02\x10").await, InvalidData, "no message at [8]");
    assert_refused(read_as("shop.Order", b"\xfe\xff\xff\x0f").await, NotFramed, "no indexes");
    assert_refused(read_as("shop.Order", b"\x00\x0a\x05x").await, InvalidData, "schema 1");
}

#[tokio::test(start_paused = true)]
async fn a_version_may_move_the_message_and_add_fields_but_not_change_their_meaning() {
    let rig = Rig::start().await;
    let version = |fields| {
        Schema::protobuf(format!(
            "syntax = 'proto3'; package shop; message New {{}} message Order {{ {fields} }}"
        ))
    };
    let more =
        rig.framed(version("string id = 1; int32 n = 2;"), b"\x02\x02\x0a\x01x\x10\x07").await;
    assert_eq!(read(message(&rig, "shop.Order").await, &more).await.unwrap(), x());
    let changed = rig.framed(version("New id = 1;"), b"\x02\x02\x0a\x00").await;
    assert_refused(
        read(message(&rig, "shop.Order").await, &changed).await,
        Incompatible,
        "shop.Order.id is",
    );
}

#[tokio::test(start_paused = true)]
async fn imports_are_registered_by_their_paths_and_well_known_ones_are_not() {
    let rig = Rig::start().await;
    let text = r#"syntax = "proto3"; package shop; import "shop/money.proto"; import "google/protobuf/timestamp.proto";
        message Order { string id = 1; Money unit_price = 2; google.protobuf.Timestamp at = 3; repeated int32 sizes = 4; }"#;
    assert_refused(
        Protobuf::<WithId>::new(&rig.registry, text, "shop.Order").await,
        InvalidSchema,
        "imports \"shop/money.proto\"",
    );
    let money =
        Schema::protobuf("syntax = 'proto3'; package shop; message Money { int64 cents = 1; }");
    let schema = Schema::protobuf(text).import("shop/money.proto", money);
    assert_refused(
        Protobuf::<WithId>::new(&rig.registry, &schema, "Order").await,
        Config,
        "no message Order, but shop.Order",
    );
    let format = Protobuf::new(&rig.registry, schema, "shop.Order").await.unwrap();
    rig.write(format.auto_register(true), &x()).await.unwrap();
    assert_eq!(rig.registry.subjects().await.unwrap(), ["shop/money.proto", "t-value"]);

    let any = Dynamic::<Value>::new(&rig.registry);
    let record = rig
        .write(any.clone(), &json!({"unit_price": {"cents": 5}, "at": "2026-01-31T10:00:00+01:00"}))
        .await;
    let expected = r#"{"id":"","unit_price":{"cents":"5"},"at":"2026-01-31T09:00:00Z","sizes":[]}"#;
    assert_eq!(rig.as_json(&record.unwrap()).await.unwrap(), expected);
    assert_not_sent(rig.write(any, &json!({"prize": 1})).await, InvalidData, "prize");
}

#[tokio::test(start_paused = true)]
async fn confluents_own_imports_need_no_reference() {
    let rig = Rig::start().await;
    let text = r#"syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "google/type/date.proto";
        message Row {
            confluent.type.Decimal price = 1 [(confluent.field_meta) = { params: [{ key: "scale", value: "2" }] }];
            google.type.Date day = 2;
        }"#;
    Protobuf::<()>::new(&rig.registry, text, "Row").await.map(drop).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_schema_that_was_registered_as_text_is_found_without_registering() {
    let rig = Rig::start().await;
    rig.registry.register("t-value", &Schema::protobuf(SHOP)).await.unwrap();
    rig.write(message(&rig, "shop.Order").await.auto_register(false), &x()).await.unwrap();
    let pin = rig.write(message(&rig, "shop.Shelf.Pin").await, &x()).await.unwrap();
    assert_eq!(pin.value().unwrap()[5..8], *b"\x04\x04\x02");
    let label = Dynamic::<Value>::new(&rig.registry).record_name("shop.Box.Label");
    assert_eq!(
        rig.write(label, &json!({"id": "x"})).await.unwrap().value().unwrap()[5..],
        *b"\x04\x02\x00\x0a\x01x"
    );
    assert_refused(
        Protobuf::<WithId>::new(&rig.registry, "syntax = 'proto3';\nmessage {", "A").await,
        InvalidSchema,
        "line 2",
    );
}
