//! `consume` and `produce` through a schema registry.

use ottla_testkit::SchemaFormat::{Avro, Json, Protobuf};
use ottla_testkit::{SchemaRegistry, on_both};
use serde_json::json;

use crate::cluster::Brokers;
use crate::support::{ended, interrupt, until};

const ORDER: &str = r#"{"type":"record","name":"Order","fields":[{"name":"z","type":"long"},{"name":"note","type":["null","string"]}]}"#;
const SHOP: &str =
    "syntax = 'proto3'; message Order { int32 z = 1; } message Note { string text = 1; }";

async fn registry() -> (SchemaRegistry, String) {
    let registry = SchemaRegistry::start().await.unwrap();
    let json = r#"{"required": ["z"]}"#;
    for (subject, format, text) in [
        ("t-value", Avro, ORDER),
        ("t-key", Avro, r#""int""#),
        ("p", Protobuf, SHOP),
        ("j", Json, json),
    ] {
        registry.register(subject, format, text).unwrap();
    }
    let option = format!("--schema-registry {}", registry.url());
    (registry, option)
}

async fn all_three_formats_go_in_and_come_out_as_lines_of_json(brokers: Brokers) {
    let ((cluster, _, ottla), (_registry, r)) = (brokers.start(1).await, registry().await);
    for (options, input) in [
        ("", "\u{feff}{\"note\": \"a\\nb\", \"z\": 1}\r\n"),
        (" --subject p", "{\"z\": 2}"),
        (" --subject p --message Note --id-in-header", "{\"text\": \"é\"}"),
        (" --subject j", "{ \"z\": 3.50 }"),
        (" -K : -Z", "k:"),
    ] {
        ottla.feed(&format!("produce -t t {r}{options}"), input.as_bytes()).await.unwrap();
    }
    cluster.append("t", 0, &["plain"]).await;
    let expected =
        "{\"z\":1,\"note\":\"a\\nb\"}\n{\"z\":2}\n{\"text\":\"é\"}\n{\"z\":3.50}\nNULL\nplain\n";
    ottla.prints(&format!("consume -t t -e -Z {r}"), expected, "").await;
    let by_key = r.replace("--schema-registry ", "-r -X schema.registry.url=");
    ottla.prints(&format!("consume -t t -e -Z {by_key}"), expected, "").await;
    assert_eq!(cluster.records("t", 0).await[0].value().unwrap(), b"\0\0\0\0\x01\x02\x02\x06a\nb");

    for (options, input, cause) in [
        ("", "{\"z\": \"1\", \"note\": null}", "z: this string is no long"),
        ("", "{z: 1}", "line 1: topic \"t\": cannot serialize the value: it is not JSON"),
        (" --subject j", "{}", "\"z\" is a required property"),
        (" --subject none", "{}", "subject \"none\""),
    ] {
        ottla.fails(&format!("produce -t t {r}{options}"), input.as_bytes(), cause).await;
    }
    ottla.fails("consume -t t -e -r", b"", "needs a URL").await;
}

async fn json_lines_hold_decoded_keys_and_values_and_go_back_only_through_a_registry(
    brokers: Brokers,
) {
    let ((cluster, _, ottla), (_registry, r)) = (brokers.start(1).await, registry().await);
    ottla
        .feed(&format!("produce -t t {r} --framed-keys -K ="), br#"7={"z":1,"note":null}"#)
        .await
        .unwrap();
    let lines = ottla.json(&format!("consume -t t -e {r} --framed-keys")).await;
    let shown = ["key", "key_schema", "value", "value_schema"].map(|field| lines[0][field].clone());
    assert_eq!(shown, [json!(7), json!("2"), json!({"z": 1, "note": null}), json!("1")]);

    let line = lines[0].to_string();
    ottla.fails("produce -t t --json", line.as_bytes(), "add --schema-registry").await;
    ottla.feed(&format!("produce -t t --json {r} --framed-keys"), line.as_bytes()).await.unwrap();
    let records = cluster.records("t", 0).await;
    assert_eq!((records[1].key(), records[1].value()), (records[0].key(), records[0].value()));
}

async fn a_group_commits_up_to_a_bad_record_and_nothing_while_the_registry_is_down(
    brokers: Brokers,
) {
    let ((cluster, _, ottla), (registry, r)) = (brokers.start(1).await, registry().await);
    let consume = format!("consume -t t -G g {r}");
    let waiting = ottla.spawn(&consume);
    until("it has connected", async || !registry.requests().is_empty()).await;
    registry.fail_next(usize::MAX, 503);
    cluster.append("t", 0, &["\0\0\0\0\x02\x02", "\0\0\0\0\x63"]).await;
    until("it has tried anew", async || registry.requests().len() > 5).await;
    interrupt(&waiting).await;
    let (succeeded, stderr) = ended(waiting).await;
    assert!(succeeded && stderr.contains("records wait for the schema registry"), "{stderr}");
    assert_eq!(cluster.commits().await.get(&0).unwrap_or(&0), &0);

    registry.fail_next(0, 503);
    ottla.fails(&consume, b"", "offset 1: cannot deserialize the value: schema 99").await;
    assert_eq!(cluster.commits().await[&0], 1);
}

on_both!(
    all_three_formats_go_in_and_come_out_as_lines_of_json,
    json_lines_hold_decoded_keys_and_values_and_go_back_only_through_a_registry,
    a_group_commits_up_to_a_bad_record_and_nothing_while_the_registry_is_down,
);
