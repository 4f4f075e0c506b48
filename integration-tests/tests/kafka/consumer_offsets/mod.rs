//! Every layout of `__consumer_offsets` values, as the broker's own classes encode it.

use ottla::TopicPartition;
use ottla::consumer_offsets::{Entry, MemberState, Value};
use support::secs;

const TOPIC_ID: [u8; 16] = [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 9];
const COMMIT: &str = r#"{"offset": 42, "leaderEpoch": 7, "metadata": "é", "commitTimestamp": 1000,
    "topicId": "AAAAAAAAAAAAAAAAAAAACQ", "expireTimestamp": 2000}"#;
/// Its blobs are a subscription to `t`, and an assignment of partition 3, both in version 0.
const GROUP: &str = r#"{"protocolType": "consumer", "generation": 5, "protocol": "range",
    "leader": null, "currentStateTimestamp": 1000, "members": [{"memberId": "m",
    "groupInstanceId": "i", "clientId": "c", "clientHost": "/h", "rebalanceTimeout": 9000,
    "sessionTimeout": 4000, "subscription": "AAAAAAABAAF0/////w==",
    "assignment": "AAAAAAABAAF0AAAAAQAAAAP/////"}]}"#;
const PARTITIONS: &str =
    r#"[{"topicId": "AAAAAAAAAAAAAAAAAAAACQ", "partitions": [1, 2], "assignmentEpochs": [4, 4]}]"#;
const MEMBER: &str = r#"{"instanceId": null, "rackId": "r", "clientId": "c", "clientHost": "/h",
    "subscribedTopicNames": ["t"], "subscribedTopicRegex": "t.*", "rebalanceTimeoutMs": 9000,
    "serverAssignor": "uniform" EXTRA}"#;

fn cases(has_patterns: bool) -> Vec<(u8, &'static str, i16, String)> {
    let mut cases = Vec::new();
    for version in 0..=4 {
        cases.push((1, "OffsetCommit", version, COMMIT.to_owned()));
        cases.push((2, "GroupMetadata", version, GROUP.to_owned()));
    }
    let topics = r#"{"topics": [{"topicId": "AAAAAAAAAAAAAAAAAAAACQ", "topicName": "t",
        "numPartitions": 6, "partitionMetadata": [{"partition": 0, "racks": ["r"]}]}]}"#;
    let classic = r#", "classicMemberMetadata": {"sessionTimeoutMs": 1, "supportedProtocols": []}"#;
    let target = format!(r#"{{"topicPartitions": {PARTITIONS}}}"#);
    let current = format!(
        r#"{{"memberEpoch": 4, "previousMemberEpoch": 3, "state": 1, "assignedPartitions": [],
        "partitionsPendingRevocation": {PARTITIONS}}}"#
    );
    cases.extend([
        (3, "ConsumerGroupMetadata", 0, r#"{"epoch": 4, "metadataHash": 99}"#.to_owned()),
        (4, "ConsumerGroupPartitionMetadata", 0, topics.to_owned()),
        (5, "ConsumerGroupMemberMetadata", 0, MEMBER.replace("EXTRA", classic)),
        (5, "ConsumerGroupMemberMetadata", 0, MEMBER.replace("EXTRA", "")),
        (6, "ConsumerGroupTargetAssignmentMetadata", 0, r#"{"assignmentEpoch": 4}"#.to_owned()),
        (7, "ConsumerGroupTargetAssignmentMember", 0, target),
        (8, "ConsumerGroupCurrentMemberAssignment", 0, current),
    ]);
    if has_patterns {
        let resolved = r#"{"topics": ["t"], "version": 8, "timestamp": 1000}"#;
        cases.push((16, "ConsumerGroupRegularExpression", 0, resolved.to_owned()));
    }
    cases
}

#[tokio::test]
async fn every_version_that_kafka_can_write_is_decoded() {
    let kafka = support::versions::with_recent_jars().await;
    let cases = cases(!kafka.version().starts_with('3'));
    let lines = cases.iter().map(|(_, schema, version, json)| {
        format!("{schema}Value {version} {}\n", json.replace('\n', ""))
    });
    let encoder = kafka.java_source("Encode.java", include_str!("Encode.java"));
    let output = encoder.stdin(String::from_iter(lines)).output().await.unwrap();
    let output = String::from_utf8(output).unwrap();
    assert_eq!(output.lines().count(), cases.len());
    for ((record_type, _, version, json), hex) in cases.iter().zip(output.lines()) {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let value = Vec::from_iter((0..hex.len()).step_by(2).map(byte));
        let key = [&[0, *record_type][..], b"\0\x01g\0\x01t\0\0\0\x03"].concat();
        let entry = Entry::decode(&key, Some(&value)).unwrap();
        assert_eq!((entry.group(), entry.version()), (Some("g"), Some(*version)));
        check(&entry, *version, json);
    }
}

fn check(entry: &Entry, version: i16, json: &str) {
    let partitions = [(TOPIC_ID, &[1, 2][..])];
    match (entry.record_type(), entry.value()) {
        (1, Value::OffsetCommit(it)) => {
            assert_eq!(entry.topic_partition(), Some(("t", 3).into()));
            assert_eq!((it.offset(), it.metadata(), it.commit_timestamp()), (42, "é", 1000));
            assert_eq!(it.leader_epoch(), (version >= 3).then_some(7));
            assert_eq!(it.expire_timestamp(), (version == 1).then_some(2000));
            assert!(it.topic_id().is_none_or(|id| version == 4 && id == TOPIC_ID));
        }
        (2, Value::ClassicGroup(it)) => {
            assert_eq!((it.generation(), it.assignor(), it.leader()), (5, Some("range"), None));
            assert_eq!(it.state_timestamp(), (version >= 2).then_some(1000));
            let it = it.members().next().unwrap();
            assert_eq!((it.id(), it.client_id(), it.host()), ("m", "c", "/h"));
            assert_eq!(it.instance_id(), (version >= 3).then_some("i"));
            assert_eq!(it.rebalance_timeout(), (version >= 1).then_some(secs(9)));
            assert_eq!(it.session_timeout(), Some(secs(4)));
            assert_eq!(it.topics().unwrap(), ["t"]);
            assert_eq!(it.assignment().unwrap(), [TopicPartition::new("t", 3)]);
        }
        (3, Value::GroupEpoch(it)) => assert_eq!(it.epoch(), 4),
        (6, Value::TargetEpoch(it)) => assert_eq!(it.epoch(), 4),
        (4, Value::SubscribedTopics(it)) => {
            let topics = it.topics().map(|it| (it.id(), it.name(), it.partition_count()));
            assert!(topics.eq([(TOPIC_ID, "t", 6)]));
        }
        (5, Value::ConsumerMember(it)) => {
            assert_eq!((it.instance_id(), it.rack(), it.client_id()), (None, Some("r"), "c"));
            assert_eq!((it.pattern(), it.assignor()), (Some("t.*"), Some("uniform")));
            assert_eq!((it.topics().len(), it.rebalance_timeout()), (1, Some(secs(9))));
            assert_eq!(it.is_classic(), json.contains("classic"));
        }
        (7, Value::TargetAssignment(it)) => assert!(it.partitions().eq(partitions)),
        (8, Value::CurrentAssignment(it)) => {
            assert_eq!((it.epoch(), it.previous_epoch(), it.partitions().len()), (4, 3, 0));
            assert!(it.state() == MemberState::UnrevokedPartitions && it.revoking().eq(partitions));
        }
        (16, Value::ResolvedPattern(it)) => {
            assert_eq!((it.topics().len(), it.metadata_offset(), it.timestamp()), (1, 8, 1000));
        }
        _ => panic!("misread: {entry:?}"),
    }
}
