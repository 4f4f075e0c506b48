//! The console and the monitor on share groups, with Kafka's own tools as members and as the judge.

use std::collections::BTreeSet;

use ottla::{Client, Record};
use ottla_testkit::Kafka;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::kafka::connect;
use crate::support::{Ottla, commit, until};

/// A broker that has share groups, and on it a topic with five records in its first partition.
pub(crate) async fn with_topic(topic: &str, partitions: i32) -> (&'static Kafka, Client, Ottla) {
    static SHARED: OnceCell<Kafka> = OnceCell::const_new();
    let start = async || Kafka::builder().version("4.4.0").start().await.unwrap();
    let kafka = SHARED.get_or_init(start).await;
    let (client, ottla) = connect(kafka).await;
    ottla.text(&format!("topics create {topic} --partitions {partitions}")).await;
    ottla.feed(&format!("produce -t {topic} -p 0"), b"a\nb\nc\nd\ne").await.unwrap();
    (kafka, client, ottla)
}

/// The rows that one of Kafka's tools prints about a group, with single spaces.
pub(crate) async fn table(kafka: &Kafka, tool: &str, group: &str, what: &str) -> BTreeSet<String> {
    let tool = kafka.java(tool).args(["--bootstrap-server", &kafka.bootstrap_servers()]);
    let printed = tool.args(["--describe", "--group", group, what]).output().await.unwrap();
    let printed = String::from_utf8(printed).unwrap();
    let rows = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.filter(|row| row.first() == Some(&group)).map(|row| row.join(" ")).collect()
}

/// Some fields, as such a row shows them.
pub(crate) fn cells(object: &Value, names: &[&str]) -> String {
    let cells = names.iter().map(|name| object[name].to_string().replace("null", "-"));
    Vec::from_iter(cells).join(" ").replace('"', "")
}

async fn describe(kafka: &Kafka, group: &str, what: &str) -> BTreeSet<String> {
    table(kafka, "org.apache.kafka.tools.consumer.group.ShareGroupCommand", group, what).await
}

#[tokio::test]
async fn a_share_group_of_javas_shows_as_in_kafkas_own_tool() {
    let (kafka, _client, ottla) = with_topic("jobs", 1).await;
    ottla.text("groups reset java --share -t jobs --to-offset 2 --execute").await;
    let member = kafka.java("org.apache.kafka.tools.consumer.ConsoleShareConsumer");
    let member = member.args(["--bootstrap-server", &kafka.bootstrap_servers()]);
    let mut member = member.args(["--group", "java", "--topic", "jobs"]).spawn().await.unwrap();
    for value in ["c", "d", "e"] {
        assert_eq!(member.next_line().await.unwrap().unwrap(), value);
    }
    until("all is accepted", async || ottla.json("lag java").await[0]["total_lag"] == 0).await;
    let group = ottla.json("groups describe java").await.remove(0);
    assert_eq!(cells(&group, &["type", "state", "assignor"]), "Share Stable simple");
    let ours = &group["members"][0];
    assert_eq!(json!([ours["topics"], ours["assignment"]]), json!([["jobs"], { "jobs": [0] }]));
    let row = format!("java {} 1 jobs:0", cells(ours, &["member_id", "host", "client_id"]));
    assert_eq!(describe(kafka, "java", "--members").await, [row].into());
    check_records(&ottla, ours).await;
    ottla.fails("groups reset java --to-earliest --execute", b"", "has 1 member").await;
    ottla.fails("groups delete java --execute", b"", "NON_EMPTY_GROUP").await;

    member.stop().await.unwrap();
    until("it has left", async || ottla.json("lag java").await[0]["state"] == "Empty").await;
    ottla.fails("groups reset java --shift-by 1", b"", "no single position").await;
    assert_eq!(ottla.json("groups reset java --to-offset 1 --execute").await[0]["executed"], true);
    let shown = "java (Empty): total lag 4, maximum 4\n\
                 TOPIC  PARTITION  START  END  LAG  OWNER  HOST\n\
                 jobs   0          1      5    4    -      -\n";
    assert_eq!(ottla.text("lag java").await, shown);
    assert_eq!(describe(kafka, "java", "--offsets").await, ["java jobs 0 1 4".to_owned()].into());
    ottla.text("groups delete java --execute").await;
    ottla.fails("groups describe java", b"", "no such group").await;
}

async fn check_records(ottla: &Ottla, member: &Value) {
    let entries = ottla.json("offsets --group java --latest").await;
    let find = |kind: &str| entries.iter().find(|it| it["kind"] == kind).expect(kind);
    let names = ["member_id", "client_id", "host", "topics"];
    assert_eq!(cells(find("share-member"), &names), cells(member, &names));
    for kind in ["share-target-assignment", "share-current-assignment"] {
        assert_eq!(find(kind)["assignment"], member["assignment"]);
    }
    assert_eq!(find("share-state-partitions")["initialized"], member["assignment"]);
    assert!(find("share-group-epoch")["epoch"].as_i64() > Some(0));
    assert_eq!(find("share-target-epoch")["epoch"], find("share-current-assignment")["epoch"]);
    assert_eq!(entries.len(), 6, "{entries:#?}");
}

#[tokio::test]
async fn a_reset_cannot_turn_another_group_into_a_share_group() {
    let (_, client, ottla) = with_topic("taken", 1).await;
    commit(&client, "classic", ("taken", 0), 1).await;
    let line = "groups reset classic --share -t taken --to-latest";
    ottla.fails(line, b"", "is a Classic group, not a share group").await;
}

#[tokio::test]
async fn the_monitor_tells_a_share_group_that_is_done_from_one_that_is_stalled_or_stopped() {
    let (_, client, ottla) = with_topic("watched", 1).await;
    ottla.text("groups reset pool --share -t watched --to-earliest --execute").await;
    let monitor = ottla.monitor("--interval 0.2 --window 1").await;
    let expect = async |status: &str, lag: u64| {
        let seen = |it: &Value| it["partitions"][0]["status"] == status && it["lag"] == lag;
        monitor.group("pool", seen).await
    };
    assert_eq!(expect("STOP", 5).await["type"], "Share");

    let member = || client.share_consumer().group("pool").subscribe(["watched"]);
    let mut worker = member().min_held_records(5).build().await.unwrap();
    let idler = member().build().await.unwrap();
    let records = worker.poll().await.unwrap();
    records.iter().skip(2).for_each(|record| record.accept());
    expect("STALL", 2).await;
    monitor.group("pool", |it| it["partitions"][0]["owners"][1].is_object()).await;
    assert!(ottla.text("lag pool").await.contains(" +1  /127.0.0.1"));
    idler.close().await.unwrap();
    records.commit().await.unwrap();
    drop(records);

    // The stored start offset trails, which must make finished records neither old nor lost.
    client.admin().delete_records([(("watched", 0), 5)]).await.remove(0).unwrap();
    let producer = client.producer().build().await.unwrap();
    producer.send(Record::to("watched").value("f")).await.unwrap().await.unwrap();
    worker.poll().await.unwrap().commit().await.unwrap();
    client.admin().delete_records([(("watched", 0), 6)]).await.remove(0).unwrap();
    expect("OK", 0).await;
    let late = ottla.monitor("--interval 0.2").await;
    let done = late.group("pool", |it| it["lag"] == 0).await;
    assert_eq!(cells(&done, &["status", "lag_seconds", "records_lost"]), "OK 0.0 0");
}
