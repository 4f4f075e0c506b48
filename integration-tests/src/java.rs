//! The Java client, driven by a script. Starting a JVM is slow, so one script does many things.
//!
//! A record is the words `topic partition offset timestamp key value`, then a name and a value for
//! each header. Bytes are `null`, or `x` and their hex digits.

use std::collections::BTreeMap;
use std::fmt::Write;

use ottla_testkit::Kafka;

use crate::{Sample, secs};

/// Commands for the Java client.
#[derive(Debug, Default)]
pub struct Script(String);

/// What a script did.
#[derive(Debug, Default)]
pub struct Outcome {
    /// The partition and offset of each record sent, in order.
    pub sent: Vec<(i32, i64)>,
    /// The records of each topic read, by partition and offset.
    pub read: BTreeMap<String, Vec<Sample>>,
}

impl Script {
    /// Starts the producer that later commands use, with settings such as `"acks=1 linger.ms=9"`.
    pub fn producer(&mut self, settings: &str) -> &mut Self {
        self.command(format!("producer {settings}").trim_end())
    }

    /// Sends a record. Under partition -1 the Java client chooses.
    pub fn send(&mut self, topic: &str, sample: &Sample) -> &mut Self {
        let Sample { partition, offset, timestamp, key, value, headers } = sample;
        let mut line = format!("send {topic} {partition} {offset} {timestamp}");
        encode(&mut line, key.as_deref());
        encode(&mut line, value.as_deref());
        for (name, value) in headers {
            encode(&mut line, Some(name.as_bytes()));
            encode(&mut line, value.as_deref());
        }
        self.command(&line)
    }

    /// Reads a topic from its beginning to its end, under `read_committed`.
    pub fn read(&mut self, topic: &str) -> &mut Self {
        self.command(&format!("read {topic}"))
    }

    /// Adds `flush`, `begin`, `commit` or `abort`.
    pub fn command(&mut self, line: &str) -> &mut Self {
        self.0.extend([line, "\n"]);
        self
    }

    /// Runs the commands.
    pub async fn run(&mut self, kafka: &Kafka) -> Outcome {
        let peer = kafka.java_source("Peer.java", include_str!("Peer.java"));
        let peer = peer.arg(kafka.bootstrap_servers()).stdin(std::mem::take(&mut self.0));
        let output = String::from_utf8(peer.timeout(secs(300)).output().await.unwrap()).unwrap();
        let mut outcome = Outcome::default();
        for line in output.lines() {
            match Vec::from_iter(line.split(' '))[..] {
                ["sent", partition, offset] => {
                    outcome.sent.push((partition.parse().unwrap(), offset.parse().unwrap()));
                }
                ["read", topic, ref words @ ..] => {
                    outcome.read.entry(topic.to_owned()).or_default().push(parse(words));
                }
                _ => panic!("Java printed: {line}"),
            }
        }
        outcome.read.values_mut().for_each(|samples| samples.sort());
        outcome
    }
}

fn parse(words: &[&str]) -> Sample {
    let name = |word| String::from_utf8(decode(word).unwrap()).unwrap();
    Sample {
        partition: words[0].parse().unwrap(),
        offset: words[1].parse().unwrap(),
        timestamp: words[2].parse().unwrap(),
        key: decode(words[3]),
        value: decode(words[4]),
        headers: words[5..].chunks(2).map(|pair| (name(pair[0]), decode(pair[1]))).collect(),
    }
}

fn encode(line: &mut String, bytes: Option<&[u8]>) {
    line.push_str(if bytes.is_some() { " x" } else { " null" });
    bytes.into_iter().flatten().for_each(|byte| write!(line, "{byte:02x}").unwrap());
}

fn decode(word: &str) -> Option<Vec<u8>> {
    let digits = word.strip_prefix('x')?;
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    Some((0..digits.len()).step_by(2).map(byte).collect())
}
