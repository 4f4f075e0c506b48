use std::time::Duration;

use ottla_codec::{
    ResponseError::*,
    messages::{
        fetch_request::ForgottenTopic,
        offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic},
        *,
    },
};
use tokio::time::Instant;

use crate::wire::*;

/// Three batches of two records each, and the size of one.
async fn filled(target: &Target) -> (Topic, i32) {
    let mut topic = target.topic(1, &[]).await;
    for _ in 0..3 {
        topic.produce(batch(&["a", "b"])).await.unwrap();
    }
    (topic, batch(&["a", "b"]).len() as i32)
}

async fn every_version_reads_whole_batches(target: Target) {
    let (mut topic, _) = filled(&target).await;
    for version in 4..=17 {
        let reply = topic.connection.call(version, &topic.fetch_request(3, |it| it)).await;
        let data = &reply.responses[0].partitions[0];
        assert_eq!(
            (base_offsets(data), data.high_watermark, data.last_stable_offset),
            (vec![2, 4], 6, 6)
        );
        assert_eq!((batches(data)[0].header.leader_epoch, &data.aborted_transactions), (0, &None));
    }
}

async fn limits_cut_the_tail_but_never_the_first_batch(target: Target) {
    let (mut topic, size) = filled(&target).await;
    for (limit, expected) in [(1, size), (size + 20, size + 20), (size * 9, size * 3)] {
        let by_partition = topic.fetch_with(0, |it| it.with_partition_max_bytes(limit)).await;
        let by_request = topic.read(&topic.fetch_request(0, |it| it).with_max_bytes(limit)).await;
        assert_eq!(
            [by_partition, by_request].map(|data| data.records.unwrap().len() as i32),
            [expected; 2]
        );
    }
}

async fn a_fetch_waits_for_enough_bytes_and_holds_up_its_connection(target: Target) {
    let (mut topic, size) = filled(&target).await;
    let (mut consumer, started) = (target.broker(topic.leader).await, Instant::now());
    assert!(
        batches(&topic.read(&topic.fetch_request(6, |it| it).with_max_wait_ms(300)).await)
            .is_empty()
    );
    assert!(started.elapsed() >= Duration::from_millis(290));

    consumer
        .send(
            17,
            &topic.fetch_request(6, |it| it).with_max_wait_ms(50_000).with_min_bytes(size + 1),
        )
        .await;
    consumer.send(12, &MetadataRequest::default()).await;
    topic.produce(batch(&["a", "b"])).await.unwrap();
    assert!(consumer.is_silent().await);
    topic.produce(batch(&["a", "b"])).await.unwrap();
    assert_eq!(
        base_offsets(&consumer.receive::<FetchRequest>(17).await.responses[0].partitions[0]),
        [6, 8]
    );
    assert_eq!(consumer.receive::<MetadataRequest>(12).await.brokers.len(), 3);
}

async fn bad_positions_are_refused(target: Target) {
    let (mut topic, _) = filled(&target).await;
    let beyond = topic.fetch(7).await;
    assert_eq!((error(beyond.error_code), beyond.high_watermark), (Some(OffsetOutOfRange), -1));
    assert_eq!(
        error(topic.fetch_with(0, |it| it.with_current_leader_epoch(1)).await.error_code),
        Some(UnknownLeaderEpoch)
    );
    assert_eq!(
        error(topic.fetch_with(0, |it| it.with_last_fetched_epoch(1)).await.error_code),
        Some(OffsetOutOfRange)
    );
    assert_eq!(
        error(topic.fetch_with(0, |it| it.with_partition(1)).await.error_code),
        Some(UnknownTopicOrPartition)
    );
    let diverged = topic.fetch_with(9, |it| it.with_last_fetched_epoch(0)).await;
    assert_eq!(
        (diverged.error_code, diverged.diverging_epoch.epoch, diverged.diverging_epoch.end_offset),
        (0, 0, 6)
    );
    topic.id = uuid::Uuid::from_u128(77);
    assert_eq!(error(topic.fetch(0).await.error_code), Some(UnknownTopicId));
}

async fn a_follower_serves_fetches_from_version_11_but_no_offsets(target: Target) {
    let (mut topic, _) = filled(&target).await;
    topic.connection = target.broker(topic.leader % 3 + 1).await;
    eventually(async || (base_offsets(&topic.fetch(0).await) == [0, 2, 4]).then_some(())).await;
    let old = topic.connection.call(10, &topic.fetch_request(0, |it| it)).await;
    assert_eq!(error(old.responses[0].partitions[0].error_code), Some(NotLeaderOrFollower));
    assert_eq!(error(topic.list_offset(-1, 0).await.error_code), Some(NotLeaderOrFollower));
}

async fn a_session_reports_only_what_changed(target: Target) {
    let (mut topic, _) = filled(&target).await;
    let full =
        topic.connection.call(17, &topic.fetch_request(6, |it| it).with_session_epoch(0)).await;
    assert!(full.session_id != 0 && full.responses.len() == 1);
    let next =
        |epoch| FetchRequest::default().with_session_id(full.session_id).with_session_epoch(epoch);
    assert!(topic.connection.call(17, &next(1)).await.responses.is_empty());
    topic.produce(batch(&["c"])).await.unwrap();
    assert_eq!(base_offsets(&topic.read(&next(2)).await), [6]);
    assert_eq!(base_offsets(&topic.read(&next(3)).await), [6]);
    let moved = next(4).with_topics(topic.fetch_request(7, |it| it).topics);
    assert!(topic.connection.call(17, &moved).await.responses.is_empty());
    assert_eq!(
        error(topic.connection.call(17, &next(4)).await.error_code),
        Some(InvalidFetchSessionEpoch)
    );
    assert_eq!(
        error(topic.connection.call(12, &next(5)).await.error_code),
        Some(FetchSessionTopicIdError)
    );
    let forget = vec![ForgottenTopic::default().with_topic_id(topic.id).with_partitions(vec![0])];
    assert_eq!(
        topic.connection.call(17, &next(5).with_forgotten_topics_data(forget)).await.session_id,
        0
    );
    assert_eq!(
        error(topic.connection.call(17, &next(6)).await.error_code),
        Some(FetchSessionIdNotFound)
    );
}

async fn offsets_are_listed_by_place_and_by_time(target: Target) {
    let (mut topic, _) = filled(&target).await;
    let time = first_timestamp();
    for (wanted, expected) in [
        (-2, (0, -1, 0)),
        (-1, (6, -1, 0)),
        (-3, (1, time + 1000, 0)),
        (time + 1, (1, time + 1000, 0)),
        (time + 1001, (-1, -1, -1)),
    ] {
        let found = topic.list_offset(wanted, 0).await;
        assert_eq!((found.offset, found.timestamp, found.leader_epoch), expected, "{wanted}");
    }
    for version in 1..=9 {
        assert_eq!(
            topic.connection.call(version, &topic.list_request(-1)).await.topics[0].partitions[0]
                .offset,
            6
        );
    }
}

async fn the_current_epoch_ends_at_the_end_of_the_log(target: Target) {
    let (mut topic, _) = filled(&target).await;
    for (epoch, expected) in [(0, (0, 6)), (1, (-1, -1)), (-1, (-1, -1))] {
        let partitions = vec![OffsetForLeaderPartition::default().with_leader_epoch(epoch)];
        let topics = vec![
            OffsetForLeaderTopic::default()
                .with_topic(topic.name.clone())
                .with_partitions(partitions),
        ];
        let request = OffsetForLeaderEpochRequest::default()
            .with_replica_id(BrokerId(-1))
            .with_topics(topics);
        let end = topic.connection.call(4, &request).await.topics.remove(0).partitions.remove(0);
        assert_eq!((end.leader_epoch, end.end_offset), expected);
    }
}

ottla_testkit::on_both!(
    every_version_reads_whole_batches,
    limits_cut_the_tail_but_never_the_first_batch,
    a_fetch_waits_for_enough_bytes_and_holds_up_its_connection,
    bad_positions_are_refused,
    a_follower_serves_fetches_from_version_11_but_no_offsets,
    a_session_reports_only_what_changed,
    offsets_are_listed_by_place_and_by_time,
    the_current_epoch_ends_at_the_end_of_the_log,
);
