//! Records pass unchanged between us and librdkafka, which the `kcat` program stands for.

use std::process::Stdio;

use ottla::Record;
use ottla_testkit::Kafka;
use support::{CODECS, Sample, assert_same, new_topic, read_to_end, shared_kafka, write_samples};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

/// Between a key and its value, and between records. No sample has these bytes.
const KEY_END: &str = "<key end>";
const RECORD_END: &str = "<record end>";

/// Its standard output and error.
async fn kcat(kafka: &Kafka, topic: &str, arguments: &[&str], input: Vec<u8>) -> (Vec<u8>, String) {
    let mut command = Command::new("kcat");
    command.args(["-b", &kafka.bootstrap_servers(), "-t", topic]).args(arguments);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.kill_on_drop(true).spawn().expect("kcat must be installed");
    let mut stdin = child.stdin.take().unwrap();
    let write = async move { stdin.write_all(&input).await };
    let (_, output) = tokio::try_join!(write, child.wait_with_output()).unwrap();
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    assert!(output.status.success(), "{log}");
    (output.stdout, log)
}

/// Returns kcat's log. It takes a null key or value as an empty one, unless `-Z` is given.
async fn produce(kafka: &Kafka, topic: &str, options: &[&str], samples: &[Sample]) -> String {
    let mut input = Vec::new();
    for Sample { key, value, .. } in samples {
        input.extend(key.iter().flatten().chain(KEY_END.as_bytes()));
        input.extend(value.iter().flatten().chain(RECORD_END.as_bytes()));
    }
    let fixed = ["-P", "-K", KEY_END, "-D", RECORD_END, "-X", "enable.idempotence=true"];
    kcat(kafka, topic, &[&fixed, options].concat(), input).await.1
}

/// What kcat prints for a sample under [`FORMAT`]. It cuts a header's value at a zero byte.
fn as_printed(sample: &Sample) -> Vec<u8> {
    let Sample { partition, offset, timestamp, key, value, headers } = sample;
    let len = |bytes: &Option<Vec<u8>>| bytes.as_ref().map_or(-1, |bytes| bytes.len() as i64);
    let headers = headers.iter().map(|(name, value)| {
        let value = value.as_deref().unwrap_or(b"NULL").split(|&byte| byte == 0).next().unwrap();
        format!("{name}={}", str::from_utf8(value).unwrap())
    });
    let headers = Vec::from_iter(headers).join(",");
    let line = format!("{partition} {offset} {timestamp} {} {} {headers} ", len(key), len(value));
    line.bytes().chain([key, value].into_iter().flatten().flatten().copied()).collect()
}

const FORMAT: &str = "%p %o %T %K %S %h %k%s";

#[tokio::test]
async fn librdkafka_reads_ours_in_every_codec() {
    let (kafka, client) = shared_kafka().await;
    let samples = Sample::varied();
    for (compression, name) in CODECS {
        let topic = new_topic(&client, 1).await;
        write_samples(client.producer(), compression, &topic, &samples).await;
        let options = ["-C", "-e", "-f", FORMAT, "-X", "check.crcs=true"];
        let (printed, _) = kcat(kafka, &topic, &options, Vec::new()).await;
        let mut rest = &printed[..];
        for sample in &samples {
            let found = rest.strip_prefix(&as_printed(sample)[..]);
            let start = rest[..rest.len().min(200)].escape_ascii();
            rest = found.unwrap_or_else(|| panic!("{name}: {sample:?} came as {start}"));
        }
        assert!(rest.is_empty(), "{name}: kcat read more than was written");
    }
}

#[tokio::test]
async fn we_read_librdkafkas_in_every_codec() {
    let (kafka, client) = shared_kafka().await;
    let headers = [("twice", Some("1")), ("null", None), ("twice", Some(""))];
    let headers = Vec::from(headers.map(|(name, value)| (name.to_owned(), value.map(Vec::from))));
    let mut samples = Sample::varied();
    samples.iter_mut().for_each(|sample| (sample.timestamp, sample.headers) = (0, headers.clone()));
    // One run of kcat writes nulls or empty fields, and not both.
    let is_empty = |field: &Option<Vec<u8>>| field.as_ref().is_some_and(Vec::is_empty);
    let (mut empties, nulls): (Vec<_>, Vec<_>) =
        samples.into_iter().partition(|sample| is_empty(&sample.key) || is_empty(&sample.value));
    empties.retain(|sample| sample.key.is_some() && sample.value.is_some());
    let mut expected = [&nulls[..], &empties].concat();
    (0..).zip(&mut expected).for_each(|(offset, sample)| sample.offset = offset);

    for (_, name) in CODECS {
        let topic = new_topic(&client, 1).await;
        let options = ["-z", name, "-d", "msg", "-H", "twice=1", "-H", "null", "-H", "twice="];
        let log = produce(kafka, &topic, &[&options[..], &["-Z"]].concat(), &nulls).await;
        // It falls back to no compression when it doubts the broker.
        assert!(name == "none" || log.contains(&format!(", {name})")), "{name} is unused: {log}");
        produce(kafka, &topic, &options, &empties).await;
        let mut read = read_to_end(client.consumer(), &topic).await;
        assert!(read.iter().all(|sample| sample.timestamp > 1_700_000_000_000));
        read.iter_mut().for_each(|sample| sample.timestamp = 0);
        assert_same(name, &read, &expected);
    }
}

#[tokio::test]
async fn each_partitioner_puts_records_where_librdkafkas_does() {
    let (kafka, client) = shared_kafka().await;
    for hash in ["consistent", "murmur2", "fnv1a"] {
        for (name, spreads_keyless) in [(hash.to_owned(), false), (format!("{hash}_random"), true)]
        {
            let (topic, setting) = (new_topic(&client, 13).await, format!("partitioner={name}"));
            // The first is empty, which this one takes for no key.
            let keys = support::varied_keys(1000).into_iter();
            let keys = keys.skip(usize::from(name == "consistent_random"));
            let mut samples =
                Vec::from_iter(keys.map(|key| Sample { key: Some(key), ..Sample::of("v") }));
            produce(kafka, &topic, &["-X", &setting], &samples).await;
            if !spreads_keyless {
                samples.push(Sample::of("v"));
                produce(kafka, &topic, &["-X", &setting, "-Z"], &[Sample::of("v")]).await;
            }
            let theirs = read_to_end(client.consumer(), &topic).await;
            assert_eq!(theirs.len(), samples.len());

            let producer = client.producer().properties(&setting.parse().unwrap());
            let (producer, mut deliveries) = (producer.build().await.unwrap(), Vec::new());
            for sample in &theirs {
                let record = Record::to(&topic).nullable_key(sample.key.as_deref());
                deliveries.push(producer.send(record).await.unwrap());
            }
            for (sample, ours) in theirs.iter().zip(deliveries) {
                assert_eq!(ours.await.unwrap().partition(), sample.partition, "{name}: {sample:?}");
            }
        }
    }
}
