//! Showing what a client does to the systems that watch it.

#[cfg(feature = "metrics")]
mod export;
