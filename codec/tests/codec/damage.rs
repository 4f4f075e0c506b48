//! Seeded damage to well-formed inputs. The client's tests include this file too.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{RngSeed, TestRunner};

/// The same cases on every run, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` asks for others.
pub(crate) fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(9092);
    }
    config
}

pub(crate) fn survives_damage(seeds: Vec<Vec<u8>>, check: fn(&[u8]) -> bool) {
    for (index, seed) in seeds.iter().enumerate() {
        assert!(check(seed), "seed {index} is refused");
    }
    let byte = prop_oneof![select(&[0, 1, 2, 0x7f, 0x80, 0xff][..]), any::<u8>()];
    // Each edit replaces up to four bytes with up to four others, mostly with as many.
    let edit = (any::<Index>(), proptest::option::weighted(0.3, 0..5usize), vec(byte, 0..5));
    let mut config = seeded();
    config.cases *= 4;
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
