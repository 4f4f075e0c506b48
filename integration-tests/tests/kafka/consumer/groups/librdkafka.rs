//! A group moves from librdkafka to us and back, through `kcat`.

use std::process::Stdio;
use std::time::SystemTime;

use futures_util::future::join_all;
use ottla_testkit::Anomaly;
use support::consuming::Protocol;
use support::crowd::{Crowd, Step, Witness};
use support::{ms, secs, shared_kafka};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;

use super::{HEARTBEAT, crowd, member};

struct Kcat(Child, JoinHandle<()>);

impl Kcat {
    fn join(servers: &str, crowd: &Crowd, assignor: &str) -> Self {
        // One pipe keeps its records and its rebalances in order.
        let mut child = Command::new("sh")
            .args(["-c", r#"exec kcat "$@" 2>&1"#, "sh", "-b", servers, "-G", crowd.topic(), "-u"])
            .args(["-f", r"record %p %o %s\n", "-X", "auto.offset.reset=earliest"])
            .args(["-X", &format!("heartbeat.interval.ms={}", HEARTBEAT.as_millis())])
            .args(["-X", &format!("partition.assignment.strategy={assignor}"), crowd.topic()])
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let witness = crowd.witness("librdkafka");
        let listener = tokio::spawn(async move {
            while let Some(line) = lines.next_line().await.unwrap() {
                note(&witness, &line);
            }
            witness.leave(Step::Revoked);
        });
        Self(child, listener)
    }

    async fn leave(mut self) {
        let id = self.0.id().expect("kcat has ended").to_string();
        Command::new("sh").args(["-c", r#"kill "$0""#, &id]).status().await.unwrap();
        assert!(tokio::time::timeout(secs(60), self.0.wait()).await.unwrap().unwrap().success());
        self.1.await.unwrap();
    }
}

fn note(witness: &Witness, line: &str) {
    let now = SystemTime::now();
    if let ["record", partition, offset, value] = Vec::from_iter(line.split(' '))[..] {
        let step = Step::Processed(offset.parse().unwrap(), value.parse().unwrap());
        witness.note(now, partition.parse().unwrap(), step);
    } else if line.contains(" rebalanced") {
        let step = if line.contains("revoke") { Step::Revoked } else { Step::Assigned };
        for (partition, _) in line.split('[').filter_map(|rest| rest.split_once(']')) {
            witness.note(now, partition.parse().unwrap(), step);
        }
    } else if !line.contains("Reached end") {
        println!("kcat: {line}");
    }
}

#[tokio::test]
async fn members_are_swapped_for_ours_one_by_one_and_back() {
    let (kafka, client) = &shared_kafka().await;
    let size = if cfg!(feature = "long") { 3 } else { 2 };
    let kinds = [(Protocol::Eager, "range"), (Protocol::Cooperative, "cooperative-sticky")];
    join_all(kinds.map(|(protocol, assignor)| async move {
        let (mut crowd, servers) = (crowd(client, ms(20)).await, kafka.bootstrap_servers());
        let (mut theirs, mut ours) = (Vec::new(), Vec::new());
        for _ in 0..size {
            theirs.push(Kcat::join(&servers, &crowd, assignor));
            crowd.settle().await;
        }
        for kcat in std::mem::take(&mut theirs) {
            // After a signal, kcat commits one more record without printing it.
            crowd.at_rest(kcat.leave()).await;
            ours.push(crowd.join(member(client, &crowd, protocol)).await);
            crowd.settle().await;
        }
        for member in ours {
            member.leave().await;
            theirs.push(Kcat::join(&servers, &crowd, assignor));
            crowd.settle().await;
        }
        let mut verdict = crowd.finish().await;
        // kcat prints no times, so its steps may be taken down after those that they led to.
        verdict.report = verdict.report.allow(Anomaly::TwoOwners).allow(Anomaly::Skipped);
        verdict.assert_ours_exact();
    }))
    .await;
}
