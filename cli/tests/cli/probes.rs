//! What the monitor's probes cost, and what they still find out.

use std::time::{Duration, UNIX_EPOCH};

use futures_util::future::join_all;
use ottla::admin::OffsetSpec;
use ottla::{Client, OffsetAndMetadata, Record};
use ottla_testkit::Api;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cluster::Brokers;
use crate::support::{Monitor, Ottla, commit, until};

const PARTITIONS: i32 = 100;
/// A batch of 1 MB holds this many records.
const BATCH: i64 = 100;
const HOUR: i64 = 3_600_000;

/// Writes one batch of 1 MB to each of these partitions of `t`.
async fn write_batches(client: &Client, partitions: std::ops::Range<i32>, age: i64) {
    let producer = client.producer().batch_size(1_040_000).linger(Duration::from_secs(20));
    let producer = producer.build().await.unwrap();
    let timestamp = UNIX_EPOCH.elapsed().unwrap().as_millis() as i64 - age;
    for partition in partitions {
        for _ in 0..BATCH {
            let record = Record::to("t").partition(partition).value(&[b'x'; 10_000]);
            producer.send(record.timestamp(timestamp)).await.unwrap();
        }
        producer.flush().await.unwrap();
    }
    producer.close().await.unwrap();
}

async fn commit_everywhere(client: &Client, group: String, offset: i64) {
    let offsets = (0..PARTITIONS).map(|it| (("t", it), OffsetAndMetadata::new(offset)));
    let results = client.admin().alter_group_offsets(&group, offsets).await;
    results.into_iter().for_each(Result::unwrap);
}

async fn monitor_with(ottla: &Ottla, settings: &str) -> Monitor {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    ottla.monitor(&file.path().display().to_string()).await
}

async fn received_bytes(monitor: &Monitor) -> f64 {
    let metrics = monitor.get("/metrics").await.1;
    let series = "ottla_cluster_received_bytes{cluster=\"local\"} ";
    metrics.lines().find_map(|line| line.strip_prefix(series)).unwrap().parse().unwrap()
}

async fn statuses(monitor: &Monitor, group: &str) -> Vec<Value> {
    let group = monitor.group(group, |_| true).await;
    group["partitions"].as_array().unwrap().iter().map(|it| it["status"].clone()).collect()
}

async fn twenty_groups_on_large_batches_are_judged_for_under_a_megabyte_a_second(brokers: Brokers) {
    let (_cluster, client, ottla) = brokers.start_with(1, PARTITIONS).await;
    write_batches(&client, 0..PARTITIONS, 2 * HOUR).await;
    write_batches(&client, 0..PARTITIONS, 0).await;
    // Each log ends in a marker, and the even ones then in an open transaction.
    let producer =
        client.producer().transactional_id("x").transaction_timeout(Duration::from_secs(600));
    let producer = producer.build_transactional().await.unwrap();
    let committed = producer.begin().await.unwrap();
    for partition in 0..PARTITIONS {
        committed.send(Record::to("t").partition(partition).value("a")).await.unwrap();
    }
    committed.commit().await.unwrap();
    let open = producer.begin().await.unwrap();
    for partition in (0..PARTITIONS).step_by(2) {
        open.send(Record::to("t").partition(partition).value("a")).await.unwrap().await.unwrap();
    }
    let (admin, marker) = (client.admin(), 2 * BATCH + 1);
    until("the markers are written", async || {
        let ends = admin.list_offsets((0..PARTITIONS).map(|it| (("t", it), OffsetSpec::Latest)));
        ends.await.into_iter().all(|end| end.unwrap().offset() > marker)
    })
    .await;
    // Each kind has five groups. `late` and `timely` keep moving, in the old batch and the new one.
    let commit_kind = async |kind: &str, offset: i64, apart: i64| {
        let commit = |n| commit_everywhere(&client, format!("{kind}-{n}"), offset + n * apart);
        join_all((0..5).map(commit)).await;
    };
    commit_kind("done", marker, 0).await;
    commit_kind("dead", 7, 40).await;
    let advance = async |step: i64| {
        tokio::join!(commit_kind("late", step, 2), commit_kind("timely", BATCH + step, 2));
    };
    advance(0).await;

    let started = Instant::now();
    let settings = "interval = 2\nwindow = 12\nmax-time-lag = '1h'";
    let monitor = monitor_with(&ottla, settings).await;
    let polled_at =
        async || monitor.json("/api/clusters").await["clusters"][0]["polled_at"].clone();
    for step in 1..=8 {
        let before = polled_at().await;
        advance(step).await;
        until("the next poll", async || polled_at().await != before).await;
    }

    for (kind, status) in [("late", "WARN"), ("timely", "OK"), ("done", "OK"), ("dead", "STOP")] {
        for group in (0..5).map(|n| format!("{kind}-{n}")) {
            assert_eq!(statuses(&monitor, &group).await, [status; PARTITIONS as usize], "{group}");
        }
    }
    let (bytes, seconds) = (received_bytes(&monitor).await, started.elapsed().as_secs_f64());
    println!("{bytes} bytes in {seconds:.1} s");
    assert!(bytes > 2e6 && bytes < seconds * 1e6, "{bytes} bytes in {seconds} s");
}

async fn one_batch_is_fetched_once_for_all_groups_and_as_they_move(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    write_batches(&client, 0..1, 2 * HOUR).await;
    for group in 0..20 {
        commit(&client, &format!("g{group}"), ("t", 0), group * 3).await;
    }
    let monitor = ottla.monitor("--interval 0.2 --window 600").await;
    commit(&client, "g0", ("t", 0), 80).await;
    monitor.group("g0", |it| it["lag"] == 20).await;
    for group in 0..20 {
        let it = monitor.group(&format!("g{group}"), |_| true).await;
        let hours = (it["lag_seconds"].as_f64().unwrap() / 3600.0).round();
        assert_eq!(json!([hours, it["lag_seconds_measured"]]), json!([2.0, true]));
    }
    assert_eq!(cluster.request_count(Api::Fetch), 1);
}

async fn large_aborted_batches_raise_no_alarm_while_others_wait_to_be_measured(brokers: Brokers) {
    let (_cluster, client, ottla) = brokers.start_with(1, 20).await;
    write_batches(&client, 0..19, HOUR).await;
    let producer = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let aborted = producer.begin().await.unwrap();
    for _ in 0..3 {
        let record = Record::to("t").partition(19).value(&[b'x'; 200_000]);
        aborted.send(record).await.unwrap().await.unwrap();
    }
    aborted.abort().await.unwrap();
    commit(&client, "waiting", ("t", 19), 0).await;
    for partition in 0..19 {
        commit(&client, "dead", ("t", partition), 0).await;
    }
    let monitor = ottla.monitor("--interval 0.5 --window 600").await;
    monitor.group("waiting", |it| it["reason"] == "caught up: no readable record is left").await;
    assert!(received_bytes(&monitor).await < 6e6);
}

async fn an_excerpt_of_a_batch_of_very_many_records_ends_early_and_holds_its_offset(
    brokers: Brokers,
) {
    let (_cluster, client, _) = brokers.start(1).await;
    let producer = client.producer().batch_size(1_000_000).linger(Duration::from_secs(20));
    let producer = producer.build().await.unwrap();
    for _ in 0..40_000 {
        producer.send(Record::to("t").partition(0).value("")).await.unwrap();
    }
    producer.close().await.unwrap();
    for (from, offsets) in [(5, 0..16_389), (39_999, 32_768..40_000), (40_000, 40_000..40_000)] {
        let excerpt = client.admin().read_excerpts([(("t", 0), from, 1)]).await.remove(0).unwrap();
        assert_eq!(excerpt.offsets(), offsets);
        assert!(excerpt.records().iter().map(|it| it.offset()).eq(offsets));
        assert_eq!(excerpt.bytes(), excerpt.batch_bytes());
    }
}

#[tokio::test]
async fn either_limit_at_zero_turns_probes_off() {
    let (cluster, client, ottla) = Brokers::InProcess.start(1).await;
    cluster.append("t", 0, &["a"]).await;
    commit(&client, "g", ("t", 0), 0).await;
    for key in ["probes", "probe-bytes-per-second"] {
        let monitor = monitor_with(&ottla, &format!("{key} = 0")).await;
        assert_eq!(monitor.group("g", |_| true).await["lag_seconds_measured"], false);
    }
    assert_eq!(cluster.request_count(Api::Fetch), 0);
}

ottla_testkit::on_both!(
    an_excerpt_of_a_batch_of_very_many_records_ends_early_and_holds_its_offset,
    twenty_groups_on_large_batches_are_judged_for_under_a_megabyte_a_second,
    one_batch_is_fetched_once_for_all_groups_and_as_they_move,
    large_aborted_batches_raise_no_alarm_while_others_wait_to_be_measured,
);
