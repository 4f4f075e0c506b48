use ottla_codec::{
    BatchBuilder, Compression, EncodedHeaders, RecordFields, ResponseError::*, SealedBatch, Stamp,
    messages::*,
};

use crate::wire::*;

async fn new_producer(target: &Target) -> i64 {
    let request = InitProducerIdRequest::default().with_transactional_id(None);
    target.any().await.settle(5, &request, |reply| reply.error_code).await.producer_id.0
}

async fn every_version_and_codec_appends(target: Target) {
    let mut topic = target.topic(1, &[]).await;
    for version in 3..=12 {
        let reply = topic.send(version, &topic.produce_request(batch(&["a", "b"]))).await;
        assert_eq!((reply.base_offset, reply.log_append_time_ms), (i64::from(version - 3) * 2, -1));
    }
    for (compression, offset) in Compression::ALL.into_iter().zip(20..) {
        assert_eq!(topic.produce(encode(&["a"], Stamp::NONE, compression)).await, Ok(offset));
        assert_eq!(batches(&topic.fetch(offset).await)[0].header.compression, compression);
    }
    let zstd = topic.produce_request(encode(&["a"], Stamp::NONE, Compression::Zstd));
    assert_eq!(error(topic.send(6, &zstd).await.error_code), Some(UnsupportedCompressionType));
}

async fn a_retry_of_one_of_the_last_five_batches_gets_its_first_offset(target: Target) {
    let (mut topic, id) = (target.topic(1, &[]).await, new_producer(&target).await);
    for sequence in (0..12).step_by(2) {
        assert_eq!(topic.produce(numbered(id, 0, sequence, 2)).await, Ok(sequence.into()));
    }
    let retry = topic.send(12, &topic.produce_request(numbered(id, 0, 2, 2))).await;
    assert_eq!((retry.base_offset, retry.log_append_time_ms), (2, first_timestamp() + 1000));
    assert_eq!(topic.produce(numbered(id, 0, 0, 2)).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.produce(numbered(id, 0, 10, 1)).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.produce(numbered(id, 0, 13, 1)).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.produce(numbered(id, 0, 12, 1)).await, Ok(12));
}

async fn a_new_epoch_starts_at_zero_and_fences_the_old(target: Target) {
    let (mut topic, id) = (target.topic(1, &[]).await, new_producer(&target).await);
    assert_eq!(topic.produce(numbered(id, 0, 0, 1)).await, Ok(0));
    assert_eq!(topic.produce(numbered(id, 1, 1, 1)).await, Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.produce(numbered(id, 1, 0, 1)).await, Ok(1));
    assert_eq!(topic.produce(numbered(id, 0, 1, 1)).await, Err(InvalidProducerEpoch));
}

async fn an_unknown_producer_starts_anywhere_and_sequences_wrap(target: Target) {
    let (mut topic, id) = (target.topic(1, &[]).await, new_producer(&target).await);
    assert_eq!(topic.produce(batch(&["not empty"])).await, Ok(0));
    assert_eq!(topic.produce(numbered(id, 0, i32::MAX - 1, 3)).await, Ok(1));
    assert_eq!(topic.produce(numbered(id, 0, 1, 1)).await, Ok(4));
}

async fn bad_batches_are_refused(target: Target) {
    let mut topic = target.topic(1, &[("max.message.bytes", "200")]).await;
    let mut flipped = batch(&["abc"]).to_vec();
    flipped[68] ^= 1;
    assert_eq!(topic.produce(flipped.into()).await, Err(CorruptMessage));
    assert_eq!(topic.produce(batch(&[&"x".repeat(200)])).await, Err(MessageTooLarge));
    assert_eq!(
        topic.produce([batch(&["a"]), batch(&["b"])].concat().into()).await,
        Err(InvalidRecord)
    );
    assert_eq!(topic.produce(numbered(1, 0, -1, 1)).await, Err(InvalidRecord));
    let two_acks = topic.produce_request(batch(&["a"])).with_acks(2);
    assert_eq!(error(topic.send(12, &two_acks).await.error_code), Some(InvalidRequiredAcks));
    topic.name = text("missing");
    assert_eq!(topic.produce(batch(&["a"])).await, Err(UnknownTopicOrPartition));
    let mut compacted = target.topic(1, &[("cleanup.policy", "compact")]).await;
    let refusal = compacted.send(12, &compacted.produce_request(batch(&["no", "key"]))).await;
    let blamed = Vec::from_iter(refusal.record_errors.iter().map(|it| it.batch_index));
    assert_eq!((error(refusal.error_code), blamed), (Some(InvalidRecord), vec![0, 1]));
}

/// The default zstd writes a checksum because of this.
async fn a_zstd_frame_that_fails_its_checksum_is_refused(target: Target) {
    let mut topic = target.topic(1, &[]).await;
    let with_checksum = |checksum: &[u8]| {
        let mut builder = BatchBuilder::new(Vec::new());
        let (timestamp, headers) = (first_timestamp(), EncodedHeaders::default());
        builder.append(&RecordFields { timestamp, key: None, value: Some(b"a"), headers });
        let (records, info) = builder.finish();
        // A frame of one block, which holds the records as they are.
        let flags = if checksum.is_empty() { 0 } else { 4 };
        let headers = [0x28, 0xb5, 0x2f, 0xfd, flags, 0, (records.len() as u8) << 3 | 1, 0, 0];
        let payload = [&headers, &records[..], checksum].concat().into();
        let batch = SealedBatch { info, compression: Compression::Zstd, payload };
        [&batch.header(Stamp::NONE)[..], &batch.payload].concat().into()
    };
    topic.produce(with_checksum(&[0; 4])).await.unwrap_err();
    assert_eq!(topic.produce(with_checksum(&[])).await, Ok(0));
}

async fn a_follower_names_the_leader(target: Target) {
    let topic = target.topic(1, &[]).await;
    let (mut follower, request) =
        (target.broker(topic.leader % 3 + 1).await, topic.produce_request(batch(&["a"])));
    let reply = follower.call(12, &request).await;
    let partition = &reply.responses[0].partition_responses[0];
    assert_eq!(error(partition.error_code), Some(NotLeaderOrFollower));
    assert_eq!(
        (partition.current_leader.leader_id.0, partition.current_leader.leader_epoch),
        (topic.leader, 0)
    );
    assert_eq!(reply.node_endpoints[0].node_id, topic.leader);
}

async fn with_no_acks_success_is_silent_and_failure_closes(target: Target) {
    let mut topic = target.topic(1, &[]).await;
    let request = topic.produce_request(batch(&["a"])).with_acks(0);
    topic.connection.send(12, &request).await;
    assert_eq!(topic.produce(batch(&["b"])).await, Ok(1));
    let mut follower = target.broker(topic.leader % 3 + 1).await;
    follower.send(12, &request).await;
    assert!(follower.is_closed().await);
}

async fn log_append_time_replaces_the_timestamp(target: Target) {
    let mut topic = target.topic(1, &[("message.timestamp.type", "LogAppendTime")]).await;
    let time = topic.send(12, &topic.produce_request(batch(&["a"]))).await.log_append_time_ms;
    let stored = batches(&topic.fetch(0).await).remove(0);
    stored.check_crc().unwrap();
    assert!(stored.header.log_append_time && time > 0);
    assert_eq!(stored.header.max_timestamp, time);
}

ottla_testkit::on_both!(
    every_version_and_codec_appends,
    a_retry_of_one_of_the_last_five_batches_gets_its_first_offset,
    a_new_epoch_starts_at_zero_and_fences_the_old,
    an_unknown_producer_starts_anywhere_and_sequences_wrap,
    bad_batches_are_refused,
    a_zstd_frame_that_fails_its_checksum_is_refused,
    a_follower_names_the_leader,
    with_no_acks_success_is_silent_and_failure_closes,
    log_append_time_replaces_the_timestamp,
);
