//! JSON Schema, with and without validation.

use ottla_schema::ErrorKind::{InvalidData, InvalidSchema};
use ottla_schema::{Dynamic, JsonSchema, Schema};
use serde_json::{Value, json};

use crate::{Rig, assert_not_sent, assert_refused, read};

#[tokio::test(start_paused = true)]
async fn validation_follows_references_and_quotes_no_value() {
    let rig = Rig::start().await;
    let schema =
        Schema::json(r#"{"type": "object", "properties": {"pin": {"$ref": "common/pin.json"}}}"#);
    let schema = schema.import("common/pin.json", Schema::json(r#"{"type": "integer"}"#));
    let trusting =
        JsonSchema::<Value>::new(&rig.registry, schema).await.unwrap().auto_register(true);
    let (checking, bad) = (trusting.clone().validate(true), json!({"pin": "secret"}));

    let good = rig.write(checking.clone(), &json!({"pin": 1})).await.unwrap();
    assert_eq!(good.value().unwrap(), b"\0\0\0\0\x02{\"pin\":1}");
    let refusal = "at \"/pin\": value is not of type \"integer\"";
    assert_not_sent(rig.write(checking.clone(), &bad).await, InvalidData, refusal);
    assert_not_sent(rig.write(Dynamic::new(&rig.registry), &bad).await, InvalidData, refusal);

    let record = rig.write(trusting.clone(), &bad).await.unwrap();
    assert_eq!(read(trusting, &record).await.unwrap(), bad);
    assert_refused(read(checking, &record).await, InvalidData, refusal);
}

#[tokio::test(start_paused = true)]
async fn a_ref_is_served_from_the_references_alone() {
    let rig = Rig::start().await;
    let keys = "json.fail.invalid.schema=true".parse().unwrap();
    let registry = crate::builder(&rig.server).properties(&keys).build().await.unwrap();
    let schema = format!(r#"{{"$ref": "file://{}/Cargo.toml"}}"#, env!("CARGO_MANIFEST_DIR"));
    assert_refused(
        JsonSchema::<Value>::new(&registry, schema).await,
        InvalidSchema,
        "not among the schema's references",
    );
}

#[tokio::test(start_paused = true)]
async fn a_value_without_a_type_is_one_line_with_its_numbers_and_order_kept() {
    let rig = Rig::start().await;
    let text = b"{\r\n \"z\": 0.10000000000000000000001,\n \"a b\": \"\\\\\\\" \"\n}";
    let record = rig.framed(Schema::json("{}"), text).await;
    assert_eq!(
        rig.as_json(&record).await.unwrap(),
        r#"{"z":0.10000000000000000000001,"a b":"\\\" "}"#
    );
    assert_refused(
        rig.as_json(&rig.framed(Schema::json("{}"), b"1 2").await).await,
        InvalidData,
        "trailing",
    );
}
