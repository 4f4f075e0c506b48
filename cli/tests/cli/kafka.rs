//! Against real Kafka, with Kafka's own tools as the judge.

use std::collections::BTreeSet;
use std::time::Duration;

use ottla::consumer::{Consumer, GroupProtocol, SeekTo};
use ottla::{Client, Record};
use ottla_testkit::{Kafka, Listener};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::task::JoinSet;
use tokio::time::{interval, sleep};

use crate::support::{Ottla, built_alone, commit, lines, member, next_line, read, step, terminate};

pub(crate) async fn connect(kafka: &Kafka) -> (Client, Ottla) {
    (Client::connect(kafka.bootstrap_servers()).await.unwrap(), Ottla(kafka.bootstrap_servers()))
}

fn newest_protocol(kafka: &Kafka) -> GroupProtocol {
    if kafka.version().starts_with('3') { GroupProtocol::Classic } else { GroupProtocol::Consumer }
}

#[tokio::test]
async fn real_consumers_show_each_status_over_http() {
    let kafka = Kafka::builder().start().await.unwrap();
    let (client, ottla) = connect(&kafka).await;
    ottla.text("topics create t --partitions 1").await;
    let producer = client.producer().build().await.unwrap();
    let mut tasks = JoinSet::new();
    tasks.spawn(async move {
        let mut ticks = interval(Duration::from_millis(10));
        loop {
            ticks.tick().await;
            producer.send(Record::to("t").value("v")).await.unwrap();
        }
    });
    let join = async |group, protocol, records| {
        let builder = member(&client, group, "t").group_protocol(protocol);
        let mut consumer = builder.max_poll_records(records).build().await.unwrap();
        step(&mut consumer).await;
        consumer
    };
    let keep_reading = |mut consumer: Consumer| async move {
        loop {
            step(&mut consumer).await;
            sleep(Duration::from_millis(100)).await;
        }
    };
    let newest = newest_protocol(&kafka);
    tasks.spawn(keep_reading(join("healthy", newest, 10_000).await));
    tasks.spawn(keep_reading(join("behind", GroupProtocol::Classic, 2).await));
    let _stalled = join("stalled", newest, 1).await;
    join("stopped", GroupProtocol::Classic, 1).await.close().await.unwrap();
    let mut rewound = join("rewound", GroupProtocol::Classic, 10_000).await;

    let monitor = ottla.monitor("--interval 0.5 --window 6").await;
    let expect = async |group: &str, of_group: &str, of_partition: &str| {
        let seen =
            |it: &Value| it["status"] == of_group && it["partitions"][0]["status"] == of_partition;
        let ours = monitor.group(group, seen).await;
        let path = format!("/v3/kafka/local/consumer/{group}/lag");
        crate::support::until(&path, async || seen(&monitor.json(&path).await["status"])).await;
        ours
    };
    let stalled = expect("stalled", "ERR", "STALL").await;
    assert_eq!(stalled["partitions"][0]["owner"]["host"], "/127.0.0.1");
    assert!(stalled["lag_seconds"].as_f64().unwrap() >= 6.0 && stalled["consume_rate"] == 0.0);
    expect("stopped", "ERR", "STOP").await;
    let behind = expect("behind", "WARN", "WARN").await;
    assert!(behind["consume_rate"].as_f64() < behind["produce_rate"].as_f64(), "{behind}");
    assert!(expect("healthy", "OK", "OK").await["consume_rate"].as_f64().unwrap() > 0.0);

    step(&mut rewound).await;
    monitor
        .group("rewound", |it| it["partitions"][0]["committed_offset"].as_i64() > Some(300))
        .await;
    rewound.seek(("t", 0), SeekTo::Offset(1)).unwrap();
    rewound.position(("t", 0)).await.unwrap();
    rewound.commit().await.unwrap();
    expect("rewound", "ERR", "REWIND").await;
    assert!(tasks.try_join_next().is_none(), "a client failed");
}

#[tokio::test]
async fn over_tls_with_sasl_the_console_agrees_with_kafkas_own_tools() {
    let broker = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, key) = (broker.cert.pem(), broker.signing_key.serialize_pem());
    let secure = Listener::new("secure").tls(&certificate, &key).sasl();
    let kafka = Kafka::builder().listener(secure).user("app", "secret").start().await.unwrap();
    let (client, ottla) = connect(&kafka).await;
    ottla.fails("offsets", b"", "does not exist yet").await;
    assert_eq!(ottla.json("topics list").await, [Value::Null; 0]);
    ottla.text("topics create t --partitions 2 --config retention.ms=7200000").await;
    let topic = &ottla.json("topics describe t").await[0];
    assert_eq!(topic["configs"], json!({ "retention.ms": "7200000" }));
    assert_eq!(
        topic["partitions"][1],
        json!({ "partition": 1, "leader": 1, "replicas": [1], "isr": [1] })
    );
    write_and_read_securely(&kafka, &certificate).await;
    ottla.feed("produce -t t -p 1", b"f\ng\nh").await.unwrap();

    let _members = make_groups(&client, newest_protocol(&kafka)).await;
    let entries = ottla.json("offsets").await;
    tokio::join!(compare_entries(&kafka, &entries), compare_lag(&kafka, &ottla));

    let of =
        |group: &str| Vec::from_iter(entries.iter().filter(|it| it["group"] == group).cloned());
    assert_eq!(ottla.json("offsets --group classic").await, of("classic"));
    let described = &ottla.json("groups describe classic").await[0];
    assert_eq!(described["offsets_partition"], of("classic")[0]["log_partition"]);
    let joined = of("classic").into_iter().rfind(|it| it["members"].is_array()).unwrap();
    assert_eq!(joined["members"][0]["assignment"], json!({ "t": [0, 1] }));
    assert_eq!(of("transactional").iter().filter(|it| it["kind"] == "offset-commit").count(), 1);
    let latest = ottla.json("offsets --group deleted --latest").await;
    assert!(!latest.is_empty() && latest.iter().all(|it| it["tombstone"] == true), "{latest:?}");
    if newest_protocol(&kafka) == GroupProtocol::Consumer {
        let latest = ottla.json("offsets --group modern --latest").await;
        let find = |kind: &str| latest.iter().find(|it| it["kind"] == kind).unwrap();
        assert_eq!(find("member")["topics"], json!(["t"]));
        assert_eq!(find("current-assignment")["assignment"]["t"].as_array().unwrap().len(), 2);
    }
    for options in ["", " -K :"] {
        let shown = ottla.text(&format!("consume -t __consumer_offsets -e{options}")).await;
        assert_eq!(shown.lines().count(), entries.len());
        assert!(!shown.contains(|c: char| c.is_control() && c != '\n'));
    }

    let mut follower = ottla.spawn("offsets --group late --follow --json");
    let mut output = lines(&mut follower);
    for offset in [1, 2] {
        commit(&client, "late", ("t", 0), offset).await;
        let entry: Value = serde_json::from_str(&next_line(&mut output).await).unwrap();
        assert_eq!(json!([entry["kind"], entry["offset"]]), json!(["offset-commit", offset]));
    }
    terminate(&mut follower).await;
}

/// Leaves five records in partition 0 of `t`.
async fn write_and_read_securely(kafka: &Kafka, certificate: &str) {
    let (ottla, trusted) = (Ottla(kafka.listener_servers("secure")), NamedTempFile::new().unwrap());
    std::fs::write(&trusted, certificate).unwrap();
    let login = format!(
        "-X security.protocol=SASL_SSL -X ssl.ca.location={} -X sasl.mechanism=PLAIN \
         -X sasl.username=app -X sasl.password=secret",
        trusted.path().display()
    );
    // Only the C library has levels above 4.
    let level = if cfg!(feature = "zstd-c") || built_alone().is_some() { 19 } else { 4 };
    let produce = format!("produce -t t -p 0 -z zstd -X compression.level={level} {login}");
    let records = format!("{}\n", "record".repeat(50)).repeat(5);
    ottla.feed(&produce, records.as_bytes()).await.unwrap();
    assert_eq!(ottla.text(&format!("consume -t t -e {login}")).await, records);
}

/// Leaves two groups with a member, and two without. None writes anything more.
async fn make_groups(client: &Client, newest: GroupProtocol) -> Vec<Consumer> {
    let mut members = Vec::new();
    for (group, protocol) in [("classic", GroupProtocol::Classic), ("modern", newest)] {
        let builder = member(client, group, "t").group_protocol(protocol).max_poll_records(2);
        members.push(builder.build().await.unwrap());
        step(members.last_mut().unwrap()).await;
    }
    let producer = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let mut consumer =
        member(client, "transactional", "t").max_poll_records(1).build().await.unwrap();
    for commits in [false, true] {
        let records = read(&mut consumer).await;
        let transaction = producer.begin().await.unwrap();
        transaction
            .send_offsets(records.next_offsets(), records.group_metadata().unwrap())
            .await
            .unwrap();
        if commits { transaction.commit().await } else { transaction.abort().await }.unwrap();
    }
    // This waits for the transaction's markers.
    consumer.committed_offsets([("t", 0), ("t", 1)]).await.unwrap();
    consumer.close().await.unwrap();
    commit(client, "deleted", ("t", 0), 1).await;
    client.admin().delete_groups(["deleted"]).await.remove(0).unwrap();
    members
}

async fn compare_entries(kafka: &Kafka, entries: &[Value]) {
    let program = kafka.java_source("Formatted.java", include_str!("Formatted.java"));
    let printed = program.arg(kafka.bootstrap_servers()).output().await.unwrap();
    let theirs = serde_json::Deserializer::from_slice(&printed).into_iter::<Value>();
    let theirs = Vec::from_iter(theirs.map(Result::unwrap));
    let mut ours = Vec::from_iter(entries.iter().filter(|it| it["type"].as_i64() <= Some(2)));
    ours.sort_by_key(|it| (it["log_partition"].as_i64(), it["log_offset"].as_i64()));
    assert!(ours.len() >= 7 && ours.len() == theirs.len(), "{ours:#?} {theirs:#?}");
    for (ours, theirs) in ours.into_iter().zip(&theirs) {
        assert_eq!(ours["version"], theirs["value"]["version"]);
        assert_eq!(ours["tombstone"], theirs["value"].is_null());
        assert_same_fields(ours, &theirs["key"]["data"]);
        assert_same_fields(ours, &theirs["value"]["data"]);
    }
}

/// Every field that Kafka's formatter prints must be in ours, under our name for it.
fn assert_same_fields(ours: &Value, theirs: &Value) {
    for (name, value) in theirs.as_object().into_iter().flatten() {
        let our_name = match name.as_str() {
            // Kafka leaves these two as bytes.
            "subscription" | "assignment" => continue,
            "protocol" => "assignor".to_owned(),
            "currentStateTimestamp" => "state_timestamp".to_owned(),
            "groupInstanceId" => "instance_id".to_owned(),
            "clientHost" => "host".to_owned(),
            other => (other.replace("Timeout", "TimeoutMs").chars())
                .flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain(c.to_lowercase()))
                .collect(),
        };
        let found = ours.get(&our_name).unwrap_or_else(|| panic!("no {our_name} in {ours}"));
        match (found, value) {
            (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
                ours.iter().zip(theirs).for_each(|(ours, theirs)| assert_same_fields(ours, theirs));
            }
            (Value::Null, _) if *value == -1 => {}
            _ => assert_eq!(found, value, "{name} of {theirs}"),
        }
    }
}

async fn compare_lag(kafka: &Kafka, ottla: &Ottla) {
    let tool = kafka.java("org.apache.kafka.tools.consumer.group.ConsumerGroupCommand");
    let tool =
        tool.args(["--bootstrap-server", &kafka.bootstrap_servers(), "--describe", "--all-groups"]);
    let printed = String::from_utf8(tool.output().await.unwrap()).unwrap();
    let rows = printed.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let theirs =
        BTreeSet::from_iter(rows.filter(|row| row.get(1) == Some(&"t")).map(|row| row.join(" ")));
    let mut ours = BTreeSet::new();
    for group in ottla.json("lag").await {
        for it in group["partitions"].as_array().unwrap() {
            let place =
                ["topic", "partition", "committed_offset", "end_offset", "lag"].map(|key| &it[key]);
            let owner = ["member_id", "host", "client_id"].map(|key| &it["owner"][key]);
            let cells = [&group["group"]].into_iter().chain(place).chain(owner);
            let cells = cells.map(|cell| cell.to_string().replace("null", "-").replace('"', ""));
            ours.insert(Vec::from_iter(cells).join(" "));
        }
    }
    assert_eq!((ours.len(), &ours), (5, &theirs));
}
