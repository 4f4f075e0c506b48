//! Framing, version choice, and responses that are odd or hostile.

use std::fmt::Debug;

use bytes::{Buf, Bytes};
use ottla_codec::ErrorKind::{Malformed, Unsupported};
use ottla_codec::messages::api_versions_response::{ApiVersion, FinalizedFeatureKey};
use ottla_codec::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, PartitionData,
};
use ottla_codec::messages::*;
use ottla_codec::protocol::{self, Encodable, HeaderVersion};
use ottla_codec::{Api, ApiVersions, Request, newer};

use crate::hostile::replies::{each_request, reply};
use crate::support::*;

fn fetched(partition: PartitionData) -> FetchResponse {
    let topic = FetchableTopicResponse::default().with_partitions(vec![partition; 2]);
    FetchResponse::default().with_throttle_time_ms(250).with_responses(vec![topic])
}

fn offering(key: i16, min: i16, max: i16) -> ApiVersionsResponse {
    let api = ApiVersion::default().with_api_key(key).with_min_version(min).with_max_version(max);
    ApiVersionsResponse::default().with_api_keys(vec![api])
}

#[test]
fn every_listed_version_goes_out_and_comes_back() {
    fn check<R>()
    where
        R: Request + protocol::Request + Default + PartialEq + Debug,
        <R as Request>::Response: Encodable + HeaderVersion + Default + PartialEq + Debug,
    {
        assert_eq!(R::API.key, R::KEY);
        assert_eq!(R::API.name, format!("{:?}", ApiKey::try_from(R::KEY).unwrap()));
        for version in R::API.min..=R::API.max {
            let mut frame = R::default().encode_frame(version, "me").unwrap();
            frame.set_correlation_id(-7);
            let mut bytes: Bytes = frame.into_chunks().flatten().collect();
            assert_eq!(bytes.get_i32() as usize, bytes.len());
            let header = protocol::decode_request_header_from_buffer(&mut bytes).unwrap();
            assert_eq!((header.request_api_version, header.correlation_id), (version, -7));
            assert_eq!(R::decode(&mut bytes, version).unwrap(), R::default());
            assert!(bytes.is_empty());

            let response = Default::default();
            let bytes = reply(&response, version);
            assert_eq!(R::decode_response(bytes.clone(), version).unwrap(), response);
            for len in 0..bytes.len() {
                assert_fails(
                    R::decode_response(bytes.slice(..len), version),
                    Malformed,
                    R::API.name,
                );
            }
        }
        assert_fails(R::default().encode_frame(R::API.max + 1, ""), Unsupported, "outside");
    }
    each_request!(check());
}

#[test]
fn a_field_that_the_version_lacks_fails_unless_it_is_ignorable() {
    let join = JoinGroupRequest::default().with_reason(Some("started".into()));
    assert!(join.encode_frame(2, "").is_ok());
    let join = join.with_group_instance_id(Some("a".into()));
    assert_fails(join.encode_frame(4, ""), Unsupported, "JoinGroup v4");
}

#[test]
fn fetched_records_are_slices_of_the_frame() {
    let records = Bytes::from(vec![0xff; 100_000]);
    let partition = PartitionData::default().with_partition_index(i32::MAX);
    let sent = fetched(partition.with_records(Some(records)));
    for version in FetchRequest::API.min..=FetchRequest::API.max {
        let frame = reply(&sent, version);
        let got = FetchRequest::decode_response(frame.clone(), version).unwrap();
        assert!(got == sent, "v{version}");
        assert_eq!(FetchRequest::throttle_time_ms(&got), 250);
        let records = got.responses[0].partitions[1].records.as_ref().unwrap();
        assert!(frame.as_ptr_range().contains(&records.as_ptr()));
    }
}

#[test]
fn unknown_tagged_fields_are_stepped_over_at_every_level() {
    let value = Bytes::from_static(&[0xff; 300]);
    let partition = PartitionData::default().with_unknown_tagged_field(99, value.clone());
    let sent = fetched(partition).with_unknown_tagged_field(10_000, value);
    let header = b"\0\0\0\x01\x01\x05\x02hi";
    let frame = [&header[..], &reply(&sent, 17)[5..]].concat();
    assert_eq!(FetchRequest::decode_response(frame.into(), 17).unwrap(), sent);
}

#[test]
fn a_huge_count_at_any_position_reserves_little() {
    let sent = fetched(PartitionData::default());
    let counts: [(i16, &[u8]); 4] = [
        (11, b"\x7f\xff\xff\xff"),
        (12, b"\xff\xff\xff\xff\x07"),
        (12, b"\xff\xff\xff\xff\xff"),
        (12, b"\x80\x80\x80\x01"),
    ];
    for (version, count) in counts {
        let frame = reply(&sent, version);
        let refused = (0..frame.len()).filter(|&at| {
            let frame = [&frame[..at], count, &frame[at..]].concat().into();
            within_memory(8 << 20, || FetchRequest::decode_response(frame, version)).is_err()
        });
        assert!(refused.count() > 0);
    }
    let frame = Bytes::from_static(b"\0\0\0\0\0\0\0\0\0\xff\xff\xff\xff\x07");
    assert_fails(MetadataRequest::decode_response(frame, 12), Malformed, "count or length");
    let frame = Bytes::from_static(b"\0\0\0\0\0\0\0\0\x7f\xff\xff\xff");
    assert_fails(MetadataRequest::decode_response(frame, 4), Malformed, "count or length");
}

#[test]
fn a_large_frame_does_not_excuse_a_large_count() {
    let compact = |count: u32| [0, 7, 14, 21].map(|n| ((count + 1) >> n) as u8 | 0x80);
    for (count, len) in [(65_537, 1 << 20), (1 << 20, 2 << 20), ((1 << 20) + 1, 17 << 20)] {
        // Up to the partition count of the first topic. Zeros are well-formed partitions in v4.
        let starts = [
            (4, [&b"\0\0\0\0\0\0\0\0\0\0\0\x01\0\0"[..], &u32::to_be_bytes(count)].concat()),
            (12, [&[0; 15][..], b"\x02\x01", &compact(count), b"\0"].concat()),
        ];
        for (version, start) in starts {
            let frame = [start, vec![0; len]].concat().into();
            let result = within_memory(1 << 16, || FetchRequest::decode_response(frame, version));
            assert_fails(result, Malformed, "past the limit");
        }
    }
}

#[test]
fn long_arrays_that_are_really_there_are_read() {
    let aborted = vec![AbortedTransaction::default(); 100_000];
    let sent = fetched(PartitionData::default().with_aborted_transactions(Some(aborted)));
    for version in [11, 12] {
        assert!(FetchRequest::decode_response(reply(&sent, version), version).unwrap() == sent);
    }
    let widest = vec![("t".to_owned(), Vec::from_iter(0..65_536))];
    let assignment = ottla_codec::Assignment { partitions: widest, user_data: None };
    assert!(ottla_codec::Assignment::decode(assignment.encode().unwrap()).unwrap() == assignment);
}

#[test]
fn byte_fields_and_numbers_may_be_larger_than_any_count() {
    for len in (65_534..65_539).chain([1 << 20, 3 << 20]) {
        let bytes = Bytes::from(vec![0xff; len]);
        let partition = PartitionData::default().with_partition_index(1 << 20);
        let mut sent = fetched(partition.with_records(Some(bytes.clone())));
        assert!(FetchRequest::decode_response(reply(&sent, 11), 11).unwrap() == sent);
        sent.unknown_tagged_fields.insert(50, bytes);
        assert!(FetchRequest::decode_response(reply(&sent, 12), 12).unwrap() == sent);
    }
}

#[test]
fn a_refused_api_versions_request_is_read_whatever_was_asked() {
    let refusal = offering(18, 0, 2).with_error_code(35);
    for version in 0..=5 {
        let frame = reply(&refusal, 0);
        let read = |frame| newer::ApiVersionsRequest::decode_response(frame, version).unwrap().0;
        assert_eq!(read(frame.slice(..6)).error_code, 35);
        assert_eq!(read(frame), refusal);
    }
}

#[test]
fn the_highest_shared_version_is_picked() {
    let api = Api { key: 1, name: "Fetch", min: 4, max: 17 };
    let pick = |key, min, max| ApiVersions::from_response(&offering(key, min, max)).pick(api);
    assert_eq!([pick(1, 0, 10), pick(1, 4, 30), pick(1, 17, 30)], [Some(10), Some(17), Some(17)]);
    assert_eq!([pick(1, 0, 3), pick(1, 18, 30), pick(2, 0, 30)], [None; 3]);
}

#[test]
fn librdkafkas_mock_gets_an_older_join_group_than_kafka_2_4() {
    let join_beside_heartbeat = |newest| {
        let mut offer = offering(11, 0, 6);
        offer.api_keys.extend(offering(12, 0, newest).api_keys);
        ApiVersions::from_response(&offer).pick(JoinGroupRequest::API)
    };
    assert_eq!([4, 5].map(join_beside_heartbeat), [Some(6), Some(5)]);
}

#[test]
fn finalized_features_are_found_by_name() {
    let feature = FinalizedFeatureKey::default().with_name("a".into()).with_max_version_level(2);
    let frame = reply(&offering(1, 0, 9).with_finalized_features(vec![feature]), 4);
    let versions = ApiVersions::from_response(
        &newer::ApiVersionsRequest::decode_response(frame, 5).unwrap().0,
    );
    assert_eq!((versions.finalized_feature("a"), versions.finalized_feature("b")), (Some(2), None));
    assert_eq!(versions.range(1), Some((0, 9)));
}
