//! The parts of Confluent's API that Apicurio lacks, and bad requests.

use base64::prelude::{BASE64_STANDARD, Engine};
use ottla_testkit::{SchemaFormat, SchemaRegistry};
use protox::prost::Message;
use protox::prost_reflect::prost_types::FileDescriptorProto;
use serde_json::json;

use crate::http::{Http, avro, json_schema, proto3, protobuf, record, referring};

#[tokio::test]
async fn a_guid_depends_on_the_schema_alone() {
    let (_first, mut http) = Http::in_memory().await;
    let schema = avro(json!("long"));
    let guid = http.register("a", &schema).await.ok()["guid"].take();
    for path in ["/schemas/ids/1", "/subjects/a/versions/1"] {
        assert_eq!(http.get(path).await.ok()["guid"], guid);
    }
    assert_eq!(http.post("/subjects/a", &schema).await.ok()["guid"], guid);
    let by_guid = format!("/schemas/guids/{}", guid.as_str().unwrap());
    assert_eq!(http.get(&by_guid).await.ok()["schema"], schema["schema"]);

    let (_second, mut http) = Http::in_memory().await;
    assert_eq!(http.get(&by_guid).await.error(), (404, 40403));
    assert_ne!(http.register("b", &avro(json!("int"))).await.ok()["guid"], guid);
    assert_eq!(http.register("c", &schema).await.ok()["guid"], guid);
}

#[test]
fn spelling_makes_no_new_schema_but_the_format_does() {
    let registry = SchemaRegistry::in_memory();
    let register = |subject, format, text| registry.register(subject, format, text).unwrap();
    assert_eq!(register("a", SchemaFormat::Avro, r#"{"type":"string"}"#), 1);
    assert_eq!(register("a", SchemaFormat::Avro, "\u{feff}\"string\"\r\n"), 1);
    assert_eq!(register("b", SchemaFormat::Json, r#"{"type":"string"}"#), 2);
    assert_eq!(register("c", SchemaFormat::Protobuf, "message M {}"), 3);
    assert_eq!(register("c", SchemaFormat::Protobuf, "\u{feff}// M\r\nmessage M {\r\n}\r\n"), 3);
}

#[tokio::test]
async fn protobuf_text_is_served_as_a_descriptor_on_request() {
    let (_registry, mut http) = Http::in_memory().await;
    http.register("money", &proto3("package shop; message Money { int64 cents = 1; }")).await.ok();
    let order = proto3(
        r#"import "shop/money.proto"; import "google/protobuf/timestamp.proto";
        import "google/type/date.proto"; import "confluent/meta.proto";
        message Order {
            shop.Money total = 1 [(confluent.field_meta) = { doc: "With tax" }];
            google.protobuf.Timestamp at = 2;
            google.type.Date due = 3;
        }"#,
    );
    assert_eq!(http.register("order", &order).await.error(), (422, 42201));
    http.register("order", &referring(order, "shop/money.proto", "money")).await.ok();

    let found = http.get("/schemas/ids/2?format=serialized").await.ok();
    let encoded = found["schema"].as_str().unwrap();
    let file = FileDescriptorProto::decode(&*BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    assert_eq!(file.message_type[0].field[0].type_name(), ".shop.Money");

    let descriptor = referring(protobuf(encoded), "shop/money.proto", "money");
    assert_eq!(http.post("/subjects/order", &descriptor).await.ok()["id"], 2);
}

#[tokio::test]
async fn a_reference_must_exist_and_then_cannot_be_deleted() {
    let (_registry, mut http) = Http::in_memory().await;
    let outer = referring(avro(json!(["null", "Inner"])), "Inner", "inner");
    assert_eq!(http.register("outer", &outer).await.error(), (422, 42201));
    http.register("inner", &record("Inner", json!([]))).await.ok();
    http.register("outer", &outer).await.ok();

    assert_eq!(http.get("/subjects/inner/versions/1/referencedby").await.ok(), json!([2]));
    assert_eq!(http.delete("/subjects/inner").await.error(), (422, 42206));
    http.delete("/subjects/outer").await.ok();
    http.delete("/subjects/inner").await.ok();
}

#[tokio::test]
async fn a_permanent_delete_must_follow_a_soft_one() {
    let (_registry, mut http) = Http::in_memory().await;
    http.register("a", &avro(json!("int"))).await.ok();
    http.register("a", &avro(json!("long"))).await.ok();
    assert_eq!(http.delete("/subjects/a/versions/1?permanent=true").await.error(), (404, 40407));
    assert_eq!(http.delete("/subjects/a/versions/1").await.ok(), 1);
    assert_eq!(http.delete("/subjects/a/versions/1").await.error(), (404, 40406));
    assert_eq!(http.get("/subjects/a/versions?deleted=True").await.ok(), json!([1, 2]));
    assert_eq!(http.delete("/subjects/a/versions/1?permanent=true").await.ok(), 1);

    assert_eq!(http.delete("/subjects/a?permanent=true").await.error(), (404, 40405));
    assert_eq!(http.delete("/subjects/a").await.ok(), json!([2]));
    assert_eq!(http.delete("/subjects/a").await.error(), (404, 40404));
    assert_eq!(http.get("/subjects").await.ok(), json!([]));

    let again = http.register("a", &avro(json!("long"))).await.ok();
    assert_eq!((&again["id"], &again["version"]), (&json!(2), &json!(3)));
}

#[tokio::test]
async fn a_subject_has_the_global_level_until_it_gets_its_own() {
    let (_registry, mut http) = Http::in_memory().await;
    http.set_level("/config", "NONE").await.ok();
    http.register("a", &avro(json!("long"))).await.ok();
    http.register("a", &avro(json!("string"))).await.ok();
    assert_eq!(http.get("/config/a").await.error(), (404, 40408));
    assert_eq!(http.get("/config/a?defaultToGlobal=true").await.ok()["compatibilityLevel"], "NONE");

    assert_eq!(http.set_level("/config/a", "SIDEWAYS").await.error(), (422, 42203));
    http.set_level("/config/a", "FULL").await.ok();
    assert_eq!(http.register("a", &avro(json!("int"))).await.status, 409);
    http.delete("/config/a").await.ok();
    http.register("a", &avro(json!("int"))).await.ok();
}

#[tokio::test]
async fn a_verbose_check_names_the_field() {
    let (_registry, mut http) = Http::in_memory().await;
    let new = record("R", json!([{"name": "total", "type": "long"}]));
    let path = "/compatibility/subjects/a/versions?verbose=true";
    assert_eq!(http.post(path, &new).await.ok(), json!({"is_compatible": true, "messages": []}));

    http.register("a", &record("R", json!([]))).await.ok();
    let message = "BACKWARD with version 1: the new schema cannot read the old: \
        READER_FIELD_MISSING_DEFAULT_VALUE at '/total/': the writer lacks the field";
    let refused = json!({"is_compatible": false, "messages": [message]});
    assert_eq!(http.post(path, &new).await.ok(), refused);
}

#[tokio::test]
async fn a_bad_request_is_refused_with_its_cause() {
    let (_registry, mut http) = Http::in_memory().await;
    for (schema, cause) in [
        (json!([]), "`schema` must be a string"),
        (json!({"schema": "{}", "schemaType": "XML"}), "XML"),
        (json!({"schema": "{}", "references": [{}]}), "needs a name"),
        (json!({"schema": "[".repeat(100_000)}), "recursion limit"),
        (protobuf(""), "empty"),
        (protobuf("AAAA"), "decode"),
        (proto3("message M { Missing a = 1; }"), "Missing"),
        (proto3(&"message M {".repeat(100_000)), "deeper"),
        (json_schema(json!({"properties": {"a": {"type": "text"}}})), "text"),
        (json_schema(json!({"$ref": "#/$defs/missing"})), "missing"),
    ] {
        let answer = http.register("a", &schema).await;
        assert_eq!(answer.error(), (422, 42201));
        assert!(answer.message().contains(cause), "{answer:?}");
    }
    assert_eq!(http.send("POST", "/subjects/a/versions", "{").await.unwrap().status, 400);
    assert_eq!(http.get("/subjects/a/versions/0").await.error(), (422, 42202));
    assert_eq!(http.get("/schemas/ids/0").await.error(), (404, 40403));
    assert_eq!(http.register("a%0A", &avro(json!("int"))).await.error(), (422, 42208));
    http.content_type = "text/plain";
    assert_eq!(http.register("a", &avro(json!("int"))).await.status, 415);
}
