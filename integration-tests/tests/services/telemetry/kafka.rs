//! What a real broker's plugin gets from us, beside what it gets from the Java client.

use std::collections::BTreeSet;
use std::path::Path;

use ottla::Client;
use ottla::admin::{ConfigChange, ConfigResource, NewTopic};
use ottla::consumer::OffsetReset;
use ottla_testkit::{Backend, Kafka};
use support::consuming::read;
use support::{eventually, now_millis};
use tokio::process::Command;

use super::{producer, write};

const SOURCE: &str = include_str!("Exporter.java");

/// A line that the plugin wrote.
#[derive(Debug)]
struct Point {
    client: String,
    instance: String,
    is_terminating: bool,
    labels: String,
    /// Its name, its kind and its attributes.
    series: [String; 3],
    value: f64,
    nanos: i64,
}

fn points(file: &Path) -> Vec<Point> {
    let text = std::fs::read_to_string(file).unwrap();
    let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
    let point = |line: &str| {
        let words = Vec::from_iter(line.split('\t').map(str::to_owned));
        let [client, instance, last, labels, name, kind, attributes, value, nanos] =
            words.try_into().unwrap();
        let (value, nanos) = (value.parse().unwrap(), nanos.parse().unwrap());
        let series = [name, kind, attributes];
        Point { client, instance, is_terminating: last == "true", labels, series, value, nanos }
    };
    whole_lines.map(point).collect()
}

/// It runs on this machine, as it must reach the plugin and its file.
async fn start_broker(folder: &Path, pushes: &Path) -> Kafka {
    let mut entries = Kafka::builder().jars().await.unwrap();
    entries.push(folder.to_owned());
    let class_path = std::env::join_paths(entries).unwrap().into_string().unwrap();
    std::fs::write(folder.join("Exporter.java"), SOURCE).unwrap();
    std::fs::write(pushes, "").unwrap();
    let mut javac = Command::new("javac");
    javac.args(["-proc:none", "-cp", &class_path, "Exporter.java"]).current_dir(folder);
    assert!(javac.status().await.expect("install a JDK").success());
    let builder = (Kafka::builder().backend(Backend::Jvm))
        .system_property("java.class.path", class_path)
        .system_property("pushes", pushes.display())
        .config("metric.reporters", "Exporter");
    builder.start().await.unwrap()
}

async fn subscribe(kafka: &Kafka, interval: &str) {
    let tool = kafka.java("org.apache.kafka.tools.ClientMetricsCommand");
    let tool =
        tool.args(["--bootstrap-server", &kafka.bootstrap_servers(), "--alter", "--name", "all"]);
    tool.args(["--metrics", "*", "--interval", interval]).output().await.unwrap();
}

#[tokio::test]
async fn opentelemetrys_parser_reads_our_pushes_and_java_has_each_series_on_kafka() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pushes");
    let kafka = start_broker(folder.path(), &file).await;
    subscribe(&kafka, "500").await;
    let client = Client::connect(kafka.bootstrap_servers()).await.unwrap();
    client.admin().create_topic(NewTopic::new("t").partitions(1)).await.unwrap();
    let change = ConfigChange::new(ConfigResource::group("s"));
    let change = change.set("share.auto.offset.reset", "earliest");
    client.admin().alter_configs([change]).await.remove(0).unwrap();

    let producer = producer(&client).await;
    write(&producer, 3).await;
    let consumer = client.consumer().group("g").subscribe(["t"]);
    let mut consumer = consumer.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
    read(&mut consumer, 3).await;
    consumer.commit().await.unwrap();
    let mut sharer = client.share_consumer().group("s").subscribe(["t"]).build().await.unwrap();
    let records = sharer.poll().await.unwrap();
    let shared = records.iter().count();
    records.commit().await.unwrap();
    // The broker now refuses the old subscription's id.
    subscribe(&kafka, "600").await;
    write(&producer, 2).await;
    let java = kafka.java_source("Exporter.java", SOURCE).arg(kafka.bootstrap_servers());
    java.output().await.unwrap();
    producer.close().await.unwrap();
    let ids = [
        producer.metrics().client_instance_id(),
        consumer.metrics().client_instance_id(),
        sharer.metrics().client_instance_id(),
    ];
    consumer.close().await.unwrap();
    sharer.close().await.unwrap();
    eventually("each has made its terminating push", async || {
        let all = points(&file);
        ids.iter()
            .all(|id| all.iter().any(|it| it.is_terminating && Some(&it.instance) == id.as_ref()))
    })
    .await;

    let (ours, java): (Vec<_>, Vec<_>) =
        points(&file).into_iter().partition(|it| it.client == "ottla");
    let series = |points: &[Point]| BTreeSet::from_iter(points.iter().map(|it| it.series.clone()));
    assert_eq!(&series(&ours) - &series(&java), BTreeSet::new(), "{:#?}", series(&java));
    assert_eq!(series(&ours).len(), 42, "{:#?}", series(&ours));
    let sum = |name: &str| -> f64 {
        let name = format!("org.apache.kafka.{name}");
        ours.iter().filter(|it| it.series[0] == name).map(|it| it.value).sum()
    };
    assert_eq!(sum("producer.record.send.total"), 5.0);
    assert_eq!(sum("consumer.fetch.manager.records.consumed.total"), 3.0);
    assert_eq!(sum("consumer.share.fetch.manager.records.consumed.total"), shared as f64);
    assert!(ours.iter().any(|it| it.labels.starts_with("group_id=g,group_member_id=")));
    assert!(ours.iter().all(|it| (0..600_000).contains(&(now_millis() - it.nanos / 1_000_000))));

    a_process_that_closes_nothing_makes_its_terminating_push(&kafka, &client, &file).await;
}

async fn a_process_that_closes_nothing_makes_its_terminating_push(
    kafka: &Kafka,
    client: &Client,
    file: &Path,
) {
    for end in ["dropped", "static"] {
        client.admin().create_topic(NewTopic::new(end).partitions(1)).await.unwrap();
        for work in ["produce", "consume"] {
            let mut program = Command::new(env!("CARGO_BIN_EXE_exiting"));
            program.args([&kafka.bootstrap_servers(), end, work, end]).kill_on_drop(true);
            assert!(program.status().await.unwrap().success());
        }
        let label = format!("group_id={end}");
        eventually(end, async || {
            points(file).iter().any(|it| it.is_terminating && it.labels.starts_with(&label))
        })
        .await;
    }
}
