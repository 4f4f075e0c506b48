//! A broker's reply, after one byte that picks the request and one that picks its version.

use std::fmt::Debug;

use bytes::Bytes;
use ottla_codec::messages::*;
use ottla_codec::protocol::{Decodable, Encodable, HeaderVersion};
use ottla_codec::{ProduceRequest, Request, fetch, newer};

use super::{message_memory, within_memory};

/// Calls a function that is generic over the request with each that we send, but for Produce,
/// and for StreamsGroupDescribe, whose key `kafka-protocol` does not know.
macro_rules! each_request {
    ($check:ident $arguments:tt) => {
        each_request!($check $arguments:
            FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
            FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest
            SyncGroupRequest CreateTopicsRequest DeleteTopicsRequest
            InitProducerIdRequest OffsetForLeaderEpochRequest AddPartitionsToTxnRequest
            AddOffsetsToTxnRequest EndTxnRequest CreatePartitionsRequest
            ConsumerGroupHeartbeatRequest DescribeGroupsRequest ListGroupsRequest
            WriteTxnMarkersRequest DescribeLogDirsRequest ElectLeadersRequest
            AlterPartitionReassignmentsRequest ListPartitionReassignmentsRequest
            DescribeProducersRequest DescribeTransactionsRequest ListTransactionsRequest
            DeleteRecordsRequest DescribeConfigsRequest AlterConfigsRequest DeleteGroupsRequest
            IncrementalAlterConfigsRequest OffsetDeleteRequest ConsumerGroupDescribeRequest
            newer::ApiVersionsRequest newer::OffsetCommitRequest newer::OffsetFetchRequest
            newer::TxnOffsetCommitRequest ShareGroupHeartbeatRequest ShareGroupDescribeRequest
            newer::ShareFetchRequest newer::ShareAcknowledgeRequest AlterShareGroupOffsetsRequest
            newer::DescribeShareGroupOffsetsRequest DeleteShareGroupOffsetsRequest)
    };
    ($check:ident $arguments:tt: $($first:ident $(:: $second:ident)?)*) => {{
        $($check::<$first $(:: $second)?> $arguments;)*
    }};
}
#[cfg(not(fuzzing))]
pub(crate) use each_request;

pub(crate) fn reply<M: Encodable + HeaderVersion>(message: &M, version: i16) -> Bytes {
    let mut out = Vec::new();
    ResponseHeader::default().encode(&mut out, M::header_version(version)).unwrap();
    message.encode(&mut out, version).unwrap();
    out.into()
}

/// Every field that this version has is set, and no two to the same value.
pub(crate) fn full_fetch_response(version: i16) -> FetchResponse {
    use fetch_response::*;
    let aborted = AbortedTransaction::default().with_producer_id(7.into()).with_first_offset(8);
    let mut partition = PartitionData::default()
        .with_partition_index(1)
        .with_error_code(2)
        .with_high_watermark(3)
        .with_last_stable_offset(4)
        .with_log_start_offset(5)
        .with_aborted_transactions(Some(vec![aborted; 2]))
        .with_records(Some(vec![9; 200].into()));
    let mut topic = FetchableTopicResponse::default();
    let mut response = FetchResponse::default().with_throttle_time_ms(250);
    if version >= 7 {
        (response.error_code, response.session_id) = (10, 11);
    }
    if version >= 11 {
        partition.preferred_read_replica = 12.into();
    }
    if version >= 12 {
        partition.diverging_epoch = EpochEndOffset::default().with_epoch(13);
        partition.current_leader =
            LeaderIdAndEpoch::default().with_leader_id(14.into()).with_leader_epoch(15);
        partition.unknown_tagged_fields.insert(99, Bytes::from_static(b"new"));
    }
    match version >= fetch::FIRST_VERSION_WITH_IDS {
        true => topic.topic_id = "00000000-0000-0000-0000-000000000016".parse().unwrap(),
        false => topic.topic = TopicName("orders".into()),
    }
    if version >= 16 {
        let node =
            NodeEndpoint::default().with_node_id(17.into()).with_host("b".into()).with_port(18);
        response.node_endpoints = vec![node.clone().with_rack(Some("east".into())), node];
    }
    let bare = PartitionData::default().with_aborted_transactions(None).with_records(None);
    response.with_responses(vec![topic.with_partitions(vec![partition, bare]); 2])
}

pub(crate) fn as_our_fetch(theirs: &FetchResponse) -> fetch::FetchResponse {
    let partition = |it: &fetch_response::PartitionData| {
        let mut aborted_transactions = it.aborted_transactions.clone().unwrap_or_default();
        aborted_transactions.iter_mut().for_each(|it| it.unknown_tagged_fields.clear());
        let leader = (*it.current_leader.leader_id, it.current_leader.leader_epoch);
        fetch::FetchedPartition {
            index: it.partition_index,
            error_code: it.error_code,
            high_watermark: it.high_watermark,
            last_stable_offset: it.last_stable_offset,
            aborted_transactions,
            preferred_read_replica: Some(*it.preferred_read_replica).filter(|&id| id >= 0),
            current_leader: Some(leader).filter(|it| it.0 >= 0),
            records: it.records.clone().unwrap_or_default(),
        }
    };
    let topics = theirs.responses.iter().map(|it| fetch::FetchedTopic {
        name: it.topic.to_string(),
        id: it.topic_id.into_bytes(),
        partitions: it.partitions.iter().map(partition).collect(),
    });
    let nodes = theirs.node_endpoints.iter().map(|it| fetch::NodeEndpoint {
        id: *it.node_id,
        host: it.host.to_string(),
        port: it.port,
        rack: it.rack.as_ref().map(ToString::to_string),
    });
    fetch::FetchResponse {
        throttle_time_ms: theirs.throttle_time_ms,
        error_code: theirs.error_code,
        session_id: theirs.session_id,
        topics: topics.collect(),
        node_endpoints: nodes.collect(),
    }
}

/// Our own decoder takes any bytes within bounds. `kafka-protocol` does not hold a tagged field to
/// its size, so the two are compared only on a frame that it would also have written.
fn check_our_fetch(input: &[u8]) {
    let (api, [1, version, frame @ ..]) = (FetchRequest::API, input) else { return };
    let version = api.min + i16::from(*version) % (api.max - api.min + 1);
    let frame = Bytes::copy_from_slice(frame);
    let decode = || fetch::FetchRequest::decode_response(frame.clone(), version);
    let ours = within_memory(message_memory(input.len()), decode);
    let Ok(theirs) = FetchRequest::decode_response(frame.clone(), version) else { return };
    // A header with no tagged fields.
    let mut written = frame[..4].to_vec();
    written.extend((FetchResponse::header_version(version) > 0).then_some(0));
    if theirs.encode(&mut written, version).is_ok() && frame.starts_with(&written) {
        assert_eq!(ours.unwrap(), as_our_fetch(&theirs));
    }
}

pub(crate) fn seeds() -> Vec<Vec<u8>> {
    fn add<R: Request<Response: Encodable + HeaderVersion>>(
        seeds: &mut Vec<Vec<u8>>,
        response: &R::Response,
    ) {
        for version in R::API.min..=R::API.max {
            let choice = [R::API.key as u8, (version - R::API.min) as u8];
            seeds.push([&choice[..], &reply(response, version)].concat());
        }
    }
    fn add_empty<R: Request<Response: Encodable + HeaderVersion + Default>>(
        seeds: &mut Vec<Vec<u8>>,
    ) {
        add::<R>(seeds, &Default::default());
    }
    let mut seeds = Vec::new();
    each_request!(add_empty(&mut seeds));
    add_empty::<ProduceRequest>(&mut seeds);
    // The longer records and the session id are too large to be counts.
    for len in [3, 70_000] {
        let partition = fetch_response::PartitionData::default()
            .with_aborted_transactions(Some(vec![Default::default()]))
            .with_records(Some(vec![7; len].into()));
        let topic = fetch_response::FetchableTopicResponse::default();
        let topics = vec![topic.with_partitions(vec![partition, Default::default()])];
        let fetched = FetchResponse::default().with_throttle_time_ms(66_000);
        add::<FetchRequest>(&mut seeds, &fetched.with_responses(topics));
    }
    for (choice, version) in (0..).zip(FetchRequest::API.min..=FetchRequest::API.max) {
        seeds.push([&[1, choice][..], &reply(&full_fetch_response(version), version)].concat());
    }
    let topic = metadata_response::MetadataResponseTopic::default();
    let metadata = MetadataResponse::default()
        .with_brokers(vec![Default::default()])
        .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
    add::<MetadataRequest>(&mut seeds, &metadata);
    let topic = offset_commit_response::OffsetCommitResponseTopic::default();
    let committed = OffsetCommitResponse::default()
        .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
    add::<newer::OffsetCommitRequest>(&mut seeds, &committed);
    add::<newer::TxnOffsetCommitRequest>(&mut seeds, &newer::TxnOffsetCommitResponse(committed));
    let topic = offset_fetch_response::OffsetFetchResponseTopics::default();
    let group = offset_fetch_response::OffsetFetchResponseGroup::default()
        .with_topics(vec![topic.with_partitions(vec![Default::default()])]);
    let found = OffsetFetchResponse::default().with_groups(vec![group]);
    let api = newer::OffsetFetchRequest::API;
    seeds.push([&[api.key as u8, (api.max - api.min) as u8][..], &reply(&found, api.max)].concat());
    let group = newer::ShareGroupOffsets {
        topics: vec![("t".into(), Default::default(), vec![Default::default()])],
        ..Default::default()
    };
    let offsets =
        newer::DescribeShareGroupOffsetsResponse { throttle_time_ms: 0, groups: vec![group] };
    add::<newer::DescribeShareGroupOffsetsRequest>(&mut seeds, &offsets);
    let member =
        newer::StreamsMember { active_tasks: vec![("0".into(), vec![1])], ..Default::default() };
    let group = newer::StreamsGroup {
        subtopologies: vec![newer::Subtopology { id: "0".into(), topics: vec!["t".into()] }],
        members: vec![member],
        ..Default::default()
    };
    let described =
        newer::StreamsGroupDescribeResponse { throttle_time_ms: 0, groups: vec![group] };
    add::<newer::StreamsGroupDescribeRequest>(&mut seeds, &described);
    seeds
}

pub(crate) fn check(input: &[u8]) -> bool {
    fn read<R>(input: &[u8], taken: &mut bool)
    where
        R: Request<Response: Decodable + HeaderVersion + PartialEq + Debug>,
    {
        let [key, version, frame @ ..] = input else { return };
        if i16::from(*key) != R::API.key {
            return;
        }
        let version = R::API.min + i16::from(*version) % (R::API.max - R::API.min + 1);
        let mut frame = Bytes::copy_from_slice(frame);
        let decode = || R::decode_response(frame.clone(), version);
        let Ok(guarded) = within_memory(message_memory(input.len()), decode) else { return };
        *taken = true;
        // A refused ApiVersions request is answered in version 0, whatever was asked.
        if R::API == newer::ApiVersionsRequest::API && frame[4..].starts_with(&[0, 35]) {
            return;
        }
        // What the guard lets through must be safe without it, and mean the same.
        let plain = within_memory(message_memory(input.len()), || {
            ResponseHeader::decode(&mut frame, R::Response::header_version(version)).unwrap();
            R::Response::decode(&mut frame, version).unwrap()
        });
        // NaN is not equal to itself.
        assert!(guarded == plain || format!("{guarded:?}") == format!("{plain:?}"));
    }
    check_our_fetch(input);
    let mut taken = false;
    each_request!(read(input, &mut taken));
    read::<ProduceRequest>(input, &mut taken);
    read::<newer::StreamsGroupDescribeRequest>(input, &mut taken);
    taken
}
