//! With `auto.offset.reset` not set, a group that has started skips no record that is in the log.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use ottla::consumer::{ConsumerBuilder, ConsumerHandle, ConsumerRecord, Event, OffsetReset};
use ottla::consumer::{Order, ResetReason, SeekTo};
use ottla::{Client, ErrorKind, ExactlyOnce, OffsetAndMetadata};
use ottla_testkit::{Api, Fault};
use support::consuming::{Protocol, each_of, next_records, poll_until, read, read_for};
use support::{Brokers, Case, Log, assert_error, eventually, ms, secs};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::{assert_quiet, built, next_reset};

/// How a program takes its records.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    Poll,
    ManualCommits,
    Stream,
    Handler,
    ExactlyOnce,
}

/// A style, and the group protocol unless the program assigns.
type Way = (Style, Option<Protocol>);

const WAYS: [Way; 10] = [
    (Style::Poll, Some(Protocol::Eager)),
    (Style::Poll, Some(Protocol::Consumer)),
    (Style::Poll, None),
    (Style::ManualCommits, Some(Protocol::Cooperative)),
    (Style::ManualCommits, Some(Protocol::Consumer)),
    (Style::Stream, Some(Protocol::Consumer)),
    (Style::Stream, None),
    (Style::Handler, Some(Protocol::Eager)),
    (Style::ExactlyOnce, Some(Protocol::Eager)),
    (Style::ExactlyOnce, Some(Protocol::Consumer)),
];

/// A running service with default settings.
struct Program {
    name: &'static str,
    handle: ConsumerHandle,
    seen: Arc<Mutex<BTreeSet<String>>>,
    task: JoinHandle<()>,
}

fn member(client: &Client, case: &Case, protocol: Option<Protocol>) -> ConsumerBuilder {
    match protocol {
        Some(protocol) => protocol.default_member(client, case.name).subscribe([case.name]),
        None => client.consumer().group(case.name).assign_topics([case.name]),
    }
}

impl Program {
    async fn start(case: &Case, name: &'static str, (style, protocol): Way) -> Self {
        println!("{name}: {style:?}, {protocol:?}");
        let client = case.client_called(name).await;
        let builder = member(&client, case, protocol);
        let mut consumer = built(builder.enable_auto_commit(style != Style::ManualCommits)).await;
        let (handle, seen) = (consumer.handle(), Arc::<Mutex<BTreeSet<_>>>::default());
        let noted = seen.clone();
        let note = move |record: ConsumerRecord<'_>| {
            noted.lock().unwrap().insert(String::from_utf8_lossy(record.value().unwrap()).into());
        };
        let task = match style {
            Style::Poll | Style::ManualCommits => tokio::spawn(async move {
                while let Ok(event) = consumer.poll().await {
                    let Event::Records(records) = event else { continue };
                    records.iter().for_each(&note);
                    if style == Style::ManualCommits {
                        _ = records.commit().await;
                    }
                }
            }),
            Style::Stream => tokio::spawn(async move {
                let mut stream = consumer.into_stream();
                while let Some(Ok(record)) = stream.next().await {
                    note(record.as_record());
                    record.ack();
                }
            }),
            Style::Handler => tokio::spawn(async move {
                let handler = move |record: ottla::consumer::OwnedRecord| {
                    note(record.as_record());
                    async { ottla::Result::<()>::Ok(()) }
                };
                _ = consumer.for_each_concurrent(4, Order::Key, handler).await;
            }),
            Style::ExactlyOnce => {
                let producer = client.producer().transactional_id(case.name);
                let producer = producer.build_transactional().await.unwrap();
                let mut processor = ExactlyOnce::new(consumer, producer).unwrap();
                tokio::spawn(async move {
                    let run = processor.run(async move |records, _| {
                        records.iter().for_each(&note);
                        ottla::Result::<()>::Ok(())
                    });
                    _ = run.await;
                })
            }
        };
        Self { name, handle, seen, task }
    }

    async fn until_it_has(&self, values: &[String]) {
        let has_all = async || {
            let seen = self.seen.lock().unwrap();
            values.iter().all(|value| seen.contains(value))
        };
        eventually("every record is read", has_all).await;
    }

    /// Ends it with no last commit.
    async fn crash(self, case: &Case) {
        case.inject_into(self.name, Fault::black_hole()).may_not_fire();
        self.task.abort();
        _ = self.handle.close_timeout(ms(1)).await;
        if !case.members().await.is_empty() {
            case.evict().await;
        }
    }

    async fn stop(self) {
        self.handle.close().await.unwrap();
        self.task.await.unwrap();
    }
}

async fn write(case: &Case, partition: i32, label: &str, count: usize) -> Vec<String> {
    let values: Vec<_> = (0..count).map(|it| format!("{label}-{partition}-{it}")).collect();
    case.append(case.name, partition..partition + 1, &values).await;
    values
}

fn commit_api(style: Style) -> Api {
    if style == Style::ExactlyOnce { Api::TxnOffsetCommit } else { Api::OffsetCommit }
}

async fn a_new_group_commits_its_start_before_it_reads_and_so_survives_a_crash(brokers: Brokers) {
    let run = async |way: Way| {
        let case = brokers.case(1).await;
        write(&case, 0, "past", 7).await;
        let held = case.inject_into("first", Fault::hold_request().on(commit_api(way.0)).times(1));
        let first = Program::start(&case, "first", way).await;
        held.fired().await;
        let values = write(&case, 0, "new", 100).await;
        sleep(secs(1)).await;
        assert!(first.seen.lock().unwrap().is_empty(), "{way:?}");
        // No later commit may hide a missing first one.
        case.inject_into("first", Fault::black_hole().on(commit_api(way.0))).may_not_fire();
        held.release();
        first.until_it_has(&values).await;
        first.crash(&case).await;
        if way.0 == Style::ExactlyOnce {
            // A transaction's offsets show only once its marker is written, which follows the commit's answer.
            eventually("the start shows", async || !case.commits().await.is_empty()).await;
        }
        assert_eq!(case.commits().await, [7], "{way:?}");

        let second = Program::start(&case, "second", way).await;
        second.until_it_has(&values).await;
        assert_eq!(second.seen.lock().unwrap().len(), 100);
    };
    brokers.each(WAYS, run).await;
}

async fn after_retention_reading_goes_on_from_the_oldest_record(brokers: Brokers) {
    let run = async |way: Way| {
        let case = brokers.case(1).await;
        let values = write(&case, 0, "a", 1000).await;
        let offsets = [((case.name, 0), OffsetAndMetadata::new(10))];
        let writer = built(member(&case.client, &case, None).enable_auto_commit(false)).await;
        writer.commit_offsets(offsets).await.unwrap();
        drop(writer);
        case.delete_records(11).await;
        let program = Program::start(&case, "first", way).await;
        program.until_it_has(&values[11..]).await;
        assert_eq!(program.handle.metrics().offsets_skipped(), 1);
    };
    brokers.each(WAYS, run).await;
}

#[tokio::test(start_paused = true)]
async fn a_gap_is_an_event_and_a_warning() {
    let (log, case) = (Log::capture(), Brokers::InMemory.case(1).await);
    case.fill(0..1, 20).await;
    case.delete_records(8).await;
    let mut consumer = built(case.client.consumer().assign_topics([case.name])).await;
    consumer.seek_all(5).unwrap();
    let reset = next_reset(&mut consumer).await;
    assert_eq!((reset.reason(), reset.offsets_skipped()), (ResetReason::OutOfRange, 3));
    assert_eq!(read(&mut consumer, 12).await, each_of(0..1, 8..20));
    log.assert_has(&["WARN", "a gap of 3"]);
}

async fn a_partition_that_was_added_before_a_restart_is_read_whole(brokers: Brokers) {
    let run = async |way: Way| {
        let case = brokers.case(1).await;
        let first = Program::start(&case, "first", way).await;
        case.until_committed(&[0]).await;
        first.crash(&case).await;
        case.add_partitions(2).await;
        let values = write(&case, 1, "a", 100).await;
        Program::start(&case, "second", way).await.until_it_has(&values).await;
    };
    brokers.each(WAYS, run).await;
}

/// Its return causes no rebalance. Before JoinGroup v9 it is not even told that it leads.
async fn a_static_leader_finds_the_partition_that_was_added_while_it_was_away(brokers: Brokers) {
    let run = async |join_version: &i16| {
        let case = brokers.case(1).await;
        if *join_version < 9 {
            case.mock().cap_version(Api::JoinGroup, *join_version);
        }
        let start = async |name| {
            let builder = member(&case.client_called(name).await, &case, Some(Protocol::Eager));
            built(builder.group_instance_id("one")).await
        };
        let mut first = start("first").await;
        next_reset(&mut first).await;
        first.close().await.unwrap();
        case.add_partitions(2).await;
        case.fill(1..2, 3).await;
        let mut second = start("second").await;
        assert_eq!(case.within(secs(10), read(&mut second, 3)).await, each_of(1..2, 0..3));
    };
    brokers.each(brokers.pick(&[7, 9][..], &[9]), run).await;
}

async fn a_topic_that_came_to_match_a_pattern_before_a_restart_is_read_whole(brokers: Brokers) {
    let run = async |protocol: Protocol| {
        // A real broker may not list a topic at once.
        let age = secs(brokers.pick(300, 2));
        let case = brokers.case(1).await.with_client(|it| it.metadata_max_age(age)).await;
        let builder = protocol.default_member(&case.client, case.name);
        let builder = builder.subscribe_pattern(format!("{}.*", case.name));
        let mut first = built(builder.clone()).await;
        next_reset(&mut first).await;
        first.close().await.unwrap();
        case.append(case.add_topic("new", 1).await, 0..1, &["a", "b"]).await;
        assert_eq!(read(&mut built(builder).await, 2).await, each_of(0..1, 0..2));
    };
    brokers.each(Protocol::ALL, run).await;
}

/// The slow member finds the other's starting position, which must not make the group look old.
async fn no_member_of_a_new_group_reads_the_past(brokers: Brokers) {
    let run = async |protocol| {
        let case = brokers.case(2).await;
        case.fill(0..2, 5).await;
        let way = (Style::Poll, Some(protocol));
        let slow = Fault::delay_request(secs(3)).on(Api::OffsetFetch).skip(1);
        case.inject_into("second", slow.clone());
        // Until the second has joined, the first finds no position.
        let held = case.inject_into("first", Fault::black_hole().on(Api::ListOffsets));
        let members =
            [Program::start(&case, "first", way).await, Program::start(&case, "second", way).await];
        let is_shared = async || members.iter().all(|it| it.handle.assignment().len() == 1);
        eventually("each has a partition", is_shared).await;
        held.fired().await;
        held.remove();
        case.until_committed(&[5, 5]).await;
        for member in members {
            assert_eq!(member.handle.metrics().records(), 0);
            member.stop().await;
        }
    };
    brokers.each(Protocol::ALL, run).await;
}

async fn a_topic_that_is_made_again_is_read_whole_also_after_a_rebalance(brokers: Brokers) {
    let run = async |(way, partitions): (Way, i32)| {
        let case = brokers.case(2).await;
        let program = Program::start(&case, "first", way).await;
        case.until_committed(&[0, 0]).await;
        program.until_it_has(&write(&case, 0, "old", 10).await).await;
        case.delete_topic(case.name).await;
        sleep(secs(5)).await;
        case.create_topic_again(partitions).await;
        let mut values = Vec::new();
        for partition in 0..partitions {
            values.extend(write(&case, partition, "new", 100).await);
        }
        program.until_it_has(&values).await;
    };
    let inputs = WAYS.into_iter().flat_map(|way| [1, 2, 3].map(|partitions| (way, partitions)));
    brokers.each(inputs, run).await;
}

/// The coordinator may give the new topic's partition to another member without waiting for us.
#[tokio::test(start_paused = true)]
async fn under_kip_848_a_new_topic_is_not_read_before_the_coordinator_assigns_it() {
    let case = Brokers::InMemory.case(1).await;
    let mut consumer = built(member(&case.client, &case, Some(Protocol::Consumer))).await;
    read_for(&mut consumer, secs(1)).await;
    let heartbeats = case.mock().inject(Fault::hold_request().on(Api::ConsumerGroupHeartbeat));
    case.recreate_topic().await;
    write(&case, 0, "new", 5).await;
    assert_eq!(read_for(&mut consumer, secs(10)).await, [].into());

    heartbeats.remove();
    heartbeats.release();
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
}

/// Its backlog keeps the consumer from fetching, so only its commits meet the new topic.
async fn commit_through_a_new_topic(case: Case, protocol: Option<Protocol>) {
    case.fill_batches(0..1, 4, 50).await;
    let builder = member(&case.client, &case, protocol).max_partition_fetch_bytes(100);
    let mut consumer = built(builder.max_poll_records(1).enable_auto_commit(false)).await;
    consumer.seek_all(0).unwrap();
    read(&mut consumer, 5).await;
    consumer.commit().await.unwrap();
    let old = next_records(&mut consumer).await;
    sleep(secs(1)).await;
    case.recreate_topic().await;
    let values = write(&case, 0, "new", 30).await;

    old.ack();
    _ = consumer.commit().await;
    _ = consumer.commit_offsets(old.next_offsets()).await;
    assert!(case.commits().await.iter().all(|offset| *offset == 0));
    let mut seen = Vec::new();
    while seen.len() < values.len() {
        let records = next_records(&mut consumer).await;
        let texts =
            records.iter().map(|it| String::from_utf8_lossy(it.value().unwrap()).into_owned());
        seen.extend(texts.filter(|text| text.starts_with("new")));
    }
    assert_eq!(seen, values);
    let by_hand = consumer.commit_offsets([((case.name, 0), OffsetAndMetadata::new(150))]).await;
    assert_error(&by_hand.unwrap_err(), ErrorKind::InvalidState, &["made anew"]);
}

async fn no_offset_of_a_backlog_is_committed_to_the_topic_that_replaces_it(brokers: Brokers) {
    let run = async |protocol| commit_through_a_new_topic(brokers.case(1).await, protocol).await;
    brokers.each(Protocol::ALL.map(Some).into_iter().chain([None]), run).await;
}

#[tokio::test(start_paused = true)]
async fn nor_on_brokers_that_commit_by_name() {
    for protocol in Protocol::ALL.map(Some).into_iter().chain([None]) {
        let case = Brokers::InMemory.case(1).await;
        case.mock().cap_version(Api::OffsetCommit, 9);
        case.mock().cap_version(Api::OffsetFetch, 9);
        commit_through_a_new_topic(case, protocol).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_lists_only_the_deleted_topic_does_not_stall_its_successor() {
    let case = Brokers::InMemory.case(1).await.with_client(|it| it.metadata_max_age(secs(1))).await;
    let lagging = case.leader(0).await.unwrap() % 3 + 1;
    case.mock().freeze_metadata(lagging).unwrap();
    case.recreate_topic().await;
    case.fill(0..1, 5).await;
    let mut consumer = built(case.reader().group(case.name)).await;
    read_for(&mut consumer, secs(60)).await;
    case.mock().thaw_metadata(lagging).unwrap();
    case.fill(0..1, 5).await;
    read_for(&mut consumer, secs(60)).await;
    assert_eq!(case.commits().await, [10]);
}

#[tokio::test(start_paused = true)]
async fn a_program_may_seek_when_it_finds_no_commit_for_a_new_partition() {
    let case = Brokers::InMemory.case(1).await;
    case.fill(0..1, 5).await;
    let mut consumer = built(member(&case.client, &case, Some(Protocol::Eager))).await;
    poll_until(&mut consumer, |it| matches!(it, Event::Assigned(_)).then_some(())).await;
    sleep(secs(1)).await;
    assert_eq!(consumer.committed((case.name, 0)).await.unwrap(), None);
    consumer.seek_all(SeekTo::Beginning).unwrap();
    assert_eq!(read(&mut consumer, 5).await, each_of(0..1, 0..5));
}

#[tokio::test(start_paused = true)]
async fn a_chosen_reset_without_automatic_commits_commits_nothing() {
    let case = Brokers::InMemory.case(1).await;
    let builder = member(&case.client, &case, Some(Protocol::Consumer));
    let builder = builder.auto_offset_reset(OffsetReset::Latest).enable_auto_commit(false);
    let mut consumer = built(builder).await;
    next_reset(&mut consumer).await;
    case.fill(0..1, 3).await;
    assert_eq!(read_for(&mut consumer, secs(60)).await, each_of(0..1, 0..3));
    assert!(case.requests(Api::OffsetCommit).is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_start_that_the_group_refuses_does_not_stop_a_reader_that_never_commits() {
    let case = Brokers::InMemory.case(1).await;
    let other = case.add_topic("other", 1).await;
    let _member = built(Protocol::Eager.member(&case.client, case.name).subscribe([other])).await;
    case.until_members(1).await;
    let mut reader = built(member(&case.client, &case, None).enable_auto_commit(false)).await;
    next_reset(&mut reader).await;
    case.fill(0..1, 3).await;
    assert_eq!(read_for(&mut reader, secs(5)).await, each_of(0..1, 0..3));
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_commit_renews_a_quiet_partitions_offset_with_its_metadata() {
    for protocol in [Some(Protocol::Consumer), None] {
        let case = Brokers::InMemory.case(2).await;
        case.fill(0..2, 3).await;
        let mut consumer =
            built(member(&case.client, &case, protocol).enable_auto_commit(false)).await;
        read_for(&mut consumer, secs(10)).await;
        let noted = OffsetAndMetadata::new(3).with_metadata("note");
        consumer.commit_offsets([((case.name, 1), noted.clone())]).await.unwrap();
        let before = case.requests(Api::OffsetCommit).len();
        for _ in 0..60 {
            assert_quiet(&mut consumer, secs(1)).await;
            consumer.commit().await.unwrap();
        }
        assert_eq!(case.requests(Api::OffsetCommit).len(), before + 3);
        assert_eq!(consumer.committed((case.name, 1)).await.unwrap(), Some(noted));
    }
    let case = Brokers::InMemory.case(1).await;
    let program = Program::start(&case, "first", (Style::ExactlyOnce, None)).await;
    case.until_committed(&[0]).await;
    let commits = case.inject_into(program.name, Fault::observe().on(Api::TxnOffsetCommit));
    sleep(secs(61)).await;
    assert_eq!(commits.count(), 3);
}

/// Only Kafka expires offsets, and no sooner than after a minute.
#[cfg(feature = "long")]
#[tokio::test]
async fn a_quiet_partitions_offset_outlasts_the_brokers_retention_on_kafka() {
    let kafka = ottla_testkit::Kafka::builder()
        .config("offsets.retention.minutes", 1)
        .config("offsets.retention.check.interval.ms", 1000);
    let case = Case::new(support::Rig::real(kafka).await, 2, 2).await;
    case.fill(0..2, 3).await;
    let mut consumer = built(case.reader().group(case.name).enable_auto_commit(false)).await;
    read(&mut consumer, 6).await;
    let abandoned = [((case.name, 0), OffsetAndMetadata::new(3))];
    let control = case.reader().group(case.sibling("control")).enable_auto_commit(false);
    let control = built(control).await;
    control.commit_offsets(abandoned).await.unwrap();
    sleep(secs(1)).await;
    let mut seconds_expired = 0;
    while seconds_expired < 5 {
        consumer.commit().await.unwrap();
        assert_eq!(case.commits().await, [3, 3]);
        sleep(secs(1)).await;
        seconds_expired += i32::from(control.committed((case.name, 0)).await.unwrap().is_none());
    }
}

support::on_both!(
    a_new_group_commits_its_start_before_it_reads_and_so_survives_a_crash,
    after_retention_reading_goes_on_from_the_oldest_record,
    a_partition_that_was_added_before_a_restart_is_read_whole,
    a_topic_that_came_to_match_a_pattern_before_a_restart_is_read_whole,
    a_static_leader_finds_the_partition_that_was_added_while_it_was_away,
    no_member_of_a_new_group_reads_the_past,
    a_topic_that_is_made_again_is_read_whole_also_after_a_rebalance,
    no_offset_of_a_backlog_is_committed_to_the_topic_that_replaces_it,
);
