//! Moving replicas, electing leaders and log directories.

use ottla::ErrorKind;
use ottla::admin::ElectionType;
use ottla_testkit::{Backend, Kafka};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::{Rig, UNCHANGED, alone, assert_has, column, printed, shared};
use crate::support::{Ottla, ended, interrupt, until};

const REASSIGN: &str = "reassign.ReassignPartitionsCommand";
const NO_THROTTLE: &str = "no throttle";

/// A topic with 8 MB on one broker, which a throttle of 1K holds there for hours.
async fn heavy(rig: &Rig, topic: &str, broker: i32) {
    rig.ottla.text(&format!("topics create {topic} --replica-assignment {broker}")).await;
    rig.fill(topic, 80).await;
}

fn plan(topic: &str, replicas: &[i32]) -> String {
    let partition = json!({ "topic": topic, "partition": 0, "replicas": replicas });
    json!({ "version": 1, "partitions": [partition] }).to_string()
}

#[tokio::test]
async fn our_reassignment_is_planned_then_seen_by_java_then_cancelled() {
    let rig = alone().await;
    let ottla = &rig.ottla;
    heavy(&rig, "ours", 1).await;
    let reassign = "partitions reassign -t ours -r 2,3 --throttle 1K";
    ottla
        .prints(reassign, "TOPIC  PARTITION  FROM  TO\nours   0          1     2,3\n", UNCHANGED)
        .await;
    ottla.prints("partitions progress", "no partition is moving\n", "").await;
    ottla.prints("partitions unthrottle", "", NO_THROTTLE).await;

    ottla.text(&format!("{reassign} --no-wait --execute")).await;
    assert_has(
        &rig.java(REASSIGN, "--list").await,
        &["ours-0: replicas: 2,3,1. adding: 2,3. removing: 1."],
    );
    let rates = rig.java("ConfigCommand", "--describe --broker 2").await;
    assert_has(&rates, &["follower.replication.throttled.rate=1024"]);

    ottla.fails("partitions reassign -t ours -r 1,2,3 --execute", b"", "partitions cancel").await;
    let mixed = rig.admin.alter_partition_reassignments([(("ours", 0), [1, 2, 3])]).await.remove(0);
    assert_has(&mixed.unwrap_err().to_string(), &["moving to [2, 3]"]);
    let (_, notes) = ended(ottla.spawn("partitions reassign -t ours -r 2,3 --throttle 2K")).await;
    assert_has(&notes, &["follower.replication.throttled.rate of broker 2 goes from 1024 to 2048"]);

    assert_eq!(column(&ottla.json("partitions cancel").await, "to"), json!([[1]]));
    assert_eq!(rig.partitions("ours", "replicas").await, json!([[2, 3, 1]]));
    let (is_ok, notes) = ended(ottla.spawn("partitions cancel -t ours --execute")).await;
    assert!(is_ok && notes.contains("unthrottle"), "{notes}");
    assert_eq!(rig.partitions("ours", "replicas").await, json!([[1]]));
    assert_has(&rig.java(REASSIGN, "--list").await, &["No partition reassignments found"]);
    let again = rig.admin.cancel_partition_reassignments([("ours", 0)]).await.remove(0);
    assert_has(&again.unwrap_err().to_string(), &["NO_REASSIGNMENT_IN_PROGRESS"]);

    assert_eq!(ottla.json("partitions unthrottle").await.len(), 2 + 3 * 2);
    ottla.text("partitions unthrottle --execute").await;
    ottla.prints("partitions unthrottle", "", NO_THROTTLE).await;
}

#[tokio::test]
async fn javas_reassignment_shows_its_progress_to_the_end() {
    let rig = alone().await;
    heavy(&rig, "theirs", 1).await;
    let start = rig.tool(REASSIGN, "--execute --throttle 1024 --reassignment-json-file plan");
    printed(start.file("plan", plan("theirs", &[2]))).await;
    let [moving] = &rig.ottla.json("partitions progress").await[..] else { panic!() };
    let brokers = ["replicas", "adding", "removing", "copying_to"].map(|it| moving[it].clone());
    assert_eq!(Value::from(brokers), json!([[2, 1], [2], [1], [2]]));
    let [copied, total] = ["copied_bytes", "total_bytes"].map(|it| moving[it].as_u64().unwrap());
    assert!(copied < total && (8_000_000..8_100_000).contains(&total), "{moving}");

    rig.ottla.text("partitions unthrottle --execute").await;
    let watched = rig.ottla.text("partitions progress --watch --interval 0.2").await;
    assert!(watched.ends_with("no partition is moving\n"), "{watched}");
    until("it has moved", async || rig.partitions("theirs", "replicas").await == json!([[2]]))
        .await;
}

#[tokio::test]
async fn a_move_is_followed_to_its_end_and_leaves_earlier_throttles_as_they_were() {
    let rig = alone().await;
    heavy(&rig, "followed", 3).await;
    let earlier = "leader.replication.throttled.replicas";
    rig.ottla.text(&format!("topics alter followed -c {earlier}=0:2 --execute")).await;
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, plan("followed", &[1, 2])).unwrap();
    let line = format!("partitions reassign --file {} --execute", file.path().display());
    let (is_ok, notes) =
        ended(rig.ottla.spawn(&format!("{line} --throttle 4M --interval 0.2"))).await;
    assert!(is_ok && notes.ends_with("1 partition moved.\n"), "{notes}");
    assert_has(&notes, &["an earlier throttle is back"]);
    assert_eq!(rig.partitions("followed", "replicas").await, json!([[1, 2]]));
    rig.ottla.prints(&line, "", "already").await;
    let left = rig.ottla.json("partitions unthrottle --execute").await;
    assert_eq!(
        left,
        [json!({ "topic": "followed", "config": earlier, "from": "0:2", "executed": true })]
    );
}

#[tokio::test]
async fn a_move_that_is_interrupted_or_that_java_cancels_is_no_success() {
    let rig = alone().await;
    heavy(&rig, "halted", 1).await;
    for last_words in ["interrupted", "cancelled or replaced"] {
        let line = "partitions reassign -t halted -r 2 --throttle 1K --interval 0.2 --execute";
        let mut child = rig.ottla.spawn(line);
        let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
        let first = notes.next_line().await.unwrap().unwrap();
        assert_has(&first, &["1 partition moving", "of 7.63 MiB copied"]);
        if last_words == "interrupted" {
            interrupt(&child).await;
        } else {
            let cancel =
                rig.tool(REASSIGN, "--cancel --preserve-throttles --reassignment-json-file plan");
            printed(cancel.file("plan", plan("halted", &[2]))).await;
        }
        let mut last = first;
        while let Some(line) = notes.next_line().await.unwrap() {
            last = line;
        }
        assert_has(&last, &[last_words]);
        assert_eq!(child.wait().await.unwrap().code(), Some(1));
    }
    rig.ottla.text("partitions unthrottle --execute").await;
}

#[tokio::test]
async fn a_plan_that_cannot_work_is_refused_and_one_with_fewer_replicas_warns() {
    let rig = shared().await;
    rig.ottla.text("topics create stays --replica-assignment 1:2").await;
    for (options, cause) in [
        ("-t stays -r 1,9", "broker 9"),
        ("-t stays -r 3,3", "a broker of its own"),
        ("-t stays:1 -r 3", "only 1 partition"),
        ("-t gone -r 3", "does not exist"),
        ("--file no-such-plan", "cannot read"),
    ] {
        rig.ottla.fails(&format!("partitions reassign {options} --execute"), b"", cause).await;
    }
    let (_, notes) = ended(rig.ottla.spawn("partitions reassign -t stays -r 1")).await;
    assert_has(&notes, &["1 partition will have fewer replicas", UNCHANGED]);
    assert_eq!(rig.partitions("stays", "replicas").await, json!([[1, 2]]));
}

#[tokio::test]
async fn either_tool_elects_the_preferred_leader_and_the_other_has_nothing_to_do() {
    let rig = shared().await;
    let ottla = &rig.ottla;
    let java = "--election-type preferred --topic led --partition 0";
    ottla.text("topics create led --replica-assignment 1:2").await;
    ottla.text("partitions reassign -t led -r 2,1 --execute").await;
    assert_eq!(column(&ottla.json("partitions elect -t led").await, "to"), json!([2]));
    assert_eq!(rig.partitions("led", "leader").await, json!([1]));
    ottla.text("partitions elect -t led --execute").await;
    assert_eq!(rig.partitions("led", "leader").await, json!([2]));
    assert_has(&rig.java("LeaderElectionCommand", java).await, &["Valid replica already elected"]);

    ottla.text("partitions reassign -t led -r 1,2 --execute").await;
    assert_has(&rig.java("LeaderElectionCommand", java).await, &["Successfully completed"]);
    until("it leads", async || rig.partitions("led", "leader").await == json!([1])).await;
    let all_clear = "has its preferred leader, of the 1 partition chosen";
    ottla.prints("partitions elect -t led", "", all_clear).await;
    let results = rig.admin.elect_leaders(ElectionType::Preferred, [("led", 0), ("gone", 0)]).await;
    let results = Vec::from_iter(results.into_iter().map(|it| it.map_err(|error| error.kind())));
    assert_eq!(results, [Ok(false), Err(ErrorKind::UnknownTopic)]);
}

#[tokio::test]
async fn only_an_unclean_election_makes_a_leader_of_a_replica_that_is_behind() {
    let rig = alone().await;
    let ottla = &rig.ottla;
    heavy(&rig, "orphan", 2).await;
    ottla.text("topics create lost --replica-assignment 2").await;
    ottla.text("partitions reassign -t orphan -r 3,2 --throttle 1K --no-wait --execute").await;
    rig.kafka.stop(2).await.unwrap();
    until("it is offline", async || rig.partitions("orphan", "leader").await == json!([null]))
        .await;
    let progress = ottla.json("partitions progress -t orphan").await;
    assert_eq!(column(&progress, "copied_bytes"), json!([null]));

    ottla.fails("partitions reassign -t lost -r 1 --execute", b"", "no leader to copy from").await;
    let (_, notes) = ended(ottla.spawn("partitions elect -t orphan")).await;
    assert_has(&notes, &["this will fail for 1 partition", UNCHANGED]);
    ottla.fails("partitions elect -t orphan --execute", b"", "down or out of sync").await;
    ottla.fails("partitions elect -t lost --unclean --execute", b"", "no replica is running").await;
    let (_, notes) = ended(ottla.spawn("partitions elect -t orphan --unclean")).await;
    assert_has(&notes, &["lost for good", UNCHANGED]);
    let elected = ottla.json("partitions elect -t orphan --unclean --execute").await;
    assert_eq!(column(&elected, "to"), json!([3]));
    assert_has(&rig.java("TopicCommand", "--describe --topic orphan").await, &["Leader: 3"]);

    rig.kafka.restart(2).await.unwrap();
    ottla.text("partitions unthrottle --execute").await;
    ottla.text("partitions progress --watch --interval 0.2").await;
}

#[tokio::test]
async fn log_directories_are_as_java_sees_them() {
    let rig = shared().await;
    rig.ottla.text("topics create sized --replica-assignment 3,3").await;
    rig.fill("sized", 2).await;
    let theirs = rig.java("LogDirsCommand", "--describe --broker-list 3 --topic-list sized").await;
    let theirs: Value = serde_json::from_str(theirs.lines().last().unwrap()).unwrap();
    let dir = &theirs["brokers"][0]["logDirs"][0];
    let log = dir["partitions"].as_array().unwrap().iter().find(|it| it["partition"] == "sized-0");
    let expected = json!({
        "broker": 3, "path": dir["logDir"], "topic": "sized", "partition": 0,
        "bytes": log.unwrap()["size"], "offset_lag": 0, "future": false,
    });
    assert_eq!(rig.ottla.json("partitions log-dirs -t sized:0").await, [expected]);

    let totals = rig.ottla.json("partitions log-dirs").await;
    assert_eq!(column(&totals, "broker"), json!([1, 2, 3]));
    let [used, free, whole] =
        ["bytes", "usable_bytes", "total_bytes"].map(|it| totals[2][it].as_u64().unwrap());
    assert!(used > 200_000 && free < whole, "{totals:?}");
    rig.ottla.fails("partitions log-dirs --broker 9", b"", "no running broker").await;
}

#[tokio::test]
async fn a_log_directory_that_is_offline_shows_beside_the_others_and_fails_the_command() {
    let disks = tempfile::tempdir().unwrap();
    let [sound, failing] = ["a", "b"].map(|name| disks.path().join(name));
    let kafka = (Kafka::builder().backend(Backend::Jvm))
        .config("log.dirs", format!("{},{}", sound.display(), failing.display()))
        .config("replica.high.watermark.checkpoint.interval.ms", 100);
    let kafka = kafka.start().await.unwrap();
    let ottla = Ottla(kafka.bootstrap_servers());
    ottla.text("topics create t --partitions 2").await;
    for partition in 0..2 {
        ottla.feed(&format!("produce -t t -p {partition}"), b"v").await.unwrap();
    }
    std::fs::rename(&failing, disks.path().join("gone")).unwrap();
    let line = "partitions log-dirs --json";
    let is_offline = |stderr: String| stderr.contains("KAFKA_STORAGE_ERROR");
    until("the broker has noticed", async || ottla.feed(line, b"").await.is_err_and(is_offline))
        .await;

    let output = ottla.spawn(line).wait_with_output().await.unwrap();
    let lines = serde_json::Deserializer::from_slice(&output.stdout).into_iter();
    let lines: Vec<_> = lines.map(Result::unwrap).collect();
    assert_eq!(column(&lines, "online"), json!([true, false]));
    assert_eq!(column(&lines, "replicas"), json!([1, null]));
    assert_has(&String::from_utf8(output.stderr).unwrap(), &[failing.to_str().unwrap()]);
}
