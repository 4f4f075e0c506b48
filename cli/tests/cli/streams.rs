//! The console and the monitor, on a real Kafka Streams application.

use std::process::Stdio;

use ottla_testkit::Kafka;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;
use tokio::time::timeout;

use crate::kafka::connect;
use crate::rig::maven;
use crate::share_groups::{cells, table};
use crate::support::{Ottla, PATIENCE, until};

const VERSION: &str = "4.4.0";
const REPARTITION: &str = "app-values-repartition";

#[tokio::test]
async fn a_streams_group_is_described_measured_reset_and_deleted_on_kafka() {
    let kafka = (Kafka::builder().version(VERSION))
        .config("group.streams.min.heartbeat.interval.ms", 500)
        .config("group.streams.heartbeat.interval.ms", 500);
    let artifact = format!("org.apache.kafka:kafka-streams:{VERSION}");
    let (kafka, class_path) = tokio::join!(kafka.start(), maven::class_path(&artifact));
    let (kafka, state) = (kafka.unwrap(), TempDir::new().unwrap());
    let (_client, ottla) = connect(&kafka).await;
    ottla.text("topics create a --partitions 2").await;
    ottla.text("topics create b --partitions 1").await;
    let mut app = Command::new("java");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/Counting.java");
    app.args(["-cp", &class_path, source, &kafka.bootstrap_servers()]).arg(state.path());
    let app = app.stdin(Stdio::piped()).kill_on_drop(true).spawn();
    let mut app = app.unwrap();
    let state = async || {
        let printed = ottla.feed("groups describe app --json", b"").await.unwrap_or_default();
        serde_json::from_slice::<Value>(&printed).unwrap_or_default()["state"].clone()
    };
    until("it has started", async || state().await == "Stable").await;
    for place in ["a -p 0", "a -p 1", "b -p 0"] {
        ottla.feed(&format!("produce -t {place}"), b"1\n2\n3\n4\n5\n6").await.unwrap();
    }
    until("it has read all", async || {
        let lag = ottla.json("lag app").await.remove(0);
        let figures = json!([lag["state"], lag["total_lag"], lag["uncounted_partitions"]]);
        figures == json!(["Stable", 0, 0]) && lag["partitions"].as_array().unwrap().len() == 5
    })
    .await;
    compare_members(&kafka, &ottla).await;
    check_records(&ottla).await;
    let monitor = ottla.monitor("--interval 0.2 --window 1").await;
    let is_owned = |it: &Value| it["partitions"][0]["owner"]["host"] == "/127.0.0.1";
    let seen = monitor.group("app", |it| it["status"] == "OK" && is_owned(it)).await;
    assert_eq!(json!([seen["type"], seen["members"]]), json!(["Streams", 2]));
    ottla.fails("groups reset app --to-earliest --execute", b"", "has 2 members").await;
    ottla.fails("groups delete app --execute", b"", "NON_EMPTY_GROUP").await;

    drop(app.stdin.take());
    assert!(timeout(PATIENCE, app.wait()).await.unwrap().unwrap().success());
    until("they have left", async || state().await == "Empty").await;
    ottla.text("groups reset app -t a --to-offset 2 --execute").await;
    let lag = ottla.json("lag app").await.remove(0);
    assert_eq!(cells(&lag, &["type", "state", "total_lag", "max_lag"]), "Streams Empty 8 4");
    let seen = monitor.group("app", |it| it["partitions"][0]["status"] == "STOP").await;
    assert_eq!(seen["lag"], 8);
    ottla.text("groups delete app --execute").await;
    let latest = ottla.json("offsets --group app --latest").await;
    assert!(latest.iter().all(|it| it["tombstone"] == true), "{latest:?}");
}

async fn compare_members(kafka: &Kafka, ottla: &Ottla) {
    let tool = "org.apache.kafka.tools.streams.StreamsGroupCommand";
    let theirs = table(kafka, tool, "app", "--members").await;
    let group = ottla.json("groups describe app").await.remove(0);
    assert_eq!(json!([group["type"], group["protocol_type"]]), json!(["Streams", "streams"]));
    let members = group["members"].as_array().unwrap();
    assert_eq!((members.len(), theirs.len()), (2, 2), "{theirs:?}");
    for member in members {
        assert_eq!(member["topics"], json!(["a", REPARTITION, "b"]));
        let row = theirs.iter().find(|row| row.contains(member["member_id"].as_str().unwrap()));
        let (row, owned) = (row.unwrap(), &member["assignment"]);
        assert!(row.contains(member["client_id"].as_str().unwrap()), "{row}");
        for (subtopology, topic) in [(0, "a"), (1, REPARTITION)] {
            let tasks = format!("{subtopology}:{}", owned[topic]);
            assert!(owned[topic].is_null() || row.contains(&tasks), "{row} {owned}");
        }
        // The second task has no partition of the smaller topic.
        assert_eq!(owned["b"], if owned["a"][0] == 0 { json!([0]) } else { Value::Null });
    }
    let lag = ottla.json("lag app").await.remove(0);
    assert!(lag["partitions"].as_array().unwrap().iter().all(|it| it["owner"].is_object()));
}

async fn check_records(ottla: &Ottla) {
    let entries = ottla.json("offsets --group app").await;
    let is_decoded = |it: &Value| it["decoded"].is_null() && it["kind"] != "unreadable";
    assert!(entries.iter().all(is_decoded), "{entries:#?}");
    let last = |kind: &str| entries.iter().rfind(|it| it["kind"] == kind).unwrap();
    let member = last("streams-member");
    assert_eq!(
        json!([member["endpoint"], member["client_tags"], member["host"]]),
        json!(["localhost:40000", { "zone": "east" }, "/127.0.0.1"])
    );
    let parts = last("streams-topology")["subtopologies"].as_array().unwrap();
    let [first, second] = ["0", "1"].map(|id| parts.iter().find(|it| it["id"] == id).unwrap());
    assert_eq!(first["topics"], json!(["a", "b"]));
    assert_eq!(first["repartition_sinks"], json!([REPARTITION]));
    assert_eq!(second["repartition_sources"], json!([REPARTITION]));
    assert!(second["changelogs"][0].as_str().unwrap().ends_with("-changelog"));
    assert_eq!(last("streams-group-epoch")["epoch"], last("streams-target-epoch")["epoch"]);
    let current = last("streams-current-assignment");
    let target = entries.iter().rfind(|it| {
        it["kind"] == "streams-target-assignment" && it["member_id"] == current["member_id"]
    });
    assert_eq!(
        (&current["state"], &current["tasks"]),
        (&json!("Stable"), &target.unwrap()["tasks"])
    );
    assert!(!current["tasks"]["active"].as_object().unwrap().is_empty());
}
