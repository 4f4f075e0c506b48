//! `produce`, `consume` and `perf`.

use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::cluster::Brokers;
use crate::support::{PATIENCE, lines, next_line, terminate, until};

async fn kcats_options_shape_records_both_ways(brokers: Brokers) {
    let (_cluster, _, ottla) = brokers.start(2).await;
    let produce = "produce -t t -p 1 -K : -Z -H a=1 -H b -z lz4";
    ottla.feed(produce, b"k:v:w\n\nbare\ngone:\n:anonymous").await.unwrap();
    let printed = ottla.text(r"consume -t t -e -Z -f %t/%p@%o:%k(%K)=%s(%S);%h\n").await;
    let expected = "t/1@0:k(1)=v:w(3);a=1,b=NULL\nt/1@1:NULL(-1)=bare(4);a=1,b=NULL\n\
                    t/1@2:gone(4)=NULL(-1);a=1,b=NULL\nt/1@3:NULL(-1)=anonymous(9);a=1,b=NULL\n";
    assert_eq!(printed, expected);
    assert_eq!(ottla.text(r"consume -t t -c 1 -K \t").await, "k\tv:w\n");
    assert_eq!(ottla.text("consume -t t -p 0 -e").await, "");
}

async fn text_is_the_same_however_it_was_saved(brokers: Brokers) {
    let (_cluster, _, ottla) = brokers.start(1).await;
    let windows = "\u{feff}é\r\nb\r\n\r\n";
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    for input in ["é\nb".as_bytes(), windows.as_bytes(), &utf16] {
        ottla.feed("produce -t t", input).await.unwrap();
    }
    ottla.feed("produce -t t --raw -c 1", windows.as_bytes()).await.unwrap();
    assert_eq!(ottla.text("consume -t t -e -D |").await, "é|b|é|b|é|b|\u{feff}é\r|");
}

async fn records_flow_while_the_pipes_are_open_and_a_closed_one_ends_quietly(brokers: Brokers) {
    let (_cluster, _, ottla) = brokers.start(1).await;
    let (mut producer, mut consumer) = (ottla.spawn("produce -t t"), ottla.spawn("consume -t t"));
    let (mut input, mut output) = (producer.stdin.take().unwrap(), lines(&mut consumer));
    for line in ["a", "b"] {
        input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        assert_eq!(next_line(&mut output).await, line);
    }
    drop(output);
    input.write_all(b"c\n").await.unwrap();
    let ended = timeout(PATIENCE, consumer.wait_with_output()).await.unwrap().unwrap();
    assert!(ended.status.success() && ended.stderr.is_empty(), "{ended:?}");
    terminate(&mut producer).await;
}

async fn a_group_commits_exactly_what_was_printed(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a", "b", "c", "d", "e"]).await;
    assert_eq!(ottla.text("consume -t t -G g -c 2").await, "a\nb\n");
    assert_eq!(cluster.commits().await[&0], 2);
    // An application's properties must not make a look at the topic move its group.
    assert_eq!(ottla.text("consume -t t -X group.id=g -e -f %s").await, "abcde");

    let mut unread = ottla.spawn("consume -t t -G g");
    drop(unread.stdout.take());
    assert!(timeout(PATIENCE, unread.wait()).await.unwrap().unwrap().success());
    assert_eq!(cluster.commits().await[&0], 2);

    let mut consumer = ottla.spawn("consume -t t -G g");
    let mut output = lines(&mut consumer);
    until("all is printed", async || next_line(&mut output).await == "e").await;
    terminate(&mut consumer).await;
    assert_eq!(cluster.commits().await[&0], 5);
    assert!(cluster.members().await.is_empty());
}

async fn a_producer_fails_if_any_record_does(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    let json = "produce -t t --json";
    ottla.fails(json, b"{\"value\":\"a\"}\n{\"key\":\"k\"}", "line 2: missing field `value`").await;
    ottla.fails(json, b"{\"value\":null,\"id\":7}", "unknown field `id`").await;
    ottla.fails(json, b"[null,null]", "one JSON object").await;
    ottla.fails("produce -t t", &vec![b'x'; 2 << 20], "max.request.size").await;
    ottla.fails("produce -t t", &vec![b'x'; 20 << 20], "line 1 is far longer").await;
    assert_eq!(cluster.records("t", 0).await.len(), 1);

    // It ends although its input is still open.
    ottla.text("topics create tiny --config max.message.bytes=20").await;
    let mut producer = ottla.spawn("produce -t tiny");
    let mut input = producer.stdin.take().unwrap();
    input.write_all(b"a\n").await.unwrap();
    let ended = timeout(PATIENCE, producer.wait_with_output()).await.unwrap().unwrap();
    let stderr = String::from_utf8(ended.stderr).unwrap();
    assert!(!ended.status.success() && stderr.contains("max.message.bytes"), "{stderr}");
    ottla.fails("perf produce -t tiny --records 5 --size 1", b"", "max.message.bytes").await;
}

async fn perf_moves_exactly_the_records_asked_for(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "abcde").unwrap();
    let path = file.path().display();
    let line =
        format!("perf produce -t t --records 50 --size 7 --keyed --rate 500 --payload-file {path}");
    let report = &ottla.json(&line).await[0];
    let counts = json!([report["records"], report["bytes"], report["latency_samples"]]);
    assert_eq!(counts, json!([50, 750, 50]));
    assert!(report["records_per_second"].as_f64().unwrap() < 520.0);
    let second = cluster.records("t", 0).await.remove(1);
    assert_eq!((second.key(), second.value()), (Some(&b"00000001"[..]), Some(&b"cdeabcd"[..])));

    assert_eq!(ottla.json("perf consume -t t -G g --records 30").await[0]["bytes"], 450);
    assert_eq!(cluster.commits().await[&0], 30);
    ottla.fails("perf consume -t t --records 51 --timeout 3", b"", "no record came for 3s").await;
}

ottla_testkit::on_both!(
    kcats_options_shape_records_both_ways,
    text_is_the_same_however_it_was_saved,
    records_flow_while_the_pipes_are_open_and_a_closed_one_ends_quietly,
    a_group_commits_exactly_what_was_printed,
    a_producer_fails_if_any_record_does,
    perf_moves_exactly_the_records_asked_for,
);
