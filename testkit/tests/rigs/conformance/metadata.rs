use ottla_codec::{
    ResponseError::*,
    messages::{
        create_partitions_request::CreatePartitionsTopic,
        create_topics_request::CreatableTopicConfig, *,
    },
    newer,
};
use tokio::io::AsyncWriteExt;

use crate::wire::*;

async fn a_too_new_api_versions_request_gets_a_version_0_refusal(target: Target) {
    let mut broker = target.any().await;
    // Key 18, version 99, correlation id 1, no client id and no tags.
    broker.socket.write_all(&[0, 0, 0, 11, 0, 18, 0, 99, 0, 0, 0, 1, 255, 255, 0]).await.unwrap();
    let reply = broker.receive::<ApiVersionsRequest>(0).await;
    assert_eq!(error(reply.error_code), Some(UnsupportedVersion));
    assert_eq!(
        reply.api_keys.iter().map(|api| (api.api_key, api.min_version)).collect::<Vec<_>>(),
        [(18, 0)]
    );
}

async fn a_broker_says_whether_it_is_the_one_that_is_meant(target: Target) {
    let mut broker = target.broker(2).await;
    let ours = broker.call(12, &MetadataRequest::default()).await.cluster_id;
    // All on one connection, which a refusal leaves open.
    for (cluster_id, node_id, expected) in [
        (Some(text("another")), 2, Some(RebootstrapRequired)),
        (ours.clone(), 1, Some(RebootstrapRequired)),
        (ours.clone(), -1, Some(InvalidRequest)),
        (None, 2, Some(InvalidRequest)),
        (None, -1, OK),
        (ours, 2, OK),
    ] {
        let request = newer::ApiVersionsRequest {
            client_software_name: text("raw"),
            client_software_version: text("1"),
            cluster_id,
            node_id,
        };
        let reply = broker.call(5, &request).await.0;
        assert_eq!(error(reply.error_code), expected, "{request:?}");
        assert_eq!(reply.api_keys.is_empty(), expected.is_some());
    }
}

async fn the_transaction_version_is_a_finalized_feature(target: Target) {
    let request = ApiVersionsRequest::default()
        .with_client_software_name(text("raw"))
        .with_client_software_version(text("1"));
    let features = target.any().await.call(4, &request).await.finalized_features;
    let feature = features.iter().find(|feature| feature.name.as_str() == "transaction.version");
    assert_eq!(feature.unwrap().max_version_level, 2);
}

async fn an_unreadable_request_closes_the_connection(target: Target) {
    let unknown_key = &[0, 0, 0, 10, 9, 9, 0, 0, 0, 0, 0, 1, 255, 255][..];
    let huge_count = &[0, 0, 0, 14, 0, 3, 0, 4, 0, 0, 0, 1, 255, 255, 127, 255, 255, 255];
    for bytes in [unknown_key, huge_count, b"GET / HTTP/1.1\r\n\r\n", &[0, 0, 0, 1, 0]] {
        let mut broker = target.any().await;
        broker.socket.write_all(bytes).await.unwrap();
        assert!(broker.is_closed().await, "{bytes:?}");
    }
}

async fn metadata_describes_a_topic_in_every_version(target: Target) {
    let topic = target.topic(2, &[]).await;
    let mut broker = target.any().await;
    for version in 0..=13 {
        let wanted =
            metadata_request::MetadataRequestTopic::default().with_name(Some(topic.name.clone()));
        let reply =
            broker.call(version, &MetadataRequest::default().with_topics(Some(vec![wanted]))).await;
        assert_eq!(
            (reply.brokers.len(), reply.topics.len(), reply.topics[0].partitions.len()),
            (3, 1, 2)
        );
        let partition = &reply.topics[0].partitions[0];
        assert_eq!(partition.replica_nodes.len(), 3);
        assert_eq!(partition.leader_epoch, if version >= 7 { 0 } else { -1 });
        assert_eq!(reply.topics[0].topic_id == topic.id, version >= 10);
    }
    assert_eq!(
        error(describe(&mut broker, "missing").await.error_code),
        Some(UnknownTopicOrPartition)
    );
    assert_eq!(
        error(describe(&mut broker, "not valid").await.error_code),
        Some(InvalidTopicException)
    );
}

async fn bad_topics_are_refused(target: Target) {
    let existing = target.topic(1, &[]).await;
    let unknown_setting =
        CreatableTopicConfig::default().with_name(text("no.such")).with_value(Some(text("1")));
    for (topic, expected) in [
        (new_topic(&existing.name, 1, 1), TopicAlreadyExists),
        (new_topic("not valid", 1, 1), InvalidTopicException),
        (new_topic("refused", 0, 1), InvalidPartitions),
        (new_topic("refused", 1, 4), InvalidReplicationFactor),
        (new_topic("refused", 1, 1).with_configs(vec![unknown_setting]), InvalidConfig),
    ] {
        let reply = target
            .any()
            .await
            .call(7, &CreateTopicsRequest::default().with_topics(vec![topic]))
            .await;
        assert_eq!(error(reply.topics[0].error_code), Some(expected));
    }
}

async fn topics_grow_and_go(target: Target) {
    let topic = target.topic(2, &[]).await;
    let mut broker = target.any().await;
    for (count, expected) in [(2, Some(InvalidPartitions)), (3, OK)] {
        let wanted = CreatePartitionsTopic::default()
            .with_name(topic.name.clone())
            .with_count(count)
            .with_assignments(None);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![wanted]).with_timeout_ms(30_000);
        assert_eq!(error(broker.call(3, &request).await.results[0].error_code), expected);
    }
    eventually(async || {
        (describe(&mut broker, &topic.name).await.partitions.len() == 3).then_some(())
    })
    .await;
    let delete = DeleteTopicsRequest::default()
        .with_topic_names(vec![topic.name.clone()])
        .with_timeout_ms(30_000);
    for expected in [OK, Some(UnknownTopicOrPartition)] {
        assert_eq!(error(broker.call(5, &delete).await.responses[0].error_code), expected);
    }
}

ottla_testkit::on_both!(
    a_too_new_api_versions_request_gets_a_version_0_refusal,
    a_broker_says_whether_it_is_the_one_that_is_meant,
    the_transaction_version_is_a_finalized_feature,
    an_unreadable_request_closes_the_connection,
    metadata_describes_a_topic_in_every_version,
    bad_topics_are_refused,
    topics_grow_and_go,
);
