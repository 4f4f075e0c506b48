//! Where `consume` starts and ends, and what it says when that is not where it was asked to.

use ottla::Record;

use crate::cluster::Brokers;
use crate::support::{commit, lines, next_line};

async fn offsets_and_times_bound_what_is_read(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    let line = |n| format!("{{\"value\":\"{n}\",\"timestamp\":{}}}\n", n * 1000);
    let input = String::from_iter((0..9).map(line));
    ottla.feed("produce -t t --json", input.as_bytes()).await.unwrap();
    cluster.delete_records(1).await;
    for (options, expected, warning) in [
        ("-o beginning -c 2", "12", ""),
        ("-o 7 -e", "78", ""),
        ("-o 9 -e", "", ""),
        ("-o 99 -e", "", "offset 99 is past the end of t-0, which is at 9"),
        ("-o 0 -c 1", "1", "offset 0 is before the start of t-0, which is at 1"),
        ("-o -3 -e", "678", ""),
        ("-o -99 -c 1", "1", ""),
        ("-o end -e", "", ""),
        ("-o s@2500 -o e@6000", "345", ""),
        ("-o s@7000 -o e@99000", "78", ""),
        ("-G g -o -1 -e", "8", ""),
    ] {
        ottla.prints(&format!("consume -t t -f %s {options}"), expected, warning).await;
    }
    ottla.fails("consume -t t -o 99 -e -X auto.offset.reset=none", b"", "past the end").await;
}

async fn auto_offset_reset_is_obeyed_and_a_group_id_is_not(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a", "b"]).await;
    for (options, expected) in [("", ""), (" -G new", ""), (" -o beginning", "ab")] {
        let line = format!("consume -t t -e -f %s -X auto.offset.reset=latest{options}");
        ottla.prints(&line, expected, "").await;
    }
    ottla.fails("consume -t t -e -G g -X auto.offset.reset=none", b"", "auto.offset.reset").await;
    let perf = "perf consume -t t --records 2";
    let latest = format!("{perf} --timeout 1 -X auto.offset.reset=latest");
    ottla.fails(&latest, b"", "no record came").await;

    commit(&client, "g", ("t", 0), 2).await;
    let of_an_application = "-X group.id=g -X group.instance.id=one";
    ottla.prints(&format!("consume -t t -e -f %s {of_an_application}"), "ab", "").await;
    assert_eq!(ottla.json(&format!("{perf} {of_an_application}")).await[0]["records"], 2);
}

async fn a_pattern_reads_the_topics_whose_whole_names_match(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    for topic in ["eu.orders", "us.orders", "eu.orders.old"] {
        cluster.create_topic(topic, 1).await;
        cluster.append(topic, 0, &[topic]).await;
    }
    cluster.append("t", 0, &["t"]).await;
    for options in ["", " -G g", " -o -1", " -G h -p 0"] {
        let printed =
            ottla.text(&format!("consume -t ^.*orders -t t -t ^eu.orders -e{options}")).await;
        let mut lines = Vec::from_iter(printed.lines());
        lines.sort_unstable();
        assert_eq!(lines, ["eu.orders", "t", "us.orders"], "{options}");
    }
    ottla.fails("consume -t ^eu", b"", "a prefix ends in .*").await;
    ottla.fails("consume -t ^a)|(b", b"", "is not valid").await;
}

async fn an_open_transaction_that_holds_records_back_is_named(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a"]).await;
    let producer = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let open = producer.begin().await.unwrap();
    open.send(Record::to("t").value("b")).await.unwrap().await.unwrap();
    cluster.append("t", 0, &["c"]).await;
    let warning =
        "t-0 stopped at offset 1, 2 offsets before its end, because a transaction is open";
    for (options, expected, warning) in [
        ("-e", "a", warning),
        ("-e -G g", "a", warning),
        ("-o e@99000000000000", "a", warning),
        ("-o e@0", "", ""),
        ("-e -c 1", "a", ""),
        ("-e -X isolation.level=read_uncommitted", "abc", ""),
    ] {
        ottla.prints(&format!("consume -t t -f %s {options}"), expected, warning).await;
    }
}

#[tokio::test]
async fn a_partition_that_is_added_later_is_read_whole() {
    let cluster = ottla_testkit::MockCluster::builder().topic("t", 1).listen().await.unwrap();
    cluster.append("t", 0, ["a"]).unwrap();
    let ottla = crate::support::Ottla(cluster.bootstrap_servers());
    let mut consumer = ottla.spawn("consume -t t -o -1 -X metadata.max.age.ms=200");
    let mut output = lines(&mut consumer);
    assert_eq!(next_line(&mut output).await, "a");
    cluster.create_partitions("t", 2).unwrap();
    cluster.append("t", 1, ["b", "c"]).unwrap();
    assert_eq!(next_line(&mut output).await, "b");
}

ottla_testkit::on_both!(
    a_pattern_reads_the_topics_whose_whole_names_match,
    offsets_and_times_bound_what_is_read,
    auto_offset_reset_is_obeyed_and_a_group_id_is_not,
    an_open_transaction_that_holds_records_back_is_named,
);
