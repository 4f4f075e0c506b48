//! The fuzz targets' checks, on seeded damage to their well-formed inputs.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;

use crate::hostile::{batches, compression, members, replies};
use crate::support::seeded;

fn survives_damage(seeds: Vec<Vec<u8>>, check: fn(&[u8]) -> bool) {
    for (index, seed) in seeds.iter().enumerate() {
        assert!(check(seed), "seed {index} is refused");
    }
    let byte = prop_oneof![select(&[0, 1, 2, 0x7f, 0x80, 0xff][..]), any::<u8>()];
    // Each edit replaces up to four bytes with up to four others, mostly with as many.
    let edit = (any::<Index>(), proptest::option::weighted(0.3, 0..5usize), vec(byte, 0..5));
    let mut config = seeded();
    config.cases *= 8;
    let outcome =
        TestRunner::new(config).run(&(any::<Index>(), vec(edit, 1..4)), |(seed, edits)| {
            let mut input = seed.get(&seeds).clone();
            for (at, cut, bytes) in edits {
                // The long seeds are filler after their start.
                let start = at.index(input.len().min(4_096) + 1);
                let end = input.len().min(start + cut.unwrap_or(bytes.len()));
                input.splice(start..end, bytes);
            }
            check(&input);
            Ok(())
        });
    outcome.unwrap();
}

#[test]
fn damaged_replies_are_refused_or_read_as_without_the_guard() {
    survives_damage(replies::seeds(), replies::check);
}

#[test]
fn damaged_batches_are_refused_or_can_be_read_whole() {
    survives_damage(batches::seeds(), batches::check);
}

#[test]
fn damaged_payloads_stay_within_their_limit() {
    survives_damage(compression::seeds(), compression::check);
}

#[test]
fn damaged_member_blobs_are_refused_or_round_trip() {
    survives_damage(members::seeds(), members::check);
}
