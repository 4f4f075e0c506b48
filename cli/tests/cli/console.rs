//! `topics`, `groups` and `lag`, and what all commands share.

use ottla_testkit::Api;
use serde_json::json;

use crate::support::{NASTY, Ottla, commit, lines, member, mock, next_line, step, until};

#[tokio::test]
async fn topics_come_and_go() {
    let (cluster, _, ottla) = mock(1).await;
    ottla.fails("topics create t a --partitions 4 -r 2", b"", "TOPIC_ALREADY_EXISTS").await;
    let table = "TOPIC  PARTITIONS  REPLICAS  UNDER-REPLICATED  INTERNAL\n\
                 a      4           2         0                 no\n\
                 t      1           3         0                 no\n";
    assert_eq!(ottla.text("topics list").await, table);
    assert_eq!(ottla.json("topics delete a").await, [json!({ "topic": "a", "deleted": true })]);
    assert!(cluster.watermarks("a", 0).is_err());
}

#[tokio::test]
async fn a_mistake_ends_with_one_line_that_names_it() {
    let (cluster, _, ottla) = mock(1).await;
    Ottla(String::new()).fails("topics list", b"", "-b HOST:PORT").await;
    for (line, cause) in [
        ("topics list -X lingre.ms=1", "linger.ms"),
        ("topics list -F no-such.properties", "no-such.properties"),
        ("topics describe nothing", "the topic does not exist"),
        ("produce -t t -z rar", "compression.type"),
        ("consume -t t -o stored", "needs -G"),
        ("lag nobody", "no such group"),
        ("groups reset nobody --to-latest", "no such group"),
        ("offsets", "does not exist yet"),
        ("monitor --interval 10 --window 5", "two intervals"),
        ("monitor no-such.toml", "no-such.toml"),
    ] {
        ottla.fails(line, b"", cause).await;
    }
    assert_eq!(cluster.request_count(Api::CreateTopics), 0);
}

#[tokio::test]
async fn a_reset_shows_its_plan_and_needs_execute() {
    let (cluster, client, ottla) = mock(2).await;
    cluster.append("t", 0, ["a", "b", "c", "d"]).unwrap();
    commit(&client, "g", ("t", 0), 3).await;
    let plan = ottla.text("groups reset g -t t --to-earliest").await;
    assert_eq!(
        plan,
        "TOPIC  PARTITION  FROM  TO\nt      0          3     0\nt      1          -     0\n"
    );
    assert_eq!(cluster.committed_offset("g", "t", 0), Some(3));
    for (target, offset) in [
        ("--shift-by -2", 1),
        ("--to-offset 99", 4),
        ("--to-time 1h", 0),
        ("-t t:0 --to-latest", 4),
    ] {
        ottla.text(&format!("groups reset g {target} --execute")).await;
        assert_eq!(cluster.committed_offsets("g"), [(("t".to_owned(), 0), offset)].into());
    }
    let _member = member(&client, "g", "t").build().await.unwrap();
    until("it has joined", async || !cluster.group_members("g").is_empty()).await;
    ottla.fails("groups reset g --to-earliest --execute", b"", "has 1 member").await;
}

#[tokio::test]
async fn lag_shows_owners_and_follows_changes() {
    let (cluster, client, ottla) = mock(2).await;
    cluster.append("t", 0, ["a"]).unwrap();
    let mut consumer = member(&client, "g", "t").build().await.unwrap();
    step(&mut consumer).await;
    commit(&client, NASTY, ("t", 0), 0).await;
    let owner = cluster.group_members("g")[0].id().to_owned();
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
    cluster.append("t", 0, ["b", "c"]).unwrap();
    until("it shows", async || next_line(&mut output).await.contains(r#""total_lag":2"#)).await;
}
