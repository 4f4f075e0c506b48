//! What `consume -G` commits when its output fails, or its reader does.

use std::fs::File;

use ottla::Record;
use ottla::admin::OffsetSpec;
use ottla_testkit::{Api, Fault};
use tokio::io::AsyncReadExt;

use crate::cluster::Brokers;
use crate::support::{ended, interrupt, lines, member, next_line, terminate, until};

async fn a_reader_that_ends_early_gets_nothing_committed(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(2).await;
    // One is far more than a pipe holds, and the other far less.
    cluster.append("t", 0, &["a record of some length"; 20_000]).await;
    cluster.append("t", 1, &["a", "b", "c"]).await;
    for options in ["", " -p 1 -e", " -p 1 -c 2", " -X group.protocol=consumer"] {
        let line = format!("consume -t t -G g -X auto.commit.interval.ms=600000{options}");
        let mut consumer = ottla.spawn(&line);
        // The rest stays in the pipe.
        consumer.stdout.take().unwrap().read_u8().await.unwrap();
        let (is_success, stderr) = ended(consumer).await;
        assert_eq!(cluster.commits().await, [].into(), "{options}");
        assert!(is_success && stderr.contains("was closed"), "{options}: {stderr}");
    }
}

async fn records_that_wait_in_a_pipe_are_not_committed(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a"]).await;
    let options = "-X auto.commit.interval.ms=20 -X fetch.max.wait.ms=50";
    let mut consumer = ottla.spawn(&format!("consume -t t -G g {options}"));
    let mut output = consumer.stdout.take().unwrap();
    output.read_exact(&mut [0; 2]).await.unwrap();
    until("it is committed", async || cluster.commits().await.get(&0) == Some(&1)).await;

    cluster.append("t", 0, &["b", "c"]).await;
    output.read_u8().await.unwrap();
    let fetches = cluster.request_count(Api::Fetch);
    until("commits were due", async || cluster.request_count(Api::Fetch) > fetches + 5).await;
    // As on Ctrl-C, which reaches both ends of the pipe.
    interrupt(&consumer).await;
    drop(output);
    assert!(ended(consumer).await.0);
    assert_eq!(cluster.commits().await[&0], 1);
}

async fn a_closed_pipe_is_noticed_while_no_records_come(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a", "b"]).await;
    let mut consumer = ottla.spawn("consume -t t -G g -X auto.commit.interval.ms=20");
    consumer.stdout.take().unwrap().read_u8().await.unwrap();
    assert!(ended(consumer).await.0);
    assert!(cluster.commits().await.values().all(|&offset| offset == 0));
}

async fn a_full_disk_is_an_error_and_commits_nothing(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a", "b"]).await;
    // On a slow machine the periodic commit would store the starting position.
    let line = "consume -t t -G g -e -X auto.commit.interval.ms=600000";
    let into = |file: File| ottla.command(line).stdout(file).spawn().unwrap();
    let (is_success, stderr) = ended(into(File::create("/dev/full").unwrap())).await;
    assert!(!is_success && stderr.contains("standard output: No space left"), "{stderr}");
    assert!(!ended(into(File::open("/dev/null").unwrap())).await.0, "it is read-only");
    assert_eq!(cluster.commits().await, [].into());

    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(ended(into(file.reopen().unwrap())).await.0);
    assert_eq!(std::fs::read(&file).unwrap(), b"a\nb\n");
    assert_eq!(cluster.commits().await[&0], 2);
}

async fn an_error_halfway_commits_what_was_printed(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["a", "b"]).await;
    let mut consumer = ottla.spawn("consume -t t -G g");
    let mut output = lines(&mut consumer);
    until("all is printed", async || next_line(&mut output).await == "b").await;
    let _damage = cluster.inject(Fault::corrupt_records().on(Api::Fetch));
    // A fetch that is already waiting would escape the fault.
    let fetches = cluster.request_count(Api::Fetch);
    until("it fetches again", async || cluster.request_count(Api::Fetch) > fetches).await;
    cluster.append("t", 0, &["c"]).await;
    assert!(!ended(consumer).await.0);
    assert_eq!(cluster.commits().await[&0], 2);
}

async fn counted_runs_print_each_record_once_and_pass_markers(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    cluster.append("t", 0, &["a", "b", "c"]).await;
    let producer = client.producer().transactional_id("x").build_transactional().await.unwrap();
    let transaction = producer.begin().await.unwrap();
    for value in ["d", "e", "f"] {
        transaction.send(Record::to("t").partition(1).value(value)).await.unwrap();
    }
    transaction.commit().await.unwrap();
    let end =
        async || client.admin().list_offsets([(("t", 1), OffsetSpec::LastStable)]).await.remove(0);
    until("the marker is written", async || end().await.unwrap().offset() == 4).await;
    let mut printed = Vec::new();
    for limit in ["-c 2", "-c 2", "-e"] {
        printed.extend(ottla.text(&format!("consume -t t -G g -f %s {limit}")).await.chars());
    }
    printed.sort();
    assert_eq!(String::from_iter(printed), "abcdef");
    assert_eq!(cluster.commits().await, [(0, 3), (1, 4)].into());
}

async fn a_rebalance_commits_what_was_printed(brokers: Brokers) {
    let (cluster, client, ottla) = brokers.start(2).await;
    let options = "-X auto.commit.interval.ms=600000 -X heartbeat.interval.ms=100";
    let mut consumer = ottla.spawn(&format!("consume -t t -G g {options}"));
    let mut output = lines(&mut consumer);
    for partition in [0, 1] {
        cluster.append("t", partition, &["a"]).await;
        next_line(&mut output).await;
    }
    let _other = member(&client, "g", "t").build().await.unwrap();
    until("both are committed", async || cluster.commits().await == [(0, 1), (1, 1)].into()).await;
    terminate(&mut consumer).await;
}

async fn a_start_at_the_end_is_committed_before_its_first_record(brokers: Brokers) {
    let (cluster, _, ottla) = brokers.start(1).await;
    cluster.append("t", 0, &["old"]).await;
    let line = "consume -t t -G g -X auto.offset.reset=latest -X auto.commit.interval.ms=600000";
    let mut unread = ottla.spawn(line);
    drop(unread.stdout.take());
    until("it fetches", async || cluster.request_count(Api::Fetch) > 0).await;
    cluster.append("t", 0, &["new"]).await;
    assert!(ended(unread).await.0);
    assert_eq!(ottla.text(&format!("{line} -e")).await, "new\n");
}

ottla_testkit::on_both!(
    a_reader_that_ends_early_gets_nothing_committed,
    records_that_wait_in_a_pipe_are_not_committed,
    a_closed_pipe_is_noticed_while_no_records_come,
    a_full_disk_is_an_error_and_commits_nothing,
    an_error_halfway_commits_what_was_printed,
    counted_runs_print_each_record_once_and_pass_markers,
    a_rebalance_commits_what_was_printed,
    a_start_at_the_end_is_committed_before_its_first_record,
);
