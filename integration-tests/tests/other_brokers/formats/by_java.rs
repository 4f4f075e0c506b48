//! Messages that Kafka's own classes have written and read, served by the in-process cluster.

use ottla::ErrorKind;
use ottla::consumer::{Event, OffsetReset};
use support::consuming::next_records;
use support::{Sample, assert_error, mock};
use tokio::sync::OnceCell;

use super::assert_reads;

#[derive(Default)]
struct Log {
    name: String,
    sets: Vec<Vec<u8>>,
    records: Vec<Sample>,
}

/// It then stops the clock, for the in-process cluster.
async fn logs() -> &'static [Log] {
    static LOGS: OnceCell<Vec<Log>> = OnceCell::const_new();
    let run = async || {
        let (kafka, _) = crate::newest().await;
        let java = kafka.java_source("Messages.java", include_str!("Messages.java"));
        parse(&String::from_utf8(java.output().await.unwrap()).unwrap())
    };
    let logs = LOGS.get_or_init(run).await;
    assert_eq!(Vec::from_iter(logs.iter().map(|log| log.records.len())), [13; 12]);
    tokio::time::pause();
    logs
}

fn parse(output: &str) -> Vec<Log> {
    let bytes = |word: &str| {
        let digits = word.strip_prefix('x')?;
        let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
        Some(Vec::from_iter((0..digits.len()).step_by(2).map(byte)))
    };
    let mut logs = Vec::<Log>::new();
    for line in output.lines() {
        match (&Vec::from_iter(line.split(' '))[..], logs.last_mut()) {
            (["log", name], _) => logs.push(Log { name: name.to_string(), ..Log::default() }),
            (["set", set], Some(log)) => log.sets.push(bytes(set).unwrap()),
            (["record", offset, timestamp, key, value], Some(log)) => log.records.push(Sample {
                offset: offset.parse().unwrap(),
                timestamp: timestamp.parse().unwrap(),
                key: bytes(key),
                value: bytes(value),
                ..Sample::default()
            }),
            _ => panic!("Java printed: {line}"),
        }
    }
    logs
}

#[tokio::test]
async fn every_record_is_read_as_java_reads_it_from_any_offset_and_on_into_format_v2() {
    for Log { name, sets, records } in logs().await {
        let (cluster, client) = mock(1).await;
        cluster.create_topic(name, 1).unwrap();
        cluster.append_messages(name, 0, sets.concat().into()).unwrap();
        let offset = cluster.append(name, 0, ["new"]).unwrap();
        let timestamp = cluster.records(name, 0).unwrap().last().unwrap().timestamp();
        let all = [&records[..], &[Sample { offset, timestamp, ..Sample::of("new") }]].concat();
        assert_reads(&client, name, &all, &Vec::from_iter(0..=offset)).await;
    }
}

#[tokio::test]
async fn a_damaged_message_is_an_error_that_says_how_to_skip_it() {
    for Log { name, sets, records } in logs().await {
        let (cluster, client) = mock(1).await;
        let mut sets = sets.clone();
        // This set has only the offset 14.
        sets[2][100] ^= 1;
        cluster.append_messages("t", 0, sets.concat().into()).unwrap();
        let reader = client.consumer().assign_topics(["t"]);
        let mut reader = reader.auto_offset_reset(OffsetReset::Earliest).build().await.unwrap();
        let mut read = Vec::new();
        let error = loop {
            match reader.poll().await {
                Ok(Event::Records(records)) => read.extend(records.iter().map(Sample::from)),
                Ok(_) => {}
                Err(error) => break error,
            }
        };
        assert_eq!(read, records[..9], "{name}");
        assert_error(&error, ErrorKind::Corrupt, &["CRC", "seek to 15"]);
        reader.seek(("t", 0), 15).unwrap();
        assert_eq!(next_records(&mut reader).await.iter().next().unwrap().offset(), 15);
    }
}
