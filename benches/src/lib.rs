//! What Ottla's benchmarks share.

pub mod driver;
pub mod payload;
