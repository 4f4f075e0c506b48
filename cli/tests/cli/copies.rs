//! `consume --json | produce --json`.

use ottla::{Header, Record};
use serde_json::json;
use tokio::io::AsyncWriteExt;

use crate::cluster::Brokers;
use crate::support::{ended, interrupt, until};

async fn json_copies_every_byte_null_timestamp_and_partition(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    cluster.create_topic("copy", 2).await;
    let producer = client.producer().build().await.unwrap();
    let every_byte = Vec::from_iter(0..=255);
    let awkward = "\u{feff}é\r\n\"\u{2028}".as_bytes();
    let fields = [None, Some(&b""[..]), Some(&every_byte[..]), Some(awkward)];
    for (time, (key, value)) in (0..).zip(fields.iter().flat_map(|k| fields.map(|v| (*k, v)))) {
        let record =
            Record::to("t").partition(1).timestamp(time).nullable_key(key).nullable_value(value);
        let headers = [Header::new("h", key), Header::new("", None), Header::new("h", value)];
        producer.send(record.headers(headers)).await.unwrap();
    }
    // Each of these bytes takes six in JSON.
    producer.send(Record::to("t").partition(1).value(&vec![0; 1_000_000])).await.unwrap();
    producer.close().await.unwrap();
    let dump = ottla.feed("consume -t t -e --json", b"").await.unwrap();
    ottla.feed("produce -t copy --json", &dump).await.unwrap();
    let (copies, originals) = (cluster.records("copy", 1).await, cluster.records("t", 1).await);
    assert_eq!((copies.len(), originals.len()), (17, 17));
    for (a, b) in copies.iter().zip(&originals) {
        assert_eq!((a.key(), a.value(), a.timestamp()), (b.key(), b.value(), b.timestamp()));
        let headers = [a, b].map(|it| Vec::from_iter(it.headers().map(|h| (h.key(), h.value()))));
        assert_eq!(headers[0], headers[1]);
    }
}

async fn a_record_that_cannot_be_copied_as_it_was_is_an_error(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    let line = |field: &str, value| {
        let mut line = json!({
            "topic": "source", "partition": 0, "offset": 7, "timestamp": 1_700_000_000_000_i64,
            "timestamp_type": "CreateTime", "key": "k", "value": "v", "headers": [],
        });
        line[field] = value;
        line.to_string().into_bytes()
    };
    let (json, whole) = ("produce -t t --json", line("key", json!("k")));
    let (timeless, elsewhere) = (line("timestamp", json!(null)), line("partition", json!(5)));
    let header = line("headers", json!([{ "key": { "base64": "/w==" }, "value": null }]));
    ottla.fails(json, &timeless, "--new-timestamps").await;
    let impatient = format!("{json} -X topic.metadata.propagation.max.ms=100");
    ottla.fails(&impatient, &elsewhere, "--repartition").await;
    ottla.fails(json, &header, "name is not UTF-8").await;
    ottla.fails(json, &line("value", json!("v".repeat(2 << 20))), "max.request.size").await;
    ottla.fails(json, &whole[..whole.len() - 1], "line 1: EOF").await;
    assert!(cluster.records("t", 0).await.is_empty());

    ottla.feed(&format!("{json} --new-timestamps"), &timeless).await.unwrap();
    ottla.feed(&format!("{json} --repartition"), &elsewhere).await.unwrap();
    ottla.feed(&format!("{json} -p 0"), &elsewhere).await.unwrap();
    ottla.feed(&format!("{json} --keep-partition"), &whole).await.unwrap();
    assert_eq!(cluster.records("t", 0).await.len(), 4);

    ottla.text("topics create stamped --config message.timestamp.type=LogAppendTime").await;
    ottla.fails("produce -t stamped --json", &whole, "LogAppendTime").await;
    ottla.feed("produce -t stamped --json --new-timestamps", &whole).await.unwrap();
}

async fn a_signal_that_leaves_input_unsent_is_an_error(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    for (run, is_endless) in [(0, false), (1, true)] {
        let mut producer = ottla.spawn("produce -t t --json");
        let mut input = producer.stdin.take().unwrap();
        input.write_all(b"{\"value\":\"a\"}\n{\"value\":").await.unwrap();
        until("it has begun", async || cluster.records("t", 0).await.len() > run).await;
        interrupt(&producer).await;
        let write =
            async { while is_endless && input.write_all(b"\"b\"}\n{\"value\":").await.is_ok() {} };
        let ((is_success, stderr), ()) = tokio::join!(ended(producer), write);
        assert!(!is_success && stderr.contains("interrupted before the end"), "{stderr}");
    }
}

ottla_testkit::on_both!(
    json_copies_every_byte_null_timestamp_and_partition,
    a_record_that_cannot_be_copied_as_it_was_is_an_error,
    a_signal_that_leaves_input_unsent_is_an_error,
);
