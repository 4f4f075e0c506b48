//! Subscriptions and assignments, as other members may write them.

use bytes::Bytes;
use ottla_codec::{Assignment, ErrorKind, Subscription};

use crate::support::*;

/// One topic, "t", and null user data.
const TOPICS: &[u8] = b"\0\0\0\x01\0\x01t\xff\xff\xff\xff";
/// Partition 7 of "t".
const PARTITIONS: &[u8] = b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x07";

fn blob(version: i16, fields: &[&[u8]]) -> Bytes {
    [&version.to_be_bytes()[..], &fields.concat()].concat().into()
}

#[test]
fn subscriptions_are_read_in_every_version_and_written_in_the_newest() {
    let v0 = Subscription { topics: vec!["t".into()], ..Subscription::default() };
    let v1 = Subscription { owned: vec![("t".into(), vec![7])], ..v0.clone() };
    let v2 = Subscription { generation: 1_000, ..v1.clone() };
    let v3 = Subscription { rack: Some("r".into()), ..v2.clone() };
    assert_eq!(v0.generation, -1);
    let fields = [TOPICS, PARTITIONS, b"\0\0\x03\xe8", b"\0\x01r", b"from the future"];
    assert_eq!(v3.encode().unwrap(), blob(3, &fields[..4]));
    for (version, expected) in [&v0, &v1, &v2, &v3, &v3].into_iter().enumerate() {
        let read = Subscription::decode(blob(version as i16, &fields[..=version]));
        assert_eq!(&read.unwrap(), expected);
    }
}

#[test]
fn a_subscription_without_the_fields_of_its_version_keeps_its_topics() {
    assert_eq!(Subscription::decode(blob(1, &[TOPICS])).unwrap().topics, ["t"]);
}

#[test]
fn assignments_are_read_in_every_version_and_when_empty() {
    let expected =
        Assignment { partitions: vec![("t".into(), vec![7])], user_data: Some("u".into()) };
    let fields = [PARTITIONS, b"\0\0\0\x01u"];
    assert_eq!(expected.encode().unwrap(), blob(3, &fields));
    for version in 0..6 {
        assert_eq!(Assignment::decode(blob(version, &fields)).unwrap(), expected);
    }
    assert_eq!(Assignment::decode(Bytes::new()).unwrap(), Assignment::default());
}

#[test]
fn bad_blobs_are_errors_that_reserve_nothing() {
    for bytes in ["x".into(), blob(-1, &[TOPICS]), blob(0, &[]), blob(3, &[b"\x7f\xff\xff\xff"])] {
        let subscription = within_memory(1 << 16, || Subscription::decode(bytes.clone()));
        assert_fails(subscription, ErrorKind::Malformed, "bad subscription");
        let assignment = within_memory(1 << 16, || Assignment::decode(bytes));
        assert_fails(assignment, ErrorKind::Malformed, "bad assignment");
    }
}
