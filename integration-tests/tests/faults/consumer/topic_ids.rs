//! Offsets of a topic that has been deleted and made again, on brokers that take topic ids with
//! offsets and on older ones.

use ottla::consumer::Event;
use ottla::{ErrorKind, GroupMetadata, OffsetAndMetadata, TopicPartition};
use ottla_codec::ResponseError as E;
use ottla_testkit::Api;
use support::consuming::poll_until;
use support::{Brokers, Case, refuse, secs};

type Offsets = Vec<(TopicPartition, OffsetAndMetadata)>;

/// The offset behind the three records that it writes to the case's topic.
async fn read_three(case: &Case) -> (Offsets, GroupMetadata) {
    case.fill(0..1, 3).await;
    let builder = case.reader().group(case.name).enable_auto_commit(false);
    let mut consumer = builder.build().await.unwrap();
    poll_until(&mut consumer, |event| match event {
        Event::Records(records) => {
            Some((records.next_offsets(), records.group_metadata()?.clone()))
        }
        _ => None,
    })
    .await
}

async fn a_transaction_commits_no_offset_of_a_former_topic(brokers: Brokers) {
    // Transaction version 1 has no request with ids, and an offset with no id goes by name.
    let run = async |(version, with_another)| {
        let case = brokers.case_under(version, 1).await;
        let (mut offsets, group) = read_three(&case).await;
        if with_another {
            let other = case.add_topic("other", 1).await;
            offsets.push(((other, 0).into(), OffsetAndMetadata::new(7)));
        }
        let producer = case.transactional_producer().await;
        let transaction = producer.begin().await.unwrap();
        transaction.send_offsets(offsets.clone(), &group).await.unwrap();
        transaction.abort().await.unwrap();

        case.recreate_topic().await;
        let transaction = producer.begin().await.unwrap();
        let sent = case.within(secs(3), transaction.send_offsets(offsets, &group)).await;
        let error = sent.unwrap_err();
        assert_eq!(error.broker_code(), Some(E::UnknownTopicId.code()), "{error}");
        assert_eq!((error.kind(), error.topic()), (ErrorKind::UnknownTopic, Some(case.name)));
        assert!(error.requires_abort() && transaction.commit().await.is_err());

        let (offsets, group) = read_three(&case).await;
        let transaction = producer.begin().await.unwrap();
        assert!(case.admin().list_group_offsets([case.name]).await.remove(0).unwrap().is_empty());
        transaction.send_offsets(offsets, &group).await.unwrap();
        transaction.commit().await.unwrap();
        case.until_committed(&[3]).await;
    };
    brokers.each([(1, false), (1, true), (2, false), (2, true)], run).await;
}

#[tokio::test(start_paused = true)]
async fn a_transaction_waits_for_a_coordinator_that_has_not_heard_of_the_topic() {
    let case = Brokers::InMemory.case(1).await;
    let (offsets, group) = read_three(&case).await;
    let transaction = case.transactional_producer().await.begin().await.unwrap();
    case.inject(refuse(E::UnknownTopicId).on(Api::TxnOffsetCommit).times(3));
    transaction.send_offsets(offsets, &group).await.unwrap();
    assert!(case.requests(Api::TxnOffsetCommit).iter().all(|it| it.version() == 6));
}

#[tokio::test(start_paused = true)]
async fn a_commit_leaves_out_only_the_offset_of_a_former_topic() {
    for newest in [9, 10] {
        let case = Brokers::InMemory.case(1).await;
        case.mock().cap_version(Api::OffsetCommit, newest);
        let (mut offsets, _) = read_three(&case).await;
        let other = case.add_topic("other", 1).await;
        offsets.push(((other, 0).into(), OffsetAndMetadata::new(7)));
        let builder = case.client.consumer().assign_topics([case.name, other]).group(case.name);
        let consumer = builder.enable_auto_commit(false).build().await.unwrap();
        consumer.commit_offsets(offsets.clone()).await.unwrap();
        case.assert_committed(&[3]).await;

        case.recreate_topic().await;
        offsets[1].1 = OffsetAndMetadata::new(8);
        consumer.commit_offsets(offsets).await.unwrap();
        assert!(consumer.metrics().failed_commits() > 0, "the broker refused no offset");
        let committed = |topic| case.mock().committed_offset(case.name, topic, 0);
        assert_eq!(committed(other), Some(8));
        assert_ne!(committed(case.name), Some(3));
    }
}

async fn committed_offsets_are_read_by_topic_id(brokers: Brokers) {
    let case = brokers.case(2).await;
    let builder = case.reader().group(case.name).enable_auto_commit(false);
    let consumer = builder.build().await.unwrap();
    let offset = OffsetAndMetadata::new(5).with_metadata("note");
    consumer.commit_offsets([((case.name, 1), offset.clone())]).await.unwrap();
    let found = consumer.committed_offsets([(case.name, 1)]).await.unwrap();
    assert_eq!(Vec::from_iter(found), [((case.name, 1).into(), offset)]);
    assert!(case.requests(Api::OffsetFetch).iter().any(|it| it.version() == 10));
}

support::on_both!(
    a_transaction_commits_no_offset_of_a_former_topic,
    committed_offsets_are_read_by_topic_id,
);
