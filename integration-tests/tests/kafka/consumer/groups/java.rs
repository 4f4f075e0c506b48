//! Groups that mix our members with Java's `VerifiableConsumer`.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::join_all;
use ottla::consumer::assignor::{
    Assignment, Assignor, CooperativeSticky, Group, Range, RoundRobin, Sticky,
};
use ottla::producer::Producer;
use ottla::{Client, Record, TopicPartition};
use ottla_testkit::JavaProcess;
use serde_json::Value;
use support::consuming::Protocol;
use support::crowd::{Crowd, Step, Witness};
use support::{eventually, is_at_least, ms, new_topic, shared_kafka};

use super::{HEARTBEAT, crowd, member};

/// Java members, all in one JVM. A member's name is its place in `witnesses`.
struct Jvm {
    servers: String,
    commands: (Producer, String),
    witnesses: Mutex<Vec<Option<Witness>>>,
}

impl Jvm {
    /// With no assignors, the member uses KIP-848.
    async fn start(&self, crowd: &Crowd, assignors: &[&str]) -> usize {
        let name = {
            let mut witnesses = self.witnesses.lock().unwrap();
            witnesses.push(Some(crowd.witness("java")));
            witnesses.len() - 1
        };
        let class = |it| format!("org.apache.kafka.clients.consumer.{it}Assignor");
        let classes = Vec::from_iter(assignors.iter().map(class)).join(",");
        let protocol = match assignors {
            [] => "--group-protocol consumer".to_owned(),
            _ => format!("--consumer.config classic.properties --assignment-strategy {classes}"),
        };
        let (servers, topic) = (&self.servers, crowd.topic());
        let place = format!("--bootstrap-server {servers} --topic {topic} --group-id {topic}");
        self.command(format!("start {name} {place} --verbose {protocol}")).await;
        name
    }

    async fn stop(&self, name: usize) {
        self.command(format!("stop {name}")).await;
        eventually("Java leaves", async || self.witnesses.lock().unwrap()[name].is_none()).await;
    }

    async fn command(&self, line: String) {
        let (producer, topic) = &self.commands;
        producer.send(Record::to(topic).value(&line)).await.unwrap().await.unwrap();
    }

    async fn listen(&self, mut process: JavaProcess) {
        while let Some(line) = process.next_line().await.unwrap() {
            let [name, micros, text] = Vec::from_iter(line.splitn(3, ' '))[..] else { continue };
            // The tool also prints notes on its options.
            let Ok(event) = serde_json::from_str::<Value>(text) else { continue };
            let time = UNIX_EPOCH + Duration::from_micros(micros.parse().unwrap());
            let slot = &mut self.witnesses.lock().unwrap()[name.parse::<usize>().unwrap()];
            let witness = slot.clone().unwrap();
            let note = |of: &Value, step| {
                witness.note(time, of["partition"].as_i64().unwrap() as i32, step);
            };
            let partitions = event["partitions"].as_array().into_iter().flatten();
            match event["name"].as_str().unwrap() {
                "partitions_assigned" => partitions.for_each(|it| note(it, Step::Assigned)),
                "partitions_revoked" => partitions.for_each(|it| note(it, Step::Revoked)),
                "record_data" => {
                    let value = event["value"].as_str().unwrap().parse().unwrap();
                    note(&event, Step::Processed(event["offset"].as_i64().unwrap(), value));
                }
                "shutdown_complete" => {
                    witness.leave(Step::Lost);
                    *slot = None;
                }
                _ => {}
            }
        }
    }
}

/// One of our assignors, which counts the rounds that it leads.
#[derive(Clone)]
struct Counted(&'static dyn Assignor, Arc<AtomicUsize>);

impl Assignor for Counted {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn is_cooperative(&self) -> bool {
        self.0.is_cooperative()
    }

    fn user_data(&self, previous: &[TopicPartition], generation: i32) -> Option<Bytes> {
        self.0.user_data(previous, generation)
    }

    fn assign(&self, group: &Group) -> Assignment {
        self.1.fetch_add(1, Relaxed);
        self.0.assign(group)
    }
}

/// Java leads three members, and then we do. `assignor` has Java's name for ours.
async fn mix(client: &Client, jvm: &Jvm, assignor: Option<(&str, &'static dyn Assignor)>) {
    let (mut crowd, led) = (crowd(client, ms(50)).await, Arc::new(AtomicUsize::new(0)));
    let javas = Vec::from_iter(assignor.map(|(name, _)| name));
    let ours = match assignor {
        Some((_, it)) => member(client, &crowd, Protocol::Eager).assignor(Counted(it, led.clone())),
        None => member(client, &crowd, Protocol::Consumer),
    };
    // Only then has the leader understood what the other client's members had.
    let is_sticky = javas.iter().all(|name| name.contains("Sticky"));
    let assert_only_a_share_moved = |before: Vec<usize>| {
        let moved = before.iter().zip(crowd.owners()).filter(|(old, new)| *old != new).count();
        assert!(!is_sticky || moved == 2, "{javas:?}: {before:?} became {:?}", crowd.owners());
    };

    let leader = jvm.start(&crowd, &javas).await;
    crowd.settle().await;
    let _first = crowd.join(ours.clone()).await;
    crowd.settle().await;
    let before = crowd.owners();
    let follower = jvm.start(&crowd, &javas).await;
    crowd.settle().await;
    assert_only_a_share_moved(before);
    assert_eq!(led.load(Relaxed), 0, "{javas:?}");

    tokio::join!(jvm.stop(leader), jvm.stop(follower));
    crowd.settle().await;
    let follower = jvm.start(&crowd, &javas).await;
    crowd.settle().await;
    let (before, rounds) = (crowd.owners(), led.load(Relaxed));
    let _second = crowd.join(ours).await;
    crowd.settle().await;
    assert_only_a_share_moved(before);
    assert_eq!(led.load(Relaxed) > rounds, assignor.is_some(), "{javas:?}");
    jvm.stop(follower).await;
    crowd.finish().await.assert_ours_exact();
}

/// Kafka's two rolling restarts: first offer both assignors, and then only the cooperative one.
async fn roll(client: &Client, jvm: &Jvm) {
    let mut crowd = crowd(client, ms(50)).await;
    let plain = member(client, &crowd, Protocol::Eager);
    let mut ours = crowd.join(plain.clone().assignor(Range)).await;
    let mut java = jvm.start(&crowd, &["Range"]).await;
    crowd.settle().await;
    let both = plain.clone().assignor(CooperativeSticky).assignor(Range);
    for (builder, javas, halfway) in [
        (both, &["CooperativeSticky", "Range"][..], "range"),
        (plain.assignor(CooperativeSticky), &["CooperativeSticky"][..], "cooperative-sticky"),
    ] {
        let assert_chosen = async |name: &str| {
            crowd.settle().await;
            let group = client.admin().describe_group(crowd.topic()).await.unwrap();
            assert_eq!(group.assignor(), Some(name));
        };
        ours.leave().await;
        ours = crowd.join(builder).await;
        assert_chosen(halfway).await;
        jvm.stop(java).await;
        java = jvm.start(&crowd, javas).await;
        assert_chosen("cooperative-sticky").await;
    }
    jvm.stop(java).await;
    crowd.finish().await.assert_ours_exact();
}

#[tokio::test]
async fn groups_mix_with_java_under_each_assignor_and_roll_from_eager_to_cooperative() {
    let (kafka, client) = &shared_kafka().await;
    let (servers, topic) = (kafka.bootstrap_servers(), new_topic(client, 1).await);
    let process = kafka.java_source("Members.java", include_str!("Members.java"));
    let settings = format!("heartbeat.interval.ms={}", HEARTBEAT.as_millis());
    let process = process.args([&servers, &topic]).file("classic.properties", settings);
    let commands = (client.producer().build().await.unwrap(), topic);
    let jvm = &Jvm { servers, commands, witnesses: Mutex::default() };
    let assignors: [Option<(&str, &dyn Assignor)>; 5] = [
        Some(("Range", &Range)),
        Some(("RoundRobin", &RoundRobin)),
        Some(("Sticky", &Sticky)),
        Some(("CooperativeSticky", &CooperativeSticky)),
        None,
    ];
    let is_offered = |assignor: &Option<_>| assignor.is_some() || is_at_least(kafka, [4, 0]);
    let mixes =
        assignors.into_iter().filter(is_offered).map(|it| mix(client, jvm, it).boxed_local());
    let mut process = process.spawn().await.unwrap();
    // It compiles its source first, which is slow beside the load that the groups make.
    while process.next_line().await.unwrap().expect("the JVM has ended") != "ready" {}
    tokio::select! {
        () = jvm.listen(process) => panic!("the JVM has ended"),
        _ = join_all(mixes.chain([roll(client, jvm).boxed_local()])) => {}
    }
}
