//! What the fuzz targets share. Their checks live beside the parsers, whose tests run them too.

use std::fs;
use std::path::Path;

/// A target that starts from the inputs of `$seeds` and gives each input to `$check`.
#[macro_export]
macro_rules! target {
    ($seeds:path, $check:path) => {
        libfuzzer_sys::fuzz_target!(
            init: $crate::plant(env!("CARGO_BIN_NAME"), $seeds()),
            |input: &[u8]| {
                $check(input);
            }
        );
    };
}

/// Writes seeds where `cargo fuzz run` keeps the target's corpus.
pub fn plant(target: &str, seeds: Vec<Vec<u8>>) {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&corpus).expect("a folder for the corpus");
    for (index, seed) in seeds.iter().enumerate() {
        fs::write(corpus.join(format!("seed-{index}")), seed).expect("a seed is written");
    }
}
