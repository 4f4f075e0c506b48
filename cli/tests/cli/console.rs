//! `topics`, `groups` and `lag`, and what all commands share.

use ottla::OffsetAndMetadata;
use ottla::consumer::Event;
use ottla_testkit::{Api, MockCluster};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::cluster::Brokers;
use crate::support::{
    NASTY, Ottla, PATIENCE, commit, ended, lines, member, next_line, step, until,
};

async fn topics_come_and_go(brokers: Brokers) {
    let (_cluster, _, ottla) = brokers.start_with(3, 1).await;
    ottla.fails("topics create t a --partitions 4 -r 2", b"", "TOPIC_ALREADY_EXISTS").await;
    let table = "TOPIC  PARTITIONS  REPLICAS  UNDER-REPLICATED  INTERNAL\n\
                 a      4           2         0                 no\n\
                 t      1           3         0                 no\n";
    assert_eq!(ottla.text("topics list").await, table);
    let deleted = ottla.json("topics delete a --execute").await;
    assert_eq!(deleted, [json!({ "topic": "a", "deleted": true })]);
    until("it is gone", async || ottla.json("topics list").await.len() == 1).await;
}

async fn a_mistake_ends_with_one_line_that_names_it(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    Ottla(String::new()).fails("topics list", b"", "-b HOST:PORT").await;
    for (line, cause) in [
        ("topics list -X lingre.ms=1", "linger.ms"),
        ("topics list -F no-such.properties", "no-such.properties"),
        ("topics describe nothing", "the topic does not exist"),
        ("topics delete t __consumer_offsets --execute", "--internal"),
        ("topics delete nothing", "the topic does not exist"),
        ("produce -t t -z rar", "compression.type"),
        ("produce -t t -X transactional.id=x", "writes no transactions"),
        ("consume -t t -o stored", "needs -G"),
        ("consume -t t --json -D ,", "do not go with --json"),
        // Before any question about a group, at which Kafka creates the topic.
        ("offsets", "does not exist yet"),
        ("lag nobody", "no such group"),
        ("groups delete nobody", "no such group"),
        ("groups reset nobody --to-latest", "no such group"),
        ("monitor --interval 10 --window 5", "two intervals"),
        ("monitor no-such.toml", "no-such.toml"),
    ] {
        ottla.fails(line, b"", cause).await;
    }
    assert_eq!(cluster.request_count(Api::CreateTopics), 1, "only `t` was created");
    assert_eq!(cluster.request_count(Api::DeleteTopics), 0);
    assert_eq!(ottla.spawn("lag nobody").wait_with_output().await.unwrap().stdout, b"");
}

async fn a_deletion_without_execute_shows_its_plan_and_fails(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    commit(&client, "idle", ("t", 0), 0).await;
    cluster.append("t", 0, &["a"]).await;
    let mut busy = member(&client, "busy", "t").build().await.unwrap();
    step(&mut busy).await;
    let plan = async |line| {
        ottla.fails(line, b"", "nothing was deleted; add --execute").await;
        String::from_utf8(ottla.spawn(line).wait_with_output().await.unwrap().stdout).unwrap()
    };
    let shown = "would delete t and the records of its 2 partitions\nnone does not exist\n";
    assert_eq!(plan("topics delete t none --if-exists").await, shown);
    let shown = "would delete idle and its offsets\ncannot delete busy while it has 1 member\n";
    assert_eq!(plan("groups delete idle busy").await, shown);
    for (line, shown) in [
        ("topics delete t -J", json!({ "topic": "t", "partitions": 2, "executed": false })),
        ("groups delete idle -J", json!({ "group": "idle", "members": 0, "executed": false })),
    ] {
        assert_eq!(plan(line).await.parse::<serde_json::Value>().unwrap(), shown);
    }
    let causes = "which would fail for this: topic \"x\"";
    ottla.fails("topics delete x t y", b"", causes).await;
    ottla.fails("topics delete x t y", b"", "; topic \"y\"").await;
    assert_eq!([Api::DeleteTopics, Api::DeleteGroups].map(|it| cluster.request_count(it)), [0, 0]);
    let deleted = ottla.json("groups delete idle idle --execute").await;
    assert_eq!(deleted, [json!({ "group": "idle", "deleted": true })]);
    ottla.fails("groups describe idle", b"", "no such group").await;
}

async fn a_closed_pipe_hides_no_failure(brokers: Brokers) {
    let (_cluster, _client, ottla) = brokers.start(1).await;
    for (line, code) in [
        ("topics delete t", 1),
        ("topics alter t -p 2 --execute", 0),
        ("topics create a b", 0),
        ("topics delete a none --execute", 1),
        ("topics delete b b --execute", 0),
    ] {
        let closed = std::io::pipe().unwrap().1;
        let status = ottla.command(line).stdout(closed).status().await.unwrap();
        assert_eq!(status.code(), Some(code), "{line}");
    }
    until("only t is left", async || ottla.json("topics list").await.len() == 1).await;
}

async fn a_reset_shows_its_plan_and_needs_execute(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    cluster.append("t", 0, &["a", "b", "c", "d"]).await;
    commit(&client, "g", ("t", 0), 3).await;
    let plan = ottla.text("groups reset g -t t --to-earliest").await;
    assert_eq!(
        plan,
        "TOPIC  PARTITION  FROM  TO\nt      0          3     0\nt      1          -     0\n"
    );
    assert_eq!(cluster.commits().await[&0], 3);
    for (target, offset) in [
        ("--shift-by -2", 1),
        ("--to-offset 99", 4),
        ("--to-time 1h", 0),
        ("-t t:0 --to-latest", 4),
    ] {
        ottla.text(&format!("groups reset g {target} --execute")).await;
        assert_eq!(cluster.commits().await, [(0, offset)].into());
    }
    let refusal = ottla.feed("groups reset g --to-time 30 --execute", b"").await.unwrap_err();
    assert!(refusal.contains("as in 30m"), "{refusal}");
    let line = "groups reset g --to-offset 99 --execute --json";
    assert!(ended(ottla.spawn(line)).await.1.contains("t-0 has no offset 99; 4 is nearest"));
    let _member = member(&client, "g", "t").build().await.unwrap();
    until("it has joined", async || !cluster.members().await.is_empty()).await;
    ottla.fails("groups reset g --to-earliest --execute", b"", "has 1 member").await;
}

async fn lag_shows_owners_and_follows_changes(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    cluster.append("t", 0, &["a"]).await;
    let mut consumer = member(&client, "g", "t").build().await.unwrap();
    step(&mut consumer).await;
    commit(&client, NASTY, ("t", 0), 0).await;
    let owner = cluster.members().await.remove(0);
    assert_eq!(
        ottla.json("groups describe g").await[0]["members"][0]["assignment"],
        json!({ "t": [0, 1] })
    );
    let text = ottla.text("lag").await + &ottla.text("groups list").await;
    assert!(text.contains(&owner) && !text.contains(NASTY), "{text}");
    assert!(text.contains(r#"<script>"x"\n/ (Empty): total lag 1, maximum 1"#), "{text}");

    let mut watch = ottla.spawn("lag g --watch --interval 0.1 --json");
    let mut output = lines(&mut watch);
    assert!(next_line(&mut output).await.contains(r#""total_lag":0"#));
    cluster.append("t", 0, &["b", "c"]).await;
    until("it shows", async || next_line(&mut output).await.contains(r#""total_lag":2"#)).await;
}

async fn lag_without_commits_is_unknown_and_not_zero(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    cluster.append("t", 0, &["a"]).await;
    let mut consumer = member(&client, "g", "t").build().await.unwrap();
    while !matches!(consumer.poll().await.unwrap(), Event::Assigned(_)) {}
    let figures = async || {
        let it = ottla.json("lag g").await.remove(0);
        json!([it["total_lag"], it["max_lag"], it["uncounted_partitions"]])
    };
    assert!(ottla.text("lag g").await.contains("lag unknown, as the group has no committed"));
    assert_eq!(figures().await, json!([null, null, 2]));
    let monitor = ottla.monitor("--interval 0.2").await;
    let it = monitor.group("g", |it| it["status"] == "OK").await;
    assert_eq!(json!([it["lag"], it["partitions"][0]["status"]]), json!([null, "OK"]));

    consumer.commit_offsets([(("t", 0), OffsetAndMetadata::new(0))]).await.unwrap();
    assert!(ottla.text("lag g").await.contains("total lag 1, maximum 1, without 1 partition"));
    assert_eq!(figures().await, json!([1, 1, 1]));
}

#[tokio::test]
async fn a_command_that_waits_names_the_partitions_that_have_no_leader() {
    let cluster = MockCluster::builder().topic("t", 8).listen().await.unwrap();
    commit(&cluster.client().build().await.unwrap(), "g", ("t", 1), 0).await;
    (1..8).for_each(|index| cluster.remove_leader("t", index).unwrap());
    let ottla = Ottla(cluster.bootstrap_servers());
    let waiting = [
        "consume -t t",
        "consume -t t -e",
        "produce -t t",
        "lag g -w",
        "groups reset g --to-latest",
    ];
    for mut command in waiting.map(|line| ottla.spawn(line)) {
        let mut stderr = BufReader::new(command.stderr.take().unwrap()).lines();
        let warning = timeout(PATIENCE, stderr.next_line()).await.unwrap().unwrap().unwrap();
        assert!(warning.contains("no leader of t-1, t-2, t-3, t-4, t-5, and 2 more"), "{warning}");
    }
}

ottla_testkit::on_both!(
    lag_without_commits_is_unknown_and_not_zero,
    topics_come_and_go,
    a_mistake_ends_with_one_line_that_names_it,
    a_deletion_without_execute_shows_its_plan_and_fails,
    a_closed_pipe_hides_no_failure,
    a_reset_shows_its_plan_and_needs_execute,
    lag_shows_owners_and_follows_changes,
);
