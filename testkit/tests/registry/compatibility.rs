//! The rules of each format, at the level `BACKWARD`.

use serde_json::{Value, json};

use crate::http::{Http, avro, json_schema, proto3, protobuf, record, referring};

const FINE: &str = "";

/// Each row has an old schema, a new one, and the reason to refuse that.
async fn judge(rows: impl IntoIterator<Item = (Value, Value, &'static str)>) {
    for (old, new, reason) in rows {
        let (_registry, mut http) = Http::in_memory().await;
        http.register("a", &old).await.ok();
        let answer = http.register("a", &new).await;
        let as_expected = match reason {
            FINE => answer.status == 200,
            _ => answer.status == 409 && answer.message().contains(reason),
        };
        assert!(as_expected, "from {old} to {new}: {answer:?}");
    }
}

#[tokio::test]
async fn avro_follows_schema_resolution() {
    let suit = |symbols: &[&str]| json!({"type": "enum", "name": "Suit", "symbols": symbols});
    let fixed = |size: u8| json!({"type": "fixed", "name": "Hash", "size": size});
    let list = |value: &str| {
        json!({"type": "record", "name": "List", "fields": [
            {"name": "next", "type": ["null", "List"]}, {"name": "value", "type": value}]})
    };
    let named = json!({"type": "record", "name": "A", "fields": [{"name": "a", "type": "int"}]});
    let renamed = json!({"type": "record", "name": "B", "aliases": ["A"], "fields": [
        {"name": "b", "aliases": ["a"], "type": "int"}]});
    let with_default = json!({"type": "enum", "name": "Suit", "symbols": ["A"], "default": "A"});
    let rows = [
        (json!("int"), json!("double"), FINE),
        (json!("long"), json!("int"), "TYPE_MISMATCH"),
        (json!("long"), json!({"type": "long", "logicalType": "timestamp-millis"}), FINE),
        (json!("int"), json!(["null", "long"]), FINE),
        (json!(["null", "int"]), json!(["int", "string"]), "MISSING_UNION_BRANCH"),
        (suit(&["A"]), suit(&["A", "B"]), FINE),
        (suit(&["A", "B"]), suit(&["A"]), "MISSING_ENUM_SYMBOLS"),
        (suit(&["A", "B"]), with_default, FINE),
        (fixed(4), fixed(8), "TYPE_MISMATCH"),
        (list("int"), list("long"), FINE),
        (list("long"), list("int"), "TYPE_MISMATCH at '/value/'"),
        (named.clone(), renamed.clone(), FINE),
        (renamed, named, "NAME_MISMATCH"),
    ];
    judge(rows.map(|(old, new, reason)| (avro(old), avro(new), reason))).await;
}

#[tokio::test]
async fn an_avro_record_is_compared_through_its_reference() {
    let (_registry, mut http) = Http::in_memory().await;
    let inner =
        |kind| json!({"type": "record", "name": "In", "fields": [{"name": "a", "type": kind}]});
    let outer = |inner: Value| record("Out", json!([{"name": "in", "type": inner}]));
    http.register("long", &avro(inner("long"))).await.ok();
    http.register("text", &avro(inner("string"))).await.ok();
    http.register("a", &outer(inner("int"))).await.ok();
    http.register("a", &referring(outer(json!("In")), "In", "long")).await.ok();
    assert_eq!(http.register("a", &referring(outer(json!("In")), "In", "text")).await.status, 409);
}

#[tokio::test]
async fn protobuf_keeps_what_is_on_the_wire_readable() {
    let message = |fields: &str| proto3(&format!("message M {{ {fields} }} message N {{}}"));
    let rows = [
        ("int32 a = 1; bool b = 2;", "int64 renamed = 1; string c = 3;", FINE),
        ("int32 a = 1;", "sint32 a = 1;", "FIELD_KIND_CHANGED at 'M.a'"),
        ("M a = 1;", "N a = 1;", "FIELD_NAMED_TYPE_CHANGED"),
        ("string a = 1;", "repeated bytes a = 1;", FINE),
        ("repeated int32 a = 1;", "int32 a = 1;", "FIELD_NUMERIC_LABEL_CHANGED"),
        ("optional int32 a = 1; map<string, bool> b = 2;", "", FINE),
        ("map<string, bool> a = 1;", "map<string, float> a = 1;", "FIELD_KIND_CHANGED"),
        ("message Inner {}", "", "MESSAGE_REMOVED at 'M.Inner'"),
        ("bool a = 1;", "oneof o { bool a = 1; bool b = 2; }", FINE),
        ("bool a = 1; bool b = 2;", "oneof o { bool a = 1; bool b = 2; }", "MOVED_TO_ONEOF"),
        ("oneof o { bool a = 1; bool b = 2; }", "oneof o { bool a = 1; }", "ONEOF_FIELD_REMOVED"),
    ];
    judge(rows.map(|(old, new, reason)| (message(old), message(new), reason))).await;

    let required = protobuf("message M { required bool a = 1; }");
    judge([
        (proto3("package a;"), proto3("package b;"), "PACKAGE_CHANGED"),
        (protobuf("message M {}"), required.clone(), "REQUIRED_FIELD_ADDED"),
        (required, protobuf("message M {}"), "REQUIRED_FIELD_REMOVED"),
        (avro(json!("int")), protobuf("message M {}"), "the schema types differ"),
    ])
    .await;
}

#[tokio::test]
async fn json_schema_may_only_widen() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
    let one = json!({"properties": {"a": text}});
    let tree = |leaf: &Value| json!({"properties": {"leaf": leaf, "next": {"$ref": "#"}}});
    let rows = [
        (json!({"type": "integer"}), json!({"type": ["number", "null"]}), FINE),
        (number.clone(), json!({"type": "integer"}), "TYPE_NARROWED"),
        (json!({"const": 1}), json!({"enum": [1, 2]}), FINE),
        (json!({"enum": [1, 2]}), json!({"enum": [1]}), "ENUM_ARRAY_NARROWED"),
        (json!({"minimum": 2, "maximum": 3}), json!({"minimum": 1, "maximum": 4}), FINE),
        (json!({}), json!({"maxLength": 3}), "BOUND_NARROWED"),
        (json!({"pattern": "a"}), json!({"pattern": "b"}), "KEYWORD_CHANGED"),
        (json!({"items": text}), json!({"items": number}), "TYPE_NARROWED at '#/items/type'"),
        (one.clone(), json!({}), FINE),
        (json!({}), one.clone(), "PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL"),
        (json!({"additionalProperties": false}), one.clone(), FINE),
        (one.clone(), json!({"additionalProperties": false}), "REMOVED_FROM_CLOSED"),
        (one, json!({"required": ["a"]}), "REQUIRED_ATTRIBUTE_ADDED"),
        (text.clone(), json!({"oneOf": [text, number]}), FINE),
        (json!({"oneOf": [text, number]}), json!({"oneOf": [text]}), "SUM_TYPE_NARROWED"),
        (json!({"anyOf": [text, number]}), text.clone(), "TYPE_NARROWED"),
        (tree(&json!({"type": "integer"})), tree(&number), FINE),
        (tree(&text), tree(&number), "TYPE_NARROWED at '#/properties/leaf/type'"),
    ];
    judge(rows.map(|(old, new, reason)| (json_schema(old), json_schema(new), reason))).await;
}

#[tokio::test]
async fn a_long_chain_of_names_is_refused_instead_of_followed() {
    // Each link is defined in a field that the other schema lacks, so only `last` is followed.
    let avro_chain = |prefix: &str| {
        let link = |n: usize| {
            let next = if n == 0 { "null".into() } else { format!("Link{}", n - 1) };
            let link = json!({"type": "record", "name": format!("Link{n}"), "fields": [
                {"name": "next", "type": next}]});
            json!({"name": format!("{prefix}{n}"), "type": ["null", link], "default": null})
        };
        let last = json!({"name": "last", "type": "Link999"});
        record("Chain", (0..1000).map(link).chain([last]).collect())
    };
    let json_chain = |title: &str| {
        let link = |n: usize| {
            let next = format!("#/$defs/{}", (n + 1) % 1000);
            (n.to_string(), json!({"properties": {"next": {"$ref": next}}}))
        };
        let links: Value = (0..1000).map(link).collect();
        json_schema(json!({"title": title, "$ref": "#/$defs/0", "$defs": links}))
    };
    judge([
        (avro_chain("old"), avro_chain("new"), "TOO_DEEP"),
        (json_chain("old"), json_chain("new"), "TOO_COMPLEX"),
    ])
    .await;
}

#[tokio::test]
async fn schemas_that_nest_as_deep_as_is_allowed_are_compared() {
    let nest = |leaf: Value, wrap: fn(Value) -> Value| (0..120).fold(leaf, |inner, _| wrap(inner));
    let arrays =
        |leaf: &str| nest(json!({"type": leaf}), |it| json!({"type": "array", "items": it}));
    let messages =
        |leaf: &str| proto3(&format!("{}{leaf}{}", "message M {".repeat(30), "}".repeat(30)));
    judge([
        (avro(arrays("long")), avro(arrays("int")), "TYPE_MISMATCH"),
        (json_schema(arrays("number")), json_schema(arrays("null")), "TYPE_NARROWED"),
        (messages("bool a = 1;"), messages("float a = 1;"), "FIELD_KIND_CHANGED"),
    ])
    .await;
}
