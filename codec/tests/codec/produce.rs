//! Our Produce encoder, with `kafka-protocol` as the judge.

use bytes::{Buf, Bytes};
use ottla_codec::protocol::{Decodable, decode_request_header_from_buffer};
use ottla_codec::*;

use crate::support::*;

fn request(transactional_id: Option<&str>) -> ProduceRequest {
    let topic = |name: &str, counts: &[usize]| ProduceTopic {
        name: name.into(),
        partitions: std::iter::zip(0.., counts)
            .map(|(index, &count)| {
                let batch = seal(&numbered(count), Compression::None);
                ProducePartition { index, batch, stamp: STAMP }
            })
            .collect(),
    };
    ProduceRequest {
        transactional_id: transactional_id.map(str::to_owned),
        acks: -1,
        timeout_ms: 30_000,
        topics: vec![topic("orders", &[1, 900, 2]), topic(&"t".repeat(249), &[100, 100])],
    }
}

#[test]
fn every_version_decodes_to_what_was_sent() {
    for version in ProduceRequest::API.min..=ProduceRequest::API.max {
        for id in [None, Some("billing-1")] {
            let sent = request(id);
            let mut frame = sent.encode_frame(version, "me").unwrap();
            frame.set_correlation_id(41);
            let len = frame.len();
            let mut bytes: Bytes = frame.into_chunks().flatten().collect();
            assert_eq!((bytes.len(), bytes.get_i32() as usize), (len, len - 4));

            let header = decode_request_header_from_buffer(&mut bytes).unwrap();
            assert_eq!((header.request_api_key, header.request_api_version), (0, version));
            assert_eq!((header.correlation_id, header.client_id.as_deref()), (41, Some("me")));
            let got = messages::ProduceRequest::decode(&mut bytes, version).unwrap();
            assert!(bytes.is_empty());
            assert_eq!(got.transactional_id.as_ref().map(|id| id.as_str()), id);
            assert_eq!((got.acks, got.timeout_ms, got.topic_data.len()), (-1, 30_000, 2));
            for (got, sent) in got.topic_data.iter().zip(&sent.topics) {
                assert_eq!(got.name.as_str(), &*sent.name);
                let got = got.partition_data.iter().map(|it| (it.index, it.records.clone()));
                let sent =
                    sent.partitions.iter().map(|it| (it.index, Some(wire(&it.batch).into())));
                assert!(got.eq(sent), "v{version}");
            }
        }
    }
}

#[test]
fn only_small_payloads_are_copied() {
    let sent = request(None);
    for version in [3, 12] {
        let frame = within_memory(4_096, || sent.encode_frame(version, "me").unwrap());
        let chunks: Vec<_> = frame.into_chunks().collect();
        assert!(chunks.iter().all(|chunk| !chunk.is_empty()));
        for ProducePartition { batch, .. } in sent.topics.iter().flat_map(|it| &it.partitions) {
            let shared = chunks.iter().any(|chunk| chunk.as_ptr() == batch.payload.as_ptr());
            assert_eq!(shared, batch.info.count >= 100);
        }
    }
}

#[test]
fn what_does_not_fit_the_protocol_is_refused() {
    let long = "x".repeat(40_000);
    assert_fails(request(None).encode_frame(13, ""), ErrorKind::Unsupported, "Produce v13");
    assert_fails(request(None).encode_frame(9, &long), ErrorKind::TooLarge, "client id");
    assert_fails(request(Some(&long)).encode_frame(9, ""), ErrorKind::TooLarge, "transactional id");
}
