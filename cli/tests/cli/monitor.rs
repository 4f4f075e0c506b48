//! The monitor's verdicts and routes.

use ottla::Record;
use ottla::admin::OffsetSpec;
use ottla_testkit::{Api, Fault, MockCluster};
use serde_json::json;

use crate::cluster::Brokers;
use crate::support::{NASTY, Ottla, commit, encode, member, step, terminate, until};

const FAST: &str = "--interval 0.2 --window 1";

async fn it_raises_none_of_burrows_false_alarms(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(3).await;
    cluster.create_topic("new", 1).await;
    cluster.append("t", 0, &["a", "b"]).await;
    cluster.append("new", 0, &["a"]).await;
    let producer = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    transaction.send(Record::to("t").partition(1).value("a")).await.unwrap();
    transaction.commit().await.unwrap();
    let open = producer.begin().await.unwrap();
    open.send(Record::to("t").partition(2).value("a")).await.unwrap().await.unwrap();
    let end =
        async || client.admin().list_offsets([(("t", 1), OffsetSpec::Latest)]).await.remove(0);
    until("the marker is written", async || end().await.unwrap().offset() == 2).await;
    for (group, partition, offset) in
        [("quiet", 0, 2), ("marker", 1, 1), ("open", 2, 0), ("moved", 0, 0), ("deleted", 0, 0)]
    {
        commit(&client, group, ("t", partition), offset).await;
    }
    let mut moved = member(&client, "moved", "new").build().await.unwrap();
    step(&mut moved).await;

    let monitor = ottla.monitor(FAST).await;
    monitor.group("deleted", |it| it["partitions"][0]["status"] == "STOP").await;
    for (group, lag) in [("quiet", 0), ("marker", 1), ("open", 1), ("moved", 0)] {
        let it = monitor.group(group, |_| true).await;
        assert_eq!(
            json!([it["status"], it["lag"], it["lag_seconds"]]),
            json!(["OK", lag, 0.0]),
            "{it}"
        );
    }
    moved.close().await.unwrap();
    let it = monitor.group("moved", |it| it["members"] == 0).await;
    assert_eq!(json!([it["status"], it["partitions"][1]["given_up"]]), json!(["OK", true]));

    client.admin().delete_groups(["deleted"]).await.remove(0).unwrap();
    monitor.group("deleted", |it| it["error"] == "no such group").await;
    let (code, body) = monitor.get("/v3/kafka/local/consumer/deleted/status").await;
    assert!(code == 404 && body.contains("NOTFOUND") && body.contains(r#""error":false"#));
    assert!(!monitor.get("/metrics").await.1.contains("deleted\""));

    cluster.append("t", 1, &["after the marker"]).await;
    monitor.group("marker", |it| it["status"] == "ERR").await;
}

async fn time_lag_is_the_age_of_the_oldest_unread_record(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    let producer = client.producer().build().await.unwrap();
    for hours in [3, 2, 1] {
        producer.send(Record::to("t").value("v").timestamp(now - hours * 3_600_000)).await.unwrap();
    }
    producer.close().await.unwrap();
    commit(&client, "g", ("t", 0), 1).await;
    let monitor = ottla.monitor("--interval 0.2 --window 600").await;
    let hours = |it: &serde_json::Value| (it["lag_seconds"].as_f64().unwrap() / 3600.0).round();
    let it = monitor.group("g", |it| it["produce_rate"] == 0.0).await;
    assert_eq!((hours(&it), &it["lag_seconds_measured"]), (2.0, &json!(true)));
    assert_eq!(cluster.request_count(Api::Fetch), 1, "an offset that stands is fetched once");

    cluster.delete_records(2).await;
    let it = monitor.group("g", |it| it["records_lost"] == 1).await;
    assert_eq!((hours(&it), &it["status"]), (1.0, &json!("WARN")));
}

#[tokio::test]
async fn without_leave_to_read_time_lag_is_a_lower_bound() {
    let (cluster, client, ottla) = Brokers::InProcess.start(1).await;
    let refusals = cluster.inject(Fault::error(29).on(Api::Fetch));
    cluster.append("t", 0, &["a"]).await;
    commit(&client, "g", ("t", 0), 0).await;
    let monitor = ottla.monitor("--interval 0.2 --window 600").await;
    let bound = |it: &serde_json::Value| it["lag_seconds_measured"] == false;
    monitor.group("g", |it| bound(it) && it["lag_seconds"].as_f64().unwrap() > 0.5).await;
    assert_eq!(refusals.count(), 1);
}

async fn a_cluster_that_is_down_is_unknown_and_affects_no_other(brokers: Brokers) {
    let (local, client, Ottla(local_servers)) = brokers.start(1).await;
    let (other, other_client, Ottla(other_servers)) = brokers.start(1).await;
    other.append("t", 0, &["a"]).await;
    for (client, group) in [(&client, "g"), (&other_client, "patient"), (&other_client, "g")] {
        commit(client, group, ("t", 0), 0).await;
    }
    let settings = format!(
        "[clusters.local]\nbootstrap-servers = {local_servers:?}\n\
         [clusters.other]\nbootstrap-servers = {other_servers:?}\n\
         [[groups]]\nmatch = 'pat.*'\nallowed-lag = 1"
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    let silence = local.inject(Fault::freeze());
    let mut monitor =
        Ottla(String::new()).monitor(&format!("{FAST} {}", file.path().display())).await;
    let status = async |path: &str| {
        monitor.json(&format!("/v3/kafka/{path}/status")).await["status"]["status"].clone()
    };
    assert_eq!(status("local/consumer/g").await, "ERR");
    assert_eq!(monitor.get("/v3/kafka/local/consumer").await.0, 503);
    until("the other is judged", async || status("other/consumer/g").await == "ERR").await;
    assert_eq!(status("other/consumer/patient").await, "OK");

    silence.release();
    monitor.group("g", |it| it["status"] == "OK").await;
    let silence = local.inject(Fault::freeze());
    let it = monitor.group("g", |it| it["status"] == "UNKNOWN").await;
    assert_eq!(json!([it["lag"], it["partitions"][0]["status"]]), json!([null, "UNKNOWN"]));
    assert_eq!(status("local/consumer/g").await, "ERR");
    let metrics = monitor.get("/metrics").await.1;
    assert!(
        metrics
            .contains("burrow_kafka_consumer_status{cluster=\"local\",consumer_group=\"g\"} 3\n")
    );
    assert!(metrics.contains("ottla_cluster_up{cluster=\"other\"} 1\n"));
    assert!(!metrics.contains("lag_total{cluster=\"local\""));
    silence.release();
    monitor.group("g", |it| it["status"] == "OK").await;

    terminate(&mut monitor.child).await;
}

#[tokio::test]
async fn a_partition_without_a_leader_makes_its_group_unknown() {
    let cluster = MockCluster::builder().topic("t", 1).listen().await.unwrap();
    commit(&cluster.client().build().await.unwrap(), "g", ("t", 0), 0).await;
    let monitor = Ottla(cluster.bootstrap_servers()).monitor(FAST).await;
    monitor.group("g", |it| it["status"] == "OK").await;
    cluster.remove_leader("t", 0).unwrap();
    monitor.group("g", |it| it["status"] == "UNKNOWN").await;
}

#[cfg(feature = "long")]
#[tokio::test]
async fn a_coordinator_that_is_offline_hides_no_group_of_the_others_on_kafka() {
    let kafka =
        ottla_testkit::Kafka::builder().brokers(3).config("offsets.topic.replication.factor", 1);
    let kafka = kafka.config("offsets.topic.num.partitions", 3).start().await.unwrap();
    let (client, ottla) = crate::kafka::connect(&kafka).await;
    ottla.text("topics create t --replica-assignment 1").await;
    let mut coordinated_by = std::collections::BTreeMap::new();
    for group in ["a", "b", "c"] {
        commit(&client, group, ("t", 0), 0).await;
        let described = client.admin().describe_group(group).await.unwrap();
        coordinated_by.insert(described.coordinator().id(), group);
    }
    let monitor = ottla.monitor("--interval 0.2 --window 600").await;
    monitor.group(coordinated_by[&3], |it| it["status"] == "OK").await;

    kafka.stop(3).await.unwrap();
    monitor.group(coordinated_by[&3], |it| it["status"] == "UNKNOWN").await;
    ottla.feed("produce -t t", b"v").await.unwrap();
    monitor.group(coordinated_by[&1], |it| it["status"] == "OK" && it["lag"] == 1).await;
    assert_eq!(monitor.group(coordinated_by[&3], |_| true).await["status"], "UNKNOWN");
}

async fn a_groups_name_stays_text_everywhere(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    cluster.append("t", 1, &["a", "b", "c"]).await;
    commit(&client, NASTY, ("t", 1), 1).await;
    let monitor = ottla.monitor(FAST).await;
    assert_eq!(monitor.json("/v3/kafka/local/consumer").await["consumers"], json!([NASTY]));
    assert_eq!(
        monitor.json("/v3/kafka/local/topic/t/consumers").await["consumers"],
        json!([NASTY])
    );
    assert_eq!(monitor.json("/v3/kafka/local/topic/t").await["offsets"], json!([0, 3]));
    let path = format!("/v3/kafka/local/consumer/{}", encode(NASTY));
    assert_eq!(monitor.json(&path).await["topics"]["t"][1]["current-lag"], 2);
    let status = &monitor.json(&format!("{path}/lag")).await["status"];
    assert_eq!(json!([status["group"], status["totallag"]]), json!([NASTY, 2]));

    let labels = r#"{cluster="local",consumer_group="<script>\"x\"\n/",topic="t",partition="1"}"#;
    let metrics = monitor.get("/metrics").await.1;
    assert!(
        metrics.contains(&format!("\nburrow_kafka_consumer_partition_lag{labels} 2\n")),
        "{metrics}"
    );
    for query in
        ["", "cluster=local&group=", "filter="].map(|it| format!("/?{it}{}", encode(NASTY)))
    {
        let (code, page) = monitor.get(&query).await;
        assert!(
            code == 200
                && page.contains("&lt;script&gt;&quot;x&quot;")
                && !page.contains("<script")
        );
    }
    assert_eq!(monitor.get("/burrow/admin").await, (200, "GOOD".to_owned()));
    assert_eq!(monitor.get("/v3/kafka/local/nothing").await.0, 404);
}

async fn the_time_to_catch_up_shows_only_while_a_group_gains(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["v"; 2000]).await;
    commit(&client, "g", ("t", 0), 0).await;
    let monitor = ottla.monitor("--interval 0.2 --window 600").await;
    let standing = monitor.group("g", |it| it["consume_rate"] == 0.0).await;
    assert!(standing["catch_up_seconds"].is_null(), "{standing}");
    commit(&client, "g", ("t", 0), 500).await;
    let it = monitor.group("g", |it| it["catch_up_seconds"].is_number()).await;
    let records = it["catch_up_seconds"].as_f64().unwrap() * it["consume_rate"].as_f64().unwrap();
    assert_eq!(json!([it["lag"], records.round(), it["produce_rate"]]), json!([1500, 1500.0, 0.0]));
}

ottla_testkit::on_both!(
    it_raises_none_of_burrows_false_alarms,
    time_lag_is_the_age_of_the_oldest_unread_record,
    a_cluster_that_is_down_is_unknown_and_affects_no_other,
    a_groups_name_stays_text_everywhere,
    the_time_to_catch_up_shows_only_while_a_group_gains,
);
