//! Our Fetch request and response against `kafka-protocol`'s, at every version.

use bytes::{Buf, Bytes};
use ottla_codec::ErrorKind::{Malformed, Unsupported};
use ottla_codec::fetch::{FIRST_VERSION_WITH_IDS, FetchPartition, FetchRequest, FetchTopic};
use ottla_codec::messages::fetch_request as theirs;
use ottla_codec::{Request, StrBytes};
use uuid::Uuid;

use crate::hostile::replies::{as_our_fetch, full_fetch_response, reply};
use crate::support::*;

const VERSIONS: std::ops::RangeInclusive<i16> = FetchRequest::API.min..=FetchRequest::API.max;

fn wire(request: &impl Request, version: i16) -> Bytes {
    request.encode_frame(version, "me").unwrap().into_chunks().flatten().collect()
}

#[test]
fn a_request_has_the_same_bytes_as_theirs() {
    fn topic<P>(partitions: Vec<P>) -> FetchTopic<P> {
        FetchTopic { name: "orders".into(), id: [7; 16], partitions }
    }
    let partition =
        |index| FetchPartition { index, leader_epoch: 6, offset: 1 << 40, max_bytes: 8 };
    let ours = FetchRequest {
        max_wait_ms: 1,
        min_bytes: 2,
        max_bytes: 3,
        isolation_level: 1,
        session_id: 4,
        session_epoch: 5,
        topics: vec![topic((0..200).map(partition).collect()); 2],
        forgotten: vec![topic(vec![9, 10])],
        rack_id: "east".to_owned(),
    };
    for version in VERSIONS {
        let name = StrBytes::from(if version < FIRST_VERSION_WITH_IDS { "orders" } else { "" });
        let id = Uuid::from_bytes([7; 16]);
        let partitions = (0..200).map(|index| {
            let partition = theirs::FetchPartition::default().with_partition(index);
            partition
                .with_current_leader_epoch(6)
                .with_fetch_offset(1 << 40)
                .with_partition_max_bytes(8)
        });
        let topic = theirs::FetchTopic::default().with_topic(name.clone().into()).with_topic_id(id);
        let forgotten = theirs::ForgottenTopic::default().with_topic(name.into()).with_topic_id(id);
        let forgotten = (version >= 7).then(|| forgotten.with_partitions(vec![9, 10]));
        let expected = theirs::FetchRequest::default()
            .with_max_wait_ms(1)
            .with_min_bytes(2)
            .with_max_bytes(3)
            .with_isolation_level(1)
            .with_session_id(4)
            .with_session_epoch(5)
            .with_topics(vec![topic.with_partitions(partitions.collect()); 2])
            .with_forgotten_topics_data(Vec::from_iter(forgotten))
            .with_rack_id("east".into());
        assert_eq!(wire(&ours, version), wire(&expected, version), "v{version}");
    }
    assert_fails(ours.encode_frame(VERSIONS.end() + 1, ""), Unsupported, "outside");
}

#[test]
fn a_response_reads_as_theirs_and_its_records_are_slices_of_the_frame() {
    for version in VERSIONS {
        let frame = reply(&full_fetch_response(version), version);
        let expected = theirs::FetchRequest::decode_response(frame.clone(), version).unwrap();
        let ours = FetchRequest::decode_response(frame.clone(), version).unwrap();
        assert_eq!(ours, as_our_fetch(&expected), "v{version}");
        assert_eq!(FetchRequest::throttle_time_ms(&ours), 250);
        assert!(frame.as_ptr_range().contains(&ours.topics[1].partitions[0].records.as_ptr()));
        for len in 0..frame.remaining() {
            assert_fails(
                FetchRequest::decode_response(frame.slice(..len), version),
                Malformed,
                "Fetch",
            );
        }
    }
}

#[test]
fn a_count_that_the_bytes_cannot_back_is_refused_before_anything_is_kept() {
    // Up to the count of topics. Zeros are well-formed topics in v4.
    let start = [&[0; 8][..], &70_000_u32.to_be_bytes()].concat();
    let frame = [start, vec![0; 1 << 20]].concat().into();
    let result = within_memory(1 << 12, || FetchRequest::decode_response(frame, 4));
    assert_fails(result, Malformed, "past the limit");
}
