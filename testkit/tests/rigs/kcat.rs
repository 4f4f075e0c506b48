//! librdkafka, through `kcat`, against the in-process cluster.

use std::{process::Stdio, time::Duration};

use ottla_testkit::{Api, Fault, MockCluster};
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::timeout,
};

use crate::wire::eventually;

fn spawn(cluster: &MockCluster, arguments: &str) -> Child {
    Command::new("kcat")
        .args(["-b", &cluster.bootstrap_servers()])
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .expect("the feature `kcat` needs the program kcat")
}

async fn finish(mut kcat: Child, input: &str) -> String {
    kcat.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = timeout(Duration::from_secs(60), kcat.wait_with_output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
async fn librdkafka_writes_once_through_a_lost_reply_and_reads_it_back() {
    let cluster = MockCluster::builder().brokers(3).topic("t", 1).listen().await.unwrap();
    let lost = cluster.inject(Fault::drop_reply().on(Api::Produce).times(1));
    let mut expected = String::new();
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let line = format!("{codec}:{}\n", "x".repeat(200));
        let arguments = format!("-P -E -t t -K : -z {codec} -X enable.idempotence=true");
        finish(spawn(&cluster, &arguments), &line).await;
        expected += &line;
    }
    finish(spawn(&cluster, "-P -t t -K : -X transactional.id=txn"), "in:transaction\n").await;
    expected += "in:transaction\n";
    assert_eq!(finish(spawn(&cluster, "-C -t t -K : -e"), "").await, expected);
    assert_eq!((lost.count(), cluster.watermarks("t", 0).unwrap()), (1, 0..7));
}

#[tokio::test]
async fn librdkafka_members_share_a_topic_and_commit() {
    let cluster = MockCluster::builder().brokers(3).listen().await.unwrap();
    for strategy in ["range", "cooperative-sticky"] {
        cluster.create_topic(strategy, 2).unwrap();
        let arguments = format!(
            "-G {strategy} -c 1 -X partition.assignment.strategy={strategy} \
             -X auto.offset.reset=earliest -X heartbeat.interval.ms=100 {strategy}"
        );
        let [first, second] = [(); 2].map(|()| spawn(&cluster, &arguments));
        eventually(async || {
            let members = cluster.group_members(strategy);
            (members.iter().filter(|it| it.assignment().len() == 1).count() == 2).then_some(())
        })
        .await;
        cluster.append(strategy, 0, ["a"]).unwrap();
        // Its reader leaves, and the other's commit could be refused during that rebalance.
        eventually(async || {
            let members = cluster.group_members(strategy);
            matches!(&members[..], [only] if only.assignment().len() == 2).then_some(())
        })
        .await;
        cluster.append(strategy, 1, ["b"]).unwrap();
        let mut read = [finish(first, "").await, finish(second, "").await];
        read.sort();
        assert_eq!(read, ["a\n", "b\n"]);
        assert!(cluster.committed_offsets(strategy).into_values().eq([1, 1]));
    }
}
