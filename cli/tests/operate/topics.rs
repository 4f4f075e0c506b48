//! Creating and altering topics.

use ottla::ErrorKind;
use ottla::admin::NewTopic;
use ottla_testkit::Kafka;
use serde_json::json;

use crate::rig::{UNCHANGED, alone, assert_has, client, shared};
use crate::support::until;

#[tokio::test]
async fn replicas_are_where_either_tool_assigned_them() {
    let rig = shared().await;
    rig.ottla.text("topics create placed --replica-assignment 3:1,2:3").await;
    rig.ottla
        .text("topics alter placed -p 3 --replica-assignment 1:3 -c retention.ms=7000 --execute")
        .await;
    let theirs = rig.java("TopicCommand", "--describe --topic placed").await;
    assert_has(&theirs, &["0 Leader: 3 Replicas: 3,1", "1 Leader: 2 Replicas: 2,3"]);
    assert_has(&theirs, &["2 Leader: 1 Replicas: 1,3", "retention.ms=7000"]);

    rig.java(
        "TopicCommand",
        "--alter --topic placed --partitions 4 --replica-assignment 3:1,2:3,1:3,2:1",
    )
    .await;
    let all = json!([[3, 1], [2, 3], [1, 3], [2, 1]]);
    until("the fourth shows", async || rig.partitions("placed", "replicas").await == all).await;
    rig.ottla
        .fails("topics create astray --replica-assignment 1:9", b"", "INVALID_REPLICA_ASSIGNMENT")
        .await;
}

#[tokio::test]
async fn altering_a_topic_shows_a_plan_and_makes_nothing_of_a_bad_one() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    ottla.text("topics create grown -p 2 -c retention.ms=7000").await;
    let alter =
        "topics alter grown -p 4 -c min.cleanable.dirty.ratio=0.40 --delete-config retention.ms";
    let step = |config, from, to| json!({ "topic": "grown", "config": config, "from": from, "to": to, "executed": false });
    let plan = [
        step(json!(null), json!(2), json!(4)),
        step(json!("min.cleanable.dirty.ratio"), json!("0.5"), json!("0.40")),
        step(json!("retention.ms"), json!("7000"), json!(null)),
    ];
    assert_eq!(ottla.json(alter).await, plan);
    for (options, cause) in [
        ("-p 1 -c retention.ms=1", "INVALID_PARTITIONS"),
        ("-p 4 -c retention.ms=soon", "INVALID_CONFIG"),
        ("-p 4 --delete-config retension.ms", "no config"),
        ("-c retention.ms=1 --delete-config retention.ms", "twice"),
    ] {
        ottla.fails(&format!("topics alter grown {options} --execute"), b"", cause).await;
    }
    assert_eq!(rig.partitions("grown", "partition").await, json!([0, 1]));
    assert_eq!(rig.configs("grown").await, json!({ "retention.ms": "7000" }));

    for _ in 0..2 {
        ottla.text(&format!("{alter} --execute")).await;
    }
    assert_eq!(rig.partitions("grown", "partition").await, json!([0, 1, 2, 3]));
    assert_eq!(rig.configs("grown").await, json!({ "min.cleanable.dirty.ratio": "0.4" }));
    let same = "SETTING     FROM  TO\npartitions  4     4\n";
    ottla.prints("topics alter grown -p 4", same, UNCHANGED).await;
}

#[tokio::test]
async fn a_topic_that_is_there_or_missing_can_be_passed_over() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    ottla.prints("topics create once --validate-only", "validated once\n", "").await;
    ottla.fails("topics create once -r 4 --validate-only", b"", "INVALID_REPLICATION_FACTOR").await;
    ottla.prints("topics create once --if-not-exists", "created once\n", "").await;
    ottla.prints("topics create once --if-not-exists", "once exists already\n", "").await;
    ottla.fails("topics create once", b"", "TOPIC_ALREADY_EXISTS").await;
    let deleted =
        [("once", true), ("never", false)].map(|it| json!({ "topic": it.0, "deleted": it.1 }));
    assert_eq!(ottla.json("topics delete once never --if-exists --execute").await, deleted);
    ottla.prints("topics alter once -p 2 --if-exists", "once does not exist\n", "").await;
    ottla.prints("topics describe once --if-exists", "", "").await;
    ottla.fails("topics alter once -p 2", b"", "does not exist").await;
    ottla.fails("topics delete once --execute", b"", "UNKNOWN_TOPIC").await;
}

#[tokio::test]
async fn more_than_ten_thousand_partitions_are_taken_in_one_call_and_seen_by_the_next() {
    let _quiet = alone().await;
    let kafka = Kafka::builder().config("num.partitions", 256).start().await.unwrap();
    let admin = client(&kafka.bootstrap_servers()).build().await.unwrap().admin();
    let admin = admin.within(std::time::Duration::from_secs(600));
    let names = Vec::from_iter((0..50).map(|number| format!("t{number}")));
    let all_pass = |results: Vec<ottla::Result<()>>| results.into_iter().for_each(Result::unwrap);

    all_pass(admin.validate_topics(names.iter().map(NewTopic::new)).await);
    // Each topic and each config counts too.
    let full = |name| NewTopic::new(name).partitions(199).config("retention.ms", "1000");
    all_pass(admin.validate_topics(names.iter().map(full)).await);
    let results =
        admin.validate_topics([NewTopic::new("huge").partitions(10_001), full(&names[0])]).await;
    assert_eq!(Vec::from_iter(results.iter().map(Result::is_ok)), [false, true]);
    assert_eq!(admin.describe_topic("t0").await.unwrap_err().kind(), ErrorKind::UnknownTopic);

    let small = Vec::from_iter(names.iter().map(|name| format!("small-{name}")));
    all_pass(admin.create_topics(small.iter().map(|it| NewTopic::new(it).partitions(1))).await);
    all_pass(admin.validate_partitions(small.iter().map(|name| (name, 256))).await);

    all_pass(admin.create_topics(names.iter().map(|it| NewTopic::new(it).partitions(256))).await);
    let topics = admin.list_topics().await.unwrap();
    assert_eq!(topics.iter().map(|it| it.partitions().len()).sum::<usize>(), 50 + 50 * 256);
}
