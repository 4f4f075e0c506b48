//! A broker's reply, after one byte that picks the request and one that picks its version.

use std::fmt::Debug;

use bytes::Bytes;
use ottla_codec::messages::*;
use ottla_codec::protocol::{Decodable, Encodable, HeaderVersion};
use ottla_codec::{ProduceRequest, Request, newer};

use super::{message_memory, within_memory};

/// Calls a function that is generic over the request with each that we send, but for Produce.
macro_rules! each_request {
    ($check:ident $arguments:tt) => {
        each_request!($check $arguments:
            FetchRequest ListOffsetsRequest MetadataRequest OffsetCommitRequest OffsetFetchRequest
            FindCoordinatorRequest JoinGroupRequest HeartbeatRequest LeaveGroupRequest
            SyncGroupRequest CreateTopicsRequest DeleteTopicsRequest
            InitProducerIdRequest OffsetForLeaderEpochRequest AddPartitionsToTxnRequest
            AddOffsetsToTxnRequest EndTxnRequest CreatePartitionsRequest
            ConsumerGroupHeartbeatRequest DescribeGroupsRequest ListGroupsRequest
            DeleteRecordsRequest DescribeConfigsRequest AlterConfigsRequest DeleteGroupsRequest
            IncrementalAlterConfigsRequest OffsetDeleteRequest ConsumerGroupDescribeRequest
            newer::ApiVersionsRequest newer::OffsetCommitRequest newer::OffsetFetchRequest
            newer::TxnOffsetCommitRequest)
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
    let mut taken = false;
    each_request!(read(input, &mut taken));
    read::<ProduceRequest>(input, &mut taken);
    taken
}
