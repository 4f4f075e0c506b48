//! What Ottla's benchmarks share.

pub mod payload;
