//! What `consume --share-group` accepts, on real Kafka.

use std::fs::File;

use ottla::Client;
use ottla_testkit::{SchemaFormat, SchemaRegistry};
use tokio::io::AsyncReadExt;

use crate::share_groups::with_topic;
use crate::support::{Ottla, ended, interrupt, lines, next_line, terminate, until};

async fn lag(client: &Client, group: &str) -> u64 {
    client.admin().group_lag(group).await.unwrap().partitions()[0].lag().unwrap()
}

#[tokio::test]
async fn a_count_accepts_that_many_and_spends_no_delivery_of_the_others() {
    let (_, client, ottla) = with_topic("counted", 1).await;
    let line = "consume -t counted --share-group counting";
    ottla.prints(&format!("{line} --from-beginning -c 2"), "a\nb\n", "").await;
    assert_eq!(lag(&client, "counting").await, 3);
    ottla.prints(&format!("{line} --from-beginning -c 1 -f %o=%s"), "2=c", "").await;
    assert_eq!(lag(&client, "counting").await, 2);

    let member = client.share_consumer().group("counting").subscribe(["counted"]);
    let records = member.min_held_records(5).build().await.unwrap().poll().await.unwrap();
    assert!(records.iter().map(|it| (it.offset(), it.delivery_count())).eq([(3, 1), (4, 1)]));
}

#[tokio::test]
async fn nothing_is_accepted_after_a_closed_pipe_or_a_full_disk() {
    let (_, client, ottla) = with_topic("piped", 1).await;
    ottla.text("groups reset piping --share -t piped --to-earliest --execute").await;
    let line = "consume -t piped --share-group piping";
    for options in ["", " -c 3"] {
        let mut consumer = ottla.spawn(&format!("{line}{options}"));
        consumer.stdout.take().unwrap().read_u8().await.unwrap();
        let (is_success, stderr) = ended(consumer).await;
        assert!(is_success && stderr.contains("was closed"), "{options}: {stderr}");
    }
    let full = ottla.command(line).stdout(File::create("/dev/full").unwrap()).spawn().unwrap();
    let (is_success, stderr) = ended(full).await;
    assert!(!is_success && stderr.contains("standard output: No space left"), "{stderr}");
    assert_eq!(lag(&client, "piping").await, 5);
}

#[tokio::test]
async fn records_are_accepted_as_the_reader_takes_them_and_not_while_they_wait_in_the_pipe() {
    let (_, client, ottla) = with_topic("slow", 1).await;
    ottla.text("groups reset reading --share -t slow --to-earliest --execute").await;
    let line = "consume -t slow --share-group reading";
    let mut consumer = ottla.spawn(line);
    let mut output = consumer.stdout.take().unwrap();
    output.read_exact(&mut [0; 5]).await.unwrap();
    until("two are accepted", async || lag(&client, "reading").await == 3).await;
    // As on Ctrl-C, which reaches both ends of the pipe.
    interrupt(&consumer).await;
    drop(output);
    assert!(ended(consumer).await.0);
    assert_eq!(lag(&client, "reading").await, 3);

    let mut consumer = ottla.spawn(line);
    let mut output = lines(&mut consumer);
    for value in ["c", "d", "e"] {
        assert_eq!(next_line(&mut output).await, value);
    }
    terminate(&mut consumer).await;
    assert_eq!(lag(&client, "reading").await, 0);
}

#[tokio::test]
async fn more_records_than_a_broker_locks_at_once_are_each_printed_once() {
    let (_, client, ottla) = with_topic("many", 1).await;
    let numbers = String::from_iter((5..6000).map(|number| format!("{number}\n")));
    ottla.feed("produce -t many", numbers.as_bytes()).await.unwrap();
    let line = r"consume -t many --share-group bulk --from-beginning -c 5000 -f %o\n";
    let offsets = String::from_iter((0..5000).map(|offset| format!("{offset}\n")));
    ottla.prints(line, &offsets, "").await;
    assert_eq!(lag(&client, "bulk").await, 1000);
}

#[tokio::test]
async fn a_pattern_reads_the_topics_that_match() {
    let (_, _, ottla) = with_topic("matched-1", 1).await;
    with_topic("matched-2", 1).await;
    with_topic("unmatched-3", 1).await;
    let line = r"consume -t ^matched-.* --share-group matching --from-beginning -c 10 -f %t\n";
    let printed = ottla.text(line).await;
    let counts =
        ["matched-1", "matched-2"].map(|it| printed.lines().filter(|&line| line == it).count());
    assert_eq!(counts, [5, 5]);
}

#[tokio::test]
async fn a_record_that_its_schema_cannot_read_is_not_accepted() {
    let (_, client, ottla) = with_topic("framed", 1).await;
    let registry = SchemaRegistry::start().await.unwrap();
    registry.register("framed-value", SchemaFormat::Avro, r#""int""#).unwrap();
    let url = registry.url();
    ottla.feed(&format!("produce -t framed -r {url}"), b"7").await.unwrap();
    ottla.feed("produce -t framed", b"\0\0\0\0\x63").await.unwrap();
    let line = format!("consume -t framed --share-group framing --from-beginning -r {url}");
    ottla.prints(&format!("{line} -c 6"), "a\nb\nc\nd\ne\n7\n", "").await;
    ottla.fails(&line, b"", "offset 6: cannot deserialize the value: schema 99").await;
    assert_eq!(lag(&client, "framing").await, 1);
}

#[tokio::test]
async fn options_that_make_no_sense_with_a_share_group_are_errors() {
    for options in ["-G g", "-p 0", "-o beginning", "-e"] {
        for flag in ["--share-group q", "--from-beginning"] {
            let line = format!("consume -t t {flag} {options}");
            let stderr = Ottla(String::new()).feed(&line, b"").await.unwrap_err();
            assert!(stderr.contains("cannot be used with"), "{stderr}");
        }
    }
    let (_, _, ottla) = with_topic("refused", 1).await;
    let stderr = ottla.feed("consume -t refused --from-beginning", b"").await.unwrap_err();
    assert!(stderr.contains("--share-group"), "{stderr}");
    let line = "consume -t refused --share-group q -X enable.auto.commit=false";
    ottla.fails(line, b"", "does not go with --share-group").await;
}
