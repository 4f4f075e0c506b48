//! Processes that end without closing their producers and consumers.

use futures_util::{StreamExt, stream};
use ottla::Client;
use ottla_testkit::{Api, Fault, MockCluster};
use support::consuming::{fill, write_keyed};
use support::{
    Sample, is_at_least, new_topic, numbers, read_to_end, secs, shared_kafka, values,
    wait_until_stable,
};
use tokio::process::Command;

struct Ended {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

async fn run(servers: &str, name: &str, words: &str) -> Ended {
    let mut command = Command::new(env!("CARGO_BIN_EXE_exiting"));
    command.args([servers, name]).args(words.split_whitespace()).kill_on_drop(true);
    let output = tokio::time::timeout(secs(180), command.output()).await.expect(words).unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ended { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// With an hour to wait, an exit that waits for more than its work fails the test.
async fn run_cleanly(servers: &str, name: &str, words: &str) {
    let ended = run(servers, name, &format!("patient {words}")).await;
    assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{words}");
}

async fn run_with_loss(cluster: &MockCluster, words: &str, expected: &[&str]) -> Ended {
    let ended = run(&cluster.bootstrap_servers(), "t", words).await;
    assert_eq!((ended.code, ended.stderr.lines().count()), (Some(0), 1), "{}", ended.stderr);
    for phrase in expected {
        assert!(ended.stderr.contains(phrase), "{words}: {}", ended.stderr);
    }
    ended
}

async fn for_every_ending(test: impl AsyncFn(String)) {
    let endings = ["", "exit", "threads", "threads exit"].into_iter();
    let all = endings.flat_map(|end| ["", "static", "task"].map(|owner| format!("{end} {owner}")));
    stream::iter(all).for_each_concurrent(6, |words| test(words)).await;
}

async fn read_values(client: &Client, topic: &str) -> Vec<String> {
    read_to_end(client.consumer(), topic).await.iter().map(Sample::text).collect()
}

async fn listening() -> MockCluster {
    support::mock_builder().topic("t", 1).listen().await.unwrap()
}

#[tokio::test]
async fn accepted_records_are_written() {
    let (kafka, client) = shared_kafka().await;
    for_every_ending(async |words| {
        let topic = new_topic(&client, 1).await;
        run_cleanly(&kafka.bootstrap_servers(), &topic, &format!("produce {words}")).await;
        assert_eq!(read_values(&client, &topic).await, numbers(0..100), "{words}");
    })
    .await;
}

#[tokio::test]
async fn a_consumer_commits_and_leaves_its_group() {
    let (kafka, client) = shared_kafka().await;
    for_every_ending(async |words| {
        let name = new_topic(&client, 1).await;
        write_keyed(&client, &name, 100, 1).await;
        let is_new = words.contains("threads") && is_at_least(kafka, [4, 0]);
        let words = format!("consume {words} {}", if is_new { "kip-848" } else { "" });
        run_cleanly(&kafka.bootstrap_servers(), &name, &words).await;
        let offsets = client.admin().list_group_offsets([&name]).await.remove(0).unwrap();
        assert_eq!(Vec::from_iter(offsets.values().map(|it| it.offset())), [100], "{words}");
        assert!(
            client.admin().describe_group(&name).await.unwrap().members().is_empty(),
            "{words}"
        );
    })
    .await;
}

#[tokio::test]
async fn an_open_transaction_is_aborted() {
    let (kafka, client) = shared_kafka().await;
    for words in ["transaction", "transaction static exit"] {
        let topic = new_topic(&client, 1).await;
        run_cleanly(&kafka.bootstrap_servers(), &topic, words).await;
        wait_until_stable(&client, &topic).await;
        assert!(read_values(&client, &topic).await.is_empty());
    }
    // Kafka's own timeout would have aborted those too.
    let cluster = listening().await;
    run_cleanly(&cluster.bootstrap_servers(), "t", "transaction static exit").await;
    assert_eq!((cluster.request_count(Api::EndTxn), values(&cluster, "t", 0).len()), (1, 0));
}

#[tokio::test]
async fn silent_brokers_are_given_up_and_the_loss_is_printed() {
    let cluster = listening().await;
    fill(&cluster, 0..1, 100);
    // With a position to start from, the consumer's only commit is its last.
    run_cleanly(&cluster.bootstrap_servers(), "t", "consume").await;
    fill(&cluster, 0..1, 100);
    cluster.inject(Fault::black_hole().on(Api::Produce).on(Api::OffsetCommit));
    tokio::join!(
        run_with_loss(&cluster, "produce brief", &["gave up on", " records"]),
        run_with_loss(&cluster, "produce static exit brief", &["gave up on", " records"]),
        run_with_loss(&cluster, "consume brief", &["the last commit", "\"t\""]),
    );
}

#[tokio::test]
async fn records_that_are_refused_at_the_end_are_printed_and_logged() {
    let cluster = listening().await;
    cluster.set_topic_config("t", "max.message.bytes", "10").unwrap();
    for words in ["produce patient log", "produce patient log static"] {
        let ended = run_with_loss(&cluster, words, &["100 records", "max.message.bytes"]).await;
        assert!(ended.stdout.contains("ERROR") && ended.stdout.contains("records=100"));
    }
}

#[tokio::test]
async fn nothing_is_waited_for_without_need_or_with_a_timeout_of_zero() {
    let cluster = listening().await;
    for words in ["idle static", "idle static given exit"] {
        run_cleanly(&cluster.bootstrap_servers(), "t", words).await;
    }
    let ended = run(&cluster.bootstrap_servers(), "t", "produce static off").await;
    assert_eq!((ended.code, &*ended.stderr, values(&cluster, "t", 0).len()), (Some(0), "", 0));
}

#[tokio::test]
async fn a_callback_that_exits_is_not_waited_for() {
    let ended = run(&listening().await.bootstrap_servers(), "t", "produce callback patient").await;
    assert_eq!((ended.code, ended.stdout.trim()), (Some(3), "Some(99)"), "{}", ended.stderr);
}

#[tokio::test]
async fn a_given_runtime_is_used_while_it_runs_and_otherwise_the_loss_is_printed() {
    let cluster = listening().await;
    run_with_loss(&cluster, "produce given patient static", &["100 records", "shut down"]).await;
    run_with_loss(&cluster, "produce given patient exit", &["a batch", "not running"]).await;
    run_cleanly(&cluster.bootstrap_servers(), "t", "produce given threads static exit").await;
    assert_eq!(values(&cluster, "t", 0), numbers(0..100));
    run_with_loss(&cluster, "consume given patient", &["the last commit", "shut down"]).await;
}
