//! Records of `__consumer_offsets` that are odd or damaged. Kafka's own encoders judge the
//! layouts, in the integration tests.

use ottla_codec::consumer_offsets::{Entry, Subject, Value, partition_for};
use proptest::collection::vec;
use proptest::prelude::*;

const COMMIT_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\x02";

#[test]
fn groups_map_to_the_partitions_that_kafka_gives_them() {
    let groups = ["", "test-group", "my-group", "orders", "gruppé", "g😀", "polygenelubricants"];
    assert_eq!(groups.map(|group| partition_for(group, 50).unwrap()), [0, 12, 12, 31, 15, 32, 0]);
    assert_eq!(partition_for("g", 0), None);
}

#[test]
fn unknown_types_and_versions_keep_their_numbers() {
    let entry = Entry::decode(b"\0\x63??", Some(b"\0\x07??")).unwrap();
    assert_eq!((entry.record_type, entry.version, entry.group), (99, Some(7), None));
    let share_group = Entry::decode(b"\0\x0b\0\x01g", Some(b"\0\0??")).unwrap();
    assert_eq!((share_group.group.as_deref(), share_group.value), (Some("g"), Value::Unknown));
    let newer = Entry::decode(COMMIT_KEY, Some(b"\0\x05")).unwrap();
    assert_eq!((newer.subject, newer.value), (Subject::Partition("t".into(), 2), Value::Unknown));
    assert_eq!(Entry::decode(COMMIT_KEY, None).unwrap().value, Value::Tombstone);
}

#[test]
fn long_metadata_and_unknown_tags_are_read_and_every_cut_is_refused() {
    let (offset, epoch, time) = (9_i64.to_be_bytes(), 3_i32.to_be_bytes(), 77_i64.to_be_bytes());
    let tags = b"\x01\x09\x02??";
    let value = [&b"\0\x04"[..], &offset, &epoch, b"\xc9\x01", &[b'm'; 200], &time, tags].concat();
    let Value::OffsetCommit(commit) = Entry::decode(COMMIT_KEY, Some(&value)).unwrap().value else {
        panic!("not a commit");
    };
    assert_eq!((commit.metadata.len(), commit.commit_timestamp, commit.topic_id), (200, 77, None));
    assert!((0..value.len()).all(|len| Entry::decode(COMMIT_KEY, Some(&value[..len])).is_err()));
    assert!((0..COMMIT_KEY.len()).all(|len| Entry::decode(&COMMIT_KEY[..len], None).is_err()));
}

proptest! {
    #[test]
    fn no_value_panics_or_takes_much_memory(
        record_type in 0..18_u8,
        version in 0..5_u8,
        body in vec(prop_oneof![0..3_u8, Just(0x7f), Just(0xff), any::<u8>()], 0..80),
    ) {
        let key = [&[0, record_type], &COMMIT_KEY[2..]].concat();
        let value = [&[0, version], &body[..]].concat();
        let used = allocation_counter::measure(|| drop(Entry::decode(&key, Some(&value))));
        prop_assert!(used.bytes_max < 1 << 20);
    }
}
