//! Exactly-once processors are killed and paused, and so are their brokers. Java counts the output.
#![cfg(unix)]

use std::process::Stdio;

use ottla::consumer::IsolationLevel;
use ottla::producer::Producer;
use ottla::{Client, Record};
use ottla_testkit::{Kafka, KafkaBuilder};
use rustix::process::{Pid, Signal, kill_process};
use support::java::Script;
use support::{ms, new_topic, numbers, secs};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

const RECORDS: usize = 200_000;
const PARTITIONS: i32 = 6;
/// Longer than a member's session.
const PAUSE: std::time::Duration = secs(8);

#[derive(Clone, Copy, Debug)]
enum Blow {
    KillProcessor(usize),
    PauseProcessor(usize),
    KillBroker(i32),
    PauseBroker(i32),
}

/// Three processors of one group, which copy `input` to `output`.
struct Pipeline {
    servers: String,
    protocol: &'static str,
    input: String,
    output: String,
    processors: Vec<Child>,
}

impl Pipeline {
    async fn new(kafka: &Kafka, client: &Client, protocol: &'static str) -> Self {
        let input = new_topic(client, PARTITIONS).await;
        let output = new_topic(client, PARTITIONS).await;
        let servers = kafka.bootstrap_servers();
        Self { servers, protocol, input, output, processors: Vec::new() }
    }

    /// A blow finds a transaction open only by luck, so the first processor crashes in one.
    async fn start(&mut self) {
        let mut first = self.command(0).env("CRASH", "1").spawn().unwrap();
        let _open = first.stdin.take();
        assert!(timeout(secs(300), first.wait()).await.unwrap().unwrap().success());
        self.processors = (0..3).map(|index| self.spawn(index)).collect();
    }

    fn spawn(&self, index: usize) -> Child {
        self.command(index).spawn().unwrap()
    }

    fn command(&self, index: usize) -> Command {
        let id = format!("{}-{index}", self.input);
        let mut command = Command::new(env!("CARGO_BIN_EXE_processor"));
        command.args([&self.servers, self.protocol, &self.input, &self.output, &id]);
        command.stdin(Stdio::piped()).kill_on_drop(true);
        command
    }

    fn signal(&self, index: usize, signal: Signal) {
        let id = self.processors[index].id().unwrap();
        kill_process(Pid::from_raw(id as i32).unwrap(), signal).unwrap();
    }

    async fn wait_until_committed(&self, client: &Client, count: usize) {
        let observer = client.consumer().group(&self.input).enable_auto_commit(false);
        let observer = observer.assign([(&*self.input, 0)]).build().await.unwrap();
        let deadline = Instant::now() + secs(300);
        loop {
            let partitions = (0..PARTITIONS).map(|partition| (&*self.input, partition));
            let offsets = observer.committed_offsets(partitions).await.unwrap_or_default();
            let committed: i64 = offsets.values().map(|offset| offset.offset()).sum();
            if committed >= count as i64 {
                return;
            }
            assert!(Instant::now() < deadline, "{}: stuck at {committed}", self.protocol);
            sleep(ms(200)).await;
        }
    }
}

async fn feed(producer: &Producer, pipelines: &[Pipeline], values: &[String]) {
    for pipeline in pipelines {
        for value in values {
            producer.send(Record::to(&pipeline.input).key(value).value(value)).await.unwrap();
        }
    }
    producer.flush().await.unwrap();
}

async fn strike(blow: Blow, kafka: &Kafka, pipelines: &mut [Pipeline]) {
    println!("{blow:?}");
    match blow {
        Blow::KillProcessor(index) => {
            for pipeline in pipelines {
                pipeline.processors[index].kill().await.unwrap();
                pipeline.processors[index] = pipeline.spawn(index);
            }
        }
        Blow::PauseProcessor(index) => {
            pipelines.iter().for_each(|pipeline| pipeline.signal(index, Signal::STOP));
            sleep(PAUSE).await;
            pipelines.iter().for_each(|pipeline| pipeline.signal(index, Signal::CONT));
        }
        Blow::KillBroker(id) => {
            kafka.kill(id).await.unwrap();
            kafka.restart(id).await.unwrap();
        }
        Blow::PauseBroker(id) => {
            kafka.pause(id).await.unwrap();
            sleep(PAUSE).await;
            kafka.resume(id).await.unwrap();
        }
    }
}

async fn each_output_is_read_once(builder: KafkaBuilder, blows: &[Blow]) {
    let kafka = builder.brokers(3).start().await.unwrap();
    let client = Client::builder().bootstrap_servers(kafka.bootstrap_servers());
    let client = client.request_timeout(secs(8)).build().await.unwrap();
    let producer = client.producer().build().await.unwrap();
    let mut pipelines = vec![Pipeline::new(&kafka, &client, "classic").await];
    if support::is_at_least(&kafka, [4, 0]) {
        pipelines.push(Pipeline::new(&kafka, &client, "consumer").await);
    }

    let values = numbers(0..RECORDS);
    let mut fed = 0;
    for (&blow, share) in blows.iter().zip(values.chunks(RECORDS.div_ceil(blows.len()))) {
        feed(&producer, &pipelines, share).await;
        if fed == 0 {
            futures_util::future::join_all(pipelines.iter_mut().map(Pipeline::start)).await;
        }
        // The blow must find them at work on this share.
        for pipeline in &pipelines {
            pipeline.wait_until_committed(&client, fed + 1).await;
        }
        strike(blow, &kafka, &mut pipelines).await;
        fed += share.len();
    }

    let mut script = Script::default();
    for pipeline in &pipelines {
        pipeline.wait_until_committed(&client, RECORDS).await;
        script.read(&pipeline.output);
    }
    for pipeline in &pipelines {
        let all = client.consumer().isolation_level(IsolationLevel::ReadUncommitted);
        let all = support::read_to_end(all, &pipeline.output).await.len();
        assert!(all > RECORDS, "{}: no transaction was aborted", pipeline.protocol);
        support::wait_until_stable(&client, &pipeline.output).await;
    }
    let read = script.run(&kafka).await.read;
    for Pipeline { protocol, output, .. } in &pipelines {
        let mut counts = vec![0; RECORDS];
        read[output].iter().for_each(|sample| counts[sample.text().parse::<usize>().unwrap()] += 1);
        let wrong = Vec::from_iter(counts.iter().enumerate().filter(|(_, n)| **n != 1).take(9));
        assert!(wrong.is_empty(), "{protocol}: inputs and their numbers of outputs: {wrong:?}");
    }
}

#[tokio::test]
async fn each_output_is_read_once_through_kills_and_pauses() {
    use Blow::*;
    let blows = [KillProcessor(0), KillBroker(1), PauseProcessor(1), PauseBroker(2)];
    each_output_is_read_once(Kafka::builder(), &blows).await;
}

#[tokio::test]
async fn each_output_is_read_once_through_many_faults_under_both_transaction_versions() {
    use Blow::*;
    let round = |n| {
        [KillProcessor(n), KillBroker(n as i32 + 1), PauseProcessor(n), PauseBroker(3 - n as i32)]
    };
    let blows = Vec::from_iter((0..3).flat_map(round));
    for level in [1, 2] {
        let builder = Kafka::builder().version("4.4.0").feature("transaction.version", level);
        each_output_is_read_once(builder, &blows).await;
    }
}
